"""Builds and runs a TensorRT engine through TensorRT's own bindings, with no TensorFlow."""

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorrt as trt

LOGGER = trt.Logger(trt.Logger.ERROR)
_CALLS, _ROUNDS = 40, 7
_THIS_THREAD_ONLY = 1  # CUDA's mode of capture.


@functools.cache
def builder() -> Any:
    return trt.Builder(LOGGER)


@functools.cache
def _runtime() -> Any:
    return trt.Runtime(LOGGER)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def new_network() -> Any:
    return builder().create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))


def _cuda(name: str, *args: Any) -> None:
    wide = (ctypes.c_uint64(a) if isinstance(a, int) else a for a in args)
    if error := getattr(_driver(), name)(*wide):
        raise RuntimeError(f"{name} gave CUDA error {error}")


class Engine:
    def __init__(self, plan: bytes) -> None:
        self._engine = _runtime().deserialize_cuda_engine(plan)
        self._context = self._engine.create_execution_context()
        primary, self._stream = ctypes.c_void_p(), ctypes.c_void_p()
        _cuda("cuDevicePrimaryCtxRetain", ctypes.byref(primary), 0)
        _cuda("cuCtxSetCurrent", primary)
        _cuda("cuStreamCreate", ctypes.byref(self._stream), 1)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with self._bound(inputs) as read:
            self._seconds(self._enqueue, 1)
            return read()

    def microseconds(self, inputs: Mapping[str, Any], replayed: bool = False) -> float:
        """For one of many calls in a row."""
        with self._bound(inputs):
            self._seconds(self._enqueue, 1)
            call = self._recorded() if replayed else self._enqueue
            rounds = [self._seconds(call, _CALLS) for _ in range(_ROUNDS)]
            return float(np.median(rounds)) * 1e6 / _CALLS

    def _enqueue(self) -> None:
        assert self._context.execute_async_v3(self._stream.value)

    def _recorded(self) -> Callable[[], None]:
        graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
        _cuda("cuStreamBeginCapture_v2", self._stream, _THIS_THREAD_ONLY)
        self._enqueue()
        _cuda("cuStreamEndCapture", self._stream, ctypes.byref(graph))
        _cuda("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, 0)
        return functools.partial(_cuda, "cuGraphLaunch", executable, self._stream)

    def _seconds(self, call: Callable[[], None], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        _cuda("cuStreamSynchronize", self._stream)
        return time.perf_counter() - start

    def _type_of(self, name: str) -> Any:
        return np.dtype(self._engine.get_tensor_dtype(name).name.lower().replace("float", "single"))

    @contextlib.contextmanager
    def _bound(self, inputs: Mapping[str, Any]) -> Iterator[Callable[[], dict[str, Any]]]:
        """Gives each tensor a buffer on the GPU, and yields a function that reads the outputs."""
        context = self._context
        arrays = {name: np.ascontiguousarray(x, self._type_of(name)) for name, x in inputs.items()}
        for name, array in arrays.items():
            context.set_input_shape(name, array.shape)
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        outputs = {
            name: np.zeros(tuple(context.get_tensor_shape(name)), self._type_of(name))
            for name in names
            if name not in inputs
        }
        buffers = {name: ctypes.c_uint64() for name in arrays | outputs}
        for name, array in (arrays | outputs).items():
            _cuda("cuMemAlloc_v2", ctypes.byref(buffers[name]), array.nbytes)
            _cuda("cuMemcpyHtoD_v2", buffers[name], array.ctypes.data, array.nbytes)
            context.set_tensor_address(name, buffers[name].value)
        _cuda("cuCtxSynchronize")

        def read() -> dict[str, Any]:
            for name, array in outputs.items():
                _cuda("cuMemcpyDtoH_v2", array.ctypes.data, buffers[name], array.nbytes)
            return outputs

        try:
            yield read
        finally:
            for buffer in buffers.values():
                _cuda("cuMemFree_v2", buffer)
