"""Stock ops against their rewrites, on the CPU."""

import numpy as np
import pytest
import tensorflow as tf
from support import stock_models
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tftrt_ops
from tftrt_ops.native import host, op_library
from tftrt_ops.tftrt import rewriting


@pytest.fixture(autouse=True)
def on_cpu():
    with tf.device("/CPU:0"):
        yield


def spec(*shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype)


class Rewritten:
    """A function's rewritten graph, without conversion."""

    def __init__(self, function, *specs, skip=()):
        self.stock = tf.function(function, autograph=False).get_concrete_function(*specs)
        frozen = convert_variables_to_constants_v2(self.stock)
        graph = frozen.graph.as_graph_def()
        feeds, fetches = ([t.name for t in ts] for ts in (frozen.inputs, frozen.outputs))
        rewrite = rewriting.rewrite_stock_ops(graph, fetches, skip)
        assert graph == frozen.graph.as_graph_def()
        self.replaced, self.left, self.nodes = rewrite.replaced, rewrite.left, rewrite.graph.node
        self.ops = [node.op for node in self.nodes]
        imported = tf.compat.v1.wrap_function(
            lambda: tf.import_graph_def(rewrite.graph, name=""), []
        )
        self.run = imported.prune(feeds, fetches)

    def check(self, *arrays):
        tensors = [tf.constant(a, t.dtype) for a, t in zip(arrays, self.stock.inputs, strict=True)]
        expected = tf.nest.flatten(self.stock(*tensors))
        stock_models.assert_same(dict(enumerate(self.run(*tensors))), dict(enumerate(expected)))


@pytest.mark.tensorrt
@pytest.mark.parametrize("cases", ["CASES", "COMPUTED_SIZES"])
def test_a_converted_model_is_one_engine_and_matches_tensorflow(cases, tmp_path):
    if host.gpu_name():
        pytest.skip("with a GPU, tests/engines runs these cases")
    model = stock_models.Packed(getattr(stock_models, cases))
    report, converted = model.convert(tmp_path, backend="tftrt")
    model.assert_all_rewritten(report)
    assert len(report.engines) == 1
    model.assert_matches(converted, range(60))


@pytest.mark.parametrize("seed", range(4))
def test_strided_slices_with_random_masks(seed):
    random = np.random.default_rng(seed)
    masks = []
    for _ in range(12):
        names = ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask")
        bits = random.integers(0, 8, 4) & random.integers(0, 8, 4)
        masks.append(dict(zip(names, bits.tolist(), strict=True)))
        masks[-1]["ellipsis_mask"] = int(random.choice([0, 0, 1, 2, 4]))

    def function(x, begin, end, strides):
        def forwards(mask):
            shrunk = [bool(mask["shrink_axis_mask"] >> i & 1) for i in range(3)]
            return tf.where(shrunk, tf.ones_like(strides), strides)

        return [tf.strided_slice(-x, begin, end, forwards(mask), **mask) for mask in masks]

    bound = spec(3, dtype=tf.int64 if seed % 2 else tf.int32)
    rewritten = Rewritten(function, spec(None, 4, None, 5), bound, bound, bound)
    assert len(rewritten.replaced) == len(masks)
    for _ in range(25):
        strides = random.choice([-3, -2, -1, 1, 2, 3], 3)
        x = random.normal(size=(4, 4, 6, 5)).astype(np.float32)
        rewritten.check(x, random.integers(-4, 4, 3), random.integers(-8, 8, 3), strides)


def test_slices_of_static_size_need_no_trim():
    def function(x, i):
        return x[i, 1:4], x[..., i, None], tf.slice(x, [0, i], [-1, 2])

    rewritten = Rewritten(function, spec(None, 5), spec(dtype=tf.int32))
    assert len(rewritten.replaced) == 3 and "TftrtTrim" not in rewritten.ops
    rewritten.check(np.arange(20.0).reshape(4, 5), 3)


def test_a_zero_stride_raises():
    rewritten = Rewritten(lambda x, s: (-x)[::s], spec(4), spec(dtype=tf.int32))
    with pytest.raises(tf.errors.InvalidArgumentError, match="strides"):
        rewritten.run(tf.zeros(4), tf.constant(0))


