"""The flags of every command that takes a model. Each field of `Options` is the flag of the same name."""

from __future__ import annotations

import argparse
import dataclasses
import gc
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emx_cgen.cli.console import Console
from emx_cgen.options import CHOICES, Options
from emx_cgen.targets import TARGET_NAMES

if TYPE_CHECKING:
    from emx_cgen.compiler import Compilation
    from emx_cgen.frontend.loading import Model

_GC_ALLOCATIONS = 100_000  # a large graph is many small objects, and collecting every 700 takes a fifth of the time
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,30}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def byte_count(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,30}) ?(?:([kmg])i?)?b?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 256K or 2M")
    return int(match[1]) * _UNITS[match[2] or ""]


def number(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return float(text)


def add_model_command(
    subparsers: Any, name: str, job: str, examples: str, run: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    """A command with MODEL, the flags of the console, and those that steer the compiler."""
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name,
        help=job,
        usage="%(prog)s MODEL [flags]",
        description=f"{job[0].upper()}{job[1:]}.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="an ONNX file")
    add("-B", "--model-base-dir", metavar="DIR", type=Path, help="the folder that MODEL and test data are relative to")
    add("--json", action="store_true", help="print the result as JSON")
    add("--color", choices=("auto", "always", "never"), default="auto", help="auto: on a terminal, unless NO_COLOR")
    add("-v", "--verbose", action="store_true", help="also print how long each step takes")
    _add_shape_flags(parser.add_argument_group("shapes").add_argument)
    _add_code_flags(parser.add_argument_group("generated code").add_argument)
    _add_memory_flags(parser.add_argument_group("memory (BYTES may end in K, M or G)").add_argument)
    return parser


def _add_shape_flags(add: Callable[..., Any]) -> None:
    add(
        "--input-dim",
        dest="input_dims",
        metavar="SETTING",
        action="append",
        help="pin (NAME=N, INPUT:AXIS=N) or bound ('NAME<=N') a dynamic dimension; repeatable",
    )
    add("--max-extent", metavar="N", type=whole_number, help="bound the extents that only the data decides")
    add("--string-capacity", metavar="BYTES", type=byte_count, help="room for each string, with its NUL (default: 64)")


def _add_code_flags(add: Callable[..., Any]) -> None:
    def choice(name: str, about: str) -> None:
        add(f"--{name.replace('_', '-')}", choices=CHOICES[name], help=f"{about} (default: {getattr(Options, name)})")

    add("--model-name", metavar="NAME", help="the prefix of every symbol (default: the file's stem)")
    add("--target", metavar="T", help=f"{', '.join(TARGET_NAMES)} (default: generic, which is ISO C99)")
    add("--profile", metavar="SPEC", help="keep to a TOSA profile, such as TOSA-1.0+INT")
    choice("semantics", "whom to follow where the two disagree")
    choice("fp32_accumulation_strategy", "the accumulator of float32 sums")
    choice("fp16_accumulation_strategy", "the accumulator of float16 sums")
    switch = argparse.BooleanOptionalAction
    add("--optimize", action=switch, help="fuse nodes, choose layouts and work in place (default: on)")
    add("--restrict-arrays", action=switch, help="mark array parameters `restrict` (default: on)")
    add("--truncate-weights-after", metavar="N", type=whole_number, help="shorten weights, for reading; will not build")


def _add_memory_flags(add: Callable[..., Any]) -> None:
    def size(*names: str, about: str) -> None:
        add(*names, metavar="BYTES", type=byte_count, help=about)

    size(
        "--large-weight-threshold",
        about="weights past this total go to NAME.bin; 0 embeds all (default: 102400, and 0 on bare metal)",
    )
    size(
        "--large-temp-threshold",
        "--large-temp-threshold-bytes",
        about="larger temporaries are never on the stack (default: 1024)",
    )
    size("--max-ram", about="refuse a model that needs more RAM")
    size("--max-flash", about="refuse a model that needs more flash")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """For the commands that build the C and feed it inputs."""
    add = parser.add_argument_group("building and running").add_argument
    add("--cc", metavar="CMD", help="the C compiler command (default: $CC, then cc, gcc, clang)")
    add("--test-data-dir", metavar="DIR", type=Path, help="holds input_i.pb, and perhaps output_i.pb as the reference")
    add("--seed", metavar="N", type=whole_number, default=0, help="of the random inputs (default: 0)")


def resolve(args: argparse.Namespace, path: Path) -> Path:
    """A model's or test data's path, under --model-base-dir."""
    return Path(args.model_base_dir or "", path)


def options_of(args: argparse.Namespace, **defaults: Any) -> Options:
    """`defaults` stand in for the flags that were not given."""
    given = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(Options)}
    keywords = {"model_name": args.model.stem, **defaults, **{k: v for k, v in given.items() if v is not None}}
    return Options.from_keywords(**keywords)


def load_and_compile(args: argparse.Namespace, options: Options) -> tuple[Model, Compilation]:
    """Shows the progress, and prints the warnings."""
    console = Console.of(args)
    with console.progress("Compiling") as begin:
        begin("loading the model")
        from emx_cgen.compiler import compile_model
        from emx_cgen.frontend.loading import load_model

        gc.set_threshold(_GC_ALLOCATIONS)
        model = load_model(resolve(args, args.model))
        compilation = compile_model(model, options, begin)
    for warning in compilation.report.warnings:
        console.warn(warning)
    return model, compilation
