"""What PyTriton cannot carry between its two processes, as arrays that it can. Both import this."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = dict[str, Any]

_ERROR = "tftrt_ops:error"
_EMPTY = "tftrt_ops:empty:"


def pack(arrays: Mapping[str, Any]) -> Arrays:
    """An empty array travels as its shape."""
    packed = {name: array for name, array in arrays.items() if array.size}
    packed.update({_EMPTY + n: np.array(a.shape) for n, a in arrays.items() if not a.size})
    return packed


def unpack(arrays: Mapping[str, Any]) -> Arrays:
    """An empty array comes back without its type, which each side knows."""
    return {
        name.removeprefix(_EMPTY): np.empty(array, bool) if name.startswith(_EMPTY) else array
        for name, array in arrays.items()
    }


def error(message: str) -> Arrays:
    text = (message or "The model failed.").encode(errors="replace")
    return {_ERROR: np.frombuffer(text, np.uint8)}


def error_in(arrays: Mapping[str, Any]) -> str | None:
    return arrays[_ERROR].tobytes().decode() if _ERROR in arrays else None
