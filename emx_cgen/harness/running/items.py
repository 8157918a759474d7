"""One pytest test for each case: run it, hold it to its entry, and explain a failure."""

import functools
import json
import shlex
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import pytest

from emx_cgen.comparing.case_folders import case_files, tolerance_members
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.records.entries import STATUSES, Entry, paired
from emx_cgen.harness.records.store import safe_name
from emx_cgen.harness.records.verdicts import Result
from emx_cgen.harness.running.controller import REPORT_KEY
from emx_cgen.harness.running.execute import Attempt, Keep, open_case
from emx_cgen.harness.running.isolation import ChildExecutor, Setup, TimedExecutor, make_executor
from emx_cgen.harness.running.nodes import attempt_by_node
from emx_cgen.harness.running.plan import RunPlan, command_folder, option_path
from emx_cgen.harness.suites.cases import Case
from emx_cgen.logs import inert, one_line

_WRONG = ("fail", "error")
_MOST_CONFIRMED = 20  # once so many surprises in a row have repeated, the backend has changed, and is not flaky


class Collector:
    """The part of a pytest run that executes cases: in each xdist worker, or beside the controller."""

    def __init__(self, config: pytest.Config, conftest: Path, plan: RunPlan, cases: list[Case]) -> None:
        self._config = config
        self._conftest = conftest
        self._plan = plan
        self._executor: TimedExecutor | ChildExecutor | None = None
        self._confirmed = 0
        self.cases = cases

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.name != self._conftest.name or file_path.resolve() != self._conftest.resolve():
            return None
        return CaseCollector.from_parent(parent, path=file_path, judge=self)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        selected = self._plan.selected
        unwanted = [item for item in items if isinstance(item, CaseItem) and item.case.name not in selected]
        if unwanted:
            self._config.hook.pytest_deselected(items=unwanted)
            dropped = set(map(id, unwanted))
            items[:] = [item for item in items if id(item) not in dropped]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem):
            report.sections = [(title, inert(text)) for title, text in report.sections]
        if isinstance(item, CaseItem) and report.when != "teardown":
            attempt = item.attempt if report.when == "call" else None
            # A result, why the backend could not give one, or nothing if the case has not run.
            news = attempt and (attempt.result.to_json() if attempt.result else attempt.detail)
            setattr(report, REPORT_KEY, json.dumps([item.case.name, news]))
        return report

    def pytest_unconfigure(self) -> None:
        if self._executor is not None:
            self._executor.close()

    def attempt(self, case: Case) -> Attempt:
        if self._plan.must_not_run(case.name):
            pytest.skip(inert(self._plan.expected[case.name].explanation))
        if onnx.__version__ != self._plan.onnx:
            raise HarnessError(
                f"this worker has onnx {onnx.__version__}", f"run there: pip install onnx=={self._plan.onnx}"
            )
        self._executor = self._executor or make_executor(self._setup)
        option, expected = self._config.option, self._plan.expected.get(case.name)
        may_be_news = not option.update_expectations and (expected is None or expected.status == "pass")
        first = self._run(self._executor, case, _WRONG if may_be_news else ())
        if first.result is None:
            return first
        is_surprise = self._plan.is_surprise(option, case.name, first.result)
        is_new_crash = first.crashed and (is_surprise or expected is None)
        if is_new_crash or (is_surprise and self._confirmed < _MOST_CONFIRMED):
            return self._repeat(case, first.result, first.detail)
        return first

    @functools.cached_property
    def _setup(self) -> Setup:
        plan, option = self._plan, self._config.option
        options = dict(option.backend_option) | ({"target": plan.subject.target} if plan.subject.target else {})
        folder = command_folder(self._config, self._conftest.parent)
        return Setup(plan.subject.backend, folder, options, plan.refusals, plan.max_opset, option.case_timeout)

    def _run(self, executor: TimedExecutor | ChildExecutor, case: Case, kept: tuple[str, ...]) -> Attempt:
        """Runs a case. After a result that is among `kept`, the backend saves what it built."""
        expected = self._plan.expected.get(case.name, Entry("pass"))
        attempt = attempt_by_node(
            _widened(case, expected.widened),
            lambda one: executor.run(one, Keep(self._folder_for(one), kept) if kept else None),
        )
        if attempt.result is None or not expected.widened:
            return attempt
        own = open_case(case, self._plan.max_opset)[0].tolerance
        entry = replace(attempt.result.entry, tolerance=own, widened=expected.widened)
        return replace(
            attempt, result=replace(attempt.result, entry=replace(entry, widened_reason=expected.widened_reason))
        )

    def _repeat(self, case: Case, first: Result, detail: str) -> Attempt:
        """Run the case again in a fresh process, where nothing that an earlier case did can reach it."""
        option, executor = self._config.option, self._executor
        fresh = executor if isinstance(executor, ChildExecutor) else ChildExecutor(self._setup)
        fresh.close()
        try:
            again = self._run(fresh, case, () if option.update_expectations else _WRONG if case.parts else STATUSES)
        finally:
            if fresh is not executor:
                fresh.close()
        if (second := again.result) is None:
            return Attempt(first, detail)
        changes = [
            f"{f'node {node} gave ' if node else ''}{one.outcome}, then {other.outcome}"
            for node, (one, other) in paired(first.entry, second.entry).items()
            if one.outcome != other.outcome
        ]
        was_surprise, is_surprise = (self._plan.is_surprise(option, case.name, one) for one in (first, second))
        if not changes and was_surprise == is_surprise:
            self._confirmed += 1
            return again
        self._confirmed = 0
        flake = f"{'; '.join(changes) or 'other values, then the recorded ones'} in a fresh process"
        seen = {one.status for pair in paired(first.entry, second.entry).values() for one in pair}
        allowed = " ".join(f"--allow={status}" for status in STATUSES if status in seen)
        target = [f"--target={self._plan.subject.target}"] if self._plan.subject.target else []
        command = f"emx-cgen conformance mark flaky {shlex.join([case.name, *target])} {allowed}"
        advice = f"If it cannot be mended now: {command} --reason TEXT --link URL"
        return Attempt(replace(second, flake=flake), "\n".join(filter(None, (detail, again.detail, advice))))

    def conclude(self, case: Case, attempt: Attempt) -> None:
        """End the test. A known gap is an expected failure, so that pytest's passes are real ones."""
        option, result = self._config.option, attempt.result
        if result is None:
            if option.forbid_skips:
                raise HarnessError(f"skipped, which --forbid-skips forbids: {attempt.detail}")
            pytest.skip(inert(attempt.detail))
        if problem := self._plan.problem(option, case.name, result):
            raise HarnessError(self._explain(case, problem, result, attempt.detail))
        if (expected := self._plan.expected.get(case.name)) and expected.status == "flaky":
            pytest.xfail(inert(f"{expected.explanation} (this time: {result.entry.outcome})"))
        if result.entry.status != "pass":
            pytest.xfail(inert(result.entry.explanation))

    def _explain(self, case: Case, problem: str, result: Result, detail: str) -> str:
        lines, got = [problem, "" if detail in problem else detail.rstrip()], result.entry
        expected = self._plan.expected.get(case.name)
        pairs = paired(expected or got, got).values()
        if got.status in _WRONG or (expected and any(before.status == "pass" for before, _ in pairs)):
            wrong = [part for part in case.parts if got.verdicts(case.name).get(part.name, got).status != "pass"]
            lines += map(self._keep, [case, *wrong])
        only = f"--case={case.name}"
        if self._config.option.expect_pass:
            lines.append(f"Reproduce: {self._plan.command_with(only, '--expect-pass')}")
        elif not result.flake:
            lines.append(f"Reproduce: {self._plan.command_with(only)}")
            lines.append(f"If this is intended, record it: {self._plan.command_with(only, '--update-expectations')}")
            is_worse = any(after.severity > before.severity for before, after in pairs)
            if expected and (is_worse or got.status == expected.status == "pass") and self._plan.digests is None:
                lines.append("The gate then needs a reason: emx-cgen conformance accept --reason TEXT")
        return "\n".join(filter(None, lines))

    def _folder_for(self, case: Case) -> Path:
        chosen, subject = self._config.option.artifacts, self._plan.subject
        root = option_path(self._config, chosen) if chosen else self._conftest.parent.parent / "build" / "conformance"
        return root / safe_name(subject.target or subject.backend) / safe_name(case.name)

    def _keep(self, case: Case) -> str:
        """Save the case in the standard layout, beside whatever the backend built from it."""
        folder = self._folder_for(case)
        try:
            files = case_files(*open_case(case, self._plan.max_opset)[1:])
            files["data.json"] = json.dumps(tolerance_members(case.tolerance)).encode()
            write_folder(folder, files)
        except Exception as error:  # the verdict matters more than its evidence
            return f"Could not keep everything in {folder}: {error}"
        return f"Kept in {folder}"


def _widened(case: Case, bounds: tuple[float, ...]) -> Case:
    if not bounds:
        return case
    own, (rtol, atol) = case.tolerance, bounds
    tolerance = replace(own, rtol=max(own.rtol, rtol), atol=max(own.atol, atol))
    return replace(case, tolerance=tolerance, parts=tuple(_widened(part, bounds) for part in case.parts))


class CaseCollector(pytest.File):
    def __init__(self, *, judge: Collector, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._judge = judge

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._judge.cases:
            yield CaseItem.from_parent(self, name=one_line(case.name), case=case, judge=self._judge)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, judge: Collector, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case
        self.attempt: Attempt | None = None
        self._judge = judge

    def runtest(self) -> None:
        self.attempt = self._judge.attempt(self.case)
        if result := self.attempt.result:  # for --junitxml
            verdicts = result.entry.verdicts("verdict").items()
            self.user_properties += [(name, entry.outcome) for name, entry in verdicts]
        self._judge.conclude(self.case, self.attempt)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, HarnessError | pytest.xfail.Exception):
            return inert(str(excinfo.value))
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
