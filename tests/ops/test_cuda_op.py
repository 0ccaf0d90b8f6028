"""`cuda_op` in TensorFlow, with NVRTC compiling. tests/engines has it on a GPU."""

import inspect
import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from examples import cuda_ops as examples
from support import cuda_ops, models

import tftrt_ops
from tftrt_ops.ops import shape_rules
from tftrt_ops.ops.cuda import guards, plan

X = np.linspace(-4, 4, 12, dtype=np.float32).reshape(3, 4)
GAIN = np.float32([1, 2, 3, 4])
IDS = np.int32([[0, 3, 3, 9, 1], [2, 2, 2, -1, 0]])
COPY = """
__global__ void copy(const T* x, T* y, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) y[i] = x[i];
}
"""


def program_of(op, *inputs, **attrs):
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in inputs]
    graph = tf.function(lambda *xs: op(*xs, **attrs)).get_concrete_function(*specs).graph
    [node] = [node for node in graph.get_operations() if node.type == plan.OP]
    return node.get_attr("program").decode()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
@pytest.mark.parametrize("wrap", [lambda op: op, tf.function], ids=["eager", "graph"])
def test_it_answers_as_its_function(wrap, dtype):
    a, b = (X.round().astype(dtype) for X in (X, X + 1))
    product, total = wrap(cuda_ops.sum_and_product)(tf.constant(a), b, shift=2, swap=True)
    assert product.dtype == total.dtype == dtype
    np.testing.assert_array_equal([product, total], [a * b, a + b + 2])


def test_farthest_points_with_a_loop_that_autograph_converts():
    line = np.float32([[[x, 0, 0] for x in (0, 1, 10, 4, 7)]])
    assert examples.farthest_points(line, count=4).numpy().tolist() == [[0, 2, 3, 4]]


def test_static_shapes_come_from_the_launch():
    traced = tf.function(lambda x: examples.rms_norm(x, GAIN))
    y, rms = traced.get_concrete_function(tf.TensorSpec([None, 4])).structured_outputs
    assert (y.shape.as_list(), rms.shape.as_list()) == ([None, 4], [None])
    any_rank = tf.function(examples.soft_clip, input_signature=[tf.TensorSpec(None)])
    np.testing.assert_allclose(any_rank(X), np.tanh(X), rtol=1e-5)


def gradients(norm, x, gain):
    with tf.GradientTape() as tape:
        tape.watch([x, gain])
        y, rms = norm(x, gain)
        loss = tf.reduce_sum(y * X) + tf.reduce_sum(rms)
    return tape.gradient(loss, [x, gain])


def assert_gradients(actual):
    expected = gradients(examples.rms_norm.__wrapped__, tf.constant(X), tf.constant(GAIN))
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("jit", [None, False, True], ids=["eager", "graph", "xla"])
def test_the_gradient_is_its_functions(jit):
    if jit and not tftrt_ops.build_info()["tftrt"]:
        pytest.skip("the ops' XLA kernels need TensorFlow 2.17")
    run = gradients if jit is None else tf.function(gradients, jit_compile=jit)
    assert_gradients(run(examples.rms_norm, tf.constant(X), tf.constant(GAIN)))


def test_gradients_of_a_repeated_input_an_unused_output_and_a_gradient():
    x = tf.constant(X)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            _, square = cuda_ops.sum_and_product(x, x)
        first = inner.gradient(square, x)
    np.testing.assert_allclose(first, 2 * X)
    np.testing.assert_allclose(outer.gradient(first, x), np.full_like(X, 2))


