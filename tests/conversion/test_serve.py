"""The serve command with Triton's own clients, on loopback."""

import asyncio
import concurrent.futures
import contextlib
import gzip
import http.client
import importlib.util
import io
import json
import os
import queue
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf

import tftrt_ops
from tftrt_ops import serving
from tftrt_ops.runtime import evidence
from tftrt_ops.runtime.model import LoadedSignature
from tftrt_ops.serving import endpoint

HOST = "127.0.0.1"
ROWS = tf.TensorSpec([None, 4], name="x")
CENTRE, JSON_LENGTH = "/v2/models/model.centre/infer", "Inference-Header-Content-Length"
TABLE = np.arange(10, dtype=np.float32) * 2

needs_extra = pytest.mark.skipif(
    not importlib.util.find_spec("uvloop"), reason="needs the extra [serve]"
)


def rows(count, seed=0):
    return np.random.default_rng(seed).random((count, 4), np.float32)


def save(folder, **signatures):
    functions = {
        key: tf.function(function, autograph=False).get_concrete_function(*specs)
        for key, (function, *specs) in signatures.items()
    }
    tf.saved_model.save(tf.Module(), str(folder), functions)
    return folder


def rowwise(x):
    return {"y": tf.nn.relu(tftrt_ops.increment(x * 2, 1.0))}


def look_up(ids):
    with tf.device("CPU"):  # Only there is a bad index an error.
        return {"value": tf.gather(TABLE, ids)}


def free_ports():
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(3)]
        return dict(
            zip(("http", "grpc", "metrics"), (s.getsockname()[1] for s in held), strict=True)
        )


def api(protocol):
    return importlib.import_module(f"tritonclient.{protocol}")


def inputs(protocol, **arrays):
    made, module = [], api(protocol)
    for name, array in arrays.items():
        made.append(module.InferInput(name, array.shape, module.np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array)
    return made


class Client:
    def __init__(self):
        self.ports = free_ports()
        self.settings = serving.Settings(**{f"{kind}_port": p for kind, p in self.ports.items()})

    def request(self, path, body=None, kind="http", headers=None):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.ports[kind], 60)) as link:
            link.request("GET" if body is None else "POST", path, body, headers or {})
            response = link.getresponse()
            return response.status, response.read().decode()

    def connect(self, protocol):
        return api(protocol).InferenceServerClient(f"{HOST}:{self.ports[protocol]}")

    def infer(self, model, protocol="grpc", **arrays):
        with self.connect(protocol) as client:
            return client.infer(model, inputs(protocol, **arrays))

    def call(self, message, method="ModelInfer", **options):
        """Sends any bytes over gRPC, and gives the status and the answer or the error."""
        with grpc.insecure_channel(f"{HOST}:{self.ports['grpc']}") as channel:
            path = method if "/" in method else f"/inference.GRPCInferenceService/{method}"
            try:
                return "OK", channel.unary_unary(path)(message, timeout=60, **options)
            except grpc.RpcError as error:
                return error.code().name, error.details()

    def executions(self, model):
        text = self.request("/metrics", kind="metrics")[1]
        return int(re.search(rf'nv_inference_exec_count{{model="{model}".*}} (\d+)', text)[1])


class Running(Client):
    def __init__(self, model, *options):
        super().__init__()
        command = [sys.executable, "-m", "tftrt_ops", "serve", str(model), *options]
        command += [f"--{kind}-port={port}" for kind, port in self.ports.items()]
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.log = ""

    def wait_until_serving(self):
        while "Serving on" not in self.log:
            line = self.process.stdout.readline()
            assert line, self.log
            self.log += line

    def network(self):
        [child] = importlib.import_module("psutil").Process(self.process.pid).children()
        return child

    @contextlib.contextmanager
    def taking_at_most(self, mib):
        folders = [Path(f"/proc/{each.pid}") for each in (self.process, self.network())]

        def peak():
            texts = ((folder / "status").read_text() for folder in folders)
            return sum(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) >> 10

        for folder in folders:
            (folder / "clear_refs").write_text("5")  # The peak starts again from the present size.
        before = peak()
        yield
        assert peak() - before <= mib
        assert self.request("/v2/models/model/ready")[0] == 200


