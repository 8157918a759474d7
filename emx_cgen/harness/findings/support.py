"""Keeping the drawn graphs to what a backend is recorded to support."""

from emx_cgen.harness.findings.drawing.growing import Guide
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import UNTESTED, Ledger
from emx_cgen.harness.records.expectations import Expectations, Subject


def guide_for(expectations: Expectations, subject: Subject, witness: str) -> Guide:
    """A cell is left out if its cases ran and no node of them passed. A new target follows its backend's first."""
    subjects = expectations.subjects()
    alike = [known for known in (subject, *subjects) if known in subjects and known.backend == subject.backend]
    if not alike:
        return Guide(witness)
    coverage, column = Coverage(Ledger(expectations)), subjects.index(alike[0])
    ran = {cell: set().union(*(row.statuses(column) for row in rows)) for cell, rows in coverage.judged.items()}
    lacking = frozenset(cell for cell, seen in ran.items() if "pass" not in seen and seen.difference(UNTESTED))
    fed = [row.results[column].status for rows in coverage.run_time.values() for row in rows]
    return Guide(witness, lacking, feeds_shapes=3 * fed.count("pass") >= 2 * sum(s not in UNTESTED for s in fed))
