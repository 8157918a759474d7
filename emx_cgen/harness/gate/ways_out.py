"""What people write into the expectations: why a change is intended, and which cases cannot be trusted."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived import suite as derived
from emx_cgen.harness.gate.diff import Change, diff
from emx_cgen.harness.gate.update import brief
from emx_cgen.harness.records.entries import DERIVED, STATUSES, Entry, is_link, node_name
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.records.verdicts import USUAL_TOLERANCE


def accept(base: Expectations | None, head: Expectations, reason: str, names: Sequence[str]) -> list[Change]:
    """Write `reason` wherever a change blocks, or only for `names`: cases, nodes or targets. Returns those changes.

    Without a base, nothing is known to block, and the reason goes into the main entries of the names.
    """
    reason = _checked(reason)
    if base is None:
        entries = head.main.entries
        chosen = [Change("regression", head.main.subject, name, None, entries[name]) for name in _cases(names, entries)]
    else:
        blocking = [change for change in diff(base, head).changes if change.blocks and change.kind != "unproven"]
        labels = [{change.case, change.name, change.subject.target} for change in blocking]
        matches = {name: _matching(name, set().union(*labels)) for name in names}
        if idle := [name for name in names if not matches[name]]:
            raise HarnessError(f"no change of {idle[0]!r} needs a reason", "check the name, or name another --base")
        named = set().union(*matches.values())
        chosen = [change for change, own in zip(blocking, labels) if not names or own & named]
    for change in chosen:
        _write_reason(head, change, reason)
    if base is not None:
        settled = {(change.subject, change.name) for change in chosen}
        for change in diff(base, head).changes:
            if change.blocks and (change.subject, change.name) in settled:
                raise HarnessError(f"{change.name} already had that reason, for an earlier change", "say what is new")
    return chosen


def _write_reason(head: Expectations, change: Change, reason: str) -> None:
    column = head.column(change.subject)
    if change.kind == "setup":
        column.accepted = reason
    elif change.after is None:
        head.retired[change.case if change.subject in head.subjects() else change.subject.target] = reason
    else:
        entry = column.entries.get(change.case) or head.main.entries[change.case]
        if change.node in entry.nodes:
            entry = replace(
                entry, nodes={**entry.nodes, change.node: replace(entry.nodes[change.node], accepted=reason)}
            )
        else:
            entry = replace(entry, accepted=reason)
        _put(head, column, change.case, entry)


def mark(
    expectations: Expectations,
    subject: Subject,
    patterns: Sequence[str],
    status: str,
    why: str,
    link: str,
    allows: Collection[str] = (),
) -> list[str]:
    """Replace the verdicts of cases or nodes by a mark, and return their names.

    A case need not have run: it may be one that hangs the machine. Unless `allows` says otherwise, a flaky mark allows
    a pass and the recorded result, or a wrong answer if that was a pass.
    """
    why = _checked(why)
    if not is_link(link):
        raise HarnessError(f"{link!r} is no http or https address", "link to where the problem is tracked")
    if allows and status != "flaky":
        raise HarnessError("a case that does not run has no result to allow", "drop --allow")

    def marked(entry: Entry) -> Entry:
        usual = entry.allows or ("pass", entry.status if entry.status in STATUSES[1:] else "fail")
        allowed = tuple(result for result in STATUSES if result in (allows or usual)) if status == "flaky" else ()
        figure = entry.max_ulp if entry.status == "pass" or entry.is_marked else None  # held against a later pass
        entry = replace(entry, status=status, stage="", reason=why, link=link, allows=allowed, accepted="", nodes={})
        return replace(entry, max_ulp=figure, max_abs_error=None, sum_abs_error=None)

    groups, column, expected = expectations.all_cases(), expectations.column(subject), expectations.expected(subject)
    names: list[str] = []
    for pattern in patterns:
        whole, _, node_pattern = pattern.partition("/")
        if _matching(pattern, groups) or not node_pattern:
            found = {
                case: marked(expected.get(case, Entry(status, group=groups[case])))
                for case in _cases([pattern], groups)
            }
            names += found
        elif status != "flaky":
            raise HarnessError(f"{pattern!r} names no case", "the nodes of a case run together, so mark all of it")
        else:
            found, count = {}, len(names)
            for case in _matching(whole, expected):
                nodes = _nodes_of(case, expected[case])
                if chosen := {node: marked(nodes[node]) for node in _matching(node_pattern, nodes)}:
                    found[case] = expected[case].with_nodes(nodes | chosen)
                    names += [node_name(case, node) for node in chosen]
            if len(names) == count:
                raise HarnessError(f"the expectations know no case or node called {pattern!r}", "check the name")
        expected |= found
        for case, entry in found.items():
            _put(expectations, column, case, entry)
    return list(dict.fromkeys(names))


def _nodes_of(case: str, entry: Entry) -> dict[str, Entry]:
    """The verdict of each node, even where the entry does not list them."""
    if entry.nodes or entry.suite != DERIVED or (whole := derived.case_named(case)) is None:
        return dict(entry.nodes)
    return {part.name.removeprefix(f"{case}/"): replace(entry, witnesses=part.witnesses) for part in whole.parts}


def widen(
    expectations: Expectations, subject: Subject, name: str, rtol: float | None, atol: float | None, why: str
) -> None:
    """Allow one case a wider tolerance. Its verdict stays until it is recorded again."""
    if (entry := expectations.expected(subject).get(name)) is None:
        raise HarnessError(f"{subject} has no entry for a case called {name!r}", "check the name, or record it first")
    own = expectations.main.entries.get(name, entry).tolerance or USUAL_TOLERANCE
    if not any(bound is not None and bound > old for bound, old in zip((rtol, atol), own)):
        raise HarnessError(
            f"{name} already allows rtol {own[0]:g} and atol {own[1]:g}", "give a larger --rtol or --atol"
        )
    bounds = tuple(old if new is None else new for new, old in zip((rtol, atol), entry.widened or (0.0, 0.0)))
    _put(expectations, expectations.column(subject), name, replace(entry, widened=bounds, widened_reason=_checked(why)))


def unmark(expectations: Expectations, subject: Subject, patterns: Sequence[str]) -> list[str]:
    """Remove marks and widened tolerances, and return the cases, which the next update has to record again."""
    column = expectations.column(subject)
    cases = {
        name: case
        for case, entry in column.entries.items()
        for full_name, verdict in entry.verdicts(case).items()
        for name in ([case, full_name] if verdict.is_marked else [case] if entry.widened else [])
    }
    if idle := [pattern for pattern in patterns if not _matching(pattern, cases)]:
        raise HarnessError(f"{idle[0]!r} has no mark for {subject}", "check the name, and --target")
    names = {name for pattern in patterns for name in _matching(pattern, cases)}
    for case in (chosen := sorted({cases[name] for name in names})):
        entry = column.entries[case]
        if case in names:
            entry = replace(entry, widened=(), widened_reason="")
        # A node cannot go without a verdict. It counts as an error until it is recorded, which claims nothing.
        freed = [node for node, own in entry.nodes.items() if own.is_marked and {case, node_name(case, node)} & names]
        unknown = dict.fromkeys(freed, Entry("error", reason="not recorded since its mark was removed"))
        column.entries[case] = entry.with_nodes({**entry.nodes, **unknown}) if freed else entry
        if entry.is_marked:
            del column.entries[case]
            if column is expectations.main:
                expectations.unrecorded[case] = entry.group
            elif expectations.is_target(subject):
                column.unrecorded.add(case)
    return chosen


def _put(expectations: Expectations, column: Column, name: str, entry: Entry) -> None:
    column.entries[name] = entry if column is expectations.main else brief(entry)
    column.unrecorded.discard(name)
    column.skipped.pop(name, None)
    if column is expectations.main:
        expectations.unrecorded.pop(name, None)


def _checked(reason: str) -> str:
    if not reason.strip():
        raise HarnessError("the reason is empty", "say why, for whoever reviews the change")
    return reason.strip()


def _matching(pattern: str, known: Collection[str]) -> list[str]:
    """The name itself if it is known, and otherwise the names that it matches as a pattern of the shell."""
    return [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]


def _cases(patterns: Iterable[str], known: Collection[str]) -> list[str]:
    matches = {pattern: _matching(pattern, known) for pattern in patterns}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        raise HarnessError(f"the expectations know no case called {unknown[0]!r}", "check the name")
    return [name for names in matches.values() for name in names]
