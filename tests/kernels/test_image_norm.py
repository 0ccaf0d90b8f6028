"""TftrtImageNorm against NumPy. Like test_kernels.py, it is meant for a sanitizer too."""

import numpy as np
import pytest
from support.kernel_calls import UNALIGNED, run

OP = "TftrtImageNorm"
PLAIN = {"groups": 1, "slope": 1, "add": False, "repeats": [1, 1]}
PLAIN |= {"margins": [0] * 4, "paddings": [0] * 4, "epsilon": 1e-3}
FULL = {"slope": 0.25, "add": True, "margins": [1, 0, 2, 3], "repeats": [2, 3]}
FULL |= {"paddings": [1, 2, 0, 2]}

# Channels that fill packs and not, that do not divide a block and that pass one; one part and many.
PROBLEMS = [
    ((1, 1, 1, 2), {}),
    ((2, 3, 5, 3), {"groups": 3, **FULL}),
    ((3, 9, 7, 8), {"groups": 8, "slope": 0, "paddings": [8, 0, 6, 6]}),
    ((2, 33, 31, 24), {"groups": 2, **FULL}),
    ((1, 190, 181, 32), {"groups": 32, "add": True}),
    ((2, 3, 3, 2064), {"groups": 6, **FULL}),
    ((1, 5, 2, 300), {"groups": 300}),
    ((0, 4, 4, 8), FULL),
    ((2, 0, 4, 8), {}),
]


def expected(x, affine, residual, groups, epsilon, slope, add, margins, repeats, paddings):
    n, h, w, c = x.shape
    split = np.float64(x).reshape(n, h * w, groups, c // groups)
    if x.size:
        moments = {"axis": (1, 3), "keepdims": True}
        split = (split - split.mean(**moments)) / np.sqrt(split.var(**moments) + epsilon)
    y = split.reshape(x.shape) * affine[0] + affine[1]
    y += add * residual[:, margins[0] :, margins[2] :][:, :h, :w]
    y = np.where(y < 0, y * slope, y).repeat(repeats[0], 1).repeat(repeats[1], 2)
    return np.pad(y, [(0, 0), paddings[:2], paddings[2:], (0, 0)], "reflect")


def problem(shape, margins, dtype=np.float32):
    """Each channel's mean is far from zero, and its squares overflow float16."""
    (n, h, w, c), rng = shape, np.random.default_rng(shape)
    x = rng.normal(rng.uniform(900, 1000, c), 20, shape)
    others = [(2, 1, 1, c), (n, h + sum(margins[:2]), w + sum(margins[2:]), c)]
    return [array.astype(dtype) for array in (x, *(rng.uniform(-1, 1, s) for s in others))]


@UNALIGNED
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-5), (np.float16, 1e-3)])
def test_matches_numpy(buffer, dtype, tolerance, data_format, unaligned):
    order = (0, 3, 1, 2) if data_format == "NCHW" else (0, 1, 2, 3)
    for shape, changes in PROBLEMS:
        attrs = PLAIN | changes
        inputs = problem(shape, attrs["margins"], dtype)
        given = [np.ascontiguousarray(array.transpose(order)) for array in inputs]
        [read] = run(buffer, OP, given, {**attrs, "data_format": data_format}, unaligned)
        wanted = expected(*inputs, **attrs).transpose(order)
        np.testing.assert_allclose(read(), wanted, tolerance, tolerance, err_msg=str(shape))


def test_a_value_that_is_not_finite_spoils_its_own_group_alone(buffer):
    inputs = problem((2, 40, 40, 8), [0] * 4)
    inputs[0][0, 7, 9, 1], inputs[0][1, 0, 0, 6] = np.inf, np.nan
    [read] = run(buffer, OP, inputs, {"groups": 2, "slope": 0, "data_format": "NHWC"})
    spoilt = np.bool_([[1] * 4 + [0] * 4, [0] * 4 + [1] * 4])[:, None, None]
    np.testing.assert_array_equal(np.isnan(read()), np.broadcast_to(spoilt, inputs[0].shape))


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"groups": 3}, "do not divide into 3 groups"),
        ({"margins": [0, 1, 0, 0]}, "with margins"),
        ({"paddings": [0, 0, 0, 5]}, "too small to reflect"),
        ({"paddings": [1]}, "four items"),
        ({"data_format": "NCHW"}, "must be two pixels"),
    ],
)
def test_what_does_not_fit_is_refused(buffer, attrs, message):
    with pytest.raises(ValueError, match=message):
        run(buffer, OP, problem((2, 3, 5, 8), [0] * 4), {"data_format": "NHWC", **attrs})
