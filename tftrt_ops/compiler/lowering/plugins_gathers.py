"""A way around a fault in TensorRT 8.6.0, which under dynamic shapes can fail to build a matrix
product that a gather follows. It cannot fuse a gather that is a plugin."""

import dataclasses
from collections.abc import Collection

import tensorflow as tf

from tftrt_ops.compiler.analysis import defined
from tftrt_ops.compiler.analysis.flat import FlatGraph, GraphDef, NodeDef
from tftrt_ops.compiler.analysis.graph import FLOATS, Node
from tftrt_ops.compiler.analysis.shapes import gather_axes
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Rule
from tftrt_ops.compiler.lowering.plugins import add_plugin
from tftrt_ops.model.graphs import needed

_MARK = "_tftrt_as_plugin"


def with_plugin_gathers(flat: FlatGraph, names: Collection[str]) -> FlatGraph | None:
    """A graph in which the float gathers among these nodes are lowered to plugins, unless they read
    constant tables. None if there are no more such gathers.

    A reduction over segments may have copies of the gathers before it, so those count too.
    """
    reductions = [n.name for n in flat.graph.node if n.name in names and "Segment" in n.op]
    names = {*names, *(node.name for node in needed(flat.graph.node, reductions))}

    def suits(proto: NodeDef) -> bool:
        if proto.op != "GatherV2" or proto.name not in names or _MARK in proto.attr:
            return False
        return tf.as_dtype(proto.attr["Tparams"].type) in FLOATS

    if not any(map(suits, flat.graph.node)):
        return None
    graph = GraphDef()
    graph.CopyFrom(flat.graph)
    for proto in filter(suits, graph.node):
        proto.attr[_MARK].b = True
    return dataclasses.replace(flat, graph=graph)


def gather(g: Builder, node: Node) -> list[Value]:
    table, at, _ = node.inputs
    axis = gather_axes(node)[2]
    plugin = defined.make_node("TftrtGather", T=table.dtype, Tindices=tf.int32, axis=axis)
    return add_plugin(g, plugin, [table, at])


_RULE = Rule((), gather, (), saturates=True)


def _find(node: Node) -> list[Rule]:
    chosen = _MARK in node.definition.attr and not node.attrs["batch_dims"]
    return [_RULE] if chosen and not node.inputs[0].constant else []


registry.FINDERS.append(_find)
