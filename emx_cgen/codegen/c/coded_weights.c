/* Decoding compact weights in GNU vectors. The conventions are those of vectors.c. */

//: emx_field_xN: EMX_VECTOR emx_i32xN emx_u32xN
EMX_VECTOR emx_i32xN emx_field_xN(emx_i32xN words, int32_t shift, int32_t mask)
{
    return (emx_i32xN)((emx_u32xN)words >> shift) & mask;
}

//: emx_quantize_block_xN: EMX_VECTOR float emx_f32xN emx_splat_xN emx_max_xN emx_fabs_xN emx_max_lanes_xN emx_i32xN emx_splat_int_xN emx_round_clamp_xN emx_store_bytes_xN emx_add_lanes_xN
/* Rounds a block to codes of -127 to 127. The factors are its scale, and the sum of its codes times `zero`. */
EMX_VECTOR void emx_quantize_block_xN(int8_t *codes, float *factors, const float *x, ptrdiff_t length, float zero)
{
    emx_f32xN peaks = emx_splat_xN(0.0f);
    for (ptrdiff_t k = 0; k < length; k += LANES) {
        peaks = emx_max_xN(peaks, emx_fabs_xN(*(const emx_f32xN *)&x[k]));
    }
    const float peak = emx_max_lanes_xN(peaks);
    const float gain = (peak < 0x1p-120f) ? 0.0f : (127.0f / peak);
    emx_i32xN sums = emx_splat_int_xN(0);
    for (ptrdiff_t k = 0; k < length; k += LANES) {
        const emx_f32xN scaled = *(const emx_f32xN *)&x[k] * gain;
        const emx_i32xN rounded = emx_round_clamp_xN(scaled, emx_splat_xN(-127.0f), emx_splat_xN(127.0f));
        emx_store_bytes_xN(&codes[k], rounded);
        sums += rounded;
    }
    factors[0] = peak / 127.0f;
    factors[1] = emx_add_lanes_xN(__builtin_convertvector(sums, emx_f32xN)) * zero;
}

//: emx_dot_codes_avx2: EMX_VECTOR EMX_X86_LANES emx_i32x8 emx_splat_word_x8 emx_i16x16 emx_u32x8
/* Each lane has four codes of at most 4 bits. Their products with x[0..3] join its two int16. */
EMX_VECTOR emx_i32x8 emx_dot_codes_avx2(emx_i32x8 pairs, emx_i32x8 codes, const int8_t *x)
{
#if EMX_X86_LANES >= 8
    emx_i32x8 products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(pairs), "=x"(products) : "x"(codes), "x"(emx_splat_word_x8(x)));
    return pairs;
#else
    const emx_i32x8 low = (codes & 0xFF) * x[0] + ((codes >> 8) & 0xFF) * x[1];
    const emx_i32x8 high = ((codes >> 16) & 0xFF) * x[2] + (codes >> 24) * x[3];
    return (emx_i32x8)((emx_i16x16)pairs + (emx_i16x16)(((emx_u32x8)low & 0xFFFFu) | ((emx_u32x8)high << 16)));
#endif
}

//: emx_sum_pairs_avx2: EMX_VECTOR EMX_X86_LANES emx_i32x8 emx_splat_int_x8 emx_u32x8
EMX_VECTOR emx_i32x8 emx_sum_pairs_avx2(emx_i32x8 pairs)
{
#if EMX_X86_LANES >= 8
    emx_i32x8 sums;
    __asm__("vpmaddwd %2, %1, %0" : "=x"(sums) : "x"(pairs), "x"(emx_splat_int_x8(0x10001)));
    return sums;
#else
    return ((emx_i32x8)((emx_u32x8)pairs << 16) >> 16) + (pairs >> 16);
#endif
}

//: emx_dot_codes_neon: EMX_VECTOR emx_i32x4 emx_i16x8 emx_i8x16
/* The first half of the codes has two for each lane, which meet x[0..1]. The second half meets x[2..3]. */
EMX_VECTOR emx_i32x4 emx_dot_codes_neon(emx_i32x4 pairs, emx_i32x4 codes, const int8_t *x)
{
#if defined(__aarch64__)
    int16_t twos[2];
    memcpy(twos, x, sizeof twos);
    const emx_i16x8 low = twos[0] + (emx_i16x8){0};
    const emx_i16x8 high = twos[1] + (emx_i16x8){0};
    __asm__("smlal %0.8h, %1.8b, %2.8b" : "+w"(pairs) : "w"(codes), "w"(low));
    __asm__("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(pairs) : "w"(codes), "w"(high));
    return pairs;
#else
    const emx_i8x16 bytes = (emx_i8x16)codes;
    emx_i16x8 sums = (emx_i16x8)pairs;
    for (int i = 0; i < 8; ++i) {
        sums[i] = (int16_t)(sums[i] + bytes[i] * x[i % 2] + bytes[i + 8] * x[i % 2 + 2]);
    }
    return (emx_i32x4)sums;
#endif
}

//: emx_sum_pairs_neon: EMX_VECTOR emx_i32x4 emx_u32x4
EMX_VECTOR emx_i32x4 emx_sum_pairs_neon(emx_i32x4 pairs)
{
#if defined(__aarch64__)
    emx_i32x4 sums;
    __asm__("saddlp %0.4s, %1.8h" : "=w"(sums) : "w"(pairs));
    return sums;
#else
    return ((emx_i32x4)((emx_u32x4)pairs << 16) >> 16) + (pairs >> 16);
#endif
}

//: emx_dot_codes_dotprod: EMX_VECTOR emx_i32x4 emx_dot_signed_quads emx_load_word
/* Each lane has four codes. Their products with x[0..3] join its one int32. */
EMX_VECTOR emx_i32x4 emx_dot_codes_dotprod(emx_i32x4 sums, emx_i32x4 codes, const int8_t *x)
{
    return emx_dot_signed_quads(sums, emx_load_word(x), codes);
}
