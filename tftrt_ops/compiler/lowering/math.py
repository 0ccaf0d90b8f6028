"""Arithmetic on each element, and the functions of analysis."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import FLOATS, Node, Tensor
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints, numbers, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.patterns import ERFC
from tftrt_ops.compiler.emitting.registry import Result, lowers

INFINITIES = (math.inf, -math.inf)
SPECIALS = (0.0, -0.0, math.nan, *INFINITIES)
LARGE_INTEGERS = (2**24 + 1, -(2**24) - 1, 2**30 + 1)  # float32 holds none of them.
_SINGLE = (tf.float32,)


def raw(op: str, **attrs: Any) -> Callable[..., Any]:
    """The op itself as a function of tensors, where TensorFlow's wrapper might pick another."""

    def call(*inputs: tf.Tensor) -> Any:
        return getattr(tf.raw_ops, op).__wrapped__(*inputs, **attrs)

    return call


def number_of(tensor: Tensor) -> float | None:
    """The value of a constant scalar."""
    return float(tensor.value) if tensor.value is not None and not tensor.value.ndim else None


# The functions that have the same name in ONNX, each with an input for its example.
_FUNCTIONS = {
    "Acos": floats("n", 5, low=-1, high=1, edges=(1, -1)),
    "Acosh": floats("n", 5, low=1, edges=(1,)),
    "Asin": floats("n", 5, low=-1, high=1, edges=(1, -1)),
    "Asinh": floats("n", 5, edges=(0, -300)),
    "Atan": floats("n", 5, edges=INFINITIES),
    "Atanh": floats("n", 5, low=-0.9, high=0.9),
    "Ceil": floats("n", 5, edges=(-1, 2, -0.5, *INFINITIES)),
    "Cos": floats("n", 5, edges=(0, 1000)),
    "Cosh": floats("n", 5),
    "Erf": floats("n", 5, edges=INFINITIES),
    "Exp": floats("n", 5, edges=SPECIALS),
    "Floor": floats("n", 5, edges=(-1, 2, -0.5, *INFINITIES)),
    "Log": floats("n", 5, low=0.1, edges=(0, -1, math.inf)),
    "Reciprocal": floats("n", 5, low=0.1, edges=(0, -2, math.inf)),
    "Sin": floats("n", 5, edges=(0, 1000)),
    "Sinh": floats("n", 5),
    "Sqrt": floats("n", 5, low=0, edges=(0, -1, math.inf)),
    "Tan": floats("n", 5, low=-1.2, high=1.2),
}


@lowers(
    *_FUNCTIONS,
    "Inv",
    examples=[
        *(Example(raw(op), given) for op, given in _FUNCTIONS.items()),
        Example(raw("Inv"), floats("n", low=0.1)),
        Example(tf.exp, floats()),
    ],
    limits="floats",
)
def function(g: Builder, node: Node) -> Result:
    g.require_type(node.inputs[0], FLOATS)
    return g.op("Reciprocal" if node.op == "Inv" else node.op)(node.inputs[0])


@lowers("Rsqrt", examples=[Example(tf.math.rsqrt, floats("n", 5, low=0.1, edges=(0, math.inf)))])
def rsqrt(g: Builder, node: Node) -> Result:
    return g.Reciprocal(g.Sqrt(node.inputs[0]))


@lowers(
    "Round",
    "Rint",
    examples=[
        Example(tf.round, floats("n", 9, edges=(0.5, 1.5, 2.5, -0.5, -1.5, *INFINITIES))),
        Example(tf.math.rint, floats("n", 5, edges=(0.5, -2.5), dtypes=_SINGLE)),
    ],
)
def round_to_even(g: Builder, node: Node) -> Result:
    (x,) = node.inputs
    return g.Round(x) if x.dtype.is_floating else x


def _magnitude(g: Builder, x: Data) -> Value:
    """TensorRT's Abs may turn 0 into -0, which shows once something is divided by it."""
    return g.Where(g.Equal(x, 0), 0, g.Abs(x))


@lowers(
    "Abs",
    "Neg",
    examples=[
        Example(lambda x: (tf.abs(x), -x), floats("n", 5, edges=SPECIALS)),
        Example(lambda x: 1 / tf.abs(x), floats("n", 5, low=1, edges=SPECIALS)),
        Example(lambda x: (tf.abs(x), -x), ints("n", 5, edges=LARGE_INTEGERS)),
    ],
)
def signed(g: Builder, node: Node) -> Result:
    (x,) = node.inputs
    if node.op == "Neg":
        return g.Neg(x)
    return _magnitude(g, x) if x.dtype.is_floating else g.Max(x, g.Neg(x))


