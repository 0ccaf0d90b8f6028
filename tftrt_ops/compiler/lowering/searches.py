"""Ops that pick entries by their values, so that the size of the result depends on data."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops import ops
from tftrt_ops.compiler.analysis import defined
from tftrt_ops.compiler.analysis.dims import Dim, product
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import (
    Example,
    bools,
    floats,
    indices,
    ints,
    numbers,
    values,
)
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, exports, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padded_indexing import leading_like
from tftrt_ops.compiler.lowering.padded_layouts import relaid
from tftrt_ops.compiler.lowering.padding import counted, filled
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting
from tftrt_ops.compiler.lowering.reducers import integer_extreme
from tftrt_ops.ops.calling import widen

_MOST_PARTITIONS = 64

padding.MEASURED.update(("Where", "Unique", "UniqueWithCounts", "DynamicStitch"))
padding.as_they_are("DynamicPartition DynamicStitch TftrtTrim Unique UniqueWithCounts Where")


def _plugin(g: Builder, op: str, x: Data) -> list[Value]:
    """Masks are often used twice, and their results are then known to have one size."""
    require_rewriting(g.settings)
    value = g.value(x)
    node = defined.make_node(op, T=value.dtype, out_type=tf.int32)
    return g.once((op, value), lambda: add_plugin(g, node, [value]))


def _nonzero(g: Builder, x: Value) -> tuple[Value, Value]:
    """The coordinates of the elements that are not zero, and their count."""
    if g.exporting:
        found = g.NonZero(x if x.dtype == tf.bool else g.Not(g.Equal(x, 0)))
        return g.transpose(found, [1, 0]), g.Gather(g.Shape(found), 1)
    found, count = _plugin(g, "TftrtNonzero", x)
    count.dims = ()
    return found, count


def by_segment(g: Builder, reduction: str, data: Value, ids: Value, rows: Dim) -> Value:
    """Reduces a vector of integers. An id out of range is dropped."""
    require_rewriting(g.settings)
    plugin = defined.make_node(
        "TftrtSegmentReduce", T=tf.int32, Tindices=tf.int32, Tlike=tf.int32, reduction=reduction
    )
    [y] = add_plugin(g, plugin, [data, ids, padding.positions(g, rows)])
    y.dims = (rows,)
    return y


_WHERE_EXAMPLES = [
    Example(tf.where, bools("n", 3, 2)),
    Example(tf.where, floats("n", 4, dtypes=[tf.float32], edges=[0, -0.0, float("nan")])),
    Example(tf.where, indices("n", high=1, edges=[2**32])),
    Example(lambda x: tf.where(x > 9), floats("n", 2)),
    Example(tf.boolean_mask, values("n", "m", 2), bools("n", "m")),
    Example(lambda x, mask: tf.boolean_mask(x, mask, axis=1), floats(3, "n", 2), bools("n")),
]


@lowers("Where", saturates=True, limits="A plugin.", examples=_WHERE_EXAMPLES)
@exports("Where", saturates=True, priority=1, examples=_WHERE_EXAMPLES)
def where(g: Builder, node: Node) -> Value:
    [x] = node.inputs
    g.require(x.rank > 0, "its input is a scalar; reshape it to a vector")
    found, count = _nonzero(g, g.value(filled(g, x, 0)))  # Saturation makes no zeros.
    return found if g.exporting else counted(g, node.output, found, count, product(x.shape))


@shape_of("Unique UniqueWithCounts")
def _unique_shapes(node: Node) -> list[Partial]:
    return [[None], node.inputs[0].shape]


def _require_vector(g: Builder, x: Tensor) -> None:
    is_vector = x.rank == 1 and x.dtype != tf.bool
    g.require(is_vector, "its input is not a vector of numbers; reshape or cast it to one")


_INTEGER_UNIQUES = [
    Example(lambda x: list(tf.unique_with_counts(x, tf.int64)), ints("n", low=-1, high=1)),
    Example(lambda x: tf.unique(widen(x, tf.int64)).y, ints("n", edges=[2**31 - 1, 2**31 - 2])),
]


@lowers(
    "Unique",
    "UniqueWithCounts",
    limits="A plugin. int64 values fit in int32.",
    examples=[
        Example(lambda x: list(tf.unique(x)), numbers("n", edges=[1, 1, 1])),
        *_INTEGER_UNIQUES,
        Example(lambda x: list(tf.unique_with_counts(x[x > 0])), ints("n", high=2)),
        Example(lambda x: tf.unique(x).y, indices("n", dtypes=[tf.int64]), refused="int64"),
    ],
)
def unique(g: Builder, node: Node) -> Result:
    [x] = node.inputs
    _require_vector(g, x)
    [size] = x.shape
    distinct, _, inverse, counts, count = _plugin(g, "TftrtUnique", x)
    inverse.dims = x.shape
    if g.is_padded(size):  # Values are numbered as they first occur, so the padding's come last.
        ids = g.Where(padding.valid(g, size), inverse, -1)
        count = g.Max(g.Add(integer_extreme(g, "Max", ids, [0], False), 1), 0)
        counts = by_segment(g, "add", g.expand(1, x.shape, tf.int32), ids, size)
    results = zip(node.outputs, (distinct, inverse, counts), strict=False)
    return [y if t.index == 1 else counted(g, t, y, count, size) for t, y in results]


@exports(
    "Unique",
    "UniqueWithCounts",
    examples=[*_INTEGER_UNIQUES, Example(tf.unique, floats("n"), refused="int32")],
)
def exported_unique(g: Builder, node: Node) -> Result:
    """Runtimes disagree on NaN."""
    [x] = node.inputs
    _require_vector(g, x)
    g.require(x.dtype.is_integer, "ONNX's Unique is safe only for int32 and int64; use plugins")
    distinct, _, inverse, counts = g.Unique(g.cast(x, tf.int64), sorted=0, outputs=4)
    return [distinct, inverse, counts][: len(node.outputs)]


@shape_of("DynamicPartition")
def _partition_shapes(node: Node) -> list[Partial]:
    data, parts = node.inputs
    return [[None, *data.shape[parts.rank :]]] * len(node.outputs)


def _rows(g: Builder, x: Tensor, leading: int) -> Value:
    """The tensor with its leading axes as one, padding and all."""
    return g.reshape(x, [product(map(g.counts.bound, x.shape[:leading])), *x.shape[leading:]])


@lowers(
    "DynamicPartition",
    saturates=True,
    limits=f"A plugin for each of at most {_MOST_PARTITIONS} partitions.",
    examples=[
        Example(
            lambda x, p: tf.dynamic_partition(x, p, 4), numbers("n", 3), ints("n", low=0, high=2)
        ),
        Example(
            lambda x, p: tf.dynamic_partition(x, p, 2), floats("n", 2), ints("n", 2, low=0, high=1)
        ),
        Example(lambda x: tf.dynamic_partition(x[x > 0], x[x > 0] % 2, 2), ints("n")),
        Example(lambda x: tf.dynamic_partition(x, x, 65), ints("n", low=0), refused="partitions"),
    ],
)
def partition(g: Builder, node: Node) -> Result:
    data, parts = node.inputs
    g.require(
        len(node.outputs) <= _MOST_PARTITIONS,
        f"each part would take the room of the input; use at most {_MOST_PARTITIONS} partitions",
    )
    rows = _rows(g, leading_like(g, data, parts, parts.rank), parts.rank)
    ids = _rows(g, filled(g, parts, -1), parts.rank)
    results = []
    for y in node.outputs:
        found, count = _nonzero(g, g.Equal(ids, y.index))
        places = g.Squeeze(found, [1])
        if g.exporting:
            results.append(g.Gather(rows, places))
        else:
            places = g.Where(g.Less(padding.positions(g, ids.shape[0]), count), places, 0)
            results.append(counted(g, y, g.Gather(rows, places), count, ids.shape[0], clean=True))
    return results


@shape_of("DynamicStitch ParallelDynamicStitch")
def _stitch_shape(node: Node) -> list[Partial]:
    at, data = node.inputs[0], node.inputs[len(node.inputs) // 2]
    return [[None, *data.shape[at.rank :]]]


def _provable_rows(node: Node, places: Sequence[Tensor]) -> Dim | None:
    """A bound on a stitch's rows: they are declared, or it undoes a partition of a range."""
    if not padding.own_axis(node.output, 0):
        return node.output.shape[0]
    source = places[0].node
    if source.op != "DynamicPartition" or any(at.node is not source for at in places):
        return None
    serial = source.inputs[0].node
    is_plain = serial.op == "Range" and [x.value for x in serial.inputs[::2]] == [0, 1]
    return serial.output.shape[0] if is_plain else None


