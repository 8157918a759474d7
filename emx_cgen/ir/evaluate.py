"""Evaluating maps of constants in numpy, which is how constants fold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.expr import Expr, Extent, as_expr, walk
from emx_cgen.ir.graph import Map
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import identity_of
from emx_cgen.ir.scalar_table import apply_numpy, convert_numpy
from emx_cgen.ir.tensor import Tensor

_MOST_STEPS = 2**27
_REDUCERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
}


def can_evaluate(node: Map) -> bool:
    """Whether the map rests on constants alone, and is small enough to compute here."""
    if not node.out.is_static or not node.body.variables.issubset(node.axes):
        return False
    steps: dict[Expr, float] = {}
    for expr in walk(node.body):
        if expr.op in ("helper", "address") or (expr.op == "load" and not expr.attr.is_constant):
            return False
        own = math.prod(extent.hi for extent in expr.args[1:]) if expr.op == "reduce" else 1
        steps[expr] = own * max((steps[arg] for arg in expr.args), default=1)
    return steps[node.body] * as_expr(node.out.size).hi <= _MOST_STEPS


def constant_value(tensor: Tensor) -> Array | None:
    """The contents, or None if they are not known at compile time."""
    if not tensor.is_constant:
        return None
    computed: dict[Tensor, Array] = {}  # steps on the way are not kept: weights would be held several times over
    pending = [tensor]
    while tensor.data is None and tensor not in computed:
        definition = pending[-1].definition
        assert definition is not None
        missing = [source for source in definition.reads() if source.data is None and source not in computed]
        if missing:
            pending.append(missing[0])
        else:
            computed[pending.pop()] = _evaluate_map(definition, computed)
    if tensor.data is None:
        tensor.data = computed[tensor]
    return tensor.data


def evaluate_extent(extent: Extent, dims: Mapping[Expr, int]) -> int:
    return int(replace(as_expr(extent), dims).value)


def _evaluate_map(node: Map, computed: Mapping[Tensor, Array]) -> Array:
    shape = tuple(int(as_expr(extent).value) for extent in node.out.shape)
    if 0 in shape:
        return np.zeros(shape, node.out.dtype.numpy)
    grid = {axis: values for axis, values in zip(node.axes, np.indices(shape, sparse=True)) if not axis.is_const}
    return np.broadcast_to(_Evaluator(grid, len(shape), computed).value(node.body), shape)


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
        nothing = np.array(identity_of(function, expr.dtype), terms.dtype)
        for position, extent in zip(grid, extents):
            terms = np.where(position < extent, terms, nothing)
        with np.errstate(all="ignore"):
            return _REDUCERS[function].reduce(terms, axis=tuple(range(len(axes))), dtype=terms.dtype)
