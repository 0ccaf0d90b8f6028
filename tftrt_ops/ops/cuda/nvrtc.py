"""Compiles CUDA text to PTX, with the NVRTC and the headers that pip installs."""

import ctypes
import functools
import importlib.metadata
from pathlib import Path

from tftrt_ops.errors import InputError, SetupError
from tftrt_ops.native import locales

_OLDEST_GPU = "-arch=compute_75"  # The driver compiles PTX for any later one.


def _installed(package: str, file: str) -> Path:
    try:
        return Path(str(importlib.metadata.distribution(package).locate_file(file)))
    except importlib.metadata.PackageNotFoundError:
        raise SetupError(
            f"cuda_op compiles CUDA text with NVRTC, and {package} is missing. Run: "
            "pip install nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12"
        ) from None


@functools.cache
def _library() -> ctypes.CDLL:
    folder = _installed("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib")
    for builtins in folder.glob("libnvrtc-builtins.so.*"):  # NVRTC opens it by its name alone.
        ctypes.CDLL(str(builtins))
    library = ctypes.CDLL(str(folder / "libnvrtc.so.12"))
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


def _check(result: int) -> None:
    if result:
        raise RuntimeError(f"NVRTC failed: {_library().nvrtcGetErrorString(result).decode()}")


def minor_version() -> int:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _check(_library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)))
    return minor.value


def _read(program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    _check(_library()[f"nvrtcGet{what}Size"](program, ctypes.byref(size)))
    text = ctypes.create_string_buffer(size.value)
    _check(_library()[f"nvrtcGet{what}"](program, text))
    return text.value.decode(errors="replace")


@locales.kept()
def compile_to_ptx(source: str, options: tuple[str, ...]) -> str:
    """Raises InputError with the compiler's messages."""
    headers = _installed("nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime/include")
    chooses_gpu = any(option.startswith(("-arch", "--gpu-architecture")) for option in options)
    flags = [f"-I{headers}", *options, *([] if chooses_gpu else [_OLDEST_GPU])]
    nvrtc, program = _library(), ctypes.c_void_p()
    _check(nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None))
    try:
        encoded = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        if nvrtc.nvrtcCompileProgram(program, len(flags), encoded):
            raise InputError(_read(program, "ProgramLog").strip())
        return _read(program, "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
