"""In FP16, the dense layers of a small graph network or recurrent network are plugins."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import graph_models, models
from support.lowering import assert_close, check, onnx_ops

import tftrt_ops
from tftrt_ops.compiler.emitting.examples import floats, indices, weight
from tftrt_ops.model.settings import Settings

OP = "TftrtDense"
HALF = Settings(precision="FP16", minimum_segment_size=1)


def weights(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32) / shape[0]


def passed(x, edges):
    messages = tf.nn.relu(tf.gather(x, edges[:, 0]) + tf.gather(x * x, edges[:, 1]))
    return tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x)[0])


def planned_after_messages(function, settings=HALF):
    inputs = floats("n", 4), indices("e", 2, high=1), weight(4, 300), weight(300)
    options = {"settings": settings, "lengths": (2, 7)}
    return check(lambda x, e, *w: function(passed(x, e), x, *w), *inputs, **options)


def counts_of(planned):
    plugins = [plugin.op for group in planned.groups for plugin in group.plugins.values()]
    return collections.Counter([*onnx_ops(planned), *plugins])


def read_twice(m, x, w, b):
    y = m @ w
    return tf.nn.relu(y + b) * y


_GONE = dict.fromkeys(["MatMul", "Add", "Relu", "LeakyRelu", "Concat"], 0)
_KEPT = {OP: 0, "MatMul": 2}
# Each function of the summed messages, the nodes and two variables, and how many of some ops stay.
CASES = {
    "plain": (lambda m, x, w, b: m @ w, {**_GONE, OP: 1}),
    "whole": (lambda m, x, w, b: tf.nn.leaky_relu(b + m @ w, 0.3), {**_GONE, OP: 1}),
    "two": (lambda m, x, w, b: tf.nn.relu(m @ w) @ weights(300, 2), {**_GONE, OP: 2}),
    "joined": (lambda m, x, w, b: tf.concat([x, m], -1) @ weights(8, 3), {**_GONE, OP: 1}),
    "three_joined": (lambda m, x, w, b: tf.concat([x, m, x], 1) @ weights(12, 3), {"Concat": 1}),
    "stacked": (lambda m, x, w, b: tf.concat([x, m], 0) @ w, {OP: 1, "Concat": 1}),
    "of_rank_3": (lambda m, x, w, b: tf.stack([x, m], 1) @ w + b, {OP: 1, "Add": 0}),
    "biased_twice": (lambda m, x, w, b: m @ w + b + b, {OP: 1, "Add": 1}),
    "biased_after_relu": (lambda m, x, w, b: tf.nn.relu(m @ w) + b, {OP: 1, "Add": 1}),
    "biased_by_data": (lambda m, x, w, b: m @ weights(4, 4) + x[0], {OP: 1, "Add": 0}),
    "residual": (lambda m, x, w, b: tf.nn.relu(m @ weights(4, 4) + x), {"Add": 1, "Relu": 1}),
    "activated_twice": (lambda m, x, w, b: tf.nn.relu(tf.nn.leaky_relu(m @ w, -1)), {"Relu": 1}),
    "read_twice": (read_twice, {OP: 1, "Add": 1, "Relu": 1}),
    "beside_a_wide_layer": (lambda m, x, w, b: m @ w @ weights(300, 500), _KEPT),
    "beside_attention": (lambda m, x, w, b: (m @ tf.transpose(x)) @ tf.nn.relu(m), _KEPT),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_fused_answers_as_before(name):
    function, expected = CASES[name]
    counts = counts_of(planned_after_messages(function))
    assert {op: counts[op] for op in expected} == expected, counts


@pytest.mark.parametrize("options", [{}, {"precision": "FP16", "rewrite_stock_ops": False}])
def test_otherwise_the_layer_is_tensorrts(options):
    assert OP not in counts_of(planned_after_messages(CASES["plain"][0], Settings(**options)))


def test_a_network_of_dense_layers_alone_is_tensorrts():
    planned = check(lambda x, w: tf.nn.relu(x @ w), floats("n", 4), weight(4, 3), settings=HALF)
    assert counts_of(planned)["MatMul"] == 1


def test_rows_may_be_padded():
    def layer(x, edges, w):
        m = passed(x, edges)
        return tf.nn.relu(m[tf.reduce_sum(x, 1) > 0] @ w)

    inputs = floats("n", 4), indices("e", 2, high=1), weight(4, 3)
    assert counts_of(check(layer, *inputs, settings=HALF, lengths=(2, 7)))[OP] == 1


def graph_network(x, edges, strengths):
    for width in (24, 300):
        messages = tf.concat([tf.gather(x, edges[:, i]) for i in (0, 1)], 1)
        messages = tf.nn.relu(messages @ weights(2 * x.shape[1], 16) + weights(16))
        x = tf.concat([x, tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x)[0])], 1)
        x = tf.nn.relu(x @ weights(x.shape[1], width))
    return {"y": x @ weights(300, 300)}


@pytest.mark.tensorrt
def test_many_rows_are_tensorrts(tmp_path):
    plain = models.save(tmp_path / "a", graph_network, **graph_models.NETWORK_SPECS)
    for nodes, expected in [(100, True), (12000, False)]:
        samples = [graph_models.graph(2, 1), graph_models.graph(nodes, 3 * nodes)]
        report = tftrt_ops.convert(
            plain, tmp_path / str(nodes), samples, "FP16", optimization_level=0
        )
        assert any(node.op == OP for node in report.plugins) == expected


def assert_runs_as_plugins(plain, samples, count, function):
    out = plain.with_name("converted")
    report = tftrt_ops.convert(plain, out, samples[:2], "FP16", require_full=True)
    assert [node.op for node in report.plugins].count(OP) == count
    model, before = tftrt_ops.load(out), tftrt_ops.plugin_runs()[OP]
    with models.in_engines():
        found = model(**samples[2])["y"]
    assert tftrt_ops.plugin_runs()[OP] - before == count * models.ON_GPU
    expected = function(**tf.nest.map_structure(tf.constant, samples[2]))["y"]
    assert_close(found.numpy(), expected.numpy(), 1e-2)


@pytest.mark.tensorrt
def test_a_graph_network_runs_its_layers_as_plugins(tmp_path):
    plain = models.save(tmp_path / "a", graph_network, **graph_models.NETWORK_SPECS)
    samples = [graph_models.graph(*size) for size in [(2, 1), (300, 2000), (77, 500)]]
    assert_runs_as_plugins(plain, samples, 7, graph_network)


@pytest.mark.tensorrt
def test_a_recurrent_network_runs_its_layers_as_plugins(tmp_path):
    layers = keras.layers.Input([None, 3]), keras.layers.GRU(40), keras.layers.Dense(2)
    network, module = keras.Sequential(layers), tf.Module()
    module.variables_used = [variable.value for variable in network.variables]
    serve = tf.function(lambda x: {"y": network(x)}, [tf.TensorSpec([None, None, 3], name="x")])
    tf.saved_model.save(module, str(tmp_path / "a"), serve)
    samples = [{"x": weights(*size, 3)} for size in [(1, 1), (6, 20), (2, 13)]]
    assert_runs_as_plugins(tmp_path / "a", samples, 2, serve)
