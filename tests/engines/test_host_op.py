"""Existing kernels inside engines: TensorFlow's own, and those of a library that is built here."""

import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from benchmarks.hosted import MODELS
from examples import op_library
from support import hosted, models
from support.hosted import hosting

import tftrt_ops
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.runtime import evidence

RULES = {model.op: model.rule for model in MODELS.values()}
PLUGIN = "TftrtHostOp"

RELOAD = """
import sys
import numpy as np
import tensorflow as tf
import tftrt_ops
from tftrt_ops.runtime import evidence

library, *folders = sys.argv[1:]
try:
    tftrt_ops.load(f"{folders[-1]}/converted")
    sys.exit("It loaded without its library.")
except tftrt_ops.LoadError as error:
    assert "NearestPoints" in str(error), error
tf.load_op_library(library)
for folder in folders:
    x = tf.constant(np.load(f"{folder}/x.npy"))
    ours = tftrt_ops.load(f"{folder}/converted", rebuild=False, strict=True)
    stock = tf.saved_model.load(f"{folder}/converted")
    with evidence.engines_must_run() as watch:
        answers = [ours(x=x)["y"], stock.signatures["serving_default"](x=x)["y"]]
    assert watch.plugin_runs()["TftrtHostOp"] >= 2, watch.plugin_runs()
    np.save(f"{folder}/answers.npy", answers)
"""


def on_a_gpu(test):
    return pytest.mark.gpu(pytest.mark.tensorrt(test))


