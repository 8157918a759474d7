"""QONNX's quantisers, which Brevitas and QKeras export. They take and give floats that lie on a grid."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from emx_cgen.ir import Array, Expr, Op, Tensor, absolute, call, clamp, const, constant, equal, require, select
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import require_choice, required_constant
from emx_cgen.ops.registry import QONNX_DOMAINS, op
from emx_cgen.ops.signatures import Floats, Numbers

_MOST_BITS = 64


def _half_down(x: Expr) -> Expr:
    whole = call(Op.TRUNC, x)
    return select(equal(absolute(x - whole), 0.5), whole, call(Op.ROUND, x))


_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "ROUND": partial(call, Op.RINT),
    "HALF_EVEN": partial(call, Op.RINT),
    "CEIL": partial(call, Op.CEIL),
    "FLOOR": partial(call, Op.FLOOR),
    "UP": lambda x: call(Op.COPYSIGN, call(Op.CEIL, absolute(x)), x),
    "DOWN": partial(call, Op.TRUNC),
    "HALF_UP": partial(call, Op.ROUND),
    "HALF_DOWN": _half_down,
}


def _rounding(mode: str) -> Callable[[Expr], Expr]:
    require_choice(mode.upper(), "rounding_mode", tuple(_ROUNDINGS))
    return _ROUNDINGS[mode.upper()]


def _widths(bits: Tensor) -> Array:
    widths = required_constant(bits, "a bit width").astype(np.float64)
    is_valid = (widths == np.rint(widths)) & (widths >= 1) & (widths <= _MOST_BITS)
    require(bool(is_valid.all()), f"a bit width must be a whole number from 1 to {_MOST_BITS}")
    return widths


def _code_range(widths: Array, signed: int, narrow: int) -> tuple[Array, Array]:
    """A narrow range lacks the least signed code, or the greatest unsigned one."""
    if signed:
        return bool(narrow) - 2 ** (widths - 1), 2 ** (widths - 1) - 1
    return 0 * widths, 2**widths - 1 - bool(narrow)


def _mapped(function: Callable[..., Expr], x: Tensor, *others: Tensor | Array) -> Tensor:
    work = x.dtype.wide
    operands = [converted(other, work) if isinstance(other, Tensor) else constant(other, work) for other in others]
    return elementwise(function, x, *operands)


def integer_quantizer(
    x: Floats,
    scale: Numbers,
    zero: Numbers,
    bits: Numbers,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "ROUND",
) -> Tensor:
    rounded, widths = _rounding(rounding_mode), _widths(bits)
    has_bipolar = bool(signed and (widths == 1).any())

    def quantized(value: Expr, step: Expr, offset: Expr, least: Expr, most: Expr) -> Expr:
        scaled = value / step + offset
        code = rounded(clamp(scaled, least, most))
        if has_bipolar:  # QONNX's executor gives one signed bit the codes -1 and 1, where the formula has -1 and 0
            code = select(equal(most, 0), select(scaled >= 0, const(1, code.dtype), -1), code)
        return (code - offset) * step

    return _mapped(quantized, x, scale, zero, *_code_range(widths, signed, narrow))


def bipolar_quantizer(x: Floats, scale: Numbers) -> Tensor:
    return _mapped(lambda value, step: select(value >= 0, step, -step), x, scale)


def truncator(
    x: Floats,
    scale: Numbers,
    zero: Numbers,
    in_bits: Numbers,
    fifth: Numbers,
    sixth: Numbers | None = None,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "FLOOR",
) -> Tensor:
    """Version 1 ends with the output's width, and version 2 with its scale and its width.

    The number of inputs tells them apart, since a model need not import the domain.
    """
    rounded = _rounding(rounding_mode)

    def shifted(value: Expr, step: Expr, offset: Expr, divisor: Expr) -> Expr:
        return call(Op.RINT, value / step + offset) / divisor

    def at_same_scale(value: Expr, step: Expr, offset: Expr, divisor: Expr) -> Expr:
        return (rounded(shifted(value, step, offset, divisor)) - offset) * step

    def rescaled(value: Expr, step: Expr, offset: Expr, divisor: Expr, new_step: Expr, least: Expr, most: Expr) -> Expr:
        return (rounded(clamp(shifted(value, step, offset, divisor), least, most)) - offset / divisor) * new_step

    if sixth is None:
        require(signed == 1 and not narrow, "signed and narrow belong to version 2, which has six inputs")
        powers = [constant(2 ** _widths(bits), x.dtype.wide) for bits in (in_bits, fifth)]
        return _mapped(at_same_scale, x, scale, zero, elementwise(Expr.__truediv__, *powers))
    steps = [converted(given, x.dtype.wide) for given in (fifth, scale)]
    divisors = elementwise(lambda new, old: call(Op.EXP2, call(Op.RINT, call(Op.LOG2, new / old))), *steps)
    return _mapped(rescaled, x, scale, zero, divisors, fifth, *_code_range(_widths(sixth), signed, narrow))


for _domain in QONNX_DOMAINS:
    op("Quant", "IntQuant", domain=_domain)(integer_quantizer)
    op("BipolarQuant", domain=_domain)(bipolar_quantizer)
    op("Trunc", domain=_domain)(truncator)
