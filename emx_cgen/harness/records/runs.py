"""The results of one run or shard, as `--results` writes them and `conformance merge` reads them."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from emx_cgen.comparing.json_files import JsonFile, read_json
from emx_cgen.errors import HarnessError
from emx_cgen.harness.records import store
from emx_cgen.harness.records.digests import DIGEST, Bits, differ
from emx_cgen.harness.records.entries import DERIVED, Entry, node_name, paired, parse_entry, split_cell
from emx_cgen.harness.records.expectations import Subject
from emx_cgen.harness.records.migration import upgraded
from emx_cgen.harness.records.selection import Part
from emx_cgen.harness.records.source import Source
from emx_cgen.harness.records.verdicts import Result

_RERUN = "run every shard with the same setup"
_SETUP = {"onnx": "onnx", "version": "backend version", "options": "backend options", "max_opset": "--max-opset"}


@dataclass(frozen=True)
class RunScope:
    """The part of the suites that the command line asked for."""

    shard: Part = (1, 1)
    slice: Part | None = (1, 1)  # None for no cases but those that --changed-since adds


@dataclass
class Run:
    subject: Subject
    main_subject: Subject  # the one that owns the folder of expectations
    onnx: str
    version: str = ""  # the version of the backend's distribution, if one has its name
    options: str = "{}"  # the keywords given to prepare, as JSON
    operators: dict[str, list[int]] = field(default_factory=dict)
    suite_sizes: dict[str, int] = field(default_factory=dict)  # counting the cases that were not selected
    results: dict[str, Result] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # the suite of each case that lacked a dependency
    skip_reasons: dict[str, str] = field(default_factory=dict)
    catalogue: dict[str, str] = field(default_factory=dict)  # the group of every case, selected or not
    open_questions: dict[str, dict[str, Any]] = field(default_factory=dict)  # see derived.suite, for each operator
    max_opset: int | None = None
    scope: RunScope = field(default_factory=RunScope)
    source: Source = field(default_factory=Source)

    def missing(self) -> dict[str, int]:
        """Counts, for each suite, the cases that the run left out."""
        suites = {**self.skipped, **{name: result.entry.suite for name, result in self.results.items()}}
        seen = Counter(suites.values())
        return {suite: max(size - seen[suite], 0) for suite, size in self.suite_sizes.items()}

    def covers(self, suite: str, recorded: Mapping[str, Entry]) -> bool:
        """Whether it ran every case of the suite, or at least every recorded one that the suite still has."""
        if suite not in self.suite_sizes:
            return False
        left_out = self.catalogue.keys() - self.results.keys() - self.skipped.keys()
        ran_recorded = not any(name in recorded and recorded[name].suite == suite for name in left_out)
        return self.missing()[suite] == 0 or (bool(self.catalogue) and ran_recorded)

    def bits(self) -> dict[str, Bits]:
        return {name: Bits.of(result.entry, result.digest) for name, result in self.results.items()}

    def render(self) -> str:
        return store.render_file(
            {
                "backend": self.subject.backend,
                "target": self.subject.target,
                "main_backend": self.main_subject.backend,
                "main_target": self.main_subject.target,
                "onnx": self.onnx,
                "version": self.version,
                "options": self.options,
                "shard": self.scope.shard,
                "slice": self.scope.slice,
                **asdict(self.source),
                "operators": self.operators,
                "suite_sizes": self.suite_sizes,
                "skipped": self.skipped,
                "skip_reasons": self.skip_reasons,
                "catalogue": self.catalogue,
                **({"open_questions": self.open_questions} if self.open_questions else {}),
                "max_opset": self.max_opset,
                "cases": {name: result.to_json() for name, result in self.results.items()},
            }
        )


def load_run(path: Path) -> Run:
    file = upgraded(read_json(path))
    cases = store.read_cases(file)
    for key in ("backend", "main_backend", "onnx", "suite_sizes"):
        if not file.content.get(key):
            raise file.error(f"not a results file, for it has no {key!r}; write one with pytest --results FILE")
    return Run(
        subject=store.read_subject(file),
        main_subject=store.read_subject(file, "main_"),
        onnx=file.string("onnx"),
        version=file.string("version"),
        options=file.string("options"),
        operators=file.collection("operators", dict, list),
        suite_sizes=file.collection("suite_sizes", dict, int),
        results={name: _parse_result(file, name, members) for name, members in cases.items()},
        skipped=file.collection("skipped", dict, str),
        skip_reasons=file.collection("skip_reasons", dict, str),
        catalogue=store.read_groups(file, "catalogue"),
        open_questions=_read_open_questions(file),
        max_opset=file.whole_number("max_opset"),
        scope=RunScope(_read_part(file, "shard") or (1, 1), _read_part(file, "slice")),
        source=Source(
            file.string("commit"), file.collection("edited", dict, str), file.collection("untracked", list, str)
        ),
    )


def _read_open_questions(file: JsonFile) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = file.collection("open_questions", dict, dict)
    for operator, questions in found.items():
        part = replace(file, content=questions)
        unjudged = part.collection("unjudged", dict, str)
        parse_entry(file, operator, {"status": "pass", "cells": list(unjudged), "group": f"{DERIVED}/{operator}"})
        if any(split_cell(cell)[0] != operator for cell in unjudged):
            raise file.error(f"{operator} lists a cell of another operator", operator)
        found[operator] = {"unjudged": unjudged, "disagreements": part.collection("disagreements", dict, dict)}
    return found


def _read_part(file: JsonFile, key: str) -> Part | None:
    match file.content.get(key, [1, 1]):
        case None:
            return None
        case [int(index), int(count)] if 1 <= index <= count:
            return index, count
    raise file.error(f"{key} must be [K, N] with K from 1 to N", key)


def _parse_result(file: JsonFile, name: str, members: object) -> Result:
    rest = dict(members) if isinstance(members, dict) else {}
    noise, max_ulp_above_noise = rest.pop("noise", None), rest.pop("max_ulp_above_noise", None)
    if (digest := rest.pop("digest", "")) != "" and not (isinstance(digest, str) and DIGEST.fullmatch(digest)):
        raise file.error(f"{name}: the digest is not as a run wrote it", name)
    flake = str(rest.pop("flake", ""))
    entry = parse_entry(file, name, rest)
    if not (entry.group and isinstance(noise, int | float) and isinstance(max_ulp_above_noise, int)):
        raise file.error(f"{name}: a result needs a group, and numbers for noise and max_ulp_above_noise", name)
    return Result(entry, noise, max_ulp_above_noise, digest, flake)


def combine_runs(runs: Iterable[Run], is_flaky: Callable[[Subject, str], bool]) -> list[Run]:
    """Returns one run for each subject, the main one first. The order of `runs` makes no difference."""
    combined: dict[Subject, Run] = {}
    for run in runs:
        empty = replace(run, suite_sizes={}, results={}, skipped={}, skip_reasons={}, catalogue={}, open_questions={})
        total = combined.setdefault(run.subject, empty)
        for key, label in _SETUP.items():
            if (ours := getattr(total, key)) != (theirs := getattr(run, key)):
                raise HarnessError(f"the results for {run.subject} differ in {label}, {ours} and {theirs}", _RERUN)
        for suite, size in run.suite_sizes.items():
            if total.suite_sizes.setdefault(suite, size) != size:
                raise HarnessError(
                    f"the results for {run.subject} disagree on the number of cases in {suite!r}", _RERUN
                )
        total.skipped.update(run.skipped)
        total.skip_reasons.update(run.skip_reasons)
        total.catalogue.update(run.catalogue)
        total.open_questions.update(run.open_questions)
        for name, result in run.results.items():
            other = result if is_flaky(run.subject, name) else total.results.get(name, result)
            total.results[name] = _worse(name, other, result)
    return sorted(combined.values(), key=lambda run: (run.subject != run.main_subject, run.subject))


def _worse(name: str, first: Result, second: Result) -> Result:
    """Returns the worse result, since the entry of a case that two machines ran must hold on both."""
    for node, (one, other) in paired(first.entry, second.entry).items():
        if one.outcome != other.outcome:
            problem = f"{node_name(name, node)} is {one.outcome} in one file and {other.outcome} in another"
            raise HarnessError(problem, "run it again")
    if differ(first.digest, second.digest):
        raise HarnessError(f"{name} has other output bits in one file than in another, for the same target and inputs")
    worse = max(first, second, key=lambda result: (result.flake, result.entry.ulp, json.dumps(result.to_json())))
    return replace(worse, max_ulp_above_noise=max(first.max_ulp_above_noise, second.max_ulp_above_noise))
