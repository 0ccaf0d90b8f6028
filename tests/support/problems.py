"""Seeded problems for each op, shared by the kernel, op and engine tests.

Each generator yields `(inputs, attrs)`. Sizes straddle the kernels' block and path boundaries.
"""

import itertools

import numpy as np
from ml_dtypes import bfloat16

FLOATS = [np.float32, np.float16, bfloat16, np.float64]
NUMBERS = [*FLOATS, np.int32, np.int64]
REDUCTIONS = ["none", "add", "mul", "min", "max", "mean"]
BOUNDARIES = [0, 1, 2, 31, 33, 255, 256, 257, 1023, 1025, 8191, 8192, 8193, 16384, 16385, 70001]
INT64 = np.iinfo(np.int64)


def numbers(rng, shape, dtype, special=False):
    """Multiples of 1/4, so that sums are exact in any order."""
    x = rng.integers(-12, 13, shape)
    if np.dtype(dtype).kind in "ib":
        return np.asarray(x > 4 if np.dtype(dtype).kind == "b" else x).astype(dtype)
    x = x / 4
    if special:
        odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], shape)
        x = np.where(rng.random(shape) < 0.03, odd, x)
    return np.asarray(x).astype(dtype)


def increment(rng):
    for dtype, size in itertools.product(NUMBERS, BOUNDARIES):
        inc = -3 if np.dtype(dtype).kind == "i" else 0.1
        yield [numbers(rng, [size], dtype, special=True)], {"inc": inc}


def scatter(rng, data, updates, axis, reduction, dtype, indices=None, rows=None):
    n = data[axis]
    index = rng.integers(-(rows or n), rows or n, indices or updates) if n else np.zeros(updates)
    values = numbers(rng, updates, dtype, special=reduction in ("min", "max", "none"))
    if reduction == "mul":
        doubling = min(0.2, 2 * (rows or n) / max(updates[axis], 1))
        values = (rng.choice([-1, 1], updates) * (1 + (rng.random(updates) < doubling))).astype(
            dtype
        )
    start = numbers(rng, data, dtype, special=reduction in ("min", "max"))
    inputs = [start, index.astype(rng.choice([np.int32, np.int64])), values]
    return inputs, {"axis": axis, "reduction": reduction}


def scatter_elements(rng):
    for reduction, dtype, _ in itertools.product(REDUCTIONS, NUMBERS, range(5)):
        data = rng.choice([1, 2, 3, 4, 8], rng.integers(1, 5)).tolist()
        axis = int(rng.integers(-len(data), len(data)))
        updates = [n if rng.random() < 0.7 else int(rng.integers(0, n + 1)) for n in data]
        updates[axis] = int(rng.integers(1, 13))
        indices = [1 if rng.random() < 0.25 else n for n in updates]
        yield scatter(rng, data, updates, axis, reduction, dtype, indices)
    layouts = [
        ([900, 64], [700, 64], 0, [700, 1]),
        ([3001, 7], [4000, 5], 0, None),
        ([300, 20, 8], [300, 50, 8], 1, [1, 50, 1]),
        ([777, 10], [777, 6], -1, None),
        ([20000], [30000], 0, None),
        ([2, 400, 48], [2, 500, 48], 1, None),
    ]
    for i, (reduction, layout) in enumerate(itertools.product(REDUCTIONS, layouts)):
        data, updates, axis, indices = layout
        for dtype in (np.float32, NUMBERS[1 + i % 5]):
            yield scatter(rng, data, updates, axis, reduction, dtype, indices)


def many_updates(rng):
    """Enough for the kernel that caches hot targets."""
    for reduction, dtype, size, columns, index_columns, rows in [
        ("add", np.float32, 128, 64, 64, 8),
        ("add", np.float32, 128, 64, 1, None),
        ("add", np.float32, 5000, 64, 1, None),
        ("mean", np.int32, 130, 63, 63, None),
        ("mul", np.float64, 100, 64, 64, None),
        ("max", np.float16, 5000, 64, 64, 8),
    ]:
        shapes = ([size, columns], [40000, columns])
        yield scatter(rng, *shapes, 0, reduction, dtype, [40000, index_columns], rows)


