"""The derived suite's expectations on disk: `derived/OPERATOR.json`, with every target and backend in it.

A row stands for all the cases that it names. Under `cases`, rows describe them. Under `results`, a row without a
backend or a target is the main subject's. A case that no row of a subject names never ran there.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from emx_cgen.harness.derived.names import cells_named_by, compress, expand
from emx_cgen.harness.records.entries import DERIVED, Disagreement, Entry, parse_entry, split_cell, suite_of
from emx_cgen.harness.records.json_files import JsonFile

if TYPE_CHECKING:
    from emx_cgen.harness.records.store import Column, Expectations

_OTHERS = "all others"  # the cases that the subject's other rows leave
_AS_MAIN = "as on the main target"
_FACTS = ("witnesses", "tolerance", "cells")
_NOT_KEPT = ("group", "fingerprint", "opset", "ops", "types")  # the name tells these
Row = dict[str, Any]


def _heading(expectations: "Expectations", column: "Column") -> Row:
    if column is expectations.main:
        return {}
    subject = column.subject
    if expectations.is_target(subject):
        return {"target": subject.target}
    return {"backend": subject.backend} | ({"target": subject.target} if subject.target else {})


def _rows(members: Mapping[str, Row], everything: set[str] | None = None) -> list[Row]:
    """One row for the names that have the same members. The largest leaves its names out, if it is all the rest."""
    alike = defaultdict(list)
    for name in sorted(members):
        alike[json.dumps(members[name])].append(name)
    rows = [{**json.loads(key), "cases": compress(names)} for key, names in alike.items()]
    if rows and set(members) == everything:
        sizes = [len(names) for names in alike.values()]
        rows.append(rows.pop(sizes.index(max(sizes))) | {"cases": _OTHERS})
    return rows


def _members(entry: Entry, is_fact: bool) -> Row:
    return {key: value for key, value in entry.to_json().items() if key not in _NOT_KEPT and (key in _FACTS) == is_fact}


def _facts(name: str, entry: Entry) -> Row:
    facts = _members(replace(entry, cells=()), True)
    return facts if entry.cells == cells_named_by(name) else facts | {"cells": list(entry.cells)}


def _results(expectations: "Expectations", column: "Column", names: list[str]) -> dict[str, Row]:
    main, results = expectations.main, {}
    for name in names:
        if entry := column.entries.get(name):
            results[name] = _members(entry, False) | ({} if column is main else _members(entry, True))
        elif name in column.skipped:
            results[name] = {"skipped": column.skipped[name]}
        elif expectations.is_target(column.subject) and name in main.entries and name not in column.unrecorded:
            results[name] = {"status": _AS_MAIN}
    return results


def contents(expectations: "Expectations") -> Iterator[tuple[str, Row]]:
    """Each file's relative path and members."""
    main, cases = expectations.main, defaultdict(list)
    for name, group in expectations.all_cases().items():
        if suite_of(group) == DERIVED:
            cases[group.removeprefix(f"{DERIVED}/")].append(name)
    unjudged: dict[str, dict[str, Row]] = defaultdict(dict)
    for cell, reason in expectations.unjudged.items():
        unjudged[split_cell(cell)[0]][cell.replace(" ", "-")] = {"reason": reason}
    disagreements: dict[str, Row] = defaultdict(dict)
    for name, disagreement in expectations.disagreements.items():
        disagreements[disagreement.operator][name] = disagreement.testimony
    for operator in sorted({*cases, *unjudged, *disagreements}):
        names = cases[operator]
        facts = {name: _facts(name, main.entries[name]) if name in main.entries else {} for name in names}
        results = [
            _heading(expectations, column) | row
            for column in map(expectations.column, expectations.subjects())
            for row in _rows(_results(expectations, column, names), set(names))
        ]
        rest = {"unjudged": _rows(unjudged[operator]), "disagreements": disagreements[operator]}
        members = {"cases": _rows(facts), "results": results} | {key: value for key, value in rest.items() if value}
        yield f"{DERIVED}/{operator}.json", members


def _read_rows(file: JsonFile, key: str) -> Iterator[tuple[Row, str, list[str]]]:
    """Each row's other members, the text of its names, and those."""
    for row in file.collection(key, list, dict):
        members = dict(row)
        if not isinstance(text := members.pop("cases", None), str):
            raise file.error(f'each row of {key} needs "cases", as text', key)
        try:
            yield members, text, [] if text == _OTHERS else expand(text)
        except ValueError as error:
            raise file.error(f"cannot read the names of a row of {key}: {error}", key) from None


def read(file: JsonFile, path: str, expectations: "Expectations") -> None:
    """Add one file, once the manifest and the files of the other subjects have been read."""
    operator, main = PurePosixPath(path).stem, expectations.main
    group = f"{DERIVED}/{operator}"
    facts: dict[str, Row] = {}
    for members, text, names in _read_rows(file, "cases"):
        entry = parse_entry(file, text, {"status": "pass", **members})
        for name in names:
            cells = entry.cells if "cells" in members else cells_named_by(name)
            facts[name] = {"witnesses": entry.witnesses, "tolerance": entry.tolerance, "cells": cells}
    rows = defaultdict(list)
    for members, text, names in _read_rows(file, "results"):
        heading = {key: members.pop(key) for key in ("backend", "target") if key in members}
        rows[json.dumps(heading)].append((members, text, names))
    # The rows of a subject whose own file was deleted go with it.
    for column in map(expectations.column, expectations.subjects()):
        ran = _read_results(file, rows[json.dumps(_heading(expectations, column))], facts, column, group)
        if column is main:
            main.entries |= {name: replace(main.entries[name], **facts[name]) for name in ran}
            expectations.unrecorded |= dict.fromkeys(facts.keys() - ran, group)
        elif expectations.is_target(column.subject):
            column.unrecorded |= (facts.keys() - ran) & main.entries.keys()
    for members, _, names in _read_rows(file, "unjudged"):
        cells_and_reason = {cell: str(members.get("reason", "")) for name in names for cell in cells_named_by(name)}
        expectations.unjudged |= cells_and_reason
    for name, testimony in file.collection("disagreements", dict, dict).items():
        expectations.disagreements[name] = Disagreement(operator, {who: str(said) for who, said in testimony.items()})


def _read_results(
    file: JsonFile, rows: list[tuple[Row, str, list[str]]], known: Mapping[str, Row], column: "Column", group: str
) -> set[str]:
    """Returns the cases that ran."""
    left, ran = set(known), set()
    for members, text, names in sorted(rows, key=lambda row: row[1] == _OTHERS):
        if strays := [name for name in names if name not in left]:
            problem = "has two results for one subject" if strays[0] in known else "is not listed under cases"
            raise file.error(f"{strays[0]} {problem}", "results")
        chosen = sorted(left) if text == _OTHERS else names
        left.difference_update(chosen)
        if "skipped" in members:
            column.skipped |= dict.fromkeys(chosen, str(members["skipped"]))
            continue
        ran.update(chosen)
        if members != {"status": _AS_MAIN}:
            column.entries |= dict.fromkeys(chosen, replace(parse_entry(file, text, members), group=group))
    return ran
