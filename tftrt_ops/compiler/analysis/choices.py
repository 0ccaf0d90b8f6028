"""The nodes of a detector that choose by floats, where rounding may tip a choice between near ties.

Boxes then change places, however small the error. So an engine also gives out the floats that such
nodes read, its *witnesses*. The check compares those, and lets TensorFlow choose by them.
"""

from collections.abc import Sequence

from tftrt_ops.compiler.analysis import inlining
from tftrt_ops.compiler.analysis.flat import NodeDef
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.model.graphs import in_order

_RANKINGS = ("ArgMax", "ArgMin", "TopKV2")
_COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")


def suppresses(node: NodeDef) -> bool:
    return "NonMaxSuppression" in node.op or inlining.calls_padded_nms(node)


def compares(node: NodeDef) -> bool:
    return node.op in _COMPARISONS


def chooses(node: NodeDef) -> bool:
    return suppresses(node) or compares(node) or node.op in _RANKINGS


def witnesses(members: Sequence[Node]) -> list[Tensor]:
    """For the nodes of one engine, in order. Without a non-maximum suppression it has none.

    A comparison counts if it follows one, or makes a mask. Others may be activations, and large.
    """
    inside, later = set(members), set[Node]()
    for node in members:
        if suppresses(node.definition) or not later.isdisjoint(node.sources):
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
