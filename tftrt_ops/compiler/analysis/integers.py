"""What is known of integer tensors: their elements in terms of shapes, and their bounds."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, fixed_point, kernels
from tftrt_ops.compiler.analysis.dims import Dim, less
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import INT32_MAX, Node, Tensor, static_shape
from tftrt_ops.compiler.analysis.shapes import IDENTITIES, MEASURES, RESHAPES, axes_of

MOST_SIZES = 64  # The elements of a shape tensor.

# Ops that only move elements about, and which of their inputs hold those elements.
MOVES: Mapping[str, slice] = {
    **dict.fromkeys((*IDENTITIES, "Pack"), slice(None)),
    **dict.fromkeys(
        (
            *RESHAPES,
            *("BroadcastTo", "DataFormatVecPermute", "EnsureShape", "Gather", "GatherNd"),
            *("GatherV2", "MirrorPad", "Pad", "ReverseV2", "Roll", "Slice", "SplitV"),
            *("StridedSlice", "Tile", "Transpose", "Unpack"),
        ),
        slice(1),
    ),
    "ConcatV2": slice(-1),
    "Fill": slice(1, 2),
    "Split": slice(1, 2),
    **dict.fromkeys(("PadV2", "TensorScatterUpdate"), slice(0, 3, 2)),
}

# A bool is 0 or 1.
_ARITHMETIC: Mapping[str, Callable[..., Dim]] = {
    "Abs": lambda a: dims.maximum(a, -a),
    "Add": operator.add,
    "AddV2": operator.add,
    "Equal": lambda a, b: 1 - less(a, b) - less(b, a),
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Greater": lambda a, b: less(b, a),
    "GreaterEqual": lambda a, b: 1 - less(a, b),
    "Less": less,
    "LessEqual": lambda a, b: 1 - less(b, a),
    "LogicalAnd": dims.minimum,
    "LogicalNot": lambda a: 1 - a,
    "LogicalOr": dims.maximum,
    "Maximum": dims.maximum,
    "Minimum": dims.minimum,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "NotEqual": lambda a, b: less(a, b) + less(b, a),
    "SelectV2": lambda which, a, b: b + which * (a - b),
    "Square": lambda a: a * a,
    "Sub": operator.sub,
}
_REDUCTIONS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "All": dims.minimum,
    "Any": dims.maximum,
    "Max": dims.maximum,
    "Min": dims.minimum,
    "Prod": operator.mul,
    "Sum": operator.add,
}


def as_sizes(items: Any) -> Array:
    return np.array(items, dtype=object)


def sizes(node: Node) -> Sequence[Array] | None:
    """The elements of each output, if they follow from shapes and constants."""
    if node.op in MEASURES:
        measure = {"Rank": len, "Size": dims.product}.get(node.op, list)
        return [as_sizes(measure(tensor.shape)) for tensor in node.inputs]  # type: ignore[operator]
    operands = [tensor.sizes for tensor in node.inputs if tensor.sizes is not None]
    if len(operands) < len(node.inputs):
        return None
    if node.op in MOVES:
        return _moved(node)
    if node.op == "Cast":
        return _cast(node, operands[0])
    if any(tensor.dtype.is_floating for tensor in node.inputs):
        return _each(fixed_point.ARITHMETIC.get(node.op), operands)
    if node.op == "BroadcastArgs":
        return [as_sizes(dims.broadcast(*map(list, operands)))]
    if node.op in _REDUCTIONS and operands[0].size:
        reduced, combine = operands[0], np.frompyfunc(_REDUCTIONS[node.op], 2, 1)
        for axis in set(axes_of(node.inputs[1], reduced.ndim)):
            reduced = combine.reduce(reduced, axis, keepdims=True)
        return [reduced.reshape(static_shape(node.output))]
    op = "SelectV2" if node.op == "Select" and operands[1].ndim < 2 else node.op
    return _each(_ARITHMETIC.get(op), operands)


def _each(function: Callable[..., Dim] | None, operands: Sequence[Array]) -> list[Array] | None:
    return [as_sizes(np.frompyfunc(function, len(operands), 1)(*operands))] if function else None


def _cast(node: Node, sizes: Array) -> list[Array] | None:
    source, target = node.inputs[0].dtype, node.output.dtype
    if target == tf.bool:
        return None
    if source.is_floating == target.is_floating:
        return [sizes]
    if target.is_floating:
        return [as_sizes(sizes * fixed_point.UNIT)]
    return _each(fixed_point.to_integer, [sizes])


def _moved(node: Node) -> list[Array] | None:
    """Runs the op on the elements' serial numbers, to see where each goes."""
    elements: list[Dim] = [0]
    inputs = []
    moving = range(len(node.inputs))[MOVES[node.op]]
    for position, tensor in enumerate(node.inputs):
        if position in moving and tensor.dtype != tf.bool and tensor.sizes is not None:
            serials = len(elements) + np.arange(tensor.sizes.size)
            inputs.append(serials.reshape(tensor.sizes.shape))
            elements += tensor.sizes.flat
        elif position not in moving and tensor.value is not None:
            inputs.append(tensor.value)
        else:
            return None
    return [as_sizes(as_sizes(elements)[found.astype(int)]) for found in kernels.run(node, inputs)]


