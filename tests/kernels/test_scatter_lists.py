"""Sums of enough whole rows for the GPU to list them. It is meant for a sanitizer too."""

import numpy as np
import pytest
from support.kernel_calls import run

OUTPUTS = 20011


def rows_at_random(rng, count):
    return rng.integers(-OUTPUTS, OUTPUTS, count)


def some_lists_overflow(rng, count):
    return np.where(
        rng.random(count) < 0.02, rng.integers(0, 40, count), rows_at_random(rng, count)
    )


def some_out_of_range(rng, count):
    wild = rng.choice([OUTPUTS, -OUTPUTS - 1, 2**31 - 1, -(2**31)], count)
    return np.where(rng.random(count) < 0.1, wild, rows_at_random(rng, count))


def few_targets(rng, count):
    return rng.integers(0, 5, count)


def hot_at_first(rng, count):
    return np.where(np.arange(count) < 3000, 7, rows_at_random(rng, count))


# `strays` is the share of the elements that leave their rows. With None, a row has one index.
@pytest.mark.gpu
@pytest.mark.parametrize("buffer", ["gpu"], indirect=True)
@pytest.mark.parametrize(
    ("draw", "row", "dtype", "strays"),
    [
        (rows_at_random, (64,), np.int64, 0),
        (rows_at_random, (64,), np.int32, 0.002),
        (rows_at_random, (64,), np.int64, 1),
        (rows_at_random, (32, 6), np.int32, None),
        (some_lists_overflow, (128,), np.int64, 0.001),
        (some_out_of_range, (64,), np.int32, 0),
        (some_out_of_range, (64,), np.int64, None),
        (few_targets, (64,), np.int64, None),
        (hot_at_first, (64,), np.int32, 0),
    ],
)
def test_every_update_is_added_once(buffer, draw, row, dtype, strays):
    rng, width = np.random.default_rng(0), np.prod(row)
    count = 2**24 // width + 37
    data, updates = (
        np.float32(rng.integers(-9, 10, (n, width), np.int8)) for n in (OUTPUTS, count)
    )
    indices = draw(rng, count).astype(dtype)[:, None]
    if strays is not None:
        indices = indices.repeat(width, 1)
        moved = rng.integers(0, indices.size, int(strays * indices.size))
        indices.flat[moved] = draw(rng, len(moved))

    places = np.int64(indices) % OUTPUTS * width + np.arange(width)
    counted = updates * ((indices >= -OUTPUTS) & (indices < OUTPUTS))
    expected = data.ravel() + np.bincount(places.ravel(), counted.ravel(), data.size)
    indices = indices.reshape(count, *(row if strays is not None else np.ones_like(row)))
    inputs = [data.reshape(-1, *row), indices, updates.reshape(-1, *row)]
    [read] = run(buffer, "scatter_elements", inputs, {"reduction": "add"})
    assert np.array_equal(read().ravel(), expected)
