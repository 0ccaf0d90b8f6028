"""The server's queue, with no network and no model."""

import asyncio

import numpy as np
import pytest

from tftrt_ops.serving import metrics, scheduler
from tftrt_ops.serving.refusals import Overloaded


class Queue:
    """Of batches of up to 8 rows. A request's rows hold its number."""

    def __init__(self, delay_seconds=0):
        self.sent, self.counts, self._answered, self._jobs = [], metrics.Counts(), 0, []
        self._scheduler = scheduler.Scheduler(self._send, 8, delay_seconds, self.counts)

    def _send(self, batch):
        self.sent.append([int(request["x"].flat[0]) for request in batch])

    def submit(self, rows, width=1, size=8):
        inputs = {"x": np.full((rows, width), len(self._jobs))}
        self._jobs.append(self._scheduler.submit(inputs, rows, size))
        return self._jobs[-1].answer

    def answer(self):
        self._answered += 1
        self._scheduler.deliver(self.sent[self._answered - 1], 0, 0)


def on_a_loop(test):
    return lambda: asyncio.run(test())


@on_a_loop
async def test_a_batch_grows_while_the_model_is_busy():
    queue = Queue()
    answers = [queue.submit(1), queue.submit(2), queue.submit(1, width=2), queue.submit(3)]
    assert queue.sent == [[0]]
    for _ in range(3):
        queue.answer()
    assert queue.sent == [[0], [1, 3], [2]]
    assert await asyncio.gather(*answers) == [0, 1, 2, 3] and queue.counts.pending == 0


@on_a_loop
async def test_a_few_full_batches_are_sent_ahead():
    queue = Queue()
    for rows in (1, 5, 3, 8, 8, 8):
        queue.submit(rows)
    assert queue.sent == [[0], [1, 2], [3], [4]]
    queue.answer()
    assert queue.sent[4:] == [[5]]


@on_a_loop
async def test_a_lone_request_waits_for_the_delay_and_no_longer():
    queue = Queue(0.02)
    queue.submit(1)
    assert not queue.sent
    await asyncio.sleep(0.1)
    assert queue.sent == [[0]]


@on_a_loop
async def test_a_cancelled_request_is_not_run():
    queue = Queue()
    first, second, third = (queue.submit(1) for _ in range(3))
    first.cancel()
    second.cancel()
    queue.answer()
    queue.answer()
    assert queue.sent == [[0], [2]] and await third == 2 and queue.counts.pending == 0


@on_a_loop
async def test_waiting_bytes_are_limited():
    queue = Queue()
    queue.submit(1, size=1 << 30)
    with pytest.raises(Overloaded):
        queue.submit(1)
    queue.answer()
    queue.submit(1)
    assert len(queue.sent) == 2
