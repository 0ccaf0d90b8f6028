"""What a pass over the graph adds and merges nodes with."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis.flat import NodeDef
from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor, stand_in, static_shape
from tftrt_ops.ops import mappings

_LARGEST_COMPARED = 1024  # The bytes of a node's attributes.


def is_editable(node: Node) -> bool:
    """Whether a pass may replace the node, or work around it."""
    is_fixed = node.refusal or node.controls or node.stateful or node.op in mappings.registered()
    return not is_fixed and all(t.dims is not None for t in (*node.inputs, *node.outputs))


def through(tensor: Tensor) -> Tensor:
    """The tensor that identities only hand on."""
    while tensor.node.op in ("Identity", "IdentityN") and not tensor.node.controls:
        tensor = tensor.node.inputs[tensor.index]
    return tensor


class Editor:
    """Adds nodes that stand for `origin`. Nothing is known of them until the pass is over."""

    def __init__(self, graph: Graph, origin: Node) -> None:
        self._graph = graph
        self._stands_for = origin.stands_for or (origin.name, origin.op)

    def trace(self, function: Callable[..., tf.Tensor], *operands: Any) -> Tensor:
        """The result of TensorFlow code, which gets a stand-in for each `Tensor`."""
        with tf.Graph().as_default() as scratch:
            stand_ins = {x: stand_in(x) for x in operands if isinstance(x, Tensor)}
            result = function(*(stand_ins[x] if isinstance(x, Tensor) else x for x in operands))
        given = {new.op.name: old for old, new in stand_ins.items()}
        return self._add(scratch.as_graph_def().node, given, result.name)

    def copy(self, tensor: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """What the tensor's op gives for inputs with another number of rows."""
        given = {f"input_{i}": source for i, source in enumerate(inputs)}
        node = tensor.node
        proto = NodeDef(name=node.op, op=node.op, input=given, attr=node.attr_protos)
        _add_marks(proto, _marks(node))
        shapes = [tf.TensorShape([None, *static_shape(t)[1:]]).as_proto() for t in node.outputs]
        proto.attr["_output_shapes"].list.shape.extend(shapes)
        return self._add([proto], given, f"{proto.name}:{tensor.index}")

    def _add(self, protos: Sequence[NodeDef], given: dict[str, Tensor], result: str) -> Tensor:
        find = self._graph.add(protos, f"{self._stands_for[0]}/", given)
        for proto in protos:
            if proto.name not in given:
                find(f"^{proto.name}").stands_for = self._stands_for
        tensor: Tensor = find(result)
        return tensor


def _marks(node: Node) -> dict[str, Any]:
    return {k: attr for k, attr in node.definition.attr.items() if k.startswith("_tftrt")}


def _add_marks(proto: NodeDef, marks: Mapping[str, Any]) -> None:
    for name, attr in marks.items():
        if name not in proto.attr:
            proto.attr[name].CopyFrom(attr)


def mark(node: Node, marks: Mapping[str, Any]) -> None:
    """Gives a node attributes of this package's own, which its copies and its twin also get."""
    if marks:
        node.definition = copy.deepcopy(node.definition)
        _add_marks(node.definition, marks)


def redirect(old: Tensor, new: Tensor) -> None:
    for reader in old.readers:
        reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]


def _what_it_computes(node: Node) -> Hashable | None:
    has_effects = node.refusal or node.controls or node.stateful or "Random" in node.op
    calls = any("func" in attr.type for attr in node.signature.attr)
    if has_effects or calls or node.op.startswith("Identity"):
        return None
    attrs = node.attr_protos.values()
    if not (node.inputs or node.op == "Const") or (
        sum(attr.ByteSize() for attr in attrs) > _LARGEST_COMPARED
    ):
        return None
    return (node.op, *map(through, node.inputs), *(attr.SerializeToString() for attr in attrs))


def merge_twins(graph: Graph) -> bool:
    """Makes the readers of nodes that compute the same read the first. Says whether any did."""
    graph.sort()
    first: dict[Hashable, Node] = {}
    changed = False
    for node in graph.nodes:
        key = _what_it_computes(node)
        if key and (twin := first.setdefault(key, node)) is not node:
            mark(twin, _marks(node))
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                redirect(old, new)
                changed |= bool(old.readers)
    graph.sort()
    return changed
