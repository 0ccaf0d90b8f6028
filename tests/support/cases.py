"""Conformance cases from the folder that TFTRT_OPS_CASES names, where it is set."""

import json
import os
from pathlib import Path

import numpy as np

FOLDER = os.environ.get("TFTRT_OPS_CASES")


def array(stored):
    return np.array(stored["data"], stored["dtype"]).reshape(stored["shape"])


def load():
    files = sorted(Path(FOLDER).glob("*.jsonl")) if FOLDER else []
    assert files or not FOLDER, f"{FOLDER} has no cases"
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def inputs_of(case):
    return {name: array(stored) for name, stored in case["inputs"].items()}


def check(case, outputs):
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    rounds = {case["attrs"].get("reduction"), case["attrs"].get("pooling_type")} & {
        "add",
        "mul",
        "mean",
        "avg",
    }
    for actual, expected in zip(map(np.asarray, outputs), map(array, case["outputs"]), strict=True):
        assert actual.shape == expected.shape, case["name"]
        if expected.dtype.kind == "f":
            assert actual.dtype == expected.dtype, case["name"]
        if rounds and expected.dtype.kind == "f":
            rtol, atol = (2e-3, 2e-3) if expected.dtype == np.float16 else (1e-5, 1e-6)
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=case["name"])
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=case["name"])
