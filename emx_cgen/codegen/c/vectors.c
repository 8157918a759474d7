/*
 * GNU vectors. A definition whose name ends in _xN is a template for any number of LANES.
 * In assembly, HALF_WIDTH makes an operand the register that holds 16 bits for each lane.
 *
 * Each is plain vector C that builds anywhere. Where compilers miss the instruction that does the job, it is
 * named in assembly, because <immintrin.h> takes longer to parse than most models. A helper that only the other
 * branch of an #if calls is still defined, so EMX_VECTOR allows it to be unused.
 */

//: EMX_X86_LANES:
#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define EMX_X86_LANES 16
#elif defined(__AVX2__)
#define EMX_X86_LANES 8
#else
#define EMX_X86_LANES 0
#endif

//: EMX_X86_F16C:
#if defined(__F16C__)
#define EMX_X86_F16C 1
#else
#define EMX_X86_F16C 0
#endif

//: EMX_X86_VNNI:
#if defined(__AVX512VNNI__)
#define EMX_X86_VNNI 1
#else
#define EMX_X86_VNNI 0
#endif

//: EMX_VECTOR:
/* Vectors wider than the machine's are passed only between static functions, so their ABI does not matter. */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#define EMX_VECTOR static inline __attribute__((always_inline, unused))

//: EMX_POLYNOMIAL: EMX_VECTOR
/* Clang keeps an inlined polynomial's constants in registers, at the expense of a kernel's accumulators. */
#if defined(__clang__)
#define EMX_POLYNOMIAL static __attribute__((noinline))
#else
#define EMX_POLYNOMIAL EMX_VECTOR
#endif

//: emx_splat_xN exact: EMX_VECTOR emx_f32xN float
EMX_VECTOR emx_f32xN emx_splat_xN(float x)
{
    return x - (emx_f32xN){0};
}

//: emx_splat_int_xN: EMX_VECTOR emx_i32xN
EMX_VECTOR emx_i32xN emx_splat_int_xN(int32_t x)
{
    return x + (emx_i32xN){0};
}

//: emx_select_int_xN: EMX_VECTOR emx_i32xN
EMX_VECTOR emx_i32xN emx_select_int_xN(emx_i32xN mask, emx_i32xN a, emx_i32xN b)
{
    return (mask & a) | (~mask & b);
}

//: emx_select_xN exact: EMX_VECTOR emx_f32xN emx_i32xN emx_select_int_xN
EMX_VECTOR emx_f32xN emx_select_xN(emx_i32xN mask, emx_f32xN a, emx_f32xN b)
{
    return (emx_f32xN)emx_select_int_xN(mask, (emx_i32xN)a, (emx_i32xN)b);
}

//: emx_at_least_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES emx_select_xN
/* x where it is NaN. */
EMX_VECTOR emx_f32xN emx_at_least_xN(emx_f32xN x, emx_f32xN bound)
{
#if EMX_X86_LANES >= LANES
    emx_f32xN result;
    __asm__("vmaxps %2, %1, %0" : "=v"(result) : "v"(bound), "v"(x));
    return result;
#elif defined(__SSE2__) && LANES == 4
    return __builtin_ia32_maxps(bound, x);
#else
    return emx_select_xN(x < bound, bound, x);
#endif
}

//: emx_at_most_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES emx_select_xN
/* x where it is NaN. */
EMX_VECTOR emx_f32xN emx_at_most_xN(emx_f32xN x, emx_f32xN bound)
{
#if EMX_X86_LANES >= LANES
    emx_f32xN result;
    __asm__("vminps %2, %1, %0" : "=v"(result) : "v"(bound), "v"(x));
    return result;
#elif defined(__SSE2__) && LANES == 4
    return __builtin_ia32_minps(bound, x);
#else
    return emx_select_xN(bound < x, bound, x);
#endif
}

