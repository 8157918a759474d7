"""Run one case through a backend, and say what came of it."""

import copy
import math
import re
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from emx_cgen.comparing.case_folders import DataSet
from emx_cgen.comparing.compare import Comparison, combine, compare, compare_outputs
from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.command import CommandError
from emx_cgen.harness.backends.interface import Abilities, Backend, KeepsArtifacts, Meaning, Prepared
from emx_cgen.harness.backends.reasons import clean_reason
from emx_cgen.harness.catalogue import load_case
from emx_cgen.harness.records.digests import OPTION
from emx_cgen.harness.records.entries import DERIVED, Entry
from emx_cgen.harness.records.names import cells_named_by
from emx_cgen.harness.records.verdicts import USUAL_TOLERANCE, Result
from emx_cgen.harness.running import wrong_values
from emx_cgen.harness.suites import describe
from emx_cgen.harness.suites.cases import Case
from emx_cgen.harness.suites.fingerprint import digest_of, fingerprint
from emx_cgen.harness.suites.stamping import stamped
from emx_cgen.protos import fed_inputs, names_read


@dataclass(frozen=True)
class Attempt:
    result: Result | None  # None when the backend lacks an optional dependency
    detail: str  # for a person: the worst element, a traceback, or what is missing
    crashed: bool = False  # whether a process died, which an earlier case may have caused
    hung: bool = False


@dataclass(frozen=True)
class Keep:
    """Where the backend is to save what it built for a case, and after which results."""

    folder: Path
    statuses: tuple[str, ...]


class OutOfTime(BaseException):
    """Interrupts a backend that runs in this process; its own `except Exception` does not catch it."""


def failure(entry: Entry, status: str, stage: str, reason: str) -> Result:
    return Result(replace(entry, status=status, stage=stage, reason=clean_reason(reason)))


