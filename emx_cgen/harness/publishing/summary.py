"""Counts over recorded entries, shared by the Markdown matrix and the site."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from emx_cgen.harness.entries import OFFICIAL_SUITES, STATUSES, Entry
from emx_cgen.harness.store import Expectations


def catalogue(expectations: Expectations) -> dict[str, Entry]:
    """Every case that any subject recorded, by name. The main entry wins, since it describes the model."""
    cases: dict[str, Entry] = {}
    for subject in reversed(expectations.subjects()):
        cases.update(expectations.column(subject).entries)
    return dict(sorted(cases.items()))


def suites_of(entries: Iterable[Entry]) -> list[str]:
    present = {entry.suite for entry in entries}
    return [suite for suite in OFFICIAL_SUITES if suite in present] + sorted(present - set(OFFICIAL_SUITES))


def passes(entries: Iterable[Entry]) -> int:
    return sum(entry.status == "pass" for entry in entries)


def official_score(expectations: Expectations) -> tuple[int, int]:
    """How many official cases the main subject passes, and how many it has recorded."""
    official = [entry for entry in expectations.main.entries.values() if entry.suite in OFFICIAL_SUITES]
    return passes(official), len(official)


def totals(expectations: Expectations) -> list[dict[str, Any]]:
    """The count of each status, for each subject and suite; first for all official suites together, if several."""
    rows = []
    for subject in expectations.subjects():
        entries = list(expectations.recorded(subject).values())
        suites: dict[str, Collection[str]] = {suite: [suite] for suite in suites_of(entries)}
        if len(suites.keys() & set(OFFICIAL_SUITES)) > 1:
            suites = {"all official": OFFICIAL_SUITES, **suites}
        for label, members in suites.items():
            counts = Counter(entry.status for entry in entries if entry.suite in members)
            names = {"backend": expectations.backend_label(subject), "target": subject.target, "suite": label}
            rows.append({**names, "cases": counts.total(), **{status: counts[status] for status in STATUSES}})
    return rows


def worst_ulp(entries: Iterable[Entry]) -> int | None:
    return max((entry.ulp for entry in entries if entry.status == "pass"), default=None)


def causes(entries: Iterable[Entry]) -> list[tuple[str, str, int]]:
    """(status, cause, count), commonest first. Reasons that differ only in names, shapes and numbers are one cause."""
    counts = Counter((entry.status, _cause(entry.reason)) for entry in entries if entry.status != "pass")
    return sorted(((*key, count) for key, count in counts.items()), key=lambda row: (-row[2], row))


def _cause(reason: str) -> str:
    reason = re.sub(r"\w+\[[^\]]*\](, \w+\[[^\]]*\])*", "…", reason)  # operands, as in "float32[3, 4], int64[1]"
    return re.sub(r"\b\d+\b", "N", re.sub(r"(?<!\w)'[^']*'|\"[^\"]*\"", "'…'", reason))
