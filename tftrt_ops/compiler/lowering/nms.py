"""The NonMaxSuppression ops: as a plugin, and as ONNX's own op for export."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, integers
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.shapes import Partial, shape_of
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Result, exports, lowers
from tftrt_ops.compiler.lowering import nms_examples, padding
from tftrt_ops.compiler.lowering.nms_examples import few, grid, on_a_grid, with_arguments
from tftrt_ops.compiler.lowering.nms_operands import (
    Rows,
    one,
    plugin_size,
    require_between,
    room_for,
    size_of,
)
from tftrt_ops.compiler.lowering.plugins import add_plugin, require_rewriting

_V1, _V2, _V3, _V4, _V5 = _OPS = [f"NonMaxSuppression{v}" for v in ("", "V2", "V3", "V4", "V5")]

integers.POSITIONS.update({_V1: [0], _V2: [0], _V3: [0], _V4: [0, 1], _V5: [0, 2]})
padding.MEASURED.update([_V4, _V5])


def _pads(node: Node) -> bool:
    return bool(node.attrs.get("pad_to_max_output_size"))


@shape_of(f"{_V4} {_V5}")
def _shapes(node: Node) -> list[Partial]:
    return [[size_of(node.inputs[2]) if _pads(node) else None]] * (len(node.outputs) - 1)


def _thresholds(g: Builder, node: Node) -> list[Value]:
    """Those of the overlap and of the score, and sigma. Each is rounded to the scores' type."""
    dtype, given = node.inputs[1].dtype, node.inputs[3:]
    require_between(g, node.inputs[2], "max_output_size", 0)
    for tensor in given[:1]:
        require_between(g, tensor, "iou_threshold", 0, 1)
    for tensor in given[2:]:
        require_between(g, tensor, "soft_nms_sigma", 0)
    defaults = [node.attrs.get("iou_threshold"), dtype.min, 0.0]
    return [one(g, one(g, x, dtype)) for x in (*given, *defaults[len(given) :])]


def _outputs(node: Node, indices: Value, scores: Value, count: Value) -> list[Value]:
    return [[indices], [indices, count], [indices, scores, count]][len(node.outputs) - 1]


def suppress(
    g: Builder, boxes: Value, scores: Value, operands: Sequence[Value], rows: Dim, **attrs: Any
) -> list[Value]:
    """The plugin for a batch of lists. Gives the kept boxes' indices, their scores and counts."""
    require_rewriting(g.settings)
    size = plugin_size(rows)
    plugin = defined.make_node("TftrtNms", T=tf.float32, Tcount=tf.int32, size=size, **attrs)
    lists = [g.cast(x, tf.float32) for x in (boxes, scores)]
    indices, kept_scores, counts = add_plugin(g, plugin, [*lists, *operands])
    batch, available = map(g.counts.bound, scores.shape)
    indices.dims = kept_scores.dims = (batch, available if size < 0 else size)
    counts.dims = (batch,)
    return [indices, kept_scores, counts]


def _raw(op: str, boxes: tf.Tensor, scores: tf.Tensor, *rest: Any, **attrs: Any) -> Any:
    names = ("max_output_size", "iou_threshold", "score_threshold", "soft_nms_sigma")
    if op == _V5:
        rest = (rest[0], *(tf.cast(x, scores.dtype) for x in rest[1:]))
    given = dict(zip(names, rest, strict=False))
    return getattr(tf.raw_ops, op)(boxes=boxes, scores=scores, **given, **attrs)


def _example(op: str, *arguments: Any, pad: bool = False, **options: Any) -> Example:
    attrs = {"pad_to_max_output_size": True} if pad else {}
    return on_a_grid(lambda b, s: _raw(op, b, s, *arguments, **attrs), *_LIST, **options)


