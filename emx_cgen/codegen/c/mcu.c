/* The inner loops of the integer kernels for microcontrollers, in plain C. kernels/mcu.py describes the layouts. */

//: EMX_SHARED int16: EMX_CODE
/* One copy serves all layers. GCC's early scheduling and unrolling would push the sums out of their registers. */
#if defined(__clang__) || (defined(__GNUC__) && (__GNUC__ < 8))
#define EMX_SHARED EMX_CODE static __attribute__((noinline))
#elif defined(__GNUC__)
#define EMX_SHARED EMX_CODE \
    static __attribute__((noipa, optimize("O2", "no-schedule-insns", "no-tree-ter", "no-tree-vectorize")))
#else
#define EMX_SHARED EMX_CODE static
#endif

//: EMX_EXPANDED int16:
/* For code that takes its shape from constant arguments. */
#if defined(__GNUC__)
#define EMX_EXPANDED static inline __attribute__((always_inline))
#else
#define EMX_EXPANDED static inline
#endif

//: emx_store_sums int16: EMX_EXPANDED EMX_UNROLL
EMX_EXPANDED void emx_store_sums(int32_t *to, const int32_t *sums, ptrdiff_t count)
{
    EMX_UNROLL
    for (ptrdiff_t i = 0; i < count; ++i) {
        to[i] = sums[i];
    }
}

//: emx_centred int16: EMX_EXPANDED
/* A byte as the number that it stands for, less the zero point. `flip` is 128 for signed bytes, and 0 otherwise. */
EMX_EXPANDED int16_t emx_centred(uint8_t byte, int32_t flip, int32_t zero)
{
    const uint32_t biased = (uint32_t)byte ^ (uint32_t)flip;
    const int32_t centred = (int32_t)biased - zero;
    return (int16_t)centred;
}

//: emx_gather int16: EMX_SHARED emx_centred
/* Copies one window, less the zero point, into every `rows`th element. A negative tap is padding. */
EMX_SHARED void emx_gather(int16_t *window, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, ptrdiff_t rows)
{
    const uint8_t *const bytes = input;
    ptrdiff_t at = 0;
    for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
        const ptrdiff_t end = at + (channels * rows);
        if (taps[tap] < 0) {
            for (; at != end; at += rows) {
                window[at] = 0;
            }
        } else {
            const uint8_t *x = &bytes[taps[tap]];
            for (; at != end; at += rows) {
                window[at] = emx_centred(*x, flip, zero);
                ++x;
            }
        }
    }
}

//: emx_gather_runs int16: EMX_SHARED emx_centred
/* Copies one window, less the zero point, in runs that take turns with those of the other rows. */
EMX_SHARED void emx_gather_runs(int16_t *window, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, ptrdiff_t rows, ptrdiff_t run)
{
    const uint8_t *const bytes = input;
    ptrdiff_t k = 0;
    for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
        const ptrdiff_t start = taps[tap];
        for (ptrdiff_t channel = 0; channel < channels; ++channel) {
            const size_t whole_runs = (size_t)k & (0u - (size_t)run);
            window[k + ((ptrdiff_t)whole_runs * (rows - 1))] =
                (start < 0) ? 0 : emx_centred(bytes[start + channel], flip, zero);
            ++k;
        }
    }
}

//: emx_gather_wide int16: EMX_SHARED
/* As emx_gather_runs, for 16-bit input, which keeps its zero point. */
EMX_SHARED void emx_gather_wide(int16_t *window, const int16_t *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int16_t padding, ptrdiff_t rows, ptrdiff_t run)
{
    const ptrdiff_t gap = run * (rows - 1);
    ptrdiff_t at = 0;
    ptrdiff_t end_of_run = run;
    for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
        const int16_t *x = (taps[tap] < 0) ? &padding : &input[taps[tap]];
        const ptrdiff_t step = (taps[tap] < 0) ? 0 : 1;
        for (ptrdiff_t left = channels; left != 0; --left) {
            window[at] = *x;
            x = &x[step];
            ++at;
            if (at == end_of_run) {
                at += gap;
                end_of_run = at + run;
            }
        }
    }
}

//: emx_multiply int16: EMX_EXPANDED EMX_UNROLL emx_store_sums
/* The sums of `rows` windows with each channel, `columns` channels at a time. The depth is a multiple of 4. */
EMX_EXPANDED void emx_multiply(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels, ptrdiff_t rows, ptrdiff_t columns)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[rows * depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += columns) {
        int32_t s[16] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
        const int16_t *x = windows;
        do {
            EMX_UNROLL
            for (ptrdiff_t k = 0; k < 4; ++k) {
                EMX_UNROLL
                for (ptrdiff_t i = 0; i < (rows * columns); ++i) {
                    const ptrdiff_t row = i / columns;
                    const ptrdiff_t column = i % columns;
                    s[(column * rows) + row] += (int32_t)x[(k * rows) + row] * w[(k * columns) + column];
                }
            }
            w = &w[4 * columns];
            x = &x[4 * rows];
        } while (x != end);
        emx_store_sums(&sums[channel * rows], s, rows * columns);
    }
}

