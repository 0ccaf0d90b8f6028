"""Ops that read tensors whose sizes depend on data. Each case is all in one engine."""

import numpy as np
import tensorflow as tf

import tftrt_ops
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, ints, weight

_F32 = [tf.float32]
_ROWS = floats("n", 4, dtypes=_F32)
_IMAGES = floats("n", 4, 4, 2, dtypes=_F32)


def kept(x, least=0):
    """Some rows. Those that are dropped become NaN, so that they show if they leak."""
    mask = tf.reshape(x, [tf.shape(x)[0], -1])[:, 0] > least
    if x.dtype.is_floating:
        x = tf.where(tf.reshape(mask, [-1, *[1] * (x.shape.rank - 1)]), x, np.nan)
    return tf.boolean_mask(x, mask)


def _on_rows(function, *inputs, **options):
    return Example(lambda x, *rest: function(kept(x), *rest), *(inputs or [_ROWS]), **options)


def _with_a_row(function, **options):
    """For ops that need at least one."""
    return Example(
        lambda x: function(kept(tf.concat([x, tf.ones_like(x[:1])], 0))), _ROWS, **options
    )


def _count(x):
    return tf.shape(x)[0]


def _reductions(x):
    ops = (tf.reduce_sum, tf.reduce_prod, tf.reduce_max, tf.reduce_min, tf.reduce_mean)
    return [op(x, axis) for op in ops for axis in (0, 1, None)]


def _attention(x):
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x


def _layer_norm(x):
    rows = tf.fill([_count(x)], 1.0)
    image = tf.reshape(x, [1, -1, 4, 1])
    y = tf.compat.v1.nn.fused_batch_norm(image, rows, rows * 0, data_format="NCHW")[0]
    return tf.reshape(y, tf.shape(x))


def _means_by_id(x, ids):
    distinct, at = tf.unique(ids)
    return distinct, tf.math.unsorted_segment_mean(x, at, tf.size(distinct))


def _scattered_back(x, w):
    at = tf.where(x[:, 0] > 0)
    y = tf.gather_nd(x, at) @ w
    return tf.scatter_nd(at, y, tf.shape(x, tf.int64)), tf.tensor_scatter_nd_update(x, at, y)


def _two_masks(x):
    """The same rows, by masks that are not known to be equal, and one row against many."""
    one = tf.boolean_mask(x, tf.range(_count(x)) < 1)
    y = tf.boolean_mask(tf.concat([x, x * 0], 0), tf.concat([x, x * 0], 0)[:, 0] > 0)
    return kept(x) + y, y * one, tf.stack([kept(x), y]), tf.concat([kept(x), y], 1)


def _declared(x):
    y = tf.boolean_mask(x, tf.range(_count(x)) < 1)
    return tf.ensure_shape(y, [1, 4]) * 2, tf.reshape(y, [4])


def _gather_past_the_end(x):
    table = np.concatenate([x[x[:, 0] > 0], np.zeros([9, 4], x.dtype)])
    return table[[0, 2, 6]]


def _on_a_crop(function, *inputs):
    """Of at least 3 by 3 pixels, from images whose other pixels are NaN."""

    def call(x, size, *rest):
        inside = (tf.range(7) < size[0])[:, None, None] & (tf.range(6) < size[1])[:, None]
        return function(tf.where(inside, x, np.nan)[:, : size[0], : size[1]], *rest)

    return Example(call, floats("n", 7, 6, 2, dtypes=_F32), ints(2, low=3, high=6), *inputs)


def _windows(x, w):
    border = [[0, 0], [2, 0], [1, 1], [0, 0]]
    convolved = [tf.nn.conv2d(x, w, *how) for how in ((2, "SAME"), (1, "VALID"), (1, border))]
    return [*convolved, tf.nn.max_pool(x, 3, 2, "SAME"), tf.nn.avg_pool(x, 2, 2, "VALID")]


def _resizes(x):
    ops = (tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor)
    placements = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    resized = [op(images=x, size=[2, 8], **how) for op in ops for how in placements]
    return [*resized, tf.image.resize(x, tf.shape(x)[1:3] * 2)]


