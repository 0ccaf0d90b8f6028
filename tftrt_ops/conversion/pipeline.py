"""Whole-model operations: convert, verify and inspect."""

import copy
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tftrt_ops import _library, _native
from tftrt_ops.conversion import (
    checking,
    compare,
    engines,
    files,
    freezing,
    gathers,
    graphs,
    loading,
    manifest,
    samples,
)
from tftrt_ops.conversion.report import Report, Signature
from tftrt_ops.errors import ConversionError

Progress = Callable[[str], None]

_WRITES = (
    "Assign",
    "LookupTableImport",
    "LookupTableInsert",
    "LookupTableRemove",
    "ResourceScatter",
    "ResourceApply",
    "ResourceSparseApply",
    "ResourceStridedSlice",
)


def silent(step: str) -> None:
    """The default `progress`."""


def _new_report(precision: str, tolerance: float | None = None) -> Report:
    precision = str(precision).upper()
    if precision not in compare.TOLERANCES:
        raise ValueError(
            f"precision must be one of {', '.join(compare.TOLERANCES)}, got {precision!r}"
        )
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"tolerance must be zero or more, got {tolerance}")
    host = manifest.this_host()
    limit = compare.TOLERANCES[precision] if tolerance is None else tolerance
    return Report(precision, host["gpu"], host["tensorrt"], tolerance=limit)


def _is_converted(saved: Any) -> bool:
    return bool(graphs.engine_nodes(saved.meta_graphs[0].graph_def))


def load_original(source: Path) -> Any:
    saved = loading.read_graph(source)
    if _is_converted(saved):
        raise ValueError(f"{source} is converted already. Give the model that it was made from.")
    loading.check_ops(source, saved)
    loaded = loading.load_plain(source)
    if not loaded.signatures:
        raise ValueError(
            f"{source} has no signatures. Save it with signatures=, or model.export()."
        )
    return loaded


def stateful_signatures(signatures: Mapping[str, Any]) -> set[str]:
    """The signatures that freezing would change: those that share state with one that writes."""
    used = {key: {id(t) for t in function.captured_inputs} for key, function in signatures.items()}
    written: set[int] = set()
    for key, function in signatures.items():
        nodes = graphs.all_nodes(function.graph.as_graph_def())
        if any(node.op.startswith(_WRITES) for node in nodes):
            written |= used[key]
    return {key for key in signatures if used[key] & written}


def _samples_for(
    loaded: Any, inputs: Any, skipped: set[str], report: Report
) -> dict[str, list[samples.Sample]]:
    assigned = samples.assign(inputs, loaded.signatures)
    for key, function in loaded.signatures.items():
        if key in skipped:
            assigned[key] = []
            report.notes.append(
                f"{key} uses variables that change, so it is not converted or compared."
            )
            continue
        for number, sample in enumerate(assigned[key], start=1):
            try:
                function(**sample)
            except tf.errors.InvalidArgumentError as error:
                cause = error.message.strip().splitlines()[-2:]
                raise ValueError(
                    f"The original {key} rejects sample {number}: {' '.join(cause)}"
                ) from None
        if not assigned[key]:
            built_for = report.signatures.get(key, Signature()).shapes
            assigned[key] = samples.make_up(function, built_for)
            report.notes.append(
                f"{key} was given no sample inputs, so it ran on made-up ones."
                if assigned[key]
                else f"{key} was given no sample inputs, so it was not run. An engine that is not "
                "built yet will cover only the shapes of its first call."
            )
    return assigned


def _segment(
    source: Path,
    loaded: Any,
    key: str,
    report: Report,
    calibration: Any,
    options: Mapping[str, Any],
) -> Any:
    from tftrt_ops.conversion.converter import TrtGraphConverterV2

    settings: dict[str, Any] = {"minimum_segment_size": None, **options}
    converter = TrtGraphConverterV2(
        source,
        input_saved_model_signature_key=key,
        precision_mode=report.precision,
        use_calibration=calibration is not None,
        **settings,
    )
    converter.convert_loaded(loaded, calibration and (lambda: calibration))
    assert converter.segmented is not None
    report.signatures[key] = Signature(
        checking.describe_engines(converter.segmented.graph),
        converter.segmented.outside,
        converter.segmented.rewritten,
    )
    return converter


