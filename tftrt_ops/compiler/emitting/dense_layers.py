"""Makes plugins of the dense layers of a small graph network or recurrent network.

Between plugins, TensorRT runs a dense layer as a convolution with copies around it. That takes it
seconds to tune, and longer to set up for each new shape than a narrow layer takes to run.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from tftrt_ops.compiler.analysis import seen
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.emitting import late_plugins
from tftrt_ops.compiler.emitting.network import PLUGIN_OP, Plugin, origin_of
from tftrt_ops.compiler.emitting.rewriter import Rewriter, attribute, volume
from tftrt_ops.model.settings import Settings

OP = "TftrtDense"
_BETWEEN = (b"TftrtPairSum", b"TftrtRecurrent")
# Of one layer, on the largest sample. Past these, TensorRT's kernels make up for their set-up.
_MOST_WEIGHTS, _MOST_PRODUCTS = 1 << 17, 1 << 30


@dataclasses.dataclass(frozen=True)
class _Layer:
    parts: tuple[str, ...]  # One or two tensors, side by side.
    kernel: str
    bias: str | None = None
    slope: float | None = None


def fuse(
    known: dict[str, Plugin], axes: Mapping[Dim, str], model: onnx.ModelProto, settings: Settings
) -> onnx.ModelProto:
    """Adds the new plugins to `known`. A network with any heavier layer is left to TensorRT."""
    nodes = model.graph.node
    if not late_plugins.are_wanted(settings) or not any(
        node.op_type == PLUGIN_OP and attribute(node, "name") in _BETWEEN for node in nodes
    ):
        return model
    graph = late_plugins.PluginRewriter(model)
    longest = {name: seen.estimate(size, 1) for size, name in axes.items()}
    layers = (node for node in nodes if node.op_type in ("Conv", "ConvTranspose", "MatMul"))
    if not all(_is_light(graph, node, longest) for node in layers):
        return model
    return graph.fuse(_Fuser(graph).replace, known)


def _is_light(graph: Rewriter, node: NodeProto, longest: Mapping[Any, int]) -> bool:
    x, kernel = (graph.shape(name) or () for name in node.input[:2])
    weights = (volume(kernel) or 0) if x and len(kernel) == 2 else 0
    rows = math.prod(n if isinstance(n, int) else longest.get(n, 1) for n in x[:-1])
    return weights <= _MOST_WEIGHTS and 0 < rows * weights <= _MOST_PRODUCTS


class _Fuser:
    """Each step gets a plugin that does all the steps so far. Those that nothing reads go."""

    def __init__(self, graph: late_plugins.PluginRewriter) -> None:
        self.graph = graph
        self._layers: dict[str, _Layer] = {}
        self._finders = {
            "Add": self._biased,
            "LeakyRelu": self._activated,
            "MatMul": self._start,
            "Relu": self._activated,
        }

    def replace(self, node: NodeProto) -> list[str] | None:
        find = self._finders.get(node.op_type)
        if not find or not (layer := find(node)):
            return None
        self._layers[node.output[0]] = layer
        graph, parts = self.graph, layer.parts
        bias = layer.bias or graph.constant(np.zeros(self._width(layer)), graph.dtype(parts[0]))
        attrs = {"joined": len(parts) == 2, "slope": 1 if layer.slope is None else layer.slope}
        inputs = [parts[0], parts[-1], layer.kernel, bias]
        return [graph.plugin(origin_of(node.name), OP, inputs, attrs)]

    def _width(self, layer: _Layer) -> int:
        return volume((self.graph.shape(layer.kernel) or ())[1:]) or 0

    def _start(self, node: NodeProto) -> _Layer | None:
        graph, (x, kernel) = self.graph, node.input
        if graph.dtype(x) not in ("float16", "float32"):
            return None
        rank, join = len(graph.shape(x) or ()), graph.producer(x, "Concat")
        parts = tuple(join.input) if join and attribute(join, "axis") in (-1, rank - 1) else ()
        return _Layer(parts if len(parts) == 2 and all(map(graph.shape, parts)) else (x,), kernel)

    def _unfinished(self, name: str) -> _Layer | None:
        """The layer that gives a tensor, if it has no activation and no other reader."""
        layer = self._layers.get(self.graph.source(name))
        return layer if layer and layer.slope is None and self.graph.is_read_once(name) else None

    def _biased(self, node: NodeProto) -> _Layer | None:
        for name, bias in self.graph.operands(node.output[0], "Add"):
            layer = self._unfinished(name)
            if layer and not layer.bias and self.graph.shape(bias) == (self._width(layer),):
                return dataclasses.replace(layer, bias=bias)
        return None

    def _activated(self, node: NodeProto) -> _Layer | None:
        layer = self._unfinished(node.input[0])
        return layer and dataclasses.replace(layer, slope=late_plugins.slope_of(node))
