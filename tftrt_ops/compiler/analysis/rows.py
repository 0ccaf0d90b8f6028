"""Ops that treat each row by itself, so that they can be applied to other rows instead."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, slicing
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, through
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.shapes import RESHAPES, axes_of, gather_axes

GATHERS = ("Gather", "GatherV2", "ResourceGather")
ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add AddN AddV2 Asin Asinh Atan Atan2 Atanh Cast Ceil ClipByValue Cos Cosh
    DivNoNan Elu EnsureShape Equal Erf Erfc Exp Expm1 FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars Floor Greater GreaterEqual Inv Invert IsFinite IsInf IsNan LeakyRelu
    Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul MulNoNan Neg
    NotEqual OnesLike Pow Reciprocal Relu Relu6 Rint Round Rsqrt SelectV2 Selu Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Square SquaredDifference Sub Tan Tanh TftrtCast TftrtIncrement Xdivy
    Xlog1py Xlogy ZerosLike""".split()  # noqa: SIM905
)
_ALSO_BY_ROW = ("BiasAdd", "Div", "FloorDiv", "FloorMod", "RealDiv", "Identity", "StopGradient")
_MAY_RAISE = ("Div", "FloorDiv", "FloorMod", "Pow")  # For some integers as the second operand.
_RESHAPES = (*RESHAPES, "EnsureShape")

# A vector, with None, or a matrix with the number of one of its columns.
Column: TypeAlias = tuple[Tensor, int | None]


def gathers_rows(node: Node) -> bool:
    if node.op not in GATHERS or not is_editable(node):
        return False
    has_axis = node.op != "GatherV2" or node.inputs[2].value is not None
    return has_axis and gather_axes(node)[1:] == (0, 0)


def gathers_by_vector(node: Node) -> bool:
    """Whether it takes one row for each entry of a vector, from a table whose rank is certain."""
    return gathers_rows(node) and node.inputs[1].rank == 1 and not node.inputs[0].assumed


def _cuts(node: Node) -> list[slicing.Cut]:
    """Those of a slice that keeps every row. Empty for any other node."""
    if node.op != "StridedSlice" or any(bound.value is None for bound in node.inputs[1:]):
        return []
    cuts, shape = slicing.strided_slice(node)
    keeps_all = cuts and not cuts[0].start and cuts[0].stop is None and cuts[0].step == 1
    return cuts if keeps_all and shape[:1] == node.inputs[0].shape[:1] else []


def _axes_mixed(node: Node) -> Sequence[int] | None:
    """For an op that works along some axes of its operands."""
    rank = node.inputs[0].rank
    if node.op in ("Max", "Mean", "Min", "Prod", "Sum", "ConcatV2"):
        return None if node.inputs[-1].value is None else axes_of(node.inputs[-1], rank)
    if node.op in ("Pack", "Unpack"):
        return [node.attrs["axis"] % (rank + (node.op == "Pack"))]
    if node.op == "MatMul":
        return [0 if node.attrs["transpose_a"] else 1]
    return [rank - 1] if node.op in ("Softmax", "LogSoftmax") else None


def _row_inputs(node: Node) -> Sequence[int]:
    if not node.inputs or not is_editable(node) or not node.output.rank:
        return []
    shape, first = node.output.shape, node.inputs[0]
    if node.op in _RESHAPES:
        rest = dims.static(shape[1:])
        return [0] if first.shape[:1] == shape[:1] and rest is not None and all(rest) else []
    if node.op in ELEMENTWISE or node.op in _ALSO_BY_ROW:
        found = [i for i, x in enumerate(node.inputs) if x.rank == len(shape) and x.shape[0] != 1]
        return [] if node.op in _MAY_RAISE and first.dtype.is_integer and 1 in found else found
    if node.op == "Select":
        return [i for i, x in enumerate(node.inputs) if x.rank]
    if gathers_rows(node):
        return [1] if node.inputs[1].rank else []
    if (axes := _axes_mixed(node)) is not None and 0 not in axes:
        return range({"ConcatV2": len(node.inputs) - 1, "Pack": len(node.inputs)}.get(node.op, 1))
    return [0] if _cuts(node) else []


def sources(tensor: Tensor) -> list[Tensor]:
    """The inputs from whose row `i` alone the tensor's row `i` follows, given the other inputs."""
    return [tensor.node.inputs[i] for i in _row_inputs(tensor.node)]


def is_uniform(tensor: Tensor) -> bool:
    """Whether it can be made again with any number of rows."""
    node = tensor.node
    return node.op == "Fill" and is_editable(node) and dims.static(tensor.shape[1:]) is not None


def _filled(like: tf.Tensor, rest: Sequence[int], value: tf.Tensor) -> tf.Tensor:
    return tf.fill([tf.shape(like)[0], *rest], value)


def _masked_indices(mask: tf.Tensor, indices: tf.Tensor, rank: int) -> tf.Tensor:
    return tf.where(tf.reshape(mask, [-1, *[1] * (rank - 1)]), indices, tf.zeros([], indices.dtype))


def reapplied(
    edit: Editor, tensors: Sequence[Tensor], given: Mapping[Tensor, Tensor], mask: Tensor | None
) -> dict[Tensor, Tensor]:
    """Each of `tensors`, which are in order, for the rows that `given` has in its keys' place.

    Rows for which `mask` is false may hold anything. They gather row 0, since a CPU checks indices.
    """
    made, like = dict(given), next(iter(given.values()))
    for tensor in (tensor for tensor in tensors if tensor not in given):
        node, positions = tensor.node, _row_inputs(tensor.node)
        inputs = [made[x] if i in positions else x for i, x in enumerate(node.inputs)]
        if is_uniform(tensor):
            made[tensor] = edit.trace(_filled, like, tensor.shape[1:], inputs[1])
        elif node.op in _RESHAPES:
            made[tensor] = edit.trace(tf.reshape, inputs[0], [-1, *tensor.shape[1:]])
        else:
            if mask and node.op in GATHERS:
                inputs[1] = edit.trace(_masked_indices, mask, inputs[1], node.inputs[1].rank)
            made[tensor] = edit.copy(tensor, inputs)
    return made


def column_of(tensor: Tensor, column: int | None = None) -> Column:
    """Where a vector of ids comes from. Those of its ids that lie in [0, 2^31 - 1) are the same."""
    while True:
        tensor = through(tensor)
        node = tensor.node
        if not node.inputs or not is_editable(node):
            return tensor, column
        source = node.inputs[0]
        picks = source.rank == 2 and tensor.rank == 1
        if picks and (cuts := _cuts(node)) and isinstance(cuts[1].start, int):
            tensor, column = source, cuts[1].start
        elif picks and node.op == "Unpack" and sources(tensor):
            tensor, column = source, tensor.index
        elif node.op == "SelectV2" and _is_minus_one(node.inputs[2]) and len(sources(tensor)) == 2:
            tensor = node.inputs[1]
        elif _keeps_ids(node):
            tensor = source
        else:
            return tensor, column


def _is_minus_one(tensor: Tensor) -> bool:
    return tensor.value is not None and tensor.value.tolist() == -1


def _keeps_ids(node: Node) -> bool:
    source = node.inputs[0]
    if node.op in ("Cast", "TftrtCast"):
        return bool(source.dtype.is_integer) and (node.op == "TftrtCast" or not source.wide)
    return node.op in _RESHAPES and source.dims == node.output.dims
