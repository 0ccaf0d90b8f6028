"""Turns functions, and the examples beside the rules, into graphs, inputs and right answers."""

import dataclasses
import functools
import itertools
import zlib

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import seen
from tftrt_ops.compiler.analysis.flat import FlatGraph, Weight
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.examples import Example
from tftrt_ops.compiler.lowering import checked_integers, padding
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.compiler.planning.reference import Reference
from tftrt_ops.model.samples import range_of
from tftrt_ops.model.settings import Settings

EVERYTHING = Settings(minimum_segment_size=1)
RULES = list(dict.fromkeys(itertools.chain(*registry.RULES.values())))
_ON_A_CPU = tf.compat.v1.ConfigProto(
    device_count={"GPU": 0},
    # Pruning first keeps the op library's pass over index casts from retyping what is fed.
    graph_options={"place_pruned_graph": True, "rewrite_options": {"disable_meta_optimizer": True}},
)


def name_of(rule):
    return f"{rule.lower.__module__.rpartition('.')[2]}.{rule.lower.__name__}"


def _draw(spec, dtype, lengths, rng):
    shape = [lengths.get(size, size) for size in spec.shape]
    if spec.data is not None:
        with np.errstate(over="ignore"):
            return np.array(spec.data).astype(dtype.as_numpy_dtype).reshape(shape)
    if dtype == tf.bool:
        return np.array(rng.random(shape) < 0.5)
    if dtype.is_integer:
        array = rng.integers(int(spec.low), int(spec.high), shape, endpoint=True)
        edges = [e for e in spec.edges if dtype.min <= e <= dtype.max and e == int(e)]
    else:
        array, edges = rng.uniform(spec.low, spec.high, shape), spec.edges
    array = np.array(array)
    for place, edge in zip(rng.permutation(array.size), edges, strict=False):
        array.flat[place] = edge
    with np.errstate(over="ignore"):
        return array.astype(dtype.as_numpy_dtype)


@dataclasses.dataclass
class Case:
    """An example with one type for each input."""

    name: str
    example: Example
    dtypes: list

    @functools.cached_property
    def _rng(self):
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    @functools.cached_property
    def weights(self):
        pairs = enumerate(zip(self.example.inputs, self.dtypes, strict=True))
        return {
            i: _draw(spec, dtype, {}, self._rng) for i, (spec, dtype) in pairs if spec.is_weight
        }

    @functools.cached_property
    def samples(self):
        """Arrays for the feeds, at the least lengths, at the greatest, and at mixed ones."""
        low, high = self.example.lengths
        pairs = [
            p for p in zip(self.example.inputs, self.dtypes, strict=True) if not p[0].is_weight
        ]
        axes = dict.fromkeys(n for spec, _ in pairs for n in spec.shape if isinstance(n, str))
        mixed = [
            {axis: low + (start + step * i) % (high - low + 1) for i, axis in enumerate(axes)}
            for start, step in ((1, 3), (5, -2))
        ]
        return [
            [_draw(spec, dtype, lengths, self._rng) for spec, dtype in pairs]
            for lengths in (dict.fromkeys(axes, low), dict.fromkeys(axes, high), *mixed)
        ]

    def trace(self):
        """Adds the function to the default graph. Gives its feeds, variables and results."""
        arguments, feeds, variables = [], [], {}
        for i, (spec, dtype) in enumerate(zip(self.example.inputs, self.dtypes, strict=True)):
            if spec.is_weight:
                array = self.weights[i]
                arguments.append(tf.Variable(array))
                variables[arguments[-1].handle.name] = Weight(dtype, array.shape, array.copy)
            else:
                shape = [None if isinstance(size, str) else size for size in spec.shape]
                feeds.append(tf.compat.v1.placeholder(dtype, shape))
                arguments.append(feeds[-1])
        results = tf.nest.flatten(self.example.function(*arguments))
        return feeds, variables, [tf.identity(result) for result in results]

    @functools.cached_property
    def flat(self):
        return flatten([self])

    @functools.cached_property
    def answers(self):
        if self.example.expect is None:
            with Runner(self.flat) as run:
                return [run(self.flat.fetches, self.flat.feeds, arrays) for arrays in self.samples]
        answers = []
        for arrays in self.samples:
            arguments = list(arrays)
            for i, array in self.weights.items():
                arguments.insert(i, array)
            with tf.device("CPU:0"):
                answers.append(tf.nest.flatten(self.example.expect(*arguments)))
        return answers

    def compare(self, results, sample, tolerance=0.0):
        half = tf.float16 in self.dtypes or any(r.dtype == np.float16 for r in results)
        tolerance = max(tolerance, self.example.tolerance, 1e-2 * half)
        for got, answer in zip(results, self.answers[sample], strict=True):
            assert_close(got, np.asarray(answer), tolerance)


