"""Measures how conversion grows with a model's weights and with its graph, on a host with no GPU.

    python -m benchmarks.model_sizes weights [KIND:MEGABYTES[:SIGNATURES]...]
    python -m benchmarks.model_sizes nodes [KIND:NODES...]

Each step has a process of its own, forked after the imports. Models go to the temporary folder,
which needs three times the largest one's size.
"""

import argparse
import functools
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops

WIDTH, WIDE = 64, 4096
IDS = [{"ids": np.arange(count)} for count in (1, 8)]
DEFAULTS = {
    "weights": [
        "table:200",
        "table:200:3",
        "table:2200",
        "dense:1000",
        "dense:1000:3",
        "dense:2400",
    ],
    "nodes": [f"{kind}:{n}" for kind in ("whole", "split") for n in (500, 5000, 50000)],
}

Network = Callable[[tf.Tensor], tf.Tensor]


def variable(held: list[tf.Variable], *shape: int) -> tf.Variable:
    held.append(tf.Variable(tf.random.normal(shape, stddev=shape[-1] ** -0.5)))
    return held[-1]


def table(held: list[tf.Variable], megabytes: int) -> Network:
    rows, weights = (
        variable(held, megabytes * 10**6 // (4 * WIDTH), WIDTH),
        variable(held, WIDTH, 8),
    )
    return lambda ids: tf.nn.relu(tf.gather(rows, ids) @ weights)


def dense(held: list[tf.Variable], megabytes: int) -> Network:
    layers = [variable(held, WIDE, WIDE) for _ in range(round(megabytes * 1e6 / (4 * WIDE**2)))]
    return lambda ids: functools.reduce(lambda x, w: tf.tanh(x @ w), layers, tf.one_hot(ids, WIDE))


def blocks(held: list[tf.Variable], nodes: int, between: Network) -> Network:
    """Residual blocks of 25 ops, with a variable each."""
    layers = [variable(held, WIDTH, WIDTH) for _ in range(nodes // 25)]
    bias = np.sin(np.arange(WIDTH, dtype=np.float32))  # Without it, a deep stack is chaotic.

    def block(x: tf.Tensor, weights: tf.Variable) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [1], keepdims=True)
        y = tf.nn.gelu((x - mean) * tf.math.rsqrt(variance + 1e-3) @ weights)
        heads = tf.nn.softmax(tf.reshape(y, [tf.shape(y)[0], 4, WIDTH // 4]))
        return between(x * 0.5 + bias + tf.reshape(tf.transpose(heads, [0, 2, 1]), [-1, WIDTH]))

    return lambda ids: functools.reduce(block, layers, tf.one_hot(ids, WIDTH))


KINDS: dict[str, Callable[[list[tf.Variable], int], Network]] = {
    "table": table,
    "dense": dense,
    "whole": functools.partial(blocks, between=tf.tanh),
    "split": functools.partial(blocks, between=tf.math.bessel_i0e),  # No engine takes that op.
}


def save(path: Path, kind: str, size: str, signatures: str = "1") -> None:
    root = tf.Module()
    root.held = []
    network = KINDS[kind](root.held, int(size))

    def head(number: int) -> Any:
        function = tf.function(lambda ids: {"y": network(ids) + number}, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None], tf.int64, "ids"))

    tf.saved_model.save(root, str(path), {f"head_{i}": head(i) for i in range(int(signatures))})


def convert(source: Path, output: Path, precision: str) -> str:
    report = tftrt_ops.convert(source, output, IDS, precision)
    return f"{report.summary.nodes} nodes, {len(report.engines)} engines"


def call(load: Callable[[str], Any], path: Path) -> str:
    model = load(str(path))
    return f"y[0, 0] = {model.signatures['head_0'](ids=tf.constant([5], tf.int64))['y'][0, 0]:.4f}"


def measured(step: Callable[..., str], *arguments: Any) -> str:
    start = time.process_time()
    said = step(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return f"{time.process_time() - start:7.1f} s of CPU, peak {peak:5.0f} MB, {said}"


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=DEFAULTS)
    parser.add_argument("models", nargs="*", help=f"KIND is one of {', '.join(KINDS)}")
    parser.add_argument("--precision", choices=("FP32", "FP16"), default="FP32")
    given = parser.parse_args()
    for model in given.models or DEFAULTS[given.what]:
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "original"), Path(folder, "converted")
            apart(save, source, *model.split(":"))
            print(model)
            print("  original ", apart(measured, call, tf.saved_model.load, source))
            print("  convert  ", apart(measured, convert, source, output, given.precision))
            print("  converted", apart(measured, call, tftrt_ops.load, output))
            print(f"  on disk: {megabytes_in(source):.1f} MB, then {megabytes_in(output):.1f} MB")


if __name__ == "__main__":
    main()
