"""Builds and times an engine that holds one of TensorRT's own layers."""

import ctypes
import functools
import time
from typing import Any

import numpy as np
import tensorrt as trt

from benchmarks.workloads import Workload

# TensorRT 8.6 has no scatter with a reduction and no unique, and 8.6.0 cannot deserialize an engine
# whose output is its NonZero layer's.
OPS = ("TftrtIncrement", "TftrtPool2D", "TftrtDynamicStridedSlice")
_CALLS = 40


@functools.cache
def _tools() -> tuple[Any, Any, Any]:
    logger = trt.Logger(trt.Logger.ERROR)
    return logger, trt.Builder(logger), trt.Runtime(logger)


def _cuda(name: str, *args: Any) -> None:
    wide = (ctypes.c_uint64(a) if isinstance(a, int) else a for a in args)
    if error := getattr(ctypes.CDLL("libcuda.so.1"), name)(*wide):
        raise RuntimeError(f"{name} gave CUDA error {error}")


def _add_layer(network: Any, work: Workload, x: Any, constant: Any) -> Any:
    attrs = work.attrs
    if work.op == "TftrtIncrement":
        inc = network.add_constant([1], constant).get_output(0)
        return network.add_elementwise(x, inc, trt.ElementWiseOperation.SUM)
    if work.op == "TftrtDynamicStridedSlice":
        listed = [range(*b) for b in zip(*(spec.values for spec in work.inputs[1:]), strict=True)]
        spans = [*map(range, tuple(x.shape)[: -len(listed)]), *listed]
        return network.add_slice(
            x, [s.start for s in spans], list(map(len, spans)), [s.step for s in spans]
        )
    size = x.shape[2] // attrs["ksize"][0] if attrs.get("adaptive") else attrs["ksize"][0]
    kind = trt.PoolingType.MAX if attrs["pooling_type"] == "max" else trt.PoolingType.AVERAGE
    layer = network.add_pooling_nd(x, kind, [size] * 2)
    layer.stride_nd, layer.padding_mode = (
        attrs.get("strides", [size]) * 2,
        trt.PaddingMode.SAME_UPPER,
    )
    return layer


def measure(work: Workload, x: Any) -> tuple[Any, float]:
    """The layer's result, and its microseconds a call."""
    _, builder, runtime = _tools()
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    source = network.add_input("x", trt.float32, x.shape)
    constant = np.array([work.attrs.get("inc", 0)], np.float32)
    output = _add_layer(network, work, source, constant).get_output(0)
    output.name = "y"
    network.mark_output(output)
    engine = runtime.deserialize_cuda_engine(
        builder.build_serialized_network(network, builder.create_builder_config())
    )
    context = engine.create_execution_context()

    primary, stream = ctypes.c_void_p(), ctypes.c_void_p()
    _cuda("cuDevicePrimaryCtxRetain", ctypes.byref(primary), 0)
    _cuda("cuCtxSetCurrent", primary)
    _cuda("cuStreamCreate", ctypes.byref(stream), 1)
    buffers = {name: ctypes.c_uint64() for name in "xy"}
    for name, size in (("x", x.nbytes), ("y", context.get_max_output_size("y"))):
        _cuda("cuMemAlloc_v2", ctypes.byref(buffers[name]), size)
        context.set_tensor_address(name, buffers[name].value)
    _cuda("cuMemcpyHtoD_v2", buffers["x"], x.ctypes.data, x.nbytes)

    def batch() -> float:
        start = time.perf_counter()
        for _ in range(_CALLS):
            assert context.execute_async_v3(stream.value)
        _cuda("cuStreamSynchronize", stream)
        return (time.perf_counter() - start) * 1e6 / _CALLS

    _cuda("cuCtxSynchronize")
    microseconds = float(np.median([batch() for _ in range(7)]))
    result = np.empty(tuple(context.get_tensor_shape("y")), np.float32)
    _cuda("cuMemcpyDtoH_v2", result.ctypes.data, buffers["y"], result.nbytes)
    for buffer in buffers.values():
        _cuda("cuMemFree_v2", buffer)
    return result, microseconds
