/* Scalar arithmetic that is defined for every operand. */

//: EMX_UNROLL int16:
/* A register tile stays in registers only if the loops over it are unrolled. */
#if defined(__clang__) || (defined(__GNUC__) && (__GNUC__ >= 8))
#define EMX_UNROLL _Pragma("GCC unroll 32")
#else
#define EMX_UNROLL
#endif

//: EMX_CODE int16:
#ifndef EMX_CODE
#define EMX_CODE
#endif

//: EMX_NO_UNROLL int16:
#if defined(__clang__) || (defined(__GNUC__) && (__GNUC__ >= 8))
#define EMX_NO_UNROLL _Pragma("GCC unroll 1")
#else
#define EMX_NO_UNROLL
#endif

//: EMX_LANE_LOOP int16:
/* GCC vectorises a short loop only if it has not unrolled it first. Clang is the other way round. */
#if defined(__GNUC__) && (__GNUC__ >= 8) && !defined(__clang__)
#define EMX_LANE_LOOP _Pragma("GCC unroll 1")
#else
#define EMX_LANE_LOOP
#endif

//: emx_index int16:
/* Data as an index. No extent reaches the clamp, and sums of clamped values cannot overflow. */
static inline ptrdiff_t emx_index(int64_t x)
{
    const int64_t limit = INT64_C(1) << 29;
    return (ptrdiff_t)((x > limit) ? limit : ((x < -limit) ? -limit : x));
}

//: emx_floor_div int16:
static inline ptrdiff_t emx_floor_div(ptrdiff_t a, ptrdiff_t b)
{
    return (a >= 0) ? (a / b) : (-1 - ((-1 - a) / b));
}

//: emx_floor_mod int16:
static inline ptrdiff_t emx_floor_mod(ptrdiff_t a, ptrdiff_t b)
{
    const ptrdiff_t rest = a % b;
    return (rest < 0) ? (rest + b) : rest;
}

//: emx_div_signed int16:
/* Division by zero gives 0, and the least value divided by -1 wraps. */
static inline int64_t emx_div_signed(int64_t a, int64_t b)
{
    return (b == 0) ? 0 : ((b == -1) ? (int64_t)(0u - (uint64_t)a) : (a / b));
}

//: emx_div_unsigned int16:
static inline uint64_t emx_div_unsigned(uint64_t a, uint64_t b)
{
    return (b == 0u) ? 0u : (a / b);
}

//: emx_rem_signed int16:
static inline int64_t emx_rem_signed(int64_t a, int64_t b)
{
    return ((b == 0) || (b == -1)) ? 0 : (a % b);
}

//: emx_rem_unsigned int16:
static inline uint64_t emx_rem_unsigned(uint64_t a, uint64_t b)
{
    return (b == 0u) ? 0u : (a % b);
}

//: emx_multiply_add int16:
/* One more term of a sum in fixed point. */
static inline int64_t emx_multiply_add(int32_t x, int32_t multiplier, int64_t offset)
{
    return ((int64_t)x * multiplier) + offset;
}

//: emx_requantize int16:
/*
 * A sum as a code of the result. multiplier / 2^shift is the ratio of their scales. offset / 2^shift holds the bias,
 * the zero points, and the half that rounds. They are chosen so that nothing overflows.
 */
static inline int32_t emx_requantize(int32_t x, int32_t multiplier, int64_t offset, int32_t shift)
{
    return (int32_t)((((int64_t)x * multiplier) + offset) >> shift);
}

//: emx_requantize_high int16:
/* As emx_requantize with a shift of 32 + `shift`, which is as fast where the shift is read from the weights. */
static inline int32_t emx_requantize_high(int32_t x, int32_t multiplier, int64_t offset, int32_t shift)
{
    return (int32_t)((((int64_t)x * multiplier) + offset) >> 32) >> shift;
}

//: emx_shift_left int16:
static inline uint64_t emx_shift_left(uint64_t a, uint64_t b)
{
    return (b > 63u) ? 0u : (a << b);
}

//: emx_shift_right_unsigned int16:
static inline uint64_t emx_shift_right_unsigned(uint64_t a, uint64_t b)
{
    return (b > 63u) ? 0u : (a >> b);
}

//: emx_shift_right_signed int16:
static inline int64_t emx_shift_right_signed(int64_t a, int64_t b)
{
    const int64_t count = ((b < 0) || (b > 63)) ? 63 : b;
    return (a < 0) ? ~(~a >> count) : (a >> count);
}

