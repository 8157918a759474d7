"""Tokenizer, which scikit-learn's text vectorisers are exported with."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import Tensor, require, to_index
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import MICROSOFT, op
from emx_cgen.ops.signatures import Texts
from emx_cgen.ops.text.automata import automaton_for
from emx_cgen.ops.text.strings import parts_of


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
    if mark or separators or not tokenexp:
        raise UnsupportedError("only tokenexp is supported, without mark; export with the option tokenexp")
    automaton = automaton_for(tokenexp)
    if automaton.looks_around:
        raise UnsupportedError("tokenexp has an assertion such as \\b; export with a pattern that has none")
    details = [*automaton.operands(), to_index(mincharnum)]
    return parts_of(x, "emx_string_tokens", details, node, padding=pad_value)[0]
