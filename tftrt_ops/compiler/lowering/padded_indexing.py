"""Handlers that let gathers, scatters and segment reductions take padded tensors."""

from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.shapes import gather_axes
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.registry import Result
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.padding import Lower, filled, resized, takes
from tftrt_ops.ops.registry import SEGMENT_REDUCTIONS, TENSOR_SCATTERS


def leading_like(g: Builder, x: Tensor, other: Tensor, count: int) -> Tensor:
    """The tensor, with its first `count` axes as long as those of `other`."""
    for axis in range(count):
        x = resized(g, x, axis, other.shape[axis])
    return x


@takes("Gather", "GatherV2", "ResourceGather")
def _gather(g: Builder, node: Node, lower: Lower) -> Result:
    """An index into the padding is out of range, and so gives zeros."""
    table, at, *rest = node.inputs
    _, batch, axis = gather_axes(node)
    if table.variable:
        g.require(not batch, "its table has batch axes")
        return lower(*node.inputs)
    return lower(filled(g, table, 0, [axis]), leading_like(g, at, table, batch), *rest)


@takes("GatherNd", "ResourceGatherNd")
def _gather_nd(g: Builder, node: Node, lower: Lower) -> Result:
    table, at = node.inputs
    depth = at.shape[-1]
    assert isinstance(depth, int)
    return lower(table if table.variable else filled(g, table, 0, range(depth)), at)


@takes(*SEGMENT_REDUCTIONS)
def _segments(g: Builder, node: Node, lower: Lower) -> Result:
    data, ids, count = node.inputs
    return lower(leading_like(g, data, ids, ids.rank), filled(g, ids, -1), count)


@takes("ScatterNd")
def _scatter_nd(g: Builder, node: Node, lower: Lower) -> Result:
    at, updates, shape = node.inputs
    padding.require_exact(g, updates, range(at.rank - 1, updates.rank))
    return lower(filled(g, at, -1), leading_like(g, updates, at, at.rank - 1), shape)


@takes(*TENSOR_SCATTERS)
def _tensor_scatter(g: Builder, node: Node, lower: Lower) -> Result:
    data, at, updates = node.inputs
    updates = leading_like(g, updates, at, at.rank - 1)
    for axis in range(at.rank - 1, updates.rank):
        updates = resized(g, updates, axis, data.shape[axis - updates.rank])
    return lower(data, filled(g, at, -1), updates)
