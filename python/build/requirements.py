"""The requirements of the package and of its build, which depend on the user's TensorFlow and GPU.

scikit-build-core calls the last three functions, as pyproject.toml tells it to.
"""

import importlib.metadata
import os
import re
import runpy
import site
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Release = tuple[int, int]

_OLDEST = (2, 17)  # It is also the default, as the only one with TF-TRT.
_VARIABLE = "TFTRT_OPS_TENSORFLOW"
_CUDA_CONFIG = Path(__file__).parents[2] / "cc/cmake/cuda_config.py"


def release_of(version: str) -> Release:
    if not (found := re.match(r"(\d+)\.(\d+)", version)):
        sys.exit(f"A release of TensorFlow is written as 2.22, got {version!r}.")
    return int(found[1]), int(found[2])


def users_folders() -> list[str]:
    """Where the user's packages are. pip takes these off sys.path while it builds."""
    personal = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    return [*personal, *site.getsitepackages()]


def _installed(name: str) -> Release | None:
    for found in importlib.metadata.distributions(name=name, path=[*sys.path, *users_folders()]):
        return release_of(found.version)
    return None


def _chosen() -> Release:
    if not (asked := os.environ.get(_VARIABLE)):
        return max(_installed("tensorflow") or _installed("tensorflow-cpu") or _OLDEST, _OLDEST)
    if release_of(asked) < _OLDEST:
        sys.exit(f"{_VARIABLE} must be 2.17 or later, got {asked}.")
    return release_of(asked)


def _tensorflow(release: Release) -> str:
    return "tensorflow=={}.{}.*".format(*release)


def _numpy(release: Release) -> str:
    """These releases cannot be imported with NumPy 2.6, and the later of them do not say so."""
    return "numpy<2.6" if release <= (2, 22) else "numpy"


def dependencies(release: Release, settings: Mapping[str, Any]) -> list[str]:
    # From 1.19, onnx needs a later ml_dtypes than those releases allow.
    onnx = "onnx>=1.17,<1.19" if release < (2, 19) else "onnx>=1.17"
    return [_tensorflow(release), _numpy(release), onnx, *settings["other-dependencies"]]


def get_requires_for_dynamic_metadata(settings: Mapping[str, Any]) -> list[str]:
    nvcc: list[str] = runpy.run_path(str(_CUDA_CONFIG))["build_requirements"]()
    release = _chosen()
    if _installed("tensorflow") != release:
        return [*nvcc, _tensorflow(release), _numpy(release)]
    # The build reads an installed TensorFlow where it lies, and spares a second copy of 2 GB.
    # It takes a NumPy of its own only if the user's will be replaced.
    return nvcc if (_installed("numpy") or (0, 0)) < (2, 6) else [*nvcc, _numpy(release)]


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    return {"dependencies": dependencies(_chosen(), settings)}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Keeps an sdist from promising the TensorFlow of the host that packed it."""
    return {"dependencies": True}
