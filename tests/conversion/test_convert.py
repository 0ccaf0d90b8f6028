"""Graph conversion and whole models. With no GPU, the engines' native segments give the answers."""

import gc
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import models
from support.models import assert_answers, ops_of

import tftrt_ops
from tftrt_ops.conversion import checking, pipeline
from tftrt_ops.model import compare, manifest
from tftrt_ops.model.report import Engine, Node, Range, Report, SignatureReport
from tftrt_ops.native import op_library
from tftrt_ops.runtime.model import LoadedSignature

KEY = models.KEY
SAMPLES = [models.batch(1), models.batch(8)]
CARRIERS = {"direct": [], "tftrt": ["TftrtCast"]}  # What takes int64 indices to an engine.

no_gpu = pytest.mark.skipif(models.ON_GPU, reason="needs a host with no GPU")
pytestmark = pytest.mark.backends("direct", "tftrt")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return models.save_sandwich(tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="module")
def converted(backend, original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    tftrt_ops.convert(original, folder, SAMPLES)
    return folder


@pytest.fixture
def copy(converted, tmp_path):
    return shutil.copytree(converted, tmp_path / "copy")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def convert_function(folder, function, samples, precision="FP32", **specs):
    models.save(folder / "original", function, **specs)
    report = tftrt_ops.convert(folder / "original", folder / "converted", samples, precision)
    return report, tftrt_ops.load(folder / "converted")


def convert_module(folder, module, signatures, samples=None):
    tf.saved_model.save(module, str(folder / "original"), signatures)
    return tftrt_ops.convert(folder / "original", folder / "converted", samples)


def traced(function, **specs):
    named = {name: tf.TensorSpec(*spec, name=name) for name, spec in specs.items()}
    return tf.function(function, autograph=False).get_concrete_function(**named)


def test_the_report_of_a_conversion(original, tmp_path):
    steps = []
    report = tftrt_ops.convert(original, tmp_path / "out", SAMPLES, "fp16", progress=steps.append)
    signature = report.signatures[KEY]
    assert (report.passed, report.precision, report.outside) == (True, "FP16", [])
    assert ops_of(report.plugins) == ["TftrtIncrement", "TftrtScatterElements"]
    assert str(signature.shapes["x"]) == str(report.engines[0].shapes[0]) == "float32[1..8, 4]"
    assert signature.samples == 2
    assert report.max_difference < 0.01
    assert report.engines_ran == models.ON_GPU == (checking.NO_GPU not in report.notes)
    assert f"Converting {KEY}" in steps
    assert tftrt_ops.load(tmp_path / "out").report == tftrt_ops.inspect(tmp_path / "out") == report


def test_a_report_as_data_and_as_text():
    shape = Range("float32", [1, 4], [8, 4])
    plugins = [Node(f"inc{i}", "TftrtIncrement") for i in range(5)]
    engine = Engine("engine", 7, plugins, [shape], ["layer"], built=True, ran=True)
    outside, rewritten = [Node("sort", "TopKV2", "too long")], [Node("find", "Where")]
    signature = SignatureReport([engine], outside, rewritten, {"x": shape}, 2, 0.25)
    report = Report("FP16", "H100", "8.6.1", {"main": signature}, 0.05, ["a note"], ["a failure"])
    assert Report.from_dict(json.loads(json.dumps(report.to_dict()))) == report
    assert str(report).splitlines() == [
        "1 engine, FP16, H100, TensorRT 8.6.1",
        "In engines: 7 of 8 nodes, 87%",
        "  outside, 1 node (TopKV2): too long",
        "",
        "Signature main",
        "  input x: float32[1..8, 4]",
        "  engine: 7 nodes, ran in TensorRT",
        "    covers float32[1..8, 4]",
        "    plugin TftrtIncrement: inc0, inc1, inc2 and 2 more",
        "  rewritten Where: find",
        "  outside TopKV2: sort",
        "    too long",
        "  largest difference from the original: 0.25, over 2 samples",
        "",
        "Note: a note",
        "FAILED: a failure",
    ]
    signature.max_difference = np.inf
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (data["passed"], data["engine_count"]) == (False, 1)
    assert data["max_difference"] > 1e308


@pytest.mark.parametrize(
    ("expected", "actual", "result"),
    [
        ([2.0, np.nan, np.inf], [2.0, np.nan, np.inf], (0, 0)),
        ([4.0, 1.0], [4.0, 2.0], (1, 0.25)),
        (4.0, 3.0, (1, 0.25)),
        ([1.0], [np.nan], (np.inf, np.inf)),
        ([1.0], [1.0, 1.0], (np.inf, np.inf)),
        ([1, 2, 3, 4], [1, 2, 3, 9], (5, 0.25)),
        ([b"a", b"b"], [b"a", b"c"], (np.inf, 0.5)),
    ],
)
def test_differences(expected, actual, result):
    assert compare.difference(expected, actual) == result


def test_every_signature_asset_and_table_is_kept(tmp_path):
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    (tmp_path / "motto.txt").write_text("stay inside")
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    module.motto = tf.saved_model.Asset(str(tmp_path / "motto.txt"))
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)

    def look_up(word):
        number = tf.cast(tf.reshape(module.table.lookup(word), [-1]), tf.float32)
        return {"y": tftrt_ops.increment(number * module.scale)}

    signatures = {
        KEY: traced(models.sandwich, x=[[None, 4]]),
        "look_up": traced(look_up, word=[[None], tf.string]),
        "motto": traced(lambda: {"text": tf.io.read_file(module.motto)}),
    }
    tf.saved_model.save(module, str(tmp_path / "original"), signatures)
    extra = Path("assets.extra", "warm", "requests")
    (tmp_path / "original" / extra).parent.mkdir(parents=True)
    (tmp_path / "original" / extra).write_bytes(b"\0warm")
    samples = [*SAMPLES, {"word": ["one"]}, {"word": ["one", "two", "ten"]}]
    report = tftrt_ops.convert(tmp_path / "original", tmp_path / "converted", samples)
    assert ops_of(report.signatures["look_up"].engines[0].plugins) == ["TftrtIncrement"]
    converter = tftrt_ops.TrtGraphConverterV2(
        tmp_path / "original",
        input_saved_model_signature_key="look_up",
        allow_build_at_runtime=False,
    )
    converter.convert()
    converter.build(lambda: [{"word": tf.constant(["one"])}])
    converter.save(tmp_path / "alone")

    shutil.rmtree(tmp_path / "original")
    for name in ("words.txt", "motto.txt"):
        (tmp_path / name).unlink()
    assert tftrt_ops.load(tmp_path / "alone").signatures["look_up"](word=["two"])["y"] == 7
    moved = (tmp_path / "converted").rename(tmp_path / "moved")
    assert (moved / extra).read_bytes() == b"\0warm"
    for loaded in (tftrt_ops.load(moved), tf.saved_model.load(str(moved))):
        assert set(loaded.signatures) == set(signatures)
        assert_answers(loaded.signatures[KEY])
        found = loaded.signatures["look_up"](word=tf.constant(["two", "six"]))
        assert found["y"].numpy().tolist() == [7, -2]
        assert loaded.signatures["motto"]()["text"] == b"stay inside"


