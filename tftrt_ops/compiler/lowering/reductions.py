"""Reductions, and the other ops that run along an axis."""

import math
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.graph import FLOATS, INT32_MAX, INT32_MIN, Node
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import axes_of, integers_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, ints, numbers, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.math import INFINITIES, LARGE_INTEGERS
from tftrt_ops.compiler.lowering.pads import padded
from tftrt_ops.compiler.lowering.reducers import (
    EXACT,
    integer_extreme,
    integer_product,
    integer_sum,
    reduce,
)
from tftrt_ops.compiler.lowering.slices import along

MOST_K = 3840  # TensorRT's limit for TopK.
_TOP_K_AXES = 4  # TensorRT's TopK, and so its ArgMax, runs along one of this many last axes.
_ALMOST_LOWEST = -3e38
_LOWEST, _NONE = tf.float32.min, -math.inf
_MASKED = floats(
    4, 4, data=[[_NONE] * 4, [_LOWEST] * 4, [_NONE, 2, _NONE, _NONE], [_NONE, _LOWEST, -1, _NONE]]
)


def _axes(node: Node) -> list[int]:
    x, axes = node.inputs
    return sorted(set(axes_of(axes, x.rank))) if x.rank else []


def _every_way(function: Any) -> Any:
    return lambda x: (function(x), function(x, -1), function(x, [0, 1], True), function(x, []))


@lowers(
    "Sum",
    "Prod",
    examples=[
        Example(_every_way(tf.reduce_sum), numbers("n", "m", 3)),
        Example(lambda x: tf.reduce_sum(x, 1), ints("n", 5, edges=LARGE_INTEGERS)),
        Example(_every_way(tf.reduce_prod), floats("n", 2, 2, low=0.7, high=1.3)),
        Example(lambda x: tf.reduce_prod(x, 1), ints("n", 3, low=-999, high=999)),
        Example(lambda x: tf.reduce_sum(x, 1), numbers(2, "n"), lengths=(0, 3)),
        Example(tf.reduce_sum, ints("n", 300, low=-(2**20), high=2**20)),
        Example(tf.math.count_nonzero, floats("n", 5, edges=(0, 0))),
        Example(tf.reduce_prod, ints("n"), refused="fixed axes"),
        Example(
            lambda x, axis: tf.reduce_sum(x, axis, True),
            floats("n", 3),
            ints(low=0, high=1),
            refused="constant",
        ),
    ],
    limits="constant axes; a product of integers needs fixed, short ones",
)
def total(g: Builder, node: Node) -> Result:
    x, axes, keep = node.inputs[0], _axes(node), node.attrs["keep_dims"]
    if x.dtype.is_floating or x.within(-1, 1):
        return reduce(g, node.op, x, axes, keep)
    return (integer_sum if node.op == "Sum" else integer_product)(g, x, x.shape, axes, keep)


@lowers(
    "Max",
    "Min",
    examples=[
        Example(_every_way(tf.reduce_max), numbers("n", "m", 3)),
        Example(lambda x: tf.reduce_min(x, 1), floats("n", 3, edges=INFINITIES)),
        Example(lambda x: (tf.reduce_max(x, 1), tf.reduce_min(-x, 1)), _MASKED),
        Example(_every_way(tf.reduce_min), ints("n", 2, 3, edges=LARGE_INTEGERS)),
        Example(lambda x: tf.reduce_max(x, 1), ints("n", 9, low=2**30 - 9, high=2**30 + 9)),
        Example(
            lambda x: (tf.reduce_max(x, 1), tf.reduce_min(x, 1)),
            ints(2, "n", edges=(INT32_MAX, INT32_MIN)),
        ),
        Example(lambda x: tf.reduce_max(x) > 3, ints("n", 3, dtypes=[tf.int64], edges=(2**40,))),
    ],
    saturates=True,
    limits="constant axes",
)
def extremum(g: Builder, node: Node) -> Result:
    x = node.inputs[0]
    reducer = reduce if x.dtype.is_floating or x.within(-EXACT, EXACT) else integer_extreme
    return reducer(g, node.op, x, _axes(node), node.attrs["keep_dims"])


@lowers(
    "Mean",
    examples=[
        Example(_every_way(tf.reduce_mean), numbers("n", "m", 3)),
        Example(lambda x: tf.reduce_mean(x, 1), ints("n", 3, low=2**30, high=INT32_MAX)),
        Example(
            lambda x: tf.reduce_mean(x, 1),
            floats("n", 300, low=200, high=400),
            expect=lambda x: x.mean(1),
        ),
    ],
    limits="constant axes",
)
def mean(g: Builder, node: Node) -> Result:
    x, axes, keep = node.inputs[0], _axes(node), node.attrs["keep_dims"]
    if x.dtype.is_floating:
        return reduce(g, "Mean", x, axes, keep)
    # TensorFlow sums in int64. Quotients and remainders, summed apart, stay within int32.
    count = g.value(dims.maximum(dims.product(x.shape[axis] for axis in axes), 1), tf.int32)
    parts = g.Div(x, count)
    whole, rest = (
        integer_sum(g, y, x.shape, axes, keep) for y in (parts, g.Sub(x, g.Mul(parts, count)))
    )
    carry = g.Div(rest, count)
    whole, rest = g.Add(whole, carry), g.Sub(rest, g.Mul(carry, count))
    toward_zero = g.Mul(g.Max(g.Min(rest, 1), -1), g.Max(g.Min(whole, 1), -1))
    return g.Where(g.Less(toward_zero, 0), g.Add(whole, g.Max(g.Min(rest, 1), -1)), whole)


