"""Converts one signature, and gives back to TensorFlow what TensorRT does not build."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import tensorflow as tf

from tftrt_ops.errors import ConversionError
from tftrt_ops.model import samples
from tftrt_ops.model.backend import Job
from tftrt_ops.model.graphs import NodeDef
from tftrt_ops.model.samples import Sample
from tftrt_ops.native import counters, host
from tftrt_ops.tftrt import engines, gathers, nodes
from tftrt_ops.tftrt.converter import TrtGraphConverterV2, refusal

# Each step of a search is a build, so there are few. After the last, whole segments go back.
_SEARCHES = 3
_STEPS_OF_A_SEARCH = 7
_LONGEST_CAUSE = 200


@dataclasses.dataclass(frozen=True)
class Choices:
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Nodes, and why.
    gathers_as_plugins: bool = False  # As a remedy. The settings may ask for them too.

    def without(self, members: Sequence[NodeDef], reason: str) -> "Choices":
        more = {node.name: reason for node in members}
        return dataclasses.replace(self, left_out={**more, **self.left_out})


@dataclasses.dataclass(frozen=True)
class Attempt:
    converter: TrtGraphConverterV2
    choices: Choices
    segments: dict[str, list[NodeDef]]  # Each engine's nodes, every one after those that it reads.
    failures: dict[str, str]  # The engines that samples reached and TensorRT never ran, and why.


def segment(
    job: Job, key: str, choices: Choices, calibration: Sequence[Sample] | None
) -> TrtGraphConverterV2:
    settings, keywords = job.settings, job.settings.tftrt.given()
    if choices.gathers_as_plugins:
        keywords["gathers_as_plugins"] = True
    converter = TrtGraphConverterV2(
        job.source.path,
        job.source.tags,
        key,
        max_workspace_size_bytes=settings.workspace_bytes,
        precision_mode=settings.precision,
        minimum_segment_size=settings.minimum_segment_size,
        use_calibration=calibration is not None,
        rewrite_stock_ops=settings.rewrite_stock_ops,
        fast_calls=settings.fast_calls,
        exclude=settings.exclude,
        keep_assertions=settings.keep_assertions,
        **keywords,
    )
    input_fn = None if calibration is None else lambda: calibration
    converter.convert_loaded(job.loaded, input_fn, choices.left_out)
    return converter


def calibration_of(job: Job, key: str) -> list[Sample] | None:
    given = (job.calibration or job.samples)[key]
    return samples.for_calibration(list(given)) if job.settings.precision == "INT8" else None


def cause_of(reasons: Iterable[str]) -> str:
    """The first error among the messages of an engine's calls, which are mostly warnings."""
    text = " ".join("; ".join(reasons).split())
    found = re.search(r"(?:Error Code \d+|Reason|Failed to execute engine): ([^;]+)", text)
    return found[1][:_LONGEST_CAUSE] if found else "it gave no reason"


def _build(
    key: str, converter: TrtGraphConverterV2, names: Sequence[str], given: Sequence[Sample]
) -> dict[str, str]:
    """Builds the engines, and returns the failures. Collecting shapes falls back by design, so
    the samples run once more to show them."""
    if not (host.gpu_name() and given and names):
        return {}
    errors = []
    try:
        converter.build(lambda: given)
    except tf.errors.OpError as error:
        errors.append(error)
    built = counters.engine_calls()
    for sample in given:
        try:
            converter.function(**sample)
        except tf.errors.OpError as error:
            errors.append(error)
    now = counters.engine_calls()
    calls = {name: now[name].since(built[name]) for name in names}
    failures = {
        name: cause_of(now[name].fallbacks)
        for name in names
        if calls[name].fallbacks and not calls[name].ran
    }
    if errors and not failures:
        _release(names)
        raise refusal(key, errors[0])
    return failures


def _release(names: Sequence[str]) -> None:
    if host.gpu_name():
        engines.release(names)


def _attempt(job: Job, key: str, choices: Choices) -> Attempt:
    converter = segment(job, key, choices, calibration_of(job, key))
    assert converter.segmented is not None
    graph = converter.segmented.graph
    segments = {name: nodes.work_of(graph, e) for name, e in nodes.engine_nodes(graph).items()}
    if host.gpu_name() and job.samples[key]:
        job.progress(f"Building the engines of {key}")
    return Attempt(
        converter, choices, segments, _build(key, converter, list(segments), job.samples[key])
    )


def _search(members: list[NodeDef], fails: Callable[[list[NodeDef]], bool]) -> list[NodeDef]:
    """The nodes at which a segment that fails, taken from its start, begins to."""
    good, bad = 0, len(members)
    for _ in range(_STEPS_OF_A_SEARCH):
        if bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if fails(members[:middle]) else (middle, bad)
    return members[good:bad]


def _culprits(job: Job, key: str, failed: Attempt, engine: str) -> list[NodeDef]:
    def fails(start: list[NodeDef]) -> bool:
        wanted = {node.name for node in start}
        others = [n for part in failed.segments.values() for n in part if n.name not in wanted]
        trial = _attempt(job, key, failed.choices.without(others, "it is not on trial"))
        _release(list(trial.segments))
        return any(n.name in wanted for name in trial.failures for n in trial.segments[name])

    job.progress(f"Looking for the part of {key} that TensorRT does not build")
    return _search(failed.segments[engine], fails)


def _with_gathers_as_plugins(job: Job, key: str, failed: Attempt) -> Attempt | None:
    """A better attempt, if float gathers that TensorRT could not fuse were at fault."""
    suspects = (node for name in failed.failures for node in failed.segments[name])
    decided = failed.choices.gathers_as_plugins or job.settings.tftrt.gathers_as_plugins is not None
    if decided or not any(map(gathers.can_be_plugin, suspects)):
        return None
    trial = _attempt(job, key, dataclasses.replace(failed.choices, gathers_as_plugins=True))
    if len(trial.failures) < len(failed.failures):
        return trial
    _release(list(trial.segments))
    return None


def convert(job: Job, key: str) -> Attempt:
    """An attempt with no failures. Raises ConversionError if the signature must stay as it is."""
    attempt, searches = _attempt(job, key, Choices()), 0
    blamed: set[str] = set()
    while attempt.failures:
        _release(list(attempt.segments))
        if better := _with_gathers_as_plugins(job, key, attempt):
            attempt = better
            continue
        choices = attempt.choices
        for engine, cause in attempt.failures.items():
            members, what = attempt.segments[engine], "the segment that held it"
            if searches < _SEARCHES:
                searches += 1
                found = _culprits(job, key, attempt, engine)
                # A type of op that is at fault twice probably is each time.
                again = blamed & {node.op for node in found}
                blamed.update(node.op for node in found if len(found) == 1)
                members = found + [node for node in members if node.op in again]
                what = "an engine with it"
            choices = choices.without(members, f"TensorRT did not build or run {what}: {cause}")
        if choices == attempt.choices:
            raise ConversionError(f"TensorRT does not build the engines of {key}: {cause}.")
        attempt = _attempt(job, key, choices)
    return attempt
