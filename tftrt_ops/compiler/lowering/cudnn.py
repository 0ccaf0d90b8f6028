"""The ops of a recurrent layer that Keras traced on a host with a GPU."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import CUDNN_LAYERS, FLOATS, Node, Tensor
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.analysis.trips import origin
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, values, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import exports, lowers
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.recurrent import run_steps
from tftrt_ops.compiler.lowering.slices import along

# For each of cuDNN's modes, its gates in the plugin's order, and in ONNX's.
_GATES = {
    "lstm": ([0, 1, 2, 3], [0, 3, 1, 2]),
    "gru": ([1, 0, 2], [1, 0, 2]),
    "rnn_tanh": ([0], [0]),
    "rnn_relu": ([0], [0]),
}
_ONNX_OPS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", {}),
    "rnn_relu": ("RNN", {"activations": ["Relu"]}),
}


def _is_always(lengths: Tensor, size: Dim) -> bool:
    lengths = origin(lengths)
    if lengths.node.op == "Cast":
        return _is_always(lengths.node.inputs[0], size)
    known = lengths.node.inputs[1].sizes if lengths.node.op == "Fill" else lengths.sizes
    return known is not None and all(length == size for length in known.flat)


def _parameters(flat: Array, features: int, units: int, gates: int) -> list[Array]:
    """The matrices for the inputs and for h, and the biases for each. The gates come first."""
    ends = np.cumsum([features, units, 1]) * units * gates
    return [part.reshape(gates, units, -1) for part in np.split(flat, ends)]


class _Layer:
    """A node's operands, with the steps first."""

    def __init__(self, g: Builder, node: Node, onnx_order: bool) -> None:
        x, h, c, flat, *lengths = node.inputs
        g.require_type(x, FLOATS)
        self.mode, self.order = node.attrs["rnn_mode"], [0, 1, 2]
        if not node.attrs.get("time_major", True):
            self.order = [1, 0, 2]
        gates, features, units = _GATES[self.mode][onnx_order], x.shape[2], h.shape[2]
        g.require(
            node.attrs["direction"] == "unidirectional"
            and node.attrs["input_mode"] == "linear_input"
            and flat.shape == (len(gates) * units * (features + units + 2),),
            "it is not one layer in one direction; use Keras's recurrent layers",
        )
        assert isinstance(features, int) and isinstance(units, int)
        parts = _parameters(g.constant(flat), features, units, len(gates))
        self.parameters = [part[gates].reshape(len(gates) * units, -1) for part in parts]
        self.x, self.units = g.transpose(x, self.order), units
        steps, rows = (x.shape[axis] for axis in self.order[:2])
        self.x.dims = (steps, rows, features)
        states = (h, c if self.mode == "lstm" else h)
        self.states = [g.reshape(state, [state.shape[self.order[1]], units]) for state in states]
        self.lengths = lengths[0] if lengths and not _is_always(lengths[0], steps) else None

    def outputs(self, g: Builder, sequence: Value, *states: Value) -> list[Value]:
        finals = [g.Unsqueeze(state, [self.order[0]]) for state in states]
        return [g.transpose(sequence, self.order), *finals[: 1 + (self.mode == "lstm")]]


@shape_of(" ".join(CUDNN_LAYERS))
def _shapes(node: Node) -> list[Partial]:
    x, h = node.inputs[:2]
    if node.attrs["direction"] != "unidirectional" or node.attrs.get("num_proj"):
        return []
    return [[*x.shape[:2], h.shape[2]], h.shape, *[h.shape] * (node.attrs["rnn_mode"] == "lstm")]


def _answer(mode: str, time_major: bool, x: Array, h: Array, flat: Array, *rest: Array) -> Any:
    """These ops have no kernel for a CPU."""
    dtype, turn = x.dtype, (0, 1, 2) if time_major else (1, 0, 2)
    x, h = x.transpose(turn).astype(float), h.transpose(turn)[0].astype(float)
    w, u, b, d = _parameters(flat.astype(float), x.shape[2], h.shape[1], len(_GATES[mode][0]))
    c, rows, lengths = -h, [], rest[0] if rest else np.full(len(h), len(x))
    for step, now in enumerate(x):
        given, own = (w @ now.T + b).swapaxes(1, 2), (u @ h.T + d).swapaxes(1, 2)
        gates, on = 1 / (1 + np.exp(-given - own)), (step < lengths)[:, None]
        if mode == "lstm":
            c = np.where(on, gates[1] * c + gates[0] * np.tanh(given[2] + own[2]), c)
            new = gates[3] * np.tanh(c)
        elif mode == "gru":
            new = gates[1] * h + (1 - gates[1]) * np.tanh(given[2] + gates[0] * own[2])
        else:
            new = np.tanh(given[0] + own[0]) if mode == "rnn_tanh" else (given + own)[0].clip(0)
        h = np.where(on, new, h)
        rows.append(on * new)
    results = [np.stack(rows), h[None], c[None]][: 2 + (mode == "lstm")]
    return [result.transpose(turn).astype(dtype) for result in results]


