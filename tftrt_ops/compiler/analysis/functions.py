"""Moves nodes in and out of FunctionDefs, which name tensors differently from a GraphDef.

Outside a FunctionDef a tensor is always "node:port" here, and a control input is "^node".
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.framework import op_def_registry

from tftrt_ops.errors import InputError
from tftrt_ops.model.graphs import NodeDef
from tftrt_ops.model.graphs import needed as needed
from tftrt_ops.model.graphs import node_of as node_of

FunctionDef: TypeAlias = function_pb2.FunctionDef
Library: TypeAlias = Mapping[str, FunctionDef]

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
LOOPS = ("While", "StatelessWhile")


@dataclasses.dataclass
class Body:
    """Nodes that compute `results` from the tensors `arguments`, and must also run `effects`."""

    nodes: list[NodeDef]
    arguments: list[str]
    results: list[str]
    effects: list[str] = dataclasses.field(default_factory=list)  # As control inputs.


class Names:
    """Hands out node names that differ from each other, and from those that are `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 0
        return name


def port_of(tensor: str) -> int:
    return int(tensor.partition(":")[2] or 0)


def is_control(edge: str) -> bool:
    return edge.startswith("^")


def with_port(edge: str) -> str:
    return edge if is_control(edge) or ":" in edge else f"{edge}:0"


def data_inputs(node: NodeDef) -> list[str]:
    return [edge for edge in node.input if not is_control(edge)]


def control_edges(edges: Iterable[str]) -> list[str]:
    return [edge for edge in edges if is_control(edge)]


def control_inputs(node: NodeDef) -> list[str]:
    return control_edges(node.input)


def copy_of(node: NodeDef, inputs: Iterable[str], name: str | None = None) -> NodeDef:
    copy = NodeDef()
    copy.CopyFrom(node)
    copy.name, copy.input[:] = name or node.name, list(inputs)
    return copy


def make_node(name: str, op: str, inputs: Iterable[str] = (), **types: int) -> NodeDef:
    node = NodeDef(name=name, op=op, input=inputs)
    for attr, dtype in types.items():
        node.attr[attr].type = dtype
    return node


def make_call(
    name: str, function: str, inputs: Iterable[str], given: Iterable[int], returned: Iterable[int]
) -> NodeDef:
    node = make_node(name, "StatefulPartitionedCall", inputs)
    node.attr["f"].func.name = function
    for attr, types in (("Tin", given), ("Tout", returned)):
        node.attr[attr].list.type[:] = types
        node.attr[attr].list.SetInParent()
    return node


def library_of(graph: Any) -> dict[str, FunctionDef]:
    return {function.signature.name: function for function in graph.library.function}


def op_def_of(node: NodeDef, library: Library) -> Any:
    op_def = library[node.op].signature if node.op in library else op_def_registry.get(node.op)
    if op_def is None:
        raise InputError(
            f"The op {node.op} of {node.name} is not loaded. Import the package that defines it "
            "first; the command takes --import MODULE."
        )
    return op_def


def _ports(node: NodeDef, op_def: Any, arguments: Iterable[Any]) -> Iterator[tuple[Any, int, int]]:
    """For each tensor of these arguments: its argument, its place in that, and its type."""

    def attr(name: str) -> Any:
        if name in node.attr:
            return node.attr[name]
        return next(a.default_value for a in op_def.attr if a.name == name)

    for argument in arguments:
        if argument.type_list_attr:
            types = list(attr(argument.type_list_attr).list.type)
        else:
            count = attr(argument.number_attr).i if argument.number_attr else 1
            types = [argument.type or attr(argument.type_attr).type] * count
        yield from ((argument, index, dtype) for index, dtype in enumerate(types))


def output_types(node: NodeDef, library: Library) -> list[int]:
    op_def = op_def_of(node, library)
    return [dtype for _, _, dtype in _ports(node, op_def, op_def.output_arg)]


def takes_references(node: NodeDef, library: Library) -> list[bool]:
    """For each data input, whether the node takes it as a TensorFlow 1 reference."""
    op_def = op_def_of(node, library)
    return [argument.is_ref for argument, _, _ in _ports(node, op_def, op_def.input_arg)]


def _names_in_function(node: NodeDef, library: Library) -> list[str]:
    op_def = op_def_of(node, library)
    return [f"{arg.name}:{index}" for arg, index, _ in _ports(node, op_def, op_def.output_arg)]


def callee_of(node: NodeDef, library: Library) -> FunctionDef | None:
    """The function that the node calls, if it is a plain call."""
    return library.get(node.attr["f"].func.name if node.op in CALLS else node.op)


def bodies_of(node: NodeDef) -> dict[str, Any]:
    """The attributes that name the functions of a branch or a loop, by their roles."""
    if "branches" in node.attr:
        return {f"branch_{i}": each for i, each in enumerate(node.attr["branches"].list.func)}
    roles = ("cond", "body") if node.op in LOOPS else ("then_branch", "else_branch")
    return {role: node.attr[role].func for role in roles}


def functions_named_by(node: NodeDef) -> Iterator[str]:
    yield node.op
    for attr in node.attr.values():
        yield from (function.name for function in (attr.func, *attr.list.func) if function.name)


def reachable(names: Iterable[str], library: Library) -> set[str]:
    """Those of `names` that are functions, and all the functions that they use."""
    pending, found = list(names), set()
    while pending:
        name = pending.pop()
        if name in library and name not in found:
            found.add(name)
            pending += (n for node in library[name].node_def for n in functions_named_by(node))
    return found


def used_by(nodes: Iterable[NodeDef], library: Library) -> set[str]:
    return reachable((name for node in nodes for name in functions_named_by(node)), library)


def remove_unused(meta_graph: Any, replaced: Collection[str]) -> None:
    """Removes the functions `replaced`, and those that they use, unless something else uses them.

    Others stay even if nothing names them: grappler finds a layer's cuDNN twin by an attribute.
    """
    graph = meta_graph.graph_def
    library = library_of(graph)
    doubtful = reachable(replaced, library)
    roots = [
        *(library.keys() - doubtful),
        *meta_graph.object_graph_def.concrete_functions,
        # A custom gradient captures tensors of the function that it belongs to.
        *(node.captured_tensor.concrete_function for node in meta_graph.object_graph_def.nodes),
        *(g.gradient_func for g in (*graph.library.registered_gradients, *graph.library.gradient)),
    ]
    unused = doubtful - reachable(roots, library) - used_by(graph.node, library)
    delete_where(graph.library.function, [name in unused for name in library])
    delete_where(
        graph.library.gradient, [g.function_name in unused for g in graph.library.gradient]
    )


def delete_where(field: Any, unwanted: Sequence[bool]) -> None:
    for index in reversed(range(len(field))):
        if unwanted[index]:
            del field[index]


def only_call(body: Body, ops: Collection[str]) -> tuple[NodeDef, list[str], list[int]] | None:
    """If the body only passes its arguments to one of `ops` and returns its outputs: that node,
    the argument for each of its inputs, and its output for each result."""
    work = [node for node in body.nodes if node.op not in ("Identity", "NoOp")]
    if len(work) != 1 or work[0].op not in ops:
        return None
    copies = {node.name: node.input[0] for node in body.nodes if node.op == "Identity"}

    def origin(tensor: str) -> str:
        while node_of(tensor) in copies:
            tensor = copies[node_of(tensor)]
        return tensor

    [call], results = work, [origin(result) for result in body.results]
    if any(node_of(result) != call.name for result in results):
        return None
    return call, [origin(t) for t in data_inputs(call)], [port_of(t) for t in results]


def body_of(function: FunctionDef, library: Library) -> Body:
    flat = {
        f"{node.name}:{name}": f"{node.name}:{port}"
        for node in function.node_def
        for port, name in enumerate(_names_in_function(node, library))
    }

    def rename(edge: str) -> str:
        return flat.get(edge) or flat.get(f"{edge}:0") or with_port(edge)

    signature = function.signature
    return Body(
        [copy_of(node, map(rename, node.input)) for node in function.node_def],
        [f"{argument.name}:0" for argument in signature.input_arg],
        [rename(function.ret[result.name]) for result in signature.output_arg],
        [f"^{function.control_ret[name]}" for name in signature.control_output],
    )


def set_body(function: FunctionDef, body: Body, library: Library) -> None:
    """Fills a function that has only its arguments and results. Each result gets a node of its
    own, as TensorFlow's Python expects."""
    signature = function.signature
    arguments = [argument.name for argument in signature.input_arg]
    names = Names([*arguments, *(result.name for result in signature.output_arg)])
    edges: dict[str, str] = {}
    for node in body.nodes:
        name = names.fresh(node.name)
        edges[f"^{node.name}"] = f"^{name}"
        for port, output in enumerate(_names_in_function(node, library)):
            edges[f"{node.name}:{port}"] = f"{name}:{output}"
    for tensor, argument in zip(body.arguments, arguments, strict=True):
        edges[tensor] = argument
        edges.setdefault(f"^{node_of(tensor)}", f"^{argument}")

    for node in body.nodes:
        inputs = (edges[with_port(edge)] for edge in node.input)
        function.node_def.append(copy_of(node, inputs, node_of(edges[f"^{node.name}"])))
    for result, tensor in zip(signature.output_arg, body.results, strict=True):
        if result.type == tf.resource:  # A loop keeps a handle in place only if it is returned so.
            function.ret[result.name] = edges[tensor]
            continue
        node = make_node(names.fresh("Identity"), "Identity", [edges[tensor]], T=result.type)
        function.node_def.append(node)
        function.ret[result.name] = f"{node.name}:output:0"
    for name in (node_of(edges[effect]) for effect in dict.fromkeys(body.effects)):
        signature.control_output.append(name)
        function.control_ret[name] = name
    signature.is_stateful = any(op_def_of(node, library).is_stateful for node in body.nodes)


def make_function(
    name: str,
    body: Body,
    argument_types: Sequence[int],
    result_types: Sequence[int],
    library: Library,
) -> FunctionDef:
    function = FunctionDef()
    function.signature.name = name
    for index, dtype in enumerate(argument_types):
        function.signature.input_arg.add(name=f"input_{index}", type=dtype)
    for index, dtype in enumerate(result_types):
        function.signature.output_arg.add(name=f"output_{index}", type=dtype)
    set_body(function, body, library)
    return function


def with_paths(old: FunctionDef, name: str, body: Body, library: Library) -> FunctionDef:
    """A function like `old` with another body, whose further arguments and results are paths.
    Nodes that stand for the arguments are left out."""
    new, signature, path = FunctionDef(), old.signature, tf.string.as_datatype_enum
    new.signature.name = name
    new.signature.input_arg.extend(signature.input_arg)
    new.signature.output_arg.extend(signature.output_arg)
    for index, attrs in old.arg_attr.items():
        new.arg_attr[index].CopyFrom(attrs)
    if "_input_shapes" in old.attr:
        new.attr["_input_shapes"].CopyFrom(old.attr["_input_shapes"])
    names = Names(port.name for port in (*signature.input_arg, *signature.output_arg))
    for index in range(len(signature.input_arg), len(body.arguments)):
        new.signature.input_arg.add(name=names.fresh("path"), type=path)
        new.arg_attr[index].attr["_output_shapes"].list.shape.add()
        if "_input_shapes" in new.attr:
            new.attr["_input_shapes"].list.shape.add()
    for _ in body.results[len(signature.output_arg) :]:
        new.signature.output_arg.add(name=names.fresh("path"), type=path)
    given = set(map(node_of, body.arguments))
    nodes = [node for node in body.nodes if node.name not in given]
    set_body(new, dataclasses.replace(body, nodes=nodes), library)
    return new


def argument_shape(function: FunctionDef, index: int) -> tf.TensorShape:
    if index in function.arg_attr and "_output_shapes" in function.arg_attr[index].attr:
        shapes = function.arg_attr[index].attr["_output_shapes"].list.shape
    elif "_input_shapes" in function.attr:
        shapes = function.attr["_input_shapes"].list.shape[index:]
    else:
        shapes = []
    return tf.TensorShape(shapes[0] if shapes else None)
