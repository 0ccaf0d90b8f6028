"""What passes between the model's process and the network's.

A message is a pickle and the large arrays left out of it, which saves copying them in and out.
It starts with the number of those parts, and each part comes after its length.
"""

import asyncio
import dataclasses
import pickle
import struct
from typing import IO, Any

from tftrt_ops.serving.tensors import Port

_NUMBER = struct.Struct("Q")
_LARGE_BYTES = 1 << 16


@dataclasses.dataclass(frozen=True)
class Offer:
    """A model, as the network's process knows it."""

    name: str
    max_batch: int
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    descriptor: int  # Of the socket on which it takes batches.


def encode(message: Any) -> list[bytes | memoryview]:
    """The result shares memory with the message's large arrays."""
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if len(view := buffer.raw()) >= _LARGE_BYTES:
            large.append(view)
        return len(view) < _LARGE_BYTES

    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_inside)
    pieces: list[bytes | memoryview] = [_NUMBER.pack(1 + len(large))]
    for part in (memoryview(data), *large):
        pieces += [_NUMBER.pack(len(part)), part]
    return pieces


def write(file: IO[bytes], message: Any) -> None:
    file.writelines(encode(message))
    file.flush()


def read(file: IO[bytes]) -> Any:
    """Raises EOFError once the other end is closed."""

    def exactly(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise EOFError
        return data

    def number() -> int:
        return int(*_NUMBER.unpack(exactly(_NUMBER.size)))

    data, *large = [exactly(number()) for _ in range(number())]
    return pickle.loads(data, buffers=large)


async def receive(reader: asyncio.StreamReader) -> Any:
    """As `read`, on an event loop."""

    async def number() -> int:
        return int(*_NUMBER.unpack(await reader.readexactly(_NUMBER.size)))

    data, *large = [await reader.readexactly(await number()) for _ in range(await number())]
    return pickle.loads(data, buffers=large)
