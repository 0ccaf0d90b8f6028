"""Times whole models in FP16. Converting checks each one against its original first.

    python -m benchmarks.models build DIR [--jobs N]
    python -m benchmarks.models time DIR [--json FILE]
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from benchmarks.networks import MODELS
from tftrt_ops import benchmark

KEY = "serving_default"
# What is converted, and whether it gets the plugins.
CONVERSIONS = {"outside": ("ours", False), "plugins": ("ours", True), "stock-ops": ("stock", False)}


def build_one(folder: Path, name: str, conversion: str, weights: Path | None) -> None:
    pair, (source, with_plugins) = MODELS[name](weights), CONVERSIONS[conversion]
    work = folder / name / conversion
    tf.saved_model.save(pair.root, str(work / "original"), getattr(pair, source))
    convert = tftrt_ops.convert if with_plugins else benchmark.convert_without_plugins
    report = convert(work / "original", work / "converted", pair.samples, "FP16")
    error = report.signatures[KEY].max_error
    assert error is not None and error < 0.05, f"{name} {conversion} has the error {error}"
    for i, sample in enumerate(pair.samples if with_plugins else ()):
        np.savez(folder / name / f"sample{i}.npz", **sample)


def build(args: argparse.Namespace) -> None:
    """Builds in child processes. With one job, nothing disturbs TensorRT's choice of kernels."""

    def child(job: tuple[str, str]) -> int:
        command = [sys.executable, "-m", "benchmarks.models", "build-one", str(args.folder), "--only", job[0]]
        command += ["--conversion", job[1], *(["--weights", str(args.weights)] if args.weights else [])]
        return subprocess.call(command, env={**os.environ, "TF_FORCE_GPU_ALLOW_GROWTH": "true"})

    with ThreadPoolExecutor(args.jobs) as pool:
        statuses = list(pool.map(child, [(name, c) for name in args.only for c in args.conversion]))
    sys.exit(any(statuses))


def time_one(folder: Path, repeats: int) -> tuple[benchmark.Benchmark, list[str]]:
    def load(conversion: str, which: str) -> tuple[Any, Any]:
        model = tftrt_ops.load(folder / conversion / which)
        return model.signatures[KEY], model.report

    given = [{k: tf.constant(v) for k, v in np.load(f).items()} for f in sorted(folder.glob("*.npz"))]
    places = {
        benchmark.TENSORFLOW: ("plugins", "original"),
        benchmark.STOCK: ("outside", "converted"),
        benchmark.OURS: ("plugins", "converted"),
        "stock ops": ("stock-ops", "original"),
        "stock ops, TF-TRT": ("stock-ops", "converted"),
    }
    variants = {name: load(*place) for name, place in places.items() if folder.joinpath(*place).exists()}
    notes = []
    if "stock ops" in variants:
        try:
            variants["stock ops, XLA"] = (benchmark.under_xla(variants["stock ops"][0], given), None)
        except ValueError as error:
            notes.append(str(error))
    report = variants[benchmark.OURS][1]
    rows = list(benchmark.time_variants(variants, KEY, given, repeats))
    layers = [layer for engine in report.engines for layer in engine.layers]
    return benchmark.Benchmark(report.precision, report.gpu, rows, notes), layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("build", "build-one", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--conversion", nargs="+", choices=CONVERSIONS, default=list(CONVERSIONS))
    parser.add_argument("--weights", type=Path, help="ResNet-18's model.safetensors")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if args.step == "build":
        build(args)
    elif args.step == "build-one":
        build_one(args.folder, args.only[0], args.conversion[0], args.weights)
    else:
        results = {}
        for name in args.only:
            result, layers = time_one(args.folder / name, args.repeats)
            print(f"\n{name}: {result}", flush=True)
            results[name] = {**result.to_dict(), "layers": layers}
            if args.json:
                args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
