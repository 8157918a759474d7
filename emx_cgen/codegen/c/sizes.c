/* Sizes that depend on unbounded dimensions. */

/* The product, taking a dimension of 0 as 1. It stops growing at 2^35, which is past every limit. */
static inline uint64_t emx_times(uint64_t size, int dimension)
{
    const uint64_t most = (uint64_t)1 << 35;
    const uint64_t product = ((size < most) ? size : most - 1u) * (uint64_t)((dimension > 1) ? dimension : 1);
    return (product < most) ? product : most;
}

static inline bool emx_addressable(uint64_t bytes)
{
    return (bytes < ((uint64_t)1 << 34)) && (bytes <= (uint64_t)PTRDIFF_MAX);
}
