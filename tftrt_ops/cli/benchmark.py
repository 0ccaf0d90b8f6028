"""Time a model in TensorFlow, under XLA, under stock TF-TRT and with each backend."""

import argparse

from tftrt_ops.cli import _options
from tftrt_ops.cli._console import Progress, Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    _options.add_inputs(parser)
    _options.add_precision(parser, default="FP16")
    _options.add_backend(parser)
    _options.add_imports(parser)
    parser.add_argument("--signature", help="the signature to time, if not the default one")
    parser.add_argument("--repeats", type=int, default=200, help="timed calls for each sample")
    parser.add_argument(
        "--xla", action=argparse.BooleanOptionalAction, default=True, help="time it under XLA too"
    )


def run(args: argparse.Namespace, progress: Progress) -> Result:
    _options.start(args, progress)
    from tftrt_ops.benchmark import benchmark

    result = benchmark(
        args.model,
        _options.read_inputs(args),
        args.precision,
        backend=args.backend,
        signature=args.signature,
        repeats=args.repeats,
        xla=args.xla,
        progress=progress,
    )
    return Result(result.to_dict(), str(result))
