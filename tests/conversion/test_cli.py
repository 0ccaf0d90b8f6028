"""The tftrt-ops command. Tests start a process only where the start itself matters."""

import errno
import faulthandler
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import types
from unittest import mock

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
from support import models

import tftrt_ops
from tftrt_ops import cli, tensorrt_setup
from tftrt_ops.model import manifest

COMMAND = [sys.executable, "-m", "tftrt_ops"]
HAS_TFTRT = tftrt_ops.build_info()["tftrt"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    models.save_sandwich(folder / "model")
    models.save(folder / "other", lambda x: {"y": tftrt_ops.increment(x)}, x=[None, 4])
    tftrt_ops.convert(folder / "model", folder / "converted", [models.batch(1), models.batch(8)])
    np.savez(folder / "small.npz", **models.batch(2))
    np.save(folder / "large.npy", models.batch(6)["x"].astype(np.float64))
    np.savez(folder / "wrong.npz", z=np.zeros(3))
    return folder


@pytest.fixture(autouse=True)
def workplace(saved, tmp_path, monkeypatch):
    """A working directory with links to the models and samples, and a folder for scratch files."""
    for path in saved.iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd, monkeypatch):
    """Runs a command line in this process, which keeps its own handlers."""
    for module, name in ((signal, "signal"), (faulthandler, "enable"), (faulthandler, "disable")):
        monkeypatch.setattr(module, name, lambda *_: None)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(line):
        capfd.readouterr()
        try:
            status = cli.main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return types.SimpleNamespace(status=status, out=out, err=err)

    return call


def start(line, **options):
    return subprocess.run([*COMMAND, *line.split()], capture_output=True, text=True, **options)


def test_a_process_prints_only_json_and_its_progress(tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import atexit, os\nprint('hello')\nos.write(1, b'hello')\n"
        "for stream in (1, 2): atexit.register(os.write, stream, b'goodbye')\n"
    )
    done = start("convert model out --inputs small.npz large.npy --import chatty --json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["passed"], report["engine_count"], len(report["plugins"])) == (True, 1, 2)
    shapes = report["signatures"][models.KEY]["shapes"]["x"]
    assert (shapes["min"], shapes["max"]) == ([2, 4], [6, 4])
    steps = done.stderr.splitlines()
    assert steps[0] == "Loading TensorFlow..."
    assert all(step.endswith("...") for step in steps), done.stderr
    assert re.match(r"\[0:\d\d:\d\d\] Comparing", steps[-1])
    assert not list((tmp_path / "scratch").iterdir())


def test_a_range_of_shapes(run):
    done = run("convert model out --shape x=2x4:9x4")
    assert done.status == 0, done.err
    assert "covers float32[2..9, 4]" in done.out


def test_a_folder_of_images(run, tmp_path):
    models.save(tmp_path / "vision", lambda x: {"y": tf.tanh(x * 2) + 1}, x=[None, None, 4, 3])
    (tmp_path / "photos").mkdir()
    for height in (3, 5):
        PIL.Image.new("RGB", (8, height), "red").save(tmp_path / "photos" / f"{height}.jpg")
    done = run("convert vision out --inputs photos --level 0")
    assert "covers float32[1, 3..5, 4, 3]" in done.out
    assert "pixels from 0 to 1" in done.out
    assert run("verify vision out --inputs photos --pixel-range -1 1").status == 0
    assert "--pixel-range 0 255" in run("convert vision int8 --inputs photos --precision INT8").err


def test_convert_replaces_only_with_force(run, tmp_path):
    done = run("convert model out --precision fp16")
    assert done.status == 0
    assert done.out.startswith("1 engine, FP16")
    assert done.out.endswith("Wrote out\n")

    refused = run("convert other out")
    assert (refused.status, refused.out) == (2, "")
    assert "--force" in refused.err
    assert len(tftrt_ops.inspect("out").plugins) == 2

    assert run("convert other out --force").status == 0
    assert len(tftrt_ops.inspect("out").plugins) == 1


@pytest.mark.skipif(models.ON_GPU, reason="needs a host with no GPU")
def test_a_failed_check_exits_1_with_the_report(run, tmp_path):
    done = run("convert model out --strict --json")
    report = json.loads(done.out)
    assert (done.status, report["passed"], report["engine_count"]) == (1, False, 1)
    assert "no GPU" in report["error"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert absent out", "absent does not exist"),
        ("convert small.npz out", "is a file"),
        ("convert converted out", "converted already"),
        ("convert model small.npz --force", "is not a SavedModel"),
        ("convert model . --force", "working directory"),
        ("convert model out --inputs absent.npz", "absent.npz"),
        ("convert model out --inputs wrong.npz", "fits no signature"),
        ("convert model out --import absent_module", "--import absent_module"),
        ("convert model out --precision INT8", "needs sample inputs"),
        ("convert model out --shape x=1x4 --shape x=8x4", "names x twice"),
        ("convert model out --shape y=1x4:8x4", "it has no input y"),
        ("inspect .", "Did you mean"),
        ("verify converted model", "Give the original first"),
        ("benchmark model --repeats 0", "repeats"),
        ("benchmark model --signature absent", "no signature absent"),
        ("demo --keep model", "model exists"),
    ],
)
def test_bad_input_exits_2_with_a_sentence(run, tmp_path, line, message):
    done = run(f"{line} --json")
    assert done.status == 2
    assert message in json.loads(done.out)["error"]
    assert done.err.splitlines()[-1].startswith("tftrt-ops: ")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "line",
    ["", "melt", "convert model", "convert model out --precision FP8", "convert a b --shape x=1,4"],
)
def test_bad_usage_exits_2(run, line):
    done = run(line)
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("usage: tftrt-ops")


