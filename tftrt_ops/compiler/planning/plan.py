"""Decides which nodes of a signature become which engines, and gives each engine's ONNX."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
import tensorflow as tf

from tftrt_ops.compiler.analysis import choices, dims
from tftrt_ops.compiler.analysis.flat import FlatGraph, GraphDef, NodeDef
from tftrt_ops.compiler.analysis.graph import ENGINE_TYPES, MAX_RANK, Node, Tensor, static_shape
from tftrt_ops.compiler.analysis.shapes import MEASURES, RESHAPES
from tftrt_ops.compiler.analysis.summaries import roots
from tftrt_ops.compiler.emitting import dense_layers, image_norms, network
from tftrt_ops.compiler.emitting.builder import Builder, too_wide
from tftrt_ops.compiler.emitting.dialect import for_tensorrt_8
from tftrt_ops.compiler.emitting.network import Plugin
from tftrt_ops.compiler.emitting.registry import Rule
from tftrt_ops.compiler.engines.recipe import NO_COUNT, Port, WeightRef
from tftrt_ops.compiler.planning import capacity, lower, partition
from tftrt_ops.compiler.planning.leaving import Leaving
from tftrt_ops.compiler.planning.prepare import Prepared, improve, is_work, prepare
from tftrt_ops.model import report
from tftrt_ops.model.settings import Settings
from tftrt_ops.ops.registry import plugin_ops

_MINIMUM_SEGMENT_SIZE = 3
Axis = tuple[int, int]  # The position of one of a group's inputs, and an axis of it.


@dataclasses.dataclass(frozen=True)
class Edge:
    """A tensor that enters or leaves a group."""

    tensor: str  # TensorFlow's name, as "node:0".
    name: str  # The ONNX model's.
    dtype: tf.DType
    shape: tf.TensorShape  # For all inputs. The engine may take less, if samples gave a rank.
    counts: tuple[int, ...] = ()  # These two are as in a `Port`.
    check: int = NO_COUNT

    @property
    def port(self) -> Port:
        return Port(self.name, self.dtype.name, self.counts, self.check)


@dataclasses.dataclass(frozen=True)
class Group:
    """Its nodes compute its outputs from its inputs and variables.

    Constants, arithmetic on shapes and absorbed nodes may be in several groups, and outside too.
    They are never outputs, and have no control edges. The model need not read every input.
    """

    nodes: Sequence[NodeDef]
    inputs: Sequence[Edge]
    outputs: Sequence[Edge]
    variables: Sequence[str]  # Keys of `FlatGraph.weights`.
    model: onnx.ModelProto  # It lists the named weights as further inputs.
    weights: Sequence[WeightRef]
    plugins: Mapping[str, Plugin]  # By the name of the ONNX node.
    rules: Mapping[str, Rule]  # By the name of the TensorFlow node. The copied nodes have none.
    broadcasts: Sequence[Sequence[Axis]] = ()  # Each set of free axes that broadcast together.

    @property
    def replayable(self) -> bool:
        return all(plugin.replayable for plugin in self.plugins.values())

    @property
    def for_parser(self) -> bytes:
        """The model as a recipe holds it."""
        return bytes(for_tensorrt_8(self.model).SerializeToString())

    @property
    def digest(self) -> str:
        """Equal for groups that differ in names alone. Given equal variables, one engine serves."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for node in model.graph.node:
            node.ClearField("name")
        ports = [edge.port for edge in (*self.inputs, *self.outputs)]
        rest = repr((ports, self.weights, len(self.variables))).encode()
        return hashlib.sha256(model.SerializeToString() + rest).hexdigest()

    def node_of(self, onnx_name: str) -> str | None:
        """The TensorFlow node that an ONNX node came from, to give to `left_out`."""
        name = network.origin_of(onnx_name)
        return name if any(node.name == name for node in self.nodes) else None


@dataclasses.dataclass(frozen=True)
class Plan:
    flat: FlatGraph  # The simplified graph, to which all names refer. Its feeds are the same.
    groups: Sequence[Group]  # No group depends on a later one.
    outside: Sequence[report.Node]  # The work that stays in TensorFlow, with the reasons.
    dropped: Sequence[report.Node]  # Assertions.
    rewritten: Sequence[report.Node]  # Stock ops that were moved onto this package's plugins.


