"""What a launch passes to a kernel, checked against the kernel's parameters."""

import dataclasses
import functools
import numbers
import operator
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tftrt_ops.errors import InputError
from tftrt_ops.ops.cuda.code import C_TYPES, Parameter
from tftrt_ops.ops.shape_rules import Size, formula

Sizes: TypeAlias = tuple[Size | int, ...]

# A pointer to any other type, such as char or float4, is a view of the memory.
_ELEMENTS = {*C_TYPES.values(), "double", "long", "long long", "short", "bool"}


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """An input, an output or a workspace. It is dense, in row-major order."""

    name: str
    dtype: tf.DType
    shape: Sizes
    place: str  # As the stored form names it.

    @property
    def size(self) -> Size | int:
        return functools.reduce(operator.mul, self.shape) if self.shape else 1

    @property
    def bytes(self) -> Size | int:
        return self.size * int(self.dtype.size)


Argument: TypeAlias = Buffer | Size | float | None


def _bits(value: int) -> str:
    return f"i64:{value - 2**64 if value >= 2**63 else value}"


def _pointer(buffer: Buffer | None, parameter: Parameter) -> Buffer | str | None:
    if not (parameter.cpp.endswith("*") if parameter.cpp else parameter.ptx in ("u64", "b64")):
        return None
    if buffer is None:
        return _bits(0)
    element = parameter.cpp.removesuffix("*").replace(" const", "").replace(" volatile", "")
    return buffer if element == C_TYPES[buffer.dtype] or element not in _ELEMENTS else None


def _float(value: Size | float, bits: int) -> str | None:
    if isinstance(value, Size):
        return None
    with np.errstate(over="ignore"):
        stored = np.array(value, f"<f{bits // 8}").tobytes()
    return _bits(int.from_bytes(stored, "little"))


def _number(value: Size | float, parameter: Parameter) -> str | None:
    if parameter.cpp == "__half":  # To PTX it is a struct.
        return _float(value, 16)
    if not parameter.ptx or parameter.cpp.endswith("*"):
        return None
    kind, bits = parameter.ptx[0], int(parameter.ptx[1:])
    is_whole = isinstance(value, Size | numbers.Integral)
    # Bits alone do not say what they stand for, so the value does.
    untyped = kind == "b" and not parameter.cpp
    if kind == "f" or parameter.cpp in ("float", "double") or (untyped and not is_whole):
        return _float(value, bits) if bits >= 32 else None
    if isinstance(value, Size):
        return f"i{bits}:{formula(value)}" if bits >= 32 else None
    half = 2 ** (bits - 1)
    low = 0 if parameter.cpp.startswith(("unsigned", "bool")) else -half
    end = 2 if parameter.cpp == "bool" else half if parameter.cpp and low else 2 * half
    return _bits(int(value)) if is_whole and low <= value < end else None


def encode(value: Argument, parameter: Parameter, where: str) -> Buffer | str:
    """A buffer stays itself. Anything else becomes a word of the stored form."""
    encoded: Buffer | str | None = None
    if value is None or isinstance(value, Buffer):
        encoded = _pointer(value, parameter)
    elif isinstance(value, Size | numbers.Real):
        encoded = _number(value, parameter)
    if encoded is None:
        given = "a size" if isinstance(value, Size) else repr(value)
        if isinstance(value, Buffer):
            given = f"{value.name}, which holds {value.dtype.name}"
        wanted = parameter.cpp or parameter.ptx or "a struct"
        raise InputError(f"{where} is {wanted}, and cannot take {given}.")
    return encoded