@pytest.mark.parametrize("error", [ValueError("a fault of ours"), OSError(errno.ENOSPC, "Full")])
def test_a_fault_that_is_not_the_inputs_exits_1(run, monkeypatch, error):
    monkeypatch.setattr(manifest, "write", mock.Mock(side_effect=error))
    assert run("convert model out").status == 1


FULL = os.strerror(errno.ENOSPC)


@pytest.mark.parametrize(
    ("module", "function", "error", "remedy"),
    [
        (manifest, "write", OSError(errno.ENOSPC, FULL), "set TMPDIR"),
        (manifest, "write", tf.errors.ResourceExhaustedError(None, None, FULL), "set TMPDIR"),
        (shutil, "move", shutil.Error([("a", "b", FULL)] * 9), "for out: "),
    ],
)
def test_a_full_disk_is_one_sentence(run, monkeypatch, tmp_path, module, function, error, remedy):
    monkeypatch.setattr(module, function, mock.Mock(side_effect=error))
    done = run("convert model out")
    assert (done.status, done.out) == (1, "")
    assert re.fullmatch(rf"tftrt-ops: {FULL} for \S+: [^.]+\.", done.err.splitlines()[-1])
    assert remedy in done.err
    assert not [*tmp_path.glob("out"), *tmp_path.glob(".tftrt-ops*")]


def test_require_full_exits_1_with_the_summary(run):
    done = run("convert model out --require-full --exclude Relu --json")
    summary = json.loads(done.out)["summary"]
    assert (done.status, summary["outside"][0]["ops"]) == (1, {"Relu": 2})


def test_inspect(run):
    planned, stored = (json.loads(run(f"inspect {m} --json").out) for m in ("model", "converted"))
    assert planned["engine_count"] == stored["engine_count"] == 1
    assert planned["plugins"] == stored["plugins"]
    assert "not converted" in planned["notes"][0]
    done = run("inspect converted --layers")
    assert done.status == 0
    for text in ("covers float32[1..8, 4]", "plugin TftrtIncrement", "Layers of TftrtEngine"):
        assert text in done.out


