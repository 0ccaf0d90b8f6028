"""Ops that find where values lie among sorted boundaries, by bisection."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import Partial, like_first, shape_of
from tftrt_ops.compiler.emitting.builder import Builder, held_as
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.math import SPECIALS, raw
from tftrt_ops.compiler.lowering.reducers import EXACT

_SINGLES = (tf.float32,)


def _bisect(g: Builder, length: int, is_passed: Callable[[Value], Value]) -> Value:
    """How many boundaries each value has passed. `is_passed` takes a boundary's place for each."""
    count = g.value(0, tf.int32)
    for bit in reversed(range(length.bit_length())):
        more = g.Min(g.Add(count, 1 << bit), length)
        count = g.Where(is_passed(g.Sub(more, 1)), more, count)
    return count


shape_of("Bucketize")(like_first)
padding.as_they_are("Bucketize")


@lowers(
    "Bucketize",
    saturates=True,
    limits="For integers, boundaries that are whole and below 2^24.",
    examples=[
        *(
            Example(
                raw("Bucketize", boundaries=boundaries),
                floats("n", 20, edges=(*SPECIALS, 1, -2), dtypes=_SINGLES),
            )
            for boundaries in ([], [1], [-2, 0, 1, 1, 2.5], np.linspace(-3, 3, 100).tolist())
        ),
        Example(raw("Bucketize", boundaries=[0, 2, 3]), indices("n", 5, low=-2, edges=(2**40,))),
        Example(raw("Bucketize", boundaries=[0.5]), ints("n"), refused="whole"),
    ],
)
def bucketize(g: Builder, node: Node) -> Value:
    (x,), boundaries = node.inputs, np.array(node.attrs["boundaries"], np.float32)
    g.require(
        x.dtype.is_floating or ((boundaries % 1 == 0) & (abs(boundaries) < EXACT)).all(),
        "TensorFlow's CPU and GPU kernels differ unless the boundaries for integers are whole and "
        "below 2^24; cast the integers to floats",
    )
    table = g.value(boundaries, held_as(x.dtype))
    with g.in_float32():  # A NaN lies past all of them.
        count = _bisect(g, len(boundaries), lambda at: g.Not(g.Less(x, g.Gather(table, at))))
    return count if len(boundaries) else g.expand(count, x.shape)


@shape_of("LowerBound UpperBound")
def _like_values(node: Node) -> list[Partial]:
    return [node.inputs[1].shape]


def _searches(steps: tf.Tensor, x: tf.Tensor) -> list[tf.Tensor]:
    rows = tf.cumsum(tf.round(steps), -1)
    return [tf.searchsorted(rows, tf.round(x), side) for side in ("left", "right")]


@lowers(
    "LowerBound",
    "UpperBound",
    limits="The sorted rows have a fixed length.",
    examples=[
        Example(_searches, floats("n", 6, low=0, high=2), floats("n", "m", high=9)),
        Example(_searches, ints(1, low=0), ints("n")),
        Example(tf.searchsorted, floats(2, "n"), floats(2, 3), refused="fixed"),
    ],
)
def search_sorted(g: Builder, node: Node) -> Value:
    rows, x = node.inputs
    count, length = rows.shape
    if not isinstance(length, int) or not length:
        raise Refusal("its sorted rows have no fixed length; set one with tf.ensure_shape")
    starts = g.reshape(g.Mul(iota(g, count), length), [count, 1])
    is_before = g.Less if node.op == "LowerBound" else g.LessOrEqual
    with g.in_float32():
        table = g.reshape(rows, [dims.product(rows.shape)])
        return _bisect(g, length, lambda at: is_before(g.Gather(table, g.Add(starts, at)), x))
