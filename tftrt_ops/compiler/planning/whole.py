"""A whole signature as one ONNX model that stands alone."""

from collections.abc import Mapping

import onnx
import tensorflow as tf

from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.analysis.graph import ENGINE_TYPES, INT32_MAX, INT32_MIN, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting import network
from tftrt_ops.compiler.emitting.builder import Builder, held_as
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.planning import lower
from tftrt_ops.compiler.planning.prepare import Prepared, improve, prepare
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import report
from tftrt_ops.model.settings import Settings

_MOST_NAMED = 10


def lower_whole(
    flat: FlatGraph,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    settings: Settings,
    plugins: bool = True,
    ranks: Mapping[str, int] | None = None,
) -> onnx.ModelProto:
    """`inputs` and `outputs` map the model's names to tensors, whose types it keeps.

    It holds its weights. An output that is named as an input gets "_output" after its name.
    """
    prepared = prepare(flat, settings, ranks or {}, {}, plugins, exporting=True)
    graph = prepared.graph
    feeds = {name: graph.tensor(tensor) for name, tensor in inputs.items()}
    casts = [r for feed in feeds.values() for r in feed.readers if _widens_an_input(r, prepared)]
    done = {node.name for node in casts}
    done.update(node.name for node in graph.nodes if node.known)
    if faults := [node for node in prepared.outside() if node.name not in done]:
        raise _cannot(faults)

    g, ports, results = Builder(settings, plugins, exporting=True), {}, {}
    try:
        for name, tensor in feeds.items():
            g.node = tensor.node
            ports[name] = _enter(g, tensor, [cast for cast in casts if cast.inputs[0] is tensor])
        lower.lower(g, graph.nodes, prepared.rules)
        for name, tensor_name in outputs.items():
            tensor = graph.tensor(tensor_name)
            g.node = tensor.node
            g.require_narrow(tensor)
            results[name + "_output" * (name in inputs)] = g.result(tensor, tensor.dtype)
        if strangers := [tensor.node for tensor in g.inputs]:
            g.node = strangers[0]
            raise Refusal(g.node.refusal or "it is no input of the signature")
    except lower.LoweringFailed as failure:
        raise _cannot([report.Node(failure.node.name, failure.node.op, failure.reason)]) from None
    except Refusal as refusal:
        raise _cannot([report.Node(g.node.name, g.node.op, str(refusal))]) from None
    return improve(network.write(ports, results, inline=True).model, g.settings)


def _widens_an_input(node: Node, prepared: Prepared) -> bool:
    """An engine's op takes no uint8 image and no whole int64, but an ONNX model does."""
    return (
        node.op == "Cast"
        and node not in prepared.rules
        and node.inputs[0].dtype in (tf.uint8, tf.int8, tf.int64, tf.float64)
        and node.output.dtype in ENGINE_TYPES
    )


def _enter(g: Builder, tensor: Tensor, casts: list[Node]) -> Value:
    if not casts:
        tensor.require_fit()
    port = Value(tensor.dtype, tensor.shape)
    if tensor.dtype in ENGINE_TYPES:
        g.bind(tensor, g.Max(g.Min(port, INT32_MAX), INT32_MIN) if tensor.wide else port)
    for cast in casts:
        g.bind(cast.output, g.cast(port, held_as(cast.output.dtype)))
    return port


def _cannot(nodes: list[report.Node]) -> ConversionError:
    lines = [f"  {node.name} ({node.op}): {node.reason}" for node in nodes[:_MOST_NAMED]]
    if len(nodes) > _MOST_NAMED:
        lines.append(f"  and {len(nodes) - _MOST_NAMED} more")
    return ConversionError("\n".join(["These nodes cannot be written as ONNX:", *lines]))
