"""Fits users' sample inputs to a model's signatures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from tftrt_ops.errors import InputError, gpu_library_fault
from tftrt_ops.model import compare
from tftrt_ops.model.report import Range

Sample = dict[str, tf.Tensor]
Specs = Mapping[str, tf.TensorSpec]

UNNAMED = ""  # The key of an array that came without a name.
MADE_UP_BATCHES = (1, 32)
_MAX_SHAPE_VALUES = 8


@runtime_checkable
class Adaptable(Protocol):
    """A sample whose arrays depend on the signature, such as an image."""

    def for_inputs(self, specs: Specs) -> Mapping[str, Any]:
        """Raises ValueError if it cannot suit them."""


def specs_of(function: Any) -> dict[str, tf.TensorSpec]:
    return dict(function.structured_input_signature[1])


def _describe(specs: Specs) -> str:
    return ", ".join(f"{name} {s.dtype.name}{s.shape}" for name, s in specs.items()) or "nothing"


def _cast(name: str, array: Any, dtype: tf.DType) -> Any:
    """Changes the type only where no value is lost, beyond a float's rounding."""
    if (array.dtype.kind in "OSU") != (dtype == tf.string):
        raise InputError(f"input {name} must be {dtype.name}, got {array.dtype}")
    if dtype == tf.string:
        return array
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise InputError(f"input {name} must be {dtype.name}, got complex numbers")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.as_numpy_dtype, copy=False)
    if cast.dtype != array.dtype:
        inexact = dtype.is_floating or dtype.is_complex
        lost = np.isfinite(array) & ~np.isfinite(cast) if inexact else cast != array
        if np.any(lost):
            raise InputError(
                f"input {name} must be {dtype.name}, which cannot hold {array[lost][0]}"
            )
    return cast


def fit(sample: Any, specs: Specs) -> Sample:
    """A sample as tensors of the signature's types. A lone array may be unnamed."""
    if isinstance(sample, Adaptable):
        sample = sample.for_inputs(specs)
    given = dict(sample) if isinstance(sample, Mapping) else {UNNAMED: sample}
    if list(given) == [UNNAMED] and len(specs) == 1:
        given = dict.fromkeys(specs, given[UNNAMED])
    if given.keys() != specs.keys():
        names = ", ".join(name or "an unnamed array" for name in given) or "nothing"
        raise InputError(f"it takes {_describe(specs)}, got {names}")
    fitted = {}
    for name, spec in specs.items():
        array = np.asarray(given[name])
        if array.dtype.kind in "SU":  # NumPy's own strings lose their trailing zero bytes.
            array = np.asarray(given[name], object)
        if not spec.shape.is_compatible_with(array.shape):
            raise InputError(f"input {name} must have the shape {spec.shape}, got {array.shape}")
        fitted[name] = tf.constant(_cast(name, array, spec.dtype), spec.dtype)
    return fitted


def assign(inputs: Any, signatures: Mapping[str, Any]) -> dict[str, list[Sample]]:
    """Gives each sample to every signature that it fits. One that fits none is an error."""
    if isinstance(inputs, Mapping | np.ndarray | Adaptable) or tf.is_tensor(inputs):
        inputs = [inputs]
    if inputs is not None and (isinstance(inputs, str) or not isinstance(inputs, Iterable)):
        raise TypeError(f"inputs must be a list of {{name: array}}, got {type(inputs).__name__}")
    assigned: dict[str, list[Sample]] = {key: [] for key in signatures}
    for number, sample in enumerate(inputs or (), start=1):
        reasons = []
        for key, function in signatures.items():
            try:
                assigned[key].append(fit(sample, specs_of(function)))
            except ValueError as error:
                reasons.append(f"{key}: {error}")
        if len(reasons) == len(signatures):
            raise InputError(f"Sample {number} fits no signature. {'; '.join(reasons)}.")
    for key, group in assigned.items():
        for name in group[0] if group else ():
            if len(ranks := sorted({sample[name].shape.rank for sample in group})) > 1:
                raise InputError(
                    f"The samples give input {name} of {key} the ranks {ranks}. Use one rank."
                )
    return assigned


