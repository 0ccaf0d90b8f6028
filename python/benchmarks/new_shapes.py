"""Times calls whose shapes never repeat, so that nothing is replayed.

python -m benchmarks.new_shapes text MODEL    # takes input_ids and attention_mask
python -m benchmarks.new_shapes graph MODEL   # one that benchmarks.third_party exports
"""

import argparse
import itertools
import random
import time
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

WARM_UP, CALLS = 20, 200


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


def measure(kind: str, source: Path, work: Path) -> dict[str, int]:
    """The median microseconds of a call from Python."""
    original = tftrt_ops.load(source).signatures[KEY]
    small, large, *others = drawn(kind, original)
    tftrt_ops.convert(source, work / "converted", [small, large], "FP16")
    ours = tftrt_ops.load(work / "converted", strict=True).signatures[KEY]
    given, times, answers = [*map(resident, others)], {}, []
    for function in (original, ours):
        function(**resident(large))
    with evidence.engines_must_run():
        for variant, function in {benchmark.TENSORFLOW: original, benchmark.OURS: ours}.items():
            seconds, outputs = [], []
            for sample in given:
                start = time.perf_counter()
                outputs += function(**sample).values()
                tf.raw_ops.SyncDevice()
                seconds.append(time.perf_counter() - start)
            times[variant] = round(float(np.median(seconds[WARM_UP:])) * 1e6)
            answers.append(outputs)
    error = max(error for _, error in map(compare.difference, *answers))
    assert error <= compare.TOLERANCES["FP16"], f"the error is {error}"
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("text", "graph"))
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    with files.scratch() as work:
        print(measure(args.kind, args.model, work))


if __name__ == "__main__":
    main()
