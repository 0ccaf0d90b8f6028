"""Options that several subcommands share."""

import argparse
import importlib
import os
import sys
from typing import Any

import tftrt_ops
from tftrt_ops.cli._console import Progress
from tftrt_ops.errors import InputError


def add_imports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a module that defines ops or registers plugins",
    )


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="samples, from the smallest to the largest: .npz, .npy, JSON requests, warm-up "
        "records, images, or folders of those",
    )
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="the values that the model expects in an image (default: 0 1, or 0 255 for integers)",
    )


def add_precision(parser: argparse.ArgumentParser, default: str = "FP32") -> None:
    parser.add_argument(
        "--precision", type=str.upper, choices=("FP32", "FP16", "INT8"), default=default
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("auto", "direct", "tftrt"), default="auto")


def add_selection(parser: argparse.ArgumentParser) -> None:
    """What is converted. `selection` reads these."""
    parser.add_argument(
        "--no-rewrite", dest="rewrite", action="store_false", help="leave stock ops as they are"
    )
    for flag, metavar, meaning in (
        ("--signatures", "NAME", "convert only these signatures"),
        ("--tags", "TAG", "the tags of the graph to convert"),
        ("--exclude", "PATTERN", "op types, or patterns of node names, to leave in TensorFlow"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=meaning)
    parser.add_argument("--keep-assertions", action="store_true", help="do not drop assertions")
    add_backend(parser)


def selection(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "backend": args.backend,
        "rewrite_stock_ops": args.rewrite,
        "signatures": args.signatures,
        "tags": args.tags,
        "exclude": args.exclude or (),
        "keep_assertions": args.keep_assertions,
    }


def add_checks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="fail on any fallback to TensorFlow")
    parser.add_argument(
        "--tolerance", type=float, help="the largest error, relative to the largest output value"
    )


def start(args: argparse.Namespace, progress: Progress) -> None:
    progress("Loading TensorFlow")
    tftrt_ops.activate()
    for module in args.modules:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"--import {module}: {error}") from None


def read_inputs(args: argparse.Namespace) -> list[Any] | None:
    from tftrt_ops.input_files import read_samples

    return read_samples(*args.inputs, pixel_range=args.pixel_range) if args.inputs else None
