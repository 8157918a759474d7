"""Evaluating maps of constants in numpy, which is how constants fold.

Each operation rounds to its type, and sums and products run in order, so the results are those of the plain C.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.expr import Expr, Extent, as_expr, walk
from emx_cgen.ir.graph import FoldingCost, Map
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import identity_of
from emx_cgen.ir.scalar_table import apply_numpy, convert_numpy
from emx_cgen.ir.tensor import Tensor

_MOST_STEPS = 2**27  # of one map
_FREE_STEPS, _FREE_ELEMENTS = 2**25, 2**22  # what any constant may take: about a second, and 32 MiB
_PASSES, _GROWTH = 32, 16  # and how much more for each stored element; packing pads one column to at most 16
_ALWAYS_KEPT = 4096  # elements; a constant this small is computed only once
_BLOCK_STEPS = 2**18
_REDUCERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
}


def folding_cost(node: Map) -> FoldingCost | None:
    """None unless the map rests on constants alone, and its time and memory are in proportion to their size."""
    if not node.out.is_static or not node.body.variables.issubset(node.axes):
        return None
    sources: dict[Tensor, FoldingCost] = {}
    for expr in walk(node.body):
        if expr.op in ("helper", "address") or (expr.op == "load" and not expr.attr.is_constant):
            return None
        if expr.op == "load":
            sources[expr.attr] = _cost_of(expr.attr)
    size, stored = as_expr(node.out.size).hi, sum(cost.stored for cost in sources.values())
    own = size * _steps_for_each_element(node.body)
    steps = own + max((cost.steps for cost in sources.values()), default=0)
    if own > _MOST_STEPS or size > _FREE_ELEMENTS + _GROWTH * stored or steps > _FREE_STEPS + _PASSES * stored:
        return None
    # A broadcast does not add to what is stored, and neither does reading the same data along two paths.
    largest = max((cost.stored for cost in sources.values()), default=0)
    return FoldingCost(0 if size <= _ALWAYS_KEPT else steps, max(min(stored, size), largest))


def _cost_of(source: Tensor) -> FoldingCost:
    cost = source.definition and source.definition.cost
    return cost or FoldingCost(0, as_expr(source.size).hi)


def _steps_for_each_element(body: Expr) -> float:
    steps: dict[Expr, float] = {}
    for expr in walk(body):
        own = math.prod(extent.hi for extent in expr.args[1:]) if expr.op == "reduce" else 1
        steps[expr] = own * max((steps[arg] for arg in expr.args), default=1)
    return steps[body]


def constant_value(tensor: Tensor) -> Array | None:
    """The contents, or None if they are not known at compile time."""
    if not tensor.is_constant or tensor.data is not None:
        return tensor.data if tensor.is_constant else None
    sources = _missing_maps(tensor)
    last_readers = {source: node for node, read in sources.items() for source in read}
    computed: dict[Tensor, Array] = {}  # large steps on the way are not kept: weights would be held several times over
    # The operands of a small result are kept, or taking one from each step of a chain would repeat the chain each time.
    kept = {tensor, *(next(reversed(sources.values())) if as_expr(tensor.size).hi <= _ALWAYS_KEPT else ())}
    for node, read in sources.items():
        computed[node.out] = values = _evaluate_map(node, computed)
        if node.out in kept or values.size <= _ALWAYS_KEPT:
            node.out.data = values
        for source in read:
            if last_readers[source] is node:
                del computed[source]
    return tensor.data


def _missing_maps(tensor: Tensor) -> dict[Map, list[Tensor]]:
    """The maps to evaluate, in order, each with those of its operands that are among them."""
    found: dict[Map, list[Tensor]] = {}
    pending: list[tuple[Tensor, list[Tensor] | None]] = [(tensor, None)]
    while pending:
        wanted, read = pending.pop()
        assert wanted.definition is not None
        if read is not None:
            found[wanted.definition] = read
        elif wanted.definition not in found:
            read = [source for source in wanted.definition.reads() if source.data is None]
            pending += [(wanted, read), *((source, None) for source in read)]
    return found


def evaluate_extent(extent: Extent, dims: Mapping[Expr, int]) -> int:
    return int(replace(as_expr(extent), dims).value)


def _evaluate_map(node: Map, computed: Mapping[Tensor, Array]) -> Array:
    """Block by block, so that the temporaries stay small however long the expression is."""
    shape = tuple(int(as_expr(extent).value) for extent in node.out.shape)
    if 0 in shape:
        return np.zeros(shape, node.out.dtype.numpy)
    varying = [extent if axis in node.body.variables else 1 for axis, extent in zip(node.axes, shape)]
    result = np.empty(varying, node.out.dtype.numpy)
    for block in _blocks(varying, _BLOCK_STEPS // max(int(_steps_for_each_element(node.body)), 1)):
        positions = np.ix_(*(np.arange(part.start, part.stop) for part in block))
        grid = {axis: values for axis, values in zip(node.axes, positions) if not axis.is_const}
        result[block or ...] = _Evaluator(grid, len(shape), computed).value(node.body)
    return np.broadcast_to(result, shape)


def _blocks(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Cuts a shape into boxes of at most so many elements, or of one."""
    cuts = []
    for extent in reversed(shape):
        length = min(max(most, 1), extent)
        cuts.append([slice(start, min(start + length, extent)) for start in range(0, extent, length)])
        most //= length
    return itertools.product(*reversed(cuts))


