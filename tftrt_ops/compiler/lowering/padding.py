"""What rules use to give and to take padded tensors, which `emitting/counts.py` describes.

A padded size stands for its bound wherever it sets a shape, so an op's ordinary rule computes the
padding along with the rest. A handler first makes sure that the padding cannot change the answer.
Padding may hold any floats, and any integers within the tensor's bounds.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, seen
from tftrt_ops.compiler.analysis.dims import Atom, Dim
from tftrt_ops.compiler.analysis.flat import NodeDef
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import SHAPES
from tftrt_ops.compiler.emitting.builder import Builder, Data, Operand
from tftrt_ops.compiler.emitting.counts import Count, NeedsExact
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Lowering, Result
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.reducers import reduce

# The op's ordinary rule on the given inputs. Keywords change attributes, as in `Node.become`.
Lower: TypeAlias = Callable[..., list[Value]]
Handler: TypeAlias = Callable[[Builder, Node, Lower], Result]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[str, Handler] = {}
MEASURED: set[str] = set()  # Ops for which the samples show the shape of the first output.

_LEAST_ROOM, _FEW_ELEMENTS = 64, 2**20  # A small tensor gets more room than twice its length.
# Padding may make a tensor this large, or so many times as large as the model's own.
_HARMLESS_ELEMENTS, _MOST_GROWTH = 2**25, 8
_TYPICAL_LENGTH = 128  # Of a free axis that no sample shows.


def takes(*ops: str) -> Callable[[H], H]:
    """Registers a handler for nodes with padded sizes. If it refuses, a new engine starts there."""

    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


def as_they_are(ops: str) -> None:
    """For ops whose rules are right for padded tensors."""
    takes(*ops.split())(lambda g, node, lower: lower(*node.inputs))


def along(ops: str, axes: Mapping[int, Sequence[int]]) -> None:
    """For ops that treat each entry of one axis apart. `axes` has that axis, by input."""

    def handler(g: Builder, node: Node, lower: Lower) -> Result:
        first = min(axes)
        size, inputs = node.inputs[first].shape[axes[first][0]], []
        for position, x in enumerate(node.inputs):
            allowed = [axis % x.rank for axis in axes.get(position, ())]
            require_exact(g, x, set(range(x.rank)).difference(allowed))
            for axis in allowed:
                x = resized(g, x, axis, size)
            inputs.append(x)
        for y in (y for y in node.outputs if y.used):
            kept = [g.counts.canonical(n) for n in y.shape if g.is_padded(n)]
            g.require(kept == [g.counts.canonical(size)] * g.is_padded(size), "its size changes")
        return lower(*inputs)

    takes(*ops.split())(handler)


def apply(g: Builder, node: Node, rule: Lowering) -> Result:
    """Runs a rule, through the op's handler if the node meets padding."""
    outputs = [y for y in node.outputs if y.used]
    in_shapes = g.counts.sources(n for x in (*node.inputs, *outputs) for n in x.dims or ())
    as_data = g.counts.sources(n for x in node.inputs if x.sizes is not None for n in x.sizes.flat)
    if not in_shapes and not (as_data and node.op in HANDLERS):
        result = rule(g, node)
        for y in outputs:
            _require_room(g, node, y)
        return result
    try:
        g.require(node.op in HANDLERS, "it has no handler")
        g.sees_padding = True
        result = HANDLERS[node.op](g, node, functools.partial(_lower, g, node, rule))
        for y in outputs:
            new = [own_axis(y, axis) for axis in range(y.rank)]
            g.require(all(a in g.counts.of for a in new if a), "its result has an unknown size")
            _require_room(g, node, y)
    except Refusal as refusal:
        raise NeedsExact(in_shapes + as_data) from refusal
    return result


def _lower(g: Builder, node: Node, rule: Lowering, *inputs: Tensor, **attrs: Any) -> list[Value]:
    definition = NodeDef()
    definition.CopyFrom(node.definition)
    for name, fields in attrs.items():
        definition.attr[name].CopyFrom(tf.compat.v1.AttrValue(**fields))
    changed = dataclasses.replace(node, definition=definition, inputs=list(inputs))
    result = rule(g, changed)
    expected: Sequence[Sequence[Dim | None]] = []
    with contextlib.suppress(Refusal):
        expected = SHAPES[node.op](changed) if node.op in SHAPES else []
    for shape, y in zip(expected, node.outputs, strict=False):  # The model may declare another.
        for size, declared in zip(shape, y.shape, strict=False):
            differs = size is not None and _differ(g, size, declared)
            g.require(not differs, "its result has another size than its inputs give")
    results = [result] if isinstance(result, Value | Tensor) else list(result)
    return [g.value(y) for y in results if y is not None]