@pytest.mark.parametrize("index", [[-1], [3], [2**32], [0, -1], [0, 2], [2**32, 0]])
def test_scatter_indices_neither_wrap_nor_spill_into_the_next_row(index):
    def function(x, indices):
        return tf.tensor_scatter_nd_add(x, indices, tf.ones([1, 2][: 3 - len(index)]))

    rewritten = Rewritten(function, spec(3, 2), spec(1, len(index), dtype=tf.int64))
    assert rewritten.replaced
    for run in (rewritten.stock, rewritten.run):
        with pytest.raises(tf.errors.InvalidArgumentError, match="indices"):
            run(tf.zeros([3, 2]), tf.constant([index], tf.int64))


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16, tf.int32])
def test_empty_segments_and_empty_inputs(dtype):
    def function(x, ids):
        kinds = ("sum", "prod", "min", "max")
        return [getattr(tf.math, f"unsorted_segment_{kind}")(x, ids, 3) for kind in kinds]

    rewritten = Rewritten(function, spec(None, 2, dtype=dtype), spec(None, dtype=tf.int64))
    assert len(rewritten.replaced) == 4
    rewritten.check(np.ones((0, 2), dtype.as_numpy_dtype), [])
    rewritten.check([[1, 2], [3, 4], [5, 6]], [2, -(2**40), 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"outside \[0, 3\)"):
        rewritten.run(tf.ones([1, 2], dtype), tf.constant([3], tf.int64))


def test_the_last_duplicate_wins_an_update_of_booleans():
    rewritten = Rewritten(
        tf.tensor_scatter_nd_update,
        spec(2, 2, dtype=tf.bool),
        spec(None, 2, dtype=tf.int32),
        spec(None, dtype=tf.bool),
    )
    assert rewritten.replaced
    rewritten.check(np.eye(2, dtype=bool), [[0, 1], [1, 1], [0, 1]], [False, False, True])


def test_where_and_unique_on_special_values():
    rewritten = Rewritten(lambda x: (tf.where(-x), *tf.unique_with_counts(-x)), spec(None))
    assert len(rewritten.replaced) == 2
    rewritten.check([np.nan, 0.0, -0.0, np.inf, np.nan, 1.0, np.inf])
    rewritten.check([])


def test_narrowing_moves_ahead_of_the_ops_that_only_move_indices():
    def function(x, edges):
        pairs = tf.reshape(tf.transpose(tf.concat([edges, edges[::-1]], 0)), [2, -1])
        sources, targets = tf.unstack(pairs)
        return tf.gather(x, sources) + tf.gather(x, tf.gather(targets, sources))

    rewritten = Rewritten(function, spec(None), spec(None, 2, dtype=tf.int64))
    types = [(n.op, a.type) for n in rewritten.nodes for a in n.attr.values()]
    wide = [op for op, dtype in types if dtype == tf.int64.as_datatype_enum]
    assert sorted(wide) == ["Placeholder", "TftrtCast"]
    rewritten.check([1.0, 2.0, 4.0], [[0, 1], [2, 0], [1, 1]])


def test_narrowing_stays_behind_arithmetic():
    rewritten = Rewritten(lambda x, i: tf.gather(x, i - 2**40), spec(3), spec(2, dtype=tf.int64))
    assert rewritten.replaced
    rewritten.check([1.0, 2.0, 4.0], [2**40 + 2, 2**40])


def test_values_that_provably_fit_are_narrowed():
    def function(x):
        best = tf.argmax(x, 1)
        return tf.unique(best)[0], tf.cast(best, tf.int32), tf.cast(best, tf.float32)

    rewritten = Rewritten(function, spec(None, 3))
    assert len(rewritten.replaced) == 3 and rewritten.ops.count("ArgMax") == 1
    rewritten.check(np.eye(3)[[2, 0, 2]])


@pytest.mark.tensorrt
def test_ops_in_loops_and_branches(tmp_path):
    def function(x, n):
        def step(i, total):
            ids = tf.constant([1, 0, 1], tf.int64)
            return i + 1, tf.math.unsorted_segment_sum(total, ids, 3) + x[i]

        total = tf.while_loop(lambda i, _: i < n, step, (0, x))[1]
        return tf.cond(n > 1, lambda: total[n - 1], lambda: total[0])

    if host.gpu_name():
        pytest.skip("with a GPU, this would build several engines")
    stock = tf.function(function).get_concrete_function(spec(3), spec(dtype=tf.int32))
    tf.saved_model.save(tf.Module(), str(tmp_path), stock)
    converter = tftrt_ops.TrtGraphConverterV2(
        tmp_path, minimum_segment_size=None, rewrite_stock_ops=True
    )
    converted = converter.convert()
    rewritten = [node.op for node in converter.segmented.rewritten]
    assert sorted(rewritten) == ["StridedSlice", "StridedSlice", "UnsortedSegmentSum"]
    for n in range(4):
        inputs = {"x": tf.constant([1.0, 2.0, 4.0]), "n": tf.constant(n)}
        np.testing.assert_array_equal(tf.nest.flatten(converted(**inputs)), [stock(**inputs)])


IDS, WIDE = spec(None, dtype=tf.int32), spec(None, dtype=tf.int64)


@pytest.mark.parametrize(
    ("function", "given", "reason"),
    [
        (lambda i: tf.math.unsorted_segment_sum(i, i, tf.reduce_max(i) + 1), IDS, "on data"),
        (
            lambda i: tf.scatter_nd(i[:, None], i, i[:1]),
            spec(2, dtype=tf.int32),
            "on data",
        ),
        (lambda i: tf.math.unsorted_segment_sum(i, i, 3), WIDE, "data is int64"),
        (lambda i: tf.unique(i)[0], WIDE, "may not fit"),
        (lambda i: tf.where(i), IDS, "no work before it"),
        (lambda x: tf.where(x > 0), tf.TensorSpec(None), "rank"),
        (
            lambda i: tf.tensor_scatter_nd_add(i, tf.zeros([1, 0], tf.int32), [i]),
            IDS,
            "coordinates",
        ),
        (lambda x: tf.reshape(x, tf.cast(x[:2], tf.int32)), spec(None), "decides a shape"),
    ],
)
def test_an_op_is_left_alone_with_a_reason(function, given, reason):
    rewritten = Rewritten(function, given)
    assert not rewritten.replaced
    assert [reason in text for text in rewritten.left.values()] == [True]


def test_skipped_nodes_stay():
    rewritten = Rewritten(lambda x: tf.where(x > 0), spec(3), skip=["Where"])
    assert "Where" in rewritten.ops and not rewritten.replaced


def test_fetched_nodes_keep_their_names_and_types():
    with tf.Graph().as_default() as graph:
        tf.unique(tf.compat.v1.placeholder(tf.float32, [None], "x"), tf.int64, name="u")
    rewrite = rewriting.rewrite_stock_ops(graph.as_graph_def(), ["u:0", "u:1"], ())
    assert list(rewrite.replaced) == ["u"]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(rewrite.graph, name="")
        values, inverse = session.run(["u:0", "u:1"], {"x:0": [5, 3, 5]})
    assert (values.tolist(), inverse.tolist(), inverse.dtype) == ([5, 3], [0, 1, 0], np.int64)


@pytest.mark.tensorrt
def test_rewriting_can_be_turned_off(tmp_path):
    model = stock_models.Packed({"add": stock_models.CASES["add"]})
    tf.saved_model.save(tf.Module(), str(tmp_path), model.function)
    with tf.device(None):  # On a GPU's host, TF-TRT refuses to convert in a CPU's scope.
        on = tftrt_ops.inspect(tmp_path, backend="tftrt")
        off = tftrt_ops.inspect(tmp_path, backend="tftrt", rewrite_stock_ops=False)
    assert [node.op for node in on.plugins] == ["TftrtScatterNd"]
    assert "TensorScatterAdd" in {node.op for node in off.outside}


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"sizes": [2, 2], "like_axes": []}, "needs one item"),
        ({"sizes": [-1], "like_axes": []}, "one axis for each -1"),
        ({"like_axes": [1]}, "like_axes 1 is outside"),
        ({"sizes": [2, 2], "like_axes": [], "coordinates": True}, "2 coordinates"),
    ],
)
def test_segment_reduce_rejects_bad_attributes(attrs, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        op_library.raw_ops().tftrt_segment_reduce([1.0], [0], [0], **attrs)


def test_scatter_nd_rejects_updates_of_another_shape():
    with pytest.raises(tf.errors.InvalidArgumentError, match="updates must be"):
        op_library.raw_ops().tftrt_scatter_nd(tf.zeros([3, 2]), [[0]], tf.zeros([1, 3]))
