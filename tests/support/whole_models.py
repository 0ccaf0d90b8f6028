"""Small whole models for the direct backend, and the ways that users run a model."""

import collections
import contextlib
import dataclasses

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

import tftrt_ops
from support import models
from support.models import KEY
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.model import graphs, stored
from tftrt_ops.runtime import evidence

# Too many for the ONNX model to hold.
WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (4, 600)).astype(np.float32)
BIAS = np.linspace(-1, 1, 600, dtype=np.float32)
SPEC = tf.TensorSpec([None, 4], tf.float32, "x")


def network(x, weights=WEIGHTS, bias=BIAS):
    """A few stock ops around one plugin."""
    return tf.tanh(tftrt_ops.increment(tf.nn.relu(tf.matmul(x, weights) + bias), -0.5))


class Network(tf.Module):
    def __init__(self):
        self.weights, self.bias = tf.Variable(WEIGHTS), tf.Variable(BIAS)

    @tf.function(input_signature=[SPEC], autograph=False)
    def serve(self, x):
        return {"y": network(x, self.weights, self.bias)}


def save_network(path):
    module = Network()
    tf.saved_model.save(module, str(path), module.serve)
    return path


def save_version_1(path, use_resource):
    """With a graph for training before the one to serve."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        weights, bias = (v1.Variable(value, use_resource=use_resource) for value in (WEIGHTS, BIAS))
        y = tf.identity(network(x, weights, bias), "y")
        weights.assign_sub(weights * 0.1, name="train")
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["train"])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph(["serve"], {KEY: signature})
        builder.save()
    return path


def rows(count, seed=0):
    return tf.constant(np.random.default_rng([seed, count]).normal(size=(count, 4)), tf.float32)


SAMPLES = [{"x": rows(1)}, {"x": rows(8)}]


def assert_answers(function, count=5, expected=network, atol=5e-3):
    """On an input that no conversion saw."""
    x = rows(count, seed=1)
    np.testing.assert_allclose(function(x=x)["y"], expected(x), atol=atol)


def in_session(path, key=KEY):
    """A signature as a function, loaded as TensorFlow Serving and the C API load it."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    signature = loader_impl.SavedModelLoader(str(path)).load(session, ["serve"]).signature_def[key]
    fetches = {name: info.name for name, info in signature.outputs.items()}

    def call(**inputs):
        feeds = {signature.inputs[name].name: np.asarray(x) for name, x in inputs.items()}
        return session.run(fetches, feeds)

    return call


def in_python(path, key=KEY):
    loaded = tf.saved_model.load(str(path), ["serve"])
    return lambda **inputs: loaded.signatures[key](**inputs)


def with_load(path, key=KEY):
    return tftrt_ops.load(path).signatures[key]


LOADERS = {"load": with_load, "python": in_python, "session": in_session}


@contextlib.contextmanager
def engine_calls(count):
    """The calls inside must reach engines' nodes this often, and on a GPU run in TensorRT."""
    watch = evidence.Watch()
    with models.in_engines():
        yield
    assert sum(each.ran + each.fallbacks.total() for each in watch.calls().values()) == count


def assert_engine_answers(function, **options):
    with engine_calls(1):
        assert_answers(function, **options)


def traced(function, **specs):
    named = {name: tf.TensorSpec(*spec, name=name) for name, spec in specs.items()}
    return tf.function(function, autograph=False).get_concrete_function(**named)


def save_again(model, path):
    """Inside another model."""
    outer = tf.Module()
    outer.inner = tf.saved_model.load(str(model), ["serve"])
    signature = traced(lambda x: outer.inner.signatures[KEY](x=x), x=[[None, 4]])
    tf.saved_model.save(outer, str(path), signature)
    return path


def convert(source, output, inputs=SAMPLES, precision="FP32", **options):
    options = {"backend": "direct", "optimization_level": 0, **options}
    return tftrt_ops.convert(source, output, inputs, precision, **options)


def for_another_gpu(folder, name):
    made, built = engine_files.read(folder, name)
    other = dataclasses.replace(built.host, gpu="Tesla T4", capability=75)
    engine_files.write(folder, made, dataclasses.replace(built, host=other), with_plan=True)


def ops_in(path):
    return collections.Counter(node.op for node in graphs.all_nodes(stored.read(path).graph))
