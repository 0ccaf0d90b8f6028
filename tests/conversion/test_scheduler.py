"""The server's queue, with no network and no model."""

import asyncio

import numpy as np
import pytest

from tftrt_ops.serving import metrics, scheduler


@pytest.mark.parametrize("delay_seconds", [0, 2e-5])
def test_a_lone_request_never_waits_for_the_next(delay_seconds):
    """The wake-up that can be lost is a race, so this takes many turns."""

    async def one_by_one(count):
        queue = scheduler.Scheduler(list, 8, delay_seconds, metrics.Counts())
        try:
            for number in range(count):
                job = queue.submit({"x": np.array([number])}, rows=1, size=8)
                assert (await asyncio.wait_for(job.answer, 30))["x"] == number
        finally:
            queue.stop()

    asyncio.run(one_by_one(20_000))
