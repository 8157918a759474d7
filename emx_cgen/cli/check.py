"""`emx-cgen check`: everything that keeps a model from compiling, at once."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from emx_cgen.cli import flags
from emx_cgen.cli.console import Console
from emx_cgen.errors import CompileError, OptionError

_EXAMPLES = """\
  emx-cgen check model.onnx
  emx-cgen check model.onnx --target cortex-m0 --profile TOSA-1.0+INT --max-ram 32K
  emx-cgen check model.onnx --json"""


def register(subparsers: Any) -> None:
    flags.add_model_command(subparsers, "check", "list every node that cannot be compiled, and why", _EXAMPLES, _run)


def _run(args: argparse.Namespace) -> int:
    from emx_cgen.compiler import compile_model
    from emx_cgen.frontend.loading import load_model
    from emx_cgen.frontend.survey import Survey, survey

    console, options = Console.of(args), flags.options_of(args)
    with console.progress("Checking"):
        model = load_model(flags.resolve(args, args.model))
        try:
            found = Survey(warnings=list(compile_model(model, options).report.warnings))
        except OptionError:
            raise
        except CompileError as error:
            found = survey(model, options, error)
    for warning in found.warnings:
        console.warn(warning)
    for obstacle in found.obstacles:
        console.say(f"{obstacle.subject}\n  cause:   {obstacle.cause}\n  way out: {obstacle.way_out}")
    if found.unchecked:
        console.note(f"{found.unchecked} later node(s) were checked only in part, since their operands are unknown")
    console.result({"status": "refused" if found.obstacles else "ok", **dataclasses.asdict(found)})
    if found.obstacles:
        dataclasses.replace(console, json=False).fail(f"{len(found.obstacles)} obstacle(s) in {args.model}")
        return 1
    console.say(f"{args.model} compiles for the target {options.target}", "OK")
    return 0
