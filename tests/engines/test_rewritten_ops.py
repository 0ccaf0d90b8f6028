"""The rewritten stock ops, inside engines. Each model is one engine, since builds are slow."""

import numpy as np
import pytest
import tensorflow as tf
from support import stock_models

import tftrt_ops
from tftrt_ops.runtime import evidence

pytestmark = [pytest.mark.gpu, pytest.mark.backends("direct", "tftrt")]


@pytest.fixture(scope="module")
def packed(backend, tmp_path_factory):
    model = stock_models.Packed(stock_models.CASES)
    return model, *model.convert(tmp_path_factory.mktemp("packed"), strict=True)


def test_every_rewritten_op_matches_tensorflow_inside_one_engine(packed):
    model, report, converted = packed
    model.assert_all_rewritten(report)
    assert len(report.engines) == 1 and report.engines_ran
    before = tftrt_ops.plugin_runs()
    with evidence.engines_must_run():
        model.assert_matches(converted, range(30))
    after = tftrt_ops.plugin_runs()
    for name in ("DynamicStridedSlice", "Nonzero", "ScatterNd", "SegmentReduce", "Unique"):
        assert after[f"Tftrt{name}"] >= before[f"Tftrt{name}"] + 30, name


def test_an_engine_skips_indices_that_are_out_of_range(packed):
    model, _, converted = packed
    sample = model.sample(0, 6)
    outside = [[-1, 0], [0, -1], [6, 0], [0, 3], [2**32, 1]]
    sample["add_1"] = tf.constant(outside, tf.int64)
    sample["segment_sum_1"] = tf.constant([6, 7, 2**32, 2**32 + 1, -1, -6, 99, 2**62], tf.int64)
    with evidence.engines_must_run():
        result = converted(**sample)
    np.testing.assert_array_equal(result["add_out0"], sample["add_0"])
    np.testing.assert_array_equal(result["segment_sum_out0"], np.zeros((6, 4)))


def test_sizes_computed_from_shapes_stay_inside_the_engine(tmp_path):
    model = stock_models.Packed(stock_models.COMPUTED_SIZES)
    report, converted = model.convert(tmp_path, strict=True)
    assert len(report.engines) == 1 and report.engines_ran
    with evidence.engines_must_run():
        model.assert_matches(converted, range(10))


@pytest.mark.parametrize("precision", ["FP32", "FP16"])
def test_an_empty_float16_segment_is_the_largest_half(tmp_path, precision):
    model = stock_models.Packed(
        {
            op: stock_models.segments(op, stock_models.rows, np.int32, np.float16)
            for op in ("UnsortedSegmentMin", "UnsortedSegmentMax")
        }
    )
    report, converted = model.convert(tmp_path, precision=precision, strict=True)
    model.assert_all_rewritten(report)
    with evidence.engines_must_run():
        model.assert_matches(converted, range(5))
        result = converted(**model.sample(0, 8))
    np.testing.assert_array_equal(result["UnsortedSegmentMin_out0"][-1], tf.half.max)
    np.testing.assert_array_equal(result["UnsortedSegmentMax_out0"][-1], tf.half.min)
