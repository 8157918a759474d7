"""Turn results into expectations, touching only the entries that really changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.files import locked, write_files
from emx_cgen.harness.publishing import matrix
from emx_cgen.harness.records import store
from emx_cgen.harness.records.digests import is_reproducible
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, Disagreement, Entry, split_cell, suite_of
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.records.runs import Run
from emx_cgen.harness.records.verdicts import Result, settle


@contextmanager
def editing(folder: Path, changed: list[Path]) -> Iterator[Expectations]:
    """The folder's expectations, written back with their support matrix. `changed` receives the files that did."""
    with locked(folder):
        expectations = store.load(folder)  # read under the lock: another update may just have ended
        # Comparing renderings, not bytes, leaves alone a file that differs only in layout or line ends.
        before = store.render(expectations)
        yield expectations
        after = store.render(expectations)
        changes = {folder / path: after.get(path) for path in [*after, *before] if after.get(path) != before.get(path)}
        if not matrix.is_current(matrix_path := matrix.path_for(folder), text := matrix.render(expectations)):
            changes[matrix_path] = text
        write_files(changes)
    changed += changes


def record(folder: Path, runs: Sequence[Run], owner: Subject | None = None) -> list[Path]:
    """Update the folder, after handing it to `owner`, if given. Returns the files that changed."""
    changed: list[Path] = []
    with editing(folder, changed) as expectations:
        if owner:
            hand_over(expectations, owner)
        for run in runs:
            apply_run(expectations, run)
    return changed


def hand_over(expectations: Expectations, owner: Subject) -> None:
    """Make `owner` the main subject. The entries stay, as what it has to match."""
    if owner in expectations.others:
        raise HarnessError(
            f"{owner} is recorded as a further target or backend", "delete that file to make it the main"
        )
    columns = [column for subject, column in expectations.others.items() if expectations.is_target(subject)]
    for column in columns:
        del expectations.others[column.subject]
        column.subject = replace(column.subject, backend=owner.backend)
        expectations.others[column.subject] = column
    expectations.main.subject = owner


def check_subject(expectations: Expectations, subject: Subject) -> None:
    """Refuse what can only be a slip for a recorded subject, and would become a column of its own."""
    if subject in expectations.subjects():
        return
    for known in expectations.subjects():
        if str(known).lower().split() == str(replace(subject, target=subject.target.strip())).lower().split():
            raise HarnessError(f"{subject} is recorded as {known}", "spell it that way")
    if expectations.is_target(subject) and not subject.target.strip():
        example = expectations.main.subject.target
        raise HarnessError(f"the results for {subject.backend} name no target", f"run again with --target {example}")


def apply_run(expectations: Expectations, run: Run) -> None:
    if not expectations.main.subject.backend:
        expectations.main.subject = run.main_subject
    main = expectations.main
    check_subject(expectations, run.subject)
    if is_reproducible(run.options):
        _record_digests(expectations, run)
        return
    if run.subject != main.subject and run.subject not in expectations.others:
        unrecorded = set(main.entries) if expectations.is_target(run.subject) else set()
        expectations.others[run.subject] = Column(run.subject, unrecorded=unrecorded)
    column, run = expectations.column(run.subject), _within_taken_up(run, expectations)
    covered = {suite for suite in run.suite_sizes if run.covers(suite, expectations.expected(run.subject))}
    if column.onnx not in ("", run.onnx) and not covered.issuperset(OFFICIAL_SUITES):
        raise HarnessError(
            f"the entries belong to onnx {column.onnx} and the results to onnx {run.onnx}",
            "moving to another release takes the results of every official case that is recorded",
        )
    same_release = column.onnx == run.onnx
    column.onnx, column.options, column.max_opset = run.onnx, run.options, run.max_opset
    if run.subject.backend != main.subject.backend:  # the project's own version is that of the commit
        column.version = run.version
    if column is main or not expectations.operators:
        expectations.operators = run.operators

    main_before = dict(main.entries)
    for name, result in run.results.items():
        if column is main:
            _store_main(main, name, result, same_release)
        else:
            _store_beside(column, name, result, main.entries.get(name) if expectations.is_target(run.subject) else None)
    # Only a run of a whole suite proves that a case is gone, or one that generated the case's operator.
    generated = {f"{DERIVED}/{operator}" for operator in run.open_questions}
    for name, entry in list(column.entries.items()):
        did_not_run = entry.suite in covered and name not in run.results and name not in run.skipped
        if did_not_run or (entry.group in generated and name not in run.catalogue):
            del column.entries[name]
    for subject, target in expectations.others.items():
        if expectations.is_target(subject):
            _follow_main(target, main, main_before)
    _note_gaps(expectations, run)
    if column is main:
        _note_open_questions(expectations, run)


