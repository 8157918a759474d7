"""The gate: what changed between two sets of expectations, and whether that may be merged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from emx_cgen.harness.entries import Entry
from emx_cgen.harness.publishing import summary
from emx_cgen.harness.publishing.markdown import literal, shorten, table
from emx_cgen.harness.store import MANIFEST, Expectations, Subject
from emx_cgen.harness.verdicts import HEADROOM, ulp_limit

_TITLES = {
    "regression": "Regressions",
    "removed": "Removed cases",
    "ulp_grown": "ULP grown past the headroom",
    "fix": "Fixes",
    "ulp_changed": "Other ULP changes",
    "changed": "Changed failures",
    "added": "Added cases",
}
_GATED = ("regression", "removed", "ulp_grown")
_LONGEST_COMMENT = 60_000  # GitHub refuses a comment of more than 65,536 characters


@dataclass(frozen=True)
class Change:
    kind: str  # a key of _TITLES
    subject: Subject
    case: str
    before: Entry | None
    after: Entry | None
    accepted: str  # the written reason that lets it through

    @property
    def blocks(self) -> bool:
        return self.kind in _GATED and not self.accepted


@dataclass(frozen=True)
class Diff:
    base: Expectations
    head: Expectations
    changes: list[Change]

    @property
    def passed(self) -> bool:
        return not any(change.blocks for change in self.changes)


def diff(base: Expectations, head: Expectations) -> Diff:
    """Compare the main backend on all its targets. Comparison backends are not the project's to answer for."""
    main_subject = head.main.subject if head.main.subject.backend else base.main.subject
    changes = list(_changes(main_subject, base.main.entries, head.main.entries, head.retired))
    # A target inherits the main entries: a change that it merely inherits is listed once.
    listed = {(change.case, change.before, change.after) for change in changes}
    targets = {subject for side in (base, head) for subject in side.others if side.is_target(subject)}
    for subject in sorted(targets):
        before = base.recorded(subject) if subject in base.subjects() else {}
        after = head.recorded(subject) if subject in head.subjects() else {}
        for change in _changes(subject, before, after, head.retired):
            if (change.case, change.before, change.after) not in listed:
                changes.append(change)
    return Diff(base, head, changes)


def _changes(
    subject: Subject, base: dict[str, Entry], head: dict[str, Entry], retired: dict[str, str]
) -> Iterator[Change]:
    for name in sorted(base.keys() | head.keys()):
        before, after = base.get(name), head.get(name)
        if not (kind := _kind(before, after)):
            continue
        if after is None:
            accepted = retired.get(name) or ("" if head else retired.get(subject.target, ""))
        else:  # a reason that was there before was written for an earlier regression
            accepted = after.accepted if before and after.accepted.strip() != before.accepted.strip() else ""
        yield Change(kind, subject, name, before, after, accepted.strip() if kind in _GATED else "")


def _kind(before: Entry | None, after: Entry | None) -> str:
    if before is None or after is None:
        return "added" if before is None else "removed"
    if after.severity > before.severity:
        return "regression"
    if after.status != "pass":
        return "changed" if after.outcome != before.outcome else ""
    if before.status != "pass":
        return "fix"
    if after.ulp > ulp_limit(before.ulp):
        return "ulp_grown"
    return "ulp_changed" if after.ulp != before.ulp else ""


def to_json(result: Diff) -> dict[str, Any]:
    def side(expectations: Expectations) -> dict[str, Any]:
        entries = expectations.main.entries
        return {"onnx": expectations.main.onnx, "cases": len(entries), "passed": summary.passes(entries.values())}

    changes = [
        {
            "kind": change.kind,
            "case": change.case,
            "backend": change.subject.backend,
            "target": change.subject.target,
            "before": change.before and change.before.to_json(),
            "after": change.after and change.after.to_json(),
            "accepted": change.accepted,
            "blocks": change.blocks,
        }
        for change in result.changes
    ]
    counts = {kind: sum(change.kind == kind for change in result.changes) for kind in _TITLES}
    sides = {"base": side(result.base), "head": side(result.head)}
    return {"passed": result.passed, **sides, "counts": counts, "changes": changes}


def to_markdown(result: Diff) -> str:
    """Short enough for a pull-request comment: long lists are cut, blocking changes last of all."""
    for rows in (200, 100, 50, 20, 5):
        sections = [part for kind in _TITLES for part in _section(kind, result.changes, rows)]
        text = "\n\n".join([*_opening(result), *sections]) + "\n"
        if len(text) <= _LONGEST_COMMENT:
            break
    return text


def _opening(result: Diff) -> Iterator[str]:
    blocking = [change for change in result.changes if change.blocks]
    verdict = f"❌ {len(blocking)} blocking change(s)" if blocking else "✅ nothing blocks"
    yield f"## ONNX conformance: {verdict if result.changes else '✅ no changes'}"
    base, head = result.base.main, result.head.main
    before, after = summary.passes(base.entries.values()), summary.passes(head.entries.values())
    yield f"Passing: {before} of {len(base.entries)} → **{after} of {len(head.entries)}** ({after - before:+d})."
    if base.onnx and head.onnx and base.onnx != head.onnx:
        yield f"onnx moved from {literal(base.onnx)} to {literal(head.onnx)}."
    if any(change.after for change in blocking):
        yield (
            'Fix each ❌ case, or say why the change is intended by adding `"accepted": "the reason"` to its entry. '
            f"The headroom for ULP is {HEADROOM}."
        )
    if any(change.after is None for change in blocking):
        yield f'Restore each removed case or target, or give its name and a reason under `"retired"` in `{MANIFEST}`.'


def _section(kind: str, changes: list[Change], most_rows: int) -> Iterator[str]:
    members = sorted((change for change in changes if change.kind == kind), key=lambda change: not change.blocks)
    if not members:
        return
    rows = [
        [
            ("❌ " if change.blocks else "") + literal(shorten(change.case, 120)),
            literal(change.subject.target),
            _state(change.before),
            _state(change.after),
            _note(change),
        ]
        for change in members[:most_rows]
    ]
    title = f"{_TITLES[kind]} ({len(members)})"
    folded = kind not in _GATED and len(members) > 10
    yield f"<details><summary>{title}</summary>" if folded else f"### {title}"
    yield table(["Case", "Target", "Before", "After", "Reason"], rows)
    if len(members) > most_rows:
        yield f"… and {len(members) - most_rows} more; `--json` lists them all."
    if folded:
        yield "</details>"


def _state(entry: Entry | None) -> str:
    if entry is None:
        return "–"
    return f"pass, {entry.ulp} ULP" if entry.status == "pass" else literal(entry.outcome)


def _note(change: Change) -> str:
    if change.accepted:
        return f"accepted: {literal(shorten(change.accepted, 300))}"
    return literal(shorten(change.after.reason, 160)) if change.after else ""
