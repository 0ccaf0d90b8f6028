"""Converted models under every loader. With no GPU, the engines' fallbacks give the answers."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import models, whole_models
from support.whole_models import (
    KEY,
    LOADERS,
    SAMPLES,
    assert_answers,
    assert_engine_answers,
    convert,
    ops_in,
    rows,
    traced,
)
from tensorflow.python.saved_model import fingerprinting_utils

import tftrt_ops
from tftrt_ops.model import stored

v1 = tf.compat.v1

SAVERS = {
    "tensorflow 2": whole_models.save_network,
    "reference variables": lambda path: whole_models.save_version_1(path, use_resource=False),
    "resource variables": lambda path: whole_models.save_version_1(path, use_resource=True),
}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Each model, converted and then moved, with its original gone."""
    found = {}
    for kind, save in SAVERS.items():
        folder = tmp_path_factory.mktemp("converted")
        report = convert(save(folder / "original"), folder / "first")
        assert (len(report.engines), report.outside) == (1, [])
        shutil.rmtree(folder / "original")
        found[kind] = (folder / "first").rename(folder / "moved")
    return found


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def save_and_convert(folder, module, signatures, samples=SAMPLES, **options):
    tf.saved_model.save(module, str(folder / "original"), signatures)
    return convert(folder / "original", folder / "converted", samples, **options)


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("kind", SAVERS)
def test_every_loader_reaches_the_engine(converted, kind, loader):
    assert_engine_answers(LOADERS[loader](converted[kind]))


def test_in_and_around_tf_function(converted):
    loaded = tf.saved_model.load(str(converted["tensorflow 2"]))
    around = tf.function(lambda x: loaded.signatures[KEY](x=x * 1), autograph=False)
    for function in (loaded.serve, around, tf.function(lambda x: loaded.serve(x), autograph=False)):
        assert_engine_answers(function)


@pytest.mark.parametrize("kind", ["tensorflow 2", "resource variables"])
def test_a_model_that_is_saved_again_has_its_own_engine_file(converted, tmp_path, kind):
    first = shutil.copytree(converted[kind], tmp_path / "first")
    whole_models.save_again(first, tmp_path / "again")
    engines = files_in(first / "assets")
    shutil.rmtree(first)
    moved = (tmp_path / "again").rename(tmp_path / "moved")
    assert files_in(moved / "assets") == engines
    assert str(first).encode() not in (moved / "saved_model.pb").read_bytes()
    for loader in LOADERS.values():
        assert_engine_answers(loader(moved))


def test_an_engine_says_that_it_has_no_gradient(converted):
    loaded = tf.saved_model.load(str(converted["tensorflow 2"]))
    with tf.GradientTape() as tape:
        with tape.stop_recording():
            assert_engine_answers(loaded.serve)
        with pytest.raises(LookupError, match="Train the original model"):
            tape.gradient(loaded.serve(rows(2))["y"], loaded.bias)


def test_the_engines_path_reads_no_variable(converted):
    loaded = tf.saved_model.load(str(converted["tensorflow 2"]))
    for function in (loaded.signatures[KEY], *loaded.serve.concrete_functions):
        found = {op.type for op in function.graph.get_operations()}
        assert found == {"Placeholder", "TftrtEngine", "Identity"}


def test_only_variables_that_engines_alone_read_stay_on_the_host(tmp_path):
    module = whole_models.Network()
    signatures = {KEY: module.serve, "bias": traced(lambda: {"bias": tf.identity(module.bias)})}
    save_and_convert(tmp_path, module, signatures)
    graph = stored.read(tmp_path / "converted").graph
    placed = [
        n for n in graph.node if n.op == "VarHandleOp" and n.device and n.attr["shape"].shape.dim
    ]
    assert [tf.TensorShape(node.attr["shape"].shape) for node in placed] == [[4, 600]]
    loaded = tftrt_ops.load(tmp_path / "converted").saved_model
    assert ("CPU" in loaded.weights.device, "GPU" in loaded.bias.device) == (True, models.ON_GPU)
    assert_engine_answers(loaded.signatures[KEY])
    assert_engine_answers(tf.function(lambda x: loaded.serve(x), autograph=False))
    assert_answers(loaded.signatures[KEY], count=9)  # The fallback fetches them.


