"""The softmax of rows whose scores come a block at a time."""

from __future__ import annotations

import math

from emx_cgen.ir import FLOAT32, Expr, NestBuilder, Op, Tensor, call, const, equal, helper, maximum, reduce_over, select
from emx_cgen.ir.expr import Scalar
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.vectors import Infix, combined, splat, vector_call, widened_load


class OnlineSoftmax:
    """What is known of each row so far, and the step that takes in another block."""

    def __init__(self, n: NestBuilder, rows: int, lanes: int) -> None:
        self._n, self._lanes = n, lanes
        self.peaks = n.scratch(FLOAT32, (rows,), "peaks")
        self.totals = n.scratch(FLOAT32, (rows,), "totals")  # the sums of exp(score - peak)
        self._shifts, self._shares = (n.scratch(FLOAT32, (rows,), name) for name in ("shifts", "shares"))

    def begin(self, row: Expr, score: Scalar) -> None:
        """Starts a row with one score that has no value, or with minus infinity."""
        self._n.store(self.peaks, row, score)
        self._n.store(self.totals, row, 1)

    def weigh(self, scores: Tensor, rows: Expr, length: Expr, kept: Tensor) -> None:
        """Turns a block's scores, in whole vectors, into its weights, and stores the share of the earlier blocks.

        Each step is a loop over all rows, so that one row's reductions do not hold up the next.
        """
        n, peaks, totals, shifts, shares = self._n, self.peaks, self.totals, self._shifts, self._shares
        with n.loop(rows, "row") as row:
            n.store(shifts, row, maximum(peaks[row], reduce_over(Op.MAX, [length], lambda key: scores[row, key])))
        with n.loop(rows, "row", independent=True) as row:
            earlier = totals[row] * call(Op.EXP, peaks[row] - shifts[row])
            n.store(kept, row, select(equal(peaks[row], -math.inf), 0, earlier))
        with n.loop(rows, "row") as row:
            n.store(peaks, row, shifts[row])
            shift = n.let(select(equal(shifts[row], -math.inf), 0, shifts[row]), "shift")
            n.store(totals, row, self._exponentials(scores, row, length, shift))
        with n.loop(rows, "row", independent=True) as row:  # under 1, every key so far is masked
            n.store(totals, row, maximum(kept[row] + totals[row], 1))
        with n.loop(rows, "row", independent=True) as row:
            n.store(shares, row, 1 / totals[row])
        with n.loop(rows, "row", independent=True) as row:
            n.store(kept, row, kept[row] / totals[row])
        with n.loop(rows, "row") as row, n.loop(length, "key", independent=True) as key:
            n.store(scores, (row, key), scores[row, key] * shares[row])

    def _exponentials(self, scores: Tensor, row: Expr, length: Expr, shift: Expr) -> Expr:
        """Stores them over the scores, and returns their sum."""
        n, lanes = self._n, self._lanes
        total = n.variable(splat(const(0.0), lanes), "sum")
        with n.loop(length, "key", step=lanes, unroll=Unroll.NEVER) as key:
            gap = Infix.of(Op.SUB, widened_load(scores.element((row, key)), lanes), shift)
            term = n.let(vector_call("exp_to_one", gap.dtype, gap), "term")
            n.store_vector(scores, (row, key), term)
            n.assign(total, combined(Op.ADD, total, term))
        return helper(f"emx_add_lanes_x{lanes}", FLOAT32, total)
