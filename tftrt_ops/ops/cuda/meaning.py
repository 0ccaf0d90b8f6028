"""A node's function of TensorFlow ops, which is its CPU kernel and gives its gradient."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context, wrap_function
from tensorflow.python.saved_model import function_deserialization

from tftrt_ops.ops.cuda import plan

Function = Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]]


def _with_callees(name: str, find: Callable[[str], Any]) -> Iterator[Any]:
    definition = find(name)
    yield definition
    for attr in (attr for node in definition.node_def for attr in node.attr.values()):
        for callee in (attr.func, *attr.list.func):
            yield from _with_callees(callee.name, find) if callee.name else ()


def load(name: str, find: Callable[[str], Any]) -> Function:
    """A differentiable copy of a function, whose FunctionDefs `find` gives by name."""
    used = {function.signature.name: function for function in _with_callees(name, find)}
    library = function_pb2.FunctionDefLibrary(function=used.values())
    with tf.init_scope():
        graph = function_deserialization.load_function_def_library(library)[name].graph
        graph.structured_outputs = list(graph.outputs)  # A FunctionDef has no structure.
        function = wrap_function.WrappedFunction(graph, variable_holder=None)
    return lambda inputs: tf.nest.flatten(function._call_flat(list(inputs), []))


@functools.lru_cache(maxsize=256)
def _in_this_process(name: str) -> Function:
    return load(name, context.context().get_function_def)


@tf.RegisterGradient(plan.OP)
def _gradient(op: Any, *upstream: tf.Tensor | None) -> Any:
    """It comes from the node alone, so a loaded model has it too."""
    function = _in_this_process(tf.compat.as_str(op.get_attr("meaning").name))
    inputs = [tf.identity(x) for x in op.inputs]  # One tensor may be several of them.
    with tf.GradientTape() as tape:
        tape.watch([x for x in inputs if x.dtype.is_floating])
        results = function(inputs)
    pairs = zip(results, upstream, strict=True)
    used = [(y, dy) for y, dy in pairs if y.dtype.is_floating and dy is not None]
    if not used:
        return [None] * len(inputs)
    return tape.gradient([y for y, _ in used], inputs, [dy for _, dy in used])
