"""Weights past what an engine holds. The limit is lowered here, so that small ones stand in."""

import tempfile

import numpy as np
import pytest
import tensorflow as tf
from support import models, whole_models
from support.whole_models import LOADERS, convert, traced

import tftrt_ops
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.compiler.planning import capacity

LIMIT = 100_000
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(8000, 4)).astype(np.float32)
IDS = [{"ids": np.arange(count)} for count in (1, 8)]
LOOKUPS = {
    "sparse read": tf.gather,
    "whole read": lambda table, ids: tf.gather(tf.convert_to_tensor(table), ids),
    "scaled": lambda table, ids: tf.gather(table * 0.5, ids),
}


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(capacity, "MOST_BYTES", LIMIT)
    monkeypatch.setattr(capacity, "_MOST_BYTES_OF_A_GIVEN_TABLE", LIMIT // 10)


def assert_looks_up(path, table, lookup):
    ids = tf.constant([3, len(table) - 1, 0], tf.int64)
    with whole_models.engine_calls(1):
        found = tftrt_ops.load(path)(ids=ids)["y"]
    np.testing.assert_allclose(found, whole_models.network(lookup(table, ids)), atol=5e-3)


@pytest.mark.parametrize("kind", LOOKUPS)
def test_a_table_that_is_too_large_stays_a_variable(tmp_path, kind):
    module, lookup = tf.Module(), LOOKUPS[kind]
    module.table = tf.Variable(TABLE)
    serve = lambda ids: {"y": whole_models.network(lookup(module.table, ids))}  # noqa: E731
    tf.saved_model.save(module, str(tmp_path / "a"), traced(serve, ids=[[None], tf.int64]))
    report = convert(tmp_path / "a", tmp_path / "b", IDS)
    [outside], [engine] = report.summary.outside, report.engines
    assert "too large for an engine" in outside.reason
    assert [str(shape) for shape in engine.shapes] == ["float32[1..8, 4]"]
    assert_looks_up(tmp_path / "b", TABLE, lookup)


def test_a_large_table_that_is_written_is_no_input_of_an_engine(tmp_path):
    module, lookup = tf.Module(), LOOKUPS["whole read"]
    module.table = tf.Variable(TABLE[:1000])
    serve = lambda ids: {"y": whole_models.network(lookup(module.table, ids))}  # noqa: E731
    signatures = {
        models.KEY: traced(serve, ids=[[None], tf.int64]),
        "clear": traced(lambda: {"done": tf.size(module.table.assign(module.table * 0))}),
    }
    tf.saved_model.save(module, str(tmp_path / "a"), signatures)
    [engine] = convert(tmp_path / "a", tmp_path / "b", IDS).engines
    assert [str(shape) for shape in engine.shapes] == ["float32[1..8, 4]"]
    assert_looks_up(tmp_path / "b", TABLE[:1000], lookup)


def test_weights_that_pass_the_limit_together_get_several_engines(tmp_path):
    module = tf.Module()
    shapes = [(4, 100), *[(100, 100)] * 5]
    module.layers = [tf.Variable(RANDOM.normal(0, 0.1, s).astype(np.float32)) for s in shapes]

    def network(x):
        for weights in module.layers:
            x = tf.tanh(x @ weights + 0.1)
        return x

    tf.saved_model.save(
        module, str(tmp_path / "a"), traced(lambda x: {"y": network(x)}, x=[[None, 4]])
    )
    report = convert(tmp_path / "a", tmp_path / "b")
    recipes = [engine_files.read(tmp_path / "b", engine.name)[0] for engine in report.engines]
    assert [len(recipe.weights) for recipe in recipes] == [2, 2, 1] and not report.outside
    for loader in LOADERS.values():
        with whole_models.engine_calls(3):
            whole_models.assert_answers(loader(tmp_path / "b"), expected=network)


def test_loading_writes_nothing_to_a_temporary_folder(tmp_path, monkeypatch):
    convert(whole_models.save_network(tmp_path / "a"), tmp_path / "b")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    model = tftrt_ops.load(tmp_path / "b")
    whole_models.assert_engine_answers(model)
    assert not list((tmp_path / "scratch").iterdir())
