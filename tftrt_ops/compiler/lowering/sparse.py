"""Ops on sparse tensors, and the pass that readies them and segment reductions for the rules."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, dims, edits
from tftrt_ops.compiler.analysis.edits import Editor, is_editable
from tftrt_ops.compiler.analysis.elements import are_equal, elements, size_of, static
from tftrt_ops.compiler.analysis.graph import INT32_MAX, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.analysis.slicing import sizes_of
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import Builder, held_as
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints, values, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import edge_lists, padding, row_counts
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting
from tftrt_ops.compiler.lowering.plugins_messages import fuse_messages
from tftrt_ops.compiler.lowering.segments import replace_reductions
from tftrt_ops.model.graphs import in_order
from tftrt_ops.model.settings import Settings
from tftrt_ops.ops.calling import narrow, widen

_POINTS = indices(5, 2, dtypes=[tf.int64], data=[[0, 1], [0, 4], [2, 0], [2, 2], [3, 3]])
_CUBE = indices(4, 3, dtypes=[tf.int64], data=[[0, 0, 1], [0, 2, 0], [1, 0, 0], [1, 0, 3]])


def _sparse(points: tf.Tensor, x: tf.Tensor, *shape: Any) -> tf.SparseTensor:
    return tf.SparseTensor(points, x, tf.stack([tf.cast(size, tf.int64) for size in shape]))


@shape_of("SparseToDense")
def _dense_shape(node: Node) -> list[Partial]:
    return [sizes_of(node.inputs[1])]


def as_scatter(g: Builder, node: Node) -> tuple[Value, Value, Value]:
    """SparseToDense's defaults, points and values. They hold no bool."""
    points, shape, x, default = node.inputs
    sizes, count = g.sizes(shape), points.shape[0] if points.rank else 1
    g.require(sizes and 0 not in sizes, "its output is a scalar or is empty")
    dtype = tf.int32 if x.dtype == tf.bool else held_as(x.dtype)
    at = g.reshape(points, [count, len(sizes)])
    return g.expand(g.cast(default, dtype), sizes), at, g.expand(g.cast(x, dtype), [count])


TO_DENSE_EXAMPLES = [
    Example(
        lambda at, x, like: tf.sparse.to_dense(_sparse(at, x, tf.size(like) + 3, 5)),
        *(_POINTS, values(5), floats("n")),
    ),
    Example(
        lambda at, x, default: tf.raw_ops.SparseToDense(
            sparse_indices=at,
            output_shape=tf.constant([6], at.dtype),
            sparse_values=x,
            default_value=default,
        ),
        *(indices(2, data=[1, 4]), values(), values()),
    ),
    Example(
        lambda at, ids: tf.sparse.to_dense(_sparse(at, ids, 4, 5), -1) > 2,
        *(_POINTS, indices(5, dtypes=[tf.int64], edges=[2**40])),
    ),
    Example(
        lambda at, x: tf.sparse.to_dense(tf.sparse.transpose(_sparse(at, x, 4, 5))),
        *(_POINTS, floats(5)),
    ),
    Example(
        lambda x: tf.sparse.to_dense(_sparse(widen(tf.range(tf.size(x)), tf.int64)[:, None], x, 9)),
        floats("n"),
        lengths=(0, 7),
    ),
]


@lowers(
    "SparseToDense",
    saturates=True,
    limits="A plugin. Only the first size of the shape may be data.",
    examples=[
        *TO_DENSE_EXAMPLES,
        Example(
            lambda at, x, count: tf.sparse.to_dense(_sparse(at, x, count, 5)),
            *(_POINTS, floats(5), indices(low=4, high=9)),
            measured=True,
        ),
    ],
)
def to_dense(g: Builder, node: Node) -> Value:
    require_rewriting(g.settings)
    operands = as_scatter(g, node)
    plugin = defined.make_node("TftrtScatterNd", T=operands[0].dtype, Tindices=tf.int32)
    return g.cast(add_plugin(g, plugin, operands)[0], held_as(node.output.dtype))


padding.MEASURED.add("SparseToDense")


@padding.takes("SparseToDense")
def _padded_to_dense(g: Builder, node: Node, lower: padding.Lower) -> Result:
    points, shape, x, default = node.inputs
    x = padding.resized(g, x, 0, points.shape[0]) if x.rank else x
    return lower(padding.filled(g, points, -1), shape, x, default)


def _measure_dense_rows(graph: Graph) -> bool:
    """Takes the number of rows of a SparseToDense from data, if its other sizes are static."""
    changed = False
    for node in graph.nodes:
        if node.op == "SparseToDense" and is_editable(node) and node.inputs[1].sizes is None:
            shape = node.inputs[1]
            rest = dims.static(node.output.shape[1:]) or static(elements(shape)[1:])
            if rest is not None and elements(shape):
                edit = Editor(graph, node)
                rows = row_counts.rows_at(edit, node, elements(shape)[0])
                node.inputs[1] = edit.trace(_rows_and, rows, rest, shape.dtype)
                changed = True
    return changed


def _rows_and(rows: tf.Tensor, rest: Sequence[int], dtype: tf.DType) -> tf.Tensor:
    return tf.stack([tf.size(rows, dtype), *rest])


def _fills_its_rows(shape: Tensor) -> bool:
    """Whether a tensor with an element for each row is made, so that their number is an int32."""
    copies = in_order([shape], lambda t: [r.output for r in t.readers if r.op == "Identity"])
    return any(reader.op == "SparseFillEmptyRows" for t in copies for reader in t.readers)


