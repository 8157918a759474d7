"""Kernels in ISO C. Their fixed-size loops are what C compilers keep in registers, and vectorise where they can."""

from __future__ import annotations

from functools import partial

from emx_cgen.ir import FLOAT32, FLOAT64, INT32, as_expr, cast
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.extents import likely
from emx_cgen.kernels.depthwise import is_depthwise, plan_depthwise
from emx_cgen.kernels.operands import Product
from emx_cgen.kernels.products import Arithmetic, tiled_product
from emx_cgen.kernels.registry import Kernel, register
from emx_cgen.kernels.tiles import Tile, even_rows, largest_scalar_tile
from emx_cgen.targets import Target

_ACCUMULATORS = (FLOAT32, FLOAT64, INT32)


def scalar_arithmetic(node: Contraction) -> Arithmetic:
    wide = node.accumulator
    return Arithmetic(
        source_type=node.x.dtype.wide,
        weight_type=node.w.dtype.wide,
        left=lambda x, _: cast(x, wide),
        right=lambda w, _: cast(w, wide),
        step=lambda total, x, w: total + x * w,
        is_vector=False,
    )


def _choose_tile(target: Target, problem: Product) -> Tile:
    largest, width = largest_scalar_tile(target), likely(problem.columns)
    rows = even_rows(problem.rows[-1], largest.rows)
    lanes = min(largest.lanes, 1 << (width.bit_length() - 1))
    blocks = min(largest.rows // rows, 4, width // lanes)  # few rows leave registers for more columns
    return Tile(rows, blocks, lanes, largest.lane_loops)


def _product(node: Contraction, target: Target) -> None:
    tiled_product(node, scalar_arithmetic(node), partial(_choose_tile, target), target)


def _depthwise(node: Contraction, target: Target) -> None:
    plan_depthwise(node, scalar_arithmetic(node), largest_scalar_tile(target), target)


def _is_depthwise(node: Contraction, _: Target) -> bool:
    return is_depthwise(node)


def has_columns(node: Contraction, _: Target) -> bool:
    """Whether a tile pays: the product has at least two columns in each group, and 256 multiplications."""
    groups = getattr(node, "groups", 1)
    return as_expr(node.out.shape[node.channel_axis]).hi >= 2 * groups and as_expr(node.multiplications).hi >= 256


register(Kernel("portable tile", _ACCUMULATORS, has_columns, _product, is_reproducible=True))
register(Kernel("portable depthwise", _ACCUMULATORS, _is_depthwise, _depthwise, is_reproducible=True))
