"""What the passes over a lowered model share: looking tensors up, and replacing nodes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from tftrt_ops.compiler.emitting.network import PLUGIN_OP

# A size is a number, a symbol that stands for one number throughout the model, or unknown.
Shape = tuple[int | str | None, ...]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """The value of a node's attribute."""
    for found in node.attribute:
        if found.name == name:
            return helper.get_attribute_value(found)
    return default


def attributes(node: NodeProto) -> dict[str, Any]:
    """All of a node's attributes, as keywords for `Rewriter.add`."""
    return {found.name: helper.get_attribute_value(found) for found in node.attribute}


def same_sizes(left: Shape | None, right: Shape | None) -> bool:
    """Whether two shapes are known to be equal."""
    return left is not None and left == right and None not in left


def volume(shape: Shape) -> int | None:
    """The number of elements, if every size is known."""
    known = [size for size in shape if isinstance(size, int)]
    return math.prod(known) if len(known) == len(shape) else None


def same_batch(left: Shape, right: Shape) -> bool:
    """Whether a reshape between two shapes is known to keep the first axis."""
    rest = volume(left[1:])
    return same_sizes(left[:1], right[:1]) or (bool(rest) and rest == volume(right[1:]))


def channels_first(rank: int) -> list[int]:
    """The permutation from NHWC to NCHW, for any rank."""
    return [0, rank - 1, *range(1, rank - 1)]


def channels_last(rank: int) -> list[int]:
    """The permutation from NCHW to NHWC, for any rank."""
    return [0, *range(2, rank), 1]


