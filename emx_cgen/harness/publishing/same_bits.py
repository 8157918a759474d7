"""The section of the matrix on whether the targets give the same bits."""

from collections import Counter

from emx_cgen.harness.publishing.markdown import literal, shorten, table
from emx_cgen.harness.records.digests import OPTION, agreement
from emx_cgen.harness.records.entries import OFFICIAL_SUITES, STATUSES, suite_of
from emx_cgen.harness.records.expectations import Expectations

_MOST_LISTED = 50


def section(expectations: Expectations) -> list[str]:
    """It counts official cases only."""
    groups = {name: group for name, group in expectations.all_cases().items() if suite_of(group) in OFFICIAL_SUITES}
    digests = {
        target: {name: bits for name, bits in cases.items() if name in groups}
        for target, cases in sorted(expectations.digests.items())
    }
    if not any(digests.values()):
        return []
    found = agreement(digests)
    operators = {group for group in groups.values() if suite_of(group) == "node"}
    covered = operators & {groups[name] for name in found.same}
    text = (
        f"Under `{OPTION}=true`, **{found.compared}** of the {len(groups)} official cases were compared across "
        f"{len(digests)} target(s), by a SHA-256 of their outputs: **{len(found.same)}** have the same bits on all, "
        f"and {len(found.different)} differ. Those that agree include a case of {len(covered)} of the "
        f"{len(operators)} operators that have cases of their own. Another {len(found.not_compared)} ran but could "
        f"not be compared on every target, and {len(groups) - found.compared - len(found.not_compared)} were not run."
    )
    totals = []
    for target, cases in digests.items():
        counts = Counter(bits.status for bits in cases.values())
        totals.append([literal(target), len(cases), *(counts[status] for status in STATUSES), len(found.same)])
    parts = [text, table(["Target", "Cases run", "Passed", "Failed", "Refused", "Error", "Same bits on all"], totals)]
    notes = [*((name, "**the outputs differ**") for name in found.different)]
    notes += [(name, literal(shorten(why, 200))) for name, why in found.not_compared.items()]
    rows = [[literal(name), note] for name, note in notes[:_MOST_LISTED]]
    rows += [[f"{len(notes) - _MOST_LISTED} more", ""]] if notes[_MOST_LISTED:] else []
    return ["## The same bits", *parts, *([table(["Case", "Why it does not count"], rows)] if rows else [])]
