/*
 * quantized_conv: an ONNX model.
 * Written by emx-cgen 1.2.0 for the target x86-64-v3 (avx2, vector).
 * Model SHA-256: 8ad29411291dd48198e006e677f4988133cb3ee9c393e018c3f72ed658f9bed5
 * Options: --model-name quantized_conv --target x86-64-v3
 */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#ifndef QUANTIZED_CONV_EMX_H
#define QUANTIZED_CONV_EMX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What quantized_conv and quantized_conv_run return. */
#define QUANTIZED_CONV_OK 0
#define QUANTIZED_CONV_INDEX_OUT_OF_RANGE 1
#define QUANTIZED_CONV_CAPACITY_EXCEEDED 2
#define QUANTIZED_CONV_SHAPE_MISMATCH 3
#define QUANTIZED_CONV_WEIGHTS_NOT_LOADED 4
#define QUANTIZED_CONV_INVALID_VALUE 5
#define QUANTIZED_CONV_BUSY 6
#define QUANTIZED_CONV_NEEDS_RESET 7

#define QUANTIZED_CONV_WORKSPACE_BYTES 383u

/* Input "image": int8[1, 4, 4, 4] */
#define QUANTIZED_CONV_IMAGE_RANK 4
#define QUANTIZED_CONV_IMAGE_DIM0 1
#define QUANTIZED_CONV_IMAGE_DIM1 4
#define QUANTIZED_CONV_IMAGE_DIM2 4
#define QUANTIZED_CONV_IMAGE_DIM3 4
#define QUANTIZED_CONV_IMAGE_ELEMENTS 64
#define QUANTIZED_CONV_IMAGE_SCALE (0.05f) /* real = scale * (value - zero point) */
#define QUANTIZED_CONV_IMAGE_ZERO_POINT (-8)

/* Output "features": int8[1, 4, 4, 8] */
#define QUANTIZED_CONV_FEATURES_RANK 4
#define QUANTIZED_CONV_FEATURES_DIM0 1
#define QUANTIZED_CONV_FEATURES_DIM1 4
#define QUANTIZED_CONV_FEATURES_DIM2 4
#define QUANTIZED_CONV_FEATURES_DIM3 8
#define QUANTIZED_CONV_FEATURES_ELEMENTS 128
#define QUANTIZED_CONV_FEATURES_SCALE (0.05f) /* real = scale * (value - zero point) */
#define QUANTIZED_CONV_FEATURES_ZERO_POINT (-8)

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Runs the model in a workspace of its own. Define QUANTIZED_CONV_NO_STATIC_WORKSPACE to leave it out. Threads
 * of a hosted system may share it; else a call that finds it in use returns QUANTIZED_CONV_BUSY.
 */
#if defined(__cplusplus) || (defined(_MSC_VER) && !defined(__clang__))
int quantized_conv(const int8_t image[1][4][4][4], int8_t features[1][4][4][8]);
#else
int quantized_conv(const int8_t image[restrict 1][4][4][4], int8_t features[restrict 1][4][4][8]);
#endif

/* Reentrant: each concurrent call needs its own quantized_conv_workspace_bytes bytes, at any address. */
int quantized_conv_run(void *workspace, const int8_t *image, int8_t *features);
size_t quantized_conv_workspace_bytes(void);

/* The weights are in the program, so these three do nothing and return true. */
bool quantized_conv_load(const char *path);
bool quantized_conv_bind(const void *weights, size_t bytes);
bool quantized_conv_check_weights(const void *weights, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif

/* What this file assumes of the compiler's types. */
#if defined(CHAR_BIT) && (CHAR_BIT != 8)
#error "This model needs bytes of 8 bits."
#endif
#if defined(INT_MAX) && defined(PTRDIFF_MAX) && ((INT_MAX < 2147483647) || (PTRDIFF_MAX < 2147483647))
#error "This model needs an int and a ptrdiff_t of 32 bits or more. Small, fixed dimensions may lift that."
#endif
#if defined(FLT_MANT_DIG) && (FLT_MANT_DIG != 24)
#error "This model needs float to be IEEE binary32."
#endif

/* Define this as __attribute__((section("..."))) to place the weights. */
#ifndef QUANTIZED_CONV_WEIGHTS_SECTION
#define QUANTIZED_CONV_WEIGHTS_SECTION
#endif

/* Define this in the same way to place the layers and their inner loops. */
#ifdef QUANTIZED_CONV_CODE_SECTION
#define EMX_CODE QUANTIZED_CONV_CODE_SECTION
#endif

#if !defined(QUANTIZED_CONV_ALLOW_SLOW_BUILD) \
    && !(defined(__AVX2__) && defined(__FMA__))
#pragma message("warning: this model is tuned for AVX2, FMA, and is many times " \
    "slower without. Build it with -march=x86-64-v3, or write it anew with another --target.")
