"""Plugins from TensorRT's own library, joined to stock ops, in engines that are reloaded."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tftrt_ops

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]

RELOAD = """
import sys
import numpy as np
import tftrt_ops
from tftrt_ops import _library
from tftrt_ops.conversion import engines, foreign

for folder in sys.argv[1:]:
    model = tftrt_ops.load(f"{folder}/converted", rebuild=False, strict=True)
    with engines.fallback_forbidden():
        np.save(f"{folder}/answer.npy", model(**np.load(f"{folder}/sample.npz"))["y"])
assert _library.converter_library().tftrt_segments_run_on_cpu() == 0
assert sorted(foreign.mappings()) == ["Relu6", "TensorScatterUpdate"]
"""


def convert(folder, function, samples, op, plugin, fields=None, **options):
    specs = {
        name: tf.TensorSpec([None, *array.shape[1:]], array.dtype, name)
        for name, array in samples[0].items()
    }
    concrete = tf.function(function, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(tf.Module(), str(folder / "plain"), concrete)
    tftrt_ops.register_plugin(op, plugin, fields=fields)
    try:
        report = tftrt_ops.convert(
            folder / "plain", folder / "converted", samples, strict=True, **options
        )
    finally:
        tftrt_ops.unregister_plugin(op)
    [engine] = report.engines
    assert engine.ran and [node.op for node in engine.plugins] == [op]
    assert any(f"[plugin {plugin}]" in layer for layer in engine.layers), engine.layers


def test_tensorrts_own_plugins_run_after_a_reload_in_a_new_process(tmp_path):
    random = np.random.default_rng(0)

    def floats(count):
        return random.normal(0, 4, (count, 8)).astype(np.float32)

    def updates(size, count):
        at = random.permutation(size)[:count, None].astype(np.int32)
        return {"x": floats(size), "at": at, "rows": floats(count)}

    scatter, clip = tmp_path / "scatter", tmp_path / "clip"
    convert(
        scatter,
        lambda x, at, rows: {"y": tf.tensor_scatter_nd_update(x * 2, at, rows) + 1},
        [updates(4, 2), updates(64, 16)],
        "TensorScatterUpdate",
        "ScatterND",
    )
    convert(
        clip,
        lambda x: {"y": tf.nn.relu6(x * 2) + 1},
        [{"x": floats(16)}],
        "Relu6",
        "Clip_TRT",
        {"clipMin": 0, "clipMax": 6},
        use_dynamic_shape=False,
    )

    sample, x = updates(20, 5), floats(16)
    np.savez(scatter / "sample.npz", **sample)
    np.savez(clip / "sample.npz", x=x)
    command = [sys.executable, "-c", RELOAD, scatter, clip]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    expected = sample["x"] * 2
    expected[sample["at"][:, 0]] = sample["rows"]
    np.testing.assert_allclose(np.load(scatter / "answer.npy"), expected + 1, atol=1e-5)
    np.testing.assert_allclose(np.load(clip / "answer.npy"), np.clip(x * 2, 0, 6) + 1, atol=1e-5)
