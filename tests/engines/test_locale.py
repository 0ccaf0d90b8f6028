"""Compiling leaves Python's default encoding as it was."""

import os

import pytest
import tensorflow as tf
from support import models

AS_NVRTC_DOES = """
import ctypes, locale
from tftrt_ops import benchmark
libc = ctypes.CDLL(None)
libc.newlocale.restype = ctypes.c_void_p
with benchmark.builder_held():
    libc.uselocale(ctypes.c_void_p(libc.newlocale(1 << locale.LC_CTYPE, b"C", None)))
    print(locale.nl_langinfo(locale.CODESET))
print(locale.nl_langinfo(locale.CODESET))
"""

BUILDING = """
import locale, sys, numpy as np, tftrt_ops
x = np.ones((8, 4), "f")
tftrt_ops.convert(*sys.argv[1:], [{"x": x}], strict=True, save_engines=False)
print(locale.nl_langinfo(locale.CODESET))
tftrt_ops.load(sys.argv[2], strict=True)(x=x)
print(locale.nl_langinfo(locale.CODESET))
"""


def encodings(code, *args):
    return models.python(code, *args, env={**os.environ, "LC_ALL": "C.UTF-8"}).stdout.split()


@pytest.mark.backends("direct", "tftrt")
def test_the_threads_locale_comes_back():
    assert encodings(AS_NVRTC_DOES) == ["ANSI_X3.4-1968", "UTF-8"]


@pytest.mark.gpu
@pytest.mark.backends("direct", "tftrt")
def test_building_keeps_the_encoding(tmp_path):
    def pointwise(x):  # TensorRT compiles a kernel for it.
        return {"y": tf.sigmoid(tf.exp(x) * x + 1) * x}

    source = models.save(tmp_path / "a", pointwise, x=[None, 4])
    assert encodings(BUILDING, source, tmp_path / "b") == ["UTF-8", "UTF-8"]
