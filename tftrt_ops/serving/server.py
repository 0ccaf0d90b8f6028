"""Starts and stops the servers: aiohttp's and grpcio's, on an event loop in a thread of its own."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import importlib.util
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tftrt_ops.errors import SetupError
from tftrt_ops.serving.settings import Settings

if TYPE_CHECKING:
    from tftrt_ops.runtime.model import Model
    from tftrt_ops.serving.endpoint import Endpoint

_DRAIN_SECONDS = 25  # Kubernetes kills a container after 30.
_PACKAGES = ("aiohttp", "psutil", "tritonclient", "uvloop")


def require_extra() -> None:
    """Raises SetupError, with the remedy, if a package that serving needs is missing."""
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise SetupError(
            f"Serving needs {', '.join(missing)}. In the tftrt-ops checkout, run: "
            "pip install '.[serve]'"
        )


@dataclasses.dataclass
class Server:
    settings: Settings
    endpoints: list["Endpoint"]
    notes: list[str]
    _running: concurrent.futures.Future[None]

    def describe(self) -> str:
        lines = list(self.notes)
        for endpoint in self.endpoints:
            rows, cold = endpoint.max_batch, "" if endpoint.warm else "; not warmed up"
            how = f"batches of up to {rows} rows" if rows else f"no batching: {endpoint.batching}"
            lines.append(f"Model {endpoint.name}: {how}{cold}")
        ports = ", ".join(f"{kind} {port}" for kind, port in self.settings.ports.items())
        return "\n".join([*lines, f"Serving on {self.settings.host} ({ports})"])

    def wait(self, stop: threading.Event) -> None:
        """Returns once `stop` is set. Raises the cause if the servers end first."""
        while not stop.wait(0.5):
            if self._running.done():
                return self._running.result()


async def _listen(
    endpoints: list["Endpoint"],
    settings: Settings,
    listening: threading.Event,
    stop: threading.Event,
) -> None:
    from aiohttp import web

    from tftrt_ops.serving import grpc_methods, http_routes, service

    served = service.Service(endpoints, settings)
    grpc_server = grpc_methods.server(served)
    runners = {
        port: web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)
        for port, app in (
            (settings.metrics_port, http_routes.metrics_application(served)),
            (settings.http_port, http_routes.application(served)),
        )
    }
    try:
        await grpc_server.start()
        for port, runner in runners.items():
            await runner.setup()
            await web.TCPSite(runner, settings.host, port, backlog=1024).start()
        listening.set()
        await asyncio.to_thread(stop.wait)
    finally:
        draining = (runner.cleanup() for runner in runners.values())
        await asyncio.gather(grpc_server.stop(_DRAIN_SECONDS), *draining)
        for model in served.models.values():
            model.scheduler.stop()


@contextlib.contextmanager
def serve(
    model: "Model",
    settings: Settings,
    inputs: Any = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Iterator[Server]:
    """Warms the model up and then serves it. Leaving finishes the requests in flight."""
    require_extra()
    import uvloop

    from tftrt_ops.serving import endpoint

    progress("Warming up")
    endpoints, notes = endpoint.prepare(model, settings, inputs)
    settings.check_ports()
    listening, stop = threading.Event(), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        running = thread.submit(uvloop.run, _listen(endpoints, settings, listening, stop))
        try:
            server = Server(settings, endpoints, notes, running)
            server.wait(listening)
            yield server
        finally:
            stop.set()
    running.result()
