"""Work out a run's plan from the conftest, the options and the expectations."""

import argparse
from contextlib import suppress
from pathlib import Path

import onnx

from emx_cgen.errors import HarnessError
from emx_cgen.harness.backends.reasons import check_patterns
from emx_cgen.harness.derived.suite import case_named
from emx_cgen.harness.gate.diff import touched
from emx_cgen.harness.gate.update import check_subject, hand_over
from emx_cgen.harness.records import revisions
from emx_cgen.harness.records.digests import OPTION
from emx_cgen.harness.records.entries import DERIVED, suite_of
from emx_cgen.harness.records.expectations import PROGRAM_PREFIXES, Expectations, Subject
from emx_cgen.harness.records.names import whole_of
from emx_cgen.harness.records.selection import in_shard, slice_of
from emx_cgen.harness.records.store import MANIFEST
from emx_cgen.harness.running.options import Project
from emx_cgen.harness.running.plan import program_of
from emx_cgen.harness.suites.cases import Case


def check_options(option: argparse.Namespace, typed: argparse.Namespace) -> None:
    """`typed` holds the options of the command line alone."""
    if option.update_expectations and option.expect_pass:
        raise HarnessError(
            "--expect-pass ignores the expectations, so it cannot go with --update-expectations", "drop one"
        )
    if sum(map(bool, (option.backend, option.backend_command, option.backend_server))) > 1:
        raise HarnessError("--backend, --backend-command and --backend-server each name a backend", "give only one")
    for name in ("update_expectations", "expect_pass"):
        if option.forbid_skips and getattr(option, name) and not getattr(typed, name):
            raise HarnessError(
                f"--{name.replace('_', '-')} comes from addopts, PYTEST_ADDOPTS or a conftest, and would keep "
                "--forbid-skips from holding any case to its entry",
                "give it on the command line, or drop it",
            )


def whole_cases(names: list[str]) -> list[str]:
    """The name of a node selects its case, since the nodes run together."""
    return [whole_of(name) if case_named(whole_of(name)) else name for name in names]


def choose_subject(option: argparse.Namespace, project: Project, expectations: Expectations, is_own: bool) -> Subject:
    """What to judge. The project's own folder belongs to the conftest's subject, and any other to its manifest's."""
    recorded = expectations.main.subject
    default = recorded if recorded.backend and not is_own else project.subject
    backend = option.backend or program_of(option) or default.backend
    usual_target = next((known.target for known in (default, project.subject) if known.backend == backend), "")
    subject = Subject(backend, option.target or usual_target)
    if backend.startswith(PROGRAM_PREFIXES) and not program_of(option) and backend != project.subject.backend:
        flag = f"--backend-{backend.partition(':')[0]}"
        raise HarnessError("a command never runs because a file of data names it", f"pass {flag} for {backend}")
    if not recorded.backend:
        expectations.main.subject = project.subject if is_own else subject
    elif is_own and recorded != project.subject:
        if not (option.update_expectations and subject == project.subject):
            raise HarnessError(
                f"{project.conftest.name} judges {project.subject}, but {MANIFEST} says that the expectations are of "
                f"{recorded}",
                "correct the one that is wrong, or move them to the first with --update-expectations",
            )
        hand_over(expectations, project.subject)
    check_subject(expectations, subject)
    return subject


def refusal_patterns(option: argparse.Namespace, project: Project, subject: Subject) -> list[str]:
    patterns = [*(project.refusals if subject.backend == project.subject.backend else ()), *option.refusal]
    check_patterns(patterns)
    return patterns


def opset_limit(option: argparse.Namespace, expectations: Expectations, subject: Subject) -> int | None:
    """The limit that was asked for, or else the one that the entries were recorded with."""
    is_new_target = expectations.is_target(subject) and subject not in expectations.others
    limit = option.max_opset or (expectations.main if is_new_target else expectations.column(subject)).max_opset
    return limit if limit and limit < onnx.defs.onnx_opset_version() else None


def is_reproducible(option: argparse.Namespace) -> bool:
    return dict(option.backend_option).get(OPTION) is True


def recorded_digests(
    option: argparse.Namespace, expectations: Expectations, subject: Subject, names: set[str]
) -> dict[str, dict[str, str]] | None:
    """Returns the digests by case and then by target, or None unless the run is a reproducible one."""
    if not is_reproducible(option):
        return None
    targets = expectations.digests if subject.backend == expectations.main.subject.backend else {}
    return {
        name: {target: cases[name].digest for target, cases in targets.items() if name in cases and cases[name].digest}
        for name in names
    }


def select(
    option: argparse.Namespace, cases: list[Case], expectations: Expectations, subject: Subject, folder: Path
) -> set[str]:
    """The names that the harness's own options select."""
    groups = {case.name: case.group for case in cases}
    names = set() if option.changed_since else set(groups)
    if option.slice:
        # Targets can be compared only if they all run the same cases.
        ranking = expectations.main.subject if is_reproducible(option) else subject
        names = slice_of(groups, expectations.expected(ranking), option.slice)
    if option.changed_since:
        fork = option.changed_since
        with suppress(HarnessError):  # in a shallow clone, the revision itself only adds cases that need not run
            fork = revisions.merge_base(fork, None, folder)
        base = revisions.load_folder_or_revision(fork, folder)
        names |= touched(base, expectations, subject) & groups.keys()
    return {
        name
        for name in names
        if (not option.case or name in option.case)
        and (not option.suite or suite_of(groups[name]) in option.suite)
        and (not option.shard or in_shard(name, option.shard))
    }


def not_taken_up(
    option: argparse.Namespace, cases: list[Case], expectations: Expectations, subject: Subject
) -> set[str]:
    """The cases that the project has yet to record, which a run leaves out unless it records them or names them.

    A case that is new since the last update is not among them, and the gate blocks a case that loses its entry.
    """
    if option.update_expectations or option.expect_pass or option.case or option.keyword or is_reproducible(option):
        return set()
    expected, groups = expectations.expected(subject), set(expectations.all_cases().values())
    return {
        case.name
        for case in cases
        if expectations.main.onnx  # with nothing recorded at all, a green run would mislead
        and case.name not in expected
        and (case.name in expectations.unrecorded or (suite_of(case.group) == DERIVED and case.group not in groups))
    }


def check_names(cases: list[Case], expectations: Expectations, subject: Subject, folder: Path) -> None:
    expected = expectations.expected(subject)
    for case in cases:
        if case.folder and (entry := expected.get(case.name)) and entry.group != case.group:
            raise HarnessError(
                f"--cases: {case.name} is recorded in the suite {entry.suite!r}, not {suite_of(case.group)!r}",
                f"rename the folder, or delete that entry from {folder}",
            )


def is_narrowed_by_pytest(option: argparse.Namespace, typed: argparse.Namespace) -> bool:
    """Whether the command line, and nothing else, chose cases with pytest's own options, such as -k."""
    names = ("keyword", "markexpr", "deselect", "lf", "stepwise", "stepwise_skip")
    given = [getattr(typed, name, None) or None for name in names]
    in_force = [getattr(option, name, None) or None for name in names]
    return given == in_force and (any(given) or any("::" in argument for argument in typed.file_or_dir))
