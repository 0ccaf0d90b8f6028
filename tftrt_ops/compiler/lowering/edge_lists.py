"""Takes sorting and compaction out of lists of edges that only reach reductions over segments.

Such a reduction does not mind the order of its rows, and skips those whose id is -1. So it can read
a list as it was before SparseReorder, a boolean mask or SparseFillEmptyRows. No size then depends
on data. Each round takes out the last such op before each reduction.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import rows
from tftrt_ops.compiler.analysis.edits import Editor, is_editable, redirect, through
from tftrt_ops.compiler.analysis.elements import elements
from tftrt_ops.compiler.analysis.graph import Graph, Node, Tensor
from tftrt_ops.compiler.analysis.rows import Column
from tftrt_ops.compiler.analysis.shapes import axes_of
from tftrt_ops.compiler.lowering.row_counts import count_at
from tftrt_ops.model.graphs import in_order
from tftrt_ops.ops.calling import narrow
from tftrt_ops.ops.registry import SEGMENT_REDUCTIONS

_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")


@dataclasses.dataclass(frozen=True)
class _Loose:
    """Tensors that hold a list's rows in any order, among others for which `mask` is false."""

    tensors: Sequence[Tensor]
    mask: Tensor | None = None


def _mask_of(tensor: Tensor) -> Tensor | None:
    """The vector by which the tensor's rows were chosen from its node's first input."""
    node = tensor.node
    by_points = node.op == "GatherNd" and is_editable(node)
    if not (by_points or rows.gathers_rows(node)) or node.inputs[1].rank != 1 + by_points:
        return None
    places = node.inputs[1]
    while places.node.op in ("Identity", "Reshape", "Squeeze", "StridedSlice"):
        if not rows.sources(places):
            return None
        places = places.node.inputs[0]
    chooses = places.node.op == "Where" and is_editable(places.node)
    return through(places.node.inputs[0]) if chooses and places.node.inputs[0].rank == 1 else None


def _sources(tensor: Tensor) -> list[Tensor]:
    return [] if _mask_of(tensor) else rows.sources(tensor)


def _loosened(edit: Editor, tensors: Sequence[Tensor], ids: Column | None) -> _Loose | None:
    """`ids` is the column outside whose range a row is skipped in any case."""
    needed = in_order(tensors, _sources)
    roots = [t for t in needed if not _sources(t) and not rows.is_uniform(t)]
    ops = {"Where" if _mask_of(root) else root.node.op for root in roots}
    undo = _UNDO.get(ops.pop()) if len(ops) == 1 else None
    if undo is None or not all(is_editable(root.node) for root in roots):
        return None
    found = undo(edit, roots, ids if ids and ids[0] in roots else None)
    if found is None:
        return None
    made = rows.reapplied(edit, needed, dict(zip(roots, found.tensors, strict=True)), found.mask)
    return _Loose([made[tensor] for tensor in tensors], found.mask)


def _share(roots: Sequence[Tensor], *positions: int) -> bool:
    return all(len({through(root.node.inputs[i]) for root in roots}) == 1 for i in positions)


def _unsorted(edit: Editor, roots: Sequence[Tensor], ids: Column | None) -> _Loose | None:
    return _Loose([root.node.inputs[root.index] for root in roots]) if _share(roots, 0, 2) else None


def _narrowed(edit: Editor, mask: Tensor, ids: Column) -> Tensor:
    """The mask, with `ids` compared as int32. That is right wherever they are in range."""
    node = through(mask).node
    operands = rows.sources(node.output)
    if not operands or any(x.shape != mask.shape for x in operands):
        return mask
    if node.op in ("Reshape", "EnsureShape"):
        return _narrowed(edit, operands[0], ids)
    if node.op in ("LogicalAnd", "LogicalOr", "LogicalNot"):
        return edit.copy(node.output, [_narrowed(edit, x, ids) for x in node.inputs])
    if node.op not in _COMPARISONS or not all(x.wide for x in node.inputs):
        return mask
    if ids not in map(rows.column_of, node.inputs):
        return mask
    compare = getattr(tf.raw_ops, node.op)
    return edit.trace(lambda x, y: compare(x=narrow(x), y=narrow(y)), *node.inputs)


