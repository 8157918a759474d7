"""The `conformance reduce` command that repeats a failed `verify`."""

import dataclasses
import json
import re
import shlex
from pathlib import Path

from emx_cgen.cli.job import Job
from emx_cgen.comparing.compare import Criterion, Tolerance

# These name parts of the model, which a reduction cuts away, or files that the backend does not write.
_LEFT_OUT = ("model_name", "target", "emit_testbench", "emit_data_file", "emit_selftest", "emit_board_runner")


def reduce_command(job: Job, criterion: Criterion | None) -> str:
    """Returns "" for a run that the backend, with its independent calls of the whole model, cannot repeat."""
    options = job.options
    if options.states or options.extern or options.input_values or options.outputs or getattr(job.args, "board", None):
        return ""
    model = str(job.model_path)
    words = [f"./{model}" if model.startswith("-") else model, f"--out={Path(model).stem}-reduced"]
    words += ["--backend=emx_cgen.backend", f"--target={options.target}"]
    words += [f"--test-data-dir={job.test_data}"] if job.test_data else []
    words += [f"--input-dim={pin}" for pin in options.input_dims if re.fullmatch(r"[^=<]+=\d+", pin)]
    words += [f"--rtol={criterion.rtol:g}", f"--atol={criterion.atol:g}"] if isinstance(criterion, Tolerance) else []
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        is_news = value != field.default or field.name == "semantics"  # the backend has another default
        if is_news and isinstance(value, str | int) and field.name not in _LEFT_OUT:
            words.append(f"--backend-option={field.name}={value if isinstance(value, str) else json.dumps(value)}")
    return f"emx-cgen conformance reduce {shlex.join(words)}"
