"""Comparisons, logic, casts, and divisions that round. No integer passes through a float."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import INT32_MAX, INT32_MIN, Node
from tftrt_ops.compiler.emitting.builder import Builder, Data, held_as
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, ints, numbers, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering.math import INFINITIES, LARGE_INTEGERS, SPECIALS, number_of, raw

_COMPARISONS = {
    "Equal": "Equal",
    "Greater": "Greater",
    "GreaterEqual": "GreaterOrEqual",
    "Less": "Less",
    "LessEqual": "LessOrEqual",
    "NotEqual": "Equal",
}
_LARGE = ints("n", 6, edges=(*LARGE_INTEGERS, INT32_MAX, INT32_MIN + 1))
_WIDE = ints("n", 6, dtypes=[tf.int64], edges=(2**40, -(2**40), 2**32))
_DIVISORS = ints(6, data=[1, -1, 2, -3, 7, 2**24 + 1])


def _compared(x: tf.Tensor, y: Any) -> list[tf.Tensor]:
    return [raw(op)(x, y) for op in _COMPARISONS]


@lowers(
    *_COMPARISONS,
    examples=[
        Example(_compared, floats("n", 6, edges=SPECIALS), floats(6, edges=SPECIALS)),
        Example(_compared, ints("n", 1), ints("m")),
        Example(lambda x: _compared(x, 2**24), _LARGE),
        Example(lambda x: _compared(x, 0), _WIDE),
        Example(lambda x, y: (tf.equal(x, y), tf.not_equal(x, y)), bools("n", 3), bools(3)),
        Example(tf.equal, _WIDE, _WIDE, refused="int64"),
    ],
    saturates=True,
    limits="one of two int64 operands must fit in int32",
)
def compare(g: Builder, node: Node) -> Result:
    x, y = node.inputs
    # A clamped number compares rightly with any that lies strictly between the clamps.
    for operand, other in ((x, y), (y, x)):
        if not other.within(INT32_MIN + 1, INT32_MAX - 1):
            g.require_narrow(operand)
    if x.dtype == tf.bool:
        return g.Xor(x, y) if node.op == "NotEqual" else g.Not(g.Xor(x, y))
    result = g.op(_COMPARISONS[node.op])(x, y)
    return g.Not(result) if node.op == "NotEqual" else result


@lowers(
    "LogicalAnd",
    "LogicalOr",
    "LogicalNot",
    examples=[Example(lambda x, y: (x & y, x | y, ~x), bools("n", 1, 3), bools("m", 1))],
)
def logic(g: Builder, node: Node) -> Result:
    return g.op(node.op.removeprefix("Logical"))(*node.inputs)


@lowers(
    "Select",
    "SelectV2",
    examples=[
        Example(tf.where, bools("n", 1), values("n", 3), values()),
        Example(lambda x: tf.where(tf.math.is_finite(x), x, 0), floats("n", 9, edges=SPECIALS)),
        Example(lambda x: tf.where(x > 0, x, -7), _LARGE),
        Example(lambda x: tf.where(x > 0, x, -math.inf), floats("n", 5)),
        Example(
            lambda x: tf.where(x > -math.inf, x + math.inf, math.nan), floats(9, edges=SPECIALS)
        ),
        Example(
            lambda x: tf.where(x > 0, tf.fill(tf.shape(x), math.inf), x),
            floats("n", 5, dtypes=[tf.float32]),
        ),
        Example(raw("Select"), bools("n"), numbers("n", 2, 3), numbers("n", 2, 3)),
        Example(raw("Select"), bools(), numbers("n", 3), numbers("n", 3)),
    ],
    saturates=True,
)
def select(g: Builder, node: Node) -> Result:
    condition, x, y = node.inputs
    which: Data = condition
    if node.op == "Select" and condition.rank == 1:  # It picks rows.
        which = g.reshape(condition, [*condition.shape, *[1] * (x.rank - 1)])
    return where(g, which, x, y)


def where(g: Builder, which: Data, x: Data, y: Data) -> Value:
    """ONNX's Where, for bool too."""
    if x.dtype == tf.bool:
        return g.Or(g.And(which, x), g.And(g.Not(which), y))
    return g.Where(which, x, y)


