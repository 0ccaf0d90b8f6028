"""Under `load`, a signature that is one engine runs as an eager op."""

import concurrent.futures
import gc

import numpy as np
import pytest
import tensorflow as tf
from support import models, whole_models
from support.placement import partitions_of

import tftrt_ops
from tftrt_ops.native import op_library
from tftrt_ops.runtime import evidence

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]

TABLE = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)


def mixed(ids, x, wide):
    y = tf.tanh(tf.gather(TABLE, ids) + x) + tf.gather(TABLE, wide)
    return {"a": tf.argmax(y, 1, tf.int32), "b": y, "c": y, "d": tf.argmin(y, 1)}


def ints(ids):
    return {"a": tf.argmax(tf.tanh(tf.gather(TABLE, ids)) * 2, 1, tf.int32)}


def floats(x):
    return {"y": tf.tanh(x * 2) + 1}


SPECS = {"ids": ([None], tf.int32), "x": [None, 4], "wide": ([None], tf.int64)}
NAMES = {mixed: ("ids", "x", "wide"), ints: ("ids",), floats: ("x",)}


def inputs(function, rows, seed=0):
    random = np.random.default_rng([rows, seed])
    ids, wide = random.integers(0, len(TABLE), (2, rows))
    every = {"ids": ids.astype("i"), "x": random.normal(size=(rows, 4)).astype("f"), "wide": wide}
    return {name: every[name] for name in NAMES[function]}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eager")
    for function, names in NAMES.items():
        source = models.save(folder / "a", function, **{name: SPECS[name] for name in names})
        samples = [inputs(function, rows) for rows in (1, 20)]
        whole_models.convert(source, folder / function.__name__, samples, require_full=True)
    return {function: folder / function.__name__ for function in NAMES}


def assert_same(answers, wanted):
    assert answers.keys() == wanted.keys()
    for key, value in wanted.items():
        assert answers[key].dtype == value.dtype
        np.testing.assert_allclose(answers[key], value, atol=1e-4)


def on_the_cpu(array):
    with tf.device("CPU"):
        return tf.constant(array)


def on_the_gpu(array):
    """Even int32 is in the GPU's own memory after this op."""
    tensor = (
        tftrt_ops.increment(tf.constant(array), 0) if array.dtype != np.int64 else tf.abs(array)
    )
    assert "GPU" in tensor.backing_device
    return tensor


@pytest.mark.parametrize("function", NAMES)
@pytest.mark.parametrize("place", [on_the_cpu, on_the_gpu])
def test_inputs_from_any_device_make_one_partition(folders, function, place):
    """TensorFlow's eager ops share one rendezvous, so a second partition could mix up threads."""
    model = tftrt_ops.load(folders[function])
    given = tf.nest.map_structure(place, inputs(function, 5))
    with evidence.engines_must_run():
        [ops] = partitions_of(lambda: model(**given))
        assert "TftrtCallEngine" in ops
        for seed in range(12):
            arrays = inputs(function, 7, seed)
            assert_same(model(**tf.nest.map_structure(place, arrays)), function(**arrays))


def test_threads_get_their_own_answers(folders):
    model = tftrt_ops.load(folders[mixed])
    cases = [inputs(mixed, 3 + seed % 2, seed) for seed in range(8)]

    def ask(arrays, wanted):
        for _ in range(300):
            assert_same(model(**arrays), wanted)

    wanted = [mixed(**arrays) for arrays in cases]
    with evidence.engines_must_run(), concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, cases, wanted))


def test_a_call_that_the_engine_refuses_falls_back_once(folders):
    model = tftrt_ops.load(folders[mixed])
    watch = evidence.Watch(model.engine_names)
    with pytest.raises(tf.errors.InvalidArgumentError):
        model(**{**inputs(mixed, 3), "x": inputs(mixed, 2)["x"]})
    assert_same(model(**inputs(mixed, 3)), mixed(**inputs(mixed, 3)))
    [calls] = watch.calls().values()
    assert (calls.ran, sum(calls.fallbacks.values())) == (1, 1)


def test_the_cached_kernel_does_not_keep_the_engine(folders):
    model = tftrt_ops.load(folders[floats])
    names = set(model.engine_names)
    for _ in range(10):
        model(**inputs(floats, 9))
    assert any(each.engine in names and each.replays for each in tftrt_ops.recordings())
    del model
    gc.collect()
    assert not any(each.engine in names for each in tftrt_ops.recordings())


def test_another_kind_of_handle_runs_nothing():
    types = {"argument_types": [tf.float32], "result_types": [tf.float32], "Tout": [tf.float32]}
    [y], _, ran = op_library.raw_ops().tftrt_call_engine(
        [tf.ones(3)], tf.Variable(1.0).handle, [], Nout=0, **types
    )
    assert not ran and y.shape == [0]
