/* The inner loops of the 8-bit kernels for Arm's DSP extension, which multiplies pairs of 16-bit values. */

//: emx_word_at: EMX_EXPANDED
EMX_EXPANDED uint32_t emx_word_at(const void *address)
{
    uint32_t word;
    (void)memcpy(&word, address, sizeof word);
    return word;
}

//: emx_put_word: EMX_EXPANDED
EMX_EXPANDED void emx_put_word(void *address, uint32_t word)
{
    (void)memcpy(address, &word, sizeof word);
}

//: emx_dot_pair: EMX_EXPANDED
/* Adds the products of the low halves and of the high halves. Being volatile keeps these in their order. */
EMX_EXPANDED int32_t emx_dot_pair(int32_t sum, uint32_t a, uint32_t b)
{
    int32_t result = sum;
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(result) : "r"(a), "r"(b));
    return result;
}

//: EMX_WIDEN:
/* Bytes 0 and 2 as signed halves, and bytes 1 and 3. */
#define EMX_WIDEN(even, odd, word) \
    __asm__ volatile("sxtb16 %0, %2\n\tsxtb16 %1, %2, ror #8" : "=&r"(even), "=r"(odd) : "r"(word))

//: EMX_WIDEN_ADD:
/* The same for unsigned bytes, each added to a half of `addend`. */
#define EMX_WIDEN_ADD(even, odd, word, addend) \
    __asm__ volatile("uxtab16 %0, %3, %2\n\tuxtab16 %1, %3, %2, ror #8" : "=&r"(even), "=r"(odd) : "r"(word), "r"(addend))

//: emx_gather_dsp: EMX_SHARED emx_put_word EMX_WIDEN_ADD emx_word_at
/* Copies one window, less the zero point, four channels at a time. A negative tap is padding. */
EMX_SHARED void emx_gather_dsp(int16_t *window, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, ptrdiff_t rows)
{
    const uint8_t *const bytes = input;
    const uint32_t flips = (uint32_t)flip * 0x01010101u;
    const uint32_t addend = ((0u - (uint32_t)zero) & 0xFFFFu) * 0x00010001u;
    ptrdiff_t at = 0;
    for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
        const ptrdiff_t end = at + (channels * rows);
        if (taps[tap] < 0) {
            for (; at != end; at += 2 * rows) {
                emx_put_word(&window[at], 0u);
            }
        } else {
            const uint8_t *x = &bytes[taps[tap]];
            for (; at != end; at += 4 * rows) {
                uint32_t even;
                uint32_t odd;
                EMX_WIDEN_ADD(even, odd, emx_word_at(x) ^ flips, addend);
                emx_put_word(&window[at], even);
                emx_put_word(&window[at + (2 * rows)], odd);
                x = &x[4];
            }
        }
    }
}

//: emx_dsp_step_4x2: EMX_EXPANDED EMX_WIDEN emx_word_at EMX_UNROLL emx_dot_pair
/* Two steps of depth, for four windows and two channels. */
EMX_EXPANDED void emx_dsp_step_4x2(int32_t *s, const int16_t *x, const int8_t *w)
{
    uint32_t first;
    uint32_t second;
    EMX_WIDEN(first, second, emx_word_at(w));
    EMX_UNROLL
    for (ptrdiff_t row = 0; row < 4; ++row) {
        const uint32_t pair = emx_word_at(&x[2 * row]);
        s[row] = emx_dot_pair(s[row], pair, first);
        s[4 + row] = emx_dot_pair(s[4 + row], pair, second);
    }
}

//: emx_multiply_dsp_4x2: EMX_SHARED emx_dsp_step_4x2 emx_store_sums
EMX_SHARED void emx_multiply_dsp_4x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[4 * depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += 2) {
        int32_t s[8] = {0, 0, 0, 0, 0, 0, 0, 0};
        const int16_t *x = windows;
        do {
            emx_dsp_step_4x2(s, x, w);
            emx_dsp_step_4x2(s, &x[8], &w[4]);
            w = &w[8];
            x = &x[16];
        } while (x != end);
        emx_store_sums(&sums[4 * channel], s, 8);
    }
}

//: emx_dsp_step_1x8: EMX_EXPANDED emx_word_at EMX_UNROLL EMX_WIDEN emx_dot_pair
/* Two steps of depth, for one window and eight channels. */
EMX_EXPANDED void emx_dsp_step_1x8(int32_t *s, const int16_t *x, const int8_t *w)
{
    const uint32_t pair = emx_word_at(x);
    EMX_UNROLL
    for (ptrdiff_t channel = 0; channel < 8; channel += 2) {
        uint32_t first;
        uint32_t second;
        EMX_WIDEN(first, second, emx_word_at(&w[2 * channel]));
        s[channel] = emx_dot_pair(s[channel], pair, first);
        s[channel + 1] = emx_dot_pair(s[channel + 1], pair, second);
    }
}

//: emx_multiply_dsp_1x8: EMX_SHARED emx_dsp_step_1x8 emx_store_sums
EMX_SHARED void emx_multiply_dsp_1x8(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += 8) {
        int32_t s[8] = {0, 0, 0, 0, 0, 0, 0, 0};
        const int16_t *x = windows;
        do {
            emx_dsp_step_1x8(s, x, w);
            emx_dsp_step_1x8(s, &x[2], &w[16]);
            w = &w[32];
            x = &x[4];
        } while (x != end);
        emx_store_sums(&sums[channel], s, 8);
    }
}

//: EMX_MULTIPLY_HALVES:
/* Adds the product of the low halves to one sum, and that of the high halves to another. */
#define EMX_MULTIPLY_HALVES(low, high, a, b) \
    __asm__ volatile("smlabb %0, %2, %3, %0\n\tsmlatt %1, %2, %3, %1" : "+&r"(low), "+r"(high) : "r"(a), "r"(b))

//: emx_depthwise_dsp: EMX_SHARED EMX_WIDEN_ADD emx_word_at EMX_WIDEN EMX_MULTIPLY_HALVES emx_store_sums
/* The sums of one pixel of a depthwise convolution, four channels at a time. */
EMX_SHARED void emx_depthwise_dsp(int32_t *sums, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, const int8_t *weights)
{
    const uint32_t flips = (uint32_t)flip * 0x01010101u;
    const uint32_t addend = ((0u - (uint32_t)zero) & 0xFFFFu) * 0x00010001u;
    const int8_t *w = weights;
    const int32_t *const end = &taps[tap_count];
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        const uint8_t *const bytes = &((const uint8_t *)input)[channel];
        int32_t s[4] = {0, 0, 0, 0};
        const int32_t *tap = taps;
        do {
            if (*tap >= 0) {
                uint32_t x_even;
                uint32_t x_odd;
                uint32_t w_even;
                uint32_t w_odd;
                EMX_WIDEN_ADD(x_even, x_odd, emx_word_at(&bytes[*tap]) ^ flips, addend);
                EMX_WIDEN(w_even, w_odd, emx_word_at(w));
                EMX_MULTIPLY_HALVES(s[0], s[2], x_even, w_even);
                EMX_MULTIPLY_HALVES(s[1], s[3], x_odd, w_odd);
            }
            w = &w[4];
            ++tap;
        } while (tap != end);
        emx_store_sums(&sums[channel], s, 4);
    }
}
