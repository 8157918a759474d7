"""ONNX_SUPPORT.md, made from the expectations alone."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from emx_cgen.comparing.json_files import read_bytes
from emx_cgen.harness.derived.operands import SHAPE_LIKE
from emx_cgen.harness.publishing import causes, cell_tables, same_bits, summary
from emx_cgen.harness.publishing.cell_tables import LEGEND, SIGNS, by_state
from emx_cgen.harness.publishing.coverage import RUN_TIME_RULE, Coverage, state_of, type_order
from emx_cgen.harness.publishing.ledger import SKIPPED, UNRECORDED, UNTESTED, Ledger, Row
from emx_cgen.harness.publishing.markdown import link, literal, shorten, table
from emx_cgen.harness.records.entries import DERIVED, STATUSES, Entry
from emx_cgen.harness.records.expectations import Expectations
from emx_cgen.harness.records.revisions import git

_LARGEST_RENDERED = 450_000  # bytes; GitHub cuts a page off at 500 KiB
_CAUSES_SHOWN = 30
_OTHERS_CAUSES_SHOWN = 10  # for each other backend
_DERIVED_LISTED = 100  # in each list of cases that do not pass
_WORDS = {"fail": "failed", "unsupported": "refused", "do_not_run": "do not run"}


def path_for(folder: Path) -> Path:
    """Beside a folder called `expectations`, and inside any other, so that a trial never replaces the real one."""
    folder = Path(os.path.abspath(folder))
    return (folder.parent if folder.name == "expectations" else folder) / "ONNX_SUPPORT.md"


def is_current(path: Path, text: str) -> bool:
    return path.exists() and read_bytes(path).decode("utf-8-sig", "replace").replace("\r\n", "\n") == text


def touched_since(revision: str, folder: Path) -> bool:
    """Whether the expectations or their matrix changed since the working tree's history left `revision`.

    Two branches that each fix a case make the same edit to the totals, so git merges them into a stale matrix.
    That is no fault of a later change which touches neither.
    """
    paths = ["--", ".", str(path_for(folder))]
    changed = git(folder, "diff", "--name-only", "--merge-base", "--end-of-options", revision, *paths)
    return bool(changed or git(folder, "ls-files", "--others", "--exclude-standard", *paths))


def render(expectations: Expectations) -> str:
    ledger = Ledger(expectations)
    coverage = Coverage(ledger)
    opening = [
        "# ONNX support",
        "<!-- Written by `emx-cgen conformance report` from the expectations. Do not edit. -->",
        _headline(coverage),
        _overview(coverage),
        "A case passes on its suite's own tolerance, with exact shapes, types and integers. It fails with a wrong "
        "result. A clean refusal is recorded as `unsupported`, and anything else is an error. " + summary.ULP_RULE,
        *_totals(ledger),
        *_node_totals(ledger),
        *_widened(ledger),
        *same_bits.section(expectations),
        *(cell_tables.totals(coverage) if coverage.has_derived else []),
        *_run_time(coverage),
        *_operators(ledger),
    ]
    closing = [*(cell_tables.not_judged(coverage) if coverage.has_derived else []), *_causes(ledger), *_marked(ledger)]
    # What does not fit goes in this order: the ends of reasons, then columns of cells from the right.
    every = len(ledger.subjects)
    narrower = [(40, columns) for columns in range(every, 0, -1)]
    for reason_width, columns in [(160, every), (80, every), *narrower, (10, 1)]:
        cells = cell_tables.versions_and_types(coverage, columns) if coverage.has_derived else []
        text = "\n\n".join([*opening, *cells, *closing, *_not_passing(ledger, reason_width)]) + "\n"
        if len(text.encode()) <= _LARGEST_RENDERED:
            break
    return text


def _headline(coverage: Coverage) -> str:
    main = coverage.ledger.expectations.main
    passed, total = summary.official_score(coverage.ledger)
    remark = summary.official_remark(coverage.ledger)
    score = f"passes **{passed} of {total}** official cases of onnx {literal(main.onnx)}{f' ({remark})' * bool(remark)}"
    text = f"{literal(str(main.subject))} {score if total else 'has no recorded official cases'}."
    if coverage.has_derived:
        cells, judged, passed = coverage.figures().values()
        text += (
            f" Of the standard's {cells} combinations of operator, version and element type, {judged} are judged "
            f"({summary.share(judged, cells)}), and it passes **{passed}** of those ({summary.share(passed, judged)})."
        )
    return text


def _overview(coverage: Coverage) -> str:
    """One row for each backend, on its first target."""
    ledger, rows = coverage.ledger, []
    derived = [row for row in ledger.rows if row.suite == DERIVED]
    parts = {
        name: own
        for name, own in {"Official cases passed": ledger.official, "Derived cases passed": derived}.items()
        if own
    }
    backends = [subject.backend for subject in ledger.subjects]
    for column in map(backends.index, dict.fromkeys(backends)):
        scores = [(summary.passes(row.results[column] for row in own), len(own)) for own in parts.values()]
        scores += [(coverage.counts(column)["passed"], len(coverage.judged))] * coverage.has_derived
        counts = Counter(row.results[column].status for row in ledger.rows)
        others = [*(counts[status] for status in STATUSES[1:]), sum(counts[status] for status in ("flaky", *UNTESTED))]
        shares = (f"{part} ({summary.share(part, whole)})" for part, whole in scores)
        rows.append([literal(ledger.label(ledger.subjects[column])), *shares, *others])
    headings = [*parts, *["Judged cells passed"] * coverage.has_derived, "Wrong", "Refused", "Error", "No verdict"]
    return table(["Backend", *headings], rows)


def _totals(ledger: Ledger) -> list[str]:
    rows = [
        [
            *(literal(row[key]) for key in ("backend", "target", "suite")),
            *(row[key] for key in ("cases", *STATUSES, "flaky", "do_not_run", SKIPPED, UNRECORDED)),
            summary.share(row["pass"], row["cases"]),
        ]
        for row in summary.totals(ledger)
    ]
    counts = ["Cases", "Passed", "Failed", "Refused", "Error", "Flaky", "Do not run", "Skipped", "Not recorded"]
    remarks = [(ledger.label(subject), ledger.remark(column)) for column, subject in enumerate(ledger.subjects)]
    sentences = [f"{literal(label)} {remark}." for label, remark in remarks if remark]
    by_suite = table(["Backend", "Target", "Suite", *counts, "Share passed"], rows)
    return ["## Totals", *sentences, "<details><summary>Each target and suite</summary>", by_suite, "</details>"]


def _node_totals(ledger: Ledger) -> list[str]:
    if DERIVED not in ledger.suites:
        return []
    rows = []
    for subject, counts in zip(ledger.subjects, summary.node_totals(ledger)):
        rest = [
            counts["flaky"],
            sum(counts[status] for status in UNTESTED),
            summary.share(counts["pass"], counts.total()),
        ]
        rows.append([literal(ledger.label(subject)), counts.total(), *(counts[status] for status in STATUSES), *rest])
    return [
        "## Nodes of the derived cases",
        "A derived case holds up to eight nodes. Each has its own verdict, and the case has the worst of them.",
        table(["Backend", "Nodes", "Passed", "Failed", "Refused", "Error", "Flaky", "Untested", "Share passed"], rows),
    ]


def _widened(ledger: Ledger) -> list[str]:
    lines = []
    for row in ledger.rows:
        sharing = defaultdict(list)
        for subject, entry in zip(ledger.subjects, row.results):
            if entry.widened:
                sharing[entry.status, summary.widening(entry), entry.widened_reason].append(ledger.short_label(subject))
        for (status, bounds, reason), labels in sharing.items():
            lines.append([literal(row.name), literal(", ".join(labels)), _word(status), bounds, literal(reason)])
    text = "These cases are held to a wider tolerance than their suite's. The totals count them by this result."
    headings = ["Case", "On", "Result", "Tolerance", "Reason"]
    return ["## Widened tolerances", text, table(headings, lines)] if lines else []


def _run_time(coverage: Coverage) -> list[str]:
    ledger = coverage.ledger
    columns = range(len(ledger.subjects))
    lines = [
        [
            literal(operator),
            literal(", ".join(SHAPE_LIKE[operator])),
            *(_score([row.results[column] for row in rows]) for column in columns),
        ]
        for operator, rows in sorted(coverage.run_time.items())
    ]
    headings = ["Operator", "Operands", *(literal(ledger.short_label(subject)) for subject in ledger.subjects)]
    return ["## Run-time operands", f"{RUN_TIME_RULE} {LEGEND}", table(headings, lines)] if lines else []


def _operators(ledger: Ledger) -> list[str]:
    own_cases = defaultdict(list)
    for row in ledger.official:
        if row.suite == "node":
            own_cases[row.group].append(row)
    lines = []
    for operator in ledger.groups():
        if own := own_cases.get(operator):
            scores = [_score([row.results[column] for row in own]) for column in range(len(ledger.subjects))]
            ulp = summary.worst_ulp(row.main for row in own)
            tested = _tested(ledger, own)
            lines.append([literal(operator), *tested, scores[0], ulp, *scores[1:]])
        elif operator in ledger.expectations.operators:
            users = [row.main for row in ledger.official if operator in row.main.ops]
            none = "no official case" if ledger.knows_all_cases else "no recorded case"
            score = f"only within other cases: {_score(users)}" if users else none
            lines.append([literal(operator), "", "", score, "", *["–"] * (len(ledger.subjects) - 1)])
    others = [literal(ledger.short_label(subject)) for subject in ledger.subjects[1:]]
    return [
        "## Official cases by operator",
        f"{LEGEND} An operator's cases include the expansions of its function body. Versions and data types are those "
        "that its own cases test; the types of indices and shapes do not count.",
        table(["Operator", "Versions tested", "Data types tested", "Cases passed", "Worst ULP", *others], lines),
    ]


def _tested(ledger: Ledger, rows: list[Row]) -> tuple[str, str]:
    """The versions and the data types that these cases test, each under its state."""
    versions: dict[int, list[str]] = defaultdict(list)
    types: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for version in ledger.versions(row):
            versions[version].append(row.main.status)
        for cell in row.cells:
            types[cell.type].append(row.main.status)

    def listed(states: dict[str, str]) -> str:
        return " ".join(f"{SIGNS[state]} {literal(', '.join(names))}" for state, names in by_state(states).items())

    unknown = "not recorded" * any(row.lacks_cells for row in rows)
    return (
        listed({str(version): state_of(versions[version]) for version in sorted(versions)}),
        listed({name: state_of(types[name]) for name in sorted(types, key=type_order)}) or unknown,
    )


def _score(entries: list[Entry]) -> str:
    """Passes of all, then how many of the others failed, were refused and are untested."""
    states = [state_of([entry.status]) for entry in entries]
    if len(set(states)) == 1:
        return f"{SIGNS[states[0]]} {summary.passes(entries)}/{len(entries)}"
    others = [f"{SIGNS[state]} {states.count(state)}" for state in SIGNS if state != "passed" and state in states]
    return f"{summary.passes(entries)}/{len(entries)} ({', '.join(others)})"


def _causes(ledger: Ledger) -> list[str]:
    sections = []
    for column, subject in enumerate(ledger.subjects):
        if ledger.expectations.is_target(subject) or not (groups := causes.groups(ledger, column)):
            continue
        most = _OTHERS_CAUSES_SHOWN if column else _CAUSES_SHOWN
        rows = [
            [
                literal(shorten(group.cause, 160)),
                _word(group.status),
                len(group.members),
                literal(group.named_operators()),
            ]
            for group in groups[:most]
        ]
        sections += [f"### {literal(ledger.label(subject))}", table(["Cause", "Result", "Cases or nodes", "In"], rows)]
        if len(groups) > most:
            sections.append(
                f"These are the largest of {len(groups)} groups; the site and `conformance triage` have all."
            )
    return ["## Causes", *sections] if sections else []


def _word(status: str) -> str:
    return _WORDS.get(status, status)


def _marked(ledger: Ledger) -> list[str]:
    """Flaky and do-not-run entries of every column, with their whole reasons."""
    lines = []
    for row in ledger.rows:
        sharing = defaultdict(list)
        for subject, entry in zip(ledger.subjects, row.results):
            for name, own in entry.verdicts(row.name).items():
                if own.is_marked:
                    mark = _word(own.status) + f" ({', '.join(own.allows)})" * bool(own.allows)
                    sharing[name, mark, own.reason, own.link].append(ledger.short_label(subject))
        for (name, mark, reason, address), labels in sharing.items():
            lines.append([literal(name), literal(", ".join(labels)), mark, literal(reason), link(address)])
    return ["## Flaky and do-not-run cases", table(["Case", "On", "Mark", "Reason", "Link"], lines)] if lines else []


def _not_passing(ledger: Ledger, reason_width: int) -> list[str]:
    sections = []
    for column, subject in enumerate(ledger.subjects):
        if column and not ledger.expectations.is_target(subject):
            continue
        found = [
            (row.suite, name, entry)
            for row in ledger.rows
            for name, entry in row.results[column].verdicts(row.name).items()
            if entry.status not in ("pass", "flaky", *UNTESTED) or entry.status == SKIPPED
            if not column or entry.explanation != row.main.verdicts(row.name).get(name, row.main).explanation
        ]
        derived = [item for item in found if item[0] == DERIVED]
        lines = [
            [literal(name), _word(entry.status), literal(entry.stage), literal(shorten(entry.reason, reason_width))]
            for _, name, entry in [item for item in found if item[0] != DERIVED] + derived[:_DERIVED_LISTED]
        ]
        if rest := derived[_DERIVED_LISTED:]:
            lines.append([f"{len(rest)} more derived cases, listed on the site", "", "", ""])
        if lines:
            further = f"## Further cases that do not pass on {literal(subject.target)}"
            sections += [further if column else "## Cases that do not pass"]
            sections += [table(["Case", "Result", "Stage", "Reason"], lines)]
    return sections
