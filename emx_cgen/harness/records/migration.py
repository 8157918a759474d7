"""Files of an earlier format become files of the current one as they are read. Nothing else knows the old formats."""

from dataclasses import replace
from typing import Any

from emx_cgen.comparing.json_files import JsonFile
from emx_cgen.harness.records import derived_files
from emx_cgen.harness.records.entries import STATUSES

FORMAT = 2


def upgraded(file: JsonFile) -> JsonFile:
    """A file of expectations, digests or results in the current format. Its errors still point into the old text."""
    if type(version := file.content.get("format")) is not int or not 1 <= version <= FORMAT:
        raise file.error(f'expected "format": {FORMAT}, found {version!r}', "format")
    if version == FORMAT:
        return file
    content = file.content | {"format": FORMAT}
    if isinstance(content.get("cases"), list):
        content |= _derived_lines(file)
    if "backend" in content and "suite_sizes" not in content:  # the first release recorded no options
        content.setdefault("options", {})
    if isinstance(cases := content.get("cases"), dict):
        content["cases"] = {name: _entry(members) for name, members in cases.items()}
    return replace(file, content=content)


def _entry(members: Any) -> Any:
    """A flaky mark allowed any result."""
    is_flaky = isinstance(members, dict) and members.get("status") == "flaky"
    return {"allows": list(STATUSES)} | members if is_flaky else members


def _derived_lines(file: JsonFile) -> dict[str, Any]:
    """The main backend's results stood in rows, as those of the other backends still do."""
    names = [name for _, _, names in derived_files.read_rows(file, "cases") for name in names]
    lines: dict[str, dict[str, Any]] = {name: {} for name in names}
    for (backend, target), results in derived_files.read_results(file, names).items():
        for name, members in {} if backend else results.items():
            if target is None:
                lines[name] |= _entry(members)
            else:
                is_same = members == {"status": "as on the main target"}
                lines[name].setdefault("targets", {})[target] = derived_files.SAME if is_same else _entry(members)
    others = [_entry(row) for row in file.collection("results", list, dict) if "backend" in row]
    return {"facts": file.content["cases"], "cases": lines, "results": others}
