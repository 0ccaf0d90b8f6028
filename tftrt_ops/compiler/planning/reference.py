"""Runs a group's ONNX model on a CPU under ONNX Runtime, and its plugins as TensorFlow ops."""

import importlib.util
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from tftrt_ops.compiler.analysis.flat import Array, Weight
from tftrt_ops.compiler.emitting.builder import held_as
from tftrt_ops.compiler.emitting.network import OPSET, narrowed
from tftrt_ops.compiler.emitting.rewriter import reads
from tftrt_ops.compiler.engines.recipe import NO_COUNT, count_name
from tftrt_ops.compiler.planning.plan import Edge, Group


def available() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def session(model: onnx.ModelProto) -> Any:
    """It runs the nodes as they are written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


class FallsBack(Exception):
    def __init__(self) -> None:
        super().__init__("the data of this call gives a size that it was not built for")


def _trimmed(edge: Edge, found: Mapping[str, Array]) -> Array:
    if edge.check != NO_COUNT and found[count_name(edge.check)] < 0:
        raise FallsBack
    array = found[edge.name]
    shape = [*array.shape]
    for axis, number in enumerate(edge.counts):
        if number != NO_COUNT:
            shape[axis] = int(found[count_name(number)])
        if not 0 <= shape[axis] <= array.shape[axis]:
            raise FallsBack
    return array.ravel()[: math.prod(shape)].reshape(shape)


class Reference:
    """Takes and gives what the engine's op does: arrays for the group's inputs and outputs."""

    def __init__(self, group: Group, weights: Mapping[str, Weight]) -> None:
        self._group = group
        graph = group.model.graph
        self._fixed = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
        for ref in group.weights:
            viewed = weights[group.variables[ref.variable]].read().reshape(ref.view)
            self._fixed[ref.name] = viewed.transpose(ref.permutation).reshape(ref.shape)
        runs = itertools.groupby(graph.node, lambda node: node.name in group.plugins and node.name)
        self._steps = [list(nodes) for _, nodes in runs]
        self._last_read = {
            name: i for i, nodes in enumerate(self._steps) for node in nodes for name in reads(node)
        }
        self._last_read.update({output.name: len(self._steps) for output in graph.output})
        self._sessions: dict[int, Any] = {}

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        group, found = self._group, dict(self._fixed)
        for edge, array in zip(group.inputs, inputs, strict=True):
            found[edge.name] = narrowed(np.asarray(array), held_as(edge.dtype))
        for i, nodes in enumerate(self._steps):
            if plugin := group.plugins.get(nodes[0].name):
                results = map(np.asarray, plugin.reference(*(found[n] for n in nodes[0].input)))
                held = [narrowed(array, held_as(tf.as_dtype(array.dtype))) for array in results]
                found.update(zip(nodes[0].output, held, strict=True))
            else:
                found.update(self._run(i, found))
        return [_trimmed(edge, found).astype(edge.dtype.as_numpy_dtype) for edge in group.outputs]

    def _run(self, step: int, found: Mapping[str, Array]) -> dict[str, Array]:
        nodes = self._steps[step]
        feeds = {name: found[name] for node in nodes for name in reads(node) if name in found}
        names = [n for node in nodes for n in node.output if self._last_read.get(n, 0) > step]
        if step not in self._sessions:
            types = map(onnx.helper.np_dtype_to_tensor_dtype, (a.dtype for a in feeds.values()))
            graph = onnx.helper.make_graph(
                nodes,
                "step",
                list(map(onnx.helper.make_tensor_value_info, feeds, types, itertools.repeat(None))),
                [onnx.ValueInfoProto(name=name) for name in names],
            )
            opsets = [onnx.helper.make_opsetid("", OPSET)]
            model = onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets)
            self._sessions[step] = session(model)
        return dict(zip(names, self._sessions[step].run(names, feeds), strict=True))
