"""TftrtRecurrent against NumPy. Like test_kernels.py, it is meant for a sanitizer too."""

import numpy as np
import pytest
from support.kernel_calls import UNALIGNED, run

OP = "TftrtRecurrent"
GATES = {"lstm": 4, "gru": 3, "simple": 1}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {"tanh": np.tanh, "relu": lambda x: x.clip(0), "sigmoid": sigmoid, "linear": np.copy}


def expected(projected, kernel, bias, h, c, mask, cell, activation, repeat_output):
    act, output = ACTIVATIONS[activation], np.zeros_like(h)
    sequence = np.zeros([len(projected), *h.shape])
    for step, on in enumerate(np.broadcast_to(mask, projected.shape[:2])[..., None]):
        x, r = (np.split(y, GATES[cell], 1) for y in (projected[step], h @ kernel + bias))
        gates = sigmoid(np.add(x, r))
        if cell == "lstm":
            c = np.where(on, gates[1] * c + gates[0] * act(x[2] + r[2]), c)
            new = gates[3] * act(c)
        elif cell == "gru":
            new = gates[0] * h + (1 - gates[0]) * act(x[2] + gates[1] * r[2])
        else:
            new = act(x[0] + r[0])
        h = np.where(on, new, h)
        output = sequence[step] = np.where(on, new, output * repeat_output)
    return sequence, output, h, c


def problem(cell, steps, rows, units, mask_shape, seed=0):
    rng, width = np.random.default_rng(seed), GATES[cell] * units
    shapes = [(steps, rows, width), (units, width), (width,), (rows, units), (rows, units)]
    inputs = [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
    inputs[1] /= max(units, 1) ** 0.5
    return [*inputs, rng.integers(0, 3, mask_shape, np.int32)]


# One tile of units and many, with few rows and with more than the GPU has multiprocessors.
SIZES = [(1, 1, 1), (6, 3, 7), (3, 301, 33), (4, 2, 128), (3, 5, 256), (3, 2, 261), (4, 11, 300)]
EMPTY = [(0, 3, 5), (0, 2, 300), (3, 0, 5), (2, 3, 0)]


@UNALIGNED
@pytest.mark.parametrize("cell", GATES)
def test_matches_numpy(buffer, cell, unaligned):
    largest = [(2, 5, 2048)] * (cell == "simple")
    for i, (steps, rows, units) in enumerate(SIZES + EMPTY + largest, unaligned):
        mask_shape = [(steps, rows), (1, rows), (steps, rows), (steps, 1), (1, 1)][i % 5]
        inputs = problem(cell, steps, rows, units, mask_shape, seed=i)
        attrs = {"cell": cell, "activation": [*ACTIVATIONS][i % 4], "repeat_output": i % 3 > 0}
        outputs = run(buffer, OP, inputs, attrs, unaligned)
        for read, wanted in zip(outputs, expected(*inputs, **attrs), strict=True):
            np.testing.assert_allclose(read(), wanted, 1e-4, 1e-4, err_msg=f"{i}: {attrs}")


@pytest.mark.parametrize(
    ("position", "shape", "message"),
    [
        (0, (2, 3, 15), "must end in 16"),
        (1, (2049, 1), "the limit is 2048"),
        (2, (4,), "must end in 16"),
        (3, (1, 4), "h and c must be"),
        (4, (3, 5), "h and c must be"),
        (5, (3, 2), "does not broadcast"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(buffer, position, shape, message):
    inputs = problem("lstm", 2, 3, 4, (2, 3))
    inputs[position] = np.zeros(shape, inputs[position].dtype)
    with pytest.raises(ValueError, match=message):
        run(buffer, OP, inputs, {})
