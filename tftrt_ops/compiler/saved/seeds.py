"""Keras 3's recurrent layers advance the seed of their dropout even where that is inactive."""

import collections
from collections.abc import Collection, Iterable

from tftrt_ops.compiler.analysis import functions, inlining
from tftrt_ops.compiler.analysis.functions import Body, Library, node_of
from tftrt_ops.compiler.saved import variables
from tftrt_ops.model.graphs import NodeDef, in_order

_NAME = "seed_generator_state"
_ADVANCING = ("ReadVariableOp", "AssignVariableOp")


def _users(body: Body) -> dict[str, list[NodeDef]]:
    """By the identity of each seed: its handle, and all the nodes that its value reaches."""
    nodes, readers = {node.name: node for node in body.nodes}, collections.defaultdict(list)
    for node in body.nodes:
        for tensor in functions.data_inputs(node):
            readers[node_of(tensor)].append(node.name)
    found: dict[str, list[NodeDef]] = collections.defaultdict(list)
    for node in body.nodes:
        if node.op == variables.HANDLE and _NAME in (identity := variables.identity_of(node)):
            found[identity] += (nodes[n] for n in in_order([node.name], readers.__getitem__))
    return found


def drawn_from(bodies: Iterable[Body], library: Library) -> set[str]:
    """The identities of the seeds on which a result, or any other state, depends."""
    found = set()
    for body in bodies:
        for identity, users in _users(body).items():
            handles = {node.name for node in users if node.op == variables.HANDLE}
            for node in (node for node in users if node.name not in handles):
                advances = node.op in _ADVANCING and node_of(node.input[0]) in handles
                has_effect = functions.op_def_of(node, library).is_stateful and not advances
                if has_effect or node.name in map(node_of, body.results):
                    found.add(identity)
    return found


def leave_alone(body: Body, but: Collection[str]) -> Body:
    """The body without the nodes that advance the other seeds."""
    unused = (users for identity, users in _users(body).items() if identity not in but)
    idle = {node.name for users in unused for node in users}
    return inlining.stop_waiting_for(body, idle) if idle else body
