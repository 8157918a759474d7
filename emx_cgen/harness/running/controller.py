"""The part of a pytest run that reads and writes files: it plans, gathers the reports, and records.

It judges the results itself, so that no mark or hook that changes what pytest reports can turn a run green.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import onnx
import pytest

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness.backends.loading import load_backend, version_of
from emx_cgen.harness.backends.reasons import clean_reason
from emx_cgen.harness.derived.suite import open_questions
from emx_cgen.harness.gate.update import record
from emx_cgen.harness.publishing.markdown import shorten
from emx_cgen.harness.records import store
from emx_cgen.harness.records.digests import have_same_inputs
from emx_cgen.harness.records.entries import STATUSES, suite_of
from emx_cgen.harness.records.expectations import Expectations, Subject
from emx_cgen.harness.records.runs import Run, RunScope
from emx_cgen.harness.records.source import current_source
from emx_cgen.harness.records.verdicts import Result
from emx_cgen.harness.running import planning
from emx_cgen.harness.running.options import Project
from emx_cgen.harness.running.plan import (
    RunPlan,
    all_cases,
    base_command,
    command_folder,
    derived_operators,
    option_path,
)
from emx_cgen.harness.suites.describe import standard_operators
from emx_cgen.logs import inert, one_line

PLAN_KEY = "conformance_plan"  # in xdist's workerinput
REPORT_KEY = "conformance_result"  # an attribute of test reports, which xdist carries back
_SELECTORS = ("case", "suite", "shard", "slice", "changed_since")


def _listed(names: Iterable[str]) -> str:
    return shorten(", ".join(map(one_line, sorted(names))), 300)


class Controller:
    def __init__(self, config: pytest.Config, project: Project, typed: argparse.Namespace) -> None:
        """`typed` holds the options of the command line alone."""
        self._config, self._project, self._typed = config, project, typed
        self._problems: list[str] = []
        self._notes: list[str] = []
        self._started: set[str] = set()
        self._wrong: set[str] = set()  # the cases whose results fail the run
        self._shown_as_failed: set[str] = set()
        option, suite_folder = config.option, project.conftest.parent
        planning.check_options(option, typed)
        option.case, typed.case = planning.whole_cases(option.case), planning.whole_cases(typed.case)
        own_folder = suite_folder.parent / "expectations"
        self._folder = option_path(config, option.expectations) if option.expectations else own_folder
        self._is_own = self._folder.resolve() == own_folder.resolve()
        derived = derived_operators(option)
        expectations = Expectations() if option.expect_pass else store.load(self._folder, bool(derived))
        subject = planning.choose_subject(option, project, expectations, self._is_own)
        # A misspelt name should be one error, not one for each case.
        load_backend(subject.backend, command_folder(config, suite_folder))
        self.cases = all_cases(config, expectations.all_cases())  # this fills the cache before the workers want it
        planning.check_names(self.cases, expectations, subject, self._folder)

        self._expected = expectations.expected(subject)
        self._column = expectations.column(subject)
        self._recorded_onnx = self._column.onnx or (expectations.main.onnx if expectations.is_target(subject) else "")
        selected = self._wanted = planning.select(option, self.cases, expectations, subject, self._folder)
        if any(getattr(option, name) != getattr(typed, name) for name in _SELECTORS):
            self._wanted = planning.select(typed, self.cases, expectations, subject, self._folder)
        unrecorded = planning.not_taken_up(option, self.cases, expectations, subject)
        self._left_out = selected & unrecorded
        selected, self._wanted = selected - unrecorded, self._wanted - unrecorded
        self.plan = RunPlan(
            subject,
            onnx.__version__,
            {name: entry for name, entry in self._expected.items() if name in selected},
            selected,
            planning.refusal_patterns(option, project, subject),
            planning.opset_limit(option, expectations, subject),
            base_command(config, suite_folder),
            planning.recorded_digests(option, expectations, subject, selected),
        )
        self._run = self._new_run(expectations.main.subject)

    def _new_run(self, main_subject: Subject) -> Run:
        run, typed = Run(self.plan.subject, main_subject, onnx.__version__), self._typed
        run.version = version_of(run.subject.backend, command_folder(self._config, self._project.conftest.parent))
        run.options = json.dumps(dict(self._config.option.backend_option), sort_keys=True)
        run.max_opset = self.plan.max_opset
        run.catalogue = {case.name: case.group for case in self.cases}
        run.suite_sizes = dict(Counter(map(suite_of, run.catalogue.values())))
        run.open_questions = {name: open_questions(name) for name in derived_operators(self._config.option)}
        run.scope = RunScope(typed.shard or (1, 1), typed.slice or (None if typed.changed_since else (1, 1)))
        return run

    def _update_command(self) -> str:
        return self.plan.command_with("--update-expectations")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._recorded_onnx not in ("", onnx.__version__) and not self._config.option.update_expectations:
            pytest.exit(
                f"the expectations belong to onnx {self._recorded_onnx}, but onnx {onnx.__version__} is installed.\n"
                f"Install that release: pip install onnx=={self._recorded_onnx}\n"
                f"Or move to this one: {self._update_command()}",
                returncode=pytest.ExitCode.TESTS_FAILED,
            )

    def pytest_report_header(self) -> str:
        limit = f", --max-opset {self.plan.max_opset}" if self.plan.max_opset else ""
        return f"conformance: {self.plan.subject}, onnx {onnx.__version__}{limit}, expectations in {self._folder}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[PLAN_KEY] = self.plan.to_text()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (text := getattr(report, REPORT_KEY, None)):
            return
        name, news = json.loads(text)
        self._started.add(name)
        if report.failed:
            self._shown_as_failed.add(name)
        if isinstance(news, str):
            self._run.skip_reasons[name] = clean_reason(news)
        if isinstance(news, str) or self.plan.must_not_run(name):
            self._run.skipped[name] = suite_of(self._run.catalogue[name])
        elif news and name not in self._wrong:  # a plugin that runs a failed case again does not undo the failure
            self._run.results[name] = result = Result.from_json(news)
            if self.plan.problem(self._config.option, name, result):
                self._wrong.add(name)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        option, codes = self._config.option, pytest.ExitCode
        if any(getattr(self._typed, name) for name in ("collectonly", "setuponly", "setupplan")):
            return
        if self._left_out:
            self._notes.append(
                f"{len(self._left_out)} case(s) have never been recorded, and did not run. "
                f"To take some up, select them in: {self._update_command()}"
            )
        if (
            exitstatus == codes.NO_TESTS_COLLECTED
            and not self._wanted
            and (self._typed.changed_since or self._left_out)
        ):
            exitstatus = session.exitstatus = codes.OK
            if self._typed.changed_since:
                self._notes.append(f"No selected entry has changed since {self._typed.changed_since}.")
        if exitstatus in (codes.OK, codes.TESTS_FAILED) and not option.collectonly:
            try:
                self._write()
            except (HarnessError, OSError) as error:
                self._problems.append(str(error))
        elif option.update_expectations or option.results:
            # Ctrl-C also reaches the backend's compiler, so the last results may be false errors.
            self._notes.append("The run was cut short or selected no case, so nothing was written.")
        if not option.update_expectations:
            self._find_orphans()
        if hidden := self._wrong - self._shown_as_failed:
            self._problems.append(
                f"{len(hidden)} case(s) failed, which a pytest mark or hook hides: {_listed(hidden)}\n"
                "Remove it. For a case that cannot be trusted: emx-cgen conformance mark --help"
            )
        if session.exitstatus == codes.OK:
            self._find_dropped()
            if self._problems or self._wrong:
                session.exitstatus = codes.TESTS_FAILED

    def _write(self) -> None:
        option = self._config.option
        if option.results or option.update_expectations:
            self._run.operators = standard_operators()
        if option.results:
            self._run.source = current_source(self._project.conftest.parent)
            write_files({option_path(self._config, option.results): self._run.render()})
        if option.update_expectations:
            changed = record(self._folder, [self._run], self._project.subject if self._is_own else None)
            self._notes.append(
                f"Updated {len(changed)} file(s): {shorten(', '.join(path.name for path in changed), 300)}"
                if changed
                else "The expectations were already up to date."
            )
        elif (recorded := self.plan.digests) is not None:
            held = sum(
                any(have_same_inputs(result.digest, digest) for digest in recorded.get(name, {}).values())
                for name, result in self._run.results.items()
            )
            self._notes.append(f"{held} of {len(self._run.results)} result(s) had a recorded digest to be held to.")
        elif self._column.options not in ("", self._run.options):
            self._notes.append(f"The entries were recorded with other backend options: {self._column.options}")

    def _find_orphans(self) -> None:
        judged = {name for name, entry in self._expected.items() if entry.suite in self._run.suite_sizes}
        if orphans := judged - self._run.catalogue.keys():
            self._problems.append(
                f"{len(orphans)} entry(ies) with no case: {_listed(orphans)}\n"
                f"Restore the cases, or drop the entries: {self._update_command()}"
            )

    def _find_dropped(self) -> None:
        """The cases that the command line asks for, and that something else kept from running."""
        option, wanted = self._config.option, self._wanted
        if planning.is_narrowed_by_pytest(option, self._typed):
            wanted = wanted - (self.plan.selected - self._started)
        excused = {name for name, entry in self._expected.items() if entry.status == "do_not_run"}
        if not option.forbid_skips:
            excused |= self._run.skipped.keys()
        if dropped := wanted - self._run.results.keys() - excused:
            (self._problems if option.forbid_skips else self._notes).append(
                f"{len(dropped)} case(s) that the command line selects did not run: {_listed(dropped)}\n"
                "Look for a skip mark, a hook, or an option in addopts or PYTEST_ADDOPTS. "
                "For a case that must not run: emx-cgen conformance mark --help"
            )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:  # pytest 8.4 first exports its class
        if not (self._run.results or self._run.skipped or self._notes or self._problems):
            return
        if self._config.option.reportchars == "a":  # hundreds of known gaps would bury the news; -rx lists them
            terminalreporter.reportchars = terminalreporter.reportchars.replace("x", "")
        counts = Counter(result.entry.status for result in self._run.results.values())
        totals = [f"{counts[status]} {status}" for status in STATUSES] + [f"{len(self._run.skipped)} skipped"]
        terminalreporter.section("conformance")
        terminalreporter.line(f"{self.plan.subject}: {', '.join(totals)}")
        if flakes := [name for name, result in self._run.results.items() if result.flake]:
            terminalreporter.line(
                f"{len(flakes)} flaky case(s) gave another result in a fresh process: {_listed(flakes)}"
            )
        for note in self._notes:
            terminalreporter.line(inert(note))
        for problem in self._problems:
            terminalreporter.line(inert(f"FAILED: {problem}"), red=True, bold=True)
