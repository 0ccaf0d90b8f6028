"""In FP16, a norm after a convolution and the steps after it are one plugin."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import layers, models
from support.lowering import cases_of, onnx_ops, run_plan

import tftrt_ops
from tftrt_ops.compiler.emitting.network import PLUGIN_OP
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.model.settings import Settings

FIXED = layers.single("n", 4, 5, 3)


def weights(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


NORMS = {
    (width, groups): keras.layers.GroupNormalization(groups)
    for width, groups in [(3, -1), (4, -1), (4, 2), (16, -1), (24, 4)]
}
for (width, _), layer in NORMS.items():
    layer.build([None, None, None, width])


def norm(x, groups=-1):
    layer = NORMS[x.shape[3], groups]
    return layer.stateless_call(list(map(tf.constant, weights(2, x.shape[3]))), [], x)[0]


def reflect(x, mode="REFLECT"):
    return tf.pad(x, [[0, 0], [1, 1], [2, 0], [0, 0]], mode)


def block(x, width=4):
    return norm(tf.nn.conv2d(reflect(x), weights(3, 3, x.shape[3], width), 1, "VALID"))


def residuals(x):
    x = tf.nn.relu(norm(x))
    for _ in range(2):
        x += block(x, x.shape[3])
    return reflect(keras.layers.UpSampling2D((2, 3))(x))


def read_twice(x):
    y = norm(x)
    return tf.nn.relu(y) * y


_GONE = dict.fromkeys(["InstanceNormalization", "Add", "Mul", "Relu", "LeakyRelu", "Pad"], 0)
# Each function, its input if that is not of any size, and how many of some ops it comes to.
CASES = {
    "instance": (lambda x: reflect(tf.nn.relu(norm(x))), None, {**_GONE, PLUGIN_OP: 1}),
    "group": (lambda x: tf.nn.leaky_relu(norm(x, 2)), None, {**_GONE, PLUGIN_OP: 1}),
    "residuals": (residuals, FIXED, {**_GONE, PLUGIN_OP: 3, "Expand": 0}),
    "residuals_of_any_size": (residuals, None, {"InstanceNormalization": 0, "Relu": 0}),
    "added_after_relu": (lambda x: tf.nn.relu(norm(x)) + x, FIXED, {PLUGIN_OP: 1, "Add": 1}),
    "scaled_after_relu": (lambda x: tf.nn.relu(norm(x)) * weights(4), FIXED, {"Mul": 1}),
    "scaled_by_column": (lambda x: norm(x) * weights(5, 1), FIXED, {PLUGIN_OP: 1, "Mul": 1}),
    "broadcast": (lambda x: norm(x) + x[:, :1], FIXED, {PLUGIN_OP: 1, "Add": 1}),
    "tiled": (lambda x: tf.tile(norm(x), [1, 2, 1, 1]), FIXED, {PLUGIN_OP: 1}),
    "folded": (lambda x: tf.reshape(tf.nn.relu(norm(x)), [-1, 10, 2, 4]), FIXED, {"Reshape": 1}),
    "padded_twice": (lambda x: reflect(reflect(norm(x))), FIXED, {PLUGIN_OP: 1, "Pad": 1}),
    "symmetric": (lambda x: reflect(norm(x), "SYMMETRIC"), FIXED, {PLUGIN_OP: 1}),
    "read_twice": (read_twice, FIXED, {PLUGIN_OP: 1, "Relu": 1}),
}


def case_of(name):
    function, x, _ = CASES[name]
    return next(cases_of(layers.between_convolutions(function, x=x), name))


@pytest.mark.parametrize("name", CASES)
def test_what_is_fused_answers_as_before(name):
    case, expected = case_of(name), CASES[name][2]
    planned = plan(case.flat, Settings(precision="FP16"))
    counts = collections.Counter(onnx_ops(planned))
    assert {op: counts[op] for op in expected} == expected, onnx_ops(planned)
    for i, results in enumerate(run_plan(planned, case.samples)):
        case.compare(results, i)


@pytest.mark.parametrize("options", [{}, {"precision": "FP16", "rewrite_stock_ops": False}])
def test_otherwise_the_norm_is_tensorrts(options):
    assert PLUGIN_OP not in onnx_ops(plan(case_of("instance").flat, Settings(**options)))


def test_a_network_runs_its_norms_as_plugins(tmp_path):
    def network(x):
        y = residuals(tf.nn.conv2d(x, weights(3, 3, 3, 16), 1, "SAME"))
        y = norm(tf.nn.conv2d(y, weights(3, 3, 16, 24), 2, "VALID"), 4)
        return {"y": block(tf.nn.leaky_relu(y), 3)}

    original = models.save(tmp_path / "a", network, x=[None, 12, 10, 3])
    samples = [{"x": weights(n, 12, 10, 3)} for n in (1, 5, 3)]
    options = {"optimization_level": 0, "require_full": True}
    report = tftrt_ops.convert(original, tmp_path / "b", samples[:2], "FP16", **options)
    assert [node.op for node in report.plugins] == ["TftrtImageNorm"] * 5
    model, before = tftrt_ops.load(tmp_path / "b"), tftrt_ops.plugin_runs()["TftrtImageNorm"]
    with models.in_engines():
        found = model(**samples[2])["y"]
    assert tftrt_ops.plugin_runs()["TftrtImageNorm"] - before == 5 * models.ON_GPU
    np.testing.assert_allclose(found, network(tf.constant(samples[2]["x"]))["y"], atol=0.03)
