"""Keeps images channels-first from one convolution to the next.

TensorFlow's images are NHWC and ONNX's are NCHW, so each convolution, pool and resize is lowered
between two transposes. This pass moves the second one down the graph, past every node that can
work in either layout, until it meets the next layer's first one and the two cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import NodeProto

from tftrt_ops.compiler.emitting.network import ELEMENTWISE, PLUGIN_OP
from tftrt_ops.compiler.emitting.rewriter import (
    Rewriter,
    Shape,
    attribute,
    channels_first,
    channels_last,
    same_batch,
    same_sizes,
)
from tftrt_ops.model.settings import Settings

_ELEMENTWISE_OPS = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Clip Cos Cosh Div Elu Equal Erf Exp
    Floor Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log
    Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Sum Tan Tanh Where Xor""".split()  # noqa: SIM905
)
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")

Outputs = list[str] | None


def push_transposes(model: onnx.ModelProto, settings: Settings) -> onnx.ModelProto:
    """The same model, without the transposes that cancel."""
    mover = _Mover(Rewriter(model))
    return mover.graph.sweep(mover.replace, see_changes=True)


class _Mover:
    """Turns op(Transpose(image)) into Transpose(op(image)), where the image is channels-first."""

    def __init__(self, graph: Rewriter) -> None:
        self.graph = graph
        self._transposes: dict[tuple[str, tuple[int, ...]], str] = {}
        self._moves: dict[str, Callable[[NodeProto, str, int], Outputs]] = {
            "Expand": self._with_sizes,
            "Gather": self._gather,
            "Pad": self._with_sizes,
            "Reshape": self._reshape,
            "Shape": self._shape,
            "Slice": self._slice,
            "Softmax": self._along_axis,
            "Split": self._along_axis,
            "Squeeze": self._squeeze,
            "Tile": self._with_sizes,
            "Unsqueeze": self._unsqueeze,
            **dict.fromkeys(_REDUCTIONS, self._reduce),
        }
        self._wanted = self._wanted_channels_first()

    def replace(self, node: NodeProto) -> Outputs:
        outputs = self._move(node)
        for new, old in zip(outputs or (), node.output, strict=False):
            if (image := self._image(new)) and (shape := self.graph.shape(old)):
                moved = tuple(shape[axis] for axis in channels_first(len(shape)))
                self.graph.hand_on(old, image[0], moved)
        return outputs

    def _move(self, node: NodeProto) -> Outputs:
        if node.op_type == "Transpose":
            perm = attribute(node, "perm")
            return [self._transpose(node.input[0], perm)] if perm else None
        if _combines(node):
            return self._combine(node)
        if node.op_type in self._moves and (image := self._image(node.input[0])):
            # Elsewhere a move gains nothing, unless it leaves less to transpose.
            shrinks = node.op_type in (*_REDUCTIONS, "Shape")
            if shrinks or not self._wanted.isdisjoint(node.output):
                return self._moves[node.op_type](node, *image)
        return None

    def _wanted_channels_first(self) -> set[str]:
        """The tensors from which a transpose could travel to one that would cancel it."""
        wanted: set[str] = set()
        for node in reversed(self.graph.nodes):
            if node.op_type == "Transpose":
                perm = attribute(node, "perm", [])
                if perm == channels_first(len(perm)):
                    wanted.add(node.input[0])
            elif not wanted.isdisjoint(node.output):
                if _combines(node) or node.op_type == "Identity":
                    wanted.update(node.input)
                elif node.op_type in self._moves and node.op_type != "Shape":
                    wanted.add(node.input[0])
        return wanted

    def _image(self, name: str) -> tuple[str, int] | None:
        """The channels-first tensor of which this one is the channels-last form, and its rank."""
        node = self.graph.producer(name, "Transpose")
        perm = attribute(node, "perm", []) if node else []
        if node and len(perm) > 2 and perm == channels_last(len(perm)):
            return node.input[0], len(perm)
        return None

    def _transpose(self, name: str, perm: Sequence[int]) -> str:
        """A transpose that merges with one before it, and is never made twice."""
        shape = self.graph.shape(name)
        moved = shape and tuple(shape[axis] for axis in perm)
        before = self.graph.producer(name, "Transpose")
        if before and (first := attribute(before, "perm")):
            name, perm = before.input[0], [first[axis] for axis in perm]
        if list(perm) == sorted(perm):
            return name
        key = (self.graph.source(name), tuple(perm))
        if key not in self._transposes:
            self._transposes[key] = self.graph.add("Transpose", name, perm=list(perm))
        if moved:
            self.graph.set_shape(self._transposes[key], moved)
        return self._transposes[key]

    def _back(self, outputs: Sequence[str], rank: int) -> list[str]:
        return [self._transpose(output, channels_last(rank)) for output in outputs]

    def _combine(self, node: NodeProto) -> Outputs:
        """Elementwise ops and Concat, all of whose operands must be in the same layout."""
        operands = [name for name in node.input if name]
        shapes = [self.graph.shape(name) for name in operands]
        images = [image for name in operands if (image := self._image(name))]
        if not images or None in shapes:
            return None
        rank = max(len(shape or ()) for shape in shapes)
        if all(found != rank for _, found in images):
            return None
        is_free = all(
            self._image(name) or self.graph.is_weight(name) or _layout_is_moot(shape or (), rank)
            for name, shape in zip(operands, shapes, strict=True)
        )
        if not is_free and self._wanted.isdisjoint(node.output):
            return None
        inputs = [name and self._operand(name, rank) for name in node.input]
        if node.op_type == PLUGIN_OP:  # The parser takes no initializers for a plugin.
            inputs = [self.graph.add("Identity", name) for name in inputs]
        changes = {}
        if node.op_type == "Concat":
            changes["axis"] = channels_last(rank)[attribute(node, "axis")]
        return self._back(self.graph.copy(node, inputs, **changes), rank)

    def _operand(self, name: str, rank: int) -> str:
        """A tensor that broadcasts against a channels-last image, for a channels-first one."""
        graph, perm = self.graph, channels_first(rank)
        shape = graph.shape(name) or ()
        if all(size == 1 for size in shape) and not self._image(name):
            return name
        full = (1,) * (rank - len(shape)) + shape
        if (value := graph.value(name)) is not None:
            return graph.constant(value[(np.newaxis,) * (rank - value.ndim)].transpose(perm))
        if _layout_is_moot(shape, rank) and not (self._image(name) and len(shape) == rank):
            sizes = [size if isinstance(size := full[axis], int) else -1 for axis in perm]
            return graph.add("Reshape", name, graph.integers(sizes))
        if len(shape) < rank:
            name = graph.add("Unsqueeze", name, graph.integers(range(rank - len(shape))))
        return self._transpose(name, perm)

    def _reordered(self, name: str, order: Sequence[int]) -> str:
        if (value := self.graph.value(name)) is not None:
            return self.graph.constant(value[list(order)])
        return self.graph.add("Gather", name, self.graph.integers(order))

    def _axes(self, node: NodeProto, position: int, rank: int) -> list[int] | None:
        """A node's axes, from its attribute or from a constant input."""
        axes = attribute(node, "axes")
        if axes is None and len(node.input) > position:
            axes = self.graph.value(node.input[position])
        return None if axes is None else [int(axis) % rank for axis in axes]

    def _with_sizes(self, node: NodeProto, image: str, rank: int) -> Outputs:
        """Ops whose second input has a number for each axis, or two as in Pad."""
        order = channels_first(rank)
        if node.op_type == "Pad":
            order += [rank + axis for axis in order]
        elif self.graph.shape(node.input[1]) != (rank,):
            return None
        inputs = [image, self._reordered(node.input[1], order), *node.input[2:]]
        return self._back(self.graph.copy(node, inputs), rank)

    def _along_axis(self, node: NodeProto, image: str, rank: int) -> Outputs:
        axis = channels_last(rank)[attribute(node, "axis", -1 if node.op_type == "Softmax" else 0)]
        return self._back(self.graph.copy(node, [image, *node.input[1:]], axis=axis), rank)

    def _gather(self, node: NodeProto, image: str, rank: int) -> Outputs:
        keeps_rank = len(self.graph.shape(node.input[1]) or ()) == 1
        return self._along_axis(node, image, rank) if keeps_rank else None

    def _slice(self, node: NodeProto, image: str, rank: int) -> Outputs:
        if (axes := self._axes(node, 3, rank)) is None:
            return None
        moved = self.graph.integers([channels_last(rank)[axis] for axis in axes])
        inputs = [image, *node.input[1:3], moved, *node.input[4:]]
        return self._back(self.graph.copy(node, inputs), rank)

    def _shape(self, node: NodeProto, image: str, rank: int) -> Outputs:
        axes = channels_last(rank)[attribute(node, "start") : attribute(node, "end")]
        return [self._reordered(self.graph.add("Shape", image), axes)]

    def _reduce(self, node: NodeProto, image: str, rank: int) -> Outputs:
        if not (axes := self._axes(node, 1, rank)):
            return None
        moved = sorted(channels_last(rank)[axis] for axis in axes)
        if node.op_type == "ReduceSum":
            outputs = self.graph.copy(node, [image, self.graph.integers(moved)])
        else:
            outputs = self.graph.copy(node, [image], axes=moved)
        if attribute(node, "keepdims", 1):
            return self._back(outputs, rank)
        return [self._transpose(outputs[0], _without(channels_last(rank), moved))]

    def _squeeze(self, node: NodeProto, image: str, rank: int) -> Outputs:
        if not (axes := self._axes(node, 1, rank)):
            return None
        moved = sorted(channels_last(rank)[axis] for axis in axes)
        (output,) = self.graph.copy(node, [image, self.graph.integers(moved)])
        return [self._transpose(output, _without(channels_last(rank), moved))]

    def _unsqueeze(self, node: NodeProto, image: str, rank: int) -> Outputs:
        added = self.graph.value(node.input[1])
        if added is None:
            return None
        rank += added.size
        axes = [int(axis) % rank for axis in added]
        if 0 in axes or rank - 1 in axes:
            return None
        moved = self.graph.integers([axis + 1 for axis in axes])
        return self._back(self.graph.copy(node, [image, moved]), rank)

    def _reshape(self, node: NodeProto, image: str, rank: int) -> Outputs:
        """A reshape of the spatial axes alone, as in upsampling by repeats."""
        old, new = self.graph.shape(node.input[0]), self.graph.shape(node.output[0])
        if not old or not new or len(new) < 3 or not same_sizes(old[-1:], new[-1:]):
            return None
        if not same_batch(old, new):
            return None
        sizes = self.graph.value(node.input[1])
        # A zero copies the size at its own place, so only spatial ones survive the move.
        if sizes is not None and 0 in sizes[min(rank, len(new)) - 1 :]:
            return None
        inputs = [image, self._reordered(node.input[1], channels_first(len(new)))]
        return self._back(self.graph.copy(node, inputs), len(new))


def _combines(node: NodeProto) -> bool:
    is_plugin = node.op_type == PLUGIN_OP and node.doc_string == ELEMENTWISE
    return is_plugin or node.op_type in _ELEMENTWISE_OPS or node.op_type == "Concat"


def _layout_is_moot(shape: Shape, rank: int) -> bool:
    """Whether a tensor has one pixel, so that one Reshape takes it to either layout."""
    full = (1,) * (rank - len(shape)) + shape
    return all(size == 1 for size in full[1:-1]) and isinstance(full[-1], int) and full[-1] > 0


def _without(perm: Sequence[int], dropped: Sequence[int]) -> list[int]:
    """What is left of a permutation when some axes of its input are gone."""
    kept = [axis for axis in perm if axis not in dropped]
    return [sorted(kept).index(axis) for axis in kept]
