"""Takes from the samples the ranks that a signature leaves open."""

import dataclasses
from collections.abc import Mapping

import tensorflow as tf

from tftrt_ops.compiler import observe
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.analysis.functions import Body, is_control, node_of, port_of, with_port
from tftrt_ops.compiler.analysis.shapes import ALL_FREE_AXES
from tftrt_ops.compiler.planning import plan
from tftrt_ops.compiler.planning.prepare import prepare
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.model.backend import Job
from tftrt_ops.model.settings import Settings


def likely(flat: FlatGraph) -> dict[str, int]:
    """What samples would probably show: that a Squeeze without axes keeps the free ones."""
    squeezes = (node for node in flat.graph.node if node.op == "Squeeze")
    return {
        f"{node.name}:0": ALL_FREE_AXES
        for node in squeezes
        if "squeeze_dims" not in node.attr or not node.attr["squeeze_dims"].list.i
    }


def from_samples(job: Job, signature: SignatureGraph) -> dict[str, int]:
    """As few as give all the others."""
    flat, settings = signature.flat, job.settings
    unknown = plan.unknown_ranks(flat, settings) if job.samples[signature.key] else []
    if not unknown:
        return {}
    squeezed = likely(flat)
    steady = {
        tensor: len(found[0])
        for tensor, found in observe.shapes(job, signature, unknown).items()
        if len({*map(len, found)}) == 1
        if tensor not in squeezed or all(map(all, found))  # A range from 0 would hold a 1.
    }
    inputs = {node.name: set(map(with_port, node.input)) for node in flat.graph.node}
    ranks: dict[str, int] = {}
    while left := steady.keys() & set(unknown):
        ranks.update(
            {t: steady.pop(t) for t in sorted(left) if left.isdisjoint(inputs[node_of(t)])}
        )
        unknown = plan.unknown_ranks(flat, settings, ranks)
    return ranks


def fetching(flat: FlatGraph, ranks: Mapping[str, int]) -> FlatGraph:
    """The graph with these tensors as further results, for `checked` to find."""
    results = [edge for edge in flat.fetches if not is_control(edge)]
    effects = [edge for edge in flat.fetches if is_control(edge)]
    return dataclasses.replace(flat, fetches=[*results, *ranks, *effects])


def are_built_in(flat: FlatGraph, ranks: Mapping[str, int], settings: Settings) -> bool:
    """Whether knowing the ranks changed the graph, so that even its fallbacks suit no others."""
    general, special = (
        {(node.name, node.op) for node in prepare(flat, settings, given, {}).graph.nodes}
        for given in ({}, ranks)
    )
    return not special <= general | {(node.name, node.op) for node in flat.graph.node}


def checked(body: Body, flat: FlatGraph, ranks: Mapping[str, int]) -> Body:
    """The body of a graph from `fetching`, made to fail on a call with other ranks."""
    library, nodes = functions.library_of(flat.graph), {node.name: node for node in flat.graph.node}
    names, checks = functions.Names(node.name for node in body.nodes), []
    for (tensor, rank), result in zip(ranks.items(), body.results[-len(ranks) :], strict=True):
        dtype = functions.output_types(nodes[node_of(tensor)], library)[port_of(tensor)]
        name = names.fresh(f"{node_of(tensor)}/converted_for_rank_{rank}")
        checks.append(functions.make_node(name, "EnsureShape", [result], T=dtype))
        checks[-1].attr["shape"].shape.CopyFrom(tf.TensorShape([None] * rank).as_proto())
    effects = [*body.effects, *(f"^{check.name}" for check in checks)]
    return dataclasses.replace(body, nodes=[*body.nodes, *checks], effects=effects)
