"""Small C++ files through which tests reach the plugin library's own classes."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from tftrt_ops.native import library

ROOT = Path(__file__).parents[2]


def compiled(name, folder):
    """The library that tests/compiler/NAME.cc makes."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    source, probe = ROOT / "tests" / "compiler" / f"{name}.cc", folder / f"{name}.so"
    plugins = Path(library.plugin_library_path())
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{ROOT}", f"-Wl,-rpath,{plugins.parent}"]
    subprocess.run(["c++", *flags, source, plugins, "-o", probe], check=True)
    return ctypes.CDLL(str(probe))
