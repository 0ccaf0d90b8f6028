"""Runs a kernel on NumPy arrays, with no TensorFlow.

TFTRT_OPS_SANITIZER=N keeps every Nth problem and leaves device memory uninitialized.
"""

import itertools
import math
import os

import numpy as np
import pytest

from support import problems
from tftrt_ops.kernels import Kernel

SANITIZER = int(os.environ.get("TFTRT_OPS_SANITIZER", 0))
UNALIGNED = pytest.mark.parametrize("unaligned", [False, True], ids=["aligned", "unaligned"])


def describe(inputs):
    return [(x.dtype.name, x.shape) for x in inputs]


def run(buffer, op, inputs, attrs, unaligned=False, deterministic=False):
    """Returns a reader for each output: `read()` gives all of it, and `read(shape)` its start."""
    kernel = Kernel(problems.OPS.get(op, op), describe(inputs), attrs, deterministic)
    tensors = [(np.dtype(d), shape) for d, shape in describe(inputs) + kernel.outputs]
    held = [buffer(math.prod(s) * d.itemsize, d.itemsize * unaligned) for d, s in tensors]
    workspace = buffer(kernel.workspace_bytes if buffer.on_gpu else 0, unaligned)
    for place, array in zip(held, inputs, strict=False):
        place.write(array)
    if not SANITIZER:
        for place in [*held[len(inputs) :], workspace]:
            place.poison()
    kernel.bind([place.address for place in held], buffer.on_gpu, workspace.address)()
    held[0].read(np.uint8, [0])  # Waits for the kernel, while the workspace is alive.
    return [
        lambda shape=full, place=place, dtype=dtype: place.read(dtype, shape)
        for place, (dtype, full) in list(zip(held, tensors, strict=True))[len(inputs) :]
    ]


def some(generated):
    return itertools.islice(generated, 0, None, SANITIZER or 1)
