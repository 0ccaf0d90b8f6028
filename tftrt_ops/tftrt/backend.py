"""The TF-TRT backend, as `model.backend.Backend` describes one."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tftrt_ops.errors import ConversionError
from tftrt_ops.model import files, graphs
from tftrt_ops.model.backend import Job, Outcome
from tftrt_ops.model.report import Engine, Node, SignatureReport
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.settings import Settings
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.native import host
from tftrt_ops.ops import registry
from tftrt_ops.tftrt import building, engines, exporting, nodes, observing, segmenting
from tftrt_ops.tftrt.converter import TrtGraphConverterV2
from tftrt_ops.tftrt.engines import builder_held
from tftrt_ops.tftrt.loading import open_model

__all__ = [
    "builder_held",
    "describe",
    "engine_errors",
    "open_model",
    "preview",
    "saved_layers",
    "write",
]


@dataclasses.dataclass(frozen=True)
class _Converted:
    """One signature. It has no converter if it stays as it was."""

    converter: TrtGraphConverterV2 | None
    report: SignatureReport
    notes: list[str]


def _described(job: Job, key: str, converter: TrtGraphConverterV2) -> _Converted:
    found = converter.segmented
    assert found is not None
    seen = observing.input_ranges(converter.function, found.graph, job.samples[key])
    ranged = [
        dataclasses.replace(e, shapes=seen.get(e.name, [])) for e in nodes.describe(found.graph)
    ]
    report = SignatureReport(
        ranged, found.outside, found.rewritten, assertions=converter.assertions
    )
    notes = []
    if past := [node for node in found.outside if node.reason.endswith(segmenting.PAST_THE_LIMIT)]:
        notes.append(
            f"TF-TRT makes at most {segmenting.engine_limit()} engines in a graph, which left "
            f"{len(past)} nodes of {key} outside. Set {segmenting.LIMIT_VARIABLE}=0 to lift the "
            "limit, or use the default backend, which has none."
        )
    return _Converted(converter, report, notes)


def _left_alone(job: Job, key: str, error: ConversionError) -> _Converted:
    """The report lists only the nodes that have a plugin, for which strict mode looks."""
    if job.settings.require_full:
        raise ConversionError(f"require_full: {key} would have no engine. {error}")
    plugins = registry.ops_for_engines()
    outside = [
        Node(node.name, node.op, "TF-TRT cannot convert its signature")
        for node in graphs.all_nodes(job.loaded.signatures[key].graph.as_graph_def())
        if node.op in plugins
    ]
    return _Converted(None, SignatureReport(outside=outside), [f"{key} is left as it was. {error}"])


def _require_no_state(job: Job, key: str) -> None:
    if key in job.stateful:
        raise ConversionError(
            "It uses variables that change, which TF-TRT would freeze. The default backend, "
            "backend='direct', converts it."
        )


def _notes_on_building(job: Job, key: str, attempt: building.Attempt) -> Iterator[str]:
    if attempt.choices.gathers_as_plugins:
        yield f"TensorRT could not fuse part of {key}, so its gathers are plugins."
    if attempt.choices.left_out:
        yield (
            f"TensorRT did not build part of {key}, so that part stays in TensorFlow. "
            "Its nodes are listed as outside, with the reason."
        )
    if calibration := building.calibration_of(job, key):
        yield f"{key} was calibrated on its {len(calibration)} samples of one shape."
        assert attempt.converter.segmented is not None
        made = nodes.engine_nodes(attempt.converter.segmented.graph).values()
        if any(engine.attr["precision_mode"].s != b"INT8" for engine in made):
            yield f"The engines in the branches and loops of {key} are FP16, and not calibrated."


def _convert(job: Job, key: str) -> _Converted:
    job.progress(f"Converting {key}")
    try:
        _require_no_state(job, key)
        attempt = building.convert(job, key)
    except ConversionError as error:
        return _left_alone(job, key, error)
    done = _described(job, key, attempt.converter)
    return dataclasses.replace(done, notes=[*done.notes, *_notes_on_building(job, key, attempt)])


def _preview(job: Job, key: str) -> _Converted:
    job.progress(f"Converting {key}")
    try:
        _require_no_state(job, key)
        return _described(job, key, building.segment(job, key, building.Choices(), None))
    except ConversionError as error:
        return _left_alone(job, key, error)


def _wiring(function: Any) -> graphs.Wiring:
    graph = function.graph
    outputs = {
        name: tf.nest.flatten(output, expand_composites=True)[0].name
        for name, output in graph.structured_outputs.items()
    }
    inputs = {tensor.op.name: tensor.name for tensor in graph.inputs}
    return graphs.Wiring(graph.as_graph_def(), inputs, outputs)


def _outcome(signatures: Mapping[str, _Converted], settings: Settings, first: list[str]) -> Outcome:
    notes = first + [note for done in signatures.values() for note in done.notes]
    if settings.optimization_level is not None:
        notes.append(
            "optimization_level has no effect: TF-TRT always builds at TensorRT's default."
        )
    return Outcome({key: done.report for key, done in signatures.items()}, notes)


def preview(job: Job) -> Outcome:
    notes = exporting.require_whole(job)
    signatures = {key: _preview(job, key) for key in job.samples}
    wirings = {
        key: functools.partial(_wiring, done.converter.function)
        for key, done in signatures.items()
        if done.converter
    }
    return dataclasses.replace(_outcome(signatures, job.settings, notes), wirings=wirings)


def write(job: Job, folder: Path) -> Outcome:
    notes = exporting.require_whole(job)
    functions, saved_engines, signatures = dict(job.loaded.signatures), {}, {}
    with files.scratch() as work:
        for key in job.samples:
            signatures[key] = _convert(job, key)
            if converter := signatures[key].converter:
                functions[key], exported = converter.export(work, job.settings.save_engines)
                saved_engines.update(exported)
        job.progress("Saving")
        exporting.save(job, functions, saved_engines, folder)
    return _outcome(signatures, job.settings, notes)


def describe(model: StoredModel) -> tuple[str, list[Engine]]:
    first = next(iter(nodes.engine_nodes(model.graph).values()))
    mapped = [mapping.op for mapping in model.manifest.mappings] if model.manifest else []
    return first.attr["precision_mode"].s.decode(), nodes.describe(model.graph, mapped)


def engine_errors(signature: Any, samples: Sequence[Sample]) -> None:
    """This backend does not run an engine beside its native segment."""


def saved_layers(model: StoredModel, engine: str) -> list[str] | None:
    try:
        plans = engines.read_plans(engines.file_of(model.path, engine))
    except ValueError:
        return None
    try:
        return (engines.list_layers(plans[0]) if host.gpu_name() else []) if plans else None
    except ValueError:
        return []
