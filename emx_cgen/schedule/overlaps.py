"""A layer that runs whole may write its result over the rows of its input that it has passed."""

from __future__ import annotations

from emx_cgen.ir.chains import Beat
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Node, Overlap
from emx_cgen.ir.index import row_major_strides
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.kernels.tiling import TiledPlan
from emx_cgen.schedule.sweeps import Reach, sweep_of_plan
from emx_cgen.schedule.timing import Cursor, lead_for


def overlap_of(node: Node) -> Overlap | None:
    """Valid where the kernel finishes its rows in order. The memory plan sees to it that the input dies here."""
    if not isinstance(node, TiledPlan) or not (sweep := sweep_of_plan(node)):
        return None
    source, ahead = node.operands[0].root, node.rows_ahead(sweep.axis)
    if ahead is None or source is node.out.root or any(x.root is source for x in tensors_in(*node.expressions())):
        return None
    cursors = [
        Cursor(0, reach, 1, reach.slope, reach.first, reach.last + reach.writes * _overshoot(node, reach, ahead))
        for reach in sweep.reaches
    ]
    writers, readers = [c for c in cursors if c.reach.writes], [c for c in cursors if c.reach.root is source]
    lead = lead_for(writers, readers, {0: Beat(0, 1, sweep.extent)}) if readers else None
    return Overlap(node.out.root, source, lead) if lead else None


def _overshoot(node: TiledPlan, store: Reach, rows: int) -> int:
    """How many elements a tile may store past the row that it starts in.

    That is whole rows, unless pixels follow each other in memory as the tiles take them.
    """
    out, grid = node.out, node.grid
    order = (*grid.leading, *grid.joined, grid.column_axis)
    dense = row_major_strides(grid.extents(order))
    if any(out.shape[axis] != 1 and out.strides[axis] != stride for axis, stride in zip(order, dense)):
        return rows * store.slope
    return min(rows * store.slope, (node.height - 1) * typical(grid.columns))