def _differ(g: Builder, a: Dim, b: Dim) -> bool:
    """Whether two sizes that TensorFlow takes to be equal may have different lengths here."""
    return (g.is_padded(a) or g.is_padded(b)) and g.counts.canonical(a) != g.counts.canonical(b)


def _require_room(g: Builder, node: Node, y: Tensor) -> None:
    """Padding must not take far more memory than the original does."""

    def elements(shape: Iterable[Dim], unseen: int = _TYPICAL_LENGTH) -> int:
        return math.prod(seen.estimate(size, unseen) for size in shape)

    if padded_axes(g, y):
        exact = [elements(x.shape) for x in node.inputs if not padded_axes(g, x)]
        most = max(_HARMLESS_ELEMENTS, _MOST_GROWTH * max([elements(y.shape, 1), *exact]))
        with_padding = elements(map(g.counts.bound, y.shape))
        g.require(
            with_padding <= most,
            "its size depends on data, and room for the largest would take too much memory; "
            "bound it with tf.minimum",
        )


def own_axis(tensor: Tensor, axis: int) -> Atom | None:
    """The size of that axis, if it is a free one that the tensor's own node brings about."""
    atom = dims.as_atom(tensor.shape[axis])
    return atom if atom and atom.kind == "axis" and atom.home[0].node is tensor.node else None


def counted(
    g: Builder,
    tensor: Tensor,
    value: Value,
    count: Value,
    bound: Dim,
    axis: int = 0,
    clean: bool = False,
    sure: bool = True,
) -> Value:
    """The output `tensor` is the first `count` entries of `value`, whose axis is `bound` long.

    clean: integer padding is within the tensor's bounds already, so it need not be zeroed.
    sure: the count is never negative or above the bound. Otherwise such a call falls back.
    """
    axis %= tensor.rank
    if g.exporting:
        return g.Slice(value, [0], g.reshape(count, [1]), [axis])
    if not own_axis(tensor, axis):  # The model declares the size, or it follows from others.
        return entries(g, value, axis, tensor.shape[axis], _checked(g, count, bound, sure))
    set_count(g, tensor, axis, count, bound, sure)
    if value.dtype.is_integer and not clean:
        return select(g, spread(g, valid(g, tensor.shape[axis]), axis, tensor.rank), value, 0)
    return value


def set_count(g: Builder, tensor: Tensor, axis: int, count: Value, bound: Dim, sure: bool) -> None:
    """Makes an `own_axis` padded, for a rule that needs it so before it has its result."""
    atom = own_axis(tensor, axis)
    assert atom
    g.require(g.may_pad, "its size depends on data, which TensorRT cannot pass out of a body")
    g.sees_padding = True
    g.counts.add(atom, Count(_checked(g, count, bound, sure), g.counts.bound(bound), tensor.node))


def _checked(g: Builder, count: Value, bound: Dim, sure: bool) -> Value:
    count.dims = ()
    if sure:
        return count
    within = g.Max(g.Min(count, g.counts.bound(bound)), 0)
    fall_back_unless(g, g.Equal(within, count))
    return within


def within_bounds(g: Builder, tensor: Tensor, value: Value) -> Value:
    """For integers whose padding could leave the tensor's bounds."""
    if tensor.bounds is None or not padded_axes(g, tensor):
        return value
    return g.Max(g.Min(value, tensor.bounds[1]), tensor.bounds[0])


def fall_back_unless(g: Builder, condition: Value) -> None:
    """The fallback answers a call in which this scalar is false. The op then waits for the GPU."""
    g.require(g.may_pad and not g.exporting, "only a fallback could answer it for some values")
    if condition not in g.counts.checks:
        g.counts.checks.append(condition)


