"""Loads the model that is to be converted or compared with, and finds samples for it."""

import dataclasses
import gc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.saved import plain
from tftrt_ops.errors import InputError
from tftrt_ops.model import samples, signatures
from tftrt_ops.model.backend import Job, Progress
from tftrt_ops.model.report import Range
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.settings import Settings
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


class Original:
    """A loaded model, whose calls may change its state in memory and never on disk."""

    def __init__(self, source: StoredModel) -> None:
        self._source, self.loaded = source, load(source)
        self.keys = list(self.loaded.signatures)
        self.stateful = signatures.stateful(self.loaded.signatures)

    def job(
        self,
        wanted: Mapping[str, list[Sample]],
        settings: Settings,
        progress: Progress,
        specialized: Mapping[str, list[Sample]] | None = None,
    ) -> Job:
        return Job(
            self._source,
            self.loaded,
            wanted,
            settings,
            progress,
            stateful=self.stateful,
            specialized=specialized or {},
        )

    def rewind(self) -> None:
        """Goes back to the stored state. Only loading again does so for every kind of state."""
        if self.stateful:
            del self.loaded
            gc.collect()  # The old weights go before the new ones come.
            self.loaded = self._source.load()


def choose_samples(
    original: Original, inputs: Any, built_for: Mapping[str, Mapping[str, Range]] | None = None
) -> Chosen:
    """The user's samples, or made-up ones. The original is then in its stored state again."""
    chosen = _try_samples(original.loaded.signatures, inputs, built_for or {})
    original.rewind()
    return chosen


def _try_samples(
    functions: Mapping[str, Any], inputs: Any, built_for: Mapping[str, Mapping[str, Range]]
) -> Chosen:
    assigned, notes = samples.assign(inputs, functions), []
    for key, function in functions.items():
        if assigned[key]:
            rejection = tf.errors.InvalidArgumentError
            samples.require_accepted(f"The original {key}", function, assigned[key], rejection)
        else:
            assigned[key] = samples.make_up(function, built_for.get(key, {}))
            notes.append(
                f"{key} was given no sample inputs, so it ran on made-up ones."
                if assigned[key]
                else f"{key} was given no sample inputs, so it was not run. An engine that is not "
                "built yet will cover only the shapes of its first call."
            )
    return Chosen(assigned, notes)
