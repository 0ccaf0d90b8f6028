"""`shapes=` covers a range with no sample files, or widens that of the samples."""

import numpy as np
import pytest
import tensorflow as tf
from support.models import KEY

import tftrt_ops
from tftrt_ops import InputError
from tftrt_ops.conversion import originals
from tftrt_ops.model import stored
from tftrt_ops.model.settings import Settings

BOTH = {"ids": [(2, 3), (5, 8)], "mask": [(2, 3), (5, 8)]}


def text(ids, mask):
    places = tf.range(8.0)[: tf.shape(ids)[1]]  # So a ninth token is an error.
    return {"y": tf.tanh(tf.cast(ids, tf.float32) + places) * mask}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    def traced(function, **specs):
        return tf.function(function, autograph=False).get_concrete_function(**specs)

    free = [None, None]
    signatures = {
        KEY: traced(text, ids=tf.TensorSpec(free, tf.int32), mask=tf.TensorSpec(free)),
        "rows": traced(lambda x: {"y": tf.tanh(x * 2) + 1}, x=tf.TensorSpec([None, 4])),
        "words": traced(lambda s: {"n": tf.strings.length(s)}, s=tf.TensorSpec([None], tf.string)),
    }
    folder = str(tmp_path_factory.mktemp("shapes"))
    tf.saved_model.save(tf.Module(), folder, signatures)
    return folder


@pytest.fixture(scope="module")
def choose(source):
    original = originals.Original(stored.read(source))
    return lambda inputs=None, **options: originals.choose_samples(
        original, inputs, Settings(**options)
    )


def shapes_of(samples, name):
    return [tuple(sample[name].shape) for sample in samples]


@pytest.mark.backends("direct", "tftrt")
def test_the_model_is_built_and_compared_at_both_ends(source, tmp_path):
    shapes = {**BOTH, "x": [(4, 4), (6, 4)]}
    report = tftrt_ops.convert(source, tmp_path, shapes=shapes, optimization_level=0)
    found = report.signatures
    assert str(found[KEY].shapes["ids"]) == "int32[2..5, 3..8]"
    assert [str(*engine.shapes) for engine in found["rows"].engines] == ["float32[4..6, 4]"]
    assert found[KEY].samples == found["rows"].samples == 2
    assert found[KEY].max_difference < 1e-3


def test_samples_are_resized_and_alone_calibrate(choose):
    sample = {"ids": np.full((3, 4), 7), "mask": np.ones((3, 4))}
    chosen = choose([sample], shapes={"ids": [(1, 2), (6, 8)]})
    assert shapes_of(chosen.samples[KEY], "mask") == [(3, 4), (1, 2), (6, 8)]
    assert np.all(chosen.samples[KEY][-1]["ids"] == 7)
    assert shapes_of(chosen.calibration[KEY], "ids") == [(3, 4)]


def test_a_lone_shape_is_both_ends(choose):
    assert shapes_of(choose(shapes={"x": (3, 4)}).samples["rows"], "x") == [(3, 4)]


def test_a_note_names_the_axes_that_nothing_covers(choose):
    notes = " ".join(choose().notes)
    assert "Nothing covers axes 0, 1 of ids and axes 0, 1 of mask." in notes
    assert "--shape ids=MINxMIN:MAXxMAX --shape mask=MINxMIN:MAXxMAX" in notes
    assert "Nothing covers axis 0 of s. Give samples with --inputs." in notes


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"ids": BOTH["ids"]}, "Nothing covers axes 0, 1 of mask. Give --shape mask="),
        (
            dict.fromkeys(BOTH, ((1, 1), (1, 9))),
            r"rejects .* \(1, 9\).*(Incompatible|broadcastable) shapes",
        ),
        ({"s": [(1,), (2,)]}, "strings cannot be made up"),
        ({"tokens": (1, 8)}, "it has no input tokens, only ids, mask"),
        ({"x": [(1, 4), (8, 5)]}, r"its input x has the shape \(None, 4\)"),
        ({"x": [(8, 4), (1, 4)]}, "no axis that shrinks"),
        ({"x": [(1,), (8, 4)]}, "of one rank"),
        ({"x": [(0, 4), (8, 4)]}, "whole sizes"),
        ({"x": [(1, 4), (2, 4), (3, 4)]}, "whole sizes"),
        ([(1, 4), (8, 4)], "must be {input name"),
    ],
)
def test_a_bad_range_is_explained(choose, shapes, message):
    with pytest.raises(InputError, match=message):
        choose(shapes=shapes)
