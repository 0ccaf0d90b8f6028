"""Reads signatures as flat graphs, from a SavedModel's protos and its checkpoint."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import functions, inlining
from tftrt_ops.compiler.analysis.flat import FlatGraph, Weight
from tftrt_ops.compiler.analysis.functions import Body, make_node, node_of, port_of, with_port
from tftrt_ops.compiler.saved import assets, frozen, seeds, variables, wrappers
from tftrt_ops.compiler.saved.frozen import Frozen
from tftrt_ops.compiler.saved.wrappers import Entry
from tftrt_ops.model.graphs import GraphDef, NodeDef
from tftrt_ops.model.stored import StoredModel

_PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")


@dataclasses.dataclass(frozen=True)
class SignatureGraph:
    """A signature's flat graph, and how that joins the meta graph."""

    key: str
    flat: FlatGraph
    inputs: dict[str, str]  # The feed for each.
    outputs: dict[str, int]  # Which of the fetches each is.
    origins: dict[str, str]  # For each node that stands for a tensor of the meta graph, that one.
    mirrors: dict[str, str]  # For each handle that stands for a reference variable, that one.
    call: str | None  # In a TensorFlow 2 model, the node that calls the first entry.
    entries: list[Entry]
    constants: dict[str, Frozen]  # For each handle that stands for a large constant, that one.

    @functools.cached_property
    def digest(self) -> str:
        """Equal for signatures that compute the same from the same inputs and variables."""
        fed = {node_of(tensor) for tensor in self.flat.feeds}
        shared = sorted(item for item in self.origins.items() if item[0] not in fed)
        ends = repr((sorted(self.inputs.items()), self.flat.fetches, shared)).encode()
        graph = self.flat.graph.SerializeToString(deterministic=True)
        return hashlib.sha256(graph + ends).hexdigest()


@dataclasses.dataclass(frozen=True)
class _Cut:
    """A signature, cut out of the meta graph."""

    body: Body
    feeds: dict[str, str]
    outputs: dict[str, int]
    origins: dict[str, str]
    call: str | None = None
    entries: list[Entry] = dataclasses.field(default_factory=list)

    @property
    def fed(self) -> list[NodeDef]:
        return self.body.nodes[: len(set(self.feeds.values()))]

    def without_seeds(self, but: Collection[str]) -> "_Cut":
        body = _with_feeds(seeds.leave_alone(self.body, but), self.fed)
        return dataclasses.replace(self, body=body)


def parts_of(name: str, info: Any) -> Iterator[tuple[str, Any, str]]:
    """The tensors of a signature's input or output: for each, the name that Python gives it, and
    the message and the field that hold the tensor's name."""
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{name}_{part}", info.coo_sparse, f"{part}_tensor_name"
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield f"{name}_component_{index}", component, "name"
    else:
        yield name, info, "name"


def _tensors(infos: Mapping[str, Any]) -> dict[str, str]:
    parts = (part for name in sorted(infos) for part in parts_of(name, infos[name]))
    return {name: getattr(holder, field) for name, holder, field in parts}


def _as_node_name(text: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_./-]", ".", text) or "input"


def _with_feeds(body: Body, fed: list[NodeDef]) -> Body:
    """Inputs come first, and stay even if nothing reads them."""
    names = {node.name for node in fed}
    others = [node for node in body.nodes if node.name not in names]
    return dataclasses.replace(body, nodes=[*fed, *others])


def flat_graph(
    body: Body, fed: list[NodeDef], weights: Mapping[str, Weight], within: GraphDef
) -> FlatGraph:
    """Of an inlined body from the graph `within`. Reading a weight is no effect to wait for."""
    idle = {
        node.name
        for node in body.nodes
        if node.op == "NoOp" or (node.op in variables.READERS and node.input[0] in weights)
    }
    body = _with_feeds(inlining.stop_waiting_for(body, idle), fed)
    graph, library = (
        GraphDef(node=body.nodes, versions=within.versions),
        functions.library_of(within),
    )
    graph.library.function.extend(
        library[f] for f in sorted(functions.used_by(body.nodes, library))
    )
    present = {f"{node.name}:0" for node in body.nodes}
    read = {handle: weight for handle, weight in weights.items() if handle in present}
    return FlatGraph(graph, [f"{node.name}:0" for node in fed], body.results + body.effects, read)