//: emx_max_xN exact: EMX_VECTOR emx_f32xN emx_i32xN emx_at_least_xN
/* NaN wins: an unordered comparison sets every bit, which is a NaN. */
EMX_VECTOR emx_f32xN emx_max_xN(emx_f32xN a, emx_f32xN b)
{
    return (emx_f32xN)((emx_i32xN)emx_at_least_xN(a, b) | (b != b));
}

//: emx_min_xN exact: EMX_VECTOR emx_f32xN emx_i32xN emx_at_most_xN
EMX_VECTOR emx_f32xN emx_min_xN(emx_f32xN a, emx_f32xN b)
{
    return (emx_f32xN)((emx_i32xN)emx_at_most_xN(a, b) | (b != b));
}

//: emx_max_int_xN: EMX_VECTOR emx_i32xN emx_select_int_xN
EMX_VECTOR emx_i32xN emx_max_int_xN(emx_i32xN a, emx_i32xN b)
{
    return emx_select_int_xN(a < b, b, a);
}

//: emx_min_int_xN: EMX_VECTOR emx_i32xN emx_select_int_xN
EMX_VECTOR emx_i32xN emx_min_int_xN(emx_i32xN a, emx_i32xN b)
{
    return emx_select_int_xN(b < a, b, a);
}

//: emx_fabs_xN exact: EMX_VECTOR emx_f32xN emx_i32xN
EMX_VECTOR emx_f32xN emx_fabs_xN(emx_f32xN x)
{
    return (emx_f32xN)((emx_i32xN)x & INT32_MAX);
}

//: emx_rounded_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES
/* x itself, but a product in it is not fused with a later addition. */
EMX_VECTOR emx_f32xN emx_rounded_xN(emx_f32xN x)
{
#if EMX_X86_LANES >= LANES
    __asm__("" : "+v"(x));
#elif defined(__aarch64__) && LANES == 4
    __asm__("" : "+w"(x));
#endif
    return x;
}

//: emx_in_register_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES
/* x itself. Short of registers, GCC would load it anew for each use, rather than give up an epilogue's constants. */
EMX_VECTOR emx_f32xN emx_in_register_xN(emx_f32xN x)
{
#if EMX_X86_LANES >= LANES
    __asm__("" : "+v"(x));
#endif
    return x;
}

//: emx_neg_xN exact: EMX_VECTOR emx_f32xN
EMX_VECTOR emx_f32xN emx_neg_xN(emx_f32xN x)
{
    return -x;
}

//: emx_copysign_xN exact: EMX_VECTOR emx_f32xN emx_select_xN emx_splat_int_xN
EMX_VECTOR emx_f32xN emx_copysign_xN(emx_f32xN magnitude, emx_f32xN sign)
{
    return emx_select_xN(emx_splat_int_xN(INT32_MAX), magnitude, sign);
}

//: emx_round_clamp_xN exact: EMX_VECTOR emx_i32xN emx_f32xN emx_at_most_xN emx_at_least_xN
/* For bounds under 2^22. NaN becomes the lower one. Adding 1.5 * 2^23 leaves the rounded value in the low bits. */
EMX_VECTOR emx_i32xN emx_round_clamp_xN(emx_f32xN x, emx_f32xN lo, emx_f32xN hi)
{
    const emx_f32xN inside = emx_at_most_xN(emx_at_least_xN(lo, x), hi);
    return (emx_i32xN)(inside + 12582912.0f) - 0x4B400000;
}

//: emx_gather_xN exact: EMX_VECTOR emx_f32xN float EMX_SHUFFLE emx_i32xN EMX_X86_LANES
/* Every other element, as a strided window has it, comes from two vectors. The second ends with the last one. */
EMX_VECTOR emx_f32xN emx_gather_xN(const float *first, ptrdiff_t stride)
{
    if (__builtin_constant_p(stride) && (stride == 2)) {
        enum { count = LANES };
        emx_f32xN low = *(const emx_f32xN *)first;
        const emx_f32xN high = *(const emx_f32xN *)&first[count - 1];
#if EMX_X86_LANES >= 8 && LANES == 8
        __asm__("vshufps $0xD8, %1, %0, %0\n\tvpermpd $0xD8, %0, %0" : "+x"(low) : "x"(high));
        return low;
#else
        return EMX_SHUFFLE(low, high, emx_i32xN, EACH_LANE(LANE * 2 + LANE * 2 / count));
#endif
    }
    return (emx_f32xN){EACH_LANE(first[LANE * stride])};
}