@contextlib.contextmanager
def running(model, *options):
    server = Running(model, *options)
    try:
        yield server
    finally:
        server.process.terminate()
        server.process.communicate(timeout=60)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    save(
        folder / "plain",
        serving_default=(rowwise, ROWS),
        centre=(lambda x: {"y": x - tf.reduce_mean(x, 0)}, tf.TensorSpec([None, None], name="x")),
        look_up=(look_up, tf.TensorSpec([None], tf.int32, "ids")),
        greet=(lambda who: {"text": "hello " + who}, tf.TensorSpec([], tf.string, "who")),
    )
    tftrt_ops.convert(folder / "plain", folder / "converted", [{"x": rows(1)}, {"x": rows(8)}])
    return folder / "converted"


@pytest.fixture(scope="module")
def server(model):
    with running(model, "--batch-delay=300000", "--max-request-mib=1") as started:
        started.wait_until_serving()
        yield started


@needs_extra
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_answers(server, protocol):
    x = rows(3)
    np.testing.assert_allclose(server.infer("model", protocol, x=x).as_numpy("y"), 2 * x + 1, 1e-6)
    who = np.array(["Zoë".encode()], object)
    text = server.infer("model.greet", protocol, who=who).as_numpy("text")
    assert text.tolist() == ["hello Zoë".encode()]


@needs_extra
@pytest.mark.gpu
@pytest.mark.tensorrt
def test_engines_answer_the_requests(tmp_path):
    plain = save(tmp_path / "plain", serving_default=(rowwise, ROWS))
    given = [{"x": rows(1)}, {"x": rows(8)}]
    tftrt_ops.convert(plain, tmp_path / "out", given, strict=True, optimization_level=0)
    model, client = tftrt_ops.load(tmp_path / "out", strict=True), Client()
    batch = [rows(1 + seed % 3, seed) for seed in range(120)]
    with (
        serving.serve(model, client.settings),
        evidence.engines_must_run(model.engine_names) as watch,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        for protocol in ("http", "grpc"):
            asked = [pool.submit(client.infer, "model", protocol, x=x) for x in batch]
            for x, answer in zip(batch, asked, strict=True):
                np.testing.assert_allclose(answer.result().as_numpy("y"), 2 * x + 1, 1e-6)
        [calls] = watch.calls().values()
        assert calls.ran == client.executions("model") > 0


@needs_extra
def test_health_and_metadata(server):
    for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/model/ready"):
        assert server.request(path)[0] == 200
    inputs = json.loads(server.request("/v2/models/model")[1])["inputs"]
    assert inputs == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert server.request("/v2/repository/models/model/unload", "{}")[0] == 403


@needs_extra
def test_listens_on_loopback_only(server):
    addresses = {port: set() for port in server.ports.values()}
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as lines:
            for _, local, _, state, *_ in map(str.split, list(lines)[1:]):
                address, port = local.split(":")
                if state == "0A" and int(port, 16) in addresses:
                    addresses[int(port, 16)].add(address[-8:])
    assert list(addresses.values()) == [{"0100007F"}] * 3


@needs_extra
def test_joins_requests_up_to_the_rows_that_the_engines_cover(server):
    assert "Model model: batches of up to 8 rows" in server.log
    before, batch = server.executions("model"), [rows(2, seed) for seed in range(8)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda x: server.infer("model", x=x).as_numpy("y"), batch))
    np.testing.assert_allclose(answers, 2 * np.array(batch) + 1, 1e-6)
    assert 2 <= server.executions("model") - before < 8
    with pytest.raises(Exception, match="batch-size must be <= 8"):
        server.infer("model", x=rows(9))


@needs_extra
def test_a_model_that_mixes_rows_answers_each_request_alone(server):
    batch = [rows(2, seed) for seed in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda x: server.infer("model.centre", x=x).as_numpy("y"), batch))
    np.testing.assert_allclose(answers, [x - x.mean(0) for x in batch], atol=1e-6)


@needs_extra
def test_a_bad_request_does_not_fail_the_rest_of_its_batch(server):
    before = server.executions("model.look_up")
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        first, bad, last = [
            pool.submit(server.infer, "model.look_up", ids=np.int32([[i]])) for i in (3, 99, 4)
        ]
    assert [f.result().as_numpy("value").tolist() for f in (first, last)] == [[[6]], [[8]]]
    assert "99 is not in [0, 10)" in str(bad.exception())
    assert "File " not in str(bad.exception())
    assert server.executions("model.look_up") - before < 3


@needs_extra
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_size_limit(server, protocol):
    assert server.infer("model.centre", protocol, x=rows(2**16)).as_numpy("y").shape == (2**16, 4)
    with pytest.raises(Exception, match="The limit is 1 MiB"):
        server.infer("model.centre", protocol, x=rows(2**16 + 1))


