"""Works with single engines: their saved files, the shapes they cover, and rebuilding them."""

import contextlib
import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import empty_pb2, message, unknown_fields
from tensorflow.python.eager import wrap_function
from tensorflow.python.lib.io import _pywrap_record_io

from tftrt_ops import _library, _native
from tftrt_ops.conversion import graphs
from tftrt_ops.conversion.report import Range

_MAX_SHAPE_VALUES = 8
_PLAN_FIELD = 2


@contextlib.contextmanager
def environment(name: str, value: str) -> Iterator[None]:
    """Sets an environment variable, for the whole process, while this is open."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def fallback_forbidden() -> contextlib.AbstractContextManager[None]:
    """While this is open, an engine that would fall back raises AbortedError."""
    return environment("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION", "0")


@contextlib.contextmanager
def builder_held() -> Iterator[None]:
    """While this is open, only the first engine pays the many seconds that a builder takes."""
    library = _library.converter_library()
    library.tftrt_hold_builder.restype = ctypes.c_void_p
    builder = library.tftrt_hold_builder() if _library.gpu_name() else None
    try:
        yield
    finally:
        library.tftrt_release_builder(ctypes.c_void_p(builder))


def file_of(model: Path, engine: str) -> Path:
    return model / "assets" / f"trt-serialized-engine.{engine}"


def read_plans(path: Path) -> list[bytes]:
    """The serialized engines in a file. Raises ValueError if it fails its checksums."""
    try:
        records = list(_pywrap_record_io.RecordIterator(str(path), ""))
    except tf.errors.OpError as error:
        raise ValueError(f"its file is missing, cut short or damaged ({error.message})") from None
    if not records and path.stat().st_size:
        raise ValueError("its file is cut short")
    try:
        # TensorFlow ships no Python class for these TRTEngineInstance messages.
        parsed = [unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(r)) for r in records]
        return [next(f.data for f in fields if f.field_number == _PLAN_FIELD) for fields in parsed]
    except (message.DecodeError, StopIteration):
        raise ValueError("its file does not hold engines") from None


def list_layers(plan: bytes) -> list[str]:
    """Deserializes an engine on this GPU. Raises ValueError with TensorRT's reason if it cannot."""
    answer = _native.ask("tftrt_inspect_engine", *_native.sized(plan))
    if "error" in answer:
        raise ValueError(f"TensorRT cannot load it here ({answer['error']})")
    return [layer.strip() for layer in answer["layers"]]


def range_of(tensors: Sequence[tf.Tensor]) -> Range:
    """The range that one input's samples span."""
    first = tensors[0]
    shapes = np.array([t.shape.as_list() for t in tensors], np.int64)
    result = Range(first.dtype.name, shapes.min(0).tolist(), shapes.max(0).tolist())
    short = first.shape.rank <= 1 and first.shape.num_elements() <= _MAX_SHAPE_VALUES
    if first.dtype == tf.int32 and short and result.min == result.max:
        values = np.array([np.ravel(t) for t in tensors])
        result.min_values, result.max_values = values.min(0).tolist(), values.max(0).tolist()
    return result


def _under_control_flow(operations: Sequence[tf.Operation]) -> set[tf.Operation]:
    """The operations that a loop or a branch leads to."""
    found: set[tf.Operation] = set()
    pending = [op for op in operations if op.type in ("Switch", "Enter")]
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [*op._control_outputs, *(r for t in op.outputs for r in t.consumers())]
    return found


def observe_inputs(
    function: Any, samples: Sequence[Mapping[str, tf.Tensor]]
) -> dict[str, list[Range]]:
    """The ranges of each engine's inputs over the samples. Engines in or after a loop or a
    branch are left out, because their inputs may not be fetchable."""
    operations = function.graph.get_operations()
    guarded = _under_control_flow(operations)
    wanted = {
        op.name.rsplit("/", 1)[-1]: list(op.inputs)
        for op in operations
        if op.type == graphs.ENGINE_OP and op not in guarded
    }
    if not wanted or not samples:
        return {}
    names = sorted(samples[0])  # A signature's inputs are flattened in this order.
    fetch = function.prune(function.inputs[: len(names)], wanted)
    seen = [fetch(*(sample[name] for name in names)) for sample in samples]
    return {
        engine: [range_of([run[engine][i] for run in seen]) for i in range(len(inputs))]
        for engine, inputs in wanted.items()
    }


def _alone(graph: graphs.GraphDef, engine: graphs.NodeDef, collecting: bool) -> Any:
    """A function that runs only this engine. It shares the cache of the node with that name."""
    single = graphs.GraphDef(versions=graph.versions)
    single.library.function.append(graphs.segment_of(graph, engine))
    inputs = [f"input_{i}" for i in range(len(engine.attr["InT"].list.type))]
    for name, dtype in zip(inputs, engine.attr["InT"].list.type, strict=True):
        single.node.add(name=name, op="Placeholder").attr["dtype"].type = dtype
    node = single.node.add()
    node.CopyFrom(engine)
    node.name, node.input[:] = graphs.engine_name(engine), inputs
    node.attr["_profile_generation_mode"].b = collecting
    node.attr["_allow_build_at_runtime"].b = True
    return wrap_function.function_from_graph_def(
        single, [f"{n}:0" for n in inputs], [f"{node.name}:0"]
    )


def rebuild(graph: graphs.GraphDef, engine: graphs.NodeDef, ranges: Sequence[Range]) -> None:
    """Builds the engine for the given ranges. Raises ValueError if TensorRT fails to."""

    def example(dtype: str, shape: list[int], values: list[int] | None) -> tf.Tensor:
        return tf.ones(shape, dtype) if values is None else tf.constant(values, dtype, shape)

    smallest = [example(r.dtype, r.min, r.min_values) for r in ranges]
    largest = [example(r.dtype, r.max, r.max_values) for r in ranges]
    if not engine.attr["_use_implicit_batch"].b:
        collect = _alone(graph, engine, collecting=True)
        for inputs in (smallest, largest):
            # The shapes are noted before the segment runs, and it may well reject these values.
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                collect(*inputs)
    _native.take_messages()
    try:
        with fallback_forbidden():
            _alone(graph, engine, collecting=False)(*largest)
    except tf.errors.AbortedError:
        raise ValueError("; ".join(_native.take_messages()) or "TensorRT gave no reason") from None


def release(names: Sequence[str]) -> None:
    """Frees engine caches. TensorFlow frees only those that were loaded from a file."""
    from tensorflow.compiler.tf2tensorrt.ops import gen_trt_ops

    with tf.init_scope(), tf.device("GPU"):
        for name in names:
            handle = gen_trt_ops.create_trt_resource_handle(resource_name=name)
            tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
