"""The `emx-cgen` command. Each subcommand is the module of its name, which is imported only when it runs."""

import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from emx_cgen.cli.arguments import parse
from emx_cgen.errors import ExplainedError, OptionError
from emx_cgen.version import VERSION


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = parse(argv)
    except SystemExit as request:
        return int(request.code or 0)
    from emx_cgen.cli.console import Console  # only now, so that --help answers at once
    from emx_cgen.cli.idle_flags import idle_flags

    console = Console.of(args)
    try:
        for warning in idle_flags(args):
            console.warn(warning)
        status: int = importlib.import_module(f"{__name__}.{args.command}").run(args)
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
    if isinstance(error, ExplainedError):
        return error.with_way_out()
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return f"{cause}; check the path, its permissions and the free space"
    if isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime":  # emx-cgen-harness comes without it
        return "this command needs onnxruntime; install your own build of it, or PyPI's: pip install onnxruntime"
    if isinstance(error, MemoryError):
        return "out of memory; pin or bound the dimensions with --input-dim, or use a larger machine"
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames[-8 if verbose else -1 :]]
    facts = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())[:1], f"at {' > '.join(places)}"]
    return (
        f"internal error ({'; '.join(facts)}). This is a fault in emx-cgen "
        f"{VERSION}: please report it with the model. --no-optimize may get past it."
    )
