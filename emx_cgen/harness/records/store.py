"""The folder of expectations, in memory and on disk.

manifest.json         the backend, target and onnx release that the entries belong to
OPERATOR.json         the node cases of one operator
suite-NAME.json       the cases of any other suite
targets/NAME.json     the entries that differ on another target
backends/NAME.json    another backend's entries, for comparison
derived/OPERATOR.json the derived cases of one operator, on every target and backend; see derived_files.py
digests/TARGET.json   digests of the outputs under reproducible=true; see digests.py
"""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from emx_cgen.comparing.json_files import JsonFile, parse_json, read_bytes
from emx_cgen.errors import HarnessError
from emx_cgen.harness.records import derived_files, digests
from emx_cgen.harness.records.entries import DERIVED, Entry, is_group, parse_entry, suite_of
from emx_cgen.harness.records.expectations import (
    PROGRAM_PREFIXES,
    Column,
    Expectations,
    Subject,
)
from emx_cgen.harness.records.migration import FORMAT, upgraded

MANIFEST = "manifest.json"


def is_expectation_file(path: str) -> bool:
    return re.fullmatch(r"(targets/|backends/|derived/|digests/)?[^./][^/]*\.json", path) is not None


def _is_derived(path: str) -> bool:
    return path.startswith(f"{DERIVED}/")


def read_folder(folder: Path, with_derived: bool = True) -> dict[str, bytes]:
    """The expectation files by relative path. A folder that does not exist yet has none."""
    if folder.exists() and not folder.is_dir():
        raise HarnessError(f"{folder} is not a folder")
    paths = {path.relative_to(folder).as_posix(): path for path in (*folder.glob("*.json"), *folder.glob("*/*.json"))}
    wanted = (name for name in paths if is_expectation_file(name) and (with_derived or not _is_derived(name)))
    return {name: read_bytes(paths[name]) for name in wanted}


def load(folder: Path, with_derived: bool = True) -> Expectations:
    return parse(read_folder(folder, with_derived), f"{folder}/")


def load_existing(folder: Path) -> Expectations:
    if not (files := read_folder(folder)):
        raise HarnessError(
            f"no expectations in {folder}",
            "name their folder with --expectations, or record them: pytest conformance --update-expectations",
        )
    return parse(files, f"{folder}/")


def parse(files: Mapping[str, bytes], prefix: str = "") -> Expectations:
    """Check and combine the files. `prefix` goes before their names in errors."""
    expectations = Expectations()
    main = expectations.main
    for path in sorted(files, key=lambda path: (_is_derived(path), path)):
        file = upgraded(parse_json(prefix + path, files[path]))
        if _is_derived(path):
            derived_files.read(file, path, expectations)
            continue
        if path.startswith(f"{digests.FOLDER}/"):
            if path != _digests_path(target := file.string("target")):
                raise file.error(f"the file's name does not match its target, {target!r}", "target")
            cases = read_cases(file).items()
            expectations.digests[target] = {name: digests.parse_bits(file, name, members) for name, members in cases}
            continue
        if "/" in path:
            column = Column(entries=read_entries(file))
            _read_heading(file, column)
            column.unrecorded = set(file.collection("unrecorded", list, str))
            if path.partition("/")[2] != _file_name(column.subject, path.startswith("targets/")):
                raise file.error(f"the file's name does not match its backend and target, {column.subject}", "backend")
            expectations.others[column.subject] = column
            continue
        if path == MANIFEST:
            _read_heading(file, main)
            expectations.unrecorded = read_groups(file, "unrecorded")
            expectations.operators = file.collection("operators", dict, list)
            expectations.retired = file.collection("retired", dict, str)
        for name, entry in read_entries(file).items():
            if name in main.entries:
                raise file.error(f"{name} is also in {main.entries[name].group}.json; keep one", name)
            main.entries[name] = replace(entry, group=PurePosixPath(path).stem)
    return expectations


def _read_heading(file: JsonFile, column: Column) -> None:
    column.subject, column.max_opset = read_subject(file), file.whole_number("max_opset")
    column.onnx, column.version, column.accepted = map(file.string, ("onnx", "version", "accepted"))
    column.skipped = file.collection("skipped", dict, str)
    if "options" in file.content:
        column.options = json.dumps(file.collection("options", dict, object), sort_keys=True)


def read_groups(file: JsonFile, key: str) -> dict[str, str]:
    groups: dict[str, str] = file.collection(key, dict, str)
    for name, group in groups.items():
        if not is_group(group):
            raise file.error(f"{name}: expected an operator or a suite, not {group!r}", name)
    return groups