def _convert_signature(
    source: Path,
    loaded: Any,
    key: str,
    given: list[samples.Sample],
    report: Report,
    options: Mapping[str, Any],
    progress: Progress,
) -> Any:
    """Segments one signature and builds its engines. Returns its converter."""
    calibration = None
    if report.precision == "INT8":
        if not given:
            raise ValueError(f"INT8 needs sample inputs for the signature {key}.")
        calibration = samples.for_calibration(given)
    progress(f"Converting {key}")
    converter = _segment(source, loaded, key, report, calibration, options)
    signature = report.signatures[key]
    if report.gpu and given:
        progress(f"Building the engines of {key}")
        _native.take_messages()
        converter.build(lambda: given)
        messages = _native.take_messages()
        if gathers.may_have_broken_build(messages) and "gathers_as_plugins" not in options:
            engines.release([engine.name for engine in signature.engines])
            report.notes.append(
                f"TensorRT could not fuse part of {key}, so its gathers are plugins."
            )
            retry = {**options, "gathers_as_plugins": True}
            return _convert_signature(source, loaded, key, given, report, retry, progress)
        report.notes += [f"While building {key}: {message}" for message in messages]
    if calibration:
        report.notes.append(f"{key} was calibrated on its {len(calibration)} samples of one shape.")
    if given:
        signature.shapes = {name: engines.range_of([s[name] for s in given]) for name in given[0]}
        observed = engines.observe_inputs(converter._converted_func, given)
        for engine in signature.engines:
            engine.shapes = observed.get(engine.name, [])
    return converter


def _save(
    source: Path,
    loaded: Any,
    functions: Mapping[str, Any],
    saved_engines: Mapping[str, Any],
    target: Path,
) -> None:
    root = freezing.root_for(loaded, functions.values())
    root.trt_engine_resources = dict(saved_engines)
    tf.saved_model.save(root, str(target), dict(functions))
    for folder in ("assets", "assets.extra"):
        for file in (path for path in (source / folder).rglob("*") if path.is_file()):
            kept = target / file.relative_to(source)
            if not kept.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, kept)


def _check(
    report: Report,
    original: Any,
    converted: Any,
    given: Mapping[str, Any],
    strict: bool,
    progress: Progress,
) -> None:
    for key, function in original.signatures.items():
        progress(f"Comparing {key} with the original")
        if key in converted.signatures:
            checking.check_signature(
                report, key, function, converted.signatures[key].function, given[key]
            )
        else:
            report.failures.append(f"The converted model has no signature {key}.")
    if not report.gpu:
        report.notes.append(checking.NO_GPU)
    if strict:
        checking.require_no_fallback(report)


