"""`segment_sum(relu(a[source] + b[target] + bias), target)`, as one plugin.

`early_products` gives a message-passing network's dense layer this form.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, dims, rows
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, through
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor
from tftrt_ops.compiler.analysis.shapes import shape_of
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, indices
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.plugins import add_plugin
from tftrt_ops.compiler.lowering.plugins_messages import sums_rows, true_sources
from tftrt_ops.model.settings import Settings
from tftrt_ops.native.op_library import raw_ops

OP = "TftrtPairSum"

shape_of(OP)(lambda node: [node.inputs[3].shape])


def _inner(tensor: Tensor) -> Node | None:
    """The node that makes it, if it may be replaced and nothing else needs the result."""
    while len(tensor.readers) == 1 and not tensor.fetched and is_editable(tensor.node):
        if tensor.node.op != "Identity":
            return tensor.node
        tensor = tensor.node.inputs[0]
    return None


def _terms(total: Tensor) -> list[Tensor]:
    node = _inner(total)
    is_bias = node and node.op == "BiasAdd" and node.attrs["data_format"] == "NHWC"
    if node and (is_bias or node.op in ("Add", "AddV2")):
        return [term for x in node.inputs for term in _terms(x)]
    return [through(total)]


def _activation(messages: Tensor) -> tuple[Tensor, float]:
    """Its input and its slope."""
    node = _inner(messages)
    if node and node.op in ("Relu", "LeakyRelu"):
        return node.inputs[0], 0 if node.op == "Relu" else node.attrs["alpha"]
    return messages, 1


def _fuse(graph: Graph, node: Node) -> bool:
    (messages, targets, count), shape = node.inputs, node.output.shape
    if dims.static(shape[1:]) is None:
        return False
    total, slope = _activation(messages)
    far, own, biases = [], [], []
    for term in _terms(total):
        if term.rank < len(shape) and not term.assumed:
            biases.append(term)
            continue
        if not rows.gathers_by_vector(term.node) or term.node.op == "ResourceGather":
            return False
        table, at = term.node.inputs[:2]
        if table.shape[1:] != shape[1:]:
            return False
        if through(at) is through(targets) and table.shape == shape:
            own.append(table)
        else:
            far.append((table, at))
    if len(far) != 1:
        return False

    def trace(
        table: tf.Tensor, sources: tf.Tensor, ids: tf.Tensor, size: tf.Tensor, *terms: tf.Tensor
    ) -> tf.Tensor:
        if not own:
            terms = (tf.zeros([tf.cast(size, tf.int32), *table.shape[1:]], table.dtype), *terms)
        added = functools.reduce(operator.add, terms)
        return raw_ops().tftrt_pair_sum(table, sources, ids, added, slope=slope)

    node.forward([Editor(graph, node).trace(trace, *far[0], targets, count, *own, *biases)])
    return True


def fuse_pairs(graph: Graph, settings: Settings, exporting: bool) -> bool:
    if exporting or not settings.rewrite_stock_ops:
        return False
    sums = (node for node in graph.nodes if node.op == "UnsortedSegmentSum" and sums_rows(node))
    return sum(_fuse(graph, node) for node in sums) > 0


passes.GRAPH_PASSES.append(fuse_pairs)


def _passed(activation: Callable[[tf.Tensor], tf.Tensor], both_ends: bool = True) -> Any:
    def layer(x: tf.Tensor, edges: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        total = tf.gather(x, edges[:, 0])
        if both_ends:
            total += tf.gather(x * x, edges[:, 1])
        return tf.math.unsorted_segment_sum(activation(total + bias), edges[:, 1], tf.shape(x)[0])

    return layer


def _passed_on_a_gpu(x: Array, edges: Array, bias: Array) -> Array:
    total = np.zeros(x.shape, np.float32)
    for source, target in (edge for edge in edges if 0 <= edge[1] < len(x)):
        sent = x[source] if 0 <= source < len(x) else 0
        total[target] += np.maximum(sent + (x[target] * x[target] + bias), 0)
    return total.astype(x.dtype)


_EDGES = indices("e", 2, high=1)
_WILD_EDGES = indices("e", 2, low=-1, high=3, edges=(2**32, -(2**32) + 1))
_EXAMPLES = [
    Example(raw_ops().tftrt_pair_sum, floats(4, 3), indices("e"), indices("e"), floats("n", 3)),
    Example(_passed(tf.nn.relu), floats("n", 8), _EDGES, floats(8), lengths=(2, 7)),
    Example(_passed(tf.nn.leaky_relu), floats("n", 2, 3), _EDGES, floats(3), lengths=(2, 7)),
    Example(_passed(tf.identity), floats(2, 4), _EDGES, floats()),
    Example(_passed(tf.nn.relu, False), floats("n", 4), _EDGES, floats(4), lengths=(2, 7)),
    Example(_passed(tf.nn.relu), floats("n", 3), _WILD_EDGES, floats(3), expect=_passed_on_a_gpu),
]


@lowers(OP, saturates=True, limits="A plugin.", examples=_EXAMPLES)
def pair_sum(g: Builder, node: Node) -> list[Value]:
    g.require(node.output.shape[0] != 0, "its output is empty, so an engine has nothing to do")
    plugin = defined.make_node(OP, node.attr_protos, Tsources=tf.int32, Ttargets=tf.int32)
    return add_plugin(g, plugin, node.inputs)


@padding.takes(OP)
def _with_padding(g: Builder, node: Node, lower: padding.Lower) -> Result:
    """Padded edges get no target."""
    table, sources, targets, own = node.inputs
    sources = padding.resized(g, true_sources(g, table, sources), 0, targets.shape[0])
    return lower(table, sources, padding.filled(g, targets, -1), own)
