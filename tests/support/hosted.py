"""Stock ops whose kernels ask different things of their host."""

import contextlib

import numpy as np
import tensorflow as tf

import tftrt_ops
from support import models
from support.lowering import EVERYTHING, cases_of
from tftrt_ops.compiler.emitting.examples import Example, floats
from tftrt_ops.compiler.planning.plan import plan


@contextlib.contextmanager
def hosting(rules, **options):
    """`rules` has each op's shape rule, or None."""
    try:
        for op, rule in rules.items():
            tftrt_ops.host_op(op, rule, **options)
        yield
    finally:
        for op in rules:
            tftrt_ops.unregister_plugin(op)


def dilate(x, stride=2):
    element = np.linspace(-1, 1, 18).reshape(3, 3, 2).astype(x.dtype.as_numpy_dtype)
    return tf.nn.dilation2d(x, element, [1, stride, stride, 1], "SAME", "NHWC", [1] * 4)


def dilated_shape(x, element, *, strides):
    return x[0], (x[1] + strides[1] - 1) // strides[1], (x[2] + strides[2] - 1) // strides[2], x[3]


def dilation_plugin():
    """The bytes that conversion gives TensorRT for `dilate`, on images of any size."""
    case = next(cases_of(Example(dilate, floats("n", "h", "w", 2))))
    with hosting({"Dilation2D": dilated_shape}):
        [group] = plan(case.flat, EVERYTHING).groups
    [node] = [node for node in group.model.graph.node if node.name in group.plugins]
    return next(attribute.s for attribute in node.attribute if attribute.name == "data")


def warp(x, size, fill=0.5):
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=x,
        transforms=[[1, 0.25, 0, 0, 1, -1.5, 0, 0]],
        output_shape=size,
        fill_value=fill,
        interpolation="BILINEAR",
    )


def crop(x):
    return tf.image.crop_and_resize(x, [[0, 0.25, 0.75, 1], [0.5, 0, 0.25, 0.5]], [0, 0], [3, 2])


def _variety(x):
    y = x * 2 + 1
    rows, counts = tf.reshape(y, [-1, 4, 4]), tf.cast(x[:, 0, :, 0] * 8, tf.int32)
    pooled = tf.nn.max_pool_with_argmax(y, 2, 2, "VALID").output
    return {
        "in_place": tf.math.lgamma(y) + y,  # It would overwrite an input that it owned.
        "half": tf.cast(dilate(tf.cast(x, tf.float16)), tf.float32),
        "unused_output": pooled - 1,
        "int64_constant": tf.linalg.band_part(rows, tf.constant(1, tf.int64), 0) * 3,
        "sizes_on_host": warp(y, tf.shape(x)[1:3]) + 1,
        "asynchronous": crop(y) + 1,
        "all_on_host": tf.math.floormod(counts, 3) + 1,
        "list_of_inputs": tf.add_n([x, y, x * y]),
    }


VARIETY = {
    "Lgamma": None,
    "Dilation2D": dilated_shape,
    "MaxPoolWithArgmax": lambda x: [(x[0], x[1] // 2, x[2] // 2, x[3])] * 2,
    "MatrixBandPart": None,
    "ImageProjectiveTransformV3": lambda images, *others: images,
    "CropAndResize": None,
    "FloorMod": None,
    "AddN": lambda first, *others: first,
}


def save_variety(path):
    return models.save(path, _variety, x=[None, None, 8, 2])


def images(batch, height):
    """Multiples of 1/64, which float16 holds exactly."""
    values = np.random.default_rng([batch, height]).integers(0, 64, (batch, height, 8, 2))
    return {"x": (values / 64).astype(np.float32)}
