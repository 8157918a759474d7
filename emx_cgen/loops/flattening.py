"""Breaking expressions into statements: reductions become loops, and what is shared is computed once."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace as with_fields
from itertools import takewhile

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INDEX, DType, Kind
from emx_cgen.ir.expr import Expr, Reduce, Scalar, Var, const, make, variable, walk
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import is_costly, loads_in
from emx_cgen.ir.scalar import call, cast, identity_of
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.sums import added, divided_axis, end_block, in_blocks, is_long, steps_before
from emx_cgen.ir.vectors import combined, splat

_LARGEST_LINE = 22  # a longer expression is split, for the reader's sake
_MOST_UNROLLED = 16  # the longest loop that GCC unrolls unasked
_ACCUMULATORS = {Op.ADD: "sum", Op.MUL: "product", Op.MAX: "greatest", Op.MIN: "least", Op.AND: "all", Op.OR: "any"}


def flatten_expressions(body: Sequence[st.Statement]) -> list[st.Statement]:
    return _without_unused(_flatten_expressions(body))


def _flatten_expressions(body: Sequence[st.Statement]) -> list[st.Statement]:
    result: list[st.Statement] = []
    for statement in body:
        if isinstance(statement, st.If) and statement.condition.is_const:
            result += _flatten_expressions(statement.then if statement.condition.value else statement.otherwise)
            continue
        if isinstance(statement, st.For) and statement.stop.hi <= statement.start.lo:
            continue
        scope = _Scope(_use_counts(statement.expressions()), ChainMap())
        if isinstance(statement, st.Declare) and isinstance(statement.value, Reduce):
            scope.accumulate(statement.value, statement.variable)
            result += scope.statements
            continue
        changes = {
            name: _flatten_expressions(value) if isinstance(value, list) else scope.operands_lowered(value)
            for name, value in vars(statement).items()
            if isinstance(value, list | Expr)
        }
        lowered = with_fields(statement, **changes)
        if isinstance(lowered, st.For) and lowered.stop.tree_size > 3:  # GCC also drops its pragma if a bound branches
            lowered.stop = scope.named(lowered.stop)
        if isinstance(lowered, st.While) and scope.statements:
            leave = st.If(~lowered.condition, [st.Break()])
            result.append(st.While(const(True), [*scope.statements, leave, *lowered.body]))
        else:
            result += [*scope.statements, lowered]
    return result


def _without_unused(body: list[st.Statement]) -> list[st.Statement]:
    """Drops variables that nothing reads, which C compilers would warn of."""
    while True:
        read: set[Var] = set()
        declared: set[Var] = set()
        for statement in st.walk_statements(body):
            if isinstance(statement, st.Declare | st.Assign):
                declared.add(statement.variable)
                read |= statement.value.variables - {statement.variable}
            else:
                read.update(*(expr.variables for expr in statement.expressions()))
        if declared <= read:
            return body
        _drop(body, declared - read)


def _drop(body: list[st.Statement], unused: set[Var]) -> None:
    body[:] = [s for s in body if not (isinstance(s, st.Declare | st.Assign) and s.variable in unused)]
    for statement in body:
        for block in statement.blocks():
            _drop(block, unused)


def _use_counts(roots: Sequence[Expr]) -> Counter[Expr]:
    counts: Counter[Expr] = Counter()
    for expr in walk(*roots):
        twice = expr.op in (Op.MAX, Op.MIN) and expr.dtype.is_integer  # these print as conditionals
        counts.update(expr.args * (2 if twice else 1))
    return counts


def invariants(expr: Expr, varying: Iterable[Expr], worthwhile: Callable[[Expr], bool] = is_costly) -> list[Expr]:
    """The largest parts that do not depend on `varying`, are certain to be computed, and are worth moving."""
    found: dict[Expr, None] = {}
    seen: set[Expr] = set()

    def search(inner: Expr, bound: frozenset[Expr]) -> None:
        if inner in seen or not inner.args:
            return
        seen.add(inner)
        if bound.isdisjoint(inner.variables):
            if any(map(worthwhile, walk(inner))):
                found[inner] = None
            return
        for arg in inner.args[:1] if inner.op is Op.GUARD else inner.args:
            search(arg, bound.union(inner.loops) if isinstance(inner, Reduce) else bound)

    search(expr, frozenset(varying))
    return list(found)


def name_for(expr: Expr) -> str:
    if isinstance(expr, Reduce):
        return _ACCUMULATORS[expr.combiner]
    return "at" if expr.dtype is INDEX else "holds" if expr.dtype.kind is Kind.BOOL else "t"


def _filled(value: Scalar, dtype: DType) -> Expr:
    element = const(value, dtype.element)
    return element if dtype.lanes == 1 else splat(element, dtype.lanes)


def _start_of(reduction: Reduce) -> float:
    """An extreme of indices starts at the far end of its own range, which even a narrow ptrdiff_t can hold."""
    identity = identity_of(reduction.combiner, reduction.dtype)
    if reduction.dtype is not INDEX or reduction.combiner not in (Op.MAX, Op.MIN):
        return identity
    return max(identity, reduction.lo) if reduction.combiner is Op.MAX else min(identity, reduction.hi)


def _is_unsafe_to_unroll(reduction: Reduce) -> bool:
    """Whether a float sum or product has short inner loops that read memory out of order.

    Once it has unrolled those, GCC makes vectors that count some terms twice: 11.4, 12.2 and 13.1 do, even at -O2.
    """
    if not reduction.dtype.is_float or reduction.dtype.lanes > 1 or reduction.combiner not in (Op.ADD, Op.MUL):
        return False
    inner_loops = reversed(list(reduction.loops.items())[1:])
    short = list(takewhile(lambda loop: loop[1].is_const and loop[1].value <= _MOST_UNROLLED, inner_loops))
    return not all(_ascends(load.args[0], short) for load in loads_in(reduction.args[0]))


def _ascends(offset: Expr, innermost_first: Sequence[tuple[Expr, Expr]]) -> bool:
    reach = const(0)
    for axis, extent in innermost_first:
        stride = stride_along(offset, axis)
        if stride is None or (stride != 0 and (stride - reach).hi < 0):
            return False
        reach = reach + stride * (extent - 1)
    return True


class _Scope:
    def __init__(self, uses: Counter[Expr], known: ChainMap[Expr, Expr]) -> None:
        self.statements: list[st.Statement] = []
        self._uses, self._known = uses, known

    def _child(self) -> _Scope:
        return _Scope(self._uses, self._known.new_child())

    def operands_lowered(self, expr: Expr) -> Expr:
        """Lowers the operands of an expression. It gets no variable itself, as it may be the target of a store."""
        if isinstance(expr, Reduce):
            span = expr.span if expr.combiner is Op.ADD else None
            return self.accumulate(expr, variable(name_for(expr), expr.dtype, span))
        if expr.op is Op.GUARD:
            return self._guard(expr)
        if not expr.args:
            return expr
        return expr.with_args([*map(self._lower, expr.args)], span=expr.span)

    def _lower(self, expr: Expr) -> Expr:
        if not expr.args:
            return expr
        if expr not in self._known:
            lowered = self.operands_lowered(expr)
            shared = self._uses[expr] > 1 and not (expr.op in (Op.SUM, Op.PRODUCT) and lowered.tree_size < 8)
            is_long = lowered.tree_size > _LARGEST_LINE or (
                expr.op is Op.CAST and expr.dtype.lanes > 1
            )  # a wordy builtin
            if (shared or is_long) and expr.op is not Op.ADDRESS:
                lowered = self.named(lowered)
            self._known[expr] = lowered
        return self._known[expr]

    def named(self, value: Expr) -> Expr:
        if not value.args:
            return value
        held = variable(name_for(value), value.dtype, value.span)
        self.statements.append(st.Declare(held, value))
        return held

    def _guard(self, expr: Expr) -> Expr:
        condition = self._lower(expr.args[0])
        sides = [self._child(), self._child()]
        values = [side._lower(arg) for side, arg in zip(sides, expr.args[1:])]
        # GCC finds the two sides of a conditional on vectors of different types, if only one is a load.
        if expr.dtype.lanes == 1 and not any(side.statements for side in sides):
            return make(Op.GUARD, (condition, *values), expr.dtype, span=expr.span)
        chosen = variable("chosen", expr.dtype, expr.span)
        then, otherwise = ([*side.statements, st.Assign(chosen, value)] for side, value in zip(sides, values))
        initial = values[1] if values[1].is_const else _filled(expr.dtype.blank, expr.dtype)
        self.statements.append(st.Declare(chosen, initial, mutable=True))
        self.statements.append(st.If(condition, then, [] if values[1].is_const else otherwise))
        return chosen

    def accumulate(self, expr: Reduce, total: Var) -> Expr:
        function, axes = expr.combiner, expr.axes
        term, *extents = expr.args
        start = _filled(_start_of(expr), expr.dtype)
        divided, size = divided_axis(extents) if function is Op.ADD and is_long(expr.dtype, extents) else (None, 0)
        result, total = total, total if divided is None else variable("partial", expr.dtype)
        scope, stops = self, []
        for position, (axis, extent) in enumerate(zip(axes, extents)):
            for part in invariants(term, axes[position:]):
                scope._known[part] = scope.named(scope._lower(part))
            stops.append(scope.named(scope._lower(extent)) if extent.tree_size > 4 else scope._lower(extent))
            if position == 0:
                self.statements += [st.Declare(held, start, True) for held in dict.fromkeys((result, total))]
            inner = scope._child()
            stays_rolled = axis is axes[-1] and _is_unsafe_to_unroll(expr)
            loop = st.For(axis, const(0), stops[-1], 1, inner.statements, Unroll.NEVER if stays_rolled else None)
            if position == divided:
                loop = in_blocks(loop, steps_before(axes[:position], stops), size, end_block(result, total))
            scope.statements.append(loop)
            scope = inner
        value = scope._lower(term)
        if expr.dtype.lanes > 1:
            step = combined(function, total, value)
        elif function in (Op.MAX, Op.MIN) and expr.dtype.is_integer:
            value = scope.named(value)
            step = make(function, (total, value), expr.dtype)  # on the way, it is outside the range of the result
        else:
            step = cast(call(function, total, value), expr.dtype)
        if step is not total:
            scope.statements.append(st.Assign(total, step))
        if result is not total:
            self.statements.append(st.Assign(result, added(result, total)))
        return result