def _case(op: str, mode: str, time_major: bool = True, **options: Any) -> Example:
    def layer(x: tf.Tensor, h: tf.Tensor, flat: tf.Variable, *lengths: tf.Tensor) -> Any:
        more = {"sequence_lengths": lengths[0], "time_major": time_major} if lengths else {}
        given = {"input": x, "input_h": h, "input_c": -h, "params": flat, "rnn_mode": mode}
        attrs = {"dropout": 0.5} if options else {}
        return getattr(tf.raw_ops, op)(**given, **more, **attrs)[: 2 + (mode == "lstm")]

    x, h = ((5, "n", 3), (1, "n", 4)) if time_major else (("n", 5, 3), ("n", 1, 4))
    lengths = [indices("n", dtypes=[tf.int32], low=1, high=5)] * op.endswith("V3")
    inputs = floats(*x), floats(*h, low=-1, high=1), weight(len(_GATES[mode][0]) * 36), *lengths
    return Example(layer, *inputs, expect=functools.partial(_answer, mode, time_major), **options)


_EXAMPLES = [
    _case("CudnnRNN", "lstm"),
    _case("CudnnRNNV2", "rnn_relu"),
    _case("CudnnRNNV3", "lstm", time_major=False),
    _case("CudnnRNNV3", "gru"),
    _case("CudnnRNNV3", "rnn_tanh"),
    _case("CudnnRNN", "gru", refused="random"),
]


@lowers(
    *CUDNN_LAYERS,
    limits="A plugin. One layer in one direction, with constant weights and no dropout.",
    examples=_EXAMPLES,
)
def cudnn_layer(g: Builder, node: Node) -> list[Value]:
    layer, mask = _Layer(g, node, onnx_order=False), None
    if layer.lengths:
        steps = layer.x.shape[0]
        mask = g.Less(g.reshape(iota(g, steps), [steps, 1]), layer.lengths)
    w, u = (g.initializer(Constant.of(m.T), layer.x.dtype) for m in layer.parameters[:2])
    b, d = (bias.ravel().astype(np.float32) for bias in layer.parameters[2:])
    h, c = layer.states
    cell = "simple" if layer.mode.startswith("rnn") else layer.mode
    activation = "relu" if layer.mode == "rnn_relu" else "tanh"
    found = run_steps(g, layer.x, (w, u), (b, d), (h, c), mask, cell=cell, activation=activation)
    return layer.outputs(g, found["sequence"], found["final_h"], found["final_c"])


@exports(*CUDNN_LAYERS, examples=_EXAMPLES)
def exported_cudnn_layer(g: Builder, node: Node) -> list[Value]:
    layer = _Layer(g, node, onnx_order=True)
    w, u, b, d = layer.parameters
    op, attrs = _ONNX_OPS[layer.mode]
    states = [g.Unsqueeze(state, [0]) for state in layer.states[: 1 + (op == "LSTM")]]
    operands = [layer.x, w[None], u[None], np.vstack([b, d]).T, layer.lengths, *states]
    sequence, *finals = g.op(op)(
        *operands, hidden_size=layer.units, outputs=1 + len(states), **attrs
    )
    return layer.outputs(g, g.Squeeze(sequence, [1]), *(g.Squeeze(state, [0]) for state in finals))


@lowers(
    "ReverseSequence",
    saturates=True,
    examples=[
        Example(lambda x, n: tf.reverse_sequence(x, n, 1, 0), values("n", 4, "m"), indices("n")),
        Example(lambda x, n: tf.reverse_sequence(x, n, 0, 2), floats(4, 2, "n"), indices("n")),
        Example(
            lambda x: tf.reverse_sequence(x, tf.fill(tf.shape(x)[:1], tf.shape(x)[1]), 1, 0),
            floats("n", "m"),
        ),
    ],
)
def reverse_sequence(g: Builder, node: Node) -> Data:
    x, lengths = node.inputs
    axes = [node.attrs[name] % x.rank for name in ("batch_dim", "seq_dim")]
    rows, steps = (x.shape[axis] for axis in axes)
    if _is_always(lengths, steps):
        return along(g, x, axes[1], None, None, -1)
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    step, length = iota(g, steps), g.reshape(g.Min(lengths, steps), [lengths.shape[0], 1])
    source = g.Where(g.Less(step, length), g.Sub(g.Sub(length, 1), step), step)
    source = g.Add(source, g.Mul(g.reshape(iota(g, rows), [rows, 1]), steps))
    table = g.reshape(g.transpose(x, order), [rows * steps, *(x.shape[a] for a in order[2:])])
    return g.transpose(g.Gather(table, source, axis=0), np.argsort(order).tolist())
