"""What the rules for non-maximum suppression share: limits, thresholds and the rows of results."""

import dataclasses
import math

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.emitting.builder import Builder, Operand
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.lowering import padding, pads
from tftrt_ops.compiler.lowering.slices import along

_ALL = -1  # As a plugin's size: room for every box.
_MOST_ROWS = 2**14  # A larger limit is taken to mean that there is none.


def one(g: Builder, operand: Operand, dtype: tf.DType = tf.float32) -> Value:
    """A limit or a threshold, as the plugins take it."""
    return g.reshape(g.cast(g.value(operand, dtype), dtype), [1])


def require_between(g: Builder, x: Tensor, name: str, low: float, high: float = math.inf) -> None:
    """So that TensorFlow raises its own error."""
    valid = x.value is None or low <= x.value <= high
    g.require(valid, f"TensorFlow rejects its {name}; give it one in [{low}, {high}]")


def size_of(limit: Tensor) -> Dim | None:
    """None if it depends on data."""
    return None if limit.sizes is None else limit.sizes.flat[0]


def room_for(limit: Tensor, boxes: Dim) -> Dim:
    """Enough rows for what is kept of so many boxes."""
    assert limit.bounds
    most = max(limit.bounds[1], 1)
    if isinstance(boxes, int):
        return min(most, boxes)
    return most if most <= _MOST_ROWS else boxes


def plugin_size(rows: Dim) -> int:
    return rows if isinstance(rows, int) else _ALL


@dataclasses.dataclass(frozen=True)
class Rows:
    """How long a node's results are in the engine, on the axis of the kept boxes."""

    length: Dim
    count: Value | None = None  # How many of them TensorFlow gives, if that depends on data.
    sure: bool = True  # Whether the count cannot exceed the length.

    @classmethod
    def padded_to(cls, g: Builder, node: Node, limit: Tensor, axis: int) -> "Rows":
        """For results that TensorFlow pads to `limit` on that axis."""
        if (size := size_of(limit)) is not None:
            return cls(g.counts.bound(size))
        assert limit.bounds
        most = limit.bounds[1]
        length = most if most <= _MOST_ROWS else padding.room(node, axis)
        return cls(length, g.value(limit), limit.within(0, length))

    def require_some(self, g: Builder) -> None:
        is_empty = isinstance(self.length, int) and self.length <= 0
        g.require(not is_empty, "it keeps no boxes, so an engine has nothing to do")

    def result(self, g: Builder, tensor: Tensor, value: Value, axis: int) -> Value:
        """An output, from a plugin's that may be longer or shorter."""
        if value.shape[axis] != self.length:
            widths: list[Dim] = [0, 0] * value.rank
            widths[2 * axis + 1] = dims.maximum(self.length - value.shape[axis], 0)
            value = along(g, pads.padded(g, value, widths), axis, None, self.length)
        if self.count is None or not tensor.used:
            return value
        return padding.counted(
            g, tensor, value, self.count, self.length, axis, clean=True, sure=self.sure
        )
