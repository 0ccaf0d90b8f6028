"""Inputs for the examples of non-maximum suppression.

Boxes and scores lie on a grid. So scores tie, overlaps fall on the threshold, and boxes are flipped
or empty.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.emitting.examples import Example, Input, ints


def grid(*shape: int | str, low: int = 0) -> Input:
    return ints(*shape, low=low, high=4)


def on_a_grid(
    function: Callable[..., Any],
    boxes: Input,
    scores: Input,
    *others: Input,
    dtype: tf.DType = tf.float32,
    **options: Any,
) -> Example:
    """`function` gets boxes and scores in quarters, and then the other inputs as they are."""

    def in_quarters(boxes: tf.Tensor, scores: tf.Tensor, *rest: tf.Tensor) -> Any:
        return function(tf.cast(boxes, dtype) * 0.25, tf.cast(scores, dtype) * 0.25, *rest)

    return Example(in_quarters, boxes, scores, *others, **{"lengths": (1, 40), **options})


def with_arguments(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A function of boxes and scores alone."""
    return lambda boxes, scores: function(boxes, scores, *arguments, **keywords)


def few(limit: tf.Tensor) -> tf.Tensor:
    """A limit from data that has a known bound."""
    return tf.minimum(limit, 12)


threshold = functools.partial(Input, (), [tf.float32], low=0, high=1)
limit = functools.partial(ints, low=1, high=15)