def body(**changes):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [0, 1, 2, 3], **changes}
    return json.dumps({"inputs": [tensor]})


@needs_extra
@pytest.mark.parametrize(
    "malformed",
    [
        "",
        "{",
        "[]",
        b"\xff\xfe\x00",
        '{"inputs": []}',
        '{"instances": [[0, 1, 2, 3]]}',
        body(name="z"),
        body(datatype="INT32"),
        body(shape=[1, 5], data=[0] * 5),
        body(shape=[-1, 4]),
        body(data=[0]),
        body(data=[0] * 9),
        body(data=["a"] * 4),
        body(data=[True] * 4),
        body(data=[[0, 1], 2, 3]),
        body(data=[10**400] * 4),
        body(data=None),
        body(shape=[1.0, 4]),
        body(shape=[2**40, 4]),
        body(shape=[2**64, 4]),
        body(shape=[0, 4], data=[]),
        body(name=["x"]),
        body(parameters={"binary_data_size": 16}),
        body(parameters={"binary_data_size": -1}),
        '{"inputs": [1]}',
        body()[:-1] + ', "outputs": [{"name": "z"}]}',
        body()[:-1] + ', "outputs": [{"name": "y", "parameters": {"classification": -1}}]}',
        pytest.param("[" * 50_000, id="deep"),
    ],
)
def test_a_malformed_request_gets_an_error_and_the_server_goes_on(server, malformed):
    status, text = server.request("/v2/models/model/infer", malformed)
    assert status == 400 and json.loads(text)["error"]
    assert server.request("/v2/models/model/ready")[0] == 200


@needs_extra
@pytest.mark.parametrize(
    "headers",
    [
        {JSON_LENGTH: "-1"},
        {JSON_LENGTH: "9" * 5000},
        {JSON_LENGTH: "9"},
        {"Content-Encoding": "gzip"},
    ],
)
def test_headers_that_do_not_fit_the_body(server, headers):
    assert server.request("/v2/models/model/infer", body(), headers=headers)[0] == 400


def message(model="model.centre", name="x", datatype="FP32", shape=(1, 4), raw=(), **contents):
    tensor = {"name": name, "datatype": datatype, "shape": shape, "contents": contents}
    request = api("grpc").service_pb2.ModelInferRequest
    return request(model_name=model, inputs=[tensor], raw_input_contents=raw).SerializeToString()


@needs_extra
def test_a_malformed_message_is_an_invalid_argument(server):
    greet = ("model.greet", "who", "BYTES", [1])
    for malformed in (
        b"\xff",
        b"\xff" * 2**20,
        message(),
        message(raw=[bytes(15)]),
        message(raw=[bytes(16)] * 2),
        message(shape=[-1, 4], raw=[bytes(16)]),
        message(datatype="FP99"),
        message(int_contents=[1] * 4),
        message(*greet, raw=[b"\xff\xff\xff\xffa"]),
        message(*greet, raw=[b"\0\0"]),
        message(*greet, raw=[bytes(8)]),
    ):
        assert server.call(malformed)[0] == "INVALID_ARGUMENT", malformed[:99]
    assert server.call(message("other"))[0] == "NOT_FOUND"


@needs_extra
@pytest.mark.parametrize("shape", [[2**40, 4], [2**26, 4], [0, 2**28]])
def test_a_declared_shape_takes_no_memory(server, shape):
    with server.taking_at_most(16):
        status, text = server.request(CENTRE, body(shape=shape, data=[]))
        assert status == 400 and "The limit is 1 MiB" in text
        status, text = server.call(message(shape=shape, raw=[b""]))
        assert status == "INVALID_ARGUMENT" and "The limit is 1 MiB" in text


@needs_extra
def test_a_large_request_is_not_held(server):
    large = bytes(128 << 20)
    with server.taking_at_most(32):
        for sent, headers in (
            (large, {}),
            (iter([large]), {}),  # In chunks, with no length ahead.
            (gzip.compress(large, 1), {"Content-Encoding": "gzip"}),
        ):
            status, text = server.request(CENTRE, sent, headers=headers)
            assert status == 400 and "The limit is 1 MiB" in text
        for compression in (None, grpc.Compression.Gzip):
            assert server.call(large, compression=compression)[0] == "RESOURCE_EXHAUSTED"


