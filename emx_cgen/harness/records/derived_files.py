"""The derived suite's expectations on disk: `derived/OPERATOR.json`, with every target and backend in it.

Under `cases`, each case has a line with its fingerprint and the main backend's results. These change with the backend,
so two changes must rarely share a line. Elsewhere a row stands for all the cases that it names: under `facts` rows
describe them, and under `results` they hold the other backends' verdicts. What has no result never ran.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from emx_cgen.comparing.json_files import JsonFile
from emx_cgen.harness.records.entries import DERIVED, Disagreement, Entry, parse_entry, split_cell, suite_of
from emx_cgen.harness.records.expectations import Column, Expectations
from emx_cgen.harness.records.names import cells_named_by, compress, expand

SAME = "same"  # a target ran the case, and its result is the main entry
_OTHERS = "all others"  # the cases that the subject's other rows leave
_FACTS = ("witnesses", "tolerance", "cells")
_NOT_KEPT = ("group", "opset", "ops", "types")  # the name tells these
Row = dict[str, Any]


def _rows(members: Mapping[str, Row], everything: set[str] | None = None) -> list[Row]:
    """Makes one row for the names that have the same members.

    The largest leaves its names out, if it is all the rest.
    """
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


def _result(expectations: Expectations, column: Column, name: str) -> Row | str | None:
    if entry := column.entries.get(name):
        return _members(entry, False) | ({} if column is expectations.main else _members(entry, True))
    if name in column.skipped:
        return {"skipped": column.skipped[name]}
    inherits = expectations.is_target(column.subject) and name in expectations.main.entries
    return SAME if inherits and name not in column.unrecorded else None


def _line(expectations: Expectations, targets: list[Column], name: str) -> Row:
    main = _result(expectations, expectations.main, name)
    results = {column.subject.target: result for column in targets if (result := _result(expectations, column, name))}
    return (main if isinstance(main, dict) else {}) | ({"targets": results} if results else {})


def _backend_rows(expectations: Expectations, column: Column, names: list[str]) -> list[Row]:
    heading = {key: value for key, value in vars(column.subject).items() if value}
    results = {name: result for name in names if isinstance(result := _result(expectations, column, name), dict)}
    return [heading | row for row in _rows(results, set(names))]


def _other_columns(expectations: Expectations) -> tuple[list[Column], list[Column]]:
    """The main backend's further targets, and the other backends."""
    columns = [expectations.column(subject) for subject in expectations.subjects()[1:]]
    count = sum(expectations.is_target(column.subject) for column in columns)
    return columns[:count], columns[count:]


def contents(expectations: Expectations) -> Iterator[tuple[str, Row]]:
    """Yields each file's relative path and members."""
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
    targets, backends = _other_columns(expectations)
    for operator in sorted({*cases, *unjudged, *disagreements}):
        names = cases[operator]
        facts = {name: _facts(name, main.entries[name]) if name in main.entries else {} for name in names}
        members = {"facts": _rows(facts), "cases": {name: _line(expectations, targets, name) for name in names}}
        rest = {
            "results": [row for column in backends for row in _backend_rows(expectations, column, names)],
            "unjudged": _rows(unjudged[operator]),
            "disagreements": disagreements[operator],
        }
        yield f"{DERIVED}/{operator}.json", members | {key: value for key, value in rest.items() if value}


def read_rows(file: JsonFile, key: str) -> Iterator[tuple[Row, str, list[str]]]:
    """Yields each row's other members, the text of its names, and the names that the text stands for."""
    for row in file.collection(key, list, dict):
        members = dict(row)
        if not isinstance(text := members.pop("cases", None), str):
            raise file.error(f'each row of {key} needs "cases", as text', key)
        try:
            yield members, text, [] if text == _OTHERS else expand(text)
        except ValueError as error:
            raise file.error(f"cannot read the names of a row of {key}: {error}", key) from None


def read_results(file: JsonFile, known: Collection[str]) -> dict[tuple[str, str | None], dict[str, Row]]:
    """The rows under `results`, by the backend and the target that they name, and then by case."""
    found: dict[tuple[str, str | None], dict[str, Row]] = defaultdict(dict)
    for members, text, names in sorted(read_rows(file, "results"), key=lambda row: row[1] == _OTHERS):
        backend, target = str(members.pop("backend", "")), members.pop("target", None)
        results = found[backend, None if target is None else str(target)]
        for name in [name for name in known if name not in results] if text == _OTHERS else names:
            if name in results or name not in known:
                problem = "has two results for one subject" if name in known else "is not listed under cases"
                raise file.error(f"{name} {problem}", "results")
            results[name] = members
    return found


def read(file: JsonFile, path: str, expectations: Expectations) -> None:
    """Add one file, once the manifest and the files of the other subjects have been read.

    The results of a subject whose own file was deleted go with it.
    """
    operator, main = PurePosixPath(path).stem, expectations.main
    group, lines = f"{DERIVED}/{operator}", file.collection("cases", dict, dict)
    targets, backends = _other_columns(expectations)
    facts = {name: members for members, _, names in read_rows(file, "facts") for name in names}

    def add(column: Column, name: str, members: object, **more: Any) -> None:
        if isinstance(members, dict) and "skipped" in members:
            column.skipped[name] = str(members["skipped"])
        elif members and members != SAME:
            column.entries[name] = parse_entry(file, name, members | more if isinstance(members, dict) else members)

    for name, line in lines.items():
        own = {key: value for key, value in line.items() if key != "targets"}
        add(main, name, own, **{"cells": list(cells_named_by(name)), **facts.get(name, {}), "group": group})
        if name not in main.entries:
            expectations.unrecorded[name] = group
        if not isinstance(elsewhere := line.get("targets", {}), dict):
            raise file.error(f"{name}: targets must be an object with a result for each target", name)
        for column in targets:
            add(column, name, result := elsewhere.get(column.subject.target), group=group)
            if name in main.entries and name not in column.entries and result != SAME:
                column.unrecorded.add(name)
    results = read_results(file, lines)
    if any(not backend for backend, _ in results):
        raise file.error('each row of results needs a "backend"', "results")
    for column in backends:
        for name, members in results.get((column.subject.backend, column.subject.target or None), {}).items():
            add(column, name, members, group=group)
    for members, _, names in read_rows(file, "unjudged"):
        cells_and_reason = {cell: str(members.get("reason", "")) for name in names for cell in cells_named_by(name)}
        expectations.unjudged |= cells_and_reason
    for name, testimony in file.collection("disagreements", dict, dict).items():
        expectations.disagreements[name] = Disagreement(operator, {who: str(said) for who, said in testimony.items()})