Bounds: TypeAlias = tuple[int, int]
_SIZES = (0, INT32_MAX)
_CASTS = ("Cast", "TftrtCast")


def _hull(ranges: Sequence[Bounds]) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _corners(function: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    results = list(itertools.starmap(function, itertools.product(a, b)))
    return min(results), max(results)


_MONOTONIC: Mapping[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Maximum": max,
    "Minimum": min,
    "Mul": operator.mul,
    "Sub": operator.sub,
}

# Ops, with the positions of their outputs, that give positions in a tensor or counts of elements.
POSITIONS: dict[str, Sequence[int]] = {
    "ArgMax": [0],
    "ArgMin": [0],
    "Bucketize": [0],
    "LowerBound": [0],
    "UnravelIndex": [0],
    "UpperBound": [0],
    "TopKV2": [1],
    "Unique": [1],
    "UniqueWithCounts": [1, 2],
}


def _follows(tensor: Tensor) -> Bounds | None:
    node, op = tensor.node, tensor.node.op
    if op in ("ArgMax", "ArgMin") and (shape := dims.static(_axis_searched(node))):
        return (0, max(shape[0] - 1, 0))
    if op == "Where":  # A free axis is shorter than an engine's longest tensor.
        lengths = (n if isinstance(n, int) else INT32_MAX for n in node.inputs[0].dims or [None])
        return (0, max(1, *lengths) - 1)
    if op in ("Sum", "Cumsum") and node.inputs[0].within(0, 1):  # An engine's tensors are shorter.
        return _SIZES
    if op in MEASURES or tensor.index in POSITIONS.get(op, ()):
        return _SIZES
    if op in _CASTS and node.inputs[0].dtype == tf.bool:
        return (0, 1)
    if op in ("OnesLike", "ZerosLike"):
        return (0, 1)
    known = [source.bounds for source in node.inputs if source.bounds]
    if not known or len(known) < len(node.inputs) - (op in ("Select", "SelectV2")):
        return None
    if op in MOVES:
        zeros = [(0, 0)] if op == "Pad" or op.startswith("Gather") else []
        return _hull(known[MOVES[op]] + zeros)
    if op in _MONOTONIC:
        return _corners(_MONOTONIC[op], *known)
    if op == "Range":
        (start, limit, step), inside = known, _hull(known[:2])
        return (start[0], max(start[0], limit[1] - 1)) if step[0] > 0 else inside
    if op == "FloorDiv" and known[1][0] > 0:
        return _corners(operator.floordiv, *known)
    if op == "FloorMod" and known[1][0] > 0:
        return (0, known[1][1] - 1)
    if op == "ClipByValue":
        return _corners(max, _corners(min, known[0], known[2]), known[1])
    if op in ("Neg", "Abs", "Sign"):
        low, high = known[0]
        return {"Neg": (-high, -low), "Abs": (0, max(-low, high)), "Sign": (-1, 1)}[op]
    if op in (*_CASTS, "TftrtTrim") or (op in ("Max", "Min") and _never_empty(node.inputs[0])):
        return known[0]
    if op in ("Unique", "UniqueWithCounts", "DynamicPartition"):  # Their padding may be zeros.
        return _hull([known[0], (0, 0)])
    if op == "OneHot":
        return _hull(known[2:])
    return _hull(known) if op in ("Select", "SelectV2") else None


def _axis_searched(node: Node) -> Sequence[Dim]:
    x, axis = node.inputs
    return [x.dims[i] for i in axes_of(axis, x.rank)] if x.dims and axis.value is not None else []


def _never_empty(tensor: Tensor) -> bool:
    return tensor.dims is not None and all(dims.at_least(size, 1) for size in tensor.dims)


def bounds(tensor: Tensor) -> Bounds:
    """Where a result could overflow its type, only the type's own range is certain."""
    whole = (int(tensor.dtype.min), int(tensor.dtype.max))
    if tensor.value is not None or (tensor.constant and tensor.node.op == "Const"):
        value = kernels.read(tensor)
        return (int(value.min()), int(value.max())) if value.size else (0, 0)
    found = _follows(tensor) or whole
    return found if _hull([found, whole]) == whole else whole
