"""`specialize` gives exact shapes an engine of their own."""

import argparse
import shutil

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import golden, models, whole_models
from support.models import KEY
from support.whole_models import LOADERS

import tftrt_ops
from tftrt_ops.cli import convert as command
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.errors import InputError
from tftrt_ops.runtime import evidence

RANDOM = np.random.default_rng(0)
TABLE, MIXER = (RANDOM.normal(size=s).astype(np.float32) / 8 for s in [(50, 64), (64, 64)])


class Attention(tf.Module):
    """It has arithmetic on shapes, and an input of which it reads only the shape."""

    def __init__(self):
        self.mixer, self.table = tf.Variable(MIXER), tf.Variable(TABLE)

    @tf.function(
        input_signature=[
            tf.TensorSpec([None, None], tf.int32, "ids"),
            tf.TensorSpec([None, None], tf.float32, "mask"),
            tf.TensorSpec([None], tf.float32, "like"),
        ],
        autograph=False,
    )
    def serve(self, ids, mask, like):
        batch, length = tf.shape(like)[0], tf.shape(ids)[1]
        x = tf.gather(self.table, ids) + tf.gather(self.table, tf.range(length))
        heads = tf.reshape(tf.tensordot(x, self.mixer, 1), [batch, length, 4, 16])
        scores = tf.einsum("bqhd,bkhd->bhqk", heads, heads) * mask[:, None, None]
        mixed = tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(scores), heads)
        return {"y": tf.reshape(mixed, [batch, length, 64]), "next": ids + 1}


MODEL = Attention()


def inputs(batch, length):
    return {
        "ids": tf.constant(RANDOM.integers(0, 50, (batch, length), np.int32)),
        "mask": tf.constant(RANDOM.random((batch, length), np.float32)),
        "like": tf.zeros([batch]),
    }


