"""Matrix products. An Einsum becomes a MatMul too, which TensorRT fuses with its neighbours."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import FLOATS, Node, Tensor
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.examples import Example, floats, ints, weight
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering.math import raw
from tftrt_ops.compiler.lowering.reducers import reduce


@lowers(
    "MatMul",
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchMatMulV3",
    examples=[
        Example(tf.matmul, floats("n", 5), weight(5, 3)),
        Example(raw("MatMul", transpose_b=True), floats("n", 64), weight(80, 64)),
        Example(raw("MatMul", transpose_a=True), floats("k", "n"), floats("k", 3)),
        Example(raw("BatchMatMul", adj_x=True), floats("n", 4, 2), floats("n", 4, 3)),
        Example(raw("BatchMatMulV2", adj_y=True), floats("n", 1, "m", 4), floats(3, "m", 4)),
        Example(raw("BatchMatMulV2"), weight(2, 4), floats("n", 4, "m")),
        Example(
            lambda x: raw("BatchMatMulV3")(x, x, x.dtype), floats("n", 3, 3, dtypes=[tf.float32])
        ),
        Example(tf.matmul, ints("n", 2), ints(2, 2), refused="cast"),
    ],
    limits="floats",
)
def matmul(g: Builder, node: Node) -> Result:
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    factors = []
    for x, flag in zip(node.inputs, flags, strict=True):
        g.require_type(x, FLOATS)
        swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2] if node.attrs[flag] else None
        factors.append(g.cast(g.weight(x, permutation=swap), node.output.dtype))
    return g.MatMul(*factors)


class _Factor:
    """An operand of an Einsum, with a label for each axis."""

    def __init__(self, x: Data, labels: Sequence[str], shape: Sequence[Dim]) -> None:
        self.x, self.labels = x, list(labels)
        self.sizes = dict(zip(labels, shape, strict=True))

    def summed_down_to(self, g: Builder, wanted: Sequence[str]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        if not axes:
            return self
        kept = [label for label in self.labels if label in wanted]
        total = reduce(g, "Sum", self.x, axes)
        total.dims = tuple(self.sizes[label] for label in kept)
        return _Factor(total, kept, total.dims)

    def arranged(self, g: Builder, groups: Sequence[Sequence[str]]) -> Value:
        """With one axis for each group of labels. A label that it lacks counts as a size of 1."""
        order = [self.labels.index(n) for group in groups for n in group if n in self.labels]
        shape = [dims.product(self.sizes.get(label, 1) for label in group) for group in groups]
        static = dims.static(shape)
        if isinstance(self.x, Tensor) and static is not None:
            return g.weight(self.x, permutation=order, shape=static)
        return g.reshape(g.transpose(self.x, order), shape)


def axis_labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its right, as they broadcast."""
    before, dots, after = text.partition("...")
    count = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, reversed(range(count))), *after]


def _apart(labels: Sequence[str]) -> list[list[str]]:
    return [[label] for label in labels]


def _einsum(equation: str, *inputs: Any, **options: Any) -> Example:
    return Example(lambda *xs: tf.raw_ops.Einsum(inputs=xs, equation=equation), *inputs, **options)


@lowers(
    "Einsum",
    examples=[
        _einsum("abc,cde->abde", floats("n", "m", 64), weight(64, 9, 8)),
        _einsum("abcd,cde->abe", floats("n", "m", 2, 4), weight(2, 4, 3)),
        _einsum("aecd,abcd->acbe", floats("n", "k", 2, 4), floats("n", "m", 2, 4)),
        _einsum("acbe,aecd->abcd", floats("n", 2, "m", "k"), floats("n", "k", 2, 4)),
        _einsum("...ij,...jK->K...i", floats("n", 1, 2, 3), floats("m", 3, 4)),
        _einsum("oi,bij->bjo", weight(5, 3), floats("n", 3, "m")),
        _einsum("bij,bij->b", floats("n", "m", "k"), floats("n", "m", "k")),
        _einsum("i,i->", floats("n"), floats("n")),
        _einsum("ix,j->ji", floats("n", 2), floats("m")),
        _einsum("i...k->k...", floats("n", 2, 3)),
        _einsum("ii->i", floats(3, 3), refused="diagonal"),
    ],
    limits="floats, and no diagonals",
)
def einsum(g: Builder, node: Node) -> Result:
    g.require_type(node.inputs[0], FLOATS)
    operands, output = node.attrs["equation"].replace(" ", "").split("->")
    result = axis_labels(output, node.output.rank)
    factors = [
        _Factor(x, axis_labels(text, x.rank), x.shape)
        for x, text in zip(node.inputs, operands.split(","), strict=True)
    ]
    g.require(
        all(len(set(labels)) == len(labels) for labels in (result, *(f.labels for f in factors))),
        "a repeated label takes a diagonal, which TensorRT cannot; multiply by tf.eye and sum",
    )
    if len(factors) == 1:
        return factors[0].summed_down_to(g, result).arranged(g, _apart(result))
    a, b = factors
    a, b = a.summed_down_to(g, result + b.labels), b.summed_down_to(g, result + a.labels)
    if all(label in result for label in a.labels):
        return g.Mul(a.arranged(g, _apart(result)), b.arranged(g, _apart(result)))
    # A weight goes on the right. So, failing that, does the factor that has the last axis.
    first, second = (bool(x.constant) for x in node.inputs)
    if first > second or (first == second and result and result[-1] not in b.labels):
        a, b = b, a
    return _contract(g, a, b, result, node.output.shape)


def _contract(g: Builder, a: _Factor, b: _Factor, result: list[str], shape: Sequence[Dim]) -> Value:
    """Rows keep their own axes, since merging free sizes takes arithmetic on shapes."""
    inner = [label for label in a.labels if label not in result]
    batch = [label for label in result if label in a.labels and label in b.labels]
    rows = [label for label in result if label not in b.labels]
    columns = [label for label in result if label not in a.labels]
    leading = _apart(batch + rows[:-1])
    left = a.arranged(g, [*leading, rows[-1:], inner])
    right = b.arranged(g, [*(leading if batch else []), inner, columns])
    sizes, order = dict(zip(result, shape, strict=True)), batch + rows + columns
    product = g.MatMul(left, right)
    groups = [*leading, rows[-1:], columns]
    product.dims = tuple(dims.product(sizes[label] for label in group) for group in groups)
    product = g.reshape(product, [sizes[label] for label in order])
    return g.transpose(product, [order.index(label) for label in result])
