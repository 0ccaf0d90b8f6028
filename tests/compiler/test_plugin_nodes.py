"""How ops become plugin nodes. The examples beside the rules check their answers."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from support import stock_models
from support.lowering import EVERYTHING, assert_close, cases_of, check, onnx_ops, run_plan

import tftrt_ops
from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints, weight
from tftrt_ops.compiler.lowering.plugins_gathers import with_plugin_gathers
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.model.settings import Settings
from tftrt_ops.ops import mappings

PLUGIN = "TRT_PluginV2"


def case_of(function, *inputs):
    return next(cases_of(Example(function, *inputs)))


def plugins_of(planned):
    """Each plugin node's attributes."""
    nodes = [node for group in planned.groups for node in group.model.graph.node]
    return [{a.name: a.s for a in node.attribute} for node in nodes if node.op_type == PLUGIN]


def names_of(planned):
    return [plugin["name"].decode() for plugin in plugins_of(planned)]


def reasons(planned):
    return {node.op: node.reason for node in planned.outside}


def test_index_casts_leave_no_trace():
    planned = check(tftrt_ops.scatter_elements, floats(5), indices(1, dtypes=[tf.int64]), floats(1))
    [group] = planned.groups
    assert onnx_ops(planned) == [PLUGIN] and not planned.outside and not planned.rewritten
    assert tf.int64 in [edge.dtype for edge in group.inputs]


def test_a_trim_and_the_cast_after_it_are_in_the_engine():
    planned = check(lambda x: tftrt_ops.nonzero(x, out_type=tf.int64), floats("n"))
    assert len(planned.groups) == 1 and not planned.outside


def test_a_bounded_result_leaves_with_its_count():
    [group] = check(tftrt_ops.nonzero, floats("n", 2)).groups
    assert [edge.counts for edge in group.outputs] == [(0, -1)]
    assert {port.name for port in group.model.graph.output} == {"output_0", "count_0", "count_1"}


def test_a_plugin_reads_no_initializer():
    planned = check(
        lambda x, w: tftrt_ops.scatter_elements(w, [[0]], x), floats(1, 1), weight(5000, 1)
    )
    graph = planned.groups[0].model.graph
    made = {name for node in graph.node for name in node.output} | {"input_0"}
    [plugin] = (node for node in graph.node if node.op_type == PLUGIN)
    assert set(plugin.input) <= made