@pytest.fixture(scope="module")
def library_file(tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return op_library.build(tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="module")
def library(library_file):
    return tf.load_op_library(str(library_file))


def convert(folder, inputs, precision="FP32", **options):
    report = tftrt_ops.convert(
        folder / "original",
        folder / "converted",
        inputs,
        precision,
        backend="direct",
        optimization_level=0,
        require_full=True,
        strict=models.ON_GPU,
        **options,
    )
    print(report, *report.engines[0].layers, sep="\n")
    return report


def assert_same(actual, expected, tolerance=5e-3):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_allclose(actual[name], wanted, tolerance, tolerance, err_msg=name)


@pytest.fixture(scope="module")
def converted(library, tmp_path_factory):
    """The benchmark's models, whose kernels are all safe to replay."""
    folders = {name: tmp_path_factory.mktemp(name) for name in MODELS}
    with hosting(RULES, replay=True):
        for name, model in MODELS.items():
            model.save(folders[name] / "original", library)
            report = convert(folders[name], [model.batch(1), model.batch(4)])
            assert {node.op for node in report.plugins} == {model.op}
    return folders


@pytest.mark.slow
def test_a_model_needs_its_library_and_never_loads_it(converted):
    code = "import sys, tftrt_ops; tftrt_ops.load(sys.argv[1])"
    done = models.python(code, converted["points"] / "converted", check=False)
    assert "uses ops that are not loaded: NearestPoints" in done.stderr


@on_a_gpu
def test_each_model_is_one_engine_after_a_reload_in_a_new_process(converted, library_file):
    for name, folder in converted.items():
        np.save(folder / "x.npy", MODELS[name].batch(3)["x"])
    models.python(RELOAD, library_file, *converted.values())
    for name, folder in converted.items():
        expected = tftrt_ops.load(folder / "original")(**MODELS[name].batch(3))
        for answer in np.load(folder / "answers.npy"):
            assert_same({"y": answer}, expected)


@on_a_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_kernel_that_is_declared_safe_is_replayed(converted, name):
    """TensorFlow works meanwhile, on its stream and in its memory, from other threads."""
    original, model = (tftrt_ops.load(converted[name] / n) for n in ("original", "converted"))

    def call(number):
        x = MODELS[name].batch(2 + number % 2)["x"] * (1 + number / 8)
        assert_same(model(x=x), original(x=x))

    with evidence.engines_must_run(model.engine_names), ThreadPoolExecutor(3) as pool:
        list(pool.map(call, range(48)))
    recorded = [r for r in tftrt_ops.recordings() if r.engine in model.engine_names.values()]
    assert len(recorded) == 2 and all(r.replays and not r.refusal for r in recorded), recorded


@on_a_gpu
def test_kernels_of_many_kinds_run_in_an_engine_that_is_built_as_it_loads(tmp_path):
    original = tftrt_ops.load(hosted.save_variety(tmp_path / "original"))
    with hosting(hosted.VARIETY):
        convert(tmp_path, [hosted.images(1, 2), hosted.images(3, 7)], save_engines=False)
    model, sample = tftrt_ops.load(tmp_path / "converted"), hosted.images(2, 5)
    with evidence.engines_must_run(model.engine_names) as watch:
        for _ in range(10):
            assert_same(model(**sample), original(**sample), 1e-5)
    assert watch.plugin_runs()[PLUGIN] == 10 * len(hosted.VARIETY)
    [recording] = [r for r in tftrt_ops.recordings() if r.engine in model.engine_names.values()]
    assert recording.refusal and not recording.replays


@on_a_gpu
def test_a_kernel_that_was_wrongly_declared_safe_still_answers(tmp_path):
    def network(x):
        return {"y": hosted.crop(x * 2) + 1}

    original = tftrt_ops.load(models.save(tmp_path / "original", network, x=[2, 4, 8, 2]))
    with hosting({"CropAndResize": None}, replay=True):
        convert(tmp_path, [hosted.images(2, 4)])
    model = tftrt_ops.load(tmp_path / "converted")
    with evidence.engines_must_run(model.engine_names):
        for step in range(12):
            x = hosted.images(2, 4)["x"] + step
            assert_same(model(x=x), original(x=x), 1e-4)
    [recording] = [r for r in tftrt_ops.recordings() if r.engine in model.engine_names.values()]
    assert "asynchronous" in recording.refusal


@on_a_gpu
def test_errors_and_contradictions_raise_and_leave_the_engine_usable(library, tmp_path, capfd):
    def network(x, radius):
        indices, distances = library.nearest_points(x * 2, x + 0.5, radius * 2, k=3)
        return {"indices": indices + 1, "distances": distances * 3}

    def sample(points, radius=1.0):
        return {"x": hosted.images(2, points)["x"][:, :, 0], "radius": np.float32(radius)}

    source = models.save(tmp_path / "original", network, x=[2, None, 2], radius=[])
    even_only = {"NearestPoints": lambda p, q, radius: [(2, q[1] // 2 * 2, 3)] * 2}
    with hosting(even_only):
        report = convert(tmp_path, [sample(2), sample(64)])
    assert any("each call waits" in note for note in report.notes)
    # The builder's own data has no positive radius, so the kernel would have complained.
    assert "radius must be" not in capfd.readouterr().err

    original, model = tftrt_ops.load(source), tftrt_ops.load(tmp_path / "converted")
    for bad, words in (
        (sample(6, radius=-1), "radius must be one positive number"),
        (sample(7), r"the shape \[2,7,3\], and its rule says \[2,6,3\]"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            model(**bad)
        with evidence.engines_must_run(model.engine_names):
            for radius in (0.25, 2):
                assert_same(model(**sample(10, radius)), original(**sample(10, radius)), 1e-6)


@on_a_gpu
def test_calibration_sees_what_the_kernel_gives(tmp_path):
    def network(x):
        mix = tf.constant(np.linspace(0.1, 0.4, 4, dtype=np.float32).reshape(1, 1, 2, 2))
        y = tf.nn.relu(tf.nn.conv2d(x, mix, 1, "SAME"))
        y = tf.nn.dilation2d(y, tf.fill([2, 2, 2], 50.0), [1] * 4, "SAME", "NHWC", [1] * 4)
        return {"y": tf.nn.conv2d(y, mix / 64, 1, "SAME")}

    models.save(tmp_path / "original", network, x=[4, 16, 8, 2])
    with hosting({"Dilation2D": None}):
        [engine] = convert(tmp_path, [hosted.images(4, 16)], "INT8").engines
    table = engine_files.read(tmp_path / "converted", engine.name)[1].calibration.decode()
    scales = [line.rpartition(" ")[2].zfill(8) for line in table.splitlines()[1:]]
    ranges = [127 * struct.unpack(">f", bytes.fromhex(scale))[0] for scale in scales]
    assert any(45 < each < 55 for each in ranges), table