def read_cases(file: JsonFile) -> dict[str, Any]:
    if not isinstance(cases := file.content.get("cases"), dict):
        raise file.error('expected "cases" to be an object', "cases")
    return cases


def read_entries(file: JsonFile) -> dict[str, Entry]:
    return {name: parse_entry(file, name, members) for name, members in read_cases(file).items()}


def read_subject(file: JsonFile, prefix: str = "") -> Subject:
    return Subject(file.string(f"{prefix}backend"), file.string(f"{prefix}target"))


def render(expectations: Expectations) -> dict[str, str]:
    """The files by relative path."""
    derived = {path: render_file(members, spaced=True) for path, members in derived_files.contents(expectations)}
    bits = {
        _digests_path(target): render_file({"target": target, "cases": {name: cases[name].to_json() for name in cases}})
        for target, cases in expectations.digests.items()
    }
    return _render_other_suites(_without_derived(expectations)) | derived | bits


def _digests_path(target: str) -> str:
    return f"{digests.FOLDER}/{safe_name(target or 'default')}.json"


def _without_derived(expectations: Expectations) -> Expectations:
    derived = {name for name, group in expectations.all_cases().items() if suite_of(group) == DERIVED}

    def rest(members: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in members.items() if name not in derived}

    def lean(column: Column) -> Column:
        unrecorded = column.unrecorded - derived
        return replace(column, entries=rest(column.entries), skipped=rest(column.skipped), unrecorded=unrecorded)

    others = {subject: lean(column) for subject, column in expectations.others.items()}
    return replace(expectations, main=lean(expectations.main), others=others, unrecorded=rest(expectations.unrecorded))


def _render_other_suites(expectations: Expectations) -> dict[str, str]:
    main = expectations.main
    groups: dict[str, dict[str, Any]] = {}
    for name, entry in main.entries.items():
        groups.setdefault(entry.group, {})[name] = replace(entry, group="").to_json()
    files = {f"{group}.json": render_file({"cases": cases}, spaced=True) for group, cases in groups.items()}
    if main.subject.backend:
        standard = {"retired": expectations.retired, "operators": expectations.operators}
        standard |= {"unrecorded": expectations.unrecorded} if expectations.unrecorded else {}
        files[MANIFEST] = render_file({**_heading(main), **standard, "cases": groups.get("manifest", {})})
    for subject, column in expectations.others.items():
        is_target = expectations.is_target(subject)
        unrecorded = {"unrecorded": sorted(column.unrecorded)} if column.unrecorded else {}
        cases = {name: entry.to_json() for name, entry in column.entries.items()}
        path = f"{'targets' if is_target else 'backends'}/{_file_name(subject, is_target)}"
        files[path] = render_file({**_heading(column), **unrecorded, "cases": cases}, spaced=is_target)
    return files


def render_file(members: Mapping[str, Any], spaced: bool = False) -> str:
    """JSON with one sorted line for each case, which keeps diffs and merges small.

    `spaced` puts an empty line between the cases, because git cannot merge changes to lines that touch.
    """

    def compact(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    def spread(member: str, value: Any) -> str:
        if value and isinstance(value, dict):
            separator = ",\n\n" if spaced and member == "cases" else ",\n"
            return "{\n" + separator.join(f"  {compact(key)}: {compact(value[key])}" for key in sorted(value)) + "\n}"
        if value and isinstance(value, list):
            return "[\n" + ",\n".join(f"  {compact(item)}" for item in value) + "\n]"
        return compact(value)

    parts = (f'"{key}": {spread(key, value)}' for key, value in {"format": FORMAT, **members}.items())
    return "{" + ", ".join(parts) + "}\n"


def _heading(column: Column) -> dict[str, Any]:
    version = {"version": column.version} if column.version else {}
    heading = {"backend": column.subject.backend, **version, "target": column.subject.target, "onnx": column.onnx}
    options = {"options": json.loads(column.options)} if column.options else {}
    optional = {"max_opset": column.max_opset, "accepted": column.accepted, "skipped": column.skipped}
    return heading | options | {key: value for key, value in optional.items() if value}


def safe_name(text: str) -> str:
    """Text as one component of a path."""
    return re.sub(r"[^\w.+@-]|^\.", "_", text)


def _file_name(subject: Subject, is_target: bool) -> str:
    parts = [subject.target or "default"] if is_target else filter(None, (subject.backend, subject.target))
    name = "@".join(parts)
    if subject.backend.startswith(PROGRAM_PREFIXES) and not is_target:  # long, and alike once made safe
        name = f"{name[:60]}-{zlib.crc32(name.encode(errors='replace')):08x}"
    return safe_name(name) + ".json"
