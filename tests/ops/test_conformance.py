"""The public functions against the conformance cases and NumPy, on the default device."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support import cases, problems, reference

import tftrt_ops

INVALID = (ValueError, TypeError, tf.errors.InvalidArgumentError)


@pytest.fixture(params=["CPU", pytest.param("GPU", marks=pytest.mark.gpu)])
def device(request):
    with tf.device(request.param):
        yield request.param


def traced(op, inputs, attrs, **options):
    """Runs in a graph that knows only the rank of the first input."""
    specs = [
        tf.TensorSpec([None] * x.ndim if i == 0 else x.shape, x.dtype) for i, x in enumerate(inputs)
    ]
    function = getattr(tftrt_ops, op)
    return tf.function(lambda *x: function(*x, **attrs), specs, autograph=False, **options)(*inputs)


@pytest.mark.skipif(not cases.FOLDER, reason="TFTRT_OPS_CASES is not set")
@pytest.mark.parametrize("case", cases.load(), ids=lambda case: case["name"])
def test_case(device, case):
    inputs, op = cases.inputs_of(case), case["op"]
    for call in (
        lambda: getattr(tftrt_ops, op)(**inputs, **case["attrs"]),
        lambda: traced(op, list(inputs.values()), case["attrs"]),
    ):
        if case.get("error"):
            with pytest.raises(INVALID, match=problems.OPS[op]):
                call()
        else:
            cases.check(case, call())


def check(op, inputs, attrs, actual):
    expected = getattr(reference, op)(*inputs, **attrs)
    pairs = zip(
        tf.nest.flatten(actual),
        expected if isinstance(expected, tuple) else [expected],
        strict=True,
    )
    for got, wanted in pairs:
        problems.assert_same(got, wanted, attrs, f"{op} {attrs}")


def counting(op, attrs):
    return {**attrs, "return_count": True} if op in ("nonzero", "unique") else attrs


@pytest.mark.parametrize("op", problems.OPS)
def test_matches_numpy(device, op):
    for i, (inputs, attrs) in enumerate(problems.of(op, seed=3)):
        actual = getattr(tftrt_ops, op)(*inputs, **counting(op, attrs))
        check(op, inputs, attrs, actual)
        if i % 9 == 0:
            check(op, inputs, attrs, traced(op, inputs, counting(op, attrs)))
    assert device in tf.nest.flatten(actual)[0].device


def test_threads_share_a_large_scatter(device):
    for inputs, attrs in problems.of("many_updates"):
        check("scatter_elements", inputs, attrs, tftrt_ops.scatter_elements(*inputs, **attrs))


@pytest.mark.skipif(
    not tftrt_ops.build_info()["tftrt"], reason="the XLA adapter is for TensorFlow 2.17"
)
@pytest.mark.parametrize("op", problems.OPS)
def test_matches_numpy_under_xla(device, op):
    bounded = op in ("nonzero", "unique", "dynamic_strided_slice")
    static = [p for p in problems.of(op, seed=4) if "size" in p[1] or not bounded]
    for inputs, attrs in static[:: len(static) // 5]:
        check(op, inputs, attrs, traced(op, inputs, counting(op, attrs), jit_compile=True))


@pytest.mark.parametrize("op", ["nonzero", "unique"])
def test_int64_outputs_in_a_graph(device, op):
    x = np.array([[0, 5, 5], [7, 0, 5]], np.float32)
    for attrs in ({}, {"size": 5}):
        actual = traced(op, [x], {**counting(op, attrs), "out_type": tf.int64})
        check(op, [x], attrs, actual)
        assert all(t.dtype == tf.int64 for t in actual[op == "unique" :])


def test_faults_that_other_products_shipped(device):
    """Each loop covers the whole kind of a reported fault."""
    rng = np.random.default_rng(0)
    # More updates than rows, indices shorter off the axis, and no reduction acting as overwrite.
    for reduction, axis in itertools.product(problems.REDUCTIONS, range(3)):
        updates = [11 if d == axis else n - 1 for d, n in enumerate([3, 4, 5])]
        inputs, attrs = problems.scatter(rng, [3, 4, 5], updates, axis, reduction, np.float32)
        check("scatter_elements", inputs, attrs, tftrt_ops.scatter_elements(*inputs, **attrs))
    # The last window under ceil_mode, and its divisor.
    for n, k, s, pad, exclusive in itertools.product(
        range(4, 9), (2, 3, 5), (2, 3), (0, 1), (False, True)
    ):
        x = rng.standard_normal((1, 2, 1, n + k), np.float32)
        attrs = {"ksize": [1, k], "strides": [1, s], "paddings": [0, pad], "exclusive": exclusive}
        attrs.update(pooling_type="avg", ceil_mode=True)
        check("pool2d", [x], attrs, tftrt_ops.pool2d(x, **attrs))
    # Adaptive windows that overlap, and more outputs than inputs.
    for n, m in itertools.product((1, 2, 8, 11), (1, 3, 7, 13)):
        x, attrs = (
            rng.standard_normal((1, 3, n, 5), np.float32),
            {"ksize": m, "adaptive": True, "pooling_type": "avg"},
        )
        check("pool2d", [x], attrs, tftrt_ops.pool2d(x, **attrs))
    # Every way for a bound to pass either end, measured against its own axis.
    x, ends = (
        np.arange(30).reshape(2, 3, 5),
        [-(2**63), -(2**63) + 1, -6, -5, -1, 0, 4, 5, 9, 2**63 - 1],
    )
    for begin, end, stride in itertools.product(ends, ends, (-2, -1, 1, 3)):
        actual = tftrt_ops.dynamic_strided_slice(x, [begin], [end], [stride], axes=[2])
        np.testing.assert_array_equal(actual, x[..., begin:end:stride])
    # Ranks above one.
    for rank in range(1, 6):
        x = rng.integers(0, 3, [3] * rank, np.int32)
        check("unique", [x], {"sorted": True}, tftrt_ops.unique(x, True, return_count=True))
        check("nonzero", [x > 0], {}, tftrt_ops.nonzero(x > 0, return_count=True))
