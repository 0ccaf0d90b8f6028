"""All that is needed to build an engine, and the one file that holds it. See docs/formats.md."""

import dataclasses
import itertools
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tftrt_ops.model.report import Range
from tftrt_ops.native import interface, serialization

FORMAT_VERSION = 2
_PLAIN_VERSION = 1  # Of a file with no specialized engines.
NO_COUNT = -1


@dataclasses.dataclass(frozen=True)
class Port:
    name: str  # Of an input or output of the ONNX model.
    dtype: str  # TensorFlow's: float32, float16, int32, bool, or int64, which is int32 in ONNX.
    # An output may be padded. Its elements are then at the start of its memory, and this has, for
    # each axis, the number of the count that is its true length, or NO_COUNT.
    counts: tuple[int, ...] = ()
    check: int = NO_COUNT  # The number of a count that is negative if the output is not right.


def count_name(number: int) -> str:
    """A further output of the ONNX model, an int32 scalar, which only the engine's op reads."""
    return f"count_{number}"


@dataclasses.dataclass(frozen=True)
class WeightRef:
    """An initializer that the ONNX model reads and does not hold. It has its variable's type."""

    name: str
    variable: int
    view: tuple[int, ...]
    permutation: tuple[int, ...]
    shape: tuple[int, ...]  # variable.reshape(view).transpose(permutation).reshape(shape)


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    onnx: bytes
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: tuple[WeightRef, ...] = ()
    precision: str = "FP32"
    level: int = 3
    workspace: int = 0  # In bytes. 0 leaves the limit to TensorRT.
    ranges: tuple[Range, ...] | None = None  # One an input. With none, the first call decides.
    calibration: bytes = b""
    replayable: bool = True
    specialized: tuple["Recipe", ...] = ()  # The same work and ports, each for exact shapes.


@dataclasses.dataclass(frozen=True)
class Host:
    """What a plan depends on."""

    gpu: str
    capability: int  # 90 is 9.0.
    tensorrt: int  # 8601 is 8.6.1.
    tf32: bool
    deterministic: bool


@dataclasses.dataclass(frozen=True)
class Built:
    plan: bytes
    host: Host
    calibration: bytes = b""
    # These two are not stored.
    layers: tuple[str, ...] = ()
    batches_used: int = 0  # By calibration, which takes batches of one shape only.
    specialized: Mapping[str, "Built"] = dataclasses.field(default_factory=dict)  # By name.


def _fields(recipe: Recipe, host: Host | None) -> dict[str, Any]:
    ranges = [None] * len(recipe.inputs) if recipe.ranges is None else recipe.ranges
    groups: dict[str, Mapping[str, Any]] = {"host": vars(host) if host else {}}
    for i, (port, bounds) in enumerate(zip(recipe.inputs, ranges, strict=True)):
        groups[f"input.{i}"] = {"name": port.name, "type": port.dtype, **_bounds(bounds)}
    for i, port in enumerate(recipe.outputs):
        groups[f"output.{i}"] = {"name": port.name, "type": port.dtype, **_padding(port)}
    for i, weight in enumerate(recipe.weights):
        groups[f"weight.{i}"] = vars(weight)
    fields = {f"{at}.{key}": value for at, group in groups.items() for key, value in group.items()}
    for key in ("precision", "level", "workspace", "replayable"):
        fields[key] = getattr(recipe, key)
    # NumPy's integers would be stored as floats.
    return {
        key: [int(n) for n in value] if isinstance(value, list | tuple) else value
        for key, value in fields.items()
    }


def _bounds(bounds: Range | None) -> dict[str, list[int]]:
    """int64 values are saturated, as they are on their way into the engine."""
    return {
        key: [max(-(2**31), min(n, 2**31 - 1)) for n in numbers]
        for key, numbers in (vars(bounds) if bounds else {}).items()
        if key != "dtype" and numbers is not None
    }


def _padding(port: Port) -> dict[str, Any]:
    counts = {"counts": port.counts} if port.counts else {}
    return counts if port.check == NO_COUNT else {**counts, "check": port.check}


def _parts(recipe: Recipe, built: Built | None) -> list[bytes]:
    fields, following = _fields(recipe, built.host if built else None), []
    for i, each in enumerate(recipe.specialized):
        parts = _parts(each, built.specialized.get(each.name) if built else None)
        fields[f"specialized.{i}.size"] = sum(map(len, parts))
        fields[f"specialized.{i}.checksum"] = zlib.crc32(parts[0])
        following += parts
    sections = [
        serialization.serialize(recipe.name, fields),
        recipe.onnx,
        (built.calibration if built else b"") or recipe.calibration,
        built.plan if built else b"",
    ]
    header = b"TFTE" + struct.pack("<I", FORMAT_VERSION if following else _PLAIN_VERSION)
    header += b"".join(struct.pack("<QI", len(part), zlib.crc32(part)) for part in sections)
    return [header, struct.pack("<I", zlib.crc32(header)), *sections, *following]


def encode(recipe: Recipe, built: Built | None = None) -> bytes:
    return b"".join(_parts(recipe, built))


def write(path: Path, recipe: Recipe, built: Built | None = None) -> None:
    """Raises ValueError for a recipe that could not be read back."""
    outline = built and dataclasses.replace(built, plan=built.plan[:1], specialized={})
    decode(encode(dataclasses.replace(recipe, onnx=b""), outline))
    with path.open("wb") as file:
        file.writelines(_parts(recipe, built))


def _group(fields: Mapping[str, Any], at: str) -> dict[str, Any]:
    return {key[len(at) :]: value for key, value in fields.items() if key.startswith(at)}


def _groups(fields: Mapping[str, Any], kind: str) -> Iterator[dict[str, Any]]:
    return itertools.takewhile(bool, (_group(fields, f"{kind}.{i}.") for i in itertools.count()))


def decode(data: bytes) -> tuple[Recipe, Built | None]:
    """Raises ValueError, with the reason, if any of it is damaged or of a later version."""
    answer = interface.parse_engine_file(data)
    if "error" in answer:
        raise ValueError(answer["error"])
    fields = answer["fields"]
    onnx, calibration, plan = (
        data[start : start + size]
        for start, size in map(answer.get, ("onnx", "calibration", "plan"))
    )
    specialized = [
        decode(data[start : start + size]) for start, size in answer.get("specialized", ())
    ]
    inputs = list(_groups(fields, "input"))
    ranges = tuple(
        Range(p["type"], p["min"], p["max"], p.get("min_values"), p.get("max_values"))
        for p in inputs
        if "min" in p
    )
    recipe = Recipe(
        answer["name"],
        onnx,
        inputs=tuple(Port(p["name"], p["type"]) for p in inputs),
        outputs=tuple(
            Port(p["name"], p["type"], tuple(p.get("counts", ())), p.get("check", NO_COUNT))
            for p in _groups(fields, "output")
        ),
        weights=tuple(
            WeightRef(
                w["name"], w["variable"], *(tuple(w[k]) for k in ("view", "permutation", "shape"))
            )
            for w in _groups(fields, "weight")
        ),
        precision=fields["precision"],
        level=fields["level"],
        workspace=fields["workspace"],
        ranges=ranges if len(ranges) == len(inputs) else None,
        calibration=calibration,
        replayable=bool(fields["replayable"]),
        specialized=tuple(each for each, _ in specialized),
    )
    if not plan:
        return recipe, None
    plans = {each.name: built for each, built in specialized if built}
    return recipe, Built(plan, Host(**_group(fields, "host.")), calibration, specialized=plans)


def read(path: Path) -> tuple[Recipe, Built | None]:
    return decode(path.read_bytes())
