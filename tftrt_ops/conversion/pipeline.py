"""Whole-model operations: convert, verify and inspect."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tftrt_ops.conversion import (
    checking,
    choice,
    drawing,
    originals,
    overview,
    reports,
    specialized_checks,
)
from tftrt_ops.conversion.originals import Original
from tftrt_ops.errors import ConversionError, InputError, LoadError
from tftrt_ops.model import files, manifest, publishing, stored
from tftrt_ops.model.backend import Outcome, Progress, silent
from tftrt_ops.model.report import Report
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import host
from tftrt_ops.runtime import backends, loading
from tftrt_ops.runtime.model import Model


def _require_calibration(
    given: Mapping[str, list[Sample]], inputs: Any, stateful: Collection[str]
) -> None:
    if inputs is None:
        raise InputError("INT8 needs sample inputs to calibrate on.")
    if lacking := [key for key, group in given.items() if not group and key not in stateful]:
        raise InputError(f"INT8 needs sample inputs for the signature {lacking[0]}.")
    if host.gpu_name() is None:
        raise InputError("INT8 calibration needs a GPU, and TensorFlow sees none.")


def _reload(staged: Path, report: Report, tags: Collection[str]) -> tuple[Report, Model]:
    """Loads what was written as a user will, so that only a model that loads is published."""
    manifest.write(staged, report, tags)
    try:
        written = stored.read(staged)
        model = loading.load_stored(written, just_written=True)
        return reports.with_saved_engines(report, written), model
    except (LoadError, InputError) as error:
        raise ConversionError(f"The converted model does not load. {error}", report) from error


def _another_try(outcome: Outcome, report: Report, tolerance: float) -> Outcome:
    """After a failed check. Raises ConversionError if there is nothing left to try."""
    missed = [key for key, each in report.signatures.items() if (each.max_error or 0) > tolerance]
    failures = " ".join(report.failures)
    try:
        better = outcome.more_exact(missed)
    except ConversionError as error:
        raise ConversionError(f"{failures} {error}", report) from error
    if better is None:
        raise ConversionError(failures, report)
    return better


def convert(
    saved_model_dir: files.PathLike,
    output_dir: files.PathLike,
    inputs: Any = None,
    precision: str = "FP32",
    *,
    progress: Progress = silent,
    **options: Any,
) -> Report:
    """Converts every signature, builds the engines, saves, reloads and compares with the original.

    `inputs` is a list of `{name: array}`. The engines cover every shape between the smallest and
    the largest of them, and INT8 calibrates on them. If a check fails, ConversionError carries the
    report and nothing is written. `options` are the fields of `Settings`, such as `shapes`,
    `strict`, `overwrite` and `tolerance`, and the keywords of `TrtGraphConverterV2`.
    """
    settings, notes = choice.choose_backend(Settings.from_keywords(precision=precision, **options))
    backend = backends.get(settings.backend)
    source, output = stored.read(saved_model_dir, settings.tags), Path(output_dir)
    publishing.check_output(output, source.path, settings.overwrite)

    progress("Loading the model")
    source = originals.as_source(source, settings.backend)
    original = Original(source)
    progress("Running the model on the samples")
    chosen = originals.choose_samples(original, inputs, settings)
    given = chosen.samples
    wanted = {key: given[key] for key in original.to_convert(settings)}
    if settings.precision == "INT8":
        _require_calibration(wanted, inputs, original.stateful)

    if host.gpu_name():
        progress("Starting TensorRT's builder")
    with files.scratch() as work, backend.builder_held():
        staged = work / "model"
        outcome = backend.write(original.job(wanted, settings, progress, chosen), staged)
        while True:
            report = reports.of_outcome(outcome, settings, given, [*notes, *chosen.notes])
            if settings.require_full:
                checking.require_full(report)
            progress("Loading the converted model")
            report, model = _reload(staged, report, source.tags)
            report = specialized_checks.checked(
                report, original, model, given, settings.strict, progress
            )
            if report.passed:
                break
            del model
            outcome = _another_try(outcome, report, settings.error_limit)
            original.rewind()
        manifest.replace_report(staged, report)
        publishing.publish(staged, output, settings.overwrite)
    return report


def _preview(
    model: stored.StoredModel, settings: Settings, notes: list[str], progress: Progress
) -> tuple[Report, Outcome]:
    progress("Loading the model")
    original = Original(model)
    wanted: dict[str, list[Sample]] = {key: [] for key in original.to_convert(settings)}
    outcome = backends.get(settings.backend).preview(original.job(wanted, settings, progress))
    note = "This model is not converted. The report shows what converting would do."
    return reports.of_outcome(outcome, settings, wanted, [*notes, note]), outcome


def inspect(
    saved_model_dir: files.PathLike,
    precision: str = "FP32",
    *,
    graph: files.PathLike | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Report:
    """A converted model's report, or for any other model what `convert` would do with the same
    `options`. Runs nothing. `graph` names an SVG file in which to draw it."""
    settings, notes = choice.choose_backend(Settings.from_keywords(precision=precision, **options))
    model = stored.read(saved_model_dir, settings.tags)
    if graph is not None:
        drawing.check_output(Path(graph))
    if model.backend or model.manifest:
        report, outcome = reports.with_saved_engines(reports.of_stored(model), model), Outcome({})
    else:
        report, outcome = _preview(model, settings, notes, progress)
    if graph is not None:
        progress("Drawing")
        files.replace(Path(graph), drawing.svg(overview.of_model(model, report, outcome.wirings)))
    return report


def verify(
    original_dir: files.PathLike,
    converted_dir: files.PathLike,
    inputs: Any = None,
    *,
    strict: bool = False,
    tolerance: float | None = None,
    progress: Progress = silent,
) -> Report:
    """Compares a converted model with its original on this host. See the report's `passed`."""
    converted = stored.read(converted_dir)
    if not converted.backend and not converted.manifest:
        raise InputError(f"{converted.path} is not a converted model. Give the original first.")
    recorded = reports.of_stored(converted)
    limit = recorded.tolerance if tolerance is None else tolerance
    settings = Settings(recorded.precision, recorded.backend, limit)

    progress("Loading the models")
    tags = converted.manifest.tags if converted.manifest else None
    source = originals.as_source(stored.read(original_dir, tags), recorded.backend)
    original, model = Original(source), loading.load_stored(converted)
    built_for = {key: signature.shapes for key, signature in recorded.signatures.items()}
    chosen = originals.choose_samples(original, inputs, settings, built_for)
    if not any(chosen.samples.values()):
        raise InputError("There is nothing to compare on. Give sample inputs.")

    notes = [f"{name} was rebuilt: {why}." for name, why in model.rebuilt.items()] + chosen.notes
    report = dataclasses.replace(
        reports.blank(settings), signatures=recorded.signatures, notes=notes
    )
    report = reports.with_saved_engines(report, converted)
    return specialized_checks.checked(report, original, model, chosen.samples, strict, progress)
