"""Evaluating maps of constants in numpy, which is how constants fold.

Each operation rounds to its type, and sums and products run in order, so the results are those of the plain C.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from emx_cgen.ir.arrays import new_array
from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.expr import Expr, Extent, Helper, Index, Reduce, Sum, as_expr, derived_in, walk
from emx_cgen.ir.index import ravel
from emx_cgen.ir.operations import Op
from emx_cgen.ir.reproducibility import is_reproducible, with_one_nan
from emx_cgen.ir.rewrite import Replaced, replace, tensors_in
from emx_cgen.ir.scalar import identity_of
from emx_cgen.ir.scalar_table import apply_numpy, convert_numpy
from emx_cgen.ir.sums import BLOCK, sum_in_numpy
from emx_cgen.ir.tensor import Access, FoldingCost, Formula, Load, Tensor

_MOST_STEPS, _MOST_CODES = 2**27, 4  # the most steps of one map, unless it only unpacks so many codes from each element
_FREE_STEPS, _FREE_ELEMENTS = 2**25, 2**22  # what any constant may take: about a second, and 32 MiB
_PASSES, _GROWTH = 32, 16  # what it may take for each stored element; packing pads one column to at most 16
_ALWAYS_KEPT = 4096  # elements; a constant this small is computed only once
_BLOCK_STEPS = 2**18
_REDUCERS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.MUL: np.multiply,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.AND: np.logical_and,
    Op.OR: np.logical_or,
}
# Results are cached here, and not in the tensor, so that asking for one changes nothing that a pass can see.
_evaluated: weakref.WeakKeyDictionary[Formula, Array] = weakref.WeakKeyDictionary()


def folding_cost(out: Tensor, axes: Index, body: Expr) -> FoldingCost | None:
    """Returns the cost of folding out[axes] = body.

    That is None unless it rests on constants alone, and takes time and memory in proportion to their size.
    """
    if not out.is_static or not body.variables.issubset(axes):
        return None
    sources: dict[Tensor, FoldingCost] = {}
    for expr in walk(body):
        if isinstance(expr, Load) and expr.tensor.is_constant:
            sources[expr.tensor] = _cost_of(expr.tensor)
        elif isinstance(expr, Access | Helper):
            return None
    size, stored = as_expr(out.size).hi, sum(cost.stored for cost in sources.values())
    own = size * _steps_for_each_element(body)
    steps = own + max((cost.steps for cost in sources.values()), default=0)
    if own > max(_MOST_STEPS, _MOST_CODES * stored):
        return None
    if size > _FREE_ELEMENTS + _GROWTH * stored or steps > _FREE_STEPS + _PASSES * stored:
        return None
    # A broadcast does not add to what is stored, and neither does reading the same data along two paths.
    largest = max((cost.stored for cost in sources.values()), default=0)
    return FoldingCost(0 if size <= _ALWAYS_KEPT else steps, max(min(stored, size), largest))


def _cost_of(source: Tensor) -> FoldingCost:
    cost = source.definition and source.definition.cost
    return cost or FoldingCost(0, as_expr(source.size).hi)


def stored_elements(tensor: Tensor) -> float:
    """How many elements of the model's own constants a constant rests on."""
    return _cost_of(tensor).stored


def _steps_for_each_element(body: Expr) -> float:
    steps: dict[Expr, float] = {}
    for expr in walk(body):
        own = math.prod(extent.hi for extent in expr.args[1:]) if isinstance(expr, Reduce) else 1
        steps[expr] = own * max((steps[arg] for arg in expr.args), default=1)
    return steps[body]


def _known(tensor: Tensor) -> Array | None:
    return _evaluated.get(tensor.definition) if tensor.data is None and tensor.definition else tensor.data


def _formula(tensor: Tensor) -> Formula:
    assert tensor.definition is not None
    return tensor.definition


def constant_value(tensor: Tensor) -> Array | None:
    """The contents, or None if they are not known at compile time."""
    if not tensor.is_constant or _known(tensor) is not None:
        return _known(tensor)
    sources = _unevaluated(tensor)
    last_readers = {source: reader for reader, read in sources.items() for source in read}
    computed: dict[Tensor, Array] = {}  # large steps on the way are not kept: weights would be held several times over
    # The operands of a small result are kept, or taking one from each step of a chain would repeat the chain each time.
    kept = {tensor, *(sources[tensor] if as_expr(tensor.size).hi <= _ALWAYS_KEPT else ())}
    for step, read in sources.items():
        computed[step] = values = _evaluate(step, computed)
        if step in kept or values.size <= _ALWAYS_KEPT:
            _evaluated[_formula(step)] = values
        for source in read:
            if last_readers[source] is step:
                del computed[source]
    return computed[tensor]


def _unevaluated(tensor: Tensor) -> dict[Tensor, list[Tensor]]:
    """The tensors to evaluate, in order, each with those of its operands that are among them."""
    found: dict[Tensor, list[Tensor]] = {}
    pending: list[tuple[Tensor, list[Tensor] | None]] = [(tensor, None)]
    while pending:
        wanted, read = pending.pop()
        if read is not None:
            found[wanted] = read
        elif wanted not in found:
            read = [source for source in tensors_in(_formula(wanted).body) if _known(source) is None]
            pending += [(wanted, read), *((source, None) for source in read)]
    return found


def evaluate_extent(extent: Extent, dims: Mapping[Replaced, int]) -> int:
    return extent if isinstance(extent, int) else int(replace(extent, dims).value)


