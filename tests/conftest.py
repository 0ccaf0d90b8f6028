import importlib.util
import os

import pytest
from support import memory

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Tests start more processes.

import tftrt_ops
from tftrt_ops import tensorrt_setup

collect_ignore = []
if not importlib.util.find_spec("tensorflow"):
    collect_ignore = [name for name in os.listdir(os.path.dirname(__file__)) if name != "kernels"]
elif not tftrt_ops.build_info()["tftrt"]:
    collect_ignore = ["conversion", "engines"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and memory.driver() is None:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("tensorrt") and tensorrt_setup.find() is None:
        pytest.skip("needs TensorRT 8.6: run `tftrt-ops install-tensorrt`")
