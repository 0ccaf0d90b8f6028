"""Handlers that let arithmetic take padded tensors."""

import math
from collections.abc import Hashable, Mapping, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import FLOATS, INT32_MAX, INT32_MIN, Node, Tensor
from tftrt_ops.compiler.analysis.rows import ELEMENTWISE
from tftrt_ops.compiler.analysis.shapes import axes_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.registry import Result
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padding import Lower, filled, resized, takes
from tftrt_ops.compiler.lowering.products import axis_labels
from tftrt_ops.compiler.lowering.reducers import reduce
from tftrt_ops.compiler.lowering.windows import Layout

# The padding that leaves each reduction as it is, for floats and for other types.
_NEUTRAL: Mapping[str, tuple[float, int]] = {
    **dict.fromkeys(("Sum", "Any", "EuclideanNorm", "Cumsum"), (0, 0)),
    **dict.fromkeys(("Prod", "All"), (1, 1)),
    **dict.fromkeys(("Max", "ArgMax"), (-math.inf, INT32_MIN)),
    **dict.fromkeys(("Min", "ArgMin"), (math.inf, INT32_MAX)),
}


def broadcast_to(g: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The tensor, ready to broadcast against this shape."""
    for axis in range(-x.rank, 0):
        x = x if x.shape[axis] == 1 else resized(g, x, axis % x.rank, shape[axis])
    return x


@takes(*ELEMENTWISE)
def _elementwise(g: Builder, node: Node, lower: Lower) -> Result:
    g.require(all(x.rank <= node.output.rank for x in node.inputs), "it compares whole tensors")
    return lower(*(broadcast_to(g, x, node.output.shape) for x in node.inputs))


@takes("Div", "FloorDiv", "FloorMod", "Mod", "RealDiv", "TruncateDiv", "TruncateMod")
def _division(g: Builder, node: Node, lower: Lower) -> Result:
    x, y = (broadcast_to(g, operand, node.output.shape) for operand in node.inputs)
    return lower(x, filled(g, y, 1) if y.dtype.is_integer else y)


@takes("Select")
def _select(g: Builder, node: Node, lower: Lower) -> Result:
    shape = node.output.shape
    return lower(*(broadcast_to(g, x, shape[: x.rank]) for x in node.inputs))


@takes("BiasAdd", "BiasAddV1")
def _bias(g: Builder, node: Node, lower: Lower) -> Result:
    x, bias = node.inputs
    channels = 1 if node.attrs.get("data_format", "").startswith("NC") and x.rank > 2 else -1
    return lower(x, resized(g, bias, 0, x.shape[channels]))


@takes(*_NEUTRAL)
def _reduction(g: Builder, node: Node, lower: Lower) -> Result:
    x, axes = node.inputs
    fill = _NEUTRAL[node.op][not x.dtype.is_floating]
    fill = fill > 0 if x.dtype == tf.bool else fill
    return lower(filled(g, x, fill, axes_of(axes, x.rank)), axes)


@takes("L2Loss")
def _l2_loss(g: Builder, node: Node, lower: Lower) -> Result:
    return lower(filled(g, node.inputs[0], 0))


@takes("Softmax", "LogSoftmax")
def _softmax(g: Builder, node: Node, lower: Lower) -> Result:
    return lower(filled(g, node.inputs[0], -math.inf, [-1]))


@takes("Mean")
def _mean(g: Builder, node: Node, lower: Lower) -> Result:
    """The mean with zeros for padding, over the share that is not padding. Neither overflows."""
    x = node.inputs[0]
    axes = sorted(set(axes_of(node.inputs[1], x.rank)))
    sizes = [x.shape[axis] for axis in axes if g.is_padded(x.shape[axis])]
    if not sizes:
        return lower(*node.inputs)
    g.require_type(x, FLOATS)
    zeroed = g.cast(filled(g, x, 0, axes), tf.float32)
    mean = reduce(g, "Mean", zeroed, axes, node.attrs["keep_dims"])
    for size in sizes:
        mean = g.Div(mean, reduce(g, "Mean", g.cast(padding.valid(g, size), tf.float32), [0]))
    return g.cast(mean, x.dtype)


@takes("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(g: Builder, node: Node, lower: Lower) -> Result:
    """In training only the channels are apart. Keras 2's layer norm has its rows there."""
    x, scale, offset, *moments = node.inputs
    channels = Layout.of(node, x.rank).channels
    others = set(range(x.rank)) - {channels}
    padding.require_exact(g, x, others if node.attrs["is_training"] else [channels])
    return lower(x, *(resized(g, v, 0, x.shape[channels]) for v in (scale, offset)), *moments)


def _contracted(
    g: Builder, node: Node, labels: Sequence[Sequence[Hashable]], result: Sequence[Hashable]
) -> list[Tensor]:
    """The factors of a product, with one length for each label, and zeros where it is summed."""
    sizes = dict(zip(result, node.output.shape, strict=True))
    for x, names in zip(node.inputs, labels, strict=True):
        for name, size in zip(names, x.shape, strict=True):
            if name not in result:
                sizes[name] = dims.broadcast([sizes.get(name, 1)], [size])[0]
    factors = []
    for x, names in zip(node.inputs, labels, strict=True):
        for axis, name in enumerate(names):
            if x.shape[axis] != 1 or name not in result:
                x = resized(g, x, axis, sizes[name])
        factors.append(filled(g, x, 0, [i for i, name in enumerate(names) if name not in result]))
    return factors


@takes("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _matmul(g: Builder, node: Node, lower: Lower) -> Result:
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    labels = [
        axis_labels("..." + (axes[::-1] if node.attrs[flag] else axes), x.rank)
        for x, flag, axes in zip(node.inputs, flags, ("ik", "kj"), strict=True)
    ]
    return lower(*_contracted(g, node, labels, axis_labels("...ij", node.output.rank)))


@takes("Einsum")
def _einsum(g: Builder, node: Node, lower: Lower) -> Result:
    operands, output = node.attrs["equation"].replace(" ", "").split("->")
    texts = operands.split(",")
    labels = [axis_labels(text, x.rank) for x, text in zip(node.inputs, texts, strict=True)]
    return lower(*_contracted(g, node, labels, axis_labels(output, node.output.rank)))