def _padded_to_a_shape(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
    limit = tf.shape(boxes)[0] // 2 + 3
    return _raw(_V4, boxes, scores, limit, 0.25, 0.0, pad_to_max_output_size=True)


def _padded_to_data(boxes: tf.Tensor, scores: tf.Tensor, limit: tf.Tensor) -> Any:
    return _raw(_V5, boxes, scores, few(limit), 0.5, 0.0, 0.0, pad_to_max_output_size=True)


def _padded_to_any_limit(boxes: tf.Tensor, scores: tf.Tensor, limit: tf.Tensor) -> Any:
    return _raw(_V4, boxes, scores, limit, 0.5, 0.0, pad_to_max_output_size=True)


def _between_a_mask_and_gathers(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
    boxes, scores = (tf.boolean_mask(x, scores > 0.3) for x in (boxes, scores))
    kept = tf.image.non_max_suppression(boxes, scores, tf.minimum(8, tf.size(scores)), 0.25)
    return tf.gather(boxes, kept), tf.gather(scores, kept) * 2


_LIST = grid("n", 4), grid("n")
_SCALARS = nms_examples.limit(), nms_examples.threshold(), nms_examples.threshold()
_ODD_SCORES = floats("n", dtypes=[tf.float32], edges=[np.nan, -np.inf, np.inf, 0.0, -0.0])
_STANDARD = [
    _example(_V1, 5, 0.25),
    _example(_V2, 2**31 - 1, 0.5, lengths=(0, 40)),
    _example(_V3, 9, 0.5, 0.25),
    _example(_V3, 9, 0.5, 1.0),
    _example(_V4, 6, 0.0, 0.5),
    _example(_V4, 30, 0.25, 0.25, pad=True, lengths=(0, 40)),
    _example(_V5, 7, 0.5, 0.0, 0.0, pad=True),
    on_a_grid(tf.image.non_max_suppression, *_LIST, *_SCALARS),
    on_a_grid(_padded_to_a_shape, *_LIST),
    on_a_grid(_padded_to_data, *_LIST, nms_examples.limit()),
    _example(_V3, 9, 1.5, 0.0, refused="rejects its iou_threshold"),
]


@lowers(
    *_OPS,
    limits="A plugin.",
    examples=[
        *_STANDARD,
        _example(_V5, 20, 0.5, 0.1, 0.3),
        _example(_V5, 50, 0.5, -1.0, 0.5, pad=True, dtype=tf.float16),
        _example(_V3, 20, 1 / 3, 0.25, dtype=tf.float16),
        on_a_grid(_padded_to_any_limit, *_LIST, nms_examples.limit(), measured=True),
        on_a_grid(_padded_to_any_limit, *_LIST, nms_examples.limit(), refused="give samples"),
        on_a_grid(_between_a_mask_and_gathers, *_LIST),
        Example(
            with_arguments(tf.image.non_max_suppression, 9, 0.1),
            *(floats("n", 4, dtypes=[tf.float32]), _ODD_SCORES),
            lengths=(5, 40),
        ),
        _example(_V4, 0, 0.5, 0.0, pad=True, refused="keeps no boxes"),
    ],
)
def non_max_suppression(g: Builder, node: Node) -> list[Value]:
    boxes, scores, limit = node.inputs[:3]
    operands, available = [one(g, limit, tf.int32), *_thresholds(g, node)], scores.shape[0]
    if _pads(node):
        rows = Rows.padded_to(g, node, limit, 0)
    else:
        rows = Rows(room_for(limit, g.counts.bound(available)))
    rows.require_some(g)
    is_half = scores.dtype == tf.float16
    *lists, counts = suppress(
        g,
        *(g.reshape(boxes, [1, available, 4]), g.reshape(scores, [1, available])),
        operands=operands,
        rows=rows.length,
        method="soft" if is_half or node.op in (_V1, _V5) else "plain",  # Those with no GPU kernel.
        round_to_half=is_half,
    )
    count = g.reshape(counts, [])
    rows = rows if _pads(node) else dataclasses.replace(rows, count=count)
    indices, kept_scores = (g.reshape(x, x.shape[1:]) for x in lists)
    if node.op == _V5:
        kept_scores = rows.result(g, node.outputs[1], g.cast(kept_scores, scores.dtype), 0)
    return _outputs(node, rows.result(g, node.output, indices, 0), kept_scores, count)


@padding.takes(*_OPS)
def _padded_list(g: Builder, node: Node, lower: padding.Lower) -> Result:
    boxes, scores, *others = node.inputs
    padding.require_exact(g, boxes, [1])
    boxes = padding.resized(g, boxes, 0, scores.shape[0])
    return lower(boxes, padding.filled(g, scores, -math.inf), *others)


@exports(
    *_OPS,
    examples=[
        *_STANDARD,
        _example(_V5, 20, 0.5, 0.1, 0.3, refused="no soft"),
        _example(_V3, 20, 0.5, 0.25, dtype=tf.float16, refused="for float32"),
    ],
)
def standard_suppression(g: Builder, node: Node) -> list[Value]:
    boxes, scores, limit = node.inputs[:3]
    g.require_type(scores, [tf.float32])
    is_hard = all(sigma.value == 0 for sigma in node.inputs[5:])
    g.require(is_hard, "ONNX has no soft non-maximum suppression; export with plugins")
    most = one(g, limit, tf.int64)
    found = g.NonMaxSuppression(
        g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1]), most, *_thresholds(g, node)[:2]
    )
    indices = g.Gather(found, 2, axis=1)
    count, lists = g.Shape(indices), [indices, g.Gather(scores, indices)]
    if _pads(node):
        lists = [g.Pad(x, g.Concat([0], g.Sub(most, count), axis=0)) for x in lists]
    return _outputs(node, lists[0], lists[1], g.Squeeze(count, [0]))
