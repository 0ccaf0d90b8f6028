"""int64 arithmetic that cannot be proved to fit in int32, but was small in every sample.

The engine checks the operands, and leaves a call with large ones to its fallback. An int64 that
the model is given or looks up may be a hash or an id, so no such call is counted on to be rare.
"""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, seen
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import INT32_MAX, Node, Tensor
from tftrt_ops.compiler.analysis.integers import MOVES
from tftrt_ops.compiler.analysis.shapes import axes_of
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.model.graphs import in_order

_PRODUCTS, _SUMS = ("Mul", "Square"), ("Cumsum", "Sum")
CHECKED = (*_PRODUCTS, *_SUMS, "Abs", "Add", "AddV2", "Cast", "FloorDiv", "FloorMod", "Neg", "Sub")
_COMPUTED = {*CHECKED, *MOVES, "Max", "Maximum", "Min", "Minimum", "Select", "SelectV2", "Sign"}


def is_small(sample: Array) -> bool:
    """Whether an operand leaves room to spare, under any op's limit."""
    magnitude = float(np.abs(np.asarray(sample, np.float64)).max(initial=0))
    return magnitude <= 2**13 and magnitude * np.size(sample) <= 2**28


def _is_computed(node: Node) -> bool:
    """Whether all the wide values that reach it are made by arithmetic on others."""
    makers = in_order([node], lambda each: [x.node for x in each.inputs if x.wide])
    return all(maker.op in _COMPUTED for maker in makers)


def _limit(g: Builder, node: Node) -> Dim:
    """Operands of at most this magnitude give a result that fits."""
    if node.op not in _SUMS:
        return math.isqrt(INT32_MAX) if node.op in _PRODUCTS else INT32_MAX // 2
    x, axes = node.inputs
    count = g.counts.bound(dims.product(x.shape[axis] for axis in axes_of(axes, x.rank)))
    return INT32_MAX // 2 // dims.maximum(count, 1)


def _positions(mask: tf.Tensor) -> tf.Tensor:
    """For examples. As in OPT."""
    wide = tf.cast(mask, tf.int64)
    return tf.gather(tf.range(99.0), tf.cumsum(wide, 1) * wide - 1 + 2)


def _arithmetic(x: tf.Tensor) -> list[tf.Tensor]:
    n = tf.cast(x * 9, tf.int64)
    results = abs(-n), tf.square(n) // 3, tf.raw_ops.Add(x=n % 4, y=n), tf.reduce_sum(n, 1)
    return [tf.cast(result, dtype) for result in results for dtype in (tf.int32, tf.float32)]


@lowers(
    *CHECKED,
    priority=-2,
    saturates=True,
    examples=[
        Example(_positions, ints("n", "m", low=0, high=1), measured=True),
        Example(_arithmetic, floats("n", 3, dtypes=[tf.float32]), measured=True),
        Example(_positions, ints("n", "m", low=0, high=1), refused="int64"),
        Example(
            lambda x: tf.cast(x + 1, tf.float32),
            indices("n", dtypes=[tf.int64]),
            measured=True,
            refused="int64",
        ),
    ],
)
def while_small(g: Builder, node: Node) -> Result:
    g.require(seen.was_small(node) and _is_computed(node), "it may not be small")
    limit = _limit(g, node)

    def checked(x: Tensor) -> Tensor:
        made = padding.stand_in(g, x, padding.within(g, x, -limit, limit), x.shape)
        made.bounds = (-INT32_MAX, INT32_MAX)
        return made

    count = 1 if node.op in _SUMS else len(node.inputs)
    inputs = [*map(checked, node.inputs[:count]), *node.inputs[count:]]
    return registry.ordinary(node.op).lower(g, dataclasses.replace(node, inputs=inputs))
