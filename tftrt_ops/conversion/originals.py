"""Loads the model that is to be converted or compared with, and finds samples for it."""

import dataclasses
import gc
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.saved import plain
from tftrt_ops.conversion import exact_shapes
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
    specialized: dict[str, list[Sample]]  # Those of them that have the shapes in `specialize`.
    calibration: dict[str, list[Sample]]  # The user's own, wherever there are any.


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
        chosen: Chosen | None = None,
    ) -> Job:
        return Job(
            self._source,
            self.loaded,
            wanted,
            settings,
            progress,
            calibration=chosen.calibration if chosen else None,
            stateful=self.stateful,
            specialized=chosen.specialized if chosen else {},
        )

    def to_convert(self, settings: Settings) -> list[str]:
        wanted = self.keys if settings.signatures is None else settings.signatures
        signatures.require_keys(wanted, self.keys)
        return [key for key in self.keys if key in wanted]

    def rewind(self) -> None:
        """Goes back to the stored state. Only loading again does so for every kind of state."""
        if self.stateful:
            del self.loaded
            gc.collect()  # The old weights go before the new ones come.
            self.loaded = self._source.load()


def choose_samples(
    original: Original,
    inputs: Any,
    settings: Settings,
    built_for: Mapping[str, Mapping[str, Range]] | None = None,
) -> Chosen:
    """The user's samples and those for the shapes in `settings`, or else made-up ones. The original
    is then in its stored state again."""
    keys = original.to_convert(settings)
    chosen = _try_samples(original.loaded.signatures, keys, inputs, settings, built_for or {})
    original.rewind()
    return chosen


def _try_samples(
    functions: Mapping[str, Any],
    keys: Sequence[str],
    inputs: Any,
    settings: Settings,
    built_for: Mapping[str, Mapping[str, Range]],
) -> Chosen:
    own, converted = samples.assign(inputs, functions), {key: functions[key] for key in keys}
    for key, function in functions.items():
        rejection = tf.errors.InvalidArgumentError
        samples.require_accepted(f"The original {key}", function, own[key], rejection)
    ends = exact_shapes.at_both_ends(settings.shapes, converted, own)
    given = {
        key: [*own[key], *ends.get(key, ())] or samples.make_up(function, built_for.get(key, {}))
        for key, function in functions.items()
    }
    given, exact = exact_shapes.specialized(settings.specialize, converted, given)
    notes = [
        _without_samples(key, function, given[key], key in ends or key in built_for)
        for key, function in functions.items()
        if not own[key]
    ]
    return Chosen(given, notes, exact, {key: own[key] or given[key] for key in functions})


def _without_samples(key: str, function: Any, made: Sequence[Sample], covered: bool) -> str:
    start = f"{key} was given no sample inputs, so it"
    if not made:
        return (
            f"{start} was not run. An engine that is not built yet will cover only the shapes of "
            f"its first call. {samples.how_to_cover(samples.specs_of(function))}"
        )
    guessed = not covered and len(made) > 1
    return f"{start} ran on made-up ones.{' --shape chooses their sizes.' if guessed else ''}"
