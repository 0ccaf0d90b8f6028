"""Complex numbers and tabulated functions, whose ops join an engine with no rule of their own."""

import math

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import models
from support.lowering import EVERYTHING, cases_of, check, onnx_ops, run_plan

import tftrt_ops
from tftrt_ops.compiler.emitting.examples import Example, floats, ints
from tftrt_ops.compiler.emitting.network import FLOAT32_MARK
from tftrt_ops.compiler.lowering.tabulated import FARTHEST
from tftrt_ops.compiler.planning import reference
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.model.settings import Settings

SINGLE = [tf.float32]


def planned_for(function, *inputs, settings=EVERYTHING):
    return plan(next(cases_of(Example(function, *inputs, measured=True))).flat, settings)


def ops_outside(planned):
    return [node.op for node in planned.outside]


def log_mel(x):
    power = tf.square(tf.abs(tf.signal.stft(x, 400, 160, 400)))
    bands = power @ tf.signal.linear_to_mel_weight_matrix(16, 201, 16000)
    return {"y": tf.math.log(bands + 1e-6)}


def tone(rows, length, pitch):
    """Its other bands are 70 dB down."""
    noise = np.random.default_rng(length).normal(0, 3e-4, (rows, length))
    return {"x": np.float32(np.sin(np.arange(length) * pitch) + noise)}


def test_an_audio_front_end_is_one_engine(tmp_path):
    original = models.save(tmp_path / "a", log_mel, x=[None, None])
    samples = [tone(1, 400, 0.3), tone(3, 4000, 0.1)]
    tftrt_ops.convert(original, tmp_path / "b", samples, require_full=True, optimization_level=0)
    unseen = tone(2, 1777, 0.7)
    with models.in_engines():
        found = tftrt_ops.load(tmp_path / "b")(**unseen)["y"]
    np.testing.assert_allclose(found, log_mel(**unseen)["y"], atol=0.02)


def test_an_exported_transform_keeps_the_quiet_bands(tmp_path):
    original = models.save(tmp_path / "a", log_mel, x=[None, None])
    tftrt_ops.export_onnx(original, tmp_path / "a.onnx", plugins=False)
    given = tone(2, 1777, 0.7)
    [found] = reference.session(onnx.load(tmp_path / "a.onnx")).run(None, given)
    np.testing.assert_allclose(found, log_mel(**given)["y"], atol=0.02)


def test_a_transform_never_rounds_to_float16():
    planned = check(lambda x: tf.tanh(tf.abs(tf.signal.rfft(x))), floats("n", 20, dtypes=SINGLE))
    nodes = [node for node in planned.groups[0].model.graph.node if node.op_type != "Identity"]
    assert [node.op_type for node in nodes if FLOAT32_MARK not in node.name] == ["Tanh"]


def test_a_reshape_joins_the_transform_that_reads_it():
    def function(x):
        return tf.abs(tf.signal.rfft(tf.reshape(x, [-1, 4]))) * 2 + 1

    assert not check(function, floats("n", 8, dtypes=SINGLE), settings=Settings()).outside


def test_a_complex_result_is_reported_as_outside():
    def both(x):
        spectrum = tf.signal.rfft(x * 2)
        return spectrum, tf.abs(spectrum)

    planned = planned_for(both, floats("n", 8, dtypes=SINGLE))
    assert ops_outside(planned) == ["RFFT"] and "cannot hand on" in planned.outside[0].reason


def test_an_excluded_transform_stays_in_tensorflow():
    settings = Settings(minimum_segment_size=1, exclude=["RFFT"])
    signal = floats("n", 8, dtypes=SINGLE)
    planned = check(lambda x: tf.abs(tf.signal.rfft(x * 2)), signal, settings=settings)
    assert ops_outside(planned) == ["RFFT", "ComplexAbs"]


def test_a_transform_of_masked_rows_starts_an_engine():
    def function(x):
        return tf.abs(tf.signal.rfft(tf.boolean_mask(x, x[:, 0] > 0)))

    planned = check(function, floats("n", 8, dtypes=SINGLE))
    assert len(planned.groups) == 2 and not planned.outside


def buckets(positions):
    return tf.cast(tf.math.log((positions + 1) / 1) / math.log(2), tf.int32)


def test_a_table_answers_up_to_its_end_and_no_further():
    def function(x):
        return buckets(tf.range(tf.size(x)))

    planned = planned_for(function, floats("n", dtypes=SINGLE))
    assert not planned.outside and "Log" not in onnx_ops(planned)
    x = np.zeros(FARTHEST + 1, np.float32)
    [[found]] = run_plan(planned, [[x]])
    np.testing.assert_array_equal(found, tf.function(function, [tf.TensorSpec([None])])(x))
    with pytest.raises(reference.FallsBack):
        run_plan(planned, [[np.append(x, x[:1])]])


def convert_with_buckets(folder, offset, longest):
    """Gives the report, once the converted model has answered rightly."""

    def function(x):
        positions = tf.range(tf.size(x)) + offset * (tf.size(x) // 9)
        return {"y": x + tf.cast(buckets(positions[None]), tf.float32)}

    original = models.save(folder / "a", function, x=[None])
    samples = [{"x": np.ones(length, np.float32)} for length in (1, longest)]
    report = tftrt_ops.convert(original, folder / "b", samples, optimization_level=0)
    x = np.zeros(longest - 1, np.float32)
    expected = tf.saved_model.load(str(original)).signatures[models.KEY](x=tf.constant(x))
    np.testing.assert_array_equal(tftrt_ops.load(folder / "b")(x=x)["y"], expected["y"])
    return report


def test_the_fallback_answers_past_the_table(tmp_path):
    report = convert_with_buckets(tmp_path, FARTHEST, 50)
    assert len(report.engines) == 1 and not report.outside


def test_long_samples_get_no_table(tmp_path):
    assert "Log" in ops_outside(convert_with_buckets(tmp_path, 0, 2 * FARTHEST))


def test_data_is_not_tabulated():
    planned = check(buckets, ints("n", low=0, high=10**6), measured=True)
    assert "Log" in ops_outside(planned)


def test_a_step_that_others_read_keeps_its_own_rule():
    def function(x):
        logarithm = tf.math.log(tf.cast(tf.range(tf.size(x)) + 1, tf.float32))
        return tf.cast(logarithm * 3, tf.int32), logarithm * x

    planned = check(function, floats("n", dtypes=SINGLE), lengths=(1, 50), measured=True)
    assert not planned.outside and {"Log", "Gather"} <= set(onnx_ops(planned))
