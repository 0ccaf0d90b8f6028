"""Engines that do not fit, many threads, and many loads."""

import ctypes
import gc
import json
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import models, reference

import tftrt_ops
from tftrt_ops.model import manifest
from tftrt_ops.native import interface
from tftrt_ops.runtime import evidence

pytestmark = [pytest.mark.gpu, pytest.mark.backends("direct", "tftrt")]

CONVERT = """
import sys, numpy as np, tftrt_ops
tftrt_ops.convert(*sys.argv[1:], [{"x": np.ones((n, 4), "f")} for n in (1, 400)], strict=True)
"""


@pytest.fixture(scope="module")
def converted(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandwich")
    inputs = [models.batch(1), models.batch(400)]
    tftrt_ops.convert(models.save_sandwich(folder / "a"), folder / "b", inputs, strict=True)
    return folder / "b"


def assert_served_by_plugins(model, size=7):
    before = tftrt_ops.plugin_runs()["TftrtIncrement"]
    with evidence.engines_must_run():
        y = model(**models.batch(size))["y"]
    assert tftrt_ops.plugin_runs()["TftrtIncrement"] == before + 1
    np.testing.assert_allclose(y, models.sandwich(**models.batch(size))["y"], rtol=1e-5)


def from_another_host(model, edit):
    """Changes the engine and gives it valid checksums, as a file from elsewhere would have."""
    (file,) = model.glob("assets/trt-serialized-engine.*")
    (record,) = tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
    with tf.io.TFRecordWriter(str(file)) as writer:
        writer.write(edit(record))
    recorded = json.loads((model / manifest.PATH).read_text())
    recorded["built_for"]["gpu"] = "another"
    (model / manifest.PATH).write_text(json.dumps(recorded))


def other_tensorrt(record):
    version = record.index(b"ftrt") + 8  # The serialization version follows the magic number.
    return record[:version] + bytes([record[version] ^ 1]) + record[version + 1 :]


def truncate(model):
    (file,) = model.glob("assets/trt-serialized-engine.*")
    file.write_bytes(file.read_bytes()[:-100])


DAMAGE = {
    "truncated": truncate,
    "other-tensorrt": lambda model: from_another_host(model, other_tensorrt),
    "missing-plugin": lambda model: from_another_host(
        model, lambda r: r.replace(b"TftrtIncrement", b"TftrtUnheardOf")
    ),
    "newer-plugin": lambda model: from_another_host(
        model, lambda r: r.replace(b"TFTO\x01", b"TFTO\x02")
    ),
}


@pytest.mark.backends("tftrt")
@pytest.mark.parametrize("damage", DAMAGE)
def test_misfit_engine_is_named_or_rebuilt(converted, tmp_path, damage):
    model = Path(shutil.copytree(converted, tmp_path / "model"))
    DAMAGE[damage](model)
    with pytest.raises(tftrt_ops.LoadError, match="cannot be used") as raised:
        tftrt_ops.load(model, rebuild=False)
    print(raised.value)
    with pytest.warns(tftrt_ops.FallbackWarning, match="It was rebuilt"):
        loaded = tftrt_ops.load(model)
    for size in (1, 7, 400):
        assert_served_by_plugins(loaded, size)


def test_misfit_shapes_are_reported(converted):
    model = tftrt_ops.load(converted)
    with pytest.warns(tftrt_ops.FallbackWarning, match=r"\[401, 4\].*1\.\.400"):
        y = model(**models.batch(401))["y"]
    np.testing.assert_allclose(y, models.sandwich(**models.batch(401))["y"], rtol=1e-5)
    with pytest.raises(tftrt_ops.FallbackError):
        tftrt_ops.load(converted, strict=True)(**models.batch(401))
    report = tftrt_ops.verify(converted.with_name("a"), converted, [models.batch(401)], strict=True)
    assert not report.passed and not report.engines_ran


def test_model_converted_with_no_gpu_builds_its_engines_on_load(converted, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        models.python(
            CONVERT.replace("True", "False"), converted.with_name("a"), tmp_path / "portable"
        )
    model = tftrt_ops.load(tmp_path / "portable")
    for size in (1, 7, 400):
        assert_served_by_plugins(model, size)


def memory_in_use():
    """Bytes of host heap, and of TensorFlow's device memory, which TensorRT allocates from."""

    class Heap(ctypes.Structure):
        _fields_ = [(f"f{i}", ctypes.c_size_t) for i in range(10)]

    gc.collect()
    tf.test.experimental.sync_devices()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    return mallinfo().f7 + mallinfo().f4, tf.config.experimental.get_memory_info("GPU:0")["current"]


def growth_over_fifty_loads(model, **options):
    used = []
    for cycle in range(55):
        loaded = tftrt_ops.load(model, **options)
        with evidence.engines_must_run():
            for _ in range(10):
                loaded(**models.batch(7))
        assert any(r.replays for r in tftrt_ops.recordings()) == options["fast_calls"]
        del loaded
        gc.collect()
        if cycle in (4, 54):
            used.append((*memory_in_use(), interface.live_plugins()))
    return np.subtract(used[1], used[0])


def growth_over_cudnn_handles(count):
    cudnn, handle = ctypes.CDLL("libcudnn.so.8"), ctypes.c_void_p()
    before = memory_in_use()[0]
    for _ in range(count):
        assert cudnn.cudnnCreate(ctypes.byref(handle)) == cudnn.cudnnDestroy(handle) == 0
    return memory_in_use()[0] - before


def test_fifty_loads_leak_nothing_of_ours(backend, converted, tmp_path):
    """Two leaks are not ours, and are measured apart. TF-TRT leaks for any engine. cuDNN leaks for
    each handle, and TensorRT makes one for each engine and context that hold a plugin: here two
    for TF-TRT and two for the recording."""

    def stock_ops(x):
        y = tf.nn.relu(x * 2 - 1) + 0.25
        return {"y": tf.nn.relu(tf.maximum(y, y * y) - 0.5) * 3}

    inputs = [models.batch(1), models.batch(400)]
    tftrt_ops.convert(models.save(tmp_path / "a", stock_ops, x=[None, 4]), tmp_path / "b", inputs)
    control = growth_over_fifty_loads(tmp_path / "b", fast_calls=False)
    host, device, plugins = growth_over_fifty_loads(converted, fast_calls=True)
    cudnn = growth_over_cudnn_handles(50 * 4)
    print(
        f"over 50 loads: host {host:+}, TF-TRT {control[0]:+}, cuDNN {cudnn:+}, device {device:+}"
    )
    assert device <= 0 and plugins == 0 and not tftrt_ops.recordings()
    others = control[0] + cudnn if backend == "tftrt" else 0  # The direct backend has neither.
    assert host - others < 50 * 2**14


def test_eight_threads_share_two_models(converted, tmp_path):
    def other(x):
        values, _, inverse, _ = tftrt_ops.unique(tftrt_ops.increment(x, 2), size=16)
        return {"y": values, "inverse": inverse}

    models.python(CONVERT, models.save(tmp_path / "a", other, x=[None, 4]), tmp_path / "b")
    loaded = [tftrt_ops.load(converted), tftrt_ops.load(tmp_path / "b")]
    work = []
    for size in (1, 2, 3, 5, 8, 31, 64, 65, 200, 399, 400):  # More than are recorded.
        x = models.batch(size, seed=size)["x"]
        values, _, inverse, _, _ = reference.unique(x + 2, size=16)
        work.append((loaded[0], tf.constant(x), {"y": loaded[0](x=x)["y"].numpy()}))
        np.testing.assert_allclose(work[-1][2]["y"], models.sandwich(x)["y"], rtol=1e-5)
        work.append((loaded[1], tf.constant(x), {"y": values, "inverse": inverse}))

    def wrong_answers(thread, calls):
        wrong = 0
        for i in np.random.default_rng(thread).integers(0, len(work), calls):
            model, x, expected = work[i]
            wrong += not all(
                np.array_equal(y.numpy(), expected[name]) for name, y in model(x=x).items()
            )
        return wrong

    with evidence.engines_must_run(), warnings.catch_warnings(), ThreadPoolExecutor(8) as pool:
        warnings.simplefilter("error", tftrt_ops.FallbackWarning)
        assert not any(pool.map(wrong_answers, range(8), [250] * 8))
        (host, device), before = memory_in_use(), tftrt_ops.plugin_runs()["TftrtIncrement"]
        assert not any(pool.map(wrong_answers, range(8), [12500] * 8))
        host_after, device_after = memory_in_use()
    print(f"over 100,000 calls: host {host_after - host:+}, device {device_after - device:+} bytes")
    assert tftrt_ops.plugin_runs()["TftrtIncrement"] - before == 100_000
    assert 50_000 < sum(r.replays for r in tftrt_ops.recordings()) < 100_000
    assert device_after - device < 2**18  # A recording may give its place to a larger one.
    assert host_after - host < 2**21


@pytest.mark.parametrize("fast_calls", [True, False])
def test_threads_keep_the_sizes_that_they_pass_as_values(tmp_path, fast_calls):
    def fold(x, shape):
        return {"y": tftrt_ops.increment(tf.reshape(x * 2, shape), 1)}

    x = tf.range(240.0)
    original = models.save(tmp_path / "a", fold, x=[240], shape=([2], tf.int32))
    inputs = [{"x": x, "shape": shape} for shape in ([2, 120], [120, 2])]
    tftrt_ops.convert(original, tmp_path / "b", inputs, fast_calls=fast_calls)
    model = tftrt_ops.load(tmp_path / "b")

    def shapes(rows):
        shape = tf.constant([rows, 240 // rows])
        return {tuple(model(x=x, shape=shape)["y"].shape) for _ in range(500)}

    rows = (2, 3, 4, 5, 6, 8, 10, 12)
    with evidence.engines_must_run(model.engine_names), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(shapes, rows)) == [{(n, 240 // n)} for n in rows]


@pytest.mark.filterwarnings("ignore::tftrt_ops.FallbackWarning")
def test_a_model_falls_back_freely_while_another_is_checked(converted, tmp_path):
    serving, stop = tftrt_ops.load(converted), threading.Event()

    def serve():
        while not stop.wait(0.002):
            assert serving(**models.batch(401))["y"].shape == [401, 4]

    watch = evidence.Watch(serving.engine_names)
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve)
        try:
            report = tftrt_ops.convert(converted.with_name("a"), tmp_path, save_engines=False)
        finally:
            stop.set()
        served.result()
    [calls] = watch.calls().values()
    assert report.engines_ran and calls.fallbacks and not calls.ran
