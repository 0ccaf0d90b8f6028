"""Branches and loops inside engines, and what happens where they cannot be."""

import dataclasses

import numpy as np
import onnx
import tensorflow as tf
from support import models, whole_models
from support.lowering import EVERYTHING, check, onnx_ops
from support.whole_models import KEY, convert, rows, traced

import tftrt_ops
from tftrt_ops.compiler import backend
from tftrt_ops.compiler.emitting.examples import bools, floats, weight
from tftrt_ops.compiler.engines import build, recipe
from tftrt_ops.model import stored
from tftrt_ops.model.backend import Job
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import host

MIX = whole_models.WEIGHTS[:, :4]


def step(state, row):
    return tf.tanh(tf.nn.softsign(state @ MIX) + row)


def repeat(count, function, x):
    return tf.while_loop(lambda i, _: i < count, lambda i, y: [i + 1, function(y)], [0, x])[1]


def scanned(x):
    return {"y": tf.scan(step, x[:, None], x[:1])}


def test_a_short_loop_is_unrolled_and_a_long_one_is_not():
    def steps(count):  # A sum rounds alike everywhere, however often it is repeated.
        return onnx_ops(check(lambda x: repeat(count, lambda y: y + 0.5, x), floats("n")))

    assert (steps(4), steps(500)) == (["Add"] * 4, ["Loop"])


def test_a_large_variable_in_a_loop_is_named_and_not_copied():
    def function(x, w):
        return repeat(tf.shape(x)[0], lambda y: tf.tanh(y @ w), x)

    [group] = check(function, floats("n", 70), weight(70, 70, low=-0.1, high=0.1)).groups
    assert len(group.weights) == 1 and group.model.ByteSize() < 5000


def test_a_list_joins_its_loop_in_a_later_engine():
    def function(x):
        return tf.scan(tf.add, tf.tanh(x), tf.math.lgamma(tf.exp(x[0])))

    planned = check(function, floats("n", 3))
    assert [node.op for node in planned.outside] == ["Lgamma"]


def test_a_list_that_tensorflow_reads_stays_there_with_its_loop():
    def function(x):
        count = tf.shape(x)[0]
        body = lambda i, found: [i + 1, found.write(i, x[i] * 2)]  # noqa: E731
        start = [0, tf.TensorArray(x.dtype, count)]
        return tf.while_loop(lambda i, _: i < count, body, start)[1].gather([0])

    reasons = {node.op: node.reason for node in check(function, floats("n", 3)).outside}
    assert "also uses the TensorList" in reasons["StatelessWhile"]


def test_require_full_takes_heavy_branches():
    def function(flag, x):
        return tf.cond(flag, lambda: repeat(tf.shape(x)[0], tf.sin, x), lambda: x)

    full = dataclasses.replace(EVERYTHING, require_full=True)
    [node] = check(function, bools(), floats("n")).outside
    assert "too heavy" in node.reason
    assert not check(function, bools(), floats("n"), settings=full).outside


def test_an_assertion_in_a_loop_is_listed_or_keeps_the_loop_outside():
    def checked(y):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=y[0] < 9, data=[y])]):
            return tf.tanh(y)

    def function(x):
        return repeat(tf.size(x), checked, x)

    planned = check(function, floats("n"))
    assert ([node.op for node in planned.dropped], planned.outside) == (["Assert"], [])
    keep = dataclasses.replace(EVERYTHING, keep_assertions=True)
    [node] = check(function, floats("n"), settings=keep).outside
    assert "(Assert)" in node.reason


def test_excluding_an_op_keeps_its_loop_outside():
    settings = dataclasses.replace(EVERYTHING, exclude=("Tanh",))
    [node] = check(lambda x: repeat(3, tf.tanh, x), floats("n"), settings=settings).outside
    assert node.op == "StatelessWhile" and "(Tanh)" in node.reason


def test_a_loop_runs_in_one_engine_and_in_its_fallback(tmp_path):
    source = models.save(tmp_path / "original", scanned, x=[None, 4])
    convert(source, tmp_path / "out", require_full=True)
    whole_models.assert_engine_answers(
        tftrt_ops.load(tmp_path / "out"), expected=lambda x: scanned(x)["y"]
    )
    in_session = whole_models.in_session(tmp_path / "out")
    whole_models.assert_answers(in_session, count=20, expected=lambda x: scanned(x)["y"])


def test_a_loop_that_does_not_build_gets_an_engine_for_its_body(tmp_path, monkeypatch):
    def pretend(made, weights, batches):
        if "Loop" in [n.op_type for n in onnx.ModelProto.FromString(made.onnx).graph.node]:
            raise build.BuildError("no tactic")
        return recipe.Built(b"plan", recipe.Host("GPU", 90, 8601, True, False))

    source = stored.read(models.save(tmp_path / "original", scanned, x=[None, 4]))
    monkeypatch.setattr(host, "gpu_name", lambda: "GPU")
    monkeypatch.setattr(build, "build", pretend)
    outcome = backend.write(
        Job(source, None, {KEY: whole_models.SAMPLES}, Settings()), tmp_path / "out"
    )
    report = outcome.signatures[KEY]
    assert [str(shape) for shape in report.engines[-1].shapes] == ["float32[1, 4]"] * 2
    [loop] = [node for node in report.outside if node.op == "StatelessWhile"]
    assert "could not build it: no tactic" in loop.reason


def test_a_branch_that_guards_a_broadcast_gets_engines_of_its_own(tmp_path):
    def function(x, y):
        same = tf.equal(tf.shape(x)[0], tf.shape(y)[0])
        return {"y": tf.cond(same, lambda: step(x, y), lambda: x)}

    signature = traced(function, x=[[None, 4]], y=[[None, 4]])
    tf.saved_model.save(tf.Module(), str(tmp_path / "original"), signature)
    samples = [{"x": rows(a), "y": rows(b)} for a, b in ((2, 2), (4, 4), (4, 6))]
    report = convert(tmp_path / "original", tmp_path / "out", samples)
    assert "StatelessIf" in [node.op for node in report.outside] and len(report.engines) == 1
    for count in (3, 5):
        inputs = {"x": rows(3, seed=1), "y": rows(count, seed=2)}
        found = tftrt_ops.load(tmp_path / "out")(**inputs)["y"]
        np.testing.assert_allclose(found, function(**inputs)["y"], atol=5e-3)