def _within_taken_up(run: Run, expectations: Expectations) -> Run:
    """Returns the expectations without the derived operators of which nothing ever ran, so that a project of a few
    operators has a few files.
    """
    ran = run.results.keys() | run.skipped.keys()
    taken = {*expectations.all_cases().values(), *(group for name, group in run.catalogue.items() if name in ran)}
    catalogue = {name: group for name, group in run.catalogue.items() if group in taken or suite_of(group) != DERIVED}
    if catalogue == run.catalogue:
        return run
    questions = {name: own for name, own in run.open_questions.items() if f"{DERIVED}/{name}" in taken}
    return replace(run, catalogue=catalogue, open_questions=questions)


def _record_digests(expectations: Expectations, run: Run) -> None:
    """The entries belong to other options, and stay as they are."""
    if run.subject.backend != expectations.main.subject.backend:
        raise HarnessError(f"digests are recorded for the main backend only, not for {run.subject}")
    expectations.digests.setdefault(run.subject.target, {}).update(run.bits())


def _note_open_questions(expectations: Expectations, run: Run) -> None:
    """What the derived suite cannot judge, for the operators that the run generated."""
    for operator, questions in run.open_questions.items():
        unjudged = {cell: why for cell, why in expectations.unjudged.items() if split_cell(cell)[0] != operator}
        expectations.unjudged = unjudged | questions["unjudged"]
        others = {name: item for name, item in expectations.disagreements.items() if item.operator != operator}
        own = {name: Disagreement(operator, testimony) for name, testimony in questions["disagreements"].items()}
        expectations.disagreements = others | own


def _note_gaps(expectations: Expectations, run: Run) -> None:
    """List the cases without a result, so that totals are over the whole suite."""
    main, column = expectations.main, expectations.column(run.subject)
    if run.catalogue and run.onnx == (main.onnx or run.onnx):
        elsewhere = {n: group for n, group in expectations.unrecorded.items() if suite_of(group) not in run.suite_sizes}
        expectations.unrecorded = elsewhere | run.catalogue
    expectations.unrecorded = {n: group for n, group in expectations.unrecorded.items() if n not in main.entries}
    gaps = expectations.all_cases().keys() - expectations.recorded(run.subject).keys()
    column.skipped = {name: why for name, why in (column.skipped | run.skip_reasons).items() if name in gaps}


def brief(entry: Entry) -> Entry:
    """Returns the entry without what the main entry already says about the model."""
    facts = replace(entry, opset=None, ops=(), types=(), tolerance=(), witnesses=(), fingerprint="")
    facts = replace(facts, nodes={name: replace(node, witnesses=()) for name, node in entry.nodes.items()})
    return replace(facts, cells=entry.cells if entry.stamped else (), max_abs_error=entry.max_abs_error or None)


def _store_main(main: Column, name: str, result: Result, same_release: bool) -> None:
    recorded = main.entries.get(name)
    entry = settle(recorded, result)
    # One release has one set of official cases, even if a few of them draw other inputs on each machine.
    if recorded and recorded.fingerprint and same_release and entry.suite in OFFICIAL_SUITES:
        entry = replace(entry, fingerprint=recorded.fingerprint)
    main.entries[name] = entry


def _store_beside(column: Column, name: str, result: Result, inherited: Entry | None) -> None:
    """A target's own line stays once it has one, even to repeat the main entry: only a run can have improved it."""
    column.unrecorded.discard(name)
    own = column.entries.get(name)
    inherited = inherited and _without_reasons(inherited)
    settled = brief(settle(own or inherited, result))
    if own or inherited is None or settled != brief(inherited):
        column.entries[name] = settled


def _without_reasons(entry: Entry) -> Entry:
    """What was accepted on the main target is not thereby accepted on another."""
    return replace(entry, accepted="", nodes={name: replace(node, accepted="") for name, node in entry.nodes.items()})


def _follow_main(target: Column, main: Column, before: dict[str, Entry]) -> None:
    """A new case or a new verdict has not run on the other targets yet, and a dropped case is gone from them too."""
    news = {name for name, now in main.entries.items() if name not in before or before[name].outcomes != now.outcomes}
    dropped = before.keys() - main.entries.keys()
    target.unrecorded = (target.unrecorded | (news - target.entries.keys())) - dropped
    for name in dropped:
        target.entries.pop(name, None)