def test_all_else_stays_as_it_was(tmp_path):
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    module = whole_models.Network()
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    module.loss = tf.function(
        lambda x: tf.reduce_sum(module.serve(x)["y"]),
        input_signature=[whole_models.SPEC],
        autograph=False,
    )

    def look_up(word):
        numbers = tf.cast(module.table.lookup(word), tf.float32)
        return {"y": whole_models.network(numbers, module.weights, module.bias)}

    signatures = {
        KEY: module.serve,
        "look_up": traced(look_up, word=[[None, 4], tf.string]),
        "unasked": traced(lambda n: {"y": tf.tanh(tf.exp(n) + 1)}, n=[[]]),
    }
    original, output = tmp_path / "original", tmp_path / "converted"
    tf.saved_model.save(module, str(original), signatures)
    (original / "assets.extra").mkdir()
    (original / "assets.extra" / "warm").write_bytes(b"\0warm")
    sample = {"word": [["two", "one", "six", "zero"]]}
    report = convert(original, output, [*SAMPLES, sample], signatures=[KEY, "look_up"])
    assert [len(report.signatures[key].engines) for key in signatures] == [1, 1, 0]

    before, after = files_in(original), files_in(output)
    assert {name for name in before if before[name] != after[name]} == {
        "saved_model.pb",
        "fingerprint.pb",
    }
    written = fingerprinting_utils.singleprint_from_fingerprint_proto(str(output))
    assert (
        written.split("/")[:2]
        == fingerprinting_utils.singleprint_from_saved_model_proto(str(output)).split("/")[:2]
    )
    old, new = (stored.read(folder).meta_graph.signature_def for folder in (original, output))
    assert all(old[key] == new[key] for key in signatures)

    shutil.rmtree(original)
    expected = whole_models.network([[2.0, 1, -1, 0]])
    for loader in LOADERS.values():
        found = loader(output, "look_up")(word=tf.constant(sample["word"]))
        np.testing.assert_allclose(found["y"], expected, atol=5e-3)
    loaded = tf.saved_model.load(str(output))
    with tf.GradientTape() as tape:
        loss = loaded.loss(rows(3))
    assert np.any(tape.gradient(loss, loaded.bias))


def test_a_tensorflow_1_model_keeps_its_graphs_tables_and_assets(tmp_path):
    (tmp_path / "words.txt").write_text("zero\none\ntwo\n")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        words = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1
        )
        word = v1.placeholder(tf.string, [None, 4])
        x = tf.cast(v1.lookup.StaticHashTable(words, -1).lookup(word), tf.float32)
        y = whole_models.network(x)
        signatures = {
            KEY: v1.saved_model.predict_signature_def({"x": x}, {"y": y}),
            "words": v1.saved_model.classification_signature_def(word, None, y),
        }
        builder = v1.saved_model.Builder(str(tmp_path / "original"))
        builder.add_meta_graph_and_variables(session, ["train"])
        assets = graph.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph(["serve"], signatures, assets, main_op=v1.tables_initializer())
        builder.save()
    sample, output = {"inputs": [["two", "one", "six", "zero"]]}, tmp_path / "converted"
    report = convert(tmp_path / "original", output, [*SAMPLES, sample])
    assert len(report.engines) == 2
    old, new = (stored.read(folder).proto.meta_graphs for folder in (tmp_path / "original", output))
    assert old[0] == new[0]
    assert new[1].signature_def["words"].method_name == tf.saved_model.CLASSIFY_METHOD_NAME
    shutil.rmtree(tmp_path / "original")
    (tmp_path / "words.txt").unlink()
    for loader in LOADERS.values():
        assert_engine_answers(loader(output))
        found = loader(output, "words")(inputs=tf.constant(sample["inputs"]))["scores"]
        np.testing.assert_allclose(found, whole_models.network([[2.0, 1, -1, 0]]), atol=5e-3)


def test_tensorflow_1_branches_loops_and_sparse_inputs(tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            given = v1.sparse_placeholder(tf.float32, [None, 4])
            x = tf.ensure_shape(tf.sparse.to_dense(given), [None, 4])
            x = tf.tanh(x * v1.placeholder_with_default(2.0, []) + 1)
            x = tf.cond(x[0, 0] > 0.9, lambda: -x, lambda: x * 3)
            x = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y / 2), [0, x])[1]
            table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [0.5]), 0)
            outputs = {"y": whole_models.network(x + table.lookup(tf.constant("a")))}
            builder = v1.saved_model.Builder(str(tmp_path / "original"))
            signature = v1.saved_model.predict_signature_def({"x": given}, outputs)
            builder.add_meta_graph_and_variables(session, ["serve"], {KEY: signature})
            builder.save()
    finally:
        v1.enable_control_flow_v2()

    def sample(count, value):
        return {
            "x_indices": tf.constant([[0, 0]], tf.int64),
            "x_values": tf.constant([value]),
            "x_dense_shape": tf.constant([count, 4], tf.int64),
        }

    report = convert(
        tmp_path / "original", tmp_path / "converted", [sample(1, 1.0), sample(8, 2.0)]
    )
    assert {"Switch", "Enter"} <= {node.op for node in report.outside}
    assert len(report.plugins) == 1
    original, converted = (whole_models.in_python(tmp_path / n) for n in ("original", "converted"))
    for inputs in (sample(3, 5.0), sample(2, -1.0)):
        with whole_models.engine_calls(len(report.engines)):
            found = converted(**inputs)["y"]
        np.testing.assert_allclose(found, original(**inputs)["y"], atol=5e-3)


