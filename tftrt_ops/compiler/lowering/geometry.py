"""Ops on points and vectors."""

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.shapes import Partial, like_first, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, ints, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers

shape_of("Cross")(like_first)


@lowers("Cross", examples=[Example(tf.linalg.cross, numbers("n", 2, 3), numbers("n", 2, 3))])
def cross_product(g: Builder, node: Node) -> Value:
    (a, b), (c, d) = (
        [g.Gather(x, order, axis=x.rank - 1) for order in ([1, 2, 0], [2, 0, 1])]
        for x in node.inputs
    )
    return g.Sub(g.Mul(a, d), g.Mul(b, c))


@shape_of("UnravelIndex")
def _coordinates(node: Node) -> list[Partial]:
    places, shape = node.inputs
    return [[*shape.shape, *places.shape]]


def _peaks(maps: tf.Tensor) -> tf.Tensor:
    """For examples."""
    shape = tf.shape(maps, tf.int64)
    return tf.unravel_index(tf.argmax(tf.reshape(maps, [shape[0], -1]), 1), shape[1:])


@lowers(
    "UnravelIndex",
    limits="The shape follows from constants and shapes.",
    examples=[
        Example(lambda i: tf.unravel_index(i, [2, 3, 4]), ints(low=0, high=23)),
        Example(_peaks, floats("n", "h", "w", dtypes=[tf.float32])),
    ],
)
def unravel_index(g: Builder, node: Node) -> Value:
    places, shape = node.inputs[0], [dims.maximum(n, 1) for n in g.sizes(node.inputs[1])]
    column = [len(shape), *[1] * places.rank]
    steps = [dims.product(shape[axis + 1 :]) for axis in range(len(shape))]
    strides, lengths = (g.reshape(g.value(each, tf.int32), column) for each in (steps, shape))
    taken = g.Div(g.Max(places, 0), strides)
    return g.Sub(taken, g.Mul(g.Div(taken, lengths), lengths))
