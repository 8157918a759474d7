/*
 * The inner loops for RISC-V's vectors, of any length. Lanes run along the channels. A vector of 32-bit sums is a group
 * of four registers, so it holds 16 channels where a register has 128 bits.
 */

//: EMX_RVV:
#include <riscv_vector.h>

//: emx_rvv_int32s: EMX_RVV
typedef vint32m4_t emx_rvv_int32s;

//: emx_rvv_int64s: EMX_RVV
/* The low words and the high words. */
typedef vint32m4x2_t emx_rvv_int64s;

//: emx_rvv_float32s: EMX_RVV float
typedef vfloat32m4_t emx_rvv_float32s;

//: emx_rvv_count: EMX_EXPANDED EMX_RVV
/* How many of the elements that are left the next vector takes. */
EMX_EXPANDED ptrdiff_t emx_rvv_count(ptrdiff_t left)
{
    return (ptrdiff_t)__riscv_vsetvl_e32m4((size_t)left);
}

//: emx_rvv_copy: EMX_EXPANDED EMX_RVV
EMX_EXPANDED void emx_rvv_copy(void *to, const void *from, ptrdiff_t bytes)
{
    for (size_t at = 0u, count; at < (size_t)bytes; at += count) {
        count = __riscv_vsetvl_e8m4((size_t)bytes - at);
        const vuint8m4_t x = __riscv_vle8_v_u8m4(&((const uint8_t *)from)[at], count);
        __riscv_vse8(&((uint8_t *)to)[at], x, count);
    }
}

//: emx_rvv_copy_uint8: EMX_EXPANDED EMX_RVV
/* Takes 128 off each byte. */
EMX_EXPANDED void emx_rvv_copy_uint8(void *to, const void *from, ptrdiff_t bytes)
{
    for (size_t at = 0u, count; at < (size_t)bytes; at += count) {
        count = __riscv_vsetvl_e8m4((size_t)bytes - at);
        const vuint8m4_t x = __riscv_vxor(__riscv_vle8_v_u8m4(&((const uint8_t *)from)[at], count), 128u, count);
        __riscv_vse8(&((uint8_t *)to)[at], x, count);
    }
}

//: emx_rvv_fill: EMX_EXPANDED EMX_RVV
EMX_EXPANDED void emx_rvv_fill(void *to, int32_t byte, ptrdiff_t bytes)
{
    for (size_t at = 0u, count; at < (size_t)bytes; at += count) {
        count = __riscv_vsetvl_e8m4((size_t)bytes - at);
        const vuint8m4_t x = __riscv_vmv_v_x_u8m4((uint8_t)byte, count);
        __riscv_vse8(&((uint8_t *)to)[at], x, count);
    }
}

//: emx_multiply_rvv_int8_4xn: EMX_SHARED EMX_RVV EMX_RVV_UNROLL
/* Four windows by a panel of channels. Rows of weights lie `stride` apart, and rows of sums 32. */
EMX_SHARED void emx_multiply_rvv_int8_4xn(int32_t *sums, const int8_t *x0, const int8_t *x1, const int8_t *x2, const int8_t *x3,
        const int8_t *weights, const int32_t *starts, ptrdiff_t depth, ptrdiff_t channels, ptrdiff_t stride)
{
    for (size_t at = 0u, count; at < (size_t)channels; at += count) {
        count = __riscv_vsetvl_e32m4((size_t)channels - at);
        const int8_t *w = &weights[at];
        vint32m4_t s0 = __riscv_vle32_v_i32m4(&starts[at], count), s1 = s0, s2 = s0, s3 = s0;
        EMX_RVV_UNROLL
        for (ptrdiff_t k = 0; k < depth; ++k) {
            const vint16m2_t v = __riscv_vsext_vf2(__riscv_vle8_v_i8m1(w, count), count);
            s0 = __riscv_vwmacc(s0, x0[k], v, count);
            s1 = __riscv_vwmacc(s1, x1[k], v, count);
            s2 = __riscv_vwmacc(s2, x2[k], v, count);
            s3 = __riscv_vwmacc(s3, x3[k], v, count);
            w = &w[stride];
        }
        __riscv_vse32(&sums[at], s0, count);
        __riscv_vse32(&sums[at + 32u], s1, count);
        __riscv_vse32(&sums[at + 64u], s2, count);
        __riscv_vse32(&sums[at + 96u], s3, count);
    }
}