def test_keras_trains_through_it():
    dense = keras.layers.Dense(4, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([4]), dense, keras.layers.Lambda(examples.soft_clip)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(X, np.tanh(X / 4), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_a_name_can_be_defined_again():
    def define(factor):
        @tftrt_ops.cuda_op(COPY.replace("= x[i]", f"= x[i] * T({factor})"))
        def scaled(x):
            return x * factor

        return scaled

    first, second = define(2), define(3)
    np.testing.assert_array_equal([first(X), second(X), first(X)], [2 * X, 3 * X, 2 * X])
    assert program_of(first, X) != program_of(second, X)


def test_a_compile_error_names_the_users_line():
    line = inspect.currentframe().f_lineno
    source = """
    __global__ void kernel(const T* x, T* y, int size) {
      y[0] = missing;
    }"""
    with pytest.raises(tftrt_ops.InputError, match=rf"test_cuda_op.py\({line + 3}\).*missing"):
        tftrt_ops.cuda_op(source)(lambda x: x)(X)


def test_a_function_that_is_only_declared_is_named():
    source = "__device__ float twice(float);" + COPY.replace("= x[i]", "= twice(x[i])")
    with pytest.raises(
        tftrt_ops.InputError, match=r"calls twice\(float\), which its code does not"
    ):
        tftrt_ops.cuda_op(source)(lambda x: x)(X)


def test_a_kernel_may_print_and_sees_the_compilers_version():
    source = COPY.replace("= x[i]", '= printf("%d", size)')
    op = tftrt_ops.cuda_op(f"static_assert(__CUDACC_VER_MINOR__ > 2);{source}")(lambda x: x)
    assert "vprintf" in program_of(op, X)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_an_attribute_takes_the_type_of_its_parameter(dtype):
    source = COPY.replace("int size", "int size, T shift").replace("= x[i]", "= x[i] + shift")
    op = tftrt_ops.cuda_op(source)(lambda x, shift=-3: x + shift)
    word = re.search(r"launch .* i64:(\S+)", program_of(op, X.astype(dtype)))[1]
    assert np.int64([word]).view(dtype)[0] == -3


def launching(*args, kernel="copy", **sizes):
    def launch(gpu, x):
        named = {"x": x, "y": gpu.output(x.shape), "n": x.size}
        gpu.launch(kernel, *(named.get(a, a) for a in args), **{"grid": 1, "block": 1, **sizes})

    return launch


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (launching("x", "y"), "copy takes 3 arguments, got 2"),
        (launching("x", "y", "n", kernel="cpy"), "one kernel named 'cpy', and its code has"),
        (launching("x", "n", "n"), r"Parameter 2 of copy is float\*, and cannot take a size"),
        (launching("x", "y", "y"), "is int, and cannot take output_0"),
        (launching("x", "y", 0.5), "is int, and cannot take 0.5"),
        (launching("x", "y", 2**31), "is int, and cannot take 2147483648"),
        (launching("x", "y", "n", grid=[1] * 4), "1 to 3 sizes"),
        (lambda gpu, x: None, "makes fewer outputs"),
        (lambda gpu, x: [gpu.output([1]), gpu.output([1])], "makes more outputs"),
        (lambda gpu, x: gpu.workspace(99 - x.size), "must not shrink"),
        (lambda gpu, x: gpu.workspace(x.size // x.shape[0]), "must not shrink"),
        (
            lambda gpu, x: gpu.launch("copy", x, gpu.workspace(1, tf.int32), 1, grid=1, block=1),
            "cannot take workspace_0, which holds int32",
        ),
    ],
)
def test_a_mistake_in_a_launch_is_named(launch, message):
    with pytest.raises(tftrt_ops.InputError, match=message):
        tftrt_ops.cuda_op(COPY, launch)(lambda x: x)(X)


def test_a_function_must_be_pure_and_give_types_that_engines_hold():
    variable = tf.Variable(2.0)
    for function, message in [
        (lambda x: x * variable, "outside variable"),
        (lambda x: x + tf.random.normal([]), "random or has state"),
        (lambda x: x > 0, "must return float32, float16 or int32"),
    ]:
        with pytest.raises(tftrt_ops.InputError, match=message):
            tftrt_ops.cuda_op(COPY)(function)(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: examples.soft_clip(X.astype(float)), TypeError, "x must be .* got float64"),
        (lambda: cuda_ops.scale(X.astype(np.float16)), TypeError, "name its type in dtypes="),
        (lambda: examples.soft_clip(X, tf.constant(1.0)), TypeError, "limit is an attribute"),
        (lambda: tftrt_ops.cuda_op(lambda x: x), TypeError, "with CUDA text"),
        (lambda: tftrt_ops.cuda_op(ptx="", half=True), ValueError, "both float32 and float16"),
        (lambda: examples.rms_norm(X, GAIN[:1]), tf.errors.OpError, "rms_norm: .*1 must equal 4"),
        (lambda: cuda_ops.sum_and_product(X, X[0]), tf.errors.OpError, "must have one shape"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_function_that_contradicts_its_launch_raises():
    op = tftrt_ops.cuda_op(COPY)(lambda x: x[:2])
    with pytest.raises(tftrt_ops.InputError, match=r"shape \(2, 4\), and its launch \(3, 4\)"):
        tf.function(op)(X)
    with tf.device("CPU"), pytest.raises(tf.errors.OpError, match=r"\[2,4\], and its shape rule"):
        tf.function(op, input_signature=[tf.TensorSpec([None, 4])])(X)


def test_sizes_compute_as_python_does():
    def sizes(n, m):
        return (
            (n + 2) * m - 1,
            20 // m + n % m + 7 % m,
            shape_rules.maximum(-n + 4, shape_rules.ceil_div(n, m)),
        )

    def launch(gpu, x):
        gpu.output([*sizes(*x.shape), gpu.minimum(*x.shape)])

    op = tftrt_ops.cuda_op(COPY, launch)(lambda x: tf.zeros([*sizes(*x.shape), min(x.shape)]))
    for shape in itertools.product([0, 3, 7], [1, 2, 5]):
        traced = tf.function(op).get_concrete_function(tf.TensorSpec(shape))
        assert traced.outputs[0].shape == [*sizes(*shape), min(shape)]
    with pytest.raises(TypeError, match="cannot compare"):
        max(shape_rules.input_shape(0, 2))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("cuda_op 1", "cuda_op 2", "format version 2, and this build reads version 1. Upgrade"),
        ("in:0", "in:1", "'1' is not an integer from 0 to 0"),
        ("shape 0.0 0.1", "shape 0.0 0.1,+", "is not one size"),
        ("shape 0.0 0.1", "shape 0.0 0.7", "axis 7 is outside"),
        ("shape 0.0 0.1", "shape 0.0 1,0.0,3,-,/", "divided by 0"),
        ("shape 0.0 0.1", "", "empty line"),
        ("ptx ", "ptx 9", "cut short"),
        (".target", "\x7ftarget", "not text"),
        ("output_0 float32", "output_0 int32", "Tin and Tout are not the types of its ports"),
    ],
)
def test_a_damaged_program_is_refused(right, wrong, message):
    program = program_of(cuda_ops.scale, X).replace(right, wrong)
    meaning = tf.function(lambda x: x).get_concrete_function(X)
    with pytest.raises(tf.errors.OpError, match=re.escape(message)):
        tftrt_ops.native.op_library.raw_ops().tftrt_cuda_op(
            [X], meaning=meaning, Tout=[tf.float32], program=program
        )


@pytest.mark.parametrize(
    ("first", "end", "message"),
    [
        (0, 48, None),
        (0, 52, "writes up to 4 bytes past the end of output_0"),
        (-8, 48, "writes up to 8 bytes before the start of output_0"),
        (0, 36, r"leaves 3 elements of output_0 unwritten, first at \[2, 1\]"),
    ],
)
def test_guard_bands_are_read(first, end, message):
    """The kernel's stand-in writes one of the poisons, which must not pass for no write."""
    gpu = plan.Gpu(tftrt_ops.ops.cuda.code.Module(cuda_ops.SCALE_PTX), [tf.float32])
    gpu.output([3, 4])

    def kernel(program):
        total, poison = map(int, re.search(r"fill out:0 (\d+) (\d+)", program).groups())
        memory = np.full(total, poison, np.uint8)
        memory[guards.BAND + first : guards.BAND + end] = guards.POISONS[0]
        return tf.constant(memory.view(np.float32))

    inputs = [plan.Port("x", tf.float32, 2)]
    if message:
        with pytest.raises(AssertionError, match=message):
            guards.run("op", inputs, gpu, kernel)
    else:
        [y] = guards.run("op", inputs, gpu, kernel)
        assert y.shape == (3, 4) and y.numpy().tobytes() == bytes([guards.POISONS[0]] * 48)


LAUNCH = """
import ctypes, sys
from tftrt_ops.kernels import Kernel
ctypes.CDLL(sys.argv[1])
kernel = Kernel("TftrtCudaOp", [("float32", (5, 300))], {"program": sys.argv[2]})
for _ in range(2):
    kernel.bind([4096, 8192], on_gpu=True)(stream=77)
"""


@pytest.mark.skipif(models.ON_GPU, reason="the real driver is loaded")
def test_what_the_driver_is_given(tmp_path):
    if not (shutil.which("cc") and tftrt_ops.build_info()["cuda"]):
        pytest.skip("needs a C compiler, and a build with CUDA")
    driver, source = tmp_path / "driver.so", Path(__file__).with_name("fake_driver.c")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", driver]
    subprocess.run(command, check=True)
    done = models.python(LAUNCH, driver, program_of(cuda_ops.scale, X, factor=-1.5))
    factor = int(np.float32(-1.5).view(np.uint32))
    launch = ["launch", [12, 1, 1], [128, 1, 1], 0, 77, [4096, 8192, 1500, factor, 0]]
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        ["load", len(cuda_ops.SCALE_PTX)],
        ["find", "scale"],
        ["allow", 100_000 - 64],
        launch,
        launch,
    ]
