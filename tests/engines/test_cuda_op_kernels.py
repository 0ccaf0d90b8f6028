"""Kernels from `cuda_op`, in TensorFlow and in engines."""

import json
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from examples import cuda_ops as examples
from support import cuda_ops, models

import tftrt_ops
from tftrt_ops.testing import check_op

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((5, 300), np.float32)
WHOLE = RANDOM.integers(-9, 9, (5, 300), np.int32)
CLOUDS = RANDOM.standard_normal((3, 700, 3), np.float32)

# It never sees the definitions. Ten calls are enough for a replay.
SERVE = """
import gc, json, sys
import numpy as np, tftrt_ops
from tftrt_ops.runtime import evidence
for folder in sys.argv[1:]:
    model = tftrt_ops.load(folder, rebuild=False, fast_calls=True)
    with evidence.engines_must_run(model.engine_names) as watch:
        answers = [model(**np.load(folder + ".npz")) for _ in range(10)]
    np.savez(folder + ".npz", **answers[-1])
    replays = [[r.replays, r.refusal] for r in tftrt_ops.recordings()]
    print(json.dumps([watch.plugin_runs()["TftrtCudaOp"], replays]))
    del model
    gc.collect()
"""


def assert_close(actual, expected, tolerance=1e-5):
    tf.nest.assert_same_structure(actual, expected)
    for found, wanted in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
        assert np.asarray(found).dtype == np.asarray(wanted).dtype
        scale = np.abs(wanted).max(initial=0) if wanted.dtype.is_floating else 0
        np.testing.assert_allclose(found, wanted, atol=tolerance * scale, rtol=0)


def on_cpu(function, *args, **kwargs):
    with tf.device("CPU"):
        return function(*args, **kwargs)


def assert_served(cases):
    """`cases` gives each model's folder its network, a sample, its plugins and a tolerance."""
    for folder, (_, sample, _, _) in cases.items():
        np.savez(f"{folder}.npz", **sample)
    lines = models.python(SERVE, *cases).stdout.splitlines()
    for line, (folder, (network, sample, plugins, tolerance)) in zip(
        lines, cases.items(), strict=True
    ):
        expected = on_cpu(network, **tf.nest.map_structure(tf.constant, sample))
        assert_close(dict(np.load(f"{folder}.npz")), expected, tolerance)
        runs, replays = json.loads(line)
        assert runs == 10 * plugins, folder
        assert [2, None] in replays, (folder, replays)


CALLS = {
    "float32": (cuda_ops.sum_and_product, [X, X * 2], {"shift": -3, "swap": True}),
    "float16": (cuda_ops.sum_and_product, [WHOLE.astype(np.float16)] * 2, {"shift": 1}),
    "int32": (cuda_ops.sum_and_product, [WHOLE, WHOLE + 1], {}),
    "scalar": (examples.soft_clip, [np.float32(3)], {"limit": 2}),
    "empty": (examples.rms_norm, [X[:0], X[0]], {}),
    "rows": (examples.rms_norm, [X, X[0]], {"epsilon": 0.5}),
    "points": (examples.farthest_points, [CLOUDS], {"count": 40}),
    "ties": (examples.farthest_points, [CLOUDS.round()], {"count": 40}),
    "launches": (cuda_ops.shares, [WHOLE], {"bins": 6, "factor": 0.25}),
    "ptx": (cuda_ops.scale, [X], {"factor": -1.5}),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_kernel_answers_as_the_function(name):
    op, inputs, attrs = CALLS[name]
    inputs = [tf.constant(x) for x in inputs]
    expected = on_cpu(op.__wrapped__, *inputs, **attrs)
    jits = [False, True] if tftrt_ops.build_info()["tftrt"] else [False]
    with tf.device("GPU"):
        for call in (op, *(tf.function(op, jit_compile=jit) for jit in jits)):
            assert_close(call(*inputs, **attrs), expected)
    assert_close(on_cpu(op, *inputs, **attrs), expected)


def copier(statement):
    source = f"""
    __global__ void kernel(const T* x, T* y, int size) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      {statement};
    }}"""
    return tftrt_ops.cuda_op(source)(lambda x: x + 0)


def test_the_gpu_runs_the_latest_kernel_and_not_the_function():
    with tf.device("GPU"):
        for number in (1, 2):
            op = copier(f"if (i < size) y[i] = {number}")
            np.testing.assert_array_equal([op(X), tf.function(op)(X)], np.full((2, 5, 300), number))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("if (i <= size) y[i] = x[i % size]", "writes up to 4 bytes past the end of output_0"),
        ("if (i <= size) y[i - 1] = 0", "writes up to 4 bytes before the start of output_0"),
        ("if (i < size - 2) y[i] = x[i]", r"2 elements of output_0 unwritten, first at \[4, 298\]"),
        ("if (i < size) y[i] += x[i]", "gpu: output_0 differs|unwritten"),
    ],
)
def test_guard_bands_catch_a_faulty_kernel(statement, message):
    with pytest.raises(AssertionError, match=message):
        check_op(copier(statement), X)


