"""int64 arithmetic joins an engine if the samples were small, and is right when a call is not."""

import contextlib
import random

import numpy as np
import pytest
import tensorflow as tf
from support import models
from support.lowering import EVERYTHING, Runner, cases_of, run_plan

import tftrt_ops
from tftrt_ops.compiler.emitting.examples import Example, ints
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.compiler.planning.reference import FallsBack

# Each function, with the largest magnitude that it takes in an engine, on rows of 4.
LIMITS = {
    "product": (lambda n: n * n, 2**15 - 1),
    "sum": (lambda n: n + n - 1, 2**29 - 1),
    "total": (lambda n: tf.reduce_sum(n, 1), 2**28 - 1),
    "running": (lambda n: tf.cumsum(n, 1), 2**28 - 1),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", LIMITS)
def test_an_engine_is_exact_up_to_its_limit_and_falls_back_past_it(name, sign):
    arithmetic, limit = LIMITS[name]

    def function(x):
        return tf.cast(arithmetic(tf.cast(x, tf.int64)) % 1009, tf.int32)

    planned = plan(next(cases_of(Example(function, ints("n", 4), measured=True))).flat, EVERYTHING)
    assert not planned.outside
    x = np.int32([[1, 2, 3, sign * limit]])
    np.testing.assert_array_equal(run_plan(planned, [[x]])[0][0], function(x))
    for large in (limit + 1, 2**31 - 1):
        with pytest.raises(FallsBack):
            run_plan(planned, [[np.int32([[1, 2, 3, sign * large]])]])


STEPS = [
    *(tf.add, tf.subtract, tf.multiply, tf.maximum),
    lambda a, b: -tf.square(a),
    lambda a, b: tf.cumsum(a, 1) + tf.reduce_sum(b, 1, True),
    lambda a, b: a // (abs(b) % 5 + 1),
    lambda a, b: tf.where(a > 3, a, b),
    lambda a, b: tf.cast(tf.cast(a % 1000, tf.float32) * 1e7, tf.int64),
    lambda a, b: tf.cast(tf.cast(a, tf.int32), tf.int64),
]
ENDS = [lambda a: a, lambda a: a > 5, lambda a: tf.cast(a, tf.int32), lambda a: a % 13]


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_is_exact_or_falls_back(seed):
    def function(x, y):
        pick, made = random.Random(seed).choice, [tf.cast(x, tf.int64), tf.cast(y, tf.int64)]
        for _ in range(1 + seed % 4):
            made.append(pick(STEPS)(made[-1], pick(made)))
        return pick(ENDS)(made[-1])

    flat = next(cases_of(Example(function, ints("n", 4), ints("n", 4), measured=True))).flat
    planned, rng = plan(flat, EVERYTHING), np.random.default_rng(seed)
    with Runner(flat) as run:
        for most in (0, 4, 300, 2**16, 2**30, 2**31 - 1):
            given = list(rng.integers(-most, most, (2, 3, 4), np.int32, endpoint=True))
            with contextlib.suppress(*[FallsBack] * (most > 0)):
                [found] = run_plan(planned, [given])
                np.testing.assert_array_equal(found, run(flat.fetches, flat.feeds, given))


def scaled(x):
    return {"y": tf.tanh(tf.cast(tf.cast(x, tf.int64) * 1000 % 997, tf.float32) / 500)}


def convert(folder, largest):
    original = models.save(folder / "a", scaled, x=([None], tf.int32))
    samples = [{"x": np.int32([1])}, {"x": np.int32([2, 3, largest])}]
    return tftrt_ops.convert(original, folder / "b", samples, optimization_level=0)


def test_small_samples_give_one_engine_that_is_right_for_any_call(tmp_path):
    report = convert(tmp_path, 7)
    assert len(report.engines) == 1 and not report.outside
    model = tftrt_ops.load(tmp_path / "b")
    with models.in_engines():
        np.testing.assert_allclose(model(x=[5, 4000])["y"], scaled([5, 4000])["y"], atol=1e-4)
    np.testing.assert_allclose(model(x=[5, 2**30])["y"], scaled([5, 2**30])["y"], atol=1e-4)


def test_a_large_sample_leaves_the_arithmetic_outside(tmp_path):
    reasons = {node.op: node.reason for node in convert(tmp_path, 1_700_000_000).outside}
    assert "int64" in reasons["Mul"]
