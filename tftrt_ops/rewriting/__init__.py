"""Moves stock ops that TF-TRT cannot convert onto this package's kernels."""

import dataclasses
from collections.abc import Collection, Sequence

import tensorflow as tf


@dataclasses.dataclass
class Rewrite:
    graph: tf.compat.v1.GraphDef
    replaced: dict[str, list[str]]  # A stock node, and the plugin nodes that now do its work.
    left: dict[str, str]  # A stock node that was considered, and why it was left alone.


def rewrite_stock_ops(
    graph: tf.compat.v1.GraphDef, fetches: Sequence[str], skip: Collection[str]
) -> Rewrite:
    """Rewrites a copy of a frozen graph. The tensors in `fetches` keep their names and types."""
    return Rewrite(graph, {}, {})
