"""Masks that are the same for each item of a batch, as in `band_part(ones_like(x))`.

A mask that is a constant needs none of this: its `Where` is evaluated at conversion.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, kernels
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import Partial, gather_axes, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.fills import iota

_LARGEST, _DEEPEST = 2**20, 8
_ELEMENTWISE = frozenset(
    """AddV2 Cast Equal Greater GreaterEqual Identity Less LessEqual LogicalAnd LogicalNot LogicalOr
    Mul NotEqual SelectV2 Sub""".split()  # noqa: SIM905
)


def _pattern(x: Tensor, depth: int = _DEEPEST) -> Array:
    """The tensor with a length of 1 for each free axis, if it is constant along those."""
    node, shape = x.node, [size if isinstance(size, int) else 1 for size in x.shape]
    if depth == 0 or math.prod(shape) > _LARGEST:
        raise Refusal("its mask is too large, or takes too many ops")
    found: Any
    if x.constant:
        found = kernels.read(x)
    elif node.op in ("OnesLike", "ZerosLike"):
        found = np.array(node.op == "OnesLike", x.dtype.as_numpy_dtype)
    elif node.op in ("Fill", "BroadcastTo"):
        found = _pattern(node.inputs[node.op == "Fill"], depth - 1)
    elif node.op == "Tile" and all(
        n in (1, m) for n, m in zip(node.inputs[0].shape, x.shape, strict=True)
    ):
        found = _pattern(node.inputs[0], depth - 1)
    elif node.op in _ELEMENTWISE or (node.op == "MatrixBandPart" and dims.static(x.shape[-2:])):
        [found] = kernels.run(node, [_pattern(source, depth - 1) for source in node.inputs])
    else:
        raise Refusal("its mask depends on data")
    return np.broadcast_to(found, shape)


def _repeated(where: Node) -> tuple[Dim, Array]:
    """How many times a flat mask repeats, and what it repeats."""
    [flat] = where.inputs
    if flat.rank != 1 or flat.node.op != "Reshape":
        raise Refusal("its mask was not flattened")
    mask = flat.node.inputs[0]
    free = [axis for axis, size in enumerate(mask.shape) if not isinstance(size, int)]
    if not free:
        raise Refusal("its mask has no free axis")
    period, leading = _pattern(mask), max(free) + 1
    if math.prod(period.shape[:leading]) != 1 or not period.any():
        raise Refusal("its mask does not repeat, or is empty")
    return dims.product(mask.shape[:leading]), period.ravel() != 0


@shape_of("Where")
def _where_shape(node: Node) -> list[Partial]:
    times, period = _repeated(node)
    return [[times * int(period.sum()), 1]]


def _lower_triangle(x: tf.Tensor) -> tf.Tensor:
    ones = tf.ones_like(x)
    return ones - tf.linalg.band_part(ones, 0, -1)


def _tiled(x: tf.Tensor) -> tf.Tensor:
    return tf.tile([[True, False, True]], [tf.shape(x)[0], 1])


@lowers(
    "Where",
    priority=1,
    examples=[Example(lambda x: tf.where(tf.reshape(_tiled(x), [-1])), floats("n"))],
)
def repeating_mask(g: Builder, node: Node) -> Value:
    times, period = _repeated(node)
    starts = g.reshape(g.Mul(iota(g, times), period.size), [times, 1])
    return g.reshape(g.Add(starts, np.flatnonzero(period)), node.output.shape)


@lowers(
    "GatherV2",
    priority=1,
    saturates=True,
    examples=[
        Example(
            lambda x: tf.boolean_mask(x, _lower_triangle(x)), floats("n", 4, 4, dtypes=[tf.float32])
        ),
        Example(lambda x: tf.boolean_mask(x, _tiled(x)), values("n", 3, "m")),
    ],
)
def rows_of_a_repeating_mask(g: Builder, node: Node) -> Value:
    """The same constant gather for each repeat."""
    table, squeeze = node.inputs[0], node.inputs[1].node
    is_mask = squeeze.op == "Squeeze" and squeeze.inputs[0].node.op == "Where"
    g.require(is_mask and gather_axes(node)[1:] == (0, 0), "it is no boolean_mask")
    times, period = _repeated(squeeze.inputs[0].node)
    g.require(table.shape[0] == times * period.size, "its mask may have another length")
    repeats = g.reshape(table, [times, period.size, *table.shape[1:]])
    rows = g.Gather(repeats, np.flatnonzero(period).astype(np.int32), axis=1)
    rows.dims = (times, int(period.sum()), *table.shape[1:])
    return g.reshape(rows, node.output.shape)
