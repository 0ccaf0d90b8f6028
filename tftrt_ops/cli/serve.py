"""Serve a model over HTTP and gRPC, with the KServe v2 protocol."""

import argparse
import signal
import threading
import warnings

import tftrt_ops
from tftrt_ops import serving
from tftrt_ops.cli import _options
from tftrt_ops.cli._console import Progress, Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--name", default="model", help="the name in requests (default: model)")
    parser.add_argument("--host", default="127.0.0.1", help="where to listen (default: loopback)")
    for protocol, port in (("http", 8000), ("grpc", 8001), ("metrics", 8002)):
        parser.add_argument(
            f"--{protocol}-port", type=int, default=port, metavar="PORT", help=f"default: {port}"
        )
    parser.add_argument(
        "--max-batch", type=int, metavar="ROWS", help="the largest batch; 0 turns batching off"
    )
    parser.add_argument(
        "--batch-delay",
        type=int,
        default=0,
        metavar="MICROSECONDS",
        help="how long a request may wait for others (default: 0)",
    )
    parser.add_argument(
        "--max-request-mib", type=int, default=64, metavar="MIB", help="default: 64"
    )
    parser.add_argument(
        "--library",
        dest="libraries",
        action="append",
        default=[],
        metavar="FILE",
        help="load a library of TensorRT plugins",
    )
    parser.add_argument("--strict", action="store_true", help="fail on any fallback to TensorFlow")
    _options.add_inputs(parser)
    _options.add_imports(parser)


def run(args: argparse.Namespace, progress: Progress) -> Result:
    settings = serving.Settings(
        args.name,
        args.host,
        args.http_port,
        args.grpc_port,
        args.metrics_port,
        args.max_batch,
        args.batch_delay,
        args.max_request_mib,
    )
    settings.check_ports()
    serving.require_extra()
    _options.start(args, progress)
    progress("Loading the model")
    model = tftrt_ops.load(args.model, libraries=args.libraries, strict=args.strict)
    with serving.serve(model, settings, _options.read_inputs(args), progress) as server:
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: stop.set())
        progress(server.describe())
        # Shapes outside the engines' range would otherwise be slow in silence.
        warnings.showwarning = lambda text, *_, **__: progress(f"Warning: {text}")
        server.wait(stop)
        progress("Stopping")
    return Result({"stopped": True}, "Stopped.")
