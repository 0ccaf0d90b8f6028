"""Files that format version 1 wrote. Every later release must open them."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import golden, models, problems, reference, registry, stock_models

import tftrt_ops
from tftrt_ops.native import host, interface, tensorrt
from tftrt_ops.runtime import evidence

every_plugin = pytest.mark.parametrize(
    ("op", "flavour"), [(op, f) for op in golden.FIELDS for f in registry.FLAVOURS]
)


both_loaders = pytest.mark.parametrize(
    "load", [tftrt_ops.load, tf.saved_model.load], ids=["ours", "stock"]
)


def assert_answers(function):
    sample = golden.sample(3)
    actual = function(**tf.nest.map_structure(tf.constant, sample))
    expected = golden.network(reference, **sample)
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_array_equal(actual[name], wanted, name)


@every_plugin
def test_a_stored_plugin_follows_the_format(op, flavour):
    name, values = registry.parse(golden.plugin_file(op, flavour).read_bytes())
    assert name == op
    assert {key: values[key] for key in golden.FIELDS[op]} == golden.FIELDS[op]


@pytest.mark.tensorrt
@every_plugin
def test_a_stored_plugin_opens(op, flavour):
    plugin = registry.deserialize(op, golden.plugin_file(op, flavour).read_bytes())
    registry.assert_is(plugin, op, golden.FIELDS[op], flavour)


@both_loaders
@pytest.mark.parametrize("model", ["plain", "converted", "built"])
def test_a_stored_model_answers(model, load):
    if model == "built" and models.ON_GPU and load is tf.saved_model.load:
        pytest.skip("TensorFlow alone can crash on an engine from another GPU")
    loaded = load(str(golden.FOLDER / model))
    assert_answers(loaded.signatures[models.KEY])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::tftrt_ops.FallbackWarning")
def test_the_stored_engine_runs_or_on_another_gpu_is_rebuilt():
    model = tftrt_ops.load(golden.FOLDER / "built")
    with evidence.engines_must_run(model.engine_names):
        assert_answers(model)
    if "sm_90" in host.gpu_name() and tensorrt.find().version == model.report.tensorrt:
        assert model.rebuilt == {}


def test_every_plugin_is_stored():
    ours = {op for op in interface.ops() if op.startswith("Tftrt")}
    assert ours == {*golden.FIELDS, "TftrtHostOp"}  # test_host_op.py opens that one.


@both_loaders
def test_a_stored_model_with_rewritten_ops_answers(load):
    loaded = load(str(golden.FOLDER / "rewritten"))
    sample = tf.nest.map_structure(tf.constant, golden.stock_sample(3))
    with models.in_engines():
        actual = loaded.signatures[models.KEY](**sample)
    stock_models.assert_same(actual, golden.stock_network(**sample))


def test_damage_to_a_stored_model_is_found_by_its_fingerprint(tmp_path):
    graph = shutil.copytree(golden.FOLDER / "rewritten", tmp_path / "model") / "saved_model.pb"
    three = np.float32(3).tobytes()
    graph.write_bytes(graph.read_bytes().replace(three, bytes(4)))
    with pytest.raises(tftrt_ops.LoadError, match=r"saved_model\.pb is damaged"):
        tftrt_ops.load(graph.parent)


def test_the_stored_report_is_read():
    report = tftrt_ops.inspect(golden.FOLDER / "converted")
    assert (report.passed, report.precision, len(report.engines)) == (True, "FP32", 1)
    assert {node.op for node in report.plugins} == set(problems.OPS.values())
    assert str(report.signatures[models.KEY].shapes["x"]) == "float32[1..4, 1, 4, 5]"


def test_the_stored_plain_model_converts(tmp_path):
    report = tftrt_ops.convert(golden.FOLDER / "plain", tmp_path, [golden.sample(3)])
    assert {node.op for node in report.plugins} == set(problems.OPS.values())
    assert_answers(tftrt_ops.load(tmp_path))