def pool2d(rng):
    for i in range(240):
        k = rng.integers(1, 7, 2)
        h, w = (int(n + rng.choice([0, 1, 5, 16 - n, 24 - n])) for n in k)
        attrs = {
            "ksize": k.tolist(),
            "strides": rng.integers(1, 5, 2).tolist(),
            "paddings": rng.integers(0, np.repeat(k, 2)).tolist(),
            "pooling_type": ["max", "avg"][i % 2],
            "ceil_mode": bool(rng.integers(2)),
            "exclusive": bool(rng.integers(2)),
            "adaptive": i % 7 == 0,
            "global_pooling": i % 11 == 0,
            "padding_algorithm": str(rng.choice(["EXPLICIT", "EXPLICIT", "SAME", "VALID"])),
            "data_format": str(rng.choice(["NCHW", "NHWC"])),
        }
        if attrs["adaptive"]:
            attrs["ksize"] = rng.integers(1, 30, 2).tolist()
        n, c = int(rng.choice([0, 1, 2, 3, 3])), int(rng.choice([1, 3, 8, 11, 16, 45]))
        shape = [n, c, h, w] if attrs["data_format"] == "NCHW" else [n, h, w, c]
        yield [numbers(rng, shape, FLOATS[i // 2 % 4], special=i % 2 == 0)], attrs
    for kind, (shape, attrs) in itertools.product(
        ["max", "avg"],
        [
            ([1, 2, 3, 13000], {"ksize": [2, 3]}),
            ([1, 3, 200, 200], {"global_pooling": True}),
            ([3, 70, 7, 7], {"global_pooling": True}),
            ([2, 9, 31, 33], {"global_pooling": True}),
            ([1, 70, 70, 16], {"global_pooling": True, "data_format": "NHWC"}),
            ([5, 7, 7, 260], {"global_pooling": True, "data_format": "NHWC"}),
            ([3, 47, 49, 5], {"global_pooling": True, "data_format": "NHWC"}),
            ([4, 32, 56, 56], {"ksize": [3], "strides": [2], "paddings": [1]}),
        ],
    ):
        yield [numbers(rng, shape, np.float32)], {**attrs, "pooling_type": kind}


def dynamic_strided_slice(rng):
    def bound(n):
        return (
            rng.choice([INT64.max, INT64.min])
            if rng.random() < 0.3
            else rng.integers(-n - 2, n + 3)
        )

    for i in range(280):
        shape = rng.choice([1, 2, 3, 5, 16, 37], rng.integers(1, 4)).tolist()
        shape[-1] = int(
            rng.choice([shape[-1], shape[-1], 130, 1031, 0], p=[0.3, 0.3, 0.2, 0.17, 0.03])
        )
        axes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]
        strides = rng.choice([1, 1, 1, 1, 2, 3, -1, -2, INT64.max, INT64.min], len(axes))
        pairs = np.array([[bound(shape[a]), bound(shape[a])] for a in axes])
        if i % 4:  # Mostly not empty.
            pairs = np.array(
                [[rng.integers(0, shape[a] // 3 + 1), shape[a] - 1 + i % 3] for a in axes]
            )
            pairs[strides < 0] = pairs[strides < 0, ::-1]
        bounds = [pairs[:, 0].copy(), pairs[:, 1].copy(), strides]
        if i % 2:
            bounds = [np.clip(b, -(2**31), 2**31 - 1).astype(np.int32) for b in bounds]
        attrs = {"axes": [int(a - len(shape) * rng.integers(2)) for a in axes]}
        if i % 3 == 0:
            attrs.update(size=[int(rng.integers(0, shape[a] + 4)) for a in axes], fill_value=1)
        yield [numbers(rng, shape, [*NUMBERS, np.bool_][i % 7]), *bounds], attrs
        if i % 4 < 2 and 0 < np.prod(shape) < 4000:  # Small results have a kernel of their own.
            many = 40000 // max(int(np.prod(shape)), 2) + 1
            attrs = {**attrs, "axes": [int(a) + 1 for a in axes]}
            yield [numbers(rng, [many, *shape], [*NUMBERS, np.bool_][i % 7]), *bounds], attrs
    for dtype in (np.float32, np.float16, np.bool_):
        bounds = [np.array(b) for b in ([3, 3], [-2, 1000], [1, 1])]
        yield [numbers(rng, [9, 600, 1024], dtype), *bounds], {"axes": [1, 2]}


def nonzero(rng):
    shapes = [[n] for n in BOUNDARIES] + [[], [3, 0, 2], [130, 70], [5, 1, 7, 300], [2] * 8]
    for i, (shape, share) in enumerate(itertools.product(shapes, [0, 0.1, 1])):
        for dtype in (np.bool_, NUMBERS[i % 6]):
            x = numbers(rng, shape, np.float64, special=dtype in FLOATS) * 4
            x = np.where(rng.random(shape) < share, np.where(x == 0, 1, x), -0.0).astype(dtype)
            yield [x], {}
            yield [x], {"size": int(rng.choice([0, 5, x.size + 3, 20000])), "fill_value": -1}
    yield [rng.random([3000, 3001]) < 0.02], {}


def unique(rng):
    for i, (size, distinct) in enumerate(itertools.product([*BOUNDARIES, 140000], [1, 40, 10**5])):
        for dtype, order in itertools.product((np.int32, NUMBERS[i % 6]), (False, True)):
            x = rng.integers(-(distinct // 2), distinct - distinct // 2, size)
            if dtype is np.int64:
                x = x * (2**32 + 1)
            elif dtype in FLOATS and distinct > 1:
                x = np.where(rng.random(size) < 0.8, x / 8, numbers(rng, size, np.float64, True))
            attrs = {"sorted": order}
            if rng.random() < 0.4:
                attrs.update(size=int(rng.choice([0, 7, size + 3])), fill_value=-1)
            yield [x.astype(dtype)], attrs
    extremes = np.tile(np.array([2**31 - 1, -(2**31), -1, 0], np.int32), 200)
    yield from (([extremes], {"sorted": order}) for order in (False, True))


OPS = {
    "increment": "TftrtIncrement",
    "scatter_elements": "TftrtScatterElements",
    "pool2d": "TftrtPool2D",
    "dynamic_strided_slice": "TftrtDynamicStridedSlice",
    "nonzero": "TftrtNonzero",
    "unique": "TftrtUnique",
}


def of(op, seed=0):
    return globals()[op](np.random.default_rng(seed))


def assert_same(actual, expected, attrs=None, label=""):
    """Exact, except that averages and products of floats may differ by rounding."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{label}: {actual.shape} is not {expected.shape}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    assert actual.dtype == expected.dtype, label
    rounds = {"avg", "mean", "mul"} & {v for v in (attrs or {}).values() if isinstance(v, str)}
    tolerance = {"float16": 2e-3, "bfloat16": 1e-2}.get(expected.dtype.name, 1e-5) if rounds else 0
    wide = [a.astype(np.float64) for a in (actual, expected)]
    np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance / 10, err_msg=label)
