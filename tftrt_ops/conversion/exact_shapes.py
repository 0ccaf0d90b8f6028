"""Finds or makes a sample for each set of shapes in `specialize`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_ops.conversion.originals import Original
from tftrt_ops.errors import InputError
from tftrt_ops.model import samples
from tftrt_ops.model.report import Range
from tftrt_ops.model.samples import Sample
from tftrt_ops.model.settings import ExactShapes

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
            return f"it has no input {name}, only {', '.join(declared)}"
        if not declared[name].is_compatible_with(shape):
            return f"its input {name} has the shape {declared[name]}"
    return None


def _size(name: str, axis: int, shapes: ExactShapes, given: Sequence[Sample]) -> int | None:
    """Of an axis that is not named: that of the named axes that it equals in every sample."""
    lengths = [sample[name].shape[axis] for sample in given]
    alike = {
        (place, size)
        for other, shape in shapes.items()
        for place, size in enumerate(shape)
        if lengths == [sample[other].shape[place] for sample in given]
    }
    sizes = {size for place, size in alike if place == axis} or {size for _, size in alike}
    sizes = sizes or set(lengths)
    return sizes.pop() if len(sizes) == 1 else None


def _completed(
    key: str, shapes: ExactShapes, declared: Declared, given: Sequence[Sample]
) -> ExactShapes:
    whole = dict(shapes)
    for name in (name for name in declared if name not in shapes):
        known = declared[name]
        if given:
            sizes = [n or _size(name, axis, shapes, given) for axis, n in enumerate(known)]
            known = tf.TensorShape(sizes)
        if not known.is_fully_defined():
            raise InputError(
                f"specialize {shapes} leaves the shape of input {name} of {key} open. "
                "Give that too."
            )
        whole[name] = tuple(known)
    return whole


def _resized(tensor: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Each axis is cut, or repeated."""
    array = np.asarray(tensor)
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return tf.constant(array, tensor.dtype)


def _having(shapes: ExactShapes, given: Sequence[Sample]) -> Sample | None:
    return next((s for s in given if all(s[name].shape == shapes[name] for name in s)), None)


def _made(key: str, function: Any, shapes: ExactShapes, given: Sequence[Sample]) -> Sample:
    """From the largest sample that the model still accepts once it is resized."""
    filled = [sample for sample in given if all(x.shape.num_elements() for x in sample.values())]
    for sample in sorted(filled, key=lambda s: -sum(x.shape.num_elements() for x in s.values())):
        made = {name: _resized(x, shapes[name]) for name, x in sample.items()}
        try:
            function(**made)
        except tf.errors.OpError:
            continue
        return made
    exact = {name: Range("", list(shape), list(shape)) for name, shape in shapes.items()}
    if made_up := samples.make_up(function, exact):
        return made_up[0]
    raise InputError(
        f"specialize: the original {key} rejects the inputs that were made for {shapes}. "
        "Check the shapes, and give a sample that has them."
    )


def added(
    wanted: Sequence[ExactShapes], original: Original, keys: Sequence[str], given: Samples
) -> tuple[Samples, Samples]:
    """The given samples with any that had to be made, and those that have the wanted shapes.

    Shapes go to each signature among `keys` that they fit, as samples do.
    """
    every = {key: list(group) for key, group in given.items()}
    exact: Samples = {key: [] for key in keys}
    for shapes in wanted:
        misfits = []
        for key in keys:
            function = original.loaded.signatures[key]
            declared = _declared(function, every[key])
            if reason := _misfit(shapes, declared):
                misfits.append(f"{key}: {reason}")
                continue
            whole = _completed(key, shapes, declared, given[key])
            sample = _having(whole, every[key])
            if sample is None:
                every[key].append(sample := _made(key, function, whole, given[key]))
            exact[key].append(sample)
        if len(misfits) == len(keys):
            raise InputError(f"specialize {shapes} fits no signature. {'; '.join(misfits)}.")
    if wanted:
        original.rewind()
    return every, exact
