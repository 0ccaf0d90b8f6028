"""Times calls whose shapes never repeat, so that nothing is replayed.

python -m benchmarks.new_shapes text MODEL    # takes input_ids and attention_mask
python -m benchmarks.new_shapes graph MODEL   # one that benchmarks.third_party exports
"""

import argparse
import itertools
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tftrt_ops
from benchmarks import third_party_models
from benchmarks.real_models import KEY, resident
from tftrt_ops import benchmark
from tftrt_ops.model import compare, files, samples
from tftrt_ops.runtime import evidence

WARM_UP, CALLS, ROUNDS = 20, 200, 7


def text(batch: int, length: int) -> dict[str, Any]:
    ids = np.random.default_rng([batch, length]).integers(1, 1000, (batch, length), np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def drawn(kind: str, original: Any) -> list[dict[str, Any]]:
    """The smallest input, the largest, and then others, each of its own shape."""
    texts = list(itertools.product(range(1, 33), range(8, 129)))
    first, *others, last = texts if kind == "text" else range(500, 901)
    sizes: list[Any] = [first, last, *random.Random(0).sample(others, WARM_UP + CALLS)]
    if kind == "text":
        return [text(*size) for size in sizes]
    index = samples.specs_of(original.function)["edges"].dtype
    return [third_party_models.random_graph(nodes, index) for nodes in sizes]


def timed(function: Any, given: Sequence[Any]) -> tuple[float, list[tf.Tensor]]:
    """The median microseconds of a call from Python, and all the outputs."""
    seconds, outputs = [], []
    for sample in given:
        start = time.perf_counter()
        outputs += function(**sample).values()
        tf.raw_ops.SyncDevice()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[WARM_UP:])) * 1e6, outputs


def measure(kind: str, source: Path, work: Path) -> dict[str, list[int]]:
    """The times of each round. A round loads our model afresh, so that it has seen no shape."""
    original = tftrt_ops.load(source).signatures[KEY]
    small, large, *others = drawn(kind, original)
    tftrt_ops.convert(source, work / "converted", [small, large], "FP16")
    given = [*map(resident, others)]

    def one_round() -> tuple[float, float]:
        ours = tftrt_ops.load(work / "converted", strict=True).signatures[KEY]
        for function in (original, ours):
            function(**resident(large))
        with evidence.engines_must_run():
            (before, expected), (after, actual) = timed(original, given), timed(ours, given)
        error = max(error for _, error in map(compare.difference, expected, actual))
        assert error <= compare.TOLERANCES["FP16"], f"the error is {error}"
        return before, after

    times = np.round([one_round() for _ in range(ROUNDS)]).astype(int).T.tolist()
    return dict(zip((benchmark.TENSORFLOW, benchmark.OURS), times, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("text", "graph"))
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    with files.scratch() as work:
        for variant, times in measure(args.kind, args.model, work).items():
            print(f"{variant}: {np.median(times):.0f} microseconds, the median of {times}")


if __name__ == "__main__":
    main()
