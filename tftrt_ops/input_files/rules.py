"""What holds for a sample in any format. The readers raise ValueError with a clause."""

import collections
from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

MAX_ARRAYS = 1024
MAX_RANK = 32

UNNAMED = ""  # samples.UNNAMED, which cannot be imported without TensorFlow.
TOO_DEEP = f"it nests deeper than the limit of {MAX_RANK} levels"


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it holds {size:,} bytes, past the limit of {limit >> 30} GiB")


def check_count(count: int) -> None:
    if not 0 < count <= MAX_ARRAYS:
        raise ValueError(f"it holds {count} arrays, and a sample has 1 to {MAX_ARRAYS}")


def check_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        [(name, count)] = collections.Counter(names).most_common(1)
        raise ValueError(f"the name {name!r} appears {count} times")
