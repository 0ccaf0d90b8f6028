"""Finds the layers at fault, by comparing their outputs with and without rounding."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.precision.emulation import Emulation
from tftrt_ops.model import compare

# Later inputs may give larger values than the samples did.
_NEAR_OVERFLOW = float(np.finfo(np.float16).max) / 8

Outputs = Mapping[str, list[Array]]
Errors = Callable[[str], float]  # For each layer.


def _errors(exact: Outputs, rounded: Outputs) -> Errors:
    @functools.cache
    def error(layer: str) -> float:
        pairs = zip(exact[layer], rounded[layer], strict=True)
        return max((compare.difference(*pair)[1] for pair in pairs), default=0.0)

    return error


def _worst(layers: Collection[str], error: Errors, limit: float) -> str | None:
    return max((layer for layer in sorted(layers) if error(layer) > limit), key=error, default=None)


def _first_wrong(emulation: Emulation, error: Errors, limit: float) -> str | None:
    """Follows a wrong result back, to the layer that makes it from inputs that are right."""
    found, candidates = None, emulation.last
    while wrong := _worst(candidates, error, limit):
        found, candidates = wrong, emulation.sources[wrong]
    return found


def _upstream(emulation: Emulation, layer: str) -> Iterator[set[str]]:
    """The layer with those that it reads, and then those before them, a step at a time."""
    step, seen = {layer} | emulation.sources[layer], set[str]()
    while step:
        yield step
        seen |= step
        step = {source for each in step for source in emulation.sources[each]} - seen


def misses(
    emulation: Emulation, inputs: Sequence[Array], kept: Collection[str], limit: float
) -> bool:
    """Whether a result of this call is wrong, when all but the `kept` layers round."""
    last = emulation.last
    results = (emulation.outputs(last, inputs, float32) for float32 in (emulation.layers, kept))
    return _worst(last, _errors(*results), limit) is not None


def _mended(
    emulation: Emulation, inputs: Sequence[Array], kept: set[str], limit: float
) -> set[str]:
    """The further layers that this call needs in float32."""
    every, added = emulation.layers, set[str]()
    if not misses(emulation, inputs, kept, limit):
        return added
    exact = emulation.outputs(every, inputs, every)
    while wrong := _first_wrong(
        emulation, _errors(exact, emulation.outputs(every, inputs, kept | added)), limit
    ):
        steps = (step - kept - added for step in _upstream(emulation, wrong))
        # The steps grow, so that an error that has spread over a long chain takes few runs.
        more = set[str]().union(*itertools.islice(filter(None, steps), 1 + len(added) // 16))
        if not more:
            break
        added |= more
    return added


def at_fault(
    emulation: Emulation, calls: Sequence[Sequence[Array]], limit: float, known: Collection[str]
) -> frozenset[str]:
    """With these layers in float32, nothing nears overflow and no error exceeds `limit`."""
    kept = set(known).union(*(emulation.beyond(_NEAR_OVERFLOW, inputs) for inputs in calls))
    for inputs in sorted(calls, key=lambda arrays: sum(map(np.size, arrays))):
        kept |= _mended(emulation, inputs, kept, limit)
    return emulation.rounding & kept
