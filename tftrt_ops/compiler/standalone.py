"""One engine's nodes as a graph of their own."""

from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.flat import FlatGraph, GraphDef
from tftrt_ops.compiler.regions import Site
from tftrt_ops.compiler.saved import assets


def graph_of(site: Site, shapes: Sequence[Sequence[int] | None]) -> FlatGraph:
    """Its feeds have these shapes. They, its fetches and its weights are in the group's order."""
    group, outer = site.group, site.region.plan.flat
    graph, names = GraphDef(versions=outer.graph.versions), {}
    fresh = functions.Names(node.name for node in group.nodes).fresh
    for edge, shape in zip(group.inputs, shapes, strict=True):
        feed = graph.node.add(name=fresh(edge.name), op="Placeholder")
        feed.attr["dtype"].type = edge.dtype.as_datatype_enum
        feed.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        names[edge.tensor] = f"{feed.name}:0"
    for variable in group.variables:
        weight, name = outer.weights[variable], fresh("variable")
        shape = tf.TensorShape(weight.shape)
        graph.node.append(assets.handle_node(name, weight.dtype.as_datatype_enum, shape))
        names[variable] = f"{name}:0"
    for node in group.nodes:
        inputs = map(functions.with_port, functions.data_inputs(node))
        graph.node.append(functions.copy_of(node, (names.get(each, each) for each in inputs)))
        graph.node[-1].ClearField("device")
        graph.node[-1].attr.pop("_class", None)
    library = functions.library_of(outer.graph)
    graph.library.function.extend(
        library[f] for f in sorted(functions.used_by(graph.node, library))
    )
    return FlatGraph(
        graph,
        [names[edge.tensor] for edge in group.inputs],
        [edge.tensor for edge in group.outputs],
        {names[variable]: outer.weights[variable] for variable in group.variables},
    )
