"""Puts signatures' graphs, now with engines, into a copy of their SavedModel."""

import copy
import dataclasses
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import (
    Body,
    FunctionDef,
    is_control,
    make_node,
    node_of,
    port_of,
)
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.compiler.saved import assets, copies, frozen, placement, read
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.compiler.saved.wrappers import Entry
from tftrt_ops.model import graphs
from tftrt_ops.model.stored import StoredModel


@dataclasses.dataclass(frozen=True)
class Rewritten:
    """What replaces the graph of some identical signatures."""

    signatures: Sequence[SignatureGraph]
    body: Body  # Its arguments are the paths of the engines' files.
    engines: list[str]  # In the order of those.
    functions: list[FunctionDef]  # Those that the body adds.


def attach(meta_graph: Any, body: Body, origins: Mapping[str, str]) -> Callable[[str], str]:
    """Copies nodes into the meta graph's own graph, but for those that stand for its tensors.
    Returns what gives each tensor's or control input's name there."""
    scopes = functions.Names(node.name.partition("/")[0] for node in meta_graph.graph_def.node)
    scope = scopes.fresh("converted")

    def rename(edge: str) -> str:
        name = node_of(edge)
        if is_control(edge):
            return f"^{node_of(origins.get(name, f'{scope}/{name}'))}"
        if name not in origins:
            return f"{scope}/{edge}"
        return f"{node_of(origins[name])}:{port_of(origins[name]) + port_of(edge)}"

    meta_graph.graph_def.node.extend(
        functions.copy_of(node, map(rename, node.input), f"{scope}/{node.name}")
        for node in body.nodes
        if node.name not in origins
    )
    return rename


