"""Sorted and sparse segment reductions, and sparse products, as reductions over unsorted rows."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import rows
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, through
from tftrt_ops.compiler.analysis.elements import elements
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import FLOATS, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints, numbers, weight
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding, row_counts
from tftrt_ops.compiler.lowering.plugins import require_rewriting
from tftrt_ops.compiler.lowering.plugins_messages import summed
from tftrt_ops.compiler.lowering.row_counts import REDUCED

# Gives the tensor that takes the place of the node's result.
Replace: TypeAlias = Callable[[Editor, Node], Tensor]
_REPLACERS: dict[str, Replace] = {}
_SORTED = [f"Segment{kind}" for kind in ("Sum", "Mean", "Prod", "Min", "Max")]
_SPARSE = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]
_COUNTED = "WithNumSegments"


def _types_of(node: Node) -> tuple[tf.DType, ...]:
    return REDUCED if node.op in _SORTED or "Sum" in node.op else FLOATS


def _replaces(*ops: str, **options: Any) -> Callable[[Replace], Replace]:
    """Also registers a rule, which holds the examples and says why a node was not replaced."""

    def register(replace: Replace) -> Replace:
        def refuse(g: Builder, node: Node) -> NoReturn:
            require_rewriting(g.settings)
            g.require_type(node.output, _types_of(node))
            raise Refusal("it waits for an op with state; compute it before that op, or after")

        lowers(*ops, priority=-1, **options)(functools.wraps(replace)(refuse))
        _REPLACERS.update(dict.fromkeys(ops, replace))
        padding.MEASURED.update(ops)
        return replace

    return register


def replace_reductions(graph: Graph) -> bool:
    nodes = [node for node in graph.nodes if node.op in _REPLACERS and is_editable(node)]
    nodes = [node for node in nodes if node.output.dtype in _types_of(node) and not node.known]
    results = [_REPLACERS[node.op](Editor(graph, node), node) for node in nodes]
    for node, result in zip(nodes, results, strict=True):
        node.forward([result])
    return bool(nodes)


def _reduced(kind: str, x: tf.Tensor, ids: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """An empty segment is 1 for a product, and 0 otherwise."""
    if x.dtype.is_floating and kind in ("sum", "mean", "sqrtn"):
        return summed(x, ids, like, combiner=kind)
    reduce = getattr(tf.math, f"unsorted_segment_{'sum' if kind == 'mean' else kind}")
    y = reduce(x, ids, tf.size(like))
    if kind in ("sum", "prod"):
        return y
    counts = tf.math.unsorted_segment_sum(tf.ones_like(ids, tf.int32), ids, tf.size(like))
    rank = tf.raw_ops.Rank(input=x)  # The static one may come from the samples.
    counts = tf.reshape(counts, tf.concat([[-1], tf.fill([rank - 1], 1)], 0))
    if kind == "mean":
        return tf.truncatediv(y, tf.maximum(counts, 1))
    return tf.where(counts > 0, y, tf.zeros([], y.dtype))


def _with_rows(edit: Editor, node: Node, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Sorted ids, and a vector with an element for each row up to the last of them."""
    cast = through(ids).node
    uncast = cast.inputs[0] if cast.op == "Cast" and cast.inputs[0].dtype == tf.int64 else ids
    points, column = rows.column_of(uncast)
    if points.node.op == "SparseFillEmptyRows" and (points.index, column) == (0, 0):
        for size in elements(points.node.inputs[2])[:1]:  # It gave every row an entry.
            return uncast, row_counts.rows_at(edit, node, size)
    return ids, row_counts.rows_of_ids(edit, node, ids)


_GAPS = indices(6, data=[1, 1, 1, 4, 4, 5])


