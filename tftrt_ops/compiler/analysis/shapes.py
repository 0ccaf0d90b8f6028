"""The shapes of ops' outputs in terms of their inputs' free axes.

An op that is missing here loses nothing but speed: its unknown sizes become new free axes.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tftrt_ops.compiler.analysis import dims, slicing
from tftrt_ops.compiler.analysis.dims import Dim, ceildiv, product
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.slicing import partial_sizes, sizes_of

Partial: TypeAlias = Sequence[Dim | None]
ShapeRule: TypeAlias = Callable[[Node], Sequence[Partial]]  # Gives the leading outputs' shapes.
SHAPES: dict[str, ShapeRule] = {}

IDENTITIES = ("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot")
MEASURES = ("Rank", "Shape", "ShapeN", "Size")
RESHAPES = ("Reshape", "ExpandDims", "Squeeze")
ALL_FREE_AXES = -1  # In place of a Squeeze's rank: whatever it is if no free axis is 1.


def shape_of(ops: str) -> Callable[[ShapeRule], ShapeRule]:
    """Registers a function for ops whose names are separated by spaces."""

    def register(rule: ShapeRule) -> ShapeRule:
        SHAPES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return register


def integers_of(tensor: Tensor) -> list[int]:
    """The elements of a tensor that must be constant, such as an axis, flattened."""
    if tensor.value is None:
        raise Refusal(f"TensorRT needs {tensor.name} when it builds; make it a constant")
    return [int(n) for n in tensor.value.flat]


def axes_of(tensor: Tensor, rank: int) -> list[int]:
    return [axis % max(rank, 1) for axis in integers_of(tensor)]


def _with(shape: Partial, axis: int, *sizes: Dim | None) -> Partial:
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


@shape_of(" ".join(IDENTITIES))
def _each(node: Node) -> list[Partial]:
    return [tensor.shape for tensor in node.inputs]


@shape_of(
    """Abs Acos Acosh AddN Asin Asinh Atan Atanh BiasAdd BiasAddV1 Cast Ceil CheckNumerics
    CheckNumericsV2 ClipByValue Cos Cosh Cumprod Cumsum Elu EnsureShape Erf Erfc Exp Expm1
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Floor FusedBatchNorm FusedBatchNormV2
    FusedBatchNormV3 Inv Invert IsFinite IsInf IsNan LRN LeakyRelu Log Log1p LogSoftmax LogicalNot
    MatrixBandPart Neg OnesLike PlaceholderWithDefault QuantizeAndDequantizeV2
    QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Reciprocal Relu Relu6 ReverseSequence ReverseV2
    Rint Roll Round Rsqrt Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Square Tan Tanh
    TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate
    ZerosLike"""
)
def like_first(node: Node) -> list[Partial]:
    return [node.inputs[0].shape]


@shape_of(
    """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan Equal FloorDiv FloorMod
    Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan
    NotEqual Pow RealDiv SelectV2 SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py
    Xlogy"""
)
def _broadcast(node: Node) -> list[Partial]:
    shapes = {tensor.shape for tensor in node.inputs} - {()}
    if node.attrs.get("incompatible_shape_error") is False and len(shapes) > 1:
        return []  # Then it may give one scalar.
    return [dims.broadcast(*(tensor.shape for tensor in node.inputs))]


@shape_of("Select")
def _select(node: Node) -> list[Partial]:
    return [node.inputs[1].shape]


@shape_of("All Any ArgMax ArgMin EuclideanNorm Max Mean Min Prod Sum")
def _reduction(node: Node) -> list[Partial]:
    x = node.inputs[0]
    axes = axes_of(node.inputs[1], x.rank)
    if node.attrs.get("keep_dims"):
        return [[1 if axis in axes else size for axis, size in enumerate(x.shape)]]
    return [[size for axis, size in enumerate(x.shape) if axis not in axes]]


@shape_of("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(node: Node) -> list[Partial]:
    a, b = (tensor.shape for tensor in node.inputs)
    rows = a[-1] if node.attrs.get("transpose_a") or node.attrs.get("adj_x") else a[-2]
    columns = b[-2] if node.attrs.get("transpose_b") or node.attrs.get("adj_y") else b[-1]
    return [[*dims.broadcast(a[:-2], b[:-2]), rows, columns]]


@shape_of("Einsum")
def _einsum(node: Node) -> list[Partial]:
    operands, result = node.attrs["equation"].replace("...", ".").split("->")
    found: dict[str, Sequence[Dim]] = {}
    for labels, tensor in zip(operands.split(","), node.inputs, strict=True):
        axis = 0
        for label in labels:
            count = tensor.rank - len(labels) + 1 if label == "." else 1
            sizes = tensor.shape[axis : axis + count]
            found[label] = dims.broadcast(found.get(label, ()), sizes)
            axis += count
    return [[size for label in result for size in found.get(label, ())]]


@shape_of("Conv2D Conv3D DepthwiseConv2dNative AvgPool AvgPool3D MaxPool MaxPool3D")
def _window(node: Node) -> list[Partial]:
    x, attrs = node.inputs[0], node.attrs
    if x.rank != len(attrs["strides"]):
        return []
    channels = 1 if attrs["data_format"].startswith("NC") else x.rank - 1
    spatial = [axis for axis in range(1, x.rank) if axis != channels]
    window = [attrs["ksize"][a] for a in spatial] if "ksize" in attrs else node.inputs[1].shape
    shape: list[Dim | None] = [x.shape[0], *[None] * (x.rank - 1)]
    for axis, width in zip(spatial, window, strict=False):
        length = x.shape[axis] + sum(attrs.get("explicit_paddings", [])[2 * axis : 2 * axis + 2])
        if attrs["padding"] != "SAME":
            length -= (width - 1) * attrs.get("dilations", [1] * x.rank)[axis]
        shape[axis] = ceildiv(length, attrs["strides"][axis])
    return [shape]


@shape_of(
    """BroadcastTo Conv2DBackpropInput Conv3DBackpropInputV2 Fill RandomStandardNormal
    RandomUniform ScatterNd"""
)
def _given(node: Node) -> list[Partial]:
    return [partial_sizes(node.inputs[{"BroadcastTo": 1, "ScatterNd": 2}.get(node.op, 0)])]


@shape_of("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate")
def _resize(node: Node) -> list[Partial]:
    x, size = node.inputs[:2]
    return [[x.shape[0], *(sizes_of(size) if size.sizes is not None else [None] * 2), x.shape[3]]]


@shape_of("TopKV2")
def _top_k(node: Node) -> list[Partial]:
    return [[*node.inputs[0].shape[:-1], *partial_sizes(node.inputs[1])]] * 2


@shape_of("Reshape")
def _reshape(node: Node) -> list[Partial]:
    x, given = node.inputs[0], partial_sizes(node.inputs[1])
    sizes = [-1 if size is None else size for size in given]
    if sizes.count(-1) != 1:
        return [[None if size == -1 else size for size in sizes]]
    missing = None
    with contextlib.suppress(Refusal):
        missing = dims.quotient(product(x.shape), product(size for size in sizes if size != -1))
    return [_with(sizes, sizes.index(-1), missing)]


@shape_of("ExpandDims")
def _expand_dims(node: Node) -> list[Partial]:
    x = node.inputs[0]
    [axis] = axes_of(node.inputs[1], x.rank + 1)
    return [[*x.shape[:axis], 1, *x.shape[axis:]]]


@shape_of("Squeeze")
def _squeeze(node: Node) -> list[Partial]:
    x = node.inputs[0]
    axes = [axis % x.rank for axis in node.attrs["squeeze_dims"]]
    if axes:
        return [[size for axis, size in enumerate(x.shape) if axis not in axes]]
    return [[size for size in x.shape if size != 1]] if dims.static(x.shape) is not None else []


def with_rank(node: Node, rank: int) -> Partial | None:
    """The shape of an output whose rank is assumed. A Squeeze may have kept all its free axes."""
    if node.op == "Squeeze" and node.inputs[0].dims is not None:
        kept = [size for size in node.inputs[0].shape if size != 1]
        if rank in (len(kept), ALL_FREE_AXES):
            return kept
    return None if rank == ALL_FREE_AXES else [None] * rank


@shape_of("Transpose")
def _transpose(node: Node) -> list[Partial]:
    x, permutation = node.inputs
    return [[x.shape[axis] for axis in integers_of(permutation)]]


@shape_of("Pack")
def _pack(node: Node) -> list[Partial]:
    shape = node.inputs[0].shape
    axis = node.attrs["axis"] % (len(shape) + 1)
    return [[*shape[:axis], len(node.inputs), *shape[axis:]]]


@shape_of("Unpack")
def _unpack(node: Node) -> list[Partial]:
    x = node.inputs[0]
    return [_with(x.shape, node.attrs["axis"] % x.rank)] * len(node.outputs)


@shape_of("ConcatV2")
def _concat(node: Node) -> list[Partial]:
    *parts, position = node.inputs
    [axis] = axes_of(position, parts[0].rank)
    return [_with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))]


@shape_of("Split")
def _split(node: Node) -> list[Partial]:
    position, x = node.inputs
    [axis] = axes_of(position, x.rank)
    return [_with(x.shape, axis, x.shape[axis] // len(node.outputs))] * len(node.outputs)


@shape_of("SplitV")
def _split_v(node: Node) -> list[Partial]:
    x, lengths = node.inputs[0], sizes_of(node.inputs[1])
    [axis] = axes_of(node.inputs[2], x.rank)
    rest = x.shape[axis] - sum(length for length in lengths if length != -1)
    return [_with(x.shape, axis, rest if length == -1 else length) for length in lengths]


@shape_of("Slice")
def _slice(node: Node) -> list[Partial]:
    return [slicing.plain_slice(node)[1]]


@shape_of("StridedSlice")
def _strided_slice(node: Node) -> list[Partial]:
    return [slicing.strided_slice(node)[1]]


@shape_of("Tile")
def _tile(node: Node) -> list[Partial]:
    x, counts = node.inputs
    pairs = zip(x.shape, partial_sizes(counts), strict=True)
    return [[None if count is None else size * count for size, count in pairs]]


@shape_of("Pad PadV2 MirrorPad")
def _pad(node: Node) -> list[Partial]:
    x, widths = node.inputs[0], sizes_of(node.inputs[1])
    return [[size + widths[2 * axis] + widths[2 * axis + 1] for axis, size in enumerate(x.shape)]]


@shape_of("Range")
def _range(node: Node) -> list[Partial]:
    [start], [limit], [step] = map(sizes_of, node.inputs)
    if not dims.at_least(step, 0):
        start, limit, step = -start, -limit, -step
    return [[ceildiv(dims.maximum(limit - start, 0), step)]]


def gather_axes(node: Node) -> tuple[Sequence[Dim], int, int]:
    """The shape of a gather's table, its number of batch axes, and the axis that it picks on."""
    table, indices = node.inputs[:2]
    shape = table.variable.shape if table.variable else table.shape
    batch = node.attrs.get("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    axis = axes_of(node.inputs[2], len(shape))[0] if node.op == "GatherV2" else batch
    return shape, batch, axis


@shape_of("Gather GatherV2 ResourceGather")
def _gather(node: Node) -> list[Partial]:
    if node.op == "ResourceGather" and not node.reads_weight:
        return []
    shape, batch, axis = gather_axes(node)
    return [_with(shape, axis, *node.inputs[1].shape[batch:])]


@shape_of("GatherNd")
def _gather_nd(node: Node) -> list[Partial]:
    table, indices = node.inputs
    *rows, depth = indices.shape
    return [[*rows, *table.shape[depth:]]] if isinstance(depth, int) else []


@shape_of("OneHot")
def _one_hot(node: Node) -> list[Partial]:
    shape = node.inputs[0].shape
    axis = node.attrs["axis"] % (len(shape) + 1)
    return [[*shape[:axis], *sizes_of(node.inputs[1]), *shape[axis:]]]


@shape_of("DepthToSpace SpaceToDepth")
def _depth_move(node: Node) -> list[Partial]:
    shape, block = node.inputs[0].shape, node.attrs["block_size"]
    channels = 3 if node.attrs["data_format"] == "NHWC" else 1
    grow, shrink = (block, 1) if node.op == "DepthToSpace" else (1, block)
    moved = [size * grow // shrink for size in shape]
    moved[0], moved[channels] = shape[0], shape[channels] * shrink**2 // grow**2
    return [moved]


def blocks_of(node: Node) -> tuple[list[int], list[Dim]]:
    """The block of a move between batch and space, and its paddings or crops, flattened."""
    block = (
        integers_of(node.inputs[1]) if node.op.endswith("ND") else [node.attrs["block_size"]] * 2
    )
    return block, sizes_of(node.inputs[-1])


@shape_of("SpaceToBatch SpaceToBatchND")
def _space_to_batch(node: Node) -> list[Partial]:
    (batch, *rest), (block, pads) = node.inputs[0].shape, blocks_of(node)
    space = [(rest[i] + pads[2 * i] + pads[2 * i + 1]) // n for i, n in enumerate(block)]
    return [[batch * product(block), *space, *rest[len(block) :]]]


@shape_of("BatchToSpace BatchToSpaceND")
def _batch_to_space(node: Node) -> list[Partial]:
    (batch, *rest), (block, crops) = node.inputs[0].shape, blocks_of(node)
    space = [rest[i] * n - crops[2 * i] - crops[2 * i + 1] for i, n in enumerate(block)]
    return [[batch // product(block), *space, *rest[len(block) :]]]
