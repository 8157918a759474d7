"""The part of ONNX_SUPPORT.md that shows operator × version × type."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

from emx_cgen.harness.publishing.coverage import RULE, STATES, Coverage
from emx_cgen.harness.publishing.markdown import literal, shorten, table
from emx_cgen.harness.publishing.summary import share
from emx_cgen.harness.suites.cells import Cell

SIGNS = {"passed": "✅", "failed": "❌", "refused": "🚫", "partial": "🟡", "untested": "⬜"}
LEGEND = "✅ passed, ❌ failed (a wrong result, an error, or flaky), 🚫 refused, 🟡 partly tested, ⬜ untested."
_REASONS_SHOWN = 40
_OPERATORS_NAMED = 12


def by_state(states: Mapping[str, str]) -> dict[str, list[str]]:
    """The names in each state, in the order of STATES."""
    groups = {state: [name for name, own in states.items() if own == state] for state in STATES}
    return {state: names for state, names in groups.items() if names}


def totals(coverage: Coverage) -> list[str]:
    ledger, judged = coverage.ledger, len(coverage.judged)
    rows = []
    for column, subject in enumerate(ledger.subjects):
        counts = coverage.counts(column)
        counts["untested"] -= len(coverage.not_judged)
        rows.append([literal(ledger.label(subject)), *(counts[s] for s in STATES), share(counts["passed"], judged)])
    headings = ["Backend", "Passed", "Failed", "Refused", "Partly tested", "Untested", "Share passed"]
    return ["## Cells", f"{RULE} This table counts the {judged} judged cells.", table(headings, rows)]


def versions_and_types(coverage: Coverage, columns: int) -> list[str]:
    """Renders the table of versions and types, with the first `columns` subjects."""
    ledger, rows = coverage.ledger, []
    for operator, cells in groupby(coverage.cells, lambda cell: cell.operator):
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for version, group in groupby(cells, lambda cell: cell.version):
            own = list(group)
            judged = [cell for cell in own if cell in coverage.judged]
            others = [cell for cell in own if cell not in coverage.judged]
            types = _types(judged) + (f" ⬜ {_types(others)}" if others else "")
            alike[types, *(_states(judged, states) for states in coverage.states[:columns])].append(version)
        rows += [[literal(operator), ", ".join(map(str, versions)), *texts] for texts, versions in alike.items()]
    text = (
        f"{LEGEND} Under Types, `f32` is float32, `i8` int8 and `u8` uint8, and those after ⬜ are not judged. "
        "A sign alone stands for all the judged types."
    )
    if left_out := len(ledger.subjects) - columns:
        text += f" The site has {left_out} more column(s), which do not fit this page."
    headings = ["Operator", "Versions", "Types", *(literal(ledger.short_label(s)) for s in ledger.subjects[:columns])]
    return ["## Operator × version × type", text, table(headings, rows)]


def _types(cells: Iterable[Cell]) -> str:
    short = (re.sub(r"^(bf|f|i|u)(loat|nt|int)(?=\d)", r"\1", cell.type) for cell in cells)
    return literal(" ".join(short))


def _states(cells: list[Cell], states: Mapping[Cell, str]) -> str:
    groups = by_state({cell.type: states[cell] for cell in cells})
    if not groups:
        return SIGNS["untested"]
    commonest = max(groups, key=lambda state: len(groups[state]))
    others = [f"{SIGNS[s]} {_types(cell for cell in cells if states[cell] == s)}" for s in groups if s != commonest]
    return ", ".join([*others, SIGNS[commonest] + " the rest" * bool(others)])


def not_judged(coverage: Coverage) -> list[str]:
    cells: dict[str, list[Cell]] = defaultdict(list)
    for cell in coverage.cells:
        if cell in coverage.not_judged:
            cells[coverage.not_judged[cell]].append(cell)
    ranked = sorted(cells.items(), key=lambda item: -len(item[1]))
    rows: list[list[object]] = []
    for reason, own in ranked[:_REASONS_SHOWN]:
        operators = list(dict.fromkeys(cell.operator for cell in own))
        more = f" and {len(operators) - _OPERATORS_NAMED} more" * (len(operators) > _OPERATORS_NAMED)
        rows.append([literal(shorten(reason, 200)), len(own), literal(", ".join(operators[:_OPERATORS_NAMED])) + more])
    if rest := ranked[_REASONS_SHOWN:]:
        rows.append([f"{len(rest)} rarer reasons, listed on the site", sum(len(own) for _, own in rest), ""])
    return ["## Cells that are not judged", table(["Reason", "Cells", "Operators"], rows)] if rows else []
