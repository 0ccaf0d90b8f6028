"""Show a model's engines and plugins, or what converting it would do."""

import argparse

import tftrt_ops
from tftrt_ops.cli import _options
from tftrt_ops.cli._console import Progress, Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--layers", action="store_true", help="list each built engine's layers")
    parser.add_argument(
        "--graph", metavar="FILE.svg", help="draw the engines, and what lies between them and why"
    )
    _options.add_precision(parser)
    _options.add_selection(parser)
    _options.add_imports(parser)


def run(args: argparse.Namespace, progress: Progress) -> Result:
    _options.start(args, progress)
    report = tftrt_ops.inspect(
        args.model, args.precision, graph=args.graph, progress=progress, **_options.selection(args)
    )
    lines = [str(report)]
    for engine in report.engines if args.layers else ():
        lines += ["", f"Layers of {engine.name}", *(f"  {layer}" for layer in engine.layers)]
    lines += ["", f"Wrote {args.graph}"] if args.graph else []
    return Result(report.to_dict(), "\n".join(lines))
