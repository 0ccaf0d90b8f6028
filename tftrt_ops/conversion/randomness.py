"""Tells the outputs that are random from those that a converted model gets wrong."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tftrt_ops.conversion.originals import Original
from tftrt_ops.model import compare, signatures
from tftrt_ops.model.samples import Sample
from tftrt_ops.runtime.model import Model

# Two models that drew differently both repeat their draws with a chance of at most a quarter.
_FURTHER_DRAWS = 12


@dataclasses.dataclass(frozen=True)
class Dispute:
    """The first answer in which an output of a converted model differed from the original's."""

    key: str
    output: str
    sample: Sample
    expected: Any

    def is_settled_by(self, outputs: Mapping[str, Any], tolerance: float) -> bool:
        return compare.of_outputs(self.expected, outputs[self.output])[1] <= tolerance


def _not_repeated(
    disputes: Sequence[Dispute],
    original: Original,
    samples: Mapping[str, Sequence[Sample]],
    tolerance: float,
) -> set[tuple[str, str]]:
    """Runs the original a second time, from the same state and with the same calls."""
    original.rewind()
    found = set()
    for key in original.keys:
        for sample in samples[key]:
            own = [each for each in disputes if each.key == key and each.sample is sample]
            if own or key in original.stateful:
                outputs = original.loaded.signatures[key](**sample)
                found |= {(key, d.output) for d in own if not d.is_settled_by(outputs, tolerance)}
    return found


def _repeated_by_chance(dispute: Dispute, function: Any, converted: Any, tolerance: float) -> bool:
    """A draw from few choices often comes up twice in a row."""
    return signatures.is_random(function) and any(
        not dispute.is_settled_by(function(**dispute.sample), tolerance)
        or dispute.is_settled_by(converted(**dispute.sample), tolerance)
        for _ in range(_FURTHER_DRAWS)
    )


def _stopped_drawing(key: str, original: Original, model: Model) -> bool:
    return signatures.is_random(original.loaded.signatures[key]) and not signatures.is_random(
        model.signatures[key].function
    )


def varying(
    disputes: Sequence[Dispute],
    original: Original,
    model: Model,
    samples: Mapping[str, Sequence[Sample]],
    tolerance: float,
) -> set[tuple[str, str]]:
    """The signature and the name of each disputed output that the original does not repeat.

    That is no excuse for a converted signature that has lost the original's random ops.
    """
    fixed = {key for key in {d.key for d in disputes} if _stopped_drawing(key, original, model)}
    disputes = [each for each in disputes if each.key not in fixed]
    found = _not_repeated(disputes, original, samples, tolerance) if disputes else set()
    for each in (each for each in disputes if (each.key, each.output) not in found):
        functions = original.loaded.signatures[each.key], model.signatures[each.key].function
        if _repeated_by_chance(each, *functions, tolerance):
            found.add((each.key, each.output))
    return found
