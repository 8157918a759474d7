"""MurmurHash3, which scikit-learn's FeatureHasher is exported with."""

from __future__ import annotations

from emx_cgen.ir import INT32, STRING, UINT32, UINT64, Expr, Op, Tensor, bitcast, call, cast, const, helper, require
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import require_choice
from emx_cgen.ops.registry import MICROSOFT, op


@op("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    """A number is hashed as its little-endian bytes, on any machine."""
    require_choice(positive, "positive", (0, 1))
    require(x.dtype is STRING or x.dtype.bits in (32, 64), "X must hold strings, or numbers of 32 or 64 bits")
    start = const(seed % 2**32, UINT32)

    def hashed(value: Expr) -> Expr:
        if x.dtype is STRING:
            return helper("emx_murmur_string", UINT32, value, start)
        bits = bitcast(value, UINT32 if x.dtype.bits == 32 else UINT64)
        state = start
        for shift in range(0, x.dtype.bits, 32):
            state = helper("emx_murmur_word", UINT32, state, cast(call(Op.SHIFT_RIGHT, bits, shift), UINT32))
        return helper("emx_murmur_finish", UINT32, state, const(x.dtype.bits // 8, UINT32))

    return elementwise(hashed, x, dtype=UINT32 if positive else INT32)
