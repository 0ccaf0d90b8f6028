"""TftrtGatherScatter and TftrtPairSum against NumPy. It is meant for a sanitizer too."""

import itertools

import numpy as np
import pytest
from support import problems
from support.kernel_calls import UNALIGNED, run, some

from tftrt_ops.kernels import Kernel

OP, PAIRS = "TftrtGatherScatter", "TftrtPairSum"
COMBINERS = {"sum": 0, "mean": 1, "sqrtn": 0.5}  # The power of the count that divides.


def expected(table, sources, targets, weights, like, combiner="sum", stray="zero", **attrs):
    if not attrs.get("gathered", True):
        sources = np.arange(len(table))
    spare = np.full([1, *table.shape[1:]], np.nan if stray == "nan" else 0)
    inside = (sources >= 0) & (sources < len(table))
    messages = np.concatenate([table, spare], dtype=np.float32)[np.where(inside, sources, -1)]
    if attrs.get("weighted", True):
        messages = messages * weights.reshape(weights.shape + (1,) * (table.ndim - weights.ndim))
    messages = np.broadcast_to(messages, [len(targets), *table.shape[1:]])
    kept = (targets >= 0) & (targets < len(like))
    sums = np.zeros([len(like), *table.shape[1:]], np.float32)
    np.add.at(sums, targets[kept], messages[kept])
    counts = np.bincount(targets[kept], minlength=len(like)).clip(1).astype(np.float32)
    return (sums.T / counts ** COMBINERS[combiner]).T.astype(table.dtype)


