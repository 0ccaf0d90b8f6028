"""TftrtDense against NumPy. Like test_kernels.py, it is meant for a sanitizer too."""

import numpy as np
import pytest
from support.kernel_calls import UNALIGNED, run

OP = "TftrtDense"

# The rows, the depths of the parts and the width: in packs and not, within a tile and past one.
PROBLEMS = [
    ((), [1], 1),
    ((3,), [5], 2),
    ((64,), [128], 64),
    ((65,), [32, 136], 72),
    ((2, 70), [131, 3], 67),
    ((700,), [256], 8),
    ((5,), [0, 8], 8),
    ((5,), [0], 3),
    ((0,), [8], 8),
    ((4,), [8], 0),
]


def problem(rows, depths, width, dtype=np.float32):
    shapes = [(*rows, depths[0]), (*rows, depths[-1]), (sum(depths), width), (width,)]
    rng = np.random.default_rng(width)
    return [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


@UNALIGNED
@pytest.mark.parametrize("slope", [0, 0.25, 1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float16, 1e-3)])
def test_matches_numpy(buffer, dtype, tolerance, slope, unaligned):
    for rows, depths, width in PROBLEMS:
        *parts, kernel, bias = inputs = problem(rows, depths, width, dtype)
        [read] = run(buffer, OP, inputs, {"joined": len(depths) == 2, "slope": slope}, unaligned)
        wanted = np.concatenate(parts[: len(depths)], -1, dtype=np.float64) @ kernel + bias
        wanted = np.where(wanted < 0, wanted * slope, wanted)
        np.testing.assert_allclose(read(), wanted, tolerance, tolerance, err_msg=str(depths))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_nan_spoils_its_own_row_or_column_alone(buffer, dtype):
    x, more, kernel, bias = problem((70,), [24, 8], 72, dtype)
    more[66, 0] = kernel[24, 3] = np.nan
    [read] = run(buffer, OP, [x, more, kernel, bias], {"joined": True})
    spoilt = (np.arange(70)[:, None] == 66) | (np.arange(72) == 3)
    np.testing.assert_array_equal(np.isnan(read()), spoilt)


def test_a_sum_may_pass_the_range_of_float16_on_its_way(buffer):
    x, kernel = np.full([1, 512], 100, np.float16), np.float16([[100]] * 256 + [[-100]] * 256)
    [read] = run(buffer, OP, [x, x, kernel, np.float16([3])], {})
    assert read().tolist() == [[3]]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(), (), (2, 3), (3,)], "scalar"),
        ([(2, 1), (3, 1), (2, 3), (3,)], "only in their last axis"),
        ([(2, 1), (2,), (2, 3), (3,)], "only in their last axis"),
        ([(2, 1), (2, 2), (2, 3), (3,)], "kernel must be"),
        ([(2, 1), (2, 1), (2, 3), (4,)], "kernel must be"),
    ],
)
def test_what_does_not_fit_is_refused(buffer, shapes, message):
    with pytest.raises(ValueError, match=message):
        run(buffer, OP, [np.zeros(shape, np.float32) for shape in shapes], {"joined": True})