@needs_extra
def test_a_request_that_would_swell_is_not_parsed(server):
    with server.taking_at_most(16):
        status, text = server.request(CENTRE, "[" + "{}," * 500_000 + "{}]")
        assert status == 400 and "too many values" in text
        for swelling in (b"\x2a\0" * 700_000, message(int64_contents=[1] * 1_500_000)):
            assert "too many values" in server.call(swelling)[1]


@needs_extra
def test_a_full_queue_refuses_until_it_has_room(model, monkeypatch):
    client, release = Client(), threading.Event()

    def stuck(*_):
        release.wait(60)
        raise MemoryError("none left")

    def send():
        link = http.client.HTTPConnection(HOST, client.ports["http"], 60)
        link.request("POST", CENTRE, body())
        return contextlib.closing(link)

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with serving.serve(tftrt_ops.load(model), client.settings):
        with monkeypatch.context() as patch, contextlib.ExitStack() as links:
            patch.setattr(endpoint.Endpoint, "_run", stuck)
            waiting = [links.enter_context(send()) for _ in range(1024)]
            for _ in range(600):
                if '"} 1024\n' not in client.request("/metrics", kind="metrics")[1]:
                    time.sleep(0.05)
                else:
                    break
            refused = client.request(CENTRE, body())
            release.set()
            assert refused[0] == 503
            answers = {(each.status, each.read()) for each in (x.getresponse() for x in waiting)}
            assert answers == {(500, b'{"error":"MemoryError: none left"}')}
        assert client.request(CENTRE, body())[0] == 200
        counts = client.request("/metrics", kind="metrics")[1]
    for reason, count in (("REJECTED", 1), ("BACKEND", 1024)):
        assert f'failure{{model="model.centre",reason="{reason}",version="1"}} {count}\n' in counts


@needs_extra
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_what_tritons_clients_can_ask(server, protocol):
    x = np.float32([[0, 3, 1, 3], [4, 0, 5, 0]]).repeat(4, 0)
    json_form = {"as_json": True} if protocol == "grpc" else {}
    compression = {"compression_algorithm": "gzip"}
    if protocol == "http":
        compression = {f"{way}_compression_algorithm": "gzip" for way in ("request", "response")}
    with server.connect(protocol) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("model", "1") and not client.is_model_ready("model", "2")
        assert "binary_tensor_data" in client.get_server_metadata(**json_form)["extensions"]
        assert client.get_model_metadata("model", **json_form)["outputs"][0]["name"] == "y"
        config = client.get_model_config("model", **json_form)
        assert config.get("config", config)["max_batch_size"] == 8
        top = [api(protocol).InferRequestedOutput("y", class_count=2)]
        answer = client.infer("model", inputs(protocol, x=x), "1", top, "mine", **compression)
    assert answer.get_response(**json_form)["id"] == "mine"
    classes = answer.as_numpy("y")[[0, -1]].tolist()
    assert classes == [[b"7.000000:1", b"7.000000:3"], [b"11.000000:2", b"9.000000:0"]]


@needs_extra
def test_a_stream_is_batched_and_outlives_an_error(server):
    answers, before = queue.Queue(), server.executions("model")
    with server.connect("grpc") as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y")))
        client.async_stream_infer("other", inputs("grpc", x=rows(1)))
        for seed in range(320):
            client.async_stream_infer("model", inputs("grpc", x=rows(1, seed)))
        assert "unknown model" in str(answers.get(timeout=60))
        for seed in range(320):
            np.testing.assert_allclose(answers.get(timeout=60), 2 * rows(1, seed) + 1, 1e-6)
    assert server.executions("model") - before < 320


@needs_extra
def test_the_other_forms_of_a_request(server):
    status, answer = server.call(message(shape=[2, 1], fp32_contents=[1, 3]))
    raw = api("grpc").service_pb2.ModelInferResponse.FromString(answer).raw_output_contents
    assert (status, raw[0]) == ("OK", np.float32([-1, 1]).tobytes())
    assert server.call(b"", "/grpc.health.v1.Health/Check") == ("OK", b"\x08\x01")
    bare = server.request("/v2/models/model.greet/infer", "you", headers={JSON_LENGTH: "0"})
    assert bare[1].endswith("\x09\0\0\0hello you")
    short = server.request("/v2/models/model.greet/generate", '{"who": "you"}')[1]
    assert json.loads(short)["text"] == "hello you"
    events = server.request("/v2/models/model.greet/generate_stream", '{"who": "you"}')[1]
    assert events == f"data: {short}\n\n"
    nested = server.request(CENTRE, body(shape=[2, 2], data=[[0, np.nan], [2, 3]]))[1]
    np.testing.assert_equal(json.loads(nested)["outputs"][0]["data"], [-1, np.nan, 1, np.nan])
    wide = body(name="ids", datatype="INT32", shape=[1, 1], data=[2**32])
    assert "must be from" in server.request("/v2/models/model.look_up/infer", wide)[1]


