"""Spectra and other complex64 tensors, as pairs of float32 ones.

No engine holds a complex tensor, so the ops that make one are absorbed. The op that turns it into
real numbers again works out all of them.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis.dims import Shape
from tftrt_ops.compiler.analysis.edits import is_editable
from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor
from tftrt_ops.compiler.analysis.shapes import Partial, integers_of, like_first, shape_of
from tftrt_ops.compiler.emitting import passes, registry
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import fourier, padding
from tftrt_ops.compiler.lowering.fourier import Parts
from tftrt_ops.compiler.lowering.slices import along
from tftrt_ops.model.graphs import in_order

Maker: TypeAlias = Callable[[Builder, Node], Sequence[Value]]
_MAKERS: dict[str, Maker] = {}
_PLAIN, _FROM_REAL, _TO_REAL = (
    " ".join(f"{prefix}FFT{axes}" for prefix in prefixes for axes in ("", "2D"))
    for prefixes in (["", "I"], ["R"], ["IR"])
)

shape_of(f"{_PLAIN} ComplexAbs Conj Imag Real")(like_first)


@shape_of(f"{_FROM_REAL} {_TO_REAL}")
def _transformed(node: Node) -> list[Partial]:
    lengths = integers_of(node.inputs[1])
    if node.op.startswith("R"):
        lengths[-1] = lengths[-1] // 2 + 1
    return [[*node.inputs[0].shape[: -len(lengths)], *lengths]]


def _makes(ops: str) -> Callable[[Maker], Maker]:
    def register(maker: Maker) -> Maker:
        _MAKERS.update(dict.fromkeys(ops.split(), maker))
        return maker

    return register


def absorb_complex(graph: Graph, exporting: bool) -> None:
    for node in graph.nodes:
        if node.op in _MAKERS and node.output.dtype == tf.complex64 and is_editable(node):
            node.absorbed = all(x.node.absorbed for x in node.inputs if x.dtype.is_complex)


passes.ABSORBERS.append(absorb_complex)


def _parts(g: Builder, tensor: Tensor) -> Parts:
    """Those of a tensor that `_work_out` has reached."""
    return g.once((_parts, tensor), lambda: _make(g, tensor.node))


def _make(g: Builder, node: Node) -> Parts:
    real, imaginary = _MAKERS[node.op](g, node)
    for part in (real, imaginary):
        part.dims = node.output.shape if part.dims is None else part.dims
    return real, imaginary


def _work_out(g: Builder, tensor: Tensor) -> Parts:
    for node in in_order([tensor.node], lambda n: [x.node for x in n.inputs if x.dtype.is_complex]):
        g.require(node.absorbed, f"an engine cannot work out the complex result of {node.name}")
        g.require(
            not any(padding.padded_axes(g, x) for x in node.inputs), "it would mix in padding"
        )
        _parts(g, node.output)
    return _parts(g, tensor)


@_makes("Const")
def _constant(g: Builder, node: Node) -> list[Value]:
    array = tf.make_ndarray(node.attrs["value"])
    return [g.value(array.real), g.value(array.imag)]


@_makes("Complex Cast")
def _from_real(g: Builder, node: Node) -> list[Value]:
    g.require(not node.inputs[0].dtype.is_complex, "it casts between complex types")
    given = [g.cast(x, tf.float32) for x in node.inputs] + [g.value(0.0)]
    return [g.expand(part, node.output.shape) for part in given[:2]]


def _on_parts(g: Builder, node: Node, which: Iterable[int]) -> Value:
    """The op's own rule, on one part of each complex input: 0 for real, and 1 for imaginary."""
    choices = iter(which)

    def real(x: Tensor) -> Tensor:
        like = dataclasses.replace(x, dtype=tf.float32)
        return padding.stand_in(g, like, _parts(g, x)[next(choices)], x.shape)

    inputs = [real(x) if x.dtype.is_complex else x for x in node.inputs]
    outputs = [dataclasses.replace(node.output, dtype=tf.float32)]
    changed = dataclasses.replace(node, inputs=inputs, outputs=outputs)
    result = registry.ordinary(node.op).lower(g, changed)
    return g.value(result[0] if isinstance(result, Sequence) else result)