//: EMX_SHUFFLE:
/* The listed lanes of a and b, numbered through both. */
#if defined(__clang__)
#define EMX_SHUFFLE(a, b, integers, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define EMX_SHUFFLE(a, b, integers, ...) __builtin_shuffle(a, b, (integers){__VA_ARGS__})
#endif

//: emx_zip_ones_xN exact: EMX_VECTOR emx_f32xN EMX_SHUFFLE emx_i32xN
/* Within each four lanes, a and b take turns: `low` gets their first two, and `high` their last two. */
EMX_VECTOR void emx_zip_ones_xN(emx_f32xN *low, emx_f32xN *high, emx_f32xN a, emx_f32xN b)
{
    enum { of_b = LANES };
    *low = EMX_SHUFFLE(a, b, emx_i32xN, EACH_LANE(LANE / 4 * 4 + LANE % 4 / 2 + LANE % 2 * of_b));
    *high = EMX_SHUFFLE(a, b, emx_i32xN, EACH_LANE(LANE / 4 * 4 + LANE % 4 / 2 + LANE % 2 * of_b + 2));
}

//: emx_zip_fours_xN exact: EMX_VECTOR emx_f32xN EMX_SHUFFLE emx_i32xN
/* The same over the whole vectors, with four lanes at a turn. */
EMX_VECTOR void emx_zip_fours_xN(emx_f32xN *low, emx_f32xN *high, emx_f32xN a, emx_f32xN b)
{
    enum { of_b = LANES, half = LANES / 2 };
    *low = EMX_SHUFFLE(a, b, emx_i32xN, EACH_LANE(LANE / 8 * 4 + LANE % 4 + LANE / 4 % 2 * of_b));
    *high = EMX_SHUFFLE(a, b, emx_i32xN, EACH_LANE(LANE / 8 * 4 + LANE % 4 + LANE / 4 % 2 * of_b + half));
}

//: emx_transpose_xN exact: EMX_VECTOR emx_f32xN float EMX_UNROLL emx_zip_ones_xN emx_zip_fours_xN
/* square[i][j] = first[j * stride + i]. Each block of four by four is transposed, and then the blocks are. */
EMX_VECTOR void emx_transpose_xN(emx_f32xN *square, const float *first, ptrdiff_t stride)
{
    emx_f32xN t[4];
    EMX_UNROLL
    for (int row = 0; row < LANES; row += 4) {
        const float *const at = &first[row * stride];
        emx_zip_ones_xN(&t[0], &t[1], *(const emx_f32xN *)at, *(const emx_f32xN *)&at[2 * stride]);
        emx_zip_ones_xN(&t[2], &t[3], *(const emx_f32xN *)&at[stride], *(const emx_f32xN *)&at[3 * stride]);
        emx_zip_ones_xN(&square[row], &square[row + 1], t[0], t[2]);
        emx_zip_ones_xN(&square[row + 2], &square[row + 3], t[1], t[3]);
    }
#if LANES == 8
    EMX_UNROLL
    for (int i = 0; i < 4; ++i) {
        emx_zip_fours_xN(&square[i], &square[i + 4], square[i], square[i + 4]);
    }
#elif LANES == 16
    EMX_UNROLL
    for (int i = 0; i < 4; ++i) {
        emx_zip_fours_xN(&t[0], &t[1], square[i], square[i + 8]);
        emx_zip_fours_xN(&t[2], &t[3], square[i + 4], square[i + 12]);
        emx_zip_fours_xN(&square[i], &square[i + 4], t[0], t[2]);
        emx_zip_fours_xN(&square[i + 8], &square[i + 12], t[1], t[3]);
    }
#endif
}

