/*
 * classifier: an ONNX model.
 * Written by emx-cgen 1.2.0 for the target generic.
 * Model SHA-256: 48071f8d9c241663d856840bada08c24660fe919b8b32749ed0a2796cffc3d94
 * Options: --model-name classifier
 */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#ifndef CLASSIFIER_EMX_H
#define CLASSIFIER_EMX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What classifier and classifier_run return. */
#define CLASSIFIER_OK 0
#define CLASSIFIER_INDEX_OUT_OF_RANGE 1
#define CLASSIFIER_CAPACITY_EXCEEDED 2
#define CLASSIFIER_SHAPE_MISMATCH 3
#define CLASSIFIER_WEIGHTS_NOT_LOADED 4
#define CLASSIFIER_INVALID_VALUE 5
#define CLASSIFIER_BUSY 6
#define CLASSIFIER_NEEDS_RESET 7

#define CLASSIFIER_WORKSPACE_BYTES 47u

/* Input "features": float32[1, 16] */
#define CLASSIFIER_FEATURES_RANK 2
#define CLASSIFIER_FEATURES_DIM0 1
#define CLASSIFIER_FEATURES_DIM1 16
#define CLASSIFIER_FEATURES_ELEMENTS 16

/* Output "probabilities": float32[1, 8] */
#define CLASSIFIER_PROBABILITIES_RANK 2
#define CLASSIFIER_PROBABILITIES_DIM0 1
#define CLASSIFIER_PROBABILITIES_DIM1 8
#define CLASSIFIER_PROBABILITIES_ELEMENTS 8

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Runs the model in a workspace of its own. Define CLASSIFIER_NO_STATIC_WORKSPACE to leave it out. Threads of a
 * hosted system may share it; else a call that finds it in use returns CLASSIFIER_BUSY.
 */
#if defined(__cplusplus) || (defined(_MSC_VER) && !defined(__clang__))
int classifier(const float features[1][16], float probabilities[1][8]);
#else
int classifier(const float features[restrict 1][16], float probabilities[restrict 1][8]);
#endif

/* Reentrant: each concurrent call needs its own classifier_workspace_bytes bytes, at any address. */
int classifier_run(void *workspace, const float *features, float *probabilities);
size_t classifier_workspace_bytes(void);

