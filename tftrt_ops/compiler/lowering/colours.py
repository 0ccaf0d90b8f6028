"""Ops on the colours of an image."""

import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.shapes import like_first, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.reducers import reduce
from tftrt_ops.compiler.lowering.slices import along

_PIXELS = floats("n", 5, 3, low=0, high=1, dtypes=[tf.float32])
_GREYS_AND_TIES = floats(5, 3, data=[[0] * 3, [0.5] * 3, [1, 1, 0], [0, 1, 1], [1, 0, 1]])

shape_of("AdjustContrastv2 HSVToRGB RGBToHSV")(like_first)


def _channels(g: Builder, node: Node) -> list[Value]:
    (x,) = node.inputs
    return [along(g, x, x.rank - 1, i, i + 1) for i in range(3)]


@lowers("RGBToHSV", examples=[Example(tf.image.rgb_to_hsv, x) for x in (_PIXELS, _GREYS_AND_TIES)])
def rgb_to_hsv(g: Builder, node: Node) -> Value:
    with g.in_float32():  # The hue divides by a difference.
        red, green, blue = _channels(g, node)
        value = g.Max(g.Max(red, green), blue)
        span = g.Sub(value, g.Min(g.Min(red, green), blue))

        def sector(number: int, rising: Value, falling: Value) -> Value:
            return g.Div(g.Add(g.Div(g.Sub(rising, falling), span), number), 6)

        hue = g.Where(g.Equal(green, value), sector(2, blue, red), sector(4, red, green))
        hue = g.Where(g.Equal(red, value), sector(0, green, blue), hue)
        hue = g.Where(g.Greater(span, 0), g.Where(g.Less(hue, 0), g.Add(hue, 1), hue), 0)
        saturation = g.Where(g.Greater(value, 0), g.Div(span, value), 0)
    return g.Concat(hue, saturation, value, axis=node.output.rank - 1)


@lowers("HSVToRGB", examples=[Example(tf.image.hsv_to_rgb, x) for x in (_PIXELS, _GREYS_AND_TIES)])
def hsv_to_rgb(g: Builder, node: Node) -> Value:
    hue, saturation, value = _channels(g, node)
    distances = g.Abs(g.Sub(g.Mul(hue, 6), [3, 2, 4]))
    pure = g.Max(g.Min(g.Add(g.Mul(distances, [1, -1, -1]), [-1, 2, 2]), 1), 0)
    return g.Mul(g.Add(g.Mul(g.Sub(pure, 1), saturation), 1), value)


@lowers(
    "AdjustContrastv2",
    examples=[
        Example(
            lambda x: tf.image.adjust_contrast(x, 1.7), floats("n", "h", 4, 3, dtypes=[tf.float32])
        ),
        Example(tf.image.adjust_contrast, _PIXELS, floats(dtypes=[tf.float32])),
    ],
)
def adjust_contrast(g: Builder, node: Node) -> Value:
    x, factor = node.inputs
    mean = reduce(g, "Mean", x, [x.rank - 3, x.rank - 2], True)
    return g.Add(g.Mul(g.Sub(x, mean), g.cast(factor, x.dtype)), mean)
