/*
 * GNU vectors. A definition whose name ends in _xN is a template for any number of LANES.
 *
 * Each is plain vector C that builds anywhere. Where compilers miss the one x86 instruction that does the job, it is
 * named in assembly, because <immintrin.h> takes longer to parse than most models.
 */

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define EMX_X86_LANES 16
#elif defined(__AVX2__)
#define EMX_X86_LANES 8
#else
#define EMX_X86_LANES 0
#endif

/* Vectors wider than the machine's are passed only between static functions, so their ABI does not matter. */
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#define EMX_VECTOR static inline __attribute__((always_inline))

/* Clang keeps an inlined polynomial's constants in registers, at the expense of a kernel's accumulators. */
#if defined(__clang__)
#define EMX_POLYNOMIAL static __attribute__((noinline))
#else
#define EMX_POLYNOMIAL EMX_VECTOR
#endif

EMX_VECTOR emx_f32xN emx_splat_xN(float x)
{
    return x - (emx_f32xN){0};
}

EMX_VECTOR emx_i32xN emx_splat_int_xN(int32_t x)
{
    return x + (emx_i32xN){0};
}

EMX_VECTOR emx_i32xN emx_select_int_xN(emx_i32xN mask, emx_i32xN a, emx_i32xN b)
{
    return (mask & a) | (~mask & b);
}

EMX_VECTOR emx_f32xN emx_select_xN(emx_i32xN mask, emx_f32xN a, emx_f32xN b)
{
    return (emx_f32xN)emx_select_int_xN(mask, (emx_i32xN)a, (emx_i32xN)b);
}

/* x where it is NaN. */
EMX_VECTOR emx_f32xN emx_at_least_xN(emx_f32xN x, emx_f32xN bound)
{
#if EMX_X86_LANES >= LANES
    emx_f32xN result;
    __asm__("vmaxps %2, %1, %0" : "=v"(result) : "v"(bound), "v"(x));
    return result;
#else
    return emx_select_xN(x < bound, bound, x);
#endif
}

/* x where it is NaN. */
EMX_VECTOR emx_f32xN emx_at_most_xN(emx_f32xN x, emx_f32xN bound)
{
#if EMX_X86_LANES >= LANES
    emx_f32xN result;
    __asm__("vminps %2, %1, %0" : "=v"(result) : "v"(bound), "v"(x));
    return result;
#else
    return emx_select_xN(bound < x, bound, x);
#endif
}

/* NaN wins: an unordered comparison sets every bit, which is a NaN. */
EMX_VECTOR emx_f32xN emx_max_xN(emx_f32xN a, emx_f32xN b)
{
    return (emx_f32xN)((emx_i32xN)emx_at_least_xN(a, b) | (b != b));
}

EMX_VECTOR emx_f32xN emx_min_xN(emx_f32xN a, emx_f32xN b)
{
    return (emx_f32xN)((emx_i32xN)emx_at_most_xN(a, b) | (b != b));
}

EMX_VECTOR emx_i32xN emx_max_int_xN(emx_i32xN a, emx_i32xN b)
{
    return emx_select_int_xN(a < b, b, a);
}

EMX_VECTOR emx_i32xN emx_min_int_xN(emx_i32xN a, emx_i32xN b)
{
    return emx_select_int_xN(b < a, b, a);
}

EMX_VECTOR emx_f32xN emx_fabs_xN(emx_f32xN x)
{
    return (emx_f32xN)((emx_i32xN)x & INT32_MAX);
}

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

EMX_VECTOR emx_f32xN emx_neg_xN(emx_f32xN x)
{
    return -x;
}

EMX_VECTOR emx_f32xN emx_copysign_xN(emx_f32xN magnitude, emx_f32xN sign)
{
    return emx_select_xN(emx_splat_int_xN(INT32_MAX), magnitude, sign);
}

/* For bounds under 2^22. NaN becomes the lower one. Adding 1.5 * 2^23 leaves the rounded value in the low bits. */
EMX_VECTOR emx_i32xN emx_round_clamp_xN(emx_f32xN x, emx_f32xN lo, emx_f32xN hi)
{
    const emx_f32xN inside = emx_at_most_xN(emx_at_least_xN(lo, x), hi);
    return (emx_i32xN)(inside + 12582912.0f) - 0x4B400000;
}

/* exp(x) = 2^n * exp(r), with r = x - n * ln 2 small. 2^n comes in two halves, so that denormal results are right. */
EMX_POLYNOMIAL emx_f32xN emx_exp_xN(emx_f32xN x)
{
    const emx_f32xN bounded = emx_at_most_xN(emx_at_least_xN(x, emx_splat_xN(-104.0f)), emx_splat_xN(89.0f));
    const emx_f32xN shifted = bounded * 1.44269502f + 12582912.0f;
    const emx_f32xN n = shifted - 12582912.0f;
    const emx_f32xN r = (bounded - n * 0.693359375f) + n * 2.12194442e-4f;
    const emx_f32xN p = (((0.0013814558f * r + 0.00836873613f) * r + 0.041668389f) * r + 0.166665211f) * r + 0.49999994f;
    /* Far below the denormals the result is 0, and a multiplication that underflows to say so is slow. */
    const emx_f32xN mantissa = (emx_f32xN)((emx_i32xN)((p * (r * r) + r) + 1.0f) & ~(x <= -104.0f));
    const emx_u32xN biased = (emx_u32xN)shifted - (0x4B400000u - 254u);
    return mantissa * (emx_f32xN)((biased >> 1) << 23) * (emx_f32xN)((biased - (biased >> 1)) << 23);
}

