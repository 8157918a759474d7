"""Float products with coded weights. Each weight is decoded to just the value that the model gives it.

A few rows decode in registers. Many rows on a host share a panel that is decoded into the workspace once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from emx_cgen.ir import FLOAT32, FLOAT64, Expr, Extent, Index, NestBuilder, Op, as_expr, cast, const, product, ravel
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.dtypes import INT32, vector_of
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.sums import BLOCK, is_long
from emx_cgen.ir.vectors import Infix, splat, vector_call
from emx_cgen.kernels.accumulators import store_tile
from emx_cgen.kernels.coded_weights import (
    FEW_ROWS,
    CodedTiles,
    CodingPart,
    coding_of,
    least_padded,
    load_floats,
    pack_codes,
    suits_tiles,
)
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import as_product, run_of
from emx_cgen.kernels.portable import has_columns, scalar_arithmetic
from emx_cgen.kernels.products import Arithmetic, multiply_tile
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, largest_scalar_tile
from emx_cgen.kernels.tiling import Rows
from emx_cgen.kernels.vector import FLOATS
from emx_cgen.kernels.widening import code_in
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_MOST_ROWS_IN_REGISTERS = 4

Use = Callable[[Index, Expr, Index, Expr], None]  # takes a tap, k, a block with any lane, and the weight there


@dataclass(eq=False)
class _Decoding(CodedTiles):
    arithmetic: Arithmetic
    shares_panel: bool

    def describe(self) -> str:
        return f"{super().describe()}, decoded {'by panels' if self.shares_panel else 'in registers'}"

    def for_level(self, level: Target) -> Plan:
        if not self.arithmetic.is_vector or self.tile.lanes == level.lanes or self.weights.tile.lanes < level.lanes:
            return self
        tiles = [tile for tile in _vector_tiles(level) if tile.lanes == level.lanes]
        tallest = least_padded(tiles, *fixed_shape((self.problem.columns,)))
        tiling = self.weights.tiling(tallest, self.problem.rows[-1], level.caches)
        few = self.for_few_rows and self.for_few_rows.with_fields(tiling=tiling.with_rows(1))
        return self.with_fields(
            tiling=tiling if self.shares_panel else tiling.with_rows(self.tile.rows), for_few_rows=few
        )

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        arithmetic, tile = self.arithmetic, self.tile

        def compute_panel(panel: Expr) -> None:
            summing = self._summing(n)
            sums = summing.sums

            def add_products(tap: Index, k: Expr, place: Index, weight: Expr) -> None:
                weight = n.let(weight if arithmetic.is_vector else arithmetic.right(weight, 1), "w")
                with n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r:
                    x = arithmetic.left(self._input(rows, r, tap, k), tile.lanes)
                    n.store(sums, (r, *place), arithmetic.step(sums[(r, *place)], x, weight))

            self._each_weight(n, (*rows.outer, panel), add_products, summing)
            store_tile(n, self, tile, summing.finish(), rows, panel)

        return compute_panel

    def begin_panel(
        self, n: NestBuilder, outer: Index, panel: Expr
    ) -> Callable[[NestBuilder, Rows], Callable[[Expr], None]]:
        if not self.shares_panel:
            return self.begin_rows
        problem, arithmetic, tile = self.problem, self.arithmetic, self.tile
        decoded = n.tensor(FLOAT32, (*problem.taps, problem.run, tile.blocks, tile.lanes), "decoded")

        def keep(tap: Index, k: Expr, place: Index, weight: Expr) -> None:
            if arithmetic.is_vector:
                n.store_vector(decoded, (*tap, k, *place, 0), weight)
            else:
                n.store(decoded, (*tap, k, *place), weight)

        def compute_tile(rows: Rows) -> None:
            summing = self._summing(n)
            with summing.steps() as (*tap, k):
                multiply_tile(
                    n,
                    arithmetic,
                    tile,
                    summing.sums,
                    lambda r: self._input(rows, r, tuple(tap), k),
                    lambda b, lane: decoded.element((*tap, k, b, lane)),
                )
            store_tile(n, self, tile, summing.finish(), rows, panel)

        self._each_weight(n, (*outer, panel), keep)
        return lambda _, rows: lambda _: compute_tile(rows)

    def _summing(self, n: NestBuilder) -> TileSums:
        extents = (*self.problem.taps, self.problem.run)
        return TileSums(n, self.tile, self.product.accumulator, self.arithmetic.is_vector, extents)

    def _input(self, rows: Rows, r: Expr, tap: Index, k: Expr) -> Expr:
        return self.operands[0].flat(self.problem.start(rows.outer, rows[r], tap) + k)

    def _each_weight(self, n: NestBuilder, panel: Index, use: Use, summing: TileSums | None = None) -> None:
        """Decodes a panel, in the order of the sum. `summing` holds the sums that `use` adds to, if it does."""
        weights, tile, (depth,) = self.weights, self.tile, fixed_shape((self.problem.run,))
        members, lanes = weights.members, () if self.arithmetic.is_vector else (tile.lanes,)
        # A scale is loaded once for its block, unless blocks end inside a byte.
        span = weights.block if weights.block % members == 0 else depth
        is_held = span == weights.block

        def one_step(tap: Index, step: Expr, count: int, held: list[Callable[[Index], Expr]]) -> None:
            for member in range(count):
                k = step * members + member
                with (
                    n.loops(lanes, "lane", unroll=tile.lane_loops) as lane,
                    n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b,
                ):
                    zero, scale = [read((b, *lane)) for read in held] or [
                        self._read(p, panel, k // weights.block, b, lane) for p in (weights.zeros, weights.scales)
                    ]
                    own, block, first = self._packed(panel, b)
                    word = weights.codes.element((*own, *tap, step, block, 0, first + sum(lane), 0))
                    use(tap, k, (b, *lane), self._decoded(word, member, zero, scale))

        def one_span(tap: Index, number: Extent, length: int) -> None:
            held = [self._held(n, p, panel, as_expr(number)) for p in (weights.zeros, weights.scales) if is_held]
            first = as_expr(number * (span // members))
            if length >= members:
                loop = n.loop(length // members, "k", unroll=Unroll.NEVER)
                done = ravel(tap, self.problem.taps) * (depth // members) + first
                with summing.in_blocks(loop, done, BLOCK // members) if summing else loop as step:
                    if self.arithmetic.is_vector:
                        for b in range(0, tile.blocks, weights.tile.columns // tile.lanes):  # each packed panel
                            self.prefetch(n, (*self._packed(panel, const(b))[0], *tap, first + step), 1)
                    one_step(tap, first + step, members, held)
            one_step(tap, first + length // members, length % members, held)

        with n.loops(self.problem.taps, "tap") as tap:
            with n.loop(depth // span, "block", unroll=Unroll.NEVER) as block:
                one_span(tap, block, span)
            if depth % span:
                one_span(tap, depth // span, depth % span)

    def _packed(self, panel: Index, b: Expr) -> tuple[Index, Expr, Expr]:
        """Returns the packed panel, block and lane at which a block of the tile starts."""
        own, block, first = self.weights.tile.find(self.tile, panel[-1], b, self.problem.columns)
        return (*panel[:-1], own), block, first

    def _read(self, parameter: CodingPart, panel: Index, span: Expr, b: Expr, lane: Index) -> Expr:
        own, block, first = self._packed(panel, b)
        if self.arithmetic.is_vector:
            return parameter.floats((*own, span, block), self.tile.lanes, first)
        return cast(parameter.at((*own, span, block), sum(lane)), FLOAT32)

    def _held(self, n: NestBuilder, parameter: CodingPart, panel: Index, span: Expr) -> Callable[[Index], Expr]:
        """Loads one block's scales or zero points. What it returns reads them."""
        if parameter.tensor is None:
            return lambda _: parameter.at((), 0)
        tile, is_vector = self.tile, self.arithmetic.is_vector
        dtype, lanes = (vector_of(FLOAT32, tile.lanes), ()) if is_vector else (FLOAT32, (tile.lanes,))
        held = n.array(dtype, (tile.blocks, *lanes), parameter.tensor.role.removesuffix("s"))
        with n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b, n.loops(lanes, "lane", unroll=tile.lane_loops) as lane:
            value = self._read(parameter, panel, span, b, lane)
            n.store(held, (b, *lane), value if value.dtype is dtype else splat(value, tile.lanes))
        return held.__getitem__

    def _decoded(self, word: Expr, member: int, zero: Expr, scale: Expr) -> Expr:
        coding, lanes, bits = coding_of(self.product), self.tile.lanes, self.weights.bits
        if not self.arithmetic.is_vector:
            code = code_in(word, member, bits)
            zero = const(int(zero.value), INT32) if zero.is_const and float(zero.value) in range(-256, 256) else zero
            return cast(coding.decoded(code, zero, scale), FLOAT32)
        value, floats = load_floats(word, member, bits, lanes), vector_of(FLOAT32, lanes)
        if word.dtype.is_float:
            return value
        value = value if zero == 0 else Infix.of(Op.SUB, value, zero)
        value = value if scale == 1 else Infix.of(Op.MUL, value, scale)
        return vector_call(f"round_to_{coding.dtype}", floats, value) if coding.dtype.bits == 16 else value