def test_stateful_signatures_keep_working(backend, tmp_path):
    module = tf.Module()
    module.total = tf.Variable(10.0)
    signatures = {
        KEY: traced(models.sandwich, x=[[None, 4]]),
        "add": traced(lambda n: {"total": module.total.assign_add(n)}, n=[[]]),
        "read": traced(lambda: {"next": tftrt_ops.increment(module.total)}),
    }
    report = convert_module(tmp_path, module, signatures, [*SAMPLES, {"n": 5.0}])
    converted = {key for key, signature in report.signatures.items() if signature.engines}
    assert converted == ({KEY, "read"} if backend == "direct" else {KEY})
    refusals = sum("variables that change" in n and "default backend" in n for n in report.notes)
    assert refusals == (0 if backend == "direct" else 2)
    loaded = tftrt_ops.load(tmp_path / "converted")
    assert [loaded.signatures["add"](n=2.0)["total"] for _ in range(2)] == [12, 14]
    assert loaded.signatures["read"]()["next"] == 15


def test_a_table_that_is_written_keeps_working(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    module.table.insert(tf.constant([0], tf.int64), [5.0])

    def put(key, value):
        module.table.insert(key, tftrt_ops.increment(value))
        return {"size": module.table.size()}

    signatures = {
        "put": traced(put, key=[[None], tf.int64], value=[[None]]),
        "get": traced(lambda key: {"y": module.table.lookup(key)}, key=[[None], tf.int64]),
    }
    convert_module(tmp_path, module, signatures)
    loaded = tftrt_ops.load(tmp_path / "converted").signatures
    assert loaded["put"](key=[3], value=[1.0])["size"] == 2
    assert loaded["get"](key=[0, 3])["y"].numpy().tolist() == [5, 2]


def test_a_keras_export(backend, tmp_path):
    layers = [keras.layers.Dense(3, "relu"), keras.layers.Lambda(lambda x: tftrt_ops.increment(x))]
    layers += [keras.layers.Dropout(0.5), keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input([4]), *layers])
    model.export(tmp_path / "original")
    x = models.batch(3)["x"]
    report = tftrt_ops.convert(tmp_path / "original", tmp_path / "converted", [x])
    assert set(report.signatures) == {"serve", KEY}
    assert all(len(s.engines) == s.samples == 1 for s in report.signatures.values())
    shared = backend == "direct"
    assert ops_of(report.plugins) == ["TftrtIncrement"] * (1 if shared else 2)
    [actual] = tftrt_ops.load(tmp_path / "converted")(x).values()
    np.testing.assert_allclose(actual, model(x), atol=1e-2)


