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
    sets = dict(tests)
    chained: set[Hashable] = set()  # the tests that take in the one on their false side

    def content(key: Hashable) -> Hashable:
        return contents.get(key, (key,))  # one that is missing, or in a cycle, is refused later

    for key in _children_first(tests):
        test = tests[key]
        if test.mode == "NEQ":
            test = Test("EQ", test.feature, test.values, test.if_false, test.if_true, not test.nan_is_true)
        if test.mode in ("EQ", "MEMBER"):
            sets[key] = test = test._replace(mode="MEMBER", values=sorted({v for v in test.values if v == v}))
            after = sets.get(test.if_false) if test.if_false in contents else None
            if after and after[:2] == test[:2] and content(after.if_true) == content(test.if_true):
                chained.add(key)
        sides = content(test.if_true), content(test.if_false)
        contents[key] = numbers.setdefault((*test[:2], *test.values, sides, bool(test.nan_is_true)), len(numbers))

    # Only the first test of a chain gathers its members. If each did, the work would grow with the square.
    inner = {sets[key].if_false for key in chained}
    return sets | {key: _whole_chain(key, sets, chained) for key in chained - inner}


def _whole_chain(key: Hashable, sets: Mapping[Hashable, Test], chained: set[Hashable]) -> Test:
    links = [sets[key]]
    while key in chained:
        key = sets[key].if_false
        links.append(sets[key])
    members = sorted({value for link in links for value in link.values})
    nan_is_true = any(link.nan_is_true for link in links)
    return links[0]._replace(values=members, if_false=links[-1].if_false, nan_is_true=nan_is_true)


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
