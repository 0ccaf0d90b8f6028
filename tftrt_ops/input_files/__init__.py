"""Reads sample inputs from users' files. docs/inputs.md lists the forms and the limits."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from tftrt_ops.errors import InputError
from tftrt_ops.input_files import images, numpy_files, requests, rules, warmup
from tftrt_ops.input_files.images import Image as Image
from tftrt_ops.input_files.rules import MAX_ARRAYS as MAX_ARRAYS
from tftrt_ops.input_files.rules import MAX_RANK as MAX_RANK
from tftrt_ops.input_files.rules import Arrays as Arrays
from tftrt_ops.model import files

MAX_ARRAY_BYTES = 4 << 30  # For all the arrays of a file together, once unpacked.
MAX_JSON_BYTES = 256 << 20

_WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
_LITTER = (".", "__MACOSX", "Thumbs.db", "desktop.ini")  # How the names of such files start.


def read_samples(
    *paths: files.PathLike, pixel_range: Sequence[float] | None = None
) -> list[Arrays | Image]:
    """The samples in files and folders, as `convert` takes them. A model's folder stands for its
    warm-up records. `pixel_range` is what black and white are to the model.

    The content decides a format, not the suffix. Raises ValueError with the file and the cause.
    """
    images.check_range(pixel_range)
    found = (file for path in map(Path, paths) for file in _files(path))
    return [sample for file in found for sample in _read_file(file, pixel_range)]


def read_sample(path: files.PathLike) -> Arrays | Image:
    """The one sample in a file: its arrays by input name, where a lone one may have the key ""."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Use read_samples.")
    first, *others = _read_file(path, None)
    if others:
        raise InputError(f"{path} holds {len(others) + 1} samples. Use read_samples.")
    return first


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files.is_model(path) or any(map(files.is_model, path.glob("[0-9]*"))):
        records = files.find_model(path) / _WARMUP_FILE
        if not records.exists():
            raise InputError(f"{path} is a model, and has no warm-up records at {records}.")
        return [records]
    if not (found := list(_inside(path))):
        raise InputError(f"The folder {path} holds no samples.")
    return found


def _inside(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(_LITTER):
            yield from _inside(path) if path.is_dir() else [path]


def _read_file(
    path: files.PathLike, pixel_range: Sequence[float] | None
) -> Sequence[Arrays | Image]:
    try:
        with open(path, "rb") as file:
            return _read(file if file.seekable() else io.BytesIO(_read_at_most(file)), pixel_range)
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def _read_at_most(file: IO[bytes]) -> bytes:
    data = file.read(MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"it is past the limit of {MAX_JSON_BYTES >> 20} MiB. Use an .npz file")
    return data


def _read(file: IO[bytes], pixel_range: Sequence[float] | None) -> Sequence[Arrays | Image]:
    start, size = file.read(warmup.HEADER_BYTES), file.seek(0, os.SEEK_END)
    file.seek(0)
    if not start:
        raise ValueError("it is empty")
    if start.startswith(npy.MAGIC_PREFIX):
        rules.check_size(size, MAX_ARRAY_BYTES)
        return [{rules.UNNAMED: numpy_files.read_npy(file, size)}]
    if warmup.is_header(start):  # A record's length can begin as any of the others do.
        return warmup.read(file, size, MAX_ARRAY_BYTES)
    if start.startswith(b"PK"):
        return [numpy_files.read_npz(file, MAX_ARRAY_BYTES)]
    if start.startswith(b"\x80"):
        raise ValueError("it is a pickle, which could run code. Save the arrays with np.savez")
    data = _read_at_most(file)
    return [images.read(data, pixel_range) or requests.read_request(data)]
