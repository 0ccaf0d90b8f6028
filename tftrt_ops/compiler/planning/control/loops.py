"""While. A short loop is unrolled, so that its engine can be replayed. Another is ONNX's Loop."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.functions import LOOPS
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.summaries import alike
from tftrt_ops.compiler.analysis.trips import origin
from tftrt_ops.compiler.emitting.builder import Builder, Data, held_as
from tftrt_ops.compiler.emitting.nested import Nested, with_subgraphs
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import exports, lowers
from tftrt_ops.compiler.lowering.lists import zeros
from tftrt_ops.compiler.lowering.recurrent import steady_outputs
from tftrt_ops.compiler.lowering.slices import along
from tftrt_ops.compiler.planning.control import examples
from tftrt_ops.compiler.planning.control.inside import (
    Function,
    arguments_of,
    has_own_sizes,
    in_place,
    inside_of,
    likely_shape,
    needed_for,
)
from tftrt_ops.model.graphs import in_order

_MOST_UNROLLED = 400  # Nodes, over all the steps. More take TensorRT too long to build.


class _Loop:
    """A state that is neither fixed nor a counter is carried from step to step, or is a scan."""

    def __init__(self, g: Builder, node: Node) -> None:
        self._g, self._node, self._inside = g, node, inside_of(node)
        self._condition, self._body = map(Function, self._inside.graphs)
        live = [i for i in self._live() if i not in (*self._inside.fixed, *self._inside.counters)]
        self._scans = [i for i in live if i in self._inside.scans]
        self._carried = [i for i in live if i not in self._scans]
        self._results = [self._result(i) for i in self._carried + self._scans]

    def _result(self, position: int) -> Tensor:
        result = self._body.graph.fetches[position]
        return origin(result).node.inputs[-1] if position in self._inside.scans else result

    def _live(self) -> list[int]:
        """The states on which the outputs that are used depend."""

        def read(function: Function, results: Sequence[Tensor]) -> list[int]:
            nodes = set(needed_for(results))
            return [i for i, feed in enumerate(function.graph.feeds) if feed.node in nodes]

        wanted = [output.index for output in self._node.outputs if output.used]
        if self._inside.trips is None:
            wanted += read(self._condition, self._condition.graph.fetches)
        return sorted(in_order(wanted, lambda i: read(self._body, [self._result(i)])))

    def _initial(self, position: int) -> Value:
        given, state = self._node.inputs[position].held, self._body.graph.feeds[position].held
        state.require_fit()
        if given.blank and not state.blank:
            return zeros(self._g, state.dtype, likely_shape(state))
        return self._g.value(given)

    def _arguments(self, states: Sequence[Value]) -> dict[int, Data]:
        return arguments_of(self._node.inputs) | dict(zip(self._carried, states, strict=True))

    def _step(
        self, g: Nested, states: Sequence[Value], counters: Mapping[int, Value]
    ) -> tuple[list[Value], list[Value]]:
        """The next states, and an item for each scan."""
        values = self._body.call(g, {**self._arguments(states), **counters}, self._results)
        return values[: len(states)], values[len(states) :]

    def _goes_on(self, g: Builder, states: Sequence[Value]) -> Value:
        [result] = self._condition.graph.fetches
        g.require(
            result.dtype == tf.bool and result.rank == 0,
            "its condition is no bool scalar; reduce it to one",
        )
        [value] = self._condition.call(Nested(g), self._arguments(states), [result])
        # The parser renames the condition, which must therefore be no input of the network.
        return g.And(value, True)

    def _require_steady_shapes(self) -> None:
        for node in needed_for([*self._results, *self._condition.graph.fetches]):
            self._g.require(
                node.op == "Placeholder" or not has_own_sizes(node),
                f"the shape of {node.name} may change from step to step, which TensorRT does not "
                "allow; pad it to a fixed size",
            )
        for i in self._carried:
            state, result = self._body.graph.feeds[i].held, self._body.graph.fetches[i].held
            state.require_fit()
            self._g.require(
                alike(state.shape, result.dims),
                f"the shape of {self._node.outputs[i].name} may change from step to step, which "
                "TensorRT does not allow; pad it to a fixed size",
            )

    def _unrolled(self, trips: int) -> list[Value]:
        g, states, rows = self._g, [*map(self._initial, self._carried)], []
        for done in range(trips):
            counters = {
                i: g.value(counter.first + counter.step * done, tf.int32)
                for i, counter in self._inside.counters.items()
            }
            states, items = self._step(Nested(g), states, counters)
            rows.append([g.Unsqueeze(item, [0]) for item in items])
        return states + [g.Concat(*column, axis=0) for column in zip(*rows, strict=True)]

    def _looped(self, trips: Dim | None) -> list[Value]:
        g, initial = self._g, [*map(self._initial, self._carried)]
        limit = None if trips is None else g.value(trips, tf.int64)
        begins = self._goes_on(g, initial) if trips is None else None
        inner, done = Nested(g, plugins=False), Value(tf.int64, ())
        feeds = [self._body.graph.feeds[i].held for i in self._carried]
        before = [Value(held_as(feed.dtype), feed.shape) for feed in feeds]
        counters = {}
        for i, counter in self._inside.counters.items():
            value = inner.cast(done, tf.int32)
            value = value if counter.step == 1 else inner.Mul(value, counter.step)
            counters[i] = value if counter.first == 0 else inner.Add(value, counter.first)
        states, items = self._step(Nested(inner), before, counters)
        goes_on = self._goes_on(inner, states) if trips is None else inner.value(True, tf.bool)
        for item, result in zip(items, self._results[len(states) :], strict=True):
            item.dims = result.shape
        body = inner.subgraph([done, Value(tf.bool, ()), *before], [goes_on, *states, *items])
        dtypes = [value.dtype for value in states + items]
        return with_subgraphs(g, "Loop", [limit, begins, *initial], dtypes, body=body)

    def lower(self) -> list[Data | None]:
        g, trips = self._g, self._inside.trips
        self._require_steady_shapes()
        work = [node for node in needed_for(self._results) if not node.known and node.inputs]
        size = len(work) + sum(len([*node.inside.nodes()]) for node in work if node.inside)
        if isinstance(trips, int) and 0 < trips * size <= _MOST_UNROLLED:
            values = self._unrolled(trips)
        else:
            values = self._looped(trips) if self._results else []
        found = steady_outputs(g, self._node)
        for i, value in zip(self._carried + self._scans, values, strict=True):
            value.dims = self._node.outputs[i].held.shape
            backward = self._inside.scans.get(i) == -1
            found[i] = along(g, value, 0, None, None, -1) if backward else value
        return in_place(self._node, found)


@exports(*LOOPS, saturates=True, priority=1, examples=examples.EXPORTED_LOOPS)
@lowers(
    *LOOPS,
    saturates=True,
    limits="It has no state, a counter bounds its steps, and its shapes stay the same. "
    "Only a short loop of a fixed length may hold a plugin.",
    examples=examples.LOOPS,
)
def loop(g: Builder, node: Node) -> list[Data | None]:
    g.require(
        inside_of(node).ends or g.exporting,
        "no counter bounds its steps, so it might never end on the data that TensorRT builds "
        "with; give it maximum_iterations",
    )
    return _Loop(g, node).lower()
