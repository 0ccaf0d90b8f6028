"""The kernels against NumPy, with no TensorFlow. These are the tests to run under a sanitizer."""

import itertools

import numpy as np
import pytest
from support import problems, reference
from support.kernel_calls import UNALIGNED, describe, run, some

from tftrt_ops.kernels import Kernel


def check(buffer, op, inputs, attrs, **options):
    expected = getattr(reference, op)(*inputs, **attrs)
    outputs = run(buffer, op, inputs, attrs, **options)
    label = f"{op} {describe(inputs)} {attrs}"
    if op == "dynamic_strided_slice" and "size" not in attrs:
        expected = (expected, [expected.shape[axis] for axis in attrs["axes"]])
    for read, wanted in zip(
        outputs, expected if isinstance(expected, tuple) else [expected], strict=False
    ):
        problems.assert_same(read(np.shape(wanted)), wanted, attrs, label)


@UNALIGNED
@pytest.mark.parametrize("op", problems.OPS)
def test_matches_numpy(buffer, op, unaligned):
    for i, (inputs, attrs) in enumerate(some(problems.of(op, seed=unaligned))):
        if op in ("nonzero", "unique", "dynamic_strided_slice") and i % 5 == 0:
            wide = run(buffer, op, inputs, {**attrs, "out_type": "int64"}, unaligned)
            narrow = run(buffer, op, inputs, attrs, unaligned)
            assert wide[-1]().dtype == np.int64
            np.testing.assert_array_equal(wide[-1](), narrow[-1]())
            if "size" in attrs:
                for a, b in zip(wide, narrow, strict=True):
                    np.testing.assert_array_equal(a().astype(float), b().astype(float))
        check(buffer, op, inputs, attrs, unaligned=unaligned)


def test_scatter_of_many_updates(buffer):
    for inputs, attrs in some(problems.of("many_updates")):
        check(buffer, "scatter_elements", inputs, attrs)


def test_deterministic_scatter_adds_in_row_major_order(buffer):
    rng = np.random.default_rng(0)
    data = rng.standard_normal([5, 3], np.float32)
    indices, updates = rng.integers(0, 5, [9000, 3]), rng.standard_normal([9000, 3], np.float32)
    expected = data.copy()
    np.add.at(expected, (indices, np.arange(3)), updates)
    inputs = [data, indices, updates]
    (read,) = run(buffer, "scatter_elements", inputs, {"reduction": "add"}, deterministic=True)
    np.testing.assert_array_equal(read(), expected)
    for inputs, attrs in itertools.islice(some(problems.of("scatter_elements")), 0, None, 4):
        check(buffer, "scatter_elements", inputs, attrs, deterministic=True)