def test_sizes_stay_known_through_a_plugin():
    def model(x):
        y = tftrt_ops.pool2d(tftrt_ops.increment(x), 3, 2, padding_algorithm="SAME")
        return tf.reshape(y, [-1, (tf.shape(x)[2] + 1) // 2]), tf.shape(y)

    assert not check(model, floats("n", 2, "h", 1)).outside


def test_an_op_that_no_rule_names_is_a_plugin(monkeypatch):
    """As one from a user's library is."""
    monkeypatch.delitem(registry.RULES, "TftrtIncrement")
    assert names_of(check(tftrt_ops.increment, floats("n"))) == ["TftrtIncrement"]


def test_convolutions_need_no_transposes_around_plugins():
    def model(x, w):
        for _ in range(3):
            x = tftrt_ops.increment(tf.nn.relu(tf.nn.conv2d(x, w, 1, "SAME")), 0.5)
            x = tftrt_ops.pool2d(x, 3, 1, 1, data_format="NHWC")
        return x

    planned = check(model, floats("n", 5, "w", 4), weight(3, 3, 4, 4), tolerance=1e-4)
    assert onnx_ops(planned).count("Transpose") == 2
    assert all(b"NHWC" not in plugin["data"] for plugin in plugins_of(planned))


def test_an_image_plugin_alone_keeps_its_layout():
    planned = check(lambda x: tftrt_ops.pool2d(x, 2, data_format="NHWC"), floats("n", 4, 4, 3))
    assert onnx_ops(planned) == [PLUGIN]


@pytest.mark.parametrize("cases", [stock_models.CASES, stock_models.COMPUTED_SIZES])
def test_the_stock_cases_are_one_engine(cases):
    model = stock_models.Packed(cases)
    function = model.function
    feeds, fetches = ([t.name for t in tensors] for tensors in (function.inputs, function.outputs))
    planned = plan(FlatGraph(function.graph.as_graph_def(), feeds, fetches, {}), Settings())
    assert len(planned.groups) == 1 and not planned.outside, planned.outside
    for name, case in cases.items():
        found = [n.op for n in planned.rewritten if n.name.startswith(f"case_{name}/")]
        assert case.op in found or case.op in ("Cast", "GatherV2"), name
    samples = [model.sample(seed, n) for seed, n in enumerate([3, 4, 17])]
    arrays = [[sample[t.op.name].numpy() for t in function.inputs] for sample in samples]
    for sample, results in zip(samples, run_plan(planned, arrays), strict=True):
        with tf.device("/CPU:0"):
            answers = tf.nest.flatten(function(**sample))
        for got, answer in zip(results, answers, strict=True):
            assert_close(got, answer.numpy())


def _stock(x, ids, i):
    y = tf.math.unsorted_segment_sum(x * x, ids, 5)
    return tf.where(y[i] > 1), tf.unique(ids).idx


_STOCK = (_stock, floats("n", 3), ints("n", low=0), ints(low=0))
_STOCK_OPS = {"UnsortedSegmentSum", "StridedSlice", "Where", "Unique"}


def test_rewritten_ops_are_listed_under_their_own_names():
    planned = check(*_STOCK)
    [group] = planned.groups
    assert {(p.node, p.op) for p in group.plugins.values()} == {
        (node.name, node.op) for node in planned.rewritten
    }
    assert {node.op for node in planned.rewritten} == _STOCK_OPS


def test_rewriting_can_be_turned_off():
    planned = check(*_STOCK, settings=dataclasses.replace(EVERYTHING, rewrite_stock_ops=False))
    assert not plugins_of(planned) and not planned.rewritten
    assert all("rewrite_stock_ops" in reasons(planned)[op] for op in _STOCK_OPS)


def test_a_stock_op_comes_back_if_its_plugin_is_left_out():
    flat = case_of(*_STOCK).flat
    plugin = "TftrtDynamicStridedSlice"
    [made] = (n.name for n in plan(flat, EVERYTHING).groups[0].nodes if n.op == plugin)
    planned = plan(flat, EVERYTHING, left_out={made: "it did not build"})
    assert reasons(planned)["StridedSlice"] == "it did not build"
    assert plugin not in {node.op for node in planned.flat.graph.node}


def test_a_slice_of_a_slice_whose_rank_tensorflow_does_not_know():
    planned = check(lambda x, i: (x + x)[:: i * 2 + 1][:, i], floats("n", 5), ints())
    assert [node.op for node in planned.rewritten] == ["StridedSlice"] * 2


def test_a_count_of_rows_comes_from_a_tensor_that_has_it():
    def model(x, ids, messages):
        return x + tf.math.unsorted_segment_sum(messages, ids, tf.shape(x)[0])

    planned = check(model, floats("n", 2), ints("e", high=0), floats("e", 2))
    assert onnx_ops(planned) == [PLUGIN, "Add"]


def test_chosen_gathers_become_plugins():
    def model(x, w, at):
        return tf.gather(x @ w, at, axis=1), tf.gather(at, [0])

    case = case_of(model, floats("n", 3), weight(3, 5), indices("m", dtypes=[tf.int64], high=3))
    names = {node.name for node in case.flat.graph.node}
    assert with_plugin_gathers(case.flat, ()) is None
    flat = with_plugin_gathers(case.flat, names)
    assert with_plugin_gathers(flat, names) is None
    planned = plan(flat, EVERYTHING)
    assert names_of(planned) == ["TftrtGather"] and not plugins_of(plan(case.flat, EVERYTHING))
    for i, results in enumerate(run_plan(planned, case.samples)):
        case.compare(results, i)


@pytest.mark.tensorrt
class TestMappings:
    @pytest.fixture(autouse=True)
    def _unregister(self):
        yield
        for op in list(mappings.registered()):
            tftrt_ops.unregister_plugin(op)

    def test_a_mapping_takes_the_place_of_the_rule(self):
        def model(x, rows):
            return tf.tensor_scatter_nd_update(x, [[0]], rows)

        tftrt_ops.register_plugin("TensorScatterUpdate", "ScatterND")
        planned = check(model, floats("n", 3), floats(1, 3))
        assert names_of(planned) == ["ScatterND"]
        assert not planned.groups[0].replayable and not planned.rewritten
        tftrt_ops.unregister_plugin("TensorScatterUpdate")
        assert names_of(check(model, floats("n", 3), floats(1, 3))) == ["TftrtScatterNd"]

    def test_attributes_and_their_defaults_reach_the_fields(self):
        fields = {"inc": "alpha", "_implicit_batch": None}
        tftrt_ops.register_plugin("LeakyRelu", "TftrtIncrement", fields=fields)
        flat = case_of(tf.nn.leaky_relu, floats("n")).flat
        for node in flat.graph.node:
            node.attr.pop("alpha", None)
        [plugin] = plugins_of(plan(flat, EVERYTHING))
        assert np.float64(np.float32(0.2)).tobytes() in plugin["data"]

    def test_a_plugin_for_static_shapes(self):
        tftrt_ops.register_plugin("Relu", "ResizeNearest_TRT", fields={"scale": 1})
        assert names_of(check(tf.nn.relu, floats(1, 2, 3, 3))) == ["ResizeNearest_TRT"]
        planned = check(tf.nn.relu, floats("n", 2, 3, 3))
        assert "takes no dynamic shapes. Fix the shapes" in reasons(planned)["Relu"]

    def test_a_node_that_does_not_fit_stays_outside(self):
        tftrt_ops.register_plugin("Relu6", "Clip_TRT", fields={"clipMin": 0, "clipMax": 6})
        tftrt_ops.register_plugin("IsNan", "ScatterND")
        tftrt_ops.register_plugin("Unique", "ScatterND")
        found = reasons(
            check(lambda x: [tf.nn.relu6(x), tf.math.is_nan(x), tf.unique(x).idx], floats(3))
        )
        assert "Clip_TRT: it needs use_dynamic_shape=False" in found["Relu6"]
        assert "not bool" in found["IsNan"]
        assert "1 outputs, and the op has 2" in found["Unique"]
