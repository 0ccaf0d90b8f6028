"""Models that hold a `cuda_op`: converting, storing and loading them."""

import json

import numpy as np
import onnx
import pytest
from examples import cuda_ops as examples
from support import c_host, cuda_ops, golden, models

import tftrt_ops
from tftrt_ops.testing import check_op

X = np.float32([[1, -2, 4], [8, 0, -4]])
IDS = np.int32([[0, 2, 2, 7], [1, 1, 1, 1]])
Y = (1.25 * X - 3) * (0.25 * X * X) + [[0.5, 0, 1], [0, 2, 0]]
SAMPLES = [{"x": X[:1], "ids": IDS[:1, :1]}, {"x": X, "ids": IDS}]

# It has neither the definitions nor a compiler.
ELSEWHERE = """
import json, sys
import numpy as np, tensorflow as tf, tftrt_ops
from tftrt_ops.ops.cuda import nvrtc
nvrtc.compile_to_ptx = None
x, ids = tf.constant(json.loads(sys.argv[3])), tf.constant(json.loads(sys.argv[4]))
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.saved_model.load(sys.argv[1]).signatures["serving_default"](x=x, ids=ids)["y"]
converted = tftrt_ops.load(sys.argv[2])(x=x, ids=ids)["y"]
print(json.dumps([t.numpy().tolist() for t in (y, tape.gradient(y, x), converted)]))
"""


@pytest.fixture(scope="module")
def converted(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda_op") / "converted"
    report = tftrt_ops.convert(golden.CUDA_OP, folder, SAMPLES)
    assert not report.outside and len(report.engines) == 1, report
    assert models.ops_of(report.plugins) == ["TftrtCudaOp"] * 3
    return folder


@pytest.mark.backends("direct", "tftrt")
def test_a_stored_model_needs_no_definition(converted):
    done = models.python(ELSEWHERE, golden.CUDA_OP, converted, X.tolist(), IDS.tolist())
    y, gradient, from_converted = json.loads(done.stdout)
    np.testing.assert_allclose([y, from_converted], [Y, Y])
    np.testing.assert_allclose(gradient, 0.9375 * X * X - 1.5 * X)


@pytest.mark.backends("direct")
def test_the_c_host_serves_it(converted, tmp_path):
    reply = c_host.answer(c_host.build(tmp_path)(converted, c_host.as_arguments(SAMPLES[1])))
    np.testing.assert_allclose(reply["outputs"]["y"]["values"], Y.ravel())
    assert reply["plugin_runs"]["TftrtCudaOp"] == 3 * models.ON_GPU


def test_the_stored_model_is_what_the_definitions_mean():
    np.testing.assert_allclose(cuda_ops.stored_network(X, IDS)["y"], Y)


@pytest.mark.parametrize("name", examples.NETWORKS)
def test_each_example_is_one_engine(name, tmp_path):
    examples.save(name, tmp_path)
    report = tftrt_ops.inspect(tmp_path)
    assert not report.outside and len(report.engines) == 1, report
    assert set(models.ops_of(report.plugins)) == {"TftrtCudaOp"}


def test_an_export_holds_the_plugins_or_names_the_node(tmp_path):
    tftrt_ops.export_onnx(golden.CUDA_OP, tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx").SerializeToString().count(b"cuda_op 1 ") == 3
    with pytest.raises(tftrt_ops.ConversionError, match="TftrtCudaOp"):
        tftrt_ops.export_onnx(golden.CUDA_OP, tmp_path / "plain.onnx", plugins=False)


def test_check_op_takes_it():
    result = check_op(examples.rms_norm, X, X[0], epsilon=0.5)
    assert result.in_segment
    assert list(result.ran) == ["cpu", *["gpu", "plugin", "reloaded"] * models.ON_GPU]
