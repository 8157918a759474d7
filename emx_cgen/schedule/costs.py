"""Estimates of what a plan costs. Those of instructions only rank plans; `emx-cgen bench` measures them."""

from __future__ import annotations

from collections.abc import Iterable

from emx_cgen.ir.chains import Chain
from emx_cgen.ir.extents import typical
from emx_cgen.ir.frames import Frames
from emx_cgen.ir.graph import Map, Node
from emx_cgen.ir.plans import Plan
from emx_cgen.kernels.tiling import TiledPlan
from emx_cgen.schedule.sweeps import Sweep
from emx_cgen.targets import Target

# Fitted to the MLPerf Tiny models on a Cortex-M4.
_INTEGER_MAC, _FLOAT_MAC = 1.15, 2.0
_INTEGER_RESULT, _FLOAT_RESULT = 30, 8  # an element's epilogue, and its share of the loops around it
_FOURIER_RESULT = 34
_CALL = 60  # the cost of calling a layer or a slide, with the tests around it
_MOVED_BYTE = 0.7
_MOST_WASTE = 0.2  # the share by which a band's partly filled tiles may add to a layer's work
_CHAIN_WORDS = 4  # for each node and window. GCC 12 takes up to 3, for what it moves out of the chain's loop.


def chain_stack_bytes(nodes: Iterable[Node], target: Target) -> int:
    """Returns by how much the chains enlarge the frame of NAME_run, estimated from above."""
    parts = max((len(node.body) + len(node.windows) for node in nodes if isinstance(node, Chain)), default=0)
    return parts * _CHAIN_WORDS * (4 if target.bare_metal else 8)


def work_of(node: Node) -> float:
    if isinstance(node, Frames):
        return typical(node.out.size) * _FOURIER_RESULT
    if not isinstance(node, Map | Plan):
        return 0
    is_integer = isinstance(node, TiledPlan) and node.product.accumulator.is_integer
    mac, result = (_INTEGER_MAC, _INTEGER_RESULT) if is_integer else (_FLOAT_MAC, _FLOAT_RESULT)
    return typical(node.macs) * mac + typical(node.out.size) * result


def _waste(sweep: Sweep, rows: int) -> float:
    if not isinstance(plan := sweep.node, TiledPlan):
        return 0
    bands, rest = divmod(sweep.extent, rows)
    tiles = bands * plan.tiles_in(sweep.axis, rows) + plan.tiles_in(sweep.axis, rest)
    return tiles / plan.tiles_in(sweep.axis, sweep.extent) - 1


def band_rows(sweep: Sweep, least: int) -> int:
    """The lowest band of at least that many rows which fills its tiles well enough."""
    step = sweep.node.cuts[sweep.axis] if isinstance(sweep.node, TiledPlan) else 1
    heights = (rows for rows in range(step, sweep.extent, step) if rows >= least)
    return next((rows for rows in heights if _waste(sweep, rows) <= _MOST_WASTE), sweep.extent)


def banding_cost(sweep: Sweep, rows: int) -> float:
    return work_of(sweep.node) * _waste(sweep, rows) + _CALL * -(-sweep.extent // rows)


def sliding_cost(count: int, moved_bytes: int) -> float:
    return count * (_CALL + _MOVED_BYTE * moved_bytes) if moved_bytes else 0
