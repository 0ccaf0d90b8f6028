"""A C program serves a converted model, with no Python in its process."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support import c_host
from support.c_host import answer, as_arguments

import tftrt_ops

pytestmark = pytest.mark.backends("direct", "tftrt")

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


class Model(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([None, 4], tf.int32)])
    def serve(self, x, columns):
        hidden = tf.nn.relu(tftrt_ops.increment(x @ self.weights, 2.0))
        return {"y": tftrt_ops.scatter_elements(hidden, columns, hidden, axis=1, reduction="add")}


def request(batch):
    rng = np.random.default_rng(batch)
    return {
        "x": rng.integers(-3, 4, [batch, 3]).astype(np.float32),
        "columns": rng.integers(0, 4, [batch, 4], np.int32),
    }


def expected(x, columns):
    hidden = np.maximum(x @ WEIGHTS + 2, 0)
    y = hidden.copy()
    np.add.at(y, (np.arange(len(x))[:, None], columns), hidden)
    return {"y": {"shape": list(y.shape), "values": y.ravel().tolist()}}


@pytest.fixture(scope="module")
def model(backend, tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("c_host"), Model()
    tf.saved_model.save(module, str(folder / "plain"), module.serve)
    report = tftrt_ops.convert(folder / "plain", folder / "converted", [request(1), request(8)])
    assert [len(engine.plugins) for engine in report.engines] == [2]
    return folder / "converted"


@pytest.fixture(scope="module")
def host(tmp_path_factory, model):
    return functools.partial(c_host.build(tmp_path_factory.mktemp("c_host")), model)


def test_answers_through_native_segments_with_no_gpu(host):
    reply = answer(host(as_arguments(request(5)), CUDA_VISIBLE_DEVICES=""))
    assert reply["outputs"] == expected(**request(5))
    assert reply["plugin_runs"]["TftrtIncrement"] == 0


@pytest.mark.parametrize(
    ("arguments", "signature", "message"),
    [
        ([], "train", "no signature train"),
        (["x:1x3=1,2,3"], "serving_default", "the input columns is missing"),
        (["x:1x3=1,2", "columns:1x4=0,0,0,0"], "serving_default", "x needs 3 values"),
        (["x:1x3=1,2,3", "columns:1x4=0,0,9,0"], "serving_default", "TftrtScatterElements"),
    ],
)
def test_names_what_is_wrong_with_a_request(host, arguments, signature, message):
    done = host(arguments, signature, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_answers_from_saved_engines(host):
    done = host(
        as_arguments(request(5)),
        TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION="0",
        TF_TRT_ABORT_CUDA_ENGINE_BUILD="1",  # So only the saved engine can answer.
    )
    reply = answer(done)
    assert reply["outputs"] == expected(**request(5))
    ran = {name: runs for name, runs in reply["plugin_runs"].items() if runs}
    assert ran == {"TftrtIncrement": 1, "TftrtScatterElements": 1}, done.stderr
