"""Looks into the functions of branches, loops and calls, for what they say of the node's outputs.

The graphs that this makes are only ever lowered. The model keeps the functions as they were.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, functions, inlining, integers, trips
from tftrt_ops.compiler.analysis.facts import Facts
from tftrt_ops.compiler.analysis.flat import FlatGraph, GraphDef
from tftrt_ops.compiler.analysis.functions import BRANCHES, CALLS, LOOPS
from tftrt_ops.compiler.analysis.graph import INT32_MAX, INT32_MIN, Graph, Inside, Node, Tensor
from tftrt_ops.compiler.analysis.summaries import Summary, alike, copy_facts, is_outside
from tftrt_ops.model import report


def _widened(summary: Summary, dtype: tf.DType) -> Summary:
    """Bounds that a loop's steps cannot creep past for long."""
    if summary.bounds is None:
        return summary
    fits = summary.bounds[0] >= INT32_MIN and summary.bounds[1] <= INT32_MAX
    wide = (summary.item_type or dtype) == tf.int64
    return dataclasses.replace(summary, bounds=(INT32_MIN, INT32_MAX) if fits and wide else None)


@dataclasses.dataclass(frozen=True)
class Bodies:
    graph: Graph
    facts: Facts
    simplify: Callable[[Graph], list[report.Node]]  # For a body whose arguments have their facts.

    def learn(self, node: Node) -> None:
        node.inside = None
        if node.op in LOOPS:
            self._loop(node)
        elif node.op in BRANCHES:
            names = [function.name for function in functions.bodies_of(node.definition).values()]
            self._choice(node, names, node.inputs[1:])
        elif node.op in CALLS and "api_implements" in self.graph.functions[node.attrs["f"]].attr:
            self._choice(node, [node.attrs["f"]], node.inputs)

    def _open(self, name: str) -> Graph:
        library = self.graph.functions
        body = inlining.inline_calls(functions.body_of(library[name], library), library)
        arguments = [
            functions.make_node(argument.name, "Placeholder", dtype=argument.type)
            for argument in library[name].signature.input_arg
        ]
        nodes = GraphDef(node=arguments + body.nodes)
        return Graph(FlatGraph(nodes, body.arguments, body.results + body.effects), self.graph)

    def _choice(self, node: Node, names: Sequence[str], given: Sequence[Tensor]) -> None:
        """Just one of the functions runs."""
        graphs, dropped = [self._open(name) for name in names], []
        for graph in graphs:
            for source, argument in zip(given, graph.feeds, strict=True):
                copy_facts(source, argument)
            dropped += self.simplify(graph)
        node.inside = Inside(graphs, dropped)
        inner = set(node.inside.nodes())
        for output in node.outputs:
            results = [graph.fetches[output.index] for graph in graphs]
            summary = functools.reduce(operator.or_, (Summary.of(r, inner) for r in results))
            likely = results[0].held.dims
            agree = all(alike(likely, result.held.dims) for result in results)
            summary.give(output, self.facts, likely if agree else None)
            if node.op.endswith("If") and not node.stateful:
                self._choose_sizes(output, node.inputs[0], results, inner)

    def _choose_sizes(
        self, output: Tensor, which: Tensor, results: Sequence[Tensor], inner: set[Node]
    ) -> None:
        """Sizes that shapes choose between are sizes too."""
        a, b = (result.sizes for result in results)
        if which.sizes is None or which.dims != () or which.dtype != tf.bool:
            return
        if a is None or b is None or a.shape != b.shape or not output.dtype.is_integer:
            return
        if all(is_outside(size, inner) for size in (*a.flat, *b.flat)):
            self.facts.give_sizes(output, integers.as_sizes(b + (a - b) * which.sizes.item()))

    def _loop(self, node: Node) -> None:
        """Assumes that the states stay as they begin, and then less until a step bears it out."""
        states = [_widened(Summary.of(tensor), tensor.dtype) for tensor in node.inputs]
        likely = [tensor.held.dims for tensor in node.inputs]
        while True:
            inside = self._step(node, states, likely)
            body, inner, after = inside.graphs[1], set(inside.nodes()), list(states)
            for i, result in enumerate(body.fetches):
                if i not in (*inside.fixed, *inside.scans, *inside.counters):
                    after[i] = _widened(states[i] | Summary.of(result, inner), result.dtype)
                    if states[i].blank:
                        likely[i] = result.held.dims
            if after == states:
                break
            states = after
        node.inside = inside
        for i, output in enumerate(node.outputs):
            result = body.fetches[i]
            if i in inside.scans and inside.trips is not None:
                item = trips.origin(result).node.inputs[-1]
                shape = (inside.trips, *(Summary.of(item, inner).shape or ()))
                summary = Summary(shape, item.bounds, item.dtype)
                summary.give(output, self.facts, (inside.trips, *item.shape))
            else:
                steady = alike(body.feeds[i].held.dims, result.held.dims)
                states[i].give(output, self.facts, likely[i] if steady else None)

    def _step(
        self, node: Node, states: Sequence[Summary], likely: Sequence[dims.Shape | None]
    ) -> Inside:
        condition, body = self._open(node.attrs["cond"]), self._open(node.attrs["body"])
        fixed = {
            i for i, result in enumerate(body.fetches) if trips.origin(result) is body.feeds[i]
        }
        dropped = []
        for graph in (condition, body):
            for i, argument in enumerate(graph.feeds):
                if i in fixed:
                    copy_facts(node.inputs[i], argument)
                else:
                    states[i].give(argument, self.facts, likely[i])
                    argument.assumed = node.inputs[i].assumed
            dropped += self.simplify(graph)
        counters = trips.counters(node.inputs, body)
        count, ends = trips.count(condition, counters, fixed)
        if count is None:
            return Inside([condition, body], dropped, fixed, ends=ends)
        scans = trips.scans(node.inputs, body, counters, count)
        return Inside([condition, body], dropped, fixed, count, counters, scans)
