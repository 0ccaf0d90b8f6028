"""Signatures, graphs, tables and text: a converted model keeps all that its original had."""

import contextlib
import shutil

import pytest
import tensorflow as tf
from support import kinds, models, whole_models
from support.kinds import KINDS
from tensorflow.python.saved_model import loader_impl

import tftrt_ops
from tftrt_ops.compiler.saved.read import parts_of
from tftrt_ops.model import compare, samples, stored


def tensor_names(infos):
    parts = (part for name, info in infos.items() for part in parts_of(name, info))
    return {name: getattr(holder, field) for name, holder, field in parts}


def interface(path):
    """What a client of TensorFlow Serving relies on. Tensors' own names are no part of it."""
    described = {}
    for graph in stored.read(path).proto.meta_graphs:
        for key, signature in graph.signature_def.items():
            for name, info in [*signature.inputs.items(), *signature.outputs.items()]:
                for _, holder, field in parts_of(name, info):
                    setattr(holder, field, "")
            if not key.startswith("__"):
                described[frozenset(graph.meta_info_def.tags), key] = signature
    return described


def answers(path, inputs):
    """Of every signature, from Python and from a session."""
    model, session = tftrt_ops.load(path), tf.compat.v1.Session(graph=tf.Graph())
    tags = stored.read(path).tags
    declared = loader_impl.SavedModelLoader(str(path)).load(session, tags).signature_def
    found = {}
    for key, function in model.signatures.items():
        specs = samples.specs_of(function)
        sample = samples.fit(inputs if specs else {}, specs)
        found[key, "python"] = function(**sample)
        feeds = {
            name: sample[key].numpy() for key, name in tensor_names(declared[key].inputs).items()
        }
        found[key, "session"] = session.run(tensor_names(declared[key].outputs), feeds)
    return found


def convert_and_compare(tmp_path, kind, **options):
    source, output = tmp_path / "a", tmp_path / "b"
    inputs = KINDS[kind](source)
    expected, before = answers(source, inputs(5)), interface(source)
    warm_up = [path.read_bytes() for path in source.glob(kinds.WARM_UP)]
    report = tftrt_ops.convert(source, output, [inputs(1), inputs(8)], **options)
    for path in tmp_path.glob("a*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    with models.in_engines() if report.engines else contextlib.nullcontext():
        found = answers(output, inputs(5))
    for key, outputs in expected.items():
        assert found[key].keys() == outputs.keys()
        for name, wanted in outputs.items():
            assert type(found[key][name]) is type(wanted)
            assert compare.of_outputs(wanted, found[key][name])[1] < 5e-3, (key, name)
    assert interface(output) == before
    assert [path.read_bytes() for path in output.glob(kinds.WARM_UP)] == warm_up
    return report


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_keeps_all_that_it_had(tmp_path, kind):
    report = convert_and_compare(tmp_path, kind, backend="direct", optimization_level=0)
    assert report.engines and not report.unchecked
    assert not {"MatMul", "Tanh"} & {node.op for node in report.outside}
    assert not any("rank" in node.reason for node in report.outside)


@pytest.mark.backends("tftrt")
@pytest.mark.parametrize("kind", ["init_op", "other_tags", "sharded_variable"])
def test_tftrt_keeps_what_it_converts(tmp_path, kind):
    assert convert_and_compare(tmp_path, kind).engines


@pytest.mark.backends("tftrt")
@pytest.mark.parametrize("kind", ["sparse", "ragged"])
def test_tftrt_leaves_a_signature_that_it_cannot_convert(tmp_path, kind):
    note = convert_and_compare(tmp_path, kind).notes[0]
    assert "is left as it was" in note and "default backend" in note


@pytest.mark.backends("tftrt")
@pytest.mark.parametrize(
    ("save", "lost"),
    [
        (kinds.estimator, "lookup tables"),
        (kinds.sparse_version_1, "sparse or ragged"),
        (kinds.ragged_version_1, "sparse or ragged"),
        (kinds.counter_version_1, "TensorFlow 1 variables"),
        (lambda path: whole_models.save_version_1(path, use_resource=True), "other graphs"),
    ],
)
def test_tftrt_refuses_what_it_would_damage(tmp_path, save, lost):
    save(tmp_path / "a")
    with pytest.raises(tftrt_ops.ConversionError, match=f"would lose .*{lost}.* default backend"):
        tftrt_ops.convert(tmp_path / "a", tmp_path / "b")
    assert not (tmp_path / "b").exists()


@pytest.mark.backends("tftrt")
def test_tftrt_says_that_it_keeps_only_the_chosen_graph(tmp_path):
    source = whole_models.save_version_1(tmp_path / "a", use_resource=True)
    report = tftrt_ops.convert(source, tmp_path / "b", whole_models.SAMPLES, tags=["serve"])
    assert "Only the graph with the tags ['serve'] is kept" in str(report)
    whole_models.assert_engine_answers(tftrt_ops.load(tmp_path / "b"))


def test_tags_choose_the_graph(tmp_path):
    source = whole_models.save_version_1(tmp_path / "a", use_resource=True)
    proto = stored.read(source).proto
    proto.meta_graphs.append(proto.meta_graphs[1])
    proto.meta_graphs[2].meta_info_def.tags.append("gpu")
    (source / "saved_model.pb").write_bytes(proto.SerializeToString())

    for name, tags, changed in (("default", None, 1), ("chosen", ["gpu", "serve"], 2)):
        whole_models.convert(source, tmp_path / name, tags=tags)
        graphs = zip(proto.meta_graphs, stored.read(tmp_path / name).proto.meta_graphs, strict=True)
        assert [old != new for old, new in graphs] == [i == changed for i in range(3)]
        whole_models.assert_engine_answers(tftrt_ops.load(tmp_path / name))
        assert tftrt_ops.verify(source, tmp_path / name).passed


def test_a_signature_that_python_cannot_load_is_named(tmp_path):
    with tf.Graph().as_default(), kinds.v1.Session() as session:
        x, unfed = (kinds.v1.placeholder(tf.float32, [None, 4]) for _ in range(2))
        kinds.v1.saved_model.simple_save(session, str(tmp_path / "a"), {"x": x}, {"y": x + unfed})
    with pytest.raises(tftrt_ops.LoadError, match=r"'serving_default' depends on a placeholder"):
        whole_models.convert(tmp_path / "a", tmp_path / "b")
