"""What a pytest run is to do, decided once by the controller and sent to any xdist workers."""

import argparse
import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from emx_cgen.comparing.case_folders import SUITE_TOLERANCE
from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived import suite as derived
from emx_cgen.harness.records import digests
from emx_cgen.harness.records.entries import DERIVED, Entry, suite_of
from emx_cgen.harness.records.expectations import Subject, program_name
from emx_cgen.harness.records.verdicts import Result, case_change, contradiction, disagreement
from emx_cgen.harness.suites.cases import Case, find_cases
from emx_cgen.harness.suites.official import official_cases


@dataclass(frozen=True)
class RunPlan:
    subject: Subject
    onnx: str
    expected: dict[str, Entry]  # the entries of the selected cases
    selected: set[str]
    refusals: list[str]
    max_opset: int | None
    command: str  # the shell command for this backend, target and folder, without a selection of cases
    digests: dict[str, dict[str, str]] | None = None  # by case, then by target; None unless the run is reproducible

    def to_text(self) -> str:
        expected = {name: entry.to_json() for name, entry in self.expected.items()}
        rest = [self.refusals, self.max_opset, self.command, self.digests]
        return json.dumps([asdict(self.subject), self.onnx, expected, sorted(self.selected), *rest])

    @staticmethod
    def from_text(text: str) -> "RunPlan":
        subject, onnx, expected, selected, *rest = json.loads(text)
        entries = {name: Entry.from_json(members) for name, members in expected.items()}
        return RunPlan(Subject(**subject), onnx, entries, set(selected), *rest)

    def must_not_run(self, name: str) -> bool:
        return name in self.expected and self.expected[name].status == "do_not_run"

    def problem(self, option: argparse.Namespace, name: str, result: Result) -> str:
        """Why this result fails the run, or "" if it does not."""
        if result.flake:
            return contradiction(None, result)
        if option.expect_pass:
            verdicts = result.entry.verdicts("").items()
            wrong = [(node.removeprefix("/"), entry) for node, entry in verdicts if entry.status != "pass"]
            return "\n".join(f"node {node}: " * bool(node) + entry.explanation for node, entry in wrong)
        if self.digests is not None:
            recorded = {} if option.update_expectations else self.digests.get(name, {})
            got = digests.Bits.of(result.entry, result.digest)
            return digests.contradiction(self.expected.get(name), got, recorded, self.subject.target)
        return "" if option.update_expectations else contradiction(self.expected.get(name), result)

    def is_surprise(self, option: argparse.Namespace, name: str, result: Result) -> bool:
        """Whether the case is the recorded one, and its result is not."""
        if (expected := self.expected.get(name)) is None or case_change(expected, result.entry):
            return False
        return bool(disagreement(expected, result) if self.digests is None else self.problem(option, name, result))

    def command_with(self, *arguments: str) -> str:
        return f"{self.command} {shlex.join(arguments)}"


def option_path(config: pytest.Config, text: str) -> Path:
    return config.invocation_params.dir / os.path.expanduser(text)  # a shell leaves the ~ of --option=~/x alone


def program_of(option: argparse.Namespace) -> str:
    """The name of the backend that the options give as a program, or ""."""
    return program_name(option.backend_command or "", option.backend_server or "")


def command_folder(config: pytest.Config, suite_folder: Path) -> Path:
    """Returns where a backend that is a command runs: where it was typed, or the root of the project that names it."""
    return config.invocation_params.dir if program_of(config.option) else suite_folder.parent


def base_command(config: pytest.Config, suite_folder: Path) -> str:
    option = config.option
    words = ["pytest", os.path.relpath(suite_folder, config.invocation_params.dir)]
    for name in ("expectations", "backend", "backend_command", "backend_server", "target", "max_opset"):
        words += [f"--{name.replace('_', '-')}={value}"] if (value := getattr(option, name)) else []
    words += [f"--refusal={pattern}" for pattern in option.refusal]
    words += [f"--cases={folder}" for folder in option.cases]
    words += [f"--backend-option={key}={json.dumps(value)}" for key, value in option.backend_option]
    compiler = f"CC={shlex.quote(os.environ['CC'])} " if os.environ.get("CC") else ""
    return compiler + shlex.join(words)


def derived_operators(option: argparse.Namespace) -> list[str]:
    """The operators whose derived cases a run may select. Only these are generated."""
    if DERIVED not in option.suite and not (option.case and not option.suite):
        return []
    if option.case:
        return [operator for operator in derived.operators() if operator in map(derived.operator_of, option.case)]
    return derived.operators_matching(option.keyword.strip())


def all_cases(config: pytest.Config, recorded: Mapping[str, str] | None = None) -> list[Case]:
    """The official cases, those of --cases and any derived ones, before any selection.

    `recorded` has the group of each case with an entry. It stands in for the operators that need not be generated.
    """
    cases = {case.name: case for case in official_cases()}
    official_names = set(cases)
    for folder in dict.fromkeys(option_path(config, text) for text in config.option.cases):
        found = find_cases(folder, official_names)
        if any(case.group == found[0].group for case in cases.values()):
            raise HarnessError(f"--cases: two folders are called {folder.name!r}", "rename one, or link to it")
        for case in found:
            if cases.setdefault(case.name, case) is not case:
                raise HarnessError(f"--cases: {cases[case.name].folder} and {case.folder} have one name", "rename one")
    if operators := derived_operators(config.option):
        unwanted = {f"{DERIVED}/{name}" for name in derived.operators() if name not in operators}
        others = [Case(name, group, SUITE_TOLERANCE) for name, group in (recorded or {}).items() if group in unwanted]
        for case in [*derived.derived_cases(operators), *others]:
            if cases.setdefault(case.name, case) is not case:
                raise HarnessError(f"--cases: {cases[case.name].folder} has the name of a derived case", "rename it")
    suites = sorted({DERIVED, *(suite_of(case.group) for case in cases.values())})
    if unknown := [suite for suite in config.option.suite if suite not in suites]:
        raise HarnessError(f"--suite: no suite is called {unknown[0]!r}", f"there are {', '.join(suites)}")
    if unknown := [name for name in config.option.case if name not in cases]:
        raise HarnessError(f"--case: no case is called {unknown[0]!r}", "-k selects by part of a name")
    return list(cases.values())
