"""Sizes that depend on data stay inside an engine, and its padding never shows."""

import numpy as np
import pytest
import tensorflow as tf
from support.lowering import (
    EVERYTHING,
    RULES,
    cases_of,
    cases_of_rule,
    check,
    name_of,
    onnx_ops,
    run_plan,
)
from support.padded_cases import CASES, kept

from tftrt_ops.compiler.emitting.examples import Example, floats, ints
from tftrt_ops.compiler.planning import reference
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.compiler.planning.whole import lower_whole

_ROWS = floats("n", 4)


@pytest.mark.parametrize("name", CASES)
def test_what_reads_a_padded_tensor_is_in_its_engine(name):
    case = next(cases_of(CASES[name], name))
    planned = plan(case.flat, EVERYTHING)
    assert (len(planned.groups), planned.outside) == (1, [])
    for i, results in enumerate(run_plan(planned, case.samples)):
        case.compare(results, i)


def test_an_op_that_would_mix_in_padding_starts_another_engine():
    planned = check(lambda x: tf.exp(tf.roll(kept(x), 1, 0)), _ROWS)
    assert (len(planned.groups), planned.outside) == (2, [])
    assert "Roll" in {node.op for node in planned.groups[1].nodes}


def test_tensorflow_gets_exact_tensors():
    planned = check(lambda x: tf.math.lgamma(y := kept(x) + 5) + y, _ROWS)
    assert [node.op for node in planned.outside] == ["Lgamma"]


def test_a_constant_mask_is_a_gather():
    planned = check(lambda x: tf.boolean_mask(x, [True, False, True, True], axis=1), _ROWS)
    assert [op for op in onnx_ops(planned) if op != "Reshape"] == ["Gather"]


def test_one_mask_is_searched_once_however_often_it_is_used():
    planned = check(lambda x: x[(mask := x[:, 0] > 0)] * tf.exp(x)[mask], _ROWS)
    assert len(planned.groups[0].plugins) == 1


def test_a_size_past_its_bound_is_left_to_the_fallback():
    case = next(cases_of(Example(tf.range, ints(low=0), measured=True)))
    planned = plan(case.flat, EVERYTHING)
    assert run_plan(planned, [[np.int32(64)]])[0][0].tolist() == list(range(64))
    with pytest.raises(reference.FallsBack):
        run_plan(planned, [[np.int32(65)]])


_FROM_DATA = ("constant_masks", "run_time_sizes", "searches.partition")
_EXPORTED = [case for r in RULES if name_of(r).startswith(_FROM_DATA) for case in cases_of_rule(r)]


@pytest.mark.parametrize(
    "case",
    [case for case in _EXPORTED if not case.example.refused and tf.float16 not in case.dtypes],
    ids=lambda case: case.name,
)
def test_an_export_has_exact_sizes(case):
    inputs = {f"x{i}": name for i, name in enumerate(case.flat.feeds)}
    outputs = {f"y{i}": name for i, name in enumerate(case.flat.fetches)}
    session = reference.session(lower_whole(case.flat, inputs, outputs, EVERYTHING, plugins=False))
    for i, arrays in enumerate(case.samples):
        case.compare(session.run(None, dict(zip(inputs, arrays, strict=True))), i)
