"""Learns the facts of every tensor, and takes out of the graph what they make needless."""

import collections
from collections.abc import Mapping

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions, inlining, picks
from tftrt_ops.compiler.analysis.bodies import Bodies
from tftrt_ops.compiler.analysis.facts import CONTROL_FLOW, Facts, if_possible
from tftrt_ops.compiler.analysis.flat import GraphDef
from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor, frame_of
from tftrt_ops.model import report
from tftrt_ops.model.graphs import in_order

_IFS = ("If", "StatelessIf")
_CASES = ("Case", "StatelessCase")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_CHECKS = ("CheckNumerics", "CheckNumericsV2")
_IN_A_REGION = (
    "it is part of a TensorFlow 1 branch or loop, which engines do not enter; "
    "move the heavy work out of it"
)


def simplify(graph: Graph, ranks: Mapping[str, int], keep_assertions: bool) -> list[report.Node]:
    """Returns the assertions that it dropped."""
    graph.keeps_assertions = keep_assertions
    return _simplify(graph, Facts(graph, ranks))


def _simplify(graph: Graph, facts: Facts) -> list[report.Node]:
    _learn(graph, facts)
    dropped = [] if graph.keeps_assertions else _drop_assertions(graph)
    _drop_idle_waits(graph)
    _hand_on_waits(graph)
    return dropped


def learn(graph: Graph, ranks: Mapping[str, int]) -> None:
    _learn(graph, Facts(graph, ranks))


def _learn(graph: Graph, facts: Facts) -> None:
    """One walk through the graph, which enters each branch that is always taken."""
    graph.sort()
    regions = _Regions(graph)
    bodies = Bodies(graph, facts, lambda body: _simplify(body, facts.within(body)))
    known = {argument.node for argument in graph.feeds} if graph.outer else set()
    pending = collections.deque(node for node in graph.nodes if node not in known)
    inlined: set[Node] = set()
    while pending:
        node = pending.popleft()
        if inlined:
            node.inputs = [_if_known(x) if x.node in inlined else x for x in node.inputs]
        if regions.hold(node):
            node.in_region, node.refusal = True, _IN_A_REGION
            facts.learn(node)
            known.add(node)
        elif _inline_if_certain(graph, node) or (graph.outer and picks.as_gathers(graph, node)):
            inlined.add(node)
            added = in_order([node], lambda n: [s for s in n.sources if s not in known])
            pending.extendleft(reversed(added))
        else:
            facts.learn(node)
            with if_possible(node):
                bodies.learn(node)
            _freeze(node)
            known.add(node)
    graph.sort()


def _if_known(result: Tensor) -> Tensor:
    """A branch that gives a constant or a size beside its data must not hide that."""
    node = result.node
    if node.op != "IdentityN" or node.controls or node.known:
        return result
    source = node.inputs[result.index]
    return source if source.value is not None or source.sizes is not None else result


