"""Replaces function calls by the nodes of their functions, in the same order of effects."""

import re
from collections.abc import Collection, Iterable, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import Body, FunctionDef, Library, is_control, node_of
from tftrt_ops.model.graphs import NodeDef, following

_CALL_NAME = re.compile(r"(^|/)(Stateful)?PartitionedCall(_\d+)?$")
_OPENS_A_BRANCH = ("Switch", "RefSwitch", "_SwitchN", "Enter", "RefEnter")
_COMPILED = "_XlaMustCompile"
_UNFUSED = "_grappler_do_not_remove"
# Attributes that name other nodes, or Python objects.
_STALE = ("_class", "_gradient_op_type")
_PADDED_NMS = "non_max_suppression_padded_v2"
_PADDED_NMS_ARGUMENTS = 8
NOT_INLINED = "it calls a function that needs XLA or picks its code by device; use plain ops"


def after_a_switch(nodes: Sequence[NodeDef]) -> set[str]:
    """The nodes that TensorFlow 1's branches and loops may skip or repeat."""
    return following(nodes, [node.name for node in nodes if node.op in _OPENS_A_BRANCH])


def _is_compiled(call: NodeDef, function: FunctionDef) -> bool:
    return any(_COMPILED in each.attr and each.attr[_COMPILED].b for each in (call, function))


def _keep_convolutions_unfused(nodes: Sequence[NodeDef]) -> None:
    """Keras compiles grouped convolutions, which fail on a CPU once grappler fuses them with
    their bias. Calls are marked too, so that the functions that they call are treated alike."""
    for node in nodes:
        if node.op in ("Conv2D", "Conv3D", *functions.CALLS):
            node.attr[_UNFUSED].b = True


def calls_padded_nms(call: NodeDef) -> bool:
    """Whether it calls the function behind `tf.image.non_max_suppression_padded`, by its name."""
    return (
        call.op == "PartitionedCall"
        and call.attr["f"].func.name.startswith(f"__inference_{_PADDED_NMS}_")
        and len(call.attr["Tin"].list.type) == _PADDED_NMS_ARGUMENTS
    )


def inlinable_callee(call: NodeDef, library: Library) -> FunctionDef | None:
    """The function that the node calls, unless it is generic, calls itself, needs XLA, has a rule
    of its own, or is one that grappler may swap for cuDNN's."""
    function = functions.callee_of(call, library)
    if function is None or function.signature.attr or "api_implements" in function.attr:
        return None
    if "_implements" in function.attr and calls_padded_nms(call):
        return None
    used = functions.used_by(function.node_def, library)
    if function.signature.name in used:
        return None
    if _is_compiled(call, function):
        bodies = [function, *(library[name] for name in used)]
        if any(node.op.startswith("Xla") for body in bodies for node in body.node_def):
            return None
    return function


class _Inliner:
    def __init__(self, library: Library, reserved: Iterable[str]) -> None:
        self._library, self._names = library, functions.Names(reserved)
        self._aliases: dict[str, str] = {}  # What each output of an inlined call became.
        self.nodes: list[NodeDef] = []
        self.effects: list[str] = []

    def add(self, nodes: Sequence[NodeDef]) -> None:
        """Adds nodes that have their final names, and inlines the calls among them."""
        guarded = after_a_switch(nodes)
        for node in nodes:
            if node.name not in guarded and (callee := inlinable_callee(node, self._library)):
                self._inline(node, callee)
                continue
            for attr in _STALE:
                node.attr.pop(attr, None)
            self.nodes.append(node)

    def _is_stateful(self, node: NodeDef) -> bool:
        return bool(functions.op_def_of(node, self._library).is_stateful)

    def _inline(self, call: NodeDef, callee: FunctionDef) -> None:
        body = functions.body_of(callee, self._library)
        if call.op not in functions.CALLS:  # Called so, a function runs all its stateful nodes.
            body.effects += [f"^{node.name}" for node in body.nodes if self._is_stateful(node)]
        nodes = functions.needed(body.nodes, body.results + body.effects)
        scope = _CALL_NAME.sub("", call.name)
        names = {n.name: self._names.fresh(f"{scope}/{n.name}".lstrip("/")) for n in nodes}
        given = dict(zip(body.arguments, functions.data_inputs(call), strict=True))

        def rename(edge: str) -> str:
            name = node_of(edge)
            if name in names:
                return edge.replace(name, names[name], 1)
            return "^" * is_control(edge) + given[f"{name}:0"]

        after = functions.control_inputs(call)
        for node in nodes:
            waits = after if self._is_stateful(node) else []
            node.name, node.input[:] = names[node.name], [*map(rename, node.input), *waits]
            node.device = node.device or call.device
        if _is_compiled(call, callee) or _UNFUSED in call.attr:
            _keep_convolutions_unfused(nodes)
        self.add(nodes)

        for port, result in enumerate(map(rename, body.results)):
            if after:
                name = self._names.fresh(f"{call.name}/output_{port}")
                dtype = callee.signature.output_arg[port].type
                self.nodes.append(functions.make_node(name, "Identity", [result, *after], T=dtype))
            self._aliases[f"{call.name}:{port}"] = f"{name}:0" if after else result
        effects = [rename(effect) for effect in body.effects]
        self.nodes.append(functions.make_node(call.name, "NoOp", [*effects, *after]))
        self.effects += effects

    def skip_handle_copies(self) -> None:
        """Makes the readers of a variable name the variable's own node."""
        for node in self.nodes:
            copies = node.op == "Identity" and len(node.input) == 1
            if copies and node.attr["T"].type == tf.resource.as_datatype_enum:
                self._aliases[f"{node.name}:0"] = node.input[0]

    def resolve(self, edge: str) -> str:
        tensor = edge.lstrip("^")
        while tensor in self._aliases:
            tensor = self._aliases[tensor]
        return f"^{node_of(tensor)}" if is_control(edge) else tensor


def inline_calls(body: Body, library: Library) -> Body:
    """The body with its calls inlined. Its other nodes keep their names."""
    taken = [*(node.name for node in body.nodes), *map(node_of, body.arguments)]
    inliner = _Inliner(library, taken)
    nodes = functions.needed(body.nodes, body.results + body.effects)
    inliner.add([functions.copy_of(n, map(functions.with_port, n.input)) for n in nodes])
    inliner.skip_handle_copies()
    for node in inliner.nodes:
        node.input[:] = [inliner.resolve(edge) for edge in node.input]
    results = [inliner.resolve(result) for result in body.results]
    effects = [inliner.resolve(effect) for effect in body.effects + inliner.effects]
    return Body(inliner.nodes, body.arguments, results, effects)


def stop_waiting_for(body: Body, idle: Collection[str]) -> Body:
    """The body with no control edge out of the `idle` nodes, and without the nodes that this leaves
    unused. What waited for an idle node now waits for that node's own control inputs."""
    before = {f"^{n.name}": functions.control_inputs(n) for n in body.nodes if n.name in idle}

    def bypass(edges: Sequence[str]) -> list[str]:
        pending, seen = [edge for edge in reversed(edges) if is_control(edge)], {}
        while pending:
            edge = pending.pop()
            if edge not in seen:
                seen[edge] = edge not in before
                pending += before.get(edge, [])
        return [edge for edge, kept in seen.items() if kept]

    nodes = [
        functions.copy_of(node, [*functions.data_inputs(node), *bypass(node.input)])
        if functions.control_inputs(node)
        else node
        for node in body.nodes
    ]
    effects = bypass(body.effects)
    used = functions.needed(nodes, body.results + effects)
    return Body(used, body.arguments, body.results, effects)