class Executor:
    """Runs cases in this process."""

    def __init__(
        self, backend: Backend, options: Mapping[str, Any], refusals: Sequence[str] = (), max_opset: int | None = None
    ) -> None:
        """An exception whose message matches one of the patterns `refusals` is a clean refusal."""
        self._backend, self._abilities = backend, Abilities.of(backend)
        self._options = options
        self._refusals = refusals
        self._max_opset = max_opset
        self._leftovers: list[Any] = []  # the current case's exception and prepared model
        self._digests: list[str] = []  # the digest of the last case's outputs, for each data set
        self.stage = "compile"

    def run(self, case: Case, keep: Keep | None = None) -> Attempt:
        """Run the case, and free what the backend made for it, so that a crash in doing so is this case's."""
        attempt = self._attempt(case)
        if keep and attempt.result and attempt.result.entry.status in keep.statuses:
            attempt = replace(attempt, detail=attempt.detail + self._save_artifacts(keep.folder))
        self.enter("teardown")
        self.tear_down()
        return attempt

    def compute(self, model: onnx.ModelProto, inputs: Sequence[list[Any]]) -> tuple[list[list[Any]], Attempt | None]:
        """Runs a model that is no case. Returns the outputs of each call, up to one that fails, and that failure."""
        results, failed = [], None
        try:
            self.enter("compile")
            self._leftovers.append(self._prepare(model))
            self.enter("run")
            for feed in inputs:
                results.append(copy.deepcopy(list(self._leftovers[0].run(feed))))  # a backend may reuse its buffers
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failed = self._classify(Entry("pass"), model, error)
        self.enter("teardown")
        self.tear_down()
        return results, failed

    def enter(self, stage: str) -> None:
        self.stage = stage

    def tear_down(self) -> None:
        self._leftovers = []

    def _attempt(self, case: Case) -> Attempt:
        self._digests = []
        try:
            entry, model, data_sets = open_case(case, self._max_opset)
        except HarnessError as error:
            if Meaning.of(error).lacks_dependency:  # the installed onnx is too old for the case
                return Attempt(None, str(error))
            raise
        try:
            comparison = self._compare(case, model, data_sets)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic of Rust is no Exception
            self._leftovers.insert(0, error)
            return self._classify(entry, model, error)
        result = measured(entry, comparison)
        if self._digests:
            inputs = fingerprint(model, [DataSet(data.inputs, None) for data in data_sets], exact=True)
            result = replace(result, digest=f"{inputs} {digest_of(self._digests)}")
        return Attempt(result, comparison.description)

    def _save_artifacts(self, folder: Path) -> str:
        """Have the backend keep what it built, if it knows how. Returns what went wrong."""
        try:
            if keeper := next((leftover for leftover in self._leftovers if isinstance(leftover, KeepsArtifacts)), None):
                folder.mkdir(parents=True, exist_ok=True)
                keeper.save_artifacts(folder)
        except Exception as error:  # the verdict matters more than its evidence
            return f"\nThe backend could not keep its files in {folder}: {error}"
        return ""

    def _compare(self, case: Case, model: onnx.ModelProto, data_sets: list[DataSet]) -> Comparison:
        self.enter("compile")
        prepared = self._prepare(model)
        self._leftovers.append(prepared)
        self.enter("run")
        comparisons = []
        for number, data in enumerate(data_sets):
            outputs = prepared.run(data.inputs)
            suffix = f" of data set {number}" if len(data_sets) > 1 else ""
            comparisons.append(_compare_outputs(case, model, outputs, data.outputs or [], suffix))
            self._digests += [digest_of(outputs)] if self._options.get(OPTION) is True else []
        return combine(comparisons)

    def _prepare(self, model: onnx.ModelProto) -> Prepared:
        # prepare() goes first because its refusal names the cause, where is_compatible() only says no.
        try:
            prepared = self._backend.prepare(copy.deepcopy(model), **self._options)  # a backend may rewrite it
        except Exception as error:
            meaning = Meaning.of(error)
            if meaning.stage or meaning.lacks_dependency or self._is_refusal(error) or self._is_compatible(model):
                raise
        else:
            if self._is_compatible(model):
                return prepared
        raise NotImplementedError("is_compatible() is false")

    def _is_compatible(self, model: onnx.ModelProto) -> bool:
        return not self._abilities.is_compatible or bool(self._abilities.is_compatible(model))

    def _classify(self, entry: Entry, model: onnx.ModelProto, error: BaseException) -> Attempt:
        if (meaning := Meaning.of(error)).lacks_dependency:
            return Attempt(None, str(error))
        stage = meaning.stage or self.stage
        message = error.reason if isinstance(error, CommandError) else _with_causes(error)
        if self._is_refusal(error):
            return Attempt(failure(entry, "unsupported", stage, message or type(error).__name__), str(error))
        if not isinstance(error, OutOfTime | CommandError):
            message = f"{type(error).__name__}: {clean_reason(message)}"
        detail, crashed = "".join(traceback.format_exception(error)), isinstance(error, CommandError) and error.crashed
        return Attempt(failure(entry, "error", stage, message), detail, crashed)

    def _is_refusal(self, error: BaseException) -> bool:
        if Meaning.of(error).is_refusal:
            return True
        died = not isinstance(error, Exception) or (isinstance(error, CommandError) and error.crashed)
        return not died and any(re.search(pattern, str(error)) for pattern in self._refusals)


def _compare_outputs(case: Case, model: onnx.ModelProto, got: object, want: list[Any], suffix: str) -> Comparison:
    """Each output is held to the tolerance of its own node, which may be tighter than the case's."""
    if not isinstance(got, list | tuple) or len(got) != len(want):
        return compare_outputs(got, want, case.tolerance, [])
    own = {position: part.tolerance for part in case.parts for position in part.outputs}
    tolerances = [own[position] for position in sorted(own)] or [case.tolerance] * len(want)
    comparisons = []
    for value, wanted, tolerance, output in zip(got, want, tolerances, model.graph.output, strict=True):
        found = compare(value, wanted, tolerance, f"output {output.name!r}{suffix}")
        comparisons.append(
            found if found.passed else replace(found, cause=wrong_values.reason(model, output.name, found))
        )
    return combine(comparisons)


