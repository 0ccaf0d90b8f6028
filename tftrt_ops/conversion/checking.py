"""Describes a converted graph's engines, and checks that they run and answer as the original."""

import collections
import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tftrt_ops import _library, _native
from tftrt_ops.conversion import compare, engines, foreign, graphs
from tftrt_ops.conversion.report import Engine, Node, Report, Signature
from tftrt_ops.conversion.samples import Sample

NO_GPU = "TensorFlow sees no GPU, so no engine was built or run. Their native segments ran instead."


def describe_engines(graph: graphs.GraphDef, mapped: Iterable[str] = ()) -> list[Engine]:
    plugins = {*_native.registered_ops(), *foreign.mappings(), *mapped}
    described = []
    for name, engine in sorted(graphs.engine_nodes(graph).items()):
        nodes = [
            n for n in graphs.segment_nodes(graph, engine) if n.op not in ("Const", "Identity")
        ]
        described.append(
            Engine(name, len(nodes), [Node(n.name, n.op) for n in nodes if n.op in plugins])
        )
    return described


def note_saved_engines(model: Path, report: Report) -> None:
    """Sets `built`, and on a GPU `layers`, from the saved files."""
    for engine in report.engines:
        engine.built = False
        with contextlib.suppress(ValueError):
            plans = engines.read_plans(engines.file_of(model, engine.name))
            engine.built = bool(plans)
            if plans and _library.gpu_name():
                engine.layers = engines.list_layers(plans[0])


def _run_in_engines(function: Any, sample: Sample) -> tuple[Any, str | None]:
    """The outputs, and why they did not come from TensorRT, if they did not."""
    library = _library.converter_library()
    on_cpu = library.tftrt_segments_run_on_cpu()
    _native.take_messages()
    try:
        with engines.fallback_forbidden():
            outputs = function(**sample)
    except tf.errors.AbortedError:
        shapes = {name: tensor.shape.as_list() for name, tensor in sample.items()}
        reasons = "; ".join(_native.take_messages()) or "TF-TRT logged no reason"
        return function(**sample), f"an engine fell back on inputs of shape {shapes}: {reasons}"
    placed_on_cpu = library.tftrt_segments_run_on_cpu() > on_cpu
    return outputs, "an engine was placed on the CPU" if placed_on_cpu else None


def check_signature(
    report: Report, key: str, original: Any, converted: Any, samples: Sequence[Sample]
) -> None:
    """Runs both functions on the samples, and records what happened in the report."""
    signature: Signature = report.signatures[key]
    signature.samples = len(samples)
    if not samples:
        return
    before = collections.Counter(_native.plugin_runs())
    worst: dict[str, tuple[float, float]] = {}
    fallback = None
    for sample in samples:
        actual, why = _run_in_engines(converted, sample)
        fallback = fallback or why
        for name, expected in original(**sample).items():
            gap, error = (
                compare.difference(expected, actual[name])
                if name in actual
                else (float("inf"),) * 2
            )
            known = worst.get(name, (0.0, 0.0))
            worst[name] = (max(known[0], gap), max(known[1], error))
    signature.plugin_runs = dict(collections.Counter(_native.plugin_runs()) - before)
    signature.max_difference = max((gap for gap, _ in worst.values()), default=0.0)
    signature.max_error = max((error for _, error in worst.values()), default=0.0)

    for engine in signature.engines:
        ours = {node.op for node in engine.plugins} & _native.registered_ops().keys()
        engine.ran = bool(report.gpu) and not fallback and ours <= signature.plugin_runs.keys()
    if fallback and report.gpu:
        report.notes.append(f"In {key}, {fallback}")
    for name, (gap, error) in worst.items():
        if report.tolerance is not None and error > report.tolerance:
            report.failures.append(
                f"Output {name} of {key} differs from the original by up to {gap:.3g}. That is an "
                f"error of {error:.3g}, and the tolerance is {report.tolerance:g}."
            )


def require_no_fallback(report: Report) -> None:
    """Strict mode: every engine must have run, and every op that has a plugin must be in one."""
    plugins = {*_native.registered_ops(), *foreign.mappings()} - {"TftrtCast"}
    failures = [
        f"{n.name} stays outside the engines: {n.reason}" for n in report.outside if n.op in plugins
    ]
    if not report.gpu:
        failures.append("TensorFlow sees no GPU, so no engine ran")
    elif not report.engines:
        failures.append("the model has no engine")
    else:
        failures += [
            f"{engine.name} did not run in TensorRT" for engine in report.engines if not engine.ran
        ]
    report.failures += [f"Strict mode: {failure}." for failure in failures]
