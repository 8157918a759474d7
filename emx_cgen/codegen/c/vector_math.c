/* The functions of <math.h> in GNU vectors. The conventions are those of vectors.c. */
/*
 * The logarithm, power, sine and cosine work in float64 and round once, so a result that a float can hold is exact.
 * Vectors of float64 are twice the machine's width, and GCC would compare those lane by lane: only floats are compared.
 */

//: emx_exp_xN: EMX_POLYNOMIAL emx_f32xN emx_at_most_xN emx_at_least_xN emx_splat_xN emx_i32xN emx_u32xN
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

//: emx_exp_normal_xN: EMX_VECTOR emx_f32xN emx_u32xN
/* exp(x) for x between -87 and 88, whose result is a normal number. */
EMX_VECTOR emx_f32xN emx_exp_normal_xN(emx_f32xN x)
{
    const emx_f32xN shifted = x * 1.44269502f + 12583039.0f;
    const emx_f32xN n = shifted - 12583039.0f;
    const emx_f32xN r = (x - n * 0.693359375f) + n * 2.12194442e-4f;
    const emx_f32xN p = (((0.0013814558f * r + 0.00836873613f) * r + 0.041668389f) * r + 0.166665211f) * r + 0.49999994f;
    return ((p * (r * r) + r) + 1.0f) * (emx_f32xN)((emx_u32xN)shifted << 23);
}

//: emx_exp_to_one_xN: EMX_VECTOR emx_f32xN emx_at_least_xN emx_splat_xN emx_u32xN
/* exp(x) for x up to 0, and even up to 70. The power of two is 2^24 too large, so that denormal results are right; the least is 0. */
EMX_VECTOR emx_f32xN emx_exp_to_one_xN(emx_f32xN x)
{
    const emx_f32xN bounded = emx_at_least_xN(x, emx_splat_xN(-104.5f));
    const emx_f32xN shifted = bounded * 1.44269502f + 12583063.0f;
    const emx_f32xN n = shifted - 12583063.0f;
    const emx_f32xN r = (bounded - n * 0.693359375f) + n * 2.12194442e-4f;
    const emx_f32xN p = (((0.0013814558f * r + 0.00836873613f) * r + 0.041668389f) * r + 0.166665211f) * r + 0.49999994f;
    return ((p * r + 1.0f) * r + 1.0f) * (emx_f32xN)((emx_u32xN)shifted << 23) * 0x1p-24f;
}

//: emx_one_plus_exp_xN: EMX_POLYNOMIAL emx_f32xN emx_at_most_xN emx_at_least_xN emx_splat_xN emx_u32xN
/* 1 + exp(x), as Sigmoid has it. The sum rounds small values away, so 2^(n - 1) needs no halves. */
EMX_POLYNOMIAL emx_f32xN emx_one_plus_exp_xN(emx_f32xN x)
{
    const emx_f32xN bounded = emx_at_most_xN(emx_at_least_xN(x, emx_splat_xN(-20.0f)), emx_splat_xN(89.0f));
    const emx_f32xN shifted = bounded * 1.44269502f + 12583038.0f;
    const emx_f32xN n = shifted - 12583038.0f;
    const emx_f32xN r = (bounded - n * 0.693359375f) + n * 2.12194442e-4f;
    const emx_f32xN p = (((0.0027629116f * r + 0.0167374723f) * r + 0.083336778f) * r + 0.333330423f) * r + 0.99999988f;
    return ((p * r + 2.0f) * r + 2.0f) * (emx_f32xN)((emx_u32xN)shifted << 23) + 1.0f;
}

//: emx_expm1_xN: EMX_POLYNOMIAL emx_f32xN emx_at_most_xN emx_at_least_xN emx_splat_xN emx_u32xN emx_copysign_xN emx_select_xN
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

