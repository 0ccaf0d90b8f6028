"""Which nodes go into which engines."""

import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support.lowering import EVERYTHING, Runner, assert_close, cases_of, check, onnx_ops, run_plan

from tftrt_ops.compiler.emitting import passes, registry
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, indices, ints, weight
from tftrt_ops.compiler.planning import reference
from tftrt_ops.compiler.planning.plan import plan, unknown_ranks
from tftrt_ops.compiler.planning.whole import lower_whole
from tftrt_ops.errors import ConversionError
from tftrt_ops.model.settings import Settings

v1 = tf.compat.v1
WIDE = ints("n", 2, dtypes=[tf.int64], edges=[2**40, -(2**40) + 1])


def flat_of(function, *inputs):
    return next(cases_of(Example(function, *inputs))).flat


def reasons(planned):
    return {node.op: node.reason for node in planned.outside}


def work(planned):
    return [
        [node.op for node in group.nodes if node.name in group.rules and node.op != "Identity"]
        for group in planned.groups
    ]


def foreign(x):
    """An op with no rule."""
    return tf.math.lgamma(x)


def test_a_path_around_a_foreign_op_makes_no_cycle():
    def function(x, y):
        a = tf.transpose(x)
        return tf.concat([a, foreign(a), tf.reverse(y, [0])], 0)

    planned = check(function, floats("n", 2), floats(3, "n"))
    assert work(planned) == [["Transpose"], ["ReverseV2", "ConcatV2"]]
    assert "no rule for Lgamma" in reasons(planned)["Lgamma"]


def test_a_later_group_measures_the_tensor_that_a_size_came_from():
    def function(x):
        return tf.reshape(foreign(tf.reshape(x, [-1])[::-1]), tf.shape(x))

    planned = check(function, floats("n", "m"))
    assert [node.op for node in planned.outside] == ["Lgamma"]
    assert all(edge.dtype == tf.float32 for edge in planned.groups[1].inputs)


def test_each_groups_nodes_need_only_its_inputs_and_variables():
    def function(x, w):
        a = tf.concat([x, w], 0)
        return tf.tile(tf.concat([foreign(a), w], 0), tf.shape(a))

    planned = check(function, floats("n", 2), weight(3, 2))
    assert len(planned.groups) == 2
    for group in planned.groups:
        given = {node.name for node in group.nodes}
        given |= {name[:-2] for name in (*group.variables, *(e.tensor for e in group.inputs))}
        assert {name for node in group.nodes for name in node.input} <= given


def test_small_groups_stay_outside():
    def function(x):
        return tf.transpose(foreign(tf.transpose(x[1:])[::-1]))

    planned = check(function, floats("n", 2), settings=Settings())
    assert work(planned) == [["StridedSlice", "Transpose", "StridedSlice"]]
    assert "minimum_segment_size is 3" in reasons(planned)["Transpose"]


def test_arithmetic_that_only_sizes_an_op_outside_gets_no_engine():
    def function(n):
        return tf.range(tf.maximum(n * 2 + 1, 1) - 1)

    planned = check(function, ints(data=2), settings=Settings())
    assert not planned.groups and "on the host" in reasons(planned)["Mul"]


def test_a_short_input_may_give_a_shape_but_data_may_not():
    def function(x, shape):
        given = tf.reshape(x * 2, shape) + 1
        return given, tf.fill(tf.reduce_sum(tf.cast(x > 0, tf.int32))[None], x[0])

    planned = check(function, floats(6), ints(2, data=[3, 2]))
    assert list(reasons(planned)) == ["Fill"]


@pytest.mark.parametrize("pattern", ["Transpose", "middle", "mid*", "*/middle"])
def test_exclude_takes_ops_and_names(pattern):
    settings = dataclasses.replace(EVERYTHING, exclude=[pattern])
    planned = check(
        lambda x: tf.transpose(x[1:], name="middle")[1:], floats(3, 3), settings=settings
    )
    assert len(planned.groups) == 2 and pattern in reasons(planned)["Transpose"]


