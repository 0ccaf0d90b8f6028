"""The package's requirements, which depend on the TensorFlow that it is compiled for.

scikit-build-core calls the last two functions, as pyproject.toml tells it to.
"""

import importlib.metadata
import os
import re
import site
import sys
from collections.abc import Mapping
from typing import Any

Release = tuple[int, int]

_OLDEST = (2, 17)  # It is also the default, as the only one with TF-TRT.
_VARIABLE = "TFTRT_OPS_TENSORFLOW"


def release_of(version: str) -> Release:
    if not (found := re.match(r"(\d+)\.(\d+)", version)):
        sys.exit(f"A release of TensorFlow is written as 2.22, got {version!r}.")
    return int(found[1]), int(found[2])


def _installed() -> Release | None:
    """pip takes the user's packages off sys.path while it builds, so their folders are added."""
    user = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    folders = [*sys.path, *user, *site.getsitepackages()]
    for name in ("tensorflow", "tensorflow-cpu"):
        for found in importlib.metadata.distributions(name=name, path=folders):
            return release_of(found.version)
    return None


def _chosen() -> Release:
    if not (asked := os.environ.get(_VARIABLE)):
        return max(_installed() or _OLDEST, _OLDEST)
    if release_of(asked) < _OLDEST:
        sys.exit(f"{_VARIABLE} must be 2.17 or later, got {asked}.")
    return release_of(asked)


def _tensorflow(release: Release) -> str:
    return "tensorflow=={}.{}.*".format(*release)


def dependencies(release: Release, settings: Mapping[str, Any]) -> list[str]:
    # From 1.19, onnx needs a later ml_dtypes than those releases allow.
    onnx = "onnx>=1.17,<1.19" if release < (2, 19) else "onnx>=1.17"
    return [_tensorflow(release), onnx, *settings["other-dependencies"]]


def get_requires_for_dynamic_metadata(settings: Mapping[str, Any]) -> list[str]:
    return [_tensorflow(_chosen())]


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    return {"dependencies": dependencies(_chosen(), settings)}
