"""The detection kernels against TensorFlow's ops, bit for bit."""

import numpy as np
import pytest
import tensorflow as tf
from support import detection_problems as problems
from support import memory
from support.kernel_calls import describe, run


def by_list(op, inputs, attrs, **more):
    dtype = np.float16 if attrs.get("round_to_half") else np.float32
    boxes, scores, [limit], [overlap], [least], _ = inputs
    lists = [
        op(
            boxes=dtype(b),
            scores=dtype(s),
            max_output_size=limit,
            iou_threshold=dtype(overlap),
            score_threshold=dtype(least),
            pad_to_max_output_size=True,
            **{name: dtype(value) for name, value in more.items()},
        )
        for b, s in zip(boxes, scores, strict=True)
    ]
    return [np.stack(output) for output in zip(*lists, strict=True)]


def plain(inputs, attrs):
    indices, counts = by_list(tf.raw_ops.NonMaxSuppressionV4, inputs, attrs)
    return [indices, None, counts]


def soft(inputs, attrs):
    return by_list(tf.raw_ops.NonMaxSuppressionV5, inputs, attrs, soft_nms_sigma=inputs[5][0])


_SCALARS = [tf.TensorSpec([], t) for t in (tf.int32, tf.float32, tf.float32, bool, bool, tf.int32)]


@tf.function(input_signature=[tf.TensorSpec([None, None, 4]), tf.TensorSpec([None] * 2), *_SCALARS])
def _padded(boxes, scores, limit, overlap, least, *options):
    return tf.image.non_max_suppression_padded(
        boxes, scores, limit, overlap, least, True, None, *options
    )


def tiled(inputs, attrs):
    options = [attrs[name] for name in ("sorted_input", "canonical", "tile_size")]
    indices, counts = _padded(*inputs[:2], *(x[0] for x in inputs[2:5]), *options)
    return [indices, None, counts]


def combined(inputs, attrs):
    return tf.image.combined_non_max_suppression(
        *inputs[:2], *(x[0] for x in inputs[2:]), clip_boxes=attrs.get("clip_boxes", True)
    )


def crops(inputs, attrs):
    return [tf.image.crop_and_resize(*inputs[:3], inputs[3].shape, **attrs)]


@pytest.mark.parametrize("stock", [plain, soft, tiled, combined, crops])
def test_the_cpu_kernel_answers_as_tensorflow_does(stock):
    kind = getattr(problems, stock.__name__)
    for inputs, attrs in kind(np.random.default_rng(0)):
        with tf.device("CPU:0"):
            expected = stock(inputs, attrs)
        actual = run(memory.HostBuffer, problems.OPS[kind], inputs, attrs)
        for read, wanted in zip(actual, expected, strict=True):
            if wanted is not None:
                label = f"{describe(inputs[:2])} {inputs[2:] if stock != crops else ''} {attrs}"
                # Each libm rounds exp in its own way.
                tolerance = 1e-6 if stock is soft and read().dtype == np.float32 else 0
                np.testing.assert_allclose(read(), wanted, tolerance, err_msg=label)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("device", ["CPU", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_a_crop_that_ends_on_the_edge_rounds_as_on_that_device(device, method):
    rng = np.random.default_rng(0)
    boxes = np.float32(np.clip(rng.uniform([0, 0, 0.5, 0.5], [0.5, 0.5, 2, 2], [500, 4]), 0, 1))
    inputs = [rng.random([2, 38, 50, 4], np.float32), boxes, rng.integers(0, 2, 500, np.int32)]
    inputs.append(np.zeros([7, 14], np.int32))
    attrs = {"method": method, "extrapolation_value": -9.0}
    with tf.device(f"{device}:0"):
        [expected] = crops(inputs, attrs)
    assert np.any(expected == -9)
    buffer = memory.DeviceBuffer if device == "GPU" else memory.HostBuffer
    [read] = run(buffer, "TftrtCropAndResize", inputs, attrs)
    np.testing.assert_allclose(read(), expected, atol=1e-6)
