"""TensorLists, each of which an engine holds as one tensor."""

import tensorflow as tf

from tftrt_ops.compiler.analysis import lists
from tftrt_ops.compiler.analysis.dims import Shape
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.emitting.builder import Builder, held_as
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, values
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.integers import where

_LIMITS = (
    "The list stays in the engine. Its length follows from shapes, and its items have one shape."
)


def zeros(g: Builder, dtype: tf.DType, shape: Shape) -> Value:
    """An item that was never written reads as zeros."""
    return g.expand(0, shape, held_as(dtype))


def _unstacked(x: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(x.dtype, tf.shape(x)[0]).unstack(x)


def _reserved(x: tf.Tensor, element_shape: tf.Tensor | int) -> tf.Tensor:
    return tf.raw_ops.TensorListReserve(
        element_shape=element_shape, num_elements=tf.shape(x)[0], element_dtype=x.dtype
    )


def _stack(handle: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListStack(input_handle=handle, element_shape=-1, element_dtype=x.dtype)


def _pushed(x: tf.Tensor) -> tf.Tensor:
    handle = tf.raw_ops.EmptyTensorList(
        element_shape=-1, max_num_elements=-1, element_dtype=x.dtype
    )
    for item in (x, x[::-1]):
        handle = tf.raw_ops.TensorListPushBack(input_handle=handle, tensor=item)
    return _stack(handle, x)


def _written(x: tf.Tensor, i: tf.Tensor) -> tf.Tensor:
    handle = tf.raw_ops.TensorListSetItem(input_handle=_reserved(x, -1), index=i, item=x)
    return _stack(handle, x)


_INDEX = indices(dtypes=[tf.int32], high=2)


@lowers(
    *lists.MAKERS,
    saturates=True,
    limits=_LIMITS,
    examples=[
        Example(lambda x: _stack(_reserved(x, tf.shape(x)), x), values("n", 2)),
        Example(_pushed, floats("n", 2)),
        Example(
            lambda x, n: tf.TensorArray(x.dtype, n + 1).write(0, x).stack(),
            *(floats(2), _INDEX),
            refused="its length",
        ),
    ],
)
def empty(g: Builder, node: Node) -> Value:
    return zeros(g, node.output.held.dtype, node.output.held.shape)


@lowers(
    "TensorListFromTensor",
    "TensorListStack",
    "TensorListConcatV2",
    saturates=True,
    limits=_LIMITS,
    examples=[
        Example(lambda x: _unstacked(x).stack(), values("n", 2)),
        Example(lambda x: _unstacked(x).concat(), floats("n", "m", 2)),
    ],
)
def whole(g: Builder, node: Node) -> Value:
    source = node.inputs[0]
    return g.reshape(lists.items_of(source) if source.stacked else source, node.output.held.shape)


@lowers(
    "TensorListLength",
    saturates=True,
    limits=_LIMITS,
    examples=[
        Example(lambda x: tf.raw_ops.TensorListLength(input_handle=_unstacked(x).flow), floats("n"))
    ],
)
def length(g: Builder, node: Node) -> Value:
    return g.value(node.inputs[0].held.shape[0], tf.int32)


@lowers(
    "TensorListGetItem",
    saturates=True,
    limits=_LIMITS,
    examples=[
        Example(lambda x, i: _unstacked(x).read(i), values("n", "m"), _INDEX, lengths=(3, 7))
    ],
)
def get_item(g: Builder, node: Node) -> Value:
    return g.Gather(lists.items_of(node.inputs[0]), node.inputs[1], axis=0)


def _appended(g: Builder, before: Tensor, row: Value) -> Value:
    held = zeros(g, before.dtype, (*before.shape, *row.shape[1:])) if before.blank else before
    return g.Concat(held, row, axis=0)


@lowers(
    *lists.WRITERS,
    saturates=True,
    limits=_LIMITS,
    examples=[
        Example(_written, values("n", 2), _INDEX, lengths=(3, 7)),
        Example(lambda x: _unstacked(x).write(0, x[-1]).stack(), values("n", "m")),
        Example(
            lambda x: tf.TensorArray(x.dtype, 0, True).write(0, x).write(1, -x).stack(), floats("n")
        ),
        Example(_pushed, values("n", 2)),
    ],
)
def write(g: Builder, node: Node) -> Value:
    before, item, count = node.inputs[0].held, node.inputs[-1], node.output.held.shape[0]
    row = g.reshape(item, (1, *item.shape))
    if count == 1:
        return row
    if count != before.shape[0]:
        return _appended(g, before, row)
    here = g.reshape(g.Equal(iota(g, count), node.inputs[1]), (count, *[1] * item.rank))
    return where(g, here, row, g.value(0, row.dtype) if before.blank else before)
