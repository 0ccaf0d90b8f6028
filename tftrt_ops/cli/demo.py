"""Train a graph network on handwritten digits, convert it and serve it."""

import argparse

import tftrt_ops
from tftrt_ops.cli import _options
from tftrt_ops.cli._console import Progress, Result


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_precision(parser)
    parser.add_argument(
        "--keep", metavar="DIR", help="keep the models and samples in this new folder"
    )


def run(args: argparse.Namespace, progress: Progress) -> Result:
    progress("Loading TensorFlow")
    tftrt_ops.activate()
    from tftrt_ops.demo import run_demo

    outcome = run_demo(args.precision, args.keep, progress)
    return Result(outcome.to_dict(), str(outcome), 0 if outcome.passed else 1)