def test_a_tensorflow_1_model_keeps_its_input_names(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, shift = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.float32, [])
        scale = tf.Variable(2.0)
        session.run(scale.initializer)
        outputs = {"y": tftrt_ops.increment(x * scale - shift)}
        v1.saved_model.simple_save(session, str(tmp_path / "v1"), {"x": x, "By": shift}, outputs)
    sample = {"x": [[1, 2, 3, 4]], "By": 3}
    report = tftrt_ops.convert(tmp_path / "v1", tmp_path / "converted", [sample])
    assert ops_of(report.plugins) == ["TftrtIncrement"]
    assert tftrt_ops.load(tmp_path / "converted")(**sample)["y"].numpy().tolist() == [[0, 2, 4, 6]]


def loop(x, n):
    def step(i, y):
        return i + 1, models.sandwich(y)["y"] / 9

    return {"y": tf.while_loop(lambda i, y: i < n, step, [0, x])[1]}


def branch(x, n):
    return {"y": tf.cond(n > 1, lambda: models.sandwich(x)["y"], lambda: tftrt_ops.increment(-x))}


@pytest.mark.parametrize("function", [loop, branch])
def test_control_flow(tmp_path, function):
    samples = [{**sample, "n": n} for sample in SAMPLES for n in (1, 2)]
    report, loaded = convert_function(tmp_path, function, samples, x=[None, 4], n=([], tf.int32))
    assert "TftrtScatterElements" in ops_of(report.plugins), report
    x = tf.constant(models.batch(3)["x"])
    for n in map(tf.constant, (0, 3)):
        np.testing.assert_allclose(loaded(x=x, n=n)["y"], function(x, n)["y"], atol=1e-5)


