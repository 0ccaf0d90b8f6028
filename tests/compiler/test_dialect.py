"""What TensorRT 8.6 gets in place of plain ONNX has the same meaning."""

import numpy as np
import onnx
import tensorflow as tf
from support.lowering import check

import tftrt_ops
from tftrt_ops.compiler.emitting.examples import floats, weight
from tftrt_ops.compiler.planning import reference

X = np.float32([[2, -1, 0.5], [-np.inf, 3, 0]])


def for_the_parser(function):
    [group] = check(function, floats("n", 3)).groups
    model = onnx.load_from_string(group.for_parser)
    found = reference.session(model).run(None, {"input_0": X})
    for actual, expected in zip(found, function(tf.constant(X)), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6)
    return model


def test_no_constant_is_a_lone_infinity_or_nan():
    def function(x):
        running = tf.scan(lambda a, b: tf.maximum(a, tf.where(b > 1, b, -np.inf)), x, x[0])
        return tf.where(x > 0, x, np.nan), x > -np.inf, x + [np.inf], running  # noqa: RUF005

    constants = map(onnx.numpy_helper.to_array, for_the_parser(function).graph.initializer)
    special = [array for array in constants if not np.isfinite(array).all()]
    assert len(special) == 3 and all(array.size == 2 for array in special)


def test_a_plugins_constants_are_not_copies():
    def function(x, updates):
        return tftrt_ops.scatter_elements(x, np.eye(90, 70, dtype=np.int32), updates, 0, "add")

    [group] = check(function, floats("n", 70), weight(90, 70), lengths=(2, 5)).groups
    graph = onnx.load_from_string(group.for_parser).graph
    makers = {node.output[0]: node for node in graph.node}
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    [plugin] = [node for node in graph.node if node.name in group.plugins]
    assert group.weights and [makers[name].op_type for name in plugin.input[1:]] == ["Reshape"] * 2
    assert [shapes[makers[name].input[1]].tolist() for name in plugin.input[1:]] == [[90, 70]] * 2


def test_a_loops_results_are_not_copies():
    model = for_the_parser(lambda x: [tf.scan(lambda a, b: a / 2 + b, x, x[0])])
    [body] = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    [add] = [node for node in body.node if node.op_type == "Add"]
    assert [result.name for result in body.output[1:]] == [add.output[0]] * 2