@needs_extra
def test_plain_json_and_empty_tensors(server):
    status, text = server.request("/v2/models/model/infer", body())
    assert (status, json.loads(text)["outputs"][0]["data"]) == (200, [1, 3, 5, 7])
    assert server.infer("model.centre", x=rows(0)).as_numpy("y").shape == (0, 4)


@needs_extra
@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_ready_means_it_answers_and_stopping_finishes_requests(tmp_path, send, number):
    with running(
        save(tmp_path, serving_default=(rowwise, ROWS)), "--batch-delay=2000000"
    ) as server:
        while server.process.poll() is None:
            with contextlib.suppress(ConnectionError):
                if server.request("/v2/health/ready")[0] == 200:
                    break
            time.sleep(0.02)
        assert server.request("/v2/models/model/infer", body())[0] == 200
        server.wait_until_serving()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(server.request, "/v2/models/model/infer", body())
            time.sleep(0.7)
            send(server.process.pid, number)
        assert waiting.result()[0] == 200
        assert server.process.wait(60) == 0, server.process.stdout.read()
        server.settings.check_ports()


@needs_extra
def test_the_network_has_no_tensorflow(server):
    assert "tensorflow" not in Path(f"/proc/{server.network().pid}/maps").read_text()


@needs_extra
@pytest.mark.parametrize("killed", ["network", "model"])
def test_neither_process_outlives_the_other(tmp_path, killed):
    with running(save(tmp_path, serving_default=(rowwise, ROWS))) as server:
        server.wait_until_serving()
        (server.network() if killed == "network" else server.process).kill()
        said = server.process.stdout.read()  # It ends when both have closed it.
        assert server.process.wait(60) != 0
        assert ("network process ended" in said) == (killed == "network"), said
        for _ in range(100):  # A process that ends closes its output just before its sockets.
            with contextlib.suppress(OSError):
                server.settings.check_ports()
                break
            time.sleep(0.1)
        server.settings.check_ports()


@needs_extra
def test_a_port_that_is_taken_at_the_last_moment_is_an_error(model, monkeypatch):
    client = Client()
    monkeypatch.setattr(serving.Settings, "check_ports", lambda _: None)
    with (
        socket.create_server((HOST, client.ports["http"])),
        pytest.raises(OSError, match=r"cannot start.*address already in use"),
        serving.serve(tftrt_ops.load(model), client.settings),
    ):
        pass


