"""The tests of a tree, and the sets of categories that exporters spell out as chains of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

Votes = tuple[tuple[int, float], ...]  # each a target and a weight


class Test(NamedTuple):
    mode: str  # LEQ, LT, GTE, GT, EQ, NEQ or MEMBER
    feature: int
    values: Sequence[float]  # the threshold, or the members
    if_true: Hashable
    if_false: Hashable
    nan_is_true: bool


def with_sets(tests: Mapping[Hashable, Test], leaves: Mapping[Hashable, Votes]) -> Mapping[Hashable, Test]:
    """Each test of equality becomes one of membership, and takes in the next if that leads its members to the same.

    Exporters copy that subtree for each member, so subtrees are compared by their contents.
    """
    if not any(test.mode in ("EQ", "NEQ", "MEMBER") for test in tests.values()):
        return tests
    numbers: dict[Hashable, int] = {}
    contents = {key: numbers.setdefault(repr(votes), len(numbers)) for key, votes in leaves.items()}
    merged = dict(tests)

    def content(key: Hashable) -> Hashable:
        return contents.get(key, (key,))  # one that is missing, or in a cycle, is refused later

    for key in _children_first(tests):
        test = tests[key]
        if test.mode == "NEQ":
            test = Test("EQ", test.feature, test.values, test.if_false, test.if_true, not test.nan_is_true)
        if test.mode in ("EQ", "MEMBER"):
            members = {value for value in test.values if value == value}
            after = merged.get(test.if_false) if test.if_false in contents else None
            is_chain = after and (after.mode, after.feature) == ("MEMBER", test.feature)
            if after and is_chain and content(after.if_true) == content(test.if_true):
                members.update(after.values)
                test = test._replace(if_false=after.if_false, nan_is_true=test.nan_is_true or after.nan_is_true)
            merged[key] = test = test._replace(mode="MEMBER", values=sorted(members))
        sides = content(test.if_true), content(test.if_false)
        contents[key] = numbers.setdefault((*test[:2], *test.values, sides, bool(test.nan_is_true)), len(numbers))
    return merged


def _children_first(tests: Mapping[Hashable, Test]) -> Iterator[Hashable]:
    seen: set[Hashable] = set()
    pending = [(key, False) for key in tests]
    while pending:
        key, is_ready = pending.pop()
        if is_ready:
            yield key
        elif key in tests and key not in seen:
            seen.add(key)
            pending += [(key, True), (tests[key].if_true, False), (tests[key].if_false, False)]