def _plan(is_vector: bool, node: Contraction, target: Target) -> None:
    arithmetic, tiles = FLOATS if is_vector else scalar_arithmetic(node), _suitable_tiles(node, target, is_vector)
    problem = as_product(node, arithmetic.source_type, 1)
    tallest = least_padded(tiles, *fixed_shape((problem.columns,)))
    packing = tallest.for_all_levels(problem.columns, target)
    weights = pack_codes(node, problem, packing if is_vector and suits_tiles(node, packing.lanes) else tallest)
    operands, rows = (problem.source, *weights.tensors), as_expr(product(problem.rows))
    tiling = weights.tiling(tallest, problem.rows[-1], target.caches)
    shares_panel = not target.bare_metal and rows.hi > min(tallest.rows, _MOST_ROWS_IN_REGISTERS)
    main = _Decoding(node.out, operands, node, problem.grid, tiling, problem, weights, arithmetic, shares_panel)
    if shares_panel and not rows.is_const and rows.lo <= FEW_ROWS:
        main.for_few_rows = replace(main, tiling=tiling.with_rows(1), shares_panel=False)
    add_node(main)


def _portable_tiles(target: Target) -> list[Tile]:
    largest = largest_scalar_tile(target)
    return [replace(largest, lanes=lanes) for lanes in (16, 8, 4, 2) if lanes <= largest.lanes]


