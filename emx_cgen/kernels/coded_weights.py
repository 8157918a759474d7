"""Coded weights in the order in which tiles read them, and what the kernels that decode them share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from emx_cgen.ir import (
    FLOAT32,
    INT32,
    UINT8,
    Expr,
    Extent,
    Index,
    NestBuilder,
    Op,
    Tensor,
    as_expr,
    cast,
    const,
    minimum,
    product,
)
from emx_cgen.ir.contraction import Coding, Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape, stored_now, values_of
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.expr import make
from emx_cgen.ir.extents import typical
from emx_cgen.ir.plans import Region, StoredMatrix
from emx_cgen.ir.vectors import vector_call, widened_load
from emx_cgen.kernels.operands import Product
from emx_cgen.kernels.tiles import PanelLoop, Tile, Tiling, even_rows
from emx_cgen.kernels.tiling import TiledPlan
from emx_cgen.kernels.widening import code_in, joined_codes
from emx_cgen.targets import Caches

FEW_ROWS = 2  # up to here, a row at a time is faster than a tile that repeats rows
_PREFETCH_AHEAD = 2048  # bytes
_MOST_PADDING = 1.05
_LEAST_SHARING = 16  # weights for each scale, where a scale that columns share is repeated for each of them


def coding_of(node: Contraction) -> Coding:
    assert node.coding is not None
    return node.coding


def depth_block(node: Contraction) -> int | None:
    """How many neighbours along the sum share a scale, or None if all do."""
    block = coding_of(node).block[-2]
    return None if isinstance(node, Convolution) or block >= as_expr(node.depth[0]).value else block


def _shares_scales(node: Contraction, lanes: int) -> bool:
    """Whether each block of so many columns has one scale."""
    axis = node.weight_channel_axis
    size, columns = coding_of(node).block[axis], fixed_shape(node.w.shape)[axis]
    return size >= columns or (not isinstance(node, Convolution) and size % lanes == columns % lanes == 0)


def suits_tiles(node: Contraction, lanes: int) -> bool:
    """Whether scales vary only as `PackedCodes` can hold them without growing."""
    block, shape = coding_of(node).block, fixed_shape(node.w.shape)
    if isinstance(node, Convolution):
        return all(size >= extent for size, extent in zip(block[1:], shape[1:]))
    return block[-1] == 1 or block[-2] >= _LEAST_SHARING or _shares_scales(node, lanes)


def least_padded(tiles: Sequence[Tile], columns: int) -> Tile:
    """The first whose panels add little to the weights, or else the one that adds least."""
    return min(tiles, key=lambda tile: max(math.ceil(columns / tile.columns) * tile.columns / columns, _MOST_PADDING))


def load_floats(element: Expr, member: Extent, bits: int, lanes: int) -> Expr:
    """The vector that starts at a load of any stored type, as float32. Under 8 `bits`, it is one member of each."""
    floats = vector_of(FLOAT32, lanes)
    vector = widened_load(element, lanes)
    if bits < 8:
        mask = const(-1 if member == 8 // bits - 1 else 2**bits - 1, INT32)
        vector = vector_call("field", vector.dtype, vector, cast(as_expr(member * bits), INT32), mask)
    return vector if vector.dtype is floats else make(Op.CAST, (vector,), floats)


@dataclass(frozen=True)
class CodingPart:
    """The scales or the zero points: [outer, panel, block of the sum, block of columns, lane].

    There is one lane if a block's columns share them, and no tensor if all weights do.
    """

    tensor: Tensor | None
    value: Expr | None = None
    bits: int = 8  # under 8, a byte holds the zero points of several blocks of the sum

    def _word(self, index: Index, lane: Extent) -> tuple[Expr, Expr]:
        """The load, and the member of it."""
        assert self.tensor is not None
        (*panel, k, b), members = index, 8 // self.bits
        return self.tensor.element((*panel, k // members, b, lane)), k % members

    def at(self, index: Index, lane: Extent) -> Expr:
        return code_in(*self._word(index, lane), self.bits) if self.value is None else self.value

    def floats(self, index: Index, lanes: int, first: Extent = 0) -> Expr:
        """A vector, or a scalar if all lanes agree."""
        if self.tensor is None or self.tensor.shape[-1] == 1:
            return cast(self.at(index, 0), FLOAT32)
        return load_floats(*self._word(index, first), self.bits, lanes)


@dataclass(frozen=True)
class PackedCodes:
    """`codes` is [outer, panel, taps, step, block of columns, part, lane, run].

    Each element holds `members` codes. In one step, a member covers `parts` * `run` neighbours along the sum.
    """

    codes: Tensor
    scales: CodingPart
    zeros: CodingPart
    bits: int
    block: int  # neighbours along the sum that share a scale
    tile: Tile

    @property
    def members(self) -> int:
        return max(8 // self.bits, 1)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.codes, self.scales.tensor, self.zeros.tensor) if tensor]

    def tiling(self, tile: Tile, rows: Extent, caches: Caches) -> Tiling:
        """Codes that far outgrow the first-level cache are prefetched."""
        is_streamed = typical(self.codes.size) * self.codes.dtype.numpy.itemsize >= 2 * caches.first_level_bytes
        tiling = Tiling(tile, PanelLoop.OUTERMOST, prefetch_bytes=caches.line_bytes if is_streamed else 0)
        return tiling.with_rows(even_rows(rows, tile.rows))

    def matrices(self, depth: int, columns: int) -> list[StoredMatrix]:
        """Returns a matrix product's codes as models pack them, its scales and its zero points."""
        parts, _, run = fixed_shape(self.codes.shape[-3:])

        def code(column: Expr, k: Expr) -> Expr:
            panel, block, lane = self.tile.locate(column, columns)
            step, member = k // (parts * run * self.members), k // (parts * run) % self.members
            return code_in(self.codes[0, panel, step, block, k // run % parts, lane, k % run], member, self.bits)

        def words(flip: int) -> StoredMatrix:
            def word(column: Expr, i: Expr) -> Expr:
                joined = joined_codes(lambda member: code(column, i * self.members + member), self.bits)
                return joined ^ cast(flip, UINT8) if flip else joined

            return StoredMatrix(columns, depth // self.members, word)

        def per_block(tensor: Tensor, wide: bool) -> StoredMatrix:
            def element(column: Expr, i: Expr) -> Expr:
                panel, block, lane = self.tile.locate(column, columns)
                return cast(tensor[0, panel, i, block, lane], FLOAT32 if wide else tensor.dtype)

            return StoredMatrix(columns, fixed_shape(tensor.shape)[2], element)

        sign_bits = {4: [0x88], 2: [0xAA]}.get(self.bits, [])  # signed codes were shifted to start at 0
        parameters = [per_block(tensor, wide) for tensor in self.tensors[1:] for wide in (False, True)]
        return [*map(words, [0, *sign_bits]), *parameters]


def pack_codes(node: Contraction, problem: Product, tile: Tile, parts: int = 1, run: int = 1) -> PackedCodes:
    coding, (depth, columns) = coding_of(node), fixed_shape((problem.run, problem.columns))
    outer, taps = fixed_shape(problem.outer), fixed_shape(problem.taps)
    members, panels, block = max(8 // coding.bits, 1), -(-columns // tile.columns), depth_block(node) or depth

    def column_at(panel: Expr, b: Expr, lane: Expr) -> Expr:
        return minimum(tile.column(panel * tile.blocks + b, columns) + lane, columns - 1)

    def word(*i: Expr) -> Expr:
        panel, *tap, step, b, part, lane, j = i[len(outer) :]

        def code(member: int) -> Expr:
            k = ((step * members + member) * parts + part) * run + j
            return problem.weight(i[: len(outer)], tuple(tap), k, column_at(panel, b, lane))

        return joined_codes(code, coding.bits)

    def parameter(values: Tensor) -> CodingPart:
        if values.size == 1:
            return CodingPart(None, values[[0] * values.rank])

        is_small = values.dtype is UINT8 and coding.bits < 8 and values_of(values).max() < 2**coding.bits
        bits, blocks = coding.bits if is_small else 8, -(-depth // block)

        def element(*i: Expr) -> Expr:
            *batch, group, panel, step, b, lane = i
            column = group * columns + column_at(panel, b, lane)

            def value(member: int) -> Expr:
                k = minimum(step * (8 // bits) + member, blocks - 1) * block
                rest = [const(0)] * (values.rank - 1)
                index = (column, *rest) if isinstance(node, Convolution) else (*batch, k, column)
                return values[[position // size for position, size in zip(index, coding.block)]]

            return joined_codes(value, bits)

        lanes = 1 if _shares_scales(node, tile.lanes) else tile.lanes
        packed = stored_now((*outer, panels, -(-blocks * bits // 8), tile.blocks, lanes), element, None, values.name)
        packed.role = "scales" if values is coding.scales else "zeros"
        return CodingPart(packed, None, bits)

    steps = -(-depth // (members * parts * run))
    shape = (*outer, panels, *taps, steps, tile.blocks, parts, tile.lanes, run)
    codes = stored_now(
        shape, word, node.w.dtype.wide if coding.bits <= 8 else None, f"{node.w.name or 'weights'}_packed"
    )
    return PackedCodes(codes, parameter(coding.scales), parameter(coding.zeros), coding.bits, block, tile)


@dataclass(eq=False)
class CodedTiles(TiledPlan):
    problem: Product
    weights: PackedCodes
    for_few_rows: CodedTiles | None = field(default=None, kw_only=True)  # on the same weights, if rows are dynamic

    def prefetch(self, n: NestBuilder, step: Index, count: int) -> None:
        """While `count` steps of codes are read, asks for as many further on."""
        codes, line_bytes = self.weights.codes, self.tiling.prefetch_bytes
        size = count * math.prod(fixed_shape(codes.shape[-4:])) * codes.dtype.numpy.itemsize
        for line in range(0, size, line_bytes) if line_bytes else ():
            n.call("emx_prefetch", codes.address((*step, 0, 0, 0, 0)), _PREFETCH_AHEAD + line)

    def stored_matrices(self) -> list[StoredMatrix]:
        w = self.product.w
        return self.weights.matrices(*fixed_shape(w.shape)) if w.rank == 2 else []

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        if not self.for_few_rows:
            super().emit(n, region)
            return
        with n.when(as_expr(product(self.grid.rows)) <= FEW_ROWS):
            self.for_few_rows.emit(n, region)
        with n.otherwise():
            super().emit(n, region)
