"""Keras's recurrent layers, from a SavedModel to one engine."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import models, whole_models
from support.whole_models import convert

import tftrt_ops
from tftrt_ops.compiler.planning import reference

L = keras.layers


def sample(rows, steps, padded_right):
    rng = np.random.default_rng([rows, steps])
    ids = rng.integers(padded_right, 4, (rows, steps), np.int32)
    if padded_right:
        ids *= np.arange(steps) < rng.integers(1, steps + 1, (rows, 1))
    return {"ids": ids, "state": rng.standard_normal((rows, 5), np.float32)}


def as_plugins(x, state, **options):
    return [
        L.Bidirectional(L.LSTM(5, return_sequences=True, **options))(x),
        *L.LSTM(5, return_state=True, **options)(x, initial_state=[state, -state]),
        *L.GRU(5, return_sequences=True, return_state=True, **options)(x, initial_state=state),
        L.GRU(3, go_backwards=True, dropout=0.2, recurrent_dropout=0.2, **options)(x),
        L.SimpleRNN(3, "relu", use_bias=False, return_sequences=True)(x),
    ]


def as_loops(x, state):
    return [
        L.GRU(5, reset_after=False, return_sequences=True)(x, initial_state=state),
        L.RNN([L.LSTMCell(3, recurrent_activation="hard_sigmoid"), L.GRUCell(2)])(x),
    ]


# The layers, their number of plugins, and whether cuDNN would take them, which limits their masks.
KINDS = {
    "default": (as_plugins, 6, True),
    "without_cudnn": (lambda *xs: as_plugins(*xs, use_cudnn=False), 6, False),
    "other_cells": (as_loops, 0, False),
}


def save(path, layers):
    keras.utils.set_random_seed(0)
    inputs = keras.Input([None], dtype="int32", name="ids"), keras.Input([5], name="state")
    network = keras.Model(inputs, layers(L.Embedding(4, 3, mask_zero=True)(inputs[0]), inputs[1]))
    for weight in network.trainable_weights:
        weight.assign(keras.random.uniform(weight.shape, -0.7, 0.7))
    module = tf.Module()
    module.variables_used = [variable.value for variable in network.variables]
    serve = whole_models.traced(
        lambda ids, state: {f"y{i}": y for i, y in enumerate(network((ids, state)))},
        ids=[[None, None], tf.int32],
        state=[[None, 5]],
    )
    tf.saved_model.save(module, str(path), serve)
    return lambda inputs: serve(**{name: tf.constant(x) for name, x in inputs.items()})


@pytest.fixture(scope="module", params=KINDS)
def converted(request, tmp_path_factory):
    folder, (layers, plugins, padded) = tmp_path_factory.mktemp("rnn"), KINDS[request.param]
    original = save(folder / "original", layers)
    samples = [sample(1, 1, padded), sample(6, 9, padded)]
    report = convert(folder / "original", folder / "converted", samples, require_full=True)
    assert len(report.plugins) == plugins
    return folder, original, padded


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=5e-3, err_msg=name)


def test_the_layers_run_in_one_engine(converted):
    folder, original, padded = converted
    model = tftrt_ops.load(folder / "converted")
    for rows, steps in [(3, 7), (5, 2), *[(4, 8)] * 5]:  # The last shape is replayed.
        inputs = sample(rows, steps, padded)
        with whole_models.engine_calls(1):
            found = model(**inputs)
        assert_same(found, original(inputs))


def test_a_longer_sequence_falls_back(converted):
    folder, original, padded = converted
    inputs = sample(2, 30, padded)
    assert_same(whole_models.in_python(folder / "converted")(**inputs), original(inputs))


def test_the_layers_are_exported_as_standard_ops(converted):
    folder, original, padded = converted
    tftrt_ops.export_onnx(folder / "original", folder / "model.onnx", plugins=False)
    model, inputs = onnx.load(folder / "model.onnx"), sample(3, 7, padded)
    onnx.checker.check_model(model, full_check=True)
    names = [output.name for output in model.graph.output]
    found = dict(zip(names, reference.session(model).run(names, inputs), strict=True))
    assert_same(found, original(inputs))


def test_a_seed_that_is_drawn_from_still_advances(tmp_path):
    module, dropout = tf.Module(), L.Dropout(0.5)
    module.seed = dropout.seed_generator.state.value
    serve = whole_models.traced(
        lambda x: {"y": dropout(whole_models.network(x), training=True)}, x=[[None, 4]]
    )
    tf.saved_model.save(module, str(tmp_path / "original"), serve)
    convert(tmp_path / "original", tmp_path / "converted")
    model, x = tftrt_ops.load(tmp_path / "converted"), whole_models.rows(3)
    with models.in_engines():
        assert not np.array_equal(model(x=x)["y"], model(x=x)["y"])