/* The weights are in the program, so these three do nothing and return true. */
bool classifier_load(const char *path);
bool classifier_bind(const void *weights, size_t bytes);
bool classifier_check_weights(const void *weights, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif

/* What this file assumes of the compiler's types. */
#if defined(CHAR_BIT) && (CHAR_BIT != 8)
#error "This model needs bytes of 8 bits."
#endif
#if defined(FLT_MANT_DIG) && (FLT_MANT_DIG != 24)
#error "This model needs float to be IEEE binary32."
#endif

/* Define this as __attribute__((section("..."))) to place the weights. */
#ifndef CLASSIFIER_WEIGHTS_SECTION
#define CLASSIFIER_WEIGHTS_SECTION
#endif

/* Define this in the same way to place the layers and their inner loops. */
#ifdef CLASSIFIER_CODE_SECTION
#define EMX_CODE CLASSIFIER_CODE_SECTION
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
void classifier_unsafe_math(void) __attribute__((error(
    "Clang cannot turn -freciprocal-math (of -ffast-math, -funsafe-math-optimizations) off here. "
    "Add -fno-fast-math for this file.")));
__attribute__((used)) static void classifier_probe_math(float x)
{
    const union { float real; uint32_t bits; } quotient = {x / 3.0f}, product = {x * (1.0f / 3.0f)};
    if (__builtin_constant_p(quotient.bits ^ product.bits)) {
        classifier_unsafe_math();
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
#if defined(__GNUC__) && !defined(__clang__) && defined(__ARM_FEATURE_MVE)
/* GCC's vectors for Helium spill a register tile, which doubles its instructions. */
#define EMX_LAYER EMX_CODE static __attribute__((noinline, optimize("no-tree-vectorize")))
#elif defined(__GNUC__) && !defined(__clang__) && defined(__AVX__) && (__GNUC__ == 12) && (__GNUC_MINOR__ < 3)
/* This GCC may copy a constant wrongly (its bug 108599), so layers must not see the values of the weights. */
#define EMX_LAYER EMX_CODE static __attribute__((noipa))
#elif defined(__GNUC__)
#define EMX_LAYER EMX_CODE static __attribute__((noinline))
#else
#define EMX_LAYER EMX_CODE static
#endif

/* Unlike fmaxf, it passes NaN on. */
static inline float emx_maxf(float a, float b)
{
    return ((a < b) || (b != b)) ? b : a;
}

/* weights float32[16, 8] */
static const float classifier_w1_weights[128] CLASSIFIER_WEIGHTS_SECTION = {
    -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f,
    0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f,
    0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f,
    0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f,
    0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f,
    -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f,
    -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f,
    -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f,
    0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f,
    0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f,
    0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f,
    0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f,
    -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f,
    -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f,
    -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f,
    0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f,
    0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f,
    0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f,
    0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f, -0.500000000f,
    -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f, -0.750000000f,
    -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f, 0.750000000f,
    -0.750000000f, -0.500000000f,
};

/* bias float32[8] */
static const float classifier_w2_bias[8] CLASSIFIER_WEIGHTS_SECTION = {
    -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f,
    0.750000000f, -0.750000000f,
};

/*
 * Gemm "dense"
 * in: float32[1, 16]
 * weights: float32[16, 8]
 * weights_2: float32[8]
 * out: float32[1, 8]
 */
EMX_LAYER void layer1_gemm(const float *restrict in, const float *restrict weights, const float *restrict weights_2,
        float *restrict out)
{
    for (ptrdiff_t i1 = 0; i1 < 8; ++i1) {
        float sum = 0.0f;
        for (ptrdiff_t k = 0; k < 16; ++k) {
            sum += in[k] * weights[k * 8 + i1];
        }
        out[i1] = sum + weights_2[i1];
    }
}

/*
 * Softmax "softmax"
 * in: float32[1, 8]
 * out: float32[1, 8]
 */
EMX_LAYER void layer2_softmax(const float *restrict in, float *restrict out)
{
    float greatest = -INFINITY;
    for (ptrdiff_t k = 0; k < 8; ++k) {
        greatest = emx_maxf(greatest, in[k]);
    }
    for (ptrdiff_t i1 = 0; i1 < 8; ++i1) {
        out[i1] = expf(in[i1] - greatest);
    }
    float sum = 0.0f;
    for (ptrdiff_t k = 0; k < 8; ++k) {
        sum += out[k];
    }
    for (ptrdiff_t i1 = 0; i1 < 8; ++i1) {
        out[i1] = out[i1] / sum;
    }
}

bool classifier_load(const char *path)
{
    (void)path; /* The weights are in the program. */
    return true;
}

bool classifier_bind(const void *weights, size_t bytes)
{
    (void)weights;
    (void)bytes;
    return true;
}

bool classifier_check_weights(const void *weights, size_t bytes)
{
    return classifier_bind(weights, bytes);
}

size_t classifier_workspace_bytes(void)
{
    return 47u;
}

int classifier_run(void *workspace, const float *features, float *probabilities)
{
    unsigned char *const base = workspace;
    unsigned char *const arena = &base[(0u - (uintptr_t)base) & 15u];

    /* The workspace. Buffers may overlap if no step needs both. */
    float *const logits = (void *)&arena[0]; /* 32 bytes, steps 0 to 1 */

    /* Step 0: Gemm "dense" */
    layer1_gemm(features, classifier_w1_weights, classifier_w2_bias, logits);

    /* Step 1: Softmax "softmax" */
    layer2_softmax(logits, probabilities);
    return CLASSIFIER_OK;
}

#ifndef CLASSIFIER_NO_STATIC_WORKSPACE
#if defined(CLASSIFIER_WORKSPACE_SECTION) || \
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
#ifndef CLASSIFIER_WORKSPACE_SECTION
#define CLASSIFIER_WORKSPACE_SECTION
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

int classifier(const float features[restrict 1][16], float probabilities[restrict 1][8])
{
    int status = CLASSIFIER_BUSY;
#ifdef EMX_STATIC_WORKSPACE
    static union {
        unsigned char bytes[47u];
        float as_float[(47u + sizeof(float) - 1u) / sizeof(float)];
    } workspace CLASSIFIER_WORKSPACE_SECTION;
    const int emx_first = emx_claim(1);
    if (emx_first >= 0) {
        status = classifier_run(workspace.bytes, (const float *)features, (float *)probabilities);
        emx_release(emx_first, 1);
    }
#else
    union {
        unsigned char bytes[47u];
        float as_float[(47u + sizeof(float) - 1u) / sizeof(float)];
    } workspace;
    status = classifier_run(workspace.bytes, (const float *)features, (float *)probabilities);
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