//: emx_tanh_xN: EMX_POLYNOMIAL emx_f32xN emx_at_most_xN emx_fabs_xN emx_splat_xN emx_exp_normal_xN emx_copysign_xN emx_select_xN
EMX_POLYNOMIAL emx_f32xN emx_tanh_xN(emx_f32xN x)
{
    const emx_f32xN a = emx_at_most_xN(emx_fabs_xN(x), emx_splat_xN(10.0f));
    const emx_f32xN s = a * a;
    const emx_f32xN p = (((-0.00571703678f * s + 0.0206505787f) * s - 0.0537434965f) * s + 0.133314908f) * s - 0.333332837f;
    const emx_f32xN large = 1.0f - 2.0f / (emx_exp_normal_xN(a + a) + 1.0f);
    return emx_copysign_xN(emx_select_xN(a < 0.625f, p * s * a + a, large), x);
}

//: emx_tanh_of_softplus_xN: EMX_POLYNOMIAL emx_f32xN emx_exp_to_one_xN emx_at_most_xN emx_splat_xN
/* tanh(log(1 + e)) = n / (n + 2), where e = exp(x) and n = e * (e + 2). From x = 20 on it rounds to 1. */
EMX_POLYNOMIAL emx_f32xN emx_tanh_of_softplus_xN(emx_f32xN x)
{
    const emx_f32xN e = emx_exp_to_one_xN(emx_at_most_xN(x, emx_splat_xN(20.0f)));
    const emx_f32xN n = e * (e + 2.0f);
    return n / (n + 2.0f);
}

//: emx_erf_xN: EMX_POLYNOMIAL emx_f32xN emx_at_most_xN emx_fabs_xN emx_splat_xN emx_copysign_xN emx_select_xN
/* Under 1, an odd polynomial. Above, 1 - q^4, with a polynomial q for the fourth root of erfc. */
EMX_POLYNOMIAL emx_f32xN emx_erf_xN(emx_f32xN x)
{
    const emx_f32xN a = emx_at_most_xN(emx_fabs_xN(x), emx_splat_xN(4.0f));
    const emx_f32xN s = a * a;
    const emx_f32xN t = a - 1.0f;
    emx_f32xN p = ((7.8891193e-05f * s - 0.000802084105f) * s + 0.00518953521f) * s - 0.0268544443f;
    emx_f32xN q = (((-1.75877758e-05f * t - 3.21367297e-05f) * t + 0.00148289301f) * t - 0.00571668567f) * t - 0.00355304964f;
    p = ((p * s + 0.112836003f) * s - 0.37612626f) * s + 0.128379166f;
    q = (((q * t + 0.0507368371f) * t + 0.00433908449f) * t - 0.415486604f) * t + 0.629769504f;
    q *= q;
    return emx_copysign_xN(emx_select_xN(a < 1.0f, p * a + a, 1.0f - q * q), x);
}

//: emx_one_plus_erf_xN: EMX_POLYNOMIAL emx_f32xN emx_fabs_xN emx_i32xN emx_select_xN
/* 1 + erf(x), as Gelu has it. The sum rounds small values away, so one polynomial q for the fourth root of erfc serves. */
EMX_POLYNOMIAL emx_f32xN emx_one_plus_erf_xN(emx_f32xN x)
{
    const emx_f32xN a = emx_fabs_xN(x);
    const emx_f32xN s = a * a;
    const emx_f32xN odd = (((-3.30853109e-05f * s + 0.000276025297f) * s - 0.00108834368f) * s + 0.0154879084f) * s - 0.282094598f;
    const emx_f32xN even = (((2.54699512e-06f * s + 0.000112681613f) * s - 0.00206987374f) * s + 0.0185463354f) * s - 0.119370066f;
    const emx_f32xN q = (even * a + odd) * a + 1.0f;
    const emx_f32xN root = (emx_f32xN)((emx_i32xN)(q * q) & ~(a >= 4.0f));
    return emx_select_xN((emx_i32xN)x < 0, root * root, 2.0f - root * root);
}

