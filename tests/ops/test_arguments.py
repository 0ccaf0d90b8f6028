"""What the public functions accept and refuse, and the places where they can be called."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import models, reference

import tftrt_ops
from tftrt_ops import dynamic_strided_slice, increment, nonzero, pool2d, scatter_elements, unique

INVALID = (ValueError, TypeError, tf.errors.InvalidArgumentError)
ROW = np.arange(4, dtype=np.float32)
IMAGE = np.zeros([1, 1, 4, 4], np.float32)

needs_xla = pytest.mark.skipif(
    not tftrt_ops.build_info()["tftrt"], reason="the XLA adapter is for TensorFlow 2.17"
)


def graph(function, *specs, **options):
    return tf.function(function, specs or None, autograph=False, **options)


# For each op, a call and what its error must say besides the op's name.
REFUSED = {
    "TftrtIncrement": [
        (lambda: increment([True]), "x", "bool"),
        (lambda: increment([[1], [1, 2]]), "x", "not a tensor"),
        (lambda: increment(None), "x", "None"),
        (lambda: increment(ROW, "one"), "inc", "'one'"),
        (lambda: increment(ROW, [1, 2]), "inc", "[1, 2]"),
        (lambda: increment(ROW, 10**400), "inc", "1000"),
        (lambda: increment([1, 2], 0.5), "inc", "0.5"),
        (lambda: increment([1, 2], 2**24 + 0.5), "inc", "16777216.5"),
        (lambda: increment([1, 2], float("nan")), "inc", "nan"),
        (lambda: increment([1, 2], 2**31), "inc", "2147483648"),
    ],
    "TftrtScatterElements": [
        (lambda: scatter_elements(ROW, [0.0], [1.0]), "indices", "float32"),
        (lambda: scatter_elements(ROW / 2, [0], tf.constant([1])), "data", "float32"),
        (lambda: scatter_elements([1, 2], [0], [0.5]), "updates", "int32"),
        (lambda: scatter_elements([1, 2], [0], np.array([0.5])), "updates", "int32"),
        (lambda: scatter_elements([1, 2], [0], np.array([2**40])), "updates", "int32"),
        (lambda: scatter_elements(ROW, [0], [1.0], axis=1), "axis", "1"),
        (lambda: scatter_elements(ROW, [0], [1.0], axis=0.5), "axis", "0.5"),
        (lambda: scatter_elements(ROW, [0], [1.0], reduction="sum"), "reduction", "'sum'"),
        (lambda: scatter_elements(ROW, [0, 1], [1.0] * 3), "indices", "[3]"),
        (lambda: scatter_elements(ROW, [[0]], [1.0]), "rank", "[1, 1]"),
        (lambda: scatter_elements(ROW, [7], [1.0], validate_indices=True), "ind", "7"),
    ],
    "TftrtPool2D": [
        (lambda: pool2d(IMAGE.astype(np.int32), 2), "x", "int32"),
        (lambda: pool2d(IMAGE[0], 2), "x", "[1, 4, 4]"),
        (lambda: pool2d(IMAGE), "ksize"),
        (lambda: pool2d(IMAGE, 0), "ksize", "0"),
        (lambda: pool2d(IMAGE, 5), "ksize", "5"),
        (lambda: pool2d(IMAGE, [2, 2, 2]), "ksize", "[2, 2, 2]"),
        (lambda: pool2d(IMAGE, 2.5), "ksize", "2.5"),
        (lambda: pool2d(IMAGE, 2, -1), "strides", "-1"),
        (lambda: pool2d(IMAGE, 2, paddings=2), "paddings", "2"),
        (lambda: pool2d(IMAGE, 2, ceil_mode="yes"), "ceil_mode", "'yes'"),
        (lambda: pool2d(IMAGE, 2, data_format="CHW"), "data_format", "'CHW'"),
    ],
    "TftrtDynamicStridedSlice": [
        (lambda: dynamic_strided_slice(ROW, [0.5], [2]), "begin", "float32"),
        (lambda: dynamic_strided_slice(ROW, 0, 2), "begin", "()"),
        (lambda: dynamic_strided_slice(ROW, [0], [2, 3]), "end", "2"),
        (lambda: dynamic_strided_slice(ROW, [0], [2], [0]), "strides", "[0]"),
        (lambda: dynamic_strided_slice(ROW, [0], [2], axes=[3]), "axis", "3"),
        (lambda: dynamic_strided_slice(IMAGE, [0, 0], [1, 1], axes=[3, -1]), "axes", "[3, -1]"),
        (lambda: dynamic_strided_slice(ROW, [0], [2], size=[-1]), "size", "-1"),
        (lambda: dynamic_strided_slice(ROW, [0], [2], size=[1, 2]), "size", "[1, 2]"),
        (lambda: dynamic_strided_slice([1], [0], [2], size=3, fill_value=0.5), "fill_value", "0.5"),
    ],
    "TftrtNonzero": [
        (lambda: nonzero(["a"]), "x", "string"),
        (lambda: nonzero(ROW, size=-1), "size", "-1"),
        (lambda: nonzero(ROW, size=1.5), "size", "1.5"),
        (lambda: nonzero(ROW, size=2, fill_value=2**40), "fill_value", str(2**40)),
        (lambda: nonzero(ROW, out_type=tf.float32), "out_type", "float32"),
    ],
    "TftrtUnique": [
        (lambda: unique([True]), "x", "bool"),
        (lambda: unique(ROW, size=-3), "size", "-3"),
        (lambda: unique(ROW, sorted=2), "sorted", "2"),
        (lambda: unique(ROW, out_type="wide"), "out_type", "'wide'"),
    ],
}


@pytest.mark.parametrize(
    ("op", "call", "words"),
    [
        pytest.param(op, call, words, id=f"{op} {' '.join(words)}")
        for op, calls in REFUSED.items()
        for call, *words in calls
    ],
)
def test_invalid_input_names_the_op_the_argument_and_the_value(op, call, words):
    for run in (call, graph(call)):
        with pytest.raises(INVALID) as caught:
            run()
        said = str(caught.value).partition(f"{op}: ")[2]
        assert all(word in said for word in words), caught.value


def test_an_attribute_cannot_be_a_run_time_tensor():
    with pytest.raises(TypeError, match="TftrtIncrement: inc must be a constant"):
        graph(increment)(ROW, tf.constant(1.0))


@pytest.mark.parametrize("size", [None, [2]])
def test_a_zero_stride_at_run_time(size):
    function = graph(lambda s: dynamic_strided_slice(ROW, [0], [2], s, size=size))
    with tf.device("CPU"), pytest.raises(INVALID, match="TftrtDynamicStridedSlice: strides"):
        function(tf.constant([0]))


@pytest.mark.parametrize("form", [list, tuple, np.array, tf.constant, tf.Variable])
def test_inputs_may_take_any_form(form):
    x, indices = form([1.0, 0.0, 1.0]), form([2, 0, 0])
    assert increment(x, 2).numpy().tolist() == [3, 2, 3]
    assert scatter_elements(x, indices, x, reduction="add").numpy().tolist() == [2, 0, 2]
    assert dynamic_strided_slice(x, form([1]), form([9])).numpy().tolist() == [0, 1]
    assert nonzero(x).numpy().tolist() == [[0], [2]]
    assert unique(x)[0].numpy().tolist() == [1, 0]
    assert pool2d(form([[[[1.0, 2.0]]]]), [1, 2]).numpy().tolist() == [[[[2]]]]


def test_attributes_may_be_numpy_values_and_constant_tensors():
    assert pool2d(IMAGE, np.array([2, 4]), (np.int64(1), tf.constant(1))).shape == (1, 1, 3, 1)
    assert increment(ROW, np.float16(0.5))[0] == increment(ROW, tf.constant(0.5))[0] == 0.5
    assert nonzero(ROW, size=np.int32(5)).shape == (5, 1)


def test_lists_adopt_the_type_of_the_tensor_beside_them():
    result = scatter_elements([0, 0], [1], tf.constant([0.1], tf.float64))
    np.testing.assert_array_equal(result, np.array([0, 0.1]), strict=True)
    assert scatter_elements(ROW, [], []).numpy().tolist() == ROW.tolist()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.float64, 0.1),
        (np.float64, 1e300),
        (np.float64, -5e-300),
        (np.float64, -np.inf),
        (np.float32, np.nan),
        (np.float32, float(np.finfo(np.float32).min)),
        (np.float16, 1 + 2**-11 + 2**-30),  # Rounding to float32 first would give 1.
        (np.int32, 2**24 + 1),
        (np.int32, 3.0),
        (np.int64, 2**53 + 1),
        (np.int64, -(2**63)),
        (np.int64, 2**63 - 1),
    ],
)
def test_inc_and_fill_value_are_exact(dtype, value):
    def results(x):
        return [
            increment(x, value)[0],
            dynamic_strided_slice(x, [0], [1], size=2, fill_value=value)[1],
            unique(x, size=2, fill_value=value)[0][1],
        ]

    for run in (results, graph(results)):
        actual = np.array([result.numpy() for result in run(tf.zeros([1], dtype))])
        np.testing.assert_array_equal(actual, np.full(3, value, dtype), strict=True)


def test_a_wide_fill_value_for_indices():
    function = graph(lambda x: nonzero(x, size=2, fill_value=2**40 + 1, out_type=tf.int64))
    assert function(tf.ones([1])).numpy().tolist() == [[0], [2**40 + 1]]


@pytest.mark.parametrize(
    ("shape", "function", "expected"),
    [
        ([None, 3], lambda x, k: increment(x), [None, 3]),
        ([None, 3], lambda x, k: scatter_elements(x, k[None], x), [None, 3]),
        ([None, 3, 7, None], lambda x, k: pool2d(x, 2, ceil_mode=True), [None, 3, 4, None]),
        ([None, 3, None, None], lambda x, k: pool2d(x, [5, 6], adaptive=True), [None, 3, 5, 6]),
        ([2, 9, 4], lambda x, k: dynamic_strided_slice(x, [0], k, axes=[1]), [2, None, 4]),
        ([None, 9], lambda x, k: dynamic_strided_slice(x, [-2], [0], [-3], [1]), [None, 3]),
        ([None, 9], lambda x, k: dynamic_strided_slice(x, k, k, size=5), [5, 9]),
        ([2, 3], lambda x, k: nonzero(x), [None, 2]),
        ([None, 3], lambda x, k: nonzero(x, size=7, out_type=tf.int64), [7, 2]),
        ([2, 3], lambda x, k: unique(x)[0], [None]),
        ([2, 3], lambda x, k: unique(x)[2], [6]),
        ([None], lambda x, k: unique(x, size=4)[3], [4]),
    ],
)
def test_static_shapes(shape, function, expected):
    concrete = graph(function, tf.TensorSpec(shape), tf.TensorSpec([1], tf.int64))
    assert concrete.get_concrete_function().output_shapes.as_list() == expected


def every_op(x, indices, end):
    y = scatter_elements(increment(x, 0.1), indices, x, axis=-1, reduction="max")
    y = dynamic_strided_slice(pool2d(y, 2, 1), [0], end, axes=[2])
    return {"values": unique(y)[0], "found": nonzero(y > 4, out_type=tf.int64)}


def every_op_problem():
    x = np.random.default_rng(0).integers(0, 6, (2, 1, 4, 3)).astype(np.float64)
    inputs = {"x": x, "indices": np.array([[[[2, -3, 2]]]]), "end": np.array([2])}
    y = reference.scatter_elements(x + 0.1, inputs["indices"], x, -1, "max")
    y = reference.pool2d(y, 2, 1)[:, :, :2]
    return inputs, {"values": reference.unique(y)[0], "found": np.argwhere(y > 4)}


@pytest.mark.parametrize("shape", [[None, 1, None, 3], None], ids=["known rank", "unknown rank"])
def test_saved_model_round_trip(tmp_path, shape):
    specs = {"x": (shape, tf.float64), "indices": (None, tf.int64), "end": ([1], tf.int64)}
    loaded = tf.saved_model.load(str(models.save(tmp_path, every_op, **specs)))
    inputs, expected = every_op_problem()
    actual = loaded.signatures[models.KEY](**tf.nest.map_structure(tf.constant, inputs))
    for name, wanted in expected.items():
        np.testing.assert_array_equal(actual[name], wanted, strict=True)


def test_the_library_loads_without_the_package(tmp_path):
    script = """
