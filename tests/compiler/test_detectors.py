"""Whole detectors on the direct backend. With no GPU their fallbacks answer."""

import dataclasses
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import lowering, models
from support.models import KEY

import tftrt_ops
from tftrt_ops.compiler import guiding, probing
from tftrt_ops.compiler.emitting.examples import Example, floats
from tftrt_ops.compiler.emitting.network import FLOAT32_MARK
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.compiler.planning.reference import Reference
from tftrt_ops.model import compare

pytestmark = pytest.mark.tensorrt
DIRECT = {"backend": "direct", "optimization_level": 0}
HEAD = np.random.default_rng(0).normal(0, 0.5, (7, 7)).astype(np.float32)


def every_form(boxes, scores, image, limit, overlap):
    """Its inputs reach the plugins unrounded, so every precision must choose as TensorFlow does."""
    best, first = tf.reduce_max(scores, -1), boxes[0]
    proposed = tf.gather(first, tf.image.non_max_suppression(first, best[0], limit, overlap, 0.3))
    _, lowered = tf.image.non_max_suppression_with_scores(first, best[0], 20, 0.5, 0.3, 0.5)
    padded = tf.image.non_max_suppression_padded(boxes, best, 25, 0.3, 0.3, True)
    combined = tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 9, 20, overlap, 0.3)
    at = tf.zeros(tf.shape(proposed)[:1], tf.int32)
    return {
        "proposed": proposed,
        "crops": tf.image.crop_and_resize(image, proposed, at, [3, 5], extrapolation_value=-1),
        "lowered": lowered,
        "padded": padded[0],
        "padded_count": padded[1],
        **combined._asdict(),
    }


def on_a_grid(batch, count, limit, seed, top=8):
    rng = np.random.default_rng(seed)
    return {
        "boxes": np.float32(rng.integers(-1, 10, [batch, count, 4]) / 8),
        "scores": np.float32(rng.integers(0, top + 1, [batch, count, 3]) / 8),
        "image": np.float32(rng.integers(0, 9, [1, 9, 9, 4])),
        "limit": np.int32(limit),
        "overlap": np.float32(0.5 if seed % 2 else 0.25),
    }


@pytest.mark.parametrize("precision", ["FP32", pytest.param("FP16", marks=pytest.mark.gpu)])
def test_every_form_is_one_engine_with_tensorflows_ties(tmp_path, precision):
    specs = {"boxes": [None, None, 4], "scores": [None, None, 3], "image": [1, 9, 9, 4]}
    source = models.save(tmp_path / "a", every_form, **specs, limit=([], tf.int32), overlap=[])
    samples = [on_a_grid(1, 1, 5, 0), on_a_grid(3, 1500, 40, 1)]
    report = tftrt_ops.convert(
        source, tmp_path / "b", samples, precision, require_full=True, **DIRECT
    )
    assert not any("near ties" in note for note in report.notes)
    model, original = tftrt_ops.load(tmp_path / "b"), tf.saved_model.load(str(source))
    # The same shapes come again with other data, for a replay. The last keeps nothing.
    for seed, (limit, top) in enumerate([(30, 8), (3, 8), (2000, 8), (0, 8), (9, 2)], start=2):
        sample = tf.nest.map_structure(tf.constant, on_a_grid(2, 300, limit, seed, top))
        with models.in_engines():
            actual = model(**sample)
        for name, expected in original.signatures[KEY](**sample).items():
            tolerance = 2e-3 if precision == "FP16" and name in ("crops", "lowered") else 1e-6
            np.testing.assert_allclose(actual[name], expected, tolerance, err_msg=f"{name} {seed}")
    assert actual["proposed"].shape == (0, 4) and not np.any(actual["valid_detections"])


@pytest.mark.gpu
def test_fp16_does_not_round_thresholds(tmp_path):
    """In float16 the first score would not pass, and the overlap of 0.7001 would not suppress."""

    def keep(boxes, scores):
        kept, count = tf.image.non_max_suppression_padded(boxes, scores, 3, 0.7, 0.7, True)
        return {"kept": kept, "count": count}

    source = models.save(tmp_path / "a", keep, boxes=[3, 4], scores=[3])
    sample = {
        "boxes": np.float32([[5, 5, 6, 6], [0, 0, 1, 1], [0, 0, 1, 0.7001]]),
        "scores": np.float32([0.7001, 0.9, 0.8]),
    }
    tftrt_ops.convert(source, tmp_path / "b", [sample], "FP16", **DIRECT)
    with models.in_engines():
        found = tftrt_ops.load(tmp_path / "b")(**sample)
    assert (found["kept"].numpy().tolist(), found["count"]) == ([1, 0, 0], 2)


