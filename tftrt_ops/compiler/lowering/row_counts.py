"""The number of rows that a reduction over segments gives.

It becomes the length of a Range, which all reductions with that count share. If the count is data,
the Range is padded. If nothing suggests how far, TensorFlow makes it, and the engine measures it.
"""

import tensorflow as tf

from tftrt_ops.compiler.analysis import elements, seen
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, mark, through
from tftrt_ops.compiler.analysis.elements import Element
from tftrt_ops.compiler.analysis.graph import FLOATS, INT32_MAX, INT32_MIN, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example, floats, indices
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import lowers
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.fills import iota
from tftrt_ops.compiler.lowering.reducers import reduce
from tftrt_ops.ops.calling import narrow
from tftrt_ops.ops.registry import SEGMENT_REDUCTIONS

REDUCED = (*FLOATS, tf.int32)
_ROWS, _CAST_OF_IDS = "_tftrt_rows", "_tftrt_cast_of_ids"
_TRUE = tf.compat.v1.AttrValue(b=True)
padding.MEASURED.update(SEGMENT_REDUCTIONS)


def _plus(x: tf.Tensor, step: int) -> tf.Tensor:
    return tf.minimum(narrow(x), INT32_MAX - step) + step


def count_at(edit: Editor, element: Element) -> Tensor:
    """An element as an int32. No tensor has so many rows that they could be told from more."""
    tensor, place = element
    if elements.size_of(element) is not None:
        return edit.trace(lambda x: tf.cast(elements.pick(x, place), tf.int32), tensor)
    if tensor.wide and tensor.node.op == "AddV2" and tensor.rank == 0:
        x, step = tensor.node.inputs
        if step.value is not None and step.within(0, INT32_MAX):
            return edit.trace(_plus, x, int(step.value))
    return edit.trace(lambda x: narrow(elements.pick(x, place)), tensor)


def _rows(edit: Editor, node: Node, count: Tensor) -> Tensor:
    rows = edit.trace(tf.range, count)
    mark(rows.node, {_ROWS: _TRUE})
    if shape := seen.shape_of(node):
        mark(rows.node, {seen.MARK: tf.compat.v1.AttrValue(shape={"dim": [{"size": shape[0]}]})})
    return rows


def rows_at(edit: Editor, node: Node, count: Element) -> Tensor:
    """A vector with an element for each row of the node's result."""
    return _rows(edit, node, count_at(edit, count))


def rows_of_ids(edit: Editor, node: Node, ids: Tensor) -> Tensor:
    """The same, where the last row is that of the greatest id."""

    def one_past(ids: tf.Tensor) -> tf.Tensor:
        return _plus(tf.reduce_max(tf.concat([narrow(ids), [-1]], 0), 0), 1)

    if (cast := through(ids).node).op == "Cast" and cast.inputs[0].wide and ids.dtype == tf.int32:
        mark(cast, {_CAST_OF_IDS: _TRUE})
    return _rows(edit, node, edit.trace(one_past, ids))


def measure_counts(graph: Graph) -> bool:
    changed = False
    for node in graph.nodes:
        if node.op in SEGMENT_REDUCTIONS and is_editable(node) and node.output.dtype in REDUCED:
            count, edit = node.inputs[2], Editor(graph, node)
            if count.sizes is None and count.rank == 0:
                rows = rows_at(edit, node, elements.elements(count)[0])
                node.inputs[2] = edit.trace(tf.size, rows, count.dtype)
                changed = True
    return changed


def _ids_behind(count: Tensor) -> Dim | None:
    """How many ids there are, if the count follows from the greatest."""
    while count.rank == 0 and count.node.inputs:
        if count.node.op == "Max":
            return count.node.inputs[0].shape[0]
        count = count.node.inputs[0]
    return None


def _up_to_the_greatest(x: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_max(x, ids, tf.reduce_max(ids) + 1)


@lowers(
    "Range",
    priority=1,
    examples=[
        Example(_up_to_the_greatest, floats(6, 2), indices(6, low=-1)),
        Example(
            tf.math.unsorted_segment_sum,
            *(floats("n", 2), indices("n"), indices(low=5, high=90)),
            measured=True,
        ),
    ],
)
def rows_of_a_reduction(g: Builder, node: Node) -> Value:
    """With no sample to show the count, it is taken to be no more than the number of ids."""
    count = node.inputs[1]
    guess = _ids_behind(count) if _ROWS in node.definition.attr else None
    if guess is None or seen.shape_of(node) or g.exporting:
        raise Refusal("its bound needs no guess")
    bound = g.counts.bound(guess)
    rows = iota(g, bound)
    return padding.counted(g, node.output, rows, g.value(count), bound, clean=True, sure=False)


@lowers(
    "Cast",
    priority=1,
    saturates=True,
    examples=[
        Example(
            lambda x, ids: tf.math.segment_sum(x, tf.cast(ids, tf.int32)),
            *(floats(4, 2), indices(4, dtypes=[tf.int64], data=[0, 0, 2, 2])),
        )
    ],
)
def cast_of_sorted_ids(g: Builder, node: Node) -> Value:
    """They number rows, so they fit. The fallback answers a call in which one would wrap around."""
    [ids] = node.inputs
    g.require(_CAST_OF_IDS in node.definition.attr, "it does not give sorted ids")
    if not g.exporting:
        clamped = g.Or(g.Equal(ids, INT32_MIN), g.Equal(ids, INT32_MAX))
        padding.fall_back_unless(g, g.Less(reduce(g, "Max", g.cast(clamped, tf.int32), [0]), 1))
    return g.value(ids)
