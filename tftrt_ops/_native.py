"""The plugin library's C interface. Nothing here needs TensorFlow."""

import ctypes
import functools
import importlib.metadata
import json
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tftrt_ops.errors import SetupError

FORMAT_VERSION = 1

Value = bool | int | float | str | Sequence[int] | Sequence[float]


@functools.cache
def package_dir() -> Path:
    """The folder with the built files. A source checkout borrows the installed package's."""
    folders = [Path(__file__).parent]
    for installed in importlib.metadata.distributions(name="tftrt-ops"):
        folders.append(Path(str(installed.locate_file("tftrt_ops"))))
    for folder in folders:
        if (folder / "lib" / "libtftrt_plugins.so").exists():
            return folder.resolve()
    raise SetupError("tftrt_ops has not been built. In its checkout, run: pip install .")


def plugin_library_path() -> str:
    """The library that holds the TensorRT plugins and no TensorFlow."""
    return str(package_dir() / "lib" / "libtftrt_plugins.so")


@functools.cache
def build_info() -> dict[str, Any]:
    """What this build was compiled for: `tensorflow`, `tftrt`, `cuda` and `cuda_archs`."""
    info: dict[str, Any] = json.loads((package_dir() / "lib" / "build.json").read_text())
    return info


@functools.cache
def plugins() -> ctypes.CDLL:
    return ctypes.CDLL(plugin_library_path())


def ask(function: str, *args: object, library: ctypes.CDLL | None = None) -> Any:
    """Calls a function that answers in JSON or with null."""
    entry = getattr(library or plugins(), function)
    entry.restype = ctypes.c_char_p
    answer = entry(*args)
    return None if answer is None else json.loads(answer.decode(errors="replace"))


def sized(data: bytes) -> tuple[bytes, ctypes.c_size_t]:
    """The two arguments that pass a buffer."""
    return data, ctypes.c_size_t(len(data))


def registered_ops() -> dict[str, Any]:
    """The ports and attributes of every op defined in this process, by name."""
    ops: dict[str, Any] = ask("tftrt_ops")
    return ops


def plugin_runs() -> dict[str, int]:
    """How often TensorRT has run each op's plugin in this process. Building runs them too."""
    runs: dict[str, int] = ask("tftrt_plugin_runs")
    return runs


def take_messages() -> list[str]:
    """Failures that plugins, TensorRT and TF-TRT have logged since the last call."""
    messages: list[str] = ask("tftrt_take_messages")
    return messages


def serialize(name: str, values: Mapping[str, Value]) -> bytes:
    """Named values in the plugin format of docs/formats.md."""

    def block(data: bytes) -> bytes:
        return struct.pack("<I", len(data)) + data

    def encode(value: Value) -> tuple[int, bytes]:
        if isinstance(value, str):
            return 2, value.encode()
        if isinstance(value, int):
            return 0, struct.pack("<q", value)
        if isinstance(value, float):
            return 1, struct.pack("<d", value)
        if all(isinstance(item, int) for item in value):
            return 3, struct.pack(f"<{len(value)}q", *value)
        return 4, struct.pack(f"<{len(value)}d", *value)

    parts = [b"TFTO", struct.pack("<I", FORMAT_VERSION), block(name.encode())]
    parts.append(struct.pack("<I", len(values)))
    for key in sorted(values):
        kind, payload = encode(values[key])
        parts += [block(key.encode()), struct.pack("<I", kind), block(payload)]
    return b"".join(parts)
