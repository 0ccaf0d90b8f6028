"""Keras 3's argmax finds negative zeros by their bits, which no engine can read."""

import math

import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import INT32_MIN, Graph, Node, Tensor
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.model.settings import Settings


def _operand(tensor: Tensor, op: str, constant: int) -> Tensor | None:
    """x, if the tensor is `op(x, constant)`."""
    node = tensor.node
    if node.op != op or node.refusal:
        return None
    x, other = node.inputs
    return x if other.value is not None and other.dims == () and other.value == constant else None


def _finds_negative_zeros(node: Node) -> bool:
    if node.op != "LogicalAnd" or node.refusal or node.known:
        return False
    x, sign = _operand(node.inputs[0], "Equal", 0), _operand(node.inputs[1], "Less", 0)
    bits = sign and _operand(sign, "BitwiseAnd", INT32_MIN)
    if not x or not bits or (x.dtype, bits.dtype) != (tf.float32, tf.int32):
        return False
    return bits.node.op == "Bitcast" and bits.node.inputs[0] is x


def divide_by_zeros(graph: Graph, settings: Settings, exporting: bool) -> bool:
    """A zero's reciprocal shows its sign."""

    def trace(is_zero: tf.Tensor, x: tf.Tensor) -> list[tf.Tensor]:
        return [is_zero & tf.equal(1 / x, -math.inf)]

    found = [node for node in graph.nodes if _finds_negative_zeros(node)]
    for node in found:
        graph.expand(node, [node.inputs[0], node.inputs[0].node.inputs[0]], trace)
    return bool(found)


passes.STANDARD_PASSES.append(divide_by_zeros)