def test_wild_indices_raise_on_cpu_and_are_skipped_on_gpu(buffer):
    rng = np.random.default_rng(0)
    chosen = itertools.islice(problems.of("scatter_elements"), 0, None, 3)
    for (data, indices, updates), attrs in some(
        itertools.chain(chosen, [next(problems.of("many_updates"))])
    ):
        if updates.size == 0:
            continue
        n, limits = data.shape[attrs["axis"]], np.iinfo(indices.dtype)
        wild = rng.choice([n, -n - 1, limits.max, limits.min, limits.max // 2 + 1], indices.shape)
        indices = np.where(rng.random(indices.shape) < 0.3, wild, indices).astype(indices.dtype)
        indices.flat[0] = n
        with pytest.raises(ValueError, match=rf"indices has {n} at flat position 0"):
            run(
                buffer,
                "scatter_elements",
                [data, indices, updates],
                {**attrs, "validate_indices": buffer.on_gpu},
            )
        if buffer.on_gpu:
            check(buffer, "scatter_elements", [data, indices, updates], attrs)


def test_zero_stride_raises_on_cpu_and_is_flagged_on_gpu(buffer):
    inputs = [np.arange(6, dtype=np.float32), *(np.array([v], np.int32) for v in (0, 6, 0))]
    if buffer.on_gpu:
        assert run(buffer, "dynamic_strided_slice", inputs, {"axes": [0]})[1]().tolist() == [-1]
    else:
        with pytest.raises(ValueError, match=r"strides\[0\] is 0"):
            run(buffer, "dynamic_strided_slice", inputs, {"axes": [0]})


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_of_any_number_of_channels(buffer, kind):
    """A vector may be wider than a pixel, or a row. One NaN must reach its own windows alone."""
    rng = np.random.default_rng(0)
    cases = itertools.product(range(1, 41), (2, 3, 13), (2, 3))
    for i, (channels, width, side) in enumerate(some(cases)):
        x = rng.standard_normal([2, 5, width, channels]).astype(problems.FLOATS[i // 5 % 4])
        x.flat[rng.integers(x.size)] = [np.nan, np.inf, -np.inf][i % 5 % 3]
        attrs = {"ksize": [side] * 2, "strides": [1 + i // 7 % 2] * 2, "paddings": [side - 2] * 2}
        check(buffer, "pool2d", [x], {**attrs, "pooling_type": kind, "data_format": "NHWC"})


def test_pooling_gradient_is_the_adjoint(buffer):
    rng = np.random.default_rng(0)
    for (x,), attrs in itertools.islice(some(problems.of("pool2d")), 0, 120, 3):
        x = rng.standard_normal(x.shape)
        y = reference.pool2d(x, **attrs)
        dy = rng.standard_normal(y.shape)
        (dx,) = run(buffer, "TftrtPool2DGrad", [x, dy], attrs)
        assert np.vdot(dx(), x) == pytest.approx(np.vdot(dy, y), abs=1e-8), attrs


def test_every_half_survives_and_rounds_like_numpy(buffer):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for inc in (0.0, 6e-8, 0.333, 65504.0):
        with np.errstate(all="ignore"):
            check(buffer, "increment", [halves], {"inc": inc})


@UNALIGNED
def test_gather(buffer, unaligned):
    rng = np.random.default_rng(0)
    for dtype, axis, shape in itertools.product(problems.FLOATS, range(-1, 2), [(), (0,), (70, 3)]):
        x = problems.numbers(rng, [5, 9, 8], dtype)
        indices = np.asarray(rng.integers(0, 5, shape))
        (read,) = run(buffer, "TftrtGather", [x, indices], {"axis": axis}, unaligned)
        problems.assert_same(read(), x.take(indices, axis))
    wild = [np.ones([3, 4], np.float32), np.array([1, -1, 2**40])]
    if buffer.on_gpu:
        assert run(buffer, "TftrtGather", wild, {})[0]().sum(1).tolist() == [4, 0, 0]
    else:
        with pytest.raises(ValueError, match="indices has -1"):
            run(buffer, "TftrtGather", wild, {})


def test_cast_saturates(buffer):
    for x, expected in [
        (np.array([2**40, -(2**40), 2**32 + 5, -7]), [2**31 - 1, -(2**31), 2**31 - 1, -7]),
        (np.array([np.nan, np.inf, -3e9, -2.9], np.float32), [0, 2**31 - 1, -(2**31), -2]),
        (np.array([True, False]), [1, 0]),
    ]:
        assert run(buffer, "TftrtCast", [x], {"DstT": "int32"})[0]().tolist() == expected


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("TftrtNonzero", ["bool"], {}),
        ("TftrtUnique", ["int32"], {}),
        ("TftrtUnique", ["float32"], {"sorted": True}),
        ("TftrtScatterElements", ["float16", "int32", "float16"], {"reduction": "mean"}),
    ],
)
def test_workspace_grows_with_the_input_and_no_faster(op, inputs, attrs):
    sizes = sorted({int(1.3**i) for i in range(75)})
    needed = [Kernel(op, [(t, (n,)) for t in inputs], attrs, True).workspace_bytes for n in sizes]
    assert needed == sorted(needed)
    assert all(space <= 36 * n + 2**18 for n, space in zip(sizes, needed, strict=True))
