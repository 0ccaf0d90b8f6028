"""Whole models with plugins, on the direct backend. With no GPU their fallbacks answer."""

import importlib.util

import numpy as np
import pytest
import tensorflow as tf
from support import models, stock_models

import tftrt_ops
from tftrt_ops.model import manifest

pytestmark = pytest.mark.tensorrt
DIRECT = {"backend": "direct", "optimization_level": 0}


def test_every_stock_case_matches_tensorflow_in_one_engine(tmp_path):
    computed = {f"computed_{name}": case for name, case in stock_models.COMPUTED_SIZES.items()}
    model = stock_models.Packed({**stock_models.CASES, **computed})
    report, converted = model.convert(tmp_path, **DIRECT)
    model.assert_all_rewritten(report)
    assert len(report.engines) == 1, report
    assert report.plugins == report.signatures[models.KEY].rewritten
    with models.in_engines():
        model.assert_matches(converted, range(10))


def images(x):
    kernel = np.random.default_rng(0).uniform(0, 1 / 36, (3, 3, 8, 8)).astype(np.float32)
    for _ in range(2):
        x = tftrt_ops.increment(tf.nn.conv2d(x, kernel, 1, "SAME"), 0.25)
        x = tftrt_ops.pool2d(x, 2, data_format="NHWC")
    _, count = tftrt_ops.nonzero(x, return_count=True)  # Calibration reads the unused output.
    return {"y": x, "count": count}


@pytest.mark.parametrize("precision", ["FP16", pytest.param("INT8", marks=pytest.mark.gpu)])
def test_plugins_between_convolutions_at_a_lower_precision(tmp_path, precision):
    def sample(seed):
        return {"x": np.random.default_rng(seed).random((4, 8, 8, 8), np.float32)}

    plain = models.save(tmp_path / "plain", images, x=[None, 8, 8, 8])
    report = tftrt_ops.convert(plain, tmp_path / "out", [sample(0), sample(1)], precision, **DIRECT)
    assert len(report.engines) == 1 and len(report.plugins) == 5 and not report.outside, report
    converted = tftrt_ops.load(tmp_path / "out")
    with models.in_engines():
        result = converted(**sample(2))
    assert result["count"] == 4 * 2 * 2 * 8
    np.testing.assert_allclose(result["y"], images(**sample(2))["y"], rtol=0.1)


def test_a_matrix_product_that_a_gather_follows_builds(tmp_path):
    weights = np.random.default_rng(0).random((2, 8, 8), np.float32)

    def network(x, edges):
        for layer in weights:
            messages = tf.gather(tf.nn.relu(x @ layer), edges[:, 0])
            x = tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x)[0])
        return {"y": x}

    def sample(nodes):
        random = np.random.default_rng(nodes)
        edges = random.integers(0, nodes, (4 * nodes, 2))
        return {"x": random.random((nodes, 8), np.float32), "edges": edges}

    plain = models.save(tmp_path / "plain", network, x=[None, 8], edges=([None, 2], tf.int64))
    report = tftrt_ops.convert(plain, tmp_path / "out", [sample(10), sample(1000)], **DIRECT)
    assert len(report.engines) == 1 and not report.outside, report
    converted = tftrt_ops.load(tmp_path / "out")
    with models.in_engines():
        result = converted(**sample(77))
    np.testing.assert_allclose(result["y"], network(**sample(77))["y"], rtol=1e-2)


RELOAD = """
import sys
import numpy as np
import tftrt_ops
from tftrt_ops.ops import mappings
from tftrt_ops.runtime import evidence

model = tftrt_ops.load(sys.argv[1], rebuild=False, strict=True)
assert list(mappings.registered()) == ["TensorScatterAdd"]
with evidence.engines_must_run():
    ys = [model(x=np.ones((5, 2), np.float32))["y"].numpy() for _ in range(10)]
assert all(y[:, 0].tolist() == [2, 2, 2, 3, 2] for y in ys), ys
assert tftrt_ops.plugin_runs()["TftrtScatterNd"] == 10
assert not any(recording.replays for recording in tftrt_ops.recordings())
"""


def test_a_mapped_plugin_runs_after_a_reload_and_is_not_replayed(tmp_path):
    def model(x):
        return {"y": tf.tensor_scatter_nd_add(x * 2, [[3]], tf.ones([1, 2]))}

    plain = models.save(tmp_path / "plain", model, x=[None, 2])
    fields = {"reduction": b"add", "_implicit_batch": None}
    tftrt_ops.register_plugin("TensorScatterAdd", "TftrtScatterNd", fields=fields)
    try:
        samples = [{"x": np.ones((n, 2), np.float32)} for n in (4, 8)]
        report = tftrt_ops.convert(plain, tmp_path / "out", samples, **DIRECT)
    finally:
        tftrt_ops.unregister_plugin("TensorScatterAdd")
    assert [node.op for node in report.plugins] == ["TensorScatterAdd"]
    assert not report.signatures[models.KEY].rewritten
    assert [m.op for m in manifest.read(tmp_path / "out").mappings] == ["TensorScatterAdd"]
    if models.ON_GPU:
        models.python(RELOAD, tmp_path / "out")


PARSE = """
import ctypes, sys
import tensorrt as trt

ctypes.CDLL(sys.argv[1])
logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[2]), parser.get_error(0)
assert sum(layer.type == trt.LayerType.PLUGIN_V2 for layer in network) == 3
config = builder.create_builder_config()
config.builder_optimization_level = 0
assert builder.build_serialized_network(network, config)
assert "tensorflow" not in sys.modules
"""


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("tensorrt"), reason="needs TensorRT's bindings")
def test_tensorrt_builds_an_export_with_the_plugin_library_alone(tmp_path):
    def model(x):
        y = models.sandwich(x)["y"]
        return {"found": tftrt_ops.nonzero(y > 1, size=4), "where": tf.where(y > 2)}

    tftrt_ops.export_onnx(models.save(tmp_path / "plain", model, x=[3, 4]), tmp_path / "a.onnx")
    models.python(PARSE, tftrt_ops.plugin_library_path(), tmp_path / "a.onnx")
