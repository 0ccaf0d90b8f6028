"""The functions that branches and loops run. Each is converted as a graph of its own."""

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import Body, FunctionDef, Library, node_of
from tftrt_ops.model.graphs import GraphDef, NodeDef, all_nodes
from tftrt_ops.tftrt import nodes

CONTROL_FLOW = (*functions.LOOPS, *functions.BRANCHES)


def of(node: NodeDef) -> list[Any]:
    """The attributes that name a branch's or a loop's functions. Any other node has none."""
    return list(functions.bodies_of(node).values()) if node.op in CONTROL_FLOW else []


def exist_in(graph: GraphDef) -> bool:
    return any(node.op in CONTROL_FLOW for node in all_nodes(graph))


def graph_of(members: Sequence[NodeDef], library: Library, versions: Any) -> GraphDef:
    """A graph with the functions that it uses, and no others."""
    graph = GraphDef(node=members, versions=versions)
    graph.library.function.extend(library[n] for n in sorted(functions.used_by(members, library)))
    return graph


def as_graph(
    body: Body, arguments: Iterable[tf.TensorSpec], library: Library, versions: Any
) -> tuple[GraphDef, Body]:
    """A graph of the body, and the ends of that graph, as a body with no nodes.

    A fetched node stays outside the engines, so each result gets an Identity to fetch."""
    members = []
    for tensor, spec in zip(body.arguments, arguments, strict=True):
        dtype = spec.dtype.as_datatype_enum
        members.append(functions.make_node(node_of(tensor), "Placeholder", dtype=dtype))
        members[-1].attr["shape"].shape.CopyFrom(spec.shape.as_proto())
    members += body.nodes
    by_name = {node.name: node for node in members}
    names, results = functions.Names(by_name), []
    for tensor in body.results:
        types = functions.output_types(by_name[node_of(tensor)], library)
        name, dtype = names.fresh("Identity"), types[functions.port_of(tensor)]
        if dtype == tf.resource.as_datatype_enum:  # A loop must give back the very same handle.
            results.append(tensor)
        else:
            members.append(functions.make_node(name, "Identity", [tensor, *body.effects], T=dtype))
            results.append(f"{name}:0")
    ends = Body([], body.arguments, results, body.effects)
    return graph_of(members, library, versions), ends


def opened(function: FunctionDef, library: Library, versions: Any) -> tuple[GraphDef, Body]:
    """`as_graph`, of a function."""
    arguments = [
        tf.TensorSpec(functions.argument_shape(function, i), tf.as_dtype(argument.type))
        for i, argument in enumerate(function.signature.input_arg)
    ]
    return as_graph(functions.body_of(function, library), arguments, library, versions)


def closed(function: FunctionDef, graph: GraphDef, ends: Body) -> FunctionDef:
    """The function that `opened` gave these ends for, with `graph` as its new body."""
    arguments = set(map(node_of, ends.arguments))
    inner = (node for node in graph.node if node.name not in arguments)
    body = Body(
        functions.needed(inner, ends.results + ends.effects),
        ends.arguments,
        ends.results,
        ends.effects,
    )
    signature = function.signature
    every = range(len(signature.input_arg)), range(len(signature.output_arg))
    return remade(function, body, *every, functions.library_of(graph))


def remade(
    old: FunctionDef, body: Body, arguments: Iterable[int], results: Iterable[int], library: Library
) -> FunctionDef:
    """A function like `old`, with another body, and only the given arguments and results."""
    new = FunctionDef()
    new.signature.name = old.signature.name
    for position, index in enumerate(arguments):
        new.signature.input_arg.append(old.signature.input_arg[index])
        shape = functions.argument_shape(old, index).as_proto()
        new.arg_attr[position].attr["_output_shapes"].list.shape.append(shape)
    new.signature.output_arg.extend(old.signature.output_arg[index] for index in results)
    functions.set_body(new, body, library)
    return new


def _segments(graph: GraphDef) -> tuple[set[str], set[str]]:
    """The native segments, and the functions that they call."""
    segments = {e.attr["segment_func"].func.name for e in nodes.engine_nodes(graph).values()}
    return segments, functions.reachable(segments, functions.library_of(graph)) - segments


def _rename(graph: GraphDef, chosen: Iterable[str]) -> None:
    token = f"_v{secrets.token_hex(6)}"
    names = {
        name: re.sub(r"_v[0-9a-f]{12}$", "", name) + f"_{number}{token}"
        for number, name in enumerate(chosen)
    }
    for function in graph.library.function:
        function.signature.name = names.get(function.signature.name, function.signature.name)
    for node in all_nodes(graph):
        node.op = names.get(node.op, node.op)
        for named in (n for attr in node.attr.values() for n in (attr.func, *attr.list.func)):
            if named.name in names:
                named.name = names[named.name]


def rename_callees_of_segments(graph: GraphDef) -> None:
    """Once, for a graph that was just segmented. A segment keeps its name, so it cannot change."""
    _rename(graph, sorted(_segments(graph)[1]))


def with_fresh_names(graph: GraphDef) -> GraphDef:
    """The graph with new names for its functions, but for native segments and what they call.

    TensorFlow keeps one function for each name in a process, so two versions of a graph would
    otherwise run the same version's branches."""
    kept = set.union(*_segments(graph))
    if not (chosen := [name for name in functions.library_of(graph) if name not in kept]):
        return graph
    renamed = GraphDef()
    renamed.CopyFrom(graph)
    _rename(renamed, chosen)
    return renamed
