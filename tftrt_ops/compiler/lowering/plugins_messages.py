"""Sums of gathered and weighted rows, as one plugin that never stores the messages."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, rows
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, through
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import FLOATS, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, indices, ints, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.plugins import add_plugin
from tftrt_ops.compiler.lowering.plugins_scatters import shape_carrier
from tftrt_ops.native.op_library import raw_ops

OP = "TftrtGatherScatter"


def summed(
    table: tf.Tensor,
    targets: tf.Tensor,
    like: tf.Tensor,
    sources: tf.Tensor | None = None,
    weights: tf.Tensor | None = None,
    **attrs: Any,
) -> tf.Tensor:
    """The plugin's op. An input that it does not read is given another in its place."""
    return raw_ops().tftrt_gather_scatter(
        table,
        targets if sources is None else sources,
        targets,
        table if weights is None else weights,
        like,
        gathered=sources is not None,
        weighted=weights is not None,
        **attrs,
    )


@shape_of(OP)
def _shape(node: Node) -> list[Partial]:
    table, like, count = node.inputs[0], node.inputs[4], node.attrs["rows"]
    return [[like.shape[node.attrs["like_axis"]] if count < 0 else count, *table.shape[1:]]]


def _weight_axes(factor: Tensor, messages: Tensor) -> int | None:
    """How many leading axes of the messages it has, if its other axes are 1."""
    count = 1 + max((axis for axis, size in enumerate(factor.shape) if size != 1), default=0)
    fits = factor.rank == messages.rank and factor.shape[1:count] == messages.shape[1:count]
    return count if fits else None


def _factors(messages: Tensor) -> tuple[Node, list[Tensor]] | None:
    """The gather that the messages come from, and the weights that it is multiplied by."""
    node = through(messages).node
    if rows.gathers_by_vector(node):
        return node, []
    for x, factor in (node.inputs, node.inputs[::-1]) if node.op == "Mul" else ():
        fits = is_editable(node) and x.rank == messages.rank and x.shape[1:] == messages.shape[1:]
        if fits and _weight_axes(factor, messages) and (found := _factors(x)):
            return found[0], [*found[1], factor]
    return None


def _fuse(graph: Graph, node: Node, gather: Node, factors: Sequence[Tensor]) -> None:
    messages, is_stock = node.inputs[0], node.op != OP
    axes = max((_weight_axes(factor, messages) or 0 for factor in factors), default=0)

    def trace(
        table: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor, size: tf.Tensor, *given: tf.Tensor
    ) -> tf.Tensor:
        if table.dtype == tf.resource:
            table = tf.raw_ops.ReadVariableOp(resource=table, dtype=messages.dtype)
        weights = functools.reduce(operator.mul, given) if given else None
        if given and axes < messages.rank:
            weights = tf.squeeze(weights, [*range(axes, messages.rank)])
        if is_stock:
            return summed(table, targets, tf.range(tf.cast(size, tf.int32)), sources, weights)
        kept = {name: node.attrs[name] for name in ("combiner", "rows", "like_axis")}
        return summed(table, targets, size, sources, weights, **kept)

    ends = node.inputs[1:] if is_stock else node.inputs[2::2]
    node.forward([Editor(graph, node).trace(trace, *gather.inputs[:2], *ends, *factors)])


def sums_rows(node: Node) -> bool:
    """Whether it adds up stored messages, and a plugin may take its place."""
    if node.op not in (OP, "UnsortedSegmentSum") or not is_editable(node) or node.output.assumed:
        return False
    if node.op == OP:
        return not node.attrs["gathered"] and not node.attrs["weighted"]
    _, targets, count = node.inputs
    return node.output.dtype in FLOATS and targets.rank == 1 and count.sizes is not None


def fuse_messages(graph: Graph) -> bool:
    changed = False
    for node in graph.nodes:
        if sums_rows(node) and (found := _factors(node.inputs[0])):
            _fuse(graph, node, *found)
            changed = True
    return changed


def _passed(x: tf.Tensor, edges: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
    messages = functools.reduce(operator.mul, weights, tf.gather(x, edges[:, 0]))
    return tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x, edges.dtype)[0])


def _passed_on_a_gpu(x: Array, edges: Array, weights: Array) -> Array:
    total = np.zeros(x.shape, np.float32)
    for (source, target), scale in zip(edges, weights, strict=True):
        if 0 <= source < len(x) and 0 <= target < len(x):
            total[target] += x[source] * scale
    return total.astype(x.dtype)


_EDGES = indices("e", 2, high=1)
_WILD_EDGES = indices("e", 2, low=-1, high=3, edges=(2**32, -(2**32) + 1))
EXAMPLES = [
    Example(
        lambda x, s, t, w, like: summed(x, t, like, s, w, combiner="sqrtn", stray="nan"),
        *(floats(4, 2, 4), indices("e"), indices("e", low=-1), floats("e", 2), bools("m")),
    ),
    Example(lambda x, t: summed(x, t, t, combiner="mean", rows=3), floats("e"), indices("e")),
    Example(
        lambda x, s, t: summed(x, t, x, s, like_axis=1),
        *(floats("n", 3), ints(1, low=0, high=0), indices("e")),
    ),
    Example(_passed, floats("n", 8), _EDGES, lengths=(2, 7)),
    Example(_passed, weight(5, 400), _EDGES, floats(1, 1)),
    Example(_passed, floats("n", 3, 4), _EDGES, floats("e", 3, 1), lengths=(2, 7)),
    Example(_passed, floats(2, 4), _EDGES, floats("e", 4), floats("e", 1)),
    Example(_passed, floats("n", 3), _WILD_EDGES, floats("e", 1), expect=_passed_on_a_gpu),
    Example(
        _passed, floats("n", 3), _EDGES, floats("e", 1), lengths=(0, 7), expect=_passed_on_a_gpu
    ),
]


@lowers(OP, saturates=True, limits="A plugin.", examples=EXAMPLES)
def gather_scatter(g: Builder, node: Node) -> list[Value]:
    table, sources, targets, weights, _ = node.inputs
    count = g.counts.bound(node.output.shape[0])
    g.require(count != 0, "its output is empty, so an engine has nothing to do")
    like, axes = shape_carrier(g, [] if isinstance(count, int) else [count], targets)
    plugin = defined.make_node(
        OP,
        node.attr_protos,
        Tsources=tf.int32,
        Ttargets=tf.int32,
        Tlike=g.value(like).dtype,
        rows=-1 if axes else count,
        like_axis=axes[0] if axes else 0,
    )
    return add_plugin(g, plugin, [table, sources, targets, weights, like])


def true_sources(g: Builder, table: Tensor, sources: Tensor) -> Tensor:
    """A source in the table's padding is out of range."""
    if not g.is_padded(table.shape[0]):
        return sources
    inside = g.Where(g.Less(sources, g.true_size(table.shape[0])), sources, -1)
    return padding.stand_in(g, sources, inside, sources.shape)


@padding.takes(OP)
def _with_padding(g: Builder, node: Node, lower: padding.Lower) -> Result:
    """Padded edges get no target."""
    table, sources, targets, weights, like = node.inputs
    edges = targets.shape[0]
    padding.require_exact(g, table, range(1, table.rank))
    if not node.attrs["gathered"]:
        table = padding.resized(g, table, 0, edges)
    else:
        sources = true_sources(g, table, sources)
    if node.attrs["weighted"]:
        weights = padding.resized(g, weights, 0, edges)
    sources = padding.resized(g, sources, 0, edges)
    return lower(table, sources, padding.filled(g, targets, -1), weights, like)
