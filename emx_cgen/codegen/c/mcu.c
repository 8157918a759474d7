/* The inner loops of the 8-bit kernels for microcontrollers, in plain C. kernels/mcu.py describes the layouts. */

/* One copy serves all layers. GCC's early scheduling and unrolling would push the sums out of their registers. */
#if defined(__clang__)
#define EMX_SHARED static __attribute__((noinline))
#elif defined(__GNUC__)
#define EMX_SHARED static __attribute__((noipa, optimize("O2", "no-schedule-insns", "no-tree-vectorize")))
#else
#define EMX_SHARED static
#endif

#define EMX_STORE_4(to, a, b, c, d) ((to)[0] = (a), (to)[1] = (b), (to)[2] = (c), (to)[3] = (d))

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
                window[at] = (int16_t)(((int32_t)*x ^ flip) - zero);
                ++x;
            }
        }
    }
}

/* Copies one window, less the zero point, in runs that take turns with those of the other rows. */
EMX_SHARED void emx_gather_runs(int16_t *window, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, ptrdiff_t rows, ptrdiff_t run)
{
    const uint8_t *const bytes = input;
    ptrdiff_t k = 0;
    for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
        const ptrdiff_t start = taps[tap];
        for (ptrdiff_t channel = 0; channel < channels; ++channel) {
            const int32_t value = (start < 0) ? 0 : (((int32_t)bytes[start + channel] ^ flip) - zero);
            window[k + ((k & -run) * (rows - 1))] = (int16_t)value;
            ++k;
        }
    }
}

/* Eight sums, two weights, an input and the pointers fill the registers of a Cortex-M3. */
EMX_SHARED void emx_multiply_4x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[4 * depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += 2) {
        int32_t s00 = 0, s01 = 0, s02 = 0, s03 = 0;
        int32_t s10 = 0, s11 = 0, s12 = 0, s13 = 0;
        const int16_t *x = windows;
        do {
            const int32_t w0 = w[0], w1 = w[1];
            s00 += x[0] * w0;
            s10 += x[0] * w1;
            s01 += x[1] * w0;
            s11 += x[1] * w1;
            s02 += x[2] * w0;
            s12 += x[2] * w1;
            s03 += x[3] * w0;
            s13 += x[3] * w1;
            w = &w[2];
            x = &x[4];
        } while (x != end);
        EMX_STORE_4(&sums[4 * channel], s00, s01, s02, s03);
        EMX_STORE_4(&sums[4 * channel + 4], s10, s11, s12, s13);
    }
}

/* For 32 registers. */
EMX_SHARED void emx_multiply_4x4(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[4 * depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        int32_t s00 = 0, s01 = 0, s02 = 0, s03 = 0;
        int32_t s10 = 0, s11 = 0, s12 = 0, s13 = 0;
        int32_t s20 = 0, s21 = 0, s22 = 0, s23 = 0;
        int32_t s30 = 0, s31 = 0, s32 = 0, s33 = 0;
        const int16_t *x = windows;
        do {
            const int32_t w0 = w[0], w1 = w[1], w2 = w[2], w3 = w[3];
            s00 += x[0] * w0;
            s10 += x[0] * w1;
            s20 += x[0] * w2;
            s30 += x[0] * w3;
            s01 += x[1] * w0;
            s11 += x[1] * w1;
            s21 += x[1] * w2;
            s31 += x[1] * w3;
            s02 += x[2] * w0;
            s12 += x[2] * w1;
            s22 += x[2] * w2;
            s32 += x[2] * w3;
            s03 += x[3] * w0;
            s13 += x[3] * w1;
            s23 += x[3] * w2;
            s33 += x[3] * w3;
            w = &w[4];
            x = &x[4];
        } while (x != end);
        EMX_STORE_4(&sums[4 * channel], s00, s01, s02, s03);
        EMX_STORE_4(&sums[4 * channel + 4], s10, s11, s12, s13);
        EMX_STORE_4(&sums[4 * channel + 8], s20, s21, s22, s23);
        EMX_STORE_4(&sums[4 * channel + 12], s30, s31, s32, s33);
    }
}

/* For the eight low registers of a Cortex-M0. */
EMX_SHARED void emx_multiply_2x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[2 * depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += 2) {
        int32_t s00 = 0, s01 = 0, s10 = 0, s11 = 0;
        const int16_t *x = windows;
        do {
            const int32_t w0 = w[0], w1 = w[1];
            s00 += x[0] * w0;
            s10 += x[0] * w1;
            s01 += x[1] * w0;
            s11 += x[1] * w1;
            w = &w[2];
            x = &x[2];
        } while (x != end);
        EMX_STORE_4(&sums[2 * channel], s00, s01, s10, s11);
    }
}

/* One window, as in a dense layer. */
EMX_SHARED void emx_multiply_1x4(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        int32_t s00 = 0, s10 = 0, s20 = 0, s30 = 0;
        const int16_t *x = windows;
        do {
            const int32_t w0 = w[0], w1 = w[1], w2 = w[2], w3 = w[3];
            s00 += x[0] * w0;
            s10 += x[0] * w1;
            s20 += x[0] * w2;
            s30 += x[0] * w3;
            w = &w[4];
            x = &x[1];
        } while (x != end);
        EMX_STORE_4(&sums[channel], s00, s10, s20, s30);
    }
}

/* The sums of one pixel of a depthwise convolution, four channels at a time. */
EMX_SHARED void emx_depthwise(int32_t *sums, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, const int8_t *weights)
{
    const int8_t *w = weights;
    const int32_t *const end = &taps[tap_count];
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        const uint8_t *const bytes = &((const uint8_t *)input)[channel];
        int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
        const int32_t *tap = taps;
        do {
            if (*tap >= 0) {
                const uint8_t *const x = &bytes[*tap];
                s0 += (((int32_t)x[0] ^ flip) - zero) * w[0];
                s1 += (((int32_t)x[1] ^ flip) - zero) * w[1];
                s2 += (((int32_t)x[2] ^ flip) - zero) * w[2];
                s3 += (((int32_t)x[3] ^ flip) - zero) * w[3];
            }
            w = &w[4];
            ++tap;
        } while (tap != end);
        EMX_STORE_4(&sums[channel], s0, s1, s2, s3);
    }
}
