"""Float work on one 8-bit value, such as a quantised activation function, becomes a table of its 256 results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emx_cgen.ir.build import building, compute, constant, region
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import INDEX, INT32, Array, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, walk
from emx_cgen.ir.graph import Graph, Map, walk_nodes
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import is_costly, reads_only_constants, rebuild, replace, tensors_in
from emx_cgen.ir.scalar import cast, clamp

_MOST_ENTRIES = 256


@dataclass(frozen=True)
class Table:
    """`values[source - source.lo]`"""

    source: Expr
    values: Array

    def lookup(self, dtype: DType) -> Expr:
        table = constant(self.values, dtype, "table")
        table.role = "table"
        return table[to_index(self.source) - int(self.source.lo)]

    def as_clamp(self, dtype: DType) -> Expr | None:
        """The same without a table, if it merely shifts and clips, as a Relu between equal scales does."""
        values, inputs = self.values.astype(np.int64), np.arange(len(self.values)) + int(self.source.lo)
        least, most = int(values.min()), int(values.max())
        steps = np.flatnonzero(np.diff(values))
        shift = int(values[steps[0]] - inputs[steps[0]]) if steps.size else 0
        if max(-least, most) >= 2**16 or not np.array_equal(values, np.clip(inputs + shift, least, most)):
            return None
        return cast(clamp(cast(self.source, INT32) + shift, least, most), dtype)


def tabulate(expr: Expr) -> Table | None:
    """Every value of `expr`, if all that it depends on is one integer of a small range."""
    converted = [inner.args[0] for inner in walk(expr) if inner.op is Op.CAST and inner.dtype.is_float]
    for source in dict.fromkeys(map(without_zero_point, reversed(converted))):
        is_small = source.dtype.is_integer and source.dtype is not INDEX and source.hi - source.lo < _MOST_ENTRIES
        is_small &= not _is_fixed(source)
        if is_small and source.variables <= expr.variables and (values := _all_values(expr, source)) is not None:
            return Table(source, values)
    return None


def _is_fixed(expr: Expr) -> bool:
    """Whether it is a number, or one that is read from the weights."""
    return expr.is_const or (
        not expr.variables and any(x.is_learned for x in tensors_in(expr)) and reads_only_constants(expr)
    )


def without_zero_point(code: Expr) -> Expr:
    return code.args[0] if code.op is Op.SUB and _is_fixed(code.args[1]) else code


def _all_values(expr: Expr, source: Expr) -> Array | None:
    first, count = int(source.lo), int(source.hi - source.lo) + 1
    with region():
        return constant_value(compute((count,), lambda code: replace(expr, {source: cast(code + first, source.dtype)})))


def replace_float_work(
    graph: Graph, numerics: Numerics, rule_for: Callable[[Map | Contraction], Callable[[Expr], Expr | None]]
) -> None:
    """Offers each integer that comes from floats to the node's rule, outermost first, and then what that leaves."""

    def converted(root: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
        done: dict[Expr, Expr] = {}
        floaty: set[Expr] = set()
        for inner in walk(root):
            if inner.dtype.is_float or not floaty.isdisjoint(inner.args):
                floaty.add(inner)

        def visit(expr: Expr) -> Expr:
            if expr in floaty and expr not in done:
                new = rule(expr) if expr.dtype.is_integer and expr.dtype is not INDEX else None
                done[expr] = rebuild(expr, [*map(visit, expr.args)]) if new is None else converted(new, rule)
            return done.get(expr, expr)

        return visit(root)

    with building(numerics):
        for node in walk_nodes(graph.nodes):
            if isinstance(node, Map) and not node.out.is_constant:
                node.body = converted(node.body, rule_for(node))
            elif isinstance(node, Contraction):
                node.epilogue = converted(node.epilogue, rule_for(node))


def use_tables(graph: Graph, numerics: Numerics) -> None:
    def rule(expr: Expr) -> Expr | None:
        if (table := tabulate(expr)) is None:
            return None
        if numerics.may_use_values and (plain := table.as_clamp(expr.dtype)) is not None:
            return plain
        # Mere scaling vectorises, where a look-up does not.
        work = set(walk(expr)) - set(walk(table.source))
        pays = any(is_costly(inner) and inner.op is not Op.DIV for inner in work)
        return table.lookup(expr.dtype) if pays else None

    replace_float_work(graph, numerics, lambda _: rule)
