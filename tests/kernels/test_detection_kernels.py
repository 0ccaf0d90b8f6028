"""The detection kernels, with no TensorFlow. test_detection.py compares them with its ops."""

import itertools

import numpy as np
import pytest
from support import detection_problems, memory
from support.detection_problems import OPS, one
from support.kernel_calls import describe, run, some

EVERY_KIND = pytest.mark.parametrize("kind", OPS, ids=lambda kind: kind.__name__)


def results(buffer, op, inputs, attrs, unaligned=False):
    return [read() for read in run(buffer, op, inputs, attrs, unaligned)]


@pytest.mark.gpu
@EVERY_KIND
def test_the_gpu_answers_as_the_cpu_does(kind):
    wrong = []
    for i, (inputs, attrs) in enumerate(some(kind(np.random.default_rng(0)))):
        expected = results(memory.HostBuffer, OPS[kind], inputs, attrs)
        actual = results(memory.DeviceBuffer, OPS[kind], inputs, attrs, unaligned=i % 2 == 1)
        if not all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(actual, expected, strict=True)
        ):
            wrong.append((i, describe(inputs[:2]), attrs))
    assert not wrong


@EVERY_KIND
def test_any_bits_are_safe(buffer, kind):
    """TensorRT runs a plugin on data of its own. A CPU rejects such limits and thresholds."""
    rng = np.random.default_rng(1)
    for i, (inputs, attrs) in enumerate(itertools.islice(some(kind(rng)), 0, None, 4)):
        wild = [np.frombuffer(rng.bytes(x.nbytes), x.dtype).reshape(x.shape) for x in inputs]
        kept = 0 if buffer.on_gpu and i % 2 else len(inputs) - 2
        outputs = results(buffer, OPS[kind], wild[: len(wild) - kept] + inputs[2:][:kept], attrs)
        if kind is not detection_problems.crops:
            assert np.all((outputs[-1] >= 0) & (outputs[-1] <= attrs["size"]))
        if OPS[kind] == "TftrtNms":
            assert np.all((outputs[0] >= 0) & (outputs[0] < max(inputs[1].shape[1], 1)))


_HALF_OF_THE_FIRST = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]])


@pytest.mark.parametrize(("variant", "kept"), [("plain", 3), ("soft", 3), ("tiled", 2)])
def test_only_the_tiled_variant_suppresses_at_the_threshold(buffer, variant, kept):
    inputs = [_HALF_OF_THE_FIRST, np.float32([[3, 2, 1]]), one(9, np.int32), *map(one, (0.5, 0, 0))]
    assert results(buffer, "TftrtNms", inputs, {"method": variant})[2].tolist() == [kept]


def test_a_box_of_nan_suppresses_nothing(buffer):
    boxes = np.float32([[[np.nan] * 4, [0, 0, 1, 1], [np.nan, 0, 1, 1], [0, 0, 1, 1]]])
    inputs = [boxes, np.float32([[4, 3, 2, 1]]), one(9, np.int32), *map(one, (0.5, 0, 0))]
    indices, _, counts = results(buffer, "TftrtNms", inputs, {})
    assert (indices.tolist(), counts.tolist()) == ([[0, 1, 2, 0]], [3])


def test_a_box_with_no_image_or_no_place_is_extrapolated(buffer):
    boxes = np.float32([[0, 0, 1, 1]] * 3 + [[np.nan, 0, 1, 1], [0, 0, 1, np.inf]])
    inputs = [np.ones([2, 3, 3, 4], np.float32), boxes, np.int32([1, 2, -1, 0, 0])]
    inputs.append(np.zeros([2, 2], np.int32))
    [crops] = results(buffer, "TftrtCropAndResize", inputs, {"extrapolation_value": 7})
    assert [np.unique(crop).tolist() for crop in crops] == [[1], [7], [7], [7], [7]]


@pytest.mark.parametrize(
    ("values", "message"),
    [((-1, 0.5, 0), "boxes to keep is -1"), ((1, 2, 0), r"in \[0, 1\]"), ((1, 0, -1), "sigma")],
)
def test_a_cpu_rejects_what_tensorflow_does(values, message):
    limit, overlap, sigma = values
    inputs = [_HALF_OF_THE_FIRST, np.float32([[3, 2, 1]]), one(limit, np.int32)]
    inputs += map(one, (overlap, 0, sigma))
    with pytest.raises(ValueError, match=message):
        run(memory.HostBuffer, "TftrtNms", inputs, {"method": "soft"})