//: emx_scatter_xN exact: EMX_VECTOR float emx_f32xN
EMX_VECTOR void emx_scatter_xN(float *first, ptrdiff_t stride, emx_f32xN x)
{
    EACH_LANE(first[LANE * stride] = x[LANE]);
}

//: emx_spread_xN exact: EMX_VECTOR emx_f32xN
/* In each group of `size` lanes, that group's lane `member`. With constant arguments it is one shuffle. */
EMX_VECTOR emx_f32xN emx_spread_xN(emx_f32xN x, ptrdiff_t size, ptrdiff_t member)
{
    return (emx_f32xN){EACH_LANE(x[LANE / size * size + member])};
}

//: emx_count_from_xN: EMX_VECTOR emx_i32xN
EMX_VECTOR emx_i32xN emx_count_from_xN(int32_t first)
{
    return first + (emx_i32xN){EACH_LANE(LANE)};
}

//: emx_is_nan_xN exact: EMX_VECTOR emx_i32xN emx_f32xN
EMX_VECTOR emx_i32xN emx_is_nan_xN(emx_f32xN x)
{
    return x != x;
}

//: emx_max_int_lanes_x4: EMX_VECTOR emx_i32x4 emx_max_int_x4
EMX_VECTOR int32_t emx_max_int_lanes_x4(emx_i32x4 x)
{
    const emx_i32x4 pairs = emx_max_int_x4(x, (emx_i32x4){x[2], x[3], x[0], x[1]});
    return emx_max_int_x4(pairs, (emx_i32x4){pairs[1], pairs[0], pairs[3], pairs[2]})[0];
}

//: emx_max_int_lanes_xN: EMX_VECTOR emx_i32xN emx_i32xHALF emx_max_int_lanes_xHALF emx_max_int_xHALF
EMX_VECTOR int32_t emx_max_int_lanes_xN(emx_i32xN x)
{
    const emx_i32xHALF *const halves = (const emx_i32xHALF *)&x;
    return emx_max_int_lanes_xHALF(emx_max_int_xHALF(halves[0], halves[1]));
}

//: emx_min_int_lanes_xN: EMX_VECTOR emx_i32xN emx_max_int_lanes_xN
EMX_VECTOR int32_t emx_min_int_lanes_xN(emx_i32xN x)
{
    return ~emx_max_int_lanes_xN(~x);
}

//: emx_store_int64_xN: EMX_VECTOR emx_i32xN emx_i64xN
EMX_VECTOR void emx_store_int64_xN(void *target, emx_i32xN x)
{
    *(emx_i64xN *)target = __builtin_convertvector(x, emx_i64xN);
}

//: emx_load_bfloat16_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES emx_u32xN emx_u16xN
EMX_VECTOR emx_f32xN emx_load_bfloat16_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && LANES <= 8 && !defined(__SANITIZE_ADDRESS__)
    emx_u32xN codes;
    __asm__("vpmovzxwd %1, %0" : "=x"(codes) : "m"(*(const emx_u16xN *)source));
#else
    const emx_u32xN codes = __builtin_convertvector(*(const emx_u16xN *)source, emx_u32xN);
#endif
    return (emx_f32xN)(codes << 16);
}

//: emx_plain_nan_xN exact: EMX_VECTOR emx_f32xN emx_select_xN emx_i32xN
/* Keeps the sign of a NaN, and gives it the bits that the scalar conversions do. */
EMX_VECTOR emx_f32xN emx_plain_nan_xN(emx_f32xN x)
{
    return emx_select_xN(x != x, (emx_f32xN)(((emx_i32xN)x & INT32_MIN) | 0x7FC00000), x);
}

