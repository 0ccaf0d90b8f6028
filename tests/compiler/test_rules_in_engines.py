"""Every rule's examples in TensorRT, many to an engine. `pytest -n` shares them among processes."""

import dataclasses
import itertools
import time

import numpy as np
import pytest
import tensorflow as tf
from support import layers, padded_cases
from support.engine_programs import Module, Program
from support.lowering import EVERYTHING, RULES, cases_of, cases_of_rule, flatten, run_plan
from support.random_chains import chain

from tftrt_ops.compiler.emitting.examples import Example, floats
from tftrt_ops.compiler.engines import build
from tftrt_ops.compiler.engines.recipe import Recipe
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.compiler.planning.reference import Reference
from tftrt_ops.errors import FallbackError
from tftrt_ops.model.samples import range_of
from tftrt_ops.runtime import evidence

CASES_IN_AN_ENGINE = 16
# TensorRT's elementwise functions are a little less exact than a CPU's.
TOLERANCES = {"FP32": 1e-4, "FP16": 2e-2}


def batches():
    cases = [case for rule in RULES for case in cases_of_rule(rule) if not case.example.refused]
    cases.sort(key=lambda case: case.name)
    for family, found in itertools.groupby(cases, lambda case: case.name.partition(".")[0]):
        members = list(found)
        count = -(-len(members) // CASES_IN_AN_ENGINE)
        for i in range(count):
            part = members[i * len(members) // count : (i + 1) * len(members) // count]
            yield pytest.param(part, id=f"{family}-{i}")


@pytest.fixture(scope="module")
def without_tf32():
    with_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(with_tf32)


def ranges_of(planned, samples):
    """What the only group's inputs span."""
    seen = []

    def recording(group, weights):
        run = Reference(group, weights)
        return lambda inputs: (seen.append(inputs), run(inputs))[1]

    run_plan(planned, samples, recording)
    return tuple(map(range_of, zip(*seen, strict=True)))


def engine_for(group, weights, ranges, path, precision):
    recipe = Recipe(
        "rules",
        group.for_parser,
        tuple(edge.port for edge in group.inputs),
        tuple(edge.port for edge in group.outputs),
        tuple(group.weights),
        precision=precision,
        level=0,
        ranges=ranges,
        replayable=group.replayable,
    )
    readers = [weights[name].read for name in group.variables]

    def fallback(*arguments):
        run, types = Reference(group, weights), [edge.dtype for edge in group.outputs]
        return tf.numpy_function(lambda *xs: run(xs), arguments[: len(group.inputs)], types)

    program = Program(recipe, fallback, tuple(read() for read in readers))
    module = Module(program, path, build.build(recipe, readers), allow_build=False)

    def call(inputs):
        named = {edge.name: tf.constant(x) for edge, x in zip(group.inputs, inputs, strict=True)}
        with evidence.engines_must_run({"rules": module.engine}):
            results = module.call(**named)
            return [np.asarray(results[edge.name]) for edge in group.outputs]

    return call


def wrong_answers(cases, path, precision):
    planned = plan(flatten(cases), dataclasses.replace(EVERYTHING, precision=precision))
    assert len(planned.groups) == 1
    samples = [list(itertools.chain(*s)) for s in zip(*(c.samples for c in cases), strict=True)]
    ranges = ranges_of(planned, samples)
    faults = {}
    runs = run_plan(planned, samples, lambda *args: engine_for(*args, ranges, path, precision))
    for i, results in enumerate(map(iter, runs)):
        for case in cases:
            try:
                case.compare(
                    list(itertools.islice(results, len(case.answers[i]))), i, TOLERANCES[precision]
                )
            except AssertionError as error:
                faults.setdefault(case.name, f"sample {i}: {' '.join(str(error).split())[:500]}")
    return faults


def faults_of(cases, folder, precision="FP32"):
    """Halves a set that does not build or run, until each case at fault stands alone."""
    faults, pending, attempts = {}, [cases], itertools.count()
    while pending:
        part, start = pending.pop(), time.monotonic()
        try:
            faults.update(wrong_answers(part, folder / f"{next(attempts)}.engine", precision))
        except (build.BuildError, FallbackError, tf.errors.OpError) as error:
            node = getattr(error, "node", None) or ""
            blamed = [case for case in part if node.startswith(f"{case.name}/")]
            if len(part) == 1:
                faults[part[0].name] = f"{type(error).__name__}: {error}"[:1000]
            else:
                print(f"{type(error).__name__}: {error}"[:1000])
                first = blamed or part[: len(part) // 2]
                pending += [[case for case in part if case not in first], first]
        print(f"{len(part)} from {part[0].name}: {time.monotonic() - start:.1f} s", flush=True)
    return faults


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("cases", list(batches()))
def test_rules_in_an_engine(cases, tmp_path):
    if faults := faults_of(cases, tmp_path):
        pytest.fail("\n".join(f"{name}: {fault}" for name, fault in faults.items()), pytrace=False)


def _with_large_integers():
    cases = [case for rule in RULES for case in cases_of_rule(rule) if not case.example.refused]
    return [
        case
        for case in cases
        if case.name.partition(".")[0] in ("integers", "math", "reductions")
        and case.dtypes[0].is_integer
        and not case.name.startswith("integers.cast")  # Its floats may be float16 here.
        and max([case.example.inputs[0].high, *case.example.inputs[0].edges]) > 2**19
    ]


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("case", _with_large_integers(), ids=lambda case: case.name)
def test_large_integers_alone_in_an_engine(case, tmp_path):
    """Beside other cases, TensorRT's graph compiler takes the layers. Alone, its kernels may."""
    assert not faults_of([case], tmp_path, "FP16")


def _layers(table):
    return {name: example for name, (example, _) in table.items()}


_RMS = Example(layers.rms_norm, layers.spread("n", "m", 8), layers.kernel(8))
_PATTERNS = {**_layers(layers.NORMS), **_layers(layers.ACTIVATIONS), "rms": _RMS}


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize(
    ("examples", "precision"),
    [(_PATTERNS, "FP32"), (_PATTERNS, "FP16"), (_layers(layers.LAYOUTS), "FP32")],
    ids=["patterns-FP32", "patterns-FP16", "layouts"],
)
def test_layers_in_an_engine(examples, precision, tmp_path):
    cases = [next(cases_of(example, name)) for name, example in examples.items()]
    if faults := faults_of(cases, tmp_path, precision):
        pytest.fail("\n".join(f"{name}: {fault}" for name, fault in faults.items()), pytrace=False)


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("part", range(4))
def test_padded_tensors_in_an_engine(part, tmp_path):
    cases = [next(cases_of(example, name)) for name, example in padded_cases.CASES.items()]
    if faults := faults_of(cases[part::4], tmp_path):
        pytest.fail("\n".join(f"{name}: {fault}" for name, fault in faults.items()), pytrace=False)


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("part", range(2))
def test_random_chains_with_masks_in_an_engine(part, tmp_path):
    cases = [next(cases_of(chain(seed, masks=True), f"chain{seed}")) for seed in range(part, 12, 2)]
    whole = [case for case in cases if len(plan(case.flat, EVERYTHING).groups) == 1]
    assert whole
    if faults := faults_of(whole, tmp_path):
        pytest.fail("\n".join(f"{name}: {fault}" for name, fault in faults.items()), pytrace=False)


def _attention(x, mask):
    scores = tf.matmul(x, x, transpose_b=True) + mask[:, None]
    return tf.reshape(tf.matmul(tf.nn.softmax(scores), x), [tf.shape(x)[0], -1, 8])


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.usefixtures("without_tf32")
def test_free_axes_broadcast_when_one_is_1(tmp_path):
    inputs = floats("n", "m", 8), floats("n", "m")
    examples = [Example(_attention, *inputs), Example(lambda x, y: x[..., 0] * y + 1, *inputs)]
    cases = [next(cases_of(example, f"broadcast{i}")) for i, example in enumerate(examples)]
    pairs = [(1, 1, 1, 1), (5, 6, 5, 6), (4, 3, 1, 3), (1, 4, 3, 4), (2, 5, 2, 1)]
    rng = np.random.default_rng(0)
    for case in cases:
        case.samples = [
            [rng.random([n, m, 8], np.float32), rng.random(mask, np.float32)]
            for n, m, *mask in pairs
        ]
    assert not faults_of(cases, tmp_path)
