"""The server's queue, with no network and no model."""

import asyncio
import threading

import numpy as np
import pytest

from tftrt_ops.serving import metrics, scheduler


@pytest.mark.parametrize("delay_seconds", [0, 2e-5])
def test_a_lone_request_never_waits_for_the_next(delay_seconds):
    """The wake-up that can be lost is a race, so this takes many turns."""

    async def one_by_one(count):
        queue = scheduler.Scheduler(list, 8, delay_seconds, metrics.Counts(), overlap=True)
        try:
            for number in range(count):
                job = queue.submit({"x": np.array([number])}, rows=1, size=8)
                assert (await asyncio.wait_for(job.answer, 30))["x"] == number
        finally:
            queue.stop()

    asyncio.run(one_by_one(20_000))


def most_at_once(rows, overlap):
    """Sends four requests, of which the first stays in the model until another joins it there."""
    inside, joined, counts = [], threading.Event(), []

    def model(requests):
        inside.append(requests)
        counts.append(len(inside))
        if len(inside) > 1:
            joined.set()
        joined.wait(30 if overlap and rows == 8 else 0.2)
        inside.pop()
        return requests

    async def send():
        queue = scheduler.Scheduler(model, 8, 0, metrics.Counts(), overlap)
        try:
            jobs = [queue.submit({"x": np.full(rows, 0)}, rows, 8)]
            while not counts:
                await asyncio.sleep(0.001)
            jobs += [queue.submit({"x": np.full(rows, n)}, rows, 8) for n in (1, 2, 3)]
            return [(await job.answer)["x"][0] for job in jobs]
        finally:
            queue.stop()

    assert asyncio.run(send()) == [0, 1, 2, 3]
    return max(counts)


@pytest.mark.parametrize(("rows", "overlap", "most"), [(8, True, 2), (8, False, 1), (1, True, 1)])
def test_only_a_full_batch_starts_beside_another(rows, overlap, most):
    assert most_at_once(rows, overlap) == most
