"""The part of a pytest run that reads and writes files: it plans, gathers the reports, and records."""

import json
import re
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import onnx
import pytest

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness import store
from emx_cgen.harness.cases import Case
from emx_cgen.harness.describe import standard_operators
from emx_cgen.harness.entries import STATUSES, suite_of
from emx_cgen.harness.execute import clean_reason, load_backend
from emx_cgen.harness.plan import Plan, all_cases, base_command, option_path
from emx_cgen.harness.publishing.markdown import shorten
from emx_cgen.harness.runs import Run
from emx_cgen.harness.store import Subject
from emx_cgen.harness.update import record
from emx_cgen.harness.verdicts import Result

PLAN_KEY = "conformance_plan"  # in xdist's workerinput
REPORT_KEY = "conformance_result"  # an attribute of test reports, which xdist carries back


class Controller:
    def __init__(self, config: pytest.Config, suite_folder: Path, project: Subject) -> None:
        self._config = config
        self._problems: list[str] = []
        self._notes: list[str] = []
        option = config.option
        if option.update_expectations and option.expect_pass:
            raise HarnessError(
                "--expect-pass ignores the expectations, so it cannot go with --update-expectations; drop one"
            )
        own_folder = suite_folder.parent / "expectations"
        self._folder = option_path(config, option.expectations) if option.expectations else own_folder
        expectations = store.Expectations() if option.expect_pass else store.load(self._folder)

        # The folder's manifest says whose it is. A new one is the project's, or that of the run that names it.
        default = expectations.main.subject if expectations.main.subject.backend else project
        backend = option.backend or default.backend
        usual_target = next((known.target for known in (default, project) if known.backend == backend), "")
        subject = Subject(backend, option.target or usual_target)
        if not expectations.main.subject.backend:
            expectations.main.subject = project if self._folder.resolve() == own_folder.resolve() else subject

        self.plan = Plan(subject, onnx.__version__, expectations.expected(subject), base_command(config, suite_folder))
        self._recorded_onnx = {expectations.column(subject).onnx} - {""}
        if expectations.is_target(subject) and not self._recorded_onnx:
            self._recorded_onnx = {expectations.main.onnx} - {""}
        load_backend(backend)  # a misspelt name should be one error, not one for each case
        self.cases = all_cases(config)  # which also fills the cache before the workers want it
        self._check_names(self.cases)
        self._run = Run(subject, expectations.main.subject, onnx.__version__)
        with suppress(metadata.PackageNotFoundError):
            self._run.version = metadata.version(re.split("[.:]", backend)[0])
        self._run.options = json.dumps(dict(config.option.backend_option), sort_keys=True)
        self._run.catalogue = {case.name: case.group for case in self.cases}
        self._run.suite_sizes = dict(Counter(suite_of(case.group) for case in self.cases))

    def _check_names(self, cases: list[Case]) -> None:
        for case in cases:
            entry = self.plan.expected.get(case.name)
            if case.folder and entry and entry.group != case.group:
                raise HarnessError(
                    f"--cases: {case.name} is recorded in the suite {entry.suite!r}, not {suite_of(case.group)!r}; "
                    f"rename the folder, or delete that entry from {self._folder}"
                )

    def _update_command(self) -> str:
        return self.plan.command_with("--update-expectations")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        for recorded in self._recorded_onnx - {onnx.__version__}:
            if not self._config.option.update_expectations:
                pytest.exit(
                    f"the expectations belong to onnx {recorded}, but onnx {onnx.__version__} is installed.\n"
                    f"Install that release: pip install onnx=={recorded}\n"
                    f"Or move to this one: {self._update_command()}",
                    returncode=pytest.ExitCode.TESTS_FAILED,
                )

    def pytest_report_header(self) -> str:
        return f"conformance: {self.plan.subject}, onnx {onnx.__version__}, expectations in {self._folder}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PLAN_KEY] = self.plan.to_text()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, REPORT_KEY, None):
            name, suite, members = json.loads(text)
            if isinstance(members, str):
                self._run.skipped[name], self._run.skip_reasons[name] = suite, clean_reason(members)
            else:
                self._run.results[name] = Result.from_json(members)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        option = self._config.option
        if option.collectonly:
            return
        if exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            try:
                self._write()
            except (HarnessError, OSError) as error:
                self._problems.append(str(error))
        elif option.update_expectations or option.results:
            # Ctrl-C also reaches the backend's compiler, so the last results may be false errors.
            self._notes.append("The run was cut short or selected no case, so nothing was written.")
        if not option.update_expectations:
            self._find_orphans()
        if self._problems and exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _write(self) -> None:
        option = self._config.option
        if option.results or option.update_expectations:
            self._run.operators = standard_operators()
        if option.results:
            write_files({option_path(self._config, option.results): self._run.render()})
        if option.update_expectations:
            changed = [path.name for path in record(self._folder, [self._run])]
            self._notes.append(
                f"Updated {len(changed)} file(s): {shorten(', '.join(changed), 300)}"
                if changed
                else "The expectations were already up to date."
            )

    def _find_orphans(self) -> None:
        names = {case.name for case in self.cases}
        judged = {name for name, entry in self.plan.expected.items() if entry.suite in self._run.suite_sizes}
        if orphans := sorted(judged - names):
            self._problems.append(
                f"{len(orphans)} entry(ies) with no case: {shorten(', '.join(orphans), 300)}\n"
                f"Restore the cases, or drop the entries: {self._update_command()}"
            )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not (self._run.results or self._run.skipped or self._notes or self._problems):
            return
        if self._config.option.reportchars == "a":  # hundreds of known gaps would bury the news; -rx lists them
            terminalreporter.reportchars = terminalreporter.reportchars.replace("x", "")
        counts = Counter(result.entry.status for result in self._run.results.values())
        totals = [f"{counts[status]} {status}" for status in STATUSES] + [f"{len(self._run.skipped)} skipped"]
        terminalreporter.section("conformance")
        terminalreporter.line(f"{self.plan.subject}: {', '.join(totals)}")
        for note in self._notes:
            terminalreporter.line(note)
        for problem in self._problems:
            terminalreporter.line(f"FAILED: {problem}", red=True, bold=True)
