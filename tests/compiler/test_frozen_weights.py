"""A converted model holds each weight once, also where it is a constant of the graph."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from support import whole_models
from support.models import KEY
from support.whole_models import LOADERS, assert_engine_answers, convert, traced

import tftrt_ops
from tftrt_ops.compiler import loading, shortcuts

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
WIDE = RANDOM.normal(0, 0.3, (4, 2048)).astype(np.float32)
NARROW = RANDOM.normal(0, 0.01, (2048, 128)).astype(np.float32)
HEADS = {KEY: tf.tanh, "soft": tf.nn.softmax, "gate": tf.sigmoid}


def network(x, wide=WIDE, narrow=NARROW, head=tf.tanh):
    return head(tf.nn.relu(x @ wide) @ narrow)


def save_heads(path, module, body):
    signatures = {
        key: traced(lambda x, head=head: {"y": head(body(x))}, x=[[None, 4]])
        for key, head in HEADS.items()
    }
    tf.saved_model.save(module, str(path), signatures)


def save_variables(path):
    module = tf.Module()
    module.weights = [tf.Variable(WIDE), tf.Variable(NARROW)]
    save_heads(path, module, lambda x: network(x, *module.weights, tf.identity))


def save_captured(path):
    weights = tf.constant(WIDE), tf.constant(NARROW)
    save_heads(path, tf.Module(), lambda x: network(x, *weights, tf.identity))


def save_inside_a_function(path):
    """The function stays in the model, since it is saved itself."""
    module = tf.Module()
    body = lambda x: network(x, head=tf.identity)  # noqa: E731
    module.body = tf.function(body, input_signature=[whole_models.SPEC], autograph=False)
    save_heads(path, module, module.body)


def save_version_1(path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        y = network(x, tf.identity(WIDE), tf.identity(NARROW), tf.identity)
        predict = v1.saved_model.predict_signature_def
        signatures = {key: predict({"x": x}, {"y": head(y)}) for key, head in HEADS.items()}
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "save", [save_variables, save_captured, save_inside_a_function, save_version_1]
)
def test_three_signatures_store_their_weights_once(tmp_path, save):
    save(tmp_path / "a")
    report = convert(tmp_path / "a", tmp_path / "b", save_engines=False, require_full=True)
    assert len(report.engines) == 3
    assert size_of(tmp_path / "b") < 1.1 * (WIDE.nbytes + NARROW.nbytes)

    for loader in LOADERS.values():
        soft = loader(tmp_path / "b", "soft")
        for _ in range(3):
            expected = lambda x: network(x, head=tf.nn.softmax)  # noqa: E731
            assert_engine_answers(soft, expected=expected, atol=2e-5)
    again = whole_models.save_again(tmp_path / "b", tmp_path / "c")
    gc.collect()  # The model that was saved again frees its own variables, and no others.
    for loader in (whole_models.in_python, whole_models.in_session):
        assert_engine_answers(loader(again), expected=network)


def test_a_constant_serves_engines_and_other_ops_alike(tmp_path):
    def serve(x):
        return {"y": network(x), "own": tf.math.bessel_i0e(tf.constant(NARROW))}

    module = tf.Module()
    module.serve = tf.function(serve, autograph=False)
    signature = module.serve.get_concrete_function(whole_models.SPEC)
    tf.saved_model.save(module, str(tmp_path / "a"), signature)
    convert(tmp_path / "a", tmp_path / "b", save_engines=False)
    assert size_of(tmp_path / "b") < 1.1 * (WIDE.nbytes + NARROW.nbytes)

    model = tftrt_ops.load(tmp_path / "b")
    assert_engine_answers(model, expected=network)
    own = model(x=whole_models.rows(2))["own"]
    np.testing.assert_allclose(own, tf.math.bessel_i0e(NARROW), atol=1e-6)
    function = model.signatures[KEY].function
    assert shortcuts.shortcut_for(function) is not None
    [(_, handles)] = loading.engines_of(function)
    values = [tf.raw_ops.ReadVariableOp(resource=h, dtype=tf.float32) for h in handles]
    assert all("CPU" in handle.device for handle in handles)
    assert {x.numpy().tobytes() for x in values} == {WIDE.tobytes(), NARROW.tobytes()}

    del model, function
    gc.collect()
    assert not any(tf.raw_ops.VarIsInitializedOp(resource=handle) for handle in handles)
