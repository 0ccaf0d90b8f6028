"""Handlers that let the ops which move elements about take padded tensors."""

import functools
import itertools
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import slicing
from tftrt_ops.compiler.analysis.dims import Dim, product
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.shapes import IDENTITIES, RESHAPES, axes_of
from tftrt_ops.compiler.analysis.slicing import Cut
from tftrt_ops.compiler.emitting.builder import Builder, Data, Operand
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padded_math import broadcast_to
from tftrt_ops.compiler.lowering.padding import Lower, positions, resized, takes
from tftrt_ops.compiler.lowering.shapes import require_steady_rank
from tftrt_ops.compiler.lowering.slices import cut

padding.as_they_are("ConjugateTranspose Fill MatrixBandPart OneHot Transpose")


def _bounds(g: Builder, shape: Sequence[Dim]) -> list[Dim]:
    return [*map(g.counts.bound, shape)]


def _padding_starts(g: Builder, shape: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """Two shapes that agree on this have their true elements in the same places."""
    sizes = [*map(g.counts.canonical, shape)]
    places = [0, *(axis for axis, size in enumerate(sizes) if g.is_padded(size))]
    return [*dict.fromkeys((product(sizes[a:]), product(_bounds(g, sizes[a:]))) for a in places)]


def relaid(g: Builder, x: Data, source: Sequence[Dim], target: Sequence[Dim]) -> Value:
    """A reshape of the true elements, from one padded shape to another."""
    source, target, rows = [*source], [*target], list[Dim]()
    while source[1:] and target[1:] and source[-1] == target[-1] and not g.is_padded(source[-1]):
        rows.insert(0, source.pop())
        target.pop()
    serial = g.value(0, tf.int32)
    for axis, size in enumerate(target):
        steps = padding.spread(g, positions(g, size), axis, len(target))
        serial = g.Add(g.Mul(serial, g.true_size(size)), steps) if axis else steps
    serial = g.Where(g.Less(serial, g.true_size(product(source))), serial, 0)
    inner = [axis for axis in range(1, len(source)) if g.is_padded(source[axis])]
    place = serial
    for axis in inner:  # Each whole run of this axis is followed by its padding.
        after = product(_bounds(g, source[axis + 1 :]))
        runs = g.Div(serial, g.Max(g.true_size(product(source[axis:])), 1))
        gap = g.Mul(g.Sub(source[axis], g.true_size(source[axis])), after)
        place = g.Add(place, g.Mul(runs, gap))
    return g.Gather(g.reshape(x, [product(_bounds(g, source)), *rows]), place)


def packed(g: Builder, x: Tensor) -> Value:
    """The tensor with its true elements at the start of its memory, as it leaves an engine."""
    last, bounds = max(padding.padded_axes(g, x)), _bounds(g, x.shape)
    if product(x.shape[:last]) == 1:
        return g.value(x)
    flat = [product(bounds[: last + 1]), *bounds[last + 1 :]]
    return g.reshape(relaid(g, x, x.shape, flat), bounds)


@takes(*RESHAPES)
def _reshape(g: Builder, node: Node, lower: Lower) -> Result:
    x, y = node.inputs[0], node.output
    if node.op == "Squeeze" and not node.attrs["squeeze_dims"]:
        require_steady_rank(g, node)
    unknown = [axis for axis in range(y.rank) if padding.own_axis(y, axis)]
    g.require(len(unknown) <= 1, "its shape is unknown")
    shape = [*y.shape]
    for axis in unknown:
        shape[axis] = product(x.shape) // product([*shape[:axis], *shape[axis + 1 :]])
    if _padding_starts(g, x.shape) == _padding_starts(g, shape):
        value = g.reshape(x, shape)
    else:
        value = relaid(g, x, x.shape, shape)
    for axis in unknown:
        value = padding.counted(g, y, value, g.true_size(shape[axis]), shape[axis], axis, True)
    return value


@takes(*IDENTITIES)
def _identity(g: Builder, node: Node, lower: Lower) -> Result:
    return [broadcast_to(g, x, y.shape) for x, y in zip(node.inputs, node.outputs, strict=True)]


@takes("BroadcastTo")
def _broadcast(g: Builder, node: Node, lower: Lower) -> Result:
    return lower(broadcast_to(g, node.inputs[0], node.output.shape), node.inputs[1])


@takes("Range")
def _range(g: Builder, node: Node, lower: Lower) -> Result:
    return padding.within_bounds(g, node.output, *lower(*node.inputs))


@takes("Pack")
def _pack(g: Builder, node: Node, lower: Lower) -> Result:
    shape = [*node.output.shape]
    del shape[node.attrs["axis"]]
    return lower(*(_with_shape(g, x, shape) for x in node.inputs))


def _with_shape(g: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    for axis, size in enumerate(shape):
        x = resized(g, x, axis, size)
    return x


@takes("ConcatV2")
def _concat(g: Builder, node: Node, lower: Lower) -> Result:
    """The entries of each part move up, over the padding of the parts before it."""
    *parts, position = node.inputs
    shape = node.output.shape
    [axis] = axes_of(position, len(shape))
    parts = [_with_shape(g, x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]]) for x in parts]
    sizes = [x.shape[axis] for x in parts]
    joined = g.Concat(*(x for x in parts if x.shape[axis] != 0), axis=axis)
    fits = sum(_bounds(g, sizes)) == g.counts.bound(shape[axis])
    if fits and not any(map(g.is_padded, sizes[:-1])):
        return joined
    serial = place = positions(g, shape[axis])
    for size, end in zip(sizes[:-1], itertools.accumulate(sizes), strict=False):
        if g.is_padded(size):
            gap = g.Sub(size, g.true_size(size))
            place = g.Add(place, g.Where(g.Less(serial, g.true_size(end)), 0, gap))
    return g.Gather(joined, g.Where(padding.valid(g, shape[axis]), place, 0), axis=axis)