def test_verify(run):
    same = run("verify model converted --inputs small.npz --json")
    assert (same.status, json.loads(same.out)["passed"]) == (0, True)
    differs = run("verify other converted")
    assert differs.status == 1
    assert "FAILED: Output y" in differs.out
    assert run("verify other converted --tolerance 100").status == 0


def test_benchmark(run):
    done = run("benchmark model --inputs small.npz --repeats 2 --json")
    assert done.status == 0, done.err
    rows = {row["variant"]: row for row in json.loads(done.out)["rows"]}
    # Without TF-TRT, XLA lacks our ops too.
    others = {"XLA": 0, "stock TF-TRT": 2, "TF-TRT backend": 1} if HAS_TFTRT else {}
    engines = [(variant, row["engines"]) for variant, row in rows.items()]
    assert engines == list({"TensorFlow": 0, **others, "tftrt_ops": 1}.items())
    assert all(row["shapes"] == {"x": [2, 4]} for row in rows.values())


@pytest.mark.slow
def test_demo(run, tmp_path):
    pytest.importorskip("sklearn")
    done = run("demo --keep kept --json")
    assert done.status == 0, done.err
    outcome = json.loads(done.out)
    assert min(outcome["accuracy_before"], outcome["accuracy_after"]) >= 0.9
    assert outcome["engines_without_plugins"] > outcome["engines_with_plugins"] == 1
    assert outcome["report"]["backend"] == "direct"
    assert outcome["engines_through_tftrt"] == (1 if HAS_TFTRT else None)
    assert outcome["report"]["engines_ran"] == bool(outcome["latency"]) == models.ON_GPU
    assert run("verify kept/original kept/converted --inputs kept/batch256.npz").status == 0


def test_doctor(run):
    done = run("doctor --json")
    checks = {row["check"]: row["status"] for row in json.loads(done.out)["checks"]}
    assert done.status == 0
    assert checks["TensorFlow"] == checks["Self-test"] == "ok"
    assert checks["TF-TRT"] == ("ok" if HAS_TFTRT else "note")
    assert checks["GPU"] == ("ok" if models.ON_GPU else "note")
    assert (checks["TensorRT"] == "ok") == bool(tensorrt_setup.find())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_a_killed_conversion_leaves_nothing_half_written(tmp_path, number):
    """The imported module signals its own process just after the model's files are written."""
    (tmp_path / "killer.py").write_text(
        "import signal\n"
        "from tftrt_ops.model import manifest\n"
        f"manifest.write = lambda *_: signal.raise_signal({int(number)})\n"
    )
    (tmp_path / "outputs" / "out").mkdir(parents=True)
    (tmp_path / "outputs" / "out" / "saved_model.pb").touch()
    done = start("convert model outputs/out --force --import killer")
    assert done.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert [path.name for path in (tmp_path / "outputs").rglob("*")] == ["out", "saved_model.pb"]
    if number == signal.SIGTERM:
        assert not list((tmp_path / "scratch").glob("tftrt-ops-*"))


