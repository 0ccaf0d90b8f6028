"""Two graph networks from other people's libraries, with random weights, as they come.

Both libraries need Keras 2: `pip install spektral==1.3.1 tensorflow-gnn==1.0.3 tf_keras==2.17.0`,
and TF_USE_LEGACY_KERAS=1 before TensorFlow is imported.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

FEATURES, CLASSES, NEIGHBOURS = 32, 16, 10
NODE_COUNTS = (1_000, 10_000)

Built = tuple[Callable[..., tf.Tensor], list[tf.TensorSpec]]
_NODES = tf.TensorSpec([None, FEATURES], tf.float32, "x")
_EDGES = tf.TensorSpec([None, 2], tf.int64, "edges")


def spektral_general_gnn() -> Built:
    """Spektral's GeneralGNN at its default width and depth, classifying nodes."""
    from spektral.models import GeneralGNN

    model = GeneralGNN(CLASSES, pool=None)

    def serve(x: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
        nodes = tf.shape(x, tf.int64)[0]
        return model([x, tf.SparseTensor(edges, tf.ones(tf.shape(edges)[:1]), [nodes, nodes])])

    return serve, [_NODES, _EDGES]


def tfgnn_mpnn() -> Built:
    """Four rounds of TF-GNN's VanillaMPNN, classifying nodes."""
    import tensorflow_gnn as tfgnn
    from tensorflow_gnn.models.vanilla_mpnn import VanillaMPNNGraphUpdate

    rounds = [
        VanillaMPNNGraphUpdate(units=128, message_dim=128, receiver_tag=tfgnn.TARGET)
        for _ in range(4)
    ]
    head = tf.keras.layers.Dense(CLASSES)

    def serve(x: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
        nodes = tfgnn.NodeSet.from_fields(sizes=tf.shape(x)[:1], features={tfgnn.HIDDEN_STATE: x})
        adjacency = tfgnn.Adjacency.from_indices(("nodes", edges[:, 0]), ("nodes", edges[:, 1]))
        links = tfgnn.EdgeSet.from_fields(sizes=tf.shape(edges)[:1], adjacency=adjacency)
        graph = tfgnn.GraphTensor.from_pieces(
            node_sets={"nodes": nodes}, edge_sets={"links": links}
        )
        for update in rounds:
            graph = update(graph)
        return head(graph.node_sets["nodes"][tfgnn.HIDDEN_STATE])

    return serve, [_NODES, tf.TensorSpec([None, 2], tf.int32, "edges")]


MODELS = {"spektral_general_gnn": spektral_general_gnn, "tfgnn_mpnn": tfgnn_mpnn}


def export(name: str, folder: Path) -> None:
    """Writes `folder/model`, and one random graph for each size."""
    tf.keras.utils.set_random_seed(0)
    serve, specs = MODELS[name]()
    function = tf.function(lambda x, edges: {"logits": serve(x, edges)}, input_signature=specs)
    signature = function.get_concrete_function()
    root = tf.Module()
    root.weights = list(signature.variables)
    tf.saved_model.save(root, str(folder / "model"), signature)
    for nodes in NODE_COUNTS:
        sample = random_graph(nodes, specs[1].dtype)
        np.savez_compressed(folder / f"nodes_{nodes:07}.npz", **sample)


def random_graph(nodes: int, index: tf.DType) -> dict[str, Any]:
    random = np.random.default_rng(nodes)
    edges = random.integers(0, nodes, (nodes * NEIGHBOURS, 2))
    return {
        "x": random.normal(size=(nodes, FEATURES)).astype(np.float32),
        "edges": edges[np.lexsort(edges.T[::-1])].astype(index.as_numpy_dtype),
    }
