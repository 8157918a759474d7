"""The functions of MLIR's math dialect, as operators of the domain mlir.math."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from emx_cgen.ir import FLOAT64, Expr, Kind, Op, Tensor, absolute, call, cast, maximum, minimum, require
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.registry import op

DOMAIN = "mlir.math"


class MathFunction(NamedTuple):
    arity: int
    on_floats: bool
    apply: Callable[..., Expr]
    ulp: float = 0


def _from_table(name: str) -> MathFunction:
    function = SCALAR_FUNCTIONS[Op(name)]
    return MathFunction(function.arity, Kind.FLOAT in function.kinds, partial(call, function.op), function.ulp)


def _fma(*operands: Expr) -> Expr:
    """Narrow types go through float64: from float32 they would be rounded twice."""
    return call(Op.FMA, *(x if x.dtype.bits >= 32 else cast(x, FLOAT64) for x in operands))


_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh ctlz ctpop cttz erf erfc exp exp2 expm1 "
    "floor log log10 log1p log2 round sin sinh sqrt tan tanh trunc"
)
_RENAMED = {"absf": "fabs", "ipowi": "ipow", "powf": "pow", "roundeven": "rint"}
MATH_FUNCTIONS = {
    **{name: _from_table(_RENAMED.get(name, name)) for name in (*_SAME_NAME.split(), *_RENAMED)},
    "absi": MathFunction(1, False, absolute),
    "clampf": MathFunction(3, True, lambda x, least, most: maximum(minimum(x, most), least)),
    "fma": _from_table("fma")._replace(apply=_fma),
    "rsqrt": MathFunction(1, True, lambda x: 1 / call(Op.SQRT, x), 1.5),
}


def _build(function: MathFunction, *operands: Tensor) -> Tensor:
    require(len(operands) == function.arity, f"it takes {function.arity} tensors")
    dtype = operands[0].dtype
    fits = dtype.is_float if function.on_floats else dtype.is_integer and dtype.bits >= 8
    wanted = "floats" if function.on_floats else "integers of 8 bits or more"
    require(fits and all(x.dtype is dtype for x in operands), f"it takes {wanted}, all of one type")
    return elementwise(function.apply, *operands)


for _name, _function in MATH_FUNCTIONS.items():
    op(_name, domain=DOMAIN)(partial(_build, _function))
