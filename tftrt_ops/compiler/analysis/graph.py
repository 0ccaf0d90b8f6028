"""A TensorFlow graph as objects, with room for what the compiler learns of each tensor."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.dims import Dim, Shape
from tftrt_ops.compiler.analysis.flat import Array, FlatGraph, GraphDef, NodeDef
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import report
from tftrt_ops.model.graphs import in_order

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MAX_RANK = 8
FLOATS = (tf.float32, tf.float16)
INTEGERS = (tf.int32, tf.int64)
NUMBERS = (*FLOATS, *INTEGERS)
ENGINE_TYPES = (*NUMBERS, tf.bool)
CUDNN_LAYERS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")


@dataclasses.dataclass(eq=False, repr=False)
class Tensor:
    node: Node
    index: int
    dtype: tf.DType
    dims: Shape | None = None  # None if not even the rank is known.
    constant: Constant | None = None  # If it depends on constants and weights alone.
    value: Array | None = None  # If it is also small.
    sizes: Array | None = None  # Its elements as `Dim`s, if it depends on shapes alone.
    # fixed_point.py says how floats are held there.
    bounds: tuple[int, int] | None = None  # Of its elements, if they are integers.
    variable: Constant | None = None  # If it is the handle of a weight.
    assumed: bool = False  # Whether all this rests on a rank that only the samples showed.
    likely: Shape | None = None  # Its shape, unless a branch or a loop broadcast an axis of 1.
    stacked: Tensor | None = None  # If it is a TensorList: its items, as one tensor.
    blank: bool = False  # For those items: none is written yet, so `dims` has only their number.
    readers: list[Node] = dataclasses.field(default_factory=list)
    fetched: bool = False

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype.name} {self.dims}>"

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.index}"

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise Refusal(
                f"the rank of {self.name} is unknown; give samples, or set it with tf.ensure_shape"
            )
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def held(self) -> Tensor:
        """What an engine holds for it."""
        return self.stacked or self

    @property
    def used(self) -> bool:
        return self.fetched or bool(self.readers)

    def within(self, low: int, high: int) -> bool:
        """Whether every element provably lies in [low, high]."""
        return self.bounds is not None and low <= self.bounds[0] and self.bounds[1] <= high

    @property
    def wide(self) -> bool:
        """Whether it is an int64 that an engine's int32 may hold only saturated."""
        return self.dtype == tf.int64 and not self.within(INT32_MIN, INT32_MAX)

    def require_fit(self) -> None:
        """Refuses a tensor that no engine can hold."""
        if self.stacked:
            return self.stacked.require_fit()
        if self.dtype not in ENGINE_TYPES:
            raise Refusal(
                f"{self.name} is {self.dtype.name}, and an engine holds float32, float16, int32, "
                "int64 and bool; cast it to one of those"
            )
        if self.rank > MAX_RANK:
            raise Refusal(
                f"{self.name} has rank {self.rank}, and TensorRT's limit is {MAX_RANK}; "
                "merge some of its axes"
            )
        if any(isinstance(size, int) and size > INT32_MAX for size in self.shape):
            raise Refusal(f"{self.name} has an axis that int32 indices cannot cover; split it")


@dataclasses.dataclass(frozen=True)
class Counter:
    """A state of a loop that moves by a constant."""

    first: Dim
    step: int