#endif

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
void quantized_conv_unsafe_math(void) __attribute__((error(
    "Clang cannot turn -freciprocal-math (of -ffast-math, -funsafe-math-optimizations) off here. "
    "Add -fno-fast-math for this file.")));
__attribute__((used)) static void quantized_conv_probe_math(float x)
{
    const union { float real; uint32_t bits; } quotient = {x / 3.0f}, product = {x * (1.0f / 3.0f)};
    if (__builtin_constant_p(quotient.bits ^ product.bits)) {
        quantized_conv_unsafe_math();
    }
}
#endif
#elif defined(__GNUC__)
#pragma GCC push_options
#if __FINITE_MATH_ONLY__ || defined(__NO_SIGNED_ZEROS__) || defined(__RECIPROCAL_MATH__) || \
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

#ifndef EMX_CODE
#define EMX_CODE
#endif

/* Each layer stays a function of its own: builds are quicker, and a profile or a map file shows it by name. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__AVX__) && (__GNUC__ == 12) && (__GNUC_MINOR__ < 3)
/* This GCC may copy a constant wrongly (its bug 108599), so layers must not see the values of the weights. */
#define EMX_LAYER EMX_CODE static __attribute__((noipa))
#elif defined(__GNUC__)
#define EMX_LAYER EMX_CODE static __attribute__((noinline))
#else
#define EMX_LAYER EMX_CODE static
#endif

/* Vectors wider than the machine's are passed only between static functions, so their ABI does not matter. */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#define EMX_VECTOR static inline __attribute__((always_inline, unused))

typedef int32_t emx_i32x8 __attribute__((vector_size(32), aligned(1), may_alias));

typedef uint16_t emx_u16x8 __attribute__((vector_size(16), aligned(1), may_alias));

/* Stores the low half of each lane. */
EMX_VECTOR void emx_store_halves_x8(void *target, emx_i32x8 x)
{
    *(emx_u16x8 *)target = __builtin_convertvector(x, emx_u16x8);
}

EMX_VECTOR emx_i32x8 emx_splat_int_x8(int32_t x)
{
    return x + (emx_i32x8){0};
}

typedef int32_t emx_i32x4 __attribute__((vector_size(16), aligned(1), may_alias));

typedef uint16_t emx_u16x4 __attribute__((vector_size(8), aligned(1), may_alias));

/* Stores the low half of each lane. */
EMX_VECTOR void emx_store_halves_x4(void *target, emx_i32x4 x)
{
    *(emx_u16x4 *)target = __builtin_convertvector(x, emx_u16x4);
}

EMX_VECTOR emx_i32x4 emx_splat_int_x4(int32_t x)
{
    return x + (emx_i32x4){0};
}

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define EMX_X86_LANES 16
#elif defined(__AVX2__)
#define EMX_X86_LANES 8
#else
#define EMX_X86_LANES 0
#endif

typedef int8_t emx_i8x8 __attribute__((vector_size(8), aligned(1), may_alias));

/* Four bytes, in the machine's order. */
EMX_VECTOR int32_t emx_load_word(const void *source)
{
    int32_t word;
    memcpy(&word, source, sizeof word);
    return word;
}

typedef int16_t emx_i16x8 __attribute__((vector_size(16), aligned(1), may_alias));

EMX_VECTOR emx_i32x8 emx_load_int8_x8(const void *source)
{
#if EMX_X86_LANES >= 8 && !defined(__SANITIZE_ADDRESS__)
    emx_i32x8 result;
    __asm__("vpmovsxbd %1, %0" : "=v"(result) : "m"(*(const emx_i8x8 *)source));
    return result;
#elif defined(__SSE2__) && !defined(__AVX__) && 8 == 4
    emx_i32x8 result = {emx_load_word(source)};
    __asm__("punpcklbw %0, %0\n\tpunpcklwd %0, %0\n\tpsrad $24, %0" : "+x"(result));
    return result;
#elif defined(__AARCH64EL__) && 8 == 4
    emx_i32x8 result;
    __asm__("sxtl %0.8h, %1.8b\n\tsxtl %0.4s, %0.4h" : "=w"(result) : "w"(emx_load_word(source)));
    return result;
#else
    return __builtin_convertvector(__builtin_convertvector(*(const emx_i8x8 *)source, emx_i16x8), emx_i32x8);
#endif
}

