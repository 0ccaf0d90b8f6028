"""The threads that run a model on the batches that the network's process sends."""

import contextlib
import socket
import threading
import time
from collections.abc import Sequence

from tftrt_ops.serving import link
from tftrt_ops.serving.endpoint import Endpoint
from tftrt_ops.serving.refusals import Refusal, ServerFault
from tftrt_ops.serving.tensors import Arrays


class Workers:
    """Each reads a batch, runs it, and answers once the batch before it is answered.

    With two, one batch is prepared while the GPU works on the other. They end once every process
    has closed `far_end`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        near_end, self.far_end = socket.socketpair()
        with near_end:  # The files keep it open.
            self._batches, self._answers = near_end.makefile("rb"), near_end.makefile("wb")
        self._reading = threading.Lock()  # Also guards the next field.
        self._latest = threading.Lock()  # Held until the latest batch is answered.
        count = 2 if endpoint.overlap else 1
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def offer(self) -> link.Offer:
        endpoint = self._endpoint
        inputs, outputs = (
            {name: endpoint.port(spec) for name, spec in specs.items()}
            for specs in (endpoint.inputs, endpoint.outputs)
        )
        return link.Offer(endpoint.name, endpoint.max_batch, inputs, outputs, self.far_end.fileno())

    def close(self) -> None:
        """A call that does not end is left behind."""
        self.far_end.close()
        for thread in self._threads:
            thread.join(timeout=1)
        if not any(thread.is_alive() for thread in self._threads):
            with self._batches, contextlib.suppress(ConnectionError):
                self._answers.close()

    def _run(self, batch: Sequence[Arrays]) -> tuple[Sequence[Arrays | Refusal], float, float]:
        started = time.perf_counter()
        try:
            answers = self._endpoint(batch)
        except Exception as error:  # The next batch must still run.
            answers = [ServerFault(f"{type(error).__name__}: {error}") for _ in batch]
        return answers, started, time.perf_counter()

    def _answer_one(self) -> None:
        with contextlib.ExitStack() as unanswered:
            with self._reading:
                batch = link.read(self._batches)
                before, self._latest = self._latest, threading.Lock()
                unanswered.enter_context(self._latest)
            answer = self._run(batch)
            with before:
                link.write(self._answers, answer)

    def _work(self) -> None:
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                self._answer_one()