@dataclasses.dataclass(frozen=True)
class Inside:
    """The functions of a branch, a loop or a call. A loop's states are named by their positions."""

    graphs: Sequence[Graph]  # The branches, or a loop's condition and its body.
    dropped: Sequence[report.Node]  # Their assertions.
    fixed: Collection[int] = ()  # The states that no step changes.
    trips: Dim | None = None  # If shapes give the number of steps. The next two need that.
    counters: Mapping[int, Counter] = dataclasses.field(default_factory=dict)
    scans: Mapping[int, int] = dataclasses.field(default_factory=dict)  # See `trips.scans`.
    ends: bool = True  # Whether it takes a bounded number of steps for any values.

    def nodes(self) -> Iterator[Node]:
        """At any depth."""
        for node in (node for graph in self.graphs for node in graph.nodes):
            yield node
            yield from node.inside.nodes() if node.inside else ()


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    definition: NodeDef  # Its op and attributes. The fields below replace its name and inputs.
    name: str
    signature: Any  # The OpDef.
    inputs: list[Tensor] = dataclasses.field(default_factory=list)
    controls: list[Node] = dataclasses.field(default_factory=list)
    outputs: list[Tensor] = dataclasses.field(default_factory=list)
    refusal: str = ""  # Why it must stay in TensorFlow.
    absorbed: bool = False  # Its readers' rules work out its results, so it needs no rule.
    argument: Tensor | None = None  # If it is looked up in a table: the positions that it is for.
    in_region: bool = False  # Of TensorFlow 1's control flow, where a tensor may be dead.
    stands_for: tuple[str, str] | None = None  # The name and op of the node that it came from.
    inside: Inside | None = None
    functions: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Its graph's.

    def __repr__(self) -> str:
        return f"<{self.name} {self.op}>"

    @property
    def op(self) -> str:
        return str(self.definition.op)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @functools.cached_property
    def attr_protos(self) -> dict[str, Any]:
        """Each attribute that the op declares, defaults included."""
        given = dict(self.definition.attr)
        return {attr.name: given.get(attr.name, attr.default_value) for attr in self.signature.attr}

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        """The same as Python values: str, int, float, bool, DType, TensorShape, and lists."""
        return {name: _decode(attr) for name, attr in self.attr_protos.items()}

    @property
    def sources(self) -> list[Node]:
        return [tensor.node for tensor in self.inputs] + self.controls

    @property
    def known(self) -> bool:
        """Whether its outputs follow from constants, weights and shapes, and so need no rule."""
        return bool(self.outputs) and all(
            t.constant or t.variable or t.sizes is not None for t in self.outputs
        )

    @property
    def reads_weight(self) -> bool:
        readers = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
        return self.op in readers and self.inputs[0].variable is not None

    @property
    def stateful(self) -> bool:
        if self.inside:
            return any(node.stateful for graph in self.inside.graphs for node in graph.nodes)
        if self.op in CUDNN_LAYERS:  # Their only state is that of their dropout.
            return bool(self.attrs["dropout"])
        is_weight = self.reads_weight or any(tensor.variable for tensor in self.outputs)
        return bool(self.signature.is_stateful) and not is_weight

    def become(self, op: str, inputs: Sequence[Tensor], **attrs: Any) -> None:
        """Changes the op. The name and the output tensors stay."""
        protos = {name: tf.compat.v1.AttrValue(**fields) for name, fields in attrs.items()}
        self.definition = NodeDef(op=op, device=self.definition.device, attr=protos)
        self.signature = op_def_registry.get(op)
        self.inputs, self.inside = list(inputs), None
        for cached in ("attrs", "attr_protos"):
            self.__dict__.pop(cached, None)

    def forward(self, tensors: Sequence[Tensor]) -> None:
        """Makes the node hand on `tensors` as its outputs."""
        types = [tensor.dtype.base_dtype.as_datatype_enum for tensor in tensors]
        if len(tensors) == 1:
            self.become("Identity", tensors, T={"type": types[0]})
        elif tensors:
            self.become("IdentityN", tensors, T={"list": {"type": types}})
        else:
            self.become("NoOp", [])

    def to_proto(self) -> NodeDef:
        proto = NodeDef()
        proto.CopyFrom(self.definition)
        proto.name = self.name
        proto.input[:] = [tensor.name.removesuffix(":0") for tensor in self.inputs]
        proto.input.extend(f"^{node.name}" for node in self.controls)
        proto.attr.pop("_class", None)  # It names nodes that may now be elsewhere.
        return proto


_DECODERS: Mapping[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="surrogateescape"),
    "type": tf.as_dtype,
    "shape": tf.TensorShape,
    "func": lambda function: function.name,
}


