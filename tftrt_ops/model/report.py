"""What a conversion did, as data and as text."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_TENSOR_NAME = re.compile(r"\S+:\d+\b")


@dataclasses.dataclass
class Node:
    name: str
    op: str
    reason: str = ""  # Why it stays outside the engines.

    @property
    def general_reason(self) -> str:
        return _TENSOR_NAME.sub("a tensor", self.reason)


@dataclasses.dataclass
class Range:
    """The shapes of one input that were seen while building."""

    dtype: str
    min: list[int]
    max: list[int]
    # TensorRT may use a short int32 input as a shape, and then its values have a range too.
    min_values: list[int] | None = None
    max_values: list[int] | None = None

    def covers(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.min) and all(
            low <= n <= high for low, n, high in zip(self.min, shape, self.max, strict=True)
        )

    def __str__(self) -> str:
        dims = (str(a) if a == b else f"{a}..{b}" for a, b in zip(self.min, self.max, strict=True))
        return f"{self.dtype}[{', '.join(dims)}]"


@dataclasses.dataclass
class Engine:
    name: str
    nodes: int
    plugins: list[Node]
    shapes: list[Range] = dataclasses.field(default_factory=list)
    layers: list[str] = dataclasses.field(default_factory=list)  # TensorRT's, once built.
    built: bool = False
    ran: bool = False  # In TensorRT, on every call that reached it, after a save and a reload.
    float32: list[Node] = dataclasses.field(default_factory=list)  # FP16 was wrong in these.
    specialized: list["Engine"] = dataclasses.field(default_factory=list)  # For exact shapes.


@dataclasses.dataclass
class SignatureReport:
    engines: list[Engine] = dataclasses.field(default_factory=list)
    outside: list[Node] = dataclasses.field(default_factory=list)
    rewritten: list[Node] = dataclasses.field(default_factory=list)
    shapes: dict[str, Range] = dataclasses.field(default_factory=dict)
    samples: int = 0
    max_difference: float | None = None
    max_error: float | None = None  # What the tolerance applies to: see compare.difference.
    plugin_runs: dict[str, int] = dataclasses.field(default_factory=dict)
    assertions: list[Node] = dataclasses.field(default_factory=list)  # Those that were dropped.


@dataclasses.dataclass(frozen=True)
class Outside:
    """The nodes that one reason keeps out of the engines."""

    reason: str
    nodes: int
    ops: dict[str, int]  # How many of each type.

    def __str__(self) -> str:
        ops = (op if n == 1 else f"{op} x{n}" for op, n in self.ops.items())
        return f"{count(self.nodes, 'node')} ({_some(list(ops))}): {self.reason}"


@dataclasses.dataclass(frozen=True)
class Summary:
    """How much of the work is in engines. Constants and identities are no work."""

    nodes: int
    in_engines: int
    outside: list[Outside]  # The commonest reason first.

    @classmethod
    def of(cls, signatures: Iterable[SignatureReport]) -> "Summary":
        """Identical signatures count once, and so does an engine that several share."""
        inside: dict[str, int] = {}
        outside: dict[str, list[Node]] = {}
        for signature in signatures:
            inside.update({engine.name: engine.nodes for engine in signature.engines})
            outside[repr(([e.name for e in signature.engines], signature.outside))] = (
                signature.outside
            )
        by_reason = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        for node in (node for nodes in outside.values() for node in nodes):
            by_reason[node.general_reason][node.op] += 1
        groups = [
            Outside(why, ops.total(), dict(ops.most_common())) for why, ops in by_reason.items()
        ]
        groups.sort(key=lambda group: -group.nodes)
        in_engines = sum(inside.values())
        return cls(in_engines + sum(group.nodes for group in groups), in_engines, groups)

    @property
    def share(self) -> float:
        return self.in_engines / self.nodes if self.nodes else 0.0

    def __str__(self) -> str:
        percent = 100 * self.in_engines // max(self.nodes, 1)  # Down, so that 100 means all.
        first = f"In engines: {self.in_engines} of {count(self.nodes, 'node')}, {percent}%"
        return "\n".join([first, *(f"  outside, {group}" for group in self.outside)])


@dataclasses.dataclass
class Report:
    precision: str
    gpu: str | None
    tensorrt: str | None
    signatures: dict[str, SignatureReport] = dataclasses.field(default_factory=dict)
    tolerance: float | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)
    backend: str = "tftrt"
    unchecked: list[str] = dataclasses.field(default_factory=list)  # What `passed` does not cover.

    @property
    def engines(self) -> list[Engine]:
        """An engine that several signatures share is listed once."""
        return list({e.name: e for s in self.signatures.values() for e in s.engines}.values())

    @property
    def plugins(self) -> list[Node]:
        return [node for engine in self.engines for node in engine.plugins]

    @property
    def outside(self) -> list[Node]:
        return [node for s in self.signatures.values() for node in s.outside]

    @property
    def summary(self) -> Summary:
        return Summary.of(self.signatures.values())

    @property
    def engines_ran(self) -> bool:
        return bool(self.engines) and all(engine.ran for engine in self.engines)

    @property
    def max_difference(self) -> float | None:
        found = [s.max_difference for s in self.signatures.values() if s.max_difference is not None]
        return max(found, default=None)

    @property
    def passed(self) -> bool:
        return not self.failures

    def to_dict(self) -> dict[str, Any]:
        """Plain data that is valid JSON. Summaries over all signatures are at the top level."""
        summary = self.summary
        data = {
            "summary": {"share": summary.share, **dataclasses.asdict(summary)},
            "passed": self.passed,
            "engine_count": len(self.engines),
            "engines_ran": self.engines_ran,
            "max_difference": self.max_difference,
            "plugins": [dataclasses.asdict(node) for node in self.plugins],
            "outside": [dataclasses.asdict(node) for node in self.outside],
            **dataclasses.asdict(self),
        }
        plain: dict[str, Any] = _finite(data)
        return plain

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Report":
        def nodes(items: Iterable[Mapping[str, Any]]) -> list[Node]:
            return [_build(Node, item) for item in items]

        def engine(item: Mapping[str, Any]) -> Engine:
            shapes = [_build(Range, shape) for shape in item["shapes"]]
            made: Engine = _build(
                Engine,
                item,
                plugins=nodes(item["plugins"]),
                shapes=shapes,
                float32=nodes(item.get("float32", ())),
                specialized=[engine(each) for each in item.get("specialized", ())],
            )
            return made

        signatures = {
            key: _build(
                SignatureReport,
                item,
                engines=[engine(e) for e in item["engines"]],
                outside=nodes(item["outside"]),
                rewritten=nodes(item["rewritten"]),
                assertions=nodes(item.get("assertions", ())),
                shapes={name: _build(Range, shape) for name, shape in item["shapes"].items()},
            )
            for key, item in data["signatures"].items()
        }
        report: Report = _build(cls, data, signatures=signatures)
        return report

    def __str__(self) -> str:
        where = f"{self.gpu}, TensorRT {self.tensorrt}" if self.gpu else "no GPU"
        lines = [f"{count(len(self.engines), 'engine')}, {self.precision}, {where}"]
        lines.append(str(self.summary))
        for key, signature in self.signatures.items():
            lines += ["", f"Signature {key}", *(f"  {line}" for line in _describe(signature))]
        if self.notes or self.unchecked or self.failures:
            lines += ["", *(f"Note: {note}" for note in self.notes)]
            lines += [f"NOT CHECKED: {what}" for what in self.unchecked]
            lines += [f"FAILED: {failure}" for failure in self.failures]
        return "\n".join(lines)


def _build(kind: Any, data: Mapping[str, Any], **parsed: Any) -> Any:
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{**{k: v for k, v in data.items() if k in known}, **parsed})


def _finite(value: Any) -> Any:
    """JSON has no infinity, so the largest float stands for it."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return math.nextafter(value, 0) if isinstance(value, float) and math.isinf(value) else value