//: emx_multiply_4x2 int16: EMX_SHARED emx_multiply
/* Eight sums, two weights, an input and the pointers fill the registers of a Cortex-M3. */
EMX_SHARED void emx_multiply_4x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply(sums, windows, weights, depth, channels, 4, 2);
}

//: emx_multiply_4x4 int16: EMX_SHARED emx_multiply
/* For 32 registers. */
EMX_SHARED void emx_multiply_4x4(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply(sums, windows, weights, depth, channels, 4, 4);
}

//: emx_multiply_2x2 int16: EMX_SHARED emx_multiply
/* For the eight low registers of a Cortex-M0. */
EMX_SHARED void emx_multiply_2x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply(sums, windows, weights, depth, channels, 2, 2);
}

//: emx_multiply_1x4 int16: EMX_SHARED emx_multiply
/* One window, as in a dense layer. */
EMX_SHARED void emx_multiply_1x4(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply(sums, windows, weights, depth, channels, 1, 4);
}

//: emx_multiply_1x1 int16: EMX_SHARED emx_multiply
/* A dense layer so thin that blocks of four channels would be mostly padding. */
EMX_SHARED void emx_multiply_1x1(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply(sums, windows, weights, depth, channels, 1, 1);
}

//: emx_depthwise_of int16: EMX_EXPANDED EMX_UNROLL emx_store_sums
EMX_EXPANDED void emx_depthwise_of(bool is_signed, int32_t *sums, const void *input, const int32_t *taps,
        ptrdiff_t tap_count, ptrdiff_t channels, int32_t zero, const int8_t *weights)
{
    const int8_t *w = weights;
    const int32_t *const end = &taps[tap_count];
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        const uint8_t *const bytes = &((const uint8_t *)input)[channel];
        int32_t s[4] = {0, 0, 0, 0};
        const int32_t *tap = taps;
        do {
            if (*tap >= 0) {
                const uint8_t *const x = &bytes[*tap];
                EMX_UNROLL
                for (ptrdiff_t lane = 0; lane < 4; ++lane) {
                    s[lane] += ((is_signed ? (int32_t)(int8_t)x[lane] : (int32_t)x[lane]) - zero) * w[lane];
                }
            }
            w = &w[4];
            ++tap;
        } while (tap != end);
        emx_store_sums(&sums[channel], s, 4);
    }
}

//: emx_depthwise int16: EMX_SHARED emx_depthwise_of
/* The sums of one pixel of a depthwise convolution, four channels at a time. */
EMX_SHARED void emx_depthwise(int32_t *sums, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, const int8_t *weights)
{
    if (flip != 0) {
        emx_depthwise_of(true, sums, input, taps, tap_count, channels, zero - flip, weights);
    } else {
        emx_depthwise_of(false, sums, input, taps, tap_count, channels, zero, weights);
    }
}

//: emx_depthwise_wide int16: EMX_SHARED EMX_UNROLL emx_store_sums
/* The same for 16-bit input, which keeps its zero point. */
EMX_SHARED void emx_depthwise_wide(int32_t *sums, const int16_t *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int16_t padding, const int8_t *weights)
{
    const int16_t border[4] = {padding, padding, padding, padding};
    const int8_t *w = weights;
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        int32_t s[4] = {0, 0, 0, 0};
        for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
            const int16_t *const x = (taps[tap] < 0) ? border : &input[taps[tap] + channel];
            EMX_UNROLL
            for (ptrdiff_t lane = 0; lane < 4; ++lane) {
                s[lane] += (int32_t)x[lane] * w[lane];
            }
            w = &w[4];
        }
        emx_store_sums(&sums[channel], s, 4);
    }
}

//: emx_saturate_int8 int16:
static inline int32_t emx_saturate_int8(int32_t x)
{
#if defined(__ARM_FEATURE_SAT) && defined(__GNUC__)
    return (int32_t)__builtin_arm_ssat(x, 8);
#else
    const int32_t above = (x > -128) ? x : -128;
    return (above < 127) ? above : 127;
#endif
}

//: emx_saturate_uint8 int16:
static inline int32_t emx_saturate_uint8(int32_t x)
{
#if defined(__ARM_FEATURE_SAT) && defined(__GNUC__)
    return (int32_t)__builtin_arm_usat(x, 8);
#else
    const int32_t above = (x > 0) ? x : 0;
    return (above < 255) ? above : 255;
#endif
}

//: emx_saturate_int16 int16:
static inline int32_t emx_saturate_int16(int32_t x)
{
#if defined(__ARM_FEATURE_SAT) && defined(__GNUC__)
    return (int32_t)__builtin_arm_ssat(x, 16);
#else
    const int32_t above = (x > INT16_MIN) ? x : INT16_MIN;
    return (above < INT16_MAX) ? above : INT16_MAX;
#endif
}
