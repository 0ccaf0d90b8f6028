"""Boils a model down to its engines and what lies between them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

from tftrt_ops.compiler.analysis import functions, inlining
from tftrt_ops.compiler.planning.prepare import is_work
from tftrt_ops.compiler.saved.read import Reader
from tftrt_ops.model import graphs
from tftrt_ops.model.graphs import NodeDef, Wiring
from tftrt_ops.model.report import Engine, Node, Report, SignatureReport
from tftrt_ops.model.stored import StoredModel


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Nodes that one reason keeps in TensorFlow. The report has none for some, such as shapes."""

    reason: str
    nodes: list[Node]
    bodies: Mapping[str, Sequence["Box"]]  # Of a lone branch or loop, by role.


@dataclasses.dataclass(frozen=True)
class Box:
    content: Port | Engine | Stretch
    sources: set[int]  # The places of other boxes in the same list.


def _stored_wiring(reader: Reader, key: str) -> Wiring:
    read = reader.signature(key)
    outputs = {name: read.flat.fetches[index] for name, index in read.outputs.items()}
    return Wiring(read.flat.graph, read.inputs, outputs)


def _tails(name: str) -> Iterator[str]:
    """Saving and inlining put callers' names in front of those that the report has."""
    parts = name.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


class _Grouping:
    def __init__(self, report: SignatureReport, library: functions.Library) -> None:
        self._engines = {engine.name: engine for engine in report.engines}
        self._outside = {(node.name, node.op): node for node in report.outside}
        self._library = library

    def _reported(self, node: NodeDef, path: str) -> Node | None:
        names = (start + tail for start in (path, "") for tail in _tails(node.name))
        return next(filter(None, (self._outside.get((name, node.op)) for name in names)), None)

    def _stretch(self, node: NodeDef, found: Node) -> Stretch:
        bodies = {}
        if node.op in (*functions.BRANCHES, *functions.LOOPS):
            for role, named in functions.bodies_of(node).items():
                body = functions.body_of(self._library[named.name], self._library)
                nodes = inlining.inline_calls(body, self._library).nodes
                bodies[role] = self.boxes(nodes, {}, {}, f"{found.name}/{role}:")
        return Stretch(found.general_reason, [found], {role: b for role, b in bodies.items() if b})

    def _content(self, node: NodeDef, path: str, varies: bool) -> Engine | Stretch | None:
        if node.op in graphs.ENGINE_OPS:
            name = graphs.engine_name(node)
            return self._engines.get(name, Engine(name, 0, []))
        if found := self._reported(node, path):
            return self._stretch(node, found)
        shown = varies and is_work(node) and node.op != "ReadVariableOp"
        return self._stretch(node, Node(path + node.name, node.op)) if shown else None

    def boxes(
        self,
        nodes: Sequence[NodeDef],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        path: str = "",
    ) -> list[Box]:
        """Nodes share a box if they have one reason and one depth, so boxes form no cycle."""
        by_name = {node.name: node for node in nodes}

        def sources_of(name: str) -> list[str]:
            edges = functions.data_inputs(by_name[name])
            return [source for source in map(graphs.node_of, edges) if source in by_name]

        boxes = [Box(Port(name), set()) for name in inputs]
        depths = [0] * len(boxes)
        # For each node, the box that holds it, or else those that it hands on.
        reach = {graphs.node_of(tensor): {i} for i, tensor in enumerate(inputs.values())}
        shared: dict[tuple[str, int], int] = {}  # A box's place, by its reason and its depth.
        for name in (n for n in graphs.in_order(by_name, sources_of) if n not in reach):
            reach[name] = sources = {i for source in sources_of(name) for i in reach[source]}
            content = self._content(by_name[name], path, varies=bool(sources or path))
            if content is None:
                continue
            reason, place = _shared_reason(content), len(boxes)
            depth = max(
                (
                    depths[i] + (reason is None or reason != _shared_reason(boxes[i].content))
                    for i in sources
                ),
                default=0,
            )
            if reason is not None:
                place = shared.setdefault((reason, depth), place)
            if place == len(boxes):
                boxes.append(Box(content, set()))
                depths.append(depth)
            else:
                cast(Stretch, boxes[place].content).nodes.extend(cast(Stretch, content).nodes)
            boxes[place].sources.update(sources - {place})
            reach[name] = {place}
        return boxes + [Box(Port(name), reach[graphs.node_of(t)]) for name, t in outputs.items()]


def _shared_reason(content: Port | Engine | Stretch) -> str | None:
    """None for what needs a box of its own."""
    return content.reason if isinstance(content, Stretch) and not content.bodies else None


def of_model(
    model: StoredModel, report: Report, planned: Mapping[str, Callable[[], Wiring]]
) -> dict[str, list[Box]]:
    """By signature. Those that are not `planned` are shown as they are stored."""
    reader, found = Reader(model), {}
    for key, signature in report.signatures.items():
        wiring = planned[key]() if key in planned else _stored_wiring(reader, key)
        grouping = _Grouping(signature, functions.library_of(wiring.graph))
        found[key] = grouping.boxes(wiring.graph.node, wiring.inputs, wiring.outputs)
    return found
