"""A dense layer on gathered rows runs before the gathers, if the samples show that this saves."""

import numpy as np
import pytest
import tensorflow as tf
from support import graph_models, models

import tftrt_ops
from tftrt_ops.compiler.lowering import early_products


def dense(x):
    weights = np.random.default_rng(x.shape[1]).uniform(-1, 1, (x.shape[1], 5))
    return tf.nn.relu(x @ np.float32(weights))


def both_ends(x, edges, strengths):
    return tf.concat([tf.gather(x, edges[:, 0]), strengths[:, None], tf.gather(x, edges[:, 1])], 1)


def two_rounds(x, edges, strengths):
    for _ in range(2):
        messages = dense(both_ends(x, edges, strengths))
        x = tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x)[0])
    return x


def passed(x, edges, _):
    messages = dense(tf.concat([tf.gather(x, edges[:, 0]), tf.gather(x, edges[:, 1])], 1))
    return tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x)[0])


def read_twice(*inputs):
    joined = both_ends(*inputs)
    return dense(joined) + joined[:, :5]


def mostly_of_edges(x, edges, strengths):
    return dense(tf.concat([tf.gather(x, edges[:, 0]), tf.tile(strengths[:, None], [1, 9])], 1))


# Each function, the edges of the largest sample of 20 nodes, and the number of layers that move.
CASES = {
    "two_rounds": (two_rounds, 200, 2),
    "passed": (passed, 200, 1),
    "few_edges": (two_rounds, 50, 0),
    "one_gather": (lambda x, edges, _: dense(tf.gather(x, edges[:, 0])), 200, 1),
    "stacked": (lambda x, e, _: dense(tf.concat([tf.gather(x, e[:, 0]), x], 0)), 200, 0),
    "read_twice": (read_twice, 200, 0),
    "mostly_of_edges": (mostly_of_edges, 200, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_the_answers_stay(name, tmp_path, monkeypatch):
    function, edges, expected = CASES[name]
    moved, move = set(), early_products._move
    monkeypatch.setattr(
        early_products, "_move", lambda g, node, *rest: (moved.add(node.name), move(g, node, *rest))
    )

    def network(x, edges, strengths):
        return {"y": function(x, edges, strengths)}

    original = models.save(tmp_path / "a", network, **graph_models.NETWORK_SPECS)
    samples = [graph_models.graph(2, 1), graph_models.graph(20, edges)]
    options = {"require_full": True, "optimization_level": 0}
    report = tftrt_ops.convert(original, tmp_path / "b", samples, **options)
    assert len(moved) == expected and report.passed
    unseen = tf.nest.map_structure(tf.constant, graph_models.graph(13, 41))
    if models.ON_GPU:  # A CPU raises.
        unseen["edges"] = tf.concat([np.int64([[-1, 2], [13, 3]]), unseen["edges"][2:]], 0)
    with models.in_engines():
        found = tftrt_ops.load(tmp_path / "b")(**unseen)["y"]
    tolerance = 2e-2 if models.ON_GPU else 1e-4  # For TF32.
    np.testing.assert_allclose(found, network(**unseen)["y"], tolerance, tolerance)