@needs_extra
@pytest.mark.parametrize("on_a_loop", [False, True])
def test_arrays_of_any_size_and_layout_pass_between_the_processes(on_a_loop):
    from tftrt_ops.serving import link

    def read(data):
        async def receive():
            reader = asyncio.StreamReader()
            reader.feed_data(data)
            reader.feed_eof()
            return await link.receive(reader)

        return asyncio.run(receive()) if on_a_loop else link.read(io.BytesIO(data))

    large = np.random.default_rng(0).random((300, 200))
    unaligned = np.frombuffer(b"-" + large.tobytes(), offset=1)
    strings = np.array([b"a" * 70_000, b""], object)
    sent = [large, large[:1], large.T, large[:0], large[:, ::2], strings, unaligned, large[100:]]
    data = b"".join(link.encode(sent))
    for got, expected in zip(read(data), sent, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert any(np.shares_memory(np.frombuffer(p, np.uint8), large) for p in link.encode(large))
    with pytest.raises(EOFError):
        read(data[:-1])


@needs_extra
@pytest.mark.parametrize("overlap", [True, False])
def test_answers_keep_their_order_when_calls_overlap(overlap):
    from tftrt_ops.serving import link, workers

    second_ran = threading.Event()

    def model(batch):
        if batch == ["first"]:
            return ["beside" if second_ran.wait(30 if overlap else 0.2) else "alone"]
        second_ran.set()
        return batch

    model.overlap = overlap
    with contextlib.closing(workers.Workers(model)) as team, team.far_end.makefile("rwb") as file:
        link.write(file, ["first"])
        link.write(file, ["second"])
        answers = [link.read(file)[0] for _ in range(2)]
    assert answers == [["beside" if overlap else "alone"], ["second"]]


@pytest.mark.parametrize("only_enqueued", [True, False])
def test_calls_that_only_enqueue_start_one_at_a_time(tmp_path, only_enqueued):
    save(tmp_path, twice=(lambda x: x + x, ROWS))
    inside, met = threading.Barrier(2), []

    class Waiting(LoadedSignature):
        def __call__(self, **inputs):
            with contextlib.suppress(threading.BrokenBarrierError):
                met.append(inside.wait(0.2 if only_enqueued else 30))
            return super().__call__(**inputs)

    loaded = tf.saved_model.load(str(tmp_path))
    signature = Waiting(loaded.signatures["twice"], loaded, {}, False)
    served = endpoint.Endpoint("m", signature, only_enqueued)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        answers = [*pool.map(served, [[{"x": np.full((1, 4), n, np.float32)}] for n in (1, 2)])]
    assert [array.sum() for [answer] in answers for array in answer.values()] == [8, 16]
    assert len(met) == (0 if only_enqueued else 2)


def test_a_port_in_use_is_refused_before_the_model_loads(tmp_path):
    ports = free_ports()
    command = [sys.executable, "-m", "tftrt_ops", "serve", str(tmp_path)]
    command += [f"--{kind}-port={port}" for kind, port in ports.items()]
    with socket.create_server((HOST, ports["grpc"])):
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"Cannot listen on {HOST}:{ports['grpc']}" in done.stderr


@pytest.mark.parametrize(
    "bad",
    [
        {"name": "../a"},
        {"http_port": 8001},
        {"grpc_port": 0},
        {"max_batch": -1},
        {"max_request_mib": 0},
    ],
)
def test_bad_settings(bad):
    with pytest.raises(ValueError, match="got"):
        serving.Settings(**bad)


def test_which_signatures_are_batched(tmp_path):
    ids = tf.TensorSpec([None], tf.int32, "x")
    cases = {
        "rowwise": (lambda x: tf.nn.softmax(x), ROWS, ""),
        "half": (lambda x: x + 1, tf.TensorSpec([None, 4], tf.float16, "x"), ""),
        "softmax": (lambda x: tf.nn.softmax(x, 0), ROWS, "depends on the rest"),
        "cumsum": (lambda x: tf.cumsum(x), ids, "depends on the rest"),
        "reverse": (lambda x: x[::-1], ROWS, "depends on the rest"),
        "clip": (lambda x: tf.clip_by_norm(x, 100.0), ROWS, "depends on the rest"),
        "count": (lambda x: x / tf.cast(tf.shape(x)[0], x.dtype), ROWS, "depends on the rest"),
        "unique": (lambda x: tf.unique(x)[0], ids, "one row for each row"),
        "total": (lambda x: tf.reduce_sum(x), ROWS, "no free axis 0"),
        "fixed": (lambda x: x + 1, tf.TensorSpec([2, 4], name="x"), "no free axis 0"),
    }
    unranked = (lambda x: x + 1, tf.TensorSpec(None, name="x"))
    save(tmp_path, unranked=unranked, **{key: case[:2] for key, case in cases.items()})
    endpoints, notes = endpoint.prepare(tftrt_ops.load(tmp_path), serving.Settings("m"), None)
    found = {each.name: each for each in endpoints}
    for key, (_, _, reason) in cases.items():
        assert found[f"m.{key}"].max_batch == (0 if reason else 32), key
        assert reason in found[f"m.{key}"].batching
    assert (
        "The signature unranked is not served: the protocol needs the rank of the input x." in notes
    )


@pytest.mark.parametrize(("asked", "granted"), [(None, 8), (4, 4), (100, 8), (0, 0)])
def test_max_batch_never_passes_the_engines(model, asked, granted):
    endpoints, _ = endpoint.prepare(tftrt_ops.load(model), serving.Settings(max_batch=asked), None)
    assert {each.name: each.max_batch for each in endpoints}["model"] == granted


def test_warming_up_leaves_variables_alone(tmp_path):
    module = tf.Module()
    module.calls = tf.Variable(0.0)
    count = tf.function(lambda x: x + module.calls.assign_add(1), autograph=False)
    tf.saved_model.save(module, str(tmp_path), count.get_concrete_function(ROWS))
    [counter], _ = endpoint.prepare(tftrt_ops.load(tmp_path), serving.Settings(), None)
    assert counter.max_batch == 0 and not counter.overlap
    assert counter([{"x": np.zeros((1, 4), np.float32)}])[0]["output_0"].tolist() == [[1] * 4]
