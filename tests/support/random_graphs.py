"""Seeded random models of rewritten ops, int64 indices, branches and loops, for any backend.

A model is a chain of steps, each of which takes a `State` and gives one of the same types. All
numbers are small and whole, so every order of summing and every precision gives the same answer.
"""

import contextlib
import os
from typing import NamedTuple
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import tftrt_ops
from support import models, random_steps, stock_models

WIDTH, FEWEST_ROWS, MOST_ROWS, MOST_CHOICES = 4, 3, 9, 6


def seeds(default):
    """TFTRT_OPS_RANDOM_GRAPHS is a count, or FIRST:END."""
    return range(*map(int, os.environ.get("TFTRT_OPS_RANDOM_GRAPHS", str(default)).split(":")))


class State(NamedTuple):
    x: tf.Tensor  # float32 [rows, WIDTH]
    ids: tf.Tensor  # int64 [rows], each in [0, rows)
    k: tf.Tensor  # An int64 scalar in [0, FEWEST_ROWS)


class Outer(NamedTuple):
    """What steps capture from outside their branch or loop."""

    start: State
    choices: tf.Tensor  # int32 [MOST_CHOICES]: each branch's way, and each loop's passes.
    weights: tf.Variable  # [WIDTH, WIDTH]
    table: tf.Variable  # [MOST_ROWS, WIDTH]


def _rows(s, dtype=tf.int32):
    return tf.shape(s.x, dtype)[0]


def _small(tensor):
    return tf.cast(tensor, tf.float32)


def _padded(ids):
    """With a GPU, some are -1. On a CPU TensorFlow raises for those."""
    return ids - int(models.ON_GPU)


def _unique(s, o):
    values, inverse, counts = tf.unique_with_counts(s.x[:, 0] * 2)
    return s.x + tf.gather(_small(counts), inverse)[:, None] - tf.reduce_max(values)


def _segments(name):
    reduce = getattr(tf.math, f"unsorted_segment_{name}")
    return lambda s, o: reduce(tf.clip_by_value(s.x, -1.0, 1.0), s.ids, _rows(s))


def _scatter(name):
    scatter = getattr(tf, f"tensor_scatter_nd_{name}")
    return lambda s, o: scatter(s.x, s.ids[:, None], o.start.x)


def _checked(s, o):
    with tf.control_dependencies([tf.debugging.assert_less(s.ids, _rows(s, tf.int64))]):
        return s.x + 1


