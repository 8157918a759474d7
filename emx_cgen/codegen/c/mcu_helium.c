/* The inner loops for Arm's Helium vectors. Loads alternate with arithmetic, as a core overlaps the two. */

//: emx_helium_int32s:
typedef int32_t emx_helium_int32s __attribute__((vector_size(16), aligned(4), may_alias));

//: emx_helium_uint32s:
typedef uint32_t emx_helium_uint32s __attribute__((vector_size(16), aligned(4), may_alias));

//: emx_helium_int64s: emx_helium_int32s
typedef struct {
    emx_helium_int32s low;
    emx_helium_int32s high;
} emx_helium_int64s;

//: emx_helium_float32s: float
typedef float emx_helium_float32s __attribute__((vector_size(16), aligned(4), may_alias));

//: EMX_HELIUM_CONVERT:
/* VCVTB within one register, by its encoding: GNU as 2.40 takes the instruction, but doubles its registers' numbers. */
#define EMX_HELIUM_CONVERT(code, q) \
    ".irp i,0,1,2,3,4,5,6,7\n\t.ifc " q ",q\\i\n\t.inst.w " code " + 0x2002 * \\i\n\t.endif\n\t.endr\n\t"
#define EMX_FROM_FLOAT16(q) EMX_HELIUM_CONVERT("0xFE3F0E01", q)
#define EMX_TO_FLOAT16(q) EMX_HELIUM_CONVERT("0xEE3F0E01", q)

//: EMX_HELIUM_RUN:
/* Stores `count` elements of `bits` each. The last vector is cut short, so nothing past them is read or written. */
#define EMX_HELIUM_RUN(bits, first, each, to, from, count)                                                         \
    __asm__ volatile(first "wlstp." bits " lr, %[n], 2f\n1:\n\t" each "letp lr, 1b\n2:"                            \
                     : [y] "+&r"(to), [x] "+&l"(from) : [n] "r"(count) : "q0", "q1", "lr", "memory")

//: emx_helium_copy: EMX_EXPANDED EMX_HELIUM_RUN
EMX_EXPANDED void emx_helium_copy(void *to, const void *from, ptrdiff_t bytes)
{
    EMX_HELIUM_RUN("8", "", "vldrb.8 q0, [%[x]], #16\n\tvstrb.8 q0, [%[y]], #16\n\t", to, from, bytes);
}

//: emx_helium_copy_uint8: EMX_EXPANDED EMX_HELIUM_RUN
/* Takes 128 off each byte. */
EMX_EXPANDED void emx_helium_copy_uint8(void *to, const void *from, ptrdiff_t count)
{
    EMX_HELIUM_RUN("8", "vmov.i8 q1, #128\n\t",
            "vldrb.8 q0, [%[x]], #16\n\tveor q0, q0, q1\n\tvstrb.8 q0, [%[y]], #16\n\t", to, from, count);
}

//: emx_helium_copy_float16: EMX_HELIUM_CONVERT EMX_EXPANDED EMX_HELIUM_RUN
/* Widens each element to 32 bits. */
EMX_EXPANDED void emx_helium_copy_float16(void *to, const void *from, ptrdiff_t count)
{
    EMX_HELIUM_RUN("32", "", "vldrh.u32 q0, [%[x]], #8\n\t" EMX_FROM_FLOAT16("q0") "vstrw.32 q0, [%[y]], #16\n\t",
            to, from, count);
}

//: emx_helium_fill: EMX_EXPANDED EMX_HELIUM_RUN
EMX_EXPANDED void emx_helium_fill(void *to, int32_t byte, ptrdiff_t bytes)
{
    EMX_HELIUM_RUN("8", "vdup.8 q0, %[x]\n\t", "vstrb.8 q0, [%[y]], #16\n\t", to, byte, bytes);
}

