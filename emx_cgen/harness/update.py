"""Turn results into expectations, touching only the entries that really changed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.files import locked, write_files
from emx_cgen.harness import store
from emx_cgen.harness.entries import OFFICIAL_SUITES, Entry, suite_of
from emx_cgen.harness.publishing import matrix
from emx_cgen.harness.runs import Run
from emx_cgen.harness.store import Column, Expectations
from emx_cgen.harness.verdicts import Result, settle


def record(folder: Path, runs: Sequence[Run]) -> list[Path]:
    """Update the folder and its support matrix. Returns the files that changed."""
    with locked(folder):
        expectations = store.load(folder)  # read under the lock: another update may just have ended
        # Comparing renderings, not bytes, leaves alone a file that differs only in layout or line ends.
        before = store.render(expectations)
        for run in runs:
            apply_run(expectations, run)
        after = store.render(expectations)
        changes = {folder / path: after.get(path) for path in [*after, *before] if after.get(path) != before.get(path)}
        if not matrix.is_current(matrix_path := matrix.path_for(folder), text := matrix.render(expectations)):
            changes[matrix_path] = text
        write_files(changes)
    return list(changes)


def apply_run(expectations: Expectations, run: Run) -> None:
    if not expectations.main.subject.backend:
        expectations.main.subject = run.main_subject
    main = expectations.main
    if run.subject != main.subject and run.subject not in expectations.others:
        unrecorded = set(main.entries) if expectations.is_target(run.subject) else set()
        expectations.others[run.subject] = Column(run.subject, unrecorded=unrecorded)
    column = expectations.column(run.subject)
    missing = run.missing()
    if column.onnx not in ("", run.onnx) and any(missing.get(suite, 1) for suite in OFFICIAL_SUITES):
        raise HarnessError(
            f"the entries belong to onnx {column.onnx} and the results to onnx {run.onnx}; "
            "moving to another release takes the results of every official case"
        )
    column.onnx, column.options, column.max_opset = run.onnx, run.options, run.max_opset
    if run.subject.backend != main.subject.backend:  # the project's own version is that of the commit
        column.version = run.version
    if column is main or not expectations.operators:
        expectations.operators = run.operators

    known_before = set(main.entries)
    for name, result in run.results.items():
        if column is main:
            main.entries[name] = settle(main.entries.get(name), result)
        else:
            _store_beside(column, name, result, main.entries.get(name) if expectations.is_target(run.subject) else None)
    # Only a run of a whole suite proves that a case is gone.
    for name, entry in list(column.entries.items()):
        if missing.get(entry.suite) == 0 and name not in run.results and name not in run.skipped:
            del column.entries[name]
    for subject, target in expectations.others.items():
        if expectations.is_target(subject):
            _follow_main(target, main, known_before)
    _note_gaps(expectations, run)


def _note_gaps(expectations: Expectations, run: Run) -> None:
    """List the cases without a result, so that totals are over the whole suite."""
    main, column = expectations.main, expectations.column(run.subject)
    if run.catalogue and run.onnx == (main.onnx or run.onnx):
        elsewhere = {n: group for n, group in expectations.unrecorded.items() if suite_of(group) not in run.suite_sizes}
        expectations.unrecorded = elsewhere | run.catalogue
    expectations.unrecorded = {n: group for n, group in expectations.unrecorded.items() if n not in main.entries}
    gaps = expectations.all_cases().keys() - expectations.recorded(run.subject).keys()
    column.skipped = {name: why for name, why in (column.skipped | run.skip_reasons).items() if name in gaps}


def _brief(entry: Entry) -> Entry:
    """Without what the main entry already says about the model."""
    facts = replace(entry, opset=None, ops=(), types=(), tolerance=(), fingerprint="")
    return replace(facts, cells=entry.cells if entry.stamped else (), max_abs_error=entry.max_abs_error or None)


def _store_beside(column: Column, name: str, result: Result, inherited: Entry | None) -> None:
    column.unrecorded.discard(name)
    own = column.entries.get(name)
    settled = _brief(settle(own or (inherited and replace(inherited, accepted="")), result))
    if inherited is not None:
        unchanged = settled == own
        same_as_main = settled == _brief(replace(inherited, accepted=""))
        if same_as_main or (not unchanged and _brief(settle(inherited, result)) == _brief(inherited)):
            column.entries.pop(name, None)
            return
    column.entries[name] = settled


def _follow_main(target: Column, main: Column, known_before: set[str]) -> None:
    """A new case has not run on the other targets yet, and a dropped one is gone from them too."""
    dropped = known_before - set(main.entries)
    target.unrecorded = (target.unrecorded | (set(main.entries) - known_before - set(target.entries))) - dropped
    for name in dropped:
        target.entries.pop(name, None)
