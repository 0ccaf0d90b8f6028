"""The examples of the rules for branches, loops and calls."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tftrt_ops import ops
from tftrt_ops.compiler.emitting.examples import (
    Example,
    bools,
    floats,
    indices,
    ints,
    values,
    weight,
)

_F32 = [tf.float32]
_COUNT = indices(dtypes=[tf.int32], high=5)


def _repeat(count: Any, step: Callable[..., Any], *states: Any, **options: Any) -> Any:
    """`step` takes the number of the step and the states, and gives a list of the next ones."""
    return tf.while_loop(
        lambda i, *_: i < count, lambda i, *now: [i + 1, *step(i, *now)], [0, *states], **options
    )[1:]


def _guarded_log(x: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.reduce_min(x) > 0, lambda: tf.math.log(x), lambda: x)


def _three_ways(i: tf.Tensor, x: tf.Tensor, w: tf.Variable) -> tf.Tensor:
    return tf.switch_case(i, [lambda: x @ w, lambda: -x, lambda: x * x])


def _written_if(flag: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    rows = tf.TensorArray(x.dtype, 2, element_shape=[3])
    return tf.cond(flag, lambda: rows.write(1, x), lambda: rows).stack()


def _padded_to_even(x: tf.Tensor) -> tf.Tensor:
    n = tf.shape(x)[0]
    return tf.pad(x, [[0, tf.cond(n % 2 > 0, lambda: n + 1, lambda: n) - n]])


def _heavy(flag: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.cond(flag, lambda: x @ x @ x @ x @ x @ x @ x @ x, lambda: x)


def _halves(x: tf.Tensor) -> tf.Tensor:
    even = tf.size(x) % 2 < 1
    return tf.cond(even, lambda: tf.reduce_sum(tf.reshape(x, [2, -1])[0]), lambda: x[0])


def _quotient(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.cond(b > 0, lambda: a // b, lambda: a)


def _doubled(flag: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.cond(flag, lambda: tf.concat([x, x], 0), lambda: x)


_ANY_BRANCHES = [
    Example(
        lambda p, x: tf.cond(p, lambda: [x, x[::-1]], lambda: [x[::-1], x]), bools(), values("n")
    ),
    Example(_guarded_log, floats("n", low=-1)),
    Example(
        lambda p, x, w: tf.cond(p, lambda: x @ w, lambda: x), bools(), floats("n", 3), weight(3, 3)
    ),
    Example(_three_ways, ints(low=-1, high=3), floats("n", 70), weight(70, 70)),
    Example(
        lambda i, x: tf.switch_case(i, [lambda: x + 1, lambda: -x]), ints(low=-1, high=1), ints("n")
    ),
    Example(
        lambda x, y: tf.cond(tf.shape(x)[0] > 1, lambda: x + y, lambda: y), floats("n"), floats("n")
    ),
    Example(_written_if, bools(), floats(3)),
]
BRANCHES = [
    *_ANY_BRANCHES,
    Example(_padded_to_even, floats("n")),
    Example(lambda p, x: tf.cond(p, lambda: ops.increment(x, 2), lambda: x), bools(), floats("n")),
    Example(_heavy, bools(), floats(2, 2), refused="too heavy"),
    Example(_halves, floats("n"), refused="may fail"),
    Example(_quotient, ints("n"), ints(), refused="may fail"),
    Example(_doubled, bools(), floats("n"), refused="different shapes"),
]
EXPORTED_BRANCHES = [
    *_ANY_BRANCHES,
    Example(_halves, floats("n")),
    Example(_quotient, ints("n"), ints(low=0, high=1)),
    Example(_doubled, bools(), floats("n")),
]


def _decoder(x: tf.Tensor, table: tf.Variable) -> list[tf.Tensor]:
    """It stops early, and the rest of its list is zeros."""

    def step(i: tf.Tensor, token: tf.Tensor, tokens: tf.TensorArray) -> list[Any]:
        token = tf.argmax(tf.gather(table, token) + x, -1)
        return [i + 1, token, tokens.write(i, token)]

    start = [0, tf.argmax(x, -1), tf.TensorArray(tf.int64, 6)]
    goes_on = lambda i, token, _: tf.logical_or(i < 1, tf.reduce_any(token > 1))  # noqa: E731
    steps, _, tokens = tf.while_loop(goes_on, step, start, maximum_iterations=6)
    return [steps, tokens.stack()]


def _by_columns(x: tf.Tensor, w: tf.Variable) -> list[tf.Tensor]:
    def step(i: tf.Tensor, h: tf.Tensor, rows: tf.TensorArray) -> list[Any]:
        h = tf.tanh(x[:, i] + h @ w + x[..., -1 - i, :])
        return [h, rows.write(i, h)]

    rows = tf.TensorArray(x.dtype, 0, dynamic_size=True)
    h, rows = _repeat(tf.shape(x)[1], step, tf.zeros_like(x[:, 0]), rows)
    return [h, rows.stack()]


def _with_a_branch(x: tf.Tensor, w: tf.Variable) -> tf.Tensor:
    def step(i: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cond(i % 2 > 0, lambda: tf.tanh(y @ w), lambda: y + 1)]

    return _repeat(tf.shape(x)[0], step, x)[0]


def _down_by_two(x: tf.Tensor) -> list[tf.Tensor]:
    start = [tf.shape(x)[0], tf.zeros([], x.dtype)]
    return list(tf.while_loop(lambda i, _: i >= 3, lambda i, y: [i - 2, y + x[i - 1]], start))


def _until_small(x: tf.Tensor, most: int | None = None) -> tf.Tensor:
    goes_on = lambda y: tf.reduce_max(tf.abs(y)) > 1  # noqa: E731
    return tf.while_loop(goes_on, lambda y: [y / 2], [x], maximum_iterations=most)[0]


def _growing(x: tf.Tensor) -> tf.Tensor:
    shapes = [tf.TensorShape([]), tf.TensorShape([None])]
    return _repeat(3, lambda _, y: [tf.concat([y, x], 0)], x, shape_invariants=shapes)[0]


def _incremented(count: Any, x: tf.Tensor) -> tf.Tensor:
    return _repeat(count, lambda _, y: [ops.increment(y, 1)], x)[0]


def _decay(total: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    return total / 2 + row


def _sums_of_later_rows(x: tf.Tensor) -> tf.Tensor:
    """TensorRT refuses a call in which there are none."""
    return tf.map_fn(tf.reduce_sum, x[1:])


_ANY_LOOPS = [
    Example(lambda x: tf.map_fn(lambda row: row[::-1], x), values("n", "m")),
    Example(lambda x: tf.map_fn(tf.nn.softmax, x), floats(3, "n", 4)),
    Example(_sums_of_later_rows, floats("n", 3, dtypes=_F32), lengths=(2, 7)),
    Example(lambda x: tf.scan(_decay, x), floats("n", "m")),
    Example(lambda x, y: tf.scan(_decay, x, y, reverse=True), floats("n", "m"), floats("m")),
    Example(lambda x: tf.foldl(_decay, x), floats("n", 2)),
    Example(
        lambda x: tf.map_fn(lambda y: tf.scan(_decay, y, y[0]), x), floats("n", "m", 2, dtypes=_F32)
    ),
    Example(lambda x, n: _repeat(n, lambda i, y: [y * 2 + i], x), ints("n"), _COUNT),
    Example(
        lambda x, w: _repeat(3, lambda _, y: [tf.tanh(y @ w)], x), floats("n", 4), weight(4, 4)
    ),
    Example(lambda x: _repeat(0, lambda _, y: [y + 1], x), floats("n", dtypes=_F32)),
    Example(lambda x: _repeat(300, lambda _, y: [y + 1], x), ints("n")),
    Example(_by_columns, floats("n", "m", 3), weight(3, 3)),
    Example(
        _with_a_branch,
        floats("n", 70, dtypes=_F32),
        weight(70, 70, dtypes=_F32, low=-0.1, high=0.1),
    ),
    Example(_decoder, floats("n", 4, dtypes=_F32), weight(4, 4, dtypes=_F32, low=-9, high=9)),
    Example(_down_by_two, floats("n", dtypes=_F32)),
    Example(lambda x: _until_small(x, 5), floats("n", low=-50, high=50)),
    Example(_growing, floats("n"), refused="from step to step"),
    Example(
        lambda x: _repeat(tf.size(x), lambda i, y: [y + tf.reduce_sum(x[:i])], 0.0),
        floats("n", dtypes=_F32),
        refused="from step to step",
    ),
]
LOOPS = [
    *_ANY_LOOPS,
    Example(lambda x: _incremented(3, x), floats("n")),
    Example(lambda x: _incremented(tf.size(x), x), floats("n"), refused="it needs a plugin"),
    Example(_until_small, floats("n"), refused="maximum_iterations"),
    Example(
        lambda x: _repeat(3, lambda _, y: [y + tf.random.normal([])], x),
        floats("n", dtypes=_F32),
        refused="RandomStandardNormal",
    ),
]
EXPORTED_LOOPS = [
    *_ANY_LOOPS,
    Example(_until_small, floats("n", low=-50, high=50)),
    Example(_sums_of_later_rows, floats("n", 3, dtypes=_F32)),
]


def _with_a_twin(function: Callable[..., Any]) -> Callable[..., Any]:
    attributes = {"api_implements": "example"}
    return lambda *xs: tf.function(function, autograph=False, experimental_attributes=attributes)(
        *xs
    )


CALLS = [
    Example(_with_a_twin(lambda x: [tf.scan(_decay, x, x[0]), x]), floats("n", 3)),
    Example(_with_a_twin(lambda x, w: x @ w), floats("n", 3), weight(3, 2)),
]