@lowers(
    "All",
    "Any",
    examples=[
        Example(_every_way(tf.reduce_all), bools("n", "m", 2)),
        Example(_every_way(tf.reduce_any), bools("n", "m", 2)),
    ],
    limits="constant axes",
)
def quantifier(g: Builder, node: Node) -> Result:
    x, kind = g.cast(node.inputs[0], tf.int32), "Min" if node.op == "All" else "Max"
    return g.Greater(reduce(g, kind, x, _axes(node), node.attrs["keep_dims"]), 0)


@lowers(
    "EuclideanNorm",
    "L2Loss",
    examples=[
        Example(lambda x: tf.math.reduce_euclidean_norm(x, 1), floats("n", 5)),
        Example(tf.nn.l2_loss, floats("n", 5)),
    ],
    limits="floats",
)
def sum_of_squares(g: Builder, node: Node) -> Result:
    x = node.inputs[0]
    g.require_type(x, FLOATS)
    wide = g.cast(x, tf.float32)
    if node.op == "L2Loss":
        result = g.Mul(reduce(g, "Sum", g.Mul(wide, wide), range(x.rank)), 0.5)
    else:
        result = g.Sqrt(reduce(g, "Sum", g.Mul(wide, wide), _axes(node), node.attrs["keep_dims"]))
    return g.cast(result, x.dtype)


@lowers(
    "Softmax",
    examples=[
        Example(tf.nn.softmax, floats("n", "m", 5, edges=(100, -math.inf))),
        Example(lambda x: tf.nn.softmax(x, 1), floats("n", "m", 2)),
        Example(tf.nn.softmax, floats("n")),
    ],
)
def softmax(g: Builder, node: Node) -> Result:
    (x,) = node.inputs
    if x.rank == 1:  # TensorRT needs two axes.
        return g.Squeeze(g.Softmax(g.Unsqueeze(x, [0]), axis=1), [0])
    return g.Softmax(x, axis=x.rank - 1)


@lowers(
    "LogSoftmax",
    examples=[Example(tf.nn.log_softmax, floats("n", 5, edges=(200, -200, -math.inf)))],
)
def log_softmax(g: Builder, node: Node) -> Result:
    """The parser takes the log of a softmax, which may have underflowed to zero."""
    (x,) = node.inputs
    shifted = g.Sub(x, reduce(g, "Max", x, [x.rank - 1], True))
    return g.Sub(shifted, g.Log(reduce(g, "Sum", g.Exp(shifted), [x.rank - 1], True)))


@lowers(
    "Cumsum",
    examples=[
        Example(lambda x: tf.cumsum(x, 1), numbers("n", "m", 2)),
        Example(lambda x: tf.cumsum(x, exclusive=True), numbers("n")),
        Example(lambda x: tf.cumsum(x, -1, reverse=True), floats("n", 4, edges=(math.inf,))),
        Example(lambda x: tf.cumsum(x, 1, True, True), ints("n", 5, edges=LARGE_INTEGERS)),
    ],
    limits="a constant axis",
)
def cumsum(g: Builder, node: Node) -> Result:
    x = node.inputs[0]
    (axis,) = axes_of(node.inputs[1], x.rank)
    # The parser starts its sum from 0 times the first element, which must be finite.
    from_zero = g.Pad(x, [int(place == axis) for place in range(2 * x.rank)])
    flags = {name: int(node.attrs[name]) for name in ("exclusive", "reverse")}
    return g.Slice(g.CumSum(from_zero, axis, **flags), [1], [INT32_MAX], [axis])


@lowers(
    "Cumprod",
    examples=[
        Example(lambda x: tf.math.cumprod(x, 1), floats("n", 11, 2, low=-1.5, high=1.5, edges=[0])),
        Example(lambda x: tf.math.cumprod(x, -1, True), floats("n", 8, low=0, high=1)),
        Example(lambda x: tf.math.cumprod(x, 0, True, True), ints(5, "n", low=-99, high=99)),
        Example(lambda x: tf.math.cumprod(x, 1, reverse=True), numbers("n", 3)),
        Example(tf.math.cumprod, floats("n"), refused="fixed length"),
    ],
    limits="a constant axis of a fixed length",
)
def cumprod(g: Builder, node: Node) -> Result:
    """Each step doubles how far back the products reach."""
    x = node.inputs[0]
    (axis,) = axes_of(node.inputs[1], x.rank)
    if not isinstance(length := x.shape[axis], int):
        raise Refusal("its axis has no fixed length; set one with tf.ensure_shape")

    def shifted(y: Value, distance: int) -> Value:
        widths, is_back = [0] * 2 * x.rank, node.attrs["reverse"]
        widths[2 * axis + is_back], y.dims = distance, x.shape
        start = distance * is_back
        return along(g, padded(g, y, widths, 1), axis, start, start + length)

    product = shifted(g.value(x), 1) if node.attrs["exclusive"] else g.value(x)
    for step in range(max(length - 1, 0).bit_length()):
        product = g.Mul(product, shifted(product, 1 << step))
    return product