def plan(
    flat: FlatGraph,
    settings: Settings,
    ranks: Mapping[str, int] | None = None,
    left_out: Mapping[str, str] | None = None,
) -> Plan:
    """`ranks` are those that samples showed for tensors, and `left_out` gives nodes' reasons."""
    prepared = prepare(flat, settings, ranks or {}, left_out or {})
    after: dict[Node, set[Node]] = {}
    while True:
        try:
            groups = _lower(prepared, _divide(prepared, after, settings), settings)
            break
        except lower.LoweringFailed as failure:
            if failure.padded_by <= after.setdefault(failure.node, set()):
                prepared.refuse(failure.node, failure.reason)
            after[failure.node] |= failure.padded_by
    graph = prepared.graph
    simplified = GraphDef(versions=flat.graph.versions, library=flat.graph.library)
    simplified.node.extend(node.to_proto() for node in graph.nodes)
    fetches = [name for name in flat.fetches if name[0] != "^"]
    fetches += [f"^{node.name}" for node in graph.targets]
    needed = set(graph.nodes)
    weights = {name: flat.weights[name] for t, name in graph.weights.items() if t.node in needed}
    own = plugin_ops()
    plugins = (plugin for group in groups for plugin in group.plugins.values())
    rewritten = dict.fromkeys((p.node, p.op) for p in plugins if p.op not in own)
    return Plan(
        FlatGraph(simplified, flat.feeds, fetches, weights),
        groups,
        prepared.outside(),
        [*prepared.dropped, *_dropped_inside(prepared.rules)],
        [report.Node(*node) for node in rewritten],
    )


def _with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from node.inside.nodes() if node.inside else ()


def _dropped_inside(nodes: Iterable[Node]) -> Iterator[report.Node]:
    for node in nodes:
        for inside in filter(None, (each.inside for each in _with_inner([node]))):
            yield from (report.Node(f"{node.name}/{n.name}", n.op) for n in inside.dropped)


def unknown_ranks(
    flat: FlatGraph, settings: Settings, ranks: Mapping[str, int] | None = None
) -> list[str]:
    """The tensors whose ranks `plan` would like samples to show."""
    graph = prepare(flat, settings, ranks or {}, {}).graph
    given = {node.name for node in flat.graph.node}
    return [
        tensor.name
        for node in graph.nodes
        for tensor in node.outputs
        if tensor.dims is None and tensor.used and node.name in given and not node.in_region
        if tensor.dtype in ENGINE_TYPES
    ]


def _divide(
    prepared: Prepared, after: Mapping[Node, set[Node]], settings: Settings
) -> list[list[Node]]:
    while True:
        stages = partition.stages(prepared.graph, prepared.rules, prepared.copied, after)
        stages = capacity.divided(prepared.graph, stages)
        count = len(prepared.rules)
        for members in stages:
            _keep_lists_whole(prepared, members)
        for members in stages if len(prepared.rules) == count else ():
            _keep_wide_values_whole(prepared, members)
        if len(prepared.rules) == count:
            for members in stages:
                _drop_needless(prepared, members, settings)
        if len(prepared.rules) == count:
            return stages


def _keep_lists_whole(prepared: Prepared, members: Sequence[Node]) -> None:
    inside = set(members)
    for node in members:
        for tensor in (t for t in (*node.inputs, *node.outputs) if t.stacked):
            if tensor.fetched or not inside >= {tensor.node, *tensor.readers}:
                reason = f"an op outside its engine also uses the TensorList {tensor.name}"
                prepared.refuse(node, reason)
                break


def _keep_wide_values_whole(prepared: Prepared, members: Sequence[Node]) -> None:
    """An int64 that was saturated on its way in must not come out again."""
    inside = set(members)
    for node in reversed(members):
        for tensor in node.outputs:
            readers = [reader for reader in tensor.readers if reader.op not in MEASURES]
            if node in inside and tensor.wide and (tensor.fetched or not inside >= set(readers)):
                prepared.refuse(node, too_wide(tensor))
                inside.remove(node)


def _why_needless(part: Sequence[Node], least: int) -> str:
    """Why nodes that touch no others of their stage gain nothing from its engine, if so."""
    made = [tensor for node in part for tensor in node.outputs if tensor.used]
    if not made or not any(is_work(n) and (least <= 1 or n.op not in RESHAPES) for n in part):
        return "it moves no data, and has no work beside it to join"
    tensors = made + [tensor for node in part for tensor in node.inputs]
    if least > 1 and all(map(_is_like_a_shape, tensors)) and not any(t.fetched for t in made):
        return "it works on a few integers, which TensorFlow does faster on the host"
    return ""


def _is_like_a_shape(tensor: Tensor) -> bool:
    shape = dims.static(tensor.shape)
    is_short = shape is not None and len(shape) <= 1 and sum(shape) <= MAX_RANK
    return is_short and tensor.dtype == tf.int32


