"""Bicubic, area and antialiased resizes, as a weighted sum of a few rows and then of a few columns.

For fixed sizes, TensorFlow's own kernel gives the weights. For free ones the engine works them out.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, fixed_point, kernels
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.math import raw, series
from tftrt_ops.compiler.lowering.reducers import reduce

# For each new pixel, the places of the old ones that it is made of, and their weights.
Taps: TypeAlias = tuple[Value, Value]

_BICUBIC_STEPS = 1024  # TensorFlow looks its weights up in a table of this many to a pixel.
_LONGEST_PROBED = 4096


@dataclasses.dataclass(frozen=True)
class _Axis:
    number: int  # 1 for the height, and 2 for the width.
    old: Dim
    new: Dim


def _probed(g: Builder, node: Node, axis: _Axis, old: int, new: int) -> Taps:
    """Resizes an image of one column that has a channel for each row, lit in that row alone."""
    others = [
        np.array([kernels.read(tensor)[axis.number - 1], neutral])
        for tensor, neutral in zip(node.inputs[2:], (1, 0), strict=False)
    ]
    (resized,) = kernels.run(node, [np.eye(old)[None, :, None], np.array([new, 1]), *others])
    matrix = resized[0, :, 0]
    count = max(np.count_nonzero(matrix, 1).max(), 1)
    places = np.argsort(matrix == 0, 1, kind="stable")[:, :count]
    weights = np.take_along_axis(matrix, places, 1)
    return g.value(np.where(weights != 0, places, places[:, :1]), tf.int32), g.value(weights)


def _float(g: Builder, size: Dim) -> Value:
    return g.cast(g.value(size, tf.int32), tf.float32)


def _new_pixels(g: Builder, axis: _Axis) -> Value:
    return g.cast(g.reshape(iota(g, axis.new), [axis.new, 1]), tf.float32)


def _from(g: Builder, first: Value, count: Dim) -> Value:
    """For each new pixel, the places of so many old ones."""
    return g.Add(first, g.cast(iota(g, count), tf.float32))


def _taps(g: Builder, axis: _Axis, places: Value, weights: Value, inside_only: bool) -> Taps:
    """A place outside the image stands for its edge, or else the others share its weight."""
    wanted = g.cast(places, tf.int32)
    nearest = g.Max(g.Min(wanted, axis.old - 1), 0)
    if inside_only:
        weights = g.Where(g.Equal(nearest, wanted), weights, 0)
        weights = g.Div(weights, reduce(g, "Sum", weights, [1], True))
    return nearest, weights


def _cubic(b: float, c: float, g: Builder, x: Value) -> Value:
    """Mitchell and Netravali's family."""
    near = g.Add(series(g, x, [0, 2 * b + c - 3, 2 - 1.5 * b - c]), 1 - b / 3)
    far = g.Add(series(g, x, [-2 * b - 8 * c, b + 5 * c, -b / 6 - c]), 4 * b / 3 + 4 * c)
    return g.Where(g.Less(x, 1), near, far)


def _lanczos(radius: int, g: Builder, x: Value) -> Value:
    angle = g.Mul(x, math.pi)
    waves = g.Mul(g.Sin(angle), g.Sin(g.Div(angle, radius)))
    return g.Where(g.Greater(x, 1e-3), g.Div(g.Mul(waves, radius), g.Mul(angle, angle)), 1)


# Each has a radius, and a weight for the distances within it. Those that are left out jump at their
# radius, so that rounding would show.
_FILTERS: Mapping[str, tuple[int, Callable[[Builder, Value], Value]]] = {
    "triangle": (1, lambda g, x: g.Sub(1, x)),
    "keyscubic": (2, functools.partial(_cubic, 0, 0.5)),
    "mitchellcubic": (2, functools.partial(_cubic, 1 / 3, 1 / 3)),
    **{f"lanczos{n}": (n, functools.partial(_lanczos, n)) for n in (1, 3, 5)},
}


def _spans(node: Node, axis: _Axis) -> tuple[Dim, Dim]:
    """The lengths whose ratio is the step from one new pixel to the next."""
    less = dims.minimum(axis.new - 1, 1) if node.attrs["align_corners"] else 0
    return axis.old - less, axis.new - less


def _bicubic(g: Builder, node: Node, axis: _Axis) -> Taps:
    step = g.Div(*(_float(g, span) for span in _spans(node, axis)))
    centred, pixels = node.attrs["half_pixel_centers"], _new_pixels(g, axis)
    centres = g.Sub(g.Mul(g.Add(pixels, 0.5), step), 0.5) if centred else g.Mul(pixels, step)
    whole = g.Floor(centres)
    part = g.Div(g.Round(g.Mul(g.Sub(centres, whole), _BICUBIC_STEPS)), _BICUBIC_STEPS)
    weights = _cubic(0, 0.5 if centred else 0.75, g, g.Abs(g.Sub([-1, 0, 1, 2], part)))
    return _taps(g, axis, _from(g, g.Sub(whole, 1), 4), weights, centred)


def _area(g: Builder, node: Node, axis: _Axis) -> Taps:
    g.require(
        not node.attrs["align_corners"], "it aligns the corners of free sizes; fix those sizes"
    )
    step, pixels = g.Div(_float(g, axis.old), _float(g, axis.new)), _new_pixels(g, axis)
    start, end = g.Mul(pixels, step), g.Mul(g.Add(pixels, 1), step)
    places = _from(g, g.Floor(start), dims.ceildiv(axis.old, axis.new) + 1)
    covered = g.Max(g.Sub(g.Min(g.Add(places, 1), end), g.Max(places, start)), 0)
    return _taps(g, axis, places, g.Div(covered, step), False)


