"""The options of a conversion."""

import dataclasses
import fnmatch
import math
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tftrt_ops.errors import InputError
from tftrt_ops.model import compare

BACKENDS = ("auto", "direct", "tftrt")

# TensorFlow lowers its own default to 1 GiB if TensorRT is loaded after it.
DEFAULT_WORKSPACE_BYTES = 2**31 - 513

ExactShapes = Mapping[str, tuple[int, ...]]  # By the name of an input.
ShapeRanges = Mapping[str, Sequence[tuple[int, ...]]]  # The smallest and the largest.


def _exact_shape(option: str, name: Any, shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = None
    if sizes is None or min(sizes, default=1) < 1 or math.prod(sizes) >= 2**31:
        raise InputError(
            f"{option} needs a shape of whole sizes from 1 up, such as (1, 128), with fewer than "
            f"2**31 elements. It got {shape!r} for {name}"
        )
    return sizes


def _exact_shapes(given: Any) -> tuple[ExactShapes, ...]:
    listed = [given] if isinstance(given, Mapping) else () if given is None else given
    if not isinstance(listed, Sequence) or not all(isinstance(s, Mapping) and s for s in listed):
        raise InputError(f"specialize must be a list of {{input name: shape}}, got {given!r}")
    return tuple(
        {name: _exact_shape("specialize", name, s) for name, s in each.items()} for each in listed
    )


def _shape_range(name: Any, given: Any) -> Sequence[tuple[int, ...]]:
    """A lone shape is both ends."""
    is_pair = isinstance(given, Sequence) and len(given) == 2 and isinstance(given[0], Iterable)
    low, high = (_exact_shape("shapes", name, end) for end in (given if is_pair else [given] * 2))
    if len(low) != len(high) or any(map(operator.gt, low, high)):
        raise InputError(
            f"shapes needs the smallest shape of {name} and then its largest, of one rank and with "
            f"no axis that shrinks. It got {low} and {high}"
        )
    return low, high


def _shape_ranges(given: Any) -> ShapeRanges:
    if not isinstance(given, Mapping | None):
        raise InputError(f"shapes must be {{input name: [smallest, largest]}}, got {given!r}")
    return {name: _shape_range(name, ends) for name, ends in (given or {}).items()}


def why_excluded(name: str, op: str, exclude: Collection[str]) -> str | None:
    """Inlining puts the callers' names in front of a node's, which a pattern need not spell out."""
    for pattern in exclude:
        if pattern == op or any(fnmatch.fnmatchcase(name, p) for p in (pattern, f"*/{pattern}")):
            return f"exclude={pattern!r} leaves it out"
    return None


@dataclasses.dataclass(frozen=True)
class TftrtSettings:
    """The converter's keywords that mean something only to TF-TRT. None is the default."""

    use_dynamic_shape: bool | None = None
    dynamic_shape_profile_strategy: str | None = None
    maximum_cached_engines: int | None = None
    allow_build_at_runtime: bool | None = None
    conversion_params: Any = None
    gathers_as_plugins: bool | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Settings:
    """docs/conversion.md describes each."""

    precision: str = "FP32"
    backend: str = "auto"
    tolerance: float | None = None
    strict: bool = False
    require_full: bool = False
    overwrite: bool = False
    rewrite_stock_ops: bool = True
    save_engines: bool = True
    fast_calls: bool = True
    signatures: Collection[str] | None = None
    tags: Collection[str] | None = None
    exclude: Collection[str] = ()  # Op types, and shell patterns for node names.
    keep_assertions: bool = False
    optimization_level: int | None = None
    minimum_segment_size: int | None = None  # None: 3 nodes, or any group with a plugin.
    workspace_bytes: int = DEFAULT_WORKSPACE_BYTES
    specialize: Sequence[ExactShapes] = ()
    shapes: ShapeRanges = dataclasses.field(default_factory=dict)
    tftrt: TftrtSettings = TftrtSettings()

    def __post_init__(self) -> None:
        object.__setattr__(self, "precision", str(self.precision).upper())
        object.__setattr__(self, "specialize", _exact_shapes(self.specialize))
        object.__setattr__(self, "shapes", _shape_ranges(self.shapes))
        for name in ("signatures", "tags", "exclude"):
            if isinstance(lone := getattr(self, name), str):
                object.__setattr__(self, name, (lone,))
        if self.require_full and self.minimum_segment_size is None:
            object.__setattr__(self, "minimum_segment_size", 1)
        for name, choices in (("precision", compare.TOLERANCES), ("backend", BACKENDS)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"tolerance must be zero or more, got {self.tolerance}")
        if self.optimization_level not in (None, *range(6)):
            raise InputError(f"optimization_level must be 0 to 5, got {self.optimization_level!r}")

    @property
    def error_limit(self) -> float:
        return compare.TOLERANCES[self.precision] if self.tolerance is None else self.tolerance

    @classmethod
    def from_keywords(cls, **keywords: Any) -> "Settings":
        """Also takes the keywords of `TrtGraphConverterV2`."""
        for theirs, ours in _CONVERTER_NAMES.items():
            if (value := keywords.pop(theirs, None)) is not None:
                keywords[ours] = value
        tftrt = {name: keywords.pop(name, None) for name in vars(TftrtSettings())}
        if unknown := sorted(keywords.keys() - vars(cls()).keys()):
            raise TypeError(f"No option is named {', '.join(unknown)}.")
        return cls(**keywords, tftrt=TftrtSettings(**tftrt))


_CONVERTER_NAMES = {"input_saved_model_tags": "tags", "max_workspace_size_bytes": "workspace_bytes"}
