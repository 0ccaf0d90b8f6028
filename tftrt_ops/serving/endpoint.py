"""One signature as a served model: its ports, its warm-up and its answers."""

import contextlib
import itertools
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.errors import FallbackError, InputError
from tftrt_ops.model import compare, graphs, samples, signatures
from tftrt_ops.model.report import Range, SignatureReport
from tftrt_ops.native import host
from tftrt_ops.runtime.model import LoadedSignature, Model
from tftrt_ops.serving import batching
from tftrt_ops.serving.refusals import Refusal
from tftrt_ops.serving.settings import Settings
from tftrt_ops.serving.tensors import Arrays, Port


class Endpoint:
    """`max_batch` is 0 if requests are not joined, and `batching` then says why.

    `overlap` says whether two calls may run at once. Those that are `only_enqueued`, as an engine's
    are, still start one at a time. TensorFlow fetches an output after all that the GPU was given
    so far, so two calls that started together would end together, and leave the GPU idle.
    """

    def __init__(self, name: str, signature: LoadedSignature, only_enqueued: bool = False) -> None:
        self.name, self._signature = name, signature
        self._starting = threading.Lock() if only_enqueued else contextlib.nullcontext()
        self.inputs = samples.specs_of(signature)
        self.outputs: Mapping[str, Any] = signature.structured_outputs
        self.max_batch, self.batching, self.warm, self.overlap = 0, "", False, False
        if not self.inputs:
            raise ValueError("the protocol needs a model to have an input")
        for port, spec in [*self.inputs.items(), *self.outputs.items()]:
            if not isinstance(spec, tf.TensorSpec | tf.Tensor) or not _travels(spec.dtype):
                raise ValueError(f"the protocol cannot carry {port}, which is {spec}")
        if unranked := [port for port, spec in self.inputs.items() if spec.shape.rank is None]:
            raise ValueError(f"the protocol needs the rank of the input {unranked[0]}")

    def port(self, spec: Any) -> Port:
        """A scalar has the shape [1], and a batched vector [rows, 1], as they do in Triton."""
        extents = [None] if spec.shape.rank is None else spec.shape.as_list()
        if len(extents) == (1 if self.max_batch else 0):
            extents.append(1)
        return Port(_numpy_type(spec.dtype), tuple(-1 if n is None else n for n in extents))

    def __call__(self, requests: Sequence[Arrays]) -> list[Arrays | Refusal]:
        """Answers a batch of requests, which fit the ports."""
        try:
            return [*self._run(requests)]
        except (tf.errors.OpError, FallbackError, ValueError) as error:
            if len(requests) > 1:  # Only the request at fault should fail.
                return [self([request])[0] for request in requests]
            text = error.message if isinstance(error, tf.errors.OpError) else str(error)
            # TensorFlow puts the Python stack that made the node ahead of the cause.
            lines = [line for line in text.splitlines() if line.strip()]
            return [Refusal(" ".join(line.strip() for line in lines if not _is_stack(line)))]

    def _run(self, requests: Sequence[Arrays]) -> list[Arrays]:
        inputs = {}
        for name, spec in self.inputs.items():
            parts = [request[name] for request in requests]
            array = np.concatenate(parts) if len(parts) > 1 else parts[0]
            inputs[name] = tf.constant(array.reshape(array.shape[: spec.shape.rank]), spec.dtype)
        with self._starting:
            results = self._signature(**inputs)
        outputs = {
            name: np.atleast_1d(np.asarray(t.numpy(), _numpy_type(t.dtype)))
            for name, t in results.items()
        }
        if self.max_batch:
            outputs = {name: a[:, None] if a.ndim == 1 else a for name, a in outputs.items()}
        if len(requests) == 1:
            return [outputs]
        first = next(iter(self.inputs))
        ends = [0, *itertools.accumulate(len(request[first]) for request in requests)]
        for name, array in outputs.items():
            if len(array) != ends[-1]:
                raise ValueError(f"{name} has {len(array)} rows for a batch of {ends[-1]}.")
        return [
            {name: array[start:end] for name, array in outputs.items()}
            for start, end in itertools.pairwise(ends)
        ]


def _travels(dtype: tf.DType) -> bool:
    numeric = dtype.is_integer or dtype in (tf.float16, tf.float32, tf.float64)
    return numeric or dtype in (tf.bool, tf.string)


def _numpy_type(dtype: tf.DType) -> Any:
    return np.dtype(object if dtype == tf.string else dtype.as_numpy_dtype)


def _is_stack(line: str) -> bool:
    return line.lstrip().startswith(
        ("File ", "[[", "Detected at node", "Graph execution error", "<")
    )


def _recorded(model: Model, key: str) -> SignatureReport | None:
    return model.report.signatures.get(key) if model.report else None


def _covered(model: Model, key: str) -> Mapping[str, Range] | None:
    """The shapes that the signature's engines cover: None with no engine, empty if unknown."""
    nodes = graphs.all_nodes(model.signatures[key].graph.as_graph_def())
    if not any(node.op in graphs.ENGINE_OPS for node in nodes):
        return None
    recorded = _recorded(model, key)
    return recorded.shapes if recorded else {}


def _runs_in_engines(model: Model, key: str) -> bool:
    recorded = _recorded(model, key)
    return bool(recorded and recorded.engines and not recorded.outside and host.gpu_name())


def _warm_up(
    endpoint: Endpoint,
    model: Model,
    key: str,
    given: list[samples.Sample],
    limit: int | None,
) -> None:
    """Runs the signature, and turns batching on if it proves safe."""
    signature, covered = model.signatures[key], _covered(model, key)
    samples.require_accepted(key, signature, given, tf.errors.OpError)
    endpoint.warm = bool(given or samples.make_up(signature.function, covered or {}))
    if limit == 0:
        endpoint.batching = "--max-batch is 0"
        return
    tolerance = compare.TOLERANCES[model.report.precision if model.report else "FP32"]
    try:
        most = batching.largest_batch(signature.function, covered, given, tolerance)
    except batching.NotBatchable as reason:
        endpoint.batching = str(reason)
    else:
        endpoint.max_batch = min(filter(None, (most, limit)), default=batching.DEFAULT_ROWS)
        endpoint.warm = True


def prepare(model: Model, settings: Settings, inputs: Any) -> tuple[list[Endpoint], list[str]]:
    """A warm endpoint for each signature that can be served, and a note for each other one."""
    given = samples.assign(inputs, model.signatures)
    stateful = signatures.stateful(model.signatures)
    endpoints, notes = [], []
    for key, signature in model.signatures.items():
        is_default = key == "serving_default" or len(model.signatures) == 1
        suffix = "" if is_default else "." + re.sub(r"[^\w.-]", "_", key, flags=re.ASCII)
        try:
            endpoint = Endpoint(settings.name + suffix, signature, _runs_in_engines(model, key))
        except ValueError as error:
            notes.append(f"The signature {key} is not served: {error}.")
            continue
        if key in stateful:
            endpoint.batching = "it uses variables that change"
        else:
            _warm_up(endpoint, model, key, given[key], settings.max_batch)
            endpoint.overlap = True
        endpoints.append(endpoint)
    if not endpoints:
        raise InputError(" ".join(notes) or "The model has no signatures.")
    notes += [
        f"The saved engine {name} was set aside: {why}." for name, why in model.rebuilt.items()
    ]
    if host.gpu_name() is None:
        notes.append("TensorFlow sees no GPU, so the model runs on the CPU, without engines.")
    return endpoints, notes