def test_a_keras_export_has_one_engine(tmp_path):
    layers = [keras.layers.Dense(3, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input([4], name="x"), *layers])
    model.export(tmp_path / "original", verbose=False)
    report = convert(tmp_path / "original", tmp_path / "converted")
    assert report.signatures["serve"].engines == report.signatures[KEY].engines == report.engines
    assert len(report.engines) == len(files_in(tmp_path / "converted" / "assets")) == 1
    assert ops_in(tmp_path / "converted")["MatMul"] == 2  # In the fallback alone.
    layer = keras.layers.TFSMLayer(tmp_path / "converted")
    loaded = tftrt_ops.load(tmp_path / "converted")
    for function in (loaded.serve, layer, lambda x: loaded.signatures["serve"](x)["output_0"]):
        assert_engine_answers(lambda x, f=function: {"y": f(x)}, expected=model)


def test_a_compiled_function_gets_the_engine(tmp_path):
    module = tf.Module()
    module.serve = tf.function(
        lambda x: {"y": tf.tanh(tf.exp(x) * 2 - 1)},
        input_signature=[whole_models.SPEC],
        jit_compile=True,
        autograph=False,
    )
    save_and_convert(tmp_path, module, module.serve)
    loaded = tf.saved_model.load(str(tmp_path / "converted"))
    for function in (
        loaded.serve,
        loaded.signatures[KEY],
        whole_models.in_session(tmp_path / "converted"),
    ):
        assert_engine_answers(function, expected=lambda x: np.tanh(np.exp(x) * 2 - 1))


def test_a_custom_gradient_that_captures_a_tensor(tmp_path):
    module = tf.Module()
    module.serve = tf.function(
        lambda x: {"y": tf.nn.silu(x * 2 + 1)}, input_signature=[whole_models.SPEC], autograph=False
    )
    save_and_convert(tmp_path, module, module.serve)
    objects = stored.read(tmp_path / "converted").meta_graph.object_graph_def.nodes
    assert any(node.HasField("captured_tensor") for node in objects)
    again = whole_models.save_again(tmp_path / "converted", tmp_path / "again")
    for function in (tftrt_ops.load(tmp_path / "converted").serve, whole_models.in_python(again)):
        assert_engine_answers(function, expected=lambda x: tf.nn.silu(x * 2 + 1))


def test_a_compiled_grouped_convolution_still_runs_in_tensorflow(tmp_path):
    kernel = whole_models.WEIGHTS[:2, :4].reshape(1, 1, 2, 4)
    inner = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), autograph=False)
    grouped = tf.function(lambda x: inner(x), jit_compile=True, autograph=False)

    def model(x):
        return tf.nn.relu(tf.nn.bias_add(grouped(x[:, None, None]), whole_models.BIAS[-4:]))

    save_and_convert(tmp_path, tf.Module(), traced(lambda x: {"y": model(x)}, x=[[None, 4]]))
    with tf.device("CPU"):
        assert_answers(whole_models.in_python(tmp_path / "converted"), expected=model)
    assert_answers(whole_models.in_session(tmp_path / "converted"), count=9, expected=model)


def test_a_function_that_takes_more_than_its_signature_is_left_alone(tmp_path):
    module = tf.Module()
    module.general = tf.function(
        lambda x: {"y": tf.tanh(x / tf.cast(tf.shape(x)[1], tf.float32) + 1)},
        input_signature=[tf.TensorSpec([None, None])],
        autograph=False,
    )
    report = save_and_convert(tmp_path, module, traced(lambda x: module.general(x), x=[[None, 4]]))
    assert len(report.engines) == 1
    loaded = tf.saved_model.load(str(tmp_path / "converted"))
    np.testing.assert_allclose(loaded.general(tf.ones([1, 2]))["y"], np.tanh([[1.5, 1.5]]), 1e-5)


