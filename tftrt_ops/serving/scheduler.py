"""Joins one model's waiting requests, and runs them on a thread while the event loop reads more."""

import asyncio
import contextlib
import dataclasses
import queue
import threading
import time
from collections.abc import Callable, Sequence

from tftrt_ops.serving.metrics import Counts
from tftrt_ops.serving.refusals import Overloaded, Refusal, ServerFault
from tftrt_ops.serving.tensors import Arrays

MAX_WAITING = 1024
_MAX_WAITING_BYTES = 1 << 30

Answer = Arrays | Refusal


@dataclasses.dataclass(eq=False)
class Job:
    inputs: Arrays
    rows: int
    size: int
    row_shapes: list[tuple[int, ...]]  # Only jobs that agree in these can be joined.
    arrived: float
    answer: asyncio.Future[Answer]
    finished: float = 0


class Scheduler:
    """Make and use it on the event loop. With a `max_batch` of 0, each request runs alone."""

    def __init__(
        self,
        model: Callable[[Sequence[Arrays]], list[Answer]],
        max_batch: int,
        delay_seconds: float,
        counts: Counts,
    ) -> None:
        self._model, self._max_batch, self._delay = model, max_batch, delay_seconds
        self._counts, self._bytes = counts, 0
        self._loop = asyncio.get_running_loop()
        # Not a SimpleQueue: on Python 3.10, its `get` with a short timeout can block for ever.
        self._arrivals: queue.Queue[Job | None] = queue.Queue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, inputs: Arrays, rows: int, size: int) -> Job:
        waiting = self._counts.pending
        if waiting >= MAX_WAITING or (waiting and self._bytes + size > _MAX_WAITING_BYTES):
            raise Overloaded(f"{waiting} requests are waiting, with {self._bytes:,} bytes.")
        self._counts.pending += 1
        self._bytes += size
        shapes = [inputs[name].shape[1:] for name in sorted(inputs)]
        job = Job(inputs, rows, size, shapes, time.perf_counter(), self._loop.create_future())
        self._arrivals.put(job)
        return job

    def stop(self) -> None:
        """Drops what still waits. A call that does not end is left behind."""
        self._arrivals.put(None)
        self._thread.join(timeout=1)

    def _work(self) -> None:
        waiting: list[Job] = []
        patience: float | None = None
        while True:
            with contextlib.suppress(queue.Empty):
                while job := self._arrivals.get(timeout=patience):
                    waiting.append(job)
                    patience = 0
                return
            batch, full = self._next_batch(waiting)
            patience = waiting[0].arrived + self._delay - time.perf_counter()
            if full or patience <= 0:
                self._run(batch)
                while batch:
                    waiting.remove(batch.pop(0))
                patience = 0 if waiting else None

    def _next_batch(self, waiting: Sequence[Job]) -> tuple[list[Job], bool]:
        """The oldest job and those that can join it, and whether more would not fit."""
        batch, rows = [waiting[0]], waiting[0].rows
        for job in waiting[1:]:
            if rows >= self._max_batch:
                break
            if job.row_shapes == batch[0].row_shapes:
                rows += job.rows
                if rows <= self._max_batch:
                    batch.append(job)
        return batch, rows >= self._max_batch

    def _run(self, batch: Sequence[Job]) -> None:
        wanted = [job for job in batch if not job.answer.cancelled()]
        started = time.perf_counter()
        try:
            answers = self._model([job.inputs for job in wanted]) if wanted else []
        except Exception as error:  # The next batch must still run.
            answers = [ServerFault(f"{type(error).__name__}: {error}") for _ in wanted]
        results = dict(zip(wanted, answers, strict=True))
        self._loop.call_soon_threadsafe(
            self._deliver, list(batch), results, started, time.perf_counter()
        )

    def _deliver(
        self, batch: Sequence[Job], answers: dict[Job, Answer], started: float, finished: float
    ) -> None:
        totals = self._counts.totals
        totals["exec_count"] += bool(answers)
        for job in batch:
            self._counts.pending -= 1
            self._bytes -= job.size
            if not job.answer.cancelled():
                totals["queue_duration_us"] += (started - job.arrived) * 1e6
                totals["compute_infer_duration_us"] += (finished - started) * 1e6
                job.finished = finished
                job.answer.set_result(answers[job])
