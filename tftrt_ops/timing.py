"""Times a signature. Every figure is in microseconds, and waits for the device."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

_WARM_UP_CALLS = 20
_LOOP_SECONDS, _LOOP_ROUNDS = 0.04, 7


@dataclasses.dataclass
class Timing:
    median: float  # Of single calls from Python.
    p99: float
    in_graph: float  # For a call inside a graph loop, which leaves out Python's cost.


def _elapsed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    tf.test.experimental.sync_devices()
    return (time.perf_counter() - start) * 1e6


def time_in_graph(function: Callable[..., Any], sample: Mapping[str, tf.Tensor]) -> float:
    @tf.function(autograph=False)
    def loop(count: tf.Tensor, inputs: Mapping[str, tf.Tensor]) -> Any:
        first = tf.nest.flatten(function(**inputs))
        return tf.while_loop(
            lambda i, _: i < count,
            lambda i, _: (i + 1, tf.nest.flatten(function(**inputs))),
            (tf.constant(1), first),
            shape_invariants=(tf.TensorShape([]), [tf.TensorShape(None)] * len(first)),
            parallel_iterations=1,
        )

    def run(count: int) -> float:
        limit = tf.constant(count)
        return _elapsed(lambda: loop(limit, sample))

    run(3)
    count = int(np.clip(_LOOP_SECONDS * 1e6 / (run(5) / 5), 5, 1000))
    # The difference of two lengths leaves out the cost of starting the loop.
    short, long = (np.median([run(n) for _ in range(_LOOP_ROUNDS)]) for n in (2, count + 2))
    return max(float(long - short) / count, 0.01)


def measure(function: Callable[..., Any], sample: Mapping[str, tf.Tensor], repeats: int) -> Timing:
    resident = {name: tf.identity(tensor) for name, tensor in sample.items()}  # On the GPU, if any.
    calls = [_elapsed(lambda: function(**resident)) for _ in range(_WARM_UP_CALLS + repeats)]
    median, p99 = np.percentile(calls[_WARM_UP_CALLS:], [50, 99])
    return Timing(float(median), float(p99), time_in_graph(function, resident))
