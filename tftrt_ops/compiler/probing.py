"""Compares a loaded signature's engines with their fallbacks, on the inputs that each one gets.

This needs no answer to repeat, so it serves where the signature's outputs are random, or where
rounding reorders near ties.
"""

import contextlib
import functools
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tftrt_ops.compiler import guiding
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.functions import Body, FunctionDef, Library, node_of
from tftrt_ops.compiler.engines import engine_op
from tftrt_ops.model import compare
from tftrt_ops.model.graphs import NodeDef
from tftrt_ops.model.samples import Sample, specs_of


def _call_of_fallback(engine: NodeDef, name: str, guided: str) -> NodeDef:
    types, variables = engine.attr["argument_types"].list.type, engine_op.variable_inputs(engine)
    given = engine.input[1 : 1 + len(types)]  # With the int32 ones last.
    order = sorted(range(len(types)), key=lambda i: types[i] == tf.int32.as_datatype_enum)
    inputs = [tensor for _, tensor in sorted(zip(order, given, strict=True))]
    results = engine.attr["result_types"].list.type
    return functions.make_call(
        name,
        guided,
        [*inputs, *variables, *engine_op.output_tensors(engine)],
        [*types, *engine.attr["Tvariables"].list.type, *results],
        results,
    )


def _bounded(body: Body) -> set[str]:
    """The tensors of which only the start has a meaning."""
    nodes, found = {node.name: node for node in body.nodes}, set()
    pending = [node.input[0] for node in body.nodes if node.op == "TftrtTrim"]
    while pending:
        found.add(tensor := pending.pop())
        source = nodes.get(node_of(tensor))
        if source is not None and source.op in ("Identity", "Cast", "TftrtCast"):
            pending.append(source.input[0])
    return found


class _Probes:
    """Runs each engine's fallback beside it, and hands both answers to Python."""

    def __init__(self, library: Library) -> None:
        self._library, self._suffix = library, uuid.uuid4().hex
        self._graph = tf.Graph()  # It keeps the Python functions registered.
        self.errors: dict[str, float] = {}
        self.fallbacks: dict[str, FunctionDef] = {}  # The guided copies that the probes call.

    def _record(self, engine: str, *arrays: Array) -> None:
        errors = [error for _, error in map(compare.difference, arrays[::2], arrays[1::2])]
        self.errors[engine] = max([self.errors.get(engine, 0.0), *errors])

    def _probe(
        self, engine: NodeDef, names: functions.Names, bounded: Collection[str]
    ) -> tuple[NodeDef, NodeDef]:
        fallback = self._library[engine.attr["fallback"].func.name]
        guided = self.name_of(fallback.signature.name)
        self.fallbacks[guided] = guiding.guided(fallback, guided, self._library)
        call, tensors = _call_of_fallback(engine, names.fresh("fallback"), guided), []
        with self._graph.as_default():
            inputs = []
            for port, output in enumerate(engine_op.output_tensors(engine)):
                if output not in bounded:
                    tensors += [f"{call.name}:{port}", output]
                    inputs += [tf.compat.v1.placeholder(call.attr["Tout"].list.type[port])] * 2
            record = functools.partial(self._record, engine_op.engine_name(engine))
            op = tf.numpy_function(record, inputs, [])
        return call, functions.copy_of(op.node_def, tensors, names.fresh("compare"))

    def name_of(self, function: str) -> str:
        return f"{function}_{self._suffix}"

    def probed(self, function: FunctionDef, holders: Collection[str]) -> FunctionDef:
        """A copy, which calls the copies of the functions that hold engines."""
        body = functions.body_of(function, self._library)
        names = functions.Names([*(n.name for n in body.nodes), *map(node_of, body.arguments)])
        engines, bounded = [n for n in body.nodes if n.op == engine_op.OP], _bounded(body)
        probes = {engine.name: self._probe(engine, names, bounded) for engine in engines}
        for node in body.nodes:
            # What reads an engine waits for its probe, which no pruning can then remove.
            read = sorted(probes.keys() & map(node_of, node.input))
            node.input.extend(f"^{probes[engine][1].name}" for engine in read)
            for attr in node.attr.values():
                for callee in (f for f in (attr.func, *attr.list.func) if f.name in holders):
                    callee.name = self.name_of(callee.name)
            if node.op in (*functions.BRANCHES, *functions.LOOPS):
                node.attr["_lower_using_switch_merge"].b = True  # Python runs on the CPU.
        body.nodes += (node for probe in probes.values() for node in probe)
        name = self.name_of(function.signature.name)
        return functions.with_paths(function, name, body, self._library)


def _holders(library: Library) -> set[str]:
    own = {name for name, f in library.items() if any(n.op == engine_op.OP for n in f.node_def)}
    return {name for name in library if own & functions.reachable([name], library)}


def engine_errors(signature: Any, samples: Sequence[Sample]) -> Mapping[str, float]:
    """The largest error of each engine that the samples reach."""
    specs = specs_of(signature)
    by_position = tf.function(
        lambda *x: signature(**dict(zip(specs, x, strict=True))), autograph=False
    )
    caller = by_position.get_concrete_function(
        *(tf.TensorSpec(s.shape, s.dtype) for s in specs.values())
    )
    root, library = caller.function_def.signature, functions.library_of(caller.graph.as_graph_def())
    library[root.name] = caller.function_def
    probes, holders = _Probes(library), _holders(library) | {root.name}
    with contextlib.ExitStack() as added:
        copies = [probes.probed(library[name], holders) for name in holders]
        for function in (*probes.fallbacks.values(), *copies):
            context.context().add_function_def(function)
            added.callback(context.remove_function, function.signature.name)
        for sample in samples:
            inputs = [*(sample[name] for name in specs), *caller.captured_inputs]
            name = probes.name_of(root.name)
            context.context().call_function(name.encode(), inputs, len(root.output_arg))
    return probes.errors
