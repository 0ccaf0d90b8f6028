"""Makes PyTriton's Python backend, which is a program of its own, run on this interpreter."""

import ctypes
import importlib.util
import os
import sys
import sysconfig
from pathlib import Path

from tftrt_ops.errors import SetupError

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_LIBPYTHON = f"libpython{_VERSION}.so.1.0"


def _own_libpython() -> Path | None:
    folders = (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib"))
    paths = (Path(folder, _LIBPYTHON) for folder in folders if folder)
    return next((path for path in paths if path.exists()), None)


def require_triton() -> None:
    """Raises SetupError, with the remedy, if Triton could not start here."""
    if importlib.util.find_spec("pytriton") is None:
        raise SetupError(
            "Serving needs PyTriton. In the tftrt-ops checkout, run: pip install '.[serve]'"
        )
    if _own_libpython() is None:
        try:
            ctypes.CDLL(_LIBPYTHON, os.RTLD_LAZY)
        except OSError:
            raise SetupError(
                f"Triton needs {_LIBPYTHON}, and this Python has none. On Debian or Ubuntu, run "
                f"`apt install libpython{_VERSION}`. Elsewhere, use a Python that was built with "
                "--enable-shared."
            ) from None


def backend_environment(folder: Path) -> dict[str, str]:
    """The variables that give the backend this interpreter's libpython and packages.

    A libpython of another patch release fails on this standard library. It is linked into `folder`
    so that the libraries beside it do not shadow Triton's.
    """
    if libpython := _own_libpython():
        (folder / _LIBPYTHON).symlink_to(libpython)
    inherited = os.environ.get("LD_LIBRARY_PATH")
    return {
        "LD_LIBRARY_PATH": f"{folder}:{inherited}" if inherited else str(folder),
        "PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}",
        "PYTHONPATH": os.pathsep.join(entry for entry in sys.path[1:] if entry),
        "CUDA_VISIBLE_DEVICES": "",  # Triton would reserve memory on every GPU, and uses none.
    }