class _Evaluator:
    """Each index variable has its own numpy axis. A reduction puts new axes in front."""

    def __init__(
        self, grid: dict[Expr, Array], rank: int, computed: Mapping[Tensor, Array], outer: _Evaluator | None = None
    ) -> None:
        self._axes = frozenset(grid)
        self._values = dict(grid)
        self._rank, self._computed, self._outer = rank, computed, outer

    def value(self, expr: Expr) -> Array:
        if self._outer and self._axes.isdisjoint(expr.variables):
            return self._outer.value(expr)
        if expr not in self._values:
            self._values[expr] = np.asarray(self._compute(expr), expr.dtype.numpy)
        return self._values[expr]

    def _compute(self, expr: Expr) -> Any:
        if expr.is_const:
            return expr.value
        if expr.op == "reduce":
            return self._reduce(expr)
        args = [self.value(arg) for arg in expr.args]
        if expr.op == "load":
            data = expr.attr.data if expr.attr.data is not None else self._computed[expr.attr]
            # The side of a guard that is not taken may be out of range.
            return data[tuple(np.clip(i, 0, extent - 1) for i, extent in zip(args, data.shape))]
        if expr.op == "sum":
            return sum((factor * arg for factor, arg in zip(expr.attr[1], args)), expr.attr[0])
        if expr.op == "product":
            return math.prod(args)
        if expr.op in ("select", "guard"):
            return np.where(*args)
        if expr.op == "cast":
            return convert_numpy(args[0], expr.args[0].dtype, expr.dtype)
        if expr.op == "bitcast":
            return args[0].view(expr.dtype.numpy)
        return apply_numpy(expr.op, expr.dtype, *args)

    def _reduce(self, expr: Expr) -> Any:
        function, axes = expr.attr
        extents = [self.value(extent) for extent in expr.args[1:]]
        longest = tuple(max(int(extent.max()), 1) for extent in extents)
        grid = np.indices(longest + (1,) * self._rank, sparse=True)[: len(axes)]
        inner = _Evaluator(dict(zip(axes, grid)), self._rank + len(axes), self._computed, self)
        terms = inner.value(expr.args[0]).astype(expr.dtype.wide.numpy, copy=False)
        combine = _REDUCERS[function]
        nothing = np.array(identity_of(function, expr.dtype), terms.dtype)
        for position, extent in zip(grid, extents):
            terms = np.where(position < extent, terms, nothing)
        with np.errstate(all="ignore"):
            if expr.dtype.is_float and function in ("add", "mul"):
                # numpy's reduce adds in pairs, where accumulate goes in order. The C starts at 0, so -0 gives 0.
                row = terms.astype(expr.dtype.numpy, copy=False).reshape(-1, *terms.shape[len(axes) :])
                return combine(nothing, combine.accumulate(row, dtype=row.dtype)[-1])
            return combine.reduce(terms, axis=tuple(range(len(axes))), dtype=terms.dtype)
