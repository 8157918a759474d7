"""A plan under --parallel. Regions of its result give the same bits however they fall.

Each thread owns a stretch, so that it finds the last layer's results in its own cache. A stretch is a few pieces, and a
thread that is done takes those that the others have not begun, since cores are rarely equally fast.
"""

from __future__ import annotations

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX, INT32
from emx_cgen.ir.expr import Expr, Helper, as_expr, const, variable
from emx_cgen.ir.extents import Guess, typical
from emx_cgen.ir.index import round_up
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.rewrite import rewrite
from emx_cgen.ir.scalar import clamp, minimum, select
from emx_cgen.ir.tensor import Access, Address, Load, Storage, Tensor, dense_tensor
from emx_cgen.kernels.tiles import PanelLoop
from emx_cgen.kernels.tiling import TiledPlan

_LEAST_MACS = 2**18  # less work is done before other threads would have started
_MOST_THREADS = 16  # each has scratch space of its own
_ENOUGH_STEPS = 8  # an axis with so many steps gives shares that are about equal
_MOST_PIECES, _STEPS_IN_A_PIECE = 6, 2
_APART = 64  # elements; the scratch spaces of two threads share no cache line


def in_parallel(plan: Plan, most_stack_bytes: int) -> list[st.Statement] | None:
    """Returns the plan's loops shared among threads, or None if it is too small.

    The result must not overlap an operand in memory.
    """
    if typical(plan.macs) < _LEAST_MACS or (axis := _axis_to_share(plan)) is None:
        return None
    extent, step = as_expr(plan.out.shape[axis]), _step(plan, axis)
    steps = extent // step
    most = int(min(steps.hi, _MOST_THREADS))
    threads = variable("threads", INDEX, (1, most))
    thread = variable("thread", INDEX, (0, most - 1))
    shortest = max(int(steps.lo) // (most * _MOST_PIECES) * step, min(step, int(extent.lo)))
    first, length = variable("from", INDEX, (0, extent.hi - shortest)), variable("share", INDEX, (shortest, extent.hi))

    pieces = variable("pieces", INDEX, (1, _MOST_PIECES))

    def border(number: Expr) -> Expr:
        return Helper.of("emx_share_start", (number, threads * pieces, extent, const(step)), INDEX, (0, extent.hi))

    builder = NestBuilder(most_stack_bytes)
    plan.emit(builder, Region(axis, first, length))
    body = _with_own_scratch(builder.body, plan.out, thread, most)
    n = NestBuilder()
    n.body.append(st.Declare(threads, Helper.of("emx_threads", (minimum(steps, most),), INDEX, threads.span)))
    fitting = clamp(steps // (threads * _STEPS_IN_A_PIECE), 1, 1 if _repeats_rows(plan, axis) else _MOST_PIECES)
    n.body.append(st.Declare(pieces, select(threads > 1, fitting, 1)))
    begun = n.fill(n.array(INT32, (most,), "begun"), 0)
    own = NestBuilder()
    with own.loop(threads, "turn") as turn, own.repeat_while(True):
        owner = own.let(select(thread + turn < threads, thread + turn, thread + turn - threads), "owner")
        piece = to_index(own.call("emx_next_piece", begun.address(owner), writes=[begun], returns=INT32))
        with own.when(piece >= pieces):
            own.leave()
        number = own.let(owner * pieces + piece, "piece")
        own.body += [st.Declare(first, border(number)), st.Declare(length, border(number + 1) - first), *body]
    return [*n.body, st.For(thread, const(0), threads, 1, own.body, is_parallel=True)]


def _repeats_rows(plan: Plan, axis: int) -> bool:
    """Whether each region along the axis prepares all rows anew, as Winograd transforms them."""
    return (
        isinstance(plan, TiledPlan) and axis == plan.grid.column_axis and plan.tiling.panel_loop is PanelLoop.INNERMOST
    )


def _step(plan: Plan, axis: int) -> int:
    """Returns the step in which an axis is shared. Along a run of rows, that is whole tiles."""
    is_run = isinstance(plan, TiledPlan) and axis == plan.grid.joined[-1]
    return plan.cuts[axis] * (plan.least_rows if isinstance(plan, TiledPlan) and is_run else 1)


def _axis_to_share(plan: Plan) -> int | None:
    """The outermost loop that is long enough, so that each thread has its own large weights or its own rows."""
    axes = sorted(plan.cuts)
    if isinstance(plan, TiledPlan):
        grid = plan.grid
        rows, columns = (*grid.leading, *grid.joined), (grid.column_axis,)
        axes = [
            *grid.batched,
            *((*columns, *rows) if plan.tiling.panel_loop is PanelLoop.OUTERMOST else (*rows, *columns)),
        ]

    def steps(axis: int, dim: int) -> int:
        extent = plan.out.shape[axis]
        return min(typical(extent, dim), max(int(as_expr(extent).lo), dim)) // _step(plan, axis)

    for dim in (Guess.BATCH, Guess.RUN):  # a dynamic axis is often a batch of 1
        if enough := [axis for axis in axes if steps(axis, dim) >= _ENOUGH_STEPS]:
            return enough[0]
    best = max(axes, key=lambda axis: steps(axis, Guess.RUN))
    return best if steps(best, Guess.RUN) >= 2 else None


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
