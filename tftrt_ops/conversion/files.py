"""Finds SavedModels, and writes them all at once or not at all."""

import contextlib
import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


def _is_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _GRAPH_FILES)


def find_model(path: PathLike) -> Path:
    """The SavedModel that `path` means: a model's folder, its graph file, or a folder of numbered
    versions, of which the highest is taken, as TensorFlow Serving does."""
    given = Path(path)
    if not given.exists():
        raise FileNotFoundError(f"{given} does not exist.")
    if given.is_file():
        if given.name in _GRAPH_FILES:
            return given.parent
        if given.suffix in (".keras", ".h5"):
            raise ValueError(
                f"{given} is a Keras file. Make a SavedModel with model.export(folder)."
            )
        raise ValueError(f"{given} is a file, and a SavedModel is a folder with saved_model.pb.")
    if _is_model(given):
        return given
    inside = sorted(child for child in given.iterdir() if _is_model(child))
    if versions := [child for child in inside if child.name.isdecimal()]:
        return max(versions, key=lambda child: int(child.name))
    hint = f" Did you mean {' or '.join(map(str, inside))}?" if inside else ""
    raise ValueError(f"{given} is not a SavedModel: it has no saved_model.pb.{hint}")


def check_output(output: Path, source: Path, overwrite: bool) -> None:
    target = output.resolve()
    if source.resolve().is_relative_to(target) or target.is_relative_to(source.resolve()):
        raise ValueError(f"The output {output} overlaps the model {source}. Choose another folder.")
    if Path.cwd().is_relative_to(target):
        raise ValueError(f"The output {output} holds the working directory. Choose another folder.")
    occupied = target.exists() and (not target.is_dir() or any(target.iterdir()))
    if occupied and not overwrite:
        raise FileExistsError(f"{output} exists. To replace it, pass --force, or overwrite=True.")
    parent = next(folder for folder in target.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise PermissionError(f"Cannot write {output}: {parent} is not a writable folder.")


def _exchange(a: Path, b: Path) -> bool:
    """Swaps two paths in one step, where the C library and the file system can."""
    at_cwd, exchange = -100, 2
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(at_cwd, os.fsencode(a), at_cwd, os.fsencode(b), exchange) == 0


def publish(finished: Path, output: Path, overwrite: bool) -> None:
    """Moves a finished model into place. At every moment `output` is the old model or the new."""
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tftrt-ops-") as nearby:
        staged, old = Path(nearby, "new"), Path(nearby, "old")
        shutil.move(finished, staged)
        if not overwrite or not target.exists():
            staged.rename(target)
        elif not _exchange(staged, target):
            target.rename(old)
            try:
                staged.rename(target)
            except BaseException:
                old.rename(target)
                raise


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tftrt-ops-") as folder:
        yield Path(folder)
