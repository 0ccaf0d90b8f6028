"""Loads the op library into TensorFlow, once it is known to suit that TensorFlow."""

import ctypes
import functools
from types import ModuleType

from tftrt_ops import _native, tensorrt_setup
from tftrt_ops.errors import SetupError

# Before TensorFlow, which would log that it is missing, and before the op library, whose own
# search does not know sys.path.
if _native.build_info()["tftrt"]:
    tensorrt_setup.find()

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    raise SetupError("tftrt_ops needs TensorFlow. Run: pip install 'tensorflow==2.17.*'") from error


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def check_tensorflow() -> None:
    built = _native.build_info()
    wanted = _release(built["tensorflow"])
    if _release(tf.__version__) != wanted:
        found = f"TensorFlow {tf.__version__}"
    elif built["tftrt"] and not tf.sysconfig.get_build_info().get("is_tensorrt_build"):
        found = "a TensorFlow without TF-TRT, such as tensorflow-cpu,"
    else:
        return
    raise SetupError(
        f"tftrt_ops was built for tensorflow {wanted}, but {found} is installed. Either run "
        f"`pip install 'tensorflow=={wanted}.*'`, or rebuild in the tftrt_ops checkout with "
        "`pip install scikit-build-core && pip install --no-build-isolation --no-deps .`"
    )


def library_path() -> str:
    """The library for `tf.load_op_library`, and for C and C++ hosts."""
    check_tensorflow()
    return str(_native.package_dir() / "lib" / "libtftrt_ops.so")


@functools.cache
def raw_ops() -> ModuleType:
    module: ModuleType = tf.load_op_library(library_path())
    return module


def require_tftrt() -> None:
    if not _native.build_info()["tftrt"]:
        raise SetupError(
            f"TF-TRT ended at TensorFlow 2.17, and this TensorFlow {tf.__version__} does not have "
            "it. The ops still run here. To convert or serve engines, make an environment with "
            "tensorflow==2.17.* and install tftrt-ops there."
        )


@functools.cache
def converter_library() -> ctypes.CDLL:
    """The op library's own C interface."""
    require_tftrt()
    raw_ops()
    library = ctypes.CDLL(library_path())
    library.tftrt_segments_run_on_cpu.restype = ctypes.c_int64
    library.tftrt_watch_warnings()
    return library


def gpu_name() -> str | None:
    """The GPU that TensorFlow will use, with its compute capability."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return None
    details = tf.config.experimental.get_device_details(gpus[0])
    capability = "".join(map(str, details.get("compute_capability", ())))
    return f"{details.get('device_name', 'GPU')} (sm_{capability})"


def require_engine_support() -> None:
    """Raises unless TF-TRT can proceed. With no GPU it needs neither TensorRT nor CUDA."""
    converter_library()
    if gpu_name() is None:
        return
    tensorrt_setup.require()  # Without it, TensorFlow would abort at the first engine.
    if not _native.build_info()["cuda"]:
        raise SetupError("This build has no CUDA kernels. Reinstall tftrt-ops with nvcc on PATH.")
