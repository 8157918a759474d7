/* The inner loops of the 8-bit kernels for Arm's Helium vectors, which hold eight 16-bit values. */

//: emx_gather_helium: EMX_SHARED
/* Copies one window, less the zero point, eight channels at a time. A negative tap is padding. */
EMX_SHARED void emx_gather_helium(int16_t *window, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, ptrdiff_t rows)
{
    const uint8_t *const bytes = input;
    int16_t *to = window;
    for (ptrdiff_t tap = 0; tap < tap_count; ++tap) {
        const uint8_t *x = &bytes[(taps[tap] < 0) ? 0 : taps[tap]];
        __asm__ volatile("vdup.16 q1, %[flip]\n\t"
                         "dls lr, %[runs]\n"
                         "1:\n\t"
                         "vldrb.u16 q0, [%[x]], #8\n\t"
                         "veor q0, q0, q1\n\t"
                         "vsub.i16 q0, q0, %[zero]\n\t"
                         "vmul.i16 q0, q0, %[inside]\n\t"
                         "vstrh.16 q0, [%[to]]\n\t"
                         "add %[to], %[to], %[step]\n\t"
                         "le lr, 1b"
                         : [x] "+&l"(x), [to] "+&r"(to)
                         : [flip] "r"(flip), [zero] "r"(zero), [inside] "r"((int32_t)(taps[tap] >= 0)),
                           [runs] "r"(channels / 8), [step] "r"(16 * rows)
                         : "q0", "q1", "lr", "memory");
    }
}

//: EMX_HELIUM_DOTS:
/* Four dot products with the vector in q0. Their sums must be in even registers. */
#define EMX_HELIUM_DOTS(load_shared, load_each, weights, windows, steps, sums)                                \
    __asm__ volatile("movs r0, #0\n\tmovs r2, #0\n\tmovs r4, #0\n\tmovs r6, #0\n\t"                           \
                     "dls lr, %[count]\n"                                                                     \
                     "1:\n\t" load_shared "\n\t"                                                              \
                     load_each "\n\tvmlava.s16 r0, q0, q1\n\t" load_each "\n\tvmlava.s16 r2, q0, q1\n\t"      \
                     load_each "\n\tvmlava.s16 r4, q0, q1\n\t" load_each "\n\tvmlava.s16 r6, q0, q1\n\t"      \
                     "le lr, 1b\n\t"                                                                          \
                     "stm %[to], {r0, r2, r4, r6}"                                                            \
                     : [w] "+&l"(weights), [x] "+&r"(windows)                                                 \
                     : [count] "r"(steps), [to] "r"(sums)                                                     \
                     : "r0", "r2", "r4", "r6", "lr", "q0", "q1", "cc", "memory")

//: emx_multiply_helium_4x1: EMX_SHARED EMX_HELIUM_DOTS
EMX_SHARED void emx_multiply_helium_4x1(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    for (ptrdiff_t channel = 0; channel < channels; ++channel) {
        const int16_t *x = windows;
        EMX_HELIUM_DOTS("vldrb.s16 q0, [%[w]], #8", "vldrh.16 q1, [%[x]], #16", w, x, depth / 8, &sums[4 * channel]);
    }
}

//: emx_multiply_helium_1x4: EMX_SHARED EMX_HELIUM_DOTS
EMX_SHARED void emx_multiply_helium_1x4(int32_t *sums, const int16_t *windows, const int8_t *weights, ptrdiff_t depth,
        ptrdiff_t channels)
{
    const int8_t *w = weights;
    for (ptrdiff_t channel = 0; channel < channels; channel += 4) {
        const int16_t *x = windows;
        EMX_HELIUM_DOTS("vldrh.16 q0, [%[x]], #16", "vldrb.s16 q1, [%[w]], #8", w, x, depth / 8, &sums[channel]);
    }
}

//: emx_depthwise_helium: EMX_SHARED
/* The sums of one pixel of a depthwise convolution, eight channels at a time: the even ones in q2, the odd in q3. */
EMX_SHARED void emx_depthwise_helium(int32_t *sums, const void *input, const int32_t *taps, ptrdiff_t tap_count,
        ptrdiff_t channels, int32_t flip, int32_t zero, const int8_t *weights)
{
    const int8_t *w = weights;
    for (ptrdiff_t channel = 0; channel < channels; channel += 8) {
        const int32_t *tap = taps;
        uintptr_t x;
        __asm__ volatile("vdup.16 q4, %[flip]\n\t"
                         "vmov.i32 q2, #0\n\t"
                         "vmov.i32 q3, #0\n\t"
                         "dls lr, %[count]\n"
                         "1:\n\t"
                         "ldr %[x], [%[tap]], #4\n\t"
                         "vldrb.s16 q1, [%[w]], #8\n\t"
                         "cmp %[x], #0\n\t"
                         "blt 2f\n\t"
                         "add %[x], %[x], %[bytes]\n\t"
                         "vldrb.u16 q0, [%[x]]\n\t"
                         "veor q0, q0, q4\n\t"
                         "vsub.i16 q0, q0, %[zero]\n\t"
                         "vmul.i16 q0, q0, q1\n\t"
                         "vmovlb.s16 q1, q0\n\t"
                         "vadd.i32 q2, q2, q1\n\t"
                         "vmovlt.s16 q1, q0\n\t"
                         "vadd.i32 q3, q3, q1\n"
                         "2:\n\t"
                         "le lr, 1b\n\t"
                         "vst20.32 {q2, q3}, [%[to]]\n\t"
                         "vst21.32 {q2, q3}, [%[to]]"
                         : [w] "+&l"(w), [tap] "+&r"(tap), [x] "=&l"(x)
                         : [flip] "r"(flip), [zero] "r"(zero), [count] "r"(tap_count), [to] "r"(&sums[channel]),
                           [bytes] "r"(&((const uint8_t *)input)[channel])
                         : "q0", "q1", "q2", "q3", "q4", "lr", "cc", "memory");
    }
}
