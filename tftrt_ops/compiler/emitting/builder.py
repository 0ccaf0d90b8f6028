"""What a rule makes its ONNX nodes with."""

import contextlib
import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np
import onnx
import tensorflow as tf

from tftrt_ops.compiler.analysis import dims, fixed_point, kernels
from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.dims import Atom, Dim, Shape, Size
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import MAX_RANK, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.slicing import sizes_of
from tftrt_ops.compiler.emitting.counts import Counts, NeedsExact
from tftrt_ops.compiler.emitting.network import (
    ELEMENTWISE,
    OPSET,
    PLUGIN_OP,
    Op,
    Plugin,
    Value,
    narrowed,
    onnx_type,
)
from tftrt_ops.model.settings import Settings

Data: TypeAlias = Tensor | Value
# Also None for an input that is left out, a number, a `Dim`, a list of those, or an array.
Operand: TypeAlias = Any
T = TypeVar("T")

NO_PLUGINS = "it needs a plugin, and only standard ops were asked for"

_ELEMENTWISE = frozenset(
    """Abs Add And Cast Ceil Clip Cos Div Equal Erf Exp Floor Greater GreaterOrEqual Identity Less
    LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Sqrt Sub Tanh
    Where Xor""".split()  # noqa: SIM905
)
_FIXED_TYPES = {"tensor(int64)": tf.int64, "tensor(bool)": tf.bool, "tensor(float)": tf.float32}


def held_as(dtype: tf.DType) -> tf.DType:
    return tf.int32 if dtype == tf.int64 else dtype


def too_wide(tensor: Tensor) -> str:
    return (
        f"{tensor.name} is an int64 that may not fit in TensorRT's int32; "
        "if it does, make it int32 from the start"
    )


@functools.cache
def _formal_types(op: str) -> tuple[list[str], list[str]]:
    """The type variable of each input and output, or its type where it has but one."""
    schema = onnx.defs.get_schema(op, OPSET)

    def name(formal: Any) -> str:
        return str(next(iter(formal.types)) if len(formal.types) == 1 else formal.type_str)

    return [*map(name, schema.inputs)], [*map(name, schema.outputs)]


class _Maker(Protocol):
    @overload
    def __call__(self, *operands: Operand, outputs: int, **attrs: Any) -> list[Value]: ...
    @overload
    def __call__(self, *operands: Operand, outputs: None = None, **attrs: Any) -> Value: ...


