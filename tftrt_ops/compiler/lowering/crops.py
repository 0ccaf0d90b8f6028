"""CropAndResize, as a plugin, and as gathers for export."""

import functools
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import FLOATS, Node
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.analysis.slicing import sizes_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, ints, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import exports, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting

padding.along("CropAndResize", {1: [0], 2: [0]})


@shape_of("CropAndResize")
def _crops(node: Node) -> list[Partial]:
    images, boxes, _, size = node.inputs
    lengths = [None] * 2 if size.sizes is None else sizes_of(size)
    return [[boxes.shape[0], *lengths, images.shape[3]]]


def _crop_size(g: Builder, node: Node) -> list[Dim]:
    size = g.sizes(node.inputs[3])
    is_empty = any(isinstance(length, int) and length <= 0 for length in size)
    g.require(not is_empty, "TensorFlow rejects its crop_size; give it lengths above 0")
    return size


def _crop(size: Any, images: tf.Tensor, eighths: tf.Tensor, at: tf.Tensor, **attrs: Any) -> Any:
    boxes = tf.cast(eighths, tf.float32) / 8
    return tf.image.crop_and_resize(images, boxes, at, size or tf.shape(images)[1:3], **attrs)


def _example(size: Any, images: Any, lengths: tuple[int, int] = (1, 7), **attrs: Any) -> Example:
    """Every position is exact, so rounding cannot move one over an edge."""
    boxes, at = ints("n", 4, low=-1, high=9), ints("n", low=0, high=1)
    return Example(functools.partial(_crop, size, **attrs), images, boxes, at, lengths=lengths)


_EXAMPLES = [
    _example([3, 5], numbers(2, "h", "w", 3), extrapolation_value=-7.5),
    _example([9, 2], floats(2, "h", 6, 4), method="nearest"),
    _example([1, 1], floats(2, 4, 5, 8), lengths=(0, 7)),
    _example(None, floats(2, "h", 3, 1), lengths=(1, 3)),
    Example(
        lambda x, size: tf.image.crop_and_resize(x, [[0, 0, 1, 1]], [0], size),
        *(floats(1, 4, 4, 1), ints(2, low=1)),
        refused="depends on the values",
    ),
]


@lowers(
    "CropAndResize",
    limits="A plugin. The crops' size follows from constants and shapes.",
    examples=_EXAMPLES,
)
def crop_and_resize(g: Builder, node: Node) -> list[Value]:
    images, boxes, at, _ = node.inputs
    require_rewriting(g.settings)
    dtype = images.dtype if images.dtype in FLOATS else tf.float32
    plugin = defined.make_node(
        "TftrtCropAndResize",
        T=dtype,
        Tboxes=tf.float32,
        Tindex=tf.int32,
        method=node.attrs["method"],
        extrapolation_value=node.attrs["extrapolation_value"],
    )
    like = g.expand(0, _crop_size(g, node), tf.int32)
    return add_plugin(g, plugin, [g.cast(images, dtype), boxes, at, like])


def _positions(g: Builder, node: Node, axis: int, length: Dim) -> Value:
    """For each box, where its rows (axis 0) or its columns (axis 1) lie in the image."""
    images, boxes = node.inputs[:2]
    start, end = (g.Gather(boxes, [corner], axis=1) for corner in (axis, axis + 2))
    last = images.shape[1 + axis] - 1
    step = g.Div(g.Mul(g.Sub(end, start), last), dims.maximum(length - 1, 1))
    spread = g.Add(g.Mul(start, last), g.Mul(g.cast(iota(g, length), tf.float32), step))
    middle = g.Mul(g.Mul(g.Add(start, end), 0.5), last)
    found: Value = g.Where(g.Equal(g.value(length, tf.int32), 1), middle, spread)
    found.dims = (boxes.shape[0], length)
    return found


@exports("CropAndResize", examples=_EXAMPLES)
def crop_by_gathers(g: Builder, node: Node) -> Value:
    images, boxes, at, _ = node.inputs
    (batch, height, width, depth), count = images.shape, boxes.shape[0]
    rows, columns = _crop_size(g, node)
    y = g.reshape(_positions(g, node, 0, rows), [count, rows, 1])
    x = g.reshape(_positions(g, node, 1, columns), [count, 1, columns])
    image = g.reshape(at, [count, 1, 1])
    within = [
        g.And(g.GreaterOrEqual(value, 0), g.LessOrEqual(value, length - 1))
        for value, length in ((image, batch), (y, height), (x, width))
    ]
    inside = functools.reduce(g.And, within)
    pixels = g.cast(g.reshape(images, [batch * height * width, depth]), tf.float32)

    def pixel(row: Value, column: Value) -> Value:
        line = g.Add(g.Mul(image, height), g.cast(row, tf.int32))
        return g.Gather(
            pixels, g.Where(inside, g.Add(g.Mul(line, width), g.cast(column, tf.int32)), 0)
        )

    def blend(low: Value, high: Value, position: Value) -> Value:
        share = g.Unsqueeze(g.Sub(position, g.Floor(position)), [3])
        return g.Add(low, g.Mul(g.Sub(high, low), share))

    if node.attrs["method"] == "nearest":
        crops = pixel(g.Floor(g.Add(y, 0.5)), g.Floor(g.Add(x, 0.5)))
    else:
        top, bottom = (
            blend(pixel(row, g.Floor(x)), pixel(row, g.Ceil(x)), x)
            for row in (g.Floor(y), g.Ceil(y))
        )
        crops = blend(top, bottom, y)
    return g.Where(g.Unsqueeze(inside, [3]), crops, node.attrs["extrapolation_value"])