import sys, tensorflow as tf
raw = tf.load_op_library(sys.argv[1])
y = raw.tftrt_scatter_elements(raw.tftrt_increment([1.0, 2.0]), [1], [5.0], reduction="add")
saved = tf.saved_model.load(sys.argv[2])
print(y.numpy(), saved.signatures["serving_default"](x=y)["y"].numpy(), "tftrt_ops" in sys.modules)
"""
    models.save(tmp_path, lambda x: {"y": increment(x, 2)}, x=[None])
    done = models.python(script, tftrt_ops.library_path(), tmp_path, cwd=tmp_path)
    assert done.stdout.splitlines()[-1] == "[2. 8.] [ 4. 10.] False"


def scatter_at(indices):
    return scatter_elements(ROW, indices, [9.0], validate_indices=True)


def test_an_op_outside_an_engine_sees_the_int64_index_itself(tmp_path):
    function = graph(scatter_at, tf.TensorSpec([1], tf.int64))
    traced = function.get_concrete_function().graph.get_operations()
    assert next(op for op in traced if "Scatter" in op.type).inputs[1].dtype == tf.int32

    loaded = tf.saved_model.load(str(models.save(tmp_path, scatter_at, indices=([1], tf.int64))))
    for run in (function, graph(lambda indices: function(indices)), loaded.signatures[models.KEY]):
        with pytest.raises(tf.errors.InvalidArgumentError, match=str(2**40)):
            run(indices=tf.constant([2**40]))


def test_an_index_out_of_range_raises_on_a_cpu():
    function = graph(lambda indices: scatter_elements(ROW, indices, [9.0]))
    with tf.device("CPU"), pytest.raises(tf.errors.InvalidArgumentError, match=str(-(2**32))):
        function(tf.constant([-(2**32)]))


def test_int64_outputs_are_made_as_int64():
    """The rows of this empty tensor outnumber int32, and so does the slice's length."""
    function = graph(lambda x, end: dynamic_strided_slice(x, [1], end))
    assert function(tf.zeros([2**33, 0]), tf.constant([2**32 + 3])).shape == (2**32 + 2, 0)


