"""Plans a signature together with the bodies of its branches and loops.

TensorFlow runs each If, Case and While that no engine takes. Each of their functions is a region
with its own plan.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions, inlining
from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.analysis.functions import (
    BRANCHES,
    LOOPS,
    Body,
    FunctionDef,
    node_of,
    with_port,
)
from tftrt_ops.compiler.lowering.plugins_gathers import with_plugin_gathers
from tftrt_ops.compiler.planning import plan
from tftrt_ops.compiler.planning.plan import Group, Plan
from tftrt_ops.compiler.saved import assets, read
from tftrt_ops.model.graphs import NodeDef
from tftrt_ops.model.settings import Settings

_COUNTING = ("Add", "AddV2", "Sub", "Less", "LessEqual", "Greater", "LogicalAnd", "Identity")
_ON_THE_HOST = "it counts the steps of a loop, which is quickest in TensorFlow"


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    path: str  # What comes before its nodes' names, in reports and in `left_out`.
    plan: Plan
    inner: dict[
        str, list["Region"]
    ]  # By the name of a branch or loop, as its attributes name them.
    arguments: Sequence[str] = ()  # Of its function.

    def all(self) -> Iterator["Region"]:
        yield self
        for regions in self.inner.values():
            for region in regions:
                yield from region.all()

    def sites(self) -> list["Site"]:
        return [Site(region, group) for region in self.all() for group in region.plan.groups]


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """Where an engine goes."""

    region: Region
    group: Group


def _function_graph(
    outer: FlatGraph, given: Sequence[NodeDef | None], function: FunctionDef
) -> tuple[FlatGraph, list[str]]:
    """`given` has the node that makes each argument, if it is the same on every call."""
    library = functions.library_of(outer.graph)
    body, sources, weights = functions.body_of(function, library), [], {}
    for index, (argument, source) in enumerate(
        zip(function.signature.input_arg, given, strict=True)
    ):
        if source is not None and (weight := outer.weights.get(f"{source.name}:0")):
            shape = tf.TensorShape(weight.shape)
            sources.append(assets.handle_node(argument.name, weight.dtype.as_datatype_enum, shape))
            weights[f"{argument.name}:0"] = weight
        elif source is not None and source.op == "Const":
            sources.append(functions.copy_of(source, [], argument.name))
        else:
            sources.append(functions.make_node(argument.name, "Placeholder", dtype=argument.type))
            if argument.type not in (tf.resource, tf.variant):
                shape = functions.argument_shape(function, index)
                sources[-1].attr["shape"].shape.CopyFrom(shape.as_proto())
    inlined = inlining.inline_calls(dataclasses.replace(body, nodes=sources + body.nodes), library)
    fed = [node for node in sources if node.op == "Placeholder"]
    return read.flat_graph(inlined, fed, weights, outer.graph), body.arguments


def _fixed_arguments(node: NodeDef, flat: FlatGraph) -> list[NodeDef | None]:
    nodes = {other.name: other for other in flat.graph.node}
    given: list[NodeDef | None] = [nodes[node_of(t)] for t in functions.data_inputs(node)]
    if node.op in BRANCHES:
        return given[1:]
    library = functions.library_of(flat.graph)
    step = inlining.inline_calls(
        functions.body_of(library[node.attr["body"].func.name], library), library
    )
    return [
        source if argument == result else None
        for source, argument, result in zip(given, step.arguments, step.results, strict=True)
    ]


def _counters(flat: FlatGraph) -> dict[str, str]:
    """A counter in an engine would cost a wait for the GPU at every step."""
    scalars = {
        node.name
        for node in flat.graph.node
        if node.op == "Placeholder"
        and node.attr["dtype"].type in (tf.int32, tf.int64, tf.bool)
        and "shape" in node.attr
        and tf.TensorShape(node.attr["shape"].shape).rank == 0
    }
    constants, found = (
        {node.name for node in flat.graph.node if node.op == "Const"},
        dict[str, str](),
    )
    while more := [
        node.name
        for node in flat.graph.node
        if node.op in _COUNTING and node.name not in scalars
        if (read := set(map(node_of, functions.data_inputs(node))) - constants) and read <= scalars
    ]:
        scalars.update(more)
        found.update(dict.fromkeys(more, _ON_THE_HOST))
    return found


@dataclasses.dataclass(frozen=True)
class Detours:
    """Ways around what TensorRT failed to build. Nodes are named with their regions' paths."""

    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)  # With the reasons.
    plugin_gathers: frozenset[str] = frozenset()  # Any float gather among these is a plugin.

    def leaving_out(self, names: Iterable[str], reason: str) -> "Detours":
        more = dict.fromkeys(names, reason)
        return dataclasses.replace(self, left_out={**self.left_out, **more})


