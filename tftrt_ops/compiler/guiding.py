"""Runs an engine's TensorFlow ops so that they make the engine's choices: see `choices.py`."""

from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler import splice
from tftrt_ops.compiler.analysis import choices, functions
from tftrt_ops.compiler.analysis.flat import Array, FlatGraph, GraphDef
from tftrt_ops.compiler.analysis.functions import FunctionDef, Library, node_of
from tftrt_ops.compiler.planning.plan import Group


def guided(fallback: FunctionDef, name: str, library: Library) -> FunctionDef:
    """The fallback, with the engine's outputs as further arguments.

    A node that chooses by floats which are among the outputs reads the engine's. The results are
    still the fallback's own, so those floats can be compared too.
    """
    body, signature = functions.body_of(fallback, library), fallback.signature
    nodes = {node.name: node for node in body.nodes}
    names, guides = functions.Names([*nodes, *map(node_of, body.arguments)]), {}
    for result, port in zip(body.results, signature.output_arg, strict=True):
        body.arguments.append(f"{names.fresh('guide')}:0")
        if tf.as_dtype(port.type).is_floating:
            guides[nodes[node_of(result)].input[0]] = body.arguments[-1]
    for node in filter(choices.chooses, body.nodes):
        node.input[:] = [guides.get(edge, edge) for edge in node.input]
    given, returned = (
        [a.type for a in args] for args in (signature.input_arg, signature.output_arg)
    )
    return functions.make_function(name, body, given + returned, returned, library)


def answers(
    group: Group, flat: FlatGraph, inputs: Sequence[Array], outputs: Sequence[Array]
) -> list[Array]:
    """What the group's ops give for these inputs, guided by the outputs of its lowered form."""
    library, holder = functions.library_of(flat.graph), GraphDef(library=flat.graph.library)
    function = guided(splice.fallback_of("unguided", group, library), "guided", library)
    holder.library.function.append(function)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(holder)
        handles = []
        for weight in (flat.weights[name] for name in group.variables):
            value = tf.compat.v1.placeholder(weight.dtype, weight.shape)
            variable = tf.Variable(value)
            session.run(variable.initializer, {value: weight.read()})
            handles.append(variable.handle)
        fed = [tf.compat.v1.placeholder(edge.dtype) for edge in (*group.inputs, *group.outputs)]
        results = tf.raw_ops.StatefulPartitionedCall(
            args=[*fed[: len(inputs)], *handles, *fed[len(inputs) :]],
            Tout=[edge.dtype for edge in group.outputs],
            f=tf.compat.v1.NameAttrList(name=function.signature.name),
        )
        return list(session.run(results, dict(zip(fed, [*inputs, *outputs], strict=True))))