def _unmasked(edit: Editor, roots: Sequence[Tensor], ids: Column | None) -> _Loose | None:
    masks = {*map(_mask_of, roots)}
    if len(masks) > 1 or (mask := masks.pop()) is None:
        return None

    def whole(root: Tensor) -> Tensor:
        x = root.node.inputs[0]
        if x.shape[:1] == mask.shape:
            return x
        shape = [-1, 1] if root.node.op == "GatherNd" else [-1]
        dtype = root.node.inputs[1].dtype
        every = edit.trace(lambda m: tf.reshape(tf.range(tf.size(m, dtype)), shape), mask)
        return edit.copy(root, [x, every, *root.node.inputs[2:]])

    tensors, kept = [*map(whole, roots)], mask
    if ids and (x := ids[0].node.inputs[0]).shape[:1] == mask.shape:
        kept = _narrowed(edit, mask, rows.column_of(x, ids[1]))
    return _Loose(tensors, edit.trace(tf.cast, kept, tf.bool))


def _all_true(like: tf.Tensor) -> tf.Tensor:
    return tf.fill(tf.shape(like)[:1], True)


def _joined(*parts: tf.Tensor) -> tf.Tensor:
    return tf.concat(parts, 0)


def _unjoined(edit: Editor, roots: Sequence[Tensor], ids: Column | None) -> _Loose | None:
    """Each part of the concatenations is loosened by itself, or is of one length in them all."""
    for root in roots:
        axis = root.node.inputs[-1]
        is_alike = len(root.node.inputs) == len(roots[0].node.inputs)
        if not is_alike or axis.value is None or axes_of(axis, root.rank) != [0]:
            return None
    parts = [*zip(*(root.node.inputs[:-1] for root in roots), strict=True)]
    found = [
        _loosened(edit, part, ids and rows.column_of(ids[0].node.inputs[i], ids[1]))
        for i, part in enumerate(parts)
    ]
    rest = [part for part, loose in zip(parts, found, strict=True) if loose is None]
    if len(rest) == len(parts) or any(len({x.shape[0] for x in part}) > 1 for part in rest):
        return None
    pieces = [loose or _Loose(part) for part, loose in zip(parts, found, strict=True)]
    tensors = [edit.trace(_joined, *xs) for xs in zip(*(p.tensors for p in pieces), strict=True)]
    if not any(piece.mask for piece in pieces):
        return _Loose(tensors)
    masks = [piece.mask or edit.trace(_all_true, piece.tensors[0]) for piece in pieces]
    return _Loose(tensors, edit.trace(_joined, *masks))


def _is_row_empty(indices: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    ids = narrow(indices[:, 0])
    return tf.equal(tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, count), 0)


