"""Check this installation, and say how to mend what is wrong."""

import argparse
import ctypes
from collections.abc import Callable

import tftrt_ops
from tftrt_ops.cli._console import Progress, Result
from tftrt_ops.errors import SetupError
from tftrt_ops.native import tensorrt


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "On a host with no GPU, what only engines need is a note and not a failure."


def _has_nvidia_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _tensorflow() -> str:
    tftrt_ops.activate()
    import tensorflow as tf

    return f"{tf.__version__}, with {tftrt_ops.library_path()}"


def _conversion() -> str:
    from tftrt_ops.native import op_library

    op_library.require_tftrt()
    return "converters are registered"


def _linked_tensorrt() -> str:
    from tftrt_ops.native import host

    host.require_no_other_tensorrt()
    return "TensorFlow asks for no other TensorRT than 8.6"


def _cuda() -> str:
    build = tftrt_ops.build_info()
    if not build["cuda"]:
        raise SetupError("This build is CPU-only. For GPU kernels, reinstall on a GPU host.")
    return f"built by nvcc {build['cuda']} for {build['cuda_archs']}"


def _tensorrt() -> str:
    found = tensorrt.require()
    return f"{found.version}, at {found.path}"


def _gpu() -> str:
    from tftrt_ops.native import host

    if name := host.gpu_name():
        host.require_supported_gpu()
        return name
    if _has_nvidia_gpu():
        import tensorflow as tf

        raise SetupError(
            "TensorFlow cannot use the GPU. "
            f"Run: pip install 'tensorflow[and-cuda]=={tf.__version__}'"
        )
    raise SetupError("There is none, so converted models run through their native segments.")


def _kernel() -> str:
    result = tftrt_ops.increment([1.0, 2.0], 0.5)
    if result.numpy().tolist() != [1.5, 2.5]:
        raise SetupError(f"increment gave {result.numpy()}. Reinstall tftrt-ops.")
    return f"increment ran on {result.device.split('device:')[-1]}"


def run(args: argparse.Namespace, progress: Progress) -> Result:
    on_gpu = _has_nvidia_gpu()
    # The last item says whether a problem is a failure.
    checks: list[tuple[str, Callable[[], str], bool]] = [
        ("TensorFlow", _tensorflow, True),
        ("Linking", _linked_tensorrt, True),
        ("TF-TRT", _conversion, False),
        ("CUDA kernels", _cuda, on_gpu),
        ("TensorRT", _tensorrt, on_gpu),
        ("GPU", _gpu, on_gpu),
        ("Self-test", _kernel, True),
    ]
    progress("Checking")
    rows = []
    for name, check, required in checks:
        try:
            status, detail = "ok", check()
        except Exception as error:
            status, detail = "failed" if required else "note", str(error)
        rows.append({"check": name, "status": status, "detail": detail})
        if status == "failed" and check is _tensorflow:
            break
    passed = all(row["status"] != "failed" for row in rows)
    text = "\n".join(f"{row['status']:<7}{row['check']:<14}{row['detail']}" for row in rows)
    return Result(
        {"passed": passed, "version": tftrt_ops.__version__, "checks": rows},
        text,
        0 if passed else 1,
    )
