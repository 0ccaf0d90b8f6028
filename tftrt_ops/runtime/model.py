"""A loaded model, as users call it."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from operator import le
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from tftrt_ops.errors import FallbackError, FallbackWarning
from tftrt_ops.model import samples
from tftrt_ops.model.backend import Opened, Shortcut
from tftrt_ops.model.report import Range, Report
from tftrt_ops.model.signatures import default_key
from tftrt_ops.native import host

_MAX_SHAPES_REMEMBERED = 1024


@dataclasses.dataclass(frozen=True)
class _Bounds:
    """The tensors that both a signature and its engines take for one input."""

    dtype: tf.DType
    low: Sequence[float] | None  # None for any rank.
    high: Sequence[float]

    @classmethod
    def of(cls, spec: tf.TensorSpec, covered: Range | None) -> "_Bounds":
        if covered:  # It comes from samples that the signature took.
            return cls(spec.dtype, covered.min, covered.max)
        if spec.shape.rank is None:
            return cls(spec.dtype, None, ())
        sizes = spec.shape.as_list()
        return cls(
            spec.dtype, [n or 0 for n in sizes], [math.inf if n is None else n for n in sizes]
        )

    def admit(self, tensor: tf.Tensor) -> bool:
        shape = tensor._shape_tuple()
        return tensor.dtype == self.dtype and (
            self.low is None
            or (
                len(shape) == len(self.low)
                and all(map(le, self.low, shape))
                and all(map(le, shape, self.high))
            )
        )


class LoadedSignature:
    """A loaded signature that speaks up about shapes that its engines do not cover."""

    def __init__(
        self,
        function: Any,
        owner: Any,
        shapes: Mapping[str, Range],
        strict: bool,
        shortcut: Shortcut | None = None,
    ) -> None:
        self._shortcut = shortcut
        self.function, self._owner, self._shapes, self._strict = function, owner, shapes, strict
        self._specs = samples.specs_of(function)
        self._warned: set[Any] = set()
        self._admitted: set[Any] = set()
        keywords = list(function._arg_keywords or ())
        is_flat = sorted(keywords) == sorted(self._specs)
        self._order = keywords if is_flat else []
        self._bounds = (
            [_Bounds.of(self._specs[name], shapes.get(name)) for name in keywords]
            if is_flat
            else None
        )

    def __call__(self, /, *args: Any, **inputs: Any) -> Any:
        if args:  # TensorFlow binds a positional argument only after printing it into an error.
            if len(args) + len(inputs) != 1 or len(self._specs) != 1:
                raise TypeError(f"Pass the inputs by name: {', '.join(self._specs)}")
            inputs = dict.fromkeys(self._specs, args[0])
        for name, value in inputs.items():
            if name in self._specs and not isinstance(value, tf.Tensor):
                inputs[name] = samples.fit({name: value}, {name: self._specs[name]})[name]
        if not tf.executing_eagerly() or inputs.keys() != self._specs.keys():
            return self.function(**inputs)

        # Binding arguments takes TensorFlow longer than a small engine takes to run.
        flat = [inputs[name] for name in self._order]
        if self._admits(flat):
            if self._shortcut and not record.could_possibly_record():  # A tape must see the call.
                return self._shortcut(flat)
            return self.function._call_flat(flat, self.function.captured_inputs)
        for name, x in inputs.items():
            self._require_covered(name, x._shape_tuple())
        return self.function(**inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def _admits(self, flat: Sequence[tf.Tensor]) -> bool:
        """Looking the inputs up is several times faster than comparing them with their bounds."""
        key = tuple([(x._datatype_enum(), x._shape_tuple()) for x in flat])
        if key in self._admitted:
            return True
        admitted = self._bounds is not None and all(map(_Bounds.admit, self._bounds, flat))
        if admitted and len(self._admitted) < _MAX_SHAPES_REMEMBERED:
            self._admitted.add(key)
        return admitted

    def _require_covered(self, name: str, shape: tuple[int, ...]) -> None:
        """Warns, or in strict mode raises."""
        covered = self._shapes.get(name)
        if not covered or covered.covers(shape):
            return
        message = (
            f"Input {name} has the shape {list(shape)}, and the engines were built for {covered}, "
            "so TensorFlow runs this call without them. Convert with samples of the smallest and "
            "largest shapes."
        )
        if self._strict:
            raise FallbackError(message)
        if (name, shape) not in self._warned and len(self._warned) < _MAX_SHAPES_REMEMBERED:
            self._warned.add((name, shape))
            warnings.warn(message, FallbackWarning, stacklevel=3)


class Model:
    """A loaded SavedModel. Calling it calls its default signature.

    `report` is the one from its conversion, if it has one. `rebuilt` gives, for each saved engine
    that did not suit this host, the reason. Other attributes are those of `saved_model`.
    """

    def __init__(self, opened: Opened, report: Report | None, strict: bool) -> None:
        self.saved_model, self.report, self.rebuilt = opened.loaded, report, opened.rebuilt
        self._general_only, self._strict = opened.general_only, strict
        self.engine_names = opened.engines  # For `evidence.Watch`.
        known = report.signatures if report and host.gpu_name() else {}
        self.signatures = {
            key: LoadedSignature(
                function,
                opened.loaded,
                known[key].shapes if key in known and known[key].engines else {},
                strict,
                opened.shortcuts.get(key),
            )
            for key, function in opened.loaded.signatures.items()
        }

    def without_specialized(self) -> "Model":
        """The model as its general engines alone run it. If it has others, it is loaded again."""
        return (
            Model(self._general_only(), self.report, self._strict) if self._general_only else self
        )

    def __call__(self, /, *args: Any, **inputs: Any) -> Any:
        return self.signatures[default_key(self.signatures)](*args, **inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.saved_model, name)
