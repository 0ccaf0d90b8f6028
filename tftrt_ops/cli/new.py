"""Write a small working project for an op of your own."""

import argparse
import shlex
from pathlib import Path

from tftrt_ops import scaffold
from tftrt_ops.cli._console import Progress, Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--name", required=True, help="the op's name, in CamelCase")


def run(args: argparse.Namespace, progress: Progress) -> Result:
    progress("Writing the project")
    files = scaffold.write_project(args.folder, args.name)
    # pip would take a bare name for a package to download.
    folder = shlex.quote(str(args.folder) if args.folder.is_absolute() else f"./{args.folder}")
    lines = [f"Wrote {args.folder}:", *(f"  {file}" for file in files), ""]
    lines += ["Build and test it:", f"  pip install {folder}", f"  pytest {folder}"]
    data = {"folder": str(args.folder), "package": scaffold.package_name(args.name), "files": files}
    return Result(data, "\n".join(lines))
