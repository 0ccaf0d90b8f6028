"""Arithmetic on input shapes, written as the text that cc/core/shape_rule.h evaluates."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

_OPERATIONS: Mapping[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "min": min,
    "max": max,
}
_LONGEST = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class Size:
    """A size that is known only when the op runs."""

    text: str
    # If it never shrinks as an input grows: its value for empty inputs.
    least: int | None = 0

    def __add__(self, other: Size | int) -> Size | int:
        return _apply("+", self, other)

    def __sub__(self, other: Size | int) -> Size | int:
        return _apply("-", self, other)

    def __rsub__(self, other: int) -> Size | int:
        return _apply("-", other, self)

    def __mul__(self, other: Size | int) -> Size | int:
        return _apply("*", self, other)

    def __floordiv__(self, other: Size | int) -> Size | int:
        return _apply("/", self, other)

    def __rfloordiv__(self, other: int) -> Size | int:
        return _apply("/", other, self)

    def __mod__(self, other: Size | int) -> Size | int:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size | int:
        return other - other // self * self

    def __neg__(self) -> Size | int:
        return 0 - self

    def _unknown(self, *_: object) -> NoReturn:
        raise TypeError(
            "This size is known only when the op runs, so Python cannot compare it or make a "
            "number of it. Use + - * // %, and ceil_div, minimum and maximum."
        )

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __index__ = __float__ = __truediv__ = __rtruediv__ = _unknown
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown


def _checked(size: Size | int) -> Size | int:
    if isinstance(size, Size):
        return size
    try:
        return operator.index(size)
    except TypeError:
        raise TypeError(f"A size is an integer or comes from a shape, got {size!r}.") from None


def formula(size: Size | int) -> str:
    size = _checked(size)
    return size.text if isinstance(size, Size) else str(size)


def _least(symbol: str, a: Size | int, b: Size | int) -> int | None:
    x, y = (size.least if isinstance(size, Size) else size for size in (a, b))
    if x is None or y is None or (symbol in ("-", "/") and isinstance(b, Size)):
        return None
    return None if symbol == "*" and min(x, y) < 0 else _OPERATIONS[symbol](x, y)


def _apply(symbol: str, a: Size | int, b: Size | int) -> Size | int:
    a, b = _checked(a), _checked(b)
    if symbol == "/" and isinstance(b, int) and b < 1:
        raise ValueError(f"A size can be divided only by a positive number, got {b}.")
    if isinstance(a, int) and isinstance(b, int):
        return _OPERATIONS[symbol](a, b)
    text = f"{formula(a)},{formula(b)},{symbol}"
    if len(text) > _LONGEST:
        raise ValueError("A size takes too many steps to compute. Simplify it.")
    return Size(text, _least(symbol, a, b))


def ceil_div(a: Size | int, b: Size | int) -> Size | int:
    return _apply("/", a + (b - 1), b)


def minimum(a: Size | int, b: Size | int) -> Size | int:
    return _apply("min", a, b)


def maximum(a: Size | int, b: Size | int) -> Size | int:
    return _apply("max", a, b)


def input_shape(index: int, rank: int) -> tuple[Size, ...]:
    return tuple(Size(f"{index}.{axis}") for axis in range(rank))


def input_size(index: int) -> Size:
    """The number of an input's elements, at any rank."""
    return Size(f"{index}.*")


def shape_line(sizes: Iterable[Size | int]) -> str:
    """The line of a rule that gives the next output this shape."""
    return " ".join(["shape", *map(formula, sizes)])
