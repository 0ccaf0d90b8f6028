"""Makes one plugin of a norm after a convolution, and of the steps on the way to the next.

TensorRT's own norms, reflections and repeats work channels-first, and its float16 convolutions
channels-last, so each would lie between two changes of layout.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.emitting import late_plugins
from tftrt_ops.compiler.emitting.network import Plugin, origin_of
from tftrt_ops.compiler.emitting.rewriter import attribute, same_sizes, volume
from tftrt_ops.model.settings import Settings

OP = "TftrtImageNorm"
_NONE = (0, 0, 0, 0)
_MOST = 1 << 12  # Of paddings and repeats, as the op has it.
_AFFINE, _ADDED, _ACTIVATED, _REPEATED, _PADDED = range(5)


@dataclasses.dataclass(frozen=True)
class _Norm:
    """The op's inputs and attributes, and how many of its steps are taken."""

    origin: str  # The TensorFlow node.
    x: str
    affine: Array
    groups: int
    epsilon: float
    step: int = _AFFINE
    residual: str | None = None
    margins: tuple[int, ...] = _NONE
    slope: float = 1
    repeats: tuple[int, ...] = (1, 1)
    paddings: tuple[int, ...] = _NONE


def fuse(known: dict[str, Plugin], model: onnx.ModelProto, settings: Settings) -> onnx.ModelProto:
    """Adds the new plugins to `known`."""
    has_norms = any(node.op_type == "InstanceNormalization" for node in model.graph.node)
    if not has_norms or not late_plugins.are_wanted(settings):
        return model
    graph = late_plugins.PluginRewriter(model)
    return graph.fuse(_Fuser(graph).replace, known)


