/*
 * embedding_loop: an ONNX model.
 * Written by emx-cgen 1.2.0 for the target generic.
 * Model SHA-256: e48ada9db62e6cc8e5bb2a947712393b72ebeb69f0a23cb8e07747c6b868f7ff
 * Options: --model-name embedding_loop
 */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#ifndef EMBEDDING_LOOP_EMX_H
#define EMBEDDING_LOOP_EMX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What embedding_loop and embedding_loop_run return. */
#define EMBEDDING_LOOP_OK 0
#define EMBEDDING_LOOP_INDEX_OUT_OF_RANGE 1
#define EMBEDDING_LOOP_CAPACITY_EXCEEDED 2
#define EMBEDDING_LOOP_SHAPE_MISMATCH 3
#define EMBEDDING_LOOP_WEIGHTS_NOT_LOADED 4
#define EMBEDDING_LOOP_INVALID_VALUE 5
#define EMBEDDING_LOOP_BUSY 6
#define EMBEDDING_LOOP_NEEDS_RESET 7

#define EMBEDDING_LOOP_WORKSPACE_BYTES 47u

/* Input "ids": int64[tokens] */
#define EMBEDDING_LOOP_IDS_RANK 1
#define EMBEDDING_LOOP_IDS_ELEMENTS(tokens) ((ptrdiff_t)(tokens))

/* Input "rounds": int64[] */
#define EMBEDDING_LOOP_ROUNDS_RANK 0
#define EMBEDDING_LOOP_ROUNDS_ELEMENTS 1

/* Output "state": float32[3] */
#define EMBEDDING_LOOP_STATE_RANK 1
#define EMBEDDING_LOOP_STATE_DIM0 3
#define EMBEDDING_LOOP_STATE_ELEMENTS 3

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Runs the model in a workspace of its own. Define EMBEDDING_LOOP_NO_STATIC_WORKSPACE to leave it out. Threads
 * of a hosted system may share it; else a call that finds it in use returns EMBEDDING_LOOP_BUSY.
 */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wvla"
#endif
#if defined(__cplusplus) || defined(__TINYC__) || defined(__STDC_NO_VLA__) || (defined(_MSC_VER) && !defined(__clang__))
int embedding_loop(int tokens, const int64_t ids[], const int64_t rounds[1], float state[3]);
#else
int embedding_loop(int tokens, const int64_t ids[restrict tokens], const int64_t rounds[restrict 1],
        float state[restrict 3]);
#endif
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

/* Reentrant: each concurrent call needs its own embedding_loop_workspace_bytes bytes, at any address. */
int embedding_loop_run(void *workspace, int tokens, const int64_t *ids, const int64_t *rounds, float *state);
size_t embedding_loop_workspace_bytes(int tokens);

/* The weights are in the program, so these three do nothing and return true. */
bool embedding_loop_load(const char *path);
bool embedding_loop_bind(const void *weights, size_t bytes);
bool embedding_loop_check_weights(const void *weights, size_t bytes);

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
#ifndef EMBEDDING_LOOP_WEIGHTS_SECTION
#define EMBEDDING_LOOP_WEIGHTS_SECTION
#endif

/* Define this in the same way to place the layers and their inner loops. */
#ifdef EMBEDDING_LOOP_CODE_SECTION
#define EMX_CODE EMBEDDING_LOOP_CODE_SECTION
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
void embedding_loop_unsafe_math(void) __attribute__((error(
    "Clang cannot turn -freciprocal-math (of -ffast-math, -funsafe-math-optimizations) off here. "
    "Add -fno-fast-math for this file.")));
