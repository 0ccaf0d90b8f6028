"""From a signature's graph to a rule, or a reason, for each of its nodes."""

import dataclasses
import logging
from collections.abc import Mapping

import onnx

from tftrt_ops.compiler import lowering  # noqa: F401 (it registers the rules)
from tftrt_ops.compiler.analysis import hosted, simplify
from tftrt_ops.compiler.analysis.flat import FlatGraph, NodeDef
from tftrt_ops.compiler.analysis.graph import Graph, Node
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import IDENTITIES
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.registry import RULES, Rule
from tftrt_ops.compiler.planning import (
    capacity,
    control,  # noqa: F401 (so does it)
    lower,
    partition,
)
from tftrt_ops.model import report
from tftrt_ops.model.settings import Settings, why_excluded
from tftrt_ops.ops.calling import INDEX_CAST

_log = logging.getLogger(__name__)
_NO_WORK = (*IDENTITIES, "Const", "NoOp", "Placeholder", "VarHandleOp")
_READ_OUTSIDE = "an engine cannot hand on its result, which is needed outside"


@dataclasses.dataclass
class Prepared:
    graph: Graph
    rules: dict[Node, Rule]  # In order.
    # Constants, arithmetic on shapes and absorbed nodes. Each reader's group has its own copy.
    copied: set[Node]
    plugins: set[Node]  # Those whose rules make one.
    dropped: list[report.Node]
    hostable: set[Node] = dataclasses.field(default_factory=set)  # Those that `host_op` may help.

    def refuse(self, node: Node, reason: str) -> None:
        node.refusal = reason
        del self.rules[node]

    def staying(self) -> set[Node]:
        """What TensorFlow runs beside the engines, with its own copies."""
        nodes = [n for n in self.graph.nodes if n not in self.rules and n not in self.copied]
        nodes += [tensor.node for tensor in self.graph.fetches if tensor.node in self.copied]
        return partition.with_copies(nodes, self.copied)

    def outside(self) -> list[report.Node]:
        staying = self.staying()
        return [
            report.Node(node.name, node.op, (node.refusal or _READ_OUTSIDE) + self._advice(node))
            for node in self.graph.nodes
            if node in staying and (node.absorbed or node not in self.copied) and is_work(node)
        ]

    def _advice(self, node: Node) -> str:
        return hosted.advice(node, node.op in RULES) if node in self.hostable else ""


def is_work(node: Node | NodeDef) -> bool:
    definition = node.definition if isinstance(node, Node) else node
    return definition.op not in _NO_WORK and INDEX_CAST not in definition.attr


def prepare(
    flat: FlatGraph,
    settings: Settings,
    ranks: Mapping[str, int],
    left_out: Mapping[str, str],
    plugins: bool = True,
    exporting: bool = False,
) -> Prepared:
    graph = Graph(flat if exporting else capacity.without_oversized(flat))
    dropped = simplify.simplify(graph, ranks, settings.keep_assertions)
    _exclude(graph, settings, left_out)
    capacity.leave_large_variables(graph, flat)
    for graph_pass in [*passes.STANDARD_PASSES, *(passes.GRAPH_PASSES if plugins else ())]:
        while graph_pass(graph, settings, exporting):
            simplify.learn(graph, ranks)
            _exclude(graph, settings, left_out)
    for absorb in passes.ABSORBERS:
        absorb(graph, exporting)

    found = Prepared(graph, {}, set(), set(), dropped)
    awaited = {*graph.targets, *(source for node in graph.nodes for source in node.controls)}
    for node in graph.nodes:
        try:
            if node.outputs and node.output in graph.weights:
                continue
            if node.refusal and not any(t.constant or t.variable for t in node.outputs):
                continue
            needs_rule = not (node.known or node.absorbed)
            choice = lower.choose(node, settings, plugins, exporting) if needs_rule else None
            for tensor in node.inputs:  # Each may have to enter the engine, for its fallback.
                if tensor.node not in found.copied and tensor not in graph.weights:
                    tensor.require_fit()
            if choice:
                found.rules[node], has_plugin = choice
                found.plugins.update([node] * has_plugin)
            elif node.controls or node in awaited:
                raise Refusal("it keeps ops with state in order")
            else:
                found.copied.add(node)
        except Refusal as refusal:
            if not (exporting or node.refusal or node.known or node.stateful):
                found.hostable.add(node)
            node.refusal, node.absorbed = node.refusal or str(refusal), False
    return found


def _exclude(graph: Graph, settings: Settings, left_out: Mapping[str, str]) -> None:
    for name, reason in left_out.items():
        while (
            name and name not in graph.by_name
        ):  # A pass made it. The node that it replaced stays.
            name = name.rpartition("/")[0]
        if name:
            graph.by_name[name].refusal = graph.by_name[name].refusal or reason
    for node in graph.nodes:
        node.refusal = node.refusal or why_excluded(node.name, node.op, settings.exclude) or ""


def improve(model: onnx.ModelProto, settings: Settings, *more: passes.OnnxPass) -> onnx.ModelProto:
    """A pass that fails costs only itself."""
    for onnx_pass in (*passes.ONNX_PASSES, *more):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        try:
            model = onnx_pass(copy, settings)
        except Exception:
            _log.warning("The pass %s failed, and was skipped", onnx_pass, exc_info=True)
    return model
