"""Moves a dense layer ahead of the gathers that feed it, where they repeat their rows.

A graph network's `concat(x[source], x[target]) @ w` becomes `(x @ w0)[source] + (x @ w1)[target]`,
which multiplies once for each node in place of once for each edge.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, rows, seen
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, through
from tftrt_ops.compiler.analysis.graph import INT32_MAX, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.shapes import axes_of
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.model.settings import Settings

_LEAST_REPEATS = 3


def _repeats_rows(part: Tensor) -> bool:
    """Whether it gathers from data, and in the samples gave several times the rows that it had."""
    node = part.node
    if node.op == "ResourceGather" or not rows.gathers_by_vector(node):
        return False
    table, at = node.inputs[:2]
    if table.constant:
        return False
    most = max(seen.estimate(table.shape[0], INT32_MAX), 1)
    return seen.estimate(at.shape[0], 0) >= _LEAST_REPEATS * most


def _columns(x: Tensor) -> list[Tensor]:
    """The matrices that lie side by side in it."""
    node = through(x).node
    is_joined = node.op == "ConcatV2" and is_editable(node) and node.inputs[-1].value is not None
    if is_joined and [*axes_of(node.inputs[-1], 2)] == [1] and len(node.output.readers) == 1:
        return [through(part) for part in node.inputs[:-1]]
    return [through(x)]


def _term(edit: Editor, part: Tensor, weights: Tensor, start: int, end: int) -> Tensor:
    """The product of one part with its rows of the weights."""
    if _repeats_rows(part):
        table, at = part.node.inputs[:2]
        return edit.trace(lambda x, i, w: tf.gather(x @ w[start:end], i), table, at, weights)
    return edit.trace(lambda x, w: x @ w[start:end], part, weights)


def _move(graph: Graph, node: Node, parts: Sequence[Tensor], widths: Sequence[int]) -> None:
    edit, spans = Editor(graph, node), itertools.pairwise([0, *itertools.accumulate(widths)])
    terms = [_term(edit, x, node.inputs[1], *span) for x, span in zip(parts, spans, strict=True)]
    node.forward([functools.reduce(functools.partial(edit.trace, operator.add), terms)])


def multiply_before_gathering(graph: Graph, settings: Settings, exporting: bool) -> bool:
    changed = False
    for node in graph.nodes:
        if node.op != "MatMul" or not is_editable(node) or not node.output.dtype.is_floating:
            continue
        if node.attrs["transpose_a"] or node.attrs["transpose_b"]:
            continue
        parts = _columns(node.inputs[0])
        if any(part.dims is None or part.assumed for part in parts):
            continue
        if not (widths := dims.static([part.shape[1] for part in parts])):
            continue
        repeated = sum(n for n, part in zip(widths, parts, strict=True) if _repeats_rows(part))
        if 2 * repeated > sum(widths):  # The other columns cost a further pass over the result.
            _move(graph, node, parts, widths)
            changed = True
    return changed


passes.GRAPH_PASSES.append(multiply_before_gathering)