def _moved(
    points: tf.Tensor, old: tf.Tensor, new: tf.Tensor, ranks: tuple[int, int, int], fits: bool
) -> tf.Tensor:
    """`ranks` counts the leading axes of `old` and of `new`, and the axes after them."""
    before, after, kept = ranks
    small, old, new = (narrow(x) if fits else x for x in (points, old, new))
    flat = functools.reduce(lambda n, i: n * old[i] + small[:, i], range(1, before), small[:, 0])
    columns: list[tf.Tensor] = []
    for axis in range(after - 1, 0, -1):
        size = tf.maximum(new[axis], 1)
        flat, columns = flat // size, [flat % size, *columns]
    leading = [widen(column, tf.int64) for column in (flat, *columns)]
    return tf.stack([*leading, *(points[:, before + i] for i in range(kept))], 1)


def _completed(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """The shape, with a size in the place of its -1."""
    missing = tf.reduce_prod(old) // tf.maximum(tf.reduce_prod(tf.abs(new)), 1)
    return tf.where(tf.equal(new, -1), missing, new)


def _reshape(graph: Graph, node: Node) -> bool:
    points, old, new = node.inputs
    before, after, edit = elements(old), elements(new), Editor(graph, node)
    if not before or not after:
        return False
    kept = 0
    while kept < min(len(before), len(after)) - 1 and are_equal(before[~kept], after[~kept]):
        kept += 1
    if len(before) == len(after) == kept + 1:
        node.forward([points, old])
        return True
    ranks = len(before) - kept, len(after) - kept, kept
    sizes = static(before[: ranks[0]])
    fits = sizes is not None and math.prod(sizes) <= INT32_MAX
    fits |= ranks[1] == 1 and _fills_its_rows(node.outputs[1])
    if any(size_of(size) in (None, -1) for size in after[: ranks[1]]):
        new = edit.trace(_completed, old, new)
    node.forward([edit.trace(_moved, points, old, new, ranks, fits), new])
    return True


def _replace_reshapes(graph: Graph) -> bool:
    nodes = [node for node in graph.nodes if node.op == "SparseReshape" and is_editable(node)]
    changed = [_reshape(graph, node) for node in nodes if not node.known]
    return any(changed)


def _drop_idle_reshapes(graph: Graph) -> bool:
    """A lookup ends by giving its result the sparse tensor's number of rows, which it has."""
    changed = False
    for node in graph.nodes:
        if node.op == "Reshape" and is_editable(node) and node.inputs[1].sizes is None:
            x, rest = node.inputs[0], static(elements(node.inputs[1])[1:])
            if rest and all(rest) and x.shape[1:] == rest and not x.assumed:
                node.forward([x])
                changed = True
    return changed


def _reshaped(points: tf.Tensor, x: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    return tf.sparse.to_dense(tf.sparse.reshape(_sparse(points, x, 2, 3, 4), shape))


@lowers(
    "SparseReshape",
    priority=-1,
    limits="Arithmetic on the indices. The axes that change have static sizes.",
    examples=[
        Example(functools.partial(_reshaped, shape=shape), _CUBE, floats(4))
        for shape in ([6, 4], [4, -1, 2], [24])
    ],
)
def reshape(g: Builder, node: Node) -> NoReturn:
    """It holds the examples, and sees only a node that was not replaced."""
    require_rewriting(g.settings)
    raise Refusal("the ranks of its sparse tensors are unknown; set them with tf.ensure_shape")


def _bags(
    table: tf.Variable, at: tf.Tensor, ids: tf.Tensor, *x: tf.Tensor, **options: Any
) -> tf.Tensor:
    bags = [_sparse(at, entries, 6, 5) for entries in (ids, *x)]
    return tf.nn.safe_embedding_lookup_sparse(table, *bags, **options)


def _column_sums(at: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    turned = tf.sparse.transpose(_sparse(at, x, 4, 5))
    return tf.math.segment_sum(turned.values, turned.indices[:, 0])


_IDS = ints(5, low=-1, dtypes=[tf.int64])


@lowers(
    "SparseReorder",
    "SparseFillEmptyRows",
    priority=-1,
    limits="Its entries reach only segment reductions and sparse products.",
    examples=[
        Example(_bags, weight(5, 300), _POINTS, _IDS),
        Example(
            functools.partial(_bags, combiner="sqrtn", default_id=3),
            *(weight(5, 4, dtypes=[tf.float32]), _POINTS, _IDS, floats(5, dtypes=[tf.float32])),
        ),
        Example(_column_sums, _POINTS, floats(5)),
        Example(
            lambda at, x: tf.sparse.reorder(_sparse(at, x, 4, 5)).values,
            *(_POINTS, floats(5)),
            refused="does not sort",
        ),
    ],
)
def in_sorted_order(g: Builder, node: Node) -> NoReturn:
    """It holds the examples, and sees only a node that is still needed."""
    require_rewriting(g.settings)
    raise Refusal(
        "the order of its entries matters, and an engine does not sort them; "
        "pass them only to segment reductions and sparse products"
    )


_STEPS = (
    _replace_reshapes,
    replace_reductions,
    _measure_dense_rows,
    edge_lists.count_empty_rows,
    row_counts.measure_counts,
    _drop_idle_reshapes,
    edge_lists.skip_uniques,
    edge_lists.loosen_lists,
    fuse_messages,
)


def rewrite_sparse_ops(graph: Graph, settings: Settings, exporting: bool) -> bool:
    """Takes the first step that applies. Lists are told apart by identity, so twins are merged."""
    is_sparse = any(
        node.op.startswith(("Sparse", "Segment", "UnsortedSegment", "TftrtGatherScatter"))
        for node in graph.nodes
    )
    if not is_sparse or not settings.rewrite_stock_ops:
        return False
    changed = edits.merge_twins(graph) or any(step(graph) for step in _STEPS)
    if changed:
        edits.merge_twins(graph)
    return changed


passes.STANDARD_PASSES.append(rewrite_sparse_ops)
