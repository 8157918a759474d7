"""Products of 4- and 2-bit blocks in integers, where the model allows its input to be rounded to int8.

Each block of an input row gets a scale of its own. A block's sum is exact, and the two scales then apply in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from emx_cgen.ir import FLOAT32, INT8, INT32, Expr, NestBuilder, Op, Tensor, as_expr, cast, const, product
from emx_cgen.ir.build import add_node
from emx_cgen.ir.contraction import Contraction, MatMul
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.expr import make
from emx_cgen.ir.nest import nest
from emx_cgen.ir.scalar import helper
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.vectors import Infix, address_of, vector_at, vector_call
from emx_cgen.kernels.accumulators import each_cell, store_tile, zeroed_tile
from emx_cgen.kernels.coded_weights import FEW_ROWS, CodedTiles, PackedCodes, coding_of, least_padded, pack_codes
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import Product, as_product
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile
from emx_cgen.kernels.tiling import Rows
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

_QUAD = 4  # products that a lane takes at once
_CHUNK = 32  # products that a lane's two int16 can hold: 16 * 15 * 127 each
_MOST_BLOCK = 2**13  # up to here, a block's sum is exact as a float32


@dataclass(frozen=True)
class _Instructions:
    """The helpers `emx_dot_codes_NAME` and `emx_sum_pairs_NAME`, and how they want a lane's four bytes."""

    name: str
    parts: int
    tiles: tuple[Tile, ...]
    sums_in_pairs: bool = True  # otherwise a lane holds one int32, and needs no second helper


_AVX2 = _Instructions("avx2", 1, (Tile(4, 2, 8), Tile(6, 1, 8)))
_NEON = _Instructions("neon", 2, (Tile(4, 4, 4), Tile(4, 2, 4), Tile(6, 1, 4)))
_DOTPROD = _Instructions("dotprod", 1, (Tile(4, 3, 4), Tile(4, 2, 4), Tile(6, 1, 4)), sums_in_pairs=False)


