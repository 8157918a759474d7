"""Which nodes can run a few rows at a time, and which memory each row of theirs touches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.expr import Expr, Reduce, Sum, Var, loop_index, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.frames import Frames
from emx_cgen.ir.graph import Map, Node
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.ir.tensor import Access, Load, Storage, Tensor
from emx_cgen.kernels.tiling import TiledPlan
from emx_cgen.loops.bands import rounds_alike_in_bands


@dataclass(frozen=True)
class Reach:
    """Row r touches only the elements of `root` from `slope * r + first` to `slope * r + last`.

    A slope of 0 says that any row may touch any element.
    """

    root: Tensor
    writes: bool
    slope: int = 0
    first: int = 0
    last: int = 0

    @property
    def element_bytes(self) -> int:
        return self.root.dtype.numpy.itemsize


@dataclass(frozen=True, eq=False)
class Sweep:
    """A node's work as `extent` rows."""

    node: Map | TiledPlan | Frames
    axis: int  # the result's axis along which the rows lie
    extent: int
    reaches: tuple[Reach, ...]  # without the inputs and weights, which nothing writes
    reduction: Reduce | None = None  # if given, the rows are those of its outermost loop, and `axis` says nothing


def sweep_of(node: Node, lanes: int, numerics: Numerics) -> Sweep | None:
    """`lanes` are those of the vectors that maps will get."""
    if isinstance(node, TiledPlan):
        return sweep_of_plan(node)
    if isinstance(node, Frames):
        return _of_frames(node)
    if not isinstance(node, Map) or not _has_rows(node):
        return None
    choices = [*(_of_map(node, axis) for axis in range(node.out.rank)), _of_reduction(node, lanes)]
    best = min(filter(None, choices), key=_bytes_for_a_row, default=None)
    if best and lanes and best.reduction is None and not rounds_alike_in_bands(node, best.axis, lanes, numerics):
        return None
    return best


def _has_rows(node: Map | TiledPlan | Frames) -> bool:
    return node.out.is_static and node.out.size != 0 and all(tensor.dtype is not STRING for tensor in node.tensors())


def _bytes_for_a_row(sweep: Sweep) -> int:
    return sum(
        reach.element_bytes * (reach.last - reach.first + 1 if reach.slope else typical(reach.root.size))
        for reach in sweep.reaches
        if not reach.root.is_pinned
    )


def sweep_of_plan(plan: TiledPlan) -> Sweep | None:
    if not _has_rows(plan):
        return None
    grid, out, axes = plan.grid, plan.out, plan.product.axes
    axis = next((axis for axis in (*grid.batched, *grid.leading, *grid.joined) if out.shape[axis] != 1), None)
    footprint = plan.footprint()
    if axis is None or footprint is None or typical(out.shape[axis]) % plan.cuts[axis]:
        return None
    reaches = _reaches(axes[axis], [footprint, *loads_in(*plan.expressions())], out.element(axes), plan.operands[1:])
    return Sweep(plan, axis, typical(out.shape[axis]), reaches)


def _of_frames(node: Frames) -> Sweep | None:
    frame, count = node.loop.index, node.loop.stop
    if not _has_rows(node) or not count.is_const:
        return None
    size, own = typical(node.out.size) // count.value, node.writes()
    loads = [load for load in loads_in(*node.expressions()) if load.tensor not in own]
    return Sweep(node, 0, count.value, _reaches(frame, loads, node.out.element(frame * size + loop_index("i", size))))


def _of_map(node: Map, axis: int) -> Sweep | None:
    row, out = node.axes[axis], node.out
    if not isinstance(row, Var):
        return None
    if any(isinstance(expr, Reduce) and row not in expr.variables for expr in walk(node.body)):
        return None  # each band would compute it again
    return Sweep(node, axis, typical(out.shape[axis]), _reaches(row, loads_in(node.body), out.element(node.axes)))


