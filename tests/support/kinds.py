"""Whole models of the kinds that converters tend to refuse or to damage.

Each function saves one, and returns inputs by the size of their batch.
"""

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import sharded_variable as sharded

from support.models import KEY
from support.whole_models import BIAS, WEIGHTS, rows, traced

v1 = tf.compat.v1
WORDS = ["oak", "elm", "ash", "fir", "yew"]
WARM_UP = "assets.extra/tf_serving_warmup_requests"


def dense(x, weights=WEIGHTS[:, :3]):
    return tf.tanh(tf.nn.relu(tf.matmul(x, weights) + BIAS[:3]) * 0.5 + 0.1)


def words(*shape):
    return np.random.default_rng(shape).choice(WORDS, shape).astype(object)


def examples(count):
    made = [tf.train.Example() for _ in range(count)]
    for number, (example, x) in enumerate(zip(made, rows(count).numpy(), strict=True)):
        example.features.feature["x"].float_list.value.extend(x)
        example.features.feature["tags"].bytes_list.value.extend(
            map(str.encode, words(1 + number % 3))
        )
    return np.array([example.SerializeToString() for example in made], object)


def vocabulary(path):
    file = path.parent / f"{path.name}_words.txt"
    file.write_text("\n".join(WORDS[:3]) + "\n")
    return str(file)


def save_session(path, session, signatures, tags=("serve",), **options):
    session.run(v1.global_variables_initializer())
    builder = v1.saved_model.Builder(str(path))
    builder.add_meta_graph_and_variables(session, list(tags), signatures, **options)
    builder.save()


def estimator(path):
    """Parsing, a vocabulary file, a partitioned table, and all three method names."""
    features = {"x": tf.io.FixedLenFeature([4], tf.float32), "tags": tf.io.VarLenFeature(tf.string)}
    with tf.Graph().as_default() as graph, v1.Session() as session:
        text = v1.placeholder(tf.string, [None])
        parsed = tf.io.parse_example(text, features)
        known = tf.lookup.TextFileInitializer(vocabulary(path), tf.string, -2, tf.int64, -1)
        ids = v1.lookup.StaticVocabularyTable(known, 2).lookup(parsed["tags"])
        table = v1.get_variable("table", [5, 4], partitioner=v1.fixed_size_partitioner(2))
        x = parsed["x"] + v1.nn.embedding_lookup_sparse(table, ids, None, combiner="mean")
        weights = v1.get_variable(
            "w", [4, 3], partitioner=v1.fixed_size_partitioner(2), use_resource=False
        )
        y = dense(x, weights)
        classes = tf.tile([["a", "b", "c"]], [tf.shape(y)[0], 1])
        signatures = {
            KEY: v1.saved_model.classification_signature_def(text, classes, y),
            "regression": v1.saved_model.regression_signature_def(text, y[:, :1]),
            "predict": v1.saved_model.predict_signature_def({"inputs": text}, {"y": y}),
        }
        assets = graph.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        save_session(
            path, session, signatures, assets_collection=assets, main_op=v1.tables_initializer()
        )
    (path / WARM_UP).parent.mkdir()
    with tf.io.TFRecordWriter(str(path / WARM_UP)) as records:
        records.write(b"a request")
    return lambda n: {"inputs": examples(n)}


