"""Engines in the bodies of the branches and loops that TensorFlow runs."""

import numpy as np
import pytest
import tensorflow as tf
from support import models, whole_models
from support.whole_models import LOADERS, convert, rows, traced

import tftrt_ops
from tftrt_ops.compiler import loading
from tftrt_ops.compiler.engines import engine_op


class Steps(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(whole_models.WEIGHTS)

    def step(self, x):
        return (
            tf.matmul(whole_models.network(x, self.weights), self.weights, transpose_b=True) / 600
        )

    def heavy(self, x):
        """Too much to compute in vain."""
        for _ in range(4):
            x = x + self.step(x)
        return x

    def loop(self, x, n):
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, self.step(y)), [0, x])[1]

    def branch(self, x, n):
        return tf.cond(n > 1, lambda: self.heavy(x), lambda: x)

    def nested(self, x, n):
        def case(i, y):
            return i + 1, tf.switch_case(i, [lambda: -y, lambda: self.heavy(y), lambda: y])

        return self.step(tf.while_loop(lambda i, y: i < n, case, [n * 0, x])[1])

    def mapped(self, x, n):
        return tf.map_fn(lambda row: self.step(row[None] * tf.cast(n, x.dtype))[0], x)

    def grows(self, x, n):
        invariants = [tf.TensorShape([]), tf.TensorShape([None, 4])]
        body = lambda i, y: (i + 1, self.step(tf.concat([y, x], 0)))  # noqa: E731
        return tf.while_loop(lambda i, y: i < n, body, [0, x], invariants)[1]


ENGINE_CALLS = {"loop": 3, "branch": 1, "nested": 2, "mapped": 5, "grows": 3}  # For 5 rows and 3.


def save(folder, keys):
    module = Steps()
    signatures = {
        key: traced(
            lambda x, n, key=key: {"y": getattr(module, key)(x, n)}, x=[[None, 4]], n=[[], tf.int32]
        )
        for key in keys
    }
    tf.saved_model.save(module, str(folder), signatures)
    return folder


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    samples = [{"x": rows(count), "n": n} for count, n in ((1, 2), (8, 12), (3, 0))]
    original = save(folder / "original", ENGINE_CALLS)
    return folder / "converted", convert(
        original, folder / "converted", samples, strict=models.ON_GPU
    )


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("key", ENGINE_CALLS)
def test_a_body_runs_in_its_engine(converted, key, loader):
    function, x = LOADERS[loader](converted[0], key), rows(5, seed=1)
    with whole_models.engine_calls(ENGINE_CALLS[key]):
        found = function(x=x, n=tf.constant(3))["y"]
    np.testing.assert_allclose(found, getattr(Steps(), key)(x, tf.constant(3)), atol=5e-3)
    expected = getattr(Steps(), key)(x, tf.constant(0))
    np.testing.assert_allclose(function(x=x, n=tf.constant(0))["y"], expected, atol=5e-3)


def test_the_report_has_the_shapes_of_every_step(converted):
    signatures = converted[1].signatures
    [engine] = signatures["grows"].engines
    assert sorted(map(str, engine.shapes)) == ["float32[1..8, 4]", "float32[1..96, 4]"]
    assert [node.name for node in engine.plugins] == ["while/body:while/TftrtIncrement"]
    reasons = {node.op: node.reason for node in signatures["loop"].outside}
    assert reasons.keys() == {"While", "AddV2", "Less"}
    assert "counts the steps" in reasons["AddV2"]


def test_loading_finds_the_variables_of_each_engine(converted):
    model = tftrt_ops.load(converted[0])
    engines = loading.engines_of(model.saved_model.signatures["nested"])
    found = {engine_op.engine_name(node): handles for node, handles in engines}
    assert found.keys() == {engine.name for engine in converted[1].signatures["nested"].engines}
    assert len(found) == 2
    assert all(handle is model.weights.handle for [handle] in found.values())


def test_a_branch_that_no_sample_takes_is_reported(tmp_path):
    original = save(tmp_path / "original", ["branch"])
    report = convert(original, tmp_path / "converted", [{"x": rows(2), "n": 0}])
    [engine] = report.engines
    assert (engine.shapes, engine.built) == ([], False)
    assert any("no recorded shapes" in note for note in report.notes)
    with models.in_engines():
        found = tftrt_ops.load(tmp_path / "converted")(x=rows(2, seed=1), n=2)["y"]
    np.testing.assert_allclose(found, Steps().heavy(rows(2, seed=1)), atol=5e-3)


def test_excluding_a_loop_leaves_its_body_alone(tmp_path):
    report = tftrt_ops.inspect(save(tmp_path, ["loop"]), backend="direct", exclude=["While"])
    assert (report.engines, [node.op for node in report.outside]) == ([], ["While"])
