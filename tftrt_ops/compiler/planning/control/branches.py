"""If and Case. An engine computes every branch and selects one result, so it can be replayed."""

from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.functions import BRANCHES, CALLS, LOOPS
from tftrt_ops.compiler.analysis.graph import CUDNN_LAYERS, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.summaries import alike
from tftrt_ops.compiler.emitting.builder import Builder, Data
from tftrt_ops.compiler.emitting.nested import Nested, with_subgraphs
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import exports, lowers
from tftrt_ops.compiler.lowering.integers import where
from tftrt_ops.compiler.lowering.lists import zeros
from tftrt_ops.compiler.planning.control import examples
from tftrt_ops.compiler.planning.control.inside import Function, arguments_of, in_place, inside_of

# What an engine may compute in vain, in matrix products. Leaving it costs about as much.
_MOST_WASTED = 6
_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")
_DIVISIONS = ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod")
# A branch on sizes is often there to keep these from a shape that they would fail on.
_NEED_LENGTHS = (
    *("ArgMax", "ArgMin", "AvgPool", "BatchToSpace", "BroadcastTo", "ConcatV2", "Conv"),
    *("DepthwiseConv", "EnsureShape", "Gather", "MaxPool", "MirrorPad", "Reshape", "Slice"),
    *("SpaceTo", "Split", "Squeeze", "TensorList", "TopK", "Unpack"),
)


def _cost(graph: Graph) -> int:
    def of(node: Node) -> int:
        if node.op in (*LOOPS, *CUDNN_LAYERS):
            return _MOST_WASTED + 1
        return sum(map(_cost, node.inside.graphs)) if node.inside else node.op.startswith(_PRODUCTS)

    return sum(of(node) for node in graph.nodes if not node.known)


def _may_fail_on_values(node: Node) -> bool:
    if node.op in _DIVISIONS and node.output.dtype.is_integer:
        low, high = node.inputs[1].bounds or (0, 0)
        return low <= 0 <= high
    if node.op in LOOPS:  # It might not end.
        return node.inside is None or node.inside.trips is None
    return node.op == "TensorListGetItem" and node.inputs[1].value is None


def _may_fail_on_lengths(node: Node) -> bool:
    shapes = [tensor.held.shape for tensor in (*node.inputs, node.output) if not tensor.variable]
    if all(dims.static(shape) is not None for shape in shapes):
        return False
    if node.op == "StridedSlice":
        return bool(node.attrs["shrink_axis_mask"])
    if node.op == "Reshape":
        return dims.product(shapes[0]) != dims.product(shapes[-1])
    if node.op in ("Fill", "Tile", "Pad", "PadV2"):
        given = node.inputs[node.op != "Fill"].sizes
        return given is None or not all(dims.at_least(size, 0) for size in given.flat)
    return node.op.startswith(_NEED_LENGTHS)


def _require_safe_and_cheap(g: Builder, node: Node) -> None:
    inside, by_sizes = inside_of(node), node.inputs[0].sizes is not None
    for inner in (inner for inner in inside.nodes() if inner.outputs and not inner.known):
        g.require(
            not _may_fail_on_values(inner) and not (by_sizes and _may_fail_on_lengths(inner)),
            f"an engine computes every branch, and {inner.name} ({inner.op}) may fail where its "
            "own is not taken; give it inputs that are valid either way",
        )
    costs = [_cost(graph) for graph in inside.graphs]
    g.require(
        sum(costs) - min(costs) <= _MOST_WASTED or g.settings.require_full,
        "an engine computes every branch, and these are too heavy for that; "
        "require_full=True does it all the same",
    )


def _conditions(g: Builder, node: Node) -> list[Data]:
    """For each branch but the last, whether it is taken."""
    choice = node.inputs[0]
    g.require(choice.rank == 0, "its condition is no scalar; reduce it to one")
    if node.op.endswith("Case"):
        return [g.Equal(choice, i) for i in range(len(node.attrs["branches"]) - 1)]
    return [choice if choice.dtype == tf.bool else g.Not(g.Equal(choice, 0))]


def _results(g: Nested, node: Node, graph: Graph, outputs: Sequence[Tensor]) -> list[Value]:
    tensors = [graph.fetches[output.index] for output in outputs]
    arguments = arguments_of(node.inputs[node.op in BRANCHES :])
    values = Function(graph).call(g, arguments, tensors)
    return [
        zeros(g, output.held.dtype, output.held.shape)
        if tensor.held.blank and not output.held.blank
        else value
        for output, tensor, value in zip(outputs, tensors, values, strict=True)
    ]


def _pick_checked(g: Builder, which: Data, taken: Value, other: Value) -> Value:
    """Where would broadcast the two. This makes TensorRT refuse a call in which they differ."""
    both = g.Concat(g.Unsqueeze(other, [0]), g.Unsqueeze(taken, [0]), axis=0)
    return g.Gather(both, g.cast(which, tf.int32), axis=0)


def _used(node: Node) -> list[Tensor]:
    return [output for output in node.outputs if output.used]


@lowers(
    *BRANCHES,
    saturates=True,
    limits="Every branch is computed. They are light, have no state, and give the same shapes.",
    examples=examples.BRANCHES,
)
def select_branch(g: Builder, node: Node) -> list[Data | None]:
    _require_safe_and_cheap(g, node)
    graphs, outputs, found = inside_of(node).graphs, _used(node), {}
    conditions = _conditions(g, node)
    branches = [_results(Nested(g), node, graph, outputs) for graph in graphs]
    for output, values in zip(outputs, zip(*branches, strict=True), strict=True):
        results = [graph.fetches[output.index].held for graph in graphs]
        shapes = [result.shape for result in results if result.blank == output.held.blank]
        g.require(
            all(alike(shapes[0], shape) for shape in shapes),
            f"its branches may give {output.name} different shapes, which TensorRT does not allow",
        )
        pick = where if len(set(shapes)) == 1 else _pick_checked
        value = values[-1]
        for condition, taken in zip(conditions, values, strict=False):
            value = pick(g, condition, taken, value)
        found[output.index] = value
    return in_place(node, found)


def _as_ifs(g: Builder, node: Node, output: Tensor, first: int = 0) -> Value:
    """TensorRT 8.6's parser can mix up the outputs of an If, so each has its own."""
    graphs, conditions = inside_of(node).graphs, _conditions(g, node)
    if first == len(conditions):
        return _results(Nested(g), node, graphs[first], [output])[0]
    condition, then = g.value(conditions[first]), Nested(g)
    taken = then.subgraph([], _results(then, node, graphs[first], [output]))
    otherwise = Nested(g)
    rest = otherwise.subgraph([], [_as_ifs(otherwise, node, output, first + 1)])
    dtypes = [taken.outputs[0].dtype]
    return with_subgraphs(g, "If", [condition], dtypes, then_branch=taken, else_branch=rest)[0]


@exports(*BRANCHES, saturates=True, priority=1, examples=examples.EXPORTED_BRANCHES)
def exported_branch(g: Builder, node: Node) -> list[Data | None]:
    return in_place(node, {output.index: _as_ifs(g, node, output) for output in _used(node)})


@lowers(
    *CALLS,
    saturates=True,
    limits="Keras 2's recurrent layers, which have a twin for cuDNN.",
    examples=examples.CALLS,
)
def call(g: Builder, node: Node) -> list[Data | None]:
    [graph], outputs = inside_of(node).graphs, _used(node)
    values = _results(Nested(g), node, graph, outputs)
    return in_place(node, {t.index: value for t, value in zip(outputs, values, strict=True)})
