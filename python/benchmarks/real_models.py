"""Times whole models from other libraries, in TensorFlow, under XLA and converted.

    python -m benchmarks.real_models convert MODELS OUT [NAME...] [--backend NAME] [--level N]
    python -m benchmarks.real_models time MODELS OUT [NAME...] [--tftrt OUT] [--json FILE]

MODELS holds each SavedModel as NAME, with NAME.small.npz and NAME.large.npz beside it. Answers are
checked on cuts of the large sample, or on NAME.unseen*.npz where a cut is no valid input. Time
nothing while a build runs.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from tftrt_ops import benchmark, timing
from tftrt_ops.model import compare
from tftrt_ops.native import host
from tftrt_ops.runtime import evidence

KEY = "serving_default"
REPEATS = 100
TFTRT, NOT_REPLAYED = "TF-TRT backend", "not replayed"


def samples(models: Path, name: str) -> list[dict[str, Any]]:
    return [dict(np.load(models / f"{name}.{size}.npz")) for size in ("small", "large")]


def between(small: dict[str, Any], large: dict[str, Any], share: float) -> dict[str, Any]:
    """The last rows of the large sample, cut to a shape that conversion never saw."""

    def cut(name: str) -> tuple[slice, ...]:
        ends = zip(small[name].shape, large[name].shape, strict=True)
        return tuple(slice(round(low + share * (high - low))) for low, high in ends)

    return {name: array[::-1][cut(name)] for name, array in large.items()}


def unseen(models: Path, name: str) -> list[dict[str, Any]]:
    small, large = samples(models, name)
    given = [dict(np.load(file)) for file in sorted(models.glob(f"{name}.unseen*.npz"))]
    return given or [between(small, large, share) for share in (0.3, 0.7)]


def convert(models: Path, out: Path, name: str, **options: Any) -> str:
    start = time.monotonic()
    report = tftrt_ops.convert(
        models / name, out / name, samples(models, name), "FP16", overwrite=True, **options
    )
    return (
        f"{name}: {len(report.engines)} engines, {len(report.outside)} nodes outside, "
        f"{time.monotonic() - start:.0f} s"
    )


class Contest:
    """One model's variants, compiled, and checked against the original."""

    def __init__(self, models: Path, out: Path, name: str, tftrt: Path | None = None) -> None:
        self._given = [tf.nest.map_structure(tf.constant, x) for x in samples(models, name)]
        original = tftrt_ops.load(models / name).signatures[KEY]
        self._answers = [(x, original(**x)) for x in unseen(models, name)]
        self._variants = {benchmark.TENSORFLOW: original}
        with contextlib.suppress(ValueError):  # XLA does not compile every model.
            self._variants[benchmark.XLA] = benchmark.under_xla(original.function, self._given)
        self._converted: dict[str, dict[str, float]] = {}
        if tftrt and (tftrt / name).exists():
            self._enter(TFTRT, tftrt / name)
        self._enter(NOT_REPLAYED, out / name, fast_calls=False)
        self._enter(benchmark.OURS, out / name)
        for sample in self._given:
            original(**sample)  # TensorFlow tunes its convolutions at the first call.

    def _enter(self, variant: str, folder: Path, **options: Any) -> None:
        model = tftrt_ops.load(folder, rebuild=False, strict=True, **options)
        with evidence.engines_must_run(model.engine_names):
            error = max(
                compare.difference(expected, model(**inputs)[output])[1]
                for inputs, outputs in self._answers
                for output, expected in outputs.items()
            )
        assert error <= compare.TOLERANCES["FP16"], f"{folder} has an error of {error}"
        self._variants[variant] = model.signatures[KEY]
        self._converted[variant] = {"engines": len(model.engine_names), "error": error}

    def run(self) -> dict[str, dict[str, Any]]:
        """For each variant, the median microseconds of a call with each sample."""
        results = {}
        with evidence.engines_must_run():
            for variant, function in self._variants.items():
                calls = (timing.time_calls(function, x, REPEATS) for x in self._given)
                small, large = (round(np.median(times)) for times in calls)
                about = self._converted.get(variant, {})
                results[variant] = {"small": small, "large": large, **about}
        return results


def save(results: dict[str, Any], path: Path) -> None:
    about = {"gpu": host.gpu_name(), "tensorflow": tf.__version__}
    path.write_text(json.dumps({**about, "models": results}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("convert", "time"))
    parser.add_argument("models", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--level", type=int)
    parser.add_argument("--tftrt", type=Path, help="the OUT of convert --backend tftrt")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    names = args.names or sorted(path.name for path in args.models.iterdir() if path.is_dir())
    if args.step == "convert":
        options = {"backend": args.backend, "optimization_level": args.level}
        with benchmark.builder_held():
            for name in names:
                print(convert(args.models, args.out, name, **options), flush=True)
        return
    results = {}
    for name in names:
        results[name] = Contest(args.models, args.out, name, args.tftrt).run()
        print(name, results[name], flush=True)
        if args.json:
            save(results, args.json)


if __name__ == "__main__":
    main()
