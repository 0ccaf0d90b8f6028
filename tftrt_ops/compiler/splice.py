"""Replaces each group of a plan by an engine node, with the group's nodes as its fallback."""

import functools
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tftrt_ops.compiler import regions
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import (
    Body,
    FunctionDef,
    Library,
    control_edges,
    is_control,
    node_of,
    with_port,
)
from tftrt_ops.compiler.building import Result
from tftrt_ops.compiler.engines import engine_op
from tftrt_ops.compiler.planning.plan import Group
from tftrt_ops.compiler.regions import Region
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.compiler.saved.write import Rewritten
from tftrt_ops.model.graphs import NodeDef
from tftrt_ops.model.settings import Settings


def fallback_of(name: str, group: Group, library: Library) -> FunctionDef:
    """Its nodes run on whatever device the engine's node is on."""
    own, nodes = {node.name for node in group.nodes}, []
    for node in group.nodes:
        inputs = (edge for edge in node.input if not is_control(edge) or node_of(edge) in own)
        nodes.append(functions.copy_of(node, inputs))
        nodes[-1].ClearField("device")
    arguments = [*(edge.tensor for edge in group.inputs), *group.variables]
    types = [*(edge.dtype for edge in group.inputs), *(tf.resource for _ in group.variables)]
    return functions.make_function(
        f"{name}_fallback",
        Body(nodes, arguments, [edge.tensor for edge in group.outputs]),
        [dtype.as_datatype_enum for dtype in types],
        [edge.dtype.as_datatype_enum for edge in group.outputs],
        library,
    )


def _engine(name: str, group: Group, path: str, settings: Settings) -> NodeDef:
    node = engine_op.make_node(
        name,
        [(edge.tensor, edge.dtype) for edge in group.inputs],
        path,
        group.variables,
        [(edge.dtype, edge.shape) for edge in group.outputs],
        f"{name}_fallback",
        settings.fast_calls,
        allow_build=settings.tftrt.allow_build_at_runtime is not False,
    )
    # Or else a tf.function would make the calls of one engine wait for each other.
    read_only = range(len(node.input) - len(group.variables), len(node.input))
    node.attr["_read_only_resource_inputs"].list.i[:] = read_only
    own = {member.name for member in group.nodes}
    waits = (edge for member in group.nodes for edge in functions.control_inputs(member))
    node.input.extend(edge for edge in waits if node_of(edge) not in own)
    return node


def _with_engines(region: Region, names: Mapping[int, str], settings: Settings) -> Body:
    body, moved = regions.as_body(region), dict[str, str]()
    for group in region.plan.groups:
        name = names[id(group)]
        body.arguments.append(f"{name}_path:0")
        body.nodes.append(_engine(name, group, body.arguments[-1], settings))
        outputs = (edge.tensor for edge in group.outputs)
        moved.update(zip(outputs, engine_op.output_tensors(body.nodes[-1]), strict=True))
        moved.update({f"^{member}": f"^{name}" for member in group.rules})

    def redirect(edges: Sequence[str]) -> list[str]:
        found = [moved.get(edge, edge) for edge in map(with_port, edges)]
        return [*(e for e in found if not is_control(e)), *dict.fromkeys(control_edges(found))]

    results, effects = redirect(body.results), redirect(body.effects)
    nodes = (functions.copy_of(node, redirect(node.input)) for node in body.nodes)
    return Body(functions.needed(nodes, results + effects), body.arguments, results, effects)


def with_engines(
    result: Result, signatures: Sequence[SignatureGraph], settings: Settings
) -> Rewritten:
    names = {id(made.site.group): made.recipe.name for made in result.engines}
    library = functions.library_of(result.root.plan.flat.graph)
    fallbacks = [fallback_of(made.recipe.name, made.site.group, library) for made in result.engines]
    edit = functools.partial(_with_engines, names=names, settings=settings)
    body, added = regions.rebuild(result.root, edit, result.engines[0].recipe.name)
    engines = [path.removesuffix("_path:0") for path in body.arguments]
    return Rewritten(signatures, body, engines, fallbacks + added)
