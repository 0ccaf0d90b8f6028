"""Every rule's examples, under ONNX Runtime against TensorFlow."""

import onnx
import pytest
from support.lowering import EVERYTHING, RULES, cases_of_rule, name_of, run_plan

from tftrt_ops.compiler.planning.plan import plan


def check_case(case):
    """Gives each op with the rule that lowered it."""
    planned = plan(case.flat, EVERYTHING)
    if case.example.refused:
        reasons = [node.reason for node in planned.outside]
        assert any(case.example.refused in reason for reason in reasons), reasons
        return set()
    assert not planned.outside, planned.outside
    [group] = planned.groups
    if not group.plugins:
        onnx.checker.check_model(group.model)
        onnx.shape_inference.infer_shapes(group.model, check_type=True, strict_mode=True)
    for i, results in enumerate(run_plan(planned, case.samples)):
        case.compare(results, i)
    lowered = {(node.op, group.rules.get(node.name)) for node in group.nodes}
    replaced = {node.op for node in planned.rewritten}
    replaced |= {n.op for n in case.flat.graph.node} - {n.op for n in planned.flat.graph.node}
    return lowered | {(op, rule) for rule in RULES for op in replaced if rule.priority < 0}


@pytest.mark.parametrize("rule", RULES, ids=name_of)
def test_rule(rule):
    lowered, failures = set(), []
    for case in cases_of_rule(rule):
        try:
            lowered |= check_case(case)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {error}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    untested = [op for op in rule.ops if (op, rule) not in lowered]
    assert not untested, "no example reaches the rule through these ops"
