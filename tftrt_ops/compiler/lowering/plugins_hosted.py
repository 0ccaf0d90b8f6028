"""An op that was given to `host_op`, as the plugin that runs its own kernel."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.python.eager import context

from tftrt_ops.compiler.analysis import hosted
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.nested import Nested
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Rule
from tftrt_ops.errors import ConversionError
from tftrt_ops.native.op_library import raw_ops
from tftrt_ops.ops import hosting, mappings


def hosted_op(g: Builder, node: Node) -> Sequence[Value | None]:
    g.require(not g.exporting, "its kernel is TensorFlow's, so host_op does not help an export")
    g.require(not isinstance(g, Nested), "an engine may run a branch that is not taken")
    g.require(not g.sees_padding, "its kernel would take padding for data")
    plugin = hosted.of(node)
    data, inputs = plugin.description.data, [*plugin.inputs.values()]
    types = [y.dtype for y in plugin.outputs]

    def reference(*arrays: Array) -> list[Array]:
        with context.eager_mode(), tf.device("/CPU:0"):
            tensors = [tf.cast(array, x.dtype) for array, x in zip(arrays, inputs, strict=True)]
            try:
                return [y.numpy() for y in raw_ops().tftrt_rehearse_host_op(tensors, types, data)]
            except tf.errors.InvalidArgumentError as error:
                raise ConversionError(error.message.partition(f"{hosted.PLUGIN}: ")[2]) from error

    note = ""
    if waited := ", ".join(x.name for x in plugin.waits_for):
        note = (
            f"The kernel of {node.name} reads {waited} on the host, so each call waits there for "
            "the GPU. A constant would need no wait."
        )
    results = iter(
        g.plugin(
            hosted.PLUGIN,
            data,
            inputs,
            types,
            reference=reference,
            replayable=plugin.replayable,
            note=note,
        )
    )
    return [next(results) if y.used else None for y in node.outputs]


_HOSTED_OP = Rule((), hosted_op, ())


def _find(node: Node) -> list[Rule]:
    if node.op not in hosting.registered() or node.op in mappings.registered():
        return []
    return [_HOSTED_OP, *registry.RULES.get(node.op, [])]


registry.FINDERS.append(_find)
