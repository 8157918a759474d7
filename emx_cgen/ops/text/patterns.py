"""Parsing regular expressions in RE2's syntax."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NoReturn

from emx_cgen.errors import InvalidModelError, UnsupportedError

LAST_CODE = 0x10FFFF
CASED_BELOW = 0x20000
_MOST_REPEATS = 1000
_MOST_DEPTH = 60
_CONTROLS = {"a": 7, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}
_PERL_CLASSES = {"d": "09", "s": "\t\n\f\r  ", "w": "09AZ__az"}  # pairs of a first and a last character
_POSIX_CLASSES = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\x00\x7f",
    "blank": "\t\t  ",
    "cntrl": "\x00\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
_COUNT = "(0|[1-9][0-9]{0,8})"
_REPETITION = rf"(?:([*+?])|\{{{_COUNT}(,{_COUNT}?)?\}})\??"

Ranges = tuple[tuple[int, int], ...]  # code points: sorted, apart, and with both ends included


@dataclass(frozen=True)
class Characters:
    ranges: Ranges | None  # None is any one byte


@dataclass(frozen=True)
class Assertion:
    kind: str  # "A" and "z" for the ends of the text, "^" and "$" for those of a line, "b" and "B" for words


@dataclass(frozen=True)
class Concatenation:
    parts: tuple[Pattern, ...]


@dataclass(frozen=True)
class Alternation:
    options: tuple[Pattern, ...]


@dataclass(frozen=True)
class Repetition:
    part: Pattern
    least: int
    most: int | None


Pattern = Characters | Assertion | Concatenation | Alternation | Repetition


def _merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return tuple(result)


def _complement(ranges: Ranges) -> Ranges:
    gaps = zip((0, *(last + 1 for _, last in ranges)), (*(first - 1 for first, _ in ranges), LAST_CODE))
    return tuple((first, last) for first, last in gaps if first <= last)


def _pairs(text: str) -> Ranges:
    return _merged(zip(map(ord, text[::2]), map(ord, text[1::2])))


@cache
def _categories() -> dict[str, Ranges]:
    found: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    first = 0
    for category, members in groupby(map(unicodedata.category, map(chr, range(LAST_CODE + 1)))):
        last = first + sum(1 for _ in members) - 1
        for name in ("Any",) if category == "Cn" else ("Any", category, category[0]):
            found[name].append((first, last))
        first = last + 1
    return {name: _merged(ranges) for name, ranges in found.items()}


@cache
def _case_groups() -> list[list[int]]:
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for code in range(CASED_BELOW):
        groups[chr(code).casefold()].append(code)
    return [group for group in groups.values() if len(group) > 1]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self._flags: set[str] = set()

    def _fail(self, problem: str) -> NoReturn:
        raise InvalidModelError(f"the pattern is not valid RE2 syntax: {problem} at offset {self._position}")

    def _take(self, token: str) -> re.Match[str] | None:
        match = re.compile(token, re.DOTALL).match(self._text, self._position)
        self._position = match.end() if match else self._position
        return match

    def whole(self) -> Pattern:
        pattern = self._choice(0)
        if self._position < len(self._text):
            self._fail("an unmatched )")
        return pattern

    def _choice(self, depth: int) -> Pattern:
        if depth > _MOST_DEPTH:
            raise UnsupportedError(f"the pattern's groups nest past the limit of {_MOST_DEPTH}")
        options = [self._chain(depth)]
        while self._take(r"\|"):
            options.append(self._chain(depth))
        return Alternation(tuple(options))

    def _chain(self, depth: int) -> Pattern:
        parts: list[Pattern] = []
        while not self._take(r"(?=[|)]|\Z)"):
            if match := self._take(_REPETITION):
                if not parts or isinstance(parts[-1], Repetition):
                    self._fail("a repetition of nothing, or of a repetition")
                parts.append(self._repetition(parts.pop(), match))
            elif match := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
                parts += [Characters(self._cased(_pairs(character * 2))) for character in match[1]]
            elif match := self._take(r"\(\?(?!\))([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(match)
            else:
                parts.append(self._group(depth) if self._take(r"\(") else self._atom())
        return Concatenation(tuple(parts))

    def _repetition(self, part: Pattern, match: re.Match[str]) -> Repetition:
        if match[1]:
            return Repetition(part, int(match[1] == "+"), 1 if match[1] == "?" else None)
        least = int(match[2])
        most = int(match[4]) if match[4] else None if match[3] else least
        if not least <= (least if most is None else most) <= _MOST_REPEATS:
            self._fail(f"a repetition count that is reversed or past {_MOST_REPEATS}")
        return Repetition(part, least, most)

    def _set_flags(self, match: re.Match[str]) -> None:
        self._flags = (self._flags | set(match[1])) - set(match[2] or "")

    def _group(self, depth: int) -> Pattern:
        outer = self._flags
        if match := self._take(r"\?([imsU]*)(?:-([imsU]+))?:"):
            self._set_flags(match)
        elif not self._take(r"\?P?<\w+>") and self._take(r"\?"):
            self._fail("a kind of group that RE2 lacks, such as a lookaround")
        inside = self._choice(depth + 1)
        if not self._take(r"\)"):
            self._fail("a missing )")
        self._flags = outer
        return inside

    def _atom(self) -> Pattern:
        if match := self._take(r"[$^]"):
            return Assertion(match[0] if "m" in self._flags else "A" if match[0] == "^" else "z")
        if match := self._take(r"\\([AzbBC])"):
            return Characters(None) if match[1] == "C" else Assertion(match[1])
        if self._take(r"\."):
            return Characters(_complement(() if "s" in self._flags else _pairs("\n\n")))
        if match := self._take(r"\[(\^?)"):
            return Characters(_complement(self._bracket()) if match[1] else self._bracket())
        if (named := self._named_class()) is not None:
            return Characters(named)
        code = self._character()
        return Characters(self._cased(((code, code),)))

    def _cased(self, ranges: Ranges, negated: bool = False) -> Ranges:
        if "i" in self._flags:
            members = {code for first, last in ranges for code in range(first, min(last + 1, CASED_BELOW))}
            others = [(code, code) for group in _case_groups() if not members.isdisjoint(group) for code in group]
            ranges = _merged([*ranges, *others])
        return _complement(ranges) if negated else ranges

    def _named_class(self) -> Ranges | None:
        if match := self._take(r"\\([dswDSW])"):
            return self._cased(_pairs(_PERL_CLASSES[match[1].lower()]), match[1].isupper())
        if match := self._take(r"\\([pP])(?:\{(\^?)(\w+)\}|(\w))"):
            if (name := match[3] or match[4]) not in _categories():
                raise UnsupportedError(f"the pattern's Unicode class {name} is no general category", "list its ranges")
            return self._cased(_categories()[name], (match[1] == "P") != bool(match[2]))
        return None

    def _bracket(self) -> Ranges:
        ranges: list[tuple[int, int]] = []
        start = self._position
        while self._position == start or not self._take(r"\]"):
            if match := self._take(r"\[:(\^?)(\w*):\]"):
                if match[2] not in _POSIX_CLASSES:
                    self._fail(f"the unknown class {match[0]}")
                ranges += self._cased(_pairs(_POSIX_CLASSES[match[2]]), bool(match[1]))
            elif (named := self._named_class()) is not None:
                ranges += named
            else:
                first = self._character()
                last = self._character() if self._take(r"-(?!\])") else first
                if last < first:
                    self._fail("a reversed range")
                ranges += self._cased(((first, last),))
        return _merged(ranges)

    def _character(self) -> int:
        if match := self._take(r"[^\\]|\\[\x00-/:-@\[-`{-\x7f]"):
            return ord(match[0][-1])
        if match := self._take(r"\\([afnrtv])"):
            return _CONTROLS[match[1]]
        if match := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return int(match[1], 8)
        match = self._take(r"\\x(?:([0-9a-fA-F]{2})|\{([0-9a-fA-F]+)\})")
        if not match or (code := int(match[1] or match[2], 16)) > LAST_CODE:
            self._fail("a missing ], or an escape that RE2 lacks, such as a backreference")
        return code


def parse_pattern(text: str) -> Pattern:
    return _Parser(text).whole()
