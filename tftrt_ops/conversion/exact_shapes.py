"""Finds or makes a sample for each set of shapes in `specialize`, and for both ends of `shapes`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.errors import InputError, gpu_library_fault
from tftrt_ops.model import compare, samples
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.settings import ExactShapes, ShapeRanges

Declared = Mapping[str, tf.TensorShape]
Samples = dict[str, list[Sample]]  # By signature.


def _declared(function: Any, given: Sequence[Sample]) -> Declared:
    """The shapes of a signature's inputs, with the ranks that the samples have."""
    return {
        name: spec.shape.with_rank(given[0][name].shape.rank) if given else spec.shape
        for name, spec in samples.specs_of(function).items()
    }


def _misfit(shapes: ExactShapes, declared: Declared) -> str | None:
    for name, shape in shapes.items():
        if name not in declared:
            return f"it has no input {name}, only {', '.join(sorted(declared))}"
        if not declared[name].is_compatible_with(shape):
            return f"its input {name} has the shape {declared[name]}"
    return None


def _sizes(name: str, axis: int, shapes: ExactShapes, given: Sequence[Sample]) -> set[int]:
    """For an axis that is not named: those of the named axes that it equals in every sample, or
    else those that it has in the samples."""
    lengths = [sample[name].shape[axis] for sample in given]
    alike = {
        (place, size)
        for other, shape in shapes.items()
        for place, size in enumerate(shape)
        if lengths == [sample[other].shape[place] for sample in given]
    }
    sizes = {size for place, size in alike if place == axis} or {size for _, size in alike}
    return sizes or set(lengths)


def _only(sizes: set[int]) -> int | None:
    return sizes.pop() if len(sizes) == 1 else None


def _completed(
    shapes: ExactShapes,
    declared: Declared,
    given: Sequence[Sample],
    pick: Callable[[set[int]], int | None],
) -> tuple[ExactShapes, list[str]]:
    """The shapes of all inputs, and the inputs whose shapes stay open."""
    whole, still_open = dict(shapes), []
    for name in (name for name in declared if name not in shapes):
        known = declared[name]
        if given:
            sizes = [n or pick(_sizes(name, axis, shapes, given)) for axis, n in enumerate(known)]
            known = tf.TensorShape(sizes)
        if known.is_fully_defined():
            whole[name] = tuple(known)
        else:
            still_open.append(name)
    return whole, still_open


def _resized(tensor: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Each axis is cut, or repeated."""
    array = np.asarray(tensor)
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return tf.constant(array, tensor.dtype)


def _having(shapes: ExactShapes, given: Sequence[Sample]) -> Sample | None:
    return next((s for s in given if all(s[name].shape == shapes[name] for name in s)), None)


def _made(key: str, function: Any, shapes: ExactShapes, given: Sequence[Sample]) -> Sample:
    """From the largest sample that the model still accepts once it is resized, or else made up."""
    specs, cause = samples.specs_of(function), "strings cannot be made up"

    def candidates() -> Iterator[Sample]:
        filled = [s for s in given if all(x.shape.num_elements() for x in s.values())]
        for sample in sorted(
            filled, key=lambda s: -sum(x.shape.num_elements() for x in s.values())
        ):
            yield {name: _resized(x, shapes[name]) for name, x in sample.items()}
        if not samples.has_strings(specs):
            yield samples.example(specs, shapes, np.random.default_rng(0))

    for made in candidates():
        try:
            function(**made)
            return made
        except tf.errors.OpError as error:
            if fault := gpu_library_fault(error):
                raise fault from None
            cause = compare.cause_of(error).partition("[[")[0].strip()
    raise InputError(
        f"The original {key} rejects the inputs that were made for the shapes {shapes} ({cause}). "
        "Check the shapes, and give a sample that has them."
    )


def specialized(
    wanted: Sequence[ExactShapes], functions: Mapping[str, Any], given: Samples
) -> tuple[Samples, Samples]:
    """The given samples with any that had to be made, and those that have the wanted shapes.

    Shapes go to each of the signatures in `functions` that they fit, as samples do.
    """
    every = {key: list(group) for key, group in given.items()}
    exact: Samples = {key: [] for key in functions}
    for shapes in wanted:
        misfits = []
        for key, function in functions.items():
            declared = _declared(function, every[key])
            if reason := _misfit(shapes, declared):
                misfits.append(f"{key}: {reason}")
                continue
            whole, still_open = _completed(shapes, declared, given[key], _only)
            if still_open:
                raise InputError(
                    f"specialize {shapes} leaves the shape of input {still_open[0]} of {key} open. "
                    "Give that too."
                )
            sample = _having(whole, every[key])
            if sample is None:
                every[key].append(sample := _made(key, function, whole, given[key]))
            exact[key].append(sample)
        if len(misfits) == len(functions):
            raise InputError(f"specialize {shapes} fits no signature. {'; '.join(misfits)}.")
    return every, exact


def _by_signature(ranges: ShapeRanges, declared: Mapping[str, Declared]) -> dict[str, ShapeRanges]:
    """A range goes to each signature that has such an input."""
    found: dict[str, dict[str, Sequence[tuple[int, ...]]]] = {}
    for name, (low, high) in ranges.items():
        misfits = {
            key: _misfit({name: low}, inputs) or _misfit({name: high}, inputs)
            for key, inputs in declared.items()
        }
        if all(misfits.values()):
            reasons = "; ".join(f"{key}: {reason}" for key, reason in misfits.items())
            raise InputError(f"The shapes {low} to {high} of {name} fit no signature. {reasons}.")
        for key in (key for key, reason in misfits.items() if not reason):
            found.setdefault(key, {})[name] = (low, high)
    return dict(found)


def at_both_ends(ranges: ShapeRanges, functions: Mapping[str, Any], given: Samples) -> Samples:
    """The samples that must join the given ones for each signature to span its ranges."""
    declared = {key: _declared(function, given[key]) for key, function in functions.items()}
    made: Samples = {}
    for key, own in _by_signature(ranges, declared).items():
        made[key] = []
        for end, pick in enumerate((min, max)):
            shapes = {name: ends[end] for name, ends in own.items()}
            whole, still_open = _completed(shapes, declared[key], given[key], pick)
            if still_open:
                specs = samples.specs_of(functions[key])
                remedy = samples.how_to_cover({name: specs[name] for name in still_open})
                raise InputError(f"{key} has further inputs of free size. {remedy}")
            if _having(whole, [*given[key], *made[key]]) is None:
                made[key].append(_made(key, functions[key], whole, given[key]))
    return made
