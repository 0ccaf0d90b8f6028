"""Reads JSON requests: TensorFlow Serving's, and those of KServe's protocol, version 2."""

import base64
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tftrt_ops.input_files.rules import (
    MAX_RANK,
    TOO_DEEP,
    UNNAMED,
    Arrays,
    check_count,
    check_distinct,
)

_FORMS = 'a .npy or .npz file, an image, warm-up records, or JSON with "instances" or "inputs"'


class KServeArrays(Arrays):
    """Triton has no empty shapes, so a request may give an input a last axis of 1 that it lacks."""

    def for_inputs(self, specs: Mapping[str, Any]) -> Arrays:
        def is_padded(name: str, array: NDArray[Any]) -> bool:
            rank = specs[name].shape.rank if name in specs else None
            return rank is not None and array.shape[rank:] == (1,)

        return {name: x[..., 0] if is_padded(name, x) else x for name, x in self.items()}


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | bytes:
    check_distinct([name for name, _ in pairs])
    if len(pairs) != 1 or pairs[0][0] != "b64" or not isinstance(pairs[0][1], str):
        return dict(pairs)
    text = "".join(pairs[0][1].split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise ValueError(f"the b64 value {text[:40]!r} is not base64") from None


def read_request(data: bytes) -> Arrays:
    try:
        request = json.loads(data, object_pairs_hook=_json_object)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except UnicodeDecodeError:
        raise ValueError(f"it must be {_FORMS} in UTF-8 or UTF-16") from None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise ValueError(
                f"more follows the first JSON value, at line {error.lineno}. A file is one "
                f"sample: {_FORMS}"
            ) from None
        raise ValueError(f"it must be {_FORMS}. As JSON: {error}") from None

    keys = {"instances", "inputs"} & request.keys() if isinstance(request, dict) else set()
    if len(keys) == 2:
        raise ValueError('it has both "instances" and "inputs". Keep one')
    if not keys:
        raise ValueError(
            'it is not a predict request. Write {"inputs": {"NAME": VALUES}}, or '
            '{"instances": [ROW, ...]}'
        )
    if isinstance(listed := request.get("inputs"), list) and dict in map(type, listed):
        return _kserve(listed)
    columns = request["inputs"] if "inputs" in keys else _columns(request["instances"])
    named = columns if isinstance(columns, dict) else {UNNAMED: columns}
    check_count(len(named))
    arrays = {}
    for name, values in named.items():
        try:
            arrays[name] = _to_array(values)
        except ValueError as error:
            raise ValueError(f"in {name or keys.pop()}, {error}") from None
    return arrays


def _kserve(tensors: list[Any]) -> KServeArrays:
    for number, tensor in enumerate(tensors, start=1):
        named = isinstance(tensor, dict) and isinstance(tensor.get("name"), str)
        if not named or not {"shape", "data"} <= tensor.keys():
            raise ValueError(
                f'input {number} needs a "name", a "shape" and its "data", as in a KServe request. '
                'Rows of a batch go under "instances"'
            )
    check_count(len(tensors))
    check_distinct([tensor["name"] for tensor in tensors])
    arrays = KServeArrays()
    for tensor in tensors:
        try:
            arrays[tensor["name"]] = _shaped(_to_array(tensor["data"]), tensor["shape"])
        except ValueError as error:
            raise ValueError(f"in {tensor['name']}, {error}") from None
    return arrays


def _shaped(data: NDArray[Any], shape: Any) -> NDArray[Any]:
    """The data is flat, or nested as its shape says."""
    if not isinstance(shape, list) or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
        raise ValueError(f"the shape must be a list of integers, with no -1, got {shape!r:.60}")
    if len(shape) > MAX_RANK:
        raise ValueError(TOO_DEEP)
    if list(data.shape) not in (shape, [math.prod(shape)]):
        raise ValueError(f"the shape is {shape}, and the data has {list(data.shape)} values")
    return data.reshape(shape)


def _columns(rows: Any) -> Any:
    """Turns the row form of a request into the column form."""
    if not isinstance(rows, list) or not rows:
        raise ValueError('"instances" must be a list with one item for each row of the batch')
    if not isinstance(rows[0], dict):
        return rows
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            names = sorted(row) if isinstance(row, dict) else "no names"
            raise ValueError(f"instance {number} has {names}, and the first has {sorted(rows[0])}")
    return {name: [row[name] for row in rows] for name in rows[0]}


def _to_array(value: Any) -> NDArray[Any]:
    """NumPy alone would turn a mix of numbers and strings into strings, and true into 1.0."""
    shape: list[int] = []
    items = [value]
    while (kinds := set(map(type, items))) == {list}:
        lengths = sorted(set(map(len, items)))
        if len(lengths) > 1:
            raise ValueError(f"axis {len(shape)} has lists of {lengths[0]} and {lengths[-1]} items")
        if len(shape) == MAX_RANK:
            raise ValueError(TOO_DEEP)
        shape.append(lengths[0])
        items = list(itertools.chain.from_iterable(items))

    if kinds and kinds <= {str, bytes}:
        encoded = [item.encode() if isinstance(item, str) else item for item in items]
        return np.array(encoded, object).reshape(shape)
    if kinds == {bool}:
        return np.array(items, bool).reshape(shape)
    if kinds == {int}:
        low, high = min(items), max(items)
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return np.array(items, dtype).reshape(shape)
    if kinds <= {int, float}:
        try:
            return np.array(items, np.float64).reshape(shape)
        except OverflowError:
            raise ValueError("a number is too large for float64") from None
    examples = {type(item): item for item in items}.values()
    found = " and ".join(json.dumps(item, default=repr)[:40] for item in examples)
    raise ValueError(f"the values must be all numbers, all strings or all booleans, got {found}")
