"""The main subject's passes and ULP at the commits that changed the expectations."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from emx_cgen.errors import HarnessError
from emx_cgen.harness.records import revisions, store
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES
from emx_cgen.harness.records.expectations import Column, Expectations, Subject

_MOST_COMMITS = 100
_Result = tuple[str, bool, int | None]  # "official" or "derived", whether it passed, and its ULP
_Reader = Callable[[Subject, str, bytes], list[_Result]]


def trend(folder: Path) -> dict[str, Any]:
    """The points, oldest first, and a remark on what is missing from them. Merged branches count as one commit."""
    try:
        arguments = ["--first-parent", "--no-show-signature", "-z", "--format=%h %cs %s", f"-n{_MOST_COMMITS + 1}"]
        log = revisions.git(folder, "log", *arguments, "--", ".").decode(errors="replace").split("\0")[:-1]
        shallow = revisions.git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"
    except HarnessError as error:
        return {"points": [], "remark": f"There is no trend, for the expectations have no git history ({error})."}
    read = functools.cache(_results_in)  # most files stay the same from one commit to the next
    points, unreadable = [], 0
    for line in reversed(log[:_MOST_COMMITS]):
        commit, date, subject = line.split(" ", 2)
        try:
            figures = _figures(revisions.read_revision(commit, folder), read)
        except HarnessError:
            unreadable += 1
            continue
        if figures["official"] or figures[DERIVED]:
            points.append({"commit": commit, "date": date, "subject": subject, **figures})
    now = _figures(store.read_folder(folder), read)
    if not points or any(points[-1][key] != now[key] for key in now):
        points.append({"commit": "", "date": "", "subject": "Not committed", **now})
    remarks = [
        f"Only the last {_MOST_COMMITS} are shown." * (len(log) > _MOST_COMMITS),
        "The clone is shallow, so older ones are missing; fetch the whole history." * shallow,
        f"{unreadable} could not be read." * bool(unreadable),
    ]
    return {"points": points, "remark": " ".join(filter(None, remarks))}


def _results_in(subject: Subject, path: str, content: bytes) -> list[_Result]:
    manifest = store.render(Expectations(Column(subject)))
    entries = store.parse({name: text.encode() for name, text in manifest.items()} | {path: content}).main.entries
    return [
        (DERIVED if entry.suite == DERIVED else "official", entry.status == "pass", entry.max_ulp)
        for entry in entries.values()
        if entry.suite in (*OFFICIAL_SUITES, DERIVED)
    ]


def _figures(files: Mapping[str, bytes], read: _Reader) -> dict[str, Any]:
    main = store.parse({path: files[path] for path in files.keys() & {store.MANIFEST}}).main
    own = [path for path in files if not path.startswith(("targets/", "backends/"))]
    results = [result for path in own for result in read(main.subject, path, files[path])]
    figures: dict[str, Any] = {"onnx": main.onnx}
    for suite in ("official", DERIVED):
        recorded = [(passed, ulp) for name, passed, ulp in results if name == suite]
        ulps = sorted(ulp for passed, ulp in recorded if passed and ulp is not None)
        counts = {"passed": sum(passed for passed, _ in recorded), "recorded": len(recorded)}
        worst, percentile = (ulps[-1], ulps[len(ulps) * 99 // 100]) if ulps else (None, None)
        figures[suite] = {**counts, "worst": worst, "percentile": percentile} if recorded else None
    return figures
