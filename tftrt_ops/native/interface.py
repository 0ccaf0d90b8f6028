"""The C interface of both libraries. Each function is declared here, and nowhere else."""

import contextlib
import ctypes
import functools
import importlib
import json
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from tftrt_ops.native import library

JSON = object()  # A result that is JSON text, or null.
BUFFER = object()  # A parameter that is bytes in Python, and a pointer and a size in C.


@functools.cache
def _plugins() -> ctypes.CDLL:
    return ctypes.CDLL(library.plugin_library_path())


@functools.cache
def _ops() -> ctypes.CDLL:
    """TensorFlow must load this library first, or it would not get its ops."""
    importlib.import_module("tftrt_ops.native.op_library").raw_ops()
    return ctypes.CDLL(library.op_library_path())


class Function:
    """Looked up at its first call, so a build may lack the functions that it has no use for."""

    def __init__(
        self, home: Callable[[], ctypes.CDLL], name: str, result: Any, *parameters: Any
    ) -> None:
        self.name, self._home, self._result, self.parameters = name, home, result, parameters

    @functools.cached_property
    def _entry(self) -> Any:
        entry = self._home()[self.name]
        entry.restype = c_char_p if self._result is JSON else self._result
        entry.argtypes = [
            kind for p in self.parameters for kind in ((c_char_p, c_size_t) if p is BUFFER else [p])
        ]
        return entry

    def __call__(self, *arguments: Any) -> Any:
        flat: list[Any] = []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            flat += (argument, len(argument)) if parameter is BUFFER else (argument,)
        answer = self._entry(*flat)
        if self._result is JSON and answer is not None:
            return json.loads(answer.decode(errors="replace"))
        return answer


# cc/core
ops = Function(_plugins, "tftrt_ops", JSON)
plugin_runs = Function(_plugins, "tftrt_plugin_runs", JSON)
begin_messages = Function(_plugins, "tftrt_begin_messages", c_void_p)
end_messages = Function(_plugins, "tftrt_end_messages", JSON, c_void_p)
call_create = Function(_plugins, "tftrt_call_create", JSON, BUFFER, POINTER(c_void_p))
call_outputs = Function(_plugins, "tftrt_call_outputs", JSON, c_void_p)
call_workspace = Function(_plugins, "tftrt_call_workspace", c_size_t, c_void_p)
call_run = Function(
    _plugins, "tftrt_call_run", JSON, c_void_p, POINTER(c_void_p), c_bool, c_void_p, c_void_p
)
call_destroy = Function(_plugins, "tftrt_call_destroy", None, c_void_p)

# cc/tensorrt
load_tensorrt = Function(_plugins, "tftrt_load_tensorrt", JSON, POINTER(c_char_p))
inspect_engine = Function(_plugins, "tftrt_inspect_engine", JSON, BUFFER)
describe_plugin = Function(_plugins, "tftrt_describe_plugin", JSON, c_char_p, c_char_p, c_char_p)
plugin_creators = Function(_plugins, "tftrt_plugin_creators", JSON)
live_plugins = Function(_plugins, "tftrt_live_plugins", c_int)
recordings = Function(_plugins, "tftrt_recordings", JSON)

# cc/engine
hold_engine_builder = Function(_plugins, "tftrt_hold_engine_builder", c_void_p)
release_engine_builder = Function(_plugins, "tftrt_release_engine_builder", None, c_void_p)
parse_engine_file = Function(_plugins, "tftrt_parse_engine_file", JSON, BUFFER)

# cc/tensorflow
engine_calls = Function(_ops, "tftrt_engine_calls", JSON)

# cc/engine/tensorflow/node_plugins.cc
defined_plugin = Function(_ops, "tftrt_defined_plugin", JSON, BUFFER, BUFFER)
mapped_plugin = Function(_ops, "tftrt_mapped_plugin", JSON, BUFFER, BUFFER, c_bool)

# cc/engine/tensorflow/hosted_node.cc
hosted_kernel = Function(_ops, "tftrt_hosted_kernel", JSON, BUFFER)
hosted_shapes = Function(_ops, "tftrt_hosted_shapes", JSON, BUFFER, BUFFER)

# cc/tftrt
hold_builder = Function(_ops, "tftrt_hold_builder", c_void_p)
release_builder = Function(_ops, "tftrt_release_builder", None, c_void_p)
refusals = Function(_ops, "tftrt_refusals", JSON, BUFFER, c_char_p, c_bool)
map_plugin = Function(_ops, "tftrt_map_plugin", JSON, BUFFER)


@contextlib.contextmanager
def messages() -> Iterator[list[str]]:
    """On leaving, the list gets the failures that native code logged on this thread meanwhile."""
    logged: list[str] = []
    scope = begin_messages()
    try:
        yield logged
    finally:
        logged += end_messages(scope)