CASES = {
    "windows": _on_a_crop(_windows, weight(3, 3, 2, 2, dtypes=_F32)),
    "resizes": _on_a_crop(_resizes),
    "dense": _on_rows(
        lambda x, w: tf.nn.gelu(tf.nn.bias_add(x @ w, w[0])), _ROWS, weight(4, 3, dtypes=_F32)
    ),
    "nothing": Example(lambda x: [y := kept(x, 9), tf.reduce_sum(y, 0), tf.transpose(y)], _ROWS),
    "everything": Example(lambda x: tf.exp(kept(x, -9)), _ROWS),
    "types": Example(
        lambda x, m: [x[m] > 0, tf.cast(x[m], tf.int64), tf.cast(x[m], tf.float16)],
        *(ints("n", 2), bools("n")),
    ),
    "reductions": _on_rows(_reductions),
    "integers": _on_rows(
        lambda x: [
            tf.reduce_sum(x, 0),
            tf.reduce_any(x > 3),
            tf.reduce_all(x[:, 0] > 0),
            99 // x[:, 0],
        ],
        ints("n", 2),
    ),
    "extremes": _with_a_row(
        lambda x: [tf.argmax(x), tf.argmin(tf.round(x)), tf.reduce_min(tf.cast(x, tf.int32), 0)]
    ),
    "scans": _on_rows(lambda x: [tf.cumsum(x), tf.cumsum(x, reverse=True), tf.nn.l2_loss(x)]),
    "attention": _with_a_row(_attention),
    "products": _on_rows(
        lambda x: [tf.matmul(x, x, True), tf.einsum("ia,ja->ij", x, x), tf.einsum("ia->a", x)]
    ),
    "layer_norm": _with_a_row(_layer_norm, tolerance=1e-4),
    "images": _on_rows(
        lambda x, w: tf.nn.max_pool(tf.nn.conv2d(x, w, 1, "SAME"), 2, 2, "VALID"),
        *(_IMAGES, weight(3, 3, 2, 2, dtypes=_F32)),
    ),
    "counts": Example(
        lambda x: [
            x / tf.cast(tf.size(y := kept(x)) + 1, x.dtype),
            tf.range(_count(y), 9),
            tf.ones_like(y),
        ],
        _ROWS,
    ),
    "offsets": Example(lambda x: [x + (n := _count(y := kept(x))) - 3, y + n - 1], ints("n")),
    "reshapes": _on_rows(
        lambda x: [
            tf.reshape(x, [-1]),
            tf.reshape(tf.transpose(x), [-1, 2]),
            tf.reshape(x, [4, -1]),
        ]
    ),
    "pairs": _on_rows(lambda x: [y := x[:, None] - x, tf.reshape(y, [-1, 4]), tf.where(y > 1)]),
    "concat": Example(lambda x: tf.concat([x, kept(x), x[:1], kept(-x), kept(x, 1)], 0), _ROWS),
    "splits": _on_rows(lambda x: [*tf.split(x, 2, 1), *tf.unstack(x, axis=1), x[:, ::-2]]),
    "slices": _on_rows(
        lambda x: [
            x[:2],
            x[1:],
            x[-2:],
            x[::-1],
            x[-2::-2, 1],
            x[: _count(x) // 2],
            tf.reverse(x, [0]),
        ]
    ),
    "ends": _with_a_row(lambda x: [x[0], x[-1], x[_count(x) // 2], x[tf.argmax(x[:, 1])]]),
    "run_time_slices": _on_rows(
        lambda x, i: [x[:i], x[i:, 1:], x[i::-1], x[:, :i]], _ROWS, ints(low=-3, high=3)
    ),
    "pads": _on_rows(
        lambda x: [
            tf.pad(y := x[:3], [[0, 3 - _count(y)], [0, 0]]),
            tf.pad(x, [[1, 2], [1, 0]], constant_values=5),
        ]
    ),
    "tiles": _on_rows(lambda x: [tf.tile(x, [2, 2]), tf.one_hot(tf.argmax(x, 1), 4)]),
    "gather": _on_rows(lambda x: tf.gather(x, [0, 2, 6]), expect=_gather_past_the_end),
    "twice": _on_rows(lambda x: kept(x[:, 1:])),
    "two_masks": Example(_two_masks, _ROWS),
    "declared": Example(_declared, _ROWS),
    "means_by_id": Example(_means_by_id, _ROWS, ints("n", low=0, high=3)),
    "scattered_back": Example(_scattered_back, _ROWS, weight(4, 4, dtypes=_F32)),
    "own_ops": Example(
        lambda x: [tftrt_ops.increment(kept(x)), tf.gather_nd(x, tftrt_ops.nonzero(x > 0)) * 2],
        _ROWS,
    ),
}
