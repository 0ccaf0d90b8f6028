"""TensorFlow's scatters and unsorted segment reductions, as plugins."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import defined
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import FLOATS, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.analysis.slicing import sizes_of
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints, numbers, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting
from tftrt_ops.ops.registry import SEGMENT_REDUCTIONS, TENSOR_SCATTERS

_NUMBERS = (*FLOATS, tf.int32)
_LIMITS = "A plugin. The data is not int64."
_SIZED_LIMITS = f"{_LIMITS} The output's size follows from constants and shapes."


def require_data(g: Builder, data: Tensor) -> None:
    only_moves = g.node.op == "TensorScatterUpdate"
    g.require_type(data, (*_NUMBERS, tf.bool) if only_moves else _NUMBERS)


def depth_of(at: Tensor, updates: Tensor, rank: int) -> int:
    """How many coordinates each index has."""
    depth = rank + at.rank - 1 - updates.rank
    if at.rank < 2 or not 1 <= depth <= rank:
        raise Refusal("its indices are not rows of one or more coordinates; reshape them to that")
    return depth


def signed_updates(g: Builder, node: Node) -> Value:
    updates = g.value(node.inputs[2])
    return g.Mul(updates, -1) if node.op == "TensorScatterSub" else updates


def _without_negatives(at: Array, updates: Array) -> tuple[Array, Array]:
    """A GPU drops these, which padding relies on. A CPU rejects them."""
    kept = (at >= 0).all(-1)
    return at[kept], updates[kept]


def _raw(op: str, x: tf.Tensor, at: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    return getattr(tf.raw_ops, op)(tensor=x, indices=at, updates=updates)


def scatter_examples(*ops: str) -> list[Example]:
    update, distinct = tf.tensor_scatter_nd_update, indices(3, 2, data=[0, 4, 0, 1, 0, 2])
    return [
        Example(update, values("n", 5, 2), distinct, values(3, 2)),
        Example(update, floats("n", 2), indices(1, 1, 1, high=0), floats(1, 1, 2)),
        *(
            Example(functools.partial(_raw, op), numbers(5, 3), indices("n", 1), numbers("n", 3))
            for op in ops
        ),
        Example(update, *[indices(1, 1, dtypes=[tf.int64])] * 3, refused="int64"),
    ]


@lowers(
    *TENSOR_SCATTERS,
    saturates=True,
    limits=_LIMITS,
    examples=scatter_examples(*sorted(TENSOR_SCATTERS.keys() - {"TensorScatterUpdate"})),
)
def tensor_scatter(g: Builder, node: Node) -> list[Value]:
    data, at, updates = node.inputs
    require_rewriting(g.settings)
    require_data(g, data)
    depth_of(at, updates, data.rank)
    plugin = defined.make_node(
        "TftrtScatterNd", T=data.dtype, Tindices=tf.int32, reduction=TENSOR_SCATTERS[node.op]
    )
    operands: list[Data] = [data, at, signed_updates(g, node)]
    return add_plugin(g, plugin, operands, lambda x, at, y: (x, *_without_negatives(at, y)))


def shape_carrier(g: Builder, sizes: Sequence[Dim], at: Tensor) -> tuple[Data, list[int]]:
    """A tensor whose shape has the sizes, and the axis for each."""
    if all(size in at.shape for size in sizes):
        return at, [at.shape.index(size) for size in sizes]
    holder, _ = g.holder(sizes[0]) or (None, 0)
    if holder and holder.dtype != tf.bool and all(size in holder.shape for size in sizes):
        return holder, [holder.shape.index(size) for size in sizes]
    return g.expand(0.0, sizes, tf.float32), list(range(len(sizes)))


def _reduce_rows(
    g: Builder, data: Tensor, at: Tensor, leading: Sequence[Dim], **attrs: Any
) -> list[Value]:
    require_rewriting(g.settings)
    require_data(g, data)
    is_empty = any(isinstance(size, int) and size <= 0 for size in leading)
    g.require(not is_empty, "its output is empty, so an engine has nothing to do")
    like, axes = shape_carrier(g, [size for size in leading if not isinstance(size, int)], at)
    plugin = defined.make_node(
        "TftrtSegmentReduce",
        T=data.dtype,
        Tindices=tf.int32,
        Tlike=g.value(like).dtype,
        sizes=[size if isinstance(size, int) else -1 for size in leading],
        like_axes=axes,
        **attrs,
    )
    if not attrs.get("coordinates"):
        return add_plugin(g, plugin, [data, at, like])
    return add_plugin(
        g, plugin, [data, at, like], lambda y, at, like: (*_without_negatives(at, y)[::-1], like)
    )


SCATTER_ND_EXAMPLES = [
    Example(lambda at, x: tf.scatter_nd(at, x, [5, 3]), indices("n", 1), numbers("n", 3)),
    Example(
        lambda at, x, like: tf.scatter_nd(at, x, tf.shape(like, at.dtype)),
        *(indices("n", 2, high=1), floats("n"), floats("a", "b")),
        lengths=(2, 7),
    ),
    Example(
        lambda at, x: tf.scatter_nd(at, x, [tf.shape(x)[0] + 4, 5, 2]),
        *(ints("n", 3, 2, low=0), ints("n", 3, 2)),
    ),
]


@lowers("ScatterNd", saturates=True, limits=_SIZED_LIMITS, examples=SCATTER_ND_EXAMPLES)
def scatter_nd(g: Builder, node: Node) -> list[Value]:
    at, updates, shape = node.inputs
    sizes = g.sizes(shape)
    leading = sizes[: depth_of(at, updates, len(sizes))]
    return _reduce_rows(g, updates, at, leading, coordinates=True)


@shape_of(" ".join(SEGMENT_REDUCTIONS))
def _segments(node: Node) -> list[Partial]:
    data, ids, count = node.inputs
    rows = [None] if count.sizes is None else sizes_of(count)
    return [[*rows, *data.shape[ids.rank :]]]


def segment_examples(*ops: str) -> list[Example]:
    def six(op: str, x: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        return getattr(tf.raw_ops, op)(data=x, segment_ids=ids, num_segments=6)

    add, ids = tf.math.unsorted_segment_sum, indices("n", low=-2, edges=[-(2**40)])
    return [
        *(Example(functools.partial(six, op), numbers("n", 2), ids) for op in ops),
        Example(
            lambda x, ids, like: add(x, ids, tf.shape(like)[1]),
            *(floats("n", 3, 2), indices("n", 3, high=1), floats(2, "m")),
            lengths=(2, 7),
        ),
        Example(lambda x, ids: add(x, ids, tf.shape(ids)[0]), ints("n"), ints("n", high=0)),
        Example(lambda x, ids: add(x, ids, 2 * tf.size(x) + 3), floats("n"), ids),
    ]


@lowers(
    *SEGMENT_REDUCTIONS,
    saturates=True,
    limits=_LIMITS,
    examples=[
        *segment_examples(*SEGMENT_REDUCTIONS),
        Example(  # No sample shows the count.
            tf.math.unsorted_segment_sum,
            *(floats("n"), ints("n"), ints()),
            refused="depends on the values",
        ),
    ],
)
def segment_reduction(g: Builder, node: Node) -> list[Value]:
    data, ids, count = node.inputs
    reduction = SEGMENT_REDUCTIONS[node.op]
    [y] = _reduce_rows(g, data, ids, g.sizes(count), reduction=reduction)
    if data.dtype != tf.float16 or reduction not in ("min", "max"):
        return [y]
    # TensorRT may run the plugin in float32, whose value for an empty segment overflows a half.
    beyond, empty = (g.Greater, tf.half.max) if reduction == "min" else (g.Less, tf.half.min)
    return [g.Where(beyond(y, empty), empty, y)]
