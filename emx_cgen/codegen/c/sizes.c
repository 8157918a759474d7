/* Sizes and extents that depend on dynamic dimensions. */

//: emx_times int16:
/* The magnitude of a product, taking a factor of 0 as 1. It stops growing at 2^56, which is past every limit. */
static inline uint64_t emx_times(uint64_t size, int64_t factor)
{
    const uint64_t most = (uint64_t)1 << 56;
    const uint64_t times = (factor < 0) ? (0u - (uint64_t)factor) : (uint64_t)((factor > 1) ? factor : 1);
    const bool is_small = ((size | times) >> 28) == 0u;
    return (is_small || (size < (most / times))) ? (size * times) : most;
}

//: emx_addressable int16:
static inline bool emx_addressable(uint64_t bytes)
{
    return (bytes < ((uint64_t)1 << 34)) && (bytes <= (uint64_t)PTRDIFF_MAX);
}

//: emx_computable int16:
/* Whether arithmetic that reaches this magnitude is exact in int64_t. */
static inline bool emx_computable(uint64_t magnitude)
{
    return magnitude < ((uint64_t)1 << 56);
}

//: emx_floor_div64 int16:
static inline int64_t emx_floor_div64(int64_t a, int64_t b)
{
    return (a >= 0) ? (a / b) : (-1 - ((-1 - a) / b));
}

//: emx_floor_mod64 int16:
static inline int64_t emx_floor_mod64(int64_t a, int64_t b)
{
    const int64_t rest = a % b;
    return (rest < 0) ? (rest + b) : rest;
}
