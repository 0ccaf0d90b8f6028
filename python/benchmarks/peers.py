"""Times TensorFlow's nearest stock ops, and TensorRT's own layers, on the baseline workloads.

python -m benchmarks.peers [--json FILE]        beside the GPU kernels of benchmarks.kernels
python -m benchmarks.peers --cpu [--json FILE]  beside our CPU kernels, on smaller inputs
"""

import argparse
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from benchmarks import workloads as w
from tftrt_ops import timing

Compute = Callable[..., tf.Tensor]


def make(spec: w.Input) -> tf.Tensor:
    if spec.values:
        return tf.constant(spec.values, spec.dtype)
    if spec.share:
        return tf.cast(tf.random.uniform(spec.shape) < spec.share, spec.dtype)
    if spec.below:
        shape = (*spec.shape[:-1], 1) if spec.same_across_row else spec.shape
        drawn = tf.random.uniform(shape, 0, spec.below, tf.int64)
        return tf.cast(tf.broadcast_to(drawn, spec.shape), spec.dtype)
    return tf.random.normal(spec.shape, dtype=spec.dtype)


def ours(work: w.Workload) -> Compute:
    function: Any = {
        "TftrtIncrement": tftrt_ops.increment,
        "TftrtScatterElements": tftrt_ops.scatter_elements,
        "TftrtPool2D": tftrt_ops.pool2d,
        "TftrtDynamicStridedSlice": tftrt_ops.dynamic_strided_slice,
        "TftrtNonzero": functools.partial(tftrt_ops.nonzero, out_type=tf.int64),
        "TftrtUnique": lambda x, **attrs: tftrt_ops.unique(x, **attrs)[2],
    }[work.op]
    return functools.partial(function, **work.attrs)


def stock(work: w.Workload, inputs: Sequence[tf.Tensor]) -> tuple[Compute, list[tf.Tensor]]:
    """The stock op, and the inputs in the form that suits it best."""
    x, attrs = inputs[0], work.attrs
    if work.op == "TftrtIncrement":
        return lambda x: x + attrs["inc"], [x]
    if work.op == "TftrtScatterElements":
        scatter = getattr(tf, f"tensor_scatter_nd_{attrs['reduction']}")
        if work.inputs[1].shape[1] == 1:
            return scatter, list(inputs)
        columns = tf.broadcast_to(tf.range(x.shape[1], dtype=tf.int64), inputs[1].shape)
        return scatter, [x, tf.stack([inputs[1], columns], -1), inputs[2]]
    if work.op == "TftrtPool2D":
        pool = tf.nn.max_pool2d if attrs["pooling_type"] == "max" else tf.nn.avg_pool2d
        size = x.shape[2] // attrs["ksize"][0] if attrs.get("adaptive") else attrs["ksize"]
        return lambda x: pool(x, size, attrs.get("strides", size), "SAME", attrs["data_format"]), [
            x
        ]
    if work.op == "TftrtDynamicStridedSlice":
        bounds = [slice(*b) for b in zip(*(spec.values for spec in work.inputs[1:]), strict=True)]
        where = (..., *bounds)
        return lambda x: x[where], [x]
    if work.op == "TftrtNonzero":
        return tf.where, [x]
    return lambda x: tf.unique(x)[1], [x]


def microseconds(function: Compute, inputs: Sequence[tf.Tensor]) -> float:
    sample = {f"x{i}": tensor for i, tensor in enumerate(inputs)}
    memory = 4 << 30 if tf.config.get_visible_devices("GPU") else 64 << 20
    return timing.time_in_graph(lambda **x: function(*(x[n] for n in sample)), sample, memory)


def on_cpu() -> Iterator[w.Workload]:
    yield from (w.increment((2**22,), dtype) for dtype in ("float32", "float16"))
    for how in ("add", "max"):
        yield w.scatter(how, "random", (4096, 64), 2**13)
        yield w.scatter(how, "broadcast", (4096, 64), 2**16)
    for window, side, channels in itertools.product(
        ("2x2/2", "3x3/2"), (14, 56, 224), (3, 16, 24, 64, 256)
    ):
        if side * channels <= 224 * 64:
            yield w.pool("max", window, (8, channels, side, side), "NHWC")
    yield w.pool("avg", "3x3/2", (8, 64, 56, 56), "NHWC")
    yield w.pool("avg", "to 7x7", (8, 64, 56, 56), "NHWC")
    yield w.sliced((4, 1024, 1024), (100, 900, 1), (3, 1000, 1))
    yield w.nonzero((2048, 2048))
    yield from (w.unique(2**20, values) for values in (2**12, 2**19))


def measure(work: w.Workload, cpu: bool) -> dict[str, Any]:
    if "strides" in work.attrs:  # The one padding that all three have. The work is the same.
        work.attrs["padding_algorithm"] = "SAME"
    inputs = [make(spec) for spec in work.inputs]
    expected = ours(work)(*inputs)
    function, arguments = stock(work, inputs)

    def check(actual: Any) -> None:
        gap = tf.abs(tf.cast(actual, tf.float32) - tf.cast(expected, tf.float32))
        scale = 1e-3 * float(tf.reduce_max(tf.abs(expected))) if expected.dtype.is_floating else 0
        assert float(tf.reduce_max(gap)) <= scale, work.name

    check(function(*arguments))
    if cpu:  # A CPU's speed drifts, so the two take turns.
        pairs = ((function, arguments), (ours(work), inputs))
        times = np.median([[microseconds(*pair) for pair in pairs] for _ in range(5)], 0)
        return {"name": work.name, "tensorflow": times[0], "ours": times[1]}
    row = {"name": work.name, "tensorflow": microseconds(function, arguments)}
    from benchmarks import tensorrt_layers

    if work.op in tensorrt_layers.OPS:
        result, row["tensorrt"] = tensorrt_layers.measure(work, np.asarray(inputs[0]))
        check(result)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if args.cpu:
        tf.config.set_visible_devices([], "GPU")
    rows = []
    for work in on_cpu() if args.cpu else (x for x in w.all_workloads() if x.baseline):
        rows.append(row := measure(work, args.cpu))
        print(
            ", ".join(f"{k} {v:.0f}" for k, v in row.items() if k != "name"), work.name, flush=True
        )
        if args.json:
            args.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