@lowers(
    "Maximum",
    "Minimum",
    examples=[
        Example(lambda x, y: (tf.maximum(x, y), tf.minimum(x, y)), numbers("n", 3), numbers(3)),
        Example(lambda x: (tf.maximum(x, 1), tf.minimum(x, 1)), floats("n", 5, edges=INFINITIES)),
        Example(lambda x: (tf.maximum(x, 1), tf.minimum(x, 1)), _LARGE),
        Example(lambda x: tf.clip_by_value(x, -1, 3), _WIDE),
    ],
    saturates=True,
)
def extreme(g: Builder, node: Node) -> Result:
    return g.Max(*node.inputs) if node.op == "Maximum" else g.Min(*node.inputs)


def _as_int64(function: Any) -> Any:
    return lambda x, y: tf.clip_by_value(
        function(tf.cast(x, tf.int64), tf.cast(y, tf.int64)), INT32_MIN, INT32_MAX
    )


_ENDS = [INT32_MIN, INT32_MIN + 1, -5, -1, 0, 1, 5, INT32_MAX - 1, INT32_MAX]


@lowers(
    "AddV2",
    "Sub",
    examples=[
        Example(_as_int64(function), ints(9, 1, data=_ENDS), ints(9, data=_ENDS))
        for function in (tf.add, tf.subtract)
    ],
    priority=-1,
    saturates=True,
)
def saturating(g: Builder, node: Node) -> Result:
    """For an int64 result that may not fit: y is cut to what x has room for."""
    x, y = node.inputs
    g.require_type(x, [tf.int64])
    g.require_narrow(x)
    g.require_narrow(y)
    if node.op == "Sub":
        least, most = g.Sub(g.Max(x, -1), INT32_MAX), g.Sub(g.Min(x, -1), INT32_MIN)
        return g.Sub(x, g.Min(g.Max(y, least), most))
    least, most = g.Sub(INT32_MIN, g.Min(x, 0)), g.Sub(INT32_MAX, g.Max(x, 0))
    return g.Add(x, g.Min(g.Max(y, least), most))


def _integer_sign(g: Builder, x: Data) -> Value:
    return g.Max(g.Min(x, 1), -1)


@lowers(
    "Sign",
    examples=[
        Example(tf.sign, floats("n", 9, edges=SPECIALS)),
        Example(tf.sign, _LARGE),
        Example(tf.sign, _WIDE),
    ],
    saturates=True,
)
def sign(g: Builder, node: Node) -> Result:
    (x,) = node.inputs
    if x.dtype.is_integer:
        return _integer_sign(g, x)
    return g.Where(g.Greater(x, 0), 1, g.Where(g.Less(x, 0), -1, x))  # NaN stays NaN.


@lowers("Invert", examples=[Example(tf.bitwise.invert, _LARGE)])
def invert(g: Builder, node: Node) -> Result:
    return g.Sub(-1, node.inputs[0])


def _through_small_integers(x: tf.Tensor) -> list[tf.Tensor]:
    smalls = [tf.cast(x, dtype) for dtype in (tf.int8, tf.uint8, tf.int16, tf.uint16)]
    smalls.append(tf.cast(x > 0, tf.uint8)[:, None, 1:])
    return [tf.cast(small, dtype) for small in smalls for dtype in (tf.bool, tf.int32)]


def _causal_mask(x: tf.Tensor) -> tf.Tensor:
    table = tf.constant(np.tri(80), tf.int8)
    return tf.where(tf.cast(table[: tf.shape(x)[0], : tf.shape(x)[1]], tf.bool), x, -9)