_ARITHMETIC = {"Add": "Add", "AddV2": "Add", "Mul": "Mul", "Sub": "Sub", "AddN": "Add"}


@lowers(
    *_ARITHMETIC,
    examples=[
        Example(lambda x, y: (x + y, x - y, x * y), numbers("n", 1, 3), numbers("m", 1)),
        Example(lambda x, y: (x + y, x - y, x * -1), ints("n", 4, edges=LARGE_INTEGERS), ints(4)),
        Example(lambda x, y: x * y + 1, numbers(), numbers()),
        Example(raw("Add"), numbers("n", 3), numbers(3)),
        Example(lambda x, y: tf.add_n([x, y, x]), numbers("n", 3), numbers("n", 3)),
        Example(lambda x: tf.cast(x, tf.int64) // 8 * 3 + 1, ints("n", edges=LARGE_INTEGERS)),
        Example(lambda x: x + 1, indices("n", dtypes=[tf.int64]), refused="int64"),
    ],
)
def arithmetic(g: Builder, node: Node) -> Result:
    return functools.reduce(g.op(_ARITHMETIC[node.op]), map(g.value, node.inputs))


@lowers(
    "BiasAdd",
    "BiasAddV1",
    examples=[
        Example(tf.nn.bias_add, floats("n", "m", 3), weight(3)),
        Example(raw("BiasAdd", data_format="NCHW"), floats("n", 3, "m", 2), floats(3)),
        Example(raw("BiasAddV1"), floats("n", 3), floats(3)),
    ],
)
def bias_add(g: Builder, node: Node) -> Result:
    x, bias = node.inputs
    ones = x.rank - 2 if node.attrs.get("data_format") == "NCHW" else 0
    return g.Add(x, g.reshape(bias, [*bias.shape, *[1] * ones]))


@lowers(
    "Square",
    "SquaredDifference",
    examples=[
        Example(tf.square, numbers("n", 3)),
        Example(tf.math.squared_difference, numbers("n", 3), numbers("n", 1)),
    ],
)
def square(g: Builder, node: Node) -> Result:
    x = node.inputs[0] if node.op == "Square" else g.Sub(*node.inputs)
    return g.Mul(x, x)


@lowers(
    "Pow",
    examples=[
        Example(tf.pow, floats("n", 3, low=0.1), floats(3, low=-2, high=2)),
        Example(tf.pow, floats("n", 4, edges=(0,)), floats(4, data=[0, 1, 2, 3])),
        Example(lambda x: (x**0, x**1, x**2, x**3), numbers("n", 3)),
        Example(lambda x: x**19, ints("n", 3, low=-3, high=3)),
        Example(tf.pow, ints("n"), ints("n", low=0), refused="constant"),
    ],
    limits="integers need a constant exponent",
)
def power(g: Builder, node: Node) -> Result:
    x, exponent = node.inputs
    count = number_of(exponent)
    if x.dtype.is_floating and count not in (1, 2, 3):
        return g.Pow(x, exponent)
    g.require(
        count is not None and count >= 0,
        "TensorRT raises integers only to a constant power of 0 or more; cast them to floats",
    )
    if not count:
        return g.expand(1, x.shape, g.value(x).dtype)
    result: Data = x
    for bit in f"{int(count):b}"[1:]:
        result = g.Mul(result, result)
        result = g.Mul(result, x) if bit == "1" else result
    return result


def series(g: Builder, x: Data, coefficients: Sequence[float]) -> Value:
    """The sum of each coefficient times x, x ** 2 and so on."""
    total = g.Mul(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = g.Mul(g.Add(total, coefficient), x)
    return total


def _log1p(g: Builder, x: Data) -> Value:
    near_zero = series(g, x, [(-1) ** k / (k + 1) for k in range(6)])
    return g.Where(g.Less(g.Abs(x), 0.1), near_zero, g.Log(g.Add(x, 1)))


@lowers(
    "Log1p",
    examples=[
        Example(tf.math.log1p, floats("n", 9, low=-0.5, high=1, edges=(-1, -2, math.inf))),
        Example(tf.math.log1p, floats("n", 9, low=-0.12, high=0.12)),
        Example(lambda x: tf.math.log1p(x * 1e-8) * 1e8, floats("n", dtypes=_SINGLE)),
    ],
)
def log1p(g: Builder, node: Node) -> Result:
    return _log1p(g, node.inputs[0])


@lowers(
    "Expm1",
    examples=[
        Example(tf.math.expm1, floats("n", 9, edges=SPECIALS)),
        Example(tf.math.expm1, floats("n", 9, low=-0.12, high=0.12)),
        Example(lambda x: tf.math.expm1(x * 1e-8) * 1e8, floats("n", dtypes=_SINGLE)),
    ],
)
def expm1(g: Builder, node: Node) -> Result:
    (x,) = node.inputs
    near_zero = series(g, x, [1 / math.factorial(k) for k in range(1, 6)])
    return g.Where(g.Less(g.Abs(x), 0.1), near_zero, g.Sub(g.Exp(x), 1))


@lowers(
    "Erfc",
    examples=[
        Example(tf.math.erfc, floats("n", 9, edges=SPECIALS)),
        Example(lambda x: tf.math.log(tf.math.erfc(x)), floats("n", 9, high=9, dtypes=_SINGLE)),
    ],
)
def erfc(g: Builder, node: Node) -> Result:
    """1 - erf(x) cancels to nothing in the tail, where a continued fraction takes over."""
    (x,) = node.inputs
    fraction: Data = x
    for k in range(12, 0, -1):
        fraction = g.Add(x, g.Div(k / 2, fraction))
    tail = g.Div(g.Exp(g.Neg(g.Mul(x, x))), g.Mul(fraction, math.sqrt(math.pi)))
    result = g.Where(g.Less(x, 1.8), g.Sub(1, g.Erf(x)), tail)
    assert result.op
    result.op.doc = ERFC
    return result


@lowers(
    "Atan2",
    examples=[
        Example(tf.atan2, floats("n", 5), floats(5)),
        Example(
            tf.atan2,
            floats(6, 1, data=np.reshape([*SPECIALS, -1], (6, 1))),
            floats(6, data=[*SPECIALS, -1]),
        ),
    ],
)
def atan2(g: Builder, node: Node) -> Result:
    y, x = node.inputs

    def is_negative(z: Tensor) -> Any:  # Also -0, whose reciprocal is.
        return g.Or(g.Less(z, 0), g.Less(g.Reciprocal(z), 0))

    rise, run = _magnitude(g, y), _magnitude(g, x)
    # Two zeros or two infinities have no quotient.
    slope = g.Where(g.Equal(rise, run), g.cast(g.Greater(rise, 0), x.dtype), g.Div(rise, run))
    angle = g.Atan(slope)
    angle = g.Where(is_negative(x), g.Sub(math.pi, angle), angle)
    return g.Where(is_negative(y), g.Neg(angle), angle)


# The operand whose zeros give zero, and the result elsewhere.
_GUARDED: dict[str, tuple[int, Callable[[Builder, Tensor, Tensor], Any]]] = {
    "DivNoNan": (1, lambda g, x, y: g.Div(x, y)),
    "MulNoNan": (1, lambda g, x, y: g.Mul(x, y)),
    "Xdivy": (0, lambda g, x, y: g.Div(x, y)),
    "Xlog1py": (0, lambda g, x, y: g.Mul(x, _log1p(g, y))),
    "Xlogy": (0, lambda g, x, y: g.Mul(x, g.Log(y))),
}


@lowers(
    *_GUARDED,
    examples=[
        Example(raw(op), floats("n", 1, edges=(0, math.inf)), floats(4, data=[0, 0.5, 3, -1]))
        for op in _GUARDED
    ],
)
def guarded(g: Builder, node: Node) -> Result:
    guard, compute = _GUARDED[node.op]
    return g.Where(g.Equal(node.inputs[guard], 0), 0, compute(g, *node.inputs))


@lowers(
    "IsNan",
    "IsInf",
    "IsFinite",
    examples=[
        Example(raw(op), floats("n", 9, edges=SPECIALS)) for op in ("IsNan", "IsInf", "IsFinite")
    ],
)
def classify(g: Builder, node: Node) -> Result:
    x = g.cast(node.inputs[0], tf.float32)
    if node.op == "IsFinite":
        return g.Not(g.Or(g.IsNaN(x), g.IsInf(x)))
    return g.IsNaN(x) if node.op == "IsNan" else g.IsInf(x)
