"""The static site: one page that holds its own data, styles and script, and a badge."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from emx_cgen.files import write_files
from emx_cgen.harness.entries import Entry
from emx_cgen.harness.publishing import summary
from emx_cgen.harness.store import Expectations
from emx_cgen.harness.verdicts import HEADROOM

_BADGE_COLOURS = ((0.9, "#2e7d32"), (0.6, "#8a6d00"), (0.0, "#c62828"))  # by the least share of passes
_BADGE_CHARACTER_WIDTH = 6.6


def write_site(expectations: Expectations, folder: Path) -> list[Path]:
    """Write index.html, badge.svg, and badge.json for a shields.io endpoint. Other files are left alone."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("emx_cgen.harness.publishing", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    passed, total = summary.official_score(expectations)
    label, message = f"ONNX {expectations.main.onnx}".strip(), f"{passed}/{total}"
    colour = next(colour for share, colour in _BADGE_COLOURS if passed >= share * max(total, 1))
    widths = [round(len(text) * _BADGE_CHARACTER_WIDTH) + 14 for text in (label, message)]
    badge = templates.get_template("badge.svg").render(label=label, message=message, colour=colour, widths=widths)
    page = templates.get_template("index.html").render(
        main=expectations.main, passed=passed, total=total, headroom=HEADROOM, data=_page_data(expectations)
    )
    endpoint = json.dumps({"schemaVersion": 1, "label": label, "message": message, "color": colour}) + "\n"
    files = {folder / "index.html": page, folder / "badge.svg": badge, folder / "badge.json": endpoint}
    write_files(files)
    return list(files)


def _page_data(expectations: Expectations) -> dict[str, Any]:
    subjects = expectations.subjects()
    columns = [expectations.recorded(subject) for subject in subjects]
    catalogue = summary.catalogue(expectations)
    cases = [
        {
            "name": name,
            "suite": entry.suite,
            "group": entry.group,
            "opset": entry.opset,
            "ops": entry.ops,
            "types": entry.types,
            "results": [_result(column.get(name)) for column in columns],
        }
        for name, entry in catalogue.items()
    ]
    return {
        "columns": [str(replace(subject, backend=expectations.backend_label(subject))) for subject in subjects],
        "suites": summary.suites_of(catalogue.values()),
        "operators": list(expectations.operators.items()),
        "cases": cases,
    }


def _result(entry: Entry | None) -> list[Any] | None:
    return [entry.status, entry.max_ulp, entry.max_abs_error, entry.stage, entry.reason] if entry else None
