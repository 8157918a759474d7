"""One case's recorded result, and its line in a JSON file."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from emx_cgen.harness.records.json_files import JsonFile

OFFICIAL_SUITES = ("node", "simple", "real")
DERIVED = "derived"  # the suite whose groups are `derived/OPERATOR`
STATUSES = ("pass", "fail", "unsupported", "error")  # what a run measures
MARKS = ("flaky", "do_not_run")  # what a person may write in their place, with a reason and a link
_SUITE_PREFIX = "suite-"
_SEVERITY = {"pass": 0, "unsupported": 1, "flaky": 1, "do_not_run": 1, "fail": 2, "error": 3}


def suite_group(suite: str) -> str:
    """The group of the cases of a suite that is not split by operator."""
    return _SUITE_PREFIX + suite


def is_group(text: object) -> bool:
    """It becomes a file name, so it must not lead out of the folder."""
    return isinstance(text, str) and re.fullmatch(rf"({DERIVED}/)?[^\W_][^/\\]*", text) is not None


def split_cell(cell: str) -> tuple[str, int, str]:
    """The operator, version and element type of a cell such as `Gemm-13 float32`."""
    versioned, _, element_type = cell.partition(" ")
    operator, _, version = versioned.rpartition("-")
    return operator, int(version), element_type


def suite_of(group: str) -> str:
    if group.startswith(f"{DERIVED}/"):
        return DERIVED
    return group.removeprefix(_SUITE_PREFIX) if group.startswith(_SUITE_PREFIX) else "node"


@dataclass(frozen=True)
class Disagreement:
    """A derived case that judges no backend, because its witnesses differ."""

    operator: str
    testimony: dict[str, str]  # what each witness gave, in a line of text


@dataclass(frozen=True)
class Entry:
    status: str
    stage: str = ""
    reason: str = ""
    link: str = ""  # where the problem behind a mark is tracked
    max_ulp: int | None = None
    max_abs_error: float | None = None  # None also stands for infinity, which JSON lacks
    sum_abs_error: float | None = None  # tells a repeat of the recorded arithmetic from another machine's
    accepted: str = ""  # a person's reason why a regression is intended
    opset: int | None = None
    stamped: int | None = None  # the opset that --max-opset gave the model instead
    ops: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()  # what the case tests exactly, as it ran; see split_cell
    tolerance: tuple[float, ...] = ()  # rtol and atol, unless they are the official suite's usual ones
    witnesses: tuple[str, ...] = ()  # who agreed on a derived case's expected values
    fingerprint: str = ""  # of the model and its data; older entries have none
    group: str = ""  # the operator, or the suite

    @property
    def suite(self) -> str:
        return suite_of(self.group)

    @property
    def is_marked(self) -> bool:
        return self.status in MARKS

    @property
    def outcome(self) -> str:
        """The status, and where it came about."""
        return f"{self.status} at {self.stage}" if self.stage and self.status != "pass" else self.status

    @property
    def explanation(self) -> str:
        return f"{self.outcome}: {self.reason}"

    @property
    def ulp(self) -> int:
        return self.max_ulp or 0

    @property
    def severity(self) -> int:
        """A clean refusal is worse than a pass, and better than a wrong answer, which is better than a crash."""
        return _SEVERITY[self.status]

    def to_json(self) -> dict[str, Any]:
        members = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {key: list(v) if isinstance(v, tuple) else v for key, v in members if v not in (None, "", ())}

    @staticmethod
    def from_json(members: dict[str, Any]) -> "Entry":
        converted: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in members.items()}
        return Entry(**converted)


_Rule = tuple[str, Callable[[Any], bool]]
_TEXT: _Rule = ("text", lambda value: isinstance(value, str))
_COUNT: _Rule = ("a whole number, 0 or more", lambda value: type(value) is int and 0 <= value < 2**64)
_AMOUNT: _Rule = ("a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < math.inf)
_NAMES: _Rule = ("a list of names", lambda value: isinstance(value, list) and all(isinstance(v, str) for v in value))


def _text_like(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


is_link = _text_like(r"https?://[^\s<>\"]+")
_is_cell = _text_like(r"\S+-[0-9]{1,9} \S+")
_RULES: dict[str, _Rule] = {
    "status": (f"one of {', '.join(STATUSES + MARKS)}", lambda value: value in STATUSES + MARKS),
    "stage": _TEXT,
    "reason": _TEXT,
    "link": ("an http or https address", is_link),
    "max_ulp": _COUNT,
    "max_abs_error": _AMOUNT,
    "sum_abs_error": _AMOUNT,
    "accepted": _TEXT,
    "opset": _COUNT,
    "stamped": _COUNT,
    "ops": _NAMES,
    "types": _NAMES,
    "witnesses": _NAMES,
    "cells": ("a list such as ['Abs-13 float32']", lambda value: isinstance(value, list) and all(map(_is_cell, value))),
    "tolerance": ("[rtol, atol]", lambda v: isinstance(v, list) and len(v) == 2 and all(map(_AMOUNT[1], v))),
    "fingerprint": ("as a run wrote it", _text_like(r"[0-9a-f]+( -?[0-9]{1,18})?")),
    "group": ("an operator or a suite", is_group),
}


def parse_entry(file: JsonFile, name: str, members: object) -> Entry:
    """Check and convert the JSON of one case. An error names the file and the line."""
    if not isinstance(members, dict) or members.get("status") is None:
        raise file.error(f'{name}: expected an object with a "status"', name)
    present = {key: value for key, value in members.items() if value is not None}
    for key, value in present.items():
        if key not in _RULES:
            raise file.error(f"{name}: unknown key {key!r}; the keys are {', '.join(_RULES)}", name)
        expected, holds = _RULES[key]
        if not holds(value):
            raise file.error(f"{name}: {key} must be {expected}, not {value!r}", name)
    entry = Entry.from_json(present)
    if entry.is_marked and not (entry.reason.strip() and entry.link):
        raise file.error(f'{name}: {entry.status} needs a "reason", and a "link" to where the problem is tracked', name)
    return entry