/* Clang would keep an epilogue's constants in registers, and a tile's sums in memory. */
EMX_VECTOR void emx_free_registers(void)
{
#if defined(__clang__) && defined(__x86_64__) && EMX_X86_LANES < 16
    __asm__ volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
                     "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
#endif
}

/* A register tile stays in registers only if the loops over it are unrolled. */
#if defined(__clang__) || (defined(__GNUC__) && (__GNUC__ >= 8))
#define EMX_UNROLL _Pragma("GCC unroll 32")
#else
#define EMX_UNROLL
#endif

#if defined(__clang__) || (defined(__GNUC__) && (__GNUC__ >= 8))
#define EMX_NO_UNROLL _Pragma("GCC unroll 1")
#else
#define EMX_NO_UNROLL
#endif

/* Four bytes in every lane. */
EMX_VECTOR emx_i32x8 emx_splat_word_x8(const void *source)
{
    return emx_splat_int_x8(emx_load_word(source));
}

typedef uint32_t emx_u32x8 __attribute__((vector_size(32), aligned(1), may_alias));

#if defined(__AVX512VNNI__)
#define EMX_X86_VNNI 1
#else
#define EMX_X86_VNNI 0
#endif

/* Adds to each lane the products of its two int16. */
EMX_VECTOR emx_i32x8 emx_dot_pairs_x8(emx_i32x8 sum, emx_i32x8 a, emx_i32x8 b)
{
#if EMX_X86_LANES == 16 && EMX_X86_VNNI
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(__clang__) && EMX_X86_LANES >= 8 && 8 == 8
    typedef int16_t halves __attribute__((vector_size(32))); /* Around assembly, Clang keeps the sums in memory. */
    return (emx_i32x8)((emx_u32x8)sum + (emx_u32x8)__builtin_ia32_pmaddwd256((halves)a, (halves)b));
#elif EMX_X86_LANES >= 8
    emx_i32x8 products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#elif defined(__SSE2__) && !defined(__AVX__) && 8 == 4
    __asm__("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(sum), "+x"(a) : "x"(b));
    return sum;
#elif defined(__wasm_simd128__) && 8 == 4
    typedef int16_t halves __attribute__((vector_size(16)));
    return (emx_i32x8)((emx_u32x8)sum + (emx_u32x8)__builtin_wasm_dot_s_i32x4_i16x8((halves)a, (halves)b));
#else
    const emx_i32x8 low = ((emx_i32x8)((emx_u32x8)a << 16) >> 16) * ((emx_i32x8)((emx_u32x8)b << 16) >> 16);
    return (emx_i32x8)((emx_u32x8)sum + (emx_u32x8)low + (emx_u32x8)((a >> 16) * (b >> 16)));
#endif
}

typedef int8_t emx_i8x16 __attribute__((vector_size(16), aligned(1), may_alias));

typedef int16_t emx_i16x16 __attribute__((vector_size(32), aligned(1), may_alias));

/* Two int8 for each lane, as two int16. */
EMX_VECTOR emx_i32x8 emx_load_pairs_x8(const void *source)
{
#if EMX_X86_LANES >= 8 && !defined(__SANITIZE_ADDRESS__)
    emx_i32x8 result;
    __asm__("vpmovsxbw %1, %0" : "=v"(result) : "m"(*(const emx_i16x8 *)source));
    return result;
#elif defined(__SSE2__) && !defined(__AVX__) && 8 == 4 && !defined(__SANITIZE_ADDRESS__)
    emx_i32x8 result;
    __asm__("movq %1, %0\n\tpunpcklbw %0, %0\n\tpsraw $8, %0" : "=x"(result) : "m"(*(const emx_i16x8 *)source));
    return result;
#else
    return (emx_i32x8)__builtin_convertvector(*(const emx_i8x16 *)source, emx_i16x16);
#endif
}

typedef float emx_f32x8 __attribute__((vector_size(32), aligned(1), may_alias));

typedef uint8_t emx_u8x8 __attribute__((vector_size(8), aligned(1), may_alias));

/* Stores the low byte of each lane. */
EMX_VECTOR void emx_store_bytes_x8(void *target, emx_i32x8 x)
{
#if EMX_X86_LANES == 16 && !defined(__SANITIZE_ADDRESS__)
    __asm__("vpmovdb %1, %0" : "=m"(*(emx_u8x8 *)target) : "v"(x));
#elif EMX_X86_LANES == 8 && 8 == 8
    const emx_i32x8 bytes = x & 0xFF;
    const emx_i32x4 *const halves = (const emx_i32x4 *)&bytes;
    emx_i32x4 packed;
    __asm__("vpackusdw %2, %1, %0\n\tvpackuswb %0, %0, %0" : "=x"(packed) : "x"(halves[0]), "x"(halves[1]));
    memcpy(target, &packed, 8u);
#elif defined(__AARCH64EL__) && 8 == 4
    __asm__("xtn %0.4h, %0.4s\n\txtn %0.8b, %0.8h" : "+w"(x));
    memcpy(target, &x, 4u);
#else
    *(emx_u8x8 *)target = __builtin_convertvector(__builtin_convertvector(x, emx_u16x8), emx_u8x8);
#endif
}

EMX_VECTOR emx_i32x8 emx_select_int_x8(emx_i32x8 mask, emx_i32x8 a, emx_i32x8 b)
{
    return (mask & a) | (~mask & b);
}

EMX_VECTOR emx_f32x8 emx_select_x8(emx_i32x8 mask, emx_f32x8 a, emx_f32x8 b)
{
    return (emx_f32x8)emx_select_int_x8(mask, (emx_i32x8)a, (emx_i32x8)b);
}

/* x where it is NaN. */
EMX_VECTOR emx_f32x8 emx_at_most_x8(emx_f32x8 x, emx_f32x8 bound)
{
#if EMX_X86_LANES >= 8
    emx_f32x8 result;
    __asm__("vminps %2, %1, %0" : "=v"(result) : "v"(bound), "v"(x));
    return result;
#elif defined(__SSE2__) && 8 == 4
    return __builtin_ia32_minps(bound, x);
#else
    return emx_select_x8(bound < x, bound, x);
#endif
}

/* x where it is NaN. */
EMX_VECTOR emx_f32x8 emx_at_least_x8(emx_f32x8 x, emx_f32x8 bound)
{
#if EMX_X86_LANES >= 8
    emx_f32x8 result;
    __asm__("vmaxps %2, %1, %0" : "=v"(result) : "v"(bound), "v"(x));
    return result;
#elif defined(__SSE2__) && 8 == 4
    return __builtin_ia32_maxps(bound, x);
#else
    return emx_select_x8(x < bound, bound, x);
#endif
}

/* For bounds under 2^22. NaN becomes the lower one. Adding 1.5 * 2^23 leaves the rounded value in the low bits. */
EMX_VECTOR emx_i32x8 emx_round_clamp_x8(emx_f32x8 x, emx_f32x8 lo, emx_f32x8 hi)
{
    const emx_f32x8 inside = emx_at_most_x8(emx_at_least_x8(lo, x), hi);
    return (emx_i32x8)(inside + 12582912.0f) - 0x4B400000;
}

EMX_VECTOR emx_f32x8 emx_splat_x8(float x)
{
    return x - (emx_f32x8){0};
}

/* filter_packed int8[1, 1, 3, 6, 1, 8, 2] */
static const int8_t quantized_conv_w1_filter_packed[288] __attribute__((aligned(64))) QUANTIZED_CONV_WEIGHTS_SECTION = {
    -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1,
    1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3,
    -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0,
    2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3,
    -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1,
    3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2,
    0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2,
    -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1,
    1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3,
    -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0,
    2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3,
    -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1,
    3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2,
    0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2,
    -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1,
    1, 3, 2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3,
    -2, 0, -1, 1, 0, 2, 1, 3, 2, -3, 3, -2, -3, -1, -2, 0,
    2, -3, 3, -2, -3, -1, -2, 0, -1, 1, 0, 2, 1, 3, 2, -3,
};

/* filter_offsets int32[8] */
static const int32_t quantized_conv_w2_filter_offsets[8] __attribute__((aligned(64))) QUANTIZED_CONV_WEIGHTS_SECTION = {
    24, 16, 8, 0, -8, -16,
    -24, 24,
};

/*
 * An operand for Transpose "to_nchw", Conv "conv", Relu "relu", QuantizeLinear "requantize"
 * in: int8[1, 4, 4, 4]
 * out: int16[1, 6, 6, 4]
 */
EMX_LAYER void layer1_conv_operand(const int8_t *restrict in, int16_t *restrict out)
{
    for (ptrdiff_t i = 0; i < 24; i += 8) {
        emx_store_halves_x8(&out[i], emx_splat_int_x8(-8));
    }
    for (ptrdiff_t h = 0; h < 4; ++h) {
        emx_store_halves_x4(&out[h * 24 + 24], emx_splat_int_x4(-8));
        for (ptrdiff_t i = 0; i < 16; i += 8) {
            emx_store_halves_x8(&out[h * 24 + i + 28], emx_load_int8_x8(&in[h * 16 + i]));
        }
        emx_store_halves_x4(&out[h * 24 + 44], emx_splat_int_x4(-8));
    }
    for (ptrdiff_t i = 0; i < 24; i += 8) {
        emx_store_halves_x8(&out[i + 120], emx_splat_int_x8(-8));
    }
}

/*
 * Conv "conv", Relu "relu", QuantizeLinear "requantize", Transpose "to_nhwc"
 * Kernel: AVX2 int8 tile
 * in: int16[1, 6, 6, 4]
 * weights: int8[1, 1, 3, 6, 1, 8, 2]
 * offsets: int32[8]
 * out: int8[1, 4, 4, 8], the axes [0, 2, 3, 1] of [1, 8, 4, 4]
 * Quantised input "planes": scale 0.05, zero point -8
 * Quantised weights "filter": scale 0.05, zero point 0
 * Quantised result "codes": scale 0.05, zero point -8
 */
EMX_LAYER void layer2_conv_relu_quantize_linear(const int16_t *restrict in, const int8_t *restrict weights,
        const int32_t *restrict offsets, int8_t *restrict out)
{
    for (ptrdiff_t h = 0; h < 4; ++h) {
        emx_free_registers();
        emx_i32x8 acc[4];
        EMX_UNROLL
        for (ptrdiff_t r = 0; r < 4; ++r) {
            acc[r] = emx_splat_int_x8(0);
        }
        for (ptrdiff_t tap = 0; tap < 3; ++tap) {
            EMX_NO_UNROLL
            for (ptrdiff_t k = 0; k < 6; ++k) {
                EMX_UNROLL
                for (ptrdiff_t r = 0; r < 4; ++r) {
                    const emx_i32x8 x = emx_splat_word_x8(&in[h * 24 + tap * 24 + r * 4 + k * 2]);
                    acc[r] = emx_dot_pairs_x8(acc[r], x, emx_load_pairs_x8(&weights[tap * 96 + k * 16]));
                }
            }
        }
        EMX_UNROLL
        for (ptrdiff_t r = 0; r < 4; ++r) {
            const emx_f32x8 t = __builtin_convertvector(
                    (emx_i32x8)((emx_u32x8)acc[r] - (emx_u32x8)*(const emx_i32x8 *)&offsets[0]), emx_f32x8);
            emx_store_bytes_x8(&out[h * 32 + r * 8],
                    emx_round_clamp_x8(t * 0.050000004f, emx_splat_x8(0.0f), emx_splat_x8(135.0f)) +
                    emx_splat_int_x8(-8));
        }
    }
}

bool quantized_conv_load(const char *path)
{
    (void)path; /* The weights are in the program. */
    return true;
}

bool quantized_conv_bind(const void *weights, size_t bytes)
{
    (void)weights;
    (void)bytes;
    return true;
}

bool quantized_conv_check_weights(const void *weights, size_t bytes)
{
    return quantized_conv_bind(weights, bytes);
}

size_t quantized_conv_workspace_bytes(void)
{
    return 383u;
}

int quantized_conv_run(void *workspace, const int8_t *image, int8_t *features)
{
    unsigned char *const base = workspace;
    unsigned char *const arena = &base[(0u - (uintptr_t)base) & 63u];

    /* The workspace. Buffers may overlap if no step needs both. */
    int16_t *const input_padded = (void *)&arena[0]; /* 320 bytes, steps 0 to 1 */

    /* Step 0: An operand for Transpose "to_nchw", Conv "conv", Relu "relu", QuantizeLinear "requantize" */
    layer1_conv_operand(image, input_padded);

    /*
     * Step 1: Conv "conv", Relu "relu", QuantizeLinear "requantize", Transpose "to_nhwc"
     * Quantised input "planes": scale 0.05, zero point -8
     * Quantised weights "filter": scale 0.05, zero point 0
     * Quantised result "codes": scale 0.05, zero point -8
     */
    layer2_conv_relu_quantize_linear(input_padded, quantized_conv_w1_filter_packed, quantized_conv_w2_filter_offsets,
            features);
    return QUANTIZED_CONV_OK;
}

#ifndef QUANTIZED_CONV_NO_STATIC_WORKSPACE
#if defined(QUANTIZED_CONV_WORKSPACE_SECTION) || \
        !(defined(__linux__) || defined(__unix__) || defined(__APPLE__) || defined(_WIN32))
#define EMX_STATIC_WORKSPACE
#endif
#ifdef EMX_STATIC_WORKSPACE
#if defined(_MSC_VER) && !defined(__GNUC__)
#include <intrin.h>
#endif
/* Gives the word, and replaces it if it is `expected`. */
static uintptr_t emx_swap(volatile uintptr_t *word, uintptr_t expected, uintptr_t next)
{
#if defined(__GNUC__) && \
        (defined(__linux__) || (defined(__GCC_ATOMIC_POINTER_LOCK_FREE) && (__GCC_ATOMIC_POINTER_LOCK_FREE == 2)))
    return __sync_val_compare_and_swap(word, expected, next);
#elif defined(_MSC_VER)
    return (uintptr_t)_InterlockedCompareExchangePointer((void *volatile *)word, (void *)next, (void *)expected);
#elif defined(__TINYC__) && (defined(__x86_64__) || defined(__i386__))
    __asm__ volatile("lock; cmpxchg %2, (%1)" : "+a"(expected) : "r"(word), "r"(next) : "memory");
    return expected;
#else
    /* This is enough for interrupts, which end before the code that they interrupted goes on. */
#ifdef __GNUC__
    __asm__ volatile("" ::: "memory");
#endif
    const uintptr_t found = *word;
    if (found == expected) {
        *word = next;
    }
#ifdef __GNUC__
    __asm__ volatile("" ::: "memory");
#endif
    return found;
#endif
}

/* Define this as __attribute__((section("..."))) to place the static workspace. */
#ifndef QUANTIZED_CONV_WORKSPACE_SECTION
#define QUANTIZED_CONV_WORKSPACE_SECTION
#endif

static volatile uintptr_t emx_user;

/* Takes the static workspace and gives 0, or gives -1 if another call is using it. It never waits. */
static int emx_claim(int count)
{
    (void)count;
    return (emx_swap(&emx_user, 0u, 1u) == 0u) ? 0 : -1;
}

static void emx_release(int first, int count)
{
    (void)first;
    (void)count;
    (void)emx_swap(&emx_user, 1u, 0u);
}

#endif

int quantized_conv(const int8_t image[restrict 1][4][4][4], int8_t features[restrict 1][4][4][8])
{
    int status = QUANTIZED_CONV_BUSY;
#ifdef EMX_STATIC_WORKSPACE
    static union {
        unsigned char bytes[383u];
        int16_t as_int16[(383u + sizeof(int16_t) - 1u) / sizeof(int16_t)];
    } workspace QUANTIZED_CONV_WORKSPACE_SECTION;
    const int emx_first = emx_claim(1);
    if (emx_first >= 0) {
        status = quantized_conv_run(workspace.bytes, (const int8_t *)image, (int8_t *)features);
        emx_release(emx_first, 1);
    }
#else
    union {
        unsigned char bytes[383u];
        int16_t as_int16[(383u + sizeof(int16_t) - 1u) / sizeof(int16_t)];
    } workspace;
    status = quantized_conv_run(workspace.bytes, (const int8_t *)image, (int8_t *)features);
#endif
    return status;
}
#endif

#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma float_control(pop)
#pragma clang diagnostic pop
#elif defined(__GNUC__)
#pragma GCC pop_options
#endif
