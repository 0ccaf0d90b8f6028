"""For passes that put the package's plugins into a model that is already lowered."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import tensorflow as tf
from onnx import NodeProto, helper

from tftrt_ops.compiler.analysis import defined, kernels
from tftrt_ops.compiler.emitting.network import FLOAT32_MARK, PLUGIN_DOMAIN, PLUGIN_OP, Plugin
from tftrt_ops.compiler.emitting.rewriter import Rewriter, attribute, volume
from tftrt_ops.model.settings import Settings


def are_wanted(settings: Settings) -> bool:
    return settings.precision == "FP16" and settings.rewrite_stock_ops


def slope_of(activation: NodeProto) -> float:
    """Of a Relu or a LeakyRelu, for negative values."""
    return 0 if activation.op_type == "Relu" else attribute(activation, "alpha", 0.01)


class PluginRewriter(Rewriter):
    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model)
        self._given, self._made = model, dict[str, Plugin]()

    def plugin(self, origin: str, op: str, inputs: Sequence[str], attrs: Mapping[str, Any]) -> str:
        """Adds a plugin with one output, and with one type for all its ports."""
        node = defined.make_node(op, T=tf.as_dtype(self.dtype(inputs[0])), **attrs)
        shapes = [
            tuple(n if isinstance(n, int) else -1 for n in self.shape(x) or ()) for x in inputs
        ]
        # Any tensor of a fixed size may be an initializer, which the parser would refuse.
        inputs = [self.add("Identity", x) if volume(self.shape(x) or ()) else x for x in inputs]
        name = self._fresh(op)
        made = helper.make_node(PLUGIN_OP, inputs, [name], f"{origin}:{name}", domain=PLUGIN_DOMAIN)
        data, version = defined.describe(node, shapes).data, str(defined.schema(op)["version"])
        settings = {"data": data, "name": op, "namespace": "", "version": version}
        made.attribute.extend(itertools.starmap(helper.make_attribute, settings.items()))
        self._write(made)
        self._made[made.name] = Plugin(origin, op, lambda *arrays: kernels.run(node, arrays), True)
        return name

    def fuse(
        self, replace: Callable[[NodeProto], Sequence[str] | None], known: dict[str, Plugin]
    ) -> onnx.ModelProto:
        """Sweeps the nodes that may round, and adds the plugins that remain to `known`."""
        fused = self.sweep(
            lambda n: None if FLOAT32_MARK in n.name else replace(n), see_changes=False
        )
        plugins = {n.name: self._made[n.name] for n in fused.graph.node if n.name in self._made}
        if not plugins:
            return self._given
        if all(opset.domain != PLUGIN_DOMAIN for opset in fused.opset_import):
            fused.opset_import.add(domain=PLUGIN_DOMAIN, version=1)
        known.update(plugins)
        return fused