//: emx_round_to_bfloat16_xN exact: EMX_VECTOR emx_f32xN emx_u32xN emx_plain_nan_xN
EMX_VECTOR emx_f32xN emx_round_to_bfloat16_xN(emx_f32xN x)
{
    const emx_u32xN bits = (emx_u32xN)emx_plain_nan_xN(x);
    return (emx_f32xN)((bits + 0x7FFFu + ((bits >> 16) & 1u)) & 0xFFFF0000u);
}

//: emx_store_bfloat16_xN exact: EMX_VECTOR emx_f32xN emx_u16xN emx_u32xN emx_round_to_bfloat16_xN
EMX_VECTOR void emx_store_bfloat16_xN(void *target, emx_f32xN x)
{
    *(emx_u16xN *)target = __builtin_convertvector((emx_u32xN)emx_round_to_bfloat16_xN(x) >> 16, emx_u16xN);
}

//: emx_load_float16_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES emx_u16xN emx_u32xN emx_i32xN emx_select_int_xN EMX_X86_F16C
EMX_VECTOR emx_f32xN emx_load_float16_xN(const void *source)
{
#if EMX_X86_F16C && EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_f32xN result;
    __asm__("vcvtph2ps %1, %0" : "=v"(result) : "m"(*(const emx_u16xN *)source));
    return result;
#elif defined(__aarch64__) && LANES == 4
    emx_f32xN result;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(*(const emx_u16xN *)source));
    return result;
#else
    const emx_u32xN codes = __builtin_convertvector(*(const emx_u16xN *)source, emx_u32xN);
    const emx_i32xN magnitude = (emx_i32xN)(codes & 0x7FFFu);
    const emx_i32xN normal = ((magnitude << 13) + 0x38000000) | ((magnitude >= 0x7C00) & 0x7F800000);
    const emx_f32xN subnormal = __builtin_convertvector(magnitude, emx_f32xN) * 0x1p-24f;
    const emx_i32xN bits = emx_select_int_xN(magnitude < 0x400, (emx_i32xN)subnormal, normal);
    return (emx_f32xN)((emx_u32xN)bits | ((codes >> 15) << 31));
#endif
}

//: emx_store_float16_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES emx_u16xN emx_plain_nan_xN emx_at_most_xN emx_fabs_xN emx_splat_xN emx_u32xN emx_i32xN emx_select_int_xN emx_splat_int_xN EMX_X86_F16C
EMX_VECTOR void emx_store_float16_xN(void *target, emx_f32xN x)
{
#if EMX_X86_LANES >= LANES && EMX_X86_F16C && !defined(__SANITIZE_ADDRESS__)
    __asm__("vcvtps2ph $0, %1, %0" : "=m"(*(emx_u16xN *)target) : "v"(emx_plain_nan_xN(x)));
#else
    const emx_f32xN size = emx_at_most_xN(emx_fabs_xN(x), emx_splat_xN(65536.0f));
    const emx_u32xN bits = (emx_u32xN)size;
    const emx_i32xN normal = (emx_i32xN)((bits - (112u << 23) + 0xFFFu + ((bits >> 13) & 1u)) >> 13);
    /* The last place of 0.5 is that of a subnormal float16. */
    const emx_i32xN code = emx_select_int_xN(size < 6.10351562e-5f, (emx_i32xN)(size + 0.5f) - 0x3F000000, normal);
    const emx_i32xN sign = ((emx_i32xN)x >> 16) & 0x8000;
    *(emx_u16xN *)target = __builtin_convertvector(emx_select_int_xN(x != x, emx_splat_int_xN(0x7E00), code) | sign, emx_u16xN);
#endif
}

