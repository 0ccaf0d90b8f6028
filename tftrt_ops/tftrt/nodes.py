"""Finds, describes and renames TF-TRT's engine nodes."""

import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from tftrt_ops.model.graphs import GraphDef, NodeDef, all_nodes, engine_name
from tftrt_ops.model.report import Engine, Node
from tftrt_ops.ops import hosting, registry

ENGINE_OP = "TRTEngineOp"


def engine_nodes(graph: GraphDef) -> dict[str, NodeDef]:
    return {engine_name(node): node for node in all_nodes(graph) if node.op == ENGINE_OP}


def segment_of(graph: GraphDef, engine: NodeDef) -> Any:
    """The FunctionDef that an engine stands for, or None if it was removed."""
    name = engine.attr["segment_func"].func.name
    return next((f for f in graph.library.function if f.signature.name == name), None)


def segment_nodes(graph: GraphDef, engine: NodeDef) -> list[NodeDef]:
    function = segment_of(graph, engine)
    return list(function.node_def) if function else []


def work_of(graph: GraphDef, engine: NodeDef) -> list[NodeDef]:
    return [n for n in segment_nodes(graph, engine) if n.op not in ("Const", "Identity")]


def describe(graph: GraphDef, also_mapped: Iterable[str] = ()) -> list[Engine]:
    plugins = registry.plugin_ops(also_mapped).keys() - hosting.registered().keys()
    described = []
    for name, engine in sorted(engine_nodes(graph).items()):
        work = work_of(graph, engine)
        described.append(
            Engine(name, len(work), [Node(n.name, n.op) for n in work if n.op in plugins])
        )
    return described


def forget_symbolic_sizes(graph: GraphDef) -> None:
    """TF-TRT leaves grappler's sizes below -1 in shapes of high rank, and then rejects them."""
    holders = [*all_nodes(graph), *graph.library.function]
    holders += [arg for function in graph.library.function for arg in function.arg_attr.values()]
    for attr in (attr for holder in holders for attr in holder.attr.values()):
        for dim in (dim for shape in (attr.shape, *attr.list.shape) for dim in shape.dim):
            dim.size = max(dim.size, -1)


def fresh_names(graph: GraphDef) -> dict[str, str]:
    """A name for each engine that no other model, in any process, has."""
    token = secrets.token_hex(6)
    return {old: f"{ENGINE_OP}_{token}_{i}" for i, old in enumerate(sorted(engine_nodes(graph)))}


def rename_engines(graph: GraphDef, names: Mapping[str, str]) -> None:
    """Renames engine nodes, their native segments and their caches, in place."""
    if not names:
        return
    pattern = re.compile(f"(?:{'|'.join(map(re.escape, names))})(?![0-9])")

    def rename(text: str) -> str:
        return pattern.sub(lambda match: names[match[0]], text) if ENGINE_OP in text else text

    for function in graph.library.function:
        function.signature.name = rename(function.signature.name)
        function.signature.control_output[:] = map(rename, list(function.signature.control_output))
        for returns in (function.ret, function.control_ret):
            entries = dict(returns)
            returns.clear()
            for key, source in entries.items():
                returns[rename(key) if returns is function.control_ret else key] = rename(source)
    for node in all_nodes(graph):
        node.name = rename(node.name)
        node.input[:] = map(rename, list(node.input))
        if node.op == ENGINE_OP:
            node.attr["segment_func"].func.name = rename(node.attr["segment_func"].func.name)
        elif node.op == "CreateTRTResourceHandle":
            node.attr["resource_name"].s = rename(node.attr["resource_name"].s.decode()).encode()
