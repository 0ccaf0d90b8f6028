"""Follows the elements of a short vector, such as a sparse tensor's shape, to where they begin."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, kernels
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.edits import through
from tftrt_ops.compiler.analysis.graph import Tensor
from tftrt_ops.compiler.analysis.integers import MOST_SIZES, MOVES

Element: TypeAlias = tuple[Tensor, int]  # A tensor, and a place among its flattened elements.


def _length(tensor: Tensor) -> int | None:
    shape = None if tensor.dims is None else dims.static(tensor.dims)
    return None if shape is None or math.prod(shape) > MOST_SIZES else math.prod(shape)


def elements(tensor: Tensor) -> list[Element]:
    """Empty unless the tensor is short, and its shape is static."""
    node, own = tensor.node, [(through(tensor), i) for i in range(_length(tensor) or 0)]
    if not own or tensor.sizes is not None or node.controls:
        return own
    is_widened = node.op == "Cast" and (node.inputs[0].dtype, tensor.dtype) == (tf.int32, tf.int64)
    if is_widened or (node.op == "Prod" and _length(node.inputs[0]) == 1):
        return elements(node.inputs[0]) or own
    if node.op not in MOVES or node.op.startswith(("Pad", "GatherNd")):
        return own
    found: list[Element] = []
    operands = []
    for position, source in enumerate(node.inputs):
        if position in range(len(node.inputs))[MOVES[node.op]] and _length(source) is not None:
            serials = len(found) + np.arange(_length(source) or 0)
            operands.append(serials.reshape(dims.static(source.shape) or ()))
            found += elements(source)
        elif source.value is not None:
            operands.append(source.value)
        else:
            return own
    try:
        return [found[int(i)] for i in kernels.run(node, operands)[tensor.index].flat]
    except tf.errors.OpError:
        return own


def size_of(element: Element) -> Dim | None:
    """None if it depends on data."""
    tensor, place = element
    size: Dim | None = None if tensor.sizes is None else tensor.sizes.flat[place]
    return size


def static(found: Sequence[Element]) -> tuple[int, ...] | None:
    sizes = [size for size in map(size_of, found) if size is not None]
    return dims.static(sizes) if len(sizes) == len(found) else None


def are_equal(a: Element, b: Element) -> bool:
    return a == b or (size_of(a) is not None and size_of(a) == size_of(b))


def pick(tensor: tf.Tensor, place: int) -> tf.Tensor:
    """An element as a scalar."""
    return tensor if tensor.shape.rank == 0 else tf.reshape(tensor, [-1])[place]
