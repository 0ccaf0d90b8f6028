"""Shows progress, and keeps the libraries' own output off the screen."""

import contextlib
import dataclasses
import datetime
import faulthandler
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from rich.console import Console
from rich.progress import Progress as Spinner
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

Progress = Callable[[str], None]


@dataclasses.dataclass
class Result:
    data: Any  # For --json.
    text: str
    status: int = 0
    error: str = ""


@dataclasses.dataclass
class Screen:
    progress: Progress
    clear: Callable[[], None] = lambda: None  # Any thread may call it.


@contextlib.contextmanager
def _redirected(descriptor: int, to: int) -> Iterator[None]:
    """TensorFlow and TensorRT write to the descriptors, not to Python's streams."""
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(saved, descriptor)
        os.close(saved)


def _lines(screen: TextIO) -> Progress:
    start = time.monotonic()

    def progress(step: str) -> None:
        elapsed = datetime.timedelta(seconds=int(time.monotonic() - start))
        print(f"[{elapsed}] {step}..." if elapsed else f"{step}...", file=screen, flush=True)

    return progress


@contextlib.contextmanager
def _progress(screen: TextIO, animated: bool) -> Iterator[Screen]:
    if not animated:
        yield Screen(_lines(screen))
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Spinner(
        *columns,
        console=Console(file=screen),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as spinner:
        task = spinner.add_task("Starting")
        yield Screen(lambda step: spinner.update(task, description=step), spinner.stop)


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[Screen]:
    if not verbose:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"  # Reports quote TF-TRT's warnings.
    with contextlib.ExitStack() as stack:
        screen = stack.enter_context(os.fdopen(os.dup(2), "w"))
        if not verbose:
            stack.enter_context(_redirected(2, stack.enter_context(open(os.devnull, "w")).fileno()))
        stack.enter_context(_redirected(1, 2))
        faulthandler.enable(screen)
        stack.callback(faulthandler.disable)
        yield stack.enter_context(_progress(screen, screen.isatty() and not verbose))


def mute() -> None:
    """For the rest of the process: the libraries also log while they shut down."""
    with open(os.devnull, "w") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
