"""Functions of positions that pass through floats, such as the buckets of relative attention.

They round a logarithm that is often a whole number, so the last bit decides the bucket, and they
may use float64. TensorFlow works them out for every position at conversion, and the engine looks
them up.
"""

import math

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tftrt_ops.compiler.analysis import seen
from tftrt_ops.compiler.analysis.edits import is_editable
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import INTEGERS, Graph, Node, Tensor, stand_in
from tftrt_ops.compiler.analysis.integers import MOVES
from tftrt_ops.compiler.analysis.rows import ELEMENTWISE
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats
from tftrt_ops.compiler.emitting.network import Value, narrowed
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.model.graphs import in_order

FARTHEST = 2**14  # A call with a position beyond it, either way, falls back.
_STEPS = (ELEMENTWISE - {"EnsureShape", "TftrtCast", "TftrtIncrement"}) | {"Identity", "RealDiv"}
_SHIFTS = {*MOVES, "Abs", "Add", "AddV2", "Cast", "Maximum", "Minimum", "Neg", "Sub"}


def _varying(node: Node) -> list[Tensor]:
    return [x for x in node.inputs if x.value is None or x.value.ndim]


def _arguments(graph: Graph) -> dict[Tensor, Tensor]:
    """For a tensor whose elements are each a function of one position: those positions."""
    positions: set[Tensor] = set()
    found: dict[Tensor, Tensor] = {}
    for node in (node for node in graph.nodes if node.outputs and not node.known):
        y, sources = node.output, {found.get(x) for x in _varying(node)}
        are_shifted = all(x in positions or x.node.known for x in node.inputs)
        is_short_range = node.op == "Range" and seen.was_small(node)
        if y.dtype in INTEGERS and (node.op in _SHIFTS or is_short_range) and are_shifted:
            positions.add(y)
        if node.op in _STEPS and is_editable(node) and len(sources) == 1 and None not in sources:
            found[y] = found[_varying(node)[0]]
        elif y in positions and not y.wide:
            found[y] = y
    return found


def _steps(positions: Tensor, node: Node) -> list[Node]:
    """From the positions, which are left out, to the node."""
    return in_order([node], lambda step: [x.node for x in _varying(step) if x is not positions])


def absorb_functions(graph: Graph, exporting: bool) -> None:
    """An export has no fallback for the positions that a table lacks."""
    casts = [
        node
        for node in graph.nodes
        if node.op == "Cast" and node.output.dtype in INTEGERS and node.inputs[0].dtype.is_floating
    ]
    arguments = _arguments(graph) if casts and not exporting else {}
    inner: set[Node] = set()
    for node in (node for node in casts if node.output in arguments):
        steps = _steps(arguments[node.output], node)
        if any(step.op == "Log" or step.output.dtype == tf.float64 for step in steps):
            node.argument = arguments[node.output]
            inner.update(steps[:-1])
    for node in reversed(graph.nodes):
        if node in inner and not node.output.fetched:
            node.absorbed |= all(
                each.argument or (each in inner and each.absorbed) for each in node.output.readers
            )


passes.ABSORBERS.append(absorb_functions)


def _table(node: Node, positions: Tensor, low: int, high: int) -> Array:
    """It runs as the model does: as a graph, whose optimizer changes how a division rounds."""

    def steps(start: tf.Tensor) -> tf.Tensor:
        found = {positions: start}
        for step in _steps(positions, node):
            inputs = [found[x] if x in found else stand_in(x) for x in step.inputs]
            (found[step.output],) = start.graph.create_op(
                step.op, inputs, attrs=step.attr_protos
            ).outputs
        return found[node.output]

    with context.eager_mode():
        spec = tf.TensorSpec([None], positions.dtype)
        function = tf.function(steps, autograph=False).get_concrete_function(spec)
        return np.asarray(function(tf.range(low, high + 1, dtype=positions.dtype)))


def _buckets(x: tf.Tensor, dtype: tf.DType = tf.float64) -> tf.Tensor:
    """For examples. As in T5, with every power of two on the edge of a bucket."""
    places = tf.range(tf.size(x))
    distance = tf.abs(places[:, None] - places)
    far = tf.cast(tf.math.log(tf.cast(distance, dtype) / 2) / math.log(16) * 8, tf.int32)
    return tf.where(distance < 2, distance, 2 + far)


def _signed_buckets(x: tf.Tensor) -> tf.Tensor:
    """For examples. As in DeBERTa."""
    offset = tf.range(tf.size(x))[:, None] - tf.range(tf.size(x) + 3)
    far = tf.math.ceil(tf.cast(tf.math.log(tf.maximum(abs(offset), 4) / 4), tf.float32) * 3) + 4
    signed = far * tf.cast(tf.sign(offset), tf.float32)
    return tf.cast(tf.where(abs(offset) <= 4, tf.cast(offset, tf.float32), signed), tf.int32)


@lowers(
    "Cast",
    priority=1,
    saturates=True,
    examples=[
        Example(
            function,
            floats("n", dtypes=[tf.float32]),
            lengths=(1, 70),
            expect=tf.function(function, [tf.TensorSpec([None])], autograph=False),
            measured=True,
        )
        for function in (_buckets, lambda x: _buckets(x, tf.float32), _signed_buckets)
    ],
)
def look_up(g: Builder, node: Node) -> Value:
    positions = node.argument
    g.require(positions, "it is no function of positions")
    assert positions and positions.bounds
    low, high = (min(max(end, -FARTHEST), FARTHEST) for end in positions.bounds)
    index = padding.within(g, positions, low, high)
    return g.Gather(narrowed(_table(node, positions, low, high), tf.int32), g.Sub(index, low))
