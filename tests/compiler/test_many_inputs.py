"""Recommenders have dozens of int64 inputs, which an engine's op narrows together."""

import ctypes

import numpy as np
import pytest
import tensorflow as tf
from support import models, probes

import tftrt_ops

_IN_A_LAUNCH = 96


def _launches(probe, count):
    """The nodes of a CUDA graph that captures the narrowing."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, stream, graph, memory = (ctypes.c_void_p() for _ in range(4))
    nodes, byref = ctypes.c_size_t(), ctypes.byref
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuStreamCreate(byref(stream), 1) == 0
    assert cuda.cuMemAlloc_v2(byref(memory), ctypes.c_size_t(16 * count)) == 0
    narrowed = ctypes.c_void_p(memory.value + 8 * count)
    assert probe.narrow_each(stream, narrowed, memory, count) == 0  # It loads the kernel.
    assert cuda.cuStreamSynchronize(stream) == cuda.cuStreamBeginCapture_v2(stream, 1) == 0
    assert probe.narrow_each(stream, narrowed, memory, count) == 0
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    assert cuda.cuGraphGetNodes(graph, None, byref(nodes)) == 0
    assert cuda.cuGraphDestroy(graph) == cuda.cuStreamDestroy_v2(stream) == 0
    assert cuda.cuMemFree_v2(memory) == 0
    return nodes.value


@pytest.mark.gpu
def test_dozens_of_inputs_take_one_launch(tmp_path):
    probe = probes.compiled("launches_probe", tmp_path)
    counts = [1, 12, 13, 26, _IN_A_LAUNCH, _IN_A_LAUNCH + 1, 300]
    assert [_launches(probe, count) for count in counts] == [1, 1, 1, 1, 1, 2, 4]


def test_more_inputs_than_one_launch_takes(tmp_path):
    names = [f"id_{i}" for i in range(_IN_A_LAUNCH + 4)]
    table = np.float32(np.arange(7) ** 2)

    def model(**ids):
        return {"y": tf.gather(table, tf.stack([ids[name] for name in names]))}

    def sample(rows, seed):
        random = np.random.default_rng(seed)
        return {name: random.integers(0, 7, rows) for name in names}

    models.save(tmp_path / "original", model, **dict.fromkeys(names, ([None], tf.int64)))
    report = tftrt_ops.convert(
        *(tmp_path / "original", tmp_path / "converted", [sample(1, 0), sample(9, 1)]),
        backend="direct",
        optimization_level=0,
        require_full=True,
    )
    assert len(report.engines) == 1
    loaded = tftrt_ops.load(tmp_path / "converted")
    with models.in_engines():
        for seed in range(2, 14):  # The last ones are replayed.
            given = sample(5, seed)
            np.testing.assert_array_equal(loaded(**given)["y"], table[np.stack([*given.values()])])
