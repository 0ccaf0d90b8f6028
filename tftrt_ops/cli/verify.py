"""Compare a converted model with its original on this host."""

import argparse

import tftrt_ops
from tftrt_ops.cli import _options
from tftrt_ops.cli._console import Progress, Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original", metavar="ORIGINAL")
    parser.add_argument("converted", metavar="CONVERTED")
    _options.add_inputs(parser)
    _options.add_checks(parser)
    _options.add_imports(parser)


def run(args: argparse.Namespace, progress: Progress) -> Result:
    _options.start(args, progress)
    report = tftrt_ops.verify(
        args.original,
        args.converted,
        _options.read_inputs(args),
        strict=args.strict,
        tolerance=args.tolerance,
        progress=progress,
    )
    return Result(report.to_dict(), str(report), 0 if report.passed else 1)
