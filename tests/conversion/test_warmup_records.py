"""TensorFlow Serving's warm-up records as samples."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tftrt_ops.input_files import read_sample, read_samples
from tftrt_ops.model.samples import UNNAMED

# Written with the classes of tensorflow-serving-api 2.17.1. Its first two records are equal.
RECORDS = Path(__file__).parent / "data" / "tf_serving_warmup_requests"


def field(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def predict(tensor):
    return field(6, field(1, field(2, field(1, b"x") + field(2, tensor.SerializeToString()))))


def written(path, *records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path


def test_each_distinct_request_is_a_sample():
    rows, filled, mixed, examples = read_samples(RECORDS)
    np.testing.assert_array_equal(rows["x"], np.float32([[0, 1, 2, 3]]), strict=True)
    np.testing.assert_array_equal(filled["x"], np.full((3, 4), 0.5))
    assert (mixed["words"].tolist(), mixed["k"].tolist()) == ([b"a", "é".encode()], 7)
    parsed = tf.io.parse_example(examples[UNNAMED], {"n": tf.io.FixedLenFeature([], tf.int64)})
    assert parsed["n"].numpy().tolist() == [1, 2]
    with pytest.raises(ValueError, match="holds 4 samples"):
        read_sample(RECORDS)


def test_a_model_stands_for_its_records(tmp_path):
    (tmp_path / "3" / "assets.extra").mkdir(parents=True)
    (tmp_path / "3" / "saved_model.pb").touch()
    with pytest.raises(ValueError, match="has no warm-up records"):
        read_samples(tmp_path)
    shutil.copy(RECORDS, tmp_path / "3" / "assets.extra")
    assert len(read_samples(tmp_path)) == len(read_samples(tmp_path / "3")) == 4


def test_a_length_that_begins_like_a_pickle(tmp_path):
    records = (predict(tf.make_tensor_proto(np.ones(n, np.uint8))) for n in range(90, 110))
    path = written(tmp_path / "records", next(r for r in records if len(r) == 0x80))
    assert read_sample(path)["x"].all()


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (predict(tf.make_tensor_proto(1.0, shape=[2**40, 4])), "past the limit"),
        (field(6, field(1, field(2, field(1, b"x")))), "no usable type or shape"),
        (field(1, field(1, b"an Example")), "it is not a PredictionLog"),
        (b"\xff\xff", "Error parsing"),
    ],
)
def test_a_bad_record_is_named(tmp_path, record, cause):
    path = written(tmp_path / "records", predict(tf.make_tensor_proto(1)), record)
    with pytest.raises(ValueError, match=f"record 2: .*{cause}"):
        read_samples(path)


@pytest.mark.parametrize("keep", [20, -3])
def test_a_file_that_is_cut_short(tmp_path, keep):
    (tmp_path / "records").write_bytes(RECORDS.read_bytes()[:keep])
    with pytest.raises(ValueError, match="cut short or damaged"):
        read_samples(tmp_path / "records")
