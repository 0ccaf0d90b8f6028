"""Runs an op's kernels on raw memory, with no TensorFlow: for benchmarks and sanitizers."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tftrt_ops.native import interface, serialization

Described = tuple[str, tuple[int, ...]]  # A dtype's name and a shape.


class Kernel:
    """An op bound to its attributes and to its inputs' types and shapes."""

    _handle = None

    def __init__(
        self,
        op: str,
        inputs: Sequence[Described],
        attrs: Mapping[str, serialization.Value],
        deterministic: bool = False,
    ) -> None:
        values = dict(attrs)
        schema = interface.ops()[op]
        for port, (dtype, _) in zip(schema["inputs"], inputs, strict=not schema["open"]):
            values[port["type_var"]] = dtype
        values["_shapes"] = [n for _, shape in inputs for n in (len(shape), *shape)]
        values["_deterministic"] = deterministic
        handle = ctypes.c_void_p()
        message = serialization.serialize(op, values)
        if error := interface.call_create(message, ctypes.byref(handle)):
            raise ValueError(f"{op}: {error}")
        self._handle = handle
        self.outputs: list[Described] = [
            (output["dtype"], tuple(output["shape"])) for output in interface.call_outputs(handle)
        ]

    def __del__(self) -> None:
        if self._handle:
            interface.call_destroy(self._handle)

    @property
    def workspace_bytes(self) -> int:
        """The device memory that the GPU kernel needs beside its tensors."""
        return int(interface.call_workspace(self._handle))

    def bind(
        self, addresses: Sequence[int], on_gpu: bool, workspace: int = 0
    ) -> Callable[..., None]:
        """A function of a CUDA stream that runs the kernel. `addresses` are those of the inputs and
        then the outputs, which the caller keeps alive."""
        buffers = (ctypes.c_void_p * len(addresses))(*addresses)
        fixed: Any = (self._handle, buffers, on_gpu, ctypes.c_void_p(workspace))

        def run(stream: int = 0, _owner: Kernel = self) -> None:
            if error := interface.call_run(*fixed, ctypes.c_void_p(stream)):
                raise ValueError(error)

        return run
