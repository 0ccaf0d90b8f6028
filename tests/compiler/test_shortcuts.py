"""Eager calls of a loaded model, which pass no argument for what only engines read."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from support import models
from support.placement import partitions_of
from tensorflow.python.eager import context

import tftrt_ops


class Deep(tf.Module):
    def __init__(self):
        random = np.random.default_rng(0)
        self.layers = [tf.Variable(random.normal(size=(4, 4)).astype("f") / 2) for _ in range(5)]
        self.divisor = tf.Variable([1.0, 2.0, 3.0, 4.0])

    def network(self, x):
        for weights in self.layers:
            x = tf.tanh(tf.matmul(x, weights))
        return x

    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int32)])
    def plain(self, x, ids):
        return {"y": self.network(x), "a": ids * 2}

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def divided(self, x):
        return {"y": self.network(x) / self.divisor}


DEEP = Deep()


def rows(seed):
    return np.random.default_rng(seed).normal(size=(3, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    tf.saved_model.save(DEEP, folder / "a", {"plain": DEEP.plain, "divided": DEEP.divided})
    inputs = [{"x": rows(0), "ids": [1, 2]}, {"x": rows(0)}]
    tftrt_ops.convert(
        folder / "a",
        folder / "b",
        inputs,
        backend="direct",
        exclude=["RealDiv"],
        optimization_level=0,
    )
    return folder / "b"


def assert_answers(function, seed):
    answer = function(x=tf.constant(rows(seed)), ids=tf.constant([seed, 7]))
    np.testing.assert_allclose(answer["y"], DEEP.network(rows(seed)), atol=1e-2)
    np.testing.assert_array_equal(answer["a"], [2 * seed, 14])


def test_even_a_call_with_a_new_shape_passes_only_its_inputs(converted):
    plain = tftrt_ops.load(converted).signatures["plain"]
    with models.in_engines():
        for seed in range(3, 14):
            assert_answers(plain, seed)
    with tf.device("CPU"):
        inputs = {"x": tf.constant(rows(2)), "ids": tf.constant([1, 2])}
        [ops] = partitions_of(lambda: plain(**inputs))
    assert (ops.count("_Arg"), ops.count("TftrtBoundEngine")) == (2, 1), ops


@pytest.mark.parametrize("x", [np.zeros((3, 4)), np.zeros((3, 5), "f"), np.zeros(3, "f")])
@pytest.mark.filterwarnings("ignore::tftrt_ops.FallbackWarning")
def test_a_tensor_that_the_signature_does_not_take_is_still_refused(converted, x):
    with pytest.raises((TypeError, tf.errors.InvalidArgumentError)):
        tftrt_ops.load(converted).signatures["divided"](x=tf.constant(x))


def test_variables_outside_the_engine_are_still_passed(converted):
    divided = tftrt_ops.load(converted).signatures["divided"]
    with models.in_engines():
        for seed in range(4):
            wanted = DEEP.divided(rows(seed))["y"]
            np.testing.assert_allclose(divided(x=rows(seed))["y"], wanted, atol=1e-2)


def test_the_model_can_still_be_traced_and_saved(converted, tmp_path):
    model = tftrt_ops.load(converted)
    plain = model.signatures["plain"]
    with models.in_engines():
        for function in (plain, plain, plain.function, tf.function(lambda **x: plain(**x))):
            assert_answers(function, 1)
        tf.saved_model.save(model.saved_model, tmp_path, model.saved_model.signatures)
        assert_answers(tf.saved_model.load(tmp_path).signatures["plain"], 2)


def test_unloading_removes_the_function(converted):
    def shortcuts():
        gc.collect()
        return {name for name in context.context().list_function_names() if "shortcut" in name}

    before = shortcuts()
    model = tftrt_ops.load(converted)
    for seed in range(2):
        assert_answers(model.signatures["plain"], seed)
    assert len(shortcuts() - before) == 2
    loaded = weakref.ref(model.saved_model)
    del model
    assert shortcuts() <= before and loaded() is None


@pytest.mark.gpu
def test_one_loads_fast_calls_leave_anothers_alone(tmp_path):
    """With no variables, the two share an engine."""
    original = models.save(tmp_path / "a", lambda x: {"y": tf.tanh(x * 2) + 1}, x=[None, 4])
    tftrt_ops.convert(original, tmp_path / "b", [{"x": rows(0)}], backend="direct")
    fast, slow = (tftrt_ops.load(tmp_path / "b", fast_calls=on) for on in (None, False))
    for model, replays in ((slow, []), (fast, [True])):
        with models.in_engines():
            for seed in range(10):
                model(x=rows(seed))
        found = [r.replays > 0 for r in tftrt_ops.recordings() if r.engine in model.engine_names]
        assert found == replays
