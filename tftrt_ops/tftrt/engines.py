"""Works with single engines: their saved files, the shapes they cover, and rebuilding them."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import empty_pb2, message, unknown_fields
from tensorflow.python.eager import wrap_function
from tensorflow.python.lib.io import _pywrap_record_io

from tftrt_ops.model import graphs
from tftrt_ops.model.report import Range
from tftrt_ops.native import counters, host, interface, locales
from tftrt_ops.tftrt import nodes

_PLAN_FIELD = 2


@contextlib.contextmanager
def builder_held() -> Iterator[None]:
    """While this is open, only the first engine pays the many seconds that a builder takes."""
    builder = interface.hold_builder() if host.gpu_name() else None
    try:
        with locales.kept():
            yield
    finally:
        interface.release_builder(builder)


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
    answer = interface.inspect_engine(plan)
    if "error" in answer:
        raise ValueError(f"TensorRT cannot load it here ({answer['error']})")
    return [layer.strip() for layer in answer["layers"]]


def _alone(graph: graphs.GraphDef, engine: graphs.NodeDef, collecting: bool) -> Any:
    """A function that runs only this engine. It shares the cache of the node with that name."""
    single = graphs.GraphDef(versions=graph.versions)
    single.library.function.append(nodes.segment_of(graph, engine))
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
            with contextlib.suppress(tf.errors.OpError):
                collect(*inputs)
    name = graphs.engine_name(engine)
    before = counters.engine_calls()[name]
    with contextlib.suppress(tf.errors.OpError):  # The counts have the reason.
        _alone(graph, engine, collecting=False)(*largest)
    if not (calls := counters.engine_calls()[name].since(before)).all_ran:
        raise ValueError(calls.reasons or "TensorRT gave no reason")


def release(names: Sequence[str]) -> None:
    """Frees engine caches. TensorFlow frees only those that were loaded from a file."""
    from tensorflow.compiler.tf2tensorrt.ops import gen_trt_ops

    with tf.init_scope(), tf.device("GPU"):
        for name in names:
            handle = gen_trt_ops.create_trt_resource_handle(resource_name=name)
            tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
