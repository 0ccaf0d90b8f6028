"""The tftrt-ops command.

Each module here is a subcommand, with `configure(parser)` and `run(args, progress) -> Result`. They
import TensorFlow only inside `run`, once its logging is off the screen.
"""

import argparse
import contextlib
import errno
import importlib
import json
import sys
from collections.abc import Sequence

import tftrt_ops
from tftrt_ops.cli import _console, _stopping
from tftrt_ops.cli._console import Result, Screen
from tftrt_ops.errors import (
    ConversionError,
    FallbackError,
    InputError,
    LoadError,
    SetupError,
    gpu_library_fault,
)

_COMMANDS = (
    "convert",
    "inspect",
    "verify",
    "export",
    "benchmark",
    "serve",
    "demo",
    "new",
    "doctor",
    "install-tensorrt",
)
# The others stop their own subprocesses, or never wait for native code.
_LONG_IN_NATIVE_CODE = ("convert", "inspect", "verify", "export", "benchmark", "demo")
_FAILED, _BAD_INPUT = 1, 2
_HOST_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tftrt-ops",
        description="Converts SavedModels to TensorRT engines that keep custom ops inside.",
        epilog="Exit status: 0 on success, 1 on a failed check, 2 on bad input.",
    )
    parser.add_argument("--version", action="version", version=tftrt_ops.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--verbose", action="store_true", help="show TensorFlow's log")
        command.set_defaults(run=module.run, command=name)
    return parser


def _failure(error: Exception, status: int) -> Result:
    report = getattr(error, "report", None)
    data = {**(report.to_dict() if report else {}), "error": str(error)}
    return Result(data, str(report or ""), status, str(error))


def _run(args: argparse.Namespace, screen: Screen) -> Result:
    watched = args.command in _LONG_IN_NATIVE_CODE
    try:
        with _stopping.even_in_native_code(screen.clear) if watched else contextlib.nullcontext():
            result: Result = args.run(args, screen.progress)
            return result
    except (ConversionError, FallbackError, SetupError) as error:
        return _failure(error, _FAILED)
    except (InputError, LoadError) as error:
        return _failure(error, _BAD_INPUT)
    except OSError as error:
        return _failure(error, _FAILED if error.errno in _HOST_FAULTS else _BAD_INPUT)
    except Exception as error:
        if args.verbose:
            raise
        unknown = RuntimeError(f"{type(error).__name__}: {error} (see --verbose)")
        return _failure(gpu_library_fault(error) or unknown, _FAILED)


def _show(result: Result, as_json: bool) -> int:
    if result.error:
        print(f"tftrt-ops: {result.error}", file=sys.stderr)
    try:
        if as_json or result.text:
            print(json.dumps(result.data, indent=2) if as_json else result.text, flush=True)
    except OSError as error:
        print(f"tftrt-ops: Cannot print the result: {error.strerror}.", file=sys.stderr)
        return _FAILED
    return result.status


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` it is the process's command, and has the last word on its streams."""
    args = _parser().parse_args(argv)
    _stopping.unwind_on_signals()
    try:
        with _console.working(args.verbose) as screen:
            result = _run(args, screen)
        return _show(result, args.json)
    finally:
        if argv is None and not args.verbose:
            _console.mute()
