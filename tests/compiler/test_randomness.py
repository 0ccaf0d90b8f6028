"""The check of models whose answers do not repeat."""

import numpy as np
import pytest
import tensorflow as tf
from support import models
from support.models import KEY
from support.whole_models import SAMPLES, WEIGHTS, convert, network, rows

import tftrt_ops
from tftrt_ops.compiler import probing
from tftrt_ops.conversion import randomness
from tftrt_ops.conversion.originals import Original
from tftrt_ops.model import stored


def autoencoder(x, seed=None, shift=0.1):
    mean = tf.tanh(x @ WEIGHTS[:, :4] + shift)
    return {"mean": mean, "drawn": network(mean + tf.random.normal(tf.shape(mean), seed=seed))}


def in_a_loop(x):
    def step(i, y):
        return i + 1, tf.tanh(tf.nn.relu(y @ WEIGHTS[:, :4]) + tf.random.uniform(tf.shape(y)))

    return {"drawn": tf.while_loop(lambda i, _: i < 3, step, [0, x])[1]}


def with_integers(x):
    """Its engine has int32 and other tensors, which the node lists apart."""
    picks = tf.random.uniform([3], 0, 4, tf.int32)
    picked = tf.gather(x * 2, picks + 0 * picks, axis=1) + tf.random.normal([3])
    return {"a_count": tf.cast(picked > 0, tf.int32) + picks, "drawn": tf.tanh(picked)}


MODELS = {
    "unseeded": autoencoder,
    "seeded": lambda x: autoencoder(x, seed=5),
    "loop": in_a_loop,
    "integers": with_integers,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_random_model_converts_and_stays_random(tmp_path, kind):
    source = models.save(tmp_path / "a", MODELS[kind], x=[None, 4])
    made = convert(source, tmp_path / "b")
    for report in (made, tftrt_ops.verify(source, tmp_path / "b", SAMPLES)):
        [note] = [note for note in report.notes if "is random" in note]
        assert report.passed and "drawn" in note and "on their own inputs" in note
        assert "mean" not in note
        assert report.engines and report.engines_ran == models.ON_GPU
    assert "MatMul" not in {node.op for node in made.outside}

    model = tftrt_ops.load(tmp_path / "b")
    with models.in_engines():
        draws = [model(x=rows(5, seed=1))["drawn"] for _ in range(3)]
        errors = probing.engine_errors(model.signatures[KEY].function, [{"x": rows(3, seed=1)}])
    assert not np.allclose(draws[1], draws[2], atol=0.01)
    assert errors.keys() == {engine.name for engine in made.engines}
    assert max(errors.values()) < 5e-3


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    convert(models.save(folder / "a", autoencoder, x=[None, 4]), folder / "b")
    return folder


def test_the_outputs_that_repeat_are_still_compared(converted, tmp_path):
    other = models.save(tmp_path / "other", lambda x: autoencoder(x, shift=0.5), x=[None, 4])
    [failure] = tftrt_ops.verify(other, converted / "b", SAMPLES).failures
    assert failure.startswith("Output mean of")


def test_an_engine_that_is_wrong_on_its_own_inputs_fails(converted, monkeypatch):
    """What each fallback answers is shifted on its way to the comparison."""
    real = probing._Probes._record
    monkeypatch.setattr(
        probing._Probes, "_record", lambda self, name, a, *rest: real(self, name, a + 1, *rest)
    )
    report = tftrt_ops.verify(converted / "a", converted / "b", SAMPLES)
    assert len(report.failures) == len(report.engines) > 0
    assert all("differs from its TensorFlow ops" in failure for failure in report.failures)


def test_a_draw_that_comes_up_twice_is_still_random(tmp_path):
    coin = lambda x: {"y": network(x) + tf.round(tf.random.uniform([]))}  # noqa: E731
    convert(models.save(tmp_path / "a", coin, x=[None, 4]), tmp_path / "b")
    original, model = Original(stored.read(tmp_path / "a")), tftrt_ops.load(tmp_path / "b")
    sample = SAMPLES[0]
    dispute = randomness.Dispute(KEY, "y", sample, network(sample["x"]))
    for _ in range(20):
        assert randomness.varying([dispute], original, model, {KEY: [sample]}, 0.01) == {(KEY, "y")}


@pytest.mark.backends("tftrt")
def test_tftrt_points_to_the_default_backend(converted, tmp_path):
    with pytest.raises(tftrt_ops.ConversionError, match=r"random outputs.*default backend"):
        tftrt_ops.convert(converted / "a", tmp_path / "out", SAMPLES)
