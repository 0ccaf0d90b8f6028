"""What StridedSlice's five masks mean, axis by axis."""

import dataclasses

from tftrt_ops.compiler.analysis.dims import (
    Dim,
    Shape,
    at_least,
    ceildiv,
    less,
    maximum,
    minimum,
    product,
)
from tftrt_ops.compiler.analysis.graph import INT32_MAX, MAX_RANK, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal


@dataclasses.dataclass(frozen=True)
class Cut:
    """Python's `start:stop:step` on an axis of this length."""

    length: Dim
    start: Dim | None = None
    stop: Dim | None = None
    step: int = 1
    single: bool = False  # Whether it takes one element, and the axis goes.

    def mirrored(self) -> "Cut":
        """The cut that takes the same elements, in the same order, from the reversed axis."""
        start, stop = (None if end is None else -1 - end for end in (self.start, self.stop))
        return Cut(self.length, start, stop, -self.step)

    @property
    def size(self) -> Dim:
        if self.step < 0:
            return self.mirrored().size
        start = 0 if self.start is None else maximum(from_start(self.start, self.length), 0)
        stop = self.length
        if self.stop is not None:
            stop = minimum(from_start(self.stop, self.length), self.length)
        return ceildiv(maximum(stop - start, 0), self.step)


def from_start(index: Dim, length: Dim) -> Dim:
    """A negative index counts from the end."""
    return index if at_least(index, 0) else index + length * less(index, 0)


def sizes_of(tensor: Tensor) -> list[Dim]:
    """The elements of a tensor that sets a shape, flattened."""
    if tensor.sizes is None:
        raise Refusal(
            f"its shape depends on the values in {tensor.name}, and TensorRT needs it before the "
            "engine runs; use a constant there, or integer arithmetic on tf.shape"
        )
    return list(tensor.sizes.flat)


def partial_sizes(tensor: Tensor) -> list[Dim | None]:
    """The same for a vector, with None for each element that comes from data."""
    node = tensor.node
    if tensor.sizes is None and node.op in ("Pack", "ConcatV2") and tensor.rank == 1:
        parts = node.inputs if node.op == "Pack" else node.inputs[:-1]
        return [size for part in parts for size in partial_sizes(part)]
    length = product(tensor.shape)
    if tensor.sizes is None and isinstance(length, int) and length <= MAX_RANK:
        return [None] * length
    return [*sizes_of(tensor)]


def _capped(index: Dim) -> Dim:
    return max(-INT32_MAX, min(index, INT32_MAX - 1)) if isinstance(index, int) else index


def strided_slice(node: Node) -> tuple[list[Cut], Shape]:
    """A cut for each axis of the input, and the shape of the result."""
    shape = node.inputs[0].shape
    begin, end, strides = ([_capped(n) for n in sizes_of(t)] for t in node.inputs[1:4])

    def has(mask: str, position: int) -> bool:
        return bool(node.attrs[f"{mask}_mask"] >> position & 1)

    named = sum(not has("ellipsis", i) and not has("new_axis", i) for i in range(len(begin)))
    cuts: list[Cut] = []
    result: list[Dim] = []

    def keep(count: int) -> None:
        lengths = shape[len(cuts) : len(cuts) + count]
        cuts.extend(map(Cut, lengths))
        result.extend(lengths)

    for i, step in enumerate(strides):
        if not isinstance(step, int) or step == 0:
            raise Refusal("its stride is zero or not constant; use a constant stride")
        if has("ellipsis", i):
            keep(len(shape) - named)
        elif has("new_axis", i):
            result.append(1)
        elif has("shrink_axis", i):
            index = from_start(begin[i], shape[len(cuts)])
            cuts.append(Cut(shape[len(cuts)], index, index + 1, single=True))
        else:
            start = None if has("begin", i) else begin[i]
            stop = None if has("end", i) or (end[i] == INT32_MAX - 1 and step > 0) else end[i]
            cuts.append(Cut(shape[len(cuts)], start, stop, step))
            result.append(cuts[-1].size)
    keep(len(shape) - len(cuts))
    return cuts, tuple(result)


def plain_slice(node: Node) -> tuple[list[Cut], Shape]:
    """The same for Slice, whose bounds must lie within the input."""
    x, begin, size = node.inputs
    cuts: list[Cut] = []
    result: list[Dim] = []
    for length, start, count in zip(x.shape, sizes_of(begin), sizes_of(size), strict=True):
        if not at_least(count, 0):  # -1 takes the rest.
            count = count + less(count, 0) * (length - start + 1)
        stop = None if start + count == length else start + count
        cuts.append(Cut(length, None if start == 0 else start, stop))
        result.append(count)
    return cuts, tuple(result)
