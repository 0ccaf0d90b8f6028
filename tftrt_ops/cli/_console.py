"""Shows progress, and keeps the libraries' own output off the screen."""

import contextlib
import dataclasses
import faulthandler
import os
import sys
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


@contextlib.contextmanager
def _progress(screen: TextIO, animated: bool) -> Iterator[Progress]:
    if not animated:
        yield lambda step: print(f"{step}...", file=screen, flush=True)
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
        yield lambda step: spinner.update(task, description=step)


@contextlib.contextmanager
def working(verbose: bool) -> Iterator[Progress]:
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