def test_odd_names_and_outputs(tmp_path):
    def model(first, second):
        y = tf.tanh(first * 2 - second)
        return {"y": y, "again": y, "same": first, "fixed": tf.constant(3), "rows": tf.shape(y)[0]}

    specs = [tf.TensorSpec([None, 4], name=name) for name in ("Z/first.0", "Identity")]
    function = tf.function(model, input_signature=specs, autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path / "original"), function)
    original = tf.saved_model.load(str(tmp_path / "original")).signatures[KEY]
    names = list(original.structured_input_signature[1])
    samples = [{name: rows(n, i) for i, name in enumerate(names)} for n in (1, 8, 3)]
    assert convert(tmp_path / "original", tmp_path / "converted", samples[:2]).engines
    found = tftrt_ops.load(tmp_path / "converted")(**samples[2])
    for name, expected in original(**samples[2]).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5, err_msg=name)


def test_ragged_inputs_and_outputs(tmp_path):
    def model(lists):
        return {"y": lists.with_flat_values(whole_models.network(lists.flat_values))}

    spec = tf.RaggedTensorSpec([None, None, 4], tf.float32, 1)
    function = tf.function(model, input_signature=[spec], autograph=False)
    sample = {"lists": rows(5), "lists_1": tf.constant([0, 2, 2, 5], tf.int64)}
    assert save_and_convert(tmp_path, tf.Module(), function, [sample]).engines
    found = tftrt_ops.load(tmp_path / "converted")(**sample)["y"]
    assert found.row_lengths().numpy().tolist() == [2, 0, 3]
    np.testing.assert_allclose(found.flat_values, whole_models.network(rows(5)), atol=5e-3)


@pytest.mark.parametrize("keep", [False, True], ids=["dropped", "kept"])
def test_assertions(tmp_path, keep):
    def model(x):
        y = whole_models.network(x)
        with tf.control_dependencies([tf.debugging.assert_less(x, 100.0, name="small")]):
            return {"y": tf.exp(y * 2) + 1}

    function = traced(model, x=[[None, 4]])
    report = save_and_convert(tmp_path, tf.Module(), function, keep_assertions=keep)
    assert ["small" in node.name for node in report.signatures[KEY].assertions] == [True] * (
        not keep
    )
    for loader in LOADERS.values():
        loaded = loader(tmp_path / "converted")
        assert_answers(loaded, expected=lambda x: model(x)["y"], atol=0.05)
        if keep:
            with pytest.raises(tf.errors.InvalidArgumentError, match="x < y"):
                loaded(x=tf.fill([2, 4], 200.0))
        else:
            assert loaded(x=tf.fill([2, 4], 200.0))["y"].shape == (2, 600)


def test_excluded_nodes_stay_outside(tmp_path):
    module = whole_models.Network()
    report = save_and_convert(
        tmp_path, module, module.serve, exclude=["Relu"], minimum_segment_size=1
    )
    assert [(node.op, "exclude=" in node.reason) for node in report.outside] == [("Relu", True)]
    assert [str(engine.shapes[0]) for engine in report.engines] == [
        "float32[1..8, 4]",
        "float32[1..8, 600]",
    ]
    with whole_models.engine_calls(2):
        assert_answers(tftrt_ops.load(tmp_path / "converted"))


def test_ranks_come_from_the_samples(tmp_path):
    signatures = {
        KEY: traced(lambda x: {"y": tf.tanh(x * tf.cast(tf.rank(x), x.dtype) - 1)}, x=[None]),
        "cuts": traced(
            lambda x: {"y": tf.tanh(x * 2)[tf.cast(tf.reduce_max(x) < 99, tf.int32) :]}, x=[None]
        ),
    }
    report = save_and_convert(tmp_path, tf.Module(), signatures)
    assert len(report.engines) == 2
    assert [note.split()[0] for note in report.notes if "only the ranks" in note] == ["cuts"]
    loaded = tf.saved_model.load(str(tmp_path / "converted")).signatures
    assert_engine_answers(loaded[KEY], expected=lambda x: np.tanh(x * 2 - 1))
    assert_engine_answers(loaded["cuts"], expected=lambda x: np.tanh(x * 2)[1:])
    np.testing.assert_allclose(loaded[KEY](x=tf.ones(3) * 2)["y"], np.tanh([1, 1, 1]), 1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="converted_for_rank_2"):
        loaded["cuts"](x=tf.ones(3))


def test_a_model_with_nothing_to_convert_is_copied(tmp_path):
    function = traced(lambda x: {"y": tf.strings.as_string(x)}, x=[[None, 4]])
    assert not save_and_convert(tmp_path, tf.Module(), function).engines
    assert stored.read(tmp_path / "converted").proto == stored.read(tmp_path / "original").proto
