"""What TensorRT 8.6 is given in place of plain ONNX. An export has none of it."""

import math

import numpy as np
import onnx
from onnx import GraphProto, helper, numpy_helper

from tftrt_ops.compiler.emitting.network import PLUGIN_OP


def for_tensorrt_8(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy, which may no longer be valid ONNX."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    _use_native_norms(copy.graph)
    _hide_lone_specials(copy.graph)
    _fold_constants_of_plugins(copy.graph)
    _drop_copies_of_results(copy.graph)
    return copy


def _use_native_norms(graph: GraphProto) -> None:
    """The parser makes InstanceNormalization a plugin that needs cuDNN. It makes GroupNormalization
    TensorRT's own layer, which without `num_groups` normalizes each channel."""
    for node in graph.node:
        if node.op_type == "InstanceNormalization":
            node.op_type = "GroupNormalization"


def _hide_lone_specials(graph: GraphProto) -> None:
    """The graph compiler turns a constant of one infinity or NaN into 1e38. It leaves a pair alone,
    so the constant is gathered from one."""
    gathers = []
    for tensor in [t for t in graph.initializer if math.prod(t.dims) == 1]:
        value, name = numpy_helper.to_array(tensor), tensor.name
        if not np.isfinite(value).all():
            pair, index = np.append(np.zeros(1, value.dtype), value), np.ones(value.shape, np.int64)
            tensor.CopyFrom(numpy_helper.from_array(pair, f"{name}_pair"))
            graph.initializer.append(numpy_helper.from_array(index, f"{name}_index"))
            gathers.append(helper.make_node("Gather", [tensor.name, f"{name}_index"], [name]))
    for node in gathers:
        graph.node.insert(0, node)


def _fold_constants_of_plugins(graph: GraphProto) -> None:
    """A plugin gets a constant through an Identity, which the builder tunes for up to a second and
    each call runs as a copy. A Reshape is folded away. Named weights are inputs of a fixed size."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    shapes.update(
        {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input}
    )
    read = {name for node in graph.node if node.op_type == PLUGIN_OP for name in node.input}
    for node in graph.node:
        shape = shapes.get(node.input[0]) if node.op_type == "Identity" else None
        if shape and all(shape) and node.output[0] in read:
            node.op_type = "Reshape"
            node.input.append(f"{node.output[0]}_shape")
            graph.initializer.append(numpy_helper.from_array(np.array(shape), node.input[1]))


def _drop_copies_of_results(graph: GraphProto) -> None:
    """The builder can crash on a loop whose state and scan output are copies of one tensor."""
    for body in (a.g for node in graph.node if node.op_type == "Loop" for a in node.attribute):
        _drop_copies_of_results(body)
        makers = {name: node for node in body.node for name in node.output}
        for result in body.output[1:]:
            while (copy := makers[result.name]).op_type == "Identity" and copy.input[0] in makers:
                result.name = copy.input[0]
