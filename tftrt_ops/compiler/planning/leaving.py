"""The outputs of an engine, with the counts by which its op cuts off their padding."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.engines.recipe import NO_COUNT, count_name
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padded_layouts import packed
from tftrt_ops.compiler.planning.lower import LoweringFailed


class Leaving:
    def __init__(self, g: Builder, tensors: Sequence[Tensor]) -> None:
        self._g = g
        self._numbers: dict[Value, int] = {}
        self.values: list[Value] = []
        self.counts: list[tuple[int, ...]] = []  # This and `check` are as in a `Port`.
        self.check = NO_COUNT
        g.sees_padding = True
        for tensor in tensors:
            try:
                self._add(tensor)
            except Refusal as refusal:
                raise LoweringFailed(tensor.node, str(refusal)) from refusal
        if g.counts.checks:
            holds = functools.reduce(g.And, g.counts.checks)
            self.check = self._number(g.Sub(g.cast(holds, tf.int32), 1))
        self.count_outputs = {count_name(i): g.output(n, ()) for n, i in self._numbers.items()}

    def _add(self, tensor: Tensor) -> None:
        g = self._g
        if not padding.padded_axes(g, tensor):
            self.values.append(g.result(tensor))
            self.counts.append(())
            return
        g.node = tensor.node
        self.values.append(g.output(packed(g, tensor), tensor.shape))
        numbers = (
            self._number(g.true_size(n)) if g.is_padded(n) else NO_COUNT for n in tensor.shape
        )
        self.counts.append(tuple(numbers))

    def _number(self, count: Value) -> int:
        return self._numbers.setdefault(count, len(self._numbers))