def _sorted(op: str, x: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    return getattr(tf.raw_ops, op)(data=x, segment_ids=ids)


@_replaces(
    *_SORTED,
    limits="A plugin. The data is not int64.",
    examples=[
        *(Example(functools.partial(_sorted, op), numbers(6, 2), _GAPS) for op in _SORTED),
        Example(tf.math.segment_max, floats(2), indices(2, data=[3, 40]), measured=True),
        Example(
            lambda x, steps: tf.math.segment_mean(x, tf.cumsum(steps, exclusive=True)) + 1,
            *(floats("n", 2, 3), ints("n", low=0, high=1)),
            lengths=(0, 7),
        ),
        Example(tf.math.segment_sum, indices(6, dtypes=[tf.int64]), _GAPS, refused="int64"),
    ],
)
def sorted_reduction(edit: Editor, node: Node) -> Tensor:
    x, ids = node.inputs
    kind = node.op.removeprefix("Segment").lower()
    return edit.trace(_reduced, kind, x, *_with_rows(edit, node, ids))


def _sparse(op: str, x: tf.Tensor, at: tf.Tensor, ids: tf.Tensor, *like: tf.Tensor) -> tf.Tensor:
    count = {"num_segments": tf.shape(like[0], ids.dtype)[0] + 6} if like else {}
    return getattr(tf.raw_ops, op)(data=x, indices=at, segment_ids=ids, **count)


_PICKED = floats(5, 3), indices(6), _GAPS


@_replaces(
    *_SPARSE,
    *(op + _COUNTED for op in _SPARSE),
    limits="A plugin. The data is not int64.",
    examples=[
        *(Example(functools.partial(_sparse, op), *_PICKED) for op in _SPARSE),
        *(
            Example(functools.partial(_sparse, op + _COUNTED), *_PICKED, ints("m"))
            for op in _SPARSE
        ),
        Example(tf.sparse.segment_sum, ints(5, 2), ints(6, low=0), _GAPS),
        Example(
            lambda w, at: tf.sparse.segment_mean(w, at, tf.range(tf.size(at)) // 3, 4),
            *(weight(5, 300), indices("n")),
            lengths=(0, 7),
        ),
    ],
)
def sparse_reduction(edit: Editor, node: Node) -> Tensor:
    x, at, ids, *count = node.inputs
    kind = node.op.removeprefix("SparseSegment").removesuffix(_COUNTED).lower()
    if count:
        like = row_counts.rows_at(edit, node, elements(count[0])[0])
    else:
        ids, like = _with_rows(edit, node, ids)
    return edit.trace(_reduced, kind, edit.trace(tf.gather, x, at), ids, like)


def _product(points: tf.Tensor, x: tf.Tensor, b: tf.Tensor, **adjoints: bool) -> tf.Tensor:
    inner = tf.shape(b, points.dtype)[int(adjoints.get("adjoint_b", False))]
    shape = tf.cast([inner + 1, inner][:: -1 if adjoints.get("adjoint_a") else 1], tf.int64)
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=points, a_values=x, a_shape=shape, b=b, **adjoints
    )


def _product_on_a_gpu(points: Array, x: Array, b: Array) -> Array:
    total = np.zeros([len(b) + 1, b.shape[1]], np.float32)
    for (row, column), value in zip(points, x, strict=True):
        if 0 <= row < len(total):
            total[row] += value * b[column] if 0 <= column < len(b) else np.nan
    return total.astype(b.dtype)


@_replaces(
    "SparseTensorDenseMatMul",
    limits="A plugin. Floats.",
    examples=[
        *(
            Example(
                functools.partial(_product, adjoint_a=a, adjoint_b=b),
                *(indices("e", 2, high=1), floats("e"), floats("n", "m")),
                lengths=(2, 7),
            )
            for a, b in ((False, False), (True, False), (False, True))
        ),
        Example(
            _product,
            *(indices("e", 2, low=-1, high=3), floats("e"), floats(3, 8)),
            lengths=(0, 7),
            expect=_product_on_a_gpu,
        ),
    ],
)
def sparse_product(edit: Editor, node: Node) -> Tensor:
    """On a GPU, a row out of range is skipped, and a column out of range gives NaN."""
    points, values, shape, dense = node.inputs
    row = int(node.attrs["adjoint_a"])
    like = row_counts.rows_at(edit, node, (elements(shape) or [(shape, 0), (shape, 1)])[row])

    def trace(points: tf.Tensor, values: tf.Tensor, b: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        table = tf.transpose(b, [1, 0]) if node.attrs["adjoint_b"] else b
        return summed(table, points[:, row], like, points[:, 1 - row], values, stray="nan")

    return edit.trace(trace, points, values, dense, like)
