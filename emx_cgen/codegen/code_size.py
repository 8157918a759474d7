"""An estimate of the machine code, from the statements and from measured sizes of the helpers."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

from emx_cgen.codegen.printing.statements import Invoke
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Helper, walk

# Bytes of Thumb-2, fitted to GCC 12's -O3 for a Cortex-M4. On the four int8 models of MLPerf Tiny, its float keyword
# model, an LSTM and an SVM, the estimate is between 0.95 and 1.8 times the linker's figure.
_OPERATION, _INDEX_OPERATION = 4, 2
_CALL = 4  # and one operation for each argument
_LOOP = 48
_FUNCTION = 24
_ENTRY_POINTS = 256
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_BYTES = 4, 1600  # of a loop that counts as unrolled without having asked for it


def function_bytes(body: Sequence[st.Statement]) -> int:
    return _FUNCTION + _block_bytes(body)


def program_bytes(functions: int, helpers: Iterable[str]) -> int:
    """Adds the helpers that are functions of their own. benchmarks/helper_sizes.py measures those."""
    return _ENTRY_POINTS + functions + sum(_helper_sizes().get(name, 0) for name in helpers)


@cache
def _helper_sizes() -> dict[str, int]:
    return dict(json.loads((files(__package__) / "c" / "sizes.json").read_bytes()))


def _expression_bytes(expr: Expr) -> int:
    if isinstance(expr, Helper) and not expr.is_cheap:
        return _CALL + _OPERATION * len(expr.args)
    return 0 if not expr.args else _INDEX_OPERATION if expr.dtype is INDEX else _OPERATION


def _block_bytes(body: Sequence[st.Statement]) -> int:
    total = 0
    for statement in body:
        inside = sum(map(_block_bytes, statement.blocks()))
        if isinstance(statement, st.For):
            inside = _loop_bytes(statement, inside)
        own = sum(map(_expression_bytes, walk(*statement.expressions())))
        total += inside + own + (_CALL + _OPERATION * len(statement.arguments) if isinstance(statement, Invoke) else 0)
    return total


def _loop_bytes(loop: st.For, body: int) -> int:
    if loop.start.is_const and loop.stop.is_const and loop.unroll is not st.Unroll.NEVER:
        trips = len(range(loop.start.value, loop.stop.value, loop.step))
        if loop.unroll or (trips <= _MOST_UNROLLED_TRIPS and trips * body <= _MOST_UNROLLED_BYTES):
            return trips * body
    return _LOOP + body
