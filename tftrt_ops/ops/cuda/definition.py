"""`cuda_op`: a function of TensorFlow ops, with the GPU kernel that stands in for it."""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.framework import op_def_registry

from tftrt_ops.errors import InputError
from tftrt_ops.native import op_library
from tftrt_ops.ops import shape_rules
from tftrt_ops.ops.calling import plain_python
from tftrt_ops.ops.cuda import code, guards, plan
from tftrt_ops.ops.cuda.arguments import Buffer, Sizes
from tftrt_ops.ops.cuda.code import C_TYPES

Attributes = Mapping[str, Any]
Modules = Mapping[tf.DType, Callable[[], code.Module]]  # By the type of the first input.

_BLOCK = 256


def _per_element(gpu: plan.Gpu, *inputs: Buffer, **attrs: Any) -> None:
    if len(names := gpu.module.names) != 1:
        raise InputError(f"With no launch function it needs one kernel, and its code has {names}.")
    size = inputs[0].size
    outputs = [gpu.output(inputs[0].shape) for _ in gpu.output_types]
    grid = gpu.ceil_div(size, _BLOCK)
    gpu.launch(names[0], *inputs, *outputs, size, *attrs.values(), grid=grid, block=_BLOCK)


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_plain(name, item) for item in value)
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(
        f"{name} is an attribute, so it is a number, a string or a list of those, got {value!r}. "
        "An input is a positional parameter with no default."
    )


def _require_pure(meaning: Any) -> None:
    if meaning.captured_inputs:
        raise InputError("Its function reads an outside variable or tensor. Make that an input.")
    graph = meaning.graph.as_graph_def()
    for node in (*graph.node, *(n for f in graph.library.function for n in f.node_def)):
        op = op_def_registry.get(node.op)
        only_holds = node.op == "Assert" or any("func" in attr.type for attr in op.attr)
        if op.is_stateful and not only_holds:
            raise InputError(f"Its function is random or has state, in {node.name} ({node.op}).")


@dataclasses.dataclass(frozen=True)
class _Call:
    """What decides a node. Attributes are compared as text, in which 1 is not 1.0."""

    inputs: tuple[tf.TensorSpec, ...]
    attrs: Attributes = dataclasses.field(compare=False)
    attrs_text: str


@dataclasses.dataclass(frozen=True)
class _Node:
    meaning: Any  # A ConcreteFunction.
    program: str


