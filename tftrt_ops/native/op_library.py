"""Loads the op library into TensorFlow, once it is known to suit that TensorFlow."""

import functools
import importlib.util
from types import ModuleType

from tftrt_ops.errors import SetupError
from tftrt_ops.native import library, tensorrt


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


# Before TensorFlow, which would log that it is missing, and before the op library, whose own
# search does not know sys.path.
if library.build_info()["tftrt"]:
    tensorrt.find()

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    _wanted = _release(library.build_info()["tensorflow"])
    raise SetupError(
        f"tftrt_ops needs TensorFlow. Run: pip install 'tensorflow=={_wanted}.*'"
    ) from error


def check_tensorflow() -> None:
    built = library.build_info()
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
        "`pip install .`"
    )


def library_path() -> str:
    """The library for `tf.load_op_library`, and for C and C++ hosts."""
    check_tensorflow()
    return library.op_library_path()


@functools.cache
def raw_ops() -> ModuleType:
    module: ModuleType = tf.load_op_library(library_path())
    return module


def has_tftrt() -> bool:
    """Whether TensorFlow has TF-TRT, and this package its backend for it."""
    return bool(library.build_info()["tftrt"] and importlib.util.find_spec("tftrt_ops.tftrt"))


def require_tftrt() -> None:
    if not has_tftrt():
        raise SetupError(
            f"TF-TRT ended at TensorFlow 2.17, and this TensorFlow {tf.__version__} does not have "
            "it. Use the direct backend. `tftrt-ops convert` also takes a model that TF-TRT "
            "converted, and converts it again."
        )
