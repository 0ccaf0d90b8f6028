"""Which lists of edges lose their sorting and their masks, and which sums become one plugin."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from support import graph_models
from support.lowering import EVERYTHING, check

from tftrt_ops.compiler.emitting.examples import bools, floats, indices, ints, weight
from tftrt_ops.compiler.planning import reference

INT64 = [tf.int64]
NODES, EDGES = floats(5, 4), indices("e", 2, dtypes=INT64)


def ops_in(planned):
    return {node.op for node in planned.flat.graph.node}


def summed(messages, targets):
    return tf.math.unsorted_segment_sum(messages, targets, 5)


def sorted_edges(edges):
    return tf.sparse.reorder(tf.SparseTensor(edges, edges[:, 0], [5, 5])).indices


@pytest.mark.parametrize(
    ("weights", "fused"),
    [(("e", 1, 1), True), (("e", 2, 1), True), (("e", 2, 3), True), (("e", 1, 3), False)],
)
def test_messages_are_stored_only_if_a_weight_spans_heads(weights, fused):
    def layer(x, edges, w):
        return summed(w * tf.gather(x, edges[:, 0]), edges[:, 1])

    planned = check(layer, floats(5, 2, 3), EDGES, floats(*weights))
    assert ops_in(planned).isdisjoint({"GatherV2", "Mul"}) == fused and not planned.outside


def test_a_free_axis_of_length_1_still_broadcasts():
    def layer(x, sources, w, targets):
        return summed(tf.gather(x, sources) * w, targets)

    for sources, w in [("one", 6), (6, "one")]:
        inputs = NODES, indices(sources), floats(w, 1), indices(6)
        assert "TftrtGatherScatter" in ops_in(check(layer, *inputs, lengths=(1, 1)))


def far(x, edges):
    return tf.gather(x, edges[:, 0])


def near(x, edges):
    return tf.gather(x * x, edges[:, 1])


def read_again(x, edges):
    total = far(x, edges) + near(x, edges)
    return tf.nn.relu(total + tf.reduce_max(total, 0))


PAIRS = {
    "both ends": (lambda x, e: tf.nn.relu(tf.nn.bias_add(near(x, e) + far(x, e), x[0])), True),
    "one end": (lambda x, e: tf.nn.leaky_relu(far(x, e) + x[0]), True),
    "two sources": (lambda x, e: tf.nn.relu(far(x, e) + far(-x, e[::-1])), False),
    "a longer table": (lambda x, e: far(x, e) + near(tf.concat([x, x], 0), e), False),
    "a narrower table": (lambda x, e: far(x, e) + near(x[:, :1], e), False),
    "a term of the edges": (lambda x, e: far(x, e) + tf.cast(e[:, :1] > 1, x.dtype), False),
    "another activation": (lambda x, e: tf.abs(far(x, e) + near(x, e)), False),
    "read again": (read_again, False),
}


@pytest.mark.parametrize("name", PAIRS)
def test_which_pairs_of_nodes_become_one_plugin(name):
    messages, fused = PAIRS[name]
    planned = check(lambda x, edges: summed(messages(x, edges), edges[:, 1]), NODES, EDGES)
    assert ("TftrtPairSum" in ops_in(planned)) == fused


def test_pairs_take_padded_edges_and_nodes():
    def layer(x, edges, kept):
        x = tf.concat([x, x[kept]], 0)
        edges = tf.cumsum(edges[edges[:, 0] > 1]) % tf.shape(x)[0]
        messages = tf.nn.relu(far(x, edges) + near(x, edges))
        return tf.math.unsorted_segment_sum(messages, edges[:, 1], tf.shape(x)[0])

    planned = check(layer, NODES, ints("e", 2, low=0), bools(5), lengths=(1, 30))
    assert "TftrtPairSum" in ops_in(planned) and len(planned.groups) == 1 and not planned.outside


@pytest.mark.parametrize("change", [{"exclude": ("GatherV2",)}, {"rewrite_stock_ops": False}])
def test_settings_keep_the_stock_ops(change):
    def layer(x, edges):
        return summed(tf.gather(x, edges[:, 0]), edges[:, 1])

    planned = check(layer, NODES, EDGES, settings=dataclasses.replace(EVERYTHING, **change))
    assert {"GatherV2", "UnsortedSegmentSum"} <= ops_in(planned)


def test_masked_edges_may_hold_anything():
    def layer(x, edges, w):
        kept = tf.reduce_all((edges >= 0) & (edges < 5), 1) & (w > 0)
        edges, w = edges[kept], w[kept]
        messages = tf.concat([tf.gather(x, edges[:, 0]), tf.math.log(w)[:, None]], 1)
        return tf.math.unsorted_segment_max(messages, edges[:, 1], 5)

    wild = indices("e", 2, low=-1, high=5, dtypes=INT64, edges=[2**40])
    planned = check(layer, NODES, wild, floats("e"), lengths=(1, 30))
    assert "Where" not in ops_in(planned) and not planned.outside


def test_lists_that_are_masked_apart_are_joined_alike():
    def layer(sources, targets, kept):
        sources, targets = (tf.concat([tf.range(5), x[kept]], 0) for x in (sources, targets))
        return summed(sources, targets)

    planned = check(layer, ints("e"), ints("e", low=0), bools("e"))
    assert "Where" not in ops_in(planned) and not planned.outside


@pytest.mark.parametrize(
    "messages",
    [
        lambda edges, w: w,
        lambda edges, w: tf.cumsum(tf.gather(w, edges[:, 0] * 0)),
        lambda edges, w: tf.gather(w, edges[:, 0] * 0) * tf.range(tf.size(w), dtype=w.dtype),
        lambda edges, w: tf.cast(tf.minimum(edges[::-1, 0], 9) > 2, w.dtype),
    ],
    ids=["another list", "running sum", "positions", "reversed"],
)
def test_edges_stay_sorted_where_their_order_matters(messages):
    def layer(edges, w):
        edges = sorted_edges(edges)
        return summed(messages(edges, w), edges[:, 1])

    assert "SparseReorder" in ops_in(check(layer, EDGES, floats("e")))


def test_int64_is_compared_narrowed_only_beside_the_ids():
    def layer(edges, column):
        edges = edges[tf.not_equal(edges[:, 0], edges[:, 1])]
        return summed(tf.ones_like(edges[:, 0], tf.int32), edges[:, column])

    points = indices(3, 3, dtypes=INT64, data=[[2**40, 1, 1], [1, 1, 2], [-(2**40), -(2**41), 3]])
    assert not check(lambda edges: layer(edges, 1), points).outside
    assert "NotEqual" in {n.op for n in check(lambda edges: layer(edges, 2), points).outside}


def test_twin_layers_share_their_edges():
    def layers(x, edges):
        return graph_models.attention(graph_models.attention(x, edges), edges)

    planned = check(layers, floats(5, graph_models.WIDTH), EDGES, lengths=(0, 20))
    assert [node.op for node in planned.flat.graph.node].count("NotEqual") == 1


def test_bags_of_three_axes():
    def lookup(table, points, ids, like):
        bags = tf.SparseTensor(points, ids, [tf.size(like, tf.int64) + 1, 3, 4])
        return tf.nn.safe_embedding_lookup_sparse(table, bags)

    points = indices(3, 3, dtypes=INT64, data=[[0, 1, 0], [0, 1, 3], [1, 2, 1]])
    assert not check(lookup, weight(5, 4), points, ints(3, low=-1), floats("n")).outside


@pytest.mark.parametrize("lookup", ["embedding_lookup_sparse", "safe_embedding_lookup_sparse"])
def test_bags_from_padded_ids(lookup):
    def bags(table, ids):
        return getattr(tf.nn, lookup)(table, tf.sparse.from_dense(ids), None, "mean")

    ids = indices("n", 6, dtypes=INT64, edges=np.zeros(3))
    assert not check(bags, weight(5, 4), ids, measured=True).outside


@pytest.mark.parametrize("ids", [[0, 2**32 + 1], [-(2**32), 1]])
def test_sorted_ids_that_a_cast_wraps_are_left_to_the_fallback(ids):
    def total(x, ids):
        return tf.math.segment_sum(x, tf.cast(ids, tf.int32))

    with pytest.raises(reference.FallsBack):
        check(total, floats(2), indices(2, dtypes=INT64, data=ids))
