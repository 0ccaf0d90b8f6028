"""CombinedNonMaxSuppression, as a plugin."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, dims, integers
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.nms_examples import (
    few,
    grid,
    limit,
    on_a_grid,
    threshold,
    with_arguments,
)
from tftrt_ops.compiler.lowering.nms_operands import (
    Rows,
    one,
    plugin_size,
    require_between,
    room_for,
    size_of,
)
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting

_OP = "CombinedNonMaxSuppression"
integers.POSITIONS[_OP] = [3]
padding.MEASURED.add(_OP)


def _length(node: Node) -> Dim | None:
    per_class, total = map(size_of, node.inputs[2:4])
    if total is None or not node.attrs["pad_per_class"]:
        return total
    return None if per_class is None else dims.minimum(total, per_class * node.inputs[1].shape[2])


@shape_of(_OP)
def _shapes(node: Node) -> list[Partial]:
    batch, length = node.inputs[1].shape[0], _length(node)
    return [[batch, length, 4], [batch, length], [batch, length], [batch]]


def _rows(g: Builder, node: Node) -> Rows:
    _, scores, per_class, total = node.inputs[:4]
    if (length := _length(node)) is not None:
        return Rows(g.counts.bound(length))
    rows = Rows.padded_to(g, node, total, 1)
    if not node.attrs["pad_per_class"]:
        return rows
    count = g.Min(total, g.Mul(g.Min(per_class, rows.length), scores.shape[2]))
    return dataclasses.replace(rows, count=count, sure=False)


_combined = tf.image.combined_non_max_suppression
_SHARED = grid("b", "n", 1, 4, low=-1), grid("b", "n", 3)


def _example(*arguments: Any, inputs: Any = _SHARED, **keywords: Any) -> Example:
    return on_a_grid(with_arguments(_combined, *arguments, **keywords), *inputs, lengths=(1, 20))


def _from_shapes(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
    count = tf.shape(scores)[1]
    return _combined(boxes, scores, count // 3 + 1, 2 * count + 5, pad_per_class=True)


def _from_data(boxes: tf.Tensor, scores: tf.Tensor, total: tf.Tensor, *others: tf.Tensor) -> Any:
    return _combined(boxes, scores, others[0], few(total), *others[1:], pad_per_class=True)


def _after_a_mask(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
    boxes, scores = (tf.boolean_mask(x, scores[0, :, 0] > 0.3, axis=1) for x in (boxes, scores))
    return _combined(boxes, scores, 9, 20)


@lowers(
    _OP,
    limits="A plugin.",
    examples=[
        _example(8, 20, 0.5, 0.25),
        _example(3, 100, 0.25, pad_per_class=True, clip_boxes=False),
        _example(5, 4, 0.5, 1.0),
        _example(4, 50, 0.0, inputs=(grid(2, "n", "c", 4), grid(2, "n", "c"))),
        on_a_grid(_from_shapes, *_SHARED, lengths=(1, 20)),
        on_a_grid(_from_data, *_SHARED, limit(), limit(high=5), threshold(), threshold()),
        on_a_grid(_after_a_mask, grid(2, "n", 1, 4), grid(2, "n", 3)),
        on_a_grid(with_arguments(_combined, 3, 5, -0.5), *_SHARED, refused="its iou_threshold"),
    ],
)
def combined_non_max_suppression(g: Builder, node: Node) -> list[Value]:
    boxes, scores, per_class, total, overlap, least = node.inputs
    require_rewriting(g.settings)
    require_between(g, per_class, "max_output_size_per_class", 1)
    require_between(g, total, "max_total_size", 1)
    require_between(g, overlap, "iou_threshold", 0, 1)
    batch, available, classes = map(g.counts.bound, scores.shape)
    rows, class_room = _rows(g, node), room_for(per_class, available)
    rows.require_some(g)
    plugin = defined.make_node(
        "TftrtCombinedNms",
        T=tf.float32,
        Tcount=tf.int32,
        class_size=plugin_size(class_room),
        size=plugin_size(rows.length),
        clip_boxes=node.attrs["clip_boxes"],
    )
    class_limit = one(g, per_class, tf.int32)
    if g.is_padded(scores.shape[1]):  # The number of a class's slots affects the order of ties.
        class_limit = one(g, g.Min(per_class, g.true_size(scores.shape[1])), tf.int32)
    operands = [class_limit, one(g, total, tf.int32), one(g, overlap), one(g, least)]
    *results, counts = add_plugin(g, plugin, [boxes, scores, *operands])
    is_sized = isinstance(rows.length, int)
    length = rows.length if is_sized else classes * dims.minimum(class_room, available)
    for result, tensor in zip(results, node.outputs, strict=False):
        result.dims = (batch, length, *tensor.shape[2:])
    return [*(rows.result(g, t, y, 1) for t, y in zip(node.outputs, results, strict=False)), counts]


@padding.takes(_OP)
def _padded_lists(g: Builder, node: Node, lower: padding.Lower) -> Result:
    boxes, scores, *others = node.inputs
    for tensor in (boxes, scores):
        padding.require_exact(g, tensor, [0, *range(2, tensor.rank)])
    boxes = padding.resized(g, boxes, 1, scores.shape[1])
    return lower(boxes, padding.filled(g, scores, -math.inf), *others)
