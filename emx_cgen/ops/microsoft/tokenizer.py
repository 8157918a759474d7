"""Tokenizer, which scikit-learn's text vectorisers are exported with."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import UINT8, UINT16, Scalar, Tensor, constant, require, to_index
from emx_cgen.ops.common import require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.microsoft.signatures import Texts, contrib
from emx_cgen.ops.text.automata import automaton_for
from emx_cgen.ops.text.strings import parts_of


@contrib("Tokenizer")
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
    classes, rows = constant(automaton.classes, UINT8, "byte_classes"), constant(automaton.rows, UINT16, "automaton")
    details: list[Scalar] = [classes.address(), rows.address(), rows.shape[1], to_index(mincharnum)]
    return parts_of(x, "emx_string_tokens", details, node, padding=pad_value)[0]
