"""Convert a SavedModel, build its engines and check them against the original."""

import argparse

import tftrt_ops
from tftrt_ops.cli import _options, _shapes
from tftrt_ops.cli._console import Progress, Result
from tftrt_ops.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("output", metavar="OUT")
    _options.add_inputs(parser)
    _shapes.add_ranges(parser)
    _options.add_precision(parser)
    _options.add_checks(parser)
    _options.add_selection(parser)
    _options.add_imports(parser)
    parser.add_argument(
        "--require-full", action="store_true", help="fail if any work stays outside one engine"
    )
    parser.add_argument("--level", type=int, choices=range(6), help="TensorRT's optimization level")
    parser.add_argument(
        "--specialize",
        type=_shapes.exact,
        action="append",
        metavar="NAME=1x128[,...]",
        help="give these exact shapes an engine of their own; repeat it for more",
    )
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    parser.add_argument(
        "--portable", action="store_true", help="save no engines; loading builds them for its GPU"
    )
    parser.add_argument(
        "--no-fast-calls",
        dest="fast_calls",
        action="store_false",
        help="never replay engines as CUDA graphs, which takes GPU memory",
    )


def run(args: argparse.Namespace, progress: Progress) -> Result:
    _options.start(args, progress)
    from tftrt_ops.input_files import Image

    inputs = _options.read_inputs(args)
    range_is_assumed = not args.pixel_range and any(isinstance(x, Image) for x in inputs or ())
    if range_is_assumed and args.precision == "INT8":
        raise InputError(
            "INT8 calibrates on the images' values, so say which the model expects, as in "
            "--pixel-range 0 255."
        )
    report = tftrt_ops.convert(
        args.model,
        args.output,
        inputs,
        args.precision,
        strict=args.strict,
        require_full=args.require_full,
        overwrite=args.force,
        tolerance=args.tolerance,
        optimization_level=args.level,
        shapes=_shapes.ranges(args),
        specialize=args.specialize,
        save_engines=not args.portable,
        fast_calls=args.fast_calls,
        progress=progress,
        **_options.selection(args),
    )
    if range_is_assumed:
        report.notes.append("A float input got pixels from 0 to 1. --pixel-range changes that.")
    return Result(report.to_dict(), f"{report}\n\nWrote {args.output}")