def _with_causes(error: BaseException) -> str:
    """The message, and that of each exception that it was raised from and does not already repeat."""
    message, seen = str(error), [error]
    while (cause := seen[-1].__cause__) and cause not in seen:
        seen.append(cause)
        message += "" if str(cause) in message else f"\n(from {type(cause).__name__}: {cause})"
    return message


def open_case(case: Case, max_opset: int | None) -> tuple[Entry, onnx.ModelProto, list[DataSet]]:
    """The case as a backend gets it, and an entry that holds its facts but no measurement yet."""
    model, data_sets = load_case(case)
    if case.parts and len(_outputs_of(case)) < len(model.graph.output):
        model, data_sets = _cut_down(model, data_sets, _outputs_of(case))
    entry = described(case, model, data_sets)
    if max_opset and (older := stamped(model, max_opset)):
        return replace(entry, stamped=max_opset, cells=describe.cell_names_of(older)), older, data_sets
    return entry, model, data_sets


def _outputs_of(case: Case) -> list[int]:
    return sorted(position for part in case.parts for position in part.outputs)


def _cut_down(
    model: onnx.ModelProto, data_sets: list[DataSet], outputs: list[int]
) -> tuple[onnx.ModelProto, list[DataSet]]:
    """Keeps those of a model's independent nodes that give the outputs at these positions."""
    names = {model.graph.output[position].name for position in outputs}
    names |= {name for node in model.graph.node if names.intersection(node.output) for name in names_read(node)}
    inputs = [position for position, value in enumerate(fed_inputs(model)) if value.name in names]
    model = copy.deepcopy(model)
    graph = model.graph
    for node in [node for node in graph.node if names.isdisjoint(node.output)]:
        graph.node.remove(node)
    values: Any
    for values in (graph.input, graph.output, graph.initializer):
        for position in reversed(range(len(values))):
            if values[position].name not in names:
                del values[position]
    return model, [
        DataSet([data.inputs[n] for n in inputs], [(data.outputs or [])[n] for n in outputs]) for data in data_sets
    ]


def described(case: Case, model: onnx.ModelProto, data_sets: list[DataSet]) -> Entry:
    tolerance = (case.tolerance.rtol, case.tolerance.atol)
    return Entry(
        "pass",
        opset=describe.opset_of(model),
        ops=describe.operators_of(model),
        types=describe.element_types_of(model),
        cells=cells_named_by(case.name) if case.fingerprint else describe.cell_names_of(model),
        tolerance=() if tolerance == USUAL_TOLERANCE else tolerance,
        fingerprint=case.fingerprint or fingerprint(model, data_sets, exact=case.folder is not None),
        witnesses=case.witnesses,
        group=case.group,
    )


def _rounded(value: float, digits: int) -> float | None:
    rounded = float(f"{value:.{digits}g}")
    return rounded if math.isfinite(rounded) else None


def measured(entry: Entry, comparison: Comparison) -> Result:
    """The result of a case that ran to the end, which `entry` describes."""
    entry = replace(entry, max_ulp=comparison.max_ulp, max_abs_error=_rounded(comparison.max_abs_error, 2))
    if not comparison.passed:
        entry = replace(entry, status="fail", stage="compare", reason=clean_reason(comparison.cause))
    elif comparison.max_ulp:
        entry = replace(entry, sum_abs_error=_rounded(comparison.sum_abs_error, 7))
    if entry.suite == DERIVED:  # its tolerances are tight, and figures would make each of its many entries differ
        entry = replace(entry, max_ulp=None, max_abs_error=None, sum_abs_error=None)
    return Result(entry, _rounded(comparison.noise, 3) or 0.0, comparison.max_ulp_above_noise)
