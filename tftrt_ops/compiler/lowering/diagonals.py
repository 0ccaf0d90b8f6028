"""Ops that make, read or replace one diagonal of each matrix."""

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import Partial, integers_of, like_first, shape_of
from tftrt_ops.compiler.analysis.slicing import sizes_of
from tftrt_ops.compiler.emitting.builder import Builder, Data, held_as
from tftrt_ops.compiler.emitting.examples import Example, floats, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.integers import where
from tftrt_ops.compiler.lowering.math import SPECIALS, raw
from tftrt_ops.compiler.lowering.pads import padded

_ONE = "One diagonal, with a constant offset."
_MAKE, _SET, _READ = (
    [f"Matrix{name}{version}" for version in ("", "V2", "V3")]
    for name in ("Diag", "SetDiag", "DiagPart")
)


def _offset(node: Node) -> int:
    """Of the diagonal, to the right of the main one."""
    given = node.inputs[2 if node.op in _SET else 1 :][:1]
    first, *others = set(integers_of(given[0])) if given else {0}
    if others:
        raise Refusal("it takes a band of diagonals; take one at a time")
    return first


shape_of(" ".join(_SET))(like_first)


@shape_of(" ".join(_MAKE))
def _matrix(node: Node) -> list[Partial]:
    (*batch, length), offset = node.inputs[0].shape, _offset(node)
    given = [sizes_of(size)[0] for size in node.inputs[2:4]] or [-1, -1]
    if given == [-1, -1]:
        return [[*batch, length + abs(offset), length + abs(offset)]]
    least = length - min(offset, 0), length + max(offset, 0)
    return [[*batch, *(n if size == -1 else size for size, n in zip(given, least, strict=True))]]


@shape_of(" ".join(_READ))
def _diagonal(node: Node) -> list[Partial]:
    (*batch, rows, columns), offset = node.inputs[0].shape, _offset(node)
    return [[*batch, dims.minimum(rows + min(offset, 0), columns - max(offset, 0))]]


def _with_diagonal(g: Builder, node: Node, diagonal: Tensor, others: Data) -> Value:
    (*batch, rows, columns), offset = node.output.shape, _offset(node)
    length, entries = diagonal.shape[-1], g.value(diagonal)
    if offset < 0 or length != rows:  # One entry for each row.
        before = max(-offset, 0)
        entries = padded(g, entries, [*[0] * 2 * len(batch), before, 1])
        entries = g.Gather(entries, g.Min(iota(g, rows), before + length), axis=len(batch))
        entries.dims = (*diagonal.shape[:-1], rows)
    is_on_it = g.Equal(g.reshape(g.Add(iota(g, rows), offset), [rows, 1]), iota(g, columns))
    return where(g, is_on_it, g.reshape(entries, [*entries.shape, 1]), others)


@lowers(
    *_MAKE,
    saturates=True,
    limits=_ONE,
    examples=[
        Example(tf.linalg.diag, values("n", "m", edges=SPECIALS)),
        Example(lambda x: tf.eye(tf.shape(x)[0], tf.shape(x)[1]), floats("n", "m"), lengths=(0, 7)),
        Example(lambda x: tf.linalg.diag(x, k=-2, padding_value=3), floats("n", 2)),
        Example(lambda x: tf.linalg.diag(x, k=-2), floats("n"), refused="fixed length"),
        Example(lambda x: raw("MatrixDiagV2")(x, 1, 5, -1, tf.zeros([], x.dtype)), floats("n", 3)),
        Example(raw("MatrixDiag"), floats("n", 3)),
        Example(lambda x: tf.linalg.diag(x, k=(0, 1)), floats(2, 3), refused="band"),
    ],
)
def make_diagonal(g: Builder, node: Node) -> Value:
    g.require(
        _offset(node) == 0 or isinstance(node.inputs[0].shape[-1], int),
        "TensorFlow infers a wrong shape off the main diagonal, unless that has a fixed length",
    )
    zero = g.value(0, held_as(node.output.dtype))
    return _with_diagonal(g, node, node.inputs[0], node.inputs[4] if node.inputs[4:] else zero)


@lowers(
    *_SET,
    saturates=True,
    limits=_ONE,
    examples=[
        Example(tf.linalg.set_diag, values("n", "m", "m", edges=SPECIALS), values("n", "m")),
        Example(lambda x, y: raw("MatrixSetDiagV2")(x, y, -1), floats("n", 5, 3), floats("n", 3)),
        Example(raw("MatrixSetDiag"), floats("n", 2, 4), floats("n", 2)),
    ],
)
def set_diagonal(g: Builder, node: Node) -> Value:
    return _with_diagonal(g, node, node.inputs[1], node.inputs[0])


@lowers(
    *_READ,
    saturates=True,
    limits=_ONE,
    examples=[
        Example(tf.linalg.diag_part, values(2, "n", "m")),
        Example(tf.linalg.trace, floats("n", 3, 3)),
        Example(lambda x: tf.linalg.diag_part(x, k=2), floats("n", 5)),
        Example(lambda x: raw("MatrixDiagPartV2")(x, -1, tf.zeros([], x.dtype)), floats(4, "n")),
        Example(raw("MatrixDiagPart"), floats("n", 3, 2)),
    ],
)
def read_diagonal(g: Builder, node: Node) -> Value:
    x, offset = node.inputs[0], _offset(node)
    *batch, rows, columns = x.shape
    first: Dim = offset if offset >= 0 else -offset * columns
    places = g.Add(g.Mul(iota(g, node.output.shape[-1]), columns + 1), first)
    return g.Gather(g.reshape(x, [*batch, rows * columns]), places, axis=len(batch))
