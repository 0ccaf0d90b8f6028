"""`tf.image.non_max_suppression_padded`, whose function of tiled loops becomes one plugin."""

import math
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, inlining
from tftrt_ops.compiler.analysis.graph import FLOATS, Graph, Node
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, bools
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import nms_examples, padding
from tftrt_ops.compiler.lowering.nms import suppress
from tftrt_ops.compiler.lowering.nms_examples import few, grid, on_a_grid, with_arguments
from tftrt_ops.compiler.lowering.nms_operands import Rows, one, require_between, size_of
from tftrt_ops.model.settings import Settings

_CALL = "PartitionedCall"
padding.MEASURED.add(_CALL)


def _is_suppression(node: Node) -> bool:
    return inlining.calls_padded_nms(node.definition)


@shape_of(_CALL)
def _shapes(node: Node) -> list[Partial]:
    if not _is_suppression(node):
        return []
    batch = node.inputs[0].shape[:-2]
    return [[dims.product(batch), size_of(node.inputs[2])], batch]


def _restores_batch(node: Node) -> bool:
    """Whether it is the reshape after the call, to the batch axes and a limit from data."""
    if node.op != "Reshape" or node.refusal or node.inputs[1].sizes is not None:
        return False
    call, joined = (tensor.node for tensor in node.inputs)
    if not _is_suppression(call) or joined.op != "ConcatV2" or len(joined.inputs) != 3:
        return False
    batch, last = joined.inputs[0], joined.inputs[1].node
    return batch.sizes is not None and last.op == "ExpandDims" and last.inputs[0] is call.inputs[2]


def measure_limits(graph: Graph, settings: Settings, exporting: bool) -> bool:
    """Makes such a reshape take the limit from its input's shape, where an engine knows it."""

    def trace(indices: tf.Tensor, batch: tf.Tensor) -> list[tf.Tensor]:
        return [tf.reshape(indices, tf.concat([batch, tf.shape(indices)[1:]], 0))]

    found = [node for node in graph.nodes if _restores_batch(node)]
    for node in found:
        graph.expand(node, [node.inputs[0], node.inputs[1].node.inputs[0]], trace)
    return bool(found)


passes.GRAPH_PASSES.append(measure_limits)

_padded = tf.image.non_max_suppression_padded
_BATCH = grid("b", "n", 4, low=-1), grid("b", "n", low=-1)
_LIST = grid("n", 4), grid("n")


def _example(*arguments: Any, inputs: Any = _BATCH, **keywords: Any) -> Example:
    function = with_arguments(_padded, *arguments, pad_to_max_output_size=True, **keywords)
    return on_a_grid(function, *inputs, lengths=(1, 20))


def _from_data(boxes: tf.Tensor, scores: tf.Tensor, limit: tf.Tensor, *others: tf.Tensor) -> Any:
    return _padded(boxes, scores, few(limit), *others, pad_to_max_output_size=True)


def _after_a_mask(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
    keep = scores >= scores[0]
    return _padded(boxes[keep], scores[keep] - 0.5, 6, 0.3, pad_to_max_output_size=True)


@lowers(
    _CALL,
    limits=(
        "`tf.image.non_max_suppression_padded`, as a plugin. Its `sorted_input`, "
        "`canonicalized_coordinates` and `tile_size` are constant."
    ),
    examples=[
        _example(10, 0.3),
        _example(30, 0.3, 0.25, canonicalized_coordinates=True, tile_size=8),
        _example(4, 0.3, 1.0),
        _example(5, 0.3, sorted_input=True, inputs=(grid(2, 3, "n", 4), grid(2, 3, "n"))),
        on_a_grid(with_arguments(_padded, 7, 0.3, 0.25), *_LIST),
        on_a_grid(_from_data, *_BATCH, nms_examples.limit(), *[nms_examples.threshold()] * 2),
        on_a_grid(_after_a_mask, *_LIST),
        on_a_grid(
            lambda boxes, scores, flag: _padded(boxes, scores, 3, sorted_input=flag),
            *(*_LIST, bools()),
            refused="make it a constant",
        ),
    ],
)
def padded_non_max_suppression(g: Builder, node: Node) -> list[Value]:
    g.require(_is_suppression(node), inlining.NOT_INLINED)
    boxes, scores, limit, overlap, least, is_sorted, is_canonical, tile_size = node.inputs
    for tensor in (boxes, scores):
        g.require_type(tensor, FLOATS)
    require_between(g, limit, "max_output_size", 0)
    require_between(g, tile_size, "tile_size", 1)
    rows = Rows.padded_to(g, node, limit, 1)
    rows.require_some(g)
    *batch, available, _ = boxes.shape
    lists = [dims.product(batch), available]
    indices, _, counts = suppress(
        g,
        *(g.reshape(boxes, [*lists, 4]), g.reshape(scores, lists)),
        operands=[one(g, limit, tf.int32), one(g, overlap), one(g, least), one(g, 0.0)],
        rows=rows.length,
        method="tiled",
        sorted_input=bool(g.constant(is_sorted)),
        canonical=bool(g.constant(is_canonical)),
        tile_size=int(g.constant(tile_size)),
    )
    return [rows.result(g, node.output, indices, 1), g.reshape(counts, batch)]


@padding.takes(_CALL)
def _padded_lists(g: Builder, node: Node, lower: padding.Lower) -> Result:
    """A box of zeros overlaps nothing, and is never a result."""
    boxes, scores, *others = node.inputs
    padding.require_exact(g, boxes, [*range(boxes.rank - 2), boxes.rank - 1])
    padding.require_exact(g, scores, range(scores.rank - 1))
    scores = padding.resized(g, scores, scores.rank - 1, boxes.shape[-2])
    return lower(padding.filled(g, boxes, 0), padding.filled(g, scores, -math.inf), *others)
