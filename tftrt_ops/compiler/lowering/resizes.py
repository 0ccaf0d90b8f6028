"""Image resizes, with each of TensorFlow's three ways to place the pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import FLOATS, Node
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, ints, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering.math import LARGE_INTEGERS, raw
from tftrt_ops.compiler.lowering.windows import Layout

_MOST_REPEATS = 40  # Beyond it, float32 may put k * n * (1 / n) just under k.
_PLACEMENTS: Sequence[dict[str, bool]] = ({}, {"align_corners": True}, {"half_pixel_centers": True})
_IMAGES = floats("n", "h", "w", 2, dtypes=[tf.float32])


def placement_of(node: Node) -> str:
    if node.attrs["align_corners"]:
        return "align_corners"
    return "half_pixel" if node.attrs["half_pixel_centers"] else "asymmetric"


def interpolation(node: Node, placement: str | None = None) -> dict[str, Any]:
    """ONNX's attributes for a resize, with the node's own placement unless another is given."""
    placement = placement or placement_of(node)
    attrs = {"coordinate_transformation_mode": placement, "mode": "linear"}
    if node.op == "ResizeNearestNeighbor":
        rounding = "floor" if placement == "asymmetric" else "round_prefer_ceil"
        attrs.update(mode="nearest", nearest_mode=rounding)
    return attrs


def _factors(node: Node, size: Sequence[Dim]) -> tuple[int, ...] | None:
    """The whole numbers by which the height and the width grow, if there are such."""
    found = [dims.quotient(*pair) for pair in zip(size, node.inputs[0].shape[1:3], strict=True)]
    return dims.static([n for n in found if n]) if all(found) else None


def _resize(g: Builder, node: Node, x: Data, placement: str | None = None) -> Value:
    batch, _, _, channels = node.inputs[0].shape
    size, layout = g.sizes(node.inputs[1]), Layout(4)
    factors = _factors(node, size)
    target = [[1, 1, *factors]] if factors else [None, [batch, channels, *size]]
    attrs = interpolation(node, placement)
    return layout.leave(g, g.Resize(layout.enter(g, x), None, *target, **attrs))


def _resizes(op: str, size: Any) -> Any:
    """For examples. `size` gives the new height and width from the old."""
    return lambda x: [raw(op, **how)(x, size(tf.shape(x)[1:3])) for how in _PLACEMENTS]


@lowers(
    "ResizeBilinear",
    examples=[
        Example(_resizes("ResizeBilinear", lambda old: old * 2), _IMAGES),
        Example(_resizes("ResizeBilinear", lambda old: [5, 1]), _IMAGES),
        Example(lambda x: tf.image.resize(x, [3, 9]), numbers("n", 7, 4, 2)),
        Example(
            lambda x, sizes: tf.image.resize(x, tf.reduce_max(sizes, 0)),
            _IMAGES,
            ints("n", 2, low=1),
            refused="shape",
        ),
    ],
    limits="a size that follows from shapes",
)
def resize_bilinear(g: Builder, node: Node) -> Result:
    return _resize(g, node, g.cast(node.inputs[0], tf.float32))


def _nearest_pixels(old: int, new: int, placement: str) -> Array:
    """In float32, as TensorFlow has it: that decides which way each tie falls."""
    places, half = np.arange(new, dtype=np.float32), np.float32(0.5)
    if placement == "align_corners":
        found = places * (np.float32(old - 1) / np.float32(max(new - 1, 1))) + np.float64(half)
    else:
        places = places + half if placement == "half_pixel" else places
        found = places * (np.float32(old) / np.float32(new))
    return np.minimum(np.floor(found).astype(np.int32), old - 1)


@lowers(
    "ResizeNearestNeighbor",
    examples=[
        Example(_resizes("ResizeNearestNeighbor", lambda old: old * [2, 3]), _IMAGES),
        Example(_resizes("ResizeNearestNeighbor", lambda old: [9, 2]), _IMAGES),
        Example(_resizes("ResizeNearestNeighbor", lambda old: [21, 3]), floats("n", 14, 6, 2)),
        Example(lambda x: tf.image.resize(x, [6, 4], "nearest"), floats("n", 3, 2, 2)),
        Example(
            lambda x: tf.image.resize(x, [6, 4], "nearest"),
            ints("n", 3, 2, 2, edges=LARGE_INTEGERS),
        ),
    ],
    limits="a size that follows from shapes; integers need fixed sizes",
)
def resize_nearest(g: Builder, node: Node) -> Result:
    x, size, placement = node.inputs[0], g.sizes(node.inputs[1]), placement_of(node)
    old, new, factors = dims.static(x.shape[1:3]), dims.static(size), _factors(node, size)
    repeats = factors is not None and max(factors) <= _MOST_REPEATS and placement != "align_corners"
    if old and new:
        rows, columns = (_nearest_pixels(*pair, placement) for pair in zip(old, new, strict=True))
        repeats = repeats and all(len(set(np.bincount(picks))) == 1 for picks in (rows, columns))
        if not repeats or x.dtype.is_integer:
            return g.Gather(g.Gather(x, rows, axis=1), columns, axis=2)
    g.require_type(x, FLOATS)
    return _resize(g, node, x, "asymmetric" if repeats else None)