NEW_X = {
    "same": lambda s, o: s.x,
    "doubled": lambda s, o: s.x + s.x,
    "summed": lambda s, o: s.x + o.start.x,
    "captured": lambda s, o: o.start.x,
    "constant": lambda s, o: tf.ones_like(s.x),
    "mixed": lambda s, o: tf.nn.relu(s.x * 2 - o.start.x) - 1,
    "product": lambda s, o: tf.nn.relu(s.x @ o.weights) - 2,
    "plugin": lambda s, o: tftrt_ops.increment(-s.x, 2.0),
    "checked": _checked,
    "embedding": lambda s, o: s.x + tf.gather(o.table, _padded(s.ids)),
    "gather": lambda s, o: tf.gather(tf.abs(s.x), _padded(s.ids)) - 3,
    "gather_captured": lambda s, o: tf.gather(s.x, o.start.ids) + 1,
    "gather_int32": lambda s, o: tf.gather(s.x * 2, _padded(tf.cast(s.ids, tf.int32))),
    "gather_batched": lambda s, o: (
        s.x * tf.gather(s.x, tf.argmax(s.x, 1, tf.int32), batch_dims=1)[:, None]
    ),
    "scatter": lambda s, o: tf.scatter_nd(s.ids[:, None], s.x, tf.shape(s.x, tf.int64)),
    "update": lambda s, o: tf.tensor_scatter_nd_update(s.x, [[s.k]], o.start.x[:1] * 2),
    **{f"scatter_{name}": _scatter(name) for name in ("add", "sub", "min", "max")},
    **{f"segment_{name}": _segments(name) for name in ("sum", "prod", "min", "max")},
    "row": lambda s, o: s.x - s.x[s.k],
    "head": lambda s, o: s.x + tf.reduce_sum(tf.abs(s.x)[: s.k + 1], 0),
    "tail": lambda s, o: s.x - tf.reduce_sum(o.start.x[o.start.k :], 0),
    "window": lambda s, o: s.x + tf.slice(s.x, [s.k, 0], np.int64([1, WIDTH])),
    "where": lambda s, o: s.x - _small(tf.reduce_sum(tf.where(s.x > 0)) % 3),
    "unique": _unique,
    "casts": lambda s, o: _small(tf.cast(s.x, tf.int32) * 2) - _small(s.x > 1),
    "int64_shape": lambda s, o: s.x - _small(tf.shape(tf.nn.relu(s.x * 2 + 1), tf.int64)[0] % 3),
}
NEW_IDS = {
    "reversed": lambda s, o: s.ids[::-1],
    "composed": lambda s, o: tf.gather(s.ids, o.start.ids),
    "clamped": lambda s, o: tf.minimum(s.ids, s.k),
    "shifted": lambda s, o: (s.ids + 2**40) % _rows(s, tf.int64),
    "largest": lambda s, o: tf.argmax(s.x[:, :FEWEST_ROWS] * 4 - [0.0, 1.0, 2.0], 1),
    "looked_up": lambda s, o: tf.gather(np.int64([2, 0, 1] * 3), tf.cast(s.ids, tf.int32)),
    "stacked": lambda s, o: tf.transpose(tf.stack([s.ids, o.start.ids]))[:, 1],
}
NEW_K = {
    "next": lambda s, o: (s.k + 1) % FEWEST_ROWS,
    "first_id": lambda s, o: tf.minimum(s.ids[0], FEWEST_ROWS - 1),
}
STEPS = {
    **{name: ("x", new) for name, new in NEW_X.items()},
    **{name: ("ids", new) for name, new in NEW_IDS.items()},
    **{name: ("k", new) for name, new in NEW_K.items()},
}
DIRECT_STEPS = {name: ("x", new) for name, new in random_steps.NEW_X.items()}
# For each kind of control flow, its number of blocks, and of values that its choice can take.
CONTROL_FLOW = {"cond": (2, 2), "switch_case": (3, 4), "while_loop": (1, 3), "map_fn": (1, 1)}


def _run(block, state, outer):
    for step in block:
        if isinstance(step, str):
            field, new = (STEPS | DIRECT_STEPS)[step]
            value = new(state, outer)
            if field == "x" and step not in ("same", "doubled", "captured"):
                value = tf.clip_by_value(value, -4.0, 4.0)
            value.set_shape(getattr(outer.start, field).shape)  # boolean_mask forgets it.
            state = state._replace(**{field: value})
        else:
            state = _run_control_flow(*step, state, outer)
    return state


def _run_control_flow(kind, number, blocks, state, outer):
    choice = outer.choices[number]
    ways = [lambda block=block: _run(block, state, outer) for block in blocks]
    if kind == "cond":
        return tf.cond(choice > 0, ways[1], ways[0])
    if kind == "switch_case":
        return tf.switch_case(choice, ways)
    if kind == "while_loop":
        shapes = State(*map(tf.TensorShape, ([None, WIDTH], [None], [])))
        return tf.while_loop(
            lambda i, s: i < choice,
            lambda i, s: (i + 1, _run(blocks[0], s, outer)),
            (0, state),
            shape_invariants=(tf.TensorShape([]), shapes),
        )[1]
    each = tf.map_fn(
        lambda x: _run(blocks[0], state._replace(x=x), outer).x, tf.stack([state.x, -outer.start.x])
    )
    return state._replace(x=tf.reduce_max(each, 0))


