"""NVRTC leaves the thread that compiles in the C locale, and Python then opens text as ASCII.

That holds for the NVRTC inside TensorRT 8.6, and for the one that TensorFlow 2.17 asks for.
"""

import contextlib
import ctypes
from collections.abc import Iterator

_uselocale = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("uselocale", ctypes.CDLL(None)))


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """`locale.setlocale` cannot do this, since a thread's own locale overrides the process's."""
    before = _uselocale(None)
    try:
        yield
    finally:
        _uselocale(before)
