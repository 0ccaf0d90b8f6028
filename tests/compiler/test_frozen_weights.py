"""A converted model holds each weight once, also where it is a constant of the graph."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from support import placement, whole_models
from support.models import KEY
from support.whole_models import LOADERS, assert_engine_answers, convert, traced

import tftrt_ops
from tftrt_ops.compiler import loading, shortcuts
from tftrt_ops.compiler.engines import engine_op
from tftrt_ops.compiler.saved import assets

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


@pytest.mark.gpu
def test_a_loop_fetches_no_handle_from_the_cpu(tmp_path):
    save_captured(tmp_path / "a")
    convert(tmp_path / "a", tmp_path / "b")
    model = tftrt_ops.load(tmp_path / "b")

    @tf.function(input_signature=[whole_models.SPEC], autograph=False)
    def twice(x):
        turn = lambda x: [model(x=x)["y"][:, :4]]  # noqa: E731
        return tf.while_loop(lambda _: True, turn, [x], maximum_iterations=2)[0]

    x = whole_models.rows(3)
    with whole_models.engine_calls(2):
        [ops] = placement.partitions_of(lambda: twice(x))
    assert "TftrtEngine" in ops and "VarHandleOp" not in ops
    for x in map(whole_models.rows, (3, 30)):  # The fallback runs the second.
        np.testing.assert_allclose(twice(x), network(network(x)[:, :4])[:, :4], atol=1e-2)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_handle_that_only_an_engine_reads_becomes_a_constant_beside_it(is_shared):
    handle = assets.handle_node("adopted", tf.float32.as_datatype_enum, tf.TensorShape([]))
    with tf.Graph().as_default() as graph, tf.device(placement.CPU):
        [held] = tf.import_graph_def(v1.GraphDef(node=[handle]), None, ["adopted:0"], "")
        tf.constant("", name="file")
        if is_shared:
            tf.raw_ops.ReadVariableOp(resource=held, dtype=tf.float32)
    placed, result = graph.as_graph_def(), (tf.float32, tf.TensorShape([]))
    placed.node.append(engine_op.make_node("engine", [], "file", ["adopted"], [result], "fallback"))
    placed.node[-1].device = placement.GPU
    after = placement.rewrite(placed)["adopted"]
    wanted = ("VarHandleOp", placement.CPU) if is_shared else ("HostConst", placement.GPU)
    assert (after.op, after.device) == wanted

    after.device = placement.CPU
    with tf.Graph().as_default(), tf.device(placement.CPU), v1.Session() as session:
        old, new = (
            tf.import_graph_def(v1.GraphDef(node=[node]), None, ["adopted:0"])[0]
            for node in (handle, after)
        )
        session.run(tf.raw_ops.AssignVariableOp(resource=old, value=7.0))
        assert session.run(tf.raw_ops.ReadVariableOp(resource=new, dtype=tf.float32)) == 7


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
    assert shortcuts.shortcut_for(function, {}) is not None
    [(_, handles)] = loading.engines_of(function)
    values = [tf.raw_ops.ReadVariableOp(resource=h, dtype=tf.float32) for h in handles]
    assert all("CPU" in handle.device for handle in handles)
    assert {x.numpy().tobytes() for x in values} == {WIDE.tobytes(), NARROW.tobytes()}

    del model, function
    gc.collect()
    assert not any(tf.raw_ops.VarIsInitializedOp(resource=handle) for handle in handles)