@lowers(
    "ArgMax",
    "ArgMin",
    examples=[
        Example(lambda x: (tf.argmax(x, 1), tf.argmin(x, -1)), numbers("n", "m", 3)),
        Example(lambda x: tf.argmax(x, output_type=tf.int32), values("n")),
        Example(lambda x: (tf.argmax(tf.round(x), 1), tf.argmin(tf.round(x), 1)), floats("n", 300)),
        Example(lambda x: tf.argmax(x, 1), ints("n", 9, low=2**30, high=2**30 + 9)),
        Example(tf.argmin, floats("n", 2, 1, 2, 3, edges=INFINITIES)),
        Example(lambda x: (tf.argmax(x, 1), tf.argmin(-x, 1)), _MASKED),
    ],
    limits="a constant axis",
)
def arg_extremum(g: Builder, node: Node) -> Result:
    """The first place that holds the extreme. TensorRT's own takes any, and rounds integers."""
    x = node.inputs[0]
    (axis,) = axes_of(node.inputs[1], x.rank)
    data = g.cast(x, tf.int32) if x.dtype == tf.bool else g.value(x)
    reducer = integer_extreme if x.dtype.is_integer else reduce
    is_extreme = g.Equal(data, reducer(g, node.op.removeprefix("Arg"), data, [axis], True))
    places = g.reshape(iota(g, x.shape[axis]), [x.shape[axis], *[1] * (x.rank - 1 - axis)])
    if dims.at_least(EXACT, x.shape[axis]):
        first = reduce(g, "Min", g.Where(is_extreme, places, EXACT), [axis])
    else:
        first = integer_extreme(g, "Min", g.Where(is_extreme, places, INT32_MAX), [axis], False)
    if not x.dtype.is_floating:
        return first
    # Nothing is equal to a NaN, nor to an extreme that was found at a lower precision.
    if x.rank == 1:
        found = g.reshape(g.op(node.op)(g.reshape(x, [1, -1]), axis=1, keepdims=0), [])
    elif x.rank - axis > _TOP_K_AXES:
        last = g.transpose(x, [*range(axis), *range(axis + 1, x.rank), axis])
        found = g.op(node.op)(last, axis=x.rank - 1, keepdims=0)
    else:
        found = g.op(node.op)(x, axis=axis, keepdims=0)
    return g.Min(first, g.Max(g.cast(found, tf.int32), 0))  # Among infinities it may be -1.


@lowers(
    "TopKV2",
    examples=[
        Example(lambda x: tuple(tf.math.top_k(x, 3)), floats("n", 2, 9, dtypes=[tf.float32])),
        Example(lambda x: tf.math.top_k(x, 2).values, floats("n"), lengths=(2, 7)),
        Example(lambda x: tuple(tf.math.top_k(tf.round(x), 20)), floats("n", 50)),
        Example(lambda x: tuple(tf.math.top_k(x, 3)), _MASKED),
        Example(lambda x: tf.math.top_k(x, 2).values, ints("n", 600), refused="cast"),
        Example(lambda x: tf.math.top_k(x, 4000).values, floats(4000), refused="3840"),
    ],
    limits=f"floats, and a constant k of 1 to {MOST_K}",
)
def top_k(g: Builder, node: Node) -> Result:
    x = node.inputs[0]
    g.require_type(x, FLOATS)
    (k,) = integers_of(node.inputs[1])
    g.require(
        1 <= k <= MOST_K, f"TensorRT takes a k of 1 to {MOST_K}, and this is {k}; ask for fewer"
    )
    return largest(g, g.value(x), k, x.rank - 1)


def largest(g: Builder, x: Value, k: int, axis: int) -> list[Value]:
    """TensorRT's TopK gives the index -1 for -inf. Those come from finite keys in the same order.

    The others do not: keys may be computed before x is rounded, and would then break its ties.
    """
    found, places = g.TopK(x, [k], axis=axis, outputs=2)
    if g.exporting:
        return [found, places]
    wide = g.cast(x, tf.float32)
    keys = g.Max(wide, g.Max(g.Mul(wide, 0.5), _ALMOST_LOWEST))
    places = g.cast(places, tf.int32)
    by_key = g.cast(g.TopK(keys, [k], axis=axis, outputs=2)[1], tf.int32)
    return [found, g.Where(g.Less(places, 0), g.Max(by_key, 0), places)]
