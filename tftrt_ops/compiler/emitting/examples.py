"""The test inputs that stand beside each rule. The tests run them against TensorFlow."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis.graph import FLOATS, INTEGERS


@dataclasses.dataclass(frozen=True)
class Input:
    """Random elements in [low, high], some of which are replaced by `edges`.

    A string in the shape is a free axis. Axes with one name get one length, which the compiler is
    not told. An example runs once for each type; inputs with fewer types repeat theirs.
    """

    shape: Sequence[int | str]
    dtypes: Sequence[tf.DType]
    low: float = -4
    high: float = 4
    edges: Sequence[float] = ()
    data: Any = None  # The exact elements, in place of random ones.
    is_weight: bool = False  # The function then gets a tf.Variable.


def _input(*shape: int | str, dtypes: Sequence[tf.DType], **options: Any) -> Input:
    return Input(shape, dtypes, **options)


floats = functools.partial(_input, dtypes=FLOATS)
ints = functools.partial(_input, dtypes=[tf.int32])
large_ints = functools.partial(ints, low=2**30, high=2**31 - 1)  # float32 would round them.
bools = functools.partial(_input, dtypes=[tf.bool])
indices = functools.partial(_input, dtypes=INTEGERS, low=0)
numbers = functools.partial(_input, dtypes=[*FLOATS, tf.int32])
values = functools.partial(_input, dtypes=[*FLOATS, tf.int32, tf.bool])
weight = functools.partial(_input, dtypes=FLOATS, low=-1, high=1, is_weight=True)


class Example:
    def __init__(
        self,
        function: Callable[..., Any],
        *inputs: Input,
        lengths: tuple[int, int] = (1, 7),
        expect: Callable[..., Any] | None = None,
        tolerance: float = 1e-5,
        refused: str | None = None,
        measured: bool = False,
    ) -> None:
        """
        function: takes a tensor for each input, and gives one tensor or several.
        lengths: the least and the greatest length of the free axes.
        expect: gives the answer from NumPy arrays, where a CPU does not answer as a GPU does.
        tolerance: relative to the largest element, for float32. float16 gets at least 1e-2.
        refused: a part of the reason, if the op must stay in TensorFlow.
        measured: whether the compiler is told what sizes the samples give, as in a conversion.
        """
        self.function, self.inputs, self.lengths = function, inputs, lengths
        self.expect, self.tolerance, self.refused = expect, tolerance, refused
        self.measured = measured
