"""Finds layer, instance and group norms.

TensorRT's normalization layer takes its statistics in float32 at any precision. Spelt out, the
squares overflow float16 once a value is 256 away from the mean.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tftrt_ops.compiler.emitting.rewriter import (
    Rewriter,
    Shape,
    attribute,
    same_batch,
    same_sizes,
    volume,
)


@dataclass(frozen=True)
class _Norm:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with moments over `axes`."""

    x: str
    shape: Shape
    axes: tuple[int, ...]
    epsilon: float
    scale: str | None = None
    offset: str | None = None
    # If set, the one axis beside the batch that is not in `axes` shares moments in these groups,
    # and the scale and offset have a value for each place on it, in any shape.
    groups: int | None = None

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.axes]


def fuse_norm(graph: Rewriter, name: str, half: bool) -> str | None:
    """If a tensor is a norm of another, the output of the nodes that replace it."""
    norm = _find(graph, name)
    if norm is None:
        return _rms_norm(graph, name) if half else None
    if all(norm.shape[axis] == 1 for axis in norm.axes):
        return None  # ONNX Runtime rejects a norm of one element.
    if norm.groups:
        return _group_norm(graph, norm, norm.groups)
    return _layer_norm(graph, norm) or _instance_norm(graph, norm)


def _find(graph: Rewriter, name: str) -> _Norm | None:
    if inner := graph.operand(name, "Reshape"):
        norm = _find(graph, inner)
        return norm and _before_reshape(graph, norm, graph.shape(name))
    for op_type in ("Mul", "Add"):
        for inner, weight in graph.operands(name, op_type):
            if graph.is_weight(weight) and graph.is_read_once(inner):
                norm = _find(graph, inner)
                if norm is None or norm.offset or norm.groups:
                    continue
                if op_type == "Add":
                    return replace(norm, offset=weight)
                if not norm.scale:
                    return replace(norm, scale=weight)
    return _centered(graph, name) or _scaled_and_shifted(graph, name)


def _centered(graph: Rewriter, name: str) -> _Norm | None:
    """(x - mean) / deviation, or (x - mean) * (scale / deviation), with or without a reciprocal."""
    forms: list[tuple[str, str, str | None]] = [(*pair, None) for pair in _quotients(graph, name)]
    for difference, gain in graph.operands(name, "Mul"):
        forms += [(difference, deviation, scale) for scale, deviation in _quotients(graph, gain)]
    for difference, deviation, scale in forms:
        for x, mean in graph.operands(difference, "Sub"):
            if norm := _moments(graph, x, mean, deviation):
                return replace(norm, scale=scale)
    return None


def _scaled_and_shifted(graph: Rewriter, name: str) -> _Norm | None:
    """x * gain + (offset - mean * gain), as Keras and tf.nn.batch_normalization have it."""
    for scaled, shift in graph.operands(name, "Add"):
        for x, gain in graph.operands(scaled, "Mul"):
            for mean, offset in _shifts(graph, shift, gain):
                for inverse, scale in [(gain, None), *graph.operands(gain, "Mul")]:
                    deviation = graph.operand(inverse, "Reciprocal")
                    if deviation and (norm := _moments(graph, x, mean, deviation)):
                        return replace(norm, scale=scale, offset=offset)
    return None


def _quotients(graph: Rewriter, name: str) -> Iterator[tuple[str, str]]:
    yield from graph.operands(name, "Div")
    for dividend, inverse in graph.operands(name, "Mul"):
        if divisor := graph.operand(inverse, "Reciprocal"):
            yield dividend, divisor


def _shifts(graph: Rewriter, shift: str, gain: str) -> Iterator[tuple[str, str | None]]:
    """Each (mean, offset) for which shift is offset - mean * gain."""
    for offset, product in graph.operands(shift, "Sub"):
        yield from ((a, offset) for a, b in graph.operands(product, "Mul") if b == gain)
    for product, added in [(shift, None), *graph.operands(shift, "Add")]:
        for negated, factor in graph.operands(product, "Mul"):
            if factor == gain and (mean := graph.operand(negated, "Neg")):
                yield mean, added


def _mean(graph: Rewriter, name: str) -> tuple[str, list[int]] | None:
    node = graph.producer(name, "ReduceMean")
    if node is None or not attribute(node, "keepdims", 1) or not attribute(node, "axes"):
        return None
    return graph.source(node.input[0]), sorted(attribute(node, "axes"))


def _squared(graph: Rewriter, name: str) -> str | None:
    return next((left for left, right in graph.operands(name, "Mul") if left == right), None)


