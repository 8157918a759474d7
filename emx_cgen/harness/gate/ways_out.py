"""What people write into the expectations: why a change is intended, and which cases cannot be trusted."""

from collections.abc import Container, Sequence
from dataclasses import replace

from emx_cgen.errors import HarnessError
from emx_cgen.harness.gate.diff import Change, diff
from emx_cgen.harness.records.entries import Entry, is_link
from emx_cgen.harness.records.store import Expectations, Subject
from emx_cgen.harness.records.update import brief


def accept(base: Expectations | None, head: Expectations, reason: str, names: Sequence[str]) -> list[Change]:
    """Write `reason` wherever a change blocks, or only for `names`, which are cases or targets. Returns those changes.

    Without a base, nothing is known to block, and the reason goes into the main entries of the names.
    """
    reason = _checked(reason)
    if base is None:
        _check_known(names, head.main.entries)
        chosen = [Change("regression", head.main.subject, name, None, head.main.entries[name]) for name in names]
    else:
        blocking = [change for change in diff(base, head).changes if change.blocks and change.kind != "unproven"]
        if idle := [name for name in names if not any(name in (c.case, c.subject.target) for c in blocking)]:
            raise HarnessError(f"no change of {idle[0]!r} needs a reason; check the name, or name another --base")
        chosen = [change for change in blocking if not names or {change.case, change.subject.target} & set(names)]
    for change in chosen:
        _write_reason(head, change, reason)
    if base is not None:
        settled = {(change.subject, change.case) for change in chosen}
        for change in diff(base, head).changes:
            if change.blocks and (change.subject, change.case) in settled:
                raise HarnessError(f"{change.case} already had that reason, for an earlier change; say what is new")
    return chosen


def _write_reason(head: Expectations, change: Change, reason: str) -> None:
    column = head.column(change.subject)
    if change.kind == "setup":
        column.accepted = reason
    elif change.after is None:
        head.retired[change.case if change.subject in head.subjects() else change.subject.target] = reason
    else:
        entry = change.after if column is head.main else brief(change.after)
        column.entries[change.case] = replace(entry, accepted=reason)


def mark(expectations: Expectations, subject: Subject, names: Sequence[str], status: str, why: str, link: str) -> None:
    """Replace the verdicts by a mark. A case need not have run: it may be one that hangs the machine."""
    why = _checked(why)
    if not is_link(link):
        raise HarnessError(f"{link!r} is no http or https address; link to where the problem is tracked")
    groups, column, expected = expectations.all_cases(), expectations.column(subject), expectations.expected(subject)
    _check_known(names, groups)
    for name in names:
        entry = expected.get(name, Entry(status, group=groups[name]))
        figure = entry.max_ulp if entry.status == "pass" or entry.is_marked else None  # held against a later pass
        entry = replace(entry, status=status, stage="", reason=why, link=link, accepted="", max_ulp=figure)
        entry = replace(entry, max_abs_error=None, sum_abs_error=None)
        column.entries[name] = entry if column is expectations.main else brief(entry)
        column.unrecorded.discard(name)
        column.skipped.pop(name, None)
        if column is expectations.main:
            expectations.unrecorded.pop(name, None)


def unmark(expectations: Expectations, subject: Subject, names: Sequence[str]) -> None:
    """Leave the cases unrecorded, for the next update to fill in."""
    column = expectations.column(subject)
    for name in dict.fromkeys(names):
        if name not in column.entries or not column.entries[name].is_marked:
            raise HarnessError(f"{name!r} has no mark for {subject}; check the name, and --target")
        group = column.entries.pop(name).group
        if column is expectations.main:
            expectations.unrecorded[name] = group
        elif expectations.is_target(subject):
            column.unrecorded.add(name)


def _checked(reason: str) -> str:
    if not reason.strip():
        raise HarnessError("the reason is empty; say why, for whoever reviews the change")
    return reason.strip()


def _check_known(names: Sequence[str], known: Container[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise HarnessError(f"the expectations know no case called {unknown[0]!r}; check the name")
