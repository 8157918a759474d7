"""Triage: what does not pass in a column, grouped by likely cause.

A failure with a message goes by that. A wrong result or a silent crash goes by what the failing nodes of its operator
share and the passing ones lack.
"""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx.helper import get_all_tensor_dtypes

from emx_cgen.harness.derived.suite import node_models
from emx_cgen.harness.publishing.ledger import Ledger, Row
from emx_cgen.harness.publishing.messages import generalised
from emx_cgen.harness.records.entries import DERIVED, STATUSES, TOGETHER, WRONG_VALUES, Entry, node_name
from emx_cgen.harness.suites.cells import element_code, type_name
from emx_cgen.harness.suites.describe import attribute_texts
from emx_cgen.protos import is_dynamic

_LEAST_LIKENESS = 0.7  # the share of their words that two messages of one cause have in common
_PRECISIONS = (0.9, 0.6)  # the share of the nodes with a trait that must fail; the second is tried on what is left
_HEDGES = ("with", "mostly with")
_WIDESPREAD = (
    3  # a type that alone explains the failures of so many operators also takes those that need a second trait
)
_SILENT = re.compile(r"the backend crashed with \w+|no result within the time limit")
_VARIANTS = {"constant": "constant operands", "weights": "constant weights", "sizes": "larger sizes"}
# A trait is its rank and its text. Of two that explain as much, the lower rank is the likelier cause.
_TYPE, _SHAPE, _ATTRIBUTE, _VERSION, _NAME = range(5)
_Trait = tuple[int, str]


@dataclass
class Group:
    status: str
    cause: str
    members: list[str] = field(default_factory=list)  # cases, or nodes as CASE/NODE
    operators: Counter[str] = field(default_factory=Counter)
    example: str = ""  # the whole reason of the first member

    def add(self, name: str, operator: str, reason: str) -> None:
        self.members.append(name)
        self.operators[operator] += 1
        self.example = self.example or reason

    def named_operators(self, most: int = 6) -> str:
        names = [name for name, _ in self.operators.most_common(most)]
        return ", ".join(names) + f" and {len(self.operators) - most} more" * (len(self.operators) > most)


@dataclass(frozen=True)
class _Node:
    name: str
    row: Row
    verdict: Entry
    traits: frozenset[_Trait]


class _Explanation(NamedTuple):
    status: str
    symptom: str
    hedge: str
    traits: tuple[_Trait, ...]
    members: list[_Node]


def groups(ledger: Ledger, column: int) -> list[Group]:
    """The largest comes first. Each node that does not pass is in exactly one."""
    found: dict[tuple[str, ...], Group] = {}
    explained: list[_Explanation] = []
    by_operator: dict[str, list[Row]] = defaultdict(list)
    for row in ledger.rows:
        by_operator[row.group].append(row)
    for operator, rows in by_operator.items():
        mute: set[tuple[str, str]] = set()
        for row in (row for row in rows if row.results[column].status != "pass"):
            for name, verdict in row.results[column].verdicts(row.name).items():
                if symptom := _symptom(verdict):
                    mute.add((verdict.status, symptom))
                elif verdict.status in STATUSES[1:]:
                    key = verdict.status, generalised(verdict.reason, operator)
                    found.setdefault(key, Group(*key)).add(name, operator, verdict.reason)
        nodes = [node for row in rows for node in _nodes(row, column)] if mute else []
        passing = [node for node in nodes if node.verdict.status == "pass"]
        for status, symptom in sorted(mute):
            failing = [node for node in nodes if _symptom(node.verdict) == symptom]
            for traits, hedge, members in _explained(failing, passing):
                explained.append(_Explanation(status, symptom, hedge, traits, members))
    return sorted([*_merged(list(found.values())), *_across_operators(explained)], key=_order)


def _across_operators(explained: list[_Explanation]) -> list[Group]:
    """A type or a shape may be one fault in many operators; an attribute or a version is one operator's."""
    spread = Counter((one.symptom, one.traits) for one in explained if len(one.traits) == 1)
    found: dict[tuple[object, ...], Group] = {}
    for status, symptom, hedge, traits, members in explained:
        is_shared = bool(traits) and all(rank < _ATTRIBUTE for rank, _ in traits)
        common = [(trait,) for trait in traits if trait[0] == _TYPE and spread[symptom, (trait,)] >= _WIDESPREAD]
        if common and len(traits) > 1:
            traits, hedge, is_shared = common[0], _HEDGES[1], True
        cause = f"{symptom} {hedge} {' and '.join(text for _, text in traits)}".strip()
        key = status, symptom, traits, "" if is_shared else members[0].row.group
        group = found.setdefault(key, Group(status, cause))
        group.cause = cause if hedge == _HEDGES[1] else group.cause
        for node in members:
            group.add(node.name, node.row.group, node.verdict.reason)
    return list(found.values())


def _order(group: Group) -> tuple[int, str, str]:
    return -len(group.members), group.cause, group.members[0]