/* exp(x) for x between -87 and 88, whose result is a normal number. */
EMX_VECTOR emx_f32xN emx_exp_normal_xN(emx_f32xN x)
{
    const emx_f32xN shifted = x * 1.44269502f + 12583039.0f;
    const emx_f32xN n = shifted - 12583039.0f;
    const emx_f32xN r = (x - n * 0.693359375f) + n * 2.12194442e-4f;
    const emx_f32xN p = (((0.0013814558f * r + 0.00836873613f) * r + 0.041668389f) * r + 0.166665211f) * r + 0.49999994f;
    return ((p * (r * r) + r) + 1.0f) * (emx_f32xN)((emx_u32xN)shifted << 23);
}

/* 2^n * expm1(r) + (2^n - 1), at half scale so that 2^n itself cannot overflow. */
EMX_POLYNOMIAL emx_f32xN emx_expm1_xN(emx_f32xN x)
{
    const emx_f32xN bounded = emx_at_most_xN(emx_at_least_xN(x, emx_splat_xN(-20.0f)), emx_splat_xN(89.0f));
    const emx_f32xN shifted = bounded * 1.44269502f + 12583038.0f;
    const emx_f32xN n = shifted - 12583038.0f;
    const emx_f32xN exact = bounded - n * 0.693359375f;
    const emx_f32xN r = exact + n * 2.12194442e-4f;
    const emx_f32xN high = ((r * (1.0f / 362880) + 1.0f / 40320) * r + 1.0f / 5040) * r + 1.0f / 720;
    const emx_f32xN cubic = (((high * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r;
    const emx_f32xN rest = (cubic * (r * r) + n * 2.12194442e-4f) + (0.5f * r) * r;
    const emx_f32xN half = (emx_f32xN)((emx_u32xN)shifted << 23);
    const emx_f32xN base = half - 0.5f;
    const emx_f32xN sum = base + half * exact;
    const emx_f32xN lost = ((base - sum) + half * exact) + ((half - base) - 0.5f); /* in rounding those two */
    return emx_copysign_xN(emx_select_xN(n == 0.0f, exact + rest, (sum + (lost + half * rest)) * 2.0f), x);
}

EMX_POLYNOMIAL emx_f32xN emx_tanh_xN(emx_f32xN x)
{
    const emx_f32xN a = emx_at_most_xN(emx_fabs_xN(x), emx_splat_xN(10.0f));
    const emx_f32xN s = a * a;
    const emx_f32xN p = (((-0.00571703678f * s + 0.0206505787f) * s - 0.0537434965f) * s + 0.133314908f) * s - 0.333332837f;
    const emx_f32xN large = 1.0f - 2.0f / (emx_exp_normal_xN(a + a) + 1.0f);
    return emx_copysign_xN(emx_select_xN(a < 0.625f, p * s * a + a, large), x);
}

/* Under 1, an odd polynomial. Above, 1 - exp(q), with a polynomial q for the logarithm of erfc. */
EMX_POLYNOMIAL emx_f32xN emx_erf_xN(emx_f32xN x)
{
    const emx_f32xN a = emx_at_most_xN(emx_fabs_xN(x), emx_splat_xN(4.0f));
    const emx_f32xN s = a * a;
    const emx_f32xN t = a - 1.0f;
    emx_f32xN p = ((7.8891193e-05f * s - 0.000802084105f) * s + 0.00518953521f) * s - 0.0268544443f;
    emx_f32xN q = ((-2.16868502e-05f * t + 0.000289528427f) * t - 0.00201196736f) * t + 0.0100464532f;
    p = ((p * s + 0.112836003f) * s - 0.37612626f) * s + 0.128379166f;
    q = (((q * t - 0.0415634811f) * t - 0.843107104f) * t - 2.63896751f) * t - 1.84960556f;
    return emx_copysign_xN(emx_select_xN(a < 1.0f, p * a + a, 1.0f - emx_exp_normal_xN(q)), x);
}

EMX_VECTOR emx_f32xN emx_sqrt_xN(emx_f32xN x)
{
    emx_f32xN result = x;
#if EMX_X86_LANES >= LANES
    __asm__("vsqrtps %1, %0" : "=v"(result) : "v"(x));
#else
    for (int lane = 0; lane < LANES; ++lane) {
        result[lane] = sqrtf(x[lane]);
    }
#endif
    return result;
}

EMX_VECTOR emx_f32xN emx_gather_xN(const float *first, ptrdiff_t stride)
{
    return (emx_f32xN){EACH_LANE(first[LANE * stride])};
}

EMX_VECTOR float emx_add_lanes_xN(emx_f32xN x)
{
#if LANES > 4
    const emx_f32xHALF *const halves = (const emx_f32xHALF *)&x;
    return emx_add_lanes_xHALF(halves[0] + halves[1]);
#else
    return (x[0] + x[2]) + (x[1] + x[3]);
#endif
}

EMX_VECTOR float emx_max_lanes_xN(emx_f32xN x)
{
#if LANES > 4
    const emx_f32xHALF *const halves = (const emx_f32xHALF *)&x;
    return emx_max_lanes_xHALF(emx_max_xHALF(halves[0], halves[1]));
#else
    const emx_f32xN pairs = emx_max_xN(x, (emx_f32xN){x[2], x[3], x[0], x[1]});
    return emx_max_xN(pairs, (emx_f32xN){pairs[1], pairs[0], pairs[3], pairs[2]})[0];
#endif
}

EMX_VECTOR float emx_min_lanes_xN(emx_f32xN x)
{
    return -emx_max_lanes_xN(-x);
}

EMX_VECTOR emx_i32xN emx_load_int8_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("vpmovsxbd %1, %0" : "=v"(result) : "m"(*(const emx_i8xN *)source));
    return result;
#else
    return __builtin_convertvector(__builtin_convertvector(*(const emx_i8xN *)source, emx_i16xN), emx_i32xN);
#endif
}

EMX_VECTOR emx_i32xN emx_load_uint8_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("vpmovzxbd %1, %0" : "=v"(result) : "m"(*(const emx_u8xN *)source));
    return result;
#else
    return __builtin_convertvector(__builtin_convertvector(*(const emx_u8xN *)source, emx_u16xN), emx_i32xN);
#endif
}

EMX_VECTOR emx_i32xN emx_load_int16_xN(const void *source)
{
    return __builtin_convertvector(*(const emx_i16xN *)source, emx_i32xN);
}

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
#else
    *(emx_u8xN *)target = __builtin_convertvector(__builtin_convertvector(x, emx_u16xN), emx_u8xN);
#endif
}