@_makes(
    """Add AddV2 ConcatV2 EnsureShape ExpandDims GatherV2 Identity Mean Neg Pack Pad Reshape Roll
    Slice Squeeze StridedSlice Sub Sum Transpose"""
)
def _linear(g: Builder, node: Node) -> list[Value]:
    return [_on_parts(g, node, itertools.repeat(which)) for which in (0, 1)]


@_makes("Einsum MatMul Mul")
def _product(g: Builder, node: Node) -> Sequence[Value]:
    if len(node.inputs) == 1:
        return _linear(g, node)
    ac, ad, bc, bd = (_on_parts(g, node, pair) for pair in itertools.product((0, 1), repeat=2))
    return g.Sub(ac, bd), g.Add(ad, bc)


@_makes("RealDiv")
def _quotient(g: Builder, node: Node) -> Parts:
    """The divisor is scaled first, so that its square can neither overflow nor vanish."""
    (a, b), (c, d) = (_parts(g, x) for x in node.inputs)
    scale = g.Max(g.Abs(c), g.Abs(d))
    c, d = g.Div(c, scale), g.Div(d, scale)
    norm = g.Mul(g.Add(g.Mul(c, c), g.Mul(d, d)), scale)
    return g.Div(g.Add(g.Mul(a, c), g.Mul(b, d)), norm), g.Div(
        g.Sub(g.Mul(b, c), g.Mul(a, d)), norm
    )


@_makes("Conj")
def _conjugate(g: Builder, node: Node) -> Parts:
    real, imaginary = _parts(g, node.inputs[0])
    return real, g.Neg(imaginary)


@_makes("Exp")
def _exponential(g: Builder, node: Node) -> Parts:
    real, angle = _parts(g, node.inputs[0])
    return g.Mul(g.Exp(real), g.Cos(angle)), g.Mul(g.Exp(real), g.Sin(angle))


@_makes(_PLAIN)
def _plain_transform(g: Builder, node: Node) -> Parts:
    (x,), inverse = node.inputs, node.op.startswith("I")
    parts = _parts(g, x)
    for axis in range(x.rank - 1 - node.op.endswith("2D"), x.rank):
        parts = fourier.transform(g, *parts, x.shape, axis, inverse)
    return parts


def _cropped(g: Builder, x: Value, lengths: Sequence[int]) -> Value:
    """TensorFlow drops what lies past these lengths on the last axes, and rejects less."""
    for axis, length in enumerate(lengths, start=x.rank - len(lengths)):
        x = along(g, x, axis, None, length)
    return g.reshape(x, [*x.shape[: -len(lengths)], *lengths])


def _across_rows(g: Builder, node: Node, parts: Parts, shape: Shape, inverse: bool) -> Parts:
    """What a real transform in two dimensions adds to that of each row."""
    if not node.op.endswith("2D"):
        return parts
    return fourier.transform(g, *parts, shape, len(shape) - 2, inverse)


@_makes(_FROM_REAL)
def _real_transform(g: Builder, node: Node) -> Parts:
    x = _cropped(g, g.value(node.inputs[0]), integers_of(node.inputs[1]))
    shape, last = node.output.shape, x.rank - 1
    whole = fourier.transform(g, x, None, x.shape, last, inverse=False)
    for part in whole:
        part.dims = x.shape
    real, imaginary = (along(g, part, last, None, shape[last]) for part in whole)
    return _across_rows(g, node, (real, imaginary), shape, inverse=False)


def _signal(*shape: int | str) -> Any:
    return floats(*shape, dtypes=[tf.float32])


def _masked_and_back(x: tf.Tensor) -> tf.Tensor:
    spectrum = tf.signal.stft(x, 12, 4)
    return tf.signal.irfft(spectrum * tf.cast(tf.sigmoid(tf.abs(spectrum)), tf.complex64))


