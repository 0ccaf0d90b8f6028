"""Divides the nodes that can be lowered into as few groups as make no cycle.

The groups form a sequence of stages. A node joins the first stage that comes after every node
outside that it depends on, so one pass over the graph places them all.
"""

import collections
from collections.abc import Collection, Iterable, Mapping

from tftrt_ops.compiler.analysis.graph import Graph, Node
from tftrt_ops.model.graphs import in_order


def stages(
    graph: Graph,
    inside: Collection[Node],
    copied: Collection[Node],
    after: Mapping[Node, Collection[Node]],
) -> list[list[Node]]:
    """`copied` nodes go wherever they are read, and belong to no stage.

    `after` has, for some nodes, others that they depend on and may share no stage with.
    """
    last: dict[Node, int] = {}  # The latest stage that a node depends on, or is in.
    ready: dict[Node, int] = {}  # The earliest stage that may read it.
    for node in graph.nodes:
        sources = graph.predecessors(node)
        last[node] = max((last[source] for source in sources), default=-1)
        ready[node] = max((ready[source] for source in sources), default=0)
        if node in inside:
            ready[node] = max([ready[node], *(last[source] + 1 for source in after.get(node, ()))])
            last[node] = ready[node]
        elif node not in copied:
            ready[node] = last[node] + 1
    stage = {node: last[node] for node in graph.nodes if node in inside}
    _postpone(graph, stage, copied, {source for each in after.values() for source in each})
    _join_lists_to_their_readers(stage)
    return _by_stage(stage)


def _join_lists_to_their_readers(stage: dict[Node, int]) -> None:
    """A TensorList cannot pass from one engine to another."""
    awaited = {source for node in stage for source in node.controls}
    for node in reversed(stage):
        if len(node.outputs) == 1 and node.output.stacked and node not in awaited:
            readers = node.output.readers
            if readers and all(reader in stage for reader in readers):
                stage[node] = min(stage[reader] for reader in readers)


def _by_stage(stage: dict[Node, int]) -> list[list[Node]]:
    members = collections.defaultdict(list)
    for node, number in stage.items():
        members[number].append(node)
    return [members[number] for number in sorted(members)]


def _postpone(
    graph: Graph, stage: dict[Node, int], copied: Collection[Node], pinned: set[Node]
) -> None:
    """Moves work that only later stages read to the first of them, so that less crosses over."""
    readers = collections.defaultdict(list)
    for node in graph.nodes:
        for source in node.sources:
            readers[source].append(node)
    for members in reversed(_by_stage(stage)):
        for part in filter(pinned.isdisjoint, connected(members)):
            first = [reader for node in part for reader in readers[node]]
            reached = in_order(first, lambda node: readers[node] if node in copied else [])
            others = {node for node in reached if node not in copied}.difference(part)
            if others and all(node in stage for node in others):
                stage.update(dict.fromkeys(part, min(stage[node] for node in others)))


def connected(nodes: Iterable[Node]) -> list[list[Node]]:
    neighbours: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in neighbours:
        for source in in_order(node.sources, lambda each: each.sources if each.absorbed else []):
            if source in neighbours:
                neighbours[node].append(source)
                neighbours[source].append(node)
    parts, seen = [], set()
    for node in neighbours:
        if node not in seen:
            parts.append(in_order([node], neighbours.__getitem__))
            seen.update(parts[-1])
    return parts


def with_copies(members: Iterable[Node], copied: Collection[Node]) -> set[Node]:
    """The members, and the copied nodes that they read."""
    return set(in_order(members, lambda node: [s for s in node.sources if s in copied]))