__attribute__((used)) static void embedding_loop_probe_math(float x)
{
    const union { float real; uint32_t bits; } quotient = {x / 3.0f}, product = {x * (1.0f / 3.0f)};
    if (__builtin_constant_p(quotient.bits ^ product.bits)) {
        embedding_loop_unsafe_math();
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

/* Data as an index. No extent reaches the clamp, and sums of clamped values cannot overflow. */
static inline ptrdiff_t emx_index(int64_t x)
{
    const int64_t limit = INT64_C(1) << 29;
    return (ptrdiff_t)((x > limit) ? limit : ((x < -limit) ? -limit : x));
}

#if defined(__clang__) || (defined(__GNUC__) && (__GNUC__ >= 8))
#define EMX_NO_UNROLL _Pragma("GCC unroll 1")
#else
#define EMX_NO_UNROLL
#endif

static inline bool emx_addressable(uint64_t bytes)
{
    return (bytes < ((uint64_t)1 << 34)) && (bytes <= (uint64_t)PTRDIFF_MAX);
}

/* The magnitude of a product, taking a factor of 0 as 1. It stops growing at 2^56, which is past every limit. */
static inline uint64_t emx_times(uint64_t size, int64_t factor)
{
    const uint64_t most = (uint64_t)1 << 56;
    const uint64_t times = (factor < 0) ? (0u - (uint64_t)factor) : (uint64_t)((factor > 1) ? factor : 1);
    const bool is_small = ((size | times) >> 28) == 0u;
    return (is_small || (size < (most / times))) ? (size * times) : most;
}

/* table float32[5, 3] */
static const float embedding_loop_w1_table[15] EMBEDDING_LOOP_WEIGHTS_SECTION = {
    -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f, 0.500000000f,
    0.750000000f, -0.750000000f, -0.500000000f, -0.250000000f, 0.00000000f, 0.250000000f,
    0.500000000f, 0.750000000f, -0.750000000f,
};

/* Gather "embed": fails if an index is out of range for an axis of extent 5 */
EMX_LAYER int layer1_check_gather(ptrdiff_t tokens, const int64_t *restrict in)
{
    bool all = true;
    for (ptrdiff_t k = 0; k < tokens; ++k) {
        all = all && ((0 <= emx_index(in[k]) + 5) && (emx_index(in[k]) + 5 < 10));
    }
    if (!all) {
        return EMBEDDING_LOOP_INDEX_OUT_OF_RANGE;
    }
    return EMBEDDING_LOOP_OK;
}

/*
 * Gather "embed", ReduceMean "pool", Loop "settle"
 * in: int64[tokens]
 * weights: float32[5, 3]
 * out: float32[3]
 */
EMX_LAYER void layer2_gather_reduce_mean_loop(ptrdiff_t tokens, const int64_t *restrict in,
        const float *restrict weights, float *restrict out)
{
    for (ptrdiff_t i = 0; i < 3; ++i) {
        float sum = 0.0f;
        float partial = 0.0f;
        EMX_NO_UNROLL
        for (ptrdiff_t block = 0; block < tokens; block += 512) {
            const ptrdiff_t end = (block + 512 < tokens) ? block + 512 : tokens;
            for (ptrdiff_t k = block; k < end; ++k) {
                const ptrdiff_t at = emx_index(in[k]);
                partial += weights[((at < 0) ? at + 5 : at) * 3 + i];
            }
            if (block + 512 <= tokens) {
                const float carried = sum + partial;
                const float lost = partial - (carried - sum);
                sum = carried;
                partial = (fabsf(lost) < INFINITY) ? lost : 0.0f;
            }
        }
        sum += partial;
        out[i] = sum / (float)tokens;
    }
}

/*
 * Loop "settle", Tanh "squash"
 * in: float32[3]
 * out: float32[3]
 */
EMX_LAYER void layer3_loop_tanh(const float *restrict in, float *restrict out)
{
    for (ptrdiff_t i = 0; i < 3; ++i) {
        out[i] = tanhf(in[i]);
    }
}

/*
 * Copy
 * in: float32[3]
 * out: float32[3]
 */
EMX_LAYER void layer4_copy(const float *restrict in, float *restrict out)
{
    for (ptrdiff_t i = 0; i < 3; ++i) {
        out[i] = in[i];
    }
}

bool embedding_loop_load(const char *path)
{
    (void)path; /* The weights are in the program. */
    return true;
}

bool embedding_loop_bind(const void *weights, size_t bytes)
{
    (void)weights;
    (void)bytes;
    return true;
}

bool embedding_loop_check_weights(const void *weights, size_t bytes)
{
    return embedding_loop_bind(weights, bytes);
}

static bool embedding_loop_fits(int tokens)
{
    if ((tokens < 0) || (tokens > 536870911)) {
        return false;
    }
    if (!emx_addressable(emx_times(8uLL, tokens))) {
        return false;
    }
    return true;
}

size_t embedding_loop_workspace_bytes(int tokens)
{
    (void)tokens;
    return 47u;
}

int embedding_loop_run(void *workspace, int tokens, const int64_t *ids, const int64_t *rounds, float *state)
{
    if (!embedding_loop_fits(tokens)) {
        return (tokens < 0) ? EMBEDDING_LOOP_SHAPE_MISMATCH : EMBEDDING_LOOP_CAPACITY_EXCEEDED;
    }
    unsigned char *const base = workspace;
    unsigned char *const arena = &base[(0u - (uintptr_t)base) & 15u];
    int status;

    /* The workspace. Buffers may overlap if no step needs both. */
    float *const start = (void *)&arena[0]; /* 16 bytes, steps 2 to 3 */
    float *const new_t = (void *)&arena[0]; /* 16 bytes, steps 8 to 9 */
    float *const state0 = (void *)&arena[16]; /* 16 bytes, steps 3 to 12 */
    ptrdiff_t trips = 0;
    ptrdiff_t count = 0;

    /* Step 0: Gather "embed" */
    status = layer1_check_gather((ptrdiff_t)tokens, ids);
    if (status != EMBEDDING_LOOP_OK) {
        return status;
    }
    const ptrdiff_t at = emx_index(rounds[0]);
    trips = (at > 0) ? at : 0;

    /* Step 2: Gather "embed", ReduceMean "pool", Loop "settle" */
    layer2_gather_reduce_mean_loop((ptrdiff_t)tokens, ids, embedding_loop_w1_table, start);
    for (ptrdiff_t i = 0; i < 3; ++i) {
        state0[i] = start[i];
    }
    count = 0;

    /* Step 5: Loop "settle" */
    for (;;) {
        if (trips <= count) {
            break;
        }

        /* Step 8: Loop "settle", Tanh "squash" */
        layer3_loop_tanh(state0, new_t);
        for (ptrdiff_t i = 0; i < 3; ++i) {
            state0[i] = new_t[i];
        }

        /* Step 10: Loop "settle": fails if count exceeds its capacity of 536870911 */
        if (536870911 < count + 1) {
            return EMBEDDING_LOOP_CAPACITY_EXCEEDED;
        }
        count = count + 1;
    }

    /* Step 12: Copy */
    layer4_copy(state0, state);
    return EMBEDDING_LOOP_OK;
}

#ifndef EMBEDDING_LOOP_NO_STATIC_WORKSPACE
#if defined(EMBEDDING_LOOP_WORKSPACE_SECTION) || \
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
#ifndef EMBEDDING_LOOP_WORKSPACE_SECTION
#define EMBEDDING_LOOP_WORKSPACE_SECTION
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

#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wvla"
#endif
#if defined(__TINYC__) || defined(__STDC_NO_VLA__) || (defined(_MSC_VER) && !defined(__clang__))
int embedding_loop(int tokens, const int64_t ids[], const int64_t rounds[1], float state[3])
#else
int embedding_loop(int tokens, const int64_t ids[restrict tokens], const int64_t rounds[restrict 1],
        float state[restrict 3])
#endif
{
    int status = EMBEDDING_LOOP_BUSY;
#ifdef EMX_STATIC_WORKSPACE
    static union {
        unsigned char bytes[47u];
        float as_float[(47u + sizeof(float) - 1u) / sizeof(float)];
    } workspace EMBEDDING_LOOP_WORKSPACE_SECTION;
    const int emx_first = emx_claim(1);
    if (emx_first >= 0) {
        status =
                embedding_loop_run(workspace.bytes, tokens, (const int64_t *)ids, (const int64_t *)rounds,
                (float *)state);
        emx_release(emx_first, 1);
    }
#else
    union {
        unsigned char bytes[47u];
        float as_float[(47u + sizeof(float) - 1u) / sizeof(float)];
    } workspace;
    status = embedding_loop_run(workspace.bytes, tokens, (const int64_t *)ids, (const int64_t *)rounds, (float *)state);
#endif
    return status;
}
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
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
