/* Strings are UTF-8, padded with NUL to the capacity. */

typedef struct {
    char bytes[EMX_STRING_CAPACITY];
} emx_string;

static inline bool emx_string_equal(emx_string a, emx_string b)
{
    return strncmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

static inline bool emx_string_less(emx_string a, emx_string b)
{
    return strncmp(a.bytes, b.bytes, sizeof a.bytes) < 0;
}