def convert(
    saved_model_dir: files.PathLike,
    output_dir: files.PathLike,
    inputs: Any = None,
    precision: str = "FP32",
    *,
    strict: bool = False,
    overwrite: bool = False,
    tolerance: float | None = None,
    rewrite_stock_ops: bool = True,
    save_engines: bool = True,
    progress: Progress = silent,
    **converter_options: Any,
) -> Report:
    """Converts every signature, builds the engines, saves, reloads and compares with the original.

    `inputs` is a list of `{name: array}`. The engines cover every shape between the smallest and
    the largest of them, and INT8 calibrates on them. If a check fails, ConversionError carries the
    report and nothing is written. With `strict`, any fallback is a failed check. Other keywords go
    to `TrtGraphConverterV2`.
    """
    _library.require_engine_support()
    source, output = files.find_model(saved_model_dir), Path(output_dir)
    files.check_output(output, source, overwrite)
    report = _new_report(precision, tolerance)
    if report.precision == "INT8" and inputs is None:
        raise ValueError("INT8 needs sample inputs to calibrate on.")

    progress("Loading the model")
    loaded = load_original(source)
    stateful = stateful_signatures(loaded.signatures)
    given = _samples_for(loaded, inputs, stateful, report)
    options = {"rewrite_stock_ops": rewrite_stock_ops, **converter_options}

    if report.gpu:
        progress("Starting TensorRT's builder")
    with files.scratch() as work, engines.builder_held():
        functions, saved_engines, converted_graphs = dict(loaded.signatures), {}, []
        for key in loaded.signatures:
            if key in stateful:
                report.signatures[key] = Signature()
                continue
            converter = _convert_signature(
                source, loaded, key, given[key], report, options, progress
            )
            functions[key], exported = converter.export(work, save_engines)
            saved_engines.update(exported)
            converted_graphs.append(converter.segmented.graph)

        progress("Saving")
        staged = work / "model"
        _save(source, loaded, functions, saved_engines, staged)
        checking.note_saved_engines(staged, report)
        # Loading rebuilds from the recorded shapes, which is wanted only for engines left unsaved.
        manifest.write(staged, converted_graphs, None if save_engines else report)
        _check(report, loaded, loading.load(staged), given, strict, progress)
        if not report.passed:
            raise ConversionError(" ".join(report.failures), report)
        manifest.write(staged, converted_graphs, report)
        files.publish(staged, output, overwrite)
    return report


def _stored_report(model: Path, saved: Any) -> Report:
    """The report of a converted model: its own, or what its graph shows."""
    recorded = manifest.read(model)
    if recorded and recorded.report:
        return copy.deepcopy(recorded.report)
    graph = saved.meta_graphs[0].graph_def
    precision = next(iter(graphs.engine_nodes(graph).values())).attr["precision_mode"].s.decode()
    report = _new_report(precision)
    keys = [key for key in saved.meta_graphs[0].signature_def if not key.startswith("__")]
    mapped = [mapping.op for mapping in recorded.mappings] if recorded else []
    report.signatures = {key: Signature() for key in keys}
    report.signatures[loading.default_key(report.signatures)].engines = checking.describe_engines(
        graph, mapped
    )
    report.notes.append("This model has no stored report, so only its engines are listed.")
    return report


def inspect(
    saved_model_dir: files.PathLike,
    precision: str = "FP32",
    *,
    rewrite_stock_ops: bool = True,
    progress: Progress = silent,
) -> Report:
    """A converted model's report, or for any other model what `convert` would do. Runs nothing."""
    _library.require_engine_support()
    model = files.find_model(saved_model_dir)
    saved = loading.read_graph(model)
    if _is_converted(saved) or manifest.read(model):
        report = _stored_report(model, saved)
        checking.note_saved_engines(model, report)
        return report

    progress("Loading the model")
    loaded, report = load_original(model), _new_report(precision)
    for key in sorted(set(loaded.signatures) - stateful_signatures(loaded.signatures)):
        progress(f"Converting {key}")
        _segment(model, loaded, key, report, None, {"rewrite_stock_ops": rewrite_stock_ops})
    report.notes.append("This model is not converted. The report shows what converting would do.")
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
    _library.require_engine_support()
    source, model = files.find_model(original_dir), files.find_model(converted_dir)
    saved = loading.read_graph(model)
    if not _is_converted(saved) and not manifest.read(model):
        raise ValueError(f"{model} is not a converted model. Give the original first.")
    stored = _stored_report(model, saved)
    report = _new_report(stored.precision, stored.tolerance if tolerance is None else tolerance)
    report.signatures = stored.signatures
    for signature in report.signatures.values():
        signature.max_difference = signature.max_error = None
    for engine in report.engines:
        engine.ran = False

    progress("Loading the models")
    original, converted = load_original(source), loading.load(model)
    checking.note_saved_engines(model, report)
    report.notes += [f"{name} was rebuilt: {why}." for name, why in converted.rebuilt.items()]
    given = _samples_for(original, inputs, stateful_signatures(original.signatures), report)
    if not any(given.values()):
        raise ValueError("There is nothing to compare on. Give sample inputs.")
    _check(report, original, converted, given, strict, progress)
    return report