def untrained(x, shift=0.0):
    """Like a detector with random weights, it gives every box nearly the same score."""
    y = tf.tanh(x @ HEAD)
    boxes = tf.concat([y[..., :2], y[..., :2] + 0.3], -1) + 1 + shift
    scores = tf.sigmoid(y[..., 4:] * 1e-4)
    kept, count = tf.image.non_max_suppression_padded(
        boxes, tf.reduce_max(scores, -1), 10, pad_to_max_output_size=True
    )
    return {
        "boxes": tf.gather(boxes, kept, batch_dims=1),
        "classes": tf.argmax(tf.gather(scores, kept, batch_dims=1), -1),
        "count": count,
    }


def features(batch, seed):
    return {"x": tf.random.stateless_normal([batch, 200, 7], [seed, 0])}


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tied")
    source = models.save(folder / "a", untrained, x=[None, 200, 7])
    samples = [features(1, 0), features(4, 1)]
    return folder, tftrt_ops.convert(source, folder / "b", samples, "FP16", **DIRECT)


def test_a_detector_full_of_near_ties_converts(tied):
    folder, report = tied
    assert report.passed and len(report.engines) == 1 and not report.outside
    assert models.ON_GPU or not any("near ties" in note for note in report.notes)
    model = tftrt_ops.load(folder / "b")
    with models.in_engines():
        errors = probing.engine_errors(model.signatures[KEY].function, [features(3, 2)])
    assert len(errors) == 1 and max(errors.values()) < 5e-3


def two_stages(x):
    y = tf.tanh(x[0] @ HEAD)
    boxes = tf.concat([y[:, :2] * 0.3 + 0.35, y[:, :2] * 0.3 + 0.65], -1)
    scores, best = tf.math.top_k(y[:, 4], 64)
    boxes, scores = (tf.boolean_mask(t, scores > 0.7) for t in (tf.gather(boxes, best), scores))
    proposed = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 16, 0.7))
    at = tf.zeros(tf.shape(proposed)[:1], tf.int32)
    crops = tf.image.crop_and_resize(tf.reshape(x, [-1, 10, 20, 7]), proposed, at, [3, 3])
    classes = tf.nn.softmax(tf.reduce_mean(crops, [1, 2]) @ HEAD)
    found = tf.image.combined_non_max_suppression(proposed[None, :, None], classes[None], 4, 12)
    return found._asdict()


def test_a_detector_of_two_stages_is_one_engine(tmp_path):
    source = models.save(tmp_path / "a", two_stages, x=[None, 200, 7])
    samples = [features(1, 0), features(2, 1)]
    tftrt_ops.convert(source, tmp_path / "b", samples, "FP16", require_full=True, **DIRECT)
    report = tftrt_ops.verify(source, tmp_path / "b", [features(2, seed) for seed in range(2, 8)])
    assert report.passed and report.engines_ran == models.ON_GPU, report


@pytest.mark.skipif(models.ON_GPU, reason="on a GPU its near ties are reordered as well")
def test_near_ties_do_not_excuse_another_original(tied, tmp_path):
    other = models.save(tmp_path / "other", lambda x: untrained(x, 1.0), x=[None, 200, 7])
    [failure] = tftrt_ops.verify(other, tied[0] / "b", [features(3, 2)]).failures
    assert failure.startswith("Output boxes of")


