"""Models that change as they are called: written variables, tables, seeds and generators."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import models, whole_models
from support.models import KEY
from support.whole_models import LOADERS, SAMPLES, WEIGHTS, convert, network, rows, traced

import tftrt_ops

v1 = tf.compat.v1
X = {"x": [[None, 4]]}


def save_counting(path):
    """The second engine needs a value that the first one's result is written to."""
    module = whole_models.Network()
    module.shift = tf.Variable(tf.zeros([4]))

    def serve(x):
        before = network(x + module.shift, module.weights, module.bias)
        module.shift.assign_add(tf.reduce_mean(before[:, :4], 0))
        return {"before": before, "after": network(x - module.shift, module.weights, module.bias)}

    tf.saved_model.save(module, str(path), traced(serve, **X))
    return {"ReadVariableOp", "AssignAddVariableOp"}


def save_generator(path):
    module = whole_models.Network()
    module.generator = tf.random.Generator.from_seed(7)

    def serve(x):
        noisy = x + module.generator.normal([4])
        return {"y": network(noisy, module.weights, module.bias)}

    tf.saved_model.save(module, str(path), traced(serve, **X))
    return {"RngReadAndSkip", "StatelessRandomNormalV2", "StridedSlice", "Bitcast"}


class Sampling(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(3)

    def call(self, x):
        return x + keras.random.normal(keras.ops.shape(x), seed=self.seeds)


def save_keras_seeds(path):
    dense = [keras.layers.Dense(n, "tanh") for n in (8, 3)]
    model = keras.Sequential([keras.Input([4], name="x"), dense[0], Sampling(), dense[1]])
    model.export(str(path), verbose=False)


def save_mutable_table(path):
    module = whole_models.Network()
    module.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)

    def serve(x):
        y = network(x + module.seen.lookup(tf.constant("last")), module.weights, module.bias)
        module.seen.insert(tf.constant("last"), tf.reduce_max(y))
        return {"y": y}

    tf.saved_model.save(module, str(path), traced(serve, **X))
    return {"LookupTableFindV2", "LookupTableInsertV2"}


def save_written_in_a_loop(path):
    """One variable is written in a branch in the loop, and another only read there."""
    module = tf.Module()
    module.square, module.total = tf.Variable(WEIGHTS[:, :4]), tf.Variable(0.0)

    def step(i, x):
        def work():
            module.total.assign_add(0.125)
            return tf.tanh(tf.nn.relu(x @ module.square) + module.total)

        return i + 1, tf.cond(i % 2 == 0, work, lambda: x)

    serve = lambda x: {"y": tf.while_loop(lambda i, _: i < 3, step, [0, x])[1]}  # noqa: E731
    tf.saved_model.save(module, str(path), traced(serve, **X))


def save_reference_variable(path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        weights, calls = (v1.Variable(value, use_resource=False) for value in (WEIGHTS, 0.0))
        y = network(x + calls.assign_add(0.25), weights)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(path), {"x": x}, {"y": y})
    return {"VariableV2", "AssignAdd", "AddV2"}


@pytest.mark.parametrize(
    "save",
    [
        save_counting,
        save_generator,
        save_keras_seeds,
        save_mutable_table,
        save_written_in_a_loop,
        save_reference_variable,
    ],
)
def test_state_moves_on_from_where_it_was_stored(tmp_path, save):
    own_ops = save(tmp_path / "a")
    report = convert(tmp_path / "a", tmp_path / "b")
    outside = {node.op for node in report.outside}
    assert report.engines and "MatMul" not in outside and outside <= (own_ops or outside)
    assert report.max_difference is not None and not report.unchecked
    assert "Both models ran from the stored state" in str(report)

    calls = [rows(5, seed=1)] * 3  # The later ones take `load`'s short way.
    original = whole_models.in_python(tmp_path / "a")
    expected = [original(x=x) for x in calls]
    assert not np.allclose(*(tf.nest.flatten(outputs)[0] for outputs in expected[:2]), atol=0.02)
    for loader in LOADERS.values():
        converted = loader(tmp_path / "b")
        for x, wanted in zip(calls, expected, strict=True):
            with models.in_engines():
                found = converted(x=x)
            for name in wanted:
                np.testing.assert_allclose(found[name], wanted[name], atol=5e-3)


def test_a_signature_sees_what_another_one_writes(tmp_path):
    module = whole_models.Network()
    store = traced(lambda bias: {"bias": module.bias.assign(bias)}, bias=[[600]])
    tf.saved_model.save(module, str(tmp_path / "a"), {KEY: module.serve, "store": store})
    report = convert(tmp_path / "a", tmp_path / "b")
    assert [node.op for node in report.signatures[KEY].outside] == ["ReadVariableOp"]
    assert tftrt_ops.verify(tmp_path / "a", tmp_path / "b", SAMPLES).passed

    model, bias = tftrt_ops.load(tmp_path / "b"), np.full(600, 0.5, np.float32)
    for _ in range(3):
        whole_models.assert_engine_answers(model)
    model.signatures["store"](bias=bias)
    whole_models.assert_engine_answers(model, expected=lambda x: network(x, bias=bias))


def test_a_wrong_step_of_state_is_not_taken_for_randomness(tmp_path):
    for name, step in (("a", 1.0), ("other", 2.0)):
        module = tf.Module()
        module.calls = tf.Variable(0.0)
        serve = lambda x, m=module, n=step: {"y": network(x + m.calls.assign_add(n))}  # noqa: E731
        tf.saved_model.save(module, str(tmp_path / name), traced(serve, **X))
    convert(tmp_path / "a", tmp_path / "b")
    [failure] = tftrt_ops.verify(tmp_path / "other", tmp_path / "b", SAMPLES).failures
    assert failure.startswith("Output y of serving_default differs")
