"""Counts of integers, as in Keras's multi-hot encoding, are sums over unsorted segments."""

import functools
from typing import NoReturn

import tensorflow as tf

from tftrt_ops.compiler.analysis.edits import is_editable
from tftrt_ops.compiler.analysis.graph import Graph, Node
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting import passes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering.math import raw
from tftrt_ops.compiler.lowering.plugins import require_rewriting
from tftrt_ops.model.settings import Settings

_OPS = ("Bincount", "DenseBincount")


def _fixed(bins: int, **options: object) -> functools.partial[tf.Tensor]:
    return functools.partial(tf.math.bincount, minlength=bins, maxlength=bins, **options)


@lowers(
    *_OPS,
    priority=-1,
    limits="A plugin. A fixed number of bins, and no int64 weights.",
    examples=[
        Example(_fixed(4), ints("n", 3, low=0, high=5), lengths=(0, 7)),
        Example(_fixed(4, axis=-1, dtype=tf.float32), indices("n", "m", high=5)),
        Example(_fixed(3, axis=-1, binary_output=True, dtype=tf.int64), indices("n", 4)),
        Example(_fixed(5, axis=-1), indices("n", 4), floats("n", 4, dtypes=[tf.float32])),
        Example(lambda x: raw("Bincount")(x, 3, tf.zeros([0])), ints("n", 2, low=0)),
        Example(tf.math.bincount, ints("n", low=0), refused="maxlength"),
    ],
)
def bincount(g: Builder, node: Node) -> NoReturn:
    """It holds the examples, and says why a node was not replaced."""
    require_rewriting(g.settings)
    raise Refusal(
        "it needs a fixed number of bins, and weights that are not int64; "
        "give minlength and maxlength the same value"
    )


def _counts(
    node: Node, bins: int, weighted: bool, x: tf.Tensor, weights: tf.Tensor
) -> list[tf.Tensor]:
    by_rows = node.op == "DenseBincount" and x.shape.rank == 2
    ids = tf.cast(tf.minimum(tf.maximum(x, -1), bins), tf.int32)
    rows = tf.shape(x)[0] if by_rows else 1
    starts = tf.range(rows)[:, None] * bins if by_rows else 0
    ids = tf.where((ids >= 0) & (ids < bins), ids + starts, -1)
    ones = tf.ones_like(ids) if not weighted else weights
    sums = tf.math.unsorted_segment_sum(ones, ids, rows * bins)
    sums = tf.minimum(sums, 1) if node.attrs.get("binary_output") else sums
    return [tf.cast(tf.reshape(sums, [rows, bins] if by_rows else [bins]), node.output.dtype)]


def count_by_segments(graph: Graph, settings: Settings, exporting: bool) -> bool:
    changed = False
    for node in graph.nodes if settings.rewrite_stock_ops else ():
        if node.op not in _OPS or node.known or not is_editable(node):
            continue
        x, size, weights = node.inputs
        assert size.bounds
        bins, most = size.bounds
        weighted = 0 not in weights.shape and not node.attrs.get("binary_output")
        if 0 < bins == most and not (weighted and weights.dtype == tf.int64):
            graph.expand(node, [x, weights], functools.partial(_counts, node, bins, weighted))
            changed = True
    return changed


passes.STANDARD_PASSES.append(count_by_segments)