def _experts(x: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
    parts = [part * (i + 1) for i, part in enumerate(tf.dynamic_partition(x, choice, 3))]
    return tf.dynamic_stitch(tf.dynamic_partition(tf.range(tf.shape(x)[0]), choice, 3), parts)


@lowers(
    "DynamicStitch",
    limits="A plugin. It undoes a partition of a range, or the samples bound its size.",
    examples=[
        Example(_experts, numbers("n", 2), ints("n", low=0, high=2)),
        Example(lambda x, y: tf.dynamic_stitch([[2, 0], 1], [x, y]), floats(2, "n"), floats("n")),
        Example(
            lambda at, x, y: tf.dynamic_stitch([tf.range(5), at], [x, y]),
            *(ints(3, data=[1, 5, 3]), floats(5, 2), floats(3, 2)),
            measured=True,
        ),
        Example(lambda at, x: tf.dynamic_stitch([at], [x]), ints(2), floats(2), refused="samples"),
    ],
)
def stitch(g: Builder, node: Node) -> Value:
    """Each row comes from the last entry that names it."""
    half = len(node.inputs) // 2
    places, parts = node.inputs[:half], node.inputs[half:]
    bound = _provable_rows(node, places)
    rows = padding.room(node) if bound is None else bound
    ids, data = [], []
    for at, part in zip(places, parts, strict=True):
        part = leading_like(g, part, at, at.rank)
        padding.require_exact(g, part, range(at.rank, part.rank))
        ids.append(_rows(g, filled(g, at, -1), at.rank))
        data.append(_rows(g, part, at.rank))
    at_all = g.Concat(*ids, axis=0) if half > 1 else ids[0]
    at_all.dims = (sum(part.shape[0] for part in ids),)
    writer = by_segment(g, "max", padding.positions(g, at_all.shape[0]), at_all, rows)
    value = g.Gather(g.Concat(*data, axis=0) if half > 1 else data[0], g.Max(writer, 0))
    if not padding.own_axis(node.output, 0):
        return value
    count = g.Max(g.Add(integer_extreme(g, "Max", at_all, [0], False), 1), 0)
    return counted(g, node.output, value, count, rows, clean=True, sure=bound is not None)


@shape_of("TftrtTrim")
def _trim_shape(node: Node) -> list[Partial]:
    x = node.inputs[0]
    axes = [axis % x.rank for axis in node.attrs["axes"]]
    return [[None if axis in axes else size for axis, size in enumerate(x.shape)]]


@lowers(
    "TftrtTrim",
    saturates=True,
    examples=[
        Example(lambda x: ops.nonzero(x, out_type=tf.int64) // 2, numbers("n", 3, edges=[0, 0])),
        Example(
            lambda x, at: ops.dynamic_strided_slice(x, at[:2], at[2:], axes=[2, 0]),
            *(values("n", 2, 5, 3), ints(4, low=-2)),
        ),
    ],
)
def trim(g: Builder, node: Node) -> Value:
    """The result lies packed at the start of its input's memory."""
    (x, sizes), y = node.inputs, node.output
    axes = [axis % x.rank for axis in node.attrs["axes"]]
    lengths = g.reshape(sizes, [len(axes)])
    counts = {axis: g.Gather(lengths, i) for i, axis in enumerate(axes)}
    last = max(axes, default=0)
    padding.require_exact(g, x, range(1, x.rank))
    flat = [product(map(g.counts.bound, x.shape[: last + 1])), *x.shape[last + 1 :]]
    if g.exporting:
        shape = [g.reshape(counts.get(a, g.true_size(n)), [1]) for a, n in enumerate(x.shape)]
        end = g.Concat(*shape, axis=0) if shape[1:] else shape[0]
        start = g.Slice(g.reshape(x, [-1]), [0], functools.reduce(g.Mul, shape), [0])
        return g.Reshape(start, end, allowzero=1)
    value = g.value(x)
    for axis, count in counts.items():
        g.require(padding.own_axis(y, axis) or axes == [0], "its size is declared; leave it open")
        value = counted(g, y, value, count, x.shape[axis], axis, clean=last > 0, sure=False)
    if last == 0:
        return value
    order = [size if a in axes else g.counts.bound(size) for a, size in enumerate(y.shape)]
    value = relaid(g, g.reshape(x, flat), flat, order)
    if not y.dtype.is_integer:
        return value
    return g.value(filled(g, padding.stand_in(g, y, value, y.shape), 0))
