"""Offsets past 2^31 elements."""

import pytest
import tensorflow as tf

import tftrt_ops

pytestmark = pytest.mark.gpu

ROWS, COLUMNS = 2**15 + 1, 2**16
SIZE = ROWS * COLUMNS


def test_every_op_reaches_the_last_element():
    # Built from blocks, because TensorFlow's own kernels are not all safe at this size.
    zeros = tf.concat([tf.zeros([ROWS // 3, COLUMNS], tf.float16)] * 3, 0)
    x = tftrt_ops.scatter_elements(zeros, [[-1, 0]], [[3.0, 5.0]], reduction="none")
    del zeros
    flat = tf.reshape(x, [-1])
    last_row = SIZE - COLUMNS
    assert last_row >= 2**31

    assert tftrt_ops.nonzero(x, size=3).numpy().tolist() == [[0, 1], [ROWS - 1, 0], [0, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"out_type=tf\.int64"):
        tftrt_ops.nonzero(flat, size=2)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float16), tf.TensorSpec([1], tf.int64)])
    def in_a_graph(flat, at):  # Its indices are narrowed for TensorRT's sake, and must not suffer.
        found = tftrt_ops.nonzero(flat, size=2, out_type=tf.int64)
        return found, tftrt_ops.dynamic_strided_slice(tftrt_ops.increment(flat), at, at + 2)

    found, tail = in_a_graph(flat, [last_row])
    assert found.numpy().tolist() == [[1], [last_row]]
    assert tail.numpy().tolist() == [4, 1]

    pooled = tftrt_ops.pool2d(tf.reshape(x, [1, 1, ROWS, COLUMNS]), [1, 64])
    assert pooled[0, 0, -1, :2].numpy().tolist() == [3, 0]
    bumped = tftrt_ops.scatter_elements(flat, tf.constant([last_row], tf.int64), [2.0], 0, "max")
    assert tftrt_ops.dynamic_strided_slice(
        bumped, [last_row], [SIZE], size=[2]
    ).numpy().tolist() == [3, 0]
