"""Times whole models in FP16. Converting checks each one against its original first.

python -m benchmarks.models build DIR
python -m benchmarks.models time DIR [--json FILE]
"""

import argparse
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
from tftrt_ops.native import host

KEY = "serving_default"
# Each conversion's name in the results, and the function that makes it.
CONVERSIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "stock": (benchmark.STOCK, benchmark.convert_without_plugins),
    "tftrt": (benchmark.BACKENDS["tftrt"], functools.partial(tftrt_ops.convert, backend="tftrt")),
    "direct": (benchmark.OURS, functools.partial(tftrt_ops.convert, backend="direct")),
}


def build_one(folder: Path, name: str, conversion: str, weights: Path | None) -> None:
    pair, work = MODELS[name](weights), folder / name / conversion
    tf.saved_model.save(pair.root, str(work / "original"), pair.ours)
    tf.saved_model.save(pair.root, str(work / "stock_ops"), pair.stock)
    for i, sample in enumerate(pair.samples):
        np.savez(work / f"sample{i}.npz", **sample)
    report = CONVERSIONS[conversion][1](work / "original", work / "converted", pair.samples, "FP16")
    error = report.signatures[KEY].max_error
    assert error is not None and error < 0.05, f"{name} {conversion} has the error {error}"


def time_one(folder: Path, repeats: int) -> benchmark.Benchmark:
    """XLA gets the model in stock ops, which it can fuse."""
    work, notes = folder / "direct", []
    given = [tf.nest.map_structure(tf.constant, {**np.load(f)}) for f in sorted(work.glob("*.npz"))]
    original = tftrt_ops.load(work / "original").signatures[KEY]
    variants: dict[str, Any] = {benchmark.TENSORFLOW: (original, None)}
    try:
        in_stock_ops = tftrt_ops.load(work / "stock_ops").signatures[KEY]
        variants[benchmark.XLA] = (benchmark.under_xla(in_stock_ops, given), None)
    except ValueError as error:
        notes.append(str(error))
    for conversion, (variant, _) in CONVERSIONS.items():
        if (converted := folder / conversion / "converted").exists():
            model = tftrt_ops.load(converted)
            variants[variant] = (model.signatures[KEY], model.report)
    rows = list(benchmark.time_variants(variants, KEY, given, repeats))
    return benchmark.Benchmark("FP16", host.gpu_name(), rows, notes)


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
            result = time_one(args.folder / name, args.repeats)
            print(f"\n{name}: {result}", flush=True)
            results[name] = result.to_dict()
            if args.json:
                args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
