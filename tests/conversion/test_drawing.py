"""`inspect(graph=...)` draws the engines, and what lies between them."""

import re
from xml.etree import ElementTree

import pytest
import tensorflow as tf
from support import models

import tftrt_ops

pytest.importorskip("pygraphviz")

SVG = "{http://www.w3.org/2000/svg}"


def work(x):
    return tf.nn.relu(tf.tanh(x * 2) + 1)


def split(x):
    with tf.name_scope("middle"):
        x = tf.math.lgamma(tf.math.lgamma(work(x), name="first"), name="second")
    return {"y": work(x)}


def looping(x):
    def step(y):
        return [work(tf.math.lgamma(work(y), name="inner"))]

    return {"y": tf.while_loop(lambda y: tf.reduce_sum(y) < 3, step, [x], maximum_iterations=2)[0]}


def drawn(model, path, **options):
    """The report, each box's text, and the arrows between the boxes' first lines."""
    report = tftrt_ops.inspect(model, graph=path, **options)
    groups = list(ElementTree.parse(path).iter(f"{SVG}g"))
    boxes = {
        group.findtext(f"{SVG}title"): [text.text for text in group.iter(f"{SVG}text")]
        for group in groups
        if group.get("class") == "node"
    }
    ends = (g.findtext(f"{SVG}title").split("->") for g in groups if g.get("class") == "edge")
    arrows = sorted(tuple(boxes[end][0].partition(",")[0] for end in pair) for pair in ends)
    return report, [" ".join(lines) for lines in boxes.values()], arrows


@pytest.mark.backends("direct", "tftrt")
def test_a_model_before_and_after_conversion(tmp_path):
    source = models.save(tmp_path / "source", split, x=[None, 4])
    tftrt_ops.convert(source, tmp_path / "converted", optimization_level=0)
    for model in (source, tmp_path / "converted"):
        report, boxes, arrows = drawn(model, tmp_path / "model.svg")
        assert arrows == [
            ("TensorFlow", "TensorRT"),
            ("TensorRT", "TensorFlow"),
            ("TensorRT", "y"),
            ("x", "TensorRT"),
        ]
        assert all(any(engine.name in box for box in boxes) for engine in report.engines)
        [between] = (box for box in boxes if box.startswith("TensorFlow"))
        assert re.search("Lgamma: .*middle/first Lgamma: .*middle/second", between)
        assert between.endswith(f"Why: {report.outside[0].general_reason}")


def test_the_engines_in_a_loop(tmp_path):
    source = models.save(tmp_path / "source", looping, x=[None, 4])
    tftrt_ops.convert(source, tmp_path / "converted", optimization_level=0)
    for model in (source, tmp_path / "converted"):
        report, boxes, _ = drawn(model, tmp_path / "model.svg")
        assert sum(box.startswith("TensorRT") for box in boxes) == len(report.engines) >= 2
        assert any(re.search("Lgamma: .*/body:.*inner Why: ", box) for box in boxes)


def test_names_are_not_markup(tmp_path):
    name = "<b>é</b> & \\N \"'"
    source = models.save(tmp_path / "source", lambda x: {name: work(x)}, x=[None, 4])
    assert name in drawn(source, tmp_path / "model.svg")[1]


def test_only_a_drawing_is_replaced(tmp_path):
    source = models.save(tmp_path / "source", lambda x: {"y": work(x)}, x=[4])
    for path, cause in (
        (source / "saved_model.pb", r"must end in \.svg"),
        (source, "is a folder"),
        (tmp_path / "absent" / "model.svg", "is not a folder"),
    ):
        with pytest.raises(tftrt_ops.InputError, match=cause):
            tftrt_ops.inspect(source, graph=path)
