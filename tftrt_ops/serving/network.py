"""The process that runs aiohttp's and grpcio's servers. It has no TensorFlow.

Its standard input gives the settings and the models, and the end of that input stops it. On its
standard output it says None once it listens, or else the error.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import Sequence

import uvloop
from aiohttp import web

from tftrt_ops.serving import grpc_methods, http_routes, link, service
from tftrt_ops.serving.settings import Settings

_DRAIN_SECONDS = 25  # Kubernetes kills a container after 30.
_BUFFERED_BYTES = 1 << 20


async def _collect(model: service.Served, reader: asyncio.StreamReader) -> None:
    """With the model's process gone, there is nothing left to finish."""
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            model.scheduler.deliver(*await link.receive(reader))
    os._exit(1)


async def _connect(
    offer: link.Offer, settings: Settings
) -> tuple[service.Served, asyncio.Task[None]]:
    end = socket.socket(fileno=offer.descriptor)
    reader, writer = await asyncio.open_unix_connection(sock=end, limit=_BUFFERED_BYTES)
    model = service.Served(offer, lambda batch: writer.writelines(link.encode(batch)), settings)
    return model, asyncio.create_task(_collect(model, reader))


async def _listen(settings: Settings, offers: Sequence[link.Offer]) -> None:
    connected = [await _connect(offer, settings) for offer in offers]
    served = service.Service([model for model, _ in connected], settings)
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
        link.write(sys.stdout.buffer, None)
        await asyncio.to_thread(sys.stdin.buffer.read)
    finally:
        draining = (runner.cleanup() for runner in runners.values())
        await asyncio.gather(grpc_server.stop(_DRAIN_SECONDS), *draining)


def main() -> None:
    # These are for the model's process, which then stops this one.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        uvloop.run(_listen(*link.read(sys.stdin.buffer)))
    except (OSError, RuntimeError) as error:  # As when a port was taken a moment ago.
        link.write(sys.stdout.buffer, str(error))


if __name__ == "__main__":
    main()
