"""A cheaper way to call a loaded signature eagerly, with no argument for what only engines read."""

import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tftrt_ops.compiler.analysis import functions, inlining
from tftrt_ops.compiler.analysis.functions import Body, FunctionDef, node_of
from tftrt_ops.compiler.engines import eager_op, engine_op
from tftrt_ops.compiler.saved import variables
from tftrt_ops.model.backend import Shortcut
from tftrt_ops.native import op_library


def _bind_engines(body: Body, captured: Mapping[str, tf.Tensor]) -> tuple[Body, list[tf.Tensor]]:
    """Binds the engines whose file and variables are captured. Also gives the bindings' keepers."""
    nodes, keepers = {node.name: node for node in body.nodes}, []

    def value(tensor: str) -> tf.Tensor | None:
        while tensor not in captured and node_of(tensor) in nodes:
            copy = nodes[node_of(tensor)]
            if copy.op == variables.HANDLE and copy.device:
                return variables.handle_of(copy)
            if copy.op != "Identity" or len(copy.input) > 1:
                return None
            tensor = copy.input[0]
        return captured.get(tensor)

    for node in (node for node in body.nodes if node.op == engine_op.OP):
        sources = [value(tensor) for tensor in (node.input[0], *engine_op.variable_inputs(node))]
        if all(source is not None for source in sources):
            binding = uuid.uuid4().hex
            with tf.device("CPU"):
                keepers.append(
                    op_library.raw_ops().tftrt_bind_sources(sources[0], binding, sources[1:])
                )
            nodes[node.name] = engine_op.bound(node, binding)
    needed = functions.needed(nodes.values(), body.results + body.effects)
    return Body(needed, body.arguments, body.results, body.effects), keepers


def _release(name: str, keepers: list[tf.Tensor]) -> None:
    context.remove_function(name)
    keepers.clear()


def shortcut_for(signature: Any, prepared: Mapping[str, tf.Tensor]) -> Shortcut | None:
    """None if the signature has no engine to bind, or gives more than a dictionary of tensors.

    `prepared` has the keeper of each engine that is on a GPU, by the name of its fallback."""
    outputs, captured = signature.structured_outputs, signature.captured_inputs
    if not isinstance(outputs, dict) or not all(
        isinstance(y, tf.Tensor | tf.TensorSpec) for y in outputs.values()
    ):
        return None
    original = signature.function_def
    library = functions.library_of(signature.graph.as_graph_def())
    body = inlining.inline_calls(functions.body_of(original, library), library)
    count = len(body.arguments) - len(captured)
    body, keepers = _bind_engines(body, dict(zip(body.arguments[count:], captured, strict=True)))
    if not keepers:
        return None

    read = {edge for node in body.nodes for edge in node.input}.union(body.results, body.effects)
    used = set(map(node_of, read))
    kept = [i for i, name in enumerate(body.arguments) if i < count or node_of(name) in used]
    function = FunctionDef()
    function.signature.name = name = f"tftrt_shortcut_{uuid.uuid4().hex}"
    function.signature.input_arg.extend(original.signature.input_arg[i] for i in kept)
    function.signature.output_arg.extend(original.signature.output_arg)
    body = Body(body.nodes, [body.arguments[i] for i in kept], body.results, body.effects)
    functions.set_body(function, body, library)
    context.context().add_function_def(function)

    extra, keys = [captured[i - count] for i in kept[count:]], sorted(outputs)
    eager = eager_op.call_of(body, prepared)

    def call(inputs: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        arguments = [*inputs, *extra]
        results = eager(arguments) if eager else None
        if results is None:
            results = context.context().call_function(name.encode(), arguments, len(keys))
        return dict(zip(keys, results, strict=True))

    weakref.finalize(call, _release, name, keepers).atexit = False
    return call
