"""Finds SavedModels, and makes room for what is written."""

import contextlib
import errno
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from tftrt_ops.errors import DiskFullError, InputError

PathLike = str | os.PathLike[str]

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
WRITING = threading.RLock()  # Held while an output is half-written, so the process must not end.


def is_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in GRAPH_FILES)


def find_model(path: PathLike) -> Path:
    """The SavedModel that `path` means: a model's folder, its graph file, or a folder of numbered
    versions, of which the highest is taken, as TensorFlow Serving does."""
    given = Path(path)
    if not given.exists():
        raise FileNotFoundError(f"{given} does not exist.")
    if given.is_file():
        if given.name in GRAPH_FILES:
            return given.parent
        if given.suffix in (".keras", ".h5"):
            raise InputError(
                f"{given} is a Keras file. Make a SavedModel with model.export(folder)."
            )
        raise InputError(f"{given} is a file, and a SavedModel is a folder with saved_model.pb.")
    if is_model(given):
        return given
    inside = sorted(child for child in given.iterdir() if is_model(child))
    if versions := [child for child in inside if child.name.isdecimal()]:
        return max(versions, key=lambda child: int(child.name))
    hint = f" Did you mean {' or '.join(map(str, inside))}?" if inside else ""
    raise InputError(f"{given} is not a SavedModel: it has no saved_model.pb.{hint}")


@contextlib.contextmanager
def _on_the_disk_of(place: PathLike, otherwise: str) -> Iterator[None]:
    """TensorFlow and shutil raise errors of their own, which keep only the system's text."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        for code in (errno.ENOSPC, errno.EDQUOT):
            if (cause := os.strerror(code)) in str(error):
                full = DiskFullError(f"{cause} for {place}: free some space, or {otherwise}.")
                full.errno = code
                raise full from error
        raise


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with (
        _on_the_disk_of(tempfile.gettempdir(), "set TMPDIR to a folder on another disk"),
        tempfile.TemporaryDirectory(prefix="tftrt-ops-") as folder,
    ):
        yield Path(folder)


@contextlib.contextmanager
def writing(output: PathLike) -> Iterator[None]:
    with WRITING, _on_the_disk_of(output, "write to another disk"):
        yield


def check_output_file(path: Path, example: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write, such as {path / example}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: {path.parent} is not a folder.")


def replace(path: Path, data: bytes) -> None:
    """The file is whole, or as it was."""
    target = path.resolve()
    with (
        writing(path),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".tftrt-ops-") as near,
    ):
        staged = Path(near, target.name)
        staged.write_bytes(data)
        staged.replace(target)