class RandomGraph:
    """Every fifth is saved by TensorFlow 1, with Switch and Merge nodes.

    With `direct`, about half of the steps are of ops that only the direct backend takes.
    """

    def __init__(self, seed, direct=False):
        self.seed, self.is_v1 = seed, seed % 5 == 4
        self._random = np.random.default_rng(seed)
        # TensorFlow itself gets x + x wrong when x comes straight from a Switch.
        self._steps = [s for s in STEPS if not (self.is_v1 and s in ("doubled", "summed"))]
        self._steps += [*DIRECT_STEPS] * 2 * direct
        self._ways = []  # How many values each choice can take.
        self.paths = [{}]  # Choices that together take every way of every branch and loop.
        self.block = self._block(self._random.integers(2, 6), 0, {})

    def __str__(self):
        return f"graph {self.seed}{' (TensorFlow 1)' * self.is_v1}: {self.block}"

    def _block(self, length, depth, path):
        block = []
        for _ in range(length):
            if depth > 2 or len(self._ways) == MOST_CHOICES or self._random.random() > 0.35:
                block.append(str(self._random.choice(self._steps)))
                continue
            kind, number = str(self._random.choice(list(CONTROL_FLOW))), len(self._ways)
            count, ways = CONTROL_FLOW[kind]
            self._ways.append(ways)
            self.paths += [{**path, number: way} for way in range(ways)]
            entries = range(count) if count > 1 else [ways - 1]
            blocks = [
                self._block(self._random.integers(1, 4), depth + 1, {**path, number: way})
                for way in entries
            ]
            block.append((kind, number, blocks))
        return block

    def _outputs(self, variables, x, ids, k, choices):
        start = State(x, ids, k)
        end = _run(self.block, start, Outer(start, choices, *variables))
        return {"y": end.x, "ids": end.ids, "k": end.k, "rest": end.x[end.k :]}

    def save(self, path):
        random = np.random.default_rng(self.seed)
        values = [np.float32(random.integers(-1, 2, (n, WIDTH))) for n in (WIDTH, MOST_ROWS)]
        specs = {
            "x": (tf.float32, [None, WIDTH]),
            "ids": (tf.int64, [None]),
            "k": (tf.int64, []),
            "choices": (tf.int32, [MOST_CHOICES]),
        }
        if self.is_v1:
            with tensorflow_1() as session:
                v1 = tf.compat.v1
                inputs = {name: v1.placeholder(*spec) for name, spec in specs.items()}
                variables = [v1.Variable(v, use_resource=bool(self.seed % 2)) for v in values]
                outputs = self._outputs(variables, **inputs)
                session.run(v1.global_variables_initializer())
                v1.saved_model.simple_save(session, str(path), inputs, outputs)
            return path
        module = tf.Module()
        module.held = [tf.Variable(value) for value in values]
        function = tf.function(lambda **given: self._outputs(module.held, **given), autograph=False)
        named = {name: tf.TensorSpec(shape, dtype, name) for name, (dtype, shape) in specs.items()}
        tf.saved_model.save(module, str(path), function.get_concrete_function(**named))
        return path

    def inputs(self, random, path, rows):
        choices = np.zeros(MOST_CHOICES, np.int32)
        for number, ways in enumerate(self._ways):
            choices[number] = path.get(number, random.integers(ways))
        return {
            "x": tf.constant(stock_models.numbers(random, (rows, WIDTH))),
            "ids": tf.constant(random.integers(0, rows, rows)),
            "k": tf.constant(random.integers(FEWEST_ROWS)),
            "choices": tf.constant(choices),
        }

    def check(self, folder, **options):
        """Converts on two samples, which take few of the ways, and then compares on every way.
        `options` go to `convert`. Returns its report, and the number of calls compared."""
        random = np.random.default_rng(self.seed)
        original = self.save(folder / "original")
        samples = [self.inputs(random, {}, rows) for rows in (FEWEST_ROWS, MOST_ROWS)]
        report = tftrt_ops.convert(original, folder / "converted", samples, **options)
        loaded, converted = tf.saved_model.load(str(original)), tftrt_ops.load(folder / "converted")
        for path in self.paths:
            given = self.inputs(random, path, random.integers(FEWEST_ROWS, MOST_ROWS + 1))
            expected = loaded.signatures[models.KEY](**given)
            stock_models.assert_same(converted(**given), expected, f"{self}, on {given}")
        return report, len(self.paths)


@contextlib.contextmanager
def tensorflow_1():
    """A session in a new graph, whose branches and loops are Switch and Merge nodes."""
    with (
        mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False),
        tf.Graph().as_default(),
        tf.compat.v1.Session() as session,
    ):
        yield session
