"""Finds the outputs that may differ only because rounding reordered boxes or other candidates."""

from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.conversion.originals import Original
from tftrt_ops.conversion.randomness import Dispute
from tftrt_ops.model import compare, signatures
from tftrt_ops.runtime.model import Model


def _comes_from_engines(
    dispute: Dispute, original: Original, model: Model, tolerance: float
) -> bool:
    """If the engines' fallbacks answer as they do, and not as the original does on a CPU, the
    fault lies elsewhere."""
    functions = model.signatures[dispute.key].function, original.loaded.signatures[dispute.key]
    actual = functions[0](**dispute.sample)[dispute.output]
    try:
        with tf.device("CPU"):
            fallback, expected = (f(**dispute.sample)[dispute.output] for f in functions)
    except tf.errors.OpError:  # Some ops need a GPU.
        return True
    errors = [compare.of_outputs(fallback, other)[1] for other in (actual, expected)]
    return errors[0] > tolerance or errors[1] <= tolerance


def suspected(
    disputes: Sequence[Dispute], original: Original, model: Model, tolerance: float
) -> list[str]:
    """Of one signature's disputed outputs, those to check through its engines instead."""
    if not disputes or not signatures.reorders(original.loaded.signatures[disputes[0].key]):
        return []
    return [d.output for d in disputes if _comes_from_engines(d, original, model, tolerance)]
