"""Whole conversions of models whose sizes depend on data."""

import numpy as np
import pytest
import tensorflow as tf
from support import models, stock_models

import tftrt_ops
from tftrt_ops.runtime import evidence

_SPECS = {"x": [None, 4], "k": ([], tf.int32)}


def _sample(rows, k, seed=0):
    """Whole numbers, so that answers are exact and there are ties."""
    x = np.random.default_rng([seed, rows]).integers(-3, 4, (rows, 4))
    return {"x": tf.constant(x, tf.float32), "k": tf.constant(k)}


def _convert(folder, model, samples):
    original = models.save(folder / "original", model, **_SPECS)
    report = tftrt_ops.convert(
        original, folder / "converted", samples, backend="direct", optimization_level=0
    )
    return report, tftrt_ops.load(folder / "converted")


def _assert_same(loaded, model, given):
    with tf.device("/CPU:0"):
        expected = model(**given)
    stock_models.assert_same(loaded(**given), expected, str(given))


def _assert_falls_back(loaded, model, given):
    watch = evidence.Watch(loaded.engine_names)
    _assert_same(loaded, model, given)
    [calls] = watch.calls().values()
    assert calls.fallbacks and not calls.ran


def _selections(x, k):
    rows = tf.boolean_mask(x, x[:, 0] > 0)
    distinct, at, counts = tf.unique_with_counts(tf.cast(x[:, 1], tf.int32))
    return {
        "rows": tf.nn.relu(rows @ tf.constant(np.tri(4), tf.float32)),
        "turned": tf.transpose(rows),
        "total": tf.reduce_sum(rows, 0),
        "places": tf.where(x > 1),
        "flags": rows > 1,
        "distinct": distinct * counts,
        "sums": tf.math.unsorted_segment_sum(x, at, tf.size(distinct)),
        "head": x[:k, 1:] * 2,
        "best": tf.math.top_k(x, k).indices,
        "steps": tf.range(k) + 1,
    }


@pytest.fixture(scope="module")
def selections(tmp_path_factory):
    return _convert(tmp_path_factory.mktemp("sizes"), _selections, [_sample(1, 1), _sample(40, 3)])


def test_they_are_one_engine_with_nothing_outside(selections):
    report, loaded = selections
    assert (len(report.engines), report.outside) == (1, [])
    nothing = {**_sample(5, 0), "x": -tf.ones([5, 4])}
    with models.in_engines():
        for given in (nothing, *(_sample(rows, rows % 5, 1) for rows in (1, 2, 9, 23, 40))):
            _assert_same(loaded, _selections, given)


@pytest.mark.gpu
def test_a_replay_gives_each_call_its_own_sizes(selections):
    _, loaded = selections
    with models.in_engines():
        for seed in range(15):
            _assert_same(loaded, _selections, _sample(17, seed % 5, seed))
    [found] = [r for r in tftrt_ops.recordings() if [17, 4] in r.shapes]
    assert found.replays and not found.refusal, found


def test_a_k_that_tensorflow_rejects_is_still_an_error(selections):
    with pytest.raises(tf.errors.InvalidArgumentError, match="k"):
        selections[1].signatures[models.KEY](**_sample(5, 9))


def test_a_size_far_above_the_samples_falls_back(tmp_path):
    def model(x, k):
        return {"y": tf.repeat(x, tf.cast(tf.abs(x[:, 0]), tf.int32) * k, axis=0)}

    report, loaded = _convert(tmp_path, model, [_sample(2, 1), _sample(9, 2)])
    assert (len(report.engines), report.outside) == (1, [])
    with models.in_engines():
        for k in (0, 1, 7):
            _assert_same(loaded, model, _sample(6, k, 1))
    _assert_falls_back(loaded, model, _sample(6, 100, 1))


def test_padding_that_would_dwarf_the_model_starts_another_engine(tmp_path):
    def model(x, k):
        nodes = tf.range(tf.shape(x)[0])
        edges = tf.where(tf.equal(nodes[:, None], nodes + k))
        return {"y": tf.reduce_sum(tf.gather(tf.tile(x, [1, 64]), edges[:, 0]) + 1, 0)}

    report, loaded = _convert(tmp_path, model, [_sample(2, 0), _sample(600, 0)])
    assert len(report.engines) == 2, report
    _assert_same(loaded, model, _sample(50, 0, 1))


def _interactions(x, k):
    """As TensorFlow Recommenders spells them."""
    features = tf.reshape(tf.squeeze(x[:, None, :]) + tf.cast(k, tf.float32), [-1, 4])
    products = features[..., None] * features[..., None, :]
    ones = tf.ones_like(products)
    return {"y": tf.boolean_mask(products, ones - tf.linalg.band_part(ones, 0, -1))}


def test_a_squeeze_without_axes_and_a_mask_that_is_the_same_for_each_row(tmp_path):
    report, loaded = _convert(tmp_path, _interactions, [_sample(2, 0), _sample(9, 1)])
    assert (len(report.engines), report.outside, report.plugins) == (1, [], [])
    assert not tftrt_ops.inspect(tmp_path / "original", backend="direct").outside
    with models.in_engines():
        _assert_same(loaded, _interactions, _sample(5, 2, 1))
    _assert_falls_back(loaded, _interactions, _sample(1, 2))


def test_a_squeeze_of_a_single_match_falls_back(tmp_path):
    def model(x, k):
        return {"y": tf.squeeze(tf.where(tf.range(tf.shape(x)[0]) < k)) // 2}

    report, loaded = _convert(tmp_path, model, [_sample(3, 2), _sample(9, 5)])
    assert (len(report.engines), report.outside) == (1, [])
    with models.in_engines():
        for k in (0, 4):
            _assert_same(loaded, model, _sample(6, k))
    _assert_falls_back(loaded, model, _sample(6, 1))