//: emx_multiply_rvv_int8_1xn: EMX_SHARED EMX_RVV EMX_RVV_UNROLL
/* One window by a panel of channels. Rows of weights lie `stride` apart. */
EMX_SHARED void emx_multiply_rvv_int8_1xn(int32_t *sums, const int8_t *x0,
        const int8_t *weights, const int32_t *starts, ptrdiff_t depth, ptrdiff_t channels, ptrdiff_t stride)
{
    for (size_t at = 0u, count; at < (size_t)channels; at += count) {
        count = __riscv_vsetvl_e32m4((size_t)channels - at);
        const int8_t *w = &weights[at];
        vint32m4_t s0 = __riscv_vle32_v_i32m4(&starts[at], count);
        EMX_RVV_UNROLL
        for (ptrdiff_t k = 0; k < depth; ++k) {
            const vint16m2_t v = __riscv_vsext_vf2(__riscv_vle8_v_i8m1(w, count), count);
            s0 = __riscv_vwmacc(s0, x0[k], v, count);
            w = &w[stride];
        }
        __riscv_vse32(&sums[at], s0, count);
    }
}

//: emx_multiply_rvv_float32_4xn: EMX_SHARED EMX_RVV EMX_RVV_UNROLL float
/* Four windows by a panel of channels. Rows of weights lie `stride` apart, and rows of sums 32. */
EMX_SHARED void emx_multiply_rvv_float32_4xn(float *sums, const float *x0, const float *x1, const float *x2, const float *x3,
        const float *weights, ptrdiff_t depth, ptrdiff_t channels, ptrdiff_t stride)
{
    for (size_t at = 0u, count; at < (size_t)channels; at += count) {
        count = __riscv_vsetvl_e32m4((size_t)channels - at);
        const float *w = &weights[at];
        vfloat32m4_t s0 = __riscv_vfmv_v_f_f32m4(0.0f, count), s1 = s0, s2 = s0, s3 = s0;
        EMX_RVV_UNROLL
        for (ptrdiff_t k = 0; k < depth; ++k) {
            const vfloat32m4_t v = __riscv_vle32_v_f32m4(w, count);
            s0 = __riscv_vfmacc(s0, x0[k], v, count);
            s1 = __riscv_vfmacc(s1, x1[k], v, count);
            s2 = __riscv_vfmacc(s2, x2[k], v, count);
            s3 = __riscv_vfmacc(s3, x3[k], v, count);
            w = &w[stride];
        }
        __riscv_vse32(&sums[at], s0, count);
        __riscv_vse32(&sums[at + 32u], s1, count);
        __riscv_vse32(&sums[at + 64u], s2, count);
        __riscv_vse32(&sums[at + 96u], s3, count);
    }
}

//: emx_multiply_rvv_float32_1xn: EMX_SHARED EMX_RVV EMX_RVV_UNROLL float
/* One window by a panel of channels. Rows of weights lie `stride` apart. */
EMX_SHARED void emx_multiply_rvv_float32_1xn(float *sums, const float *x0,
        const float *weights, ptrdiff_t depth, ptrdiff_t channels, ptrdiff_t stride)
{
    for (size_t at = 0u, count; at < (size_t)channels; at += count) {
        count = __riscv_vsetvl_e32m4((size_t)channels - at);
        const float *w = &weights[at];
        vfloat32m4_t s0 = __riscv_vfmv_v_f_f32m4(0.0f, count);
        EMX_RVV_UNROLL
        for (ptrdiff_t k = 0; k < depth; ++k) {
            const vfloat32m4_t v = __riscv_vle32_v_f32m4(w, count);
            s0 = __riscv_vfmacc(s0, x0[k], v, count);
            w = &w[stride];
        }
        __riscv_vse32(&sums[at], s0, count);
    }
}