class Reader:
    def __init__(self, model: StoredModel) -> None:
        self._model, self._meta_graph = model, model.meta_graph
        self._library = functions.library_of(model.graph)
        self._nodes = {node.name: node for node in model.graph.node}
        cuts = {
            key: self._cut(signature)
            for key, signature in self._meta_graph.signature_def.items()
            if not key.startswith("__saved_model_")
        }
        drawn = seeds.drawn_from((cut.body for cut in cuts.values()), self._library)
        self._cuts = {key: cut.without_seeds(but=drawn) for key, cut in cuts.items()}
        self._constant = self._constant_variables()
        self.keys = sorted(self._cuts)

    def _inlined(self, effects: list[str]) -> Body:
        body = Body(list(self._nodes.values()), [], [], [f"^{node_of(name)}" for name in effects])
        return inlining.inline_calls(body, self._library)

    def _constant_variables(self) -> dict[str, variables.Stored]:
        """Those that always hold what the checkpoint has. The init op runs after restoring."""
        restore = self._meta_graph.saver_def.restore_op_name
        if node_of(restore) not in self._nodes:
            return {}
        init = assets.init_op(self._meta_graph)
        bodies = [cut.body for cut in self._cuts.values()] + [self._inlined([init] if init else [])]
        written = {name for body in bodies for name in variables.written_by(body, self._library)}
        restored = variables.restored_by(self._inlined([restore]).nodes, self._model.literal_path)
        return {
            name: stored
            for name, stored in restored.items()
            if name in self._nodes
            and variables.identity_of(self._nodes[name]) not in written
            and (stored.dtype.is_numeric or stored.dtype.is_bool)
            and "shape" in self._nodes[name].attr
            and tf.TensorShape(self._nodes[name].attr["shape"].shape).is_fully_defined()
        }

    def _placeholder(self, name: str, tensor: str, declared: Any = None) -> NodeDef:
        """A node that stands for a tensor of the meta graph."""
        source, port = self._nodes[node_of(tensor)], port_of(tensor)
        shapes = [] if declared is None else [declared.tensor_shape]
        if source.op in _PLACEHOLDERS and "shape" in source.attr:
            shapes.append(source.attr["shape"].shape)
        elif "_output_shapes" in source.attr:
            shapes += source.attr["_output_shapes"].list.shape[port : port + 1]
        dtype = tf.as_dtype(functions.output_types(source, self._library)[port]).base_dtype
        node = make_node(name, "Placeholder", dtype=dtype.as_datatype_enum)
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(shapes[-1] if shapes else None).as_proto())
        return node

    def _cut(self, signature: Any) -> _Cut:
        inputs = {name: with_port(tensor) for name, tensor in _tensors(signature.inputs).items()}
        outputs = _tensors(signature.outputs)
        makers = {node_of(tensor) for tensor in outputs.values()}
        if self._meta_graph.HasField("object_graph_def") and len(makers) == 1:
            call = self._nodes[makers.pop()]
            if call.op in functions.CALLS:
                return self._cut_call(call, inputs, outputs)
        return self._cut_graph(signature, inputs, outputs)

    def _python_names(self, function: str, inputs: Mapping[str, str], call: NodeDef) -> list[str]:
        """The names of a function's inputs, which Python may spell unlike the SignatureDef."""
        names = {tensor: name for name, tensor in inputs.items()}
        declared = [names[tensor] for tensor in map(with_port, call.input) if tensor in names]
        saved = self._meta_graph.object_graph_def.concrete_functions.get(function)
        given = saved.canonicalized_input_signature.tuple_value.values if saved else []
        keywords = sorted(given[1].dict_value.fields) if len(given) == 2 else []
        return keywords if len(keywords) == len(declared) else declared

    def _cut_call(
        self, call: NodeDef, inputs: Mapping[str, str], outputs: Mapping[str, str]
    ) -> _Cut:
        """A TensorFlow 2 signature is one call, on its inputs and then on what it captures."""
        function = call.attr["f"].func.name
        given = [with_port(tensor) for tensor in functions.data_inputs(call)]
        keywords = self._python_names(function, inputs, call)
        names, nodes = functions.Names(["StatefulPartitionedCall"]), {}
        for keyword, tensor in zip(keywords, given, strict=False):
            nodes[tensor] = self._placeholder(names.fresh(_as_node_name(keyword)), tensor)
        for tensor in (tensor for tensor in given if tensor not in nodes):
            source = self._nodes[node_of(tensor)]
            name = names.fresh(source.name)
            kept = source.op in ("Const", variables.HANDLE)
            nodes[tensor] = (
                functions.copy_of(source, [], name) if kept else self._placeholder(name, tensor)
            )

        arguments = [f"{nodes[tensor].name}:0" for tensor in given]
        root = functions.copy_of(call, arguments, "StatefulPartitionedCall")
        ports = list(range(len(call.attr["Tout"].list.type)))
        results = [f"{root.name}:{port}" for port in ports]
        body = Body([*nodes.values(), root], arguments, results, [f"^{root.name}"])
        entry = Entry(function, arguments, ports)
        fed = [nodes[tensor] for tensor in given[: len(keywords)]]
        shapes = {f"{node.name}:0": tf.TensorShape(node.attr["shape"].shape) for node in fed}
        objects = self._meta_graph.object_graph_def
        return _Cut(
            _with_feeds(inlining.inline_calls(body, self._library), fed),
            dict(zip(keywords, arguments, strict=False)),
            {name: port_of(tensor) for name, tensor in outputs.items()},
            {node.name: tensor for tensor, node in nodes.items()},
            call.name,
            [entry, *wrappers.wrapped_by(entry, shapes, objects, self._library)],
        )

    def _cut_graph(
        self, signature: Any, inputs: Mapping[str, str], outputs: Mapping[str, str]
    ) -> _Cut:
        """A TensorFlow 1 signature is the part of the graph between any tensors."""
        names, fed = functions.Names(self._nodes), {}
        for name, tensor in inputs.items():
            source = self._nodes[node_of(tensor)]
            wanted = (
                source.name if source.op in _PLACEHOLDERS else names.fresh(f"{source.name}/fed")
            )
            declared = signature.inputs.get(name)
            fed[tensor] = self._placeholder(wanted, tensor, declared)

        def rename(edge: str) -> str:
            return f"{fed[with_port(edge)].name}:0" if with_port(edge) in fed else with_port(edge)

        nodes = {
            name: functions.copy_of(node, map(rename, node.input)) if node.input else node
            for name, node in self._nodes.items()
        }
        nodes.update({node.name: node for node in fed.values()})
        tensors = {
            name: rename(tensor)
            for name, tensor in outputs.items()
            if functions.output_types(self._nodes[node_of(tensor)], self._library)
        }
        effects = [f"^{tensor}" for name, tensor in outputs.items() if name not in tensors]
        body = Body(list(nodes.values()), [], list(tensors.values()), effects)
        inlined = inlining.inline_calls(body, self._library)
        origins = {
            node.name: f"{node.name}:0"
            for node in inlined.nodes
            if node.name in self._nodes and not self._nodes[node.name].input
        }
        return _Cut(
            _with_feeds(inlined, list(fed.values())),
            {name: rename(tensor) for name, tensor in inputs.items()},
            {name: index for index, name in enumerate(tensors)},
            {**origins, **{node.name: tensor for tensor, node in fed.items()}},
        )

    def signature(self, key: str) -> SignatureGraph:
        cut = self._cuts[key]
        names = functions.Names([*(node.name for node in cut.body.nodes), *cut.origins])
        nodes, weights, mirrors, constants = [], {}, {}, {}
        large = frozen.candidates(cut.body.nodes)
        for node in cut.body.nodes:
            origin = node_of(cut.origins.get(node.name, ""))
            if node.op != "Placeholder" and (stored := self._constant.get(origin)):
                dtype, shape = (
                    stored.dtype.as_datatype_enum,
                    tf.TensorShape(node.attr["shape"].shape),
                )
                handle = node.name
                if node.op in variables.REFERENCES:
                    handle = names.fresh(f"{node.name}/handle")
                    mirrors[handle] = f"{origin}:0"
                    nodes.append(assets.handle_node(handle, dtype, shape))
                    node = make_node(node.name, "ReadVariableOp", [f"{handle}:0"], dtype=dtype)
                weights[f"{handle}:0"] = Weight(stored.dtype, tuple(shape), stored.read)
            elif node.name in large:
                handle = names.fresh(f"{node.name}/handle")
                constants[handle] = constant = Frozen(node, cut.origins.get(node.name))
                weights[f"{handle}:0"] = constant.weight
                nodes.append(constant.handle(handle))
                dtype = node.attr["dtype"].type
                node = make_node(node.name, "ReadVariableOp", [f"{handle}:0"], dtype=dtype)
            nodes.append(node)

        body = dataclasses.replace(cut.body, nodes=nodes)
        flat = flat_graph(body, cut.fed, weights, self._model.graph)
        return SignatureGraph(
            key,
            flat,
            cut.feeds,
            cut.outputs,
            cut.origins,
            mirrors,
            cut.call,
            cut.entries,
            constants,
        )