class Rewriter:
    """One sweep over a model, in which each node may be replaced by new ones.

    A replacement only adds nodes. Whatever it leaves unread is dropped at the end, so a pass
    need not know who else reads the tensors that it looks through.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = onnx.shape_inference.infer_shapes(model)
        graph = self._model.graph
        self.nodes: list[NodeProto] = list(graph.node)
        self._written: list[NodeProto] = []
        self._producers = {name: node for node in self.nodes for name in node.output}
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._readers = Counter(self.source(output.name) for output in graph.output)
        for node in self.nodes:
            if node.op_type != "Identity":
                self._readers.update(map(self.source, reads(node)))
        self._shapes: dict[str, Shape] = {t.name: tuple(t.dims) for t in graph.initializer}
        self._types: dict[str, int] = {t.name: t.data_type for t in graph.initializer}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            self._types[value.name] = tensor.elem_type
            if tensor.HasField("shape"):
                self._shapes[value.name] = tuple(map(_size, tensor.shape.dim))
        self._taken = {*self._producers, *self._types}
        self._stem = ""

    def sweep(
        self, replace: Callable[[NodeProto], Sequence[str] | None], see_changes: bool
    ) -> onnx.ModelProto:
        """Calls `replace` on each node in order. It gives the new outputs, or None to keep it.

        With `see_changes`, looking up a replaced tensor finds its replacement, not its old node.
        """
        for node in self.nodes:
            self._stem = node.name or node.op_type
            replacements = replace(node)
            if replacements is None:
                self._written.append(node)
                continue
            for new, old in zip(replacements, node.output, strict=True):
                link = helper.make_node("Identity", [new], [old], f"{self._stem}/{old}")
                self._written.append(link)
                if see_changes:
                    self._producers[old] = link
        self._producers = {name: node for node in self._written for name in node.output}
        return self._finish()

    def producer(self, name: str, *op_types: str) -> NodeProto | None:
        """The node that computes a tensor, through any Identity, if it is of one of the types."""
        node = self._producers.get(self.source(name))
        return node if node is not None and node.op_type in op_types else None

    def operands(self, name: str, op_type: str) -> list[tuple[str, str]]:
        """The operands of the binary op that computes a tensor: in both orders if it commutes."""
        node = self.producer(name, op_type)
        if node is None or len(node.input) != 2:
            return []
        left, right = map(self.source, node.input)
        return [(left, right), (right, left)] if op_type in ("Add", "Mul") else [(left, right)]

    def operand(self, name: str, op_type: str) -> str | None:
        """The first input of the node that computes a tensor, if the node is of that type."""
        node = self.producer(name, op_type)
        return None if node is None else self.source(node.input[0])

    def source(self, name: str) -> str:
        """The tensor of which this one is a plain copy, or itself."""
        while (node := self._producers.get(name)) is not None and node.op_type == "Identity":
            name = node.input[0]
        return name

    def is_read_once(self, name: str) -> bool:
        """Whether the model, as it came, has one use for a tensor and its copies."""
        return self._readers[self.source(name)] == 1

    def shape(self, name: str) -> Shape | None:
        """A tensor's shape, or None where even the rank is unknown."""
        return self._shapes.get(name, self._shapes.get(self.source(name)))

    def dtype(self, name: str) -> np.dtype[Any] | None:
        """A tensor's type, if it is known."""
        found = self._types.get(name) or self._types.get(self.source(name))
        return np.dtype(helper.tensor_dtype_to_np_dtype(found)) if found else None

    def value(self, name: str) -> NDArray[Any] | None:
        """The value of a constant. The weights that the model only names have none."""
        tensor = self._initializers.get(self.source(name))
        return None if tensor is None else numpy_helper.to_array(tensor)

    def number(self, name: str) -> float | None:
        """The value of a floating-point scalar constant."""
        value = self.value(name) if self.shape(name) == () else None
        return float(value) if value is not None and value.dtype.kind == "f" else None

    def is_weight(self, name: str) -> bool:
        """Whether a tensor is a constant, or an input vector, as a long named weight is."""
        name, shape = self.source(name), self.shape(name) or (None,)
        is_vector = name not in self._producers and volume(shape) in shape
        return name in self._initializers or (is_vector and volume(shape) is not None)

    def constant(self, value: Any, dtype: Any = None) -> str:
        """Adds a constant."""
        tensor = numpy_helper.from_array(np.asarray(value, dtype), self._fresh("constant"))
        self._model.graph.initializer.append(tensor)
        self._initializers[tensor.name] = tensor
        self._shapes[tensor.name] = tuple(tensor.dims)
        self._types[tensor.name] = tensor.data_type
        return str(tensor.name)

    def integers(self, values: Sequence[int]) -> str:
        """Adds the int64 vector that ONNX takes for axes, shapes and the like."""
        return self.constant(values, np.int64)

    def add(self, op_type: str, *inputs: str, **settings: Any) -> str:
        """Adds a node with one output, named after the node that is being replaced."""
        name = self._fresh(op_type)
        self._write(helper.make_node(op_type, inputs, [name], f"{self._stem}/{name}", **settings))
        return name

    def copy(self, node: NodeProto, inputs: Sequence[str], **changes: Any) -> list[str]:
        """Adds a node like `node`, with other inputs and some attributes changed."""
        outputs = [self._fresh(node.op_type) for _ in node.output]
        made = helper.make_node(
            node.op_type, inputs, outputs, node.name, node.doc_string, node.domain, **changes
        )
        made.attribute.extend(kept for kept in node.attribute if kept.name not in changes)
        self._write(made)
        return outputs

    def set_shape(self, name: str, shape: Shape) -> None:
        """Records the shape of a new tensor."""
        self._shapes[name] = shape

    def hand_on(self, old: str, new: str, shape: Shape) -> None:
        """Gives a new tensor an old one's type, and a shape, for the next pass to find."""
        if new not in self._types and old in self._types:
            self._types[new] = self._types[old]
            described = helper.make_tensor_value_info(new, self._types[old], shape)
            self._model.graph.value_info.append(described)

    def _fresh(self, label: str) -> str:
        count = len(self._taken)
        while (name := f"{label}_{count}") in self._taken:
            count += 1
        self._taken.add(name)
        return name

    def _write(self, node: NodeProto) -> None:
        self._written.append(node)
        self._producers.update(dict.fromkeys(node.output, node))

    def _finish(self) -> onnx.ModelProto:
        graph = self._model.graph
        needed = {output.name for output in graph.output}
        kept = []
        for node in reversed(self._written):
            if needed.isdisjoint(node.output):
                continue
            copy = NodeProto()
            copy.CopyFrom(node)
            # To the parser, a constant that has been through an Identity is no initializer.
            # Most layers need one, and plugins refuse one.
            for i, source in enumerate(map(self.source, node.input)):
                if node.op_type != PLUGIN_OP or source in self._producers:
                    copy.input[i] = source
            needed.update(reads(copy))
            kept.append(copy)
        for name, shape in self._shapes.items():
            self.hand_on(name, self.source(name), shape)
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for field in ("node", "initializer", "value_info"):
            model.graph.ClearField(field)
        model.graph.node.extend(reversed(kept))
        model.graph.initializer.extend(t for t in graph.initializer if t.name in needed)
        model.graph.value_info.extend(v for v in graph.value_info if v.name in needed)
        return model


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    return int(dim.dim_value) if dim.HasField("dim_value") else str(dim.dim_param) or None


def reads(node: NodeProto) -> Iterator[str]:
    """The names that it and its subgraphs take."""
    yield from node.input
    for found in node.attribute:
        for inner in found.g.node:
            yield from reads(inner)