//: emx_round_to_float16_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES emx_fabs_xN emx_at_most_xN emx_at_least_xN emx_splat_xN emx_i32xN emx_copysign_xN emx_select_xN EMX_X86_F16C
EMX_VECTOR emx_f32xN emx_round_to_float16_xN(emx_f32xN x)
{
#if EMX_X86_LANES >= LANES && EMX_X86_F16C
    __asm__("vcvtps2ph $0, %0, %HALF_WIDTH0\n\tvcvtph2ps %HALF_WIDTH0, %0" : "+v"(x));
    return x;
#else
    /* Adding and subtracting 2^13 times the leading power of two drops the other digits. */
    const emx_f32xN size = emx_fabs_xN(x);
    const emx_f32xN bounded = emx_at_most_xN(emx_at_least_xN(size, emx_splat_xN(0x1p-14f)), emx_splat_xN(0x1p16f));
    const emx_f32xN shift = (emx_f32xN)((emx_i32xN)bounded & 0x7F800000) * 0x1p13f;
    return emx_copysign_xN(emx_select_xN(size >= 65520.0f, emx_splat_xN(INFINITY), (size + shift) - shift), x);
#endif
}

//: emx_add_lanes_x4: EMX_VECTOR float emx_f32x4
EMX_VECTOR float emx_add_lanes_x4(emx_f32x4 x)
{
    return (x[0] + x[2]) + (x[1] + x[3]);
}

//: emx_add_lanes_xN: EMX_VECTOR float emx_f32xN emx_f32xHALF emx_add_lanes_xHALF
EMX_VECTOR float emx_add_lanes_xN(emx_f32xN x)
{
    const emx_f32xHALF *const halves = (const emx_f32xHALF *)&x;
    return emx_add_lanes_xHALF(halves[0] + halves[1]);
}

//: emx_max_lanes_x4: EMX_VECTOR float emx_f32x4 emx_max_x4
EMX_VECTOR float emx_max_lanes_x4(emx_f32x4 x)
{
    const emx_f32x4 pairs = emx_max_x4(x, (emx_f32x4){x[2], x[3], x[0], x[1]});
    return emx_max_x4(pairs, (emx_f32x4){pairs[1], pairs[0], pairs[3], pairs[2]})[0];
}

//: emx_max_lanes_xN: EMX_VECTOR float emx_f32xN emx_f32xHALF emx_max_lanes_xHALF emx_max_xHALF
EMX_VECTOR float emx_max_lanes_xN(emx_f32xN x)
{
    const emx_f32xHALF *const halves = (const emx_f32xHALF *)&x;
    return emx_max_lanes_xHALF(emx_max_xHALF(halves[0], halves[1]));
}

//: emx_min_lanes_xN: EMX_VECTOR float emx_f32xN emx_max_lanes_xN
EMX_VECTOR float emx_min_lanes_xN(emx_f32xN x)
{
    return -emx_max_lanes_xN(-x);
}

//: emx_load_word: EMX_VECTOR
/* Four bytes, in the machine's order. */
EMX_VECTOR int32_t emx_load_word(const void *source)
{
    int32_t word;
    memcpy(&word, source, sizeof word);
    return word;
}

//: emx_load_int8_xN: EMX_VECTOR emx_i32xN EMX_X86_LANES emx_i8xN emx_load_word emx_i16xN
EMX_VECTOR emx_i32xN emx_load_int8_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("vpmovsxbd %1, %0" : "=v"(result) : "m"(*(const emx_i8xN *)source));
    return result;
#elif defined(__SSE2__) && !defined(__AVX__) && LANES == 4
    emx_i32xN result = {emx_load_word(source)};
    __asm__("punpcklbw %0, %0\n\tpunpcklwd %0, %0\n\tpsrad $24, %0" : "+x"(result));
    return result;
#elif defined(__AARCH64EL__) && LANES == 4
    emx_i32xN result;
    __asm__("sxtl %0.8h, %1.8b\n\tsxtl %0.4s, %0.4h" : "=w"(result) : "w"(emx_load_word(source)));
    return result;
#else
    return __builtin_convertvector(__builtin_convertvector(*(const emx_i8xN *)source, emx_i16xN), emx_i32xN);
