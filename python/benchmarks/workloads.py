"""The kernel workloads, described without any framework."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass(frozen=True)
class Input:
    """Normal floats; integers below `below`; or flags, of which `share` are set."""

    dtype: str
    shape: tuple[int, ...]
    below: int = 0
    share: float = 0.0
    same_across_row: bool = False
    values: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    op: str
    inputs: tuple[Input, ...]
    attrs: dict[str, Any]
    baseline: bool = False


def increment(shape: tuple[int, ...], dtype: str = "float32", baseline: bool = False) -> Workload:
    name = f"increment {dtype} {list(shape)}"
    return Workload(name, "TftrtIncrement", (Input(dtype, shape),), {"inc": 1.5}, baseline)


def scatter(
    reduction: str,
    pattern: str,
    data: tuple[int, ...] = (65536, 64),
    length: int = 2**20,
    axis: int = 0,
    dtype: str = "float32",
    baseline: bool = False,
) -> Workload:
    updates = (*data[:axis], length, *data[axis + 1 :])
    below = 16 if "16 rows" in pattern else data[axis]
    shape = (length, 1) if pattern == "broadcast" else updates
    indices = Input("int64", shape, below, same_across_row="one index a row" in pattern)
    name = f"scatter {reduction} {dtype} {list(updates)} into {list(data)}, {pattern}"
    inputs = (Input(dtype, data), indices, Input(dtype, updates))
    return Workload(
        name, "TftrtScatterElements", inputs, {"axis": axis, "reduction": reduction}, baseline
    )


def pool(
    kind: str,
    window: str,
    shape: tuple[int, ...] = (32, 64, 112, 112),
    layout: str = "NCHW",
    dtype: str = "float32",
    baseline: bool = False,
) -> Workload:
    windows: dict[str, dict[str, Any]] = {
        "3x3/2": {"ksize": [3], "strides": [2], "paddings": [1]},
        "3x3/1": {"ksize": [3], "strides": [1], "paddings": [1]},
        "2x2/2": {"ksize": [2], "strides": [2], "paddings": [0]},
        "to 7x7": {"ksize": [7], "adaptive": True},
        "to 1x1": {"ksize": [1], "adaptive": True},
    }
    stored = shape if layout == "NCHW" else (shape[0], *shape[2:], shape[1])
    attrs = {**windows[window], "pooling_type": kind, "data_format": layout}
    name = f"pool {kind} {window} {dtype} {layout} {list(stored)}"
    return Workload(name, "TftrtPool2D", (Input(dtype, stored),), attrs, baseline)


def sliced(
    shape: tuple[int, ...],
    *bounds: tuple[int, int, int],
    dtype: str = "float32",
    baseline: bool = False,
) -> Workload:
    """Slices the last axes."""
    inputs = [Input("int32", (len(bounds),), values=values) for values in zip(*bounds, strict=True)]
    text = ", ".join(f"{b}:{e}" + (f":{s}" if s != 1 else "") for b, e, s in bounds)
    attrs = {"axes": list(range(len(shape) - len(bounds), len(shape)))}
    name = f"slice [..., {text}] of {dtype} {list(shape)}"
    return Workload(
        name, "TftrtDynamicStridedSlice", (Input(dtype, shape), *inputs), attrs, baseline
    )


def nonzero(
    shape: tuple[int, ...], share: float = 0.1, dtype: str = "bool", baseline: bool = False
) -> Workload:
    name = f"nonzero {dtype} {list(shape)}, {share:.0%} set"
    return Workload(name, "TftrtNonzero", (Input(dtype, shape, share=share),), {}, baseline)


def unique(
    size: int, values: int, dtype: str = "int32", ordered: bool = False, baseline: bool = False
) -> Workload:
    def power(n: int) -> str:
        return f"2^{n.bit_length() - 1}" if math.log2(n).is_integer() and n > 4096 else str(n)

    name = f"unique{' sorted' * ordered} {power(size)} {dtype} from {power(values)} values"
    return Workload(
        name, "TftrtUnique", (Input(dtype, (size,), values),), {"sorted": ordered}, baseline
    )


def all_workloads() -> Iterator[Workload]:
    yield increment((2**26,), baseline=True)
    yield from (increment((2**26,), "float16"), increment((1000,)), increment((3333333,)))
    yield increment((10 * 2**26,))

    for pattern in ("one index a row", "random", "one index a row, into 16 rows"):
        yield from (scatter(how, pattern, baseline=True) for how in ("add", "max"))
    for how in ("add", "max"):
        yield scatter(how, "broadcast")
        yield scatter(how, "random, into 16 rows")
        yield scatter(how, "random", dtype="float16")
        yield scatter(how, "random", (16384, 1024), 4096, axis=1)
        yield scatter(how, "random", (32, 4096, 64), 8192, axis=1)
        yield scatter(how, "random", (65521, 61), 1000003)
        yield scatter(how, "random", (100, 16), 300)
        yield scatter(how, "random", (4096, 64), 16384)
        yield scatter(how, "one index a row", (655360, 64), 10 * 2**20)
    yield from (scatter(how, "random") for how in ("none", "mul", "mean"))

    yield from (pool(kind, "3x3/2", baseline=True) for kind in ("max", "avg"))
    yield pool("avg", "to 7x7", baseline=True)
    for layout, dtype in (("NCHW", "float16"), ("NHWC", "float32"), ("NHWC", "float16")):
        yield pool("max", "3x3/2", layout=layout, dtype=dtype)
        yield pool("avg", "to 7x7", layout=layout, dtype=dtype)
    for layout in ("NCHW", "NHWC"):
        yield pool("max", "3x3/2", (31, 63, 111, 113), layout)
        yield pool("max", "2x2/2", layout=layout)
        yield pool("avg", "3x3/1", (32, 192, 28, 28), layout)
        yield pool("avg", "to 1x1", (256, 512, 7, 7), layout)
        yield pool("avg", "to 1x1", layout=layout)
        yield pool("max", "3x3/2", (1, 8, 16, 16), layout)
    yield pool("max", "3x3/2", (320, 64, 112, 112))
    for shape in ((1, 2048, 7, 7), (32, 2048, 7, 7), (256, 512, 7, 7), (256, 2048, 7, 7)):
        yield pool("avg", "to 1x1", shape, "NHWC", "float16")
    yield pool("avg", "to 1x1", (64, 1024, 14, 14), "NHWC", "float16")

    window = ((100, 900, 1), (3, 1000, 1))
    yield sliced((64, 1024, 1024), *window, baseline=True)
    yield sliced((64, 1024, 1024), *window, dtype="float16")
    yield sliced((640, 1024, 1024), *window)
    yield sliced((64, 1024, 1024), (0, 1024, 2))
    yield sliced((63, 1021, 1019), (7, 1000, 3), (0, 1019, 1))
    yield sliced((2**22, 7), (1, 4, 1))
    yield sliced((8, 100, 4), (0, 20, 1), (0, 4, 1))

    yield nonzero((4096, 4096), baseline=True)
    yield from (nonzero((4096, 4096), dtype="float16"), nonzero((4096, 4096), 0.9))
    yield from (nonzero((251, 257, 263)), nonzero((1000,)), nonzero((40960, 4096)))

    yield from (unique(2**24, values, baseline=True) for values in (2**16, 2**23))
    yield from (unique(2**24, values, ordered=True) for values in (2**16, 2**23))
    yield from (unique(2**24, 10), unique(2**24, 1000, "float16"), unique(2**24, 2**23, "int64"))
    yield from (
        unique(1000003, 99991),
        unique(200, 20),
        unique(5000, 80),
        unique(10 * 2**24, 10 * 2**23),
    )
