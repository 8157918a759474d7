"""Breaking long lines of C, at the loosest operator that lets the first part fit."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

COLUMNS = 120
_CONTINUATION = " " * 8
_TOKENS = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[][(){}]| """)
_COMMENT = re.compile(r"( *)(?:/\* ((?:(?!\*/).)*) \*/|\* (.*))")
_TRAILING_COMMENT = re.compile(r"(.*;) (/\* (?:(?!\*/).)* \*/)")
# A line may end after any of these. The earlier ones bind more loosely, and are preferred.
_OPERATORS = "= += ? : || && | ^ & == != < <= > >= << >> + - * / %"
_ENDINGS = (";", ",", *(f" {operator}" for operator in _OPERATORS.split()), '"', ")", "]")
_RANKS = {ending: rank for rank, ending in enumerate(_ENDINGS)}


def wrapped(code: str) -> str:
    """Lines stay too long only where nothing can be broken, as in a very long name."""
    lines: list[str] = []
    for line in code.split("\n"):
        is_directive = line.startswith("#") or bool(lines and lines[-1].endswith("\\"))
        lines += _broken(line, is_directive) if len(line) > COLUMNS else [line]
    return "\n".join(lines)


def _broken(line: str, is_directive: bool) -> list[str]:
    indent = line[: len(line) - len(line.lstrip())]
    if not is_directive and (match := _COMMENT.fullmatch(line)):
        if match[3] is not None:
            return [f"{indent}* {part}" for part in textwrap.wrap(match[3], COLUMNS - len(indent) - 2)]
        parts = textwrap.wrap(match[2], max(COLUMNS - len(indent) - 3, 20))
        return [f"{indent}/*", *(f"{indent} * {part}" for part in parts), f"{indent} */"]
    if not is_directive and (match := _TRAILING_COMMENT.fullmatch(line)):
        return wrapped(f"{indent}{match[2]}\n{match[1]}").split("\n")
    joint = " \\" if is_directive else ""
    *parts, last = _pieces(line, indent + _CONTINUATION, COLUMNS - len(joint))
    return [*(part + joint for part in parts), last]


def _places(line: str) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yields where it may be broken, and how bad each break is."""
    depth = 0
    for token in _TOKENS.finditer(line):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == " ":
            end = token.start()
            rank = _RANKS.get(line[line.rfind(" ", 0, end) : end], _RANKS.get(line[end - 1 : end]))
            if rank is not None and line[token.end() :] not in ("{", "\\"):
                yield token.start(), (depth, rank)
        elif token[0] == "(" and line[token.start() - 1].isalnum() and not line.startswith("#"):
            yield token.end(), (depth, len(_ENDINGS))


def _pieces(line: str, indent: str, width: int) -> Iterator[str]:
    places, following, start, lead = list(_places(line)), 0, 0, ""
    while len(lead) + len(line) - start > width and following < len(places):
        room, stop = width - len(lead), following + 1
        while stop < len(places) and places[stop][0] - start <= room:
            stop += 1
        # A break early in the line would only move the trouble to the next one.
        late = [
            n for n in range(following, stop) if places[n][0] - start >= min(room // 3, len(line) - start - room + 8)
        ]
        chosen = min(reversed(late or [stop - 1]), key=lambda n: places[n][1])
        yield lead + line[start : places[chosen][0]]
        following, start, lead = chosen + 1, places[chosen][0] + (line[places[chosen][0]] == " "), indent
    yield lead + line[start:]
