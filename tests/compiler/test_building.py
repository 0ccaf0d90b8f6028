"""Building engines, getting around what TensorRT cannot build, and engines that do not fit."""

import contextlib
import dataclasses
import shutil
import types
import warnings

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import models, whole_models
from support.whole_models import KEY, LOADERS, assert_answers, assert_engine_answers, convert, rows

import tftrt_ops
from tftrt_ops.compiler import backend, loading
from tftrt_ops.compiler.engines import build, engine_files, recipe
from tftrt_ops.compiler.planning import reference
from tftrt_ops.model import stored
from tftrt_ops.model.backend import Job
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import host
from tftrt_ops.runtime import evidence

no_gpu = pytest.mark.skipif(models.ON_GPU, reason="needs a host with no GPU")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return whole_models.save_network(tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="module")
def converted(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    convert(original, folder, strict=models.ON_GPU)
    return folder


def onnx_nodes(made):
    return onnx.ModelProto.FromString(made.onnx).graph.node


def write_with_a_builder(monkeypatch, source, folder, refuses):
    """The backend's `write`, with a stand-in for TensorRT. `refuses` gives a recipe's error."""
    tried = []

    def pretend(made, weights, batches):
        tried.append(made)
        if error := refuses(made):
            raise error
        return recipe.Built(b"plan", recipe.Host("GPU", 90, 8601, True, False))

    monkeypatch.setattr(host, "gpu_name", lambda: "GPU")
    monkeypatch.setattr(build, "build", pretend)
    job = Job(
        stored.read(source), None, {KEY: whole_models.SAMPLES}, Settings(minimum_segment_size=1)
    )
    return backend.write(job, folder), tried


@pytest.mark.parametrize("named", [True, False], ids=["named", "bisected"])
def test_the_node_at_fault_is_found(original, tmp_path, monkeypatch, named):
    def refuses(made):
        found = [node.name for node in onnx_nodes(made) if node.op_type == "Relu"]
        return found and build.BuildError("no tactic", found[0] if named else None)

    outcome, tried = write_with_a_builder(monkeypatch, original, tmp_path, refuses)
    report = outcome.signatures[KEY]
    assert [(node.op, node.reason) for node in report.outside] == [
        ("Relu", "TensorRT could not build it: no tactic")
    ]
    assert len(report.engines) == 2
    assert len(tried) == 3 if named else len(tried) <= 6
    assert ["could not build Relu" in note for note in outcome.notes] == [True]


def test_a_fault_of_ours_is_a_sentence(original, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "write_model", lambda *arguments: {}["missing"])
    monkeypatch.setattr(backend.building.Builder, "_built", lambda *arguments: None)
    with pytest.raises(tftrt_ops.ConversionError, match=r"KeyError: 'missing'.*please report"):
        convert(original, tmp_path)


def test_when_nothing_builds_the_search_ends(tmp_path, monkeypatch):
    def chain(x):
        for _ in range(20):
            x = tf.tanh(x)
        return {"y": x}

    source = models.save(tmp_path / "original", chain, x=[None, 4])
    outcome, tried = write_with_a_builder(
        monkeypatch, source, tmp_path / "out", lambda made: build.BuildError("out of memory")
    )
    assert (outcome.signatures[KEY].engines, len(outcome.signatures[KEY].outside)) == ([], 20)
    assert "a group of" in outcome.notes[-1]
    assert len(tried) < 60


def test_gathers_become_plugins_before_any_node_is_left_out(tmp_path, monkeypatch):
    def refuses(made):
        return "TRT_PluginV2" not in [n.op_type for n in onnx_nodes(made)] and build.BuildError("")

    def model(x):
        return {"y": tf.gather(x @ whole_models.WEIGHTS, tf.argmax(x, 1, tf.int32), axis=1)}

    source = models.save(tmp_path / "original", model, x=[None, 4])
    outcome, _ = write_with_a_builder(monkeypatch, source, tmp_path / "out", refuses)
    [engine] = outcome.signatures[KEY].engines
    assert ([node.op for node in engine.plugins], outcome.signatures[KEY].outside) == (
        ["GatherV2"],
        [],
    )


@no_gpu
def test_with_no_gpu_the_report_says_which_check_ran(original, converted, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    assert any("ran under ONNX Runtime" in note for note in tftrt_ops.inspect(converted).notes)
    with monkeypatch.context() as patch:
        right = reference.Reference.__call__
        patch.setattr(reference.Reference, "__call__", lambda *args: [y + 1 for y in right(*args)])
        with pytest.raises(tftrt_ops.ConversionError, match=r"Under ONNX Runtime, .* has an error"):
            convert(original, tmp_path)
    monkeypatch.setattr(reference, "available", lambda: False)
    assert any("tftrt-ops[check]" in note for note in convert(original, tmp_path).notes)


def test_a_model_without_its_manifest_is_described(converted, tmp_path):
    copy = shutil.copytree(converted, tmp_path / "copy")
    shutil.rmtree(copy / "assets.extra")
    [found], [recorded] = (tftrt_ops.inspect(folder).engines for folder in (copy, converted))
    assert dataclasses.replace(found, layers=recorded.layers, ran=recorded.ran) == recorded


@pytest.mark.gpu
def test_the_report_of_a_built_model(converted):
    report = tftrt_ops.inspect(converted)
    [engine] = report.engines
    assert (engine.built, engine.ran, report.outside) == (True, True, [])
    assert any("TftrtIncrement" in layer for layer in engine.layers)
    assert report.signatures[KEY].plugin_runs["TftrtIncrement"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "limit"), [("FP16", 0.002), ("INT8", 0.05)])
def test_a_portable_model_is_built_by_any_loader(original, tmp_path, precision, limit):
    samples = [{"x": rows(1)}, *({"x": rows(8, seed)} for seed in range(2, 10))]
    report = convert(original, tmp_path, samples, precision, save_engines=False, strict=True)
    [engine] = report.engines
    made, built = engine_files.read(tmp_path, engine.name)
    assert (made.precision, bool(made.calibration), built) == (precision, precision == "INT8", None)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tftrt_ops.FallbackWarning)
        for loader in LOADERS.values():
            function = loader(tmp_path)
            for x in (rows(5, seed=1), rows(2, seed=1)):
                with whole_models.engine_calls(1):
                    y = function(x=x)["y"]
                # The mean, as calibration clips rare values.
                assert np.abs(y - whole_models.network(x)).mean() < limit