def within(g: Builder, tensor: Tensor, low: Dim, high: Dim) -> Value:
    """The integers, clamped. The fallback answers a call in which that changes any."""
    if isinstance(low, int) and isinstance(high, int) and tensor.within(low, high):
        return g.value(tensor)
    tensor = filled(g, tensor, 0)
    clamped = g.Max(g.Min(tensor, high), low)
    clamped.dims = tensor.shape
    changed = g.cast(g.Not(g.Equal(clamped, tensor)), tf.int32)
    fall_back_unless(g, g.Equal(reduce(g, "Sum", changed, range(tensor.rank)), 0))
    return clamped


def room(node: Node, axis: int = 0) -> int:
    """A bound for an axis of the first output of an op in `MEASURED`, with room to spare."""
    shape = seen.shape_of(node)
    if shape is None:
        raise Refusal(
            "its size depends on the values of its inputs, and no sample shows how large it gets; "
            "give samples, or bound those values with tf.minimum"
        )
    length = shape.pop(axis)
    return max(2 * length, min(_LEAST_ROOM, _FEW_ELEMENTS // max(math.prod(shape), 1)), 1)


def padded_axes(g: Builder, tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.dims or ()) if g.is_padded(size)]


def require_exact(g: Builder, tensor: Tensor, axes: Iterable[int] | None = None) -> None:
    found = set(padded_axes(g, tensor))
    g.require(not found or (axes is not None and found.isdisjoint(axes)), "it would mix in padding")


def positions(g: Builder, size: Dim) -> Value:
    """0, 1, 2 and so on, to the end of the padding."""
    return iota(g, g.counts.bound(size))


def valid(g: Builder, size: Dim) -> Value:
    """Which entries of an axis are not padding."""
    mask = g.Less(positions(g, size), g.true_size(size))
    mask.dims = (g.counts.bound(size),)
    return mask


def spread(g: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector that broadcasts along one axis of a tensor."""
    return g.reshape(vector, [*vector.shape, *[1] * (rank - 1 - axis)])


def select(g: Builder, mask: Value, x: Data, otherwise: Operand) -> Value:
    """TensorRT's Where takes no bool."""
    if x.dtype != tf.bool:
        return g.Where(mask, x, otherwise)
    return g.Or(g.And(mask, x), g.And(g.Not(mask), g.value(otherwise, tf.bool)))


def stand_in(g: Builder, tensor: Tensor, value: Value, shape: Sequence[Dim]) -> Tensor:
    """A tensor like this one for a rule to read, which has another value and shape."""
    node = Node(NodeDef(op="Padded"), tensor.node.name, None)
    made = Tensor(node, tensor.index, tensor.dtype, tuple(shape), bounds=tensor.bounds)
    node.outputs = [made]
    g.bind(made, value)
    return made


def filled(g: Builder, tensor: Tensor, fill: float, axes: Iterable[int] | None = None) -> Tensor:
    """The tensor with `fill` as its padding, on these axes or on all."""
    chosen = range(tensor.rank) if axes is None else {axis % tensor.rank for axis in axes}
    masks = [
        spread(g, valid(g, tensor.shape[axis]), axis, tensor.rank)
        for axis in padded_axes(g, tensor)
        if axis in chosen
    ]
    if not masks:
        return tensor
    value = select(g, functools.reduce(g.And, masks), tensor, fill)
    made = stand_in(g, tensor, value, tensor.shape)
    if made.bounds:
        made.bounds = min(made.bounds[0], int(fill)), max(made.bounds[1], int(fill))
    return made


def entries(g: Builder, x: Data, axis: int, size: Dim, count: Value) -> Value:
    """An axis of this size, with the first `count` entries and then copies of the last of them."""
    return g.Gather(x, g.Min(positions(g, size), g.Max(g.Sub(count, 1), 0)), axis=axis)


def resized(g: Builder, tensor: Tensor, axis: int, size: Dim) -> Tensor:
    """The tensor with `size` on an axis whose true length is equal to that, or is 1."""
    own = tensor.shape[axis]
    if own == size or not (g.is_padded(own) or g.is_padded(size)):
        return tensor
    shape = [*tensor.shape]
    shape[axis] = size
    if not _differ(g, own, size):
        return stand_in(g, tensor, g.value(tensor), shape)
    return stand_in(g, tensor, entries(g, tensor, axis, size, g.true_size(own)), shape)
