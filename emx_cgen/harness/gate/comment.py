"""The gate's verdict as Markdown for a pull request, and as JSON."""

from collections.abc import Iterator
from typing import Any

from emx_cgen.harness.gate.diff import Change, Diff, Gap
from emx_cgen.harness.publishing import causes
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.publishing.markdown import literal, shorten, table
from emx_cgen.harness.records.entries import DERIVED, Entry
from emx_cgen.harness.records.expectations import Expectations
from emx_cgen.harness.records.verdicts import holds_ulp

TITLES = {
    "setup": "Changed setup",
    "regression": "Regressions",
    "removed": "Removed cases",
    "ulp_grown": "ULP grown",
    "unproven": "Claims without a run",
    "marked": "Marked as flaky or not to be run",
    "widened": "Tolerance widened",
    "case_changed": "The case changed",
    "fix": "Fixes",
    "ulp_changed": "Other ULP changes",
    "changed": "Changed failures",
    "added": "Added cases",
}
_LONGEST_REASON = 1000
_MOST_CAUSES = 10
_LONGEST_COMMENT = 60_000  # GitHub refuses a comment of more than 65,536 characters


def _score(expectations: Expectations, derived: bool = False) -> tuple[int, int]:
    entries = [entry for entry in expectations.main.entries.values() if (entry.suite == DERIVED) == derived]
    return sum(entry.status == "pass" for entry in entries), len(entries)


def to_json(result: Diff) -> dict[str, Any]:
    def side(expectations: Expectations) -> dict[str, Any]:
        passed, cases = _score(expectations)
        return {"onnx": expectations.main.onnx, "cases": cases, "passed": passed}

    changes = [
        {
            "kind": change.kind,
            "case": change.case,
            "node": change.node,
            "backend": change.subject.backend,
            "target": change.subject.target,
            "before": change.before and change.before.to_json(),
            "after": change.after and change.after.to_json(),
            "note": change.note,
            "accepted": change.accepted,
            "blocks": change.blocks,
        }
        for change in result.changes
    ]
    rows = [{**vars(gap.subject), "problem": gap.problem, "cases": gap.cases} for gap in result.gaps or []]
    gaps = None if result.gaps is None else rows
    counts = {kind: sum(change.kind == kind for change in result.changes) for kind in TITLES}
    sides = {"base": side(result.base), "head": side(result.head)}
    sides["head"]["passes_lost_to_onnx"] = len(result.lost_to_onnx)
    return {"passed": result.passed, **sides, "counts": counts, "changes": changes, "gaps": gaps}


def to_markdown(result: Diff) -> str:
    """Short enough for a pull-request comment: long lists are cut, blocking changes last of all."""
    likely = _causes(result)
    for rows in (200, 100, 50, 20, 5, 1):
        sections = [part for kind in TITLES for part in _section(kind, result.changes, rows)]
        text = "\n\n".join([*_opening(result), *_gaps(result.gaps or [], min(rows, 20)), *likely, *sections]) + "\n"
        if len(text) <= _LONGEST_COMMENT:
            break
    return text


