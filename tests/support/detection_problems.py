"""Seeded problems for the detection kernels. Each generator yields `(inputs, attrs)`.

Half of them lie on a coarse grid, so scores tie and overlaps fall exactly on the thresholds. Sizes
straddle the kernels' warps and blocks.
"""

import itertools

import numpy as np

COUNTS = [0, 1, 2, 31, 33, 100, 1023, 1025, 2100]
LIMITS = [1, 5, 32, 100, 3000]
ODD = [np.nan, np.inf, -np.inf, -0.0]


def one(value, dtype=np.float32):
    return np.array([value], dtype)


def sprinkle(rng, x, values, share=0.03):
    return np.where(rng.random(x.shape) < share, rng.choice(values, x.shape), x).astype(x.dtype)


def boxes(rng, shape, coarse):
    """Some are empty or flipped, and some have no coordinate above 0."""
    corner = rng.uniform(-6, rng.choice([4, 20]), [*shape, 2])
    found = np.concatenate([corner, corner + rng.uniform(-1, 6, corner.shape)], -1)
    return np.float32(np.round(found) if coarse else found)


def scores(rng, shape, coarse):
    found = rng.uniform(rng.choice([-2, 0, 0]), 1, shape)
    levels = rng.choice([2, 8, 256])
    return np.float32(np.round(found * levels) / levels if coarse else found)


def thresholds(rng, overlaps=(0, 0.25, 0.5, 0.5, 0.7, 1)):
    return [one(rng.choice(overlaps)), one(rng.choice([-np.inf, -np.inf, -0.5, 0, 0.5, 2]))]


def _lists(rng, variant, repeats, overlaps):
    for count, coarse, _ in itertools.product(COUNTS, (False, True), range(repeats)):
        shape, limit = [rng.choice([1, 3]), count], int(rng.choice(LIMITS))
        inputs = [boxes(rng, shape, coarse), scores(rng, shape, coarse), one(limit, np.int32)]
        yield [*inputs, *thresholds(rng, overlaps), one(0)], {"method": variant, "size": limit}


def plain(rng):
    for inputs, attrs in _lists(rng, "plain", 5, (0, 0.25, 0.5, 0.5, 0.7, 1)):
        inputs[1] = sprinkle(rng, inputs[1], ODD)
        yield inputs, attrs


def soft(rng):
    for i, (inputs, attrs) in enumerate(_lists(rng, "soft", 6, (0, 0.5))):
        inputs[2], inputs[5] = np.minimum(inputs[2], 150), one([0, 0.5, 0.03][i % 3])
        attrs["size"] = int(inputs[2][0])
        if i % 4 == 0:
            inputs[:2] = [sprinkle(rng, x, ODD, 0.01) for x in inputs[:2]]
        if i % 5 == 0:
            attrs["round_to_half"] = True
            inputs = [np.float32(np.float16(x)) if x.dtype == np.float32 else x for x in inputs]
        yield inputs, attrs


def tiled(rng):
    for inputs, attrs in _lists(rng, "tiled", 4, (0, 0.251, 0.501, 0.7, 0.7)):
        if inputs[1].size:
            order = [[0, 1, 2, 3], [2, 1, 0, 3], [2, 3, 0, 1]][rng.choice([0, 0, 1, 2])]
            inputs[0] = np.ascontiguousarray(inputs[0][..., order])
            flags = {name: bool(rng.integers(2)) for name in ("sorted_input", "canonical")}
            yield inputs, {**attrs, **flags, "tile_size": int(rng.choice([64, 256]))}


def combined(rng):
    for count, coarse, classes in itertools.product(COUNTS, (False, True), (1, 2, 7, 20)):
        batch, (class_limit, limit) = rng.choice([1, 2]), rng.choice(LIMITS, 2).tolist()
        class_limit = min(class_limit, 5000 // classes)
        inputs = [
            boxes(rng, [batch, count, rng.choice([1, classes])], coarse) / 8,
            sprinkle(rng, scores(rng, [batch, count, classes], coarse), ODD, 0.002),
            *(one(class_limit, np.int32), one(limit, np.int32), *thresholds(rng)),
        ]
        yield inputs, {"class_size": class_limit, "size": limit, "clip_boxes": bool(count % 2)}
    yield _worst_for_quicksort(256)


def _worst_for_quicksort(count):
    """Scores on which a median of three always picks a poor pivot, so that std::sort turns to its
    heap. Each class has one box, which keeps them in this order."""
    half = np.arange(count // 2)
    ranks = np.concatenate([np.where(half % 2, half + count // 2, half + 1), 2 * half + 2])
    found = np.float32(count - np.minimum(ranks, count // 2 + ranks // 8)).reshape(1, 1, -1)
    limits = [one(1, np.int32), one(count, np.int32)]
    return [np.float32([[[[0, 0, 1, 1]]]]), found, *limits, one(0.5), one(0)], {"size": count}


def crops(rng):
    """Positions are exact, so both devices round them alike. Many fall on an edge or a half."""
    for depth, dtype, method, count in itertools.product(
        (1, 3, 8), (np.float32, np.float16), ("bilinear", "nearest"), (0, 1, 70)
    ):
        images = rng.integers(-9, 9, [3, *rng.choice([1, 5, 12], 2), depth]).astype(dtype)
        places = np.float32(rng.integers(-2, 11, [count, 4]) / 8)
        like = np.zeros(rng.choice([1, 2, 5, 17], 2), np.int32)
        inputs = [images, places, rng.integers(0, 3, count, np.int32), like]
        yield inputs, {"method": method, "extrapolation_value": -2.5}


OPS = {
    plain: "TftrtNms",
    soft: "TftrtNms",
    tiled: "TftrtNms",
    combined: "TftrtCombinedNms",
    crops: "TftrtCropAndResize",
}
