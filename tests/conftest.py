import importlib.util
import os

import pytest
from support import memory

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Tests start more processes.
os.environ.setdefault("TFTRT_OPS_TIMING_CACHE", "off")  # Tests leave the home folder alone.

import tftrt_ops
from tftrt_ops import tensorrt_setup

collect_ignore, collect_ignore_glob = [], []
if not importlib.util.find_spec("tensorflow"):
    collect_ignore = [name for name in os.listdir(os.path.dirname(__file__)) if name != "kernels"]
elif not tftrt_ops.build_info()["tftrt"]:
    collect_ignore_glob = ["*/test_tftrt_*.py"]


def pytest_generate_tests(metafunc):
    """Runs a test once for each of its `backends`, of those that this TensorFlow has."""
    if marker := metafunc.definition.get_closest_marker("backends"):
        absent = pytest.mark.skipif(not tftrt_ops.build_info()["tftrt"], reason="needs TF-TRT")
        names = [pytest.param(n, marks=absent if n == "tftrt" else ()) for n in marker.args]
        metafunc.parametrize("backend", names, indirect=True, scope="module")


@pytest.fixture(scope="module", autouse=True)
def backend(request):
    """What "auto" means, in the processes that a test starts too."""
    with pytest.MonkeyPatch.context() as patch:
        if name := getattr(request, "param", None):
            patch.setenv("TFTRT_OPS_BACKEND", name)
        yield name


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and memory.driver() is None:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("tensorrt") and tensorrt_setup.find() is None:
        pytest.skip("needs TensorRT 8.6: run `tftrt-ops install-tensorrt`")
