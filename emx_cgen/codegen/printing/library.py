"""The C helpers in c/, of which a model gets only those it uses.

A blank line outside braces ends a definition. It defines the first `emx_` or `EMX_` name that it declares, and
a comment of the form `link: -lfoo` in it names a library that it needs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_NAME = re.compile(r"\b(?:emx|EMX)_\w+")
_NOT_CODE = re.compile(r"/\*.*?\*/|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])'", re.DOTALL)
_VECTOR = re.compile(r"emx_([fiu])(\d+)x(\d+)")
_WIDE_OR_NARROW = re.compile(r"#if LANES > 4\n(.*?)#else\n(.*?)#endif\n", re.DOTALL)
_EACH_LANE = re.compile(r"(?:(?<=,) )?EACH_LANE\(((?:[^()]|\([^()]*\))*)\)")
_DECLARATOR = re.compile(r"#\s*define\s+((?:emx|EMX)_\w+)|\b((?:emx|EMX)_\w+)\s*[(\[;=]")
_DIRECTIVE = re.compile(r"(^#\s*(?:if|ifdef|ifndef|elif|else|endif)\b.*$)", re.MULTILINE)
_FUNCTION = re.compile(r"^\{$", re.MULTILINE)
# Each of these says so at its top.
_FOR_SMALL_INTS = (
    "arithmetic.c",
    "narrow_floats.c",
    "mcu.c",
    "integer_dots.c",
    "sizes.c",
    "windows.c",
    "reproducible.c",
)

Condition = tuple[str, ...]  # tests of the preprocessor that all hold


def without_comments(code: str) -> str:
    """String and character literals go too."""
    return _NOT_CODE.sub("", code)


def _definitions(source: str) -> list[str]:
    chunks, depth = [""], 0
    for paragraph in source.split("\n\n"):
        chunks[-1] += paragraph.strip("\n") + "\n"
        code = without_comments(paragraph)
        depth += code.count("{") - code.count("}")
        if depth == 0:
            chunks.append("")
    return chunks


def _defined_name(definition: str) -> str | None:
    code = without_comments(definition)
    while (outer := re.sub(r"\{[^{}]*\}", "", code)) != code:
        code = outer
    match = _DECLARATOR.search(code)
    return match and (match[1] or match[2])


def helpers_in(sources: Iterable[str]) -> dict[str, str]:
    """Each definition, by its name."""
    helpers: dict[str, str] = {}
    for source in sources:
        for definition in _definitions(source):
            if name := _defined_name(definition):
                assert name not in helpers, f"{name} is defined twice"
                helpers[name] = definition
    return helpers


@cache
def _helpers_for_small_ints() -> frozenset[str]:
    sources = ((files("emx_cgen.codegen") / "c" / name).read_text(encoding="utf-8") for name in _FOR_SMALL_INTS)
    return frozenset(helpers_in(sources))


def suit_small_ints(names: Iterable[str]) -> bool:
    """Whether these helpers are right where int has 16 bits."""
    return _helpers_for_small_ints().issuperset(names)


@cache
def _helpers() -> dict[str, str]:
    paths = sorted((files("emx_cgen.codegen") / "c").iterdir(), key=lambda path: path.name)
    return helpers_in(path.read_text(encoding="utf-8") for path in paths if path.name.endswith(".c"))


def _instance(name: str) -> str | None:
    """A vector template for some number of lanes. Conditions on that number are settled here."""
    stem, _, digits = name.rpartition("_x")
    if not digits.isdigit() or (template := _helpers().get(f"{stem}_xN")) is None:
        return None
    lanes, text = int(digits), template
    text = _WIDE_OR_NARROW.sub(lambda match: match[1] if lanes > 4 else match[2], text)
    text = _EACH_LANE.sub(lambda match: _wrapped([match[1].replace("LANE", str(n)) for n in range(lanes)]), text)
    for word, count in (("xN", lanes), ("xHALF", lanes // 2), ("xDOUBLE", lanes * 2)):
        text = re.sub(rf"{word}\b", f"x{count}", text)
    return re.sub(r"\bLANES\b", digits, text).replace("HALF_WIDTH", "t" if lanes == 16 else "x")


def _wrapped(items: list[str]) -> str:
    return ",".join("\n        " + ", ".join(items[start : start + 4]) for start in range(0, len(items), 4))


def _vector_type(name: str) -> str | None:
    if not (match := _VECTOR.fullmatch(name)):
        return None
    kind, bits, lanes = match[1], int(match[2]), int(match[3])
    element = {32: "float", 64: "double"}[bits] if kind == "f" else f"{'u' if kind == 'u' else ''}int{bits}_t"
    return f"typedef {element} {name} __attribute__((vector_size({bits * lanes // 8}), aligned(1), may_alias));\n"


class NeededHelpers(NamedTuple):
    names: list[str]
    source: str
    texts: dict[str, str]


def _uses(code: str) -> dict[str, set[Condition]]:
    """The helpers that it names, each with the preprocessor conditions around its mentions."""
    uses: dict[str, set[Condition]] = {}
    branches: list[list[str]] = []  # for each open #if, the tests that hold here
    for part in _DIRECTIVE.split(without_comments(code).replace("\\\n", "")):
        word, _, test = part.removeprefix("#").strip().partition(" ") if _DIRECTIVE.fullmatch(part) else ("", "", "")
        failed = branches.pop() if word in ("elif", "else", "endif") else []
        for name in _NAME.findall(part):
            uses.setdefault(name, set()).add(tuple(test for branch in branches for test in branch))
        if word and word != "endif":
            own = {"ifdef": f"defined({test})", "ifndef": f"!defined({test})"}.get(word, f"({test})")
            branches.append([*failed[:-1], *(f"!{last}" for last in failed[-1:]), *[own] * (word != "else")])
    return uses


def needed_helpers(code: str, generated: dict[str, str]) -> NeededHelpers:
    """The helpers that `code` needs, each after those that it needs itself. `generated` holds further ones.

    A function that is called only under some #if is defined only under the same one, or Clang would warn of it.
    """
    assert not (taken := generated.keys() & _helpers().keys()), f"{taken} are defined in c/ already"
    texts: dict[str, str] = {}
    uses = {"": _uses(code)}

    def include(name: str) -> None:
        if name not in uses and (
            text := generated.get(name) or _helpers().get(name) or _instance(name) or _vector_type(name)
        ):
            uses[name] = _uses(text)
            for used in uses[name]:
                include(used)
            texts[name] = text

    for name in uses[""]:
        include(name)
    needed: defaultdict[str, set[Condition]] = defaultdict(set, {"": {()}})
    for user in ("", *reversed(texts)):
        # The condition may test a macro of the header that the definition includes.
        is_function = user and _FUNCTION.search(texts[user]) and "#include" not in texts[user]
        needed[user] = needed[user] if is_function and () not in needed[user] else {()}
        for name, conditions in uses[user].items():
            if name != user:
                needed[name] |= {
                    tuple(dict.fromkeys((*outer, *inner))) for outer in needed[user] for inner in conditions
                }
    tests = {
        name: " || ".join(sorted(f"({' && '.join(c)})" if c[1:] else "".join(c) for c in needed[name]))
        for name in texts
    }
    tested = {macro for test in tests.values() for macro in _NAME.findall(test)}
    ordered = sorted(texts, key=lambda name: name not in tested)
    source = "\n".join(f"#if {tests[name]}\n{texts[name]}#endif\n" if tests[name] else texts[name] for name in ordered)
    return NeededHelpers(ordered, source, texts)


def link_flags(helpers: str) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(flag for flags in re.findall(r"link: (-[lf][^*\n]+)", helpers) for flag in flags.split())
    )