@pytest.mark.parametrize("raw", [False, True], ids=["public", "raw"])
def test_int64_indices_do_not_keep_an_op_outside(backend, tmp_path, raw):
    scatter = op_library.raw_ops().tftrt_scatter_elements if raw else tftrt_ops.scatter_elements
    report, loaded = convert_function(
        tmp_path,
        lambda x, at: {"y": scatter(x, at, x * 2, reduction="add")},
        [{"x": [1, 2, 3], "at": [0, 0, -1]}],
        x=[3],
        at=([3], tf.int64),
    )
    assert ops_of(report.plugins) == ["TftrtScatterElements"]
    assert ops_of(report.outside) == CARRIERS[backend]
    assert loaded(x=[1, 2, 3], at=[2, 2, 0])["y"].numpy().tolist() == [7, 2, 9]


def test_int64_bounds_do_not_wrap_and_only_tftrt_leaves_the_trim_outside(backend, tmp_path):
    def head(x, end):
        return {"y": tftrt_ops.dynamic_strided_slice(tf.abs(x), [1], end)}

    sample = {"x": [1, 2, 3], "end": [2]}
    report, loaded = convert_function(tmp_path, head, [sample], x=[3], end=([1], tf.int64))
    assert ops_of(report.outside) == [*CARRIERS[backend], *["TftrtTrim"] * (backend == "tftrt")]
    assert all("size=" in node.reason for node in report.outside if node.op == "TftrtTrim")
    for end, expected in ((2**32, [2, 3]), (2**63 - 1, [2, 3]), (-(2**63), [])):
        assert loaded(x=sample["x"], end=[end])["y"].numpy().tolist() == expected


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64, tf.int16], ids=lambda dtype: dtype.name)
def test_fp16_does_not_round_a_cast_integer(tmp_path, dtype):
    def distinct(n):
        return {"y": tftrt_ops.unique(tf.cast(n, tf.float32), size=2)[0]}

    sample = {"n": [2048, 2049]}
    _, loaded = convert_function(tmp_path, distinct, [sample], "FP16", n=([2], dtype))
    assert loaded(**sample)["y"].numpy().tolist() == sample["n"]


