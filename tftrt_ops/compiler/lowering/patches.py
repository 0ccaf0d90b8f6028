"""Cuts images into patches, as vision transformers do."""

from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.pads import padded


def _window(node: Node, axis: int) -> tuple[int, int, int]:
    size, stride, rate = (node.attrs[name][axis] for name in ("ksizes", "strides", "rates"))
    return size, stride, rate


def _count(node: Node, axis: int) -> Dim:
    (size, stride, rate), length = _window(node, axis), node.inputs[0].shape[axis]
    if node.attrs["padding"] == "VALID":
        length = dims.maximum(length - (size - 1) * rate, 0)
    return dims.ceildiv(length, stride)


@shape_of("ExtractImagePatches")
def _grid(node: Node) -> list[Partial]:
    batch, _, _, channels = node.inputs[0].shape
    return [
        [batch, _count(node, 1), _count(node, 2), dims.product(node.attrs["ksizes"]) * channels]
    ]


def _patches(sizes: list[int], strides: list[int], rates: list[int], how: str) -> Any:
    """For examples."""
    return lambda x: tf.image.extract_patches(
        x, *([1, *n, 1] for n in (sizes, strides, rates)), how
    )


padding.along("ExtractImagePatches", {0: [0]})


@lowers(
    "ExtractImagePatches",
    examples=[
        Example(_patches([2, 2], [2, 2], [1, 1], "VALID"), numbers("n", 4, 7, 3)),
        Example(_patches([2, 3], [3, 1], [2, 1], "VALID"), floats(2, "h", "w", 2), lengths=(3, 9)),
        Example(_patches([3, 2], [2, 3], [1, 2], "SAME"), floats("n", "h", "w", 2)),
    ],
)
def extract_patches(g: Builder, node: Node) -> Value:
    (x,) = node.inputs
    widths: list[Dim] = [0] * 8
    places = {}
    for axis in (2, 1):
        (size, stride, rate), count = _window(node, axis), _count(node, axis)
        if node.attrs["padding"] == "SAME":
            lacking = dims.maximum((count - 1) * stride + (size - 1) * rate + 1 - x.shape[axis], 0)
            widths[2 * axis : 2 * axis + 2] = lacking // 2, lacking - lacking // 2
        starts = g.reshape(g.Mul(iota(g, count), stride), [count, 1])
        places[axis] = g.Add(starts, range(0, size * rate, rate))
    windows = padded(g, x, widths)
    for axis, taken in places.items():
        windows = g.Gather(windows, taken, axis=axis)
    return g.reshape(g.transpose(windows, [0, 1, 3, 2, 4, 5]), node.output.shape)