@lowers(
    "Cast",
    examples=[
        *(
            Example(lambda x, to=to: tf.cast(tf.cast(x, to), tf.float32), values("n", 5))
            for to in (tf.int32, tf.bool)
        ),
        Example(
            lambda x: tf.cast(x, tf.float16), values("n", 5, dtypes=[tf.float32, tf.int32, tf.bool])
        ),
        Example(lambda x: tf.cast(x, tf.bool), floats("n", 9, edges=SPECIALS)),
        Example(lambda x: (tf.cast(x, tf.int64), tf.cast(x, tf.float32)), _LARGE),
        Example(lambda x: tf.cast(x, tf.bool), _WIDE),
        Example(
            _through_small_integers,
            ints("n", 9, low=-999, high=999, edges=(256, 128, INT32_MIN, INT32_MAX)),
        ),
        Example(_causal_mask, floats("n", "n")),
        Example(lambda x: tf.clip_by_value(tf.cast(x, tf.int64), -2, 2), floats("n", 5)),
        Example(
            lambda x: tf.cast(x, tf.int64) > 5,
            floats("n", 5, edges=(2**31, 1e12, -1e12), dtypes=[tf.float32]),
        ),
        Example(lambda x: tf.cast(x, tf.float32), _WIDE, refused="int64"),
    ],
    saturates=True,
)
def cast(g: Builder, node: Node) -> Result:
    (x,), dtype = node.inputs, node.output.dtype
    g.require(
        not (node.attrs["Truncate"] and dtype == tf.float16),
        "TensorRT rounds to float16, and cannot truncate; use tf.cast",
    )
    if dtype == tf.bool and x.dtype != tf.bool:
        return g.Not(g.Equal(x, 0))
    if dtype != tf.int64:
        g.require_narrow(x)
    elif x.dtype == tf.float32:  # ONNX leaves the cast undefined past int32, where a CPU's wraps.
        return g.Where(g.GreaterOrEqual(x, 2.0**31), INT32_MAX, g.cast(x, tf.int32))
    return g.cast(x, held_as(dtype))


def _divide_integers(g: Builder, node: Node) -> tuple[Value, Value]:
    """The quotient and the remainder. ONNX's Div rounds toward zero."""
    x, y = node.inputs
    quotient = g.Div(x, y)
    remainder = g.Sub(x, g.Mul(quotient, y))
    is_positive = y.within(1, INT32_MAX)
    if not node.op.startswith("Floor") or (is_positive and x.within(0, INT32_MAX)):
        return quotient, remainder
    side = _integer_sign(g, remainder)
    correction = g.Min(side if is_positive else g.Mul(side, _integer_sign(g, y)), 0)
    return g.Add(quotient, correction), g.Sub(remainder, g.Mul(correction, y))


@lowers(
    "Div",
    "RealDiv",
    "FloorDiv",
    "TruncateDiv",
    examples=[
        *(Example(raw(op), _LARGE, _DIVISORS) for op in ("Div", "FloorDiv", "TruncateDiv")),
        Example(lambda x: x // 3, _LARGE),
        Example(raw("RealDiv"), floats("n", 3, edges=(0,)), floats(3, data=[0, -0.5, 3])),
        Example(
            lambda x: (x // 0.75, raw("TruncateDiv")(x, -0.75)), floats("n", 5, dtypes=[tf.float32])
        ),
        Example(  # Whole quotients, which a division by way of the reciprocal would miss.
            lambda x, y: tf.cast(x * y, tf.float32) // tf.cast(y, tf.float32),
            ints("n", 1, low=-99, high=99),
            ints(60, low=1, high=99),
        ),
    ],
)
def divide(g: Builder, node: Node) -> Result:
    if node.output.dtype.is_integer:
        return _divide_integers(g, node)[0]
    quotient = g.Div(*node.inputs)
    if node.op == "FloorDiv":
        return g.Floor(quotient)
    return _truncated(g, quotient) if node.op == "TruncateDiv" else quotient


def _truncated(g: Builder, x: Data) -> Value:
    return g.Where(g.Less(x, 0), g.Ceil(x), g.Floor(x))


@lowers(
    "FloorMod",
    "Mod",
    "TruncateMod",
    examples=[
        *(Example(raw(op), _LARGE, _DIVISORS) for op in ("FloorMod", "Mod", "TruncateMod")),
        Example(lambda x: x % 3, _LARGE),
        Example(lambda x: (x % 1, x % -2), floats("n", 5, edges=(0, -2, 1000.5))),
        Example(lambda x: raw("TruncateMod")(x, 0.5), floats("n", 5, dtypes=[tf.float32])),
        Example(lambda x: x % 0.1, floats("n"), refused="power of two"),
    ],
    limits="floats need a constant divisor that is a power of two",
)
def remainder(g: Builder, node: Node) -> Result:
    x, y = node.inputs
    if x.dtype.is_integer:
        return _divide_integers(g, node)[1]
    divisor = number_of(y) or math.nan
    g.require(
        abs(math.frexp(divisor)[0]) == 0.5,
        "TensorRT's remainder of floats is exact only for a constant power of two; "
        "write x - y * tf.floor(x / y) if that is near enough",
    )
    quotient = g.Mul(x, 1 / divisor)
    whole = g.Floor(quotient) if node.op == "FloorMod" else _truncated(g, quotient)
    return g.Sub(x, g.Mul(whole, y))
