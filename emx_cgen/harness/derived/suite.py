"""The derived cases of this release. They are read from the package, and a model is built only when it is loaded."""

import functools
import itertools
import re
from collections.abc import Collection
from typing import Any

import onnx

from emx_cgen.comparing.case_folders import DataSet
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived import store
from emx_cgen.harness.derived.operands import SHAPE_LIKE
from emx_cgen.harness.records.entries import DERIVED, Disagreement
from emx_cgen.harness.records.names import PATTERNS, is_run_time, whole_of
from emx_cgen.harness.suites.archives import LoadedCase
from emx_cgen.harness.suites.cases import Case
from emx_cgen.harness.suites.cells import type_name

# What -k can match besides an operator or a type.
_OTHER_WORDS = "plain attributes edges sizes constant weights dynamic runtime conformance conftest.py"


@functools.cache
def operators() -> list[str]:
    """The same with any onnx, even one that lacks some of them."""
    names = {path.stem for path in store.FOLDER.glob("*.xz")}
    if PATTERNS not in names:
        raise HarnessError(f"the derived cases are missing from {store.FOLDER}", "install emx-cgen again")
    return [*sorted(names - {PATTERNS}), PATTERNS]


def operators_matching(keyword: str) -> list[str]:
    """Returns the operators that pytest's -k may select.

    That is all of them, unless it is one word that only an operator's name can hold.
    """
    word = operator_of(keyword.lower())
    elsewhere = f"{_OTHER_WORDS} {' '.join(map(type_name, onnx.helper.get_all_tensor_dtypes()))}"
    if not re.fullmatch(r"[a-z][\w.-]*", keyword.lower()) or word.rstrip("0123456789") in elsewhere:
        return operators()
    return [name for name in operators() if word in name.lower() or name == PATTERNS]


def operator_of(name: str) -> str:
    """Returns the operator that a case of this name would belong to."""
    return name.partition("-")[0]


def derived_cases(wanted: Collection[str]) -> list[Case]:
    """The cases of these operators."""
    return [_case(name) for operator in wanted for name in _decided(operator).index["cases"]]


def case_named(name: str) -> Case | None:
    """A whole case, or a part of one."""
    if not _rows(whole_of(name)):
        return None
    whole = _case(whole_of(name))
    return next((case for case in (whole, *whole.parts) if case.name == name), None)


def nodes_of(name: str) -> list[str]:
    """What each node of a case tests. Empty for a pattern, and for a case that this release lacks."""
    return [row["tests"] for row in _rows(name) if row["tests"]]


def feeds_shapes(name: str, operator: str) -> bool:
    """Whether a case, derived or official, feeds a shape-like operand of this operator at run time."""
    return operator in SHAPE_LIKE and (is_run_time(name) or name in _decided(operator).index["run_time_officials"])


def open_questions(operator: str) -> dict[str, dict[str, Any]]:
    """Returns an operator's `unjudged` cells with their reasons, and its `disagreements` with their testimony."""
    index = _decided(operator).index
    return {"unjudged": index["unjudged"], "disagreements": index["testimony"]}


def load_derived(name: str) -> LoadedCase:
    """A whole case, or a part of one."""
    whole = whole_of(name)
    rows = [row for row in _rows(whole) if name in (whole, f"{whole}/{row['tests']}")]
    if not rows:
        raise HarnessError(f"no derived case is called {name!r}")
    nodes = [_decided(operator_of(name)).node(row) for row in rows]
    feeds = [value for node in nodes for value in node.feeds]
    outputs = [value for node in nodes for value in node.outputs or []]
    return store.joined([node.model for node in nodes]), [DataSet(feeds, outputs)]


def disputed_model(name: str, recorded: Disagreement) -> tuple[onnx.ModelProto, bytes] | None:
    """The model without its weights, and a zip file with each witness's case.

    Returns None if this release has other testimony, since it may be another model.
    """
    if recorded.operator not in operators():
        return None
    decided = _decided(recorded.operator)
    if decided.index["testimony"].get(name) != recorded.testimony:
        return None
    return decided.bare_model(decided.index["disputed"][name]), decided.evidence(name)


@functools.cache
def _decided(operator: str) -> store.Decided:
    return store.Decided.read(store.FOLDER / f"{operator}.xz")


def _rows(name: str) -> list[dict[str, Any]]:
    operator = operator_of(name)
    return _decided(operator).index["cases"].get(name, []) if operator in operators() else []


@functools.cache
def _case(name: str) -> Case:
    decided, group, rows = _decided(operator_of(name)), f"{DERIVED}/{operator_of(name)}", _rows(name)
    positions = itertools.count()
    parts = tuple(
        Case(
            f"{name}/{row['tests']}" if len(rows) > 1 else name,
            group,
            store.tolerance_of(row),
            witnesses=tuple(row["witnesses"]),
            fingerprint=decided.fingerprint(row),
            outputs=tuple(itertools.islice(positions, len(row["outputs"]))) if len(rows) > 1 else (),
        )
        for row in rows
    )
    if len(parts) == 1:
        return parts[0]
    own = [part.tolerance for part in parts]
    return Case(
        name,
        group,
        Tolerance(max(t.rtol for t in own), max(t.atol for t in own), signed_zeros=all(t.signed_zeros for t in own)),
        witnesses=tuple(sorted({witness for part in parts for witness in part.witnesses})),
        fingerprint=store.digest([(part.name, part.fingerprint) for part in parts]),
        parts=parts,
    )


def node_models(name: str) -> dict[str, onnx.ModelProto]:
    """The model of each node of a case, without its weights, by what it tests."""
    return {row["tests"]: _decided(operator_of(name)).bare_model(row) for row in _rows(name)}
