"""The `emx-cgen` command. Every module here with a `register(subparsers)` is a subcommand.

Importing onnx takes a second, which `--help` must not pay: these modules import the compiler inside their functions.
"""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence

from emx_cgen.cli.console import Console
from emx_cgen.errors import BuildError, CompileError, OptionError, RunError
from emx_cgen.version import VERSION

_FIRST = ("compile", "verify", "check")
_EXAMPLES = """\
examples:
  emx-cgen compile model.onnx out/model.c    write out/model.c and out/model.h
  emx-cgen verify model.onnx                 build the C, and compare it with onnxruntime
  emx-cgen check model.onnx                  list whatever stands in the way
  emx-cgen compile --help                    the flags of one command

exit status: 0 success, 1 a refused model or a failed check, 2 wrong usage"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="emx-cgen",
        description="Compile ONNX models to portable C99 that needs no heap, operating system or runtime.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"emx-cgen {VERSION}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in dict.fromkeys([*_FIRST, *(module.name for module in pkgutil.iter_modules(__path__))]):
        if register := getattr(importlib.import_module(f"{__name__}.{name}"), "register", None):
            register(subparsers)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    # argparse gives up on an optional positional once it has passed a flag, as in `compile MODEL --json OUT.c`.
    if rest and args.command == "compile" and args.output is None and not rest[0].startswith("-"):
        args.output = rest.pop(0)
    if rest:
        parser.exit(2, f"error: unrecognized arguments: {' '.join(rest)}; see emx-cgen {args.command} --help\n")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parse(argv)
    except SystemExit as request:
        return int(request.code or 0)
    console = Console.of(args)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `emx-cgen report model.onnx | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        console.fail(_explain(error, console.verbose))
        return 2 if isinstance(error, OptionError) else 1
    return status


def _explain(error: Exception, verbose: bool) -> str:
    from emx_cgen.harness.files import HarnessError

    if isinstance(error, CompileError | BuildError | RunError | HarnessError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "out of memory; pin or bound the dimensions with --input-dim, or use a larger machine"
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames[-8 if verbose else -1 :]]
    facts = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())[:1], f"at {' > '.join(places)}"]
    return (
        f"internal error ({'; '.join(facts)}). This is a fault in emx-cgen "
        f"{VERSION}: please report it with the model. --no-optimize may get past it."
    )
