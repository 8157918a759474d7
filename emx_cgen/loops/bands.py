"""Whether a map that is cut into bands gives the bits of the whole, on a target with vectors."""

from __future__ import annotations

from emx_cgen.ir.expr import Expr, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Map
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Region
from emx_cgen.ir.statements import Store, expressions_in
from emx_cgen.ir.tensor import Load, as_load
from emx_cgen.loops.arranging import arranged, plain_loops
from emx_cgen.loops.buffers import Buffers
from emx_cgen.loops.vectorizing import vectorize

_EXACT = (Op.LOAD, Op.CONST, Op.VAR, Op.GUARD, Op.SELECT, Op.CAST)


def _computes_floats(expr: Expr) -> bool:
    return expr.dtype.element.is_float and expr.op not in _EXACT


def rounds_alike_in_bands(node: Map, axis: int, lanes: int, numerics: Numerics) -> bool:
    """A vector's functions and sums round otherwise than scalar ones, and a cut can change which an element gets.

    So both forms are written, and their floats must be computed all in vectors or all in scalars. A sum across the
    lanes of a vector counts as both.
    """
    if not any(map(_computes_floats, walk(node.body))):
        return True
    buffers, rows = Buffers(), typical(node.out.shape[axis])
    store = Store(as_load(buffers.flatten(Load.of(node.out, node.axes))), buffers.flatten(node.body))
    forms = arranged(plain_loops(node, store)), arranged(plain_loops(node, store, Region(axis, 0, rows)), rows)
    exprs = walk(*(expr for body in forms for expr in expressions_in(vectorize(body, lanes, numerics)[0])))
    return len({expr.dtype.lanes > 1 for expr in exprs if _computes_floats(expr)}) <= 1
