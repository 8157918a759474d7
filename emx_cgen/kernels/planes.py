"""Convolutions of the caller's channels-first array, with vectors along the pixels of a row.

Other kernels first copy that array to channels last. With few results, or with results that go straight back to the
caller, those copies would take longer than the sums.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from emx_cgen.ir import FLOAT32, Expr, NestBuilder, Tensor, all_of, as_expr, compute, guard, within
from emx_cgen.ir.build import add_node, laid_out
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.ir.scalar import maximum
from emx_cgen.ir.tensor import Storage
from emx_cgen.ir.vectors import widened_load
from emx_cgen.kernels.accumulators import store_tile
from emx_cgen.kernels.long_sums import TileSums
from emx_cgen.kernels.operands import window_position
from emx_cgen.kernels.products import add_outer_product, packed_weights
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import PanelLoop, Tile, Tiling, choose_vector_tile
from emx_cgen.kernels.tiling import Grid, Rows, TiledPlan
from emx_cgen.targets import Feature, Target

_FEW, _SHALLOW = 8, 256  # results and terms; past these, the sums hide the copies
_LEAST_WIDTH = 32  # pixels, which fill the widest vectors twice
_MOST_STEPS = 4  # elementwise ones, between the caller's array and the convolution


def _is_callers(x: Tensor, steps: int = _MOST_STEPS) -> bool:
    """Whether it is an input, or follows from inputs element by element."""
    if x.storage is Storage.INPUT or not (steps and x.definition):
        return x.storage is Storage.INPUT
    loads = [load for load in loads_in(x.definition.body) if not load.tensor.is_constant]
    return bool(loads) and all(load.args == x.definition.axes and _is_callers(load.tensor, steps - 1) for load in loads)


def _accepts(node: Contraction, _: Target) -> bool:
    if not isinstance(node, Convolution) or not node.w.is_static or node.groups != 1 or node.strides[-1] != 1:
        return False
    if {node.x.dtype, node.w.dtype} != {FLOAT32} or as_expr(node.out.shape[-1]).lo < _LEAST_WIDTH or node.out.order:
        return False
    features, *depth = fixed_shape(node.w.shape)
    few = 2 * _FEW if math.prod(depth[1:]) == 1 else _FEW  # without a window, this kernel copies nothing
    return (features <= few or (node.is_only_an_output and math.prod(depth) <= _SHALLOW)) and _is_callers(node.x)


def _padded(node: Convolution) -> Tensor:
    x, last = node.x, window_position(node, [n - 1 for n in node.out.shape[2:]], [n - 1 for n in node.w.shape[2:]])
    extents = [maximum(end + 1, extent + pad) for end, extent, pad in zip(last, x.shape[2:], node.pads)]

    def element(*i: Expr) -> Expr:
        place = [position - pad for position, pad in zip(i[2:], node.pads)]
        return guard(all_of(map(within, place, x.shape[2:])), x[(*i[:2], *place)], 0)

    source = compute((*x.shape[:2], *extents), element)
    source.name = f"{x.name or 'input'}_padded"
    return laid_out(source)


def _tile(node: Contraction, target: Target) -> Tile:
    """A row is one feature, and the columns are pixels."""
    features, *depth = fixed_shape(node.w.shape)
    return choose_vector_tile(features, node.out.shape[-1], math.prod(depth), replace(target, levels=()))


def _plan(node: Contraction, target: Target) -> None:
    assert isinstance(node, Convolution)
    w, rank = node.w, node.out.rank
    node.out.order = tuple(range(rank))
    weights = packed_weights(compute((*w.shape[2:], w.shape[1], w.shape[0]), lambda *i: w[(i[-1], i[-2], *i[:-2])]), w)
    grid = Grid(node.out.shape, joined=(1,), leading=(0, *range(2, rank - 1)))
    add_node(_Planes(node.out, (_padded(node), weights), node, grid, Tiling(_tile(node, target), PanelLoop.AROUND_RUN)))


@dataclass(eq=False)
class _Planes(TiledPlan):
    def for_level(self, level: Target) -> Plan:
        return self.with_fields(tiling=replace(self.tiling, tile=_tile(self.product, level)))

    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        return partial(self._tile, n, rows)

    def _tile(self, n: NestBuilder, rows: Rows, panel: Expr) -> None:
        (source, weights), node, tile, (image, *pixel) = self.operands, self.product, self.tile, rows.leading
        assert isinstance(node, Convolution)
        channels, *kernel = node.w.shape[1:]
        summing = TileSums(n, tile, FLOAT32, True, (*kernel, channels))
        with summing.steps() as (*tap, channel):

            def pixels(block: Expr) -> Expr:
                first = tile.column(panel * tile.blocks + block, self.grid.columns)
                return widened_load(
                    source.element((image, channel, *window_position(node, (*pixel, first), tap))), tile.lanes
                )

            add_outer_product(n, summing.sums, lambda r: weights[(*tap, channel, rows[r][-1])], pixels)
        store_tile(n, self, tile, summing.finish(), rows, panel)


register(Kernel("vector planes", (FLOAT32,), _accepts, _plan, frozenset({Feature.VECTOR}), Tier.VECTOR, boost=1))
