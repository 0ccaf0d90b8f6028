"""Shapes on the command line: ids=1x128, and the range ids=1x8:32x128."""

import argparse
import re

from tftrt_ops.errors import InputError

Shape = tuple[int, ...]

_SHAPE = r"(\d+(?:x\d+)*)"


def _parsed(text: str, pattern: str, example: str) -> list[tuple[str, list[Shape]]]:
    found = [re.fullmatch(f"(.+)={pattern}", part.strip()) for part in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f"give shapes such as {example}, got {text!r}")
    return [
        (each[1], [tuple(map(int, shape.split("x"))) for shape in each.groups()[1:] if shape])
        for each in found
        if each
    ]


def exact(text: str) -> dict[str, Shape]:
    return {name: shape for name, [shape] in _parsed(text, _SHAPE, "ids=1x128,mask=1x128")}


def add_ranges(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=lambda text: _parsed(text, f"{_SHAPE}(?::{_SHAPE})?", "ids=1x8:32x128"),
        action="extend",
        default=[],
        metavar="NAME=1x8:32x128",
        help="cover an input's shapes from the smallest to the largest; repeat it for more inputs",
    )


def ranges(args: argparse.Namespace) -> dict[str, list[Shape]]:
    found: dict[str, list[Shape]] = {}
    for name, ends in args.shape:
        if name in found:
            raise InputError(f"--shape names {name} twice. Give one range, as {name}=MIN:MAX.")
        found[name] = [ends[0], ends[-1]]
    return found