//: emx_multiply_helium_int8_2x2: EMX_SHARED
/* Two windows by pairs of channels. The sums of the second lie 32 further on. They must be in even registers. */
EMX_SHARED void emx_multiply_helium_int8_2x2(int32_t *sums, const int8_t *x0, const int8_t *x1, const int8_t *weights,
        const int32_t *starts, ptrdiff_t depth, ptrdiff_t channels)
{
    const int32_t *const end = &sums[channels];
    __asm__ volatile("0:\n\t"
                     "ldrd r0, r2, [%[starts]], #8\n\tmov r4, r0\n\tmov r6, r2\n\t"
                     "wls lr, %[steps], 2f\n"
                     "1:\n\t"
                     "vldrb.8 q0, [%[x0]], #16\n\tvldrb.8 q2, [%[w]], #16\n\tvmlava.s8 r0, q0, q2\n\t"
                     "vldrb.8 q1, [%[x1]], #16\n\tvmlava.s8 r4, q1, q2\n\t"
                     "vldrb.8 q3, [%[w]], #16\n\tvmlava.s8 r2, q0, q3\n\tvmlava.s8 r6, q1, q3\n\t"
                     "le lr, 1b\n"
                     "2:\n\t"
                     "wlstp.8 lr, %[rest], 4f\n"
                     "3:\n\t"
                     "vldrb.8 q0, [%[x0]]\n\tvldrb.8 q2, [%[w]]\n\tadd %[w], %[rest]\n\tvmlava.s8 r0, q0, q2\n\t"
                     "vldrb.8 q1, [%[x1]]\n\tvmlava.s8 r4, q1, q2\n\t"
                     "vldrb.8 q3, [%[w]]\n\tvmlava.s8 r2, q0, q3\n\tadd %[w], %[rest]\n\tvmlava.s8 r6, q1, q3\n\t"
                     "letp lr, 3b\n"
                     "4:\n\t"
                     "sub %[x0], %[x0], %[steps], lsl #4\n\tsub %[x1], %[x1], %[steps], lsl #4\n\t"
                     "strd r4, r6, [%[to], #128]\n\tstrd r0, r2, [%[to]], #8\n\t"
                     "ldr r0, %[end]\n\tcmp %[to], r0\n\tblo 0b"
                     : [to] "+&r"(sums), [x0] "+&r"(x0), [x1] "+&r"(x1), [w] "+&r"(weights), [starts] "+&r"(starts)
                     : [steps] "r"((size_t)depth / 16u), [rest] "r"((size_t)depth % 16u), [end] "m"(end)
                     : "r0", "r2", "r4", "r6", "lr", "q0", "q1", "q2", "q3", "cc", "memory");
}

//: EMX_HELIUM_ROW:
/* One window by blocks of channels. `each` takes the text of one channel's load; `sums_in` lists their registers. */
#define EMX_HELIUM_ROW(sums_in, each)                                                                              \
    __asm__ volatile("0:\n\t"                                                                                      \
                     "ldm %[starts]!, {" sums_in "}\n\t"                                                           \
                     "wls lr, %[steps], 2f\n"                                                                      \
                     "1:\n\tvldrb.8 q0, [%[x]], #16\n\t" each("vldrb.8 q1, [%[w]], #16\n\t") "le lr, 1b\n"         \
                     "2:\n\twlstp.8 lr, %[rest], 4f\n"                                                             \
                     "3:\n\tvldrb.8 q0, [%[x]]\n\t" each("vldrb.8 q1, [%[w]]\n\tadd %[w], %[rest]\n\t")            \
                     "letp lr, 3b\n"                                                                               \
                     "4:\n\tsub %[x], %[x], %[steps], lsl #4\n\t"                                                  \
                     "stm %[to]!, {" sums_in "}\n\tcmp %[to], %[end]\n\tblo 0b"                                    \
                     : [to] "+&r"(sums), [x] "+&r"(x), [w] "+&r"(weights), [starts] "+&r"(starts)                  \
                     : [steps] "r"((size_t)depth / 16u), [rest] "r"((size_t)depth % 16u), [end] "r"(&sums[channels]) \
                     : "r0", "r2", "r4", "r6", "lr", "q0", "q1", "cc", "memory")

//: emx_multiply_helium_int8_1x4: EMX_SHARED EMX_HELIUM_ROW
#define EMX_FOUR_DOTS(load)                                                                                        \
    load "vmlava.s8 r0, q0, q1\n\t" load "vmlava.s8 r2, q0, q1\n\t"                                                \
    load "vmlava.s8 r4, q0, q1\n\t" load "vmlava.s8 r6, q0, q1\n\t"