def with_a_damaged_plan(folder, name):
    path = engine_files.path_of(folder, name)
    path.write_bytes(path.read_bytes()[:-64] + b"\xa5" * 64)


@pytest.mark.gpu
@pytest.mark.parametrize("spoil", [whole_models.for_another_gpu, with_a_damaged_plan])
def test_an_engine_that_does_not_fit_is_rebuilt(converted, tmp_path, spoil):
    copy = shutil.copytree(converted, tmp_path / "copy")
    [name] = [engine.name for engine in tftrt_ops.inspect(copy).engines]
    spoil(copy, name)
    with pytest.raises(tftrt_ops.LoadError, match=f"{name} cannot be used"):
        tftrt_ops.load(copy, rebuild=False)
    with pytest.warns(tftrt_ops.FallbackWarning, match="It was rebuilt"):
        model = tftrt_ops.load(copy)
    assert list(model.rebuilt) == [name]
    engine_files.path_of(copy, name).unlink()  # So only what `load` built can answer.
    assert_engine_answers(model)


@no_gpu
@pytest.mark.parametrize("state", ["built", "deferred"])
def test_a_rebuild_is_said_to_be_unchecked(converted, monkeypatch, state):
    [name] = [engine.name for engine in tftrt_ops.inspect(converted).engines]
    prepared = build.Prepared("", state, "it is for a T4", "", None, {})
    monkeypatch.setattr(loading, "host", types.SimpleNamespace(gpu_name=lambda: "GPU"))
    monkeypatch.setattr(build, "builder_held", contextlib.nullcontext)
    monkeypatch.setattr(build, "prepare", lambda *_: prepared)
    cause = f"{name} cannot be used: it is for a T4."
    with pytest.warns(tftrt_ops.FallbackWarning, match=f"{cause}.*is unchecked"):
        tftrt_ops.load(converted)
    with pytest.raises(tftrt_ops.LoadError, match=f"{cause}$"):
        tftrt_ops.load(converted, rebuild=False)


@pytest.mark.gpu
def test_with_its_file_gone_an_engine_falls_back(converted, tmp_path):
    copy = shutil.copytree(converted, tmp_path / "copy")
    shutil.rmtree(copy / "assets")
    with pytest.warns(tftrt_ops.FallbackWarning, match="TensorFlow runs its ops"):
        model = tftrt_ops.load(copy)
    watch = evidence.Watch(model.engine_names)
    assert_answers(model)
    assert [(each.ran, each.fallbacks.total()) for each in watch.calls().values()] == [(0, 1)]


@pytest.mark.gpu
@pytest.mark.parametrize("fast_calls", [False, None])
def test_load_overrides_fast_calls(converted, fast_calls):
    def replays():
        return sum(r.replays for r in tftrt_ops.recordings() if r.engine in model.engine_names)

    model = tftrt_ops.load(converted, fast_calls=fast_calls)
    before = replays()
    for _ in range(12):
        assert_engine_answers(model)
    assert (replays() > before) == (fast_calls is None)


@pytest.mark.gpu
def test_a_node_that_tensorrt_refuses_stays_outside(original, tmp_path, monkeypatch):
    def with_an_unknown_op(made, *arguments, right=build.build):
        model = onnx.ModelProto.FromString(made.onnx)
        for node in (node for node in model.graph.node if node.op_type == "Relu"):
            node.op_type = "Unheard"
        return right(dataclasses.replace(made, onnx=model.SerializeToString()), *arguments)

    monkeypatch.setattr(build, "build", with_an_unknown_op)
    report = convert(original, tmp_path, minimum_segment_size=1)
    assert ([node.op for node in report.outside], report.engines_ran) == (["Relu"], True)
    assert any("could not build Relu" in note for note in report.notes)
    with whole_models.engine_calls(2):
        assert_answers(tftrt_ops.load(tmp_path))


@pytest.mark.gpu
def test_a_second_logical_gpu(converted):
    code = """
import sys
import tensorflow as tf
halves = [tf.config.LogicalDeviceConfiguration(memory_limit=512)] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], halves)
sys.path.insert(0, sys.argv[2])
from support import whole_models
for loader in (whole_models.with_load, whole_models.in_python):
    for loads_on, runs_on in (("GPU:1", "GPU:1"), ("GPU:0", "GPU:1"), ("GPU:1", "GPU:0")):
        with tf.device(loads_on):
            function = loader(sys.argv[1])
        with tf.device(runs_on):
            whole_models.assert_engine_answers(function)
            print(function(x=whole_models.rows(2))["y"].backing_device[-1], end="")
"""
    done = models.python(code, converted, whole_models.__file__.rpartition("/support")[0])
    assert done.stdout == "110110"
