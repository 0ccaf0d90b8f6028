"""Ops that hand on their input, or give its elements another shape or order of axes."""

import tensorflow as tf

from tftrt_ops.compiler.analysis.dims import Shape
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.shapes import IDENTITIES, integers_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, ints, values, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding


def _every_identity(x: tf.Tensor) -> tf.Tensor:
    x, _ = tf.identity_n([tf.stop_gradient(tf.identity(x)), x])
    x = tf.raw_ops.Snapshot(input=tf.raw_ops.PreventGradient(input=x))
    return tf.transpose(tf.compat.v1.placeholder_with_default(x, None))


@lowers(
    *IDENTITIES,
    "PlaceholderWithDefault",
    saturates=True,
    examples=[Example(_every_identity, values("n", 3))],
)
def identity(g: Builder, node: Node) -> list[Tensor]:
    return node.inputs


@lowers(
    "EnsureShape",
    saturates=True,
    examples=[Example(lambda x: tf.ensure_shape(x, [None, 3]), floats("n", "m"), lengths=(3, 3))],
)
def ensure_shape(g: Builder, node: Node) -> Value:
    [x] = node.inputs
    checks = g.settings.keep_assertions and x.shape != node.output.shape
    g.require(not checks, "it checks a shape at run time, and keep_assertions is set")
    return g.reshape(x, node.output.shape)


def _heads(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [tf.shape(x)[0], -1, 2, 3])


def _swap_lengths(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.reshape(x, [-1]), tf.reverse(tf.shape(x), [0]))


@lowers(
    "Reshape",
    "ExpandDims",
    "Squeeze",
    saturates=True,
    limits="The new shape follows from constants and shapes. "
    "Squeeze names its axes, or no sample has a 1 in a free one.",
    examples=[
        Example(_heads, values("n", "m", 6)),
        Example(_swap_lengths, floats("n", "m", 2)),
        Example(lambda x: tf.reshape(x, [-1, 4]), floats("n", 2), lengths=(2, 2)),
        Example(lambda x, y: tf.reshape(x, [tf.size(y), -1, 2]), floats("n", "m", 4), ints("n")),
        Example(lambda x: tf.reshape(x, []), values(1, 1)),
        Example(lambda x: tf.expand_dims(x, 1), values("n", "m", "k")),
        Example(lambda x: tf.expand_dims(x, -1), values()),
        Example(lambda x: tf.squeeze(x, [1, -1]), values("n", 1, "m", 1)),
        Example(lambda x: tf.squeeze(x, [0]), floats("n", 3), lengths=(1, 1)),
        Example(tf.squeeze, floats(1, 3, 1)),
        Example(tf.squeeze, floats("n", 1), refused="rank"),
        Example(
            tf.reshape,
            floats(2, 3),
            ints(2, data=[3, 2], dtypes=[tf.int64]),
            refused="depends on the values",
        ),
        Example(lambda x: tf.reshape(x, [1] * 8 + [-1]), floats("n"), refused="limit is 8"),
    ],
)
def reshape(g: Builder, node: Node) -> Value:
    x = node.inputs[0]
    if node.op == "Reshape":
        g.sizes(node.inputs[1])
    elif node.op == "ExpandDims":
        integers_of(node.inputs[1])
    elif not node.attrs["squeeze_dims"]:
        require_steady_rank(g, node)
    product = len(x.readers) == 1 and _batched_product(g, g.value(x), node.output.shape)
    return product or g.reshape(x, node.output.shape)


def require_steady_rank(g: Builder, squeeze: Node) -> None:
    """With no axes named, it keeps the free axes, and a call in which one is 1 falls back.

    No sample had a 1 there. So for an axis of one of its inputs, the engine's range sees to that.
    """
    kept = tuple(size for size in squeeze.inputs[0].shape if size != 1)
    g.require(
        kept == squeeze.output.shape,
        "its rank depends on which free axes are 1; name the axes to squeeze",
    )
    in_range = {size for tensor in g.inputs for size in tensor.shape}
    for size in (size for size in kept if not isinstance(size, int) and size not in in_range):
        padding.fall_back_unless(g, g.Not(g.Equal(g.true_size(size), 1)))


def _batched_product(g: Builder, y: Value, shape: Shape) -> Value | None:
    """Tensordot flattens rows for a product and restores them. ONNX's MatMul needs neither."""
    bias = None
    if y.op and y.op.type == "Add":
        product, bias = y.op.inputs
        if not product or not bias or bias.dims not in (shape[-1:], (1, *shape[-1:])):
            return None
        y = product
    if not y.op or y.op.type != "MatMul" or len(shape) < 2:
        return None
    rows, matrix = y.op.inputs
    if not rows or not rows.dims or not matrix or not rows.op or rows.op.type != "Reshape":
        return None
    if matrix.dims != (rows.shape[-1], shape[-1]):
        return None
    result: Value = g.MatMul(g.reshape(rows, (*shape[:-1], rows.shape[-1])), matrix)
    result.dims = shape
    return g.Add(result, bias) if bias else result


@lowers(
    "Transpose",
    "ConjugateTranspose",
    saturates=True,
    limits="The permutation is constant.",
    examples=[
        Example(lambda x: tf.transpose(x, [2, 0, 1]), values("n", 3, "m")),
        Example(lambda x: tf.transpose(tf.transpose(x, [1, 2, 0]), [1, 2, 0]), floats("n", 3, 2)),
        Example(lambda x: tf.raw_ops.ConjugateTranspose(x=x, perm=[1, 0]), floats("n", 3)),
        Example(tf.transpose, floats(2, 2), ints(2, data=[1, 0]), refused="make it a constant"),
    ],
)
def transpose(g: Builder, node: Node) -> Value:
    x, permutation = node.inputs
    return g.transpose(x, integers_of(permutation))


@lowers(
    "Pack",
    saturates=True,
    examples=[
        Example(lambda x, y: tf.stack([x, y, x], -2), values("n", 3), values("n", 3)),
        Example(lambda x, y: tf.stack([x, y]), values(), values()),
        Example(lambda x: tf.stack([x], 1), floats("n", "m")),
    ],
)
def pack(g: Builder, node: Node) -> Value:
    axis = node.attrs["axis"] % node.output.rank
    parts = [g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in node.inputs]
    return g.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


@lowers(
    "ConcatV2",
    saturates=True,
    limits="The axis is constant.",
    examples=[
        Example(lambda x, y: tf.concat([x, y, x], -1), values("n", "m"), values("n", 2)),
        Example(lambda x: tf.concat([tf.zeros([0, 3], x.dtype), x, x], 0), values("n", 3)),
        Example(lambda x: tf.concat([x[:, :0], x], 1), floats("n", 3)),
        Example(lambda x: tf.concat([x, x[1:]], 0), floats("n", 3)),
        Example(lambda x, w: tf.concat([x, tf.transpose(w)], 0), floats("n", 70), weight(70, 60)),
    ],
)
def concat(g: Builder, node: Node) -> Value | Tensor:
    *parts, position = node.inputs
    axis = integers_of(position)[0] % node.output.rank
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return g.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]