def _vector_tiles(target: Target) -> list[Tile]:
    """Three sums or more hide the latency of a single row. Beside the sums, registers hold weights and one input."""
    return [
        Tile(min((target.registers - blocks - 1) // blocks, 8), blocks, lanes)
        for lanes in (16, 8, 4)
        for blocks in (4, 3, 2, 1)
        if lanes <= target.lanes and (blocks < 4 or target.registers > 16)
    ]


def _suits_blocks(node: Contraction) -> bool:
    """Whether the blocks of a long sum end between bytes of codes. A run that ends inside a byte shifts them."""
    members = max(8 // coding_of(node).bits, 1)
    return len(node.depth) == 1 or run_of(node) % members == 0 or not is_long(node.accumulator, node.depth)


def _suitable_tiles(node: Contraction, target: Target, is_vector: bool) -> list[Tile]:
    return [tile for tile in (_vector_tiles if is_vector else _portable_tiles)(target) if suits_tiles(node, tile.lanes)]


def _accepts(is_vector: bool, node: Contraction, target: Target) -> bool:
    return has_columns(node, target) and _suits_blocks(node) and bool(_suitable_tiles(node, target, is_vector))


_PORTABLE, _VECTOR = ((partial(_accepts, is_vector), partial(_plan, is_vector)) for is_vector in (False, True))
_decoding = partial(Kernel, decodes=True, is_reproducible=True)
register(_decoding("portable decoding tile", (FLOAT32, FLOAT64), *_PORTABLE))
register(_decoding("vector decoding tile", (FLOAT32,), *_VECTOR, frozenset({Feature.VECTOR}), Tier.VECTOR))
