"""Every gradient against central differences in float64, eagerly and in a graph."""

import numpy as np
import pytest
import tensorflow as tf
from support import problems

import tftrt_ops

STEP = 1e-6


def distinct(*shapes):
    """Arrays in which no two values are close, so that a small step changes no maximum."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    values = (np.random.default_rng(0).permutation(sum(sizes)) + 0.25) * 4 / sum(sizes) - 2
    parts = np.split(values, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def gradients(function, floats, integers, weights):
    with tf.GradientTape() as tape:
        tape.watch(floats)
        y = function(*floats, *integers)
    return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(y, floats, weights)]


def differences(function, floats, integers, weights):
    def moved(i, place, step):
        arguments = [x.copy() for x in floats]
        arguments[i][place] += step
        return np.sum(function(*arguments, *integers).numpy() * weights)

    return [
        np.reshape(
            [(moved(i, p, STEP) - moved(i, p, -STEP)) / (2 * STEP) for p in np.ndindex(x.shape)],
            x.shape,
        )
        for i, x in enumerate(floats)
    ]


def check(function, floats, integers=()):
    """In the graph, the integers are int64 run-time inputs and the floats' sizes are unknown."""
    integers = [np.asarray(x, np.int64) for x in integers]
    weights = np.random.default_rng(1).normal(size=function(*floats, *integers).shape)
    expected = differences(function, floats, integers, weights)

    def backward(floats, integers, weights):
        return gradients(function, floats, integers, weights)

    specs = [
        [tf.TensorSpec([None] * x.ndim, tf.float64) for x in floats],
        [tf.TensorSpec(x.shape, tf.int64) for x in integers],
        tf.TensorSpec([None] * weights.ndim, tf.float64),
    ]
    arguments = tf.nest.map_structure(tf.constant, (list(floats), integers, weights))
    for run in (backward, tf.function(backward, specs, autograph=False)):
        for actual, wanted in zip(run(*arguments), expected, strict=True):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-7)


def scatter(reduction, axis=0):
    return lambda data, updates, i: tftrt_ops.scatter_elements(data, i, updates, axis, reduction)


def test_increment():
    check(lambda x: tftrt_ops.increment(x * x, 0.1), distinct([2, 3]))


@pytest.mark.parametrize("reduction", problems.REDUCTIONS)
@pytest.mark.parametrize(
    ("data", "updates", "axis", "indices"),
    [
        ([4], [6], 0, [1, -3, 3, 1, -1, 0]),
        ([3, 2], [4, 2], -2, [[2], [0], [-1], [2]]),
        ([3, 4, 2], [2, 3, 1], -2, [[[0], [-4], [3]], [[1], [2], [1]]]),
        ([2, 3], [2, 2], 1, [[-1]]),
    ],
    ids=["duplicates", "one index a row", "shorter off the axis", "one index for all"],
)
def test_scatter(reduction, data, updates, axis, indices):
    check(scatter(reduction, axis), distinct(data, updates), [indices])


def test_product_with_zeros():
    """The targets have no zero, a zero in data, one zero update, two, and one of each."""
    data = np.array([2.0, 0, 3, 5, 0])
    updates = np.array([3.0, 7, 2, 4, 0, 6, 0, 0, 0, 9])
    check(scatter("mul"), [data, updates], [np.repeat(range(5), 2)])


@pytest.mark.parametrize("reduction", ["min", "max"])
def test_ties_share_equally(reduction):
    floats = [tf.ones([2], tf.float64), tf.ones([3], tf.float64)]
    by_data, by_updates = gradients(scatter(reduction), floats, [[0, 0, 0]], None)
    assert by_data.numpy().tolist() == [0.25, 1]
    assert by_updates.numpy().tolist() == [0.25] * 3


@pytest.mark.parametrize("reduction", problems.REDUCTIONS)
def test_scatter_of_nothing_passes_the_gradient_on(reduction):
    floats = [tf.ones([2, 3]), tf.ones([0, 3])]
    by_data, by_updates = gradients(scatter(reduction), floats, [np.zeros([0, 3], int)], None)
    np.testing.assert_array_equal(by_data, np.ones([2, 3]))
    assert by_updates.shape == (0, 3)