def plan_all(
    flat: FlatGraph, settings: Settings, ranks: Mapping[str, int], detours: Detours
) -> Region:
    def plan_region(path: str, flat: FlatGraph, arguments: Sequence[str], repeats: bool) -> Region:
        left_out = _counters(flat) if repeats else {}
        for name, reason in detours.left_out.items():
            if name.startswith(path):
                left_out[name.removeprefix(path)] = reason
        gathers = {n.name for n in flat.graph.node if path + n.name in detours.plugin_gathers}
        flat = with_plugin_gathers(flat, gathers) or flat
        made = plan.plan(flat, settings, {} if path else ranks, left_out)
        graph, inner = made.flat.graph, {}
        library, guarded = functions.library_of(graph), inlining.after_a_switch(graph.node)
        open_to_engines = {n.name for n in made.outside if not n.reason.startswith("exclude=")}
        for node in graph.node:
            if node.op in (*BRANCHES, *LOOPS) and node.name in open_to_engines - guarded:
                given = _fixed_arguments(node, made.flat)
                inner[node.name] = [
                    plan_region(
                        f"{path}{node.name}/{role}:",
                        *_function_graph(made.flat, given, library[function.name]),
                        repeats or node.op in LOOPS,
                    )
                    for role, function in functions.bodies_of(node).items()
                ]
        return Region(path, made, inner, arguments)

    return plan_region("", flat, (), repeats=False)


def as_body(region: Region) -> Body:
    flat = region.plan.flat
    results = [with_port(edge) for edge in flat.fetches if not functions.is_control(edge)]
    return Body(list(flat.graph.node), [], results, functions.control_edges(flat.fetches))


def _pass_paths(node: NodeDef, paths: Sequence[str]) -> None:
    node.input[:] = [*functions.data_inputs(node), *paths, *functions.control_inputs(node)]
    node.attr["T" if node.op in LOOPS else "Tin"].list.type.extend(
        [tf.string.as_datatype_enum] * len(paths)
    )
    if node.op in LOOPS:
        node.ClearField("experimental_type")
        for attr in ("output_shapes", "_output_shapes"):
            if attr in node.attr and node.attr[attr].list.shape:
                node.attr[attr].list.shape.extend(tf.TensorShape([]).as_proto() for _ in paths)


def rebuild(
    root: Region, edit: Callable[[Region], Body], prefix: str
) -> tuple[Body, list[FunctionDef]]:
    """The signature with each region's body as `edit` gives it, and the functions that this adds.

    The arguments of a body are paths of files, which its callers are made to hand down. A branch
    or a loop with no group in it stays as it is. One that gains an effect becomes an effect.
    """
    library, added = functions.library_of(root.plan.flat.graph), list[FunctionDef]()

    def rebuild_region(region: Region) -> Body:
        body = edit(region)
        nodes, paths, effects = list(body.nodes), list(body.arguments), list(body.effects)
        for index, node in enumerate(nodes):
            regions = region.inner.get(node.name, [])
            if not any(each.sites() for each in regions):
                continue
            bodies = [rebuild_region(each) for each in regions]
            wanted = [path for each in bodies for path in each.arguments]
            nodes[index] = node = functions.copy_of(node, node.input)
            for (role, function), inner, new in zip(
                functions.bodies_of(node).items(), regions, bodies, strict=True
            ):
                name, returned = f"{prefix}_{role}_{len(added)}", wanted if role == "body" else []
                whole = Body(
                    new.nodes, [*inner.arguments, *wanted], new.results + returned, new.effects
                )
                added.append(functions.with_paths(library[function.name], name, whole, library))
                library[name], function.name = added[-1], name
            _pass_paths(node, wanted)
            paths += wanted
            if any(each.effects for each in bodies):
                node.op = node.op.removeprefix("Stateless")
                effects.append(f"^{node.name}")
        return Body(nodes, paths, body.results, effects)

    return rebuild_region(root), added
