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

//: emx_copy_bytes: EMX_EXPANDED emx_put_word emx_word_at
/* Runs are a few bytes long, too few to pay for a call of memcpy. */
EMX_EXPANDED void emx_copy_bytes(void *to, const void *from, ptrdiff_t count)
{
    uint8_t *const target = to;
    const uint8_t *const source = from;
    ptrdiff_t at = 0;
    for (; (at + 4) <= count; at += 4) {
        emx_put_word(&target[at], emx_word_at(&source[at]));
    }
    for (; at < count; ++at) {
        target[at] = source[at];
    }
}

//: emx_widen_dsp: EMX_EXPANDED emx_put_word EMX_WIDEN_ADD emx_word_at
/* As emx_gather_dsp, for a window that is one run of bytes. */
EMX_EXPANDED void emx_widen_dsp(int16_t *window, const void *input, ptrdiff_t count, int32_t flip, int32_t zero,
        ptrdiff_t rows)
{
    const uint8_t *const bytes = input;
    const uint32_t addend = ((0u - (uint32_t)zero) & 0xFFFFu) * 0x00010001u;
    for (ptrdiff_t at = 0; at < count; at += 4) {
        uint32_t even;
        uint32_t odd;
        EMX_WIDEN_ADD(even, odd, emx_word_at(&bytes[at]) ^ ((uint32_t)flip * 0x01010101u), addend);
        emx_put_word(&window[at * rows], even);
        emx_put_word(&window[(at + 2) * rows], odd);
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

//: emx_dsp_step_1xn: EMX_EXPANDED emx_word_at EMX_UNROLL EMX_WIDEN emx_dot_pair
/* Two steps of depth, for one window and up to eight channels. */
EMX_EXPANDED void emx_dsp_step_1xn(int32_t *s, const int16_t *x, const int8_t *w, ptrdiff_t columns)
{
    const uint32_t pair = emx_word_at(x);
    EMX_UNROLL
    for (ptrdiff_t channel = 0; channel < columns; channel += 2) {
        uint32_t first;
        uint32_t second;
        EMX_WIDEN(first, second, emx_word_at(&w[2 * channel]));
        s[channel] = emx_dot_pair(s[channel], pair, first);
        s[channel + 1] = emx_dot_pair(s[channel + 1], pair, second);
    }
}

//: emx_multiply_dsp_1xn: EMX_EXPANDED emx_dsp_step_1xn emx_store_sums
EMX_EXPANDED void emx_multiply_dsp_1xn(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels, ptrdiff_t columns)
{
    const int8_t *w = weights;
    const int16_t *const end = &windows[depth];
    for (ptrdiff_t channel = 0; channel < channels; channel += columns) {
        int32_t s[8] = {0, 0, 0, 0, 0, 0, 0, 0};
        const int16_t *x = windows;
        do {
            emx_dsp_step_1xn(s, x, w, columns);
            emx_dsp_step_1xn(s, &x[2], &w[2 * columns], columns);
            w = &w[4 * columns];
            x = &x[4];
        } while (x != end);
        emx_store_sums(&sums[channel], s, columns);
    }
}

//: emx_multiply_dsp_1x8: EMX_SHARED emx_multiply_dsp_1xn
EMX_SHARED void emx_multiply_dsp_1x8(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply_dsp_1xn(sums, windows, weights, depth, channels, 8);
}

//: emx_multiply_dsp_1x2: EMX_SHARED emx_multiply_dsp_1xn
EMX_SHARED void emx_multiply_dsp_1x2(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    emx_multiply_dsp_1xn(sums, windows, weights, depth, channels, 2);
}

//: EMX_DEPTHWISE_DSP: EMX_SHARED
/*
 * Defines the sums of one pixel of a depthwise convolution, over `lines` of `taps`, four channels at a time. `extend`
 * widens bytes of the input as it takes off the zero point. Lines of three taps, the usual ones, are written out.
 */
#define EMX_DSP_TAP(extend, x, w)                                                                                  \
    "ldr %[a], " x "\n\tldr %[b], " w "\n\t" extend " %[c], %[addend], %[a]\n\tsxtb16 %[d], %[b]\n\t"              \
    "smlabb %[s0], %[c], %[d], %[s0]\n\tsmlatt %[s2], %[c], %[d], %[s2]\n\t"                                       \
    extend " %[a], %[addend], %[a], ror #8\n\tsxtb16 %[b], %[b], ror #8\n\t"                                       \
    "smlabb %[s1], %[a], %[b], %[s1]\n\tsmlatt %[s3], %[a], %[b], %[s3]\n\t"
#define EMX_DSP_TAPS(text)                                                                                         \
    __asm__ volatile(text                                                                                          \
                     : [s0] "+&r"(s0), [s1] "+&r"(s1), [s2] "+&r"(s2), [s3] "+&r"(s3), [x] "+&r"(x), [w] "+&r"(w), \
                       [a] "=&r"(a), [b] "=&r"(b), [c] "=&r"(c), [d] "=&r"(d)                                      \
                     : [addend] "r"(addend), [step] "r"(x_tap), [bounds] "m"(bounds)                               \
                     : "cc", "memory")
#define EMX_DSP_LINE(extend, start, weights)                                                                       \
    x = start;                                                                                                     \
    w = weights;                                                                                                   \
    bounds.end = &w[4 * taps];                                                                                     \
    EMX_DSP_TAPS("1:\n\t" EMX_DSP_TAP(extend, "[%[x]]", "[%[w]], #4")                                              \
                 "ldr %[b], %[bounds]\n\tadd %[x], %[step]\n\tcmp %[w], %[b]\n\tbne 1b")
#define EMX_DSP_THREES(extend)                                                                                     \
    x = first;                                                                                                     \
    w = block;                                                                                                     \
    bounds.end = &w[12 * lines];                                                                                   \
    EMX_DSP_TAPS("1:\n\t" EMX_DSP_TAP(extend, "[%[x]]", "[%[w]], #4")                                              \
                 EMX_DSP_TAP(extend, "[%[x], %[step]]", "[%[w]], #4")                                              \
                 EMX_DSP_TAP(extend, "[%[x], %[step], lsl #1]", "[%[w]], #4")                                      \
                 "ldrd %[b], %[a], %[bounds]\n\tadd %[x], %[a]\n\tcmp %[w], %[b]\n\tbne 1b")
#define EMX_DSP_BLOCKS(add_up)                                                                                     \
    do {                                                                                                           \
        int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;                                                                    \
        uint32_t a, b, c, d;                                                                                       \
        const uint8_t *x;                                                                                          \
        const int8_t *w;                                                                                           \
        add_up;                                                                                                    \
        to[0] = s0;                                                                                                \
        to[1] = s1;                                                                                                \
        to[2] = s2;                                                                                                \
        to[3] = s3;                                                                                                \
        to = &to[4];                                                                                               \
        first = &first[4];                                                                                         \
        block = &block[w_block];                                                                                   \
    } while (to != last)
#define EMX_DEPTHWISE_DSP(name, extend)                                                                            \
    EMX_SHARED void name(int32_t *sums, const void *input, const int8_t *weights, ptrdiff_t channels,              \
            ptrdiff_t lines, ptrdiff_t taps, ptrdiff_t x_line, ptrdiff_t x_tap, ptrdiff_t w_line,                  \
            ptrdiff_t w_block, int32_t zero)                                                                       \
    {                                                                                                              \
        const uint32_t addend = ((0u - (uint32_t)zero) & 0xFFFFu) * 0x00010001u;                                   \
        /* Clang spends a register on each operand in memory, and has only one left. */                            \
        struct { const int8_t *end; ptrdiff_t skip; } bounds = {weights, x_line};                                  \
        const uint8_t *first = input;                                                                              \
        const int8_t *block = weights;                                                                             \
        int32_t *to = sums;                                                                                        \
        const int32_t *const last = &sums[channels];                                                               \
        if ((taps == 3) && (w_line == 12)) {                                                                       \
            EMX_DSP_BLOCKS(EMX_DSP_THREES(extend));                                                                \
        } else if (lines == 1) {                                                                                   \
            EMX_DSP_BLOCKS(EMX_DSP_LINE(extend, first, block));                                                    \
        } else {                                                                                                   \
            EMX_DSP_BLOCKS(for (ptrdiff_t line = 0; line < lines; ++line) {                                        \
                EMX_DSP_LINE(extend, &first[line * x_line], &block[line * w_line]);                                \
            });                                                                                                    \
        }                                                                                                          \
    }

//: emx_depthwise_dsp_int8: EMX_DEPTHWISE_DSP
EMX_DEPTHWISE_DSP(emx_depthwise_dsp_int8, "sxtab16")

//: emx_depthwise_dsp_uint8: EMX_DEPTHWISE_DSP
EMX_DEPTHWISE_DSP(emx_depthwise_dsp_uint8, "uxtab16")