_LIMITS = (
    "The complex tensor comes from [Fourier transforms and arithmetic](#complex-numbers) in the "
    "same engine."
)


@lowers(
    *_TO_REAL.split(),
    limits=_LIMITS,
    examples=[
        Example(_masked_and_back, _signal("n", "m"), lengths=(12, 25)),
        Example(lambda x: tf.signal.irfft(tf.signal.rfft(x), [7]), _signal("n", 10)),
        Example(lambda x: tf.signal.irfft2d(tf.signal.rfft2d(x)[:, :3]), _signal("n", 5, 6)),
    ],
)
def inverse_real_transform(g: Builder, node: Node) -> Value:
    *rows, length = integers_of(node.inputs[1])
    places, last = np.arange(length), node.output.rank - 1
    with g.in_float32():
        a, b = (_cropped(g, x, [*rows, length // 2 + 1]) for x in _work_out(g, node.inputs[0]))
        parts = _across_rows(g, node, (a, b), a.shape, inverse=True)
        mirrored = np.minimum(places, length - places).astype(np.int32)
        real, imaginary = (g.Gather(part, mirrored, axis=last) for part in parts)
        imaginary = g.Mul(imaginary, np.where(mirrored == places, 1, -1))
        return fourier.transform(g, real, imaginary, node.output.shape, last, inverse=True)[0]


def _real_numbers(function: Callable[..., tf.Tensor]) -> Callable[..., list[tf.Tensor]]:
    """For examples."""
    return lambda *xs: [part(function(*xs)) for part in (tf.math.real, tf.math.imag, tf.abs)]


def _mixed_modes(x: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
    z = tf.einsum("bik,iok->bok", tf.signal.rfft(x), tf.complex(w, w * w))
    return tf.matmul(z[:, 0], tf.signal.fftshift(z[:, 1], 1), transpose_a=True) / (3 - 1j)


def _rotated(x: tf.Tensor, angle: tf.Tensor) -> tf.Tensor:
    z = tf.complex(x[..., 0], x[..., 1]) * tf.exp(1j * tf.cast(angle, tf.complex64))
    z = tf.concat([tf.math.conj(z), -z - 2j], 0)
    return tf.reduce_sum(tf.pad(tf.transpose(z)[:, None], [[0, 1]] * 3), 1)


@lowers(
    "ComplexAbs",
    "Imag",
    "Real",
    limits=_LIMITS,
    examples=[
        *(
            Example(_real_numbers(tf.signal.rfft), _signal("n", length))
            for length in (1, 31, 64, 400)
        ),
        Example(_real_numbers(lambda x: tf.signal.rfft(x, [6])), _signal(2, "n"), lengths=(3, 9)),
        Example(_real_numbers(tf.signal.rfft2d), _signal("n", 6, 5)),
        *(
            Example(
                _real_numbers(lambda x, y, transform=transform: transform(tf.complex(x, y))),
                *(_signal("n", 3, 8), _signal(8)),
            )
            for transform in (tf.signal.fft, tf.signal.ifft, tf.signal.fft2d, tf.signal.ifft2d)
        ),
        Example(_real_numbers(_rotated), _signal("n", 3, 2), _signal(3)),
        Example(
            _real_numbers(_mixed_modes), _signal("n", 3, 8), weight(3, 2, 5, dtypes=[tf.float32])
        ),
        Example(_real_numbers(tf.signal.rfft), _signal("n", 37), refused="prime factor"),
        Example(
            lambda x: tf.abs(tf.signal.fft(tf.complex(x, x))), _signal("n"), refused="fixed length"
        ),
        Example(lambda x: tf.abs(tf.sqrt(tf.complex(x, x))), _signal("n"), refused="Sqrt"),
    ],
)
def real_numbers(g: Builder, node: Node) -> Value:
    with g.in_float32():
        real, imaginary = _work_out(g, node.inputs[0])
        if node.op != "ComplexAbs":
            return real if node.op == "Real" else imaginary
        return g.Sqrt(g.Add(g.Mul(real, real), g.Mul(imaginary, imaginary)))
