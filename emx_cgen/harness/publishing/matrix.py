"""ONNX_SUPPORT.md, made from the expectations alone."""

import os
from collections import defaultdict
from pathlib import Path

from emx_cgen.harness.entries import OFFICIAL_SUITES, STATUSES, Entry
from emx_cgen.harness.json_files import read_bytes
from emx_cgen.harness.publishing import summary
from emx_cgen.harness.publishing.markdown import literal, shorten, table
from emx_cgen.harness.store import Expectations, Subject
from emx_cgen.harness.verdicts import HEADROOM

_LARGEST_RENDERED = 450_000  # bytes; GitHub cuts a page off at 500 KiB
_CAUSES_SHOWN = 30
_BAR_WIDTH = 20


def path_for(folder: Path) -> Path:
    """Beside a folder called `expectations`, and inside any other, so that a trial never replaces the real one."""
    folder = Path(os.path.abspath(folder))
    return (folder.parent if folder.name == "expectations" else folder) / "ONNX_SUPPORT.md"


def is_current(path: Path, text: str) -> bool:
    return path.exists() and read_bytes(path).decode("utf-8-sig", "replace").replace("\r\n", "\n") == text


def render(expectations: Expectations) -> str:
    passed, total = summary.official_score(expectations)
    main = expectations.main
    score = f"passes **{passed} of {total}** recorded official cases of onnx {literal(main.onnx)}"
    opening = [
        "# ONNX support",
        "<!-- Written by `emx-cgen conformance report` from the expectations. Do not edit. -->",
        f"{literal(str(main.subject))} {score if total else 'has no recorded official cases'}.",
        "A case passes on the suite's own tolerance, with exact shapes, types and integers. `fail` is a wrong result, "
        "`unsupported` a clean refusal, and `error` anything else. ULP is the distance from the expected value in "
        f"steps of the output's type; a later run may show up to {HEADROOM}.",
        "## Totals",
        _totals(expectations),
        "## Operators",
        "An operator's cases include the expansions of its function body. Opsets are those that changed the operator. "
        "Types are those of the inputs and outputs of its passing cases.",
        _operators(expectations),
        *_causes(main.entries),
    ]
    for reason_width in (160, 80, 40, 10):
        text = "\n\n".join([*opening, *_not_passing(expectations, reason_width)]) + "\n"
        if len(text.encode()) <= _LARGEST_RENDERED:
            break
    return text


def _totals(expectations: Expectations) -> str:
    rows = [
        [
            *(literal(row[key]) for key in ("backend", "target", "suite")),
            *(row[key] for key in ("cases", *STATUSES)),
            f"{row['pass'] * 1000 // row['cases'] / 10}%",  # rounded down, so that 100% means all
        ]
        for row in summary.totals(expectations)
    ]
    return table(["Backend", "Target", "Suite", "Cases", "Pass", "Fail", "Unsupported", "Error", "Passed"], rows)


def _by_operator(entries: dict[str, Entry]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries.values():
        if entry.suite == "node":
            groups[entry.group].append(entry)
    return groups


def _operators(expectations: Expectations) -> str:
    subjects = expectations.subjects()
    columns = [_by_operator(expectations.recorded(subject)) for subject in subjects]
    catalogue = summary.catalogue(expectations)
    with_cases = set(_by_operator(catalogue))
    official = [entry for entry in expectations.main.entries.values() if entry.suite in OFFICIAL_SUITES]
    rows = []
    for operator in sorted(with_cases | set(expectations.operators), key=lambda name: ("." in name, name.lower())):
        own = columns[0][operator]
        scores = [_score(column[operator]) for column in columns]
        if operator not in with_cases:
            users = [entry for entry in official if operator in entry.ops]
            scores[0] = f"only within other cases: {_score(users)}" if users else "no official case"
        types = sorted({name for entry in own if entry.status == "pass" for name in entry.types})
        opsets = ", ".join(map(str, expectations.operators.get(operator, [])))
        ulp = summary.worst_ulp(own)
        facts = literal(operator), literal(opsets), literal(", ".join(types))
        rows.append([*facts, scores[0], "" if ulp is None else ulp, *scores[1:]])
    others = [literal(_label(expectations, subject)) for subject in subjects[1:]]
    return table(["Operator", "Opsets", "Types", "Cases passed", "Worst ULP", *others], rows)


def _label(expectations: Expectations, subject: Subject) -> str:
    return subject.target if expectations.is_target(subject) and subject.target else str(subject)


def _score(entries: list[Entry]) -> str:
    if not entries:
        return "–"
    passed = summary.passes(entries)
    return f"{'✅' if passed == len(entries) else '🟡' if passed else '❌'} {passed}/{len(entries)}"


def _causes(entries: dict[str, Entry]) -> list[str]:
    causes = summary.causes(entries.values())
    if not causes:
        return []
    rows = [
        [literal(shorten(cause, 160)), status, count, "█" * max(1, _BAR_WIDTH * count // causes[0][2])]
        for status, cause, count in causes[:_CAUSES_SHOWN]
    ]
    if rest := causes[_CAUSES_SHOWN:]:
        rows.append([f"{len(rest)} rarer causes", "", sum(count for _, _, count in rest), ""])
    return ["## Causes", table(["Cause", "Status", "Cases", ""], rows)]


def _not_passing(expectations: Expectations, reason_width: int) -> list[str]:
    sections = []
    for subject in expectations.subjects():
        is_main = subject == expectations.main.subject
        if not is_main and not expectations.is_target(subject):
            continue
        rows = [
            [literal(name), entry.status, literal(entry.stage), literal(shorten(entry.reason, reason_width))]
            for name, entry in sorted(expectations.column(subject).entries.items())
            if entry.status != "pass"
        ]
        if rows:
            further = f"## Further cases that do not pass on {literal(subject.target)}"
            sections.append("## Cases that do not pass" if is_main else further)
            sections.append(table(["Case", "Status", "Stage", "Reason"], rows))
    return sections