//: emx_rint_xN exact: EMX_VECTOR emx_f32xN emx_fabs_xN emx_copysign_xN emx_select_xN
/* From 2^23 on, every float is whole. Below, adding that much rounds. */
EMX_VECTOR emx_f32xN emx_rint_xN(emx_f32xN x)
{
    const emx_f32xN size = emx_fabs_xN(x);
    return emx_copysign_xN(emx_select_xN(size < 8388608.0f, (size + 8388608.0f) - 8388608.0f, size), x);
}

//: emx_floor_xN exact: EMX_VECTOR emx_f32xN emx_rint_xN emx_select_xN
EMX_VECTOR emx_f32xN emx_floor_xN(emx_f32xN x)
{
    const emx_f32xN nearest = emx_rint_xN(x);
    return emx_select_xN(x < nearest, nearest - 1.0f, nearest);
}

//: emx_ceil_xN exact: EMX_VECTOR emx_f32xN emx_floor_xN
EMX_VECTOR emx_f32xN emx_ceil_xN(emx_f32xN x)
{
    return -emx_floor_xN(-x);
}

//: emx_log1p_xN: EMX_POLYNOMIAL emx_f32xN emx_u32xN emx_i32xN emx_splat_xN emx_copysign_xN emx_select_xN
/* 1 + x = 2^n * (1 + f), where f is worked out from x itself, and log(1 + f) = 2 * atanh(f / (2 + f)). */
EMX_POLYNOMIAL emx_f32xN emx_log1p_xN(emx_f32xN x)
{
    const emx_u32xN exponent = ((emx_u32xN)(x + 1.0f) - 0x3F3504F3u) & 0xFF800000u;
    const emx_f32xN n = __builtin_convertvector((emx_i32xN)exponent >> 23, emx_f32xN);
    const emx_f32xN scale = (emx_f32xN)((0x3F800000u - exponent) & (emx_u32xN)(n < 64.0f));
    const emx_f32xN f = (emx_f32xN)((emx_u32xN)x - exponent) + (scale - 1.0f);
    const emx_f32xN s = f / (f + 2.0f);
    const emx_f32xN z = s * s;
    const emx_f32xN half = 0.5f * f * f;
    const emx_f32xN p = ((((2.0f / 9) * z + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z;
    const emx_f32xN size = n * 0.693145752f + (f + ((s * (half + p) + n * 1.42860677e-6f) - half));
    const emx_f32xN special = (emx_f32xN)((emx_i32xN)emx_splat_xN(INFINITY) | ~(x >= -1.0f));
    return emx_copysign_xN(emx_select_xN((x > -1.0f) & (x <= FLT_MAX), size, special), x);
}

//: emx_log1p_to_one_xN: EMX_POLYNOMIAL emx_f32xN
/* log1p(x) for x from 0 to 1. */
EMX_POLYNOMIAL emx_f32xN emx_log1p_to_one_xN(emx_f32xN x)
{
    const emx_f32xN p = (((-0.00331841665f * x + 0.0202043485f) * x - 0.0576640293f) * x + 0.106805168f) * x - 0.153553754f;
    return ((((p * x + 0.196953937f) * x - 0.249585867f) * x + 0.33330512f) * x - 0.499999315f) * (x * x) + x;
}

//: emx_log_from_one_xN: EMX_POLYNOMIAL emx_f32xN emx_u32xN emx_i32xN emx_select_xN
/* log(x) for x from 1 on, as in log(1 + exp(y)). x = 2^n * (1 + f), and log(1 + f) = 2 * atanh(f / (2 + f)). */
EMX_POLYNOMIAL emx_f32xN emx_log_from_one_xN(emx_f32xN x)
{
    const emx_u32xN bits = (emx_u32xN)x - 0x3F3504F3u;
    const emx_f32xN n = __builtin_convertvector((emx_i32xN)bits >> 23, emx_f32xN);
    const emx_f32xN f = (emx_f32xN)((bits & 0x7FFFFFu) + 0x3F3504F3u) - 1.0f;
    const emx_f32xN s = f / (f + 2.0f);
    const emx_f32xN z = s * s;
    const emx_f32xN half = 0.5f * f * f;
    const emx_f32xN p = ((((2.0f / 9) * z + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z;
    return emx_select_xN(x <= FLT_MAX, n * 0.693145752f + (f + ((s * (half + p) + n * 1.42860677e-6f) - half)), x);
}

//: emx_wide_log_xN: EMX_VECTOR emx_f64xN emx_f32xN emx_i32xN emx_u32xN emx_select_xN emx_splat_xN
/* x = 2^n * m with m near 1, and log m = 2 * atanh((m - 1) / (m + 1)). The special values come through n. */
EMX_VECTOR void emx_wide_log_xN(emx_f64xN *result, emx_f32xN x)
{
    const emx_i32xN is_tiny = x < FLT_MIN;
    const emx_u32xN bits = (emx_u32xN)emx_select_xN(is_tiny, x * 8388608.0f, x) - 0x3F3504F3u;
    const emx_f32xN whole = __builtin_convertvector(((emx_i32xN)bits >> 23) - (is_tiny & 23), emx_f32xN);
    const emx_f32xN special = emx_select_xN(x == 0.0f, emx_splat_xN(-INFINITY), (emx_f32xN)((emx_i32xN)x | (x < 0.0f)));
    const emx_f32xN n = emx_select_xN((x > 0.0f) & (x <= FLT_MAX), whole, special);
    const emx_f64xN f = __builtin_convertvector((emx_f32xN)((bits & 0x7FFFFFu) + 0x3F3504F3u) - 1.0f, emx_f64xN);
    const emx_f64xN s = f / (f + 2.0);
    const emx_f64xN z = s * s;
    const emx_f64xN p = (((((2.0 / 13) * z + 2.0 / 11) * z + 2.0 / 9) * z + 2.0 / 7) * z + 2.0 / 5) * z + 2.0 / 3;
    *result = (p * z + 2.0) * s + __builtin_convertvector(n, emx_f64xN) * 0.69314718055994531;
}

//: emx_log_xN: EMX_POLYNOMIAL emx_f32xN emx_f64xN emx_wide_log_xN
EMX_POLYNOMIAL emx_f32xN emx_log_xN(emx_f32xN x)
{
    emx_f64xN wide;
    emx_wide_log_xN(&wide, x);
    return __builtin_convertvector(wide, emx_f32xN);
}

//: emx_pow_xN: EMX_POLYNOMIAL emx_f32xN emx_fabs_xN emx_i32xN emx_rint_xN emx_f64xN emx_wide_log_xN emx_u32xN emx_select_xN emx_splat_xN
/* exp(y * log |x|), with the special cases of powf. */
EMX_POLYNOMIAL emx_f32xN emx_pow_xN(emx_f32xN x, emx_f32xN y)
{
    const emx_f32xN base = emx_fabs_xN(x);
    const emx_i32xN is_whole = emx_rint_xN(y) == y;
    const emx_i32xN is_odd = is_whole & (emx_rint_xN(y * 0.5f) != y * 0.5f);
    const emx_i32xN is_one = (y == 0.0f) | (x == 1.0f) | ((base == 1.0f) & is_whole);
    emx_f64xN t;
    emx_wide_log_xN(&t, base);
    t *= __builtin_convertvector(y, emx_f64xN);
    {
        const emx_f32xN rough = __builtin_convertvector(t, emx_f32xN);
        const emx_f32xN shifted = rough * 1.44269502f + 12582912.0f;
        const emx_u32xN biased = (emx_u32xN)shifted - (0x4B400000u - 254u);
        const emx_f64xN r = t - __builtin_convertvector(shifted - 12582912.0f, emx_f64xN) * 0.69314718055994531;
        const emx_f64xN high = ((((1.0 / 362880) * r + 1.0 / 40320) * r + 1.0 / 5040) * r + 1.0 / 720) * r + 1.0 / 120;
        const emx_f64xN p = ((((high * r + 1.0 / 24) * r + 1.0 / 6) * r + 0.5) * r + 1.0) * r + 1.0;
        const emx_f64xN half = __builtin_convertvector((emx_f32xN)((biased >> 1) << 23), emx_f64xN);
        const emx_f64xN other = __builtin_convertvector((emx_f32xN)((biased - (biased >> 1)) << 23), emx_f64xN);
        emx_f32xN size = __builtin_convertvector(p * (half * other), emx_f32xN);
        size = emx_select_xN(rough > 90.0f, emx_splat_xN(INFINITY), (emx_f32xN)((emx_i32xN)size & ~(rough < -105.0f)));
        size = emx_select_xN(is_one, emx_splat_xN(1.0f), size);
        return (emx_f32xN)((emx_i32xN)size | ((emx_i32xN)x & is_odd & INT32_MIN) | ((x < 0.0f) & (x >= -FLT_MAX) & ~is_whole));
    }
}

//: emx_turned_sine_xN: EMX_VECTOR emx_f32xN float emx_f64xN emx_u32xN
/* sin(x + turn * pi), as the sine of what is left after whole half turns. Pi comes in two parts; the first is short. */
EMX_VECTOR emx_f32xN emx_turned_sine_xN(emx_f32xN x, float turn)
{
    const emx_f32xN shifted = (x * 0.318309886f + turn) + 12582912.0f;
    const emx_f64xN n = __builtin_convertvector((shifted - 12582912.0f) - turn, emx_f64xN);
    const emx_f64xN r = (__builtin_convertvector(x, emx_f64xN) - n * 3.1415926534682512) - n * 1.2154201013012384e-10;
    const emx_f64xN z = r * r;
    const emx_f64xN high = ((-1.0 / 1307674368000.0) * z + 1.0 / 6227020800.0) * z - 1.0 / 39916800;
    const emx_f64xN p = ((((high * z + 1.0 / 362880) * z - 1.0 / 5040) * z + 1.0 / 120) * z - 1.0 / 6) * z + 1.0;
    return (emx_f32xN)((emx_u32xN)__builtin_convertvector(p * r, emx_f32xN) ^ ((emx_u32xN)shifted << 31));
}

//: emx_mend_large_angles_xN: emx_f32xN float
/* Past 2^20 those two parts of pi are too few, and the C library takes over. */
static __attribute__((noinline)) void emx_mend_large_angles_xN(emx_f32xN *result, const emx_f32xN *x, float (*function)(float))
{
    for (int lane = 0; lane < LANES; ++lane) {
        if (fabsf((*x)[lane]) > 1048576.0f) {
            (*result)[lane] = function((*x)[lane]);
        }
    }
}

//: emx_sin_xN: EMX_POLYNOMIAL emx_f32xN emx_turned_sine_xN emx_min_int_lanes_xN emx_fabs_xN emx_mend_large_angles_xN
EMX_POLYNOMIAL emx_f32xN emx_sin_xN(emx_f32xN x)
{
    emx_f32xN result = emx_turned_sine_xN(x, 0.0f);
    if (emx_min_int_lanes_xN(emx_fabs_xN(x) > 1048576.0f) != 0) {
        emx_mend_large_angles_xN(&result, &x, sinf);
    }
    return result;
}

//: emx_cos_xN: EMX_POLYNOMIAL emx_f32xN emx_turned_sine_xN emx_min_int_lanes_xN emx_fabs_xN emx_mend_large_angles_xN
EMX_POLYNOMIAL emx_f32xN emx_cos_xN(emx_f32xN x)
{
    emx_f32xN result = emx_turned_sine_xN(x, 0.5f);
    if (emx_min_int_lanes_xN(emx_fabs_xN(x) > 1048576.0f) != 0) {
        emx_mend_large_angles_xN(&result, &x, cosf);
    }
    return result;
}

//: emx_sqrt_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES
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
