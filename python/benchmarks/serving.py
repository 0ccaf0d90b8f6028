"""Compares a model's throughput behind the server with its throughput in process.

    python -m benchmarks.serving MODEL SAMPLE.npz... [--clients 1 32] [--json FILE]

Each client is a process that sends the sample with tritonclient, and again as soon as it has the
answer. In process, a call also goes from NumPy arrays to NumPy arrays. "Joined" compares with calls
of the mean batch that the server ran. On a GPU, every call must run in the model's engines.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import importlib
import itertools
import json
import multiprocessing
import re
import socket
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # The clients import this module, and would each load TensorFlow.
    from tftrt_ops import serving

Arrays = dict[str, Any]


def calls_a_second(call: Callable[[], Any], start: float, seconds: float) -> float:
    """Calls before `start` warm up. The monotonic clock is the same in every process."""
    while time.monotonic() < start:
        call()
    count, start = 0, time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        call()
        count += 1
    return count / elapsed


def client(
    protocol: str, address: str, sample: Arrays, start: float, seconds: float
) -> tuple[float, Arrays]:
    """Its rate, and one answer."""
    api = importlib.import_module(f"tritonclient.{protocol}")
    with api.InferenceServerClient(address) as connection:
        inputs = []
        for name, array in sample.items():
            inputs.append(api.InferInput(name, array.shape, api.np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array)
        call = functools.partial(connection.infer, "model", inputs)
        rate, answer = calls_a_second(call, start, seconds), call()
    described = answer.get_response(as_json=True) if protocol == "grpc" else answer.get_response()
    return rate, {each["name"]: answer.as_numpy(each["name"]) for each in described["outputs"]}


def prepare_client(barrier: Any) -> None:
    for protocol in ("http", "grpc"):
        importlib.import_module(f"tritonclient.{protocol}")
    barrier.wait()


def free_ports() -> Any:
    with contextlib.ExitStack() as stack:
        return {
            f"{kind}_port": stack.enter_context(
                socket.create_server(("127.0.0.1", 0))
            ).getsockname()[1]
            for kind in ("http", "grpc", "metrics")
        }


class Contest:
    def __init__(self, model: Any, server: "serving.Server", pool: Any, seconds: float) -> None:
        self._model, self._settings, self._pool = model, server.settings, pool
        self._seconds = seconds
        [self._endpoint] = [each for each in server.endpoints if each.name == "model"]

    def _call(self, sample: Arrays) -> Arrays:
        import tensorflow as tf

        outputs = self._model(**{name: tf.constant(array) for name, array in sample.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _in_process(self, sample: Arrays, joined: int) -> float:
        """Samples a second, with `joined` of them in each call."""
        if joined > 1:
            sample = {name: np.concatenate([array] * joined) for name, array in sample.items()}
        call = functools.partial(self._call, sample)
        return joined * calls_a_second(call, time.monotonic() + 0.5, self._seconds / 2)

    def _counts(self) -> Any:
        url = f"http://{self._settings.host}:{self._settings.metrics_port}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            text = response.read().decode()
        names = ("request_success", "exec_count", "compute_infer_duration_us")
        return np.array([int(re.findall(rf'{n}{{model="model",.* (\d+)', text)[0]) for n in names])

    def run(self, sample: Arrays, protocol: str, clients: int) -> dict[str, float]:
        from tftrt_ops.model import compare

        sent = {
            name: np.expand_dims(array, -1) if array.ndim < len(port.shape) else array
            for name, array in sample.items()
            for port in [self._endpoint.port(self._endpoint.inputs[name])]
        }
        address = f"{self._settings.host}:{self._settings.ports[protocol]}"
        work = (client, protocol, address, sent, time.monotonic() + 1, self._seconds)
        before = self._counts()
        results = [each.result() for each in [self._pool.submit(*work) for _ in range(clients)]]
        requests, batches, microseconds = self._counts() - before
        for name, expected in self._call(sample).items():
            for _, answer in results:
                error = compare.difference(expected, answer[name].reshape(np.shape(expected)))[1]
                assert error <= compare.TOLERANCES["FP16"], f"{name} has an error of {error}"
        served, alone = sum(rate for rate, _ in results), self._in_process(sample, 1)
        joined = round(requests / batches)
        return {
            "served_per_second": round(served),
            "in_process_per_second": round(alone),
            "share": round(served / alone, 2),
            "requests_in_a_batch": round(requests / batches, 1),
            "share_joined": round(
                served / (self._in_process(sample, joined) if joined > 1 else alone), 2
            ),
            "microseconds_in_the_model": round(microseconds / requests),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path, nargs="+")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    import tftrt_ops
    from tftrt_ops import serving
    from tftrt_ops.native import host
    from tftrt_ops.runtime import evidence

    model, gpu = tftrt_ops.load(args.model), host.gpu_name()
    samples = {path.name: dict(np.load(path)) for path in args.samples}
    spawn, most, rows = multiprocessing.get_context("spawn"), max(args.clients), []
    barrier = spawn.Barrier(most)
    with (
        concurrent.futures.ProcessPoolExecutor(most, spawn, prepare_client, (barrier,)) as pool,
        serving.serve(model, serving.Settings(**free_ports()), list(samples.values())) as server,
        evidence.engines_must_run(model.engine_names) if gpu else contextlib.nullcontext(),
    ):
        print(server.describe(), flush=True)
        list(pool.map(abs, range(most)))  # Starts every client's process.
        contest = Contest(model, server, pool, args.seconds)
        for name, protocol, clients in itertools.product(samples, ("http", "grpc"), args.clients):
            case = {"sample": name, "protocol": protocol, "clients": clients}
            rows.append({**case, **contest.run(samples[name], protocol, clients)})
            print(rows[-1], flush=True)
    if args.json:
        args.json.write_text(json.dumps({"gpu": gpu, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
