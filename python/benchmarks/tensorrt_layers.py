"""Builds and times an engine that holds one of TensorRT's own layers."""

from typing import Any

import numpy as np
import tensorrt as trt

from benchmarks import bare
from benchmarks.workloads import Workload

# TensorRT 8.6 has no scatter with a reduction and no unique, and 8.6.0 cannot deserialize an engine
# whose output is its NonZero layer's.
OPS = ("TftrtIncrement", "TftrtPool2D", "TftrtDynamicStridedSlice")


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
    network = bare.new_network()
    source = network.add_input("x", trt.float32, x.shape)
    constant = np.array([work.attrs.get("inc", 0)], np.float32)
    output = _add_layer(network, work, source, constant).get_output(0)
    output.name = "y"
    network.mark_output(output)
    config = bare.builder().create_builder_config()
    engine = bare.Engine(bare.builder().build_serialized_network(network, config))
    return engine.run({"x": x})["y"], engine.microseconds({"x": x})
