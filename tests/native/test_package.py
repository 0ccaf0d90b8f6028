"""What every build route must install, and that its libraries work together."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tftrt_ops
from tftrt_ops.native import interface, library

ROOT = Path(__file__).parents[2]
HAS_TFTRT = tftrt_ops.build_info()["tftrt"]


def files_in(folder, *patterns):
    found = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return {str(path.relative_to(folder)) for path in found if "__pycache__" not in path.parts}


def test_installs_the_sources_the_libraries_and_the_headers():
    shims = {f"lib/shim/lib{name}.so.8.6.1" for name in ("nvinfer", "nvinfer_plugin")}
    built = {"lib/build.json", "lib/libtftrt_ops.so", "lib/libtftrt_plugins.so", *shims}
    headers = files_in(ROOT, "cc/core/*.h", "cc/core/*.cuh", "cc/cmake/*")
    expected = files_in(ROOT / "tftrt_ops", "**/*") | built | {f"include/{h}" for h in headers}
    assert files_in(library.package_dir(), "**/*") == expected


def test_build_info_describes_the_libraries():
    info = tftrt_ops.build_info()
    assert info["tensorflow"].split(".")[:2] == tf.__version__.split(".")[:2]
    assert bool(info["cuda_archs"]) == bool(info["cuda"])
    assert {op["has_gpu_kernel"] for op in interface.ops().values()} == {bool(info["cuda"])}


def test_plugin_library_needs_no_tensorflow():
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    command = [sys.executable, "-c", script, tftrt_ops.plugin_library_path()]
    mapped = subprocess.check_output(command, text=True)
    assert "libtftrt_plugins.so" in mapped
    assert "libtensorflow" not in mapped


@pytest.mark.tensorrt
@pytest.mark.parametrize(
    ("name", "symbol"),
    [("nvinfer", "getInferLibVersion"), ("nvinfer_plugin", "initLibNvInferPlugins")],
)
def test_tensorrt_opens_by_the_name_that_tensorflow_uses(name, symbol):
    def address(file):
        return ctypes.cast(getattr(ctypes.CDLL(file), symbol), ctypes.c_void_p).value

    assert address(f"lib{name}.so.8.6.1") == address(f"lib{name}.so.8")


def test_saved_model_keeps_an_op_and_its_gradient(tmp_path):
    module = tf.Module()
    module.call = tf.function(
        lambda x: tftrt_ops.scatter_elements(x, [0, 0], tftrt_ops.increment(x), reduction="add"),
        input_signature=[tf.TensorSpec([2])],
    )
    tf.saved_model.save(module, str(tmp_path))
    loaded, x = tf.saved_model.load(str(tmp_path)), tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.call(x)
    np.testing.assert_array_equal(y, [6, 2])
    np.testing.assert_array_equal(tape.gradient(y, x), [2, 2])


@pytest.mark.skipif(HAS_TFTRT, reason="needs a TensorFlow without TF-TRT")
def test_asking_for_tftrt_says_that_it_ended(tmp_path):
    message = "TF-TRT ended at TensorFlow 2.17"
    for options in ({"backend": "tftrt"}, {"use_dynamic_shape": False}):
        with pytest.raises(tftrt_ops.SetupError, match=message):
            tftrt_ops.convert(tmp_path, tmp_path / "out", **options)
    command = [sys.executable, "-m", "tftrt_ops", "convert", ".", "out", "--backend", "tftrt"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert message in " ".join(done.stderr.split())
