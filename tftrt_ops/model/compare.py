"""Compares a converted model's answers with the original's."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

# Engines use TF32 by default, as TensorFlow does, so even FP32 results differ a little.
TOLERANCES = {"FP32": 5e-3, "FP16": 5e-2, "INT8": 0.3}


def difference(expected: Any, actual: Any) -> tuple[float, float]:
    """The largest absolute difference between two arrays, and their error.

    For floats the error is that difference over the largest expected magnitude. For anything
    else it is the share of elements that differ. Other shapes, or other NaNs, are infinitely far.
    """
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return math.inf, math.inf
    differs = expected != actual
    if not np.any(differs):
        return 0.0, 0.0
    if expected.dtype.kind in "OSU":
        return math.inf, float(np.mean(differs))
    wanted, got = expected.astype(np.float64), actual.astype(np.float64)
    differs &= ~(np.isnan(wanted) & np.isnan(got))
    gaps = np.nan_to_num(np.abs(wanted[differs] - got[differs]), nan=math.inf, posinf=math.inf)
    largest = float(gaps.max(initial=0))
    if expected.dtype.kind in "biu":
        return largest, float(np.mean(differs))
    return largest, largest / float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-6))


def of_outputs(expected: Any, actual: Any) -> tuple[float, float]:
    """`difference`, also of ragged and sparse tensors, and of None for a missing output."""
    wanted, got = (tf.nest.flatten(x, expand_composites=True) for x in (expected, actual))
    if actual is None or len(wanted) != len(got):
        return math.inf, math.inf
    gaps, errors = zip(*map(difference, wanted, got), strict=True)
    return max(gaps), max(errors)


def cause_of(error: Any) -> str:
    """The end of a TensorFlow error's message. The Python stack that made the node comes first."""
    return " ".join(error.message.strip().splitlines()[-2:])
