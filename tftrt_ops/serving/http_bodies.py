"""The bodies of HTTP requests and answers: JSON, and after it any binary tensors."""

import dataclasses
import itertools
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from tftrt_ops.serving import tensors
from tftrt_ops.serving.refusals import Refusal
from tftrt_ops.serving.tensors import Arrays, Given, Port

# The most bytes of Python objects that each of these characters can stand for.
_PARSED_BYTES = {b",": 40, b'"': 32, b":": 96, b"[": 128, b"{": 224}
_JSON_TYPES = {dict: "an object", list: "an array", str: "a string", int: "an integer"}
_ENCODER = json.JSONEncoder(separators=(",", ":"))
_VALUES_AT_ONCE = 1 << 14


@dataclasses.dataclass
class Inference:
    id: str
    given: list[Given]
    wanted: dict[str, int]  # As `Served.infer` takes it.
    binary: Collection[str]  # The outputs to send as raw bytes.


def parse(text: bytes, most_bytes: int) -> Any:
    """JSON can take forty times its size once parsed, so that is estimated first."""
    if len(text) * max(_PARSED_BYTES.values()) > most_bytes:
        size = sum(text.count(mark) * each for mark, each in _PARSED_BYTES.items())
        if size + (0 if text.isascii() else 8 * len(text)) > most_bytes:
            raise Refusal("The JSON has too many values for the server's limit. Send binary data.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The request is not JSON: {error}.") from None


def _field(parent: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(parent, dict):
        raise Refusal(f"Expected an object with the field '{key}'.")
    value = parent.get(key, default)
    if type(value) is not kind:
        raise Refusal(f"The field '{key}' must be {_JSON_TYPES.get(kind, 'true or false')}.")
    return value


def _flat(values: list[Any]) -> list[Any]:
    while values and all(type(value) is list for value in values):
        values = list(itertools.chain.from_iterable(values))
    return values


def read_inference(request: Any, raw: memoryview, ports: Collection[str]) -> Inference:
    """`raw` is what follows the JSON, and `ports` are the model's outputs."""
    given = []
    for tensor in _field(request, "inputs", list):
        parameters = _field(tensor, "parameters", dict, {})
        data: Any
        if "binary_data_size" in parameters:
            size = _field(parameters, "binary_data_size", int)
            if not 0 <= size <= len(raw):
                raise Refusal(f"A binary_data_size must be within the {len(raw)} bytes left.")
            data, raw = raw[:size], raw[size:]
        else:
            data = _flat(_field(tensor, "data", list))
        name, datatype = _field(tensor, "name", str), _field(tensor, "datatype", str)
        given.append(Given(name, datatype, _field(tensor, "shape", list), data))
    if raw:
        raise Refusal(f"The last {len(raw)} bytes belong to no input.")
    wanted, binary = {}, set()
    for output in _field(request, "outputs", list, []):
        name, parameters = _field(output, "name", str), _field(output, "parameters", dict, {})
        wanted[name] = _field(parameters, "classification", int, 0)
        if _field(parameters, "binary_data", bool, False):
            binary.add(name)
    all_binary = _field(_field(request, "parameters", dict, {}), "binary_data_output", bool, False)
    return Inference(
        _field(request, "id", str, ""),
        given,
        wanted,
        ports if all_binary and not wanted else binary,
    )


def _filling(name: str, port: Port, count: int, data: Any) -> Given:
    """An input with no declared shape. Its last free axis takes up the values."""
    shape = [abs(n) for n in port.shape]
    if free := [axis for axis, n in enumerate(port.shape) if n < 0]:
        shape[free[-1]] = count // (math.prod(shape) or 1)
    return Given(name, port.datatype, shape, data)


def read_raw(raw: bytes, ports: Mapping[str, Port]) -> list[Given]:
    """A body that is only the data of the model's one input."""
    name, port = next(iter(ports.items()))
    if port.dtype == object:
        return [_filling(name, port, 1, [raw])]
    return [_filling(name, port, len(raw) // port.dtype.itemsize, memoryview(raw))]


def read_generation(request: Any, ports: Mapping[str, Port]) -> list[Given]:
    """Triton's short form, which has a value or an array for each input."""
    if not isinstance(request, dict):
        raise Refusal(f"Expected an object with the fields {list(ports)}.")
    values = {name: _flat([request[name]]) for name in ports if name in request}
    return [_filling(name, ports[name], len(data), data) for name, data in values.items()]


def dumps(content: Any) -> bytes:
    return _ENCODER.encode(content).encode()


def _write_values(body: bytearray, name: str, array: Any, bare: bool = False) -> None:
    """A slice at a time, since Python's numbers take up to 32 times the room of an array's."""
    flat = array.ravel()
    body += b"" if bare else b"["
    for start in range(0, flat.size, _VALUES_AT_ONCE):
        values = flat[start : start + _VALUES_AT_ONCE].tolist()
        try:
            text = dumps([v.decode() for v in values] if array.dtype == object else values)
        except UnicodeDecodeError:
            raise Refusal(f"The output {name} is not UTF-8. Ask for it as binary data.") from None
        body += b"," if start else b""
        body += memoryview(text)[1:-1]
    body += b"" if bare else b"]"


def _unclosed(fields: Mapping[str, Any]) -> bytes:
    return dumps(fields)[:-1]


def write_inference(
    about: Mapping[str, str], outputs: Arrays, binary: Collection[str]
) -> tuple[bytearray, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    body, raws = bytearray(_unclosed(about) + b',"outputs":['), []
    for index, (name, array) in enumerate(outputs.items()):
        entry = {"name": name, "datatype": tensors.DATATYPES[array.dtype], "shape": array.shape}
        body += b"," if index else b""
        if name in binary:
            raws.append(tensors.to_raw(array))
            body += dumps({**entry, "parameters": {"binary_data_size": len(raws[-1])}})
        else:
            body += _unclosed(entry) + b',"data":'
            _write_values(body, name, array)
            body += b"}"
    body += b"]}"
    length = len(body) if raws else None
    for raw in raws:
        body += raw
    return body, length


def write_generation(about: Mapping[str, str], outputs: Arrays) -> bytearray:
    body = bytearray(_unclosed(about))
    for name, array in outputs.items():
        body += b"," + dumps(name) + b":"
        _write_values(body, name, array, bare=array.size == 1)
    body += b"}"
    return body
