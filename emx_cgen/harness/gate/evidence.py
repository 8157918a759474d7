"""Hold the expectations to the results of the runs: every entry ran, on this code and with this setup, and agrees."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from emx_cgen.harness.gate.diff import Diff, Gap, touched
from emx_cgen.harness.records.entries import DERIVED, Entry
from emx_cgen.harness.records.expectations import Expectations, Subject
from emx_cgen.harness.records.runs import Run
from emx_cgen.harness.records.selection import in_shard, slice_of
from emx_cgen.harness.records.source import Source
from emx_cgen.harness.records.verdicts import case_differs, contradiction, ulp_fell


def check(result: Diff, runs: Sequence[Run], mismatch: Callable[[Source], str], all_targets: bool) -> Diff:
    """`mismatch` says how some code differs from the code under test. `all_targets` lets no target go without a run."""
    head, gaps = result.head, []
    subjects = [subject for subject in head.subjects() if subject == head.main.subject or head.is_target(subject)]
    for subject in sorted({run.subject for run in runs if head.is_target(run.subject)} - set(subjects)):
        gaps.append(Gap(subject, "there are results for this target, but no expectations"))
    for subject in subjects:
        usable = []
        for run in (run for run in runs if run.subject == subject):
            if problem := _other_setup(head, run) or mismatch(run.source):
                gaps.append(Gap(subject, f"some results do not count: {problem}"))
            else:
                usable.append(run)
        gaps += _gaps(result, subject, usable, all_targets)
    # An entry that changed has to have a result that agrees, or else it is among the gaps.
    changes = [replace(c, kind="fix", gated=False, note="") if c.kind == "unproven" else c for c in result.changes]
    return replace(result, changes=result.changes if gaps else changes, gaps=list(dict.fromkeys(gaps)))


def _other_setup(head: Expectations, run: Run) -> str:
    column = head.column(run.subject)
    settings = {
        "onnx": (run.onnx, column.onnx),
        "the backend options": (run.options or "{}", column.options or "{}"),
        "--max-opset": (run.max_opset, column.max_opset),
    }
    problems = (f"they ran with {name} {ran}, not {want}" for name, (ran, want) in settings.items() if ran != want)
    return next(problems, "")


def _gaps(result: Diff, subject: Subject, runs: list[Run], all_targets: bool) -> Iterator[Gap]:
    head = result.head
    expected, recorded = head.expected(subject), head.recorded(subject)
    changed = touched(result.base, head, subject) & recorded.keys()
    needed = (changed | _in_scope(head, subject, runs, all_targets)) & recorded.keys()
    ran = {name for run in runs for name in run.results}
    if absent := sorted(name for name in needed - ran if expected[name].status != "do_not_run"):
        cause = "a shard is missing, or cases were skipped or deselected" if runs else "no results are for this target"
        yield Gap(subject, f"{len(absent)} entry(ies) have no result: {cause}", tuple(absent))
    problems = {
        f"{name}: {problem}"
        for run in runs
        for name, got in run.results.items()
        if (problem := contradiction(expected.get(name), got))
    }
    if problems:
        yield Gap(subject, f"{len(problems)} result(s) disagree with their entries", tuple(sorted(problems)))

    def is_borne_out(name: str, entry: Entry) -> bool:
        got = [run.results[name] for run in runs if name in run.results]
        return not got or bool(entry.accepted.strip()) or not all(ulp_fell(entry, one) for one in got)

    own = head.column(subject).entries
    if inflated := sorted(name for name in changed & own.keys() if not is_borne_out(name, own[name])):
        yield Gap(subject, f"{len(inflated)} changed entry(ies) allow far more ULP than the runs show", tuple(inflated))
    excused = {c.case for c in result.changes if c.kind == "case_changed" and not c.gated and c.got_worse}
    invented = {
        name
        for run in runs
        for name in excused & run.results.keys()
        if case_differs(head.main.entries[name], run.results[name].entry)
    }
    if invented:
        yield Gap(subject, f"{len(invented)} fingerprint(s) are not those of the cases", tuple(sorted(invented)))


def _in_scope(head: Expectations, subject: Subject, runs: list[Run], all_targets: bool) -> set[str]:
    """The entries that the runs were to cover. The derived suite and the other suites are each a job of their own."""
    expected, is_main = head.expected(subject), subject == head.main.subject
    names: set[str] = set()
    for derived in (False, True):
        groups = {name: entry.group for name, entry in expected.items() if (entry.suite == DERIVED) == derived}
        scopes = {run.scope for run in runs if _is_of(run, derived)}
        if all_targets:
            scopes = {scope for scope in scopes if scope.slice}
        if (is_main and not derived) or (all_targets and not scopes):
            names |= groups.keys()
            continue
        for scope in scopes:
            members = slice_of(groups, expected, scope.slice) if scope.slice else set()
            names |= {name for name in members if is_main or all_targets or in_shard(name, scope.shard)}
    return names


def _is_of(run: Run, derived: bool) -> bool:
    if DERIVED not in run.suite_sizes:
        return not derived
    return derived or any(result.entry.suite != DERIVED for result in run.results.values())