def init_op(path):
    """It changes a restored variable, and fills one that no checkpoint has."""
    with tf.Graph().as_default(), v1.Session() as session:
        x, weights = v1.placeholder(tf.float32, [None, 4]), v1.Variable(WEIGHTS[:, :3])
        local = v1.Variable([0.5] * 4, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": dense(x + local, weights)})
        start = tf.group(local.initializer, weights.assign(WEIGHTS[:, 3:6] * 4))
        save_session(path, session, {KEY: signature}, main_op=start)
    return lambda n: {"x": rows(n)}


def other_tags(path):
    """With another method name, too."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        y = dense(x, v1.Variable(WEIGHTS[:, :3]))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        signature.method_name = tf.saved_model.REGRESS_METHOD_NAME
        save_session(path, session, {KEY: signature}, tags=("serve", "gpu"))
    return lambda n: {"x": rows(n)}


def counter_version_1(path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, calls = v1.placeholder(tf.float32, [None, 4]), v1.Variable(0.0, use_resource=False)
        y = dense(x + calls.assign_add(0.25))
        save_session(path, session, {KEY: v1.saved_model.predict_signature_def({"x": x}, {"y": y})})


def sparse_parts(count):
    indices = np.stack([np.arange(count), np.arange(count) % 4], 1)
    return indices, rows(count)[:, 0], np.array([count, 4])


def through_sparse(given):
    y = dense(tf.ensure_shape(tf.sparse.to_dense(given), [None, 4]))
    return {"y": y, "scaled": given.with_values(tf.tanh(given.values * 2 + 1))}


def sparse_version_1(path):
    with tf.Graph().as_default(), v1.Session() as session:
        given = v1.sparse_placeholder(tf.float32, [None, 4])
        signature = v1.saved_model.predict_signature_def({"x": given}, through_sparse(given))
        save_session(path, session, {KEY: signature})
    names = ("x_indices", "x_values", "x_dense_shape")
    return lambda n: dict(zip(names, sparse_parts(n), strict=True))


def save_function(path, module, function, *specs):
    traced = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(path), traced)


def sparse(path):
    save_function(path, tf.Module(), through_sparse, tf.SparseTensorSpec([None, 4]))
    return lambda n: dict(zip(("given", "given_1", "given_2"), sparse_parts(n), strict=True))


def ragged(path):
    def serve(x):
        return {"each": x.with_flat_values(dense(x.flat_values)), "lengths": x.row_lengths()}

    save_function(path, tf.Module(), serve, tf.RaggedTensorSpec([None, None, 4], ragged_rank=1))
    return lambda n: {"x": rows(n), "x_1": np.array([0, 0, n // 2, n])}


def ragged_version_1(path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.ragged.placeholder(tf.float32, 1, [4])
        each = x.with_flat_values(dense(x.flat_values))
        save_session(
            path, session, {KEY: v1.saved_model.predict_signature_def({"x": x}, {"each": each})}
        )
    return lambda n: {"x_component_0": rows(n), "x_component_1": np.array([0, 0, n // 2, n])}


def no_inputs(path):
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS[:, :3])
    signatures = {
        KEY: traced(lambda x: {"y": dense(x, module.weights)}, x=[[None, 4]]),
        "about": traced(lambda: {"y": dense(tf.eye(4), module.weights), "name": tf.constant("n")}),
    }
    tf.saved_model.save(module, str(path), signatures)
    return lambda n: {"x": rows(n)}


def hashing(path):
    module = tf.Module()
    module.table = tf.Variable(WEIGHTS.T[:16])

    def serve(text):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.split(tf.strings.lower(text)), 16)
        return {"y": dense(tf.reduce_mean(tf.gather(module.table, ids), 1))}

    save_function(path, module, serve, tf.TensorSpec([None], tf.string))
    return lambda n: {"text": words(n) + " And " + words(n + 1)[:n]}


def raw_bytes(path):
    """Some strings end in zero bytes."""
    serve = lambda data: {"y": dense(tf.io.decode_raw(data, tf.float32))}  # noqa: E731
    save_function(path, tf.Module(), serve, tf.TensorSpec([None], tf.string))
    return lambda n: {"data": [row.tobytes() for row in np.triu(rows(n), -2)[:, ::-1]]}


def lookups_of_unknown_rank(path):
    """Neither the graph nor a shape function says what rank the second table gives."""
    module = tf.Module()
    known = tf.lookup.TextFileInitializer(vocabulary(path), tf.string, -2, tf.int64, -1)
    module.ids = tf.lookup.StaticHashTable(known, 3)
    module.vectors = tf.lookup.experimental.DenseHashTable(
        tf.int64, tf.float32, tf.zeros(4), -1, -2
    )
    module.vectors.insert(tf.range(3, dtype=tf.int64), WEIGHTS.T[:3] * 5)
    serve = lambda word: {"y": dense(module.vectors.lookup(module.ids.lookup(word)))}  # noqa: E731
    save_function(path, module, serve, tf.TensorSpec([None], tf.string))
    return lambda n: {"word": words(n)}


def text_vectorization(path):
    layers = keras.layers
    tokens = layers.TextVectorization(vocabulary=WORDS[:4], output_sequence_length=3)
    text = keras.Input([1], dtype="string", name="text")
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(6, 4)(tokens(text)) * 20)
    keras.Model(text, layers.Dense(3, "tanh")(pooled)).export(str(path), verbose=False)
    return lambda n: {"text": words(n, 1) + ", " + words(n + 1, 1)[:n]}


def keras_lookups(path):
    layers = keras.layers
    word, code = (
        keras.Input([2], dtype=t, name=n) for n, t in (("word", "string"), ("code", "int64"))
    )
    hot = layers.StringLookup(vocabulary=WORDS[:3], output_mode="multi_hot")(word)
    ids = layers.IntegerLookup(vocabulary=[2**40, -9])(code)
    hashed = layers.Hashing(7)(word)
    embedded = layers.Flatten()(layers.Embedding(3, 2)(ids) + layers.Embedding(7, 2)(hashed)) * 20
    y = layers.Dense(3, "tanh")(keras.ops.cast(hot, "float32") + embedded)
    keras.Model([word, code], y).export(str(path), verbose=False)
    return lambda n: {"word": words(n, 2), "code": np.array([[2**40, 7 - 16 * (n % 2)]] * n)}


def sharded_variable(path):
    """Its checkpoint holds one tensor, of which each variable is a slice."""
    module = tf.Module()
    halves = [tf.Variable(half) for half in np.split(WEIGHTS[:, :3], 2)]
    module.weights = sharded.ShardedVariable(halves)
    serve = lambda x: {"y": dense(x, module.weights)}  # noqa: E731
    save_function(path, module, serve, tf.TensorSpec([None, 4]))
    return lambda n: {"x": rows(n)}


KINDS = {
    kind.__name__: kind
    for kind in (
        estimator,
        init_op,
        other_tags,
        sparse_version_1,
        sparse,
        ragged,
        ragged_version_1,
        no_inputs,
        hashing,
        raw_bytes,
        lookups_of_unknown_rank,
        text_vectorization,
        keras_lookups,
        sharded_variable,
    )
}
