"""The standard ops that stand in for plugins in an export, under ONNX Runtime."""

import onnx
import pytest
import tensorflow as tf
from support.lowering import EVERYTHING, cases_of, cases_of_rule, name_of

import tftrt_ops
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints
from tftrt_ops.compiler.planning import reference
from tftrt_ops.compiler.planning.whole import lower_whole
from tftrt_ops.errors import ConversionError


def export(case, plugins):
    inputs, outputs = (
        {f"{role}{i}": name for i, name in enumerate(names)}
        for role, names in (("x", case.flat.feeds), ("y", case.flat.fetches))
    )
    return lower_whole(case.flat, inputs, outputs, EVERYTHING, plugins)


def export_function(function, *inputs, plugins):
    return export(next(cases_of(Example(function, *inputs))), plugins)


@pytest.mark.parametrize("rule", dict.fromkeys(registry.EXPORTS.values()), ids=name_of)
def test_rule(rule):
    for case in cases_of_rule(rule):
        print(case.name)
        if case.example.refused:
            with pytest.raises(ConversionError, match=case.example.refused):
                export(case, plugins=False)
            continue
        model = export(case, plugins=False)
        onnx.checker.check_model(model, full_check=True)
        assert {node.domain for node in model.graph.node} == {""}
        session = reference.session(model)
        for i, arrays in enumerate(case.samples):
            case.compare(session.run(None, {f"x{j}": x for j, x in enumerate(arrays)}), i)


def test_an_op_with_no_standard_form_is_named():
    with pytest.raises(ConversionError, match=r"\(TftrtUnique\): it needs a plugin"):
        export_function(lambda x: tftrt_ops.unique(x, size=3), floats("n"), plugins=False)


def test_with_plugins_only_where_takes_the_standard_form():
    def model(x, ids, i):
        return tf.where(tf.math.unsorted_segment_sum(x, ids, 5)[i])

    nodes = export_function(model, floats("n", 3), indices("n"), ints(), plugins=True).graph.node
    names = [a.s for node in nodes for a in node.attribute if a.name == "name"]
    assert names == [b"TftrtSegmentReduce", b"TftrtDynamicStridedSlice"]
    assert "NonZero" in {node.op_type for node in nodes}


@pytest.mark.parametrize("function", [tftrt_ops.nonzero, lambda x: tf.unique(x).y])
def test_a_plugin_whose_size_depends_on_data_is_followed_by_a_slice(function):
    model = export_function(function, floats("n"), plugins=True)
    assert {"TRT_PluginV2", "Slice"} <= {node.op_type for node in model.graph.node}
    assert [port.name for port in model.graph.output] == ["y0"]
