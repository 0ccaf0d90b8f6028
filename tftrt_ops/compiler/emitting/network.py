"""The ONNX nodes that rules make, and the model that they are written into."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.dims import Dim, Shape
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import INT32_MAX, INT32_MIN, Node
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.model.graphs import in_order

OPSET = 17
PLUGIN_OP = "TRT_PluginV2"
PLUGIN_DOMAIN = "trt.plugins"
ELEMENTWISE = "elementwise"  # The doc_string of a plugin that answers alike in any layout.
FLOAT32_MARK = "[float32]"  # In the name of a node that the builder keeps out of float16.

next_serial = itertools.count().__next__


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A tensor in ONNX. It is int64 only where ONNX asks for that, as for a shape."""

    dtype: tf.DType
    dims: Shape | None = None  # Known for all that stand for a TensorFlow tensor, and some others.
    op: Op | None = None
    constant: Constant | None = None

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise Refusal("the shape of one of its parts is unknown")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclasses.dataclass(frozen=True)
class Plugin:
    node: str  # The TensorFlow node, and its op.
    op: str
    reference: Callable[..., Sequence[Array]]  # The plugin's outputs from its inputs, on a CPU.
    replayable: bool
    note: str = ""  # What the report says of it.


@dataclasses.dataclass(eq=False, repr=False)
class Op:
    type: str
    inputs: Sequence[Value | None]
    attrs: Mapping[str, Any]
    origin: Node
    outputs: list[Value] = dataclasses.field(default_factory=list)
    plugin: Plugin | None = None
    doc: str = ""  # The node's `doc_string`, by which a rule tells the ONNX passes something.
    float32: bool = False  # Whether it must not round to float16 at any precision.
    serial: int = dataclasses.field(default_factory=next_serial)

    @property
    def reads(self) -> list[Value]:
        """Its inputs, and what its subgraphs take from around them."""
        inner = [attr for attr in self.attrs.values() if isinstance(attr, Subgraph)]
        return [*filter(None, self.inputs), *(value for each in inner for value in each.captured)]


@dataclasses.dataclass(eq=False)
class Subgraph:
    """An attribute of Loop or If. Its ops are those that were made since the serial `start`."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    start: int

    @functools.cached_property
    def ops(self) -> list[Op]:
        return _needed(self.outputs, self.start)

    @functools.cached_property
    def captured(self) -> list[Value]:
        own = {*self.inputs, *(value for op in self.ops for value in op.outputs)}
        return [value for op in self.ops for value in op.reads if value not in own]


def _needed(outputs: Iterable[Value], start: int = 0) -> list[Op]:
    def makers(values: Iterable[Value]) -> list[Op]:
        return [value.op for value in values if value.op and value.op.serial >= start]

    return in_order(makers(outputs), lambda op: makers(op.reads))


@dataclasses.dataclass(frozen=True)
class Written:
    model: onnx.ModelProto
    weights: Mapping[str, Constant]  # By name. The model lists them after its inputs.
    plugins: Mapping[str, Plugin]  # By the name of a node.
    axes: Mapping[Dim, str]  # The model's names for free sizes.


def origin_of(name: str) -> str:
    """The TensorFlow node that the ONNX node of this name came from."""
    return name.removesuffix(FLOAT32_MARK).partition(":")[0]


def onnx_type(dtype: tf.DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype.as_numpy_dtype)))


def narrowed(array: Array, dtype: tf.DType) -> Array:
    if array.dtype == np.int64 and dtype == tf.int32:
        array = np.clip(array, INT32_MIN, INT32_MAX)
    return np.asarray(array, dtype.as_numpy_dtype)


def write(inputs: Mapping[str, Value], outputs: Mapping[str, Value], inline: bool) -> Written:
    """Only the names of nodes come from TensorFlow's, and only what the outputs need is kept."""
    names = {value: name for name, value in (*inputs.items(), *outputs.items())}
    fresh = (name for i in itertools.count() if (name := f"t{i}") not in (*inputs, *outputs))
    axes: dict[Dim, str] = {}

    def describe(value: Value) -> onnx.ValueInfoProto:
        sizes = [
            size if isinstance(size, int) else axes.setdefault(size, f"n{len(axes)}")
            for size in value.dims or ()
        ]
        shape = None if value.dims is None else sizes
        return onnx.helper.make_tensor_value_info(names[value], onnx_type(value.dtype), shape)

    model = onnx.ModelProto(ir_version=8, producer_name="tftrt_ops")
    model.opset_import.add(version=OPSET)
    main, weights, plugins, serials = model.graph, {}, {}, itertools.count()

    def declare(graph: onnx.GraphProto, value: Value) -> None:
        """Subgraphs find their constants in the main graph."""
        names[value] = next(fresh)
        if (constant := value.constant) is None:
            graph.value_info.append(describe(value))
        elif inline or constant.small or not constant.variable or not value.dtype.is_floating:
            array = narrowed(constant.read(), value.dtype)
            main.initializer.append(onnx.numpy_helper.from_array(array, names[value]))
        else:
            main.input.append(describe(value))
            weights[names[value]] = constant

    def attribute(name: str, attr: Any) -> onnx.AttributeProto:
        if isinstance(attr, Subgraph):
            names.update((value, next(fresh)) for value in (*attr.inputs, *attr.outputs))
            attr = fill(onnx.GraphProto(name=name), attr)
        return onnx.helper.make_attribute(name, attr)

    def fill(graph: onnx.GraphProto, content: Subgraph) -> onnx.GraphProto:
        graph.input.extend(map(describe, content.inputs))
        graph.output.extend(map(describe, content.outputs))
        for op in content.ops:
            for value in (*op.inputs, *op.outputs):
                if value and value not in names:
                    declare(graph, value)
            name = f"{op.origin.name}:{op.type}{next(serials)}{FLOAT32_MARK * op.float32}"
            node = graph.node.add(op_type=op.type, name=name)
            node.input.extend(names[value] if value else "" for value in op.inputs)
            node.output.extend(names[value] for value in op.outputs)
            node.attribute.extend(itertools.starmap(attribute, op.attrs.items()))
            if op.doc:
                node.doc_string = op.doc
            if op.plugin:
                node.domain, plugins[node.name] = PLUGIN_DOMAIN, op.plugin
        return graph

    main.name = "graph"
    fill(main, Subgraph([*inputs.values()], [*outputs.values()], 0))
    if plugins:
        model.opset_import.add(domain=PLUGIN_DOMAIN, version=1)
    return Written(model, weights, plugins, axes)
