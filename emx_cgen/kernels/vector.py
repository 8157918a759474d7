"""Kernels on GNU vectors, for x86-64 and AArch64."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from emx_cgen.ir import FLOAT32, INT8, INT16, INT32, UINT8, Expr, Op, as_expr, const, helper, product
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.dtypes import vector_of
from emx_cgen.ir.extents import likely
from emx_cgen.ir.vectors import (
    Infix,
    address_of,
    dot_pairs,
    dot_quads,
    multiply_add,
    vector_at,
    vector_call,
    widened_load,
)
from emx_cgen.kernels.depthwise import is_depthwise, plan_depthwise
from emx_cgen.kernels.operands import Product
from emx_cgen.kernels.portable import has_columns
from emx_cgen.kernels.products import Arithmetic, RegisterTiles, tiled_product
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.split_quads import SplitQuads
from emx_cgen.kernels.tiles import PIXEL_LANES, Tile, choose_vector_tile
from emx_cgen.targets import Target
from emx_cgen.targets.presets import Feature

# Past this depth, a copy afterwards costs little beside the sums; under this width, whole vectors of pixels waste much.
_SHALLOW, _WIDE = 256, 16
_SIGN_BITS = const(-0x7F7F7F80, INT32)  # 0x80808080: flipping them adds 128 to each int8


def _integers(name: str) -> Callable[[Expr, int], Expr]:
    return lambda element, lanes: vector_call(name, vector_of(INT32, lanes), address_of(element))


def _words(element: Expr, lanes: int) -> Expr:
    return vector_at(element, vector_of(INT32, lanes))


FLOATS = Arithmetic(FLOAT32, FLOAT32, lambda x, _: x, widened_load, multiply_add)


def _quads(node: Contraction) -> Arithmetic:
    """Four products of bytes a lane, which the instruction wants unsigned on the left."""
    word = _integers("splat_word")
    plain = Arithmetic(UINT8, INT8, word, _words, dot_quads, group=4)
    if node.x.dtype is UINT8:
        return plain
    return replace(
        plain, source_type=INT8, left=lambda x, lanes: Infix.of(Op.BIT_XOR, word(x, lanes), _SIGN_BITS), bias=128
    )


def _pairs(node: Contraction) -> Arithmetic:
    """Two products of int16 a lane. Unlike AVX2's products of bytes, these cannot saturate."""
    right = _integers("load_pairs") if node.w.dtype is INT8 else _words
    weight_type = INT8 if node.w.dtype is INT8 else INT16
    return Arithmetic(INT16, weight_type, _integers("splat_word"), right, dot_pairs, group=2)


def _halves(element: Expr, lanes: int) -> Expr:
    """Loads int8 or int16 values from memory as pairs of 16-bit lanes."""
    dtype = vector_of(INT16, lanes)
    if element.dtype is INT16:
        return vector_at(element, dtype)
    return helper("emx_load_halves", dtype, address_of(element))


_LONG_PRODUCTS = Arithmetic(
    INT16,
    INT8,
    left=lambda x, _: helper("emx_splat_half", vector_of(INT16, 4), x),
    right=_halves,
    step=lambda total, x, w: helper("emx_multiply_long", total.dtype, total, x, w),
)


_SIGNED_QUADS = Arithmetic(
    INT8,
    INT8,
    left=lambda x, _: helper("emx_load_word", INT32, address_of(x)),
    right=_words,
    step=lambda total, x, w: helper("emx_dot_signed_quads", total.dtype, total, x, w),
    group=4,
)


def _plan_pairs(node: Contraction, target: Target) -> None:
    _plan_tiles(_pairs(node), node, target, spare=1)


def _plan_quads(node: Contraction, target: Target) -> None:
    _plan_tiles(_quads(node), node, target, spare=1, kind=SplitQuads if target.levels else None)


def _plan_signed_quads(node: Contraction, target: Target) -> None:
    _plan_tiles(_SIGNED_QUADS, node.with_signed_input(), target)


