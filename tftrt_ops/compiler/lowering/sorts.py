"""Sorts short rows of integers, which TensorRT's TopK does not take, by comparing every pair."""

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.graph import INT32_MAX, INT32_MIN, Node
from tftrt_ops.compiler.analysis.shapes import integers_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, ints
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.reducers import reduce

_LONGEST = 512


@lowers(
    "TopKV2",
    priority=1,
    limits=f"Integers need a fixed axis of at most {_LONGEST}.",
    examples=[
        Example(lambda x: tuple(tf.math.top_k(x, 4)), ints("n", 2, 9, low=0, high=3)),
        Example(
            lambda x: tuple(tf.math.top_k(x, 6)),
            ints(6, edges=(INT32_MAX, INT32_MAX - 1, INT32_MIN)),
        ),
        Example(lambda x: tf.argsort(tf.argsort(x)), floats("n", 8, dtypes=[tf.float32])),
    ],
)
def top_integers(g: Builder, node: Node) -> list[Value]:
    """Equal elements keep their order, as in TensorFlow."""
    x, (k,) = node.inputs[0], integers_of(node.inputs[1])
    g.require(x.dtype.is_integer, "it sorts floats")
    *batch, length = x.shape
    g.require(isinstance(length, int) and 1 <= k <= length <= _LONGEST, "its rows are too long")
    count, places = dims.product(batch), iota(g, length)
    own, others = g.reshape(x, [count, length, 1]), g.reshape(x, [count, 1, length])
    is_earlier = g.Less(places, g.reshape(places, [length, 1]))
    is_ahead = g.Or(g.Greater(others, own), g.And(g.Equal(others, own), is_earlier))
    ranks = reduce(g, "Sum", g.cast(is_ahead, tf.int32), [2])
    has_rank = g.Equal(g.reshape(ranks, [count, 1, length]), g.reshape(iota(g, k), [k, 1]))
    found = reduce(g, "Sum", g.Where(has_rank, places, 0), [2])
    starts = g.reshape(g.Mul(iota(g, count), length), [count, 1])
    elements = g.Gather(g.reshape(x, [count * length]), g.Add(found, starts))
    return [g.reshape(result, [*batch, k]) for result in (elements, found)]
