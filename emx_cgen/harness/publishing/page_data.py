"""The data of the site's page, packed for templates/scripts/data.js. What repeats is stored once, and numbered."""

from collections.abc import Hashable, Iterable
from typing import Any

from emx_cgen.harness.derived.operands import SHAPE_LIKE
from emx_cgen.harness.publishing import causes, lookup
from emx_cgen.harness.publishing.coverage import NO_CASE, RULE, RUN_TIME_RULE, STATES, Coverage, type_order
from emx_cgen.harness.publishing.ledger import Row, parse_cell
from emx_cgen.harness.publishing.summary import widening
from emx_cgen.harness.records.entries import OFFICIAL_SUITES, Entry, is_link

_EXAMPLES = 3  # of each cause


class _Numbering(dict[Hashable, int]):
    """Gives each new value the next number."""

    def __init__(self, first: Iterable[Hashable] = ()) -> None:
        super().__init__((value, number) for number, value in enumerate(first))

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def page_data(coverage: Coverage) -> dict[str, Any]:
    ledger = coverage.ledger
    type_names = {cell.type for cell in coverage.cells}.union(*(row.main.types for row in ledger.rows))
    types, groups = _Numbering(sorted(type_names, key=type_order)), _Numbering(ledger.groups())
    cell_numbers, reasons, results = _Numbering(coverage.cells), _Numbering([""]), _Numbering()
    titles = _Numbering()

    def result(entry: Entry, row: Row) -> int:
        ulp, error = (entry.max_ulp, float(f"{entry.max_abs_error or 0:.2g}")) if entry.status == "pass" else (None, 0)
        link = entry.link if is_link(entry.link) else ""
        widened = reasons[f"{widening(entry)}: {entry.widened_reason}" if entry.widened else ""]
        # A case that was stamped with an older opset may have tested other cells than its own.
        ran_as = tuple(map(parse_cell, entry.cells)) if entry.stamped is not None and row.cells else row.cells
        others = None if ran_as == row.cells else tuple(cell_numbers[c] for c in ran_as if c in coverage.judged)
        texts = reasons[entry.reason], link, entry.stamped, widened, reasons[entry.accepted]
        return results[entry.status, ulp, error, entry.stage, *texts, others]

    def cause(group: causes.Group) -> list[Any]:
        examples = group.members[:: -(-len(group.members) // _EXAMPLES)]
        return [
            group.status,
            group.cause,
            len(group.members),
            group.named_operators(12),
            examples,
            reasons[group.example],
        ]

    def nodes(row: Row) -> list[list[Any]]:
        """Returns each node's name and, where a column tells the nodes apart, its results."""
        differ = any(entry.nodes for entry in row.results)
        return [
            [titles[name], *(result(entry.node(name), row) for entry in row.results if differ)] for name in row.nodes
        ]

    cases = [
        [
            row.name,
            ledger.suites.index(row.suite),
            groups[row.group],
            row.main.opset,
            [cell_numbers[cell] for cell in row.cells],
            [types[name] for name in ([cell.type for cell in row.cells] or row.main.types)],
            [result(entry, row) for entry in row.results],
            nodes(row),
            int(row.feeds_shapes),
            *([ledger.versions(row)] if row.lacks_cells else []),
        ]
        for row in ledger.rows
    ]
    cells = [
        [groups[cell.operator], cell.version, types[cell.type], reasons[coverage.not_judged.get(cell, "")]]
        for cell in coverage.cells
    ]
    columns = [
        {
            "key": str(subject),  # without the version, so that links outlive it
            "backend": subject.backend,
            "target": subject.target,
            "label": ledger.label(subject),
            "short": ledger.short_label(subject),
            "remark": ledger.remark(column),
            "causes": list(map(cause, causes.groups(ledger, column))),
            "cells": "".join(str(STATES.index(state)) for state in coverage.states[column].values()),
        }
        for column, subject in enumerate(ledger.subjects)
    ]
    used = {operator for row in ledger.rows for operator in row.main.ops}
    return {
        "columns": columns,
        "cases": cases,
        "cells": cells,
        "results": list(results),
        "reasons": list(reasons),
        "titles": list(titles),
        "groups": list(groups),
        "types": list(types),
        "suites": ledger.suites,
        "officialSuites": OFFICIAL_SUITES,
        "states": STATES,
        "withinOtherCases": sorted(used - {row.group for row in ledger.rows}),
        "knowsAllCases": ledger.knows_all_cases,
        "knowsAllCells": coverage.knows_all_cells,
        "versions": ledger.expectations.operators,
        "typing": lookup.type_rules(),
        "lookupCaveat": lookup.CAVEAT,
        "noCase": NO_CASE,
        "cellRule": RULE,
        "runTimeRule": RUN_TIME_RULE,
        "runTimeOperands": {operator: SHAPE_LIKE[operator] for operator in coverage.run_time},
        "cellRemark": coverage.remark(),
    }