def _mean_square(graph: Rewriter, name: str) -> tuple[str, list[int]] | None:
    mean = _mean(graph, name)
    x = mean and _squared(graph, mean[0])
    return (x, mean[1]) if mean and x else None


def _radicands(graph: Rewriter, name: str) -> Iterator[tuple[str, float]]:
    """Each (x, epsilon) for which a tensor is sqrt(x + epsilon)."""
    total = graph.operand(name, "Sqrt")
    for x, constant in graph.operands(total, "Add") if total else []:
        if (epsilon := graph.number(constant)) and epsilon > 0:
            yield x, epsilon


def _is_variance(graph: Rewriter, name: str, x: str, axes: list[int]) -> bool:
    """mean(d * d) for d = x - mean(x), or mean(y * y) - mean(y) ** 2 for y = d or y = x."""

    def is_centered(y: str) -> bool:
        return any(a == x and _mean(graph, b) == (x, axes) for a, b in graph.operands(y, "Sub"))

    for unclamped, floor in graph.operands(name, "Max"):
        if graph.number(floor) == 0:
            name = unclamped
    for first, second in graph.operands(name, "Sub"):
        found, mean = _mean_square(graph, first), _squared(graph, second)
        if found and mean and found[1] == axes and _mean(graph, mean) == found:
            return found[0] == x or is_centered(found[0])
    found = _mean_square(graph, name)
    return found is not None and found[1] == axes and is_centered(found[0])


def _moments(graph: Rewriter, x: str, mean: str, deviation: str) -> _Norm | None:
    """The norm of x, if these are its mean and its standard deviation over the same axes."""
    found, shape = _mean(graph, mean), graph.shape(x)
    if found is None or found[0] != x or shape is None or graph.dtype(x) is None:
        return None
    for variance, epsilon in _radicands(graph, deviation):
        if min(found[1]) >= 0 and _is_variance(graph, variance, *found):
            return _Norm(x, shape, tuple(found[1]), epsilon)
    return None


def _before_reshape(graph: Rewriter, norm: _Norm, shape: Shape | None) -> _Norm | None:
    """The same norm without the reshapes around it, the second of which gives `shape`."""
    x = graph.operand(norm.x, "Reshape")
    before = graph.shape(x) if x else None
    if not x or not before or not shape or norm.groups:
        return None
    if not same_batch(before, shape) or not same_sizes(before[1:], shape[1:]):
        return None
    rank = len(before)
    if (first := _first_trailing_axis(norm)) is not None and not norm.scale and not norm.offset:
        for axis in reversed(range(rank)):
            if volume(before[axis:]) == volume(norm.shape[first:]):
                return _Norm(x, before, tuple(range(axis, rank)), norm.epsilon)
    if len(norm.kept) != 2 or norm.kept[0] != 0 or len(norm.shape) != rank + 1:
        return None
    # Keras's group norm splits the channels into (groups, members).
    axis = norm.kept[1]
    split = norm.shape[axis : axis + 2]
    merged = (*norm.shape[:axis], volume(split), *norm.shape[axis + 2 :])
    if axis == rank or not same_batch(before, merged) or not same_sizes(before[1:], merged[1:]):
        return None
    if not all(_has_shape(graph, w, split, rank - 1 - axis) for w in (norm.scale, norm.offset)):
        return None
    axes = tuple(other for other in range(1, rank) if other != axis)
    return replace(norm, x=x, shape=before, axes=axes, groups=volume(split[:1]))


def _has_shape(graph: Rewriter, weight: str | None, sizes: Shape, ones: int = 0) -> bool:
    """Whether a scale or offset is absent, or broadcasts as `sizes` with some 1s after them."""
    if weight is None:
        return True
    shape, wanted = graph.shape(weight), (*sizes, *[1] * ones)
    if shape is None:
        return False
    rank = max(len(shape), len(wanted))
    return (1,) * (rank - len(shape)) + shape == (1,) * (rank - len(wanted)) + wanted


def _first_trailing_axis(norm: _Norm) -> int | None:
    """The axis from which on everything is normalized, if there is one and the sizes are known."""
    first = max((axis + 1 for axis in norm.kept if norm.shape[axis] != 1), default=0)
    if any(axis < first and norm.shape[axis] != 1 for axis in norm.axes):
        return None
    first = min((axis for axis in norm.axes if axis >= first), default=len(norm.shape))
    return first if first < len(norm.shape) and volume(norm.shape[first:]) else None


def _affine(graph: Rewriter, x: str, scale: str | None, offset: str | None) -> str:
    x = graph.add("Mul", x, scale) if scale else x
    return graph.add("Add", x, offset) if offset else x


