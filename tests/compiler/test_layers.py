"""The passes over lowered graphs: patterns are fused, transposes cancel, and answers stay."""

import collections

import onnx
import pytest
from support import layers
from support.lowering import cases_of, check, onnx_ops, run_plan

from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.model.settings import Settings


@pytest.mark.parametrize("name", layers.LAYERS)
def test_layer(name, caplog):
    example, expected = layers.LAYERS[name]
    for case in cases_of(example, name):
        planned = plan(case.flat, Settings(minimum_segment_size=1))
        assert "skipped" not in caplog.text
        [group] = planned.groups
        assert not planned.outside
        onnx.checker.check_model(group.model, full_check=True)
        counts = collections.Counter(onnx_ops(planned))
        assert {op: counts[op] for op in expected} == expected, onnx_ops(planned)
        assert all(group.node_of(node.name) for node in group.model.graph.node)
        for i, results in enumerate(run_plan(planned, case.samples)):
            case.compare(results, i)


@pytest.mark.parametrize(("precision", "fused"), [("FP32", False), ("FP16", True)])
def test_rms_norm_is_fused_where_its_squares_could_overflow(precision, fused):
    inputs = layers.spread("n", "m", 8), layers.kernel(8)
    planned = check(layers.rms_norm, *inputs, settings=Settings(precision=precision))
    assert ("ReduceMean" not in onnx_ops(planned)) == fused


def test_the_parser_gets_no_instance_norm_to_make_a_plugin_of():
    case = next(cases_of(layers.NORMS["instance"][0]))
    [group] = plan(case.flat, Settings()).groups
    ops = {node.op_type for node in onnx.load_from_string(group.for_parser).graph.node}
    assert "GroupNormalization" in ops
    assert "InstanceNormalization" not in ops
