"""Writes a block into a tensor at a place that depends on data, as into a decoder's cache."""

import functools

import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.shapes import like_first, shape_of
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, values
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.integers import where
from tftrt_ops.compiler.lowering.slices import along

shape_of("XlaDynamicUpdateSlice")(like_first)


def _update(x: tf.Tensor, block: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
    """For examples. `tf.raw_ops` lacks it."""
    return x.graph.create_op("XlaDynamicUpdateSlice", [x, block, starts]).outputs[0]


@lowers(
    "XlaDynamicUpdateSlice",
    saturates=True,
    examples=[
        Example(_update, values("n", 6, 2), values("n", 2, 2), indices(3, low=-2, high=6)),
        Example(
            lambda x, y, i: _update(x, y, tf.stack([0, i])),
            *(floats(3, "n", edges=[float("nan")]), floats(2, 1), indices(dtypes=[tf.int32])),
        ),
    ],
)
def update_slice(g: Builder, node: Node) -> Data:
    """A block that would stick out is moved back inside, as in XLA."""
    x, block, starts = node.inputs
    spread, masks = g.value(block), []
    for axis, (length, width) in enumerate(zip(x.shape, block.shape, strict=True)):
        if length == width:
            continue
        g.require(width != 0, "it writes nothing")
        start = g.Max(g.Min(along(g, starts, 0, axis, axis + 1), length - width), 0)
        offsets = g.Sub(iota(g, length), start)
        inside = g.Max(g.Min(offsets, width - 1), 0)
        spread = spread if width == 1 else g.Gather(spread, inside, axis=axis)
        masks.append(g.reshape(g.Equal(inside, offsets), [length, *[1] * (x.rank - 1 - axis)]))
    return where(g, functools.reduce(g.And, masks), spread, x) if masks else block
