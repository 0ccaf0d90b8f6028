"""Whether this host can build and run engines, and if not, the remedy."""

import tensorflow as tf

from tftrt_ops.errors import SetupError
from tftrt_ops.native import library, op_library, tensorrt

_NEWEST_GPU = (9, 0)  # That TensorRT 8.6 has kernels for.


def _gpu() -> tuple[str, tuple[int, ...]] | None:
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return None
    details = tf.config.experimental.get_device_details(gpus[0])
    return details.get("device_name", "GPU"), tuple(details.get("compute_capability", ()))


def gpu_name() -> str | None:
    """The GPU that TensorFlow will use, with its compute capability."""
    gpu = _gpu()
    return gpu and f"{gpu[0]} (sm_{''.join(map(str, gpu[1]))})"


def require_supported_gpu() -> None:
    if (gpu := _gpu()) and gpu[1] > _NEWEST_GPU:
        raise SetupError(
            f"TensorRT 8.6 runs on GPUs up to sm_90, and this one is {gpu_name()}. Here, use the "
            "unconverted model, whose ops still run, or give a later TensorRT the ONNX file from "
            "`tftrt-ops export`. To convert for another GPU, set CUDA_VISIBLE_DEVICES to nothing."
        )


def require_no_other_tensorrt() -> None:
    """TensorFlow would load its own TensorRT beside ours, and hand its objects to our plugins."""
    if not tf.sysconfig.get_build_info().get("is_tensorrt_build"):
        return
    from tensorflow.compiler.tf2tensorrt import _pywrap_py_utils

    major, minor, _ = _pywrap_py_utils.get_linked_tensorrt_version()
    if (major, minor) not in ((8, 6), (0, 0)):
        raise SetupError(
            f"This TensorFlow is linked to TensorRT {major}.{minor}, as in NVIDIA's containers, "
            "and tftrt-ops needs 8.6. Make a virtual environment with TensorFlow from PyPI, and "
            "install tftrt-ops there."
        )


def require_engine_support() -> None:
    """Raises unless conversion can proceed. With no GPU it needs neither TensorRT nor CUDA."""
    op_library.raw_ops()
    require_no_other_tensorrt()
    if gpu_name() is None:
        return
    require_supported_gpu()
    tensorrt.require()  # Without it, TF-TRT would abort at the first engine.
    if not library.build_info()["cuda"]:
        raise SetupError("This build has no CUDA kernels. Reinstall tftrt-ops on this host.")
