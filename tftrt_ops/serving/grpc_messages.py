"""Parses protobuf messages within a limit on memory, which protobuf itself does not offer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tftrt_ops.serving.refusals import Refusal

_FIELD_BYTES = 128  # The most that a parsed field takes beside its content. It can be sent as 2.
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError


def _sizes(data: memoryview, descriptor: Any) -> Iterator[int]:
    """What each field, at any depth, would take once parsed."""
    end = 0
    while end < len(data):
        tag, end = _varint(data, end)
        yield _FIELD_BYTES
        if tag & 7 == _VARINT:
            _, end = _varint(data, end)
        elif tag & 7 in _FIXED_WIDTHS:
            end += _FIXED_WIDTHS[tag & 7]
        elif tag & 7 == _DELIMITED:
            length, start = _varint(data, end)
            end = start + length
            content, field = data[start:end], descriptor.fields_by_number.get(tag >> 3)
            if field and field.message_type:
                yield from _sizes(content, field.message_type)
            elif field and field.CPPTYPE_INT32 <= field.cpp_type <= field.CPPTYPE_UINT64:
                # Packed integers take 8 bytes each, in an array that grows by doubling.
                yield 16 * int(np.count_nonzero(np.frombuffer(content, np.int8) >= 0))
            else:
                yield len(content)
        else:
            raise DecodeError


def parse(kind: Any, data: bytes, most_bytes: int) -> Any:
    try:
        if len(data) * _FIELD_BYTES // 2 > most_bytes:
            for size in _sizes(memoryview(data), kind.DESCRIPTOR):
                if (most_bytes := most_bytes - size) < 0:
                    raise Refusal(
                        "The message has too many values for the server's limit. "
                        "Send raw_input_contents."
                    )
        return kind.FromString(data)
    except DecodeError:
        raise Refusal(f"The message is not a {kind.DESCRIPTOR.name}.") from None