def _opening(result: Diff) -> Iterator[str]:
    blocking = [change for change in result.changes if change.blocks]
    faults = [f"{len(blocking)} blocking change(s)"] if blocking else []
    faults += ["the results do not bear out the expectations"] if result.gaps else []
    calm = "✅ nothing blocks" if result.changes else "✅ no changes"
    verdict = "❌ " + ", and ".join(faults) if faults else calm
    if lost := len(result.lost_to_onnx):
        loss = f"{lost} pass(es) lost in the move to onnx {literal(result.head.main.onnx)}"
        verdict = f"{verdict}; {loss}" if faults else f"⚠️ {loss}; nothing blocks"
    yield f"## ONNX conformance: {verdict}"
    for label, derived in ("Passing", False), ("Passing derived cases", True):
        (before, old_total), (after, total) = _score(result.base, derived), _score(result.head, derived)
        if old_total or total or not derived:
            yield f"{label}: {before} of {old_total} → **{after} of {total}** ({after - before:+d})."
    base, head = result.base.main, result.head.main
    if base.onnx and head.onnx and base.onnx != head.onnx:
        yield f"onnx moved from {literal(base.onnx)} to {literal(head.onnx)}."
    if result.gaps is None and result.changes:
        yield "No results were given, so nothing here was checked against a run."
    elif result.gaps == []:
        yield "The results cover every entry that was to run, and agree."
    if any(change.kind != "unproven" for change in blocking):
        yield (
            "Undo each ❌ change, or say why it is intended: `emx-cgen conformance accept --reason TEXT [CASE...]`. "
            'That writes `"accepted"` into a changed entry, and lists a removed one under `"retired"`.'
        )
    if any(change.kind == "unproven" for change in blocking):
        yield "A claim for a target needs a run on it: restore the line, and record it with `--update-expectations`."


def _causes(result: Diff) -> list[str]:
    """The groups of triage that the regressions fall into, if there are several regressions."""
    regressions = [change for change in result.changes if change.kind == "regression"]
    if len(regressions) < 2:
        return []
    ledger = Ledger(result.head)
    rows: list[tuple[Any, ...]] = []
    for column, subject in enumerate(ledger.subjects):
        names = {change.name for change in regressions if change.subject == subject}
        for group in causes.groups(ledger, column) if names else ():
            if own := [name for name in group.members if name in names]:
                texts = shorten(group.cause, 200), subject.target, shorten(own[0], 120)
                rows.append((len(own), *map(literal, texts)))
    rows.sort(key=lambda row: -row[0])
    shown = table(["Regressions", "Cause", "Target", "Such as"], rows[:_MOST_CAUSES])
    return ["### Likely causes", shown] if rows else []


def _gaps(gaps: list[Gap], most_rows: int) -> Iterator[str]:
    if gaps:
        yield "### Results"
    for gap in gaps[:most_rows]:
        lines = [f"❌ {literal(shorten(str(gap.subject), 120))}: {literal(shorten(gap.problem, 300))}"]
        lines += [f"- {literal(shorten(case, _LONGEST_REASON))}" for case in gap.cases[:most_rows]]
        yield "\n".join(lines + [f"- {more}" for more in _rest(len(gap.cases) - most_rows)])
    yield from _rest(len(gaps) - most_rows)


def _rest(count: int) -> list[str]:
    return [f"… and {count} more; `--json` lists them all."] if count > 0 else []


def _section(kind: str, changes: list[Change], most_rows: int) -> Iterator[str]:
    members = [change for change in changes if change.kind == kind]
    members.sort(key=lambda change: (not change.blocks, not change.gated, not change.got_worse))
    if not members:
        return
    rows = [
        [
            ("❌ " if change.blocks else "") + literal(shorten(change.name, 120)),
            literal(change.subject.target),
            _state(change.before),
            _state(change.after),
            _note(change),
        ]
        for change in members[:most_rows]
    ]
    title = f"{TITLES[kind]} ({len(members)})"
    folded = not (members[0].gated or members[0].got_worse) and len(members) > 10
    yield f"<details><summary>{title}</summary>" if folded else f"### {title}"
    yield table(["Case", "Target", "Before", "After", "Reason"], rows)
    yield from _rest(len(members) - most_rows)
    if folded:
        yield "</details>"


def _state(entry: Entry | None) -> str:
    if entry is None:
        return "–"
    if entry.status != "pass" or not holds_ulp(entry):
        return literal(entry.outcome)
    return f"pass, {entry.ulp} ULP" + ("" if entry.ulp or entry.is_exact else ", not exact")


def _note(change: Change) -> str:
    note = literal(shorten(change.note, 200))
    if change.accepted:
        return f"{note} accepted: {literal(shorten(change.accepted, 300))}".strip()
    return note or (literal(shorten(change.after.reason, _LONGEST_REASON)) if change.after else "")
