"""Gives a meta graph files and variables that every loader sets up.

A session feeds an asset's path only to the init op, so that op keeps the path in a variable.
Python makes assets only from the object graph, so a TensorFlow 2 model lists the file there too.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import variable_pb2
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow.python.saved_model import nested_structure_coder

from tftrt_ops.compiler.analysis.functions import FunctionDef, make_node, node_of
from tftrt_ops.model.graphs import NodeDef

HOST = "/device:CPU:0"

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"
_STRING = tf.string.as_datatype_enum


def init_op(meta_graph: Any) -> str | None:
    """The node that loaders run after restoring the variables."""
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return node_of(meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name)
    found = (name for key in _INIT_COLLECTIONS for name in _listed(meta_graph, key).node_list.value)
    return next(map(node_of, found), None)


def _listed(meta_graph: Any, key: str) -> Any:
    return meta_graph.collection_def.get(key, meta_graph_pb2.CollectionDef())


def _initializers(meta_graph: Any) -> list[str]:
    """The init op, or for a model without one what Python runs in its place."""
    if found := init_op(meta_graph):
        return [found]
    local = map(
        variable_pb2.VariableDef.FromString, _listed(meta_graph, "local_variables").bytes_list.value
    )
    tables = _listed(meta_graph, "table_initializer").node_list.value
    return [node_of(name) for name in (*tables, *(v.initializer_name for v in local))]


def add_init_op(meta_graph: Any, name: str, *more: NodeDef) -> None:
    """A new init op runs these nodes and the old one, which other nodes may depend on."""
    waits = [f"^{other}" for other in (*_initializers(meta_graph), *(node.name for node in more))]
    meta_graph.graph_def.node.extend([*more, make_node(name, "NoOp", waits)])
    keys = [key for key in _INIT_COLLECTIONS if key in meta_graph.collection_def]
    if _INIT_SIGNATURE in meta_graph.signature_def:
        meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name = name
    elif not keys:
        keys = [_INIT_COLLECTIONS[0]]
    for key in keys:
        meta_graph.collection_def[key].node_list.value[:] = [name]


def handle_node(name: str, dtype: int, shape: tf.TensorShape, device: str = "") -> NodeDef:
    node = make_node(name, "VarHandleOp", dtype=dtype)
    node.device, node.attr["shared_name"].s = device, name.encode()
    node.attr["shape"].shape.CopyFrom(shape.as_proto())
    return node


def add_variable(meta_graph: Any, handle: NodeDef, value: str) -> None:
    """Adds a variable that gets the tensor `value` at each load, and is in no checkpoint."""
    meta_graph.graph_def.node.append(handle)
    inputs, dtype = [handle.name, value], handle.attr["dtype"].type
    assign = make_node(f"{handle.name}/Assign", "AssignVariableOp", inputs, dtype=dtype)
    add_init_op(meta_graph, f"{handle.name}/init", assign)


def add_file(meta_graph: Any, name: str, filename: str) -> str:
    """Makes a file in the assets folder an asset. Returns the tensor that holds its path."""
    fed = make_node(f"{name}/asset", "Const", dtype=_STRING)
    fed.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(filename))
    handle = handle_node(f"{name}/path", _STRING, tf.TensorShape([]), HOST)
    read = make_node(f"{name}/path/read", "ReadVariableOp", [handle.name], dtype=_STRING)
    meta_graph.graph_def.node.append(fed)
    add_variable(meta_graph, handle, fed.name)
    meta_graph.graph_def.node.append(read)

    asset = meta_graph_pb2.AssetFileDef(filename=filename)
    asset.tensor_info.name = f"{fed.name}:0"
    if not meta_graph.asset_file_def and _ASSET_COLLECTION in meta_graph.collection_def:
        meta_graph.collection_def[_ASSET_COLLECTION].any_list.value.add().Pack(asset)
    else:
        meta_graph.asset_file_def.append(asset)
    return f"{read.name}:0"


def track_file(meta_graph: Any, name: str, filename: str) -> int:
    """Makes an asset a child of the root object. Returns its number, for functions to capture."""
    objects = meta_graph.object_graph_def.nodes
    filenames = [asset.filename for asset in meta_graph.asset_file_def]
    objects.add().asset.asset_file_def_index = filenames.index(filename)
    objects[0].children.add(node_id=len(objects) - 1, local_name=f"_{name}")
    return len(objects) - 1


def track_resource(
    meta_graph: Any,
    name: str,
    create: FunctionDef,
    initialize: FunctionDef,
    captures: Sequence[int],
    destroy: FunctionDef,
) -> None:
    """Gives the root object a resource, which Python initializes at each load and frees at the
    end. `captures` are the objects that `initialize` takes."""
    objects = meta_graph.object_graph_def
    objects.nodes[0].children.add(node_id=len(objects.nodes), local_name=f"_{name}")
    resource = objects.nodes.add()
    resource.resource.SetInParent()
    for role, function, bound, result in (
        ("_create_resource", create, (), tf.TensorSpec([], tf.resource)),
        ("_initialize", initialize, captures, None),
        ("_destroy_resource", destroy, (), None),
    ):
        resource.children.add(node_id=len(objects.nodes), local_name=role)
        objects.nodes.add().bare_concrete_function.concrete_function_name = function.signature.name
        saved = objects.concrete_functions[function.signature.name]
        saved.bound_inputs.extend(bound)
        saved.canonicalized_input_signature.CopyFrom(
            nested_structure_coder.encode_structure(((), {}))
        )
        saved.output_signature.CopyFrom(nested_structure_coder.encode_structure(result))
