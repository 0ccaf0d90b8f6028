"""Spells `x[:, i]` as a gather, whose shape does not depend on `i`. Loops are full of these."""

import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor


def _parts(vector: Tensor) -> list[Tensor]:
    """The scalars that were packed into it."""
    packs = vector.node.op == "Pack" and vector.dims == (len(vector.node.inputs),)
    return vector.node.inputs if packs else []


def as_gathers(graph: Graph, node: Node) -> bool:
    """Says whether the node is a slice that picks by values, and was replaced."""
    if node.op != "StridedSlice" or node.inputs[0].dims is None or node.inputs[3].value is None:
        return False
    x, begin, end, strides = node.inputs
    starts, stops = _parts(begin), _parts(end)
    masks = {name: mask for name, mask in node.attrs.items() if name.endswith("_mask")}
    picked = [i for i, start in enumerate(starts) if start.sizes is None]
    bits = sum(1 << i for i in picked)
    if not picked or len(stops) != len(starts) or bits & ~masks["shrink_axis_mask"]:
        return False
    masks["shrink_axis_mask"] &= ~bits
    masks["begin_mask"] |= bits
    masks["end_mask"] |= bits
    kept = [i for i in range(len(starts)) if not masks["shrink_axis_mask"] >> i & 1]

    def trace(whole: tf.Tensor, steps: tf.Tensor, *bounds: tf.Tensor) -> list[tf.Tensor]:
        first, last = (
            tf.stack([0 if i in picked else bound for i, bound in enumerate(side)])
            for side in (bounds[: len(starts)], bounds[len(starts) :])
        )
        first, last = tf.cast(first, steps.dtype), tf.cast(last, steps.dtype)
        result = tf.strided_slice(whole, first, last, steps, **masks)
        rank = result.shape.rank
        for i in reversed(picked):
            after_ellipsis = 0 < masks["ellipsis_mask"] < 1 << i
            axis = kept.index(i) + (rank - len(kept)) * after_ellipsis
            index, length = bounds[i], tf.shape(result, bounds[i].dtype)[axis]
            result = tf.gather(result, tf.where(index < 0, index + length, index), axis=axis)
        return [result]

    graph.expand(node, [x, strides, *starts, *stops], trace)
    return True
