"""The stock converter in both modes, reduced precision, and layouts."""

import collections
import json
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from support import models
from tensorflow.python.framework import config

import tftrt_ops
from tftrt_ops.runtime import evidence

pytestmark = [pytest.mark.gpu, pytest.mark.backends("direct", "tftrt")]

SERVE = """
import json, os, sys
os.environ["TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION"] = "0"
import numpy as np, tensorflow as tf, tftrt_ops
model = tf.saved_model.load(sys.argv[1])
y = model.signatures["serving_default"](x=tf.constant(np.load(sys.argv[2])))["y"]
np.save(sys.argv[2], y)
print(json.dumps(tftrt_ops.plugin_runs()))
del model
"""


def per_image(x):
    y = tftrt_ops.pool2d(tftrt_ops.increment(tf.nn.relu(x), 0.5), 3, 2, 1)
    y = tftrt_ops.pool2d(y, [3, 4], adaptive=True, pooling_type="avg", data_format="NHWC")
    y = tftrt_ops.dynamic_strided_slice(y, [3], [0], [-1], axes=[2])
    return {
        "y": tftrt_ops.scatter_elements(y, np.array([2, 2, -3]).reshape(1, 3, 1, 1), y, 1, "max")
    }


@pytest.mark.backends("tftrt")
@pytest.mark.parametrize("dynamic", [False, True], ids=["implicit", "dynamic"])
def test_stock_converter_then_a_new_process(tmp_path, dynamic):
    from tensorflow.python.compiler.tensorrt import trt_convert

    original = models.save(tmp_path / "a", per_image, x=[None, 6, 13, 12])
    x = np.random.default_rng(0).standard_normal((8, 6, 13, 12), np.float32)
    # The stock constructor insists on 8.6.1, and PyPI has 8.6.0.
    with mock.patch.object(trt_convert, "_check_trt_version_compatibility"):
        converter = trt_convert.TrtGraphConverterV2(str(original), use_dynamic_shape=dynamic)
    converter.convert()
    converter.build(lambda: [{"x": x}, {"x": x[:1]}])
    converter.save(str(tmp_path / "b"))

    np.save(tmp_path / "x.npy", x[:5])
    runs = json.loads(models.python(SERVE, tmp_path / "b", tmp_path / "x.npy").stdout)
    wanted = {
        "TftrtIncrement": 1,
        "TftrtPool2D": 2,
        "TftrtDynamicStridedSlice": 1,
        "TftrtScatterElements": 1,
    }
    assert +collections.Counter(runs) == wanted
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), per_image(tf.constant(x[:5]))["y"])

    others = tftrt_ops.recordings()  # Of models that are not collected yet.
    fast = tftrt_ops.load(tmp_path / "b", fast_calls=True)
    with evidence.engines_must_run():
        answers = [fast(x=x[:5])["y"] for _ in range(10)]
    np.testing.assert_array_equal(answers[-1], np.load(tmp_path / "x.npy"))
    assert [r.replays for r in tftrt_ops.recordings() if r not in others] == [2] * dynamic


@pytest.mark.parametrize(
    ("precision", "dynamic"), [("FP16", True), ("INT8", True), ("FP16", False)]
)
def test_plugins_between_convolutions(backend, tmp_path, precision, dynamic):
    if backend == "direct" and not dynamic:
        pytest.skip("only TF-TRT has an implicit-batch mode")
    rng = np.random.default_rng(0)
    kernel = rng.normal(0, 0.08, (3, 3, 32, 32)).astype(np.float32)

    def convolve(x):
        return tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"))

    def model(x):
        x = convolve(tftrt_ops.increment(convolve(x), -0.5))
        return {"y": convolve(tftrt_ops.pool2d(x, [3, 2], 1, [1, 0], data_format="NHWC"))}

    original = models.save(tmp_path / "a", model, x=[None, 40, 48, 32])
    inputs = [{"x": rng.standard_normal((n, 40, 48, 32), np.float32)} for n in (64, 64, 1)]
    # Calibration clips the rare large values of noise. The error then reaches 0.35.
    tolerance = 0.4 if precision == "INT8" else None
    options = {"strict": True, "tolerance": tolerance, "use_dynamic_shape": dynamic}
    report = tftrt_ops.convert(original, tmp_path / "b", inputs, precision, **options)
    (engine,) = report.engines
    print(report, *engine.layers, sep="\n", file=sys.stderr)
    assert report.signatures[models.KEY].plugin_runs == {"TftrtIncrement": 3, "TftrtPool2D": 3}
    mark = "TRT_PluginV2" if backend == "direct" else "[plugin"
    plugins = [
        i for i, layer in enumerate(engine.layers) if mark in layer and "Reformat" not in layer
    ]
    between = engine.layers[plugins[0] - 1 : plugins[-1] + 2]
    assert not [layer for layer in between if "transpose" in layer.lower()]


