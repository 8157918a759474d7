"""One case's recorded result, and its line in a JSON file."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from emx_cgen.comparing.json_files import JsonFile

OFFICIAL_SUITES = ("node", "simple", "real")
DERIVED = "derived"  # the suite whose groups are `derived/OPERATOR`
STATUSES = ("pass", "fail", "unsupported", "error")  # what a run measures
MARKS = ("flaky", "do_not_run")  # what a person may write in their place, with a reason and a link
TOGETHER = "together"  # stands among a case's nodes for those that pass alone but not side by side
WRONG_VALUES = "wrong values"  # how the reason for them starts
_SUITE_PREFIX = "suite-"
_NODE_KEYS = ("status", "stage", "reason", "link", "allows", "accepted", "witnesses")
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
    allows: tuple[str, ...] = ()  # the statuses that a flaky mark allows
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
    widened: tuple[float, ...] = ()  # the rtol and atol that a person allows this backend instead
    widened_reason: str = ""
    witnesses: tuple[str, ...] = ()  # who agreed on a derived case's expected values
    fingerprint: str = ""  # a digest of the model and its data, if that is known
    group: str = ""  # the operator, or the suite
    nodes: Mapping[str, "Entry"] = field(default_factory=dict, hash=False)  # empty if all have the case's verdict

    @property
    def suite(self) -> str:
        return suite_of(self.group)

    @property
    def is_marked(self) -> bool:
        """Whether the mark is on all of it, rather than on one of its nodes."""
        return self.status in MARKS and not self.nodes

    @property
    def is_exact(self) -> bool:
        """An error of up to one epsilon counts as 0 ULP, so that figure alone does not prove it."""
        return self.status == "pass" and self.max_ulp == 0 and not self.max_abs_error

    @property
    def cause(self) -> str:
        """The reason without the node and the figures of wrong values, so that like failures can be grouped."""
        return WRONG_VALUES if self.status == "fail" and WRONG_VALUES in self.reason else self.reason

    @property
    def outcome(self) -> str:
        """The status, and where it came about."""
        return f"{self.status} at {self.stage}" if self.stage and self.status != "pass" else self.status

    @property
    def outcomes(self) -> dict[str, str]:
        return {name: entry.outcome for name, entry in self.verdicts("").items()}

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

    def node(self, name: str) -> "Entry":
        """The verdict of one node. Only TOGETHER can be missing from a list of nodes, and then it passed."""
        return replace(self.nodes.get(name, Entry("pass")), group=self.group) if self.nodes else self

    def verdicts(self, case: str) -> dict[str, "Entry"]:
        """Returns verdicts by full name: that of each node where they differ, and otherwise that of the case."""
        return {node_name(case, name): self.node(name) for name in self.nodes} or {case: self}

    def with_nodes(self, nodes: Mapping[str, "Entry"]) -> "Entry":
        """The case with the verdict of its worst node. The nodes are listed only if they say more than that."""
        own = {name: _node_members(nodes[name]) for name in sorted(nodes)}
        worst = max(own.values(), key=lambda node: node.severity)
        verdict = replace(self, status=worst.status, stage=worst.stage, reason=worst.reason, link="", allows=())
        if len({replace(node, witnesses=()) for node in own.values()}) == 1 and not worst.is_marked:
            return replace(verdict, accepted=worst.accepted or self.accepted, nodes={})
        return replace(verdict, nodes=own)

    def to_json(self) -> dict[str, Any]:
        members = {key: list(v) if isinstance(v, tuple) else v for key, v in vars(self).items() if v or v == 0}
        if self.nodes:  # the case's stage and reason would only repeat those of a node
            members = {key: value for key, value in members.items() if key not in ("stage", "reason")}
            members["nodes"] = {name: node.to_json() for name, node in self.nodes.items()}
        return members

    @staticmethod
    def from_json(members: dict[str, Any]) -> "Entry":
        converted: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in members.items()}
        nodes = {name: Entry.from_json(node) for name, node in converted.pop("nodes", {}).items()}
        return Entry(**converted).with_nodes(nodes) if nodes else Entry(**converted)


def _node_members(entry: Entry) -> Entry:
    return Entry(**{key: getattr(entry, key) for key in _NODE_KEYS})


def node_name(case: str, node: str) -> str:
    return f"{case}/{node}" if node else case


def paired(first: Entry, second: Entry) -> dict[str, tuple[Entry, Entry]]:
    """The two verdicts of each node. If neither entry lists its nodes, the entries themselves are under ""."""
    names = sorted({*first.nodes, *second.nodes})
    return {name: (first.node(name), second.node(name)) for name in names} or {"": (first, second)}


_Rule = tuple[str, Callable[[Any], bool]]
_TEXT: _Rule = ("text", lambda value: isinstance(value, str))
_COUNT: _Rule = ("a whole number, 0 or more", lambda value: type(value) is int and 0 <= value < 2**64)
_AMOUNT: _Rule = ("a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < math.inf)
_NAMES: _Rule = ("a list of names", lambda value: isinstance(value, list) and all(isinstance(v, str) for v in value))
_BOUNDS: _Rule = ("[rtol, atol]", lambda v: isinstance(v, list) and len(v) == 2 and all(map(_AMOUNT[1], v)))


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
    "tolerance": _BOUNDS,
    "widened": _BOUNDS,
    "widened_reason": _TEXT,
    "allows": (f"a list of {', '.join(STATUSES)}", lambda v: isinstance(v, list) and all(s in STATUSES for s in v)),
    "nodes": ("an object with an entry for each node", lambda value: isinstance(value, dict) and all(value)),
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
    for node, own in present.get("nodes", {}).items():
        if not (isinstance(own, dict) and own.keys() <= set(_NODE_KEYS) and own.get("status") != "do_not_run"):
            raise file.error(f"{name}: the node {node} may hold {', '.join(_NODE_KEYS)}, and must run", name)
        present["nodes"] = present["nodes"] | {node: parse_entry(file, name, own).to_json()}
    entry = Entry.from_json(present)
    if entry.widened and not entry.widened_reason.strip():
        raise file.error(f'{name}: a widened tolerance needs a "widened_reason"', name)
    if entry.is_marked and (entry.status == "flaky") != bool(entry.allows):
        raise file.error(f'{name}: a flaky mark, and no other, lists the results that it "allows"', name)
    if entry.is_marked and not (entry.reason.strip() and entry.link):
        raise file.error(f'{name}: {entry.status} needs a "reason", and a "link" to where the problem is tracked', name)
    return entry
