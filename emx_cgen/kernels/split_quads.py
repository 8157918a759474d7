"""Products of bytes for a target with levels. Its operands are laid out for VNNI, which only one level has.

The others split a tile's rows into their even and their odd bytes, and take each step as two products of int16 pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from emx_cgen.ir import INT8, INT16, INT32, UINT8, Expr, Extent, Index, NestBuilder, as_expr, const
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.expr import loop_index
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.vectors import address_of, dot_pairs, splat, vector_call
from emx_cgen.kernels.products import Arithmetic, RegisterTiles, Source
from emx_cgen.kernels.tiles import LEAST_LANES
from emx_cgen.kernels.tiling import Rows
from emx_cgen.targets import Feature, Target


@dataclass(eq=False)
class SplitQuads(RegisterTiles):
    has_vnni: bool = False

    def for_level(self, level: Target) -> Plan:
        return super().for_level(level).with_fields(has_vnni=Feature.VNNI in level.features)

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        if self.has_vnni:
            return super().begin_rows(n, rows)
        problem, height = self.problem, self.tile.rows

        def start(r: Extent, tap: Index) -> Expr:
            return problem.start(rows.outer, rows[r], tap)

        # Where the rows' runs overlap by whole words, as a convolution's do, they are split as one.
        row, corner = loop_index("r", height), (const(0),) * len(problem.taps)
        stride = start(1, corner) - start(0, corner)
        is_even = stride.is_const and start(row, corner) - start(0, corner) == row * stride
        is_joined = is_even and stride % 4 == 0 and stride.lo <= as_expr(problem.run).lo
        words = (problem.run + (stride * (height - 1) if is_joined else 0)) // 4
        pairs = n.tensor(INT32, (2, 1 if is_joined else height, *problem.taps, words), "pairs")
        lanes = self.tile.lanes if words % self.tile.lanes == 0 else LEAST_LANES
        with n.loop(pairs.shape[1], "r") as r, n.loops(problem.taps, "tap") as tap:
            halves = [pairs.address((half, r, *tap, 0)) for half in (0, 1)]
            source = address_of(self.operands[0].flat(start(r, tap)))
            sizes = {"words": words, "flip": const(self.arithmetic.bias, UINT8)}
            n.call(f"emx_split_quads_x{lanes}", *halves, source, labelled=sizes, writes=[pairs])

        def term(half: int) -> tuple[Arithmetic, Source]:
            def right(w: Expr, lanes: int) -> Expr:
                return vector_call("load_alternate", vector_of(INT32, lanes), address_of(w), const(half, INT32))

            def source(r: Expr, tap: Index, k: Expr) -> Expr:
                return pairs[(half, 0, *tap, r * (stride // 4) + k) if is_joined else (half, r, *tap, k)]

            return Arithmetic(INT16, INT8, splat, right, dot_pairs, group=2), source

        return partial(self.compute_tile, n, rows, [term(0), term(1)])
