"""What changed between two sets of expectations, and which of the changes need a written reason."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from emx_cgen.harness.records.entries import OFFICIAL_SUITES, Entry, node_name, paired
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.records.verdicts import case_differs, holds_ulp, is_looser, tolerance_text

_WORSE = ("regression", "ulp_grown")


@dataclass(frozen=True)
class Change:
    kind: str  # a key of comment.TITLES
    subject: Subject
    case: str  # for a change of the setup, the setting
    before: Entry | None
    after: Entry | None
    gated: bool = False
    accepted: str = ""  # the written reason that lets it through
    note: str = ""
    node: str = ""  # if only one node of the case is meant

    @property
    def name(self) -> str:
        return node_name(self.case, self.node)

    @property
    def got_worse(self) -> bool:
        before, after = self.before, self.after
        return bool(before and after and (after.severity > before.severity or after.ulp > before.ulp))

    @property
    def blocks(self) -> bool:
        return self.gated and not self.accepted


@dataclass(frozen=True)
class Gap:
    """A way in which the results of the runs fail to bear out the expectations."""

    subject: Subject
    problem: str
    cases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Diff:
    base: Expectations
    head: Expectations
    changes: list[Change]
    gaps: list[Gap] | None = None  # None if no results were given

    @property
    def passed(self) -> bool:
        return not self.gaps and not any(change.blocks for change in self.changes)

    @property
    def lost_to_onnx(self) -> list[Change]:
        """The passes that went with a move to another onnx release. Most of them do not block."""
        if self.base.main.onnx == self.head.main.onnx:
            return []
        passed = (change for change in self.changes if change.before and change.before.status == "pass")
        return [change for change in passed if not change.after or change.after.status != "pass"]


def diff(base: Expectations, head: Expectations) -> Diff:
    """Compare the main backend on all its targets. Comparison backends are not the project's to answer for."""
    subject = head.main.subject if head.main.subject.backend else base.main.subject
    changes = list(_setup_changes(subject, base.main, head.main)) if base.main.subject.backend else []
    for name in sorted(base.main.entries.keys() | head.main.entries.keys()):
        changes += _changes(base, head, subject, name, base.main.entries.get(name), head.main.entries.get(name))
    old, new = _targets(base), _targets(head)
    for target in sorted(old.keys() | new.keys()):
        changes += _target_changes(base, head, old.get(target), new.get(target))
    return Diff(base, head, changes)


def touched(base: Expectations, head: Expectations, subject: Subject) -> set[str]:
    """The cases for which `head` claims on `subject` what `base` did not, so that a run has to bear them out."""
    column, after = head.column(subject), head.expected(subject)
    if subject not in base.subjects() or base.column(subject).onnx != column.onnx:
        return set(after)
    if any(_setup_changes(subject, base.column(subject), column)):
        return set(after)
    before, now_recorded = base.expected(subject), base.column(subject).unrecorded - column.unrecorded
    return {
        name
        for name, entry in after.items()
        if not entry.is_marked
        and (
            name not in before or name in now_recorded or _differ(before[name], entry) or _case_change(base, head, name)
        )
    }


def _differ(before: Entry, after: Entry) -> bool:
    return before.widened != after.widened or any(_kind(*pair) for pair in paired(before, after).values())


def is_new_reason(reason: str, *earlier: str) -> bool:
    """A reason that was there before was written for an earlier change."""
    return reason.split() not in [[], *(text.split() for text in earlier)]


def _targets(expectations: Expectations) -> dict[str, Column]:
    return {
        subject.target: column for subject, column in expectations.others.items() if expectations.is_target(subject)
    }


def _setup_changes(subject: Subject, before: Column, after: Column) -> Iterator[Change]:
    settings: dict[str, tuple[object, object]] = {
        "backend": (before.subject.backend, after.subject.backend),
        "target": (before.subject.target, after.subject.target),
        "backend options": (before.options or "{}", after.options or "{}"),
        "--max-opset": (before.max_opset, after.max_opset),
    }
    accepted = after.accepted.strip() if is_new_reason(after.accepted, before.accepted) else ""
    for setting, (old, new) in settings.items():
        if old != new:
            yield Change("setup", subject, setting, None, None, True, accepted, f"{old or 'none'} → {new or 'none'}")


def _target_changes(base: Expectations, head: Expectations, old: Column | None, new: Column | None) -> Iterator[Change]:
    """A target inherits the main entries, and a change that it merely inherits is listed once."""
    column = new or old
    assert column
    if old and new:
        yield from _setup_changes(new.subject, replace(old, subject=new.subject), new)
    befores = base.recorded(old.subject) if old else {}
    afters = head.recorded(new.subject) if new else {}
    for name in sorted(befores.keys() | afters.keys()):
        before, after = befores.get(name), afters.get(name)
        main_before, main_after = base.main.entries.get(name), head.main.entries.get(name)
        if (before, after) == (main_before, main_after) or (main_before and not main_after and not after):
            continue
        had_line, has_line = (bool(side and name in side.entries) for side in (old, new))
        if new and before and not after and main_after and not had_line and before.outcomes != main_after.outcomes:
            continue  # the main verdict changed, and the target has not run the case since
        for change in _changes(base, head, column.subject, name, before, after):
            if change.kind == "case_changed" and before and after and not _differ(before, after):
                continue
            if after is None and not afters and not change.accepted:
                change = replace(change, accepted=head.retired.get(column.subject.target, "").strip())
            if after and had_line and not has_line and not change.gated:  # an update never removes such a line
                change = replace(change, kind="unproven", gated=True, note="its line was deleted")
            yield change