SAMPLES = [inputs(1, 2), inputs(6, 20)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    tf.saved_model.save(MODEL, folder, MODEL.serve)
    return folder


@pytest.fixture(scope="module")
def converted(original, tmp_path_factory):
    """One set of shapes is a sample's, one is new, and one is a repeat."""
    folder = tmp_path_factory.mktemp("converted")
    wanted = [{"ids": (6, 20)}, {"ids": (2, 9)}, {"mask": [2, 9], "like": np.array([2])}]
    whole_models.convert(original, folder, SAMPLES, specialize=wanted, strict=models.ON_GPU)
    return folder


def answering(function, batch, length):
    """The ends of the names of the engines that answered rightly, in TensorRT."""
    given, watch = inputs(batch, length), evidence.Watch()
    found = function(**given)
    for name, expected in MODEL.serve(**given).items():
        np.testing.assert_allclose(found[name], expected, atol=5e-3)
    return [name.split("_", 2)[2] for name, calls in watch.calls().items() if calls.ran]


def test_the_report_lists_them_apart(converted):
    report = tftrt_ops.inspect(converted)
    [engine] = report.engines
    shapes = [sorted(map(str, each.shapes)) for each in engine.specialized]
    assert shapes == [
        ["float32[6, 20]", "float32[6]", "int32[6, 20]"],
        ["float32[2, 9]", "float32[2]", "int32[2, 9]"],
    ]
    assert [(e.built, e.ran) for e in (engine, *engine.specialized)] == [(models.ON_GPU,) * 2] * 3
    assert str(report).count("specialized for") == 2 and not report.unchecked


def test_their_models_are_static(converted):
    def ops(made):
        return {node.op_type for node in onnx.ModelProto.FromString(made.onnx).graph.node}

    general, _ = engine_files.read(converted, tftrt_ops.inspect(converted).engines[0].name)
    assert "Shape" in ops(general)
    for each in general.specialized:
        assert "Shape" not in ops(each)
        for side in ("inputs", "outputs"):
            assert [p.dtype for p in getattr(each, side)] == [
                p.dtype for p in getattr(general, side)
            ]


@pytest.mark.parametrize("loader", LOADERS)
def test_the_op_chooses_by_shape(converted, loader):
    function = LOADERS[loader](converted)
    found = [answering(function, *shape) for shape in [(2, 9), (2, 8), (6, 20), *[(2, 9)] * 11]]
    names = [["0_exact_1"], ["0"], ["0_exact_0"], *[["0_exact_1"]] * 11]
    assert found == (names if models.ON_GPU else [[]] * len(names))


@pytest.mark.gpu
def test_they_are_replayed_and_can_be_passed_over(converted):
    model = tftrt_ops.load(converted)
    general = model.without_specialized()
    for _ in range(10):
        assert (answering(model, 6, 20), answering(general, 6, 20)) == (["0_exact_0"], ["0"])
    replayed = {r.engine for r in tftrt_ops.recordings() if r.replays}
    assert model.report.engines[0].specialized[0].name in replayed & model.engine_names.keys()


@pytest.mark.gpu
def test_a_damaged_plan_is_rebuilt(converted, tmp_path):
    copy = shutil.copytree(converted, tmp_path / "copy")
    [path] = (copy / "assets").iterdir()
    path.write_bytes(path.read_bytes()[:-64])
    with pytest.warns(tftrt_ops.FallbackWarning, match="exact_1 cannot be used.*It was rebuilt"):
        assert answering(tftrt_ops.load(copy), 2, 9) == ["0_exact_1"]


@pytest.mark.gpu
def test_a_lost_one_leaves_its_calls_to_the_general_engine(original, tmp_path):
    whole_models.convert(original, tmp_path, SAMPLES, specialize=[{"ids": (2, 9)}])
    [path] = (tmp_path / "assets").iterdir()
    path.write_bytes(path.read_bytes().rpartition(b"TFTE\1\0\0\0")[0])
    with pytest.warns(tftrt_ops.FallbackWarning, match="the general engine runs its ops"):
        assert answering(tftrt_ops.load(tmp_path), 2, 9) == ["0"]


@pytest.mark.gpu
@pytest.mark.parametrize("loader", ["load", "session"])
def test_a_stored_model_builds_its_specialized_engine(loader):
    function, watch = LOADERS[loader](golden.SPECIALIZED), evidence.Watch()
    for count in (3, 3, 5):
        whole_models.assert_engine_answers(function, count=count)
    ran = {name[-7:]: calls.ran for name, calls in watch.calls().items() if calls.ran}
    assert ran.pop("exact_0") == 2 and list(ran.values()) == [1]


@pytest.mark.gpu
def test_int8_shares_the_general_engines_scales(tmp_path):
    source, wanted = whole_models.save_network(tmp_path / "a"), [{"x": (3, 4)}]
    samples = [{"x": whole_models.rows(1)}, *({"x": whole_models.rows(8, i)} for i in range(8))]
    report = whole_models.convert(source, tmp_path / "b", samples, "INT8", specialize=wanted)
    general, _ = engine_files.read(tmp_path / "b", report.engines[0].name)
    assert general.specialized[0].calibration == general.calibration != b""
    assert report.engines[0].specialized[0].ran


def test_a_stored_model_answers():
    [engine] = tftrt_ops.inspect(golden.SPECIALIZED).engines
    [made] = engine_files.read(golden.SPECIALIZED, engine.name)[0].specialized
    assert [(e.name, e.shapes) for e in engine.specialized] == [(made.name, list(made.ranges))]
    whole_models.assert_engine_answers(tftrt_ops.load(golden.SPECIALIZED), count=3)


def test_the_command_needs_no_samples(tmp_path, capsys):
    source = models.save(tmp_path / "a", lambda x: {"y": tf.tanh(x * 2) + 1}, x=[None, None])
    parser, line = argparse.ArgumentParser(), f"{source} {tmp_path / 'b'} --level 0 --specialize"
    command.configure(parser)
    with pytest.raises(SystemExit):
        parser.parse_args(f"{line} x=1,7".split())
    assert "give shapes such as ids=1x128" in capsys.readouterr().err
    command.run(parser.parse_args(f"{line} x=1x7 --specialize x=4x9".split()), print)
    [engine] = tftrt_ops.inspect(tmp_path / "b").engines
    assert [str(*e.shapes) for e in (engine, *engine.specialized)] == [
        "float32[1..4, 7..9]",
        "float32[1, 7]",
        "float32[4, 9]",
    ]


def test_a_static_model_has_nothing_to_gain(tmp_path):
    source = models.save(tmp_path / "a", lambda x: {"y": tf.tanh(x * 2) + 1}, x=[2, 3])
    report = whole_models.convert(source, tmp_path / "b", None, specialize={"x": (2, 3)})
    assert not report.engines[0].specialized
    assert any(f"No engine of {KEY} was specialized" in note for note in report.notes)


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("ids=1x8", "must be a list of"),
        ([(1, 8)], "must be a list of"),
        ([{}], "must be a list of"),
        *(([{"ids": shape}], "whole sizes") for shape in [8, "18", (1, 0), (1, None), (1.5, 2)]),
        ([{"ids": (2**20, 2**20)}], r"2\*\*31 elements"),
        ([{"tokens": (1, 8)}], "it has no input tokens, only"),
        ([{"ids": (8,)}], "its input ids has the shape"),
        ([{"like": (3,)}], "leaves the shape of input .* open"),
        ([{"ids": (2, 9), "mask": (2, 9), "like": (5,)}], "rejects the inputs"),
    ],
)
def test_a_bad_value_is_explained(original, tmp_path, wanted, message):
    with pytest.raises(InputError, match=message):
        whole_models.convert(original, tmp_path, SAMPLES, specialize=wanted)


@pytest.mark.parametrize("options", [{"backend": "tftrt"}, {"use_dynamic_shape": False}])
def test_tftrt_refuses(original, tmp_path, options):
    with pytest.raises(InputError, match="The TF-TRT backend cannot specialize"):
        tftrt_ops.convert(original, tmp_path, SAMPLES, specialize=[{"ids": (1, 8)}], **options)
