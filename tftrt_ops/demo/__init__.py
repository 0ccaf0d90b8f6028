"""The whole job on real data: train, convert, save, reload and serve."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops import benchmark
from tftrt_ops.conversion import checking, pipeline
from tftrt_ops.demo import network
from tftrt_ops.errors import SetupError
from tftrt_ops.model import files
from tftrt_ops.model.backend import Progress
from tftrt_ops.model.report import Report
from tftrt_ops.native import host, op_library
from tftrt_ops.ops import registry
from tftrt_ops.runtime import evidence, loading
from tftrt_ops.runtime.model import Model

_KEY = "serving_default"
_THROUGH_TFTRT = "TF-TRT and plugins"
_REQUIRED_ACCURACY = 0.9
_BUILT_FOR, _SERVED_AT = (1, 256), 50


@dataclasses.dataclass
class Outcome:
    held_out: int
    accuracy_before: float
    accuracy_after: float
    engines_without_plugins: int
    engines_with_plugins: int
    report: Any
    latency: benchmark.Benchmark | None
    engines_through_tftrt: int | None  # With the plugins. None where TF-TRT is gone.

    @property
    def passed(self) -> bool:
        return min(self.accuracy_before, self.accuracy_after) >= _REQUIRED_ACCURACY

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "report": self.report.to_dict(), "passed": self.passed}

    def __str__(self) -> str:
        ran = f"TensorRT on {self.report.gpu}" if self.report.engines_ran else "native segments"
        through_tftrt = f"  engines   {self.engines_through_tftrt} when TF-TRT's converter has them"
        lines = [
            f"A graph network on {self.held_out} held-out digits, served through {ran}",
            f"  accuracy  {self.accuracy_before:.1%} before conversion, "
            f"{self.accuracy_after:.1%} after",
            f"  engines   {self.engines_without_plugins} without the plugins, "
            f"{self.engines_with_plugins} with them ({len(self.report.plugins)} plugin nodes)",
            *([through_tftrt] if self.engines_through_tftrt else []),
            f"  largest difference in a logit: {self.report.max_difference:.2g}",
            "",
            str(self.latency or checking.NO_GPU),
        ]
        return "\n".join(lines)


def load_digits() -> list[Any]:
    """Training pixels, held-out pixels, and their labels, from the UCI digits in scikit-learn."""
    try:
        from sklearn import datasets, model_selection
    except ModuleNotFoundError:
        raise SetupError("The demo needs scikit-learn. Run: pip install scikit-learn") from None
    pixels, labels = datasets.load_digits(return_X_y=True)
    split = model_selection.train_test_split
    return list(
        split(pixels.astype(np.float32), labels, test_size=0.2, random_state=0, stratify=labels)
    )


def _accuracy(model: Any, pixels: Any, labels: Any) -> float:
    batches = [pixels[i : i + _SERVED_AT] for i in range(0, len(pixels), _SERVED_AT)]
    logits = np.concatenate([model(pixels=batch)["logits"] for batch in batches])
    return float(np.mean(logits.argmax(1) == labels))


def _convert(
    work: Path, inputs: list[dict[str, Any]], precision: str, progress: Progress
) -> dict[str, tuple[Path, Report]]:
    """Each way to convert that this TensorFlow has: the folder and the report."""
    ours = functools.partial(pipeline.convert, strict=host.gpu_name() is not None)
    ways: dict[str, tuple[str, Callable[..., Report]]] = {}
    if op_library.has_tftrt():
        ways[benchmark.STOCK] = ("stock", benchmark.convert_without_plugins)
        ways[_THROUGH_TFTRT] = ("tftrt", functools.partial(ours, backend="tftrt"))
    ways[benchmark.OURS] = ("converted", ours)
    converted = {}
    for way, (name, convert) in ways.items():
        progress(f"Converting with {way}")
        converted[way] = (work / name, convert(work / "original", work / name, inputs, precision))
    return converted


def _latency(
    original: Model, converted: Mapping[str, tuple[Path, Report]], pixels: Any
) -> benchmark.Benchmark:
    variants: dict[str, tuple[Any, Report | None]] = {
        benchmark.TENSORFLOW: (original.signatures[_KEY], None)
    }
    for way, (folder, report) in converted.items():
        variants[way] = (loading.load(folder).signatures[_KEY], report)
    served = [{"pixels": tf.constant(pixels[:_SERVED_AT])}]
    rows = list(benchmark.time_variants(variants, _KEY, served, repeats=200))
    return benchmark.Benchmark(report.precision, report.gpu, rows, [])


def run_demo(precision: str, keep: files.PathLike | None, progress: Progress) -> Outcome:
    host.require_engine_support()
    on_gpu = host.gpu_name() is not None
    train_pixels, pixels, train_labels, labels = load_digits()
    if keep is not None and Path(keep).exists():
        raise FileExistsError(f"{keep} exists. Name a new folder.")

    progress("Training")
    trained = network.DigitsNetwork()
    network.train(trained, train_pixels, train_labels)

    progress("Starting TensorRT's builder" if on_gpu else "Saving")
    with files.scratch() as work, benchmark.builder_held():
        tf.saved_model.save(trained, str(work / "original"), trained.__call__)
        inputs = [{"pixels": train_pixels[:batch]} for batch in _BUILT_FOR]
        converted = _convert(work, inputs, precision, progress)
        reports = {way: report for way, (_, report) in converted.items()}
        split = reports.get(benchmark.STOCK) or pipeline.inspect(
            work / "original", exclude=registry.plugin_ops(), rewrite_stock_ops=False
        )

        progress("Serving the held-out digits")
        original, model = loading.load(work / "original"), loading.load(work / "converted")
        with evidence.engines_must_run(model.engine_names) if on_gpu else contextlib.nullcontext():
            before, after = (_accuracy(each, pixels, labels) for each in (original, model))
        if on_gpu:
            progress("Timing")
        latency = _latency(original, converted, pixels) if on_gpu else None
        if keep is not None:
            for sample in inputs:
                np.savez(work / f"batch{len(sample['pixels'])}.npz", **sample)
            with files.writing(keep):
                shutil.copytree(work, keep)
    report, by_tftrt = reports[benchmark.OURS], reports.get(_THROUGH_TFTRT)
    return Outcome(
        len(labels),
        before,
        after,
        len(split.engines),
        len(report.engines),
        report,
        latency,
        len(by_tftrt.engines) if by_tftrt else None,
    )
