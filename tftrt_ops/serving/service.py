"""What HTTP and gRPC share: the models by name, their descriptions, and a request's way through."""

import asyncio
import copy
import reprlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tftrt_ops
from tftrt_ops.serving import metrics, scheduler, tensors
from tftrt_ops.serving.link import Offer
from tftrt_ops.serving.refusals import Overloaded, Refusal, UnknownModel
from tftrt_ops.serving.settings import Settings
from tftrt_ops.serving.tensors import Arrays, Given, Port

VERSION = "1"


class Served:
    """A model that takes requests. Make and use it on the event loop."""

    def __init__(
        self, offer: Offer, send: Callable[[list[Arrays]], None], settings: Settings
    ) -> None:
        self.name, self.counts = offer.name, metrics.Counts()
        self._max_batch, self._settings = offer.max_batch, settings
        self.inputs, self.outputs = offer.inputs, offer.outputs
        self.scheduler = scheduler.Scheduler(
            send, offer.max_batch, settings.batch_delay / 1e6, self.counts
        )

    def metadata(self) -> dict[str, Any]:
        def listed(ports: Mapping[str, Port]) -> list[dict[str, Any]]:
            return [{"name": n, "datatype": p.datatype, "shape": p.shape} for n, p in ports.items()]

        about = {"name": self.name, "versions": [VERSION], "platform": "python"}
        return {**about, "inputs": listed(self.inputs), "outputs": listed(self.outputs)}

    def config(self) -> dict[str, Any]:
        """The part of Triton's model configuration that has a meaning here."""

        def listed(ports: Mapping[str, Port]) -> list[dict[str, Any]]:
            return [
                {
                    "name": name,
                    "data_type": "TYPE_" + port.datatype.replace("BYTES", "STRING"),
                    "dims": port.shape[1:] if self._max_batch else port.shape,
                }
                for name, port in ports.items()
            ]

        config: dict[str, Any] = {
            "name": self.name,
            "backend": "python",
            "max_batch_size": self._max_batch,
            "input": listed(self.inputs),
            "output": listed(self.outputs),
        }
        if self._max_batch:
            config["dynamic_batching"] = {
                "preferred_batch_size": [self._max_batch],
                "max_queue_delay_microseconds": self._settings.batch_delay,
                "default_queue_policy": {"max_queue_size": scheduler.MAX_WAITING},
            }
        return config

    async def infer(self, given: Sequence[Given], wanted: Mapping[str, int]) -> Arrays:
        """`wanted` has the number of top classes for each output, or 0 for its values. If it is
        empty, all outputs are given."""
        limit = self._settings.max_request_mib
        started, failure = time.perf_counter(), "OTHER"
        try:
            if unknown := wanted.keys() - self.outputs.keys():
                got = reprlib.repr(unknown.pop())
                raise Refusal(f"The model has the outputs {list(self.outputs)}, not {got}.")
            inputs, size = tensors.decode(given, self.inputs, limit)
            job = self.scheduler.submit(inputs, self._rows(inputs), size)
            answer = await job.answer
            if isinstance(answer, Refusal):
                failure = "BACKEND"
                raise copy.copy(answer)  # Raised itself, it would hold this frame in a cycle.
            outputs = {
                name: tensors.top_classes(answer[name], classes, bool(self._max_batch), limit)
                if classes
                else answer[name]
                for name, classes in wanted.items()
            }
        except asyncio.CancelledError:
            self.counts.failures["CANCELED"] += 1
            raise
        except Refusal as refusal:
            self.counts.failures["REJECTED" if isinstance(refusal, Overloaded) else failure] += 1
            raise
        totals, now = self.counts.totals, time.perf_counter()
        totals["request_success"] += 1
        totals["count"] += job.rows
        totals["compute_input_duration_us"] += (job.arrived - started) * 1e6
        totals["compute_output_duration_us"] += (now - job.finished) * 1e6
        totals["request_duration_us"] += (now - started) * 1e6
        return outputs or answer

    def _rows(self, inputs: Arrays) -> int:
        if not self._max_batch:
            return 1
        rows, *others = sorted({len(array) for array in inputs.values()})
        if others:
            raise Refusal(f"The inputs must agree on axis 0, got {[rows, *others]}.")
        if not 1 <= rows <= self._max_batch:
            raise Refusal(f"The batch-size must be <= {self._max_batch} and >= 1, got {rows}.")
        return rows


class Service:
    def __init__(self, models: Sequence[Served], settings: Settings) -> None:
        self.settings = settings
        self.models = {model.name: model for model in models}
        extensions = ["binary_tensor_data", "classification", "model_configuration"]
        self.metadata = {
            "name": "tftrt-ops",
            "version": tftrt_ops.__version__,
            "extensions": extensions,
        }

    def has(self, name: str, version: str) -> bool:
        return name in self.models and version in ("", VERSION)

    def find(self, name: str, version: str) -> Served:
        if not self.has(name, version):
            what = reprlib.repr(f"{name}:{version}" if version else name)
            raise UnknownModel(f"Request for unknown model {what}. There are {list(self.models)}.")
        return self.models[name]
