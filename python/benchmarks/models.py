"""Times whole models in FP16. Converting checks each one against its original first.

python -m benchmarks.models build DIR
python -m benchmarks.models time DIR [--json FILE]
"""

import argparse
import dataclasses
import functools
import gc
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from benchmarks.networks import MODELS
from tftrt_ops import benchmark

KEY = "serving_default"
# What is converted, and how.
CONVERSIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "plugins": ("ours", tftrt_ops.convert),
    "tftrt": ("ours", functools.partial(tftrt_ops.convert, backend="tftrt")),
    "stock-ops": ("stock", benchmark.convert_without_plugins),
    "outside": ("ours", benchmark.convert_without_plugins),
}


def build_one(folder: Path, name: str, conversion: str, weights: Path | None) -> None:
    pair, (source, convert) = MODELS[name](weights), CONVERSIONS[conversion]
    work = folder / name / conversion
    tf.saved_model.save(pair.root, str(work / "original"), getattr(pair, source))
    report = convert(work / "original", work / "converted", pair.samples, "FP16")
    error = report.signatures[KEY].max_error
    assert error is not None and error < 0.05, f"{name} {conversion} has the error {error}"
    for i, sample in enumerate(pair.samples if conversion == "plugins" else ()):
        np.savez(folder / name / f"sample{i}.npz", **sample)


def time_one(folder: Path, repeats: int) -> tuple[benchmark.Benchmark, dict[str, Any]]:
    def load(conversion: str, which: str, fast_calls: bool | None = None) -> tuple[Any, Any]:
        model = tftrt_ops.load(folder / conversion / which, fast_calls=fast_calls)
        return model.signatures[KEY], model.report

    given = [
        {k: tf.constant(v) for k, v in np.load(f).items()} for f in sorted(folder.glob("*.npz"))
    ]
    places: dict[str, Any] = {
        benchmark.TENSORFLOW: ("plugins", "original"),
        benchmark.STOCK: ("outside", "converted"),
        benchmark.BACKENDS["tftrt"]: ("tftrt", "converted"),
        benchmark.OURS: ("plugins", "converted"),
        "no fast calls": ("plugins", "converted", False),
        "stock ops": ("stock-ops", "original"),
        "stock ops, TF-TRT": ("stock-ops", "converted"),
        "stock ops, fast calls": ("stock-ops", "converted", True),
    }
    variants = {
        name: load(*place) for name, place in places.items() if folder.joinpath(*place[:2]).exists()
    }
    notes = []
    if "stock ops" in variants:
        try:
            variants["stock ops, XLA"] = (
                benchmark.under_xla(variants["stock ops"][0], given),
                None,
            )
        except ValueError as error:
            notes.append(str(error))
    report = variants[benchmark.OURS][1]
    rows = list(benchmark.time_variants(variants, KEY, given, repeats))
    layers = [layer for engine in report.engines for layer in engine.layers]
    recordings = [dataclasses.asdict(recording) for recording in tftrt_ops.recordings()]
    result = benchmark.Benchmark(report.precision, report.gpu, rows, notes)
    return result, {"layers": layers, "recordings": recordings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("build", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--conversion", nargs="+", choices=CONVERSIONS, default=list(CONVERSIONS))
    parser.add_argument("--weights", type=Path, help="ResNet-18's model.safetensors")
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if args.step == "build":
        with benchmark.builder_held():
            for name, conversion in itertools.product(args.only, args.conversion):
                print(f"Converting {name}: {conversion}", flush=True)
                build_one(args.folder, name, conversion, args.weights)
    else:
        results = {}
        for name in args.only:
            gc.collect()  # Frees the last model, and its recordings.
            result, details = time_one(args.folder / name, args.repeats)
            print(f"\n{name}: {result}", flush=True)
            results[name] = {**result.to_dict(), **details}
            if args.json:
                args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