#endif
}

//: emx_load_uint8_xN: EMX_VECTOR emx_i32xN EMX_X86_LANES emx_u8xN emx_load_word emx_u16xN
EMX_VECTOR emx_i32xN emx_load_uint8_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("vpmovzxbd %1, %0" : "=v"(result) : "m"(*(const emx_u8xN *)source));
    return result;
#elif defined(__SSE2__) && !defined(__AVX__) && LANES == 4
    emx_i32xN result = {emx_load_word(source)};
    __asm__("punpcklbw %0, %0\n\tpunpcklwd %0, %0\n\tpsrld $24, %0" : "+x"(result));
    return result;
#elif defined(__AARCH64EL__) && LANES == 4
    emx_i32xN result;
    __asm__("uxtl %0.8h, %1.8b\n\tuxtl %0.4s, %0.4h" : "=w"(result) : "w"(emx_load_word(source)));
    return result;
#else
    return __builtin_convertvector(__builtin_convertvector(*(const emx_u8xN *)source, emx_u16xN), emx_i32xN);
#endif
}

//: emx_load_int16_xN: EMX_VECTOR emx_i32xN emx_i16xN
EMX_VECTOR emx_i32xN emx_load_int16_xN(const void *source)
{
    return __builtin_convertvector(*(const emx_i16xN *)source, emx_i32xN);
}

//: emx_load_uint16_xN: EMX_VECTOR emx_i32xN emx_u16xN
EMX_VECTOR emx_i32xN emx_load_uint16_xN(const void *source)
{
    return __builtin_convertvector(*(const emx_u16xN *)source, emx_i32xN);
}

//: emx_store_halves_xN: EMX_VECTOR emx_i32xN emx_u16xN
/* Stores the low half of each lane. */
EMX_VECTOR void emx_store_halves_xN(void *target, emx_i32xN x)
{
    *(emx_u16xN *)target = __builtin_convertvector(x, emx_u16xN);
}

//: emx_store_bytes_xN: EMX_VECTOR emx_i32xN EMX_X86_LANES emx_u8xN emx_i32xHALF emx_u16xN
/* Stores the low byte of each lane. */
EMX_VECTOR void emx_store_bytes_xN(void *target, emx_i32xN x)
{
#if EMX_X86_LANES == 16 && !defined(__SANITIZE_ADDRESS__)
    __asm__("vpmovdb %1, %0" : "=m"(*(emx_u8xN *)target) : "v"(x));
#elif EMX_X86_LANES == 8 && LANES == 8
    const emx_i32xN bytes = x & 0xFF;
    const emx_i32xHALF *const halves = (const emx_i32xHALF *)&bytes;
    emx_i32xHALF packed;
    __asm__("vpackusdw %2, %1, %0\n\tvpackuswb %0, %0, %0" : "=x"(packed) : "x"(halves[0]), "x"(halves[1]));
    memcpy(target, &packed, 8u);
#elif defined(__AARCH64EL__) && LANES == 4
    __asm__("xtn %0.4h, %0.4s\n\txtn %0.8b, %0.8h" : "+w"(x));
    memcpy(target, &x, 4u);
#else
    *(emx_u8xN *)target = __builtin_convertvector(__builtin_convertvector(x, emx_u16xN), emx_u8xN);
#endif
}

//: emx_free_registers: EMX_VECTOR EMX_X86_LANES
/* Clang would keep an epilogue's constants in registers, and a tile's sums in memory. */
EMX_VECTOR void emx_free_registers(void)
{
#if defined(__clang__) && defined(__x86_64__) && EMX_X86_LANES < 16
    __asm__ volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
                     "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
#endif
}

//: emx_prefetch: EMX_VECTOR
/* It may point past the weights, where pointer arithmetic must not go. */
EMX_VECTOR void emx_prefetch(const void *base, ptrdiff_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)bytes), 0, 2);
}
