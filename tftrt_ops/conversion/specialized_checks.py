"""Checks general and specialized engines apart, as the latter take calls from the former."""

import dataclasses
from collections.abc import Mapping, Sequence

from tftrt_ops.conversion import checking
from tftrt_ops.conversion.originals import Original
from tftrt_ops.model.backend import Progress
from tftrt_ops.model.report import Report, SignatureReport
from tftrt_ops.model.samples import Sample
from tftrt_ops.runtime.model import Model


def _larger(*found: float | None) -> float | None:
    return max((each for each in found if each is not None), default=None)


def _joined(general: SignatureReport, exact: SignatureReport) -> SignatureReport:
    return dataclasses.replace(
        general,
        engines=[
            dataclasses.replace(engine, specialized=other.specialized)
            for engine, other in zip(general.engines, exact.engines, strict=True)
        ],
        max_difference=_larger(general.max_difference, exact.max_difference),
        max_error=_larger(general.max_error, exact.max_error),
    )


def checked(
    report: Report,
    original: Original,
    model: Model,
    samples: Mapping[str, Sequence[Sample]],
    strict: bool,
    progress: Progress,
) -> Report:
    """As `checking.checked`, for a model that may have specialized engines."""
    plain = model.without_specialized()
    general = checking.checked(report, original, plain, samples, strict, progress)
    if plain is model or not general.passed:
        return general
    del plain
    original.rewind()
    exact = checking.checked(report, original, model, samples, False, progress)
    idle = [each.name for engine in exact.engines for each in engine.specialized if not each.ran]
    return dataclasses.replace(
        general,
        signatures={k: _joined(s, exact.signatures[k]) for k, s in general.signatures.items()},
        failures=[f"With specialized engines: {failure}" for failure in exact.failures],
        unchecked=[*general.unchecked, *(f"No sample ran in {name}." for name in idle)],
    )
