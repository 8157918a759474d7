"""Tokenizer, which scikit-learn's text vectorisers are exported with."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    STRING,
    Expr,
    Scalar,
    Tensor,
    as_expr,
    compute,
    const,
    equal,
    filled,
    guard,
    require,
    select,
    to_index,
)
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Texts
from emx_cgen.ops.text.automata import can_match_empty, searcher_for
from emx_cgen.ops.text.strings import parts_of

_START_MARK, _END_MARK = "\x02", "\x03"


@op("Tokenizer", domain=MICROSOFT)
def tokenizer(
    x: Texts,
    *,
    node: NodeContext,
    mark: int,
    mincharnum: int,
    pad_value: str,
    tokenexp: str = "",
    separators: list[str] | None = None,
) -> Tensor:
    require_rank(x, "X", 1, 2)
    require(mincharnum > 0, "mincharnum must be positive")
    require(bool(tokenexp) != bool(separators), "it needs exactly one of tokenexp and separators")
    by_character = tokenexp == "." or separators == [""]
    require(not by_character or mincharnum == 1, "mincharnum must be 1 where each character is a token")
    details: list[Scalar]
    if separators and not by_character:
        for separator in filter(can_match_empty, separators):
            raise UnsupportedError(
                f"the separator {separator!r} can match the empty string", "export with one that takes a character"
            )
        function, details = "emx_string_pieces", [*searcher_for(separators).operands(), len(separators)]
    else:
        function, details = "emx_string_tokens", searcher_for(["(?s)." if by_character else tokenexp]).operands()
    if x.size == 0:
        return filled((*x.shape[:-1], 0), "", STRING)
    tokens, counts = parts_of(
        x, function, [*details, to_index(mincharnum)], node, padding=pad_value, are_adjacent=by_character
    )
    return _marked(tokens, counts, pad_value) if mark else tokens


def _marked(tokens: Tensor, counts: Tensor, padding: str) -> Tensor:
    """The padding follows the end mark. If no string has a token, there are no marks either."""
    width = as_expr(tokens.shape[-1])

    def element(*i: Expr) -> Expr:
        count, place = to_index(counts[i[:-1]]), i[-1]
        other = select(equal(place, 0), const(_START_MARK), select(equal(place, count + 1), const(_END_MARK), padding))
        return guard((place > 0) & (place <= count), tokens[(*i[:-1], place - 1)], other)

    return compute((*counts.shape, select(width > 0, width + 2, 0)), element)
