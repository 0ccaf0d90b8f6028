"""The nodes that choose by floats, where rounding may tip a choice between near ties.

Candidates then change places, however small the error. So an engine also gives out the floats that
such nodes read, its *witnesses*. The check compares those, and lets TensorFlow choose by them.
"""

from collections.abc import Sequence

from tftrt_ops.compiler.analysis import inlining
from tftrt_ops.compiler.analysis.flat import NodeDef
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.model.graphs import in_order

_RANKINGS = ("ArgMax", "ArgMin", "TopKV2")
_COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")


def reorders(node: NodeDef) -> bool:
    return node.op == "TopKV2" or "NonMaxSuppression" in node.op or inlining.calls_padded_nms(node)


def _picks_candidates(node: Node) -> bool:
    """A TopK's values alone are close, whichever of two near ties it takes."""
    if node.op == "TopKV2":
        return bool(node.inputs[0].dtype.is_floating and node.outputs[1].used)
    return reorders(node.definition)


def ranks(node: NodeDef) -> bool:
    """Whether it ranks or compares, in one of TensorRT's own layers."""
    return node.op in _RANKINGS or node.op in _COMPARISONS


def chooses(node: NodeDef) -> bool:
    return reorders(node) or ranks(node)


def witnesses(members: Sequence[Node]) -> list[Tensor]:
    """For the nodes of one engine, in order. It has none without a suppression or a TopK.

    A comparison counts if it follows one, or makes a mask. Others may be activations, and large.
    """
    inside, later = set(members), set[Node]()
    for node in members:
        if _picks_candidates(node) or not later.isdisjoint(node.sources):
            later.add(node)
    if not later:
        return []

    def conditions(node: Node) -> list[Node]:
        return [x.node for x in node.inputs if x.node in inside and not x.dtype.is_floating]

    masks = in_order([node for node in members if node.op == "Where"], conditions)
    deciding = later.union(masks, (node for node in members if node.op in _RANKINGS))
    read = (
        x for node in members if node in deciding and chooses(node.definition) for x in node.inputs
    )
    return [*dict.fromkeys(x for x in read if x.dtype.is_floating and x.node in inside)]


def ranked(members: Sequence[Node], witnesses: Sequence[Tensor]) -> set[Tensor]:
    """The witnesses that must leave the engine exactly as its layers rank or compare them."""
    read = {x for node in members if ranks(node.definition) for x in node.inputs}
    return read.intersection(witnesses)