def _changes(
    base: Expectations, head: Expectations, subject: Subject, name: str, before: Entry | None, after: Entry | None
) -> Iterator[Change]:
    """The changes of one case: one for each node, unless the case itself changed."""
    if before is None:
        yield Change("added", subject, name, None, after)
        return
    if after is None:
        yield Change("removed", subject, name, before, None, True, head.retired.get(name, "").strip())
        return
    main = base.main.entries.get(name, before)

    def reason(node: str = "") -> str:
        written, *earlier = ((entry.node(node) if node else entry).accepted for entry in (after, before, main))
        return written.strip() if is_new_reason(written, *earlier, before.accepted) else ""

    if any(new > old for old, new in zip(before.widened or (-1, -1), after.widened)):
        why = after.widened_reason if is_new_reason(after.widened_reason, before.widened_reason) else reason()
        yield Change("widened", subject, name, before, after, True, why, "rtol {:g}, atol {:g}".format(*after.widened))
    if (note := _case_change(base, head, name)) and not (after.is_marked and _kind(before, after) == "marked"):
        gated = _case_change_is_gated(base, head, name)
        yield Change("case_changed", subject, name, before, after, gated, reason() if gated else "", note)
        return
    for node, (old, new) in paired(before, after).items():
        if (kind := _kind(old, new)) == "marked":
            allowed = f"allows {', '.join(new.allows)};" if new.allows else ""
            is_explained = new.status != old.status or is_new_reason(new.reason, old.reason)
            why = f"{new.reason} ({new.link})" if is_explained else reason(node)
            yield Change(kind, subject, name, old, new, True, why, allowed, node)
        elif kind:
            gated = kind in _WORSE
            yield Change(kind, subject, name, old, new, gated, reason(node) if gated else "", node=node)


def _kind(before: Entry, after: Entry) -> str:
    if after.is_marked:
        is_new = after.status != before.status or not set(after.allows) <= set(before.allows)
        return "marked" if is_new else "ulp_grown" if after.ulp > before.ulp else ""
    if after.severity > before.severity:
        return "regression"
    if after.status != "pass":
        return "changed" if after.outcome != before.outcome else ""
    if before.status != "pass":  # a mark keeps the figure of the pass that it replaced
        return "ulp_grown" if before.is_marked and before.max_ulp is not None and after.ulp > before.ulp else "fix"
    if after.ulp < before.ulp and holds_ulp(after):
        return "ulp_changed"
    return "ulp_grown" if _figures_rose(before, after) else ""


def _figures_rose(before: Entry, after: Entry) -> bool:
    """Headroom is for runs. Granted to entries too, it would compound with each commit."""
    if not holds_ulp(before):
        return False
    if after.ulp > before.ulp or not holds_ulp(after):
        return True
    if before.sum_abs_error is not None and (after.sum_abs_error or math.inf) > before.sum_abs_error:
        return True  # without this figure, the rule on noise would excuse more
    return before.max_abs_error is not None and (after.max_abs_error or 0) > before.max_abs_error


def _case_change(base: Expectations, head: Expectations, name: str) -> str:
    """How the case itself changed, by the main entries, which describe it."""
    before, after = base.main.entries.get(name), head.main.entries.get(name)
    if before is None or after is None:
        return ""
    if is_looser(before, after):
        return f"the case changed: its tolerance grew from {tolerance_text(before)} to {tolerance_text(after)}"
    if before.suite != after.suite:
        return f"the case changed: it moved from the suite {before.suite} to {after.suite}"
    if before.fingerprint and not after.fingerprint:
        return "the case changed, or may have: its fingerprint is gone"
    facts = [(entry.opset, entry.ops, entry.types) for entry in (before, after)]
    if case_differs(before, after) or (before.ops and after.ops and facts[0] != facts[1]):
        return "the case changed: another model, or other data"
    return ""


def _case_change_is_gated(base: Expectations, head: Expectations, name: str) -> bool:
    """What a new onnx does to its cases is nobody's fault here. Any other change may bend a case to fit a backend."""
    before, after = base.main.entries[name], head.main.entries[name]
    if before.suite != after.suite or after.suite not in OFFICIAL_SUITES:
        return True
    return bool(before.fingerprint and not after.fingerprint) or base.main.onnx == head.main.onnx