def test_a_launch_that_cannot_start_raises():
    def launch(gpu, x):
        gpu.launch("scale", x, gpu.output(x.shape), x.size, 1.0, None, grid=1, block=x.size)

    with tf.device("GPU"), pytest.raises(tf.errors.OpError, match="block x is 1500"):
        tftrt_ops.cuda_op(ptx=cuda_ops.SCALE_PTX, launch=launch)(lambda x: x)(X)
    broken = cuda_ops.SCALE_PTX.replace("mul.f32", "nonsense.f32")
    with tf.device("GPU"), pytest.raises(tf.errors.OpError, match="nonsense"):
        tftrt_ops.cuda_op(ptx=broken, launch=launch)(lambda x: x)(X[0, :128])


def test_keras_trains_through_the_kernel():
    dense = keras.layers.Dense(300, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([300]), dense, keras.layers.Lambda(examples.soft_clip)])
    model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=tftrt_ops.build_info()["tftrt"])
    losses = model.fit(X, np.tanh(X / 4), epochs=9, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_check_op_runs_every_stage():
    def everything(x, whole, halves):
        y, rms = examples.rms_norm(cuda_ops.scale(x), x[0])
        ids, _ = cuda_ops.sum_and_product(whole, whole)
        half, _ = cuda_ops.sum_and_product(halves, halves)
        return y, rms, cuda_ops.shares(ids), half

    result = check_op(everything, X, WHOLE, WHOLE.astype(np.float16))
    assert list(result.ran) == ["cpu", "gpu", "plugin", "reloaded"], result


def test_each_example_is_one_engine_in_a_new_process(tmp_path):
    cases = {}
    for name, precision, plugins, tolerance in [
        ("soft_clip", "FP16", 4, 2e-2),
        ("rms_norm", "FP16", 4, 2e-2),
        ("farthest_points", "FP32", 2, 5e-3),
    ]:
        examples.save(name, tmp_path / "plain" / name)
        samples = [examples.sample(name, batch) for batch in (1, 8)]
        report = tftrt_ops.convert(
            *(tmp_path / "plain" / name, tmp_path / name, samples, precision),
            backend="direct",
            optimization_level=0,
            strict=True,
        )
        assert not report.outside and len(report.engines) == 1, report
        network, _ = examples.NETWORKS[name]
        cases[tmp_path / name] = network, examples.sample(name, 5), plugins, tolerance
    assert_served(cases)


def joined(x):
    y, rms = examples.rms_norm(examples.soft_clip(tf.nn.relu(x) + x, limit=2.0), X[0])
    chosen = examples.farthest_points(tf.reshape(x * 2, [-1, 100, 3]), count=5)
    return {
        "y": y * 2,
        "rms": rms,
        "chosen": chosen,
        "shares": cuda_ops.shares(chosen, bins=300) + y,
    }


def clipped(x):
    return {"y": tf.nn.relu(examples.soft_clip(x * 3 + 1, limit=2.0)) * 2}


def convert_with(converter, folder, network, **options):
    made = converter(str(models.save(f"{folder}_plain", network, x=[None, 300])), **options)
    made.convert()
    made.build(lambda: [{"x": X}, {"x": X[:1]}])
    made.save(str(folder))


@pytest.mark.backends("tftrt")
def test_the_stock_converter_and_ours(tmp_path):
    from tensorflow.python.compiler.tensorrt import trt_convert

    stock = trt_convert.TrtGraphConverterV2
    # The stock constructor insists on 8.6.1, and PyPI has 8.6.0.
    with mock.patch.object(trt_convert, "_check_trt_version_compatibility"):
        convert_with(stock, tmp_path / "stock", joined, use_dynamic_shape=True)
        convert_with(stock, tmp_path / "implicit", clipped, precision_mode="FP16")
    convert_with(tftrt_ops.TrtGraphConverterV2, tmp_path / "ours", joined)
    assert_served({tmp_path / name: (joined, {"x": X[:3]}, 4, 1e-5) for name in ("stock", "ours")})

    implicit = tftrt_ops.load(tmp_path / "implicit", rebuild=False)
    with models.in_engines() as watch:
        assert_close(implicit(x=X[:3]), on_cpu(clipped, tf.constant(X[:3])), 1e-2)
    assert watch.plugin_runs() == {"TftrtCudaOp": 1}
