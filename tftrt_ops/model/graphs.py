"""Reads GraphDefs."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

import tensorflow as tf

GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef
T = TypeVar("T")

ENGINE_OPS = {"TRTEngineOp": "tftrt", "TftrtEngine": "direct"}  # And their backends.


@dataclasses.dataclass(frozen=True)
class Wiring:
    """A signature's graph, with a node for each engine and with its calls inlined."""

    graph: GraphDef
    inputs: Mapping[str, str]  # The tensor for each name.
    outputs: Mapping[str, str]


def node_of(edge: str) -> str:
    return edge.lstrip("^").partition(":")[0]


def needed(nodes: Iterable[NodeDef], ends: Iterable[str]) -> list[NodeDef]:
    """The nodes that the tensors and control inputs `ends` depend on, in their order."""
    by_name = {node.name: node for node in nodes}
    pending, found = list(ends), set()
    while pending:
        name = node_of(pending.pop())
        if name in by_name and name not in found:
            found.add(name)
            pending += by_name[name].input
    return [node for name, node in by_name.items() if name in found]


def following(nodes: Iterable[NodeDef], starts: Collection[str]) -> set[str]:
    """The names of the nodes that make `starts`, and of all that depend on those."""
    readers = collections.defaultdict[str, list[str]](list)
    for node in nodes if starts else ():
        for edge in node.input:
            readers[node_of(edge)].append(node.name)
    return set(in_order(map(node_of, starts), readers.__getitem__))


def in_order(roots: Iterable[T], sources: Callable[[T], Sequence[T]]) -> list[T]:
    """All that `roots` depend on, each after its sources. Names play no part in the order."""
    ordered, seen = [], set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        item, expanded = pending.pop()
        if expanded:
            ordered.append(item)
        elif item not in seen:
            seen.add(item)
            pending += [(item, True), *((source, False) for source in reversed(sources(item)))]
    return ordered


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """The nodes of the graph and of its functions."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def engine_name(node: NodeDef) -> str:
    """The last part of the name, which inlining does not change."""
    name: str = node.name.rsplit("/", 1)[-1]
    return name