def assert_close(got, answer, tolerance=1e-5):
    assert (got.shape, got.dtype) == (answer.shape, answer.dtype)
    if answer.dtype.kind != "f":
        np.testing.assert_array_equal(got, answer)
    else:
        got, answer = got.astype(np.float64), answer.astype(np.float64)
        scale = np.abs(answer[np.isfinite(answer)]).max(initial=1e-3)
        np.testing.assert_allclose(got, answer, rtol=tolerance, atol=tolerance * min(scale, 100))


def cases_of(example, name="case"):
    for i in range(max((len(spec.dtypes) for spec in example.inputs), default=1)):
        dtypes = [spec.dtypes[i % len(spec.dtypes)] for spec in example.inputs]
        label = "-".join(dict.fromkeys(dtype.name for dtype in dtypes))
        yield Case(f"{name}-{label}", example, dtypes)


def cases_of_rule(rule):
    examples = enumerate(rule.examples)
    return [case for i, example in examples for case in cases_of(example, f"{name_of(rule)}{i}")]


def flatten(cases):
    """The cases side by side in one graph."""
    flat = _joined(cases)
    shapes, small = {}, set()
    for case in (case for case in cases if case.example.measured):
        own = _joined([case])
        names = [node.name for node in own.graph.node if node.op in padding.MEASURED]
        small |= {n.name for n in own.graph.node if n.op in (*checked_integers.CHECKED, "Range")}
        with Runner(own) as run:
            runs = [run([f"{n}:0" for n in names], own.feeds, arrays) for arrays in case.samples]
        for name, found in zip(names, zip(*runs, strict=True), strict=True):
            shapes[name] = range_of(found).max
    return seen.marked(flat, shapes, small) if shapes or small else flat


def _joined(cases):
    feeds, weights, fetches = [], {}, []
    with tf.Graph().as_default() as graph:
        for case in cases:
            with tf.name_scope(case.name):
                inputs, variables, results = case.trace()
            feeds += [tensor.name for tensor in inputs]
            fetches += [tensor.name for tensor in results]
            weights.update(variables)
    return FlatGraph(graph.as_graph_def(add_shapes=True), feeds, fetches, weights)


class Runner:
    """A session on a CPU, with the graph's weights in place."""

    def __init__(self, flat):
        values = {name: weight.read() for name, weight in flat.weights.items()}
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(flat.graph, name="")
            assignments = [
                tf.raw_ops.AssignVariableOp(resource=graph.get_tensor_by_name(name), value=value)
                for name, value in values.items()
            ]
        self._session = tf.compat.v1.Session(graph=graph, config=_ON_A_CPU)
        if assignments:
            self._session.run(assignments)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._session.close()

    def __call__(self, fetches, feeds, arrays):
        found = dict(zip(feeds, arrays, strict=True))
        missing = [name.lstrip("^") for name in fetches if name not in found]
        if missing:
            found.update(zip(missing, self._session.run(missing, found), strict=True))
        return [np.asarray(found[name]) for name in fetches if name[0] != "^"]


def run_plan(planned, samples, engine_for=Reference):
    """Runs the groups through `engine_for`, and the rest in TensorFlow."""
    flat = planned.flat
    engines = [engine_for(group, flat.weights) for group in planned.groups]
    results = []
    with Runner(flat) as run:
        for arrays in samples:
            known = dict(zip(flat.feeds, arrays, strict=True))
            for group, engine in zip(planned.groups, engines, strict=True):
                inputs = run([edge.tensor for edge in group.inputs], known, known.values())
                known.update(zip([e.tensor for e in group.outputs], engine(inputs), strict=True))
            results.append(run(flat.fetches, known, known.values()))
    return results


def check(function, *inputs, settings=EVERYTHING, **options):
    """Compares a function's plan with TensorFlow, at its inputs' first types. Gives the plan."""
    case = next(cases_of(Example(function, *inputs, **options)))
    planned = plan(case.flat, settings)
    for i, results in enumerate(run_plan(planned, case.samples)):
        case.compare(results, i)
    return planned


def onnx_ops(planned):
    return [
        n.op_type for g in planned.groups for n in g.model.graph.node if n.op_type != "Identity"
    ]
