"""A fast Fourier transform from elementwise ops and short sums.

A product with a Fourier matrix would be simpler, but TF32 would drown a signal's quiet bands.
"""

from typing import TypeAlias

import numpy as np

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Shape
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.lowering.reducers import reduce

Parts: TypeAlias = tuple[Value, Value]  # Real and imaginary.

LARGEST_FACTOR, LONGEST = 31, 16384


def _radices(length: int) -> list[int]:
    found, rest = [], length
    for radix in (4, *range(2, LARGEST_FACTOR + 1)):
        while rest > 1 and rest % radix == 0:
            found.append(radix)
            rest //= radix
    if rest != 1 or length > LONGEST:
        raise Refusal(
            f"its transform has a length of {length}, and an engine takes up to {LONGEST} with no "
            f"prime factor above {LARGEST_FACTOR}; pad to a power of two"
        )
    return found or [1]


def transform(
    g: Builder, real: Value, imaginary: Value | None, shape: Shape, axis: int, inverse: bool
) -> Parts:
    """Along one axis of a tensor of this shape. Each step settles one digit of the frequency."""
    if not isinstance(length := shape[axis], int):
        raise Refusal("its transform has no fixed length; set one with tf.ensure_shape")
    order = [*range(axis), *range(axis + 1, len(shape)), axis]
    batch = [shape[each] for each in order[:-1]]
    parts = [g.transpose(part, order) for part in (real, imaginary) if part]
    done = 1
    for radix in _radices(length):
        span = length // done
        turns = np.outer(range(radix), range(span)).reshape(radix, 1, radix, -1) / span
        roots = np.exp(2j * np.pi * turns) / radix if inverse else np.exp(-2j * np.pi * turns)
        x, *y = (g.reshape(p, [dims.product(batch), 1, done, radix, span // radix]) for p in parts)
        parts = [g.Mul(x, roots.real), g.Mul(x, roots.imag)]
        if y:
            parts = [g.Sub(parts[0], g.Mul(*y, roots.imag)), g.Add(parts[1], g.Mul(*y, roots.real))]
        parts = [reduce(g, "Sum", part, [3]) for part in parts]
        done *= radix
    back = np.argsort(order).tolist()
    first, second = (g.transpose(g.reshape(part, [*batch, length]), back) for part in parts)
    return first, second
