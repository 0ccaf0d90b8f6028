"""Puts a finished model in place, whole or not at all, and replaces nothing but a model."""

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tftrt_ops.errors import InputError
from tftrt_ops.model import files

_STAGING = ".tftrt-ops-staging"
_NOT_CONTENT = ("lost+found", _STAGING)  # The first is in the root of a new file system.


def _contents(folder: Path) -> list[Path]:
    """The graph file is last: until it is there, nothing takes the folder for a model."""
    found = [path for path in folder.iterdir() if path.name not in _NOT_CONTENT]
    return sorted(found, key=lambda path: (path.name in files.GRAPH_FILES, path.name))


def _require_replaceable(output: Path, overwrite: bool) -> None:
    if not output.exists() or (output.is_dir() and not _contents(output)):
        return
    if not files.is_model(output):
        raise FileExistsError(
            f"{output} exists and is not a SavedModel. Even --force, or overwrite=True, replaces "
            "only a SavedModel or an empty folder. Name a new folder."
        )
    folders = (path for part in _contents(output) for path in part.glob("**"))
    if inner := next(filter(files.is_model, folders), None):
        raise FileExistsError(f"{output} holds another model, {inner}. Name a new folder.")
    if not overwrite:
        raise FileExistsError(f"{output} exists. To replace it, pass --force, or overwrite=True.")


def check_output(output: Path, source: Path, overwrite: bool) -> None:
    """Raises now for what would stop `publish` later."""
    target = output.resolve()
    if source.resolve().is_relative_to(target) or target.is_relative_to(source.resolve()):
        raise InputError(f"The output {output} overlaps the model {source}. Choose another folder.")
    if Path.cwd().is_relative_to(target):
        raise InputError(f"The output {output} holds the working directory. Choose another folder.")
    _require_replaceable(output, overwrite)
    nearest = next(folder for folder in (target, *target.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise PermissionError(f"Cannot write {output}: {nearest} is not a writable folder.")
    if (target / _STAGING).exists():
        raise FileExistsError(
            f"Another conversion is writing {output}, or was killed while it did. If none is "
            f"running, delete {target / _STAGING}."
        )


def _exchange(a: Path, b: Path) -> bool:
    """Swaps two paths in one step, where the C library and the file system can."""
    at_cwd, exchange = -100, 2
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(at_cwd, os.fsencode(a), at_cwd, os.fsencode(b), exchange) == 0


@contextlib.contextmanager
def _staging_in(folder: Path) -> Iterator[Path]:
    """Its fixed name keeps a second writer out."""
    (folder / _STAGING).mkdir()
    try:
        yield folder / _STAGING
    finally:
        shutil.rmtree(folder / _STAGING)


def _rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """If one fails, the earlier ones are undone."""
    with contextlib.ExitStack() as undo:
        for old, new in moves:
            old.rename(new)
            undo.callback(new.rename, old)
        undo.pop_all()


def _refill(finished: Path, target: Path, overwrite: bool) -> None:
    """Changes what a folder holds and not the folder, which may be a mount point."""
    with _staging_in(target) as staging:
        new, old = staging / "new", staging / "old"
        shutil.move(finished, new)
        old.mkdir()
        _require_replaceable(target, overwrite)
        leaving = [(path, old / path.name) for path in reversed(_contents(target))]
        _rename_all([*leaving, *((path, target / path.name) for path in _contents(new))])


def publish(finished: Path, output: Path, overwrite: bool) -> None:
    """A reader of `output` finds the old model, the new one or no graph file, and never a mix."""
    with files.writing(output):
        _publish(finished, output.resolve(), overwrite)


def _publish(finished: Path, target: Path, overwrite: bool) -> None:
    _require_replaceable(target, overwrite)
    if target.exists():
        stays = os.path.ismount(target) or not os.access(target.parent, os.W_OK)
        if stays or not _contents(target):
            return _refill(finished, target, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tftrt-ops-") as nearby:
        staged = Path(shutil.move(finished, Path(nearby, "new")))
        _require_replaceable(target, overwrite)  # The copy may have taken a while.
        if not target.exists():
            staged.rename(target)
        elif not _exchange(staged, target):
            _refill(staged, target, overwrite)
