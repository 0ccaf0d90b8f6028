"""Starts and stops a server: the model runs in this process, and the network in another.

In one process, the two would take turns at Python's lock, and the GPU would wait for both.
"""

import contextlib
import dataclasses
import importlib.util
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tftrt_ops.errors import SetupError
from tftrt_ops.serving.settings import Settings

if TYPE_CHECKING:
    from tftrt_ops.runtime.model import Model
    from tftrt_ops.serving.endpoint import Endpoint
    from tftrt_ops.serving.link import Offer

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
    _network: "subprocess.Popen[bytes]"

    def describe(self) -> str:
        lines = list(self.notes)
        for endpoint in self.endpoints:
            rows, cold = endpoint.max_batch, "" if endpoint.warm else "; not warmed up"
            how = f"batches of up to {rows} rows" if rows else f"no batching: {endpoint.batching}"
            lines.append(f"Model {endpoint.name}: {how}{cold}")
        ports = ", ".join(f"{kind} {port}" for kind, port in self.settings.ports.items())
        return "\n".join([*lines, f"Serving on {self.settings.host} ({ports})"])

    def wait(self, stop: threading.Event) -> None:
        """Returns once `stop` is set. Raises OSError if the network's process ends first."""
        while not stop.wait(0.5):
            if (status := self._network.poll()) is not None:
                raise OSError(f"The server's network process ended, with the status {status}.")


def _environment(settings: Settings) -> dict[str, str]:
    """Left alone, glibc returns each large request's memory, and the next one faults it in anew."""
    return {
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(settings.max_parsed_bytes),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }


@contextlib.contextmanager
def _network(settings: Settings, offers: Sequence["Offer"]) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields once it listens, and on leaving waits for it to finish its requests."""
    from tftrt_ops.serving import link

    process = subprocess.Popen(
        [sys.executable, "-m", "tftrt_ops.serving.network"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[offer.descriptor for offer in offers],
        start_new_session=True,  # Ctrl-C is for this process.
        cwd="/",  # With PYTHONPATH, it imports what this process does.
        env=_environment(settings),
    )
    with process:
        assert process.stdin and process.stdout
        try:
            link.write(process.stdin, (settings, offers))
            error = link.read(process.stdout)
        except (EOFError, BrokenPipeError):
            error = f"its network process ended, with the status {process.wait()}"
        if error:
            raise OSError(f"The server cannot start: {error}.")
        yield process


@contextlib.contextmanager
def serve(
    model: "Model",
    settings: Settings,
    inputs: Any = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Iterator[Server]:
    """Warms the model up and then serves it. Leaving finishes the requests in flight."""
    require_extra()
    from tftrt_ops.serving import endpoint, workers

    progress("Warming up")
    endpoints, notes = endpoint.prepare(model, settings, inputs)
    settings.check_ports()
    with contextlib.ExitStack() as stack:
        teams = [stack.enter_context(contextlib.closing(workers.Workers(e))) for e in endpoints]
        with _network(settings, [team.offer() for team in teams]) as process:
            yield Server(settings, endpoints, notes, process)
