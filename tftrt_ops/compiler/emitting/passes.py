"""The steps before and after the rules, in the order that they run."""

from collections.abc import Callable

import onnx

from tftrt_ops.compiler.analysis.graph import Graph
from tftrt_ops.compiler.emitting import layouts, patterns
from tftrt_ops.model.settings import Settings

# On the simplified graph. A pass calls `graph.expand`, and leaves nodes with a `refusal` alone.
# It is told whether the graph is for export, where nothing can stay in TensorFlow.
# It says whether it changed the graph, and then runs again on the new facts.
GRAPH_PASSES: list[Callable[[Graph, Settings, bool], bool]] = []
# The same, but these come first, and also run for an export without plugins.
STANDARD_PASSES: list[Callable[[Graph, Settings, bool], bool]] = []
# After those. Each sets `absorbed` on nodes, and is told whether the graph is for export.
ABSORBERS: list[Callable[[Graph, bool], None]] = []

# On each group's model. A pass keeps the names of inputs, outputs, plugins and named weights.
OnnxPass = Callable[[onnx.ModelProto, Settings], onnx.ModelProto]
ONNX_PASSES: list[OnnxPass] = [
    patterns.fuse,
    layouts.push_transposes,
]
