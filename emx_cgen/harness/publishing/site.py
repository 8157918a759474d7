"""The static site: one page that holds its own data, styles and script, a badge, and models to download."""

import json
from pathlib import Path

import jinja2

from emx_cgen.files import write_files
from emx_cgen.harness.derived.suite import disputed_model
from emx_cgen.harness.publishing import faults, lookup, matrix, summary
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.publishing.page_data import page_data
from emx_cgen.harness.publishing.trend import trend
from emx_cgen.harness.suites.describe import signature

_BADGE_COLOURS = ((0.9, "#2e7d32"), (0.6, "#8a6d00"), (0.0, "#c62828"))  # by the least share of passes
_BADGE_WITHOUT_SHARE = "#55657a"
_BADGE_CHARACTER_WIDTH = 6.6


def write_site(coverage: Coverage, expectations_folder: Path, folder: Path, with_trend: bool = True) -> list[Path]:
    """Writes the page, its badges, its downloads and the data for `lookup`. Other files are left alone."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("emx_cgen.harness.publishing", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    expectations = coverage.ledger.expectations
    badge = _badge(coverage.ledger)
    widths = [round(len(badge[key]) * _BADGE_CHARACTER_WIDTH) + 14 for key in ("label", "message")]
    disagreements, models = [], {}
    for name, item in sorted(expectations.disagreements.items()):
        address, nodes = "", []
        if disputed := disputed_model(name, item):
            address, nodes = f"models/{name}.zip", list(map(signature, disputed[0].graph.node))
            models[folder / address] = disputed[1]
        row = {"name": name, "operator": item.operator, "testimony": list(item.testimony.items())}
        disagreements.append({**row, "nodes": "; ".join(nodes), "model": address})
    found = faults.published_faults(matrix.path_for(expectations_folder).with_name(faults.FOLDER))
    models |= {folder / row["download"]: archive for row, archive in found}
    history = trend(expectations_folder) if with_trend else {"points": [], "remark": ""}
    lists = {"trend": history, "disagreements": disagreements, "faults": [row for row, _ in found]}
    page = templates.get_template("index.html").render(
        subject=str(expectations.main.subject),
        onnx=expectations.main.onnx,
        figures=_figures(coverage),
        ulp_rule=summary.ULP_RULE,
        data={**page_data(coverage), **lists},
    )
    files = {
        folder / "index.html": page,
        folder / "badge.svg": templates.get_template("badge.svg").render(**badge, widths=widths),
        folder / "badge.json": json.dumps({"schemaVersion": 1, **badge}) + "\n",
        folder / lookup.FILE: json.dumps(lookup.support(coverage)) + "\n",
    }
    write_files({**files, **models})
    return list(files)


def _badge(ledger: Ledger) -> dict[str, str]:
    passed, total = summary.official_score(ledger)
    label, message = f"ONNX {ledger.expectations.main.onnx}".strip(), f"{passed}/{total}"
    if not ledger.knows_all_cases:
        return {"label": label, "message": f"{message} recorded", "color": _BADGE_WITHOUT_SHARE}
    colour = next(colour for share, colour in _BADGE_COLOURS if passed >= share * max(total, 1))
    return {"label": label, "message": message, "color": colour}


def _figures(coverage: Coverage) -> list[tuple[str, str, str]]:
    """The page's headline: a name, a figure and its detail."""
    passed, total = summary.official_score(coverage.ledger)
    remark = summary.official_remark(coverage.ledger)
    figures = [("Official cases passed", f"{passed:,}", f"of {total:,}{f' ({remark})' * bool(remark)}")]
    cells, judged, passed = coverage.figures().values()
    if judged:
        figures.append(("Cells judged", summary.share(judged, cells), f"{judged:,} of {cells:,}"))
        figures.append(("Judged cells passed", summary.share(passed, judged), f"{passed:,} of {judged:,}"))
    return figures
