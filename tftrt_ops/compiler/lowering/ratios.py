"""TensorFlow divides integers in float64. If the result is cast to float32, an engine can too."""

import tensorflow as tf

from tftrt_ops.compiler.analysis.edits import is_editable
from tftrt_ops.compiler.analysis.graph import INTEGERS, Graph, Node, Tensor
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, ints
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.math import LARGE_INTEGERS


def _is_integer(x: Tensor) -> bool:
    if x.value is not None:
        return bool(((x.value % 1 == 0) & (abs(x.value) <= 2**31)).all())
    if x.node.op != "Cast" or not is_editable(x.node):
        return False
    return x.node.inputs[0].dtype in INTEGERS and not x.node.inputs[0].wide


def _narrows_a_ratio(node: Node) -> bool:
    if node.op != "Cast" or (node.inputs[0].dtype, node.output.dtype) != (tf.float64, tf.float32):
        return False
    ratio = node.inputs[0].node
    return ratio.op == "RealDiv" and is_editable(ratio) and all(map(_is_integer, ratio.inputs))


def absorb_ratios(graph: Graph, exporting: bool) -> None:
    for ratio in (node.inputs[0] for node in graph.nodes if _narrows_a_ratio(node)):
        for tensor in (ratio, *ratio.node.inputs):
            tensor.node.absorbed = not tensor.node.known


passes.ABSORBERS.append(absorb_ratios)


@lowers(
    "Cast",
    priority=1,
    examples=[
        Example(
            lambda x, y: [tf.cast(z, tf.float32) for z in (x / y, x / 3, 7 / y, x / tf.size(x))],
            *(ints("n", 4, edges=LARGE_INTEGERS), ints(4, data=[1, -3, 0, 2**24 + 1])),
        ),
        Example(
            lambda x: x * tf.cast(tf.size(x) / 3, tf.float32), floats("n", dtypes=[tf.float32])
        ),
    ],
)
def divide_integers(g: Builder, node: Node) -> Value:
    g.require(_narrows_a_ratio(node), "it is no ratio of integers")

    def operand(x: Tensor) -> Value:
        g.require(not padding.padded_axes(g, x), "its operands may be padded differently")
        if x.value is not None:
            return g.value(x.value, tf.float32)
        return g.cast(x.node.inputs[0], tf.float32)

    with g.in_float32():
        return g.Div(*map(operand, node.inputs[0].node.inputs))
