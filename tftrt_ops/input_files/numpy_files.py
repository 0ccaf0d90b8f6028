"""Reads .npy and .npz files, and never unpickles."""

import math
import re
import tokenize
import zipfile
import zlib
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tftrt_ops.input_files.rules import (
    MAX_RANK,
    TOO_DEEP,
    UNNAMED,
    Arrays,
    check_count,
    check_distinct,
    check_size,
)


def read_npy(file: IO[bytes], size: int) -> NDArray[Any]:
    """Compares the header with the size of the file before any memory is taken."""
    numpy_format: Any = npy  # These functions have no annotations.
    try:
        first_version = numpy_format.read_magic(file) == (1, 0)
        read: Any = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise ValueError(f"its header is damaged ({str(error).splitlines()[0]})") from None
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled Python objects, which could run code. Save arrays of numbers or "
            "strings, and a dict as np.savez(file, **arrays)"
        )
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise ValueError(f"its type is {dtype}, and no tensor has that. Save bfloat16 as float32")
    if len(shape) > MAX_RANK:
        raise ValueError(TOO_DEEP)
    wanted, present = math.prod(shape) * dtype.itemsize, size - file.tell()
    if wanted != present or not all(0 <= extent < 2**63 for extent in shape):
        cause = "it holds more than one array" if 0 <= wanted < present else "it is cut short"
        raise ValueError(
            f"{cause} or damaged: {dtype}{list(shape)} takes {wanted:,} bytes, "
            f"and {present:,} follow the header"
        )
    file.seek(0)
    array = numpy_format.read_array(file, allow_pickle=False)
    return np.asarray(array, dtype.newbyteorder("="), order="C")


def read_npz(file: IO[bytes], max_bytes: int) -> Arrays:
    try:
        with zipfile.ZipFile(file) as archive:
            arrays = _read_members(archive, max_bytes)
    # zipfile raises RuntimeError for a password or an unknown method, and OSError for bad offsets.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise ValueError(f"the archive is damaged or unreadable ({error})") from None
    if list(arrays) == ["arr_0"]:
        return {UNNAMED: arrays["arr_0"]}
    if unnamed := [name for name in arrays if re.fullmatch(r"arr_\d+", name)]:
        raise ValueError(
            f"it does not say which input takes {', '.join(unnamed)}. Name each array, as in "
            "np.savez(file, x=x, y=y), and put each sample in a file of its own"
        )
    return arrays


def _read_members(archive: zipfile.ZipFile, max_bytes: int) -> Arrays:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not member.filename.startswith("__MACOSX/")
    ]
    names = [member.filename.removesuffix(".npy") for member in members]
    check_count(len(members))
    check_distinct(names)
    check_size(sum(member.file_size for member in members), max_bytes)
    arrays = {}
    for name, member in zip(names, members, strict=True):
        if not member.filename.endswith(".npy"):
            raise ValueError(f"it is an archive with {member.filename}, which is not a .npy file")
        # Only for these methods does zipfile unpack no more than it is asked for.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is not compressed as np.savez_compressed does it")
        try:
            with archive.open(member) as content:
                arrays[name] = read_npy(content, member.file_size)
        except ValueError as error:
            raise ValueError(f"array {name}: {error}") from None
    return arrays