class _Regions:
    """Follows which TensorFlow 1 branches and loops each node lies in."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._of: dict[Node | Tensor, frozenset[object]] = {}

    def hold(self, node: Node) -> bool:
        """Each node is asked about once, after its sources."""
        op = node.op.removeprefix("Ref")
        entered = [self._of.get(source, frozenset()) for source in node.inputs + node.controls]
        inside = frozenset[object]().union(*entered)
        if op == "Merge":  # A loop's back edge has not been seen yet.
            inside = frozenset.intersection(*(self._of[t] for t in node.inputs if t in self._of))
        elif op == "Enter":
            inside |= {node.attrs["frame_name"]}
        elif op == "Exit":
            inside = self._of[self._graph.predecessors(node)[-1]] - {frame_of(node)}
        self._of[node] = inside
        for tensor in node.outputs:
            branch = {(node.inputs[1], tensor.index)} if op in ("Switch", "_SwitchN") else set()
            self._of[tensor] = inside | branch
        return bool(inside) or node.op in CONTROL_FLOW


def _always_called(graph: Graph, node: Node) -> str | None:
    """Calls are left in a branch that is always taken, and after a TensorFlow 1 branch."""
    if node.op in _CALLS:
        callee = inlining.inlinable_callee(node.definition, graph.functions)
        return None if callee is None else str(callee.signature.name)
    choice = node.inputs[0].value if node.op in _IFS + _CASES else None
    if choice is None or choice.ndim or node.inputs[0].assumed:
        return None
    if node.op in _IFS:
        return str(node.attrs["then_branch" if choice else "else_branch"])
    branches = node.attrs["branches"]
    return str(branches[int(choice) if 0 <= choice < len(branches) else -1])


def _inline_if_certain(graph: Graph, node: Node) -> bool:
    if (function := _always_called(graph, node)) is None:
        return False
    body = functions.body_of(graph.functions[function], graph.functions)
    inputs = node.inputs if node.op in _CALLS else node.inputs[1:]
    arguments = dict(zip(map(functions.node_of, body.arguments), inputs, strict=True))
    graph.splice(node, GraphDef(node=body.nodes), arguments, body.results + body.effects)
    return True


def _freeze(node: Node) -> None:
    """A static size needs no tensor to measure, so it becomes a constant."""
    if len(node.outputs) != 1 or node.output.value is None or node.output.assumed:
        return
    if not all(tensor.constant or tensor.variable for tensor in node.inputs):
        value = tf.make_tensor_proto(node.output.value, node.output.dtype)
        node.become("Const", [], dtype={"type": value.dtype}, value={"tensor": value})


def _only_asserts(graph: Graph, node: Node) -> bool:
    """Whether it is an If whose branches assert, and do nothing else that has an effect."""
    if node.op != "If":
        return False
    effects = set()
    for branch in ("then_branch", "else_branch"):
        for proto in graph.functions[node.attrs[branch]].node_def:
            if graph.signature(proto).is_stateful:
                effects.add(proto.op)
    readers = [reader for tensor in node.outputs for reader in tensor.readers]
    unread = not any(tensor.fetched for tensor in node.outputs) and all(
        reader.op == "Identity" and not reader.output.used for reader in readers
    )
    return effects == {"Assert"} and unread


def _drop_assertions(graph: Graph) -> list[report.Node]:
    dropped = []
    for node in graph.nodes:
        if node.op in _CHECKS:
            dropped.append(report.Node(node.name, node.op))
            node.forward(node.inputs)
        elif node.op == "Assert" or _only_asserts(graph, node):
            dropped.append(report.Node(node.name, node.op))
            for reader in (reader for tensor in node.outputs for reader in tensor.readers):
                reader.forward([])
                reader.outputs, reader.controls = [], [*reader.controls, node]
            node.forward([])
            node.outputs = []
    return dropped


def _drop_idle_waits(graph: Graph) -> None:
    """A control edge matters only if it leads back to an effect, or into a branch or a loop."""
    matters: set[Node] = set()
    for node in graph.nodes:
        node.controls = [source for source in dict.fromkeys(node.controls) if source in matters]
        steers = node.op.endswith(("Switch", "SwitchN", "Enter"))
        if node.stateful or steers or not matters.isdisjoint(node.sources):
            matters.add(node)
    graph.targets = [node for node in graph.targets if node in matters]
    graph.sort()


def _hand_on_waits(graph: Graph) -> None:
    """A constant's readers can wait in its place, which frees it to be copied into engines."""
    awaited = {*graph.targets, *(source for node in graph.nodes for source in node.controls)}
    for node in graph.nodes:
        if node.controls and node.known and node not in awaited:
            readers = [reader for tensor in node.outputs for reader in tensor.readers]
            if not any(t.fetched for t in node.outputs) and not any(r.in_region for r in readers):
                for reader in readers:
                    reader.controls = list(dict.fromkeys(reader.controls + node.controls))
                node.controls = []
