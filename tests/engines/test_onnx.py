"""The plugin library in TensorRT's own Python API, in a process that has no TensorFlow."""

import importlib.util
from pathlib import Path

import pytest
from support import models

import tftrt_ops

pytestmark = pytest.mark.gpu


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("onnx", "tensorrt"))),
    reason="needs onnx and TensorRT's Python bindings",
)
def test_onnx_graph_with_our_nodes():
    run = "import sys; sys.path.append(sys.argv[2]); import engines.onnx_program"
    done = models.python(run, tftrt_ops.plugin_library_path(), Path(__file__).parents[1])
    assert "same answers" in done.stdout