class Builder:
    """`g.Add(x, 1)` makes an ONNX node. Keywords are its attributes.

    An operand that is no tensor takes the type that ONNX asks for there. `outputs=2` gives a list.
    """

    node: Node  # The one being lowered.

    def __init__(self, settings: Settings, plugins: bool = True, exporting: bool = False) -> None:
        self.settings = settings
        self.exporting = exporting
        self.counts = Counts()
        self.may_pad = False  # Whether the outputs are an engine's, whose op can cut off padding.
        self.sees_padding = False  # Whether the rule at work may be given padded tensors.
        self.saturates = True  # Whether the rule at work may be given `wide` tensors.
        self.inputs: dict[Tensor, Value] = {}
        self.made_plugin = False
        self._plugins = plugins
        self._float32 = False
        self._values: dict[Tensor, Value] = {}
        self._made: dict[object, Any] = {}
        self._axes: dict[Dim, tuple[Value, int]] = {}  # Where each size can be measured.
        self._sizes: dict[Dim, Value] = {}
        self._reshapes: dict[tuple[Value, Shape], Value] = {}

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            raise Refusal(reason)

    def require_type(self, tensor: Tensor, dtypes: Collection[tf.DType]) -> None:
        allowed = " or ".join(dtype.name for dtype in dtypes)
        self.require(
            tensor.dtype in dtypes,
            f"TensorRT does this for {allowed}, and {tensor.name} is {tensor.dtype.name}; cast it",
        )

    def require_narrow(self, tensor: Tensor) -> None:
        self.require(not tensor.wide, too_wide(tensor))

    def constant(self, tensor: Tensor) -> Array:
        """The elements of a tensor that follows from constants and weights."""
        self.require(tensor.constant, f"TensorRT needs {tensor.name} to build; make it a constant")
        return kernels.read(tensor)

    def sizes(self, tensor: Tensor) -> list[Dim]:
        """The elements of a tensor that sets a shape, flattened. They may be passed as operands."""
        return sizes_of(tensor)

    def holder(self, size: Dim) -> tuple[Value, int] | None:
        """A tensor of the network that has an axis of this size, and that axis."""
        return self._axes.get(size)

    def is_padded(self, size: Dim) -> bool:
        return bool(self.counts.sources([size]))

    def true_size(self, size: Dim) -> Value:
        """A size as data, an int32 scalar. As any other operand, a padded size is its bound."""
        size = self.counts.canonical(size)
        if (atom := dims.as_atom(size)) and atom in self.counts.of:
            return self.counts.of[atom].value
        return self._literal(size, tf.int32, true=True)

    def _require_exact(self, sizes: Iterable[Dim]) -> None:
        if not self.sees_padding and (sources := self.counts.sources(sizes)):
            raise NeedsExact(sources)

    @contextlib.contextmanager
    def in_float32(self) -> Iterator[None]:
        """The nodes made meanwhile keep their float32 under FP16 and INT8."""
        before, self._float32 = self._float32, not self.exporting
        try:
            yield
        finally:
            self._float32 = before

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key before, if it has."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def value(self, operand: Operand, dtype: tf.DType | None = None) -> Value:
        """`dtype` is for an operand that is no tensor."""
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Tensor):
            return self._literal(operand, dtype)
        if not self.saturates:
            self.require_narrow(operand)
        self._require_exact(operand.dims or ())
        if operand not in self._values:
            operand.require_fit()
            if operand.constant:
                self._values[operand] = self.initializer(operand.constant, held_as(operand.dtype))
            elif operand.sizes is not None and operand.dtype.is_floating:
                counts, scale = fixed_point.reduced(operand.sizes)
                value = self._literal(counts, operand.dtype, true=True)
                self._values[operand] = value if scale == 1 else self.Mul(value, scale)
            elif operand.sizes is not None:
                held = held_as(operand.dtype)
                self._values[operand] = self._literal(operand.sizes, held, true=True)
            else:
                self.take(operand)
        return self._values[operand]

    def take(self, tensor: Tensor) -> None:
        """Makes it an input of the network."""
        tensor.require_fit()
        self.require(not tensor.node.absorbed, f"it cannot work out {tensor.name} for itself")
        self.inputs[tensor] = Value(held_as(tensor.dtype), tensor.shape)
        self.bind(tensor, self.inputs[tensor])

    def bind(self, tensor: Tensor, value: Value) -> None:
        """Records the result of a rule."""
        if value.dtype == tf.int64:
            value = self.cast(value, tf.int32)
        if value.dtype != held_as(tensor.dtype):
            raise TypeError(f"the rule gave {value.dtype.name} for {tensor.dtype.name}")
        if value.dims is None or (value.op and value.op.origin is tensor.node):
            value.dims = tensor.shape
        self._values[tensor] = value
        for axis, size in enumerate(tensor.shape):
            self._axes.setdefault(size, (value, axis))

    def initializer(self, constant: Constant, dtype: tf.DType) -> Value:
        key: object = (constant.source, constant.view, constant.permutation)
        if constant.small:
            key = narrowed(constant.read(), dtype).tobytes()
        key = (key, constant.shape, dtype)
        value: Value = self._made.setdefault(key, Value(dtype, constant.shape, constant=constant))
        return value

    def weight(
        self,
        tensor: Tensor,
        view: Sequence[int] | None = None,
        permutation: Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> Value:
        """`tensor.reshape(view).transpose(permutation).reshape(shape)`; each step is optional.

        It is an initializer if the tensor is constant, and large variables are not copied for it.
        """
        constant = tensor.constant
        if constant is None:
            value = self.value(tensor) if view is None else self.reshape(tensor, view)
            value = value if permutation is None else self.transpose(value, permutation)
            return value if shape is None else self.reshape(value, shape)
        if not self.saturates:
            self.require_narrow(tensor)
        constant = constant if view is None else constant.reshaped(view)
        constant = constant if permutation is None else constant.transposed(permutation)
        constant = constant if shape is None else constant.reshaped(shape)
        return self.initializer(constant, held_as(tensor.dtype))

    def __getattr__(self, op: str) -> _Maker:
        if not op[0].isupper():
            raise AttributeError(op)
        return self.op(op)

    def op(self, name: str) -> _Maker:
        """For an ONNX op whose name is worked out."""
        return functools.partial(self._call, name)

    def _call(self, op: str, *operands: Operand, outputs: int | None = None, **attrs: Any) -> Any:
        formal_inputs, formal_outputs = _formal_types(op)
        formals = [formal_inputs[min(i, len(formal_inputs) - 1)] for i in range(len(operands))]
        types = dict(_FIXED_TYPES)
        for formal, operand in zip(formals, operands, strict=True):
            if isinstance(operand, Tensor | Value):
                types.setdefault(formal, self.value(operand).dtype)
        inputs: list[Value | None] = []
        for formal, operand in zip(formals, operands, strict=True):
            value = None if operand is None else self.value(operand, types.get(formal))
            if value and value.dtype != types.setdefault(formal, value.dtype):
                if not value.dtype.is_integer or not types[formal].is_integer:
                    raise TypeError(f"{op} was given {value.dtype.name} for {types[formal].name}")
                value = self.cast(value, types[formal])
            inputs.append(value)
        if op == "Cast":
            dtypes = [tf.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(attrs["to"]))]
        else:
            formals = [formal_outputs[min(i, len(formal_outputs) - 1)] for i in range(outputs or 1)]
            dtypes = [types.get(formal, tf.float32) for formal in formals]
        results = self._emit(op, inputs, attrs, dtypes)
        return results if outputs else results[0]

    def _emit(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        dtypes: Sequence[tf.DType],
    ) -> list[Value]:
        """Equal nodes are made once."""
        attrs = {
            name: attr.tolist() if isinstance(attr, np.ndarray | np.generic) else attr
            for name, attr in sorted(attrs.items())
            if attr is not None
        }
        key = (kind, *inputs, repr(attrs), len(dtypes))
        if key not in self._made:
            op = self._made[key] = Op(kind, inputs, attrs, self.node)
            op.outputs = [Value(dtype, op=op) for dtype in dtypes]
            shapes = [value.dims for value in inputs if value]
            if kind in _ELEMENTWISE and None not in shapes:
                op.outputs[0].dims = _broadcast([shape or () for shape in shapes])
            elif kind == "Transpose" and shapes[0] is not None:
                op.outputs[0].dims = tuple(shapes[0][axis] for axis in attrs["perm"])
        self._made[key].float32 |= self._float32
        return list(self._made[key].outputs)

    def result(self, tensor: Tensor, dtype: tf.DType | None = None) -> Value:
        """An output of the network, which may be no input, no constant and no other output."""
        self.node = tensor.node
        return self.output(self.cast(tensor, dtype or held_as(tensor.dtype)), tensor.shape)

    def output(self, value: Value, shape: Shape | None) -> Value:
        op = Op("Identity", [value], {}, self.node)
        op.outputs = [Value(value.dtype, shape, op)]
        return op.outputs[0]

    def cast(self, x: Operand, dtype: tf.DType) -> Value:
        """To ONNX's type of that name. Use `held_as` for the type of a TensorFlow tensor."""
        value = self.value(x)
        if value.dtype == dtype:
            return value
        if value.constant and value.constant.small:
            return self._literal(narrowed(value.constant.read(), value.dtype), dtype)
        result: Value = self.Cast(value, to=onnx_type(dtype))
        return result

    def transpose(self, x: Data, permutation: Sequence[int]) -> Value:
        value, order = self.value(x), [int(axis) for axis in permutation]
        if value.op and value.op.type == "Transpose" and (source := value.op.inputs[0]):
            order = [value.op.attrs["perm"][axis] for axis in order]
            value = source
        return value if order == sorted(order) else self.Transpose(value, perm=order)

    def reshape(self, x: Data, shape: Sequence[Dim]) -> Value:
        """`shape` may hold one -1. A 0 is a length, as in TensorFlow.

        TensorRT fuses far more when the new shape is a constant, so it is one wherever it can be.
        """
        value, target = self.value(x), tuple(shape)
        self.require(
            len(target) <= MAX_RANK,
            f"it needs a tensor of rank {len(target)}, and TensorRT's limit is {MAX_RANK}; "
            "merge some axes",
        )
        if value.op and value.op.type == "Reshape" and (source := value.op.inputs[0]):
            better = _spelled(source.dims, target) is not None
            value = source if better or _spelled(value.dims, target) is None else value
        if value.dims == target:
            return value
        if value.constant and (static := dims.static(target)) is not None:
            return self.initializer(value.constant.reshaped(static), value.dtype)
        if not target:  # Spares the parser an initializer with no elements.
            value = value if value.dims else self.reshape(value, [1])
            scalar: Value = self.Squeeze(value, range(value.rank))
            scalar.dims = ()
            return scalar
        if (value, target) not in self._reshapes:
            self._reshapes[value, target] = self._new_reshape(value, target)
        return self._reshapes[value, target]

    def _new_reshape(self, value: Value, target: Shape) -> Value:
        spelled = _spelled(value.dims, target)
        if spelled is None:
            unknown = [size for size in target if not self._can_compute(size)][:1]
            spelled = [-1 if [size] == unknown and -1 not in target else size for size in target]
        literal = dims.static(spelled) is None or 0 in target
        result: Value = self.Reshape(value, spelled, allowzero=1 if literal else None)
        if -1 not in target and result.dims is None:
            result.dims = target
        return result

    def expand(self, x: Operand, shape: Sequence[Dim], dtype: tf.DType | None = None) -> Value:
        """Broadcasts to exactly this shape."""
        value = self.value(x, dtype)
        if value.dims == tuple(shape):
            return value
        if value.dims is not None:
            value = self.reshape(value, (1,) * (len(shape) - value.rank) + value.shape)
        if value.dims != tuple(shape):
            value = self.Expand(value, list(shape))
            value.dims = tuple(shape)
        return value

    def plugin(
        self,
        name: str,
        data: bytes,
        inputs: Sequence[Operand],
        outputs: Sequence[tf.DType],
        *,
        version: str = "1",
        namespace: str = "",
        reference: Callable[..., Sequence[Array]] | None = None,
        replayable: bool = True,
        elementwise: bool = False,
        note: str = "",
        replaces: bool = True,
    ) -> list[Value]:
        """A plugin, from its creator's name and its serialized bytes.

        `reference` gives its outputs from NumPy inputs. By default the node's own op does.
        Transposes move through one that is `elementwise`.
        """
        node = self.node
        self.require(self._plugins, NO_PLUGINS)
        self.made_plugin = True
        values = [self.value(operand) for operand in inputs]
        attrs = {"data": data, "name": name, "namespace": namespace, "version": version}
        origin, replaced = node.stands_for or (node.name, node.op)
        plugin = Plugin(
            origin,
            replaced if replaces else name,
            reference or (lambda *arrays: kernels.run(node, arrays)),
            replayable,
            note,
        )
        tensors = [self.Identity(value) if value.constant else value for value in values]
        op = Op(PLUGIN_OP, tensors, attrs, node, plugin=plugin)  # The parser takes no initializers.
        if elementwise and not any(value.constant for value in values):
            op.doc = ELEMENTWISE
        op.outputs = [Value(held_as(dtype), op=op) for dtype in outputs]
        return list(op.outputs)

    def _literal(self, literal: Operand, dtype: tf.DType | None, true: bool = False) -> Value:
        """Padded sizes are their counts if `true`, and otherwise their bounds."""
        array = np.asarray(literal)
        if array.dtype == object:
            if self.counts.sources(array.flat):
                self._require_exact(() if true else array.flat)
                resolve = self.counts.canonical if true else self.counts.bound
                array = np.array([*map(resolve, array.flat)], object).reshape(array.shape)
            if any(isinstance(size, Size) for size in array.flat):
                return self.cast(self._size_tensor(array), dtype or tf.int64)
            array = array.astype(np.int64)
        if dtype is None:
            is_plain_float = array.dtype == np.float64
            dtype = tf.float32 if is_plain_float else tf.as_dtype(array.dtype)
        if array.dtype == np.int64:  # The parser would clamp it too, with a warning.
            array = narrowed(array, tf.int32) if dtype.is_integer else array
        with np.errstate(over="ignore"):
            return self.initializer(Constant.of(narrowed(array, dtype)), dtype)

    def _size_tensor(self, sizes: Array) -> Value:
        parts = [self._size(size) for size in sizes.flat]
        vector: Value = self.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]
        vector.dims = (len(parts),)
        return self.reshape(vector, sizes.shape)

    def _can_compute(self, size: Dim) -> bool:
        """A free axis that the node itself brings about cannot be measured yet."""
        return size in self._axes or all(
            dims.of_atom(axis) in self._axes or axis.home[0].node is not self.node
            for axis in dims.axes_in(self.counts.bound(size))
        )

    def _size(self, size: Dim) -> Value:
        """One size as an int64 vector, made of the few ops that TensorRT runs on shapes.

        A padded size is worked out from counts.
        """
        if isinstance(size, int):
            return self.value([size], tf.int64)
        if size not in self._sizes:
            if size in self._axes and not self.is_padded(size):
                value, axis = self._axes[size]
                found = self.Gather(self.Shape(value), [axis])
            elif atom := dims.as_atom(size):
                found = self._atom(atom)
            else:
                products = (
                    [*(self._size(dims.of_atom(a)) for a in factors), *[[count]] * (count != 1)]
                    or [[1]]
                    for factors, count in reversed([*size.terms.items()])
                )
                terms: list[Any] = [functools.reduce(self.Mul, p) for p in products]
                found = functools.reduce(self.Add, terms)
            found.dims = (1,)
            self._sizes[size] = found
        return self._sizes[size]

    def _atom(self, atom: Atom) -> Any:
        if count := self.counts.of.get(atom):
            return self.cast(self.reshape(count.value, [1]), tf.int64)
        if atom.kind == "axis":
            tensor, axis = atom.home
            self.require(tensor.node is not self.node, "its shape cannot be worked out ahead")
            if tensor not in self._values:
                self.take(tensor)
            return self.Gather(self.Shape(self._values[tensor]), [axis])
        operands = [self._size(operand) for operand in atom.operands]
        if atom.kind in ("min", "max"):
            return (self.Min if atom.kind == "min" else self.Max)(*operands)
        if atom.kind == "broadcast":  # The largest, unless one is 0.
            any_empty = functools.reduce(self.Min, [*operands, [1]])
            return self.Mul(functools.reduce(self.Max, operands), any_empty)
        a, b = operands
        b = b if b.constant else self.Max(b, [1])
        if not atom.natural:  # Div rounds toward zero.
            a = self.Add(a, self.Mul(self.Max(self.Min(a, [0]), [-1]), self.Sub(b, [1])))
        return self.Div(a, b)


def _broadcast(shapes: Sequence[Shape]) -> Shape | None:
    try:
        return dims.broadcast(*shapes)
    except Refusal:
        return None


def _spelled(source: Shape | None, target: Shape) -> Sequence[Dim] | None:
    """The target as constants, with 0 for a size that stays in its place and -1 for one other."""
    spelled = [
        size if isinstance(size, int) else 0 if size in (source or ())[axis : axis + 1] else -1
        for axis, size in enumerate(target)
    ]
    if 0 in target:
        return dims.static(target)
    return spelled if spelled.count(-1) <= 1 else None
