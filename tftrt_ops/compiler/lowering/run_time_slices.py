"""Slices with bounds from data. They are replaced in the graph, by plugins and a trim."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, stock_slices
from tftrt_ops.compiler.analysis.graph import INT32_MAX, INTEGERS, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import NO_PLUGINS, Builder, too_wide
from tftrt_ops.compiler.emitting.examples import (
    Example,
    floats,
    indices,
    ints,
    values,
)
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, exports, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.plugins import require_rewriting
from tftrt_ops.compiler.lowering.slices import plain_slice, strided_slice
from tftrt_ops.model.settings import Settings
from tftrt_ops.ops import mappings
from tftrt_ops.ops.calling import narrow, trim, widen

_SLICES = ("Slice", "StridedSlice")


def _has_bounds_from_shapes(node: Node) -> bool:
    has_fixed_step = node.op == "Slice" or node.inputs[3].value is not None
    return has_fixed_step and all(bounds.sizes is not None for bounds in node.inputs[1:])


def _flipped(x: tf.Tensor) -> tf.Tensor:
    return tf.reverse(x, [0])


Item: TypeAlias = int | tuple[Tensor, int]  # A constant, or a position in a vector or a scalar.


def _items(tensor: Tensor) -> list[Item]:
    """The integers of a scalar or a vector, from where they were put together."""
    shape, node = dims.static(tensor.shape), tensor.node
    if shape is None or len(shape) > 1 or tensor.dtype not in INTEGERS:
        raise Refusal(f"the length of {tensor.name} is not static; set it with tf.ensure_shape")
    if tensor.sizes is not None:
        return [
            stock_slices.saturated(size) if isinstance(size, int) else (tensor, i)
            for i, size in enumerate(tensor.sizes.flat)
        ]
    if node.op == "Identity" or (node.op == "Cast" and node.inputs[0].dtype == tf.int32):
        return _items(node.inputs[0])
    if node.op in ("Pack", "ConcatV2"):
        parts = node.inputs if node.op == "Pack" else node.inputs[:-1]
        return [item for part in parts for item in _items(part)]
    return [(tensor, i) for i in range(shape[0] if shape else 1)]


def _bounds_of(node: Node) -> list[list[Item]]:
    bounds = [_items(vector) for vector in node.inputs[1:]]
    if node.op == "Slice":  # A size that is the axis's own needs no trim.
        for axis, (length, size) in enumerate(zip(node.inputs[0].shape, bounds[1], strict=False)):
            sizes = None if isinstance(size, int) else size[0].sizes
            if isinstance(size, tuple) and sizes is not None and sizes.flat[size[1]] == length:
                bounds[1][axis] = -1 if bounds[0][axis] == 0 else size
    return bounds


def _on(function: Callable[..., Any], *inputs: Any, **options: Any) -> Example:
    """`function` takes a tensor and three bounds."""
    return Example(lambda x, b: function(_flipped(x), *tf.unstack(b)), *inputs, **options)


def _window(x: tf.Tensor, i: tf.Tensor, j: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    return tf.slice(x, [0, i, j], [tf.shape(x)[0], 2, 3])


_X = ("n", 5, 6)


_EXAMPLES = [
    _on(lambda x, i, j, _: x[:, i, None, ..., j], values(*_X), indices(3, low=-5)),
    _on(lambda x, i, j, _: x[i:, 1, :j:2], values(*_X), ints(3, low=-7, high=7)),
    _on(lambda x, i, j, k: x[i:j:k], floats(*_X), indices(3, data=[2**30, -3, -2])),
    _on(lambda x, i, j, k: x[:, ::i, j:k:-1], ints(*_X), ints(3, data=[-2, 4, -9])),
    _on(lambda x, i, _, __: widen(x, tf.int64)[:, i], ints(*_X), ints(3)),
    _on(_window, floats(*_X), ints(3, low=0, high=3)),
    Example(
        lambda x, size: tf.slice(_flipped(x), tf.constant([0, 1, 2], size.dtype), size),
        *(floats(*_X), indices(3, low=-1, high=1)),
    ),
    Example(lambda x, i: x[i:], floats("n"), ints()),
]


@lowers(*_SLICES, priority=-1, limits="With bounds from data, a plugin.", examples=_EXAMPLES)
def dynamic_slice(g: Builder, node: Node) -> NoReturn:
    """It holds the examples and the limits, and sees a node only where there may be no plugins."""
    raise Refusal(NO_PLUGINS)


def _replace(graph: Graph, node: Node) -> None:
    source, bounds = node.inputs[0], _bounds_of(node)
    if source.wide:
        raise Refusal(too_wide(source))
    holders = [*dict.fromkeys(i[0] for items in bounds for i in items if isinstance(i, tuple))]

    def trace(x: tf.Tensor, *given: tf.Tensor) -> Sequence[tf.Tensor]:
        def bound(item: Item) -> stock_slices.Bound:
            if isinstance(item, int):
                return item
            holder = narrow(given[holders.index(item[0])])
            return holder[item[1]] if holder.shape.rank else holder

        traced = [[*map(bound, items)] for items in bounds]
        if node.op == "Slice":
            cuts = stock_slices.plain_cuts(traced)
        else:
            cuts = stock_slices.strided_cuts(source.rank, traced, node.attrs.__getitem__)
        sliced = stock_slices.apply(narrow(x), cuts)
        y = widen(sliced.y, x.dtype)
        if not sliced.axes:
            return [y]
        error = f"{node.name}: strides must be non-zero"
        return [trim(y, sliced.lengths, sliced.axes, error=error)]

    graph.expand(node, [source, *holders], trace)


def replace_slices(graph: Graph, settings: Settings, exporting: bool) -> bool:
    changed = False
    for node in graph.nodes:
        if node.op not in _SLICES or node.refusal or node.known:
            continue
        if any(tensor.dims is None for tensor in node.inputs):  # A replacement may show the rank.
            continue
        if node.op in mappings.registered() or _has_bounds_from_shapes(node):
            continue
        try:
            require_rewriting(settings)
            for tensor in (*node.inputs, *node.outputs):
                if tensor.dims is not None:
                    tensor.require_fit()
            _replace(graph, node)
            changed = True
        except Refusal as refusal:
            node.refusal = str(refusal)
    return changed


passes.GRAPH_PASSES.append(replace_slices)


@padding.takes("TftrtDynamicStridedSlice")
def _from_padded(g: Builder, node: Node, lower: padding.Lower) -> Result:
    """The bounds are made to count from the start, and to stop short of the padding."""
    x, begin, end, strides = node.inputs
    if not node.attrs["size"]:  # Its packed result must lie within its first rows.
        padding.require_exact(g, x, range(1, x.rank))
    sizes = [x.shape[axis] for axis in node.attrs["axes"]]
    if not any(map(g.is_padded, sizes)):
        return lower(*node.inputs)
    lengths = g.Concat(*(g.reshape(g.true_size(size), [1]) for size in sizes), axis=0)
    most = g.Sub(lengths, g.cast(g.Less(strides, 0), tf.int32))

    def within(bound: Tensor) -> Tensor:
        place = g.Min(g.Where(g.Less(bound, 0), g.Add(bound, lengths), bound), most)
        made = padding.stand_in(g, bound, g.Where(g.Less(place, 0), -INT32_MAX, place), bound.shape)
        made.bounds = (-INT32_MAX, INT32_MAX)
        return made

    return lower(x, within(begin), within(end), strides)


@exports(
    *_SLICES,
    saturates=True,
    examples=[
        _on(lambda x, i, j, _: x[:, i, None, ..., j], values(*_X), ints(3, low=-5)),
        _on(lambda x, i, j, _: x[i:, 1, :j:2], floats(*_X), ints(3, low=-7, high=7)),
        _on(lambda x, i, j, _: x[i:j:-1, j::-2], floats(*_X), ints(3, low=-9, high=9)),
        _on(_window, floats(*_X), ints(3, low=0, high=3)),
    ],
)
def exported_slice(g: Builder, node: Node) -> Value:
    if _has_bounds_from_shapes(node):
        return (plain_slice if node.op == "Slice" else strided_slice)(g, node)
    x, begin, end, *strides = node.inputs
    if node.op == "Slice":
        return g.Slice(x, begin, g.Where(g.Less(end, 0), INT32_MAX, g.Add(begin, end)))

    def has(mask: str, position: int) -> bool:
        return bool(node.attrs[f"{mask}_mask"] >> position & 1)

    entries = range(len(_items(begin)))
    unnamed = x.rank - sum(not has("ellipsis", i) and not has("new_axis", i) for i in entries)
    value, axis = g.value(x), 0
    for i in entries:
        if has("ellipsis", i):
            axis += unnamed
        elif has("new_axis", i):
            value, axis = g.Unsqueeze(value, [axis]), axis + 1
        elif has("shrink_axis", i):
            value = g.Gather(value, g.Gather(begin, i), axis=axis)
        else:
            step = g.Gather(strides[0], [i])
            far = g.Mul(g.Max(g.Min(step, 1), -1), INT32_MAX - 1)
            start = g.Neg(far) if has("begin", i) else g.Gather(begin, [i])
            stop = far if has("end", i) else g.Min(g.Gather(end, [i]), INT32_MAX - 1)
            # Going backward from before the first element, ONNX would take that one.
            before = g.Less(start, g.Neg(g.cast(g.Gather(g.Shape(value), [axis]), tf.int32)))
            stop = g.Where(g.And(before, g.Less(step, 0)), INT32_MAX - 1, stop)
            value, axis = g.Slice(value, start, stop, [axis], step), axis + 1
    return value
