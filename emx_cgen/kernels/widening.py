"""Coded weights as floats, for the kernels that do not decode."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from emx_cgen.ir import UINT8, Expr, Extent, Tensor, as_expr, cast, compute, const, minimum, product, ravel, unravel
from emx_cgen.ir.contraction import FEW_WEIGHTS, Contraction, Convolution
from emx_cgen.ir.deferring import fixed_shape, stored_now
from emx_cgen.targets import Target

_FEW_ON_A_HOST = 2**10
_FEW_IN_A_CONVOLUTION = 2**13  # with a window, on a host with vectors: there floats allow the faster Winograd


def joined_codes(code: Callable[[int], Expr], bits: int) -> Expr:
    """Builds one stored element, from as many codes as fit into a byte. The first takes the lowest bits."""
    word = code(0)
    for member in range(1, 8 // bits):
        word = word | (code(member) << const(member * bits, UINT8))
    return word


def code_in(word: Expr, member: Extent, bits: int) -> Expr:
    """The inverse of `joined_codes`."""
    return word if bits >= 8 else (word >> cast(as_expr(member * bits), UINT8)) & (2**bits - 1)


def is_better_widened(node: Contraction, target: Target) -> bool:
    has_window = isinstance(node, Convolution) and product(node.w.shape[2:]) != 1
    on_a_host = _FEW_IN_A_CONVOLUTION if has_window and target.lanes else _FEW_ON_A_HOST
    return as_expr(node.w.size).hi <= (FEW_WEIGHTS if target.bare_metal else on_a_host)


def widened(node: Contraction) -> Contraction:
    """Returns the contraction with its real weights, stored as such."""
    real = stored_now(fixed_shape(node.w.shape), lambda *i: node.weight(i), None, node.w.name)
    return replace(node, w=real, coding=None)


def decoded_at_run_time(node: Contraction) -> Contraction:
    """Returns the contraction with its real weights, which a map decodes on each call."""
    coding, shape = node.coding, fixed_shape(node.w.shape)
    assert coding is not None
    count, per_word = math.prod(shape), max(8 // coding.bits, 1)

    def word(i: Expr) -> Expr:
        return joined_codes(lambda m: node.w[unravel(minimum(i * per_word + m, count - 1), shape)], coding.bits)

    def stored(x: Tensor) -> Tensor:
        return stored_now(fixed_shape(x.shape), lambda *i: x[i], None, x.name)

    words = stored_now([-(-count // per_word)], word, None, node.w.name)
    zeros, scales = stored(coding.zeros), stored(coding.scales)

    def element(*i: Expr) -> Expr:
        position, block = ravel(i, shape), [index // size for index, size in zip(i, coding.block)]
        code = code_in(words[position // per_word], position % per_word, coding.bits)
        return coding.decoded(code, zeros[block], scales[block])

    real = compute(shape, element)
    real.name, real.definition = node.w.name, None  # so it does not fold
    return replace(node, w=real, coding=None)
