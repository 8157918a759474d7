"""One pytest test for each case: run it, hold it to its entry, and explain a failure."""

import json
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import onnx
import pytest

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_folder
from emx_cgen.harness.cases import Case, case_files
from emx_cgen.harness.controller import REPORT_KEY
from emx_cgen.harness.entries import Entry, suite_of
from emx_cgen.harness.execute import Attempt
from emx_cgen.harness.isolation import ChildExecutor, TimedExecutor, make_executor
from emx_cgen.harness.official import load_case
from emx_cgen.harness.options import in_shard
from emx_cgen.harness.plan import Plan, option_path
from emx_cgen.harness.store import safe_name
from emx_cgen.harness.verdicts import Result, contradiction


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
        unwanted = [item for item in items if isinstance(item, CaseItem) and not self._is_selected(item.case)]
        if unwanted:
            self._config.hook.pytest_deselected(items=unwanted)
            dropped = set(map(id, unwanted))
            items[:] = [item for item in items if id(item) not in dropped]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and isinstance(item, CaseItem) and item.attempt is not None:
            members = item.attempt.result.to_json() if item.attempt.result else None
            setattr(
                report,
                REPORT_KEY,
                json.dumps([item.case.name, suite_of(item.case.group), members or item.attempt.detail]),
            )
        return report

    def pytest_unconfigure(self) -> None:
        if self._executor is not None:
            self._executor.close()

    def _is_selected(self, case: Case) -> bool:
        option = self._config.option
        return (
            (not option.case or case.name in option.case)
            and (not option.suite or suite_of(case.group) in option.suite)
            and (not option.shard or in_shard(case.name, option.shard))
        )

    def attempt(self, case: Case) -> Attempt:
        if onnx.__version__ != self._plan.onnx:
            raise HarnessError(
                f"this worker has onnx {onnx.__version__}; run there: pip install onnx=={self._plan.onnx}"
            )
        if self._executor is None:
            subject = self._plan.subject
            options = dict(self._config.option.backend_option) | ({"target": subject.target} if subject.target else {})
            self._executor = make_executor(subject.backend, options, self._config.option.case_timeout)
        return self._executor.run(case)

    def conclude(self, case: Case, attempt: Attempt) -> None:
        """End the test. A known gap is an expected failure, so that pytest's passes are real ones."""
        option, result = self._config.option, attempt.result
        if result is None:
            if option.forbid_skips:
                raise HarnessError(f"skipped, which --forbid-skips forbids: {attempt.detail}")
            pytest.skip(attempt.detail)
        if problem := self._problem(case, result):
            raise HarnessError(self._explain(case, problem, result.entry, attempt.detail))
        if result.entry.status != "pass":
            pytest.xfail(result.entry.explanation)

    def _problem(self, case: Case, result: Result) -> str:
        if self._config.option.expect_pass:
            return "" if result.entry.status == "pass" else result.entry.explanation
        if self._config.option.update_expectations:
            return ""
        return contradiction(self._plan.expected.get(case.name), result)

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
            if expected and (got.severity > expected.severity or got.status == expected.status == "pass"):
                lines.append('Then give the reason in its entry, as "accepted": "...", or the gate will refuse it.')
        return "\n".join(filter(None, lines))

    def _keep(self, case: Case) -> str:
        """Save the case in the standard layout, with whatever the backend built from it."""
        chosen, subject = self._config.option.artifacts, self._plan.subject
        root = option_path(self._config, chosen) if chosen else self._conftest.parent.parent / "build" / "conformance"
        folder = root / safe_name(subject.target or subject.backend) / safe_name(case.name)
        try:
            files = case_files(*load_case(case))
            files["data.json"] = json.dumps({"rtol": case.tolerance.rtol, "atol": case.tolerance.atol}).encode()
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
