"""Takes from the samples how large the inputs get, and what depends on their values."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler import observe
from tftrt_ops.compiler.analysis import seen
from tftrt_ops.compiler.analysis.flat import FlatGraph, NodeDef
from tftrt_ops.compiler.analysis.functions import data_inputs, node_of, with_port
from tftrt_ops.compiler.analysis.shapes import MEASURES
from tftrt_ops.compiler.lowering import checked_integers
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


def _operands(node: NodeDef) -> list[str]:
    return [*map(with_port, data_inputs(node))]


def _type(node: NodeDef) -> tf.DType:
    """Of its operands."""
    return tf.as_dtype(node.attr["SrcT" if node.op == "Cast" else "T"].type)


def _may_be_tabulated(node: NodeDef) -> bool:
    is_cast = node.op == "Cast" and _type(node).is_floating
    return bool(is_cast and tf.as_dtype(node.attr["DstT"].type).is_integer)


def _with_integers_to_watch(nodes: Sequence[NodeDef], feeds: Sequence[str]) -> list[NodeDef]:
    """Arithmetic on int64 that is not straight from a feed, and ranges that a table may need."""
    wide = (n for n in nodes if n.op in checked_integers.CHECKED and _type(n) == tf.int64)
    ranges = [n for n in nodes if n.op == "Range"] if any(map(_may_be_tabulated, nodes)) else []
    return ranges + [node for node in wide if set(feeds).isdisjoint(_operands(node))]


def _uncertain(flat: FlatGraph) -> tuple[list[NodeDef], list[NodeDef]]:
    """Of the nodes that every call runs: the `MEASURED` ops that the feeds' values reach, and those
    whose rules ask whether their operands were small."""
    readers: dict[str, list[NodeDef]] = collections.defaultdict(list)
    for node in flat.graph.node:
        for edge in data_inputs(node):
            readers[node_of(edge)].append(node)

    def after(roots: Sequence[str], stops: Sequence[str]) -> set[str]:
        return set(in_order(roots, lambda n: [r.name for r in readers[n] if r.op not in stops]))

    data = after([*map(node_of, flat.feeds)], MEASURES)
    switches = [node.name for node in flat.graph.node if node.op.endswith(("Switch", "Enter"))]
    may_be_dead = after(switches, ())
    alive = [node for node in flat.graph.node if node.name not in may_be_dead]
    sized = [
        node
        for node in alive
        if node.op in MEASURED
        if node.op == "TopKV2"
        or not data.isdisjoint(map(node_of, node.input[_SIZE_INPUTS.get(node.op, slice(None))]))
    ]
    return sized, _with_integers_to_watch(alive, flat.feeds)


def measured(job: Job, signature: SignatureGraph) -> FlatGraph:
    """The signature's graph, with the marks that `analysis/seen.py` reads."""
    flat, samples = signature.flat, job.samples[signature.key]
    if not samples:
        return flat
    sized, watched = _uncertain(flat)
    outputs = [f"{node.name}:0" for node in sized]
    wanted = dict.fromkeys(outputs + [edge for node in watched for edge in _operands(node)])
    shapes = collections.defaultdict(list)
    for name, feed in signature.inputs.items():
        shapes[node_of(feed)] = [tuple(sample[name].shape) for sample in samples]
    for found in observe.values(job, signature, [*wanted]) if wanted else ():
        for tensor in outputs:
            shapes[node_of(tensor)].append(np.shape(found[tensor]))
        watched = [
            node
            for node in watched
            if all(checked_integers.is_small(found[edge]) for edge in _operands(node))
        ]
    steady = {name: each for name, each in shapes.items() if len({*map(len, each)}) == 1}
    largest = {name: np.max(each, 0).tolist() for name, each in steady.items()}
    return seen.marked(flat, largest, {node.name for node in watched})
