"""Runs an engine's nodes in TensorFlow, with the rounding that an FP16 engine may do.

An engine that showed its inner tensors would take a build, and would fuse and round otherwise.

A *layer* here is a node that has ONNX nodes of its own. The others are constants, or were fused
into the layers after them. A tensor is rounded on its way between layers unless both are float32.
As in TensorRT, a constant beyond float16's range takes the nearest value within it.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.flat import Array, FlatGraph, GraphDef
from tftrt_ops.compiler.analysis.functions import make_node, node_of
from tftrt_ops.model.graphs import following

_FLOAT, _HALF, _BOOL = (t.as_datatype_enum for t in (tf.float32, tf.float16, tf.bool))
_COMPARABLE = (_FLOAT, _HALF, _BOOL, tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)


@dataclasses.dataclass(frozen=True)
class _Link:
    """A float32 tensor on its way somewhere. It is rounded unless all of `layers` are float32."""

    tensor: str
    layers: frozenset[str]


class Emulation:
    """The graph's nodes must be in order. It runs only while it is `opened`."""

    def __init__(self, flat: FlatGraph, layers: Collection[str]) -> None:
        self._flat, self.layers = flat, frozenset(layers)
        library = functions.library_of(flat.graph)
        self._types = {
            f"{node.name}:{port}": dtype
            for node in flat.graph.node
            for port, dtype in enumerate(functions.output_types(node, library))
        }
        self.sources: dict[str, set[str]] = {}  # For each node, the nearest layers before it.
        for node in flat.graph.node:
            self.sources[node.name] = {layer for t in node.input for layer in self._makers(t)}
        self.last = {layer for tensor in flat.fetches for layer in self._makers(tensor)}
        self._graph = GraphDef(versions=flat.graph.versions, library=flat.graph.library)
        self._fresh = functions.Names(node.name for node in flat.graph.node).fresh
        self._switches: dict[_Link, str] = {}
        self._add_rounding()
        self._shown = collections.defaultdict[str, list[str]](list)
        for tensor in sorted({*flat.fetches, *(t for n in flat.graph.node for t in n.input)}):
            if node_of(tensor) in self.layers and self._types[tensor] in _COMPARABLE:
                self._shown[node_of(tensor)].append(tensor)

    @property
    def rounding(self) -> frozenset[str]:
        """The layers that read or write a float32 tensor."""
        return frozenset(layer for link in self._links() for layer in link.layers)

    def _makers(self, tensor: str) -> set[str]:
        name = node_of(tensor)
        return {name} if name in self.layers else self.sources[name]

    def _readers(self) -> dict[str, set[str]]:
        """For each node, the layers that do its work."""
        found = collections.defaultdict[str, set[str]](set)
        for node in reversed(self._flat.graph.node):
            if node.name in self.layers:
                found[node.name] = {node.name}
            for tensor in node.input:
                found[node_of(tensor)] |= found[node.name]
        return found

    def _add(self, op: str, *inputs: str, **types: int) -> str:
        self._graph.node.append(make_node(self._fresh(op), op, inputs, **types))
        return f"{self._graph.node[-1].name}:0"

    def _constant(self, value: float) -> str:
        tensor = self._add("Const", dtype=_FLOAT)
        self._graph.node[-1].attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, tf.float32))
        return tensor

    def _within_range(self, tensor: str) -> str:
        """Zeros and infinities stay as they are."""
        half = np.finfo(np.float16)
        ends = (self._constant(float(end)) for end in (half.smallest_subnormal, half.max))
        size = self._add("ClipByValue", self._add("Abs", tensor, T=_FLOAT), *ends, T=_FLOAT)
        nearest = self._add("Mul", size, self._add("Sign", tensor, T=_FLOAT), T=_FLOAT)
        finite = self._add("IsFinite", tensor, T=_FLOAT)
        return self._add("SelectV2", finite, nearest, tensor, T=_FLOAT)

    def _add_rounding(self) -> None:
        flat, readers, passed = self._flat, self._readers(), dict[_Link, str]()
        varying = following(flat.graph.node, [*flat.feeds, *flat.weights, *self.layers])

        def as_read(tensor: str, reader: str) -> str:
            maker = node_of(tensor)
            is_fused = maker not in self.layers and self.sources[maker]
            if self._types[tensor] != _FLOAT or is_fused:
                return tensor
            link = _Link(tensor, frozenset(readers[reader] | self._makers(tensor)))
            if link not in passed:
                value = tensor if maker in varying else self._within_range(tensor)
                half = self._add("Cast", value, SrcT=_FLOAT, DstT=_HALF)
                rounded = self._add("Cast", half, SrcT=_HALF, DstT=_FLOAT)
                switch = self._switches[link] = self._add("Placeholder", dtype=_BOOL)
                passed[link] = self._add("SelectV2", switch, tensor, rounded, T=_FLOAT)
            return passed[link]

        for node in flat.graph.node:
            inputs = [as_read(tensor, node.name) for tensor in node.input]
            self._graph.node.append(functions.copy_of(node, inputs))

    def _links(self) -> Iterator[_Link]:
        yield from self._switches
        for tensor in self._flat.fetches:
            if self._types[tensor] == _FLOAT:
                yield _Link(tensor, frozenset(self._makers(tensor)))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self._graph, name="")
            tensor, weights = graph.get_tensor_by_name, self._flat.weights
            values = {h: tf.compat.v1.placeholder(weight.dtype) for h, weight in weights.items()}
            writes = [
                tf.raw_ops.AssignVariableOp(resource=tensor(h), value=v) for h, v in values.items()
            ]
            tensors = {link.tensor for link in self._links()}
            self._peaks = {t: tf.reduce_max(tf.abs(tf.reshape(tensor(t), [-1]))) for t in tensors}
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        try:
            self._session.run(writes, {values[h]: weight.read() for h, weight in weights.items()})
            yield
        finally:
            self._session.close()

    def _run(self, fetches: Any, inputs: Sequence[Array], float32: Collection[str]) -> Any:
        feeds: dict[str, Any] = dict(zip(self._flat.feeds, inputs, strict=True))
        feeds.update({name: link.layers.issubset(float32) for link, name in self._switches.items()})
        return self._session.run(fetches, feeds)

    def beyond(self, magnitude: float, inputs: Sequence[Array]) -> set[str]:
        """The layers that read or write a larger value, when nothing is rounded."""
        peaks = self._run(self._peaks, inputs, self.layers)
        return {n for link in self._links() if peaks[link.tensor] > magnitude for n in link.layers}

    def outputs(
        self, layers: Collection[str], inputs: Sequence[Array], float32: Collection[str]
    ) -> Mapping[str, list[Array]]:
        """What these layers give, when only those in `float32` are exact."""
        found: dict[str, list[Array]] = self._run(
            {layer: self._shown[layer] for layer in layers}, inputs, float32
        )
        return found
