"""Takes from the samples how large the tensors get whose sizes depend on data."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from tftrt_ops.compiler import observe
from tftrt_ops.compiler.analysis import seen
from tftrt_ops.compiler.analysis.flat import FlatGraph, NodeDef
from tftrt_ops.compiler.analysis.functions import is_control, node_of
from tftrt_ops.compiler.analysis.shapes import MEASURES
from tftrt_ops.compiler.lowering.padding import MEASURED
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.model.backend import Job
from tftrt_ops.model.graphs import in_order
from tftrt_ops.ops.registry import SEGMENT_REDUCTIONS

# For ops that are common with fixed sizes: the only input that can set the size.
_SIZE_INPUTS: Mapping[str, slice] = {
    "Fill": slice(1),
    **dict.fromkeys(("Tile", "SparseToDense"), slice(1, 2)),
    **dict.fromkeys((*SEGMENT_REDUCTIONS, "SparseTensorDenseMatMul"), slice(2, 3)),
}


def _uncertain(flat: FlatGraph) -> list[str]:
    """The nodes of `MEASURED` ops that the feeds' values reach, and that every call runs."""
    readers: dict[str, list[NodeDef]] = collections.defaultdict(list)
    for node in flat.graph.node:
        for edge in (edge for edge in node.input if not is_control(edge)):
            readers[node_of(edge)].append(node)

    def after(roots: Sequence[str], stops: Sequence[str]) -> set[str]:
        return set(in_order(roots, lambda n: [r.name for r in readers[n] if r.op not in stops]))

    data = after([*map(node_of, flat.feeds)], MEASURES)
    switches = [node.name for node in flat.graph.node if node.op.endswith(("Switch", "Enter"))]
    may_be_dead = after(switches, ())
    return [
        node.name
        for node in flat.graph.node
        if node.op in MEASURED and node.name not in may_be_dead
        if node.op == "TopKV2"
        or not data.isdisjoint(map(node_of, node.input[_SIZE_INPUTS.get(node.op, slice(None))]))
    ]


def with_largest_shapes(job: Job, signature: SignatureGraph) -> FlatGraph:
    """The signature's graph, with the marks that `analysis/seen.py` reads."""
    flat = signature.flat
    names = _uncertain(flat) if job.samples[signature.key] else []
    if not names:
        return flat
    found = observe.shapes(job, signature, [*flat.feeds, *(f"{name}:0" for name in names)])
    steady = {t: shapes for t, shapes in found.items() if len({*map(len, shapes)}) == 1}
    return seen.marked(
        flat, {node_of(t): np.max(shapes, 0).tolist() for t, shapes in steady.items()}
    )
