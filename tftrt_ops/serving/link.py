"""What passes between the model's process and the network's: pickles, each after its length."""

import asyncio
import dataclasses
import pickle
import struct
from typing import IO, Any

from tftrt_ops.serving.tensors import Port

_LENGTH = struct.Struct("Q")


@dataclasses.dataclass(frozen=True)
class Offer:
    """A model, as the network's process knows it."""

    name: str
    max_batch: int
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    descriptor: int  # Of the socket on which it takes batches.


def encode(message: Any) -> list[bytes]:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return [_LENGTH.pack(len(data)), data]


def write(file: IO[bytes], message: Any) -> None:
    file.writelines(encode(message))
    file.flush()


def read(file: IO[bytes]) -> Any:
    """Raises EOFError once the other end is closed."""

    def exactly(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise EOFError
        return data

    return pickle.loads(exactly(*_LENGTH.unpack(exactly(_LENGTH.size))))


async def receive(reader: asyncio.StreamReader) -> Any:
    """As `read`, on an event loop."""
    [length] = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
    return pickle.loads(await reader.readexactly(length))
