"""A loop that is a recurrent layer: one product for all its inputs, and a plugin for its steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import cells, defined, kernels
from tftrt_ops.compiler.analysis.cells import Columns
from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.functions import LOOPS
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting

_OP = "TftrtRecurrent"


def run_steps(
    g: Builder,
    inputs: Data,
    matrices: tuple[Value, Value],
    biases: tuple[Array, Array],
    states: tuple[Data, Data],
    mask: Data | None,
    **attrs: Any,
) -> dict[str, Value]:
    """The plugin's outputs by name, in the type of `inputs`, which has the steps first.

    Of `matrices` and `biases`, the first is for the inputs and the second for h.
    """
    require_rewriting(g.settings)
    (steps, rows, _), (units, width) = inputs.shape, matrices[1].shape
    projected, bias = g.cast(g.MatMul(inputs, matrices[0]), tf.float32), biases[1]
    if attrs["cell"] == "gru":
        projected = g.Add(projected, biases[0])
    else:
        bias = bias + biases[0]
    projected.dims = (steps, rows, width)
    mask = g.value([[1]], tf.int32) if mask is None else g.cast(mask, tf.int32)
    operands = [
        projected,
        g.cast(matrices[1], tf.float32),
        g.value(bias, tf.float32),
        *(g.cast(state, tf.float32) for state in states),
        g.reshape(mask, mask.shape[:2]),
    ]
    results = add_plugin(g, defined.make_node(_OP, T=tf.float32, Tmask=tf.int32, **attrs), operands)
    for result in results:
        result.dims = (steps, rows, units) if result is results[0] else (rows, units)
    names = (port["name"] for port in defined.schema(_OP)["outputs"])
    return {name: g.cast(y, inputs.dtype) for name, y in zip(names, results, strict=True)}


def _read(part: Columns, units: int) -> Array:
    return kernels.read(part.constant)[..., part.start : part.start + units]


def _kernel(g: Builder, parts: Sequence[Columns], units: int) -> Value:
    """Where the gates lie in order in one variable, it is not copied."""
    whole, width = parts[0].constant, units * len(parts)
    in_order = [Columns(whole, start) for start in range(0, width, units)]
    if list(parts) == in_order and whole.shape[1] == width:
        return g.value(whole)
    return g.initializer(Constant.of(np.hstack([_read(p, units) for p in parts])), whole.dtype)


def _bias(gates: Sequence[Sequence[Columns]], units: int) -> Array:
    none = np.zeros(units, np.float32)
    return np.hstack([sum((_read(p, units).ravel() for p in parts), none) for parts in gates])


def steady_outputs(g: Builder, node: Node) -> dict[int, Data]:
    """Those of a loop's outputs that need none of its steps."""
    assert node.inside
    found: dict[int, Data] = {i: node.inputs[i].held for i in node.inside.fixed}
    for i, counter in node.inside.counters.items():
        if node.outputs[i].used:
            found[i] = g.value(counter.first + counter.step * (node.inside.trips or 0), tf.int32)
    return found


def _example(cell: str, masked: str = "", activation: Any = tf.tanh) -> Any:
    """`masked` says what a masked step gives: "zeros", or the output "before"."""

    def step(x: tf.Tensor, h: tf.Tensor, c: tf.Tensor, w: Any, u: Any, b: Any) -> list[tf.Tensor]:
        if cell == "lstm":  # Its gates are not in the plugin's order.
            admit, raw, forget, show = tf.split(x @ w + h @ u + b, 4, 1)
            c = tf.sigmoid(forget) * c + activation(raw) * tf.sigmoid(admit)
            return [tf.sigmoid(show) * activation(c), c]
        if cell == "simple":
            return [activation(tf.nn.bias_add(x @ w, b) + h @ u), c]
        given, own = tf.split(x @ w + b, 3, 1), tf.split(h @ u + b[::-1], 3, 1)
        update, reset = (tf.sigmoid(given[i] + own[i]) for i in (0, 1))
        return [update * h + (1 - update) * activation(given[2] + reset * own[2]), c]

    def layer(x: tf.Tensor, mask: tf.Tensor, start: tf.Tensor, *weights: Any) -> list[tf.Tensor]:
        count, nothing = tf.shape(x)[0], tf.zeros_like(start)
        steps, masks = (tf.TensorArray(y.dtype, count).unstack(y) for y in (x, mask))

        def body(i: tf.Tensor, rows: Any, last: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> list[Any]:
            new_h, new_c = step(steps.read(i), h, c, *weights)

            def pick(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
                return tf.where(masks.read(i), new, old) if masked else new

            last = pick(new_h, nothing if masked == "zeros" else last)
            new_c = pick(new_c, c) if cell == "lstm" else c
            return [i + 1, rows.write(i, last), last, pick(new_h, h), new_c]

        states = [0, tf.TensorArray(x.dtype, count), nothing, start, -start]
        _, rows, *rest = tf.while_loop(lambda i, *_: i < count, body, states)
        return [rows.stack(), *rest]

    return layer


def _case(cell: str, units: int, constant: bool = False, **options: Any) -> Example:
    width, layer = units * {"lstm": 4, "gru": 3, "simple": 1}[cell], _example(cell, **options)
    inputs = floats("t", "n", 3), bools("t", "n", 1), floats("n", units, low=-1, high=1)
    shapes, size = [(3, width), (units, width), (width,)], units**-0.5
    if not constant:
        return Example(layer, *inputs, *(weight(*s, low=-size, high=size) for s in shapes))
    arrays = [np.sin(np.arange(np.prod(shape))).reshape(shape) * size for shape in shapes]
    return Example(lambda *xs: layer(*xs, *(tf.constant(a, xs[0].dtype) for a in arrays)), *inputs)


@lowers(
    *LOOPS,
    priority=1,
    limits="An LSTM, a GRU or a simple recurrent layer is a plugin.",
    examples=[
        _case("lstm", 5),
        _case("lstm", 5, masked="zeros", activation=tf.nn.relu),
        _case("lstm", 170, masked="before"),
        _case("gru", 40, masked="before"),
        _case("gru", 4, constant=True, activation=tf.sigmoid),
        _case("simple", 3, masked="zeros", activation=tf.identity),
    ],
)
def recurrent_layer(g: Builder, node: Node) -> list[Data | None]:
    layer = cells.recognize(node)
    gates, units = layer.gates, layer.units
    results = run_steps(
        g,
        layer.inputs,
        (
            _kernel(g, [gate.kernel for gate in gates], units),
            _kernel(g, [gate.recurrent_kernel for gate in gates], units),
        ),
        (
            _bias([gate.biases for gate in gates], units),
            _bias([gate.recurrent_biases for gate in gates], units),
        ),
        (layer.h, layer.c),
        layer.mask,
        cell=layer.cell,
        activation=layer.activation,
        repeat_output=layer.repeat_output,
    )
    found = steady_outputs(g, node)
    for i, name in layer.outputs.items():
        value = results[name]
        is_list = name == "last" and node.outputs[i].stacked
        value = g.Unsqueeze(value, [0]) if is_list else value
        found[i] = value
    return [found.get(i) for i in range(len(node.outputs))]
