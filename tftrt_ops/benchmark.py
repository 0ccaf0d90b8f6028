"""Compares a model's speed in TensorFlow, under XLA, under stock TF-TRT and with each backend."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops import timing
from tftrt_ops.conversion import checking, choice, originals, pipeline
from tftrt_ops.errors import ConversionError, InputError
from tftrt_ops.model import files, samples, signatures, stored
from tftrt_ops.model.backend import Progress, silent
from tftrt_ops.model.report import Report
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import op_library
from tftrt_ops.ops import registry
from tftrt_ops.runtime import backends, evidence, loading
from tftrt_ops.runtime.model import LoadedSignature

TENSORFLOW, XLA, STOCK, OURS = "TensorFlow", "XLA", "stock TF-TRT", "tftrt_ops"
BACKENDS = {"tftrt": "TF-TRT backend", "direct": "direct backend"}  # The chosen one is OURS.


@dataclasses.dataclass
class Row:
    variant: str
    shapes: dict[str, list[int]]
    engines: int
    engines_ran: bool
    timing: timing.Timing


@dataclasses.dataclass
class Benchmark:
    precision: str
    gpu: str | None
    rows: list[Row]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        lines = [f"Microseconds a call, {self.precision}, {self.gpu or 'no GPU'}"]
        headings = "".join(f"{h:>10}" for h in ("engines", "median", "p99", "in graph", "speed-up"))
        for row in self.rows:
            if row.variant == self.rows[0].variant:
                baseline = row.timing.in_graph
                shapes = ", ".join(f"{name} {shape}" for name, shape in row.shapes.items())
                lines += ["", shapes, " " * 24 + headings]
            cells = "".join(f"{n:>10.0f}" for n in (row.engines, *dataclasses.astuple(row.timing)))
            cells += f"{baseline / row.timing.in_graph:>9.2f}x"
            fell_back = "  (not all in TensorRT)" if row.engines and not row.engines_ran else ""
            lines.append(f"  {row.variant:<22}{cells}{fell_back}")
        return "\n".join([*lines, "", *(f"Note: {note}" for note in self.notes)]).rstrip()


def convert_without_plugins(
    model: files.PathLike, output: files.PathLike, inputs: Any, precision: str
) -> Report:
    """Converts as stock TF-TRT would if it had no converter for our ops."""
    return pipeline.convert(
        model,
        output,
        inputs,
        precision,
        backend="tftrt",
        exclude=tuple(registry.plugin_ops()),
        rewrite_stock_ops=False,
        minimum_segment_size=3,
        gathers_as_plugins=False,
        fast_calls=False,
        tolerance=math.inf,
    )


@contextlib.contextmanager
def builder_held() -> Iterator[None]:
    """While this is open, only the first conversion waits for a TensorRT builder to start."""
    with backends.get(choice.default_backend()).builder_held():
        yield


def time_variants(
    variants: Mapping[str, tuple[Any, Report | None]],
    key: str,
    given: Sequence[samples.Sample],
    repeats: int,
) -> Iterator[Row]:
    """Times each function on each sample. Where engines ran, a fallback now is an error."""
    for sample in given:
        shapes = {name: tensor.shape.as_list() for name, tensor in sample.items()}
        for variant, (function, report) in variants.items():
            built = report.signatures[key].engines if report else []
            ran = bool(built) and all(engine.ran for engine in built)
            with evidence.engines_must_run() if ran else contextlib.nullcontext():
                measured = timing.measure(function, sample, repeats)
            yield Row(variant, shapes, len(built), ran, measured)


def under_xla(function: Any, given: Sequence[samples.Sample]) -> Any:
    """The function compiled by XLA. Raises ValueError if XLA cannot compile it."""
    compiled = tf.function(lambda **inputs: function(**inputs), jit_compile=True, autograph=False)
    try:
        for sample in given:
            compiled(**sample)
    except tf.errors.OpError as error:
        raise ValueError(f"XLA cannot compile this model: {error.message.strip()[:300]}") from None
    return compiled


def _converters(backend: str) -> dict[str, Callable[..., Report]]:
    """The chosen backend comes last."""
    chosen = choice.choose_backend(Settings(backend=backend))[0].backend
    converters: dict[str, Callable[..., Report]] = {}
    if op_library.has_tftrt():
        converters[STOCK] = convert_without_plugins
        for other in BACKENDS.keys() - {chosen}:
            converters[BACKENDS[other]] = functools.partial(pipeline.convert, backend=other)
    return {**converters, OURS: functools.partial(pipeline.convert, backend=chosen)}


def benchmark(
    saved_model_dir: files.PathLike,
    inputs: Any = None,
    precision: str = "FP16",
    *,
    backend: str = "auto",
    signature: str | None = None,
    repeats: int = 200,
    xla: bool = True,
    progress: Progress = silent,
) -> Benchmark:
    if repeats < 1:
        raise InputError(f"repeats must be at least 1, got {repeats}")
    source = files.find_model(saved_model_dir)
    original = originals.load(stored.read(source))
    key = signature or signatures.default_key(original.signatures)
    signatures.require_keys([key], original.signatures)
    function = original.signatures[key]
    unconverted = LoadedSignature(function, original, {}, strict=False)  # As the others are.
    given = samples.assign(inputs, original.signatures)[key] or samples.make_up(function, {})
    if not given:
        raise InputError(f"Give sample inputs for the signature {key}.")

    notes = []
    variants: dict[str, tuple[Any, Report | None]] = {TENSORFLOW: (unconverted, None)}
    if xla:
        try:
            variants[XLA] = (under_xla(function, given), None)
        except ValueError as error:
            notes.append(str(error))
    with files.scratch() as work, builder_held():
        for variant, convert in _converters(backend).items():
            progress(f"Converting with {variant}")
            try:
                report = convert(source, work / variant, inputs or given, precision)
            except (ConversionError, InputError) as error:
                if variant == OURS:
                    raise
                notes.append(f"{variant} did not convert this model: {error}")
            else:
                variants[variant] = (loading.load(work / variant).signatures[key], report)
        progress("Timing")
        rows = list(time_variants(variants, key, given, repeats))
    return Benchmark(
        report.precision, report.gpu, rows, notes if report.gpu else [*notes, checking.NO_GPU]
    )