def test_guided_ops_forgive_other_choices_and_nothing_else():
    case = next(lowering.cases_of(Example(untrained, floats(2, 200, 7, low=-1, high=1))))
    planned = plan(case.flat, lowering.EVERYTHING)
    [group], inputs = planned.groups, case.samples[0]
    rounded = Reference(group, {})([inputs[0] + np.float32(np.sin(inputs[0] * 999) * 0.003)])

    def errors(outputs):
        expected = guiding.answers(group, planned.flat, inputs, outputs)
        return [error for _, error in map(compare.difference, expected, outputs)]

    exact = Reference(group, {})(inputs)
    assert max(error for _, error in map(compare.difference, exact, rounded)) > 0.1
    assert max(errors(rounded)) < 0.02
    for wrong in range(len(rounded)):
        assert errors([y + (i == wrong) for i, y in enumerate(rounded)])[wrong] > 0.1


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
def test_what_an_fp16_engine_ranks_or_compares_is_copied_and_never_rounded(precision):
    def kept(x):
        scores, best = tf.math.top_k(tf.abs(x[:, 4]), 2)
        return tf.boolean_mask(best, scores > 0.7)

    case = next(lowering.cases_of(Example(kept, floats(3, 5, dtypes=[tf.float32]))))
    planned = plan(case.flat, dataclasses.replace(lowering.EVERYTHING, precision=precision))
    [group], rounds = planned.groups, precision == "FP16"
    exact = [node for node in group.model.graph.node if FLOAT32_MARK in node.name]
    assert ({"TopK", "Greater"} <= {node.op_type for node in exact}) == rounds
    assert [plugin.op for plugin in group.plugins.values()].count("TftrtCast") == 2 * rounds
    assert [node.op for node in planned.rewritten] == ["Where"]
    for i, results in enumerate(lowering.run_plan(planned, case.samples)):
        case.compare(results, i)


@pytest.mark.skipif(models.ON_GPU, reason="a GPU builds engines in place of this check")
def test_guided_ops_read_the_variables(tmp_path, monkeypatch):
    module = tf.Module()
    module.gain = tf.Variable(np.full([200, 7], 1.5, np.float32))
    network = tf.function(lambda x: untrained(x * module.gain), autograph=False)
    concrete = network.get_concrete_function(tf.TensorSpec([None, 200, 7], name="x"))
    tf.saved_model.save(module, str(tmp_path / "a"), concrete)
    exact, guided = Reference.__call__, mock.Mock(wraps=guiding.answers)
    monkeypatch.setattr(guiding, "answers", guided)
    monkeypatch.setattr(
        Reference, "__call__", lambda self, xs: exact(self, [x + np.sin(x * 999) / 200 for x in xs])
    )
    samples = [features(8, 0)]
    assert tftrt_ops.convert(tmp_path / "a", tmp_path / "b", samples, "FP16", **DIRECT).passed
    assert guided.call_args.args[0].variables


@pytest.mark.parametrize(
    ("function", "outputs"),
    [
        (lambda x: tf.argmax(x, 1), 1),
        (lambda x: tf.math.top_k(x, 2).values, 1),
        (lambda x: tf.math.top_k(x, 2).indices, 2),
    ],
)
def test_only_an_engine_that_picks_candidates_has_witnesses(function, outputs):
    planned = lowering.check(lambda x: function(tf.tanh(x)), floats("n", 5))
    assert len(planned.groups[0].outputs) == outputs


def test_a_ranking_whose_near_ties_are_reordered_converts(tmp_path, monkeypatch):
    def retrieve(x):
        return {"best": tf.math.top_k(tf.sigmoid(tf.tanh(x @ HEAD)[..., 4]), 50).indices}

    exact = Reference.__call__
    monkeypatch.setattr(  # With no GPU, this stands in for float16.
        Reference, "__call__", lambda self, xs: exact(self, [x + np.sin(x * 999) / 200 for x in xs])
    )
    source = models.save(tmp_path / "a", retrieve, x=[None, 200, 7])
    report = tftrt_ops.convert(source, tmp_path / "b", [features(8, 0)], "FP16", **DIRECT)
    assert report.passed and report.engines_ran == models.ON_GPU


def test_a_function_that_only_shares_the_name_is_inlined():
    @tf.function
    def non_max_suppression_padded_v2(*xs):
        return tf.add_n(xs)

    planned = lowering.check(lambda x: non_max_suppression_padded_v2(*[x] * 8), floats("n"))
    assert not planned.outside and not planned.groups[0].plugins


def test_keras_argmax_stays_in_the_engine_and_ranks_negative_zero_lower(tmp_path):
    def classify(x):
        return {"y": keras.ops.argmax(x * 2, axis=1)}

    source = models.save(tmp_path / "a", classify, x=[None, 3])
    x = np.float32([[-0.0, 0.0, -1], [0.0, -0.0, -1], [-1, -0.0, -2], [-0.0, 3, 3]])
    tftrt_ops.convert(source, tmp_path / "b", [{"x": x[:1]}, {"x": x}], require_full=True, **DIRECT)
    with models.in_engines():
        assert tftrt_ops.load(tmp_path / "b")(x=x[1:])["y"].numpy().tolist() == [0, 1, 1]
        assert tftrt_ops.load(tmp_path / "b")(x=x[:2])["y"].numpy().tolist() == [1, 0]