@pytest.mark.parametrize("pooling_type", ["max", "avg"])
@pytest.mark.parametrize(
    "attrs",
    [
        {"ksize": 3, "strides": 2, "paddings": 1},
        {"ksize": [2, 3], "paddings": [1, 0, 0, 2], "ceil_mode": True, "exclusive": False},
        {"ksize": 3, "strides": 1, "padding_algorithm": "SAME", "data_format": "NHWC"},
        {"ksize": [3, 7], "adaptive": True},
        {"global_pooling": True, "data_format": "NHWC"},
    ],
    ids=["overlapping", "ceil", "same", "adaptive", "global"],
)
def test_pool2d(pooling_type, attrs):
    check(lambda x: tftrt_ops.pool2d(x, pooling_type=pooling_type, **attrs), distinct([1, 2, 4, 5]))


@pytest.mark.parametrize("size", [None, [1, 2], [6, 4]], ids=["exact", "cut", "padded"])
@pytest.mark.parametrize(
    "bounds",
    [
        ([1, 0], [4, 2], [2, 1]),
        ([-1, 2**63 - 1], [-(2**63), 0], [-1, -1]),
        ([3, 0], [1, 3], [1, 1]),
    ],
    ids=["forward", "backward", "empty"],
)
def test_slice(bounds, size):
    def sliced(x, *bounds):
        return tftrt_ops.dynamic_strided_slice(x, *bounds, axes=[-1, 0], size=size, fill_value=3)

    check(sliced, distinct([3, 2, 5]), bounds)


def test_slice_with_constant_bounds():
    check(lambda x: tftrt_ops.dynamic_strided_slice(x, [0, 3], [2, 0], [1, -2]), distinct([3, 4]))


@pytest.mark.parametrize("size", [None, 4, 9], ids=["exact", "cut", "padded"])
@pytest.mark.parametrize("order", [False, True], ids=["first", "sorted"])
def test_unique_values(order, size):
    def values(x):  # Repeats are made inside, so that a step moves them together.
        repeated = tf.concat([x, x[:1]], 0)
        return tftrt_ops.unique(repeated, order, size, out_type=tf.int64)[0]

    check(values, distinct([2, 3]))


def test_the_first_of_equal_values_takes_the_gradient():
    x, weights = tf.constant([5.0, 7, 5, 7, 9]), tf.constant([1.0, 2, 3])
    [actual] = gradients(lambda x: tftrt_ops.unique(x)[0], [x], [], weights)
    assert actual.numpy().tolist() == [1, 2, 0, 0, 3]


def test_indices_pass_no_gradient_but_what_they_gather_does():
    check(lambda x: tf.gather_nd(x, tftrt_ops.nonzero(tf.nn.relu(x))), distinct([2, 3]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tftrt_ops.increment(x),
        lambda x: tftrt_ops.scatter_elements(x, [[[[2, 0, 2]]]], x * x, -1, "max"),
        lambda x: tftrt_ops.pool2d(x, 2, 1),
        lambda x: tftrt_ops.dynamic_strided_slice(x, [1], [3], axes=[3]),
        lambda x: tftrt_ops.dynamic_strided_slice(x, [1], [tf.size(x)], axes=[3]),
        lambda x: tftrt_ops.unique(x)[0],
    ],
    ids=["increment", "scatter", "pool2d", "slice", "trimmed slice", "unique"],
)
def test_a_gather_after_the_op_sends_back_a_sparse_gradient(function):
    check(lambda x: tf.gather(function(x), [1, 1, 0]), distinct([2, 1, 2, 3]))


def test_a_tape_outside_the_function():
    @tf.function(autograph=False)
    def forward(x, indices, end):
        y = tftrt_ops.scatter_elements(x, indices, x * x, reduction="add")
        return tftrt_ops.unique(tftrt_ops.dynamic_strided_slice(y, [0], end), out_type=tf.int64)[0]

    check(forward, distinct([4]), [[3, 0, 0, -3], [3]])


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32], ids=lambda t: t.name)
def test_gradients_keep_a_narrow_type(dtype):
    def chain(x):
        y = tftrt_ops.scatter_elements(x, [[[[1, 1]]]], x, 3, "mean")
        y = tftrt_ops.dynamic_strided_slice(tftrt_ops.pool2d(y, 1), [1], [2], axes=[3])
        return tftrt_ops.unique(tftrt_ops.increment(y))[0]

    x, weights = tf.constant([[[[1.0, 4.0]]]], dtype), tf.constant([3.0], dtype)
    [actual] = gradients(chain, [x], [], weights)
    assert actual.dtype == dtype
    np.testing.assert_allclose(tf.cast(actual, tf.float32), [[[[1, 2]]]], rtol=1e-2)
