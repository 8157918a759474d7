"""Which cells are judged, and the state of each cell in each column."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import onnx

from emx_cgen.harness.publishing.ledger import UNRECORDED, UNTESTED, Ledger, Row, parse_cell
from emx_cgen.harness.records.entries import DERIVED
from emx_cgen.harness.suites.cells import Cell, all_cells

STATES = ("passed", "failed", "refused", "partial", "untested")
NO_CASE = "no recorded case tests it"
_ONLY_AT_RUN_TIME = "its recorded cases all have run-time operands"
RUN_TIME_RULE = (
    "Shapes, axes, pads and the like are constant in nearly all real models, so a cell is judged with them constant. "
    "These official and derived cases feed them at run time instead, and count for no cell."
)
RULE = (
    "A cell is an operator, one of its versions, and an element type that its schema allows for its data; indices "
    "and shapes do not count. It is judged if a case with trustworthy expected values tests exactly that, with its "
    "shapes, axes and pads constant. It is passed if all such cases pass, failed if one is wrong, flaky or an error, "
    "and otherwise refused if one is refused. It is partly tested if some pass and the rest did not run."
)


def state_of(statuses: Iterable[str]) -> str:
    """Returns the state of a cell, or of anything else that these statuses of cases stand for."""
    present = set(statuses)
    if present & {"fail", "error", "flaky"}:
        return "failed"
    if "unsupported" in present:
        return "refused"
    if "pass" not in present:
        return "untested"
    return "partial" if present.intersection(UNTESTED) else "passed"


@functools.cache
def type_order(name: str) -> tuple[int, int, str]:
    """Floats, signed and unsigned integers, the others; within each, the widest first."""
    kinds = (("float", "bfloat"), ("int",), ("uint",), ("",))
    bits = re.search(r"\d{1,3}", name)
    kind = next(index for index, prefixes in enumerate(kinds) if name.startswith(prefixes))
    return kind, -int(bits[0]) if bits else 0, name.replace("bfloat", "~")


class Coverage:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.has_derived = DERIVED in ledger.suites
        # Only versions that the recorded onnx had, so that installing a newer one changes nothing.
        versions = ledger.expectations.operators
        standard = [cell for cell in all_cells() if cell.version in versions.get(cell.operator, ())]
        self.knows_all_cells = self.has_derived or ledger.expectations.main.onnx == onnx.__version__
        stated = {parse_cell(text): reason for text, reason in ledger.expectations.unjudged.items()}
        self.judged: dict[Cell, list[Row]] = {}
        self.run_time: dict[str, list[Row]] = {}  # by operator
        for row in ledger.rows:
            if row.feeds_shapes:
                self.run_time.setdefault(row.group, []).append(row)
                continue
            for cell in row.cells:
                # An official case does not judge what the derived suite found to be random or unspecified.
                if cell not in stated:
                    self.judged.setdefault(cell, []).append(row)
        reasons = dict.fromkeys(standard, NO_CASE)
        reasons |= {cell: _ONLY_AT_RUN_TIME for rows in self.run_time.values() for row in rows for cell in row.cells}
        self.not_judged = {cell: reason for cell, reason in reasons.items() if cell not in self.judged} | stated
        self.cells = sorted([*self.judged, *self.not_judged], key=_cell_order)
        self._incomplete = {row.group for row in ledger.rows if row.lacks_cells}
        self.states = [self._states(column) for column in range(len(ledger.subjects))]

    def _states(self, column: int) -> dict[Cell, str]:
        statuses: dict[Cell, set[str]] = defaultdict(set)
        for cell, rows in self.judged.items():
            if cell.operator in self._incomplete:  # a case with unknown cells may belong here too
                statuses[cell].add(UNRECORDED)
            for row in rows:
                result = row.results[column]
                # A case stamped with an older opset may have tested an older version instead.
                ran_as = [cell] if result.stamped is None else [parse_cell(text) for text in result.cells]
                for other in ran_as:
                    statuses[other] |= row.statuses(column)
                if cell not in ran_as:
                    statuses[cell].add(UNRECORDED)
        return {cell: state_of(statuses[cell] if cell in self.judged else ()) for cell in self.cells}

    def counts(self, column: int) -> Counter[str]:
        return Counter(self.states[column].values())

    def figures(self) -> dict[str, int]:
        """Returns the figures for the main backend and target."""
        return {"cells": len(self.cells), "judged": len(self.judged), "passed": self.counts(0)["passed"]}

    def remark(self) -> str:
        """Why the cells say less than they could, if they do."""
        if lacking := sum(row.lacks_cells for row in self.ledger.rows):
            return (
                f"{lacking} case(s) have no entry that names their cells, so no cell of their operators counts as "
                "passed. To record them: pytest conformance --update-expectations"
            )
        if not self.has_derived:
            return "To judge more cells: pytest conformance --suite derived --update-expectations"
        return ""


def _cell_order(cell: Cell) -> tuple[bool, str, int, tuple[int, int, str]]:
    return "." in cell.operator, cell.operator.lower(), cell.version, type_order(cell.type)
