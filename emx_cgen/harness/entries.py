"""One case's recorded result, and its line in a JSON file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from emx_cgen.harness.json_files import JsonFile

OFFICIAL_SUITES = ("node", "simple", "real")
STATUSES = ("pass", "fail", "unsupported", "error")
_SUITE_PREFIX = "suite-"


def suite_group(suite: str) -> str:
    """The group of the cases of a suite that is not split by operator."""
    return _SUITE_PREFIX + suite


def suite_of(group: str) -> str:
    return group.removeprefix(_SUITE_PREFIX) if group.startswith(_SUITE_PREFIX) else "node"


@dataclass(frozen=True)
class Entry:
    status: str
    stage: str = ""
    reason: str = ""
    max_ulp: int | None = None
    max_abs_error: float | None = None  # None also stands for infinity, which JSON lacks
    sum_abs_error: float | None = None  # tells a repeat of the recorded arithmetic from another machine's
    accepted: str = ""  # a person's reason why a regression is intended
    opset: int | None = None
    ops: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    group: str = ""  # the operator, or the suite

    @property
    def suite(self) -> str:
        return suite_of(self.group)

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
        """A clean refusal is worse than a pass, and better than a wrong answer or a crash."""
        return {"pass": 0, "unsupported": 1}.get(self.status, 2)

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
_RULES: dict[str, _Rule] = {
    "status": (f"one of {', '.join(STATUSES)}", lambda value: value in STATUSES),
    "stage": _TEXT,
    "reason": _TEXT,
    "max_ulp": _COUNT,
    "max_abs_error": _AMOUNT,
    "sum_abs_error": _AMOUNT,
    "accepted": _TEXT,
    "opset": _COUNT,
    "ops": _NAMES,
    "types": _NAMES,
    # It becomes a file name, so it must not lead out of the folder.
    "group": ("an operator or a suite", lambda v: isinstance(v, str) and v[:1].isalnum() and not {"/", "\\"} & set(v)),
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
    return Entry.from_json(present)