class _Fuser:
    """Each step gets a plugin that does all the steps so far. Those that nothing reads go."""

    def __init__(self, graph: late_plugins.PluginRewriter) -> None:
        self.graph = graph
        self._norms: dict[str, _Norm] = {}
        self._padded: dict[str, tuple[str, tuple[int, ...]]] = {}  # With the paddings.
        self._finders: dict[str, Callable[[NodeProto], _Norm | None]] = {
            "Add": lambda node: self._scaled(node) or self._added(node),
            "InstanceNormalization": lambda node: self._start(node, node.input[0]),
            "LeakyRelu": self._activated,
            "Mul": self._scaled,
            "Pad": self._reflected,
            "Relu": self._activated,
            "Reshape": lambda node: self._grouped(node) or self._repeated(node),
        }

    def replace(self, node: NodeProto) -> list[str] | None:
        find = self._finders.get(node.op_type)
        if not find or not (norm := find(node)):
            return None
        self._norms[node.output[0]] = norm
        return [self._plugin(norm)]

    def _plugin(self, norm: _Norm) -> str:
        attrs: dict[str, Any] = {"add": norm.residual is not None}
        for name in ("groups", "epsilon", "slope", "margins", "repeats", "paddings"):
            attrs[name] = getattr(norm, name)
        affine = self.graph.constant(norm.affine, self.graph.dtype(norm.x))
        return self.graph.plugin(norm.origin, OP, [norm.x, affine, norm.residual or norm.x], attrs)

    def _norm(self, name: str, step: int) -> _Norm | None:
        """The norm that gives a tensor, if it has gone no further than `step`."""
        norm = self._norms.get(self.graph.source(name))
        return norm if norm and norm.step <= step else None

    def _start(self, node: NodeProto, x: str) -> _Norm | None:
        graph, origin = self.graph, origin_of(node.name)
        shape, weights = graph.shape(x) or (), [graph.value(name) for name in node.input[1:]]
        channels = volume(shape[1:2]) if len(shape) == 4 else None
        if not channels or graph.dtype(x) not in ("float16", "float32"):
            return None
        if any(weight is None for weight in weights) or not self._follows_a_convolution(x):
            return None
        pair = np.array(weights, np.float32)
        groups = pair.shape[1]
        affine = pair.repeat(channels // groups, 1)[..., None, None]
        return _Norm(origin, x, affine, groups, attribute(node, "epsilon", 1e-5))

    def _follows_a_convolution(self, name: str, depth: int = 3) -> bool:
        if self.graph.producer(name, "Conv", "ConvTranspose"):
            return True
        node = depth and self.graph.producer(name, "Add", "Concat", "LeakyRelu", "Mul", "Relu")
        return bool(node and any(self._follows_a_convolution(x, depth - 1) for x in node.input))

    def _grouped(self, node: NodeProto) -> _Norm | None:
        """A group norm is an instance norm between two reshapes."""
        graph = self.graph
        inner = graph.producer(node.input[0], "InstanceNormalization")
        split = inner and graph.producer(inner.input[0], "Reshape")
        measure = graph.producer(node.input[1], "Shape")
        sizes = graph.value(split.input[1]) if split else None
        if not inner or not split or sizes is None or not measure or measure.attribute:
            return None
        x = graph.source(split.input[0])
        norm = self._start(inner, x) if graph.source(measure.input[0]) == x else None
        return norm if norm and np.array_equal(sizes, [0, norm.groups, -1]) else None

    def _scaled(self, node: NodeProto) -> _Norm | None:
        """By a constant for each channel."""
        for name, weight in self.graph.operands(node.output[0], node.op_type):
            norm, value = self._norm(name, _AFFINE), self.graph.value(weight)
            if not norm or value is None or not self.graph.is_read_once(name):
                continue
            scale, offset = norm.affine
            if (1,) * (4 - value.ndim) + value.shape == (1, *scale.shape):
                value = value.reshape(scale.shape)
                pair = [scale * value, offset * value] if node.op_type == "Mul" else None
                return dataclasses.replace(norm, affine=np.array(pair or [scale, offset + value]))
        return None

    def _added(self, node: NodeProto) -> _Norm | None:
        """A residual that was padded on its way to a convolution is read from there."""
        graph = self.graph
        for name, other in graph.operands(node.output[0], "Add"):
            norm = self._norm(name, _AFFINE)
            fits = graph.value(other) is None and same_sizes(graph.shape(name), graph.shape(other))
            if norm and fits and graph.is_read_once(name):
                residual, margins = self._padded.get(other, (other, _NONE))
                return dataclasses.replace(norm, step=_ADDED, residual=residual, margins=margins)
        return None

    def _activated(self, node: NodeProto) -> _Norm | None:
        norm = self._norm(node.input[0], _ADDED)
        if not norm or not self.graph.is_read_once(node.input[0]):
            return None
        return dataclasses.replace(norm, step=_ACTIVATED, slope=late_plugins.slope_of(node))

    def _repeated(self, node: NodeProto) -> _Norm | None:
        """Reshapes and broadcasts of a plane of a fixed size, if they amount to upsampling it."""
        graph, moves = self.graph, [node]
        while before := graph.producer(moves[0].input[0], "Expand", "Reshape"):
            if before.output[0] in self._norms:
                break
            moves.insert(0, before)
        names = [moves[0].input[0], *(move.output[0] for move in moves)]
        norm, shapes = self._norm(names[0], _ACTIVATED), [graph.shape(n) or () for n in names]
        if not norm or len(shapes[-1]) != 4:
            return None
        if not all(same_sizes(shape[:2], shapes[0][:2]) and volume(shape[2:]) for shape in shapes):
            return None
        first, *planes = (np.array(shape[2:], int) for shape in shapes)
        moved = pixels = np.arange(first.prod()).reshape(first)
        for move, plane in zip(moves, planes, strict=True):
            is_reshape = move.op_type == "Reshape"
            moved = moved.reshape(plane) if is_reshape else np.broadcast_to(moved, plane)
        down, across = (planes[-1] // first).tolist()
        repeated = pixels.repeat(down, 0).repeat(across, 1)
        if max(down, across) > _MOST or not np.array_equal(moved, repeated):
            return None
        return dataclasses.replace(norm, step=_REPEATED, repeats=(down, across))

    def _reflected(self, node: NodeProto) -> _Norm | None:
        norm, widths = self._norm(node.input[0], _REPEATED), self.graph.value(node.input[1])
        if not norm or widths is None or attribute(node, "mode") != b"reflect":
            return None
        pairs = widths.reshape(2, 4).T
        if pairs[:2].any() or pairs.min() < 0 or pairs.max() > _MOST:
            return None
        paddings = tuple(pairs[2:].ravel().tolist())
        self._padded[self.graph.source(node.input[0])] = node.output[0], paddings
        return dataclasses.replace(norm, step=_PADDED, paddings=paddings)
