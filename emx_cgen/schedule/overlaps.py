"""A layer that runs whole may write its result over the rows of its input that it has passed."""

from __future__ import annotations

import math

from emx_cgen.ir.chains import Beat
from emx_cgen.ir.contraction import Convolution
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Node, Overlap
from emx_cgen.ir.index import row_major_strides
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.tensor import Tensor
from emx_cgen.kernels.tiling import TiledPlan
from emx_cgen.schedule.sweeps import Reach, Sweep, sweep_of_plan
from emx_cgen.schedule.timing import Cursor, lead_for


def overlap_of(node: Node) -> Overlap | None:
    """Valid where the kernel finishes its rows in order. The memory plan sees to it that the input dies here."""
    if not isinstance(node, TiledPlan) or not (sweep := sweep_of_plan(node)):
        return None
    source, ahead = node.operands[0].root, node.rows_ahead(sweep.axis)
    if ahead is None or source is node.out.root or any(x.root is source for x in tensors_in(*node.expressions())):
        return None
    is_dense = _has_dense_pixels(node, node.out)
    # A tile may store past the row that it starts in: whole rows, unless pixels follow each other in memory.
    pixels = (node.height - 1) * typical(node.grid.columns) if is_dense else math.inf
    split = _pixels_in_a_row(node, sweep) if is_dense else 1

    def cursor(reach: Reach) -> Cursor:
        step = reach.slope // split
        past = reach.writes * int(pixels if split > 1 else min(ahead * step, pixels))
        return Cursor(0, reach, 1, step, reach.first, reach.last - reach.slope + step + past)

    writers = [cursor(reach) for reach in sweep.reaches if reach.writes]
    readers = [cursor(reach) for reach in sweep.reaches if reach.root is source]
    lead = lead_for(writers, readers, {0: Beat(0, 1, sweep.extent * split)}) if readers else None
    return Overlap(node.out.root, source, lead) if lead else None


def _has_dense_pixels(node: TiledPlan, x: Tensor) -> bool:
    """Whether a tensor lies in memory as the tiles take its pixels, with no gaps."""
    order = (*node.grid.leading, *node.grid.joined, node.grid.column_axis)
    dense = row_major_strides([x.shape[axis] for axis in order])
    return all(x.shape[axis] == 1 or x.strides[axis] == stride for axis, stride in zip(order, dense))


def _pixels_in_a_row(node: TiledPlan, sweep: Sweep) -> int:
    """Where each pixel reads only itself, a result may follow its input pixel by pixel. Elsewhere it is 1."""
    product, x = node.product, node.operands[0]
    if not isinstance(product, Convolution) or product.x.shape != x.shape:
        return 1
    is_pointwise = {*product.w.shape[2:], *product.strides, product.groups} == {1} and set(product.pads) == {0}
    is_plain = is_pointwise and x.shape[2:] == node.out.shape[2:]
    if not (is_plain and x.order == product.channels_last and _has_dense_pixels(node, x)):
        return 1
    return typical(node.out.size) // typical(node.grid.columns) // sweep.extent
