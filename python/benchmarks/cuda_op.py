"""Times `cuda_op` against the same kernel in C++, and networks with it in and out of the engine.

python -m benchmarks.cuda_op [--level 3] [--only kernel soft_clip ...]
"""

import argparse
import functools
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from examples import cuda_ops

import tftrt_ops
from tftrt_ops import benchmark, scaffold, timing
from tftrt_ops.model import files
from tftrt_ops.native import library
from tftrt_ops.runtime import evidence

CHAIN = 16
ROUNDS = 3


def soft_clip_in_cpp(folder: Path) -> Any:
    """The op that `tftrt-ops new` writes, whose kernel and launch are those of `soft_clip`."""
    scaffold.write_project(folder, "SoftClipInCpp")
    built, root = folder / "library.so", library.package_dir()
    command: list[Any] = ["nvcc", "-O3", "-std=c++17", "-arch=native", "--expt-relaxed-constexpr"]
    command += ["-shared", "-Xcompiler=-fPIC", "-DTFTRT_WITH_CUDA=1", f"-I{root / 'include'}"]
    command += [*folder.glob("cc/*.c[cu]"), f"-L{root / 'lib'}", "-ltftrt_plugins", "-o", built]
    subprocess.run(command, check=True)
    return tftrt_ops.load_ops(built).SoftClipInCpp


def chain(op: Callable[..., tf.Tensor], x: tf.Tensor) -> dict[str, tf.Tensor]:
    for _ in range(CHAIN):
        x = op(x, limit=2.0)
    return {"y": x}


def show(title: str, variants: Mapping[str, Any], sample: Mapping[str, Any]) -> None:
    """The variants take turns, and each keeps its best round."""
    given = {name: tf.identity(array) for name, array in sample.items()}
    times: dict[str, list[float]] = {name: [] for name in variants}
    with evidence.engines_must_run():
        for _ in range(ROUNDS):
            for name, function in variants.items():
                times[name].append(float(np.median(timing.time_calls(function, given, 100))))
    shown = ", ".join(f"{name} {min(found):.1f}" for name, found in times.items())
    print(f"{title}, batch {len(sample['x'])}, microseconds a call: {shown}", flush=True)


def converted(source: Path, name: str, samples: Any, **options: Any) -> Any:
    output = source.with_name(f"{source.name}_{name}")
    report = tftrt_ops.convert(source, output, samples, backend="direct", **options)
    print(f"{source.name}, {name}: {len(report.engines)} engines", flush=True)
    return tftrt_ops.load(output)


def compare_kernels(work: Path, level: int) -> None:
    samples = [{"x": np.ones([rows, 4096], np.float32)} for rows in (1, 256, 4096)]
    variants = {}
    for name, op in {"cuda_op": cuda_ops.soft_clip, "cpp": soft_clip_in_cpp(work / "op")}.items():
        traced = tf.function(functools.partial(chain, op), autograph=False)
        signature = traced.get_concrete_function(tf.TensorSpec([None, 4096], name="x"))
        tf.saved_model.save(tf.Module(), str(work / name), signature)
        variants[f"{name} in TensorFlow"] = signature
        variants[f"{name} in an engine"] = converted(
            work / name, "engine", samples, optimization_level=level
        )
    for sample in samples:
        show(f"{CHAIN} soft clips", variants, sample)


def compare_placements(work: Path, name: str, level: int) -> None:
    cuda_ops.save(name, work / name)
    # In FP16, rounding would choose other neighbours among the points.
    precision, most = ("FP32", 32) if name == "farthest_points" else ("FP16", 4096)
    samples = [cuda_ops.sample(name, batch) for batch in (1, most)]
    options = {"precision": precision, "optimization_level": level}
    variants = {
        "TensorFlow": tftrt_ops.load(work / name),
        "outside": converted(
            work / name,
            "outside",
            samples,
            exclude=["TftrtCudaOp"],
            minimum_segment_size=1,
            **options,
        ),
        "inside": converted(work / name, "inside", samples, **options),
    }
    for sample in samples:
        show(f"{name} network in {precision}", variants, sample)


def main() -> None:
    choices = ["kernel", *cuda_ops.NETWORKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--level", type=int, default=3, help="TensorRT's optimization level")
    parser.add_argument("--only", nargs="+", choices=choices, default=choices)
    args = parser.parse_args()
    with files.scratch() as work, benchmark.builder_held():
        for name in args.only:
            if name == "kernel":
                compare_kernels(work, args.level)
            else:
                compare_placements(work, name, args.level)


if __name__ == "__main__":
    main()