class _Writer:
    def __init__(self, meta_graph: Any) -> None:
        self._meta_graph, self._objects = meta_graph, meta_graph.object_graph_def
        self._library = functions.library_of(meta_graph.graph_def)
        self._function_names = functions.Names(self._library)
        self._paths: dict[str, str] = {}  # For each engine, the tensor with its file's path,
        self._tracked: dict[str, int] = {}  # and its file's object.
        self._mirrors: dict[str, str] = {}
        self._replaced: dict[str, str] = {}

    def write(self, changes: Sequence[Rewritten]) -> None:
        changes = [
            dataclasses.replace(c, body=frozen.as_constants(c.body, c.signatures[0].constants))
            for c in changes
        ]
        bodies = [(each, change.body) for change in changes for each in change.signatures]
        placement.keep_on_host(self._meta_graph, bodies)
        for change in changes:
            self._add_functions(change.functions)
            for engine in change.engines:
                self._add_file(engine)
            for signature in change.signatures:
                if signature.call is None:
                    self._redirect_tensors(signature, change)
                else:
                    self._redirect_call(signature, change)
        # Last, as one signature may wrap another, whose own function comes first.
        for change in changes:
            for entry in (e for signature in change.signatures for e in signature.entries[1:]):
                self._replace(entry, change)
        functions.remove_unused(self._meta_graph, self._replaced)
        constants = [
            signature.constants[node.name]
            for signature, body in bodies
            for node in body.nodes
            if node.name in signature.constants
        ]
        frozen.add_variables(self._meta_graph, constants)
        self._list_ops()

    def _add_functions(self, added: Sequence[FunctionDef]) -> None:
        self._meta_graph.graph_def.library.function.extend(added)
        self._library.update({function.signature.name: function for function in added})

    def _add_file(self, engine: str) -> None:
        filename = engine_files.name_of(engine)
        self._paths[engine] = assets.add_file(self._meta_graph, f"{engine}_file", filename)
        if self._meta_graph.HasField("object_graph_def"):
            self._tracked[engine] = assets.track_file(self._meta_graph, engine, filename)

    def _list_ops(self) -> None:
        listed = self._meta_graph.meta_info_def.stripped_op_list.op
        used = {node.op for node in graphs.all_nodes(self._meta_graph.graph_def)}
        new = used - {op.name for op in listed} - self._library.keys()
        listed.extend(op_def_registry.get(op) for op in sorted(new) if listed)

    # TensorFlow 2: a signature is a saved function, and a call of it.

    def _redirect_call(self, signature: SignatureGraph, change: Rewritten) -> None:
        call = next(n for n in self._meta_graph.graph_def.node if n.name == signature.call)
        paths = [self._paths[engine] for engine in change.engines]
        call.op, call.attr["f"].func.name = (
            "StatefulPartitionedCall",
            self._replace(signature.entries[0], change),
        )
        call.input[:] = [*functions.data_inputs(call), *paths, *functions.control_inputs(call)]
        call.attr["Tin"].list.type.extend([tf.string.as_datatype_enum] * len(paths))
        call.attr.pop("_XlaMustCompile", None)

    def _replace(self, entry: Entry, change: Rewritten) -> str:
        """The saved function gets a new FunctionDef. Other functions still call the old one, as
        they may give it other variables, or need its gradient."""
        if entry.function not in self._replaced:
            body = dataclasses.replace(
                change.body,
                arguments=entry.arguments + change.body.arguments,
                results=[change.body.results[index] for index in entry.results],
            )
            old, name = self._library[entry.function], self._function_names.fresh(entry.function)
            function = functions.with_paths(old, name, body, self._library)
            self._add_functions([function])
            self._replaced[entry.function] = function.signature.name
            if entry.function in self._objects.concrete_functions:
                self._rebind(entry.function, function.signature.name, change.engines)
        return self._replaced[entry.function]

    def _rebind(self, old: str, new: str, engines: Sequence[str]) -> None:
        saved = self._objects.concrete_functions
        saved[new].CopyFrom(saved[old])
        saved[new].bound_inputs.extend(self._tracked[engine] for engine in engines)
        del saved[old]
        aliases = self._meta_graph.meta_info_def.function_aliases
        if old in aliases:
            aliases[new] = aliases.pop(old)
        for node in self._objects.nodes:
            if old in (names := node.function.concrete_functions):
                names[:] = [new if name == old else name for name in names]
                owner = node.function
            elif node.bare_concrete_function.concrete_function_name == old:
                owner = node.bare_concrete_function
                owner.concrete_function_name = new
            else:
                continue
            if owner.function_spec.jit_compile:  # XLA cannot compile an engine.
                owner.function_spec.ClearField("jit_compile")

    # TensorFlow 1: a signature names tensors. The old ones stay, as others may feed or fetch them.

    def _mirror(self, reference: str) -> str:
        """A resource variable that shares a reference variable's value, for engines to read."""
        if reference not in self._mirrors:
            source = next(
                n for n in self._meta_graph.graph_def.node if n.name == node_of(reference)
            )
            name = f"{source.name}/handle_{secrets.token_hex(4)}"
            shape = tf.TensorShape(source.attr["shape"].shape)
            handle = assets.handle_node(name, source.attr["dtype"].type, shape)
            assets.add_variable(self._meta_graph, handle, reference)
            self._mirrors[reference] = f"{name}:0"
        return self._mirrors[reference]

    def _redirect_tensors(self, signature: SignatureGraph, change: Rewritten) -> None:
        body, origins = change.body, dict(signature.origins)
        for argument, engine in zip(body.arguments, change.engines, strict=True):
            origins[node_of(argument)] = self._paths[engine]
        for node in (node for node in body.nodes if node.name in signature.mirrors):
            origins[node.name] = self._mirror(signature.mirrors[node.name])
        graph = self._meta_graph.graph_def
        rename = attach(self._meta_graph, body, origins)

        effects = [rename(effect) for effect in body.effects]
        nodes = {node.name: node for node in body.nodes}
        names = functions.Names([*nodes, *origins])
        outputs = self._meta_graph.signature_def[signature.key].outputs
        for name, holder, field in (
            p for key in sorted(outputs) for p in read.parts_of(key, outputs[key])
        ):
            end = rename(names.fresh("signature_output"))
            if name in signature.outputs:
                result = body.results[signature.outputs[name]]
                dtype = functions.output_types(nodes[node_of(result)], self._library)[
                    port_of(result)
                ]
                graph.node.append(make_node(end, "Identity", [rename(result), *effects], T=dtype))
            else:
                graph.node.append(make_node(end, "NoOp", effects))
            setattr(holder, field, f"{end}:0" if ":" in getattr(holder, field) else end)


def write_model(model: StoredModel, changes: Sequence[Rewritten], folder: Path) -> None:
    """Writes all but the engines' files."""
    proto = copy.deepcopy(model.proto)
    _Writer(copies.same_graph(model, proto)).write(changes)
    copies.write_copy(model.path, proto, folder)