def _of_reduction(node: Map, lanes: int) -> Sweep | None:
    """Global pooling can take in rows as they come. The terms keep their order, unless vectors would have split it."""
    reductions = [expr for expr in walk(node.body) if isinstance(expr, Reduce)]
    if len(reductions) != 1 or node.body.contains(Op.GUARD):
        return None
    (reduction,) = reductions
    if reduction.dtype.wide is not reduction.dtype or reduction.dtype.bits < 32 or not reduction.term.reads:
        return None
    if lanes and any(expr.dtype.is_float for expr in walk(node.body)):
        return None
    if not all(extent.is_const for extent in reduction.extents) or not reduction.variables.issuperset(node.loops):
        return None
    summed = loads_in(reduction.term)
    if any(load.variables.isdisjoint(reduction.axes) for load in summed):
        return None
    others = [load.tensor for load in loads_in(node.body) if load not in summed]
    reaches = _reaches(reduction.axes[0], summed, node.out.element(node.axes), others)
    return Sweep(node, 0, reduction.extents[0].value, reaches, reduction)


def _reaches(row: Expr, loads: list[Access], store: Load, whole: Iterable[Tensor] = ()) -> tuple[Reach, ...]:
    reaches = [*(_reach(load, row, False) for load in loads), *(Reach(tensor.root, False) for tensor in whole)]
    changing = (reach for reach in reaches if reach.root.storage not in (Storage.INPUT, Storage.WEIGHT))
    return (*dict.fromkeys(changing), _reach(store, row, True))


def _reach(access: Access, row: Expr, writes: bool) -> Reach:
    tensor, anywhere = access.tensor, Reach(access.tensor.root, writes)
    start = tensor.locate([0] * tensor.rank)
    is_fixed = tensor.is_static and tensor.root.is_static and all(isinstance(s, int) for s in tensor.strides)
    if not (isinstance(access, Load) and access.dtype.lanes == 1 and is_fixed and start.is_const):
        return anywhere
    terms = list(zip(access.args, map(typical, tensor.shape), map(typical, tensor.strides)))
    slope, first, last = 0, start.value, start.value
    if not all(_strip(subscript, row) for subscript in access.args):  # a reshape may still be even as a whole
        terms, first, last = [(access.position, typical(tensor.root.size), 1)], 0, 0
    for subscript, extent, stride in terms:
        if not (strip := _strip(subscript, row)):
            return anywhere
        pace, lo, hi = strip
        if pace == 0:  # a guard keeps it in range
            lo, hi = max(lo, 0), min(hi, extent - 1)
        elif hi - lo > 2 * extent:
            return anywhere
        ends = int(lo) * stride, int(hi) * stride
        slope, first, last = slope + pace * stride, first + min(ends), last + max(ends)
    return Reach(tensor.root, writes, slope, first, last) if slope > 0 else anywhere


class _Strip(NamedTuple):
    """An index lies between `slope * row + lo` and `slope * row + hi`."""

    slope: int
    lo: float
    hi: float


def _strip(index: Expr, row: Expr) -> _Strip | None:
    if row not in index.variables:
        return _Strip(0, *index.span)
    if index is row:
        return _Strip(1, 0, 0)
    if isinstance(index, Sum):
        slope, lo, hi = 0, float(index.offset), float(index.offset)
        for term, factor in zip(index.args, index.coefficients):
            part = _strip(term, row) or _Strip(0, *term.span)
            ends = factor * part.lo, factor * part.hi
            slope, lo, hi = slope + factor * part.slope, lo + min(ends), hi + max(ends)
        return _Strip(slope, lo, hi)
    if index.op in (Op.MAX, Op.MIN):  # as where a pooling window is clipped at the border
        moving, limit = sorted(index.args, key=lambda arg: arg.is_const)
        if limit.is_const and (free := _strip(moving, row)) and free.slope > 0:
            if index.op is Op.MAX:
                return free._replace(hi=max(free.hi, limit.value))
            return free._replace(lo=min(free.lo, limit.value - free.slope * row.hi))
    return None
