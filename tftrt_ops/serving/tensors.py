"""The protocol's tensors as arrays, and back. Memory follows the data, never a declared shape."""

import dataclasses
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from tftrt_ops.serving.refusals import Refusal

Arrays = dict[str, Any]

_STRING_OVERHEAD = 64  # What holding a string costs, beside its bytes.

DATATYPES: dict[np.dtype[Any], str] = {
    np.dtype(bool): "BOOL",
    np.dtype(object): "BYTES",
    **{np.dtype(f"int{bits}"): f"INT{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"UINT{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"FP{bits}" for bits in (16, 32, 64)},
}
_VALUE_TYPES: dict[str, set[type]] = {
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float},
    "O": {bytes, str},
}


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or output, as clients see it. A free axis is -1."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def datatype(self) -> str:
        return DATATYPES[self.dtype]


@dataclasses.dataclass
class Given:
    """An input as a client sent it. Its data is raw bytes, or else a flat sequence of values."""

    name: str
    datatype: str
    shape: Sequence[Any]
    data: Any


def decode(given: Sequence[Given], ports: Mapping[str, Port], limit_mib: int) -> tuple[Arrays, int]:
    """The inputs, and the bytes that they count as."""
    if len(given) != len(ports) or {tensor.name for tensor in given} != ports.keys():
        names = reprlib.repr([tensor.name for tensor in given])
        raise Refusal(f"The model takes the inputs {list(ports)}, got {names}.")
    size = sum(_size(tensor, ports[tensor.name]) for tensor in given)
    if size > limit_mib << 20:
        raise Refusal(f"The inputs take {size:,} bytes. The limit is {limit_mib} MiB.")
    arrays = {}
    for tensor in given:
        read = _from_raw if isinstance(tensor.data, memoryview) else _from_values
        try:
            flat = read(tensor.data, ports[tensor.name].dtype, math.prod(tensor.shape))
        except (ValueError, OverflowError) as error:
            what = f"{tensor.name}, {tensor.datatype} {list(tensor.shape)}"
            raise Refusal(f"The data does not fit the input {what}: {error}.") from None
        arrays[tensor.name] = flat.reshape(tensor.shape)
    return arrays, size


def _size(tensor: Given, port: Port) -> int:
    """An empty axis counts as 1, since a model can turn it into one, as a sum does."""
    if tensor.datatype != port.datatype:
        got = reprlib.repr(tensor.datatype)
        raise Refusal(f"The input {tensor.name} takes {port.datatype}, got {got}.")
    if len(tensor.shape) != len(port.shape) or not all(
        type(n) is int and 0 <= n < 2**63 and wanted in (-1, n)
        for n, wanted in zip(tensor.shape, port.shape, strict=True)
    ):
        got = reprlib.repr(tensor.shape[:16])
        raise Refusal(f"The input {tensor.name} takes the shape {list(port.shape)}, got {got}.")
    count: int = math.prod(n or 1 for n in tensor.shape)
    if port.dtype != object:
        return count * port.dtype.itemsize
    if isinstance(tensor.data, memoryview):
        return count * _STRING_OVERHEAD + len(tensor.data)
    return count * _STRING_OVERHEAD + sum(len(v) for v in tensor.data if isinstance(v, bytes | str))


def _from_raw(raw: memoryview, dtype: np.dtype[Any], count: int) -> Any:
    if dtype.kind != "O":
        if len(raw) != count * dtype.itemsize:
            raise ValueError(f"it has {len(raw)} bytes, not {count * dtype.itemsize}")
        flat = np.frombuffer(raw, dtype)
        return flat.view(np.uint8) != 0 if dtype.kind == "b" else flat  # Any byte can be sent.
    strings: list[bytes] = []
    end = 0
    while end < len(raw) and len(strings) < count:
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        strings.append(bytes(raw[start:end]))
    if end != len(raw) or len(strings) != count:
        raise ValueError(f"it is not {count} strings, each after its length")
    return np.array(strings, object)


def _from_values(values: Sequence[Any], dtype: np.dtype[Any], count: int) -> Any:
    if len(values) != count:
        raise ValueError(f"it has {len(values)} values, not {count}")
    if wrong := set(map(type, values)) - _VALUE_TYPES[dtype.kind]:
        raise ValueError(f"it holds a {wrong.pop().__name__}")
    if dtype.kind == "O":
        return np.array([v.encode() if isinstance(v, str) else v for v in values], object)
    if dtype.kind in "iu" and count:
        allowed = np.iinfo(dtype)
        if min(values) < allowed.min or max(values) > allowed.max:
            raise ValueError(f"its values must be from {allowed.min} to {allowed.max}")
    return np.fromiter(values, dtype, count)


def to_raw(array: Any) -> bytes:
    if array.dtype != object:
        return cast(bytes, array.tobytes())
    return b"".join(len(text).to_bytes(4, "little") + text for text in array.flat)


def top_classes(array: Any, count: int, batched: bool, limit_mib: int) -> Any:
    """The largest values of each row as "value:index", which is Triton's classification."""
    if array.dtype.kind not in "iuf" or count < 0:
        raise Refusal("Classification takes a positive count and an output of numbers.")
    rows = (
        array.reshape(len(array), math.prod(array.shape[1:])) if batched else array.reshape(1, -1)
    )
    if rows[:, :count].size * _STRING_OVERHEAD > limit_mib << 20:
        raise Refusal(f"{count} classes for each row are too many. The limit is {limit_mib} MiB.")
    backwards = np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]  # Ties go to the lowest index.
    best = rows.shape[1] - 1 - backwards[:, :count]
    form = b"%f:%d" if array.dtype.kind == "f" else b"%d:%d"
    named = [[form % (row[i], i) for i in chosen] for row, chosen in zip(rows, best, strict=True)]
    return np.array(named if batched else named[0], object)