class Features(keras.layers.Layer):
    def call(self, x):
        x = tf.reshape(x, [-1, 1, 3, 4])
        y = scatter_elements(increment(x, 0.5), [[[[1, 1, 0, 3]]]], x, axis=3, reduction="add")
        y = dynamic_strided_slice(pool2d(y, [1, 2], pooling_type="avg"), [0], [2], axes=[2])
        return tf.reshape(y, [-1, 4])


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=needs_xla)])
def test_keras_trains_through_the_ops(jit_compile):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([12]), keras.layers.Dense(12), Features()])
    model.compile(keras.optimizers.SGD(0.2), "mse", jit_compile=jit_compile)
    x = np.random.default_rng(0).normal(size=(16, 12)).astype(np.float32)
    losses = model.fit(x, Features()(x), epochs=20, verbose=0).history["loss"]
    assert model.jit_compile == jit_compile
    assert losses[-1] < losses[0] / 4
    np.testing.assert_allclose(model.predict(x, verbose=0), model(x), atol=1e-2)


@needs_xla
@pytest.mark.parametrize(
    "function",
    [nonzero, unique, lambda x: dynamic_strided_slice(x, [0], tf.cast(x[:1], tf.int32))],
    ids=["nonzero", "unique", "slice"],
)
def test_an_exact_size_under_xla_gives_the_remedy(function):
    with pytest.raises(INVALID, match=r"Pass size= .* or use jit_compile=False"):
        graph(function, jit_compile=True)(tf.constant(ROW))


@needs_xla
def test_gradients_of_padded_results_under_xla():
    def gradient(x, begin):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = unique(dynamic_strided_slice(x, begin, [4], size=4, fill_value=2), size=5)[0]
        return tape.gradient(y, x)

    actual = graph(gradient, jit_compile=True)(tf.constant(ROW), tf.constant([1], tf.int64))
    assert actual.numpy().tolist() == [0, 1, 1, 1]