//: EMX_RVV_UNROLL:
#define EMX_RVV_UNROLL _Pragma("GCC unroll 4")

//: EMX_RVV_DEPTHWISE: EMX_RVV
/* The body of one pixel of a depthwise convolution, over `lines` of `taps`. `step` adds the tap at x and w to `s`. */
#define EMX_RVV_DEPTHWISE(type, nothing, step)                                                                     \
    for (size_t at = 0u, count; at < (size_t)channels; at += count) {                                              \
        count = __riscv_vsetvl_e32m4((size_t)channels - at);                                                       \
        type s = nothing;                                                                                          \
        for (ptrdiff_t line = 0; line < lines; ++line) {                                                           \
            for (ptrdiff_t tap = 0; tap < taps; ++tap) {                                                           \
                const void *const x = &input[(ptrdiff_t)at + (line * x_line) + (tap * x_tap)];                     \
                const void *const w = &weights[(ptrdiff_t)at + (line * w_line) + (tap * channels)];                \
                s = step;                                                                                          \
            }                                                                                                      \
        }                                                                                                          \
        __riscv_vse32(&sums[at], s, count);                                                                        \
    }

//: emx_depthwise_rvv_int8: EMX_SHARED EMX_RVV_DEPTHWISE
EMX_SHARED void emx_depthwise_rvv_int8(int32_t *sums, const int8_t *input, const int8_t *weights, ptrdiff_t channels,
        ptrdiff_t lines, ptrdiff_t taps, ptrdiff_t x_line, ptrdiff_t x_tap, ptrdiff_t w_line, int32_t zero)
{
    EMX_RVV_DEPTHWISE(vint32m4_t, __riscv_vmv_v_x_i32m4(0, count), __riscv_vwmacc(s,
            __riscv_vwsub_vx(__riscv_vle8_v_i8m1(x, count), (int8_t)zero, count),
            __riscv_vwcvt_x(__riscv_vle8_v_i8m1(w, count), count), count))
}

//: emx_depthwise_rvv_uint8: EMX_SHARED EMX_RVV_DEPTHWISE
EMX_SHARED void emx_depthwise_rvv_uint8(int32_t *sums, const uint8_t *input, const int8_t *weights, ptrdiff_t channels,
        ptrdiff_t lines, ptrdiff_t taps, ptrdiff_t x_line, ptrdiff_t x_tap, ptrdiff_t w_line, int32_t zero)
{
    EMX_RVV_DEPTHWISE(vint32m4_t, __riscv_vmv_v_x_i32m4(0, count), __riscv_vwmacc(s,
            __riscv_vreinterpret_i16m2(__riscv_vwsubu_vx(__riscv_vle8_v_u8m1(x, count), (uint8_t)zero, count)),
            __riscv_vwcvt_x(__riscv_vle8_v_i8m1(w, count), count), count))
}

//: emx_depthwise_rvv_float32: EMX_SHARED EMX_RVV_DEPTHWISE float
EMX_SHARED void emx_depthwise_rvv_float32(float *sums, const float *input, const float *weights, ptrdiff_t channels,
        ptrdiff_t lines, ptrdiff_t taps, ptrdiff_t x_line, ptrdiff_t x_tap, ptrdiff_t w_line)
{
    EMX_RVV_DEPTHWISE(vfloat32m4_t, __riscv_vfmv_v_f_f32m4(0.0f, count),
            __riscv_vfmacc(s, __riscv_vle32_v_f32m4(x, count), __riscv_vle32_v_f32m4(w, count), count))
}