@pytest.mark.parametrize("precision", ["FP16", "INT8"])
def test_reduced_precision_keeps_indices_and_counts(tmp_path, precision):
    def model(x):
        found, count = tftrt_ops.nonzero(x, size=70001, return_count=True)
        values, first, inverse, counts = tftrt_ops.unique(x)
        return {
            "last": tf.cast(found, tf.float32)[-1],
            "count": tf.cast(count, tf.float32),
            "values": values,
            "first": first,
            "inverse": inverse,
            "counts": counts,
        }

    x = 1 + np.arange(70001, dtype=np.float32) % 5000 * np.float32(1e-6)
    original = models.save(tmp_path / "a", model, x=[None])
    tftrt_ops.convert(original, tmp_path / "b", [{"x": x}], precision, strict=True)
    with evidence.engines_must_run():
        actual = tftrt_ops.load(tmp_path / "b")(x=x)
    for name in ("values", "first", "inverse", "counts", "count"):
        np.testing.assert_array_equal(actual[name], model(tf.constant(x))[name], name)
    np.testing.assert_array_equal(actual["last"], [70000])


def test_engines_repeat_under_op_determinism(tmp_path):
    rng = np.random.default_rng(0)
    indices = rng.integers(0, 4, (50000, 1), np.int32)

    def model(x):
        return {"y": tftrt_ops.scatter_elements(np.zeros((4, 4), np.float32), indices, x, 0, "add")}

    x = rng.standard_normal((50000, 4), np.float32)
    expected = np.zeros((4, 4), np.float32)
    np.add.at(expected, indices[:, 0], x)
    original = models.save(tmp_path / "a", model, x=[50000, 4])
    tftrt_ops.convert(original, tmp_path / "before", [{"x": x}], strict=True)
    tf.config.experimental.enable_op_determinism()
    try:
        tftrt_ops.convert(original, tmp_path / "after", [{"x": x}], strict=True)
        with evidence.engines_must_run():
            np.testing.assert_array_equal(tftrt_ops.load(tmp_path / "after")(x=x)["y"], expected)
        # This engine has no room for the sort, so it hands the call to TensorFlow.
        np.testing.assert_array_equal(tftrt_ops.load(tmp_path / "before")(x=x)["y"], expected)
    finally:
        config.disable_op_determinism()


def test_gather_after_a_matrix_product_builds(tmp_path):
    """TensorRT 8.6.0 fails to fuse this, and then the gathers must become plugins."""
    rng = np.random.default_rng(0)
    weights, edges = (
        rng.normal(0, 0.2, (32, 32)).astype(np.float32),
        rng.integers(0, 64, (2, 224), np.int32),
    )

    def model(x):
        for _ in range(2):
            around = tftrt_ops.scatter_elements(
                x, edges[1][None, :, None], tf.gather(x, edges[0], axis=1), 1, "mean"
            )
            x = tf.nn.relu(x @ weights + around @ weights.T)
        return {"y": x}

    inputs = [{"x": rng.standard_normal((n, 64, 32), np.float32)} for n in (1, 256)]
    original = models.save(tmp_path / "a", model, x=[None, 64, 32])
    report = tftrt_ops.convert(original, tmp_path / "b", inputs, "FP16", strict=True)
    print(*report.notes, sep="\n")
    assert len(report.engines) == 1 and report.engines_ran