def require_accepted(
    name: str, function: Any, given: Iterable[Sample], rejection: type[Exception]
) -> None:
    """Runs each sample. TensorFlow's errors of the type `rejection` are that sample's fault."""
    for number, sample in enumerate(given, start=1):
        try:
            function(**sample)
        except rejection as error:
            rejected = InputError(f"{name} rejects sample {number}: {compare.cause_of(error)}")
            raise gpu_library_fault(error) or rejected from None


def _example_shapes(specs: Specs, built_for: Mapping[str, Range]) -> list[dict[str, list[int]]]:
    if built_for and built_for.keys() == specs.keys():
        return [{n: r.min for n, r in built_for.items()}, {n: r.max for n, r in built_for.items()}]
    if any(s.shape.rank is None or None in s.shape.as_list()[1:] for s in specs.values()):
        return []
    static = all(spec.shape.is_fully_defined() for spec in specs.values())
    return [
        {name: [batch if n is None else n for n in spec.shape] for name, spec in specs.items()}
        for batch in MADE_UP_BATCHES[: 1 if static else None]
    ]


def example(specs: Specs, shapes: Mapping[str, Sequence[int]], random: Any) -> Sample:
    """Random floats and zero integers."""

    def filled(dtype: tf.DType, shape: Sequence[int]) -> tf.Tensor:
        return tf.cast(random.random(shape), dtype) if dtype.is_floating else tf.zeros(shape, dtype)

    return {name: filled(specs[name].dtype, shape) for name, shape in shapes.items()}


def has_strings(specs: Specs) -> bool:
    return any(spec.dtype == tf.string for spec in specs.values())


def make_up(function: Any, built_for: Mapping[str, Range]) -> list[Sample]:
    """Examples at both ends of `built_for`, or else of a batch range. There are none if other
    sizes are unknown, or if the model rejects them."""
    specs = specs_of(function)
    if has_strings(specs):
        return []
    random = np.random.default_rng(0)
    made = [example(specs, shapes, random) for shapes in _example_shapes(specs, built_for)]
    try:
        for sample in made:
            function(**sample)
    except tf.errors.OpError:
        return []
    return made


def how_to_cover(specs: Specs) -> str:
    """Names the free axes of these inputs, and the flags that give their sizes."""
    axes, flags = [], []
    for name, spec in sorted(specs.items()):
        sizes = [None] if spec.shape.rank is None else spec.shape.as_list()
        if free := [str(axis) for axis, size in enumerate(sizes) if size is None]:
            which = f"axis {free[0]}" if len(free) == 1 else f"axes {', '.join(free)}"
            axes.append(f"{which if spec.shape.rank else 'the shape'} of {name}")
            ends = ("x".join(end if n is None else str(n) for n in sizes) for end in ("MIN", "MAX"))
            flags.append(f"--shape {name}={':'.join(ends)}")
    if not axes:
        return "Give samples with --inputs."
    remedy = "" if has_strings(specs) else f"{' '.join(flags)} (shapes= in Python), or "
    return f"Nothing covers {' and '.join(axes)}. Give {remedy}samples with --inputs."


def range_of(tensors: Sequence[Any]) -> Range:
    """The range that one input's samples span. They are tensors or arrays."""
    dtype, shapes = tf.as_dtype(tensors[0].dtype), np.array([tuple(t.shape) for t in tensors], int)
    result = Range(dtype.name, shapes.min(0).tolist(), shapes.max(0).tolist())
    short = len(result.max) <= 1 and sum(result.max) <= _MAX_SHAPE_VALUES
    if dtype in (tf.int32, tf.int64) and short and result.min == result.max:
        values = np.array([np.ravel(t) for t in tensors])
        result.min_values, result.max_values = values.min(0).tolist(), values.max(0).tolist()
    return result


def ranges(samples: Sequence[Sample]) -> dict[str, Range]:
    names = samples[0] if samples else ()
    return {name: range_of([sample[name] for sample in samples]) for name in names}


def for_calibration(samples: list[Sample]) -> list[Sample]:
    """TF-TRT calibrates on one shape only. This is the group with the most data."""
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(str([tensor.shape for tensor in sample.values()]), []).append(sample)
    return max(
        groups.values(),
        key=lambda group: sum(t.shape.num_elements() for sample in group for t in sample.values()),
    )