def count(n: int, noun: str) -> str:
    return f"{n} {noun}" if n == 1 else f"{n} {noun}s"


def _some(items: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + more


def _names(nodes: Sequence[Node]) -> str:
    return _some([node.name for node in nodes])


def _grouped(nodes: Iterable[Node]) -> Iterator[tuple[str, str, list[Node]]]:
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        groups.setdefault((node.op, node.reason), []).append(node)
    return ((op, reason, members) for (op, reason), members in groups.items())


def _state(engine: Engine) -> str:
    return "ran in TensorRT" if engine.ran else "built, not run" if engine.built else "not built"


def _describe(signature: SignatureReport) -> Iterator[str]:
    for name, shape in signature.shapes.items():
        yield f"input {name}: {shape}"
    for engine in signature.engines:
        yield f"{engine.name}: {count(engine.nodes, 'node')}, {_state(engine)}"
        if engine.shapes:
            yield f"  covers {', '.join(map(str, engine.shapes))}"
        elif signature.samples:
            yield "  has no recorded shapes: if it is built again, it covers only its first call's"
        for op, _, members in _grouped(engine.plugins):
            yield f"  plugin {op}: {_names(members)}"
        for op, _, members in _grouped(engine.float32):
            yield f"  kept in float32, {op}: {_names(members)}"
        for each in engine.specialized:
            yield f"  specialized for {', '.join(map(str, each.shapes))}: {_state(each)}"
    for op, _, members in _grouped(signature.rewritten):
        yield f"rewritten {op}: {_names(members)}"
    for op, reason, members in _grouped(signature.outside):
        yield f"outside {op}: {_names(members)}"
        yield f"  {reason}"
    if signature.assertions:
        yield f"assertions dropped: {_names(signature.assertions)}"
    if signature.max_difference is not None:
        over = count(signature.samples, "sample")
        yield f"largest difference from the original: {signature.max_difference:.3g}, over {over}"
