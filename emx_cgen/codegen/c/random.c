/* Random numbers. Each is a function of a key and a position, so only the seed outlives a run. Not for secrets. */

//: emx_take_seed: EMX_SEED
/* Gives a call its seed and advances the model's. It adds by halves, as many machines have no atomics of 64 bits. */
static void emx_take_seed(uint64_t *seed)
{
    const uint32_t step = UINT32_C(0x9E3779B9);
#if defined(__GNUC__) && defined(__GCC_ATOMIC_INT_LOCK_FREE) && (__GCC_ATOMIC_INT_LOCK_FREE == 2)
    typedef uint32_t __attribute__((may_alias)) half;
    half *const halves = (half *)&EMX_SEED;
    const int low = (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) ? 1 : 0;
    const uint32_t before = __atomic_fetch_add(&halves[low], step, __ATOMIC_RELAXED);
    const uint32_t carry = ((uint32_t)(before + step) < step) ? 1u : 0u;
    *seed = ((uint64_t)__atomic_fetch_add(&halves[1 - low], carry, __ATOMIC_RELAXED) << 32) | before;
#else
    *seed = EMX_SEED;
    EMX_SEED = *seed + step;
#endif
}

//: emx_random_bits:
/* Element `position` of the SplitMix64 sequence that starts at `key`. */
static inline uint64_t emx_random_bits(uint64_t key, uint64_t position)
{
    uint64_t bits = key + ((position + 1u) * UINT64_C(0x9E3779B97F4A7C15));
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

//: emx_random_key: emx_random_bits
/* The key of a node's draw. The first draw under the seed 0 has the node's own seed as its key. */
static inline uint64_t emx_random_key(uint64_t call_seed, uint64_t node_seed, uint64_t draw)
{
    const uint64_t variant = emx_random_bits(emx_random_bits(call_seed, 0u), draw);
    return node_seed ^ variant ^ emx_random_bits(emx_random_bits(0u, 0u), 0u);
}

//: emx_twister_next:
/* The next word of MT19937. `state` holds 624 words, and `at` says which one is next. */
static uint32_t emx_twister_next(uint32_t *state, uint32_t *at)
{
    const uint32_t here = *at;
    const uint32_t next = (here + 1u) % 624u;
    const uint32_t joined = (state[here] & 0x80000000u) | (state[next] & 0x7FFFFFFFu);
    uint32_t word = state[(here + 397u) % 624u] ^ (joined >> 1) ^ (((joined & 1u) != 0u) ? 0x9908B0DFu : 0u);
    state[here] = word;
    *at = next;
    word ^= word >> 11;
    word ^= (word << 7) & 0x9D2C5680u;
    word ^= (word << 15) & 0xEFC60000u;
    return word ^ (word >> 18);
}

//: emx_dropout_mask exact: double emx_twister_next
/* Keeps the elements for which numpy's RandomState(key).uniform() is at least `ratio`. */
static void emx_dropout_mask(uint64_t key, double ratio, ptrdiff_t count, uint32_t *state, bool *mask)
{
    uint32_t at = 0u;
    state[0] = (uint32_t)(key ^ (key >> 32));
    for (uint32_t i = 1u; i < 624u; ++i) {
        state[i] = (UINT32_C(1812433253) * (state[i - 1u] ^ (state[i - 1u] >> 30))) + i;
    }
    for (ptrdiff_t i = 0; i < count; ++i) {
        const double high = (double)(emx_twister_next(state, &at) >> 5);
        const double low = (double)(emx_twister_next(state, &at) >> 6);
        mask[i] = (((high * 0x1p26) + low) * 0x1p-53) >= ratio;
    }
}