def _filled(graph: Rewriter, like: str, shape: Shape, value: float) -> str:
    return graph.constant(
        np.full([size for size in shape if isinstance(size, int)], value), graph.dtype(like)
    )


def _layer_norm(graph: Rewriter, norm: _Norm) -> str | None:
    first = _first_trailing_axis(norm)
    if first is None:
        return None
    sizes, weights = norm.shape[first:], (norm.scale, norm.offset)
    folds = all(
        graph.is_weight(w)
        and _has_shape(graph, w, sizes)
        and len(graph.shape(w) or ()) <= len(norm.shape)
        for w in weights
        if w
    )
    if not (folds and norm.scale) and first == 2 and len(sizes) > 1 and volume(norm.shape[1:2]):
        return None  # An instance norm, which needs no scale as large as an image.
    scale, offset = weights if folds else (None, None)
    scale = scale or _filled(graph, norm.x, sizes, 1)
    offset = offset or _filled(graph, norm.x, sizes, 0)
    y = graph.add("LayerNormalization", norm.x, scale, offset, axis=first, epsilon=norm.epsilon)
    return y if folds else _affine(graph, y, *weights)


def _instance_norm(graph: Rewriter, norm: _Norm) -> str | None:
    """A norm for each channel of each sample or, as in batch norm, of all samples together."""
    if not 1 <= len(norm.kept) <= 2 or not 1 <= len(norm.axes) <= 3:
        return None
    channels = norm.shape[norm.kept[-1] :][:1]
    if not volume(channels):
        return None
    weights, ones = (norm.scale, norm.offset), len(norm.shape) - 1 - norm.kept[-1]
    folds = all(
        graph.value(w) is not None
        and _has_shape(graph, w, channels, ones)
        and len(graph.shape(w) or ()) <= len(norm.shape)
        for w in weights
        if w
    )
    vectors = [
        graph.constant(value.ravel())
        if folds and w and (value := graph.value(w)) is not None
        else _filled(graph, norm.x, channels, unit)
        for w, unit in zip(weights, (1, 0), strict=True)
    ]
    perm = [*norm.kept, *norm.axes]
    y = graph.add("Transpose", norm.x, perm=perm)
    if len(norm.kept) == 1:
        y = graph.add("Unsqueeze", y, graph.integers([0]))
    y = graph.add("InstanceNormalization", y, *vectors, epsilon=norm.epsilon)
    if len(norm.kept) == 1:
        y = graph.add("Squeeze", y, graph.integers([0]))
    y = graph.add("Transpose", y, perm=np.argsort(perm).tolist())
    return y if folds else _affine(graph, y, *weights)


def _group_norm(graph: Rewriter, norm: _Norm, groups: int) -> str | None:
    axis = norm.kept[1]
    channels = volume(norm.shape[axis : axis + 1]) or 0

    def along_channels(weight: str) -> str:
        sizes = [channels, *[1] * (len(norm.shape) - 1 - axis)]
        value = graph.value(weight)
        if value is None:
            return graph.add("Reshape", weight, graph.integers(sizes))
        return graph.constant(value.reshape(sizes))

    scale, offset = (weight and along_channels(weight) for weight in (norm.scale, norm.offset))
    if groups == channels:
        return _instance_norm(graph, replace(norm, scale=scale, offset=offset))
    perm = [*norm.kept, *norm.axes]
    image = graph.add("Transpose", norm.x, perm=perm)
    y = graph.add("Reshape", image, graph.integers([0, groups, -1]))
    units = (_filled(graph, norm.x, (groups,), unit) for unit in (1, 0))
    y = graph.add("InstanceNormalization", y, *units, epsilon=norm.epsilon)
    y = graph.add("Reshape", y, graph.add("Shape", image))
    return _affine(graph, graph.add("Transpose", y, perm=np.argsort(perm).tolist()), scale, offset)


def _rms_norm(graph: Rewriter, name: str) -> str | None:
    """x / sqrt(mean(x * x) + epsilon) is the first half of the layer norm of x joined to -x."""
    for x, deviation in _quotients(graph, name):
        shape = graph.shape(x)
        width = volume(shape[-1:]) if shape and graph.dtype(x) is not None else None
        for square, epsilon in _radicands(graph, deviation):
            if shape and width and _mean_square(graph, square) == (x, [len(shape) - 1]):
                both = graph.add("Concat", x, graph.add("Neg", x), axis=-1)
                units = (_filled(graph, x, (2 * width,), unit) for unit in (1, 0))
                y = graph.add("LayerNormalization", both, *units, axis=-1, epsilon=epsilon)
                return graph.add("Slice", y, *(graph.integers([n]) for n in (0, width, -1)))
    return None