def test_a_node_that_tensorrt_rejects_can_be_traced_and_left_out():
    flat = flat_of(lambda x: tf.transpose(x[1:])[1:], floats("n", 3))
    [group] = plan(flat, EVERYTHING).groups
    [name] = [node.name for node in group.model.graph.node if node.op_type == "Transpose"]
    planned = plan(flat, EVERYTHING, left_out={group.node_of(name): "it did not build"})
    assert reasons(planned) == {"Transpose": "it did not build"}


def test_a_rule_that_raises_costs_only_its_node(monkeypatch):
    broken = registry.Rule(("Transpose",), lambda g, node: 1 / 0, [])
    monkeypatch.setitem(registry.RULES, "Transpose", [broken])
    planned = check(lambda x: tf.transpose(x[1:])[1:], floats("n", 3))
    assert len(planned.groups) == 2 and "bug in tftrt_ops" in reasons(planned)["Transpose"]


def test_a_pass_that_raises_costs_only_itself(monkeypatch):
    def broken(model, settings):
        model.Clear()
        raise KeyError

    monkeypatch.setattr(passes, "ONNX_PASSES", [broken])
    assert onnx_ops(check(tf.transpose, floats("n", 3))) == ["Transpose"]


def test_wide_integers_enter_only_where_saturation_cannot_show():
    def function(table, ids):
        moved = tf.transpose(ids)
        return tf.gather(table, tf.reshape(ids, [-1])[::-1]), moved

    def expect(table, ids):
        rows = ids.ravel()[::-1]
        return np.where((rows >= 0) & (rows < 4), table[rows.clip(0, 3)], 0), ids.T

    planned = check(function, floats(4), WIDE, expect=expect)
    assert work(planned) == [["Reshape", "StridedSlice", "GatherV2"]]
    assert "may not fit" in reasons(planned)["Transpose"]


def test_a_wide_integer_does_not_cross_from_one_engine_to_tensorflow():
    planned = check(lambda ids: tf.bitwise.invert(tf.transpose(ids)[::-1]), WIDE)
    assert not planned.groups


def test_positions_and_counts_in_int64_are_known_to_fit():
    def function(x):
        return tf.argmax(x, 1) + 1, tf.reduce_sum(tf.cast(x > 0, tf.int64), 0)

    assert not check(function, floats("n", 5)).outside


def test_types_that_no_engine_holds_stay_outside():
    def function(x):
        return tf.transpose(tf.cast(tf.transpose(x), tf.float32))

    planned = check(function, floats("n", 2, dtypes=[tf.float64]))
    assert work(planned) == [["Transpose"]] and "float64" in reasons(planned)["Transpose"]


def test_ranks_from_samples_let_work_in():
    flat = flat_of(lambda x: tf.transpose(tf.squeeze(x), [1, 0]), floats("n", 1, "m"))
    assert not plan(flat, EVERYTHING).groups
    squeezed = unknown_ranks(flat, EVERYTHING)[0]
    planned = plan(flat, EVERYTHING, {squeezed: 2})
    assert work(planned) == [["Squeeze", "Transpose"]]
    x = np.arange(6, dtype=np.float32).reshape(2, 1, 3)
    assert_close(run_plan(planned, [[x]])[0][0], x[:, 0].T)


def test_ranks_from_samples_leave_the_graph_right_for_other_ranks():
    def function(x):
        y = tf.squeeze(x)
        return tf.reduce_sum(y), tf.cond(tf.equal(tf.rank(y), 2), lambda: 1, lambda: 0)

    flat = flat_of(function, floats("n", "k", "m"))
    planned = plan(flat, EVERYTHING, {unknown_ranks(flat, EVERYTHING)[0]: 2})
    assert work(planned) == [["Sum"]]
    with Runner(planned.flat) as run:
        assert run(flat.fetches, flat.feeds, [np.ones([2, 3, 4])]) == [24, 0]


