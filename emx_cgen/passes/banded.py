"""A product with a banded matrix, such as a mel filter bank, skips the zeros before and after each band."""

from __future__ import annotations

import numpy as np

from emx_cgen.ir.build import add_node, building, compute, constant
from emx_cgen.ir.contraction import MatMul
from emx_cgen.ir.deferring import deferred, fixed_shape, values_of
from emx_cgen.ir.dtypes import FLOAT32, INT32, Array
from emx_cgen.ir.expr import Expr, as_expr
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import clamp, guard, is_nan, reduce_over, select, within
from emx_cgen.ir.tensor import Tensor
from emx_cgen.targets import Feature, Target

_BAND_COST = 3  # what starting a band costs, in terms
_LEAST_WEIGHTS = 256


def skip_zeros(graph: Graph, target: Target, numerics: Numerics) -> None:
    """Results keep their NaN: a row that is not finite is multiplied by the zeros too."""
    is_scalar = target.bare_metal and not target.features & {Feature.HELIUM, Feature.RVV}
    # How many terms of a tiled product take the time of one here.
    handicap = 3 if is_scalar else 3 * max(target.lanes, 4)

    def banded(node: Node) -> list[Node]:
        if not isinstance(node, MatMul) or node.accumulator is not FLOAT32 or node.coding or node.out.size == 0:
            return [node]
        is_left = not node.w.is_constant
        if (matrix := _bands_of(node.x if is_left else node.w, is_left)) is None:
            return [node]
        used = matrix != 0
        firsts = used.argmax(1)
        lengths = np.where(used.any(1), used.shape[1] - used[:, ::-1].argmax(1) - firsts, 0)
        if not used.any() or (lengths.sum() + _BAND_COST * len(matrix) + used.shape[1] / 2) * handicap > matrix.size:
            return [node]
        with building(numerics, node) as nodes:
            total = _total(node, is_left, matrix, firsts, lengths)
            add_node(product := Map(node.out, node.axes, node.finish(total, node.axes)))
        product.stand_in_for(node)
        product.kernel, product.macs = "banded", node.out.size // len(matrix) * int(lengths.sum())
        return nodes

    if numerics.may_use_values:
        replace_nodes(graph.nodes, banded)


def _bands_of(operand: Tensor, is_left: bool) -> Array | None:
    """A constant matrix with a row for each band, unless its first band is long."""
    if not operand.is_constant or operand.dtype is not FLOAT32 or set(operand.shape[:-2]) - {1}:
        return None
    *batch, rows, columns = fixed_shape(operand.shape)
    if rows * columns < _LEAST_WEIGHTS:
        return None
    start = [0] * len(batch)
    first = deferred([columns if is_left else rows], lambda k: operand[(*start, *((0, k) if is_left else (k, 0)))])
    if values_of(first).astype(bool).mean() > 0.5:
        return None
    values = values_of(operand).reshape(rows, columns)
    return values if is_left else values.T


def _total(node: MatMul, is_left: bool, matrix: Array, firsts: Array, lengths: Array) -> Expr:
    depth, axis = matrix.shape[1], node.out.rank - 1 - is_left
    values = np.concatenate([row[first : first + n] for row, first, n in zip(matrix, firsts, lengths)])
    weights = constant(values, FLOAT32, (node.x if is_left else node.w).name)
    bands = constant(np.stack([firsts, lengths, np.cumsum(lengths) - lengths], 1), INT32, "bands")
    bands.role = bands.name
    first, length, start = (to_index(bands[node.axes[axis], part]) for part in range(3))
    length = clamp(length, 0, int(lengths.max()))

    def signal(row: tuple[Expr, ...], k: Expr) -> Expr:
        return node.w[(*row[:-1], k, row[-1])[-node.w.rank :]] if is_left else node.x[(*row, k)]

    def nothing(*row: Expr) -> Expr:
        return reduce_over(Op.ADD, [depth], lambda k: signal(row, k) * 0.0, FLOAT32)

    row = (*node.axes[:axis], *node.axes[axis + 1 :])
    spoiled = compute((*node.out.shape[:axis], *node.out.shape[axis + 1 :]), nothing)
    inside = reduce_over(Op.ADD, [length], lambda k: signal(row, first + k) * weights[start + k])
    outside = reduce_over(Op.ADD, [depth], lambda k: select(within(k - first, length), 0.0, signal(row, k) * 0.0))
    return inside + guard(is_nan(spoiled[row]), outside, as_expr(0.0))
