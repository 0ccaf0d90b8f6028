"""Sizes that are added to a tensor and taken away again, as in a causal mask with no past.

TensorRT copies a size from the host on each call if it is used as data, so it pays to cancel them.
"""

import tensorflow as tf

from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, ints
from tftrt_ops.compiler.emitting.registry import lowers

_SIGNS = {"Add": 1, "AddV2": 1, "Sub": -1}


def _as_offset(node: Node) -> tuple[Tensor, Dim]:
    if node.op in _SIGNS and node.output.dtype.is_integer:
        x, offset = node.inputs
        if offset.sizes is not None and offset.rank == 0:
            return x, offset.sizes.item() * _SIGNS[node.op]
    raise Refusal("it adds no size")


def _causal_mask(x: tf.Tensor) -> tf.Tensor:
    rows, columns = tf.shape(x)[0], tf.shape(tf.transpose(x))[1]
    return tf.range(rows)[:, None] >= tf.range(columns) - columns + rows


@lowers(
    *_SIGNS,
    priority=1,
    examples=[
        Example(_causal_mask, floats("n", 2)),
        Example(lambda x: tf.raw_ops.Add(x=x + tf.size(x), y=2) - tf.shape(x)[0], ints("n", "m")),
    ],
)
def two_offsets(g: Builder, node: Node) -> Data:
    inner, second = _as_offset(node)
    x, first = _as_offset(inner.node)
    return x if first + second == 0 else g.Add(x, g.true_size(first + second))
