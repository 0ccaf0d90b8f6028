"""Scatters as ONNX's ScatterElements, for export without plugins.

A GPU skips an index that is out of range, and ONNX fails on it. So the data gets one more place,
which takes those updates and is then cut off.
"""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tftrt_ops import ops
from tftrt_ops.compiler.analysis.dims import Dim, product
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.emitting.builder import Builder, Data, Operand, held_as
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import exports
from tftrt_ops.compiler.lowering import plugins_messages as messages
from tftrt_ops.compiler.lowering import plugins_scatters as scatters
from tftrt_ops.compiler.lowering import sparse
from tftrt_ops.compiler.lowering.indexing import take
from tftrt_ops.compiler.lowering.slices import along
from tftrt_ops.native.op_library import raw_ops
from tftrt_ops.ops.registry import SEGMENT_REDUCTIONS, TENSOR_SCATTERS


def _scatter(
    g: Builder, data: Value, at: Value, valid: Value, updates: Value, axis: int, reduction: str
) -> Value:
    """`at` and `valid` have one shape, which broadcasts to that of `updates`."""
    g.require(
        reduction in ("none", "add", "mul"),
        f"opset 17 has no scatter that takes the {reduction}; export with plugins",
    )
    length, shape = data.shape[axis], list(data.shape)
    dtype = tf.float32 if data.dtype == tf.float16 else data.dtype  # Halves are rounded once.
    spare = g.expand(0, [*shape[:axis], 1, *shape[axis + 1 :]], dtype)
    places = g.Where(valid, at, length)
    places.dims = at.dims
    merged = g.ScatterElements(
        g.Concat(g.cast(data, dtype), spare, axis=axis),
        g.expand(places, updates.shape),
        g.cast(updates, dtype),
        axis=axis,
        reduction=reduction,
    )
    merged.dims = (*shape[:axis], length + 1, *shape[axis + 1 :])
    return g.cast(along(g, merged, axis, None, length), data.dtype)


def _within(g: Builder, at: Data, low: Dim, end: Dim) -> Value:
    result: Value = g.And(g.GreaterOrEqual(at, low), g.Less(at, end))
    return result


def _scatter_rows(
    g: Builder, data: Value, coordinates: Sequence[Data], updates: Data, reduction: str
) -> Value:
    """There is a tensor of coordinates for each of the leading axes of `data`."""
    leading, rest = data.shape[: len(coordinates)], data.shape[len(coordinates) :]
    count, width = product(coordinates[0].shape), product(rest)
    columns = [g.reshape(column, [count, 1]) for column in coordinates]
    valid = functools.reduce(
        g.And, (_within(g, column, 0, n) for column, n in zip(columns, leading, strict=True))
    )
    at = columns[0]
    for column, length in zip(columns[1:], leading[1:], strict=True):
        at = g.Add(g.Mul(at, length), column)
    at.dims = (count, 1)
    table, rows = g.reshape(data, [product(leading), width]), g.reshape(updates, [count, width])
    return g.reshape(_scatter(g, table, at, valid, rows, 0, reduction), data.shape)


def _coordinates(g: Builder, at: Tensor, updates: Tensor, rank: int) -> list[Value]:
    depth = scatters.depth_of(at, updates, rank)
    rows = g.reshape(at, [product(at.shape[:-1]), depth])
    return [along(g, rows, 1, i, i + 1) for i in range(depth)]


_STRAYS = indices(4, 2, data=[[0, 1], [-1, 0], [0, 3], [2**30, 0]])


@exports(
    "TftrtScatterElements",
    saturates=True,
    examples=[
        *(
            Example(
                functools.partial(ops.scatter_elements, reduction=reduction),
                *(numbers(5, 4), indices("n", 1, low=-5), numbers("n", 3)),
            )
            for reduction in ("add", "mul")
        ),
        Example(
            lambda x, at, y: ops.scatter_elements(x, at, y, axis=-1),
            *(floats("n", 3), indices(1, 3, data=[-1, 3, -4]), floats("n", 3)),
            expect=lambda x, _, y: np.hstack([x[:, :2], y[:, :1]]),
        ),
        Example(
            lambda x, at: ops.scatter_elements(x, at, x, reduction="mean"),
            *(floats(5), indices(5)),
            refused="takes the mean",
        ),
    ],
)
def scatter_elements(g: Builder, node: Node) -> Value:
    data, at, updates = map(g.value, node.inputs)
    scatters.require_data(g, node.inputs[0])
    g.require(not node.attrs["validate_indices"], "ONNX cannot validate indices; turn that off")
    axis = node.attrs["axis"] % data.rank
    length = data.shape[axis]
    valid, wrapped = _within(g, at, -length, length), g.Where(g.Less(at, 0), g.Add(at, length), at)
    wrapped.dims = at.dims
    return _scatter(g, data, wrapped, valid, updates, axis, node.attrs["reduction"])


@exports(
    *TENSOR_SCATTERS,
    "TftrtScatterNd",
    saturates=True,
    examples=[
        *scatters.scatter_examples("TensorScatterAdd", "TensorScatterSub"),
        Example(
            lambda x, at, y: raw_ops().tftrt_scatter_nd(x, at, y, reduction="add"),
            *(floats(2, 3), _STRAYS, floats(4)),
            expect=lambda x, _, y: x + y[0] * (np.arange(6).reshape(2, 3) == 1),
        ),
        Example(tf.tensor_scatter_nd_min, floats(5), indices(2, 1), floats(2), refused="the min"),
    ],
)
def tensor_scatter(g: Builder, node: Node) -> Value:
    data, at, updates = node.inputs
    scatters.require_data(g, data)
    reduction = TENSOR_SCATTERS.get(node.op) or node.attrs["reduction"]
    coordinates = _coordinates(g, at, updates, data.rank)
    return _scatter_rows(g, g.value(data), coordinates, scatters.signed_updates(g, node), reduction)


