"""The report's summary, and `require_full`."""

import json

import pytest
import tensorflow as tf
from support import models

import tftrt_ops
from tftrt_ops.model.report import Engine, Node, Report, SignatureReport


def test_the_summary_groups_by_reason_and_counts_identical_signatures_once():
    outside = [
        Node("a", "Cast", "a:0 is float64"),
        Node("n", "Erfinv", "there is no rule"),
        Node("b", "Cast", "loop/body:b:1 is float64"),
        Node("c", "Mul", "c:0 is float64"),
    ]
    signature = SignatureReport([Engine("e", 996, [])], outside)
    report = Report("FP32", None, None, {"serve": signature, "serving_default": signature})
    assert str(report).splitlines()[1:4] == [
        "In engines: 996 of 1000 nodes, 99%",
        "  outside, 3 nodes (Cast x2, Mul): a tensor is float64",
        "  outside, 1 node (Erfinv): there is no rule",
    ]
    data = json.loads(json.dumps(report.to_dict()))
    assert next(iter(data)) == "summary" and data["summary"]["share"] == 0.996
    assert data["summary"]["outside"][0]["ops"] == {"Cast": 2, "Mul": 1}
    del data["summary"]  # As in an earlier release's manifest.
    assert Report.from_dict(data).summary == report.summary


def split(x):
    middle = tf.math.bessel_i0e(tf.tanh(tf.nn.relu(x) * 2))
    return {"y": tf.tanh(tf.nn.relu(middle) * 3)}


@pytest.mark.backends("direct", "tftrt")
def test_require_full_names_what_stays_outside(tmp_path):
    models.save(tmp_path / "a", split, x=[None, 4])
    with pytest.raises(tftrt_ops.ConversionError, match=r"takes 2 engines.*BesselI0e") as caught:
        tftrt_ops.convert(tmp_path / "a", tmp_path / "b", require_full=True)
    assert not caught.value.report.passed and not (tmp_path / "b").exists()


def test_require_full_takes_a_small_model_whole(tmp_path):
    models.save(tmp_path / "a", lambda x: {"y": tf.tanh(x)}, x=[None, 4])
    report = tftrt_ops.convert(tmp_path / "a", tmp_path / "b", require_full=True)
    assert len(report.engines) == 1 and report.summary.share == 1
