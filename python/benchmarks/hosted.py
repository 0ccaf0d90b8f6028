"""Times models with one op outside their engines, and with its kernel hosted inside.

python -m benchmarks.hosted --json results.json     # needs nvcc and g++, for the op library
"""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from examples import op_library

import tftrt_ops
from tftrt_ops import benchmark
from tftrt_ops.model import files, samples

KEY = "serving_default"


def _weights(*shape: int) -> tf.Tensor:
    values = np.random.default_rng(shape).normal(0, np.prod(shape[:-1]) ** -0.5, shape)
    return tf.constant(values, tf.float32)


def _convolutions(x: tf.Tensor, *widths: int) -> tf.Tensor:
    for width in widths:
        x = tf.nn.relu(tf.nn.conv2d(x, _weights(3, 3, x.shape[3], width), 1, "SAME"))
    return x


def _warp(x: tf.Tensor, library: Any) -> tf.Tensor:
    """A spatial transformer, which predicts how to move its own features."""
    features = _convolutions(x, 16)
    change = tf.tanh(tf.reduce_mean(features, [1, 2]) @ _weights(16, 8))
    moved = tf.raw_ops.ImageProjectiveTransformV3(
        images=features,
        transforms=[1, 0, 0, 0, 1, 0, 0, 0] + change * [0.1, 0.1, 1, 0.1, 0.1, 1, 0, 0],
        output_shape=x.shape[1:3],
        fill_value=0.0,
        interpolation="BILINEAR",
    )
    return tf.reduce_mean(_convolutions(moved, 16, 8), [1, 2])


def _morphology(x: tf.Tensor, library: Any) -> tf.Tensor:
    for width in (16, 24):
        x, element = _convolutions(x, width), _weights(3, 3, width)
        x = tf.nn.dilation2d(x, element, [1, 2, 2, 1], "SAME", "NHWC", [1] * 4)
    return tf.reduce_mean(_convolutions(x, 8), [1, 2])


def _points(x: tf.Tensor, library: Any) -> tf.Tensor:
    """Describes each point by the distances to its neighbours, in a learnt space."""
    features = tf.tanh(x @ _weights(3, 8))
    distances = library.nearest_points(features, features, 4.0, k=8).distances
    distances.set_shape([*x.shape[:2], 8])
    return tf.reduce_mean(tf.nn.relu(tf.concat([features, distances], 2) @ _weights(16, 64)), 1)


@dataclasses.dataclass(frozen=True)
class Model:
    network: Callable[[tf.Tensor, Any], tf.Tensor]  # It also gets the loaded op library.
    item: tuple[int, ...]  # The shape of one item of a batch.
    op: str
    rule: Callable[..., Any] | None = None

    def save(self, folder: Path, library: Any) -> None:
        function = tf.function(lambda x: {"y": self.network(x, library)}, autograph=False)
        traced = function.get_concrete_function(tf.TensorSpec([None, *self.item], name="x"))
        tf.saved_model.save(tf.Module(), str(folder), traced)

    def batch(self, size: int) -> dict[str, Any]:
        return {"x": np.random.default_rng(size).random((size, *self.item), np.float32)}


MODELS = {
    "warp": Model(_warp, (64, 64, 3), "ImageProjectiveTransformV3"),
    "morphology": Model(_morphology, (64, 64, 3), "Dilation2D"),
    "points": Model(
        _points, (128, 3), "NearestPoints", lambda p, q, radius, *, k: [(q[0], q[1], k)] * 2
    ),
}


def measure(
    model: Model, library: Any, work: Path, repeats: int, level: int | None
) -> benchmark.Benchmark:
    model.save(work / "original", library)
    original, inputs = tftrt_ops.load(work / "original"), [model.batch(1), model.batch(32)]
    variants: dict[str, Any] = {benchmark.TENSORFLOW: (original.signatures[KEY], None)}

    def add(variant: str, **options: Any) -> None:
        options |= {"backend": "direct", "optimization_level": level}
        report = tftrt_ops.convert(work / "original", work / variant, inputs, "FP16", **options)
        variants[variant] = (tftrt_ops.load(work / variant).signatures[KEY], report)

    for variant, replay in (("hosted", False), ("hosted and replayed", True)):
        tftrt_ops.host_op(model.op, model.rule, replay=replay)
        add(variant, require_full=True)
    add("outside", exclude=[model.op])
    tftrt_ops.unregister_plugin(model.op)
    given = samples.assign(inputs, original.signatures)[KEY]
    rows = list(benchmark.time_variants(variants, KEY, given, repeats))
    refusals = {f"Not replayed: {each.refusal}" for each in tftrt_ops.recordings() if each.refusal}
    return benchmark.Benchmark("FP16", variants["outside"][1].gpu, rows, sorted(refusals))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--level", type=int, help="TensorRT's optimization level")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")
    arguments, results = parser.parse_args(), {}
    with files.scratch() as work, benchmark.builder_held():
        library = tf.load_op_library(str(op_library.build(work)))
        for name in arguments.only:
            result = measure(MODELS[name], library, work / name, arguments.repeats, arguments.level)
            print(f"\n{name}: {result}", flush=True)
            results[name] = result.to_dict()
            if arguments.json:
                arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