def _cut(g: Builder, x: Data, cuts: Sequence[Cut], sizes: Sequence[Dim]) -> Value:
    """One cut for each axis, and the size that it leaves. Those that meet padding are gathers."""
    meets = [any(g.is_padded(n or 0) for n in (c.length, c.start, c.stop)) for c in cuts]
    value = cut(g, x, [Cut(c.length) if met else c for c, met in zip(cuts, meets, strict=True)])
    shape = [c.length if met else n for c, met, n in zip(cuts, meets, sizes, strict=True)]
    for axis, (c, size) in enumerate(zip(cuts, sizes, strict=True)):
        if not meets[axis] or (c.step == 1 and size == c.length):
            continue
        start = (0 if c.step > 0 else -1) if c.start is None else c.start
        last = g.true_size(c.length - 1)
        first = g.Max(g.Min(g.true_size(slicing.from_start(start, c.length)), last), 0)
        places = g.Add(first, g.Mul(positions(g, size), c.step))
        value = g.Gather(value, g.Max(g.Min(places, last), 0), axis=axis)
        shape[axis] = size
        value.dims = tuple(shape)
    return value


@takes("Slice", "StridedSlice")
def _slice(g: Builder, node: Node, lower: Lower) -> Result:
    cuts, shape = (slicing.plain_slice if node.op == "Slice" else slicing.strided_slice)(node)
    sizes = shape if node.op == "Slice" else [1 if c.single else c.size for c in cuts]
    value = g.reshape(_cut(g, node.inputs[0], cuts, sizes), shape)
    y = padding.stand_in(g, node.output, value, shape)
    for axis, size in enumerate(shape):
        if padding.own_axis(node.output, axis):  # Its formula is long.
            padding.counted(g, node.output, value, g.true_size(size), size, axis, clean=True)
        else:
            y = resized(g, y, axis, node.output.shape[axis])
    return y


@takes("ReverseV2")
def _reverse(g: Builder, node: Node, lower: Lower) -> Result:
    x = node.inputs[0]
    axes = axes_of(node.inputs[1], x.rank)
    cuts = [Cut(size, step=-1 if axis in axes else 1) for axis, size in enumerate(x.shape)]
    y = padding.stand_in(g, x, _cut(g, x, cuts, x.shape), x.shape)
    return _with_shape(g, y, node.output.shape)


@takes("Split", "SplitV", "Unpack")
def _split(g: Builder, node: Node, lower: Lower) -> Result:
    x = node.inputs[node.op == "Split"]
    if node.op == "Unpack":
        axes = [node.attrs["axis"] % x.rank]
    else:
        axes = axes_of(node.inputs[0 if node.op == "Split" else 2], x.rank)
        for y in node.outputs:
            padding.require_exact(g, y, axes)
    padding.require_exact(g, x, axes)
    return lower(*node.inputs)


@takes("Tile")
def _tile(g: Builder, node: Node, lower: Lower) -> Result:
    x, times = node.inputs
    return lower(x, times) if times.sizes is None else tiled(g, x, node.output.shape)


def tiled(g: Builder, x: Tensor, shape: Sequence[Dim]) -> Value:
    """The tensor, repeated along each axis to the given size."""
    value = g.value(x)
    for axis, (own, size) in enumerate(zip(x.shape, shape, strict=True)):
        if own != size:
            serial, length = positions(g, size), g.Max(g.true_size(own), 1)
            value = g.Gather(value, g.Sub(serial, g.Mul(g.Div(serial, length), length)), axis=axis)
    return value


@takes("Pad", "PadV2")
def _pad(g: Builder, node: Node, lower: Lower) -> Result:
    x, widths, *fill = node.inputs
    return bordered(g, x, g.sizes(widths)[::2], node.output.shape, fill[0] if fill else 0)


def bordered(
    g: Builder, x: Tensor, starts: Sequence[Dim], shape: Sequence[Dim], fill: Operand
) -> Value:
    """The true elements, moved to `starts` in a tensor of this shape that is otherwise `fill`."""
    value, masks = g.value(x), []
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        if start != 0 or size != x.shape[axis]:
            places = g.Sub(positions(g, size), g.true_size(start))
            inside = g.And(g.GreaterOrEqual(places, 0), g.Less(places, g.true_size(x.shape[axis])))
            value = g.Gather(value, g.Where(inside, places, 0), axis=axis)
            masks.append(padding.spread(g, inside, axis, x.rank))
    return padding.select(g, functools.reduce(g.And, masks), value, fill) if masks else value
