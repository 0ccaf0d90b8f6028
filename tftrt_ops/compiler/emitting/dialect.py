"""What TensorRT 8.6 is given in place of plain ONNX. An export has none of it."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

_COPIES = ("Expand", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")


def for_tensorrt_8(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy, which may no longer be valid ONNX."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    _use_native_norms(copy.graph)
    infinite = {t.name: t.data_type for t in copy.graph.initializer if _is_infinite(t)}
    _keep_infinities(copy.graph, infinite)
    return copy


def _use_native_norms(graph: GraphProto) -> None:
    """The parser makes InstanceNormalization a plugin that needs cuDNN. It makes GroupNormalization
    TensorRT's own layer, which without `num_groups` normalizes each channel."""
    for node in graph.node:
        if node.op_type == "InstanceNormalization":
            node.op_type = "GroupNormalization"


def _is_infinite(tensor: onnx.TensorProto) -> bool:
    array = numpy_helper.to_array(tensor)
    return bool(array.size and np.isinf(array.flat[0]) and np.isinf(array).all())


def _keep_infinities(graph: GraphProto, outer: Mapping[str, int]) -> None:
    """A Where that picks an infinite constant gives 1e38. So that is then divided by zero.

    `outer` has the type of each such constant. A softmax cannot tell the two apart, and is left
    as TensorRT fuses it.
    """
    infinite, nodes = dict(outer), []
    read = {name for node in graph.node if node.op_type != "Softmax" for name in node.input}
    masked = {node.input[0] for node in graph.node if node.op_type == "Softmax"} - read
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _keep_infinities(attribute.g, infinite)
        if node.op_type in _COPIES and node.input[0] in infinite:
            infinite[node.output[0]] = infinite[node.input[0]]
        nodes.append(node)
        if node.op_type == "Where" and node.output[0] not in masked:
            for side in (side for side in (1, 2) if node.input[side] in infinite):
                nodes += _divided(nodes[-1], node.input[0], side, infinite[node.input[side]])
    kept = GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(kept.node)


def _divided(last: NodeProto, condition: str, side: int, dtype: int) -> Collection[NodeProto]:
    """Nodes that take over the output of `last`, and divide it by 0 where `side` was picked."""
    name, result = f"{last.name}/{side}", last.output[0]
    last.output[0], others, divisor = (f"{result}_{side}{part}" for part in "abc")
    return [
        helper.make_node("Not" if side == 1 else "Identity", [condition], [others], f"{name}a"),
        helper.make_node("Cast", [others], [divisor], f"{name}b", to=dtype),
        helper.make_node("Div", [last.output[0], divisor], [result], f"{name}c"),
    ]
