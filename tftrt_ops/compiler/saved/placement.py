"""Keeps off the GPU the variables that only engines read, as an engine holds its own weights."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import Body, node_of
from tftrt_ops.compiler.engines import engine_op
from tftrt_ops.compiler.saved import assets, variables, wrappers
from tftrt_ops.compiler.saved.read import SignatureGraph


def keep_on_host(meta_graph: Any, rewritten: Iterable[tuple[SignatureGraph, Body]]) -> None:
    """For a TensorFlow 2 model. A session obeys the graph, and `load` the object graph."""
    nodes, objects = {n.name: n for n in meta_graph.graph_def.node}, meta_graph.object_graph_def
    baked: dict[str, int] = {}  # For each handle's node, its object.
    elsewhere: set[str] = set()
    others = dict(meta_graph.signature_def)
    for signature, body in (pair for pair in rewritten if pair[0].entries):
        del others[signature.key]
        bound = wrappers.captures(signature.entries[0], objects)
        for node in body.nodes:
            for tensor in bound.keys() & functions.data_inputs(node):
                origin = node_of(signature.origins[node_of(tensor)])
                if node.op == engine_op.OP:
                    baked[origin] = bound[tensor]
                else:
                    elsewhere.add(origin)
    for info in (info for other in others.values() for info in other.outputs.values()):
        tensors = (info.name, *(part.name for part in info.composite_tensor.components))
        for name in nodes.keys() & map(node_of, (*tensors, info.coo_sparse.values_tensor_name)):
            elsewhere.update(map(node_of, nodes[name].input))

    for name, number in baked.items():
        handle, saved = nodes[name], objects.nodes[number]
        is_plain = handle.op == variables.HANDLE and saved.HasField("variable")
        if is_plain and name not in elsewhere and not handle.device and not saved.variable.device:
            handle.device = saved.variable.device = assets.HOST


def load_options(meta_graph: Any) -> Any:
    """What makes Python obey `keep_on_host`, unless it would then obey other saved devices too."""
    devices = {node.variable.device for node in meta_graph.object_graph_def.nodes}
    policy = "save_variable_devices" if devices <= {"", assets.HOST} else None
    return tf.saved_model.LoadOptions(experimental_variable_policy=policy)
