"""What the compiler works out ahead, and that the answers stay right."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support.lowering import EVERYTHING, assert_close, cases_of, check, onnx_ops, run_plan

from tftrt_ops.compiler.emitting.examples import Example, floats, ints, weight
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.model.settings import Settings

KEEP = Settings(minimum_segment_size=1, keep_assertions=True)


def ops_of(planned):
    return {node.op for node in planned.flat.graph.node}


def initializers(group):
    return [onnx.numpy_helper.to_array(t) for t in group.model.graph.initializer]


def test_a_chain_of_reshapes_is_one_with_a_constant_shape():
    def heads(x):
        batch, length = tf.unstack(tf.shape(x)[:2])
        return tf.reshape(tf.reshape(x, [batch * length, 6])[:, None], [batch, -1, 2, 3])

    planned = check(heads, floats("n", "m", 6))
    assert onnx_ops(planned) == ["Reshape"]
    assert [array.tolist() for array in initializers(planned.groups[0])] == [[0, 0, 2, 3]]


def test_tensordot_is_one_product():
    planned = check(lambda x, w: tf.tensordot(x, w, [[2], [0]]), floats("n", "m", 4), weight(4, 5))
    assert onnx_ops(planned) == ["MatMul"]


def test_a_flattened_product_with_a_bias_needs_no_reshape():
    def dense(x, w, b):
        rows = tf.matmul(tf.reshape(x, [-1, 4]), w) + b
        return tf.reshape(rows, [tf.shape(x)[0], tf.shape(x)[1], 5])

    planned = check(dense, floats("n", "m", 4), weight(4, 5), weight(1, 5))
    assert onnx_ops(planned) == ["MatMul", "Add"]


def test_free_axes_that_broadcast_stay_apart():
    def function(x, y):
        return tf.reshape(x + y, [tf.shape(x)[0], -1, 2])

    case = next(cases_of(Example(function, floats("n", 4), floats("n", 4))))
    rng = np.random.default_rng(0)
    pairs = [[rng.random([n, 4], np.float32) for n in sizes] for sizes in ((1, 3), (3, 1), (2, 2))]
    for (x, y), [got] in zip(pairs, run_plan(plan(case.flat, EVERYTHING), pairs), strict=True):
        assert_close(got, (x + y).reshape(len(x), -1, 2))


def _shapes_as_data(x):
    n, m = tf.unstack(tf.shape(x))
    both, _ = tf.shape_n([x, tf.tile(x, [2, 1])], tf.int64)
    sizes = [(n - 5) // 3, (n - 5) % m, -n // m, tf.abs(n - m), tf.minimum(n, m), tf.size(x)]
    sizes += [
        tf.where(n > m, n, 7),
        tf.rank(x),
        tf.cast(tf.equal(n, m), tf.int32),
        tf.reduce_max([n, m]),
    ]
    sizes += tf.unstack(tf.broadcast_dynamic_shape([n, 1], [1, m]))
    sizes += tf.unstack(tf.cast(both[::-1], tf.int32))
    return tf.tile(tf.stack(sizes)[None], [n, 1])


def test_arithmetic_on_shapes_needs_no_rules():
    [group] = check(_shapes_as_data, floats("n", "m")).groups
    assert {node.op for node in group.nodes if node.name in group.rules} == {"Tile", "Identity"}


@pytest.mark.parametrize(
    "scale",
    [
        lambda n: tf.cast(tf.cast(n, tf.float32) * 1.5, tf.int32),
        lambda n: tf.cast(tf.math.ceil(n / 4), tf.int32),
        lambda n: tf.cast(tf.cast(n, tf.float32) / -2.0, tf.int32) + 4,
    ],
)
def test_sizes_are_followed_through_exact_floats(scale):
    def function(x):
        return tf.fill(scale(tf.shape(x)), tf.cast(tf.shape(x)[0], tf.float32) * 0.25)

    planned = check(function, floats("n", "m"))
    assert len(planned.groups) == 1 and not planned.outside


def test_a_size_that_floats_round_is_left_to_tensorflow():
    def function(x):
        return tf.ones([tf.cast(tf.cast(tf.size(x), tf.float32) * 0.3, tf.int32)])

    planned = check(function, floats("n", "m"))
    assert "depends on the values" in {n.op: n.reason for n in planned.outside}["Fill"]


def test_constants_fold_through_ops_that_have_no_rule():
    planned = check(lambda x, w: tf.concat([x, tf.linalg.inv(w)], 0), floats("n", 2), weight(2, 2))
    assert onnx_ops(planned) == ["Concat"] and not planned.outside


def test_a_large_weight_is_named_once_and_never_read():
    def function(x, w):
        turned = tf.transpose(tf.reshape(w, [100, 60]))
        return tf.concat([x, turned], 0), tf.concat([tf.transpose(tf.reshape(w, [100, 60])), x], 0)

    [group] = check(function, floats("n", 100), weight(6000)).groups
    [ref] = group.weights
    assert (ref.view, ref.permutation, ref.shape) == ((100, 60), (1, 0), (60, 100))
    assert group.model.ByteSize() < 2000

    flat = next(cases_of(Example(function, floats("n", 100), weight(6000)))).flat
    for variable in flat.weights.values():
        object.__setattr__(variable, "read", lambda: pytest.fail("it was read"))
    assert plan(flat, EVERYTHING).groups[0].weights == [ref]


def test_a_large_constant_that_tensorrt_can_derive_is_not_stored():
    planned = check(lambda x, w: tf.concat([x, w[::-1]], 0), floats("n", 70), weight(80, 70))
    assert planned.groups[0].model.ByteSize() < 2000


def test_a_large_constant_from_an_op_with_no_rule_is_stored():
    def function(x, w):
        return tf.concat([x, tf.math.lgamma(tf.abs(w) + 1)], 0)

    planned = check(function, floats("n", 70), weight(80, 70))
    assert not planned.outside
    assert (80, 70) in [array.shape for array in initializers(planned.groups[0])]


def test_branches_that_are_always_taken_are_entered():
    @tf.function
    def flip(x):
        return x[::-1]

    def function(x, w):
        def inner():
            branches = [lambda: x, lambda: flip(tf.concat([x, w], 0))]
            return tf.switch_case(tf.shape(x)[1], branches)

        return tf.cond(tf.shape(x)[0] >= 0, inner, lambda: x[:1])

    planned = check(function, floats("n", 3), weight(2, 3))
    assert len(planned.groups) == 1 and not planned.outside
    assert not ops_of(planned) & {"If", "StatelessIf", "Case", "StatelessCase"}


def test_a_branch_on_a_free_size_stays():
    def function(x):
        return tf.transpose(tf.cond(tf.shape(x)[0] > 3, lambda: x[::-1], lambda: x))

    planned = check(function, floats("n", 3))
    assert "StatelessIf" in ops_of(planned) and "Where" in onnx_ops(planned)


def _asserting(x, i):
    plain = tf.raw_ops.Assert(condition=tf.reduce_all(i < 100), data=[i])
    with tf.control_dependencies([plain, tf.debugging.assert_less(x, 100.0)]):
        return tf.transpose(tf.debugging.check_numerics(x, "x"))


def test_assertions_are_dropped_and_listed():
    planned = check(_asserting, floats("n", 3), ints("n"))
    assert sorted(node.op for node in planned.dropped) == ["Assert", "CheckNumerics", "If"]
    assert not planned.outside
    assert ops_of(planned) == {"Placeholder", "Identity", "Const", "Transpose"}


def test_assertions_can_be_kept():
    planned = check(_asserting, floats("n", 3), ints("n"), settings=KEEP)
    assert not planned.dropped
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        run_plan(planned, [[np.full([1, 3], 200, np.float32), np.zeros([1], np.int32)]])


def test_a_size_that_is_added_and_taken_away_is_not_computed():
    planned = check(lambda x: tf.transpose(x - tf.size(x) + tf.size(x[::-1])), ints("n", "m"))
    assert onnx_ops(planned) == ["Transpose"]


def test_a_branch_that_is_always_taken_hands_on_its_constants_beside_its_data():
    def function(x):
        is_matrix = tf.equal(tf.size(tf.shape(x)), 2)
        y, turn = tf.raw_ops.StatelessIf(
            cond=is_matrix,
            input=[x],
            Tout=[x.dtype, tf.int32],
            then_branch=tf.function(lambda x: (x * 2, 1)).get_concrete_function(x),
            else_branch=tf.function(lambda x: (x, 0)).get_concrete_function(x),
        )
        return tf.transpose(y, tf.roll([0, 1], turn, 0))

    planned = check(function, floats("n", 3))
    assert not planned.outside and onnx_ops(planned) == ["Mul", "Transpose"]


def test_a_shape_may_have_a_size_written_into_it():
    def function(x):
        return tf.broadcast_to(x[:, :1], tf.tensor_scatter_nd_update(tf.shape(x), [[1]], [5]))

    assert not check(function, floats("n", "m")).outside
