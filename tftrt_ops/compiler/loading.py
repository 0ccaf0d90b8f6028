"""Loads a model of this backend, with its engines ready before the first call."""

import functools
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler import shortcuts
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import Body, Library, node_of, with_port
from tftrt_ops.compiler.engines import build, engine_files, engine_op
from tftrt_ops.compiler.saved import placement, variables
from tftrt_ops.errors import FallbackWarning, LoadError
from tftrt_ops.model import graphs
from tftrt_ops.model.backend import Opened, Shortcut
from tftrt_ops.model.misfits import DEFERRED, REBUILT, unusable
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.native import host

_Engine = tuple[graphs.NodeDef, list[tf.Tensor]]


def engine_nodes(model: StoredModel) -> dict[str, graphs.NodeDef]:
    nodes = (node for node in graphs.all_nodes(model.graph) if node.op == engine_op.OP)
    return {engine_op.engine_name(node): node for node in nodes}


def _engines_in(body: Body, given: Sequence[Any], library: Library) -> Iterator[_Engine]:
    """`given` has each argument's value, if it is a variable's handle."""
    known = dict(zip(body.arguments, given, strict=True))
    nodes = {node.name: node for node in body.nodes}

    def handle(tensor: str) -> Any:
        while tensor not in known and nodes[node_of(tensor)].op == "Identity":
            tensor = with_port(nodes[node_of(tensor)].input[0])
        if tensor not in known and nodes[node_of(tensor)].op == variables.HANDLE:
            known[tensor] = variables.handle_of(nodes[node_of(tensor)])
        return known.get(tensor)

    for node in body.nodes:
        if node.op == engine_op.OP:
            handles = [handle(with_port(tensor)) for tensor in engine_op.variable_inputs(node)]
            if all(found is not None for found in handles):
                yield node, handles
        elif node.op in (*functions.CALLS, *functions.BRANCHES, *functions.LOOPS):
            inputs = functions.data_inputs(node)[node.op in functions.BRANCHES :]
            passed = [handle(with_port(tensor)) for tensor in inputs]
            for name in library.keys() & functions.functions_named_by(node):
                yield from _engines_in(functions.body_of(library[name], library), passed, library)


def engines_of(signature: Any) -> Iterator[_Engine]:
    """The engines that a loaded signature calls, each with its variables' handles."""
    graph, captured = signature.graph.as_graph_def(), signature.captured_inputs
    arguments = [tensor.name for tensor in signature.inputs]
    given = [None] * (len(arguments) - len(captured)) + list(captured)
    return _engines_in(Body(list(graph.node), arguments, []), given, functions.library_of(graph))


def _warn(name: str, prepared: build.Prepared, instead: str) -> None:
    outcome = {
        "built": REBUILT,
        "deferred": DEFERRED,
        "failed": f"It could not be built, so {instead} runs its ops: {prepared.error}",
    }[prepared.state]
    cause = unusable({name: prepared.reason}) if prepared.reason else f"{name} was not saved built."
    warnings.warn(f"{cause} {outcome}", FallbackWarning, stacklevel=5)


def _shortcuts(loaded: Any, keepers: Mapping[str, tf.Tensor]) -> dict[str, Shortcut]:
    found = {key: shortcuts.shortcut_for(each, keepers) for key, each in loaded.signatures.items()}
    return {key: shortcut for key, shortcut in found.items() if shortcut}


def open_model(
    model: StoredModel,
    rebuild: bool,
    fast_calls: bool | None,
    strict: bool,
    general_only: bool = False,
) -> Opened:
    loaded = model.load(options=placement.load_options(model.meta_graph))
    names = {name: name for name in engine_nodes(model)}
    if host.gpu_name() is None:
        return Opened(loaded, names, shortcuts=_shortcuts(loaded, {}))
    ready: dict[str, build.Prepared] = {}
    keepers: dict[str, tf.Tensor] = {}
    with build.builder_held():
        for signature in loaded.signatures.values():
            for node, handles in engines_of(signature):
                name, fallback = engine_op.engine_name(node), node.attr["fallback"].func.name
                if name not in ready:
                    path = engine_files.path_of(model.path, name)
                    records = node.attr["fast_calls"].b if fast_calls is None else fast_calls
                    ready[name] = build.prepare(
                        path, handles, rebuild, fast_calls, fallback, general_only, records
                    )
                    if ready[name].name == name:  # A call refuses the file of another engine.
                        keepers[fallback] = ready[name].keeper
    exact = {
        name or f"{general}_exact": each  # A damaged file has no name.
        for general, prepared in ready.items()
        for name, each in prepared.specialized.items()
        if not general_only
    }
    ready.update(exact)
    weakref.finalize(loaded, ready.clear).atexit = False  # They last as long as the model.

    unfit = {name: prepared.reason for name, prepared in ready.items() if prepared.reason}
    if unfit and not rebuild:
        raise LoadError(unusable(unfit))
    for name, prepared in ready.items():
        if strict and prepared.state == "failed":
            raise LoadError(f"The engine {name} could not be built: {prepared.error}.")
        if prepared.reason or prepared.state == "failed":
            _warn(name, prepared, "the general engine" if name in exact else "TensorFlow")
    names.update({name: name for name in exact})
    again = functools.partial(open_model, model, rebuild, fast_calls, strict, general_only=True)
    return Opened(loaded, names, unfit, _shortcuts(loaded, keepers), again if exact else None)