def problem(rng, dtype, row, weight_axes, edges, rows=9, wild=False):
    def ids(limit):
        kind = rng.choice([np.int32, np.int64])
        found = rng.integers(0, max(limit, 1), edges)
        if wild:
            far = np.iinfo(kind)
            strays = rng.choice([-1, limit, far.max, far.min, far.max // 2 + 1], edges)
            found = np.where(rng.random(edges) < 0.1, strays, found)
        return (np.sort(found) if rng.random() < 0.5 else found).astype(kind)

    table = problems.numbers(rng, [11, *row], dtype)
    weights = problems.numbers(rng, [edges, *row[:weight_axes]], dtype)
    return [table, ids(11), ids(rows), weights, np.zeros([rows, 0], np.int32)]


def check(buffer, inputs, attrs, **options):
    (read,) = run(buffer, OP, inputs, attrs, **options)
    label = f"{[(x.dtype.name, x.shape) for x in inputs]} {attrs}"
    tolerance = 1e-3 if inputs[0].dtype == np.float16 else 1e-6
    np.testing.assert_allclose(read(), expected(*inputs, **attrs), tolerance, err_msg=label)


@UNALIGNED
@pytest.mark.parametrize("deterministic", [False, True])
def test_matches_numpy(buffer, unaligned, deterministic):
    rng = np.random.default_rng(0)
    layouts = [((), 0), ((7,), 0), ((8,), 0), ((8,), 1), ((3, 4), 1), ((2, 6), 1), ((5, 68), 2)]
    every = itertools.product([np.float32, np.float16], layouts, COMBINERS, [1, 70, 1031])
    for dtype, (row, weight_axes), combiner, edges in some(every):
        inputs = problem(rng, dtype, row, weight_axes, edges, wild=rng.random() < 0.5)
        attrs = {
            "combiner": combiner,
            "stray": ["zero", "nan"][rng.integers(2)],
            "weighted": bool(rng.random() < 0.7),
            "gathered": bool(rng.random() < 0.7),
        }
        if not attrs["gathered"]:
            inputs[0] = problems.numbers(rng, [edges, *row], dtype)
        check(buffer, inputs, attrs, unaligned=unaligned, deterministic=deterministic)


@pytest.mark.parametrize("deterministic", [False, True])
def test_empty_and_broadcast_operands(buffer, deterministic):
    rng = np.random.default_rng(0)
    for dtype in (np.float32, np.float16):
        table, sources, targets, weights, like = problem(rng, dtype, (2, 4), 1, 20)
        for inputs in (
            [table, sources[:0], targets[:0], weights[:0], like],
            [table[:0], sources, targets, weights, like],
            [table[:, :0], sources, targets, weights[:, :0], like],
            [table, sources, targets, weights, like[:0]],
            [table, sources[:1], targets, weights, like],
            [table, sources, targets, weights[:1], like],
        ):
            check(buffer, inputs, {"combiner": "mean"}, deterministic=deterministic)


def test_many_edges_are_summed_in_float32(buffer):
    """There are enough for long strips, and a float16 sum or count would overflow."""
    edges = 600_000
    table, targets = np.full([1, 32], 3, np.float16), np.arange(edges) // 200_001
    inputs = [table, np.zeros(edges, np.int32), targets, table, np.zeros([4, 0], bool)]
    (read,) = run(buffer, OP, inputs, {"combiner": "mean", "weighted": False})
    assert read().tolist() == [[3] * 32] * 3 + [[0] * 32]


def test_under_determinism_edges_are_added_in_order(buffer):
    rng = np.random.default_rng(0)
    inputs = problem(rng, np.float32, (3,), 0, 9000)
    inputs[0], inputs[3] = (rng.standard_normal(inputs[i].shape, np.float32) for i in (0, 3))
    (read,) = run(buffer, OP, inputs, {}, deterministic=True)
    np.testing.assert_array_equal(read(), expected(*inputs))


@UNALIGNED
@pytest.mark.parametrize("deterministic", [False, True])
def test_pairs_match_numpy(buffer, unaligned, deterministic):
    rng = np.random.default_rng(0)
    rows = [(), (7,), (8,), (5, 68)]
    every = itertools.product([np.float32, np.float16], rows, [0.0, 0.25, 1.0], [0, 1, 70, 1031])
    for dtype, row, slope, edges in some(every):
        table, sources, targets, _, like = problem(rng, dtype, row, 0, edges, wild=True)
        own = problems.numbers(rng, [len(like), *row], dtype)
        sources = sources[:1] if rng.random() < 0.2 else sources
        each = np.arange(edges)
        far, near = (
            expected(x, at, each, x, each, weighted=False).astype(np.float32)
            for x, at in ((table, sources), (own, targets))
        )
        messages = np.where(far + near < 0, slope * (far + near), far + near)
        wanted = expected(messages, each, targets, own, like, weighted=False).astype(dtype)
        inputs, options = [table, sources, targets, own], {"deterministic": deterministic}
        (read,) = run(buffer, PAIRS, inputs, {"slope": slope}, unaligned=unaligned, **options)
        np.testing.assert_allclose(read(), wanted, 1e-3 if dtype == np.float16 else 1e-6)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(), (5,), (5,), ()], "rows of one shape"),
        ([(3, 2), (5,), (5,), (4, 1)], "rows of one shape"),
        ([(3, 2), (4,), (5,), (4, 2)], "differ in length"),
    ],
)
def test_pairs_that_do_not_fit_are_refused(shapes, message):
    types = ["float32", "int32", "int32", "float32"]
    with pytest.raises(ValueError, match=message):
        Kernel(PAIRS, list(zip(types, shapes, strict=True)), {})


@pytest.mark.parametrize(
    ("shapes", "attrs", "message"),
    [
        ([(), (5,), (5,), (5,), (2,)], {}, "must have an axis of rows"),
        ([(3, 2), (4,), (5,), (5,), (2,)], {}, "sources .* differ in length"),
        ([(3, 2), (5,), (5,), (5,), (2,)], {"gathered": False}, "table .* differ in length"),
        ([(3, 2), (5,), (5,), (4,), (2,)], {}, "weights .* must have the length"),
        ([(3, 2), (5,), (5,), (5, 3), (2,)], {}, "only leading axes"),
        ([(3, 2), (5,), (5,), (5,), ()], {}, "like_axis 0 is outside"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, attrs, message):
    types = ["float32", "int32", "int32", "float32", "bool"]
    with pytest.raises(ValueError, match=message):
        Kernel(OP, list(zip(types, shapes, strict=True)), attrs)
