"""Handlers that let convolutions, pools and resizes take padded images, such as a run-time crop."""

import math

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padded_layouts import bordered
from tftrt_ops.compiler.lowering.padding import Lower, takes
from tftrt_ops.compiler.lowering.resizes import placement_of
from tftrt_ops.compiler.lowering.windows import Layout, explicit_pads

padding.along("Conv DepthToSpace LRN MaxPoolV2 SpaceToDepth TftrtPool2D", {0: [0]})
padding.along("Conv2DBackpropInput Conv3DBackpropInputV2", {2: [0]})


@takes("AvgPool", "AvgPool3D", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "MaxPool3D")
def _windows(g: Builder, node: Node, lower: Lower) -> Result:
    """The border is put around the true image. Then no window of the result reaches padding."""
    (x, *kernels), attrs = node.inputs, node.attrs
    layout = Layout.of(node, x.rank)
    padding.require_exact(g, x, [layout.channels])
    for kernel in kernels:
        padding.require_exact(g, kernel)
    axes = layout.spatial(range(x.rank))
    if attrs["padding"] == "VALID" or not any(map(g.is_padded, layout.spatial(x.shape))):
        # Some of TensorRT's convolutions transform whole tiles, which would spread a NaN.
        return lower(padding.filled(g, x, 0, axes) if kernels else x, *kernels)
    g.require(not node.op.startswith("Avg"), "its border does not count toward the mean")
    window = kernels[0].shape if kernels else layout.spatial(attrs["ksize"])
    shape, starts = [*x.shape], list[Dim]([0] * x.rank)
    for axis, width, before, after in zip(axes, window, *explicit_pads(node, layout), strict=False):
        starts[axis], shape[axis] = before, before + x.shape[axis] + after
        if attrs["padding"] == "SAME":
            span = (width - 1) * attrs.get("dilations", [1] * x.rank)[axis] + 1
            shape[axis] = (node.output.shape[axis] - 1) * attrs["strides"][axis] + span
            starts[axis] = dims.maximum(shape[axis] - x.shape[axis], 0) // 2
    value = bordered(g, x, starts, shape, 0 if kernels else -math.inf)
    image = padding.stand_in(g, x, value, shape)
    return lower(image, *kernels, padding={"s": b"VALID"}, explicit_paddings={"list": {}})


def _resized_along(g: Builder, node: Node, x: Value, axis: int, sizes: tuple[Dim, Dim]) -> Value:
    """Each place is a fraction of integers, which float16 cannot blur."""
    old, new = map(g.true_size, sizes)
    serial, placement = padding.positions(g, sizes[1]), placement_of(node)
    is_nearest = node.op == "ResizeNearestNeighbor"
    if placement == "align_corners":
        new = g.Max(g.Sub(new, 1), 1)
        place = g.Mul(g.Mul(serial, 2), g.Sub(old, 1))
        place = g.Add(place, new) if is_nearest else place
    elif placement == "half_pixel":
        place = g.Mul(g.Add(g.Mul(serial, 2), 1), old)
        place = place if is_nearest else g.Max(g.Sub(place, new), 0)
    else:
        place = g.Mul(g.Mul(serial, 2), old)
    unit = g.Max(g.Mul(new, 2), 1)
    whole = g.Div(place, unit)

    def pixels(at: Value) -> Value:
        return g.Gather(x, g.Max(g.Min(at, g.Sub(old, 1)), 0), axis=axis)

    if is_nearest:
        return pixels(whole)
    part = g.Div(g.cast(g.Sub(place, g.Mul(whole, unit)), tf.float32), g.cast(unit, tf.float32))
    part.dims = serial.dims
    rise = g.Sub(pixels(g.Add(whole, 1)), pixels(whole))
    return g.Add(pixels(whole), g.Mul(rise, padding.spread(g, part, axis, 4)))


@takes("ResizeBilinear", "ResizeNearestNeighbor")
def _resize(g: Builder, node: Node, lower: Lower) -> Result:
    x, y = node.inputs[0], node.output
    g.sizes(node.inputs[1])
    if not any(map(g.is_padded, (*x.shape[1:3], *y.shape[1:3]))):
        return lower(*node.inputs)
    value = g.cast(x, tf.float32) if node.op == "ResizeBilinear" else g.value(x)
    for axis in (1, 2):
        value = _resized_along(g, node, value, axis, (x.shape[axis], y.shape[axis]))
    return value
