"""Carries what is known of a tensor into the body of a branch or a loop, and out again."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, kernels, lists
from tftrt_ops.compiler.analysis.dims import Dim, Shape
from tftrt_ops.compiler.analysis.facts import Facts
from tftrt_ops.compiler.analysis.graph import Node, Tensor


def roots(size: Dim) -> list[Dim]:
    """The sizes that it equals, unless one of them is 1 and was broadcast."""
    atom = dims.as_atom(size)
    if atom and atom.kind == "broadcast":
        return [root for operand in atom.operands for root in roots(operand)]
    if atom and atom.kind == "axis" and (likely := atom.home[0].likely):
        return roots(likely[atom.home[1]])
    return [size]


def alike(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes are equal, unless an axis of length 1 was broadcast in one of them."""
    if a is None or b is None or len(a) != len(b):
        return False
    return all(set(roots(m)) & set(roots(n)) for m, n in zip(a, b, strict=True))


def is_outside(size: Dim, inner: Collection[Node]) -> bool:
    """Whether a size means something beyond the body that has these nodes."""
    return not any(axis.home[0].node in inner for axis in dims.axes_in(size))


@dataclasses.dataclass(frozen=True)
class Summary:
    """What is true of several tensors, such as a loop's state at every step."""

    shape: tuple[Dim | None, ...] | None = None
    bounds: tuple[int, int] | None = None
    item_type: tf.DType | None = None  # If they are lists. The rest is then about their items.
    blank: bool = False

    @staticmethod
    def of(tensor: Tensor, inner: Collection[Node] = ()) -> Summary:
        held = tensor.held
        if held.dims is None or held.dtype == tf.variant:
            return Summary()
        shape = tuple(size if is_outside(size, inner) else None for size in held.dims)
        return Summary(shape, held.bounds, tensor.stacked and held.dtype, held.blank)

    def __or__(self, other: Summary) -> Summary:
        if self.shape is None or other.shape is None:
            return Summary()
        a, b = self.shape, other.shape
        if self.blank != other.blank:  # Items that were never written take the others' shape.
            a, b = (a + b[1:], b) if self.blank else (a, b + a[1:])
        if len(a) != len(b):
            return Summary()
        bounds = None
        if self.bounds and other.bounds:
            bounds = min(self.bounds[0], other.bounds[0]), max(self.bounds[1], other.bounds[1])
        shape = tuple(m if m == n else None for m, n in zip(a, b, strict=True))
        return Summary(shape, bounds, self.item_type, self.blank and other.blank)

    def give(self, tensor: Tensor, facts: Facts, likely: Shape | None = None) -> None:
        """Adds this to what is known of `tensor`."""
        if self.item_type:
            tensor.dims = ()
            tensor.stacked = Tensor(tensor.node, tensor.index, self.item_type, blank=self.blank)
        held = tensor.held
        if self.shape is not None:
            facts.settle(held, [self.shape] + ([] if held.dims is None else [held.dims]))
            held.likely = likely if len(likely or ()) == held.rank else None
        if held.dtype.is_integer:
            held.bounds = self.bounds or (int(held.dtype.min), int(held.dtype.max))


def copy_facts(source: Tensor, argument: Tensor) -> None:
    """For an argument that is always `source`."""
    for fact in ("dims", "constant", "value", "sizes", "bounds", "variable", "assumed"):
        setattr(argument, fact, getattr(source, fact))
    if source.constant and isinstance(source.constant.source, kernels.Derivation):
        read = functools.partial(source.constant.source)  # The argument's own node derives nothing.
        argument.constant = dataclasses.replace(source.constant, source=read)
    argument.stacked = source.stacked and lists.like(argument, source.stacked)
