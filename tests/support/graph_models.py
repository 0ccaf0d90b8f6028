"""Graph networks and bags of embeddings, spelled as their libraries spell them."""

import numpy as np
import tensorflow as tf

HEADS, WIDTH, WORDS = 2, 8, 50


def _weights(seed, *shape):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, shape).astype(np.float32)


def with_self_loops(edges, count):
    """Each node gets one loop, and the edges are sorted."""
    loops = tf.repeat(tf.range(count)[:, None], 2, -1)
    edges = tf.concat([edges[tf.not_equal(edges[:, 0], edges[:, 1])], loops], 0)
    return tf.sparse.reorder(tf.SparseTensor(edges, tf.ones_like(edges[:, 0]), [count] * 2)).indices


def segment_softmax(x, ids, count):
    powers = tf.exp(x - tf.gather(tf.math.unsorted_segment_max(x, ids, count), ids))
    return powers / tf.gather(tf.math.unsorted_segment_sum(powers, ids, count), ids)


def attention(x, edges):
    count = tf.shape(x, tf.int64)[0]
    sources, targets = tf.unstack(with_self_loops(edges, count), axis=1)
    x = tf.reshape(x @ _weights(0, WIDTH, WIDTH), [-1, HEADS, WIDTH // HEADS])
    own, other = (tf.reduce_sum(x * _weights(i, *x.shape[1:]), -1) for i in (1, 2))
    scores = tf.nn.leaky_relu(tf.gather(own, targets) + tf.gather(other, sources))
    messages = segment_softmax(scores, targets, count)[..., None] * tf.gather(x, sources)
    return tf.reshape(tf.math.unsorted_segment_sum(messages, targets, count), [-1, WIDTH])


def network(x, edges, strengths):
    """Every size follows from shapes."""
    matrix = tf.SparseTensor(edges, strengths, [tf.shape(x, tf.int64)[0]] * 2)
    y = tf.nn.elu(attention(tf.nn.elu(attention(x, edges)), edges))
    y = tf.sparse.sparse_dense_matmul(matrix, y @ _weights(3, WIDTH, 7))
    strong = tf.boolean_mask(edges, strengths > 0.5)
    near = tf.math.unsorted_segment_mean(tf.gather(x, strong[:, 0]), strong[:, 1], tf.shape(x)[0])
    return {"y": y, "back": tf.sparse.sparse_dense_matmul(tf.sparse.transpose(matrix), near)}


def pooled(x, graph_ids):
    """The number of graphs is data."""
    y = tf.nn.relu(x @ _weights(4, WIDTH, WIDTH))
    pools = [pool(y, graph_ids) for pool in (tf.math.segment_mean, tf.math.segment_max)]
    total = tf.math.unsorted_segment_sum(y, graph_ids, tf.reduce_max(graph_ids) + 1)
    return {"y": tf.concat(pools, 1) @ _weights(5, 2 * WIDTH, 3), "total": total}


NETWORK_SPECS = {"x": [None, WIDTH], "edges": ([None, 2], tf.int64), "strengths": [None]}
POOLED_SPECS = {"x": [None, WIDTH], "graph_ids": ([None], tf.int64)}


def graph(nodes, edges):
    random = np.random.default_rng(nodes)
    return {
        "x": random.standard_normal((nodes, WIDTH), np.float32),
        "edges": random.integers(0, nodes, (edges, 2)),
        "strengths": random.random(edges, np.float32),
    }


def graphs(nodes, count):
    ids = np.sort(np.random.default_rng(nodes).integers(0, count, nodes))
    return {"x": graph(nodes, 0)["x"], "graph_ids": ids}


class Bags(tf.Module):
    """Looks up sparse ids in every way. The number of rows is an input's value, or its length."""

    def __init__(self, rows_are_data):
        self.table, self.rows_are_data = tf.Variable(_weights(6, WORDS, WIDTH)), rows_are_data

    @tf.function(
        input_signature=[
            tf.TensorSpec([None, 2], tf.int64, "points"),
            tf.TensorSpec([None], tf.int64, "ids"),
            tf.TensorSpec([None], tf.float32, "weights"),
            tf.TensorSpec([2], tf.int64, "shape"),
            tf.TensorSpec([None, 3], tf.float32, "dense"),
        ],
        autograph=False,
    )
    def __call__(self, points, ids, weights, shape, dense):
        shape = shape if self.rows_are_data else [tf.shape(dense, tf.int64)[0], 6]
        bags, scales = (tf.SparseTensor(points, x, shape) for x in (ids, weights))
        valid = bags.with_values(tf.maximum(ids, 0))
        found = {}
        for combiner, given in [("sum", scales), ("mean", None), ("sqrtn", scales)]:
            safe = tf.nn.safe_embedding_lookup_sparse(self.table, bags, given, combiner)
            found[f"safe_{combiner}"] = tf.concat([safe, dense], 1)
            found[combiner] = tf.nn.embedding_lookup_sparse(self.table, valid, given, combiner)
        found["default"] = tf.nn.safe_embedding_lookup_sparse(
            self.table, bags, scales, default_id=7, max_norm=0.5
        )
        return found


def bags(rows):
    """Some rows are empty, some ids are -1, and some weights are not positive."""
    random = np.random.default_rng(rows)
    filled = (random.random((rows, 6)) < 0.5) & (random.random((rows, 1)) < 0.7)
    filled[0, 0] = True
    points = np.argwhere(filled)
    return {
        "points": points,
        "ids": random.integers(-8, WORDS, len(points)).clip(-1),
        "weights": random.integers(-1, 5, len(points)).astype(np.float32) / 2,
        "shape": np.array([rows, 6]),
        "dense": random.random((rows, 3), np.float32),
    }
