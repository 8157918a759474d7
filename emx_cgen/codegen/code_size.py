"""An estimate of the machine code, from the statements and from measured sizes of the helpers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from emx_cgen.codegen.helpers import Helpers
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Helper, walk
from emx_cgen.ir.functions import Invoke

# Bytes of Thumb-2, fitted to GCC 12's -O3 for a Cortex-M4. On the four int8 models of MLPerf Tiny, its float keyword
# model, an LSTM and an SVM, the estimate is between 0.95 and 1.8 times the linker's figure.
_OPERATION, _INDEX_OPERATION = 4, 2
_CALL = 4  # each argument adds one operation
_LOOP = 48
_FUNCTION = 24
_ENTRY_POINTS = 256
_FREE = ("emx_unfusedf", "emx_unfused")  # they only hide a value from the C compiler
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_BYTES = 4, 1600  # a loop this small counts as unrolled without having asked for it


def program_bytes(bodies: Iterable[Sequence[st.Statement]], helpers: Helpers) -> int:
    own = sum(_FUNCTION + _block_bytes(body) for body in bodies)
    return _ENTRY_POINTS + own + sum(definition.code_bytes for definition in helpers.definitions.values())


def _expression_bytes(expr: Expr) -> int:
    if isinstance(expr, Helper) and expr.name in _FREE:
        return 0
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
