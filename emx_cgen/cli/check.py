"""`emx-cgen check`: everything that keeps a model from compiling, at once."""

import argparse
import dataclasses

from emx_cgen.cli.grouping import grouped_obstacles
from emx_cgen.cli.job import Job
from emx_cgen.compiler import compile_model
from emx_cgen.errors import CompileError, OptionError, grouped_warnings
from emx_cgen.frontend.survey import Survey, survey


def run(args: argparse.Namespace) -> int:
    job = Job(args)
    console, options = job.console, job.options
    with console.progress("Checking"):
        model = job.model
        try:
            found = Survey(warnings=list(compile_model(model, options, show=console.show).report.warnings))
        except OptionError:
            raise
        except CompileError as error:
            found = survey(model, options, error)
    for warning in grouped_warnings(found.warnings):
        console.warn(warning)
    for text in grouped_obstacles(found.obstacles):
        console.say(text)
    if found.unchecked:
        console.note(f"{found.unchecked} later node(s) were checked only in part, since their operands are unknown")
    console.result({"status": "refused" if found.obstacles else "ok", **dataclasses.asdict(found)})
    if found.obstacles:
        console.error(f"{len(found.obstacles)} obstacle(s) in {args.model}")
        return 1
    console.say(f"{args.model} compiles for the target {options.target}", "OK")
    return 0