def _lanewise(node: Contraction, target: Target) -> Arithmetic:
    """Returns the arithmetic for depthwise kernels, where each lane has an input of its own."""
    if node.accumulator is FLOAT32:
        return replace(FLOATS, left=widened_load)
    if Feature.NEON in target.features and UINT8 not in (node.x.dtype, node.w.dtype):
        return replace(_LONG_PRODUCTS, source_type=node.x.dtype, weight_type=node.w.dtype, left=_halves)
    integers = Arithmetic(node.x.dtype, node.w.dtype, widened_load, widened_load, multiply_add)
    if target.features.isdisjoint((Feature.AVX2, Feature.SIMD128)):
        return integers
    # With the upper half of each weight cleared, the cheap product of pairs multiplies the lower halves alone.
    return replace(
        integers,
        right=lambda w, lanes: Infix.of(Op.BIT_AND, widened_load(w, lanes), const(0xFFFF, INT32)),
        step=dot_pairs,
    )


def _stores_channels_first(node: Contraction) -> bool:
    """Whether a convolution writes the caller's array itself, and so saves a transposing copy."""
    if not (isinstance(node, Convolution) and node.is_only_an_output and node.out.order is None):
        return False
    is_wide = as_expr(node.out.shape[-1]).lo >= _WIDE
    return node.out.dtype is FLOAT32 and is_wide and as_expr(product(node.depth)).hi <= _SHALLOW


def _choose_tile(target: Target, arithmetic: Arithmetic, spare: int, step: int, problem: Product) -> Tile:
    depth, columns = likely(product((*problem.taps, problem.run))) // arithmetic.group, problem.columns
    widens = arithmetic.group == 2 and arithmetic.weight_type is INT8
    return choose_vector_tile(problem.rows[-1], columns, depth, target, spare, step, isinstance(columns, int), widens)


def _plan_tiles(
    arithmetic: Arithmetic, node: Contraction, target: Target, spare: int = 0, kind: type[RegisterTiles] | None = None
) -> None:
    """`spare` counts the registers that a step needs besides its operands."""
    if is_transposed := _stores_channels_first(node):
        node.out.order = tuple(range(node.out.rank))
    rule = partial(_choose_tile, target, arithmetic, spare, PIXEL_LANES if is_transposed else 1)
    tiled_product(node, arithmetic, rule, target, kind)


def plan_vector_depthwise(node: Contraction, target: Target) -> None:
    plan_depthwise(node, _lanewise(node, target), Tile(8, 1, target.lanes), target)


def _is_narrow(node: Contraction) -> bool:
    return node.x.dtype in (INT8, UINT8, INT16) and node.w.dtype in (INT8, UINT8, INT16)


def _has_narrow_columns(node: Contraction, target: Target) -> bool:
    return _is_narrow(node) and has_columns(node, target)


def _has_byte_weights(node: Contraction, target: Target) -> bool:
    return node.w.dtype is INT8 and _has_narrow_columns(node, target)


def _has_only_bytes(node: Contraction, target: Target) -> bool:
    return node.x.dtype.bits == 8 and _has_byte_weights(node, target)


def _is_vector_depthwise(node: Contraction, _: Target) -> bool:
    return is_depthwise(node) and (node.accumulator is FLOAT32 or _is_narrow(node))


_exact = partial(Kernel, is_reproducible=True)
_VECTOR = frozenset({Feature.VECTOR})
register(_exact("vector tile", (FLOAT32,), has_columns, partial(_plan_tiles, FLOATS), _VECTOR, Tier.VECTOR))
register(
    _exact("vector depthwise", (FLOAT32, INT32), _is_vector_depthwise, plan_vector_depthwise, _VECTOR, Tier.VECTOR)
)
for _feature, _accepts, _plan, _boost in (
    (Feature.AVX2, _has_narrow_columns, _plan_pairs, 0),
    (Feature.SIMD128, _has_narrow_columns, _plan_pairs, 0),
    (Feature.VNNI, _has_only_bytes, _plan_quads, 1),
    (Feature.NEON, _has_byte_weights, partial(_plan_tiles, _LONG_PRODUCTS), 0),
    (Feature.DOTPROD, _has_only_bytes, _plan_signed_quads, 1),
):
    register(_exact(f"{_feature.name} int8 tile", (INT32,), _accepts, _plan, frozenset({_feature}), Tier.TUNED, _boost))
