"""Whole graph networks and recommenders. With no GPU, ONNX Runtime checks them at conversion."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import graph_models, models
from support.lowering import assert_close

import tftrt_ops
from tftrt_ops.compiler.planning import reference
from tftrt_ops.runtime import evidence

pytestmark = pytest.mark.tensorrt


def whole(plain, samples, precision="FP32"):
    """The original and the converted signature, which is one engine with nothing outside."""
    out = plain.with_name(precision)
    report = tftrt_ops.convert(plain, out, samples, precision, optimization_level=0)
    assert len(report.engines) == 1 and not report.outside, report
    loaded = tf.saved_model.load(str(plain))
    return (lambda **inputs: loaded.signatures[models.KEY](**inputs)), tftrt_ops.load(out)


def assert_agree(original, converted, inputs, tolerance=2e-3):
    """The tolerance allows for TF32."""
    inputs = tf.nest.map_structure(tf.constant, inputs)
    expected, actual = original(**inputs), converted(**inputs)
    assert actual.keys() == expected.keys()
    for name, answer in expected.items():
        print(name)
        assert_close(np.asarray(actual[name]), answer.numpy(), tolerance)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "plain"
    return models.save(path, graph_models.network, **graph_models.NETWORK_SPECS)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("FP32", 2e-3), pytest.param("FP16", 2e-2, marks=pytest.mark.gpu)]
)
def test_a_graph_network_is_one_engine(network, precision, tolerance):
    pair = whole(network, [graph_models.graph(2, 1), graph_models.graph(300, 2000)], precision)
    with models.in_engines():
        for nodes, edges in [(3, 40), (57, 9), (200, 1500)]:
            assert_agree(*pair, graph_models.graph(nodes, edges), tolerance)
        if models.ON_GPU:  # A CPU raises.
            strays = graph_models.graph(20, 90)
            strays["edges"][:5] = [[-1, 3], [4, -2], [5, 20], [21, 6], [2**30, 2**30 + 1]]
            assert_agree(*pair, strays, tolerance)
    assert_agree(*pair, graph_models.graph(400, 0), tolerance)


def assert_exports(plain, function, inputs):
    path = plain.with_name("model.onnx")
    tftrt_ops.export_onnx(plain, path, plugins=False)
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    names = [port.name for port in model.graph.output]
    expected = function(**tf.nest.map_structure(tf.constant, inputs))
    for name, found in zip(names, reference.session(model).run(names, inputs), strict=True):
        assert_close(found, expected[name].numpy(), 2e-3)


def test_a_graph_network_exports_as_standard_ops(network):
    assert_exports(network, graph_models.network, graph_models.graph(30, 100))


def test_pooling_over_graphs_falls_back_only_for_far_more_of_them(tmp_path):
    plain = models.save(tmp_path / "plain", graph_models.pooled, **graph_models.POOLED_SPECS)
    pair = whole(plain, [graph_models.graphs(2, 1), graph_models.graphs(300, 20)])
    with models.in_engines():
        for nodes, count in [(5, 30), (200, 7)]:
            assert_agree(*pair, graph_models.graphs(nodes, count))
    assert_agree(*pair, graph_models.graphs(100, 5000))
    assert_exports(plain, graph_models.pooled, graph_models.graphs(40, 90))
    if models.ON_GPU:
        with pytest.raises(tftrt_ops.FallbackError), evidence.engines_must_run():
            pair[1](**graph_models.graphs(100, 5000))


@pytest.mark.parametrize("rows_are_data", [False, True])
def test_sparse_lookups_are_one_engine(tmp_path, rows_are_data):
    module = graph_models.Bags(rows_are_data)
    tf.saved_model.save(module, str(tmp_path / "plain"), module.__call__)
    pair = whole(tmp_path / "plain", [graph_models.bags(1), graph_models.bags(100)])
    pruned = graph_models.bags(20)
    pruned["ids"][:] = -1
    with models.in_engines():
        for inputs in (graph_models.bags(9), graph_models.bags(64), pruned):
            assert_agree(*pair, inputs)
    if rows_are_data:
        assert_exports(tmp_path / "plain", module, graph_models.bags(9))
