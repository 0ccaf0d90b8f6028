"""Decides what `backend="auto"` means."""

import dataclasses
import os

from tftrt_ops.errors import InputError, SetupError
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import op_library

_DEFAULT = "direct"
_VARIABLE = "TFTRT_OPS_BACKEND"


def default_backend() -> str:
    name = os.environ.get(_VARIABLE) or _DEFAULT
    if name not in ("direct", "tftrt"):
        raise InputError(f"{_VARIABLE} must be direct or tftrt, got {name!r}")
    return name


def choose_backend(settings: Settings) -> tuple[Settings, list[str]]:
    """The settings with a backend named, and any note on the choice."""
    name = default_backend() if settings.backend == "auto" else settings.backend
    given = settings.tftrt.given()
    if given.get("use_dynamic_shape"):  # The direct backend has no other mode.
        del given["use_dynamic_shape"]
    if settings.specialize and (name == "tftrt" or given):
        other = f"the option {', '.join(given)}" if name == "direct" else "backend='tftrt'"
        raise InputError(f"The TF-TRT backend cannot specialize. Drop either that or {other}.")
    if name == "tftrt" or not given:
        return dataclasses.replace(settings, backend=name), []

    cause = f"Only the TF-TRT backend has the option {', '.join(given)}"
    if settings.backend == "direct":
        raise InputError(f"{cause}. Drop that, or pass backend='tftrt'.")
    if not op_library.has_tftrt():
        raise SetupError(f"{cause}, and TF-TRT ended at TensorFlow 2.17. Drop the option.")
    return dataclasses.replace(settings, backend="tftrt"), [f"{cause}, so it was used."]
