"""The main backend's passes and ULP at the commits that changed them, and which cases changed on which target."""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from emx_cgen.errors import HarnessError
from emx_cgen.harness.records import revisions, store
from emx_cgen.harness.records.entries import DERIVED, OFFICIAL_SUITES
from emx_cgen.harness.records.expectations import Column, Expectations, Subject

_MOST_COMMITS = 100
_MOST_CHANGES = 50  # listed for one commit
_WORDS = {"pass": "passed", "fail": "failed", "unsupported": "refused", "do_not_run": "do not run"}


class _Result(NamedTuple):
    suite: str  # "official", "derived", or a project's own
    status: str
    ulp: int | None


_Results = dict[tuple[str, str], _Result]  # by the further target, or "" for the main one, and the case
_Reader = Callable[[tuple[Subject, ...], str, bytes], _Results]


def trend(folder: Path) -> dict[str, Any]:
    """The points, oldest first, and a remark on what is missing from them. Merged branches count as one commit."""
    try:
        arguments = ["--first-parent", "--no-show-signature", "-z", "--format=%h %cs %s", f"-n{_MOST_COMMITS + 1}"]
        log = revisions.git(folder, "log", *arguments, "--", ".").decode(errors="replace").split("\0")[:-1]
        shallow = revisions.git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"
    except HarnessError as error:
        return {"points": [], "remark": f"There is no trend, for the expectations have no git history ({error})."}
    read = functools.cache(_results_in)  # most files stay the same from one commit to the next
    points: list[dict[str, Any]] = []
    before: _Results = {}
    unreadable = 0
    for line in [*reversed(log[:_MOST_COMMITS]), "  Not committed"]:
        commit, date, subject = line.split(" ", 2)
        try:
            release, now = _results(
                revisions.read_revision(commit, folder) if commit else store.read_folder(folder), read
            )
        except HarnessError:
            unreadable += 1
            continue
        changes = sorted(_changes(before, now), key=lambda change: (-change[0], change))
        if changes and (points or any(_figures(now).values())):
            listed = {"changes": changes[:_MOST_CHANGES], "changed": len(changes)} if points else {}
            points.append(
                {"commit": commit, "date": date, "subject": subject, "onnx": release, **_figures(now), **listed}
            )
        before = now
    remarks = [
        f"Only the last {_MOST_COMMITS} are looked at." * (len(log) > _MOST_COMMITS),
        "The clone is shallow, so older ones are missing; fetch the whole history." * shallow,
        f"{unreadable} could not be read." * bool(unreadable),
        "No official or derived case is recorded." * (not points),
    ]
    return {"points": points, "remark": " ".join(filter(None, remarks))}


def _results_in(subjects: tuple[Subject, ...], path: str, content: bytes) -> _Results:
    """One file's own entries. The first subject is the main one."""
    others = {subject: Column(subject) for subject in subjects[1:]}
    headings = store.render(Expectations(Column(subjects[0]), others))
    found = store.parse({name: text.encode() for name, text in headings.items()} | {path: content})
    return {
        (subject.target if number else "", name): _Result(
            "official" if entry.suite in OFFICIAL_SUITES else entry.suite, entry.status, entry.max_ulp
        )
        for number, subject in enumerate(subjects)
        for name, entry in found.column(subject).entries.items()
    }


def _results(files: Mapping[str, bytes], read: _Reader) -> tuple[str, _Results]:
    """Returns the onnx release too."""
    heads = store.parse({path: files[path] for path in files if path == store.MANIFEST or path.startswith("targets/")})
    subjects, results = tuple(heads.subjects()), {}
    for path in (path for path in files if not path.startswith(("backends/", "digests/"))):
        results.update(read(subjects, path, files[path]))
    return heads.main.onnx, results


def _changes(before: _Results, now: _Results) -> Iterator[tuple[int, str, str, str, str]]:
    """Yields whether it got worse (1) or better (-1), the case, the further target, and the two results."""
    for target, case in {key for key, _ in before.items() ^ now.items()}:
        # A target follows the main entry wherever it stores none.
        old, new = (side.get((target, case)) or side.get(("", case)) for side in (before, now))
        if _text(old) != _text(new):
            step = (_badness(new) > _badness(old)) - (_badness(new) < _badness(old)) if old and new else 0
            is_lost = old is not None and new is None and old.status == "pass"
            yield step or int(is_lost), case, target, _text(old), _text(new)


def _badness(result: _Result) -> tuple[int, int]:
    order = ("pass", "unsupported", "fail", "error")
    return order.index(result.status) if result.status in order else 1, (result.ulp or 0) * (result.status == "pass")


def _text(result: _Result | None) -> str:
    if result is None:
        return "not recorded"
    return _WORDS.get(result.status, result.status) + f" with {result.ulp} ULP" * bool(
        result.status == "pass" and result.ulp
    )


def _figures(results: _Results) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for suite in ("official", DERIVED):
        recorded = [result for (target, _), result in results.items() if result.suite == suite and not target]
        passed = [result for result in recorded if result.status == "pass"]
        ulps = sorted(result.ulp for result in passed if result.ulp is not None)
        worst, percentile = (ulps[-1], ulps[len(ulps) * 99 // 100]) if ulps else (None, None)
        counts = {"passed": len(passed), "recorded": len(recorded), "worst": worst, "percentile": percentile}
        figures[suite] = counts if recorded else None
    return figures
