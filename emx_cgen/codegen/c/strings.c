/* Strings are UTF-8, padded with NUL to the capacity. */

//: emx_string: EMX_STRING_CAPACITY
typedef struct {
    char bytes[EMX_STRING_CAPACITY];
} emx_string;

//: emx_string_equal: emx_string
static inline bool emx_string_equal(emx_string a, emx_string b)
{
    return strncmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

//: emx_string_less: emx_string
static inline bool emx_string_less(emx_string a, emx_string b)
{
    return strncmp(a.bytes, b.bytes, sizeof a.bytes) < 0;
}

//: emx_string_length: emx_string
/* A string that lacks its NUL ends at the capacity. */
static inline size_t emx_string_length(const emx_string *text)
{
    const char *end = memchr(text->bytes, 0, sizeof text->bytes);
    return end ? (size_t)(end - text->bytes) : sizeof text->bytes;
}

//: emx_string_append: emx_string
/* Adds bytes at `*length`, if they fit. */
static inline bool emx_string_append(emx_string *out, size_t *length, const void *bytes, size_t count)
{
    if (count >= sizeof out->bytes - *length) {
        return false;
    }
    memcpy(&out->bytes[*length], bytes, count);
    *length += count;
    return true;
}

//: emx_string_concat: emx_string emx_string_append emx_string_length
static inline bool emx_string_concat(emx_string *out, emx_string a, emx_string b)
{
    size_t length = 0;
    memset(out, 0, sizeof *out);
    return emx_string_append(out, &length, a.bytes, emx_string_length(&a))
        && emx_string_append(out, &length, b.bytes, emx_string_length(&b));
}

//: emx_utf8_next: emx_string
/* The code point at `*position`, which moves past it. A byte that starts no valid one gives -1. */
static inline int32_t emx_utf8_next(const emx_string *text, size_t *position)
{
    const unsigned char *bytes = (const unsigned char *)text->bytes;
    const int32_t lead = bytes[(*position)++];
    const size_t more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
    int32_t code = lead & (0x3F >> more);
    if (lead < 0x80) {
        return lead;
    }
    if (lead < 0xC2 || lead > 0xF4 || more > sizeof text->bytes - *position) {
        return -1;
    }
    for (size_t k = 0; k < more; ++k) {
        if ((bytes[*position + k] & 0xC0) != 0x80) {
            return -1;
        }
        code = code << 6 | (bytes[*position + k] & 0x3F);
    }
    if (more > 1 && code < (more == 2 ? 0x800 : 0x10000)) {
        return -1;
    }
    *position += more;
    return code;
}

//: emx_string_change_case: emx_string emx_string_length emx_utf8_next emx_string_append
/* Each run is a first and a last code point, the step between those it changes, and what it adds to them. */
static inline bool emx_string_change_case(emx_string *out, emx_string text, const int32_t *runs, ptrdiff_t run_count)
{
    const size_t end = emx_string_length(&text);
    size_t length = 0;
    memset(out, 0, sizeof *out);
    for (size_t position = 0; position < end;) {
        unsigned char bytes[4] = {(unsigned char)text.bytes[position], 0, 0, 0};
        int32_t code = emx_utf8_next(&text, &position);
        size_t more = 0;
        for (const int32_t *run = runs; run < &runs[4 * run_count] && run[0] <= code; run += 4) {
            if (code <= run[1] && (code - run[0]) % run[2] == 0) {
                code += run[3];
                break;
            }
        }
        if (code >= 0) {
            more = code >= 0x10000 ? 3 : code >= 0x800 ? 2 : code >= 0x80 ? 1 : 0;
            for (size_t k = more; k > 0; --k, code >>= 6) {
                bytes[k] = (unsigned char)(0x80 | (code & 0x3F));
            }
            bytes[0] = (unsigned char)(more ? (0xFF80 >> more) | code : code);
        }
        if (!emx_string_append(out, &length, bytes, more + 1)) {
            return false;
        }
    }
    return true;
}

//: emx_is_space:
static inline bool emx_is_space(int32_t code, bool blank_only)
{
    const bool ascii = (code >= 0x09 && code <= 0x0D) || (code >= 0x1C && code <= 0x1F);
    const bool wide = code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A)
        || code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
    return code == ' ' || (!blank_only && (ascii || wide));
}

//: emx_string_part: emx_string
static inline void emx_string_part(emx_string *out, const emx_string *text, size_t start, size_t end)
{
    memset(out, 0, sizeof *out);
    memcpy(out->bytes, &text->bytes[start], end - start);
}

//: emx_string_split_words: emx_string emx_string_length emx_is_space emx_utf8_next emx_string_part
/* Counts the parts between runs of whitespace, at most `most`, and stores the first `room` of them. */
static inline int64_t emx_string_split_words(
    emx_string *parts, ptrdiff_t room, emx_string text, ptrdiff_t most, bool blank_only)
{
    const size_t length = emx_string_length(&text);
    ptrdiff_t count = 0;
    for (size_t position = 0; position < length;) {
        const size_t start = position;
        if (emx_is_space(emx_utf8_next(&text, &position), blank_only)) {
            continue;
        }
        size_t end = position;
        while (position < length) {
            if (!emx_is_space(emx_utf8_next(&text, &position), blank_only)) {
                end = position;
            } else if (count + 1 < most) {
                break;
            }
        }
        if (count < room) {
            emx_string_part(&parts[count], &text, start, end);
        }
        ++count;
    }
    return count;
}

//: emx_string_split: emx_string emx_string_length emx_string_part
/* The same, for the parts between delimiters. `none_if_empty` gives the empty string no part. */
static inline int64_t emx_string_split(
    emx_string *parts, ptrdiff_t room, emx_string text, ptrdiff_t most, bool none_if_empty, emx_string delimiter)
{
    const size_t length = emx_string_length(&text), width = emx_string_length(&delimiter);
    ptrdiff_t count = 0;
    if (length == 0 && none_if_empty) {
        return 0;
    }
    for (size_t start = 0, end = 0; start <= length; start = end + width, ++count) {
        for (end = start; end < length; ++end) {
            if (count + 1 < most && width <= length - end && memcmp(&text.bytes[end], delimiter.bytes, width) == 0) {
                break;
            }
        }
        if (count < room) {
            emx_string_part(&parts[count], &text, start, end);
        }
    }
    return count;
}

//: emx_string_matches: emx_string
/* Runs an automaton from state 0. A state's row has its successor for each class of bytes, then whether it accepts. */
static inline bool emx_string_matches(emx_string text, const uint8_t *classes, const uint16_t *rows, ptrdiff_t width)
{
    ptrdiff_t state = 0;
    for (size_t k = 0; k < sizeof text.bytes && text.bytes[k]; ++k) {
        state = rows[state * width + classes[(unsigned char)text.bytes[k]]];
    }
    return rows[state * width + width - 1] != 0;
}
