"""Joins one model's waiting requests into batches, and hands back their answers."""

import asyncio
import collections
import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence

from tftrt_ops.serving.metrics import Counts
from tftrt_ops.serving.refusals import Overloaded, Refusal
from tftrt_ops.serving.tensors import Arrays

MAX_WAITING = 1024
_MAX_WAITING_BYTES = 1 << 30
_MOST_SENT = 4  # Two run, and two are ready.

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

    The model answers each batch that `send` gives it, in order, through `deliver`. Full batches
    are sent ahead, so that it never waits for one. A batch with room left grows until it is idle.
    """

    def __init__(
        self,
        send: Callable[[list[Arrays]], None],
        max_batch: int,
        delay_seconds: float,
        counts: Counts,
    ) -> None:
        self._send, self._max_batch, self._delay = send, max_batch, delay_seconds
        self._counts, self._bytes = counts, 0
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Job] = []
        self._sent: collections.deque[list[Job]] = collections.deque()
        self._alarm: asyncio.Handle | None = None

    def submit(self, inputs: Arrays, rows: int, size: int) -> Job:
        waiting = self._counts.pending
        if waiting >= MAX_WAITING or (waiting and self._bytes + size > _MAX_WAITING_BYTES):
            raise Overloaded(f"{waiting} requests are waiting, with {self._bytes:,} bytes.")
        self._counts.pending += 1
        self._bytes += size
        shapes = [inputs[name].shape[1:] for name in sorted(inputs)]
        job = Job(inputs, rows, size, shapes, time.perf_counter(), self._loop.create_future())
        self._waiting.append(job)
        self._dispatch()
        return job

    def deliver(self, answers: Sequence[Answer], started: float, finished: float) -> None:
        totals = self._counts.totals
        totals["exec_count"] += 1
        for job, answer in zip(self._sent.popleft(), answers, strict=True):
            self._forget(job)
            if not job.answer.cancelled():
                totals["queue_duration_us"] += (started - job.arrived) * 1e6
                totals["compute_infer_duration_us"] += (finished - started) * 1e6
                job.finished = finished
                job.answer.set_result(answer)
        self._dispatch()

    def _forget(self, job: Job) -> None:
        self._counts.pending -= 1
        self._bytes -= job.size

    def _dispatch(self) -> None:
        while self._waiting and len(self._sent) < _MOST_SENT:
            batch, full = self._next_batch()
            if not full and (self._sent or self._wakes_later()):
                return
            wanted = []
            for job in batch:
                self._waiting.remove(job)
                if job.answer.cancelled():
                    self._forget(job)
                else:
                    wanted.append(job)
            if wanted:
                self._sent.append(wanted)
                self._send([job.inputs for job in wanted])

    def _wakes_later(self) -> bool:
        """Sets the alarm, if the oldest job may still wait for others."""
        if self._alarm:
            self._alarm.cancel()
        patience = self._waiting[0].arrived + self._delay - time.perf_counter()
        self._alarm = self._loop.call_later(patience, self._dispatch) if patience > 0 else None
        return patience > 0

    def _next_batch(self) -> tuple[list[Job], bool]:
        """The oldest job and those that can join it, and whether more would not fit."""
        batch, rows = [self._waiting[0]], self._waiting[0].rows
        for job in itertools.islice(self._waiting, 1, None):
            if rows >= self._max_batch:
                break
            if job.row_shapes == batch[0].row_shapes:
                rows += job.rows
                if rows <= self._max_batch:
                    batch.append(job)
        return batch, rows >= self._max_batch
