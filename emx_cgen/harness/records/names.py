"""Sets of case names, written with braces as a shell has them: `Abs-{6,13}-{int8,int16}{,-edges}`."""

import itertools
import re
from collections.abc import Iterable

PATTERNS = "patterns"  # stands where an operator's name would, for the cases that are graphs
RUN_TIME = "runtime"  # the variant that feeds shape-like operands at run time
_NAME = re.compile(r"([\w.]+)-(\d+)-(\w+)((?:-[\w-]+)?(?:/[\w.=+-]+)?)")
_MOST_NAMES = 10**5


def _braced(words: Iterable[str]) -> str:
    ordered = sorted(words, key=lambda word: (len(word), word) if word.isdigit() else (0, word))
    return ordered[0] if len(ordered) == 1 else "{" + ",".join(ordered) + "}"


def compress(names: Iterable[str]) -> str:
    rows, terms = [], []
    for name in names:
        if match := _NAME.fullmatch(name):
            rows.append(match.groups())
        else:
            terms.append(name)
    for column in (2, 1, 3):  # types, then versions, then variants
        merged: dict[tuple[str, ...], list[str]] = {}
        for row in rows:
            merged.setdefault((*row[:column], *row[column + 1 :]), []).append(row[column])
        rows = [(*rest[:column], _braced(words), *rest[column:]) for rest, words in merged.items()]
    return " ".join(sorted([*terms, *("{}-{}-{}{}".format(*row) for row in rows)]))


def expand(text: str) -> list[str]:
    """Raises ValueError for a brace without its partner, or for more names than any operator has."""
    names: list[str] = []
    for term in text.split():
        parts = re.split(r"\{([^{}]*)\}", term)
        if any(brace in part for part in parts for brace in "{}"):
            raise ValueError(f"a brace in {term!r} has no partner")
        choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
        names += itertools.islice(map("".join, itertools.product(*choices)), _MOST_NAMES + 1)
        if len(names) > _MOST_NAMES:
            raise ValueError(f"it stands for more than {_MOST_NAMES:,} names")
    return names


def whole_of(name: str) -> str:
    """The case that `CASE/what-it-tests` is a part of."""
    return name.partition("/")[0]


def is_run_time(name: str) -> bool:
    return re.search(rf"-{RUN_TIME}\d*$", whole_of(name)) is not None


def cells_named_by(name: str) -> tuple[str, ...]:
    return (f"{match[1]}-{match[2]} {match[3]}",) if (match := _NAME.fullmatch(name)) else ()