/* Four bytes in every lane. */
EMX_VECTOR emx_i32xN emx_splat_word_xN(const void *source)
{
    int32_t word;
    memcpy(&word, source, sizeof word);
    return emx_splat_int_xN(word);
}

/* Two int8 for each lane, as two int16. */
EMX_VECTOR emx_i32xN emx_load_pairs_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("vpmovsxbw %1, %0" : "=v"(result) : "m"(*(const emx_i16xN *)source));
    return result;
#else
    return (emx_i32xN)__builtin_convertvector(*(const emx_i8xDOUBLE *)source, emx_i16xDOUBLE);
#endif
}

/* Adds to each lane the products of its two int16. */
EMX_VECTOR emx_i32xN emx_dot_pairs_xN(emx_i32xN sum, emx_i32xN a, emx_i32xN b)
{
#if EMX_X86_LANES == 16 && defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif EMX_X86_LANES >= LANES
    emx_i32xN products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#else
    const emx_i32xN low = ((emx_i32xN)((emx_u32xN)a << 16) >> 16) * ((emx_i32xN)((emx_u32xN)b << 16) >> 16);
    return (emx_i32xN)((emx_u32xN)sum + (emx_u32xN)low + (emx_u32xN)((a >> 16) * (b >> 16)));
#endif
}

/* Adds to each lane the products of its four bytes, which are unsigned in a and signed in b. */
EMX_VECTOR emx_i32xN emx_dot_quads_xN(emx_i32xN sum, emx_i32xN a, emx_i32xN b)
{
#if EMX_X86_LANES == 16 && defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    emx_u32xN total = (emx_u32xN)sum;
    for (int shift = 0; shift < 32; shift += 8) {
        total += (emx_u32xN)(((a >> shift) & 0xFF) * ((emx_i32xN)((emx_u32xN)b << (24 - shift)) >> 24));
    }
    return (emx_i32xN)total;
#endif
}

/* Four int8, as int16. */
EMX_VECTOR emx_i16x4 emx_load_halves(const void *source)
{
    return __builtin_convertvector(*(const emx_i8x4 *)source, emx_i16x4);
}

/* Adds to each lane the product of two int16. */
EMX_VECTOR emx_i32x4 emx_multiply_long(emx_i32x4 sum, int16_t a, emx_i16x4 b)
{
#if defined(__aarch64__)
    const emx_i16x4 factor = {a, a, a, a};
    __asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(factor), "w"(b));
    return sum;
#else
    return (emx_i32x4)((emx_u32x4)sum + (emx_u32x4)(__builtin_convertvector(b, emx_i32x4) * a));
#endif
}

/* It may point past the weights, where pointer arithmetic must not go. */
EMX_VECTOR void emx_prefetch(const void *base, ptrdiff_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)bytes), 0, 2);
}
