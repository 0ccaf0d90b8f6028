"""Ops that are told a size by data. The bound comes from what is provable, or from the samples."""

import math

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, seen
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import FLOATS, INT32_MAX, INTEGERS, Node, Tensor
from tftrt_ops.compiler.analysis.slicing import partial_sizes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, ints, numbers, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padded_layouts import tiled
from tftrt_ops.compiler.lowering.padding import Lower, counted, filled
from tftrt_ops.compiler.lowering.pads import padded
from tftrt_ops.compiler.lowering.reducers import reduce
from tftrt_ops.compiler.lowering.reductions import MOST_K, largest

_SHORT = 1024  # A bound up to this costs little, however much of it is padding.
_FROM_DATA = "A size from data is bounded by `tf.minimum`, by a mask's size or by the samples."
_SINGLE = [tf.float32]

padding.MEASURED.update(("Fill", "Range", "Tile", "TopKV2"))


def _most(x: Tensor) -> Dim | None:
    """A bound on an integer tensor that is not far above its values."""
    node = x.node
    if x.sizes is not None and x.rank == 0:
        return dims.maximum(x.sizes.item(), 0)
    if x.bounds and x.bounds[1] <= _SHORT:
        return max(x.bounds[1], 0)
    if node.op == "Sum" and node.inputs[0].within(0, 1) and node.inputs[0].dims is not None:
        return dims.product(node.inputs[0].shape)
    if node.op in ("Cast", "Identity", "Minimum"):
        found = (_most(source) for source in node.inputs if source.dtype in INTEGERS)
        return next((bound for bound in found if bound is not None), None)
    return None


def _set_count(g: Builder, node: Node, axis: int, count: Value, most: Dim | None) -> None:
    bound = padding.room(node, axis) if most is None else most
    padding.set_count(g, node.output, axis, count, bound, sure=most is not None)


@lowers(
    "Range",
    priority=-1,
    limits=_FROM_DATA,
    examples=[
        Example(lambda m: tf.range(tf.reduce_sum(tf.cast(m, tf.int32))), bools("n", 2)),
        Example(lambda n: tf.range(tf.minimum(tf.abs(n), 9)), ints(low=-20, high=20)),
        Example(lambda a, b: tf.range(a, a + b, 3), ints(), ints(low=0, high=9), measured=True),
        Example(lambda a, s: tf.range(a, -7, s), ints(), ints(low=-3, high=-1), measured=True),
        Example(tf.sequence_mask, ints("n", low=0), measured=True),
        Example(tf.range, floats(low=0, dtypes=_SINGLE), measured=True, refused="values"),
    ],
)
def steps_to_a_limit(g: Builder, node: Node) -> Value:
    (start, limit, step), y = node.inputs, node.output
    g.require_type(start, INTEGERS)
    if g.exporting:
        return g.Range(start, limit, step)
    sign = g.Max(g.Min(step, 1), -1)
    distance, stride = g.Mul(g.Sub(limit, start), sign), g.Max(g.Mul(step, sign), 1)
    count = g.Max(g.Div(g.Add(distance, g.Sub(stride, 1)), stride), 0)
    if padding.own_axis(y, 0):
        rises = start.within(0, INT32_MAX) and step.within(1, INT32_MAX)
        _set_count(g, node, 0, count, _most(limit) if rises else None)
    return padding.within_bounds(g, y, g.Add(g.Mul(padding.positions(g, y.shape[0]), step), start))


def _element(g: Builder, vector: Tensor, index: int) -> tuple[Value, Dim | None]:
    """One integer of a shape, and a bound on it."""
    is_packed = vector.node.op == "Pack"
    return g.Gather(vector, index), _most(vector.node.inputs[index]) if is_packed else None


@lowers(
    "Fill",
    "Tile",
    priority=-2,
    saturates=True,
    limits=_FROM_DATA,
    examples=[
        Example(
            lambda m, x: tf.fill([2, tf.reduce_sum(tf.cast(m, tf.int32))], x), bools("n"), values()
        ),
        Example(
            lambda x, n: tf.tile(x, [tf.reduce_max(n), 2]),
            *(numbers("n", 2), ints(2, low=0, high=2)),
            measured=True,
        ),
        Example(
            lambda x, n: tf.repeat(x, n, axis=0),
            *(floats("n", 2), ints("n", low=0, high=3)),
            measured=True,
        ),
        Example(
            lambda x, n: tf.repeat(x, tf.reduce_max(n), axis=1),
            *(floats("n", 2, 3), ints(2, low=0, high=3)),
            measured=True,
        ),
    ],
)
def repeated(g: Builder, node: Node) -> Value:
    x, times = node.inputs[::-1] if node.op == "Fill" else node.inputs
    if g.exporting:
        return (g.Expand if node.op == "Fill" else g.Tile)(x, times)
    for axis, known in enumerate(partial_sizes(times)):
        if known is None and padding.own_axis(node.output, axis):
            length = x.shape[axis] if node.op == "Tile" else 1
            count, most = _element(g, times, axis)
            count = g.Mul(g.Max(count, 0), g.true_size(length))
            _set_count(g, node, axis, count, None if most is None else most * length)
    if node.op == "Fill":
        return g.expand(x, node.output.shape)
    return tiled(g, x, node.output.shape)


