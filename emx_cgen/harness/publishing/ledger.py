"""The expectations as one table: a row for every case of the suites, and a column for every subject."""

import re
from dataclasses import dataclass

from emx_cgen.harness.derived import suite as derived
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES, Entry, split_cell, suite_of
from emx_cgen.harness.records.expectations import Expectations, Subject
from emx_cgen.harness.records.names import PATTERNS
from emx_cgen.harness.suites.cells import Cell

# Two further statuses, for a case that has no entry in a column.
SKIPPED = "skipped"
UNRECORDED = "unrecorded"
UNTESTED = ("do_not_run", SKIPPED, UNRECORDED)
_NO_RESULT = Entry(UNRECORDED)
_OWN_BACKEND = "emx_cgen.backend"
_WITH_NARROW_BINDINGS = ("onnxruntime-web", "opencv", "tract")


def parse_cell(text: str) -> Cell:
    return Cell(*split_cell(text))


@dataclass(frozen=True)
class Row:
    name: str
    suite: str
    group: str  # the operator, whatever the suite; or the suite's own group
    cells: tuple[Cell, ...]  # as the main entry gives them; a project's own suites judge none
    results: tuple[Entry, ...]  # one for each subject

    @property
    def main(self) -> Entry:
        """The one entry that describes the model."""
        return self.results[0]

    @property
    def is_official(self) -> bool:
        return self.suite in OFFICIAL_SUITES

    @property
    def feeds_shapes(self) -> bool:
        """Whether it tests run-time operands, and so judges no cell."""
        return self.suite in ("node", DERIVED) and derived.feeds_shapes(self.name, self.group)

    @property
    def nodes(self) -> list[str]:
        """What each node of a derived case tests. If this release has another such case, only the entries can say."""
        case = derived.case_named(self.name) if self.suite == DERIVED else None
        known = derived.nodes_of(self.name) if case and case.fingerprint == self.main.fingerprint else []
        return list(dict.fromkeys([*known, *(name for entry in self.results for name in entry.nodes)]))

    def statuses(self, column: int) -> set[str]:
        """Returns the status of each of the case's nodes."""
        return {verdict.status for verdict in self.results[column].verdicts(self.name).values()}

    @property
    def lacks_cells(self) -> bool:
        """Whether it may test a cell that its entry does not name: it has no entry, or one from before cells."""
        described = self.cells or self.main.fingerprint or self.main.ops not in ((), (self.group,))
        return not described and self.suite in ("node", DERIVED) and self.group != PATTERNS


class Ledger:
    def __init__(self, expectations: Expectations) -> None:
        self.expectations = expectations
        self.subjects = expectations.subjects()
        columns = [(expectations.recorded(subject), expectations.column(subject).skipped) for subject in self.subjects]
        self.rows: list[Row] = []
        for name, group in sorted(expectations.all_cases().items()):
            results = tuple(
                recorded.get(name) or (Entry(SKIPPED, reason=skipped[name]) if name in skipped else _NO_RESULT)
                for recorded, skipped in columns
            )
            suite = suite_of(group)
            cells = tuple(map(parse_cell, results[0].cells)) if suite in (*OFFICIAL_SUITES, DERIVED) else ()
            self.rows.append(Row(name, suite, group.removeprefix(f"{DERIVED}/"), cells, results))
        self.official = [row for row in self.rows if row.is_official]
        present = {row.suite for row in self.rows}
        self.suites = [suite for suite in OFFICIAL_SUITES if suite in present] + sorted(present - set(OFFICIAL_SUITES))
        # Files from before entries had fingerprints do not list the cases that never ran.
        self.knows_all_cases = bool(expectations.unrecorded) or any(row.main.fingerprint for row in self.rows)

    def label(self, subject: Subject) -> str:
        """Returns the column's title, with the backend's version."""
        return str(Subject(self.expectations.backend_label(subject), subject.target))

    def short_label(self, subject: Subject) -> str:
        """The main backend's targets go by their own names."""
        own = subject.backend == self.subjects[0].backend
        return subject.target if own and subject.target else str(subject)

    def remark(self, column: int) -> str:
        """How a column's run differs from a plain one, to follow its label."""
        own, parts = self.expectations.column(self.subjects[column]), []
        backends = [subject.backend for subject in self.subjects]
        if backends[column] == _OWN_BACKEND and backends.index(_OWN_BACKEND) == column:
            parts.append(
                "is judged under --semantics onnx on every target, which is not the default of compile or load"
            )
        if backends[column] in _WITH_NARROW_BINDINGS:
            parts.append("counts as refusing the types that its binding cannot pass")
        if own.onnx != self.expectations.main.onnx and re.fullmatch(r"[\w.+]+", own.onnx):
            parts.append(f"was recorded with the cases of onnx {own.onnx}")
        if own.max_opset is not None:
            stamped = sum(row.results[column].stamped is not None for row in self.rows)
            parts.append(
                f"ran with --max-opset {own.max_opset}, which stamped {stamped} case(s) with an older opset "
                "where their operators mean the same"
            )
        return ", and ".join(parts)

    def versions(self, row: Row) -> tuple[int, ...]:
        """The versions of its operator that a case tests. Without cells, the opset still tells that."""
        if row.lacks_cells and row.main.opset is not None:
            known = self.expectations.operators.get(row.group, [])
            return tuple(sorted(v for v in known if isinstance(v, int) and v <= row.main.opset)[-1:])
        return tuple(sorted({cell.version for cell in row.cells}))

    def groups(self) -> list[str]:
        """The default domain's operators, the other domains', then the suites that are not split by operator."""
        names = {*self.expectations.operators, *(row.group for row in self.rows)}
        names |= {cell.operator for row in self.rows for cell in row.cells}
        names |= {parse_cell(text).operator for text in self.expectations.unjudged}
        return sorted(names, key=lambda name: (not name[:1].isupper(), "." not in name, name.lower(), name))
