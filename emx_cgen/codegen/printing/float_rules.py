"""What keeps the generated C right under -ffast-math, -Ofast and their parts.

The C relies on IEEE arithmetic even for finite inputs: masks and maxima start at minus infinity, a tree's leaves hold
NaN, and the vector functions round by adding a constant. So pragmas turn those flags off for this file. Where a
compiler has no pragma for a flag, the build stops with an error that names it.
"""

from __future__ import annotations

from emx_cgen.ir.numerics import Numerics

# Clang's float_control exists only on some targets, and no pragma takes back -ffinite-math-only in calls and phis.
# Clang has no macro for -freciprocal-math, so a probe asks its optimiser whether a division became a multiplication.
# Before version 12, GCC shows the parts of -ffast-math only through __GCC_IEC_559.
_OPENING = """\
/* This file needs IEEE arithmetic, so -ffast-math and its parts are turned off up to its end. */
#if defined(__clang__)
#if __FINITE_MATH_ONLY__
#error "Clang cannot turn -ffinite-math-only (of -ffast-math, -Ofast) off here. Add -fno-fast-math for this file."
#endif
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma float_control(precise, on, push)
#if __clang_major__ >= 11
#pragma STDC FP_CONTRACT DEFAULT
#pragma clang fp reassociate(off)
#endif
#pragma clang diagnostic pop
#if __has_attribute(error)
void {name}_unsafe_math(void) __attribute__((error(
    "Clang cannot turn -freciprocal-math (of -ffast-math, -funsafe-math-optimizations) off here. "
    "Add -fno-fast-math for this file.")));
__attribute__((used)) static void {name}_probe_math(float x)
{{
    const union {{ float real; uint32_t bits; }} quotient = {{x / 3.0f}}, product = {{x * (1.0f / 3.0f)}};
    if (__builtin_constant_p(quotient.bits ^ product.bits)) {{
        {name}_unsafe_math();
    }}
}}
#endif
#elif defined(__GNUC__)
#pragma GCC push_options
#if __FINITE_MATH_ONLY__ || defined(__NO_SIGNED_ZEROS__) || defined(__RECIPROCAL_MATH__) || \\
    ((__GNUC__ < 12) && defined(__GCC_IEC_559) && (__GCC_IEC_559 == 0))
#pragma GCC optimize("no-unsafe-math-optimizations", "no-associative-math", "no-reciprocal-math")
#pragma GCC optimize("no-finite-math-only", "signed-zeros")
#endif
#if defined(__ARM_FEATURE_MVE) /* GNU as 2.40 rejects the conditional vcvtne that GCC may write. */
#pragma GCC optimize("no-if-conversion2")
#endif
#elif defined(__FAST_MATH__) || defined(_M_FP_FAST)
#error "Build this file without -ffast-math or /fp:fast."
#endif

"""

# With a volatile or an asm on each product, contraction needs no pragma. GCC gets one all the same.
# Clang has no macros for the other parts of -ffast-math, so probes ask its optimiser, as above.
_REPRODUCIBLE = """\
/* --reproducible: each operation must round once, to its own type, as IEEE 754 says. */
#if defined(FLT_EVAL_METHOD) && (FLT_EVAL_METHOD != 0) && (FLT_EVAL_METHOD != 16) && (FLT_EVAL_METHOD != 32)
#error "Excess precision would change the results of this reproducible model. On x86, add -msse2 -mfpmath=sse."
#endif
#if defined(__clang__) && defined(__arm__) && \\
    (defined(__ARM_NEON) || (defined(__ARM_FEATURE_MVE) && ((__ARM_FEATURE_MVE & 2) != 0)))
#error "Clang may use vectors that flush subnormals. For a reproducible model, add +nomve.fp or +nosimd to -mcpu."
#endif
typedef char {name}_needs_no_single_precision_constants[(sizeof(1.0) == sizeof(double)) ? 1 : -1];
#if defined(__clang__)
#if __has_attribute(error)
void {name}_inexact_math(void) __attribute__((error(
    "This reproducible model needs signed zeros, NaN and infinity. Add -fno-fast-math for this file.")));
__attribute__((used)) static void {name}_probe_values(float x)
{{
    const union {{ float real; uint32_t bits; }} plain = {{x}}, sum = {{x + 0.0f}};
    const bool is_nan = x != x;
    const bool is_infinite = __builtin_fabsf(x) == __builtin_inff();
    if (__builtin_constant_p(plain.bits ^ sum.bits) || __builtin_constant_p(is_nan) ||
        __builtin_constant_p(is_infinite)) {{
        {name}_inexact_math();
    }}
}}
#endif
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

"""

_CLOSING = """
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma float_control(pop)
#pragma clang diagnostic pop
#elif defined(__GNUC__)
#pragma GCC pop_options
#endif
"""


def ieee_guards(name: str, numerics: Numerics) -> tuple[str, str]:
    """What goes before and after code that uses floats. Integer code needs nothing, and builds under any flags."""
    return (_OPENING + _REPRODUCIBLE * numerics.reproducible).format(name=name), _CLOSING
