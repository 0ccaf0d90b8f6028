"""Times whole models from other libraries: in TensorFlow, under XLA, and converted each way.

    python -m benchmarks.real_models convert MODELS OUT [NAME...] [--backend WAY] [--level N]
    python -m benchmarks.real_models time MODELS OUT [NAME...] [--json FILE]

A WAY is direct, tftrt, or onnx for tf2onnx with TensorRT. `time` takes those that are in OUT.
MODELS holds each SavedModel as NAME, with NAME.small.npz and NAME.large.npz beside it. Answers are
checked on cuts of the large sample, or on NAME.unseen*.npz where a cut is no valid input. Time
nothing while a build runs.
"""

import argparse
import collections
import contextlib
import functools
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from tftrt_ops import benchmark, timing
from tftrt_ops.model import compare
from tftrt_ops.model.samples import Sample
from tftrt_ops.native import host
from tftrt_ops.runtime import evidence

KEY = "serving_default"
REPEATS, SLOW_SECONDS = 100, 0.015  # A slow call is repeated a tenth as often.
DEFAULT_LEVEL = 3
ONNX, NOT_REPLAYED, IN_A_LOOP = "ONNX route", "not replayed", "in a graph loop"


def samples(models: Path, name: str) -> list[dict[str, Any]]:
    return [dict(np.load(models / f"{name}.{size}.npz")) for size in ("small", "large")]


def resident(arrays: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    return timing.resident(tf.nest.map_structure(tf.constant, arrays))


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


def convert(models: Path, out: Path, name: str, way: str, level: int | None) -> str:
    start, (small, large) = time.monotonic(), samples(models, name)
    source, target = models / name, out / way / name
    if way == "onnx":
        from benchmarks import onnx_route

        onnx_route.build(source, target, small, large, level)
        made = "1 engine"
    else:
        options: dict[str, Any] = {"backend": way, "optimization_level": level, "overwrite": True}
        report = tftrt_ops.convert(source, target, [small, large], "FP16", **options)
        made = f"{len(report.engines)} engines, {len(report.outside)} nodes outside"
    built = {"level": DEFAULT_LEVEL if level is None else level}
    built["conversion_seconds"] = round(time.monotonic() - start)
    target.with_suffix(".json").write_text(json.dumps(built))
    return f"{name}, {way}: {made}, {built}"


def from_python(function: Any, sample: Sample) -> float:
    start = time.monotonic()
    tf.nest.flatten(function(**sample))[0].numpy()
    repeats = REPEATS if time.monotonic() - start < SLOW_SECONDS else REPEATS // 10
    return float(np.median(timing.time_calls(function, sample, repeats)))


def _built(converted: Path) -> Any:
    return json.loads(converted.with_suffix(".json").read_text())


class Contest:
    """One model's variants, compiled, and checked against the original."""

    def __init__(self, models: Path, out: Path, name: str) -> None:
        self._given = [resident(x) for x in samples(models, name)]
        self._source, self._unseen = models / name, unseen(models, name)
        original = tftrt_ops.load(self._source).signatures[KEY]
        self._timers: dict[str, Callable[[Sample], float]] = {}
        self._about: dict[str, dict[str, Any]] = collections.defaultdict(dict)

        self._timers[benchmark.TENSORFLOW] = functools.partial(from_python, original)
        for sample in self._given:
            original(**sample)  # TensorFlow tunes its convolutions at the first call.
        with contextlib.suppress(ValueError):  # XLA does not compile every model.
            compiled = benchmark.under_xla(original.function, self._given)
            self._timers[benchmark.XLA] = functools.partial(from_python, compiled)
        if (plan := out / "onnx" / name).exists():
            from benchmarks import bare

            engine = bare.Engine(plan.read_bytes())
            self._about[ONNX] = {"error": self._error_of(engine.run, original), **_built(plan)}
            self._timers[ONNX] = engine.microseconds
        if (folder := out / "tftrt" / name).exists():
            self._verified(benchmark.BACKENDS["tftrt"], folder)
        self._enqueued = self._load(NOT_REPLAYED, out / "direct" / name, fast_calls=False)
        self._ours = self._verified(benchmark.OURS, out / "direct" / name)
        loops = {id(sample): timing.graph_loop(self._ours, sample) for sample in self._given}
        self._timers[IN_A_LOOP] = lambda sample: loops[id(sample)]()

    def _error_of(self, answer: Callable[[Sample], Any], original: Any) -> float:
        return max(
            compare.difference(expected, answer(inputs)[output])[1]
            for inputs in self._unseen
            for output, expected in original(**inputs).items()
        )

    def _verified(self, variant: str, folder: Path) -> Any:
        """A detector is checked by its scores, so its outputs may give no error."""
        report = tftrt_ops.verify(self._source, folder, self._unseen)
        assert report.passed and report.engines_ran, report
        error = report.signatures[KEY].max_error
        self._about[variant] = {"engines": len(report.engines), "error": error, **_built(folder)}
        return self._load(variant, folder)

    def _load(self, variant: str, folder: Path, **options: Any) -> Any:
        function = tftrt_ops.load(folder, rebuild=False, strict=True, **options).signatures[KEY]
        self._timers[variant] = functools.partial(from_python, function)
        return function

    def run(self) -> dict[str, dict[str, float]]:
        """For each variant, the microseconds of a call with each sample."""
        results = {}
        with evidence.engines_must_run():
            for variant, timer in self._timers.items():
                small, large = (round(timer(sample)) for sample in self._given)
                results[variant] = {"small": small, "large": large, **self._about[variant]}
            for sample in self._given:  # These shapes are replayed by now.
                replayed = self._ours(**sample)
                for output, expected in self._enqueued(**sample).items():
                    error = compare.difference(expected, replayed[output])[1]
                    assert error <= compare.TOLERANCES["FP32"], f"a replay changes {output}"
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
    parser.add_argument("--backend", choices=("direct", "tftrt", "onnx"), default="direct")
    parser.add_argument("--level", type=int)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    names = args.names or sorted(path.name for path in args.models.iterdir() if path.is_dir())
    if args.step == "convert":
        with benchmark.builder_held():
            for name in names:
                print(convert(args.models, args.out, name, args.backend, args.level), flush=True)
        return
    results = {}
    for name in names:
        results[name] = Contest(args.models, args.out, name).run()
        print(name, results[name], flush=True)
        if args.json:
            save(results, args.json)


if __name__ == "__main__":
    main()