def _unfilled(edit: Editor, roots: Sequence[Tensor], ids: Column | None) -> _Loose | None:
    """Every row gets an entry, which is masked unless the row was empty."""
    indices, _, shape, _ = roots[0].node.inputs
    sizes = elements(shape)
    if not sizes or not _share(roots, 0, 2) or any(root.index > 1 for root in roots):
        return None
    count = count_at(edit, sizes[0])

    def with_points(x: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        first = tf.cast(tf.range(count), tf.int64)
        return _joined(x, tf.stack([first, *[tf.zeros_like(first)] * (len(sizes) - 1)], 1))

    def with_defaults(x: tf.Tensor, default: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        return _joined(x, tf.fill(tf.shape(tf.range(count)), default))

    tensors = [
        edit.trace(with_defaults, *root.node.inputs[1::2], count)
        if root.index
        else edit.trace(with_points, indices, count)
        for root in roots
    ]
    mask = edit.trace(lambda x, n: _joined(_all_true(x), _is_row_empty(x, n)), indices, count)
    return _Loose(tensors, mask)


_UNDO = {
    "SparseReorder": _unsorted,
    "Where": _unmasked,
    "ConcatV2": _unjoined,
    "SparseFillEmptyRows": _unfilled,
}


def _lists_of(node: Node) -> list[int]:
    """The inputs of a reduction that have a row for each edge. The first decides which count."""
    if node.op == "TftrtGatherScatter":
        unread = not node.attrs["gathered"]  # Then the messages also stand in for the weights.
        return [2, 1, *[0] * unread, *[3] * (unread or node.attrs["weighted"])]
    if node.op in SEGMENT_REDUCTIONS and node.inputs[1].rank == 1:
        return [1, 0]
    if node.op == "SparseToDense" and node.inputs[0].rank:
        return [0, *[2] * node.inputs[2].rank]
    is_count = node.op == "Max" and node.output.dtype.is_integer and node.output.rank == 0
    return [0] if is_count and node.inputs[0].rank == 1 else []


def _loosen(graph: Graph, node: Node) -> bool:
    positions, edit = _lists_of(node), Editor(graph, node)
    lists = [node.inputs[i] for i in positions]
    if not lists or any(tensor.assumed for tensor in lists):
        return False
    has_ids = node.op not in ("Max", "SparseToDense")
    found = _loosened(edit, lists, rows.column_of(lists[0]) if has_ids else None)
    if found is None or (found.mask and node.op == "SparseToDense"):
        return False
    first, *others = found.tensors
    if found.mask:
        skipped = first.dtype.as_numpy_dtype(-1 if has_ids else first.dtype.min)
        first = edit.trace(tf.where, found.mask, first, skipped)
    for position, tensor in zip(positions, [first, *others], strict=True):
        node.inputs[position] = tensor
    if node.op == "SparseToDense":
        types = {name: {"type": node.attr_protos[name].type} for name in ("T", "Tindices")}
        node.become(node.op, node.inputs, validate_indices={"b": False}, **types)
    return True


def loosen_lists(graph: Graph) -> bool:
    changed = [_loosen(graph, node) for node in graph.nodes if node.inputs and is_editable(node)]
    return any(changed)


def count_empty_rows(graph: Graph) -> bool:
    """SparseFillEmptyRows's third result needs no filling."""
    changed = False
    for node in graph.nodes:
        if node.op == "SparseFillEmptyRows" and is_editable(node) and node.outputs[2].readers:
            edit = Editor(graph, node)
            for size in elements(node.inputs[2])[:1]:
                empty = edit.trace(_is_row_empty, node.inputs[0], count_at(edit, size))
                redirect(node.outputs[2], empty)
                changed = True
    return changed


def _distinct_rows(node: Node) -> list[Tensor]:
    """For a gather by Unique's index from a function of its values: what that function made."""
    if not rows.gathers_rows(node) or node.output.assumed:
        return []
    index = through(node.inputs[1])
    if index.node.op != "Unique" or index.index != 1 or not is_editable(index.node):
        return []
    distinct, needed = index.node.outputs[0], in_order(node.inputs[:1], rows.sources)
    roots = [t for t in needed if not rows.sources(t) and not rows.is_uniform(t)]
    return needed if roots == [distinct] and distinct.dtype.is_integer else []


def skip_uniques(graph: Graph) -> bool:
    """`gather(f(distinct), index)` is `f(x)`, which is how TensorFlow looks up embeddings."""
    found = {node: needed for node in graph.nodes if (needed := _distinct_rows(node))}
    for node, needed in found.items():
        unique = through(node.inputs[1]).node
        given = {unique.outputs[0]: unique.inputs[0]}
        node.forward([rows.reapplied(Editor(graph, node), needed, given, None)[node.inputs[0]]])
    return bool(found)
