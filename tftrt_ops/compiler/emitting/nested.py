"""A builder for the body of a branch or a loop."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.graph import Tensor
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.network import Op, Subgraph, Value, next_serial


class Nested(Builder):
    """It can use all that `outer` has made, and `outer` never reuses what it makes."""

    def __init__(self, outer: Builder, plugins: bool = True) -> None:
        for name, held in vars(outer).items():
            setattr(self, name, dict(held) if isinstance(held, dict) else held)
        self._outer, self._start = outer, next_serial()
        self._plugins, self.saturates, self.may_pad = plugins and outer._plugins, True, False

    @property
    def takes_plugins(self) -> bool:
        return self._plugins

    def take(self, tensor: Tensor) -> None:
        if tensor not in self._outer._values:
            self._outer.take(tensor)
        self.bind(tensor, self._outer._values[tensor])

    def initializer(self, constant: Constant, dtype: tf.DType) -> Value:
        return self._outer.initializer(constant, dtype)

    def plugin(self, *args: Any, **options: Any) -> list[Value]:
        results, builder = super().plugin(*args, **options), self._outer
        while isinstance(builder, Nested):
            builder = builder._outer
        builder.made_plugin = True
        return results

    def subgraph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Subgraph:
        """Of the ops that this builder made. Without this call they join the graph around it."""
        copies = [self.output(value, value.dims) for value in outputs]
        return Subgraph(inputs, copies, self._start)


def with_subgraphs(
    g: Builder,
    kind: str,
    inputs: Sequence[Value | None],
    outputs: Sequence[tf.DType],
    **subgraphs: Subgraph,
) -> list[Value]:
    """A Loop or an If, whose operands need not share a type."""
    op = Op(kind, inputs, subgraphs, g.node)
    op.outputs = [Value(dtype, op=op) for dtype in outputs]
    return list(op.outputs)