@no_gpu
def test_what_needs_a_gpu_says_so(original, converted, tmp_path):
    with pytest.raises(tftrt_ops.ConversionError, match=r"Strict mode: .*no GPU") as caught:
        tftrt_ops.convert(original, tmp_path / "out", SAMPLES, strict=True)
    assert not caught.value.report.passed
    with pytest.raises(ValueError, match="INT8 calibration needs a GPU"):
        tftrt_ops.convert(original, tmp_path / "out", SAMPLES, "INT8")
    with pytest.raises(tftrt_ops.FallbackError, match="no GPU"):
        tftrt_ops.load(converted, strict=True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"precision": "FP8"}, ValueError, "precision must be one of .*'FP8'"),
        ({"precision": "INT8"}, ValueError, "INT8 needs sample inputs"),
        ({"tolerance": -1}, ValueError, "tolerance"),
        ({"inputs": "x.npz"}, TypeError, "inputs must be a list"),
        ({"inputs": [{"z": [[1] * 4]}]}, ValueError, "Sample 1 fits no signature.*got z"),
        ({"inputs": [*SAMPLES, {"x": [1]}]}, ValueError, r"Sample 3 .*shape \(None, 4\)"),
    ],
)
def test_bad_arguments(original, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        tftrt_ops.convert(original, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


def test_samples_of_several_ranks_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"input x of \w+ the ranks \[1, 2\]"):
        convert_function(tmp_path, tftrt_ops.increment, [{"x": [1]}, {"x": [[1]]}], x=None)


def test_without_inputs_samples_are_made_up(original, tmp_path):
    report = tftrt_ops.convert(original, tmp_path / "out")
    assert str(report.signatures[KEY].shapes["x"]) == "float32[1..32, 4]"
    assert any("made-up" in note for note in report.notes)


def test_without_inputs_a_model_of_unknown_sizes_is_not_run(tmp_path):
    report, loaded = convert_function(tmp_path, models.sandwich, None, x=[None, None])
    assert (len(report.engines), report.max_difference) == (1, None)
    assert any("was not run" in note for note in report.notes)
    assert_answers(loaded)


def test_where_the_output_may_go(original, converted, copy, tmp_path):
    before = contents(copy)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tftrt_ops.convert(original, copy)
    for output in (original, original / "inside", original.parent):
        with pytest.raises(ValueError, match="overlaps"):
            tftrt_ops.convert(original, output, overwrite=True)
    with pytest.raises(PermissionError, match="not a writable folder"):
        tftrt_ops.convert(original, copy / "saved_model.pb" / "out")
    with pytest.raises(ValueError, match="converted already"):
        tftrt_ops.convert(converted, copy, overwrite=True)
    assert contents(copy) == before

    (copy / "stale").touch()
    report = tftrt_ops.convert(original, copy, SAMPLES, overwrite=True)
    assert not (copy / "stale").exists()
    assert tftrt_ops.load(copy).report == report
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("step", ["Saving", "Comparing"])
def test_an_interrupted_conversion_leaves_the_old_model(original, copy, tmp_path, step):
    def interrupt(current):
        if current.startswith(step):
            raise KeyboardInterrupt

    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        tftrt_ops.convert(original, copy, SAMPLES, overwrite=True, progress=interrupt)
    assert contents(tmp_path) == before


def test_answers_that_differ_fail_the_check(converted, tmp_path, monkeypatch):
    other = models.save(tmp_path / "other", lambda x: {"y": tftrt_ops.increment(x)}, x=[None, 4])
    wrong = tftrt_ops.load(converted)
    monkeypatch.setattr(pipeline, "_reload", lambda staged, report, tags: (report, wrong))
    with pytest.raises(tftrt_ops.ConversionError, match=r"Output y of \w+ differs"):
        tftrt_ops.convert(other, tmp_path / "out", SAMPLES)
    assert not (tmp_path / "out").exists()
    assert not tftrt_ops.verify(other, converted, SAMPLES).passed
    assert tftrt_ops.verify(other, converted, SAMPLES, tolerance=100).passed


def test_a_random_original_does_not_excuse_another_model(converted, tmp_path):
    def noisy(x):
        return {"y": tftrt_ops.increment(x) + tf.random.uniform(tf.shape(x))}

    other = models.save(tmp_path / "other", noisy, x=[None, 4])
    assert not tftrt_ops.verify(other, converted, SAMPLES).passed


def test_models_share_a_process(backend, converted, tmp_path):
    _, other = convert_function(
        tmp_path, lambda x: {"y": tftrt_ops.increment(x, 7)}, SAMPLES, x=[None, 4]
    )
    first, second = tftrt_ops.load(converted), tftrt_ops.load(converted)
    names = {name for model in (first, second, other) for name in model.engine_names.values()}
    assert len(names) == (3 if backend == "tftrt" else 2)  # Two loads share a direct engine.
    assert_answers(first)
    signature = second.signatures[KEY]
    del first, second
    gc.collect()
    assert_answers(signature)
    assert other(np.zeros([1, 4]))["y"].numpy().tolist() == [[7] * 4]


def test_a_loaded_model_checks_its_inputs(converted):
    loaded = tftrt_ops.load(converted)
    with pytest.raises(ValueError, match="input x must have the shape"):
        loaded(x=np.zeros([2, 5]))
    with pytest.raises(TypeError, match="by name: x"):
        loaded(np.zeros([2, 4]), np.zeros([2, 4]))


def test_shapes_outside_the_built_range_are_reported(converted):
    loaded = tftrt_ops.load(converted)
    plain, shapes = loaded.signatures[KEY].function, loaded.report.signatures[KEY].shapes
    with pytest.warns(tftrt_ops.FallbackWarning, match=r"\[9, 4\].*\[1..8, 4\]") as warned:
        lenient = LoadedSignature(plain, loaded, shapes, strict=False)
        for rows in (8, 9, 9):
            assert_answers(lenient, rows)
    assert len(warned) == 1
    with pytest.raises(tftrt_ops.FallbackError, match=r"\[9, 4\]"):
        LoadedSignature(plain, loaded, shapes, strict=True)(**models.batch(9))


def test_ways_to_name_a_model(tmp_path):
    module = tf.Module()
    module.one = tf.Variable(1.0)
    original = tmp_path / "original"
    signature = traced(lambda x: models.sandwich(x * module.one), x=[[None, 4]])
    tf.saved_model.save(module, str(original), signature)
    versions = tmp_path / "mon modèle [*]"
    (versions / "9").mkdir(parents=True)
    (versions / "9" / "saved_model.pb").touch()
    shutil.copytree(original, versions / "10")
    output = tmp_path / "déjà [vu]" / "1"
    tftrt_ops.convert(str(versions), str(output), SAMPLES)
    assert_answers(tftrt_ops.load(output / "saved_model.pb"))


def halved(data):
    return data[: len(data) // 2]


def edited(**changes):
    return lambda data: json.dumps({**json.loads(data), **changes}).encode()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("saved_model.pb", halved, "not a readable SavedModel"),
        ("saved_model.pb", lambda data: b"", "graph file is empty"),
        ("saved_model.pb", None, "no saved_model.pb"),
        (
            "saved_model.pb",
            lambda data: data.replace(b"TftrtIncrement", b"OtherIncrement"),
            "not loaded: OtherIncrement",
        ),
        ("variables/variables.index", halved, "cannot load .*copy"),
        ("variables/variables.data-00000-of-00001", None, "cannot load .*copy"),
        (manifest.PATH, halved, "is damaged"),
        (manifest.PATH, lambda data: b"[]", "is damaged"),
        (manifest.PATH, lambda data: b"[" * 10**5, "is damaged"),
        (manifest.PATH, edited(report={"signatures": 3}), "is damaged"),
        (manifest.PATH, edited(format_version=2), "format version 2.*Upgrade"),
    ],
)
def test_damage_is_named(copy, file, damage, message):
    if damage:
        (copy / file).write_bytes(damage((copy / file).read_bytes()))
    else:
        (copy / file).unlink()
    with pytest.raises((ValueError, tftrt_ops.LoadError), match=message):
        tftrt_ops.load(copy)


def test_a_model_works_without_its_manifest(original, copy):
    (copy / manifest.PATH).unlink()
    loaded = tftrt_ops.load(copy)
    assert loaded.report is None
    assert_answers(loaded)
    assert tftrt_ops.verify(original, copy).passed


def test_repeated_calls_bind_inputs_by_name_and_still_check_them(tmp_path):
    """After the first call on some shapes, later ones skip TensorFlow's binding."""
    original = models.save(
        tmp_path / "a", lambda z, a, m: {"y": z - 10 * a + 100 * m}, z=[None], a=[None], m=[2]
    )
    tftrt_ops.convert(original, tmp_path / "b", [dict.fromkeys("zam", np.ones(2, "f"))])
    z, a, m = (tf.constant([n, n], tf.float32) for n in (1, 2, 3))
    for model in map(tftrt_ops.load, (original, tmp_path / "b")):
        for _ in range(3):
            np.testing.assert_array_equal(model(m=m, z=z, a=a)["y"], [281, 281])
        with pytest.raises(TypeError, match="missing"):
            model(z=z, a=a)
        with pytest.raises((TypeError, tf.errors.InvalidArgumentError), match="int32"):
            model(z=z, a=a, m=tf.constant([3, 3]))
