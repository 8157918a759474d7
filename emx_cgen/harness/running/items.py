"""One pytest test for each case: run it, hold it to its entry, and explain a failure."""

import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import onnx
import pytest

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.records.entries import Entry
from emx_cgen.harness.records.store import safe_name
from emx_cgen.harness.running.controller import REPORT_KEY
from emx_cgen.harness.running.execute import Attempt, open_case
from emx_cgen.harness.running.isolation import ChildExecutor, Setup, TimedExecutor, make_executor
from emx_cgen.harness.running.plan import Plan, command_folder, option_path
from emx_cgen.harness.suites.cases import Case, case_files, tolerance_members


class Judge:
    """The part of a pytest run that executes cases: in each xdist worker, or beside the controller."""

    def __init__(self, config: pytest.Config, conftest: Path, plan: Plan, cases: list[Case]) -> None:
        self._config = config
        self._conftest = conftest
        self._plan = plan
        self._executor: TimedExecutor | ChildExecutor | None = None
        self.cases = cases

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.name != self._conftest.name or file_path.resolve() != self._conftest.resolve():
            return None
        return CaseCollector.from_parent(parent, path=file_path, judge=self)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        unwanted = [item for item in items if isinstance(item, CaseItem) and item.name not in self._plan.selected]
        if unwanted:
            self._config.hook.pytest_deselected(items=unwanted)
            dropped = set(map(id, unwanted))
            items[:] = [item for item in items if id(item) not in dropped]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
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
            pytest.skip(self._plan.expected[case.name].explanation)
        if onnx.__version__ != self._plan.onnx:
            raise HarnessError(
                f"this worker has onnx {onnx.__version__}; run there: pip install onnx=={self._plan.onnx}"
            )
        if self._executor is None:
            plan, option = self._plan, self._config.option
            options = dict(option.backend_option) | ({"target": plan.subject.target} if plan.subject.target else {})
            folder = command_folder(self._config, self._conftest.parent)
            setup = Setup(plan.subject.backend, folder, options, plan.refusals, plan.max_opset, option.case_timeout)
            self._executor = make_executor(setup)
        return self._executor.run(case)

    def conclude(self, case: Case, attempt: Attempt) -> None:
        """End the test. A known gap is an expected failure, so that pytest's passes are real ones."""
        option, result = self._config.option, attempt.result
        if result is None:
            if option.forbid_skips:
                raise HarnessError(f"skipped, which --forbid-skips forbids: {attempt.detail}")
            pytest.skip(attempt.detail)
        if problem := self._plan.problem(option, case.name, result):
            raise HarnessError(self._explain(case, problem, result.entry, attempt.detail))
        if (expected := self._plan.expected.get(case.name)) and expected.is_marked:
            pytest.xfail(f"{expected.explanation} (this time: {result.entry.outcome})")
        if result.entry.status != "pass":
            pytest.xfail(result.entry.explanation)

    def _explain(self, case: Case, problem: str, got: Entry, detail: str) -> str:
        lines = [problem, "" if detail in problem else detail.rstrip()]
        expected = self._plan.expected.get(case.name)
        if got.status in ("fail", "error") or (expected and expected.status == "pass"):
            lines.append(self._keep(case))
        only = f"--case={case.name}"
        if self._config.option.expect_pass:
            lines.append(f"Reproduce: {self._plan.command_with(only, '--expect-pass')}")
        else:
            lines.append(f"Reproduce: {self._plan.command_with(only)}")
            lines.append(f"If this is intended, record it: {self._plan.command_with(only, '--update-expectations')}")
            is_gated = expected and (got.severity > expected.severity or got.status == expected.status == "pass")
            if is_gated and self._plan.digests is None:
                lines.append("The gate then needs a reason: emx-cgen conformance accept --reason TEXT")
        return "\n".join(filter(None, lines))

    def _keep(self, case: Case) -> str:
        """Save the case in the standard layout, with whatever the backend built from it."""
        chosen, subject = self._config.option.artifacts, self._plan.subject
        root = option_path(self._config, chosen) if chosen else self._conftest.parent.parent / "build" / "conformance"
        folder = root / safe_name(subject.target or subject.backend) / safe_name(case.name)
        try:
            files = case_files(*open_case(case, self._plan.max_opset)[1:])
            files["data.json"] = json.dumps(tolerance_members(case.tolerance)).encode()
            write_folder(folder, files)
            if self._executor is not None:
                self._executor.save_artifacts(folder)
        except Exception as error:  # the verdict matters more than its evidence
            return f"Could not keep everything in {folder}: {error}"
        return f"Kept in {folder}"


class CaseCollector(pytest.File):
    def __init__(self, *, judge: Judge, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._judge = judge

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._judge.cases:
            yield CaseItem.from_parent(self, name=case.name, case=case, judge=self._judge)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, judge: Judge, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case
        self.attempt: Attempt | None = None
        self._judge = judge

    def runtest(self) -> None:
        self.attempt = self._judge.attempt(self.case)
        self._judge.conclude(self.case, self.attempt)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, HarnessError | pytest.xfail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
