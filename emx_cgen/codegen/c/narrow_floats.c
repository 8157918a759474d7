/* Floats that C lacks, stored as their bits. Conversions round to nearest, ties to even. */

//: emx_bits_of_float exact int16: float
static inline uint32_t emx_bits_of_float(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

//: emx_float_of_bits exact int16: float
static inline float emx_float_of_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

//: emx_widen exact int16: float emx_float_of_bits emx_bits_of_float
/* The value of a finite code with its sign at bit `sign`, and `digits` bits of fraction. */
static inline float emx_widen(uint32_t code, uint32_t sign, uint32_t digits, uint32_t bias)
{
    const uint32_t magnitude = code & ((UINT32_C(1) << sign) - 1u);
    const float subnormal = (float)magnitude * emx_float_of_bits((128u - bias - digits) << 23); /* exact */
    const uint32_t normal = (magnitude << (23u - digits)) + ((127u - bias) << 23);
    const uint32_t bits = ((magnitude >> digits) == 0u) ? emx_bits_of_float(subnormal) : normal;
    return emx_float_of_bits(bits | ((code >> sign) << 31));
}

//: emx_narrow exact int16: float emx_bits_of_float
/* The code of |x|, but at most `most`. */
static inline uint32_t emx_narrow(float x, uint32_t digits, uint32_t bias, uint32_t most)
{
    const uint32_t magnitude = emx_bits_of_float(x) & 0x7FFFFFFFu;
    const uint32_t exponent = magnitude >> 23;
    const bool normal = exponent > (127u - bias);
    const uint32_t value = normal ? (magnitude - ((127u - bias) << 23)) : ((magnitude & 0x7FFFFFu) | 0x800000u);
    const uint32_t dropped = (23u - digits) + (normal ? 0u : ((128u - bias) - exponent));
    const uint32_t shift = (dropped < 25u) ? dropped : 25u;
    const uint32_t code = (value + ((UINT32_C(1) << (shift - 1u)) - 1u) + ((value >> shift) & 1u)) >> shift;
    return (code < most) ? code : most;
}

//: emx_sign_at exact int16: float emx_bits_of_float
static inline uint32_t emx_sign_at(float x, uint32_t position)
{
    return (emx_bits_of_float(x) >> 31) << position;
}

//: emx_has_nan_bits exact int16: float emx_bits_of_float
static inline bool emx_has_nan_bits(float x)
{
    return (emx_bits_of_float(x) & 0x7FFFFFFFu) > 0x7F800000u;
}

//: emx_float16_to_float exact int16: float emx_float_of_bits emx_bits_of_float emx_widen
static inline float emx_float16_to_float(uint16_t code)
{
    const uint32_t special = ((code & 0x7C00u) == 0x7C00u) ? 0x7F800000u : 0u;
    return emx_float_of_bits(emx_bits_of_float(emx_widen(code, 15u, 10u, 15u)) | special);
}

//: emx_float_to_float16 exact int16: float emx_sign_at emx_has_nan_bits emx_narrow
static inline uint16_t emx_float_to_float16(float x)
{
    return (uint16_t)(emx_sign_at(x, 15u) | (emx_has_nan_bits(x) ? 0x7E00u : emx_narrow(x, 10u, 15u, 0x7C00u)));
}

//: emx_bfloat16_to_float exact int16: float emx_float_of_bits
static inline float emx_bfloat16_to_float(uint16_t code)
{
    return emx_float_of_bits((uint32_t)code << 16);
}

//: emx_float_to_bfloat16 exact int16: float emx_bits_of_float emx_has_nan_bits emx_sign_at
static inline uint16_t emx_float_to_bfloat16(float x)
{
    const uint32_t bits = emx_bits_of_float(x);
    const uint32_t rounded = (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;
    return (uint16_t)(emx_has_nan_bits(x) ? (emx_sign_at(x, 15u) | 0x7FC0u) : rounded);
}

//: emx_float8_e4m3fn_to_float exact int16: float emx_float_of_bits emx_bits_of_float emx_widen
static inline float emx_float8_e4m3fn_to_float(uint8_t code)
{
    const uint32_t special = ((code & 0x7Fu) == 0x7Fu) ? 0x7FC00000u : 0u;
    return emx_float_of_bits(emx_bits_of_float(emx_widen(code, 7u, 3u, 7u)) | special);
}

//: emx_float_to_float8_e4m3fn exact int16: float emx_sign_at emx_narrow
static inline uint8_t emx_float_to_float8_e4m3fn(float x)
{
    return (uint8_t)(emx_sign_at(x, 7u) | emx_narrow(x, 3u, 7u, 0x7Fu));
}

//: emx_float8_e5m2_to_float exact int16: float emx_float16_to_float
static inline float emx_float8_e5m2_to_float(uint8_t code)
{
    return emx_float16_to_float((uint16_t)((uint32_t)code << 8));
}

//: emx_float_to_float8_e5m2 exact int16: float emx_sign_at emx_has_nan_bits emx_narrow
static inline uint8_t emx_float_to_float8_e5m2(float x)
{
    return (uint8_t)(emx_sign_at(x, 7u) | (emx_has_nan_bits(x) ? 0x7Eu : emx_narrow(x, 2u, 15u, 0x7Cu)));
}

//: emx_narrow_fnuz exact int16: float emx_narrow emx_sign_at
/* The "fnuz" types have no negative zero. Its code is their one NaN, which overflow gives too. */
static inline uint8_t emx_narrow_fnuz(float x, uint32_t digits, uint32_t bias)
{
    const uint32_t code = emx_narrow(x, digits, bias, 0x80u);
    return (uint8_t)((code == 0u) ? 0u : (emx_sign_at(x, 7u) | code));
}

//: emx_float8_e4m3fnuz_to_float exact int16: float emx_float_of_bits emx_widen
static inline float emx_float8_e4m3fnuz_to_float(uint8_t code)
{
    return (code == 0x80u) ? emx_float_of_bits(0xFFC00000u) : emx_widen(code, 7u, 3u, 8u);
}

//: emx_float_to_float8_e4m3fnuz exact int16: float emx_narrow_fnuz
static inline uint8_t emx_float_to_float8_e4m3fnuz(float x)
{
    return emx_narrow_fnuz(x, 3u, 8u);
}

//: emx_float8_e5m2fnuz_to_float exact int16: float emx_float_of_bits emx_widen
static inline float emx_float8_e5m2fnuz_to_float(uint8_t code)
{
    return (code == 0x80u) ? emx_float_of_bits(0xFFC00000u) : emx_widen(code, 7u, 2u, 16u);
}

//: emx_float_to_float8_e5m2fnuz exact int16: float emx_narrow_fnuz
static inline uint8_t emx_float_to_float8_e5m2fnuz(float x)
{
    return emx_narrow_fnuz(x, 2u, 16u);
}

//: emx_float8_e8m0fnu_to_float exact int16: float emx_float_of_bits
static inline float emx_float8_e8m0fnu_to_float(uint8_t code)
{
    return emx_float_of_bits((code == 0xFFu) ? 0x7FC00000u : ((code == 0u) ? 0x400000u : ((uint32_t)code << 23)));
}

//: emx_float_to_float8_e8m0fnu exact int16: float emx_bits_of_float
/* A power of two, with ties rounded up. Zero and negative numbers become NaN. */
static inline uint8_t emx_float_to_float8_e8m0fnu(float x)
{
    const uint32_t bits = emx_bits_of_float(x);
    const uint32_t code = (bits <= 0x400000u) ? 0u : ((bits + 0x400000u) >> 23);
    return (uint8_t)(((bits == 0u) || (bits >= 0x7F800000u)) ? 0xFFu : code);
}

//: emx_narrow_finite exact int16: float emx_has_nan_bits emx_narrow emx_sign_at
/* The 6- and 4-bit types have only finite values: overflow saturates, and NaN becomes a zero of the other sign. */
static inline uint8_t emx_narrow_finite(float x, uint32_t sign, uint32_t digits, uint32_t bias)
{
    const uint32_t sign_bit = UINT32_C(1) << sign;
    const uint32_t code = emx_has_nan_bits(x) ? sign_bit : emx_narrow(x, digits, bias, sign_bit - 1u);
    return (uint8_t)(emx_sign_at(x, sign) ^ code);
}

//: emx_float6_e2m3fn_to_float exact int16: float emx_widen
static inline float emx_float6_e2m3fn_to_float(uint8_t code)
{
    return emx_widen(code, 5u, 3u, 1u);
}

//: emx_float_to_float6_e2m3fn exact int16: float emx_narrow_finite
static inline uint8_t emx_float_to_float6_e2m3fn(float x)
{
    return emx_narrow_finite(x, 5u, 3u, 1u);
}

//: emx_float6_e3m2fn_to_float exact int16: float emx_widen
static inline float emx_float6_e3m2fn_to_float(uint8_t code)
{
    return emx_widen(code, 5u, 2u, 3u);
}

//: emx_float_to_float6_e3m2fn exact int16: float emx_narrow_finite
static inline uint8_t emx_float_to_float6_e3m2fn(float x)
{
    return emx_narrow_finite(x, 5u, 2u, 3u);
}

//: emx_float4_e2m1fn_to_float exact int16: float emx_widen
static inline float emx_float4_e2m1fn_to_float(uint8_t code)
{
    return emx_widen(code, 3u, 1u, 1u);
}

//: emx_float_to_float4_e2m1fn exact int16: float emx_narrow_finite
static inline uint8_t emx_float_to_float4_e2m1fn(float x)
{
    return emx_narrow_finite(x, 3u, 1u, 1u);
}

//: emx_round_to_odd exact int16: float double emx_bits_of_float emx_float_of_bits
/* Truncates, and sets the last bit if that lost anything. A second rounding, to fewer bits, is then correct. */
static inline float emx_round_to_odd(double x)
{
    const double largest = 0x1.fffffep127;
    const double size = fabs(x);
    const float nearest = (float)(((size > largest) && (size < (double)INFINITY)) ? copysign(largest, x) : x);
    const double rounded = fabs((double)nearest);
    const uint32_t truncated = emx_bits_of_float(nearest) - ((rounded > size) ? 1u : 0u);
    return emx_float_of_bits(truncated | (((rounded > size) || (rounded < size)) ? 1u : 0u));
}