def _largest_k(g: Builder, node: Node) -> tuple[int, bool]:
    """How many to find, and whether that is enough for every call."""
    x, k = node.inputs
    assert k.bounds
    length = g.counts.bound(x.shape[-1])
    most = min(k.bounds[1], length) if isinstance(length, int) else k.bounds[1]
    shape = seen.shape_of(node)
    if most <= _SHORT or (most <= MOST_K and (shape is None or k.value is not None)):
        return max(most, 1), True
    room = padding.room(node, -1)
    g.require(
        shape and shape[-1] <= MOST_K, f"TensorRT takes a k of at most {MOST_K}; ask for fewer"
    )
    found = min(most, MOST_K, max(room, min(seen.estimate(length, _SHORT), _SHORT)))
    return found, found == most


def _top(x: tf.Tensor, k: tf.Tensor) -> list[tf.Tensor]:
    return list(tf.math.top_k(x, tf.minimum(k, tf.shape(x)[-1])))


@lowers(
    "TopKV2",
    priority=-1,
    limits="A k that is not constant is bounded by the axis, by `tf.minimum` or by the samples.",
    examples=[
        Example(_top, floats("n", 9, dtypes=_SINGLE), ints(low=0, high=11)),
        Example(lambda x, k: _top(tf.round(x), k), floats("n", 40), ints(low=0, high=40)),
        Example(lambda x: _top(x, 0 * tf.argmax(x, 0, tf.int32)), floats(5, dtypes=_SINGLE)),
        Example(lambda x: _top(x, 4), floats(2, "n", dtypes=_SINGLE, edges=[-math.inf] * 4)),
        Example(_top, floats(2, "n", dtypes=_SINGLE), ints(low=0, high=9), measured=True),
        Example(
            lambda x: tf.argsort(x, direction="DESCENDING"),
            floats("n", dtypes=_SINGLE),
            measured=True,
        ),
        Example(lambda x: _top(x[x > 0], 3), floats("n", dtypes=_SINGLE)),
    ],
)
def top_some(g: Builder, node: Node) -> Result:
    """It finds as many as any call may ask for. A shorter axis is first made that long."""
    x, k = node.inputs
    g.require_type(x, FLOATS)
    if g.exporting:
        return g.TopK(x, g.reshape(k, [1]), axis=x.rank - 1, outputs=2)
    most, is_enough = _largest_k(g, node)
    last, length = x.rank - 1, x.shape[-1]
    data = g.value(filled(g, x, -math.inf, [last]))
    is_short = not dims.at_least(g.counts.bound(length), most)
    if is_short:
        data = padded(g, data, [*[0, 0] * last, 0, most], g.value(-math.inf, x.dtype))
    found = largest(g, data, most, last)
    count = g.value(k)
    if not is_enough or k.sizes is None:
        padding.fall_back_unless(g, g.And(g.GreaterOrEqual(count, 0), g.LessOrEqual(count, most)))
    count = g.Max(g.Min(count, most), 0)
    pairs = zip(node.outputs, found, strict=True)
    results = [counted(g, y, value, count, most, last, clean=True) for y, value in pairs]
    if (is_short or g.is_padded(length)) and node.outputs[1].used:
        # TensorRT promises no order between the padding and a real element that is -inf.
        places = padding.stand_in(g, node.outputs[1], results[1], node.outputs[1].shape)
        beyond = g.GreaterOrEqual(filled(g, places, -1), g.true_size(length))
        strays = reduce(g, "Sum", g.cast(beyond, tf.float32), range(x.rank))
        padding.fall_back_unless(g, g.Equal(strays, 0))
    return results


@padding.takes("TopKV2")
def _top_of_padded(g: Builder, node: Node, lower: Lower) -> Result:
    return top_some(g, node) if g.is_padded(node.inputs[0].shape[-1]) else lower(*node.inputs)


@lowers(
    "Reshape",
    priority=-2,
    saturates=True,
    limits="One size may come from data.",
    examples=[
        Example(
            lambda x: tf.reshape(x, [tf.reduce_sum(tf.ones_like(x, tf.int32)) // 2, 2]),
            floats("n", 4),
        )
    ],
)
def reshape_by_one_value(g: Builder, node: Node) -> Value:
    """That size follows from the others, as a -1 does."""
    sizes = partial_sizes(node.inputs[1])
    g.require(sizes.count(None) == 1 and -1 not in sizes, "several of its sizes are unknown")
    return g.reshape(node.inputs[0], node.output.shape)