def evaluate_extents(exprs: Sequence[Expr], dims: Mapping[Expr, Array]) -> list[Array]:
    """Extents, or tests of them, for many sizes of the dims at once. The arrays of sizes broadcast together."""
    values = dict(dims)
    with np.errstate(all="ignore"):
        for derived in derived_in(exprs):
            operands: dict[Expr, Array] = {operand: values[operand] for operand in derived.definition.variables}
            values[derived] = _Evaluator(operands, 1, {}).value(derived.definition)
        return list(map(_Evaluator(values, 1, {}).value, exprs))


def _evaluate(out: Tensor, computed: Mapping[Tensor, Array]) -> Array:
    """Block by block, so that the temporaries stay small however long the expression is."""
    formula, shape = _formula(out), tuple(int(as_expr(extent).value) for extent in out.shape)
    if 0 in shape:
        return np.zeros(shape, out.dtype.numpy)
    body = formula.body
    if (
        isinstance(body, Load)
        and body.tensor.size == out.size
        and ravel(body.args, body.tensor.shape) is ravel(formula.axes, shape)
    ):
        source = _known(body.tensor)
        if (source := computed[body.tensor] if source is None else source).flags.c_contiguous:
            return source.reshape(shape)  # the same memory
    varying = [extent if axis in formula.body.variables else 1 for axis, extent in zip(formula.axes, shape)]
    result = new_array(varying, out.dtype.numpy)
    for block in _blocks(varying, _BLOCK_STEPS // max(int(_steps_for_each_element(formula.body)), 1)):
        positions = np.ix_(*(np.arange(part.start, part.stop) for part in block))
        grid = {axis: values for axis, values in zip(formula.axes, positions) if not axis.is_const}
        result[block or ...] = _Evaluator(grid, len(shape), computed).value(formula.body)
    return np.broadcast_to(result, shape)


def _blocks(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Cuts a shape into boxes of at most so many elements, or of one."""
    cuts = []
    for extent in reversed(shape):
        length = min(max(most, 1), extent)
        cuts.append([slice(start, min(start + length, extent)) for start in range(0, extent, length)])
        most //= length
    return itertools.product(*reversed(cuts))


def _gathered(data: Array, subscripts: Sequence[Array]) -> object:
    """The side of a guard that is not taken may be out of range, so subscripts are clipped."""
    clipped = [np.minimum(np.maximum(i, 0), extent - 1) for i, extent in zip(subscripts, data.shape)]
    if data.size <= _ALWAYS_KEPT or not data.flags.c_contiguous:
        return data[tuple(clipped)]
    # One flat subscript is several times faster than one for each axis. The small terms are added first.
    terms = (i * (stride // data.itemsize) for i, stride in zip(clipped, data.strides))
    return data.reshape(-1).take(functools.reduce(np.add, sorted(terms, key=np.size)))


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

    def _compute(self, expr: Expr) -> object:
        if expr.is_const:
            return expr.value
        if isinstance(expr, Reduce):
            return self._reduce(expr)
        args = [self.value(arg) for arg in expr.args]
        if isinstance(expr, Load):
            data = known if (known := _known(expr.tensor)) is not None else self._computed[expr.tensor]
            return _gathered(data, args)
        if isinstance(expr, Sum):
            return sum((factor * arg for factor, arg in zip(expr.coefficients, args)), expr.offset)
        if expr.op is Op.PRODUCT:
            return math.prod(args)
        if expr.op in (Op.SELECT, Op.GUARD):
            return np.where(*args)
        if expr.op is Op.CAST:
            return convert_numpy(args[0], expr.args[0].dtype, expr.dtype)
        if expr.op is Op.BITCAST:
            return with_one_nan(args[0]).view(expr.dtype.numpy)
        return apply_numpy(expr.op, expr.dtype, *args)

    def _reduce(self, expr: Reduce) -> object:
        function, axes = expr.combiner, expr.axes
        extents = [self.value(extent) for extent in expr.args[1:]]
        longest = tuple(max(int(extent.max()), 1) for extent in extents)
        grid = np.indices(longest + (1,) * self._rank, sparse=True)[: len(axes)]
        inner = _Evaluator(dict(zip(axes, grid)), self._rank + len(axes), self._computed, self)
        terms = inner.value(expr.args[0]).astype(expr.dtype.wide.numpy, copy=False)
        combine = _REDUCERS[function]
        nothing = np.array(identity_of(function, expr.dtype), terms.dtype)
        is_term = functools.reduce(np.logical_and, (position < extent for position, extent in zip(grid, extents)))
        if is_term.all():
            terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, is_term.shape))
        else:
            terms = np.where(is_term, terms, nothing)
        with np.errstate(all="ignore"):
            if expr.dtype.is_float and function in (Op.ADD, Op.MUL):
                row = terms.astype(expr.dtype.numpy, copy=False).reshape(-1, *terms.shape[len(axes) :])
                if function is Op.MUL:
                    return combine.accumulate(row, dtype=row.dtype)[-1]
                if len(row) > BLOCK and not is_term.all():  # blocks count only the terms of a clipped window
                    gaps = ~np.broadcast_to(is_term, terms.shape).reshape(row.shape)
                    row = np.take_along_axis(row, gaps.argsort(0, stable=True), 0)
                return sum_in_numpy(row)
            if expr.dtype.is_float and is_reproducible():
                # Of 0 and -0 the C keeps the first, and numpy whichever its vectors happen to hold.
                row = terms.reshape(-1, *terms.shape[len(axes) :])
                first = (row.argmax if function is Op.MAX else row.argmin)(axis=0, keepdims=True)
                return np.take_along_axis(row, first, axis=0)[0]
            return combine.reduce(terms, axis=tuple(range(len(axes))), dtype=terms.dtype)
