"""Decides whether a signature's requests may be joined along axis 0, and up to what size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.model import compare, samples
from tftrt_ops.model.report import Range
from tftrt_ops.serving.tensors import Arrays

DEFAULT_ROWS = 32  # Where no engine sets a limit.

_SAME_KERNELS = 1e-5  # Calls of one shape differ only by the order of atomic sums.
_FREE_EXTENT = 4


class NotBatchable(Exception):
    """The text says why."""


def largest_batch(
    function: Any,
    covered: Mapping[str, Range] | None,
    given: Sequence[samples.Sample],
    tolerance: float,
) -> int | None:
    """The most rows that the engines take, or None if there is no limit. Raises NotBatchable.

    `covered` is None without engines, and empty if their shapes are unknown.
    """
    specs = samples.specs_of(function)
    for name, port in [*specs.items(), *function.structured_outputs.items()]:
        if not port.shape.rank or port.shape[0] is not None:
            raise NotBatchable(f"{name} has the shape {port.shape}, with no free axis 0")
    least, most = 1, None
    if covered is not None:
        ranges = {(shapes.min[0], shapes.max[0]) for shapes in covered.values()}
        if not ranges:
            raise NotBatchable("the model does not record which shapes its engines cover")
        if len(ranges) > 1:
            raise NotBatchable("its inputs were converted with different sizes on axis 0")
        least, most = ranges.pop()
        least = max(least, 1)
        if most < 2 * least:
            raise NotBatchable(f"its engines cover only {least} to {most} rows")
    rows = min(max(least, 4), most // 2) if most else 4
    try:
        _check_rows_apart(function, _random_rows(specs, covered, given, 3 * rows), rows, tolerance)
    except tf.errors.OpError:
        hint = "" if given else ". Give real ones with --inputs"
        raise NotBatchable(f"it rejects the rows that it was tried on{hint}") from None
    return most


def _random_rows(
    specs: samples.Specs,
    covered: Mapping[str, Range] | None,
    given: Sequence[samples.Sample],
    count: int,
) -> Arrays:
    """Floats are always made up, because a sample may be all zeros, or one row."""
    random = np.random.default_rng(0)
    sample = max(given, key=lambda s: min(t.shape[0] for t in s.values()), default={})
    available = min((tensor.shape[0] for tensor in sample.values()), default=0)
    chosen = random.integers(available, size=count) if available > 1 else None
    made = {}
    for name, spec in specs.items():
        known = covered[name].min if covered else sample[name].shape if sample else spec.shape
        shape = [count, *(_FREE_EXTENT if n is None else n for n in list(known)[1:])]
        if spec.dtype.is_floating:
            made[name] = random.random(shape).astype(spec.dtype.as_numpy_dtype)
        elif chosen is not None and sample[name].shape[1:] == shape[1:]:
            made[name] = sample[name].numpy()[chosen]
        elif spec.dtype == tf.string:
            made[name] = random.integers(1000, size=shape).astype(bytes).astype(object)
        else:
            made[name] = random.integers(2, size=shape).astype(spec.dtype.as_numpy_dtype)
    return made


def _check_rows_apart(function: Any, pool: Arrays, rows: int, tolerance: float) -> None:
    """A request's answer must not depend on its neighbours, its place or the size of the batch."""

    def part(index: int, scale: int = 1) -> Arrays:
        cut = {name: array[index * rows : (index + 1) * rows] for name, array in pool.items()}
        return {n: a * a.dtype.type(scale) if a.dtype.kind == "f" else a for n, a in cut.items()}

    def answer(parts: list[Arrays], index: int) -> Arrays:
        outputs = function(**{n: tf.constant(np.concatenate([p[n] for p in parts])) for n in pool})
        for name, output in outputs.items():
            if output.shape[0] != rows * len(parts):
                raise NotBatchable(f"{name} does not have one row for each row of the input")
        return {n: t.numpy()[index * rows : (index + 1) * rows] for n, t in outputs.items()}

    # The loud neighbour brings out what only large values trigger, such as clipping by a norm.
    own, quiet, loud = part(0), part(1), part(2, scale=1000)
    first, second = answer([own, quiet], 0), answer([quiet, own], 1)
    for expected, actual, allowed in (
        (first, answer([own, loud], 0), _SAME_KERNELS),
        (second, answer([loud, own], 1), _SAME_KERNELS),
        (first, second, tolerance),
        (first, answer([own], 0), tolerance),
    ):
        for name in expected:
            if compare.difference(expected[name], actual[name])[1] > allowed:
                raise NotBatchable(f"a row of {name} depends on the rest of the batch")