//: emx_pow_unsigned int16:
static uint64_t emx_pow_unsigned(uint64_t base, uint64_t exponent)
{
    uint64_t result = 1u;
    uint64_t square = base;
    for (uint64_t rest = exponent; rest != 0u; rest >>= 1) {
        if ((rest & 1u) != 0u) {
            result *= square;
        }
        square *= square;
    }
    return result;
}

//: emx_pow_signed int16: emx_pow_unsigned
/* A negative exponent truncates towards 0, and so does 0 to a negative power. */
static int64_t emx_pow_signed(int64_t base, int64_t exponent)
{
    const bool vanishes = (exponent < 0) && (base != 1) && (base != -1);
    return vanishes ? 0 : (int64_t)emx_pow_unsigned((uint64_t)base, (uint64_t)exponent);
}

//: emx_count_ones int16:
static int emx_count_ones(uint64_t x, int bits)
{
    int count = 0;
    for (int bit = 0; bit < bits; ++bit) {
        count += (int)((x >> bit) & 1u);
    }
    return count;
}

//: emx_leading_zeros int16:
static int emx_leading_zeros(uint64_t x, int bits)
{
    int count = 0;
    while ((count < bits) && (((x >> (bits - 1 - count)) & 1u) == 0u)) {
        ++count;
    }
    return count;
}

//: emx_trailing_zeros int16:
static int emx_trailing_zeros(uint64_t x, int bits)
{
    int count = 0;
    while ((count < bits) && (((x >> count) & 1u) == 0u)) {
        ++count;
    }
    return count;
}

//: emx_isnanf exact int16: float
static inline bool emx_isnanf(float x)
{
    return x != x;
}

//: emx_isnan exact int16: double
static inline bool emx_isnan(double x)
{
    return x != x;
}

//: emx_maxf exact int16: float
/* Unlike fmaxf, it passes NaN on. */
static inline float emx_maxf(float a, float b)
{
    return ((a < b) || (b != b)) ? b : a;
}

//: emx_minf exact int16: float
static inline float emx_minf(float a, float b)
{
    return ((b < a) || (b != b)) ? b : a;
}

//: emx_max exact int16: double
/* Unlike fmax, it passes NaN on. */
static inline double emx_max(double a, double b)
{
    return ((a < b) || (b != b)) ? b : a;
}

//: emx_min exact int16: double
static inline double emx_min(double a, double b)
{
    return ((b < a) || (b != b)) ? b : a;
}

//: emx_round_clampf exact int16: float
/* NaN becomes the lower bound. Ties go to even. */
static inline int32_t emx_round_clampf(float x, float lo, float hi)
{
    const float above = (x > lo) ? x : lo;
    return (int32_t)rintf((above < hi) ? above : hi);
}

//: emx_round_clamp exact int16: double
static inline int32_t emx_round_clamp(double x, double lo, double hi)
{
    const double above = (x > lo) ? x : lo;
    return (int32_t)rint((above < hi) ? above : hi);
}

//: emx_to_signedf exact int16: float
/* Truncates, saturates at -most - 1 and most, and turns NaN into 0. */
static inline int64_t emx_to_signedf(float x, int64_t most)
{
    const float least = (float)(-most - 1);
    return (x >= -least) ? most : ((x > least) ? (int64_t)x : ((x != x) ? 0 : (-most - 1)));
}

//: emx_to_signed exact int16: double
/* Truncates, saturates at -most - 1 and most, and turns NaN into 0. */
static inline int64_t emx_to_signed(double x, int64_t most)
{
    const double least = (double)(-most - 1);
    return (x >= -least) ? most : ((x > least) ? (int64_t)x : ((x != x) ? 0 : (-most - 1)));
}

//: emx_to_unsignedf exact int16: float
/* Truncates, saturates at 0 and most, and turns NaN into 0. */
static inline uint64_t emx_to_unsignedf(float x, uint64_t most)
{
    return (x >= (float)most) ? most : ((x > 0.0f) ? (uint64_t)x : 0u);
}

//: emx_to_unsigned exact int16: double
/* Truncates, saturates at 0 and most, and turns NaN into 0. */
static inline uint64_t emx_to_unsigned(double x, uint64_t most)
{
    return (x >= (double)most) ? most : ((x > 0.0) ? (uint64_t)x : 0u);
}
