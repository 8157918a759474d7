"""Joining, splitting, normalising and matching strings."""

from __future__ import annotations

from functools import cache

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    BOOL,
    INT32,
    INT64,
    STRING,
    Extent,
    Op,
    Scalar,
    Tensor,
    compute,
    const,
    constant,
    define_extent,
    filled,
    guard,
    helper,
    maximum,
    nest,
    reduce_over,
    require_equal,
    to_index,
)
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.ops.broadcasting import broadcast_at, broadcast_shapes
from emx_cgen.ops.common import require_choice, require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.lookup import positions_in
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.registry import op
from emx_cgen.ops.text.automata import automaton_for
from emx_cgen.ops.text.numbers import written_by
from emx_cgen.ops.text.patterns import CASED_BELOW

_USUAL_MOST_PARTS = 64  # a string of the default capacity has no more, with a byte between each two
_OWN_CASE_RULES = ("tr", "az", "lt")


@op("StringConcat")
def concat(a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shapes(a.shape, b.shape)
    return written_by("emx_string_concat", shape, lambda *i: [broadcast_at(a, i, shape), broadcast_at(b, i, shape)])


@op("StringSplit")
def split(x: Tensor, *, node: NodeContext, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    most = min(maxsplit + 1, MAX_EXTENT) if maxsplit >= 0 else MAX_EXTENT
    # onnxruntime finds no part in an empty string, and takes only blanks for whitespace.
    as_onnxruntime = node.follows_practice if delimiter else node.follows_onnxruntime()
    details: list[Scalar] = [most, as_onnxruntime, *[delimiter] * bool(delimiter)]
    function = "emx_string_split" if delimiter else "emx_string_split_words"
    return parts_of(x, function, details, node, most)


def parts_of(
    x: Tensor,
    function: str,
    details: list[Scalar],
    node: NodeContext,
    most: int = MAX_EXTENT,
    padding: str = "",
    are_adjacent: bool = False,
) -> list[Tensor]:
    """Returns each string's parts along a new axis, and their counts.

    The C function runs twice: to count, and to store.
    """
    if x.size == 0:
        return [filled((*x.shape, 0), "", STRING), filled(x.shape, 0, INT64)]
    with nest() as n:
        counts, nowhere = n.tensor(INT64, x.shape, "counts"), n.tensor(STRING, [1])
        n.fill(
            counts, lambda *i: n.call(function, nowhere.address(), 0, x[i], *details, writes=[nowhere], returns=INT64)
        )
    longest = compute((), lambda: maximum(reduce_over(Op.MAX, x.shape, lambda *i: counts[i]), 0))
    usual = 2 * _USUAL_MOST_PARTS if are_adjacent else _USUAL_MOST_PARTS
    capacity = node.options.max_extent or node.options.string_capacity or usual
    node.note_guessed_bound()
    width = define_extent(to_index(longest[()]), min(most, capacity), "parts", counted=True)
    with nest() as n:
        parts = n.tensor(STRING, (*x.shape, width))
        with n.loops(x.shape) as i:
            with n.loop(width, "part") as part:
                n.store(parts, (*i, part), padding)
            n.call(function, parts.address((*i, 0)), width, x[i], *details, writes=[parts])
    return [parts, counts]


def _changed(character: str, upper: bool) -> str:
    """Unicode's simple mapping, of one character to one."""
    if not upper:
        return character.lower()[0]
    return next((text for text in (character.upper(), character.title()) if len(text) == 1), character)


@cache
def _case_runs(upper: bool) -> list[list[int]]:
    runs: list[list[int]] = []
    for code in range(CASED_BELOW):
        if change := ord(_changed(chr(code), upper)) - code:
            first, last, step, known = runs[-1] if runs else (0, 0, 0, 0)
            if change == known and (code - last == step or (first == last and code - last == 2)):
                runs[-1][1:3] = code, code - last
            else:
                runs.append([code, code, 1, change])
    return runs


def _in_case(x: Tensor, upper: bool) -> Tensor:
    runs = constant(_case_runs(upper), INT32, "case_runs")
    return written_by("emx_string_change_case", x.shape, lambda *i: [x[i], runs.address(), runs.shape[0]])


def _without(words: Tensor, stops: Tensor) -> tuple[Tensor, Extent]:
    with nest() as n:
        kept, count = n.tensor(STRING, words.shape), n.variable(0, "count")
        with n.loop(words.size) as i, n.when(stops[i] < 0):
            n.store(kept, count, words[i])
            n.increase(count)
        total = n.result(count)
    return kept, define_extent(total, words.size, "words", counted=True)


@op("StringNormalizer")
def normalize(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: list[str] | None = None,
) -> Tensor:
    require_choice(case_change_action, "case_change_action", ["LOWER", "UPPER", "NONE"])
    require_rank(x, "X", 1, 2)
    if x.rank == 2:
        require_equal(x.shape[0], 1, "the number of rows and the one that is allowed")
    if locale.replace("-", "_").partition("_")[0] in _OWN_CASE_RULES:
        raise UnsupportedError(
            f"the locale {locale!r} has case rules of its own", "only Unicode's defaults are supported"
        )
    words, count = reshaped(x, x.shape[-1:]), x.shape[-1]
    if stopwords and count != 0:
        if not is_case_sensitive:
            stopwords = ["".join(_changed(character, False) for character in word) for word in stopwords]
        words, count = _without(words, positions_in(words if is_case_sensitive else _in_case(words, False), stopwords))
    out = compute((*[1] * (x.rank - 1), maximum(count, 1)), lambda *i: guard(i[-1] < count, words[i[-1]], const("")))
    return out if case_change_action == "NONE" else _in_case(out, case_change_action == "UPPER")


@op("RegexFullMatch")
def full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    automaton = automaton_for(pattern).operands()
    return compute(x.shape, lambda *i: helper("emx_string_matches", BOOL, x[i], *automaton))
