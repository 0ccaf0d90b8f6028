"""Keeps the weights of each engine within what an ONNX model can hold."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.flat import FlatGraph, Weight
from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor

MOST_BYTES = 2**31 - 2**27  # Protobuf's limit, less room for the nodes and the small weights.
_MOST_BYTES_OF_A_GIVEN_TABLE = 2**24  # A replayed call copies all its inputs.
_TOO_LARGE = "its variable is too large for an engine, which holds 2 GB of weights"
_WHOLE_TABLE = (
    "it gathers from a large variable that an engine does not hold, and would have to copy"
)


def _bytes_of(weight: Weight) -> int:
    return int(math.prod(weight.shape) * weight.dtype.size)


def without_oversized(flat: FlatGraph) -> FlatGraph:
    """A weight that no engine can hold stays a variable."""
    fitting = {name: each for name, each in flat.weights.items() if _bytes_of(each) <= MOST_BYTES}
    return dataclasses.replace(flat, weights=fitting)


def _static_bytes(tensor: Tensor) -> int:
    return int(math.prod(dims.static(tensor.dims or ()) or ()) * tensor.dtype.size)


def leave_large_variables(graph: Graph, given: FlatGraph) -> None:
    """Refuses the nodes through which a large variable would become an engine's input.

    `given` is the graph before `without_oversized`.
    """
    oversized = {graph.tensor(name) for name in given.weights.keys() - graph.flat.weights.keys()}
    values: set[Tensor] = set()  # Those that follow from variables that are no weights.
    for node in graph.nodes:
        sizes = [_static_bytes(tensor) if tensor in values else 0 for tensor in node.inputs]
        if max(sizes, default=0) > MOST_BYTES or not oversized.isdisjoint(node.inputs):
            node.refusal = node.refusal or _TOO_LARGE
        elif node.op.startswith("Gather") and sizes[0] > _MOST_BYTES_OF_A_GIVEN_TABLE:
            node.refusal = node.refusal or _WHOLE_TABLE
        derived = any(sizes) and all(t.constant or t in values for t in node.inputs)
        if derived or (node.op == "ReadVariableOp" and not node.reads_weight):
            values.update(node.outputs)


def _weights_behind(graph: Graph) -> dict[Node, frozenset[Tensor]]:
    """For each node, the handles of the weights that it reads, or that its constants come from."""
    behind: dict[Node, frozenset[Tensor]] = {}
    for node in graph.nodes:
        fixed = (behind[t.node] for t in node.inputs if t.constant or t.variable)
        behind[node] = frozenset(t for t in node.outputs if t in graph.weights).union(*fixed)
    return behind


def divided(graph: Graph, stages: Sequence[list[Node]]) -> list[list[Node]]:
    """Cuts each stage, whose nodes are in order, wherever its weights would pass the limit."""
    sizes = {handle: _bytes_of(graph.flat.weights[name]) for handle, name in graph.weights.items()}
    behind = _weights_behind(graph)

    def parts(members: Sequence[Node]) -> Iterator[list[Node]]:
        part, held, total = list[Node](), set[tuple[Tensor, str]](), 0
        for node in members:
            # Ops of another type may want a weight in another layout, which is another copy.
            wanted = {(handle, node.op) for handle in behind[node]}
            if total and total + sum(sizes[handle] for handle, _ in wanted - held) > MOST_BYTES:
                yield part
                part, held, total = [], set(), 0
            part.append(node)
            total += sum(sizes[handle] for handle, _ in wanted - held)
            held |= wanted
        yield part

    return [part for members in stages for part in parts(members)]
