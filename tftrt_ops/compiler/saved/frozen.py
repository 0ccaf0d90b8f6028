"""Lets engines read a graph's large constants as variables, so that no file holds them again.

An engine's file names the variables that it is built from, but it would copy a constant, and so
would its fallback. A constant's variable is in no checkpoint: every loader fills it from the graph.
"""

import collections
import dataclasses
import functools
import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.constants import SMALL
from tftrt_ops.compiler.analysis.flat import Weight
from tftrt_ops.compiler.analysis.functions import Body, FunctionDef, make_node, node_of
from tftrt_ops.compiler.saved import assets
from tftrt_ops.model.graphs import NodeDef


@dataclasses.dataclass(frozen=True)
class Frozen:
    node: NodeDef  # The Const.
    origin: str | None  # The tensor of the meta graph that it stands for, unless a function has it.

    @functools.cached_property
    def variable(self) -> str:
        """Its shared name, which equal constants have in common."""
        digest = hashlib.sha256(self.node.attr["value"].SerializeToString()).hexdigest()
        return f"tftrt_constant_{digest[:32]}"

    @property
    def weight(self) -> Weight:
        value = self.node.attr["value"].tensor
        shape = tuple(tf.TensorShape(value.tensor_shape))
        return Weight(tf.as_dtype(value.dtype), shape, functools.partial(tf.make_ndarray, value))

    def handle(self, name: str) -> NodeDef:
        """On the host, as an engine holds its own weights."""
        dtype, shape = self.weight.dtype.as_datatype_enum, tf.TensorShape(self.weight.shape)
        node = assets.handle_node(name, dtype, shape, assets.HOST)
        node.attr["shared_name"].s = self.variable.encode()
        return node


def _is_large(node: NodeDef) -> bool:
    if node.op != "Const" or node.input or node.attr["dtype"].type not in (tf.float32, tf.float16):
        return False
    return math.prod(size.size for size in node.attr["value"].tensor.tensor_shape.dim) > SMALL


def candidates(nodes: Sequence[NodeDef]) -> set[str]:
    """A constant that is handed to a branch or a loop must stay one, for the engines in there."""
    flow = (node for node in nodes if node.op in (*functions.BRANCHES, *functions.LOOPS))
    handed = {node_of(edge) for node in flow for edge in node.input}
    return {node.name for node in nodes if _is_large(node)} - handed


def as_constants(body: Body, frozen: Mapping[str, Frozen]) -> Body:
    """The body with constants again for all but its engines. `frozen` is by the handles' names."""

    def restored(node: NodeDef) -> NodeDef:
        found = frozen.get(node_of(node.input[0])) if node.op == "ReadVariableOp" else None
        if found is None:
            return node
        return functions.copy_of(found.node, functions.control_inputs(node), node.name)

    nodes = [restored(node) for node in body.nodes]
    read = {node_of(edge) for node in nodes for edge in node.input}
    kept = [node for node in nodes if node.name in read or node.name not in frozen]
    return dataclasses.replace(body, nodes=kept)


def _filling(name: str, constants: Sequence[Frozen], given: Sequence[Frozen]) -> FunctionDef:
    """A function that fills the variables. It takes the constants that are `given`."""
    nodes, arguments = [], {each.variable: f"{each.variable}/value:0" for each in given}
    for each in constants:
        handle, value = each.handle(each.variable), f"{each.variable}/value"
        if each.variable not in arguments:
            nodes.append(functions.copy_of(each.node, [], value))
        dtype = handle.attr["dtype"].type
        nodes += [
            handle,
            make_node(f"{handle.name}/fill", "AssignVariableOp", [handle.name, value], dtype=dtype),
        ]
    effects = [f"^{each.variable}/fill" for each in constants]
    types = [each.node.attr["dtype"].type for each in given]
    return functions.make_function(
        name, Body(nodes, list(arguments.values()), [], effects), types, [], {}
    )


def _emptying(name: str, constants: Sequence[Frozen]) -> FunctionDef:
    nodes = []
    for handle in (each.handle(each.variable) for each in constants):
        nodes += [handle, make_node(f"{handle.name}/free", "DestroyResourceOp", [handle.name])]
    effects = [f"^{each.variable}/free" for each in constants]
    return functions.make_function(name, Body(nodes, [], [], effects), [], [], {})


def _returning(name: str, node: NodeDef, dtype: int) -> FunctionDef:
    return functions.make_function(name, Body([node], [], [f"{node.name}:0"]), [], [dtype], {})


def _store_once(graph: Any, variables: Collection[str]) -> None:
    """Functions that hold the same constant call one function that does."""
    copies = collections.defaultdict(list)
    for node in (n for function in graph.library.function for n in function.node_def):
        if _is_large(node) and (variable := Frozen(node, None).variable) in variables:
            copies[variable].append(node)
    for variable, nodes in ((v, nodes) for v, nodes in copies.items() if len(nodes) > 1):
        constant = functions.copy_of(nodes[0], [], "value")
        constant.ClearField("device")
        value = constant.attr["value"].tensor
        graph.library.function.append(_returning(variable, constant, value.dtype))
        for node in nodes:  # Inside a function, the outputs of both ops have the same name.
            node.CopyFrom(functions.make_call(node.name, variable, [], [], [value.dtype]))
            node.op = "PartitionedCall"
            node.attr["_output_shapes"].list.shape.append(value.tensor_shape)


def add_variables(meta_graph: Any, constants: Collection[Frozen]) -> None:
    """A session runs the init op, and Python initializes the resources of the object graph."""
    if not constants:
        return
    graph, is_version_1 = meta_graph.graph_def, not meta_graph.HasField("object_graph_def")
    objects = {
        f"{node.constant.operation}:0": number
        for number, node in enumerate(meta_graph.object_graph_def.nodes)
        if node.HasField("constant")
    }
    distinct = list({each.variable: each for each in constants}.values())
    given = [each for each in distinct if each.origin and (is_version_1 or each.origin in objects)]
    origins, name = [str(each.origin) for each in given], f"{distinct[0].variable}_and_others"

    # A fingerprint can be made only if the names of saved functions end in a number.
    fill = _filling(f"{name}_fill_0", distinct, given)
    graph.library.function.append(fill)
    types = [argument.type for argument in fill.signature.input_arg]
    assets.add_init_op(
        meta_graph,
        f"{name}/init",
        functions.make_call(f"{name}/fill", fill.signature.name, origins, types, []),
    )
    if not is_version_1:
        create = _returning(
            f"{name}_create_0", distinct[0].handle("handle"), tf.resource.as_datatype_enum
        )
        empty = _emptying(f"{name}_empty_0", distinct)
        graph.library.function.extend([create, empty])
        captures = [objects[origin] for origin in origins]
        assets.track_resource(meta_graph, name, create, fill, captures, empty)
    _store_once(graph, {each.variable for each in distinct})
