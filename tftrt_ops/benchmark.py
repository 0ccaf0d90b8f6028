"""Compares a model's speed unconverted, under stock TF-TRT and with the plugins."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops import _native, timing
from tftrt_ops.conversion import checking, engines, files, foreign, loading, pipeline, samples
from tftrt_ops.conversion.report import Report

TENSORFLOW, XLA, STOCK, OURS = "TensorFlow", "XLA", "stock TF-TRT", "tftrt_ops"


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
    denied = [
        *_native.registered_ops(),
        *foreign.mappings(),
        os.environ.get("TF_TRT_OP_DENYLIST", ""),
    ]
    with engines.environment("TF_TRT_OP_DENYLIST", ",".join(filter(None, denied))):
        return pipeline.convert(
            model,
            output,
            inputs,
            precision,
            rewrite_stock_ops=False,
            minimum_segment_size=3,
            gathers_as_plugins=False,
            fast_calls=False,
            tolerance=math.inf,
        )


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
            with engines.fallback_forbidden() if ran else contextlib.nullcontext():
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


def benchmark(
    saved_model_dir: files.PathLike,
    inputs: Any = None,
    precision: str = "FP16",
    *,
    signature: str | None = None,
    repeats: int = 200,
    xla: bool = False,
    progress: pipeline.Progress = pipeline.silent,
) -> Benchmark:
    if repeats < 1:
        raise ValueError(f"repeats must be at least 1, got {repeats}")
    source = files.find_model(saved_model_dir)
    original = pipeline.load_original(source)
    key = signature or loading.default_key(original.signatures)
    if key not in original.signatures:
        raise ValueError(
            f"The model has no signature {key}. It has: {', '.join(original.signatures)}"
        )
    function = original.signatures[key]
    unconverted = loading.Signature(
        function, original, {}, strict=False
    )  # Called as the others are.
    given = samples.assign(inputs, original.signatures)[key] or samples.make_up(function, {})
    if not given:
        raise ValueError(f"Give sample inputs for the signature {key}.")

    notes = []
    variants: dict[str, tuple[Any, Report | None]] = {TENSORFLOW: (unconverted, None)}
    if xla:
        try:
            variants[XLA] = (under_xla(function, given), None)
        except ValueError as error:
            notes.append(str(error))
    with files.scratch() as work, engines.builder_held():
        for variant, convert in ((STOCK, convert_without_plugins), (OURS, pipeline.convert)):
            progress(f"Converting with {variant}")
            report = convert(source, work / variant, inputs or given, precision)
            variants[variant] = (loading.load(work / variant).signatures[key], report)
        progress("Timing")
        rows = list(time_variants(variants, key, given, repeats))
    return Benchmark(
        report.precision, report.gpu, rows, notes if report.gpu else [*notes, checking.NO_GPU]
    )
