"""Checks that a converted model answers as its original does, and that its engines ran."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.conversion import near_ties, randomness
from tftrt_ops.conversion.originals import Original
from tftrt_ops.conversion.randomness import Dispute
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import compare
from tftrt_ops.model.backend import Progress
from tftrt_ops.model.report import Engine, Report, SignatureReport, Summary
from tftrt_ops.model.samples import Sample
from tftrt_ops.native.counters import EngineCalls
from tftrt_ops.ops import registry
from tftrt_ops.runtime import backends, evidence
from tftrt_ops.runtime.model import Model

NO_GPU = "TensorFlow sees no GPU, so no engine was built or run. Their native segments ran instead."
_NO_GPU_NOR_CALL = "TensorFlow sees no GPU, so no engine was built or run."


@dataclasses.dataclass(frozen=True)
class _Comparison:
    """What the samples of one signature showed."""

    samples: int
    worst: dict[str, tuple[float, float]]  # For each output, as compare.difference gives it.
    calls: dict[str, EngineCalls]
    plugin_runs: dict[str, int]
    error: str | None
    disputes: list[Dispute]


def _compare(
    original: Any, model: Model, key: str, samples: Sequence[Sample], tolerance: float
) -> _Comparison:
    watch, failure = evidence.Watch(model.engine_names), None
    worst: dict[str, tuple[float, float]] = {}
    disputes: dict[str, Dispute] = {}
    for number, sample in enumerate(samples, start=1):
        try:
            actual = model.signatures[key].function(**sample)
        except tf.errors.OpError as error:
            failure = f"The converted {key} fails on sample {number}: {compare.cause_of(error)}"
            break
        for name, expected in original(**sample).items():
            found, known = (
                compare.of_outputs(expected, actual.get(name)),
                worst.get(name, (0.0, 0.0)),
            )
            worst[name] = (max(known[0], found[0]), max(known[1], found[1]))
            if found[1] > tolerance and name in actual:
                disputes.setdefault(name, Dispute(key, name, sample, expected))
    calls, runs = watch.calls(), watch.plugin_runs()
    return _Comparison(len(samples), worst, calls, runs, failure, list(disputes.values()))


def _on_own_inputs(
    report: Report, model: Model, key: str, samples: Sequence[Sample], tolerance: float
) -> tuple[str, list[str]]:
    """For outputs that cannot be compared: what a check of each engine shows, and its failures."""
    if not report.signatures.get(key, SignatureReport()).engines:
        return "", []
    try:
        errors = backends.get(report.backend).engine_errors(model.signatures[key].function, samples)
    except tf.errors.OpError as error:
        return "", [f"The TensorFlow ops of an engine of {key} fail: {compare.cause_of(error)}"]
    if errors is None:
        return "", [
            f"{key} has random outputs, so TF-TRT's engines in it cannot be checked. The default "
            "backend, backend='direct', converts it."
        ]
    shown = (
        " Its engines were compared with their TensorFlow ops on their own inputs, with an error "
        f"of at most {max(errors.values(), default=0):.3g}."
    )
    return shown, [
        f"{name} of {key} differs from its TensorFlow ops by an error of {error:.3g}, and the "
        f"tolerance is {tolerance:g}."
        for name, error in errors.items()
        if error > tolerance
    ]


def _why_not_compared(key: str, random: Sequence[str], tipped: Sequence[str]) -> str:
    reasons = []
    if random:
        reasons.append(
            f"{key} is random: two runs of the original differ in {', '.join(random)}, so only "
            "outputs that repeat were compared."
        )
    if tipped:
        reasons.append(
            f"{key} differs from the original in {', '.join(tipped)}, as when rounding reorders "
            "near ties in a TopK or a non-maximum suppression. So TensorFlow was made to choose by "
            "the engines' own scores, and those were compared too."
        )
    return " ".join(reasons)


def _with_results(signature: SignatureReport, found: _Comparison) -> SignatureReport:
    def with_calls(engine: Engine) -> Engine:
        ran = found.calls.get(engine.name, EngineCalls()).all_ran
        specialized = [with_calls(each) for each in engine.specialized]
        return dataclasses.replace(engine, ran=ran, specialized=specialized)

    return dataclasses.replace(
        signature,
        engines=[with_calls(engine) for engine in signature.engines],
        samples=found.samples,
        max_difference=max((gap for gap, _ in found.worst.values()), default=None),
        max_error=max((error for _, error in found.worst.values()), default=None),
        plugin_runs=found.plugin_runs,
    )


def _failures(key: str, found: _Comparison, tolerance: float) -> Iterator[str]:
    if found.error:
        yield found.error
    for name, (gap, error) in found.worst.items():
        if error > tolerance:
            yield (
                f"Output {name} of {key} differs from the original by up to {gap:.3g}. That is an "
                f"error of {error:.3g}, and the tolerance is {tolerance:g}."
            )


def _unchecked(key: str, signature: SignatureReport, found: _Comparison) -> Iterator[str]:
    if not found.samples:
        yield f"{key} was not run, so its answers were not compared with the original's."
        return
    for engine in signature.engines:
        if found.calls.get(engine.name, EngineCalls()) == EngineCalls():
            yield (
                f"No sample of {key} reached {engine.name}, which lies in a branch or a loop. "
                "Add samples that take every branch."
            )


def _strict_failures(report: Report) -> Iterator[str]:
    """Every engine must have run, and every op that has a plugin must be in one."""
    wanted = registry.ops_for_engines()
    for node in (node for node in report.outside if node.op in wanted):
        yield f"{node.name} stays outside the engines: {node.reason}"
    if not report.gpu:
        yield "TensorFlow sees no GPU, so no engine ran"
    elif not report.engines:
        yield "the model has no engine"
    else:
        yield from (f"{e.name} did not run in TensorRT" for e in report.engines if not e.ran)


def _not_in_one_engine(key: str, signature: SignatureReport) -> Iterator[str]:
    if len(signature.engines) > 1:
        yield f"{key} takes {len(signature.engines)} engines"
    for group in Summary.of([signature]).outside:
        yield f"{key} leaves outside {group}"


def require_full(report: Report) -> None:
    """Raises ConversionError if a signature has work outside one engine."""
    failures = [
        f"require_full: {failure}."
        for key, signature in report.signatures.items()
        for failure in _not_in_one_engine(key, signature)
    ]
    if failures:
        raise ConversionError(" ".join(failures), dataclasses.replace(report, failures=failures))


def checked(
    report: Report,
    original: Original,
    model: Model,
    samples: Mapping[str, Sequence[Sample]],
    strict: bool,
    progress: Progress,
) -> Report:
    """A copy of the report, with what running both models on the samples shows.

    Both must be in their stored state. They get the same calls, so their states stay alike.
    """
    tolerance = math.inf if report.tolerance is None else report.tolerance
    signatures, notes, compared = {}, list(report.notes), {}
    failures: list[str] = []
    unchecked: list[str] = []
    for key in original.keys:
        progress(f"Comparing {key} with the original")
        if key in model.signatures:
            compared[key] = _compare(
                original.loaded.signatures[key], model, key, samples[key], tolerance
            )
        else:
            failures.append(f"The converted model has no signature {key}.")
    disputes = [dispute for found in compared.values() for dispute in found.disputes]
    varying = randomness.varying(disputes, original, model, samples, tolerance)

    for key, found in compared.items():
        random = [name for name in found.worst if (key, name) in varying]
        repeating = [each for each in found.disputes if each.output not in random]
        can_guide = report.backend == "direct"
        tipped = near_ties.suspected(repeating, original, model, tolerance) if can_guide else []
        if random or tipped:
            shown, wrong = _on_own_inputs(report, model, key, samples[key], tolerance)
            excused = random if wrong else random + tipped  # More float32 may mend the others.
            comparable = {name: x for name, x in found.worst.items() if name not in excused}
            found = dataclasses.replace(found, worst=comparable)
            failures += wrong
            notes.append(_why_not_compared(key, random, tipped) + shown)
        elif key in original.stateful and found.samples:
            notes.append(
                f"{key} has state, such as a random generator or a variable that is written. Both "
                "models ran from the stored state, which is unchanged."
            )
        signatures[key] = _with_results(report.signatures.get(key, SignatureReport()), found)
        failures += _failures(key, found, tolerance)
        unchecked += _unchecked(key, signatures[key], found)
        notes += [
            f"In {key}, an engine fell back: {name}: {calls.reasons}"
            for name, calls in found.calls.items()
            if calls.fallbacks and report.gpu
        ]
    if not report.gpu:
        notes.append(
            NO_GPU
            if any(s.samples and s.engines for s in signatures.values())
            else _NO_GPU_NOR_CALL
        )
    result = dataclasses.replace(report, signatures=signatures, notes=notes, unchecked=unchecked)
    if strict:
        failures += [f"Strict mode: {failure}." for failure in _strict_failures(result)]
    return dataclasses.replace(result, failures=failures)
