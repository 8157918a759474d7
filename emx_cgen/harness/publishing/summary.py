"""Counts of cases, shared by the Markdown matrix and the site."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from emx_cgen.harness.publishing.ledger import SKIPPED, UNRECORDED, Ledger
from emx_cgen.harness.records.entries import DERIVED, MARKS, OFFICIAL_SUITES, STATUSES, TOGETHER, Entry
from emx_cgen.harness.records.verdicts import HEADROOM

WITHIN_EPSILON = "≤ 1 ε"
ULP_RULE = (
    "ULP is the distance from the expected value in steps of the output's type. A difference of at most one machine "
    f"epsilon counts as 0 and is shown as {WITHIN_EPSILON}, though in a narrow type it can be many steps. "
    f"A later run may show up to {HEADROOM}."
)


def share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{part * 1000 // max(whole, 1) / 10}%"


def passes(entries: Iterable[Entry]) -> int:
    return sum(entry.status == "pass" for entry in entries)


def official_score(ledger: Ledger) -> tuple[int, int]:
    """How many official cases the main subject passes, and how many there are."""
    return passes(row.main for row in ledger.official), len(ledger.official)


def official_remark(ledger: Ledger) -> str:
    """What the official score leaves unsaid."""
    if not ledger.knows_all_cases:
        return "recorded cases only"
    counts = Counter(row.main.status for row in ledger.official)
    counts["widened"] = passes(row.main for row in ledger.official if row.main.widened)
    words = {UNRECORDED: "not recorded", SKIPPED: "skipped", "do_not_run": "marked do-not-run", "flaky": "flaky"}
    words["widened"] = "passing with a widened tolerance"
    return ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])


def totals(ledger: Ledger) -> list[dict[str, Any]]:
    """The count of each status, for each subject and suite; first for all official suites together, if several."""
    suites = {suite: [row for row in ledger.rows if row.suite == suite] for suite in ledger.suites}
    if len(suites.keys() & set(OFFICIAL_SUITES)) > 1:
        suites = {"all official": ledger.official, **suites}
    lines = []
    for column, subject in enumerate(ledger.subjects):
        for suite, rows in suites.items():
            counts = Counter(row.results[column].status for row in rows)
            names = {"backend": ledger.expectations.backend_label(subject), "target": subject.target, "suite": suite}
            statuses = {status: counts[status] for status in (*STATUSES, *MARKS, SKIPPED, UNRECORDED)}
            lines.append({**names, "cases": len(rows), **statuses})
    return lines


def node_totals(ledger: Ledger) -> list[Counter[str]]:
    """Counts the statuses of the derived cases' nodes for each subject. A pattern counts as one node."""
    counts: list[Counter[str]] = [Counter() for _ in ledger.subjects]
    for row in (row for row in ledger.rows if row.suite == DERIVED):
        names = [name for name in row.nodes if name != TOGETHER] or [""]
        for own, entry in zip(counts, row.results):
            own.update(entry.node(name).status for name in names)
    return counts


def worst_ulp(entries: Iterable[Entry]) -> str:
    """Returns the largest ULP among the passes, which is 0 only if they are all exact."""
    measured = [entry for entry in entries if entry.status == "pass" and entry.max_ulp is not None]
    if worst := max((entry.ulp for entry in measured), default=0):
        return str(worst)
    return "0" * bool(measured) if all(entry.is_exact for entry in measured) else WITHIN_EPSILON


def widening(entry: Entry) -> str:
    return "rtol {:g}, atol {:g}".format(*entry.widened) if entry.widened else ""
