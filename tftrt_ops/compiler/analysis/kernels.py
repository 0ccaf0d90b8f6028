"""Asks TensorFlow itself: its CPU kernels for values, and its shape functions for shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import (
    INTEGERS,
    Node,
    Tensor,
    stand_in,
    static_shape,
)
from tftrt_ops.model.graphs import in_order
from tftrt_ops.ops.cuda import meaning, plan


def _eager(attr: Any) -> Any:
    if isinstance(attr, list):
        return [_eager(item) for item in attr]
    return attr.as_datatype_enum if isinstance(attr, tf.DType) else attr


def run(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs for these inputs, which are first given the node's own types."""
    attrs = tuple(item for name, attr in node.attrs.items() for item in (name, _eager(attr)))
    with context.eager_mode(), tf.device("/CPU:0"):
        tensors = [
            tf.constant(np.asarray(array, tensor.dtype.as_numpy_dtype))
            for array, tensor in zip(inputs, node.inputs, strict=True)
        ]
        if node.op == plan.OP:  # This process does not have its function.
            outputs = meaning.load(node.attrs["meaning"], node.functions.__getitem__)(tensors)
        else:
            outputs = execute.execute(
                node.op.encode(), len(node.outputs), tensors, attrs, context.context()
            )
        return [np.asarray(output) for output in outputs]


class Derivation:
    """Computes a large tensor that follows from constants, each time that it is called."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __call__(self) -> Array:
        def is_derived(tensor: Tensor) -> bool:
            assert tensor.constant
            source = tensor.constant.source
            return isinstance(source, Derivation) and tensor.value is None

        def sources(node: Node) -> list[Node]:
            return [tensor.node for tensor in node.inputs if is_derived(tensor)]

        found: dict[Tensor, Array] = {}
        for node in in_order([self._tensor.node], sources):
            inputs = [found[t] if t in found else read(t) for t in node.inputs]
            found.update(zip(node.outputs, run(node, inputs), strict=True))
        return found[self._tensor]


def read(tensor: Tensor) -> Array:
    assert tensor.constant
    return tensor.constant.read() if tensor.value is None else tensor.value


class ShapeFunctions:
    """Layers repeat, so each question is asked once."""

    def __init__(self) -> None:
        self._scratch = tf.Graph()
        self._answers: dict[object, list[tf.TensorShape]] = {}

    def __call__(self, node: Node) -> list[tf.TensorShape]:
        question = (
            node.op,
            *(attr.SerializeToString() for attr in node.attr_protos.values()),
            *(str(static_shape(tensor)) for tensor in node.inputs),
            *(t.value.tobytes() if _may_steer(t) else None for t in node.inputs),  # type: ignore[union-attr]
        )
        if question not in self._answers:
            self._answers[question] = self._ask(node)
        return self._answers[question]

    def _ask(self, node: Node) -> list[tf.TensorShape]:
        try:
            with self._scratch.as_default():
                inputs = [
                    stand_in(t)
                    if t.value is None or _may_steer(t)
                    else tf.compat.v1.placeholder(t.dtype, t.value.shape)
                    for t in node.inputs
                ]
                types = [tensor.dtype for tensor in node.outputs]
                op = self._scratch.create_op(node.op, inputs, types, attrs=node.attr_protos)
            return [output.shape for output in op.outputs]
        except (ValueError, TypeError, tf.errors.OpError):  # It needs a function, or it will fail.
            return [tf.TensorShape(None)] * len(node.outputs)


def _may_steer(tensor: Tensor) -> bool:
    """Whether a shape function might read its value."""
    return tensor.value is not None and (tensor.dtype in INTEGERS or tensor.value.ndim == 0)
