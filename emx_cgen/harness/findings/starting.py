"""The failure that a reduction starts from: that of a suite's case, of a case folder, or of a bare model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emx_cgen.comparing.case_folders import DataSet, load_data_set, load_tolerance
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.comparing.ulp import is_float
from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived.suite import case_named
from emx_cgen.harness.findings.examples import USUAL_MARGIN, Example, Margin, Results
from emx_cgen.harness.findings.judging import REFUSAL, Finding, Witnesses, differences, failures_of
from emx_cgen.harness.findings.reducing import confirmed
from emx_cgen.harness.running.execute import open_case
from emx_cgen.harness.running.isolation import ChildExecutor
from emx_cgen.harness.suites.official import official_cases
from emx_cgen.protos import dim_key, fed_inputs, is_dynamic, listed

_OPEN_EXTENTS = (2, 1, 32, 224)  # tried in turn for the dynamic axes, until a witness can run the model


@dataclass(frozen=True)
class Start:
    example: Example
    want: Results  # empty unless it comes with expected values
    tolerance: Tolerance | None = None


def _start(model: onnx.ModelProto, data_sets: list[DataSet], tolerance: Tolerance | None) -> Start:
    names = [info.name for info in fed_inputs(model)]
    want = [data.outputs for data in data_sets if data.outputs is not None]
    example = Example(model, [dict(zip(names, data.inputs)) for data in data_sets])
    return Start(example, want, tolerance) if len(want) == len(data_sets) else Start(example, [])


def starts(
    what: str, witnesses: Witnesses, max_opset: int | None, data: Path | None, extents: Mapping[str, int]
) -> list[Start]:
    """A derived case gives each of its nodes, and then all of them together."""
    path = Path(what)
    if path.exists():
        model = load_model(path / "model.onnx" if path.is_dir() else path)
        folders = [data] if data else sorted(path.glob("test_data_set*")) if path.is_dir() else []
        folders = [inner for folder in folders for inner in sorted(folder.glob("test_data_set*")) or [folder]]
        data_sets = [load_data_set(folder, model) for folder in folders] or [_drawn(model, witnesses, extents)]
        return [_start(model, data_sets, load_tolerance(folders[0].parent) if folders else None)]
    if data or extents:
        raise HarnessError(f"{what} is no file, and a case has inputs of its own", "check the path")
    if not (case := case_named(what) or next((case for case in official_cases() if case.name == what), None)):
        raise HarnessError(f"{what!r} is neither a case's name, a case folder nor a model", "`triage` names cases")
    return [_start(*open_case(one, max_opset)[1:], one.tolerance) for one in (*case.parts, case)]


def load_model(path: Path, with_weights: bool = True) -> onnx.ModelProto:
    try:
        model = onnx.load(path, load_external_data=with_weights)
    except Exception as error:  # protobuf, the text parser and the file system each have their own
        raise HarnessError(f"cannot load {path}: {error}", "name an ONNX model") from None
    if not model.graph.output:
        raise HarnessError(f"{path} holds no graph with outputs", "name an ONNX model")
    return model


def _drawn(model: onnx.ModelProto, witnesses: Witnesses, stated: Mapping[str, int]) -> DataSet:
    """Floats are normal and integers 0 or 1, which suits most indices and masks."""
    declared, numbers = fed_inputs(model), np.random.default_rng(0)
    if odd := [info.name for info in declared if not info.type.tensor_type.HasField("shape")]:
        raise HarnessError(f"cannot draw a value for {listed(odd)}", "give the inputs with --test-data-dir")
    dims = {info.name: list(enumerate(info.type.tensor_type.shape.dim)) for info in declared}
    keys = {dim_key(name, axis, dim) for name in dims for axis, dim in dims[name] if is_dynamic(dim)}
    if unknown := stated.keys() - keys:
        raise HarnessError(
            f"--input-dim: no dynamic axis is called {listed(unknown)}", f"it has {listed(sorted(keys))}"
        )

    def draw(info: onnx.ValueInfoProto, usual: int) -> Any:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        shape = [
            stated.get(dim_key(info.name, n, d), usual) if is_dynamic(d) else d.dim_value for n, d in dims[info.name]
        ]
        values = np.asarray(numbers.standard_normal(shape) if is_float(dtype) else numbers.integers(0, 2, shape))
        return (values.astype(str) if dtype.kind == "O" else values).astype(dtype)

    for usual in _OPEN_EXTENTS if keys - stated.keys() else ():
        feed = {info.name: draw(info, usual) for info in declared}
        if witnesses.ask(witnesses.names[0], Example(model, [feed])):
            return DataSet(list(feed.values()), None)
    return DataSet([draw(info, 1) for info in declared], None)


def first_finding(
    candidates: list[Start], backend: ChildExecutor, witnesses: Witnesses, stated: Tolerance | None = None
) -> Finding | None:
    """A refusal is taken only if nothing worse happens."""
    refused = None
    for finding in (found for start in candidates for found in _findings(start, backend, witnesses, stated)):
        if finding.failure.kind != REFUSAL:
            return confirmed(finding, witnesses)
        refused = refused or finding
    return refused and confirmed(refused, witnesses)


def _findings(
    start: Start, backend: ChildExecutor, witnesses: Witnesses, stated: Tolerance | None
) -> Iterator[Finding]:
    """A gross failure is held to the wide margin, so that it cannot turn into rounding noise as the values change."""
    own = [Margin(tolerance, steps=int(tolerance.atol)) for tolerance in (stated, start.tolerance) if tolerance][:1]
    example, is_judged = start.example, bool(start.want)
    answers: dict[str, Results | None] = {}

    def truth(margin: Margin) -> tuple[Results, tuple[str, ...]]:
        """The first witness that gives the expected values, or any at all if there are none."""
        for name in witnesses.names:
            said = answers[name] = answers[name] if name in answers else witnesses.ask(name, example)
            if said and not any(differences(example, said, start.want, one) for one in [margin, *own]):
                return start.want or said, (name,)
        return start.want, ()

    for margin in own if stated else [USUAL_MARGIN, *own]:
        want, names = truth(margin)
        is_judged |= bool(want)
        failures = failures_of(backend, example, want, margin)
        if own and margin is USUAL_MARGIN and not failures_of(backend, example, want, own[0]):
            return  # it passes by its own tolerance
        if failures:
            yield Finding(example, want, margin, failures[0], names)
            return
    if not is_judged:
        raise HarnessError(
            "the backend runs the model, but no witness does, so a wrong value cannot be told",
            "give inputs that suit it, or expected outputs, with --test-data-dir",
        )
