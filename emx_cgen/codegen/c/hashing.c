/* MurmurHash3, in its 32-bit form. */

//: emx_murmur_scramble:
static inline uint32_t emx_murmur_scramble(uint32_t word)
{
    const uint32_t spread = word * 0xCC9E2D51u;
    return ((spread << 15u) | (spread >> 17u)) * 0x1B873593u;
}

//: emx_murmur_word: emx_murmur_scramble
/* Takes four more bytes into a hash. */
static inline uint32_t emx_murmur_word(uint32_t hash, uint32_t word)
{
    const uint32_t mixed = hash ^ emx_murmur_scramble(word);
    return (((mixed << 13u) | (mixed >> 19u)) * 5u) + 0xE6546B64u;
}

//: emx_murmur_finish:
static inline uint32_t emx_murmur_finish(uint32_t hash, uint32_t byte_count)
{
    uint32_t mixed = hash ^ byte_count;
    mixed = (mixed ^ (mixed >> 16u)) * 0x85EBCA6Bu;
    mixed = (mixed ^ (mixed >> 13u)) * 0xC2B2AE35u;
    return mixed ^ (mixed >> 16u);
}

//: emx_murmur_string: emx_string emx_string_length emx_murmur_word emx_murmur_finish emx_murmur_scramble
static inline uint32_t emx_murmur_string(emx_string text, uint32_t seed)
{
    const size_t length = emx_string_length(&text);
    uint32_t hash = seed;
    uint32_t word = 0u;
    for (size_t at = 0u; at < length; ++at) {
        word |= (uint32_t)(uint8_t)text.bytes[at] << (8u * (at % 4u));
        if ((at % 4u) == 3u) {
            hash = emx_murmur_word(hash, word);
            word = 0u;
        }
    }
    return emx_murmur_finish(hash ^ emx_murmur_scramble(word), (uint32_t)length);
}