def _symptom(verdict: Entry) -> str:
    """What a failure without a message shows, or ""."""
    if verdict.status == "fail":
        return (
            WRONG_VALUES
            if WRONG_VALUES in verdict.reason
            else generalised(verdict.reason).partition(": ")[2] or "wrong"
        )
    return verdict.reason if verdict.status == "error" and _SILENT.fullmatch(verdict.reason) else ""


def _merged(by_message: list[Group]) -> list[Group]:
    """Joins each message to a commoner one that has nearly the same words."""
    kept: list[tuple[Group, set[str]]] = []
    for group in sorted(by_message, key=_order):
        words = set(re.findall(r"\w+", group.cause))
        for other, known in kept:
            if other.status == group.status and len(words & known) > _LEAST_LIKENESS * len(words | known):
                other.members += group.members
                other.operators += group.operators
                break
        else:
            kept.append((group, words))
    return [group for group, _ in kept]


def _nodes(row: Row, column: int) -> Iterator[_Node]:
    entry = row.results[column]
    common = {trait for cell in row.cells for trait in ((_TYPE, cell.type), (_VERSION, f"version {cell.version}"))}
    common |= {(_SHAPE, "run-time operands")} if row.feeds_shapes else set()
    if row.suite != DERIVED:
        words = {(_NAME, f"“{word}” in the name") for word in row.name.split("_")[2:]}
        yield from (_Node(n, row, own, frozenset(common | words)) for n, own in entry.verdicts(row.name).items())
        return
    common |= {(_SHAPE, text) for word, text in _VARIANTS.items() if row.cells and f"-{word}" in row.name}
    known = _derived_traits(row.name)
    if entry.status != "pass" and not entry.nodes:  # it stands once for all its nodes, with what they share
        yield _Node(
            row.name, row, entry, frozenset(common).union(frozenset.intersection(*known.values() or [frozenset()]))
        )
        return
    for name in entry.nodes or known or [""]:
        own = {(_SHAPE, "several nodes together")} if name == TOGETHER else known.get(name, frozenset())
        yield _Node(node_name(row.name, name), row, entry.node(name), frozenset({*common, *own}))


@functools.cache
def _derived_traits(case: str) -> dict[str, frozenset[_Trait]]:
    found = {}
    for name, model in node_models(case).items():
        graph, words = model.graph, name.split("+")
        traits = {(_SHAPE, "NaN or infinity")} if {"nan", "inf"}.intersection(words) else set()
        for text in attribute_texts(graph.node[0]) if name else ():
            traits |= {(_ATTRIBUTE, text), (_ATTRIBUTE, f"{text.partition('=')[0]} set")}
        traits |= {(_ATTRIBUTE, f"{sum(map(bool, graph.node[0].input))} operand(s)")} if name else set()
        traits |= {(_NAME, f"“{word}” in the name") for word in words if re.fullmatch(r"[a-z_]+", word)}
        code = element_code(graph.output[0].type)
        traits |= {(_NAME, f"{type_name(code)} output")} if code in get_all_tensor_dtypes() else set()
        shapes = [info.type.tensor_type.shape.dim for info in graph.input if info.type.tensor_type.HasField("shape")]
        traits |= {(_SHAPE, f"rank {len(dims)}") for dims in shapes[:1]}
        for dim in (dim for dims in shapes for dim in dims if not dim.dim_value):
            traits.add((_SHAPE, "dynamic axes" if is_dynamic(dim) else "an empty tensor"))
        found[name] = frozenset(traits)
    return found


def _explained(failing: list[_Node], passing: list[_Node]) -> Iterator[tuple[tuple[_Trait, ...], str, list[_Node]]]:
    """Takes the trait, or the pair of them, that covers most failures and few passes; then the next for the rest."""
    if not passing:
        yield (), "in every case that runs", failing
        return
    passers: dict[_Trait, set[int]] = defaultdict(set)
    for number, node in enumerate(passing):
        for trait in node.traits:
            passers[trait].add(number)

    @functools.cache
    def passes(traits: tuple[_Trait, ...]) -> int:
        return len(set.intersection(*(passers[trait] for trait in traits)))

    for precision, hedge in zip(_PRECISIONS, _HEDGES):
        while failing:
            covers = Counter(
                t for node in failing for n in (1, 2) for t in itertools.combinations(sorted(node.traits), n)
            )
            fitting = [traits for traits, count in covers.items() if count >= precision * (count + passes(traits))]
            # Some pair of traits singles out any one node, so a pair must explain several.
            if not (fitting := [traits for traits in fitting if covers[traits] >= len(traits)]):
                break
            best = min(fitting, key=lambda traits: (passes(traits) - covers[traits], len(traits), traits))
            yield best, hedge, [node for node in failing if node.traits.issuperset(best)]
            failing = [node for node in failing if not node.traits.issuperset(best)]
    if failing:
        yield (), "with no trait that the passing nodes lack", failing
