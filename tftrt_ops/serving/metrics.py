"""What the server counts, under the names that Triton gives it."""

import dataclasses
from collections.abc import Mapping

import psutil

_REASONS = ("OTHER", "REJECTED", "CANCELED", "BACKEND")
_COUNTERS = {
    "request_success": "Requests that were answered",
    "count": "Rows that were answered, or requests if they are not batched",
    "exec_count": "Batches that were run",
    "request_duration_us": "Time from a parsed request to its outputs",
    "queue_duration_us": "Time that requests waited for their batch",
    "compute_input_duration_us": "Time spent checking inputs and making arrays of them",
    "compute_infer_duration_us": "Time that requests spent in the model",
    "compute_output_duration_us": "Time from the model's answer to a request's outputs",
}


@dataclasses.dataclass
class Counts:
    """One model's. Only the event loop touches them."""

    totals: dict[str, float] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(_COUNTERS, 0)
    )
    failures: dict[str, int] = dataclasses.field(default_factory=lambda: dict.fromkeys(_REASONS, 0))
    pending: int = 0


def page(models: Mapping[str, Counts]) -> str:
    """In Prometheus's text format. Its client library would add `_total` to the counters' names."""
    lines = []

    def add(name: str, kind: str, meaning: str, samples: Mapping[str, float]) -> None:
        lines.extend([f"# HELP nv_{name} {meaning}", f"# TYPE nv_{name} {kind}"])
        lines.extend(f"nv_{name}{labels} {value}" for labels, value in samples.items())

    labelled = {f'{{model="{name}",version="1"}}': counts for name, counts in models.items()}
    for name, meaning in _COUNTERS.items():
        totals = {labels: round(counts.totals[name]) for labels, counts in labelled.items()}
        add(f"inference_{name}", "counter", meaning, totals)
    failures = {
        f'{{model="{name}",reason="{reason}",version="1"}}': count
        for name, counts in models.items()
        for reason, count in counts.failures.items()
    }
    add("inference_request_failure", "counter", "Requests that failed", failures)
    pending = {labels: counts.pending for labels, counts in labelled.items()}
    add("inference_pending_request_count", "gauge", "Requests not yet answered", pending)
    memory = psutil.virtual_memory()
    for name, meaning, value in (
        ("utilization", "The host's load since the last reading", psutil.cpu_percent() / 100),
        ("memory_total_bytes", "The host's memory", memory.total),
        ("memory_used_bytes", "The host's memory in use", memory.total - memory.available),
    ):
        add(f"cpu_{name}", "gauge", meaning, {"": value})
    return "\n".join([*lines, ""])