def _decode(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind == "list":
        return [
            _DECODERS.get(field.name, lambda item: item)(item)
            for field, items in attr.list.ListFields()
            for item in items
        ]
    return _DECODERS.get(kind, lambda item: item)(getattr(attr, kind)) if kind else None


def _output_types(node: Node) -> list[tf.DType]:
    types = []
    for output in node.signature.output_arg:
        if output.type_list_attr:
            found = node.attrs[output.type_list_attr]
        else:
            dtype = node.attrs[output.type_attr] if output.type_attr else tf.as_dtype(output.type)
            found = [dtype] * (node.attrs[output.number_attr] if output.number_attr else 1)
        types += [dtype._as_ref if output.is_ref else dtype for dtype in found]
    return types


def frame_of(node: Node) -> str:
    """The TensorFlow 1 loop that an Exit leaves."""
    while node.op not in ("Enter", "RefEnter"):
        node = next(t.node for t in node.inputs if not t.node.op.endswith("NextIteration"))
    return str(node.attrs["frame_name"])


class Graph:
    def __init__(self, flat: FlatGraph, outer: Graph | None = None) -> None:
        """`outer` is for the body of a function. It has the library."""
        self.flat, self.outer = flat, outer
        self.functions: Mapping[str, Any] = (
            outer.functions if outer else {f.signature.name: f for f in flat.graph.library.function}
        )
        self.keeps_assertions: bool = outer.keeps_assertions if outer else False
        self.by_name: dict[str, Node] = {}
        self.add(flat.graph.node)
        self.feeds = [self.tensor(name) for name in flat.feeds]
        self.weights = {self.tensor(name): name for name in flat.weights}
        self.fetches = [self.tensor(name) for name in flat.fetches if name[0] != "^"]
        self.targets = [self.by_name[name[1:]] for name in flat.fetches if name[0] == "^"]
        self.nodes: list[Node] = []  # In order, and only those that are needed.
        self._entries: dict[str, list[Node]] = {}
        self.sort()

    def tensor(self, name: str) -> Tensor:
        node, _, index = name.partition(":")
        return self.by_name[node].outputs[int(index or 0)]

    def add(
        self, protos: Iterable[NodeDef], scope: str = "", given: Mapping[str, Tensor] | None = None
    ) -> Callable[[str], Any]:
        """Adds nodes, but for the Placeholders that `given` replaces.

        Returns a function from their own names for tensors and "^nodes" to the new objects.
        """
        given = given or {}
        added: dict[str, Node] = {}
        for proto in protos:
            if proto.name not in given:
                node = Node(proto, self._fresh(scope + proto.name), self.signature(proto))
                node.functions = self.functions
                node.outputs = [Tensor(node, i, t) for i, t in enumerate(_output_types(node))]
                self.by_name[node.name] = added[proto.name] = node

        def find(reference: str) -> Any:
            name, _, index = reference.lstrip("^").partition(":")
            if reference[0] == "^":
                return given[name].node if name in given else added[name]
            return given[name] if name in given else added[name].outputs[int(index or 0)]

        for node in added.values():
            node.inputs = [find(name) for name in node.definition.input if name[0] != "^"]
            node.controls = [find(name) for name in node.definition.input if name[0] == "^"]
        return find

    def _fresh(self, name: str) -> str:
        while name in self.by_name:
            name += "_"
        return name

    def signature(self, proto: NodeDef) -> Any:
        if proto.op in self.functions:
            return self.functions[proto.op].signature
        signature = op_def_registry.get(proto.op)
        if signature is None:
            raise ConversionError(
                f"{proto.name} is a {proto.op}, which this TensorFlow does not have. "
                "Import or load the library that defines that op, and convert again."
            )
        return signature

    def splice(
        self,
        node: Node,
        body: GraphDef,
        arguments: Mapping[str, Tensor],
        results: Sequence[str],
    ) -> None:
        """Puts `body` in the place of `node`, which stays only to hand on the results."""
        find = self.add(body.node, f"{node.name}/", arguments)
        for proto in body.node:
            if proto.name not in arguments:
                added = find(f"^{proto.name}")
                added.controls += node.controls
                added.stands_for = node.stands_for
        node.forward([find(name) for name in results if name[0] != "^"])
        node.controls = node.controls + [find(name) for name in results if name[0] == "^"]

    def expand(
        self, node: Node, sources: Sequence[Tensor], trace: Callable[..., Sequence[tf.Tensor]]
    ) -> None:
        """Replaces `node` by the TensorFlow ops that `trace` makes of `sources`."""
        with tf.Graph().as_default() as scratch:
            inputs = [stand_in(tensor) for tensor in sources]
            results = [tensor.name for tensor in trace(*inputs)]
        arguments = {new.op.name: old for new, old in zip(inputs, sources, strict=True)}
        node.stands_for = node.stands_for or (node.name, node.op)
        self.splice(node, scratch.as_graph_def(add_shapes=True), arguments, results)

    def predecessors(self, node: Node) -> list[Node]:
        """Its sources, but a TensorFlow 1 loop has no back edge, and ends after all its entries."""
        if node.op in ("Merge", "RefMerge"):
            return [source for source in node.sources if not source.op.endswith("NextIteration")]
        if node.op in ("Exit", "RefExit"):
            return node.sources + self._entries[frame_of(node)]
        return node.sources

    def sort(self) -> None:
        """Brings `nodes` and each tensor's readers up to date."""
        roots = [tensor.node for tensor in (*self.feeds, *self.fetches)] + self.targets
        self.nodes = in_order(roots, lambda node: node.sources)
        self._entries = {}
        for node in self.nodes:
            if node.op in ("Enter", "RefEnter"):
                self._entries.setdefault(node.attrs["frame_name"], []).append(node)
            for tensor in node.outputs:
                tensor.readers = []
        if self._entries:
            self.nodes = in_order(self.nodes, self.predecessors)
        for node in self.nodes:
            for tensor in node.inputs:
                tensor.readers.append(node)
        for tensor in self.fetches:
            tensor.fetched = True


def static_shape(tensor: Tensor) -> tf.TensorShape:
    if tensor.dims is None:
        return tf.TensorShape(None)
    return tf.TensorShape([size if isinstance(size, int) else None for size in tensor.dims])


def stand_in(tensor: Tensor) -> tf.Tensor:
    """A tensor of the default `tf.Graph` of which TensorFlow knows as much as it can."""
    if tensor.value is not None:
        return tf.constant(tensor.value, tensor.dtype)
    return tf.compat.v1.placeholder(tensor.dtype.base_dtype, static_shape(tensor))
