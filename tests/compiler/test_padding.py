"""Sizes that depend on data stay inside an engine, and its padding never shows."""

import pytest
import tensorflow as tf
from support.lowering import EVERYTHING, cases_of, check, run_plan
from support.padded_cases import CASES, kept

from tftrt_ops.compiler.emitting.examples import floats
from tftrt_ops.compiler.planning.plan import plan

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