def _extremes(g: Builder, x: Tensor, ids: Data, largest: bool) -> Value:
    """Columns are sorted by value and then, stably, by id. The first of an id is its extreme."""
    count, (rows, *rest) = product(ids.shape), g.node.output.shape
    shape, empty = (count, product(rest)), x.dtype.min if largest else x.dtype.max
    dtype = tf.float32 if x.dtype == tf.float16 else x.dtype
    columns = g.cast(g.reshape(x, shape), dtype)
    values, order = g.TopK(columns, [count], axis=0, largest=int(largest), outputs=2)
    at, order = g.TopK(g.Gather(g.reshape(ids, [count]), order), [count], axis=0, outputs=2)
    values = g.GatherElements(values, order, axis=0)
    before = g.Concat(g.expand(-1, [1, shape[1]], tf.int32), at, axis=0)
    is_first = g.Not(g.Equal(at, g.Slice(before, [0], [count], [0])))
    values.dims = at.dims = shape
    start = g.expand(empty, [rows, shape[1]], dtype)
    found = _scatter(g, start, at, g.And(is_first, _within(g, at, 0, rows)), values, 0, "none")
    return g.cast(g.reshape(found, g.node.output.shape), x.dtype)


def _reduce_rows(g: Builder, x: Tensor, coordinates: Sequence[Data], reduction: str) -> Value:
    scatters.require_data(g, x)
    if reduction in ("min", "max") and len(coordinates) == 1:
        return _extremes(g, x, coordinates[0], largest=reduction == "max")
    start = g.expand(int(reduction == "mul"), g.node.output.shape, x.dtype)
    return _scatter_rows(g, start, coordinates, x, reduction)


@exports("ScatterNd", saturates=True, examples=scatters.SCATTER_ND_EXAMPLES)
def scatter_nd(g: Builder, node: Node) -> Value:
    at, updates, shape = node.inputs
    return _reduce_rows(g, updates, _coordinates(g, at, updates, len(g.sizes(shape))), "add")


@exports(
    *SEGMENT_REDUCTIONS,
    saturates=True,
    examples=scatters.segment_examples(*SEGMENT_REDUCTIONS),
)
def segment_reduction(g: Builder, node: Node) -> Value:
    x, ids, count = node.inputs
    g.sizes(count)
    return _reduce_rows(g, x, [ids], SEGMENT_REDUCTIONS[node.op])


@exports(
    "TftrtSegmentReduce",
    saturates=True,
    examples=[
        Example(raw_ops().tftrt_segment_reduce, floats("n", 2), indices("n", low=-1), floats(5)),
        Example(
            lambda x, at: raw_ops().tftrt_segment_reduce(
                x, at, at, "mul", sizes=[5, 5], like_axes=[], coordinates=True
            ),
            *(floats("n"), indices("n", 2)),
        ),
    ],
)
def segment_reduce(g: Builder, node: Node) -> Value:
    x, ids, _ = node.inputs
    has_rows = node.attrs["coordinates"]
    coordinates: Sequence[Data] = _coordinates(g, ids, x, node.output.rank) if has_rows else [ids]
    return _reduce_rows(g, x, coordinates, node.attrs["reduction"])


@exports(messages.OP, saturates=True, examples=messages.EXAMPLES)
def gather_scatter(g: Builder, node: Node) -> Value:
    table, sources, targets, weights, _ = node.inputs
    rest, edges = table.shape[1:], targets.shape[0]
    rows = g.cast(take(g, table, sources, 0) if node.attrs["gathered"] else table, tf.float32)

    def leading(x: Data) -> Value:
        return g.reshape(x, [*x.shape, *[1] * (table.rank - x.rank)])

    if node.attrs["gathered"] and node.attrs["stray"] == "nan":
        rows = g.Where(leading(_within(g, sources, 0, table.shape[0])), rows, np.nan)
    if node.attrs["weighted"]:
        rows = g.Mul(rows, g.cast(leading(weights), tf.float32))

    def summed(x: Operand, rest: Sequence[Dim]) -> Value:
        start = g.expand(0, [node.output.shape[0], *rest], tf.float32)
        return _scatter_rows(g, start, [targets], g.expand(x, [edges, *rest], tf.float32), "add")

    total = summed(rows, rest)
    if node.attrs["combiner"] != "sum":
        counts = g.Max(leading(summed(1, [])), 1)
        total = g.Div(total, counts if node.attrs["combiner"] == "mean" else g.Sqrt(counts))
    return g.cast(total, table.dtype)


@exports("SparseToDense", saturates=True, examples=sparse.TO_DENSE_EXAMPLES)
def sparse_to_dense(g: Builder, node: Node) -> Value:
    start, at, updates = sparse.as_scatter(g, node)
    coordinates = [along(g, at, 1, i, i + 1) for i in range(start.rank)]
    return g.cast(_scatter_rows(g, start, coordinates, updates, "none"), held_as(node.output.dtype))
