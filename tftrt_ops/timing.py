"""Times a signature. Every figure is in microseconds, and waits for the device."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_WARM_UP_CALLS = 20
_LOOP_SECONDS, _LOOP_ROUNDS = 0.05, 7
_MOST_CALLS_PER_TURN, _UNROLLED_BYTES = 16, 64 << 20
_SLOW_CALL = 10_000  # Beside this, a turn of the loop costs nothing.


@dataclasses.dataclass
class Timing:
    median: float  # Of single calls from Python.
    p99: float
    in_graph: float  # For a call inside a graph loop, which leaves out Python's cost.


def _elapsed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    tf.raw_ops.SyncDevice()
    return (time.perf_counter() - start) * 1e6


def _calls_per_turn(
    function: Callable[..., Any], sample: Mapping[str, tf.Tensor], memory: int
) -> int:
    """Each call in the loop's body has its own copy of the graph, and keeps its outputs."""
    traced = tf.function(lambda x: function(**x), autograph=False).get_concrete_function(sample)
    outputs = sum(t.shape.num_elements() * t.dtype.size for t in tf.nest.flatten(traced(sample)))
    if _elapsed(lambda: traced(sample)) > _SLOW_CALL:
        return 1
    room = min(_UNROLLED_BYTES // traced.graph.as_graph_def().ByteSize(), memory // max(outputs, 1))
    return int(np.clip(room, 1, _MOST_CALLS_PER_TURN))


def _beside_the_loop(tensor: tf.Tensor) -> tf.Tensor:
    """An int32 argument is placed on the CPU, and would drag the loop's control there and back on
    each turn. The result of an op is placed with the loop, and is still in host memory."""
    return tf.minimum(tensor, tf.int32.max) if tensor.dtype == tf.int32 else tensor


def graph_loop(
    function: Callable[..., Any], sample: Mapping[str, tf.Tensor], memory: int = _UNROLLED_BYTES
) -> Callable[[], float]:
    """Compiles a loop of calls, and gives the function that times one of them.

    A turn of a TensorFlow loop can cost more than a small model, so each turn makes several
    calls, one after another. They get separate arguments, or grappler would merge them. Their
    outputs take at most `memory` bytes."""
    calls = _calls_per_turn(function, sample, memory)

    def turn(arguments: Sequence[Mapping[str, tf.Tensor]]) -> list[tf.Tensor]:
        outputs: list[tf.Tensor] = []
        last: list[tf.Tensor] = []
        for inputs in arguments:
            with tf.control_dependencies(last):
                last = tf.nest.flatten(function(**inputs))
            outputs += last
        return outputs

    @tf.function(autograph=False)
    def loop(count: tf.Tensor, arguments: Sequence[Mapping[str, tf.Tensor]]) -> Any:
        count, arguments = tf.nest.map_structure(_beside_the_loop, (count, arguments))
        first = tf.nest.flatten(function(**arguments[0])) * calls
        return tf.while_loop(
            lambda i, _: i < count,
            lambda i, _: (i + 1, turn(arguments)),
            (tf.constant(0), first),
            shape_invariants=(tf.TensorShape([]), [tf.TensorShape(None)] * len(first)),
            parallel_iterations=1,
        )

    traced = loop.get_concrete_function(
        tf.TensorSpec([], tf.int32),
        [
            {name: tf.TensorSpec(t.shape, t.dtype) for name, t in sample.items()}
            for _ in range(calls)
        ],
    )

    def run(turns: int) -> float:
        limit = tf.constant(turns)
        return _elapsed(lambda: traced(limit, [sample] * calls))

    def microseconds() -> float:
        turns = int(np.clip(_LOOP_SECONDS * 1e6 / (run(3) / 3), 4, 1000))
        # The difference of two lengths leaves out the cost of starting the loop.
        short, long = (np.median([run(n) for _ in range(_LOOP_ROUNDS)]) for n in (1, turns + 1))
        return max(float(long - short) / (turns * calls), 0.01)

    run(2)
    return microseconds


def time_in_graph(
    function: Callable[..., Any], sample: Mapping[str, tf.Tensor], memory: int = _UNROLLED_BYTES
) -> float:
    return graph_loop(function, sample, memory)()


def resident(sample: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """On the GPU, if there is one."""
    return {name: tf.identity(tensor) for name, tensor in sample.items()}


def time_calls(
    function: Callable[..., Any], sample: Mapping[str, tf.Tensor], repeats: int
) -> list[float]:
    """Single calls from Python, after a few that warm up."""
    inputs = resident(sample)
    calls = [_elapsed(lambda: function(**inputs)) for _ in range(_WARM_UP_CALLS + repeats)]
    return calls[_WARM_UP_CALLS:]


def measure(function: Callable[..., Any], sample: Mapping[str, tf.Tensor], repeats: int) -> Timing:
    median, p99 = np.percentile(time_calls(function, sample, repeats), [50, 99])
    return Timing(float(median), float(p99), time_in_graph(function, resident(sample)))
