"""Turning a regular expression into a minimal deterministic automaton over UTF-8 bytes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import UINT8, UINT16, Array, Scalar, constant
from emx_cgen.ops.text.patterns import (
    LAST_CODE,
    Alternation,
    Assertion,
    Characters,
    Concatenation,
    Pattern,
    Ranges,
    parse_pattern,
)

_MOST_STATES = 20_000
_MOST_STEPS = 3_000_000
# For each length of encoding: the lead bytes, and the code points that take that length.
_ENCODINGS = (
    (range(0x80), 0, 0x7F),
    (range(0xC0, 0xE0), 0x80, 0x7FF),
    (range(0xE0, 0xF0), 0x800, 0xFFFF),
    (range(0xF0, 0xF8), 0x10000, LAST_CODE),
)
_EDGE, _NEWLINE, _WORD, _OTHER = range(4)  # what an assertion sees on either side
_GOING, _MATCHED, _STUCK, _STARTING = range(4)  # the verdicts of a searcher's states, as the C knows them

_Subset = tuple[frozenset[int], int, bool]


@dataclass(frozen=True)
class Automaton:
    classes: Array  # the class of each byte
    rows: Array  # for each state, its successor for each class, then its verdict

    def operands(self) -> list[Scalar]:
        """Returns the automaton as the C helpers take it."""
        classes, rows = constant(self.classes, UINT8, "byte_classes"), constant(self.rows, UINT16, "automaton")
        return [classes.address(), rows.address(), rows.shape[1]]


@dataclass
class _State:
    on_byte: dict[int, int] = field(default_factory=dict)
    free: list[int] = field(default_factory=list)  # reached without a byte, if the assertion holds
    assertion: str = ""


def _too_large() -> UnsupportedError:
    return UnsupportedError(f"the pattern's automaton is past the limit of {_MOST_STATES:,} states", "simplify it")


def _clipped(ranges: Ranges, first: int, last: int, origin: int = 0) -> Ranges:
    start = bisect_left(ranges, first, key=lambda pair: pair[1])
    stop = bisect_left(ranges, last + 1, key=lambda pair: pair[0])
    return tuple((max(a, first) - origin, min(b, last) - origin) for a, b in ranges[start:stop])


def _side(byte: int) -> int:
    return _NEWLINE if byte == ord("\n") else _WORD if bytes([byte]).isalnum() or byte == ord("_") else _OTHER


def _holds(assertion: str, before: int, after: int) -> bool:
    if assertion in ("b", "B"):
        return ((before == _WORD) != (after == _WORD)) == (assertion == "b")
    side = before if assertion in ("A", "^") else after
    return side == _EDGE or (side == _NEWLINE and assertion in ("^", "$"))


class _Network:
    """A nondeterministic automaton, built from the end backwards. State 0 accepts."""

    def __init__(self) -> None:
        self.states = [_State()]
        self._endings: dict[tuple[Ranges, int, int], int] = {}
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS or len(self.states) > 2 * _MOST_STATES:
            raise _too_large()

    def _new(self, state: _State) -> int:
        self.states.append(state)
        return len(self.states) - 1

    def add(self, pattern: Pattern, then: int) -> int:
        """The state from which the pattern leads to `then`."""
        self.spend(1)
        if isinstance(pattern, Characters):
            return self._characters(pattern.ranges, then)
        if isinstance(pattern, Assertion):
            return self._new(_State(free=[then], assertion=pattern.kind))
        if isinstance(pattern, Alternation):
            starts = [self.add(option, then) for option in pattern.options]
            return self._new(_State(free=starts)) if starts[1:] else starts[0]
        if isinstance(pattern, Concatenation):
            for part in reversed(pattern.parts):
                then = self.add(part, then)
            return then
        start = then
        if pattern.most is None:
            start = self._new(_State(free=[then]))
            self.states[start].free.append(self.add(pattern.part, start))
        for _ in range(pattern.least, pattern.most or 0):
            start = self._new(_State(free=[self.add(pattern.part, start), then]))
        for _ in range(pattern.least):
            start = self.add(pattern.part, start)
        return start

    def _characters(self, ranges: Ranges | None, then: int) -> int:
        if ranges is None:
            return self._new(_State(dict.fromkeys(range(256), then)))
        on_byte: dict[int, int] = {}
        for more, (leads, first, last) in enumerate(_ENCODINGS):
            on_byte |= self._edges(_clipped(ranges, first, last), leads, more, then)
        return self._new(_State(on_byte))

    def _edges(self, ranges: Ranges, options: range, more: int, then: int) -> dict[int, int]:
        """Each byte of `options` picks a block of code points, in which `more` further bytes pick one."""
        edges, block = {}, 64**more
        for number, byte in enumerate(options if ranges else ()):
            if inside := _clipped(ranges, number * block, (number + 1) * block - 1, number * block):
                key = (inside, more, then)
                if more and key not in self._endings:
                    self._endings[key] = self._new(_State(self._edges(inside, range(0x80, 0xC0), more - 1, then)))
                edges[byte] = self._endings[key] if more else then
        return edges

    def closure(self, start: Iterable[int], before: int, after: int) -> set[int]:
        reached = set(start)
        pending = list(reached)
        while pending:
            state = self.states[pending.pop()]
            if state.free and (not state.assertion or _holds(state.assertion, before, after)):
                pending += set(state.free) - reached
                reached.update(state.free)
        self.spend(len(reached))
        return reached


class _Subsets:
    """The deterministic states of a network, each a set of its states and the side of the byte that led there."""

    def __init__(self, network: _Network, nul_is_edge: bool = False) -> None:
        self._network = network
        asserts = any(state.assertion for state in network.states)
        self._sides = [_side(byte) if asserts else _OTHER for byte in range(256)]
        if asserts and nul_is_edge:
            self._sides[0] = _EDGE
        behaviours = np.full((256, len(network.states) + 1), -1, np.int32)
        for number, state in enumerate(network.states):
            behaviours[list(state.on_byte), number] = list(state.on_byte.values())
        behaviours[:, -1] = self._sides
        samples, self._classes = _distinct_rows(behaviours)
        self.class_sides = [self._sides[byte] for byte in samples]
        self._samples: list[int] = samples.tolist()
        self.found: list[_Subset] = []  # it grows while the caller walks it
        self._numbers: dict[_Subset, int] = {}

    def number(self, members: Iterable[int], before: int, has_matched: bool = False) -> int:
        subset = (frozenset(members), before, has_matched)
        if subset not in self._numbers:
            self._numbers[subset] = len(self.found)
            self.found.append(subset)
        if len(self.found) > _MOST_STATES:
            raise _too_large()
        return self._numbers[subset]

    def moves(self, members: Iterable[int], before: int) -> list[_Subset]:
        """Returns, for each class of bytes: where it leads, its side, and whether a match ends before it."""
        states = self._network.states
        closures = {after: self._network.closure(members, before, after) for after in set(self._sides)}
        edges = {after: [e for s in reached if (e := states[s].on_byte)] for after, reached in closures.items()}
        return [
            (frozenset(on_byte[byte] for on_byte in edges[side] if byte in on_byte), side, 0 in closures[side])
            for byte, side in zip(self._samples, self.class_sides)
        ]

    def automaton(self, rows: list[list[int]]) -> Automaton:
        table = _minimal(np.array(rows, np.int32))
        columns, merged = _distinct_rows(table[:, :-1].T)
        return Automaton(merged[self._classes], table[:, [*columns, -1]])


def automaton_for(pattern: str) -> Automaton:
    """Builds an automaton for matching a whole string.

    It starts in state 0, and a state's verdict is whether it accepts.
    """
    network = _Network()
    start = network.add(parse_pattern(pattern), 0)
    subsets, rows = _Subsets(network), []
    subsets.number([start], _EDGE)
    for members, before, _ in subsets.found:
        row = [subsets.number(reached, side) for reached, side, _ in subsets.moves(members, before)]
        rows.append([*row, 0 in network.closure(members, before, _EDGE)])
    return subsets.automaton(rows)


def searcher_for(patterns: Sequence[str]) -> Automaton:
    """Builds an automaton for matching inside a string, where assertions see the bytes around a match, and NUL stands
    for an end.

    Pattern k starts in state k, and first reads the byte before the match. A match shows one byte after its end.
    """
    network = _Network()
    starts = [network.add(parse_pattern(pattern), 0) for pattern in patterns]
    subsets, count = _Subsets(network, nul_is_edge=True), len(starts)
    # Each start has a verdict of its own, so that it is merged with no other state, and keeps its number.
    rows = [
        [*(count + subsets.number([start], side) for side in subsets.class_sides), _STARTING + number]
        for number, start in enumerate(starts)
    ]
    for members, before, has_matched in subsets.found:
        row = [count + subsets.number(*move) for move in subsets.moves(members, before)]
        rows.append([*row, _MATCHED if has_matched else _GOING if members else _STUCK])
    return subsets.automaton(rows)


def can_match_empty(pattern: str) -> bool:
    network = _Network()
    start = network.add(parse_pattern(pattern), 0)
    sides = (_EDGE, _NEWLINE, _WORD, _OTHER)
    return any(0 in network.closure([start], before, after) for before in sides for after in sides)


def _distinct_rows(table: Array) -> tuple[Array, Array]:
    """The first row of each kind, and each row's kind. Kinds are numbered as they appear."""
    seen: dict[bytes, int] = {}
    kinds = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in table], np.int32)
    return np.unique(kinds, return_index=True)[1], kinds


def _minimal(rows: Array) -> Array:
    """Splits groups of states until those in a group lead to the same groups."""
    firsts, groups = _distinct_rows(rows[:, -1:])
    while True:
        finer, refined = _distinct_rows(np.column_stack([groups[rows[:, :-1]], groups]))
        if len(finer) == len(firsts):
            return np.column_stack([groups[rows[firsts, :-1]], rows[firsts, -1]])
        firsts, groups = finer, refined
