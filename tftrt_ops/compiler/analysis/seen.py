"""What the samples showed of some tensors. Their nodes carry it as attributes."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Atom, Dim
from tftrt_ops.compiler.analysis.flat import FlatGraph, GraphDef
from tftrt_ops.compiler.analysis.graph import Node, Tensor

MARK = "_tftrt_largest_shape"
_SMALL = "_tftrt_small_operands"
_FUNCTIONS: Mapping[str, Callable[[int, int], int]] = {
    "min": min,
    "max": max,
    "broadcast": max,
    "floordiv": lambda a, b: a // max(b, 1),
}


def marked(
    flat: FlatGraph, shapes: Mapping[str, Sequence[int]], small: Collection[str] = ()
) -> FlatGraph:
    """By the nodes' names: the largest shapes of first outputs, and whose operands were small."""
    graph = GraphDef()
    graph.CopyFrom(flat.graph)
    for node in graph.node:
        if node.name in shapes:
            node.attr[MARK].shape.CopyFrom(tf.TensorShape(shapes[node.name]).as_proto())
        if node.name in small:
            node.attr[_SMALL].b = True
    return dataclasses.replace(flat, graph=graph)


def was_small(node: Node) -> bool:
    return _SMALL in node.definition.attr


def shape_of(node: Node) -> list[int] | None:
    attr = node.definition.attr
    return [dim.size for dim in attr[MARK].shape.dim] if MARK in attr else None


def estimate(size: Dim, unseen: int) -> int:
    """The size when each free axis is at its longest, or is `unseen` if that is not known."""

    def length(atom: Atom) -> int:
        if atom.kind != "axis":
            lengths = (estimate(operand, unseen) for operand in atom.operands)
            return functools.reduce(_FUNCTIONS[atom.kind], lengths)
        tensor: Tensor = atom.home[0]
        shape = shape_of(tensor.node)
        return int(shape[atom.home[1]]) if shape and len(shape) == tensor.rank else unseen

    return sum(n * math.prod(map(length, atoms)) for atoms, n in dims.terms(size).items())
