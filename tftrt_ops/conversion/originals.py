"""Loads the model that is to be converted or compared with, and finds samples for it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.saved import plain
from tftrt_ops.errors import InputError
from tftrt_ops.model import samples, signatures
from tftrt_ops.model.report import Range
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.stored import StoredModel


@dataclasses.dataclass(frozen=True)
class Chosen:
    samples: dict[str, list[Sample]]  # For every signature.
    notes: list[str]


def as_source(model: StoredModel, backend: str) -> StoredModel:
    """The direct backend starts from the native segments of a model that TF-TRT converted."""
    return plain.without_tftrt(model) if backend == "direct" else model


def load(source: StoredModel) -> Any:
    if source.backend:
        raise InputError(
            f"{source.path} is converted already. Give the model that it was made from."
        )
    source.require_ops()
    loaded = source.load()
    if not loaded.signatures:
        raise InputError(
            f"{source.path} has no signatures. Save it with signatures=, or model.export()."
        )
    return loaded


def choose_samples(
    loaded: Any, inputs: Any, built_for: Mapping[str, Mapping[str, Range]] | None = None
) -> Chosen:
    """The user's samples, or made-up ones. A signature that changes the model gets none."""
    assigned, notes = samples.assign(inputs, loaded.signatures), []
    stateful = signatures.stateful(loaded.signatures)
    for key, function in loaded.signatures.items():
        if key in stateful:
            assigned[key] = []
            notes.append(f"{key} uses variables that change, so it is not converted or compared.")
        elif assigned[key]:
            samples.require_accepted(
                f"The original {key}", function, assigned[key], tf.errors.InvalidArgumentError
            )
        else:
            assigned[key] = samples.make_up(function, (built_for or {}).get(key, {}))
            notes.append(
                f"{key} was given no sample inputs, so it ran on made-up ones."
                if assigned[key]
                else f"{key} was given no sample inputs, so it was not run. An engine that is not "
                "built yet will cover only the shapes of its first call."
            )
    return Chosen(assigned, notes)