def test_state_stays_outside_and_in_order():
    def function(x):
        total = tf.Variable([0.0, 0.0])
        with tf.control_dependencies([total.assign(tf.reverse(x, [0]), read_value=False)]):
            marker = tf.reverse(x, [0], name="marker")
        with tf.control_dependencies([marker]):
            return tf.stack([total.read_value(), tf.random.uniform([2], 1, 1), marker])

    planned = check(function, floats(2))
    assert set(reasons(planned)) >= {"AssignVariableOp", "ReadVariableOp", "RandomUniform"}
    waits = {n.op for n in planned.flat.graph.node if any(i[0] == "^" for i in n.input)}
    assert waits >= {"ReverseV2", "ReadVariableOp"}
    stages = [[node.name.rpartition("/")[2] for node in group.nodes] for group in planned.groups]
    assert ["marker" in stage for stage in stages] == [False, True, False]


@pytest.fixture
def tf1_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


@pytest.mark.usefixtures("tf1_control_flow")
def test_no_engine_enters_a_tf1_branch_or_loop():
    def function(x, flag):
        a = tf.reverse(x, [0])
        b = tf.cond(flag, lambda: tf.reshape(a[::-1], tf.shape(a)), lambda: tf.ones([3, 3]))
        _, c = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y[::-1] + b), (0, x))
        return tf.concat([a, c], 0)

    for planned in (check(function, floats(3, 3), bools(data=flag)) for flag in (True, False)):
        assert work(planned) == [["ReverseV2"], ["ConcatV2"]]
        assert "TensorFlow 1" in reasons(planned)["StridedSlice"]


def test_graphs_that_differ_in_names_alone_share_an_engine():
    def function(x, w, axis=0):
        return tf.reverse(tf.reshape(tf.concat([x, w], 0), [tf.size(x) // 70 + 80, -1]), [axis])

    def group_of(function, name):
        case = next(cases_of(Example(function, floats("n", 70), weight(80, 70)), name))
        return plan(case.flat, EVERYTHING).groups[0]

    first = group_of(function, "a")
    assert first.model.SerializeToString() == group_of(function, "a").model.SerializeToString()
    assert first.digest == group_of(function, "b").digest
    assert first.digest != group_of(lambda x, w: function(x, w, 1), "a").digest


def test_a_graph_deeper_than_pythons_stack_is_planned():
    def function(x):
        for _ in range(400):
            x = tf.reverse(tf.reshape(tf.transpose(x), tf.shape(x)), [0])
        return x

    planned = plan(flat_of(function, floats("n", "m")), EVERYTHING)
    assert len(planned.groups) == 1 and not planned.outside


def test_a_whole_model_keeps_its_names_types_and_weights():
    def function(image, ids, table):
        return tf.gather(table, ids), tf.one_hot(ids, 3, dtype=tf.int64), tf.cast(image, tf.float32)

    image, ids = ints("n", dtypes=[tf.uint8], low=0, high=255), indices("n", dtypes=[tf.int64])
    case = next(cases_of(Example(function, image, ids, weight(5, 1000))))
    feeds = dict(zip(["image", "ids"], case.flat.feeds, strict=True))
    fetches = dict(zip(["rows", "hot", "image"], case.flat.fetches, strict=True))
    model = lower_whole(case.flat, feeds, fetches, Settings(), plugins=False)
    onnx.checker.check_model(model, full_check=True)
    assert [output.name for output in model.graph.output] == ["rows", "hot", "image_output"]
    run = reference.session(model).run
    for i, arrays in enumerate(case.samples):
        case.compare(run(None, dict(zip(feeds, arrays, strict=True))), i)
    far = {"image": np.zeros([1], np.uint8), "ids": np.array([2**32 + 1])}
    assert not run(["rows"], far)[0].any()


@pytest.mark.parametrize(
    ("function", "spec", "text"),
    [(foreign, floats("n"), r"Lgamma \(Lgamma\): there is no rule"), (tf.transpose, WIDE, "fit")],
)
def test_a_whole_model_names_what_cannot_be_lowered(function, spec, text):
    flat = flat_of(function, spec)
    with pytest.raises(ConversionError, match=text):
        lower_whole(flat, {"x": flat.feeds[0]}, {"y": flat.fetches[0]}, Settings())


def test_the_planner_alone_registers_the_rules():
    code = (
        "import tftrt_ops.compiler.planning.plan\n"
        "from tftrt_ops.compiler.emitting import registry\n"
        "assert 'MatMul' in registry.RULES"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
