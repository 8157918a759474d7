"""A plan under --parallel: one region of its result for each thread. Regions give the same bits however they fall."""

from __future__ import annotations

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX
from emx_cgen.ir.expr import Expr, Helper, as_expr, const, variable
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import round_up
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import minimum
from emx_cgen.ir.tensor import Access, Address, Load, Storage, Tensor, dense_tensor
from emx_cgen.kernels.tiling import PanelLoop, TiledPlan

_LEAST_MACS = 2**18  # less work is done before other threads would have started
_MOST_THREADS = 16  # each has scratch space of its own
_ENOUGH_STEPS = 8  # of an axis, for shares that are about equal
_LIKELY_DIM = 96
_APART = 64  # elements; the scratch spaces of two threads share no cache line


def in_parallel(plan: Plan, most_stack_bytes: int) -> list[st.Statement] | None:
    """Its loops, or None if it is too small. The result must not overlap an operand in memory."""
    if typical(plan.macs) < _LEAST_MACS or (axis := _axis_to_share(plan)) is None:
        return None
    extent, step = as_expr(plan.out.shape[axis]), _step(plan, axis)
    steps = extent // step
    most = int(min(steps.hi, _MOST_THREADS))
    threads = variable("threads", INDEX, (1, most))
    thread = variable("thread", INDEX, (0, most - 1))
    shortest = max(int(steps.lo) // most * step, min(step, int(extent.lo)))
    first, length = variable("from", INDEX, (0, extent.hi - shortest)), variable("share", INDEX, (shortest, extent.hi))

    def border(number: Expr) -> Expr:
        return Helper.of("emx_share_start", (number, threads, extent, const(step)), INDEX, (0, extent.hi))

    builder = NestBuilder(most_stack_bytes)
    plan.emit(builder, Region(axis, first, length))
    body = _with_own_scratch(builder.body, plan.out, thread, most)
    share = [st.Declare(first, border(thread)), st.Declare(length, border(thread + 1) - first)]
    count = Helper.of("emx_threads", (minimum(steps, most),), INDEX, threads.span)
    return [st.Declare(threads, count), st.For(thread, const(0), threads, 1, [*share, *body], is_parallel=True)]


def _step(plan: Plan, axis: int) -> int:
    """Along a run of rows, a share is of whole tiles."""
    is_run = isinstance(plan, TiledPlan) and axis == plan.grid.joined[-1]
    return plan.cuts[axis] * (plan.height if isinstance(plan, TiledPlan) and is_run else 1)


def _axis_to_share(plan: Plan) -> int | None:
    """The outermost loop that is long enough, so that each thread has its own large weights or its own rows."""
    axes = sorted(plan.cuts)
    if isinstance(plan, TiledPlan):
        grid = plan.grid
        rows, columns = (*grid.leading, *grid.joined), (grid.column_axis,)
        axes = [*grid.batched, *((*columns, *rows) if plan.panel_loop is PanelLoop.OUTERMOST else (*rows, *columns))]

    def steps(axis: int, dim: int) -> int:
        extent = plan.out.shape[axis]
        return min(typical(extent, dim), max(int(as_expr(extent).lo), dim)) // _step(plan, axis)

    for dim in (1, _LIKELY_DIM):  # a dynamic axis is often a batch of 1
        if enough := [axis for axis in axes if steps(axis, dim) >= _ENOUGH_STEPS]:
            return enough[0]
    best = max(axes, key=lambda axis: steps(axis, _LIKELY_DIM))
    return best if steps(best, _LIKELY_DIM) >= 2 else None


def _with_own_scratch(body: list[st.Statement], out: Tensor, thread: Expr, most: int) -> list[st.Statement]:
    shared = [x for x in st.written_in(body) if x is not out and x.storage is not Storage.STACK]
    own = {x: dense_tensor(x.dtype, (most, round_up(x.size, _APART)), x.name) for x in shared}
    for old, new in own.items():
        new.role = old.role

    def moved(expr: Expr) -> Expr | None:
        if not isinstance(expr, Access) or expr.tensor not in own:
            return None
        tensor, index = own[expr.tensor], (thread, expr.position)
        return Load.of(tensor, index, expr.dtype) if isinstance(expr, Load) else Address.of(tensor, index)

    return st.map_expressions(body, lambda expr: rewrite(expr, moved, lambda e: e.reads), lambda x: own.get(x, x))
