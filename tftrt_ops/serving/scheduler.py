"""Joins one model's waiting requests, and runs them on threads while the event loop reads more."""

import asyncio
import dataclasses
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
    """Make and use it on the event loop. With a `max_batch` of 0, each request runs alone.

    With `overlap`, a full batch starts beside the one before it, so that one is prepared while the
    GPU works on the other. A batch with room left waits, and grows meanwhile.
    """

    def __init__(
        self,
        model: Callable[[Sequence[Arrays]], list[Answer]],
        max_batch: int,
        delay_seconds: float,
        counts: Counts,
        overlap: bool = False,
    ) -> None:
        self._model, self._max_batch, self._delay = model, max_batch, delay_seconds
        self._counts, self._bytes = counts, 0
        self._loop = asyncio.get_running_loop()
        self._changed = threading.Condition(threading.Lock())  # Guards the next two lines' fields.
        self._waiting: list[Job] = []
        self._rows, self._running, self._stopped = 0, 0, False
        self._threads = [
            threading.Thread(target=self._work, daemon=True) for _ in range(2 if overlap else 1)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, inputs: Arrays, rows: int, size: int) -> Job:
        waiting = self._counts.pending
        if waiting >= MAX_WAITING or (waiting and self._bytes + size > _MAX_WAITING_BYTES):
            raise Overloaded(f"{waiting} requests are waiting, with {self._bytes:,} bytes.")
        self._counts.pending += 1
        self._bytes += size
        shapes = [inputs[name].shape[1:] for name in sorted(inputs)]
        job = Job(inputs, rows, size, shapes, time.perf_counter(), self._loop.create_future())
        with self._changed:
            self._waiting.append(job)
            self._rows += rows
            if not self._running or self._rows >= self._max_batch:
                self._changed.notify()
        return job

    def stop(self) -> None:
        """Drops what still waits. A call that does not end is left behind."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout=1)

    def _work(self) -> None:
        while batch := self._take():
            self._run(batch)
            batch.clear()  # An idle thread keeps no request alive.
            with self._changed:
                self._running -= 1

    def _take(self) -> list[Job]:
        """Waits for a batch that may start. It is empty once the scheduler is stopped."""
        with self._changed:
            while not self._stopped:
                patience = self._patience() if self._waiting else None
                if patience is None or patience > 0:
                    self._changed.wait(patience)
                    continue
                batch, _ = self._next_batch()
                for job in batch:
                    self._waiting.remove(job)
                    self._rows -= job.rows
                self._running += 1
                if self._waiting and self._rows >= self._max_batch:
                    self._changed.notify()
                return batch
            return []

    def _patience(self) -> float | None:
        """The seconds until the next batch is due, or None if it waits for a running one."""
        if self._next_batch()[1]:
            return 0
        if self._running:
            return None
        return self._waiting[0].arrived + self._delay - time.perf_counter()

    def _next_batch(self) -> tuple[list[Job], bool]:
        """The oldest job and those that can join it, and whether more would not fit."""
        batch, rows = [self._waiting[0]], self._waiting[0].rows
        for job in self._waiting[1:]:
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