EMX_SHARED void emx_multiply_helium_int8_1x4(int32_t *sums, const int8_t *x, const int8_t *weights,
        const int32_t *starts, ptrdiff_t depth, ptrdiff_t channels)
{
    EMX_HELIUM_ROW("r0, r2, r4, r6", EMX_FOUR_DOTS);
}

//: emx_multiply_helium_int8_1x1: EMX_SHARED EMX_HELIUM_ROW
#define EMX_ONE_DOT(load) load "vmlava.s8 r0, q0, q1\n\t"
EMX_SHARED void emx_multiply_helium_int8_1x1(int32_t *sums, const int8_t *x, const int8_t *weights,
        const int32_t *starts, ptrdiff_t depth, ptrdiff_t channels)
{
    EMX_HELIUM_ROW("r0", EMX_ONE_DOT);
}

//: EMX_HELIUM_DOTS:
/* For 16-bit input: four dot products with the vector in q0. Their sums must be in even registers. */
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

//: EMX_HELIUM_LOADS: EMX_HELIUM_CONVERT
/* The text that loads four floats into a register, and that for float16. `step` is in elements. */
#define EMX_LOAD_FLOAT32(q, from, step) "vldrw.32 " q ", [" from ", #4*" step "]\n\t"
#define EMX_LOAD_FLOAT16(q, from, step) "vldrh.u32 " q ", [" from ", #2*" step "]\n\t" EMX_FROM_FLOAT16(q)
#define EMX_NEXT_FLOAT32(q, from) "vldrw.32 " q ", [" from "], #16\n\t"
#define EMX_NEXT_FLOAT16(q, from) "vldrh.u32 " q ", [" from "], #8\n\t" EMX_FROM_FLOAT16(q)
#define EMX_CLEAR_FOUR "vmov.i32 q0, #0\n\tvmov.i32 q1, #0\n\tvmov.i32 q2, #0\n\tvmov.i32 q3, #0\n\t"
#define EMX_STORE_ONE "vstrw.32 q0, [%[to]], #16\n\t"
#define EMX_STORE_FOUR \
    EMX_STORE_ONE "vstrw.32 q1, [%[to]], #16\n\tvstrw.32 q2, [%[to]], #16\n\tvstrw.32 q3, [%[to]], #16\n\t"

//: EMX_HELIUM_3X8: EMX_SHARED EMX_HELIUM_LOADS float
/* Defines three windows by blocks of eight channels, which lie `stride` apart. Rows of sums lie 32 apart. */
#define EMX_3X8_STEP(next, a, b, c)                                                                                \
    next("q6", "%[w]") "vfma.f32 q0, q6, " a "\n\tvfma.f32 q2, q6, " b "\n\t" next("q7", "%[w]")                   \
    "vfma.f32 q4, q6, " c "\n\tvfma.f32 q1, q7, " a "\n\tvfma.f32 q3, q7, " b "\n\tvfma.f32 q5, q7, " c "\n\t"
