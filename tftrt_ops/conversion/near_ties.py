"""Finds the outputs of a detector that may differ only because rounding reordered its boxes."""

from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.conversion.originals import Original
from tftrt_ops.conversion.randomness import Dispute
from tftrt_ops.model import compare, signatures
from tftrt_ops.runtime.model import Model


def _comes_from_engines(dispute: Dispute, model: Model, tolerance: float) -> bool:
    """If the engines' fallbacks give the same answer as they do, the fault lies elsewhere."""
    function = model.signatures[dispute.key].function
    actual = function(**dispute.sample)[dispute.output]
    try:
        with tf.device("CPU"):
            fallback = function(**dispute.sample)[dispute.output]
    except tf.errors.OpError:  # Some ops need a GPU.
        return True
    return compare.of_outputs(fallback, actual)[1] > tolerance


def suspected(
    disputes: Sequence[Dispute], original: Original, model: Model, tolerance: float
) -> list[str]:
    """Of one signature's disputed outputs, those to check through its engines instead."""
    if not disputes or not signatures.suppresses(original.loaded.signatures[disputes[0].key]):
        return []
    return [each.output for each in disputes if _comes_from_engines(each, model, tolerance)]
