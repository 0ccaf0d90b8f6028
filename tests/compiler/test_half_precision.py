"""An FP16 conversion keeps in float32 the nodes that would make it miss its tolerance."""

import dataclasses
import types

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support import models, whole_models
from support.models import KEY

import tftrt_ops
from tftrt_ops.compiler import backend
from tftrt_ops.compiler.engines import build, engine_files, recipe
from tftrt_ops.compiler.precision import faults, marks
from tftrt_ops.conversion import checking, direct_converter

WIDTH = 256
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(0, WIDTH**-0.5, (4, WIDTH, WIDTH)).astype(np.float32)


def overflowing_sum(x):
    squares = tf.square(x * 50, name="squares")
    return x * tf.math.rsqrt(tf.reduce_sum(squares, -1, True, name="sum"), name="root") * 800


def large_product(x):
    large = tf.matmul(tf.exp(x) * 3e4, tf.abs(WEIGHTS[2]), name="large")
    return tf.sin(tf.math.log(large, name="log") * 9)


def large_product_in_a_plugin(x):
    """Beside a sum of messages, dense layers are plugins."""
    count = tf.shape(x)[0]
    ids = tf.range(count)
    messages = tf.nn.relu(tf.gather(x, count - 1 - ids))
    return large_product(tf.tanh(tf.math.unsorted_segment_sum(messages, ids // 2, count)) + x)


def cancellation(x):
    return tf.subtract(tf.add(x, 3000.0, name="up"), 3000.0 - WEIGHTS[2, 0], name="down")


def underflow(x):
    return tf.math.log(tf.exp(tf.tanh(x) - 19, name="tiny"), name="log") + 19


def masked(x):
    scores = tf.add(x, -1e12 * tf.cast(tf.range(WIDTH) > 9, tf.float32), name="masked")
    return tf.nn.softmax(scores, name="softmax") * 20


def norm_of_large(x):
    large = tf.multiply(x, 1e5, name="large")
    mean, variance = tf.nn.moments(large, [1], keepdims=True)
    return tf.nn.batch_normalization(large, mean, variance, None, None, 1e-5, name="norm")


def large_mask(x):
    """As in DistilBERT. It is right because TensorRT keeps the constant finite."""
    hidden = tf.nn.relu(tf.sign(x + np.float32([-9, 9] * (WIDTH // 2))))
    return tf.nn.softmax(x - 1e30 * hidden) * 20


def tiny_epsilon(x):
    """Every row is zeros, and TensorRT keeps the constant above zero."""
    return x + tf.math.l2_normalize(tf.nn.relu(x - 9), -1, epsilon=1e-12)


def near_ties(x):
    best = tf.math.top_k(x * 1e-4 + 1, WIDTH).indices
    return tf.gather(x, best, batch_dims=1)


# The nodes that must be found. The products around the fault must stay in float16.
FAULTS = {
    overflowing_sum: {"sum", "root"},
    large_product: {"large", "log"},
    large_product_in_a_plugin: {"large", "log"},
    cancellation: {"up", "down"},
    underflow: {"tiny", "log"},
    masked: {"masked", "softmax"},
    norm_of_large: {"large", "norm/add_1"},
}


class Around(tf.Module):
    def __init__(self, middle):
        self.middle, self.first, self.last = middle, *map(tf.Variable, WEIGHTS[:2])

    @tf.function(input_signature=[tf.TensorSpec([None, WIDTH], name="x")], autograph=False)
    def serve(self, x):
        x = tf.tanh(tf.matmul(x, self.first, name="first")) * 2
        return {"y": tf.matmul(tf.tanh(self.middle(x + 0.5)), self.last, name="last")}


def rows(count):
    return {"x": tf.constant(RANDOM.normal(size=(count, WIDTH)), tf.float32)}


def convert(middle, folder, **options):
    module = Around(middle)
    tf.saved_model.save(module, folder / "a", module.serve)
    samples = [rows(1), rows(512 if models.ON_GPU else 8)]
    return module, whole_models.convert(folder / "a", folder / "b", samples, "FP16", **options)


def short(name):
    return name.partition("PartitionedCall/")[2] or name


def marked(made):
    nodes = onnx.ModelProto.FromString(made.onnx).graph.node
    return {short(marks.origin(node)) for node in nodes if node.name.endswith(marks.MARK)}


@pytest.fixture
def pretence(monkeypatch):
    """Stands in for TensorRT. The first `misses` checks fail, and `builds` lists the recipes."""
    state = types.SimpleNamespace(misses=0, builds=[], refuses=lambda made: False)

    def pretend(made, weights, batches):
        state.builds.append(made)
        if state.refuses(made):
            raise build.BuildError("no tactic")
        return recipe.Built(b"plan", recipe.Host("GPU", 90, 8601, True, False))

    def checked(*arguments, right=checking.checked):
        report = right(*arguments)
        state.misses -= 1
        if state.misses < 0:
            return report
        wrong = dataclasses.replace(report.signatures[KEY], max_error=np.inf)
        return dataclasses.replace(report, signatures={KEY: wrong}, failures=["It is wrong."])

    if models.ON_GPU:
        pytest.skip("needs a host with no GPU")
    monkeypatch.setattr(backend, "host", types.SimpleNamespace(gpu_name=lambda: "GPU"))
    monkeypatch.setattr(build, "build", pretend)
    monkeypatch.setattr(checking, "checked", checked)
    return state


@pytest.mark.parametrize("middle", FAULTS)
def test_one_more_build_has_the_nodes_at_fault_in_float32(pretence, tmp_path, middle):
    """The emulation finds all but `masked` by itself, though every check passes."""
    pretence.misses = int(middle is masked)
    _, report = convert(middle, tmp_path)
    [engine], (plain, mended) = report.engines, pretence.builds
    named = {short(node.name) for node in engine.float32}
    assert FAULTS[middle] <= named and not named & {"first", "last"}
    assert (b"TftrtDense" in mended.onnx) == (middle is large_product_in_a_plugin)
    assert (marked(plain), marked(mended)) == (set(), named)
    assert engine_files.read(tmp_path / "b", engine.name)[0] == mended
    assert tftrt_ops.inspect(tmp_path / "b").engines == report.engines
    assert "kept in float32" in str(report)


@pytest.mark.parametrize("middle", [masked, large_mask, tiny_epsilon, near_ties])
def test_what_float16_does_no_harm_to_is_left_alone(pretence, tmp_path, middle):
    _, report = convert(middle, tmp_path)
    assert (len(pretence.builds), report.engines[0].float32) == (1, [])


def test_a_portable_model_has_the_nodes_with_or_without_a_gpu(tmp_path):
    _, report = convert(large_product, tmp_path, save_engines=False)
    [engine] = report.engines
    stored, built = engine_files.read(tmp_path / "b", engine.name)
    assert built is None
    assert marked(stored) == {short(node.name) for node in engine.float32} >= {"large", "log"}


def test_the_converter_class_has_the_nodes_too(tmp_path):
    module = Around(large_product)
    tf.saved_model.save(module, tmp_path / "a", module.serve)
    converter = direct_converter.TrtGraphConverterV2(tmp_path / "a", precision_mode="FP16")
    converter.convert()
    converter.build(lambda: [rows(8)])
    converter.save(tmp_path / "b")
    [engine] = tftrt_ops.inspect(tmp_path / "b").engines
    assert marked(engine_files.read(tmp_path / "b", engine.name)[0]) >= {"large", "log"}


def test_an_emulation_that_cannot_run_is_a_note(pretence, tmp_path, monkeypatch):
    def fail(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(faults, "misses", fail)
    _, report = convert(tf.nn.relu, tmp_path)
    assert report.passed and any("could not emulate" in n and "OOM" in n for n in report.notes)


def test_with_no_fault_in_sight_only_products_stay_in_float16(pretence, tmp_path):
    pretence.misses = 1
    _, report = convert(tf.nn.relu, tmp_path)
    assert len(pretence.builds) == 2
    assert {node.op for node in report.engines[0].float32} == {"AddV2", "Mul", "Relu", "Tanh"}


def test_the_search_ends(pretence, tmp_path):
    pretence.misses = 99
    with pytest.raises(tftrt_ops.ConversionError, match="It is wrong") as caught:
        convert(cancellation, tmp_path)
    assert len(pretence.builds) == 3 and caught.value.report.engines[0].float32
    assert not (tmp_path / "b").exists()


def test_an_engine_that_does_not_build_in_both_precisions_is_all_float32(pretence, tmp_path):
    pretence.refuses = marked
    _, report = convert(cancellation, tmp_path)
    [engine] = report.engines
    assert engine_files.read(tmp_path / "b", engine.name)[0].precision == "FP32"
    assert len(engine.float32) == engine.nodes and report.precision == "FP16"


def test_a_failed_build_is_told_with_the_miss(pretence, tmp_path):
    pretence.misses, pretence.refuses = 1, lambda made: len(pretence.builds) > 1
    with pytest.raises(tftrt_ops.ConversionError, match=r"It is wrong.*no tactic.*in FP32"):
        convert(masked, tmp_path)


def test_specialized_engines_get_the_same_nodes(pretence, tmp_path):
    _, report = convert(cancellation, tmp_path, specialize=[{"x": (3, WIDTH)}])
    general, built = engine_files.read(tmp_path / "b", report.engines[0].name)
    [exact] = general.specialized
    assert marked(exact) == marked(general) >= {"up", "down"}
    assert list(built.specialized) == [exact.name] and exact in pretence.builds


def assert_engine_is_right(module, model):
    inputs = rows(77)
    with whole_models.engine_calls(1):
        np.testing.assert_allclose(model(**inputs)["y"], module.serve(**inputs)["y"], atol=0.1)


@pytest.mark.gpu
@pytest.mark.parametrize("middle", [large_product, large_product_in_a_plugin, overflowing_sum])
def test_a_model_that_plain_fp16_breaks_is_right_even_when_rebuilt(tmp_path, middle):
    module, report = convert(middle, tmp_path, strict=True)
    [engine] = report.engines
    named = {short(node.name) for node in engine.float32}
    assert FAULTS[middle] <= named and not named & {"first", "last"}
    assert_engine_is_right(module, tftrt_ops.load(tmp_path / "b"))

    whole_models.for_another_gpu(tmp_path / "b", engine.name)
    with pytest.warns(tftrt_ops.FallbackWarning, match="rebuilt"):
        assert_engine_is_right(module, tftrt_ops.load(tmp_path / "b"))


@pytest.mark.gpu
@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("middle", [large_mask, tiny_epsilon])
def test_tensorrt_keeps_constants_within_range_as_the_emulation_does(tmp_path, middle, level):
    module, report = convert(middle, tmp_path, strict=True, optimization_level=level)
    assert not report.engines[0].float32
    assert_engine_is_right(module, tftrt_ops.load(tmp_path / "b"))