#define EMX_HELIUM_3X8(name, type, next)                                                                           \
    EMX_SHARED void name(float *sums, const float *x0, const float *x1, const float *x2, const type *weights,      \
            ptrdiff_t depth, ptrdiff_t channels, ptrdiff_t stride)                                                 \
    {                                                                                                              \
        const type *block = weights;                                                                               \
        for (float *to = sums; to < &sums[channels]; to = &to[8]) {                                                \
            const float *a = x0, *b = x1, *c = x2;                                                                 \
            const type *w = block;                                                                                 \
            __asm__ volatile(EMX_CLEAR_FOUR "vmov.i32 q4, #0\n\tvmov.i32 q5, #0\n\t"                               \
                    "ldr lr, %[depth]\n\tlsrs lr, lr, #1\n\tbcc 0f\n\t"                                            \
                    "ldr r4, [%[a]], #4\n\tldr r6, [%[b]], #4\n\tldr r10, [%[c]], #4\n\t"                          \
                    EMX_3X8_STEP(next, "r4", "r6", "r10") "\n"                                                     \
                    "0:\n\twls lr, lr, 2f\n"                                                                       \
                    "1:\n\tldrd r4, r5, [%[a]], #8\n\tldrd r6, r8, [%[b]], #8\n\tldrd r10, r12, [%[c]], #8\n\t"    \
                    EMX_3X8_STEP(next, "r4", "r6", "r10") EMX_3X8_STEP(next, "r5", "r8", "r12") "le lr, 1b\n"      \
                    "2:\n\tvstrw.32 q0, [%[to]]\n\tvstrw.32 q1, [%[to], #16]\n\t"                                  \
                    "vstrw.32 q2, [%[to], #128]\n\tvstrw.32 q3, [%[to], #144]\n\t"                                 \
                    "vstrw.32 q4, [%[to], #256]\n\tvstrw.32 q5, [%[to], #272]"                                     \
                    : [a] "+&r"(a), [b] "+&r"(b), [c] "+&r"(c), [w] "+&l"(w) : [to] "r"(to), [depth] "m"(depth)    \
                    : "r4", "r5", "r6", "r8", "r10", "r12", "lr", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7",  \
                      "cc", "memory");                                                                             \
            block = &block[stride];                                                                                \
        }                                                                                                          \
    }

//: EMX_HELIUM_1X4: EMX_SHARED EMX_HELIUM_LOADS float
/* Defines one window by sixteen channels at a time, and then by four. Rows of weights lie `stride` apart. */
#define EMX_1X4_BLOCK(load, q, step) load("q4", "%[w]", step) "vfma.f32 " q ", q4, %[value]\n\t"
#define EMX_1X4_SUMS(blocks, store)                                                                                \
    __asm__ volatile(EMX_CLEAR_FOUR "dls lr, %[depth]\n1:\n\tldr %[value], [%[x]], #4\n\t" blocks                  \
                     "add %[w], %[step]\n\tle lr, 1b\n\t" store                                                    \
                     : [to] "+&r"(to), [x] "+&r"(x), [w] "+&l"(w), [value] "=&r"(value)                            \
                     : [depth] "r"(depth), [step] "r"(stride * (ptrdiff_t)sizeof *w)                               \
                     : "lr", "q0", "q1", "q2", "q3", "q4", "memory")
#define EMX_HELIUM_1X4(name, type, load)                                                                           \
    EMX_SHARED void name(float *sums, const float *window, const type *weights, ptrdiff_t depth,                   \
            ptrdiff_t channels, ptrdiff_t stride)                                                                  \
    {                                                                                                              \
        float *to = sums;                                                                                          \
        while ((to - sums) < channels) {                                                                           \
            const float *x = window;                                                                               \
            const type *w = &weights[to - sums];                                                                   \
            uint32_t value;                                                                                        \
            if (((to - sums) + 12) < channels) {                                                                   \
                EMX_1X4_SUMS(EMX_1X4_BLOCK(load, "q0", "0") EMX_1X4_BLOCK(load, "q1", "4")                         \
                        EMX_1X4_BLOCK(load, "q2", "8") EMX_1X4_BLOCK(load, "q3", "12"), EMX_STORE_FOUR);           \
            } else {                                                                                               \
                EMX_1X4_SUMS(EMX_1X4_BLOCK(load, "q0", "0"), EMX_STORE_ONE);                                       \
            }                                                                                                      \
        }                                                                                                          \
    }

//: EMX_HELIUM_DEPTHWISE: EMX_SHARED EMX_HELIUM_LOADS
/*
 * The body of one pixel of a depthwise convolution, over `lines` of `taps`, `lanes` channels at a time. `tap` is the
 * text of one tap. `zero` is its last operand.
 */
#define EMX_HELIUM_DEPTHWISE(lanes, clear, tap, store, zero)                                                       \
    const ptrdiff_t size = (ptrdiff_t)sizeof *input;                                                               \
    const ptrdiff_t skips[2] = {(x_line - (taps * x_tap)) * size, (w_line - (taps * (lanes))) * size};             \
    const void *const end = &sums[channels];                                                                       \
    do {                                                                                                           \
        const void *x = input;                                                                                     \
        const void *w = weights;                                                                                   \
        ptrdiff_t left = lines;                                                                                    \
        __asm__ volatile(clear "0:\n\tdls lr, %[taps]\n1:\n\t" tap "add %[x], %[step]\n\tle lr, 1b\n\t"            \
                         "add %[x], %[x_skip]\n\tadd %[w], %[w_skip]\n\tsubs %[left], #1\n\tbne 0b\n\t" store      \
                         : [to] "+&r"(sums), [x] "+&l"(x), [w] "+&l"(w), [left] "+&r"(left)                        \
                         : [taps] "r"(taps), [step] "r"(x_tap * size), [x_skip] "r"(skips[0]),                     \
                           [w_skip] "r"(skips[1]), [z] "r"(zero)                                                   \
                         : "lr", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "cc", "memory");                        \
        input = &input[lanes];                                                                                     \
        weights = &weights[w_block];                                                                               \
    } while (sums != end)

//: EMX_HELIUM_BYTE_TAP:
/* One tap of eight channels. The even ones go to one register and the odd to another, and are stored in turns. */
#define EMX_HELIUM_BYTE_TAP(sign, offset, even, odd)                                                               \
    "vldrb." sign "16 q4, [%[x], #" offset "]\n\tvsub.i16 q4, q4, %[z]\n\tvldrb.s16 q5, [%[w]], #8\n\t"            \
    "vmullb.s16 q6, q4, q5\n\tvadd.i32 " even ", " even ", q6\n\t"                                                 \
    "vmullt.s16 q6, q4, q5\n\tvadd.i32 " odd ", " odd ", q6\n\t"
#define EMX_STORE_IN_TURNS(pair) "vst20.32 {" pair "}, [%[to]]\n\tvst21.32 {" pair "}, [%[to]]!\n\t"

//: EMX_HELIUM_FLOAT_TAP:
#define EMX_HELIUM_FLOAT_TAP(load, next, q, step) \
    load("q4", "%[x]", step) next("q5", "%[w]") "vfma.f32 " q ", q4, q5\n\t"

//: emx_multiply_helium_float32_3x8: EMX_HELIUM_3X8
EMX_HELIUM_3X8(emx_multiply_helium_float32_3x8, float, EMX_NEXT_FLOAT32)

//: emx_multiply_helium_float32_1x4: EMX_HELIUM_1X4
EMX_HELIUM_1X4(emx_multiply_helium_float32_1x4, float, EMX_LOAD_FLOAT32)

//: emx_multiply_helium_float16_3x8: EMX_HELIUM_3X8
EMX_HELIUM_3X8(emx_multiply_helium_float16_3x8, uint16_t, EMX_NEXT_FLOAT16)

//: emx_multiply_helium_float16_1x4: EMX_HELIUM_1X4
EMX_HELIUM_1X4(emx_multiply_helium_float16_1x4, uint16_t, EMX_LOAD_FLOAT16)

//: EMX_DEPTHWISE_BYTES: EMX_HELIUM_DEPTHWISE EMX_HELIUM_BYTE_TAP
#define EMX_DEPTHWISE_BYTES(name, type, lanes, clear, tap, store)                                                  \
    EMX_SHARED void name(int32_t *sums, const type *input, const int8_t *weights, ptrdiff_t channels,              \
            ptrdiff_t lines, ptrdiff_t taps, ptrdiff_t x_line, ptrdiff_t x_tap, ptrdiff_t w_line,                  \
            ptrdiff_t w_block, int32_t zero)                                                                       \
    {                                                                                                              \
        EMX_HELIUM_DEPTHWISE(lanes, clear, tap, store, zero);                                                      \
    }
#define EMX_DEPTHWISE_8_BYTES(name, type, sign)                                                                    \
    EMX_DEPTHWISE_BYTES(name, type, 8, "vmov.i32 q0, #0\n\tvmov.i32 q1, #0\n\t",                                   \
            EMX_HELIUM_BYTE_TAP(sign, "0", "q0", "q1"), EMX_STORE_IN_TURNS("q0, q1"))
#define EMX_DEPTHWISE_16_BYTES(name, type, sign)                                                                   \
    EMX_DEPTHWISE_BYTES(name, type, 16, EMX_CLEAR_FOUR,                                                            \
            EMX_HELIUM_BYTE_TAP(sign, "0", "q0", "q1") EMX_HELIUM_BYTE_TAP(sign, "8", "q2", "q3"),                 \
            EMX_STORE_IN_TURNS("q0, q1") EMX_STORE_IN_TURNS("q2, q3"))

//: EMX_DEPTHWISE_FLOATS: EMX_HELIUM_DEPTHWISE EMX_HELIUM_FLOAT_TAP float
#define EMX_DEPTHWISE_FLOATS(name, type, lanes, clear, tap, store)                                                 \
    EMX_SHARED void name(float *sums, const type *input, const type *weights, ptrdiff_t channels, ptrdiff_t lines, \
            ptrdiff_t taps, ptrdiff_t x_line, ptrdiff_t x_tap, ptrdiff_t w_line, ptrdiff_t w_block)                \
    {                                                                                                              \
        EMX_HELIUM_DEPTHWISE(lanes, clear, tap, store, taps);                                                      \
    }
#define EMX_DEPTHWISE_4_FLOATS(name, type, load, next)                                                             \
    EMX_DEPTHWISE_FLOATS(name, type, 4, "vmov.i32 q0, #0\n\t", EMX_HELIUM_FLOAT_TAP(load, next, "q0", "0"),        \
            EMX_STORE_ONE)
#define EMX_DEPTHWISE_16_FLOATS(name, type, load, next)                                                            \
    EMX_DEPTHWISE_FLOATS(name, type, 16, EMX_CLEAR_FOUR,                                                           \
            EMX_HELIUM_FLOAT_TAP(load, next, "q0", "0") EMX_HELIUM_FLOAT_TAP(load, next, "q1", "4")                \
            EMX_HELIUM_FLOAT_TAP(load, next, "q2", "8") EMX_HELIUM_FLOAT_TAP(load, next, "q3", "12"), EMX_STORE_FOUR)

//: emx_depthwise_helium_int8_8: EMX_DEPTHWISE_BYTES
EMX_DEPTHWISE_8_BYTES(emx_depthwise_helium_int8_8, int8_t, "s")

//: emx_depthwise_helium_int8_16: EMX_DEPTHWISE_BYTES
EMX_DEPTHWISE_16_BYTES(emx_depthwise_helium_int8_16, int8_t, "s")

//: emx_depthwise_helium_uint8_8: EMX_DEPTHWISE_BYTES
EMX_DEPTHWISE_8_BYTES(emx_depthwise_helium_uint8_8, uint8_t, "u")

//: emx_depthwise_helium_uint8_16: EMX_DEPTHWISE_BYTES
EMX_DEPTHWISE_16_BYTES(emx_depthwise_helium_uint8_16, uint8_t, "u")

//: emx_depthwise_helium_float32_4: EMX_DEPTHWISE_FLOATS
EMX_DEPTHWISE_4_FLOATS(emx_depthwise_helium_float32_4, float, EMX_LOAD_FLOAT32, EMX_NEXT_FLOAT32)

//: emx_depthwise_helium_float32_16: EMX_DEPTHWISE_FLOATS
EMX_DEPTHWISE_16_FLOATS(emx_depthwise_helium_float32_16, float, EMX_LOAD_FLOAT32, EMX_NEXT_FLOAT32)

//: emx_depthwise_helium_float16_4: EMX_DEPTHWISE_FLOATS
EMX_DEPTHWISE_4_FLOATS(emx_depthwise_helium_float16_4, uint16_t, EMX_LOAD_FLOAT16, EMX_NEXT_FLOAT16)

//: emx_depthwise_helium_float16_16: EMX_DEPTHWISE_FLOATS
EMX_DEPTHWISE_16_FLOATS(emx_depthwise_helium_float16_16, uint16_t, EMX_LOAD_FLOAT16, EMX_NEXT_FLOAT16)
