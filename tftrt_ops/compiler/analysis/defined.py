"""Asks an op's C++ definition for a node's plugin, and for the shapes of its outputs."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorflow.python.framework import op_def_library, op_def_registry

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim, Shape
from tftrt_ops.compiler.analysis.flat import NodeDef
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.native import interface, serialization
from tftrt_ops.ops.cuda import plan

_OPERATIONS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": dims.minimum,
    "max": dims.maximum,
}


@functools.cache
def schema(op: str) -> Mapping[str, Any]:
    """Empty for an op with no definition. An op that a graph holds cannot gain one later."""
    found: Mapping[str, Any] = interface.ops().get(op, {})
    return found


def outline(node: Node) -> tuple[list[str], bool]:
    """The names of its inputs, and whether it is elementwise."""
    if node.op == plan.OP:
        return plan.outline(node.attrs["program"])
    found = schema(node.op)
    return [port["name"] for port in found["inputs"]], found["layout"] == "elementwise"


def make_node(op: str, protos: Mapping[str, Any] | None = None, **attrs: Any) -> Node:
    """A node of a defined op, in no graph. `attrs` are Python values, which override `protos`."""
    signature = op_def_registry.get(op)
    node = Node(NodeDef(op=op, attr=protos), op, signature)
    kinds = {attr.name: attr.type for attr in signature.attr}
    for name, value in attrs.items():
        proto = op_def_library.value_to_attr_value(value, kinds[name], name)
        node.definition.attr[name].CopyFrom(proto)
    node.inputs, node.outputs = (
        [Tensor(node, i, node.attrs[port["type_var"]]) for i, port in enumerate(schema(op)[side])]
        for side in ("inputs", "outputs")
    )
    return node


def serialized(node: Node) -> bytes:
    """Its op and attributes, defaults included."""
    return bytes(NodeDef(name=node.name, op=node.op, attr=node.attr_protos).SerializeToString())


@dataclasses.dataclass(frozen=True)
class Description:
    data: bytes
    formulas: Sequence[Sequence[Any]]  # For the size of each axis of each output.

    def shapes(self, inputs: Sequence[Shape]) -> list[list[Dim | None]]:
        def evaluate(formula: Any) -> Any:
            if not isinstance(formula, list):
                return formula
            kind, a, b = formula
            return inputs[a][b] if kind == "axis" else _OPERATIONS[kind](evaluate(a), evaluate(b))

        return [[*map(evaluate, shape)] for shape in self.formulas]


def describe_bytes(definition: bytes, ports: Mapping[str, Shape]) -> Description:
    """For a serialized NodeDef, and its inputs' shapes by name."""
    sizes = {
        name: [size if isinstance(size, int) else -1 for size in shape]
        for name, shape in ports.items()
    }
    answer = interface.defined_plugin(definition, serialization.serialize("", sizes))
    if "error" in answer:
        raise Refusal(answer["error"])
    return Description(bytes.fromhex(answer["data"]), answer["shapes"])


def describe(node: Node, shapes: Sequence[Shape]) -> Description:
    """The plugin for inputs of these shapes. Raises Refusal if an engine cannot hold it."""
    return describe_bytes(serialized(node), dict(zip(outline(node)[0], shapes, strict=True)))


def output_shapes(node: Node) -> list[list[Dim | None]]:
    shapes = [tensor.shape for tensor in node.inputs]
    return describe(node, shapes).shapes(shapes)
