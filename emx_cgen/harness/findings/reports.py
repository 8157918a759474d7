"""A finding as a case folder, with a script that reproduces it and a report to paste into an issue."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.comparing.case_folders import DataSet, case_files, tolerance_members
from emx_cgen.comparing.compare import Tolerance, compare
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness.backends.loading import WEB
from emx_cgen.harness.backends.onnxruntime_web_adapter import SERVER
from emx_cgen.harness.derived.witnesses import RUNTIME
from emx_cgen.harness.findings.judging import HANG, WRONG, Finding
from emx_cgen.harness.publishing.faults import FACTS
from emx_cgen.harness.publishing.markdown import literal
from emx_cgen.harness.records.expectations import PROGRAM_PREFIXES, SERVER_PREFIX
from emx_cgen.harness.running.isolation import Setup
from emx_cgen.harness.suites.describe import operators_of
from emx_cgen.protos import all_graphs

_MOST_SHOWN = 64  # elements of a tensor
_MOST_LINES = 80  # of the model's text


def check_folder(folder: Path) -> None:
    """Only an earlier finding is ever replaced."""
    if folder.exists() and not (folder.is_dir() and ((folder / FACTS).exists() or not any(folder.iterdir()))):
        raise HarnessError(f"{folder} is in use, and holds no earlier finding", "name a new folder with --out")


def write_finding(finding: Finding, setup: Setup, version: str, folder: Path, origin: str) -> dict[str, Any]:
    """Returns the facts, which are also in the folder."""
    check_folder(folder)
    example, tolerance = finding.example, _tolerance(finding)
    facts = {
        "backend": setup.backend,
        "version": version,
        "options": setup.options,
        "kind": finding.failure.kind,
        "failure": finding.failure.description,
        "operators": list(operators_of(example.model)),
        "witnesses": list(finding.witnesses),
        "origin": origin,
    }
    wanted: list[Any] = finding.want or [None] * len(example.feeds)
    files: dict[str, str | bytes] = {
        **case_files(example.model, [DataSet(*pair) for pair in zip(example.inputs, wanted)]),
        "data.json": json.dumps(tolerance_members(tolerance)) + "\n",
        FACTS: json.dumps(facts, indent=2) + "\n",
        "reproduce.py": _script(setup, tolerance, finding.failure.kind == HANG),
        "report.md": _report(finding, facts, tolerance),
        **({SERVER.name: SERVER.read_bytes()} if setup.backend == WEB else {}),
    }
    stale = list(folder.glob("test_data_set_*/*.pb"))
    write_files({**dict.fromkeys(stale), **{folder / name: content for name, content in files.items()}})
    for emptied in {path.parent for path in stale if not any(path.parent.iterdir())}:
        emptied.rmdir()
    return facts


def _tolerance(finding: Finding) -> Tolerance:
    """A case has one tolerance for all outputs: the widest of theirs, unless that would hide the failure."""
    failure, margin = finding.failure, finding.margin
    tolerances = [margin.tolerance_for(value) for outputs in finding.want for value in outputs]
    widest = max(tolerances, key=lambda tolerance: tolerance.atol, default=margin.tolerance)
    if failure.kind in WRONG and compare(failure.got, want := _wanted(finding), widest).passed:
        widest = margin.tolerance_for(want)
    return replace(widest, atol=float(widest.atol))


def _wanted(finding: Finding) -> Any:
    return finding.want[finding.failure.feed][finding.failure.output]


def _script(setup: Setup, tolerance: Tolerance, hangs: bool) -> str:
    backend, command = setup.backend, []
    if backend.startswith(PROGRAM_PREFIXES):
        command = shlex.split(backend.partition(":")[2])
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters["literal"] = repr
    text = templates.get_template("reproduce.py.j2").render(
        backend=backend,
        command=command,
        is_server=backend.startswith(SERVER_PREFIX) or backend == WEB,
        options=setup.options,
        tolerance=tolerance,
        seconds=setup.seconds if hangs else None,
    )
    return text + "\n"


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        text = np.array2string(np.asarray(value), threshold=_MOST_SHOWN, separator=", ", max_line_width=110)
        return f"{value.dtype.name}{list(value.shape)} =\n{text}"
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, list) else repr(value)


def model_text(model: onnx.ModelProto) -> str:
    """In ONNX's text syntax. A large weight is shown without its values."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in (tensor for graph in all_graphs(copy.graph) for tensor in graph.initializer):
        array = numpy_helper.to_array(tensor)
        if array.size > _MOST_SHOWN:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
        elif array.dtype.kind in "biuf" and array.dtype != np.float16:  # the printer leaves some raw data out
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel().tolist()))
    lines = onnx.printer.to_text(copy).splitlines()
    return "\n".join(lines[:_MOST_LINES] + ["…"] * (len(lines) > _MOST_LINES))


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def _report(finding: Finding, facts: dict[str, Any], tolerance: Tolerance) -> str:
    failure, feeds = finding.failure, finding.example.feeds
    who = literal(f"{facts['backend']} {facts['version']}")
    options = f" with {literal(json.dumps(facts['options']))}" if facts["options"] else ""
    values = [f"input {name}: {_shown(value)}" for name, value in feeds[failure.feed].items()]
    values += [f"got: {_shown(failure.got)}"] if failure.kind in WRONG else []
    values += [f"expected: {_shown(_wanted(finding))}"] if finding.want else []
    names = [f"{name} without its optimisations" if name == RUNTIME else name for name in finding.witnesses]
    source = f"The expected values are those of {' and of '.join(names) or 'the case'}"
    source += ", which no second witness confirms" * (len(names) == 1)
    source += f"; rtol is {tolerance.rtol:.3g} and atol {tolerance.atol:.3g}."
    parts = [
        f"# {failure.kind.capitalize()}: {literal(', '.join(facts['operators'][:8]))} on {who}",
        f"{who}{options} fails on this model"
        + f", in call {failure.feed + 1} of {len(feeds)}" * (len(feeds) > 1)
        + ":",
        _fenced(failure.description),
        _fenced(model_text(finding.example.model)),
        _fenced("\n\n".join(values)),
        source if finding.want else "No witness can run the model, so it may be invalid.",
        "`python reproduce.py` in the attached folder shows it, and needs only onnx and the backend. "
        f"It was reduced from {literal(facts['origin'])}, with onnx {onnx.__version__}.",
    ]
    return "\n\n".join(parts) + "\n"
