"""Builds engines, and readies saved ones ahead of their first call. Both need a GPU."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import tensorflow as tf
from google.protobuf import message
from numpy.typing import NDArray

from tftrt_ops.compiler.engines.recipe import Built, Host, Recipe, encode
from tftrt_ops.native import interface, locales, op_library, tensorrt

Batch = Sequence[NDArray[Any]]  # An array for each of an engine's inputs.


class BuildError(Exception):
    """`node` names the ONNX node at fault, if TensorRT points to one."""

    def __init__(self, reason: str, node: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.node = reason, node


@dataclasses.dataclass(frozen=True)
class Prepared:
    """The engine stays on the GPU for as long as this does."""

    name: str  # The one in its file. Empty if that is damaged.
    state: Literal["loaded", "built", "deferred", "failed"]  # If deferred, a call builds it.
    reason: str  # Why its saved plan is not in use. Empty if it is, or if none was saved.
    error: str  # Why it is not ready.
    keeper: tf.Tensor = dataclasses.field(repr=False)
    specialized: Mapping[str, "Prepared"] = dataclasses.field(default_factory=dict)  # By name.


@contextlib.contextmanager
def builder_held() -> Iterator[None]:
    """While this is open, only the first build pays the many seconds that a builder takes."""
    held = interface.hold_engine_builder()
    try:
        with locales.kept():
            yield
    finally:
        interface.release_engine_builder(held)


def _strings(items: bytes | Sequence[bytes]) -> tf.Tensor:
    with tf.device("CPU"):
        # Not through tf.constant's cache of scalars, which would keep them for good.
        return tf.constant([items] if isinstance(items, bytes) else list(items), tf.string)


def _answer(outcome: tf.Tensor) -> Any:
    return json.loads(outcome.numpy().decode(errors="replace"))


def _shapes(batch: Batch) -> tuple[tuple[int, ...], ...]:
    return tuple(np.shape(x) for x in batch)


def _of_one_shape(batches: Sequence[Batch]) -> Sequence[Batch]:
    """TensorRT calibrates on one set of shapes. This takes the set that has the most data."""
    groups: dict[object, list[Batch]] = {}
    for batch in batches:
        groups.setdefault(_shapes(batch), []).append(batch)
    return max(groups.values(), key=lambda g: len(g) * sum(map(np.size, g[0])), default=[])


def _as_in_engine(array: NDArray[Any], dtype: str) -> bytes:
    if dtype == "int64":
        array, dtype = np.clip(array, -(2**31), 2**31 - 1), "int32"
    return np.asarray(array, dtype).tobytes()


def _node_at_fault(model: bytes, position: int, reason: str) -> str | None:
    """The parser gives a position. The builder only names layers, which are named after nodes."""
    try:
        names: list[str] = [node.name for node in onnx.ModelProto.FromString(model).graph.node]
    except message.DecodeError:
        return None
    if 0 <= position < len(names):
        return names[position]
    named = [
        name
        for name in names
        if name and name in reason and re.search(rf"(?<![\w/]){re.escape(name)}(?![\w/])", reason)
    ]
    return min(named, key=lambda name: (reason.index(name), -len(name)), default=None)


def build(
    recipe: Recipe,
    variables: Sequence[Callable[[], NDArray[Any]]] = (),
    batches: Sequence[Batch] = (),
) -> Built:
    """Builds for `recipe.ranges`, with TensorFlow's present settings for TF32 and determinism.

    INT8 is calibrated on `batches`, or takes the recipe's calibration. With neither it is FP16.
    """
    tensorrt.require()
    wanted = {weight.variable for weight in recipe.weights}
    values = [np.asarray(read() if i in wanted else ()) for i, read in enumerate(variables)]
    used = _of_one_shape(batches) if recipe.precision == "INT8" else []
    inputs = [
        _as_in_engine(x, port.dtype)
        for batch in used
        for x, port in zip(batch, recipe.inputs, strict=True)
    ]
    with tf.init_scope(), tf.device("GPU"):
        plan, calibration, outcome = op_library.raw_ops().tftrt_build_engine(
            _strings(encode(recipe)),
            _strings([value.tobytes() for value in values]),
            _strings([value.dtype.name.encode() for value in values]),
            _strings(inputs),
            batch_shapes=list(_shapes(used[0])) if used else [],
        )
    answer = _answer(outcome)
    if "error" in answer:
        reason = " ".join(answer["error"].split())
        raise BuildError(reason, _node_at_fault(recipe.onnx, answer["node"], reason))
    layers = tuple(layer.strip() for layer in answer["layers"])
    return Built(plan.numpy(), Host(**answer["host"]), calibration.numpy(), layers, len(used))


def _prepared(answer: Mapping[str, Any], keeper: tf.Tensor) -> Prepared:
    specialized = {each["name"]: _prepared(each, keeper) for each in answer["specialized"]}
    name, state, reason, error = (answer[key] for key in ("name", "state", "reason", "error"))
    return Prepared(name, state, reason, error, keeper, specialized)


def prepare(
    path: Path,
    handles: Sequence[tf.Tensor],
    rebuild: bool = True,
    fast_calls: bool | None = None,
    fallback: str = "",
    general_only: bool = False,
    will_record: bool = False,
) -> Prepared:
    """Loads the file's plan on the current GPU, or builds one if the file has none.

    `handles` are those that the model gives the engine's node. `rebuild` allows replacing a plan
    that does not suit this host. `fast_calls` overrides what the node says, for the nodes whose
    fallback has that name in the loaded model, and `general_only` makes those pass over specialized
    engines. `will_record` makes now what recording a call would otherwise wait for.
    """
    tensorrt.find()
    with tf.init_scope(), tf.device("GPU"):
        keeper, outcome = op_library.raw_ops().tftrt_prepare_engine(
            _strings(bytes(path)),
            _strings(b"" if fast_calls is None and not general_only else fallback.encode()),
            list(handles),
            rebuild=rebuild,
            fast_calls={None: "saved", True: "on", False: "off"}[fast_calls],
            general_only=general_only,
            will_record=will_record,
        )
    return _prepared(_answer(outcome), keeper)