def _fills_the_image(node: Node, axis: _Axis) -> bool:
    """Whether its scale is the ratio of the sizes, with no shift, as from `tf.image.resize`."""
    scale, shift = node.inputs[2:]
    if shift.value is None or shift.value.any():
        return False
    new, old, at = axis.new * fixed_point.UNIT, axis.old * fixed_point.UNIT, axis.number - 1
    if scale.sizes is not None:
        return bool(scale.sizes[at] * axis.old == new)
    operands = scale.node.inputs if scale.node.op == "RealDiv" else []
    return [x.sizes[at] for x in operands if x.sizes is not None and x.dims == (2,)] == [new, old]


def _filtered(g: Builder, node: Node, axis: _Axis) -> Taps:
    name, antialias = node.attrs["kernel_type"].lower(), node.attrs["antialias"]
    g.require(name in _FILTERS, f"its {name} filter needs fixed sizes; fix them, or use another")
    g.require(
        _fills_the_image(node, axis),
        "its scale is neither constant nor the ratio of its sizes; use tf.image.resize",
    )
    radius, weigh = _FILTERS[name]
    step = g.Div(_float(g, axis.old), _float(g, axis.new))
    width = g.Max(step, 1) if antialias else g.value(1.0)
    reach = dims.ceildiv(radius * axis.old, axis.new) if antialias else radius
    centres = g.Sub(g.Mul(g.Add(_new_pixels(g, axis), 0.5), step), 0.5)
    first = g.Ceil(g.Sub(centres, g.Mul(width, radius)))
    places = _from(g, first, 2 * dims.maximum(reach, radius) + 1)
    distances = g.Div(g.Abs(g.Sub(places, centres)), width)
    weights = g.Where(g.Less(distances, radius), weigh(g, distances), 0)
    return _taps(g, axis, places, weights, True)


_WORKED_OUT = {"ResizeArea": _area, "ResizeBicubic": _bicubic, "ScaleAndTranslate": _filtered}


def _taps_of(g: Builder, node: Node, axis: _Axis) -> Taps:
    fixed = dims.static([axis.old, axis.new])
    if fixed and max(fixed) <= _LONGEST_PROBED and all(x.constant for x in node.inputs[2:]):
        return _probed(g, node, axis, *fixed)
    with g.in_float32():  # float16 cannot tell the pixels of a large image apart.
        return _WORKED_OUT[node.op](g, node, axis)


def _resizes(size: Any, *methods: str, antialias: bool = False) -> Callable[..., Any]:
    """For examples. `size` gives the new height and width from the old."""
    return lambda x: [
        tf.image.resize(x, size(tf.shape(x)[1:3]), method, antialias=antialias)
        for method in methods
    ]


def _older_placements(x: tf.Tensor) -> list[tf.Tensor]:
    return [raw("ResizeBicubic", align_corners=flag)(x, [8, 1]) for flag in (False, True)]


_FREE, _FIXED = floats("n", "h", "w", 2, dtypes=[tf.float32]), numbers("n", 9, 4, 2)
_SMOOTH = ("bilinear", "bicubic", "mitchellcubic", "lanczos3")
# In float32, a centre may fall on either side of a step of the bicubic table.
_Resize = functools.partial(Example, lengths=(1, 13), tolerance=2e-3)

padding.along(" ".join(_WORKED_OUT), {0: [0]})


@lowers(
    *_WORKED_OUT,
    limits="A size that follows from shapes. Box and Gaussian filters need fixed sizes.",
    examples=[
        Example(_resizes(lambda old: [4, 7], "area", "bicubic", "gaussian"), _FIXED),
        Example(_resizes(lambda old: [2, 5], *_SMOOTH, antialias=True), _FIXED),
        Example(lambda x: raw("ResizeArea", align_corners=True)(x, [4, 7]), _FIXED),
        Example(lambda x: raw("ScaleAndTranslate")(x, [6, 5], [0.5, 2.0], [3.0, -1.5]), _FIXED),
        _Resize(_resizes(lambda old: [3, 8], "area", "bicubic", "lanczos5"), _FREE),
        _Resize(_resizes(lambda old: old * [2, 3], "area", "bicubic"), _FREE),
        _Resize(_resizes(lambda old: [3, 8], *_SMOOTH, antialias=True), _FREE),
        _Resize(_resizes(lambda old: (old + 2) // 3, "bilinear", antialias=True), _FREE),
        _Resize(_older_placements, _FREE),
        _Resize(_resizes(lambda old: [3, 8], "gaussian"), _FREE, refused="fixed sizes"),
    ],
)
def resample(g: Builder, node: Node) -> Value:
    x, size = node.inputs[0], g.sizes(node.inputs[1])
    image = g.cast(x, tf.float32)
    for number, new in enumerate(size, start=1):
        places, weights = _taps_of(g, node, _Axis(number, x.shape[number], new))
        weights = g.Unsqueeze(weights, range(2, 5 - number))
        taken = g.Gather(image, places, axis=number)
        image = reduce(g, "Sum", g.Mul(taken, weights), [number + 1])
    return image
