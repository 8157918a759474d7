/* Finding tokens with an automaton. A state's row has its successor for each class of bytes, then its verdict. */

//: emx_string_match_end: emx_string
/* Where the longest match from `start` ends, which is `start` if there is none. NUL ends the text on both sides. */
static inline size_t emx_string_match_end(const emx_string *text, size_t start, uint8_t before, ptrdiff_t pattern,
        const uint8_t *classes, const uint16_t *rows, ptrdiff_t width)
{
    const uint16_t matched = 1u; /* up to the byte before the last one read */
    const uint16_t stuck = 2u;
    ptrdiff_t state = rows[(pattern * width) + classes[before]];
    size_t end = start;
    bool goes_on = true;
    for (size_t at = start; goes_on; ++at) {
        const uint8_t byte = (at < sizeof text->bytes) ? (uint8_t)text->bytes[at] : 0u;
        state = rows[(state * width) + classes[byte]];
        const uint16_t verdict = rows[(state * width) + width - 1];
        if (verdict == matched) {
            end = at;
        }
        goes_on = (byte != 0u) && (verdict != stuck);
    }
    return end;
}

//: emx_string_characters: emx_string
static inline ptrdiff_t emx_string_characters(const emx_string *text, size_t start, size_t end)
{
    ptrdiff_t count = 0;
    for (size_t at = start; at < end; ++at) {
        count += (((uint8_t)text->bytes[at] & 0xC0u) != 0x80u) ? 1 : 0;
    }
    return count;
}

//: emx_string_tokens: emx_string emx_string_length emx_string_match_end emx_string_characters emx_utf8_next emx_string_part
/* Counts the longest matches of at least `least` characters, left to right, and stores the first `room`. */
static inline int64_t emx_string_tokens(emx_string *tokens, ptrdiff_t room, emx_string text, const uint8_t *classes,
        const uint16_t *rows, ptrdiff_t width, ptrdiff_t least)
{
    const size_t length = emx_string_length(&text);
    int64_t count = 0;
    size_t start = 0u;
    while (start < length) {
        const uint8_t before = (start > 0u) ? (uint8_t)text.bytes[start - 1u] : 0u;
        const size_t end = emx_string_match_end(&text, start, before, 0, classes, rows, width);
        if (emx_string_characters(&text, start, end) < least) {
            (void)emx_utf8_next(&text, &start);
        } else {
            if (count < room) {
                emx_string_part(&tokens[count], &text, start, end);
            }
            ++count;
            start = end;
        }
    }
    return count;
}

//: emx_string_pieces: emx_string emx_string_length emx_string_match_end emx_string_characters emx_string_part
/* The same, for the pieces between separators. Each separator in turn overwrites its matches with NUL. */
static inline int64_t emx_string_pieces(emx_string *pieces, ptrdiff_t room, emx_string text, const uint8_t *classes,
        const uint16_t *rows, ptrdiff_t width, ptrdiff_t separators, ptrdiff_t least)
{
    const size_t length = emx_string_length(&text);
    emx_string rest = text;
    int64_t count = 0;
    size_t first = 0u;
    for (ptrdiff_t separator = 0; separator < separators; ++separator) {
        uint8_t before = 0u;
        size_t start = 0u;
        while (start < length) {
            const size_t end = emx_string_match_end(&rest, start, before, separator, classes, rows, width);
            before = (uint8_t)rest.bytes[(end > start) ? (end - 1u) : start];
            (void)memset(&rest.bytes[start], 0, end - start);
            start = (end > start) ? end : (start + 1u);
        }
    }
    for (size_t at = 0u; at <= length; ++at) {
        if ((at == length) || (rest.bytes[at] == '\0')) {
            if (emx_string_characters(&rest, first, at) >= least) {
                if (count < room) {
                    emx_string_part(&pieces[count], &rest, first, at);
                }
                ++count;
            }
            first = at + 1u;
        }
    }
    return count;
}
