"""Lowers a function that a branch, a loop or a call holds."""

from collections.abc import Mapping, Sequence

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Shape
from tftrt_ops.compiler.analysis.graph import Graph, Inside, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.summaries import roots
from tftrt_ops.compiler.emitting.builder import NO_PLUGINS, Data
from tftrt_ops.compiler.emitting.nested import Nested
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Rule
from tftrt_ops.compiler.planning import lower
from tftrt_ops.model.graphs import in_order
from tftrt_ops.model.settings import why_excluded


def inside_of(node: Node) -> Inside:
    if node.inside is None:
        raise Refusal("it calls a function that needs XLA, or that cannot be read; use plain ops")
    return node.inside


def needed_for(results: Sequence[Tensor]) -> list[Node]:
    return in_order([tensor.node for tensor in results], lambda node: node.sources)


def has_own_sizes(node: Node) -> bool:
    """Whether the shape of one of its outputs does not follow from those of its inputs."""
    held = [tensor.held for tensor in node.outputs if tensor.used and not tensor.held.likely]
    axes = (axis for tensor in held for size in tensor.dims or () for axis in dims.axes_in(size))
    return any(axis.home[0].node is node for axis in axes)


def likely_shape(tensor: Tensor) -> Shape:
    """Its shape in sizes that hold outside the body, unless an axis of length 1 was broadcast."""
    return tuple(roots(size)[0] for size in tensor.shape)


class Function:
    """It may be lowered many times, and chooses each node's rule once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._rules: dict[Node, Rule] = {}

    def call(
        self, g: Nested, arguments: Mapping[int, Data], results: Sequence[Tensor]
    ) -> list[Value]:
        """Only the arguments that these results need are read."""
        nodes, caller = needed_for(results), g.node
        feeds = {tensor.node: position for position, tensor in enumerate(self.graph.feeds)}
        for node in nodes:
            if node in feeds and not node.known:
                argument, value = node.output.held, g.value(arguments[feeds[node]])
                same = value.dims == argument.shape
                g.bind(argument, value if same else g.output(value, argument.shape))
        try:
            for node in nodes:
                if node not in feeds and not node.known and node not in self._rules:
                    self._rules[node] = self._choose(g, node)
            lower.lower(g, [node for node in nodes if node not in feeds], self._rules)
        except lower.LoweringFailed as failure:
            reason = failure.reason.replace(NO_PLUGINS, "it needs a plugin")
            raise Refusal(f"it holds {failure.node.name} ({failure.node.op}): {reason}") from None
        finally:
            g.node = caller
        return [g.output(g.value(tensor.held), None) for tensor in results]

    def _choose(self, g: Nested, node: Node) -> Rule:
        try:
            if reason := node.refusal or why_excluded(node.name, node.op, g.settings.exclude):
                raise Refusal(reason)
            return lower.choose(node, g.settings, g.takes_plugins, g.exporting)[0]
        except Refusal as refusal:
            raise lower.LoweringFailed(node, str(refusal)) from None


def arguments_of(tensors: Sequence[Tensor]) -> dict[int, Data]:
    return {position: tensor.held for position, tensor in enumerate(tensors)}


def in_place(node: Node, found: Mapping[int, Data]) -> list[Data | None]:
    """A rule's result, from the outputs that it made."""
    return [found.get(position) for position in range(len(node.outputs))]