class CudaOp:
    """Call it as the function that it was made from."""

    def __init__(
        self,
        function: Callable[..., Any],
        modules: Modules,
        launch: Callable[..., Any] | None,
        half: bool,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._modules, self._launch, self._half = function, modules, launch, half
        self._name = re.sub(r"\W", "_", getattr(function, "__name__", "op"), flags=re.ASCII)
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._inputs = [
            p.name for p in parameters if p.kind != p.KEYWORD_ONLY and p.default is p.empty
        ]
        if not self._inputs or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise TypeError(f"{self._name} must take an input, and name each of its parameters.")
        self._node = functools.lru_cache(maxsize=256)(self._make_node)

    @plain_python
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs = [self._tensor(name, bound.arguments[name]) for name in self._inputs]
        attrs = {n: _plain(n, v) for n, v in bound.arguments.items() if n not in self._inputs}
        call = _Call(tuple(tf.TensorSpec(x.shape, x.dtype) for x in inputs), attrs, repr(attrs))
        try:
            node = self._node(call)
        except InputError as error:
            raise InputError(f"{self._name}: {error}") from None

        def run(program: str, types: Sequence[tf.DType]) -> Any:
            return op_library.raw_ops().tftrt_cuda_op(
                inputs,
                meaning=node.meaning,
                Tout=types,
                program=program,
                name=self._name.strip("_") or None,
            )

        types = [y.dtype for y in node.meaning.outputs]
        if guards.wanted.get() and tf.executing_eagerly():
            exact = self._plan(call, types, inputs[0].dtype, [tuple(x.shape) for x in inputs])
            ports = self._ports(call)
            outputs = guards.run(self._name, ports, exact, lambda p: run(p, [tf.float32])[0])
        else:
            outputs = run(node.program, types)
        if not tf.executing_eagerly():
            self._require_shapes(outputs, node.meaning.outputs)
        return tf.nest.pack_sequence_as(node.meaning.structured_outputs, outputs)

    def _tensor(self, name: str, value: Any) -> tf.Tensor:
        tensor = tf.convert_to_tensor(value)
        is_first = name == self._inputs[0]
        if tensor.dtype not in (allowed := self._modules if is_first else C_TYPES):
            names = " or ".join(dtype.name for dtype in allowed)
            remedy = "Cast it" + ", or name its type in dtypes=" * (
                is_first and tensor.dtype in C_TYPES
            )
            raise TypeError(
                f"{self._name}: {name} must be {names}, got {tensor.dtype.name}. {remedy}."
            )
        return tensor

    def _require_shapes(self, outputs: Sequence[tf.Tensor], meant: Sequence[tf.Tensor]) -> None:
        for i, (output, result) in enumerate(zip(outputs, meant, strict=True)):
            if not output.shape.is_compatible_with(result.shape):
                raise InputError(
                    f"{self._name}: Its function gives output {i} the shape {result.shape}, and "
                    f"its launch {output.shape}."
                )

    def _trace(self, call: _Call) -> Any:
        def meaning(*inputs: tf.Tensor) -> Any:
            return self._function(*inputs, **call.attrs)

        meaning.__name__ = self._name
        with tf.init_scope(), ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
            traced = tf.function(meaning).get_concrete_function(*call.inputs)
        _require_pure(traced)
        results = tf.nest.flatten(traced.structured_outputs)
        if not results or not all(isinstance(y, tf.Tensor) and y.dtype in C_TYPES for y in results):
            raise InputError(f"It must return float32, float16 or int32 tensors, got {results}.")
        return traced

    def _ports(self, call: _Call) -> list[plan.Port]:
        ports = []
        for name, spec in zip(self._inputs, call.inputs, strict=True):
            if self._launch and spec.shape.rank is None:
                raise InputError(f"The rank of {name} is unknown. Set it with tf.ensure_shape.")
            ports.append(
                plan.Port(name, spec.dtype, spec.shape.rank if self._launch else plan.ANY_RANK)
            )
        return ports

    def _plan(
        self, call: _Call, outputs: Sequence[tf.DType], dtype: tf.DType, shapes: Sequence[Sizes]
    ) -> plan.Gpu:
        """The launches, with `dtype` for all that has the type of the first input."""

        def actual(declared: tf.DType) -> tf.DType:
            return dtype if declared == call.inputs[0].dtype else declared

        gpu = plan.Gpu(self._modules[dtype](), [*map(actual, outputs)])
        inputs = [
            Buffer(name, actual(call.inputs[i].dtype), shapes[i], f"in:{i}")
            for i, name in enumerate(self._inputs)
        ]
        (self._launch or _per_element)(gpu, *inputs, **call.attrs)
        if len(gpu.outputs) != len(outputs):
            raise InputError(
                f"Its function returns {len(outputs)}, and its launch makes fewer outputs."
            )
        return gpu

    def _types_in_engines(self, dtype: tf.DType) -> list[tf.DType]:
        """An FP32 engine may widen float16, and an FP16 engine may be allowed the reverse."""
        twin = {tf.float16: tf.float32, tf.float32: tf.float16 if self._half else None}.get(dtype)
        return [dtype, twin] if twin in self._modules else [dtype]

    def _rule(self, gpu: plan.Gpu) -> list[str]:
        if self._launch:
            return [*gpu.checks, *(shape_rules.shape_line(y.shape) for y in gpu.outputs)]
        same = [f"same 0 {i}" for i in range(1, len(self._inputs))]
        return ["elementwise", *same, *["like 0"] * len(gpu.outputs)]

    def _make_node(self, call: _Call) -> _Node:
        inputs, meaning = self._ports(call), self._trace(call)
        shapes = [
            shape_rules.input_shape(i, port.rank) if self._launch else (shape_rules.input_size(i),)
            for i, port in enumerate(inputs)
        ]
        plans = {
            dtype: self._plan(call, [y.dtype for y in meaning.outputs], dtype, shapes)
            for dtype in self._types_in_engines(inputs[0].dtype)
        }
        own = plans[inputs[0].dtype]
        if any(self._rule(gpu) != self._rule(own) for gpu in plans.values()):
            raise InputError("Its shapes and checks differ between float32 and float16.")
        outputs = [
            plan.Port(y.name, y.dtype, len(y.shape) if self._launch else plan.ANY_RANK)
            for y in own.outputs
        ]
        variants = [plan.Variant.of(dtype, gpu) for dtype, gpu in plans.items()]
        return _Node(meaning, plan.write(self._name, inputs, outputs, self._rule(own), variants))


def cuda_op(
    source: str | None = None,
    launch: Callable[..., Any] | None = None,
    *,
    ptx: str | Mapping[tf.DType, str] | None = None,
    dtypes: Iterable[tf.DType] | None = None,
    half: bool = False,
    options: Sequence[str] = (),
) -> Callable[[Callable[..., Any]], CudaOp]:
    """Gives a function of TensorFlow ops a GPU kernel, and so a TensorRT plugin.

    source: CUDA text, in which `T` is the type of the first input.
    launch: `launch(gpu, *inputs, **attributes)` makes the outputs and starts the kernels. Without
        it the op is elementwise, and its kernel takes the inputs, the outputs, the number of
        elements and the attributes.
    ptx: ready PTX in the place of `source`, or one for each type of the first input.
    dtypes: those that the first input may have. By default they are float32, float16 and int32 for
        a source that uses `T`, and otherwise float32.
    half: lets an FP16 engine run a float32 node in float16.
    options: for NVRTC.
    """
    types = None if dtypes is None else [tf.as_dtype(dtype) for dtype in dtypes]
    if isinstance(source, str) and ptx is None:
        text = code.located(source, sys._getframe(1).f_code.co_filename)
        types = types or [*(C_TYPES if code.uses_type(source) else [tf.float32])]
        modules = {t: functools.partial(code.compiled, text, t, tuple(options)) for t in types}
    elif source is None and ptx is not None:
        texts = ptx if isinstance(ptx, Mapping) else {(types or [tf.float32])[0]: ptx}
        modules = {tf.as_dtype(t): functools.partial(code.Module, p) for t, p in texts.items()}
        if types and set(types) != modules.keys():
            raise InputError("Ready PTX suits one type. Give ptx={dtype: text} for each of dtypes.")
    else:
        raise TypeError("Write @cuda_op(source) with CUDA text, or @cuda_op(ptx=...).")
    if not modules.keys() <= C_TYPES.keys():
        raise InputError(f"dtypes must be among float32, float16 and int32, got {[*modules]}.")
    if half and not {tf.float32, tf.float16} <= modules.keys():
        raise InputError("half=True needs code for both float32 and float16.")
    return lambda function: CudaOp(function, modules, launch, half)
