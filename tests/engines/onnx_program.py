"""Builds an engine from an ONNX graph of our nodes and checks it. test_onnx.py runs this."""

import ctypes
import sys

import numpy as np
import tensorrt as trt
from onnx import TensorProto as T
from onnx import helper as h
from support import memory, reference

ctypes.CDLL(sys.argv[1])
memory.driver()
nodes = [
    h.make_node("TftrtIncrement", ["x"], ["a"], inc=0.25),
    h.make_node("TftrtScatterElements", ["a", "i", "x"], ["b"], axis=-1, reduction="max"),
    h.make_node("TftrtPool2D", ["b"], ["pooled"], ksize=[3, 2], paddings=[1, 0], ceil_mode=1),
    h.make_node(
        "TftrtDynamicStridedSlice",
        ["pooled", "begin", "end", "step"],
        ["cut", "_"],
        axes=[3],
        size=[4],
    ),
    h.make_node(
        "TftrtUnique", ["cut"], ["values", "first", "inverse", "counts", "n"], size=6, sorted=1
    ),
    h.make_node("TftrtNonzero", ["cut"], ["found", "count"], size=50, fill_value=-1),
]
bounds = [h.make_tensor(n, T.INT32, [1], [v]) for n, v in (("begin", -1), ("end", 0), ("step", -2))]
floats, ints = ["pooled", "cut", "values"], ["inverse", "found"]
graph = h.make_graph(
    nodes,
    "plugins",
    [
        h.make_tensor_value_info("x", T.FLOAT, [2, 3, 9, 11]),
        h.make_tensor_value_info("i", T.INT32, [1, 1, 9, 11]),
    ],
    [h.make_tensor_value_info(n, T.FLOAT if n in floats else T.INT32, None) for n in floats + ints],
    bounds,
)
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
parser = trt.OnnxParser(network, logger)
onnx_model = h.make_model(graph, opset_imports=[h.make_opsetid("", 17)])
assert parser.parse(onnx_model.SerializeToString()), parser.get_error(0)
runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine(
    builder.build_serialized_network(network, builder.create_builder_config())
)

rng = np.random.default_rng(0)
x, i = (
    rng.integers(-4, 4, (2, 3, 9, 11)).astype("f"),
    rng.integers(-11, 11, (1, 1, 9, 11), np.int32),
)
pooled = reference.pool2d(
    reference.scatter_elements(x + 0.25, i, x, -1, "max"), [3, 2], None, [1, 0], ceil_mode=True
)
cut = reference.dynamic_strided_slice(pooled, [-1], [0], [-2], [3], [4])
values, _, inverse, _, _ = reference.unique(cut, True, 6)
arrays = {
    "x": x,
    "i": i,
    "pooled": pooled,
    "cut": cut,
    "values": values,
    "inverse": inverse,
    "found": reference.nonzero(cut, 50, -1)[0],
}
buffers = {name: memory.DeviceBuffer(4 * array.size) for name, array in arrays.items()}
buffers["x"].write(x)
buffers["i"].write(i)
context = engine.create_execution_context()
assert context.execute_v2([buffers[name].address for name in engine])
for name in floats + ints:
    actual = buffers[name].read(
        np.float32 if name in floats else np.int32, engine.get_tensor_shape(name)
    )
    np.testing.assert_array_equal(actual, arrays[name], name)
assert "tensorflow" not in sys.modules
print("same answers")
