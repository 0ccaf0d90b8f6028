"""Steps for random graphs, with ops that only the direct backend puts in engines.

Each takes a `State` and an `Outer` of `random_graphs`, and gives a new `x` of whole numbers.
"""

import numpy as np
import tensorflow as tf


def _rows(s):
    return tf.shape(s.x)[0]


def _ids(s):
    return tf.cast(tf.clip_by_value(s.ids, 0, 99), tf.int32)


def _positive(s):
    return tf.boolean_mask(s.x, s.x[:, 0] > 0)


def _first(rows, s):
    """As many rows as the state has, filled up with the state's own."""
    return tf.concat([rows, s.x], 0)[: _rows(s)]


def _scattered_back(s, o):
    at = tf.where(s.x[:, 1] < 1)
    return tf.tensor_scatter_nd_update(s.x, at, tf.gather_nd(s.x, at) @ o.weights)


def _by_distinct_id(s, o):
    distinct, at = tf.unique(_ids(s))
    return tf.gather(tf.math.unsorted_segment_sum(s.x, at, tf.size(distinct)), at)


def _best(s, o):
    found = tf.math.top_k(s.x, tf.cast(tf.clip_by_value(s.k, 0, 3), tf.int32))
    return s.x - tf.reduce_sum(found.values, 1, keepdims=True)


def _experts(s, o):
    choice = _ids(s) % 2
    first, second = tf.dynamic_partition(s.x, choice, 2)
    places = tf.dynamic_partition(tf.range(_rows(s)), choice, 2)
    return tf.dynamic_stitch(places, [first @ o.weights, 1 - second])


def _triangle(s, o):
    pairs = s.x[:, :, None] - s.x[:, None, :]
    ones = tf.ones_like(pairs)
    below = tf.boolean_mask(pairs, ones - tf.linalg.band_part(ones, 0, -1))
    return tf.reshape(below, [_rows(s), 6])[:, 1:5]


def _sorted_segments(name):
    reduce = getattr(tf.math, f"segment_{name}")
    return lambda s, o: _first(reduce(s.x, tf.cumsum(_ids(s) % 2, exclusive=True)), s)


def _adjacency(s):
    rows = tf.shape(s.x, tf.int64)[0]
    return tf.SparseTensor(tf.stack([tf.range(rows), s.ids], 1), s.x[:, 0], [rows, rows])


def _running_sums(s, o):
    return tf.scan(lambda total, row: tf.clip_by_value(total + row, -4.0, 4.0), s.x)


def _boxes(s):
    """No two have an overlap near the threshold, and many scores are equal."""
    corners = tf.abs(s.x[:, :2])
    return tf.concat([corners, corners + 2], 1)


def _suppressed(s, o):
    kept = tf.image.non_max_suppression(_boxes(s), s.x[:, 2], 4, 0.25, -2.5)
    return _first(tf.gather(s.x, kept) + 1, s)


def _cropped(s, o):
    """The corners of each image, in reverse."""
    images = tf.reshape(s.x, [-1, 2, 2, 1])
    boxes = tf.tile([[1.0, 1.0, 0.0, 0.0]], [_rows(s), 1])
    return tf.reshape(tf.image.crop_and_resize(images, boxes, _ids(s), [2, 2]), [-1, 4])


NEW_X = {
    "masked": lambda s, o: _first(_positive(s) @ o.weights, s),
    "masked_sum": lambda s, o: s.x - tf.reduce_sum(_positive(s) * 2, 0),
    "masked_count": lambda s, o: s.x + tf.cast(tf.shape(_positive(s))[0], tf.float32),
    "masked_pairs": lambda s, o: s.x - tf.reduce_sum(tf.matmul(*[_positive(s)] * 2, True), 0),
    "masked_elements": lambda s, o: tf.reshape(
        tf.concat([s.x[s.x > 0], -s.x[s.x <= 0]], 0), tf.shape(s.x)
    ),
    "constant_mask": lambda s, o: tf.tile(
        tf.boolean_mask(s.x, np.bool_([1, 0, 0, 1]), axis=1), [1, 2]
    ),
    "triangle": _triangle,
    "scattered_back": _scattered_back,
    "by_distinct_id": _by_distinct_id,
    "best": _best,
    "rotated": lambda s, o: tf.concat([s.x[s.k :], s.x[: s.k]], 0),
    "repeated": lambda s, o: _first(tf.repeat(s.x, _ids(s) % 3, axis=0), s),
    "experts": _experts,
    **{f"sorted_{name}": _sorted_segments(name) for name in ("sum", "max")},
    "sparse_segments": lambda s, o: _first(
        tf.sparse.segment_sum(s.x, s.ids, tf.range(_rows(s)) // 2), s
    ),
    "sparse_product": lambda s, o: tf.sparse.sparse_dense_matmul(_adjacency(s), o.start.x),
    "running_sums": _running_sums,
    "static_branch": lambda s, o: tf.cond(tf.shape(s.x)[1] > 2, lambda: -s.x, lambda: s.x),
    "suppressed": _suppressed,
    "cropped": _cropped,
}