def interrupted(line, step):
    """Sends Ctrl-C soon after the command shows this step. Gives its status and its later lines."""
    with subprocess.Popen(
        [*COMMAND, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A job may ignore it.
    ) as process:
        try:
            assert any(step in shown for shown in process.stderr)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            sent, status = time.monotonic(), process.wait(100)
            print(f"It stopped after {time.monotonic() - sent:.1f} s")
            return status, process.stderr.read()
        finally:
            process.kill()


def test_ctrl_c_ends_native_code_that_never_returns(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import ctypes\n"
        "from tftrt_ops.model import manifest\n"
        "lock, mutex = ctypes.CDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)\n"
        "manifest.write = lambda *_: [lock(mutex), lock(mutex)]\n"
    )
    assert interrupted("convert model out --import stuck", "the converted model") == (130, "")
    assert not [*(tmp_path / "scratch").iterdir(), *tmp_path.glob("out")]


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_ctrl_c_ends_a_tensorrt_build(tmp_path):
    def slow_to_build(x):
        for width in range(3, 40):
            x = tf.nn.relu(tf.nn.conv2d(x, tf.ones([3, 3, width, width + 1]) / 99, 1, "SAME"))
        return {"y": x}

    models.save(tmp_path / "deep", slow_to_build, x=[None, 64, 64, 3])
    assert interrupted("convert deep out --precision FP16", "engine 1 of 1") == (130, "")
    assert not [*(tmp_path / "scratch").iterdir(), *tmp_path.glob("out")]


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.skipif(not HAS_TFTRT, reason="needs TF-TRT")
def test_tensorrt_is_quiet_where_tensorflow_frees_its_runtime_early():
    done = start("convert model out --backend tftrt --strict --shape x=1x4:8x4")
    assert done.returncode == 0, done.stderr
    assert all(step.endswith("...") for step in done.stderr.splitlines()), done.stderr


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_the_direct_backend_frees_engines_before_their_runtime():
    done = start("verify model converted --strict --verbose")
    assert done.returncode == 0, done.stderr
    assert "Destroying a" not in done.stderr


@pytest.mark.tensorrt
@pytest.mark.parametrize("order", ["tensorflow, tftrt_ops", "tftrt_ops, tensorflow"])
def test_either_import_order_finds_tensorrt(order):
    script = f"""
import {order}
from tensorflow.compiler.tf2tensorrt import _pywrap_py_utils as utils
print(utils.is_tensorrt_enabled(), utils.get_loaded_tensorrt_version()[:2])
"""
    assert models.python(script).stdout.splitlines()[-1] == "True (8, 6)"


def test_without_tensorrt_the_ops_run_and_doctor_gives_the_remedy(tmp_path):
    done = start("doctor --json", env={**os.environ, "TFTRT_OPS_TENSORRT_DIR": str(tmp_path)})
    checks = {row["check"]: row for row in json.loads(done.stdout)["checks"]}
    assert done.returncode == (1 if models.ON_GPU else 0)
    assert "tftrt-ops install-tensorrt" in checks["TensorRT"]["detail"]
    assert checks["Self-test"]["status"] == "ok"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__version__ = '2.12.0'", "but TensorFlow 2.12.0 is installed"),
        (
            "import types\n__version__ = '2.17.0'\n"
            "sysconfig = types.SimpleNamespace(get_build_info=dict)",
            "without TF-TRT",
        ),
        ("raise ModuleNotFoundError", "needs TensorFlow"),
    ],
    ids=["another release", "tensorflow-cpu", "none"],
)
def test_a_wrong_tensorflow_gives_the_remedy(tmp_path, source, message):
    # The working directory comes first on the path.
    (tmp_path / "tensorflow.py").write_text(f"load_op_library = None\n{source}")
    for line in ("convert model out", "doctor"):
        done = start(line)
        said = done.stdout + done.stderr
        assert done.returncode == 1
        assert message in said
        assert "pip install 'tensorflow==2.17.*'" in said
        assert "Traceback" not in said


@pytest.mark.parametrize("given", ["--inputs small.npz", "--shape x=1x4:8x4"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (tf.errors.InvalidArgumentError, "No DNN in stream executor."),
        (tf.errors.InternalError, "No blas support for stream"),
        (tf.errors.FailedPreconditionError, "DNN library initialization failed."),
    ],
)
def test_a_gpu_library_that_cannot_start_is_not_blamed_on_the_inputs(run, given, kind, text):
    function = tf.saved_model.load("other").signatures[models.KEY]
    with mock.patch.object(type(function), "__call__", side_effect=kind(None, None, text)):
        result = run(f"convert other out {given}")
    assert result.status == 1 and not os.path.exists("out")
    assert "could not start cuDNN or cuBLAS" in result.err and "rejects" not in result.err