@dataclass(eq=False)
class _BlockDots(CodedTiles):
    """The first two operands are the input's codes, and for each block its scale and its sum of codes."""

    instructions: _Instructions

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        return partial(self._tile, n, rows)

    def _tile(self, n: NestBuilder, rows: Rows, panel: Expr) -> None:
        (_, factors, *_), weights, tile = self.operands, self.weights, self.tile
        floats, chunks = vector_of(FLOAT32, tile.lanes), -(-weights.block // _CHUNK)
        summing = TileSums(n, tile, FLOAT32, True, factors.shape[1:2])
        sums = summing.sums
        with summing.steps() as (block,):
            dots = zeroed_tile(n, tile, INT32, True)
            with n.loop(chunks, "chunk", unroll=Unroll.NEVER) as chunk:
                pairs = zeroed_tile(n, tile, INT32, True) if self.instructions.sums_in_pairs else dots
                self._add_chunk(n, pairs, rows, panel, block * chunks + chunk)
                if pairs is not dots:
                    with each_cell(n, tile, dots) as cell:
                        widened = helper(f"emx_sum_pairs_{self.instructions.name}", dots.dtype, pairs[cell])
                        n.store(dots, cell, Infix.of(Op.ADD, dots[cell], widened))
            with n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b:
                index = (*rows.outer, panel, block, b)
                scale = n.let(weights.scales.floats(index, tile.lanes), "scale")
                zero = n.let(weights.zeros.floats(index, tile.lanes), "zero")
                with n.loop(tile.rows, "r", unroll=Unroll.FULLY) as r:
                    step, offset = (factors[rows[r][0], block, which] for which in (0, 1))
                    if weights.zeros.tensor:
                        offset = Infix.of(Op.MUL, zero, offset) if zero.dtype is floats else zero * offset
                    centred = Infix.of(Op.SUB, make(Op.CAST, (dots[r, b],), floats), offset)
                    term = Infix.of(Op.MUL, Infix.of(Op.MUL, centred, scale), step)
                    n.store(sums, (r, b), Infix.of(Op.ADD, sums[r, b], term))
        store_tile(n, self, tile, summing.finish(), rows, panel)

    def _add_chunk(self, n: NestBuilder, pairs: Tensor, rows: Rows, panel: Expr, chunk: Expr) -> None:
        inputs, weights, tile = self.operands[0], self.weights, self.tile
        steps = min(weights.block, _CHUNK) // (_QUAD * weights.members)
        mask = const((2**weights.bits - 1) * 0x01010101, INT32)
        self.prefetch(n, (*rows.outer, panel, chunk * steps), steps)
        with (
            n.loop(steps, "step", unroll=Unroll.FULLY) as step,
            n.loop(weights.members, "member", unroll=Unroll.FULLY) as member,
        ):
            codes = n.array(pairs.dtype, (tile.blocks,), "codes")
            with n.loop(tile.blocks, "b", unroll=Unroll.FULLY) as b:
                words = vector_at(
                    weights.codes.element((*rows.outer, panel, chunk * steps + step, b, 0, 0, 0)), pairs.dtype
                )
                n.store(codes, b, vector_call("field", pairs.dtype, words, cast(member * weights.bits, INT32), mask))
            k = ((chunk * steps + step) * weights.members + member) * _QUAD
            with each_cell(n, tile, pairs) as (r, b):
                x = address_of(inputs.element((rows[r][0], k)))
                dot = helper(f"emx_dot_codes_{self.instructions.name}", pairs.dtype, pairs[r, b], codes[b], x)
                n.store(pairs, (r, b), dot)


def _quantized_input(problem: Product, weights: PackedCodes) -> tuple[Tensor, Tensor]:
    """If all weights share a zero point, the sums of codes are multiplied by it."""
    (rows,), block = problem.rows, weights.block
    zero = const(1.0) if weights.zeros.value is None else weights.zeros.value
    with nest() as n:
        codes = n.tensor(INT8, (rows, problem.run), "inputs")
        factors = n.tensor(FLOAT32, (rows, problem.run // block, 2), "factors")
        with n.loop(rows, "row") as row, n.loop(factors.shape[1], "block") as number:
            source = address_of(problem.source.flat(row * problem.run + number * block))
            addresses = codes.address((row, number * block)), factors.address((row, number, 0)), source
            name = f"emx_quantize_block_x{weights.tile.lanes}"
            n.call(name, *addresses, labelled={"length": block, "zero": zero}, writes=[codes, factors])
    return codes, factors


def _accepts(instructions: _Instructions, node: Contraction, _: Target) -> bool:
    coding = coding_of(node)
    if not (coding.allows_int8_input and isinstance(node, MatMul) and node.w.rank == 2 and coding.bits < 8):
        return False
    block, columns = coding.block[0], fixed_shape(node.w.shape)[1]
    is_whole = block == _CHUNK // 2 or (block % _CHUNK == 0 and block <= _MOST_BLOCK)
    return is_whole and coding.block[1] == 1 and columns >= instructions.tiles[0].lanes


def _plan(instructions: _Instructions, node: Contraction, target: Target) -> None:
    problem = as_product(node, FLOAT32, coding_of(node).block[0])
    tallest = least_padded(instructions.tiles, *fixed_shape((problem.columns,)))
    weights = pack_codes(node, problem, tallest, instructions.parts, _QUAD // instructions.parts)
    operands, rows = (*_quantized_input(problem, weights), *weights.tensors), as_expr(product(problem.rows))
    tiling = weights.tiling(tallest, problem.rows[-1], target.caches)
    main = _BlockDots(node.out, operands, node, problem.grid, tiling, problem, weights, instructions)
    if main.height > 1 and not rows.is_const and rows.lo <= FEW_ROWS:
        main.for_few_rows = replace(main, tiling=tiling.with_rows(1))
    add_node(main)


for _feature, _instructions in ((Feature.AVX2, _AVX2), (Feature.NEON, _NEON), (Feature.DOTPROD, _DOTPROD)):
    _halves = partial(_accepts, _instructions), partial(_plan, _instructions)
    _name, _boost = f"{_feature.name} block tile", int(_feature is Feature.DOTPROD)
    register(Kernel(_name, (FLOAT32,), *_halves, frozenset({_feature}), Tier.TUNED, _boost, decodes=True))
