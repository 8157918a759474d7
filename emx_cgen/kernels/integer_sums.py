"""What the kernels that add up int8 weights' products in plain `int32_t` must know: no such sum may overflow."""

from __future__ import annotations

from collections.abc import Callable

from emx_cgen.ir import INT8, INT16, INT32, INT64, UINT8, Expr, Extent, NestBuilder, Tensor, as_expr, cast, product
from emx_cgen.ir.contraction import Contraction

_MOST_BYTE_TERMS = 2**16 - 1  # each term is at most 255 * 128
_MOST_WIDE_TERMS = 480  # each term is at most 2^15 * 128; this is a multiple of every kernel's step


def has_safe_sums(node: Contraction) -> bool:
    """Whether the sums cannot overflow.

    For 16-bit input, `passes/quantized.py` has bounded the total from the weights, and chosen its type.
    """
    if node.w.dtype is not INT8 or not node.w.is_static:
        return False
    if node.x.dtype is INT16:
        return node.total.span != node.accumulator.limits
    return node.x.dtype in (INT8, UINT8) and as_expr(product(node.depth)).hi <= _MOST_BYTE_TERMS


def in_parts(node: Contraction, depth: int, step: int) -> tuple[int, int]:
    """How many 32-bit sums make one total, and the terms of each, which are a multiple of `step`."""
    parts = -(-depth // _MOST_WIDE_TERMS) if node.accumulator is INT64 else 1
    return parts, -(-depth // (parts * step)) * step


def summed_parts(
    n: NestBuilder, node: Contraction, sums: Tensor, parts: int, add_up: Callable[[Expr], None], count: Extent
) -> Tensor:
    """The totals, given how to put one part's sums into the first `count` rows of `sums`."""
    if node.accumulator is INT32:
        add_up(as_expr(0))
        return sums
    totals = n.fill(n.tensor(INT64, sums.shape, "totals"), 0)
    with n.loop(parts, "part") as part:
        add_up(part)
        with n.loops((count, *sums.shape[1:])) as i:
            n.store(totals, i, totals[i] + cast(sums[i], INT64))
    return totals
