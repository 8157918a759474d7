"""The functions whose last bits differ between C libraries, as `--reproducible` computes them.

Each is written once, for float32 and float64 alike. The folder evaluates that formula, and the C is printed from it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache

from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.elementary import angles, exponentials, fused, logarithms
from emx_cgen.ir.elementary.terms import Term, operand
from emx_cgen.ir.operations import Op

OWN_FUNCTIONS: dict[Op, Callable[..., Term]] = {
    Op.EXP: exponentials.exp,
    Op.EXP2: exponentials.exp2,
    Op.EXPM1: exponentials.expm1,
    Op.SINH: exponentials.sinh,
    Op.COSH: exponentials.cosh,
    Op.TANH: exponentials.tanh,
    Op.ERF: exponentials.erf,
    Op.ERFC: exponentials.erfc,
    Op.LOG: logarithms.log,
    Op.LOG2: logarithms.log2,
    Op.LOG10: logarithms.log10,
    Op.LOG1P: logarithms.log1p,
    Op.ASINH: logarithms.asinh,
    Op.ACOSH: logarithms.acosh,
    Op.ATANH: logarithms.atanh,
    Op.CBRT: logarithms.cbrt,
    Op.POW: logarithms.power,
    Op.SIN: angles.sin,
    Op.COS: angles.cos,
    Op.TAN: angles.tan,
    Op.ASIN: angles.asin,
    Op.ACOS: angles.acos,
    Op.ATAN: angles.atan,
    Op.ATAN2: angles.atan2,
    Op.FMA: fused.fma,
}


def parameter_names(op: Op) -> list[str]:
    return list(inspect.signature(OWN_FUNCTIONS[op]).parameters)


@cache
def formula_of(op: Op, dtype: DType) -> Term:
    return OWN_FUNCTIONS[op](*(operand(position, dtype) for position in range(len(parameter_names(op)))))