def _drop_needless(prepared: Prepared, members: Sequence[Node], settings: Settings) -> None:
    least = settings.minimum_segment_size
    least = _MINIMUM_SEGMENT_SIZE if least is None else least
    kept = []
    for part in partition.connected(members):
        if prepared.plugins.isdisjoint(part) and (reason := _why_needless(part, least)):
            for node in part:
                prepared.refuse(node, reason)
        else:
            kept += part
    size = sum(map(is_work, _with_inner(kept)))
    if size < least and not any(node in prepared.plugins for node in kept):
        for node in kept:
            prepared.refuse(
                node, f"its group has {size} ops, and minimum_segment_size is {least}; lower that"
            )


def _lower(prepared: Prepared, stages: Sequence[Sequence[Node]], settings: Settings) -> list[Group]:
    """The last group comes first, since it decides what the others must hand on."""
    graph = prepared.graph
    position = {node: i for i, node in enumerate(graph.nodes)}
    wanted = {tensor for node in prepared.staying() for tensor in node.inputs}
    wanted.update(graph.fetches)
    groups = []
    for members in reversed(stages):
        own = partition.with_copies(members, prepared.copied)
        nodes = sorted(own, key=position.__getitem__)
        entering = dict.fromkeys(t for node in nodes for t in node.inputs if t.node not in own)
        g = Builder(settings)
        g.may_pad = True
        for tensor in entering:
            if tensor not in graph.weights:
                g.take(tensor)
        rounds = settings.precision != "FP32" and settings.rewrite_stock_ops
        witnesses = choices.witnesses(members)
        lower.lower(g, nodes, prepared.rules, choices.ranked(members, witnesses) if rounds else ())
        outputs = [tensor for node in members for tensor in node.outputs if tensor in wanted]
        if not outputs:
            raise lower.LoweringFailed(members[-1], "nothing reads its result")
        outputs += [tensor for tensor in witnesses if tensor not in wanted]
        variables = [graph.weights[tensor] for tensor in entering if tensor in graph.weights]
        groups.append(_group(g, nodes, outputs, variables, prepared.rules))
        wanted.update(g.inputs)
    return groups[::-1]


def _edges(role: str, tensors: Sequence[Tensor]) -> list[Edge]:
    shapes = [tf.TensorShape(None) if t.assumed else static_shape(t) for t in tensors]
    return [Edge(t.name, f"{role}_{i}", t.dtype, shapes[i]) for i, t in enumerate(tensors)]


def _group(
    g: Builder,
    nodes: Sequence[Node],
    results: Sequence[Tensor],
    variables: list[str],
    rules: Mapping[Node, Rule],
) -> Group:
    inputs, outputs = _edges("input", list(g.inputs)), _edges("output", results)
    leaving = Leaving(g, results)
    outputs = [
        dataclasses.replace(edge, counts=counts, check=leaving.check)
        for edge, counts in zip(outputs, leaving.counts, strict=True)
    ]
    named_results = {edge.name: y for edge, y in zip(outputs, leaving.values, strict=True)}
    written = network.write(
        {edge.name: value for edge, value in zip(inputs, g.inputs.values(), strict=True)},
        {**named_results, **leaving.count_outputs},
        inline=False,
    )
    named = {name: str(constant.variable) for name, constant in written.weights.items()}
    index = {variable: i for i, variable in enumerate(dict.fromkeys([*variables, *named.values()]))}
    plugins = dict(written.plugins)
    model = improve(
        written.model,
        g.settings,
        functools.partial(image_norms.fuse, plugins),
        functools.partial(dense_layers.fuse, plugins, written.axes),
    )
    return Group(
        [node.to_proto() for node in nodes],
        inputs,
        outputs,
        list(index),
        model,
        [
            WeightRef(name, index[named[name]], c.view, c.permutation, c.shape)
            for name, c in written.weights.items()
        ],
        plugins,
        {node.name: rules[node] for node in nodes if node in rules},
        _broadcasts(list(g.inputs), nodes),
    )


def _broadcasts(inputs: Sequence[Tensor], nodes: Sequence[Node]) -> list[list[Axis]]:
    places = {n: (i, axis) for i, t in enumerate(inputs) for axis, n in enumerate(t.shape)}
    sizes = dict.fromkeys(
        n for node in _with_inner(nodes) for t in node.outputs for n in t.dims or ()
    )
    joined = [found for found in map(roots, sizes) if len(found) > 1]
    return [[places[n] for n in found if n in places] for found in joined]
