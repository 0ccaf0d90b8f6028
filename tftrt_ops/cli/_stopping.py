"""Ends the command on a signal, and leaves no file behind."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

from tftrt_ops.model import files

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_UNWIND = 0.5


def _unwind(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def unwind_on_signals() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves one.
            signal.signal(number, _unwind)


def _watch(signals: int, scratch: Path, tidy: Callable[[], None]) -> None:
    with open(signals, "rb", buffering=0) as pipe:
        number = next((n for [n] in iter(lambda: pipe.read(1), b"") if n in _SIGNALS), None)
        if number is None:
            return
        time.sleep(_SECONDS_TO_UNWIND)
        with files.WRITING:
            try:
                shutil.rmtree(scratch, ignore_errors=True)
                tidy()
            finally:
                os._exit(128 + number)


@contextlib.contextmanager
def even_in_native_code(tidy: Callable[[], None]) -> Iterator[None]:
    """Python handles a signal only once native code returns, and TensorRT 8 cannot cancel a build.
    So all temporary files go in one folder, and a thread removes that and ends the process."""
    with files.scratch() as scratch:
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        threading.Thread(target=_watch, args=(reading, scratch, tidy), daemon=True).start()
        before = tempfile.tempdir, signal.set_wakeup_fd(writing)
        tempfile.tempdir = str(scratch)
        try:
            yield
        finally:
            tempfile.tempdir = before[0]
            signal.set_wakeup_fd(before[1])
            os.close(writing)
