/* The steps of integer products in GNU vectors. The conventions are those of vectors.c. */

//: emx_splat_word_xN: EMX_VECTOR emx_i32xN emx_splat_int_xN emx_load_word
/* Four bytes in every lane. */
EMX_VECTOR emx_i32xN emx_splat_word_xN(const void *source)
{
    return emx_splat_int_xN(emx_load_word(source));
}

//: emx_load_pairs_xN: EMX_VECTOR emx_i32xN EMX_X86_LANES emx_i16xN emx_i8xDOUBLE emx_i16xDOUBLE
/* Two int8 for each lane, as two int16. */
EMX_VECTOR emx_i32xN emx_load_pairs_xN(const void *source)
{
#if EMX_X86_LANES >= LANES && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("vpmovsxbw %1, %0" : "=v"(result) : "m"(*(const emx_i16xN *)source));
    return result;
#elif defined(__SSE2__) && !defined(__AVX__) && LANES == 4 && !defined(__SANITIZE_ADDRESS__)
    emx_i32xN result;
    __asm__("movq %1, %0\n\tpunpcklbw %0, %0\n\tpsraw $8, %0" : "=x"(result) : "m"(*(const emx_i16xN *)source));
    return result;
#else
    return (emx_i32xN)__builtin_convertvector(*(const emx_i8xDOUBLE *)source, emx_i16xDOUBLE);
#endif
}

//: emx_dot_pairs_xN: EMX_VECTOR emx_i32xN EMX_X86_LANES emx_u32xN EMX_X86_VNNI
/* Adds to each lane the products of its two int16. */
EMX_VECTOR emx_i32xN emx_dot_pairs_xN(emx_i32xN sum, emx_i32xN a, emx_i32xN b)
{
#if EMX_X86_LANES == 16 && EMX_X86_VNNI
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(__clang__) && EMX_X86_LANES >= 8 && LANES == 8
    typedef int16_t halves __attribute__((vector_size(32))); /* Around assembly, Clang keeps the sums in memory. */
    return (emx_i32xN)((emx_u32xN)sum + (emx_u32xN)__builtin_ia32_pmaddwd256((halves)a, (halves)b));
#elif EMX_X86_LANES >= LANES
    emx_i32xN products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#elif defined(__SSE2__) && !defined(__AVX__) && LANES == 4
    __asm__("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(sum), "+x"(a) : "x"(b));
    return sum;
#elif defined(__wasm_simd128__) && LANES == 4
    typedef int16_t halves __attribute__((vector_size(16)));
    return (emx_i32xN)((emx_u32xN)sum + (emx_u32xN)__builtin_wasm_dot_s_i32x4_i16x8((halves)a, (halves)b));
#else
    const emx_i32xN low = ((emx_i32xN)((emx_u32xN)a << 16) >> 16) * ((emx_i32xN)((emx_u32xN)b << 16) >> 16);
    return (emx_i32xN)((emx_u32xN)sum + (emx_u32xN)low + (emx_u32xN)((a >> 16) * (b >> 16)));
#endif
}

//: emx_dot_quads_xN: EMX_VECTOR emx_i32xN EMX_X86_LANES emx_u32xN EMX_X86_VNNI
/* Adds to each lane the products of its four bytes, which are unsigned in a and signed in b. */
EMX_VECTOR emx_i32xN emx_dot_quads_xN(emx_i32xN sum, emx_i32xN a, emx_i32xN b)
{
#if EMX_X86_LANES == 16 && EMX_X86_VNNI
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

//: emx_split_quads_xN: EMX_VECTOR emx_u32xN emx_load_word
/* Makes two int16 of the even bytes of each word, and two of the odd ones. */
EMX_VECTOR void emx_split_quads_xN(int32_t *even, int32_t *odd, const void *source, ptrdiff_t words, uint8_t flip)
{
    const uint8_t *bytes = (const uint8_t *)source;
    const ptrdiff_t whole = words - (words % LANES);
    for (ptrdiff_t k = 0; k < whole; k += LANES) {
        const emx_u32xN quads = *(const emx_u32xN *)&bytes[4 * k] ^ (flip * 0x01010101u);
        *(emx_u32xN *)&even[k] = quads & 0x00FF00FFu;
        *(emx_u32xN *)&odd[k] = (quads >> 8) & 0x00FF00FFu;
    }
    for (ptrdiff_t k = whole; k < words; ++k) {
        const uint32_t quad = (uint32_t)emx_load_word(&bytes[4 * k]) ^ (flip * 0x01010101u);
        even[k] = (int32_t)(quad & 0x00FF00FFu);
        odd[k] = (int32_t)((quad >> 8) & 0x00FF00FFu);
    }
}

//: emx_load_alternate_xN: EMX_VECTOR emx_i32xN emx_u32xN emx_i16xDOUBLE
/* The even or the odd two of the four int8 of each lane, as two int16. */
EMX_VECTOR emx_i32xN emx_load_alternate_xN(const void *source, int is_odd)
{
    const emx_u32xN quads = *(const emx_u32xN *)source;
    return (emx_i32xN)((emx_i16xDOUBLE)(is_odd ? quads : (quads << 8)) >> 8);
}

//: emx_load_halves: EMX_VECTOR emx_i16x4 emx_load_word emx_i8x4
/* Four int8, as int16. */
EMX_VECTOR emx_i16x4 emx_load_halves(const void *source)
{
#if defined(__AARCH64EL__)
    emx_i16x4 result;
    __asm__("sxtl %0.8h, %1.8b" : "=w"(result) : "w"(emx_load_word(source)));
    return result;
#else
    return __builtin_convertvector(*(const emx_i8x4 *)source, emx_i16x4);
#endif
}

//: emx_splat_half: EMX_VECTOR emx_i16x4
EMX_VECTOR emx_i16x4 emx_splat_half(int16_t x)
{
    return (emx_i16x4){x, x, x, x};
}

//: emx_multiply_long: EMX_VECTOR emx_i32x4 emx_i16x4 emx_u32x4
/* Adds to each lane the product of its two int16. */
EMX_VECTOR emx_i32x4 emx_multiply_long(emx_i32x4 sum, emx_i16x4 a, emx_i16x4 b)
{
#if defined(__aarch64__)
    __asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    return (emx_i32x4)((emx_u32x4)sum + (emx_u32x4)(__builtin_convertvector(a, emx_i32x4) * __builtin_convertvector(b, emx_i32x4)));
#endif
}

//: emx_dot_signed_quads: EMX_VECTOR emx_i32x4 emx_u32x4
/* Adds to each lane the products of its four int8 with the four of `word`. */
EMX_VECTOR emx_i32x4 emx_dot_signed_quads(emx_i32x4 sum, int32_t word, emx_i32x4 b)
{
#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(b), "w"(word));
    return sum;
#else
    emx_u32x4 total = (emx_u32x4)sum;
    for (int shift = 0; shift < 32; shift += 8) {
        total += (emx_u32x4)(((emx_i32x4)((emx_u32x4)b << shift) >> 24) * ((int32_t)((uint32_t)word << shift) >> 24));
    }
    return (emx_i32x4)total;
#endif
}
