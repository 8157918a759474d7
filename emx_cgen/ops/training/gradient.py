"""Gradient: reverse-mode differentiation of maps that do elementwise arithmetic, broadcast and sum."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    Expr,
    Extent,
    Op,
    Scalar,
    Tensor,
    call,
    cast,
    compute,
    copied,
    equal,
    filled,
    require,
    select,
    sum_over,
)
from emx_cgen.ir.expr import Var, is_reduction
from emx_cgen.ir.rewrite import moving, replace, tensors_in
from emx_cgen.ir.tensor import Formula, Load
from emx_cgen.ops.broadcasting import added, converted
from emx_cgen.ops.registry import TRAINING, op

Loops = Mapping[Var, Extent]


def _either(first: Expr, dtype_of: Expr) -> tuple[Expr, Expr]:
    return cast(first, dtype_of.dtype), cast(~first, dtype_of.dtype)


# From a function's result and operands to its derivative by each operand.
_DERIVATIVES: dict[Op, Callable[..., Sequence[Scalar]]] = {
    Op.ADD: lambda y, a, b: (1, 1),
    Op.SUB: lambda y, a, b: (1, -1),
    Op.MUL: lambda y, a, b: (b, a),
    Op.DIV: lambda y, a, b: (1 / b, -y / b),
    Op.POW: lambda y, a, b: (b * call(Op.POW, a, b - 1), select(equal(y, 0), 0, y * call(Op.LOG, a))),
    Op.MAX: lambda y, a, b: _either(a > b, y),
    Op.MIN: lambda y, a, b: _either(a < b, y),
    Op.NEG: lambda y, x: (-1,),
    Op.CAST: lambda y, x: (1,),
    Op.FABS: lambda y, x: (cast(x > 0, y.dtype) - cast(x < 0, y.dtype),),
    Op.SQRT: lambda y, x: (0.5 / y,),
    Op.EXP: lambda y, x: (y,),
    Op.EXPM1: lambda y, x: (y + 1,),
    Op.LOG: lambda y, x: (1 / x,),
    Op.LOG1P: lambda y, x: (1 / (1 + x),),
    Op.SIN: lambda y, x: (call(Op.COS, x),),
    Op.COS: lambda y, x: (-call(Op.SIN, x),),
    Op.TAN: lambda y, x: (1 + y * y,),
    Op.TANH: lambda y, x: (1 - y * y,),
    Op.ERF: lambda y, x: (2 / math.sqrt(math.pi) * call(Op.EXP, -x * x),),
}


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"only elementwise arithmetic and sums can be differentiated, but y depends on {what}")


def _variable(x: Tensor) -> Tensor:
    """A copy that folding cannot see through, so that each use of it stays a read of it."""
    copy = copied(x)
    assert copy.definition is not None
    copy.definition, copy.data, copy.items = Formula(copy.definition.axes, copy.definition.body), None, None
    return copy


def _dependents(y: Tensor, variables: Sequence[Tensor]) -> list[Tensor]:
    """The tensors between the variables and y, each after those that it reads."""
    newest = max(variable.serial for variable in variables)
    found, pending = set(), [y]
    while pending:
        if (tensor := pending.pop()) not in found and tensor.serial > newest and not tensor.is_constant:
            if tensor.definition is None:
                raise _refusal(f"{tensor.name or tensor}, the result of a matrix product, a loop or the like")
            found.add(tensor)
            pending += tensors_in(tensor.definition.body)
    return sorted(found, key=lambda tensor: tensor.serial)


def _flows(expr: Expr, adjoint: Expr, loops: Loops, varying: set[Tensor]) -> Iterator[tuple[Load, Expr, Loops]]:
    """Yields each read of a varying tensor, the derivative by it, and the loops around it."""
    if not expr.dtype.is_float or varying.isdisjoint(tensors_in(expr)):
        return
    if isinstance(expr, Load):
        yield expr, adjoint, loops
    elif is_reduction(expr, Op.ADD):
        yield from _flows(expr.args[0], adjoint, {**loops, **expr.loops}, varying)
    elif expr.op is Op.SELECT:
        for side, taken in zip(expr.args[1:], (expr.args[0], ~expr.args[0])):
            for read, flow, around in _flows(side, adjoint, loops, varying):
                yield read, select(taken, flow, 0), around
    elif expr.op in _DERIVATIVES:
        for arg, slope in zip(expr.args, _DERIVATIVES[expr.op](expr, *expr.args)):
            yield from _flows(arg, adjoint * slope, loops, varying)
    else:
        raise _refusal(f"the operation {expr.op}")


def _gathered(read: Load, flow: Expr, loops: Loops) -> Tensor:
    """The flow into each element of the tensor that is read, summed over the loops that the read ignores."""
    source = read.tensor
    own = {
        i: axis
        for axis, i in enumerate(read.args)
        if isinstance(i, Var) and i in loops and loops[i] == source.shape[axis]
    }
    if len(own) != sum(extent != 1 for extent in source.shape):
        raise _refusal(f"{source.name or source} through a slice, a reshape or a broadcast of dynamic extents")
    others = [axis for axis in loops if axis not in own]

    def element(*index: Expr) -> Expr:
        def term(*k: Expr) -> Expr:
            return replace(flow, {**{i: index[axis] for i, axis in own.items()}, **dict(zip(others, k))})

        return sum_over([loops[axis] for axis in others], term, source.dtype)

    return compute(source.shape, element)


@op("Gradient", domain=TRAINING)
def gradient(
    *values: Tensor,
    rebuild: Callable[[str, Mapping[str, Tensor]], Tensor],
    xs: list[str],
    y: str,
    zs: list[str] | None = None,
) -> list[Tensor]:
    names = [*xs, *(zs or ())]
    require(len(set(names)) == len(names) == len(values), "xs and zs must name one tensor for each input")
    require(all(x.dtype.is_float for x in values[: len(xs)]), "xs must name floating-point tensors")
    variables = list(map(_variable, values))
    result = rebuild(y, dict(zip(names, variables)))
    require(isinstance(result, Tensor) and result.dtype.is_float, "y must name a floating-point tensor")
    if result.serial < variables[0].serial:
        raise UnsupportedError(f"{y!r} is not computed from xs in this graph")
    between, varying = _dependents(result, variables), set(variables[: len(xs)])
    for tensor in between:
        if tensor.definition and not varying.isdisjoint(tensors_in(tensor.definition.body)):
            varying.add(tensor)
    shares: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    shares[result].append(filled(result.shape, 1.0, result.dtype.wide))

    def total(tensor: Tensor) -> Tensor:
        return reduce(added, shares[tensor] or [filled(tensor.shape, 0.0, tensor.dtype.wide)])

    for tensor in reversed(between):
        if shares[tensor] and (step := tensor.definition):
            for read, flow, around in _flows(
                step.body, total(tensor)[step.axes], moving(step.axes, tensor.shape), varying
            ):
                shares[read.tensor].append(_gathered(read, flow, around))
    return [converted(total(x), x.dtype) for x in variables[: len(xs)]]
