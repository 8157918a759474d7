"""The reduced faults that a project publishes: the findings under `findings/` that were held against the standard."""

from pathlib import Path
from typing import Any

from emx_cgen.comparing.json_files import read_bytes, read_json
from emx_cgen.harness.records.store import safe_name
from emx_cgen.harness.suites.archives import zipped

FOLDER = "findings"  # beside the matrix
FACTS = "finding.json"
_CONFIRMATION = "specification"  # the member of the facts in which the publisher says why the backend is wrong


def published_faults(root: Path) -> list[tuple[dict[str, Any], bytes]]:
    """Each fault's row on the page, and its folder as a zip file."""
    faults = []
    for path in sorted(root.rglob(FACTS)):
        facts, folder = read_json(path), path.parent
        if not facts.string(_CONFIRMATION).strip():
            continue
        name = safe_name("-".join(folder.relative_to(root).parts) or root.name)
        row: dict[str, Any] = {key: facts.string(key) for key in ("backend", "version", "kind", _CONFIRMATION)}
        row |= {"name": name, "operators": facts.collection("operators", list, str), "download": f"faults/{name}.zip"}
        row["report"] = read_bytes(folder / "report.md").decode("utf-8-sig", "replace")
        files = sorted(file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
        faults.append((row, zipped({f"{name}/{f.relative_to(folder).as_posix()}": read_bytes(f) for f in files})))
    return faults
