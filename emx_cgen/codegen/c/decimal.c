/* Exact conversion between numbers and text, without the C library's locale, heap or formatted I/O. */

//: emx_decimal:
/* 0.d1 d2 d3 ... times 10 to the `point`. 800 digits hold any double, and any tie between two. */
typedef struct {
    unsigned char digits[800];
    int count, point;
    bool inexact; /* further digits were dropped */
} emx_decimal;

//: emx_decimal_push: emx_decimal
static inline void emx_decimal_push(emx_decimal *number, unsigned digit)
{
    if (number->count == 0 && digit == 0) {
        --number->point;
    } else if (number->count < (int)sizeof number->digits) {
        number->digits[number->count++] = (unsigned char)digit;
    } else if (digit != 0) {
        number->inexact = true;
    }
}

//: emx_decimal_scale: emx_decimal emx_decimal_push
/* Multiplies by 2 to the `power`. */
static inline void emx_decimal_scale(emx_decimal *number, int power)
{
    while (power != 0 && number->count > 0) {
        const int bits = power > 24 || power < -24 ? 24 : power < 0 ? -power : power;
        int count = number->count;
        uint32_t carry = 0;
        if (power < 0) {
            number->count = 0;
            for (int k = 0; k < count || carry != 0; ++k) {
                carry = carry * 10 + (k < count ? number->digits[k] : 0);
                emx_decimal_push(number, (unsigned)(carry >> bits));
                carry &= ((uint32_t)1 << bits) - 1;
            }
        } else {
            for (int k = count - 1; k >= 0; --k, carry /= 10) {
                carry += (uint32_t)number->digits[k] << bits;
                number->digits[k] = (unsigned char)(carry % 10);
            }
            for (; carry != 0; carry /= 10, ++number->point) {
                if (count == (int)sizeof number->digits && number->digits[--count] != 0) {
                    number->inexact = true;
                }
                memmove(&number->digits[1], number->digits, (size_t)count++);
                number->digits[0] = (unsigned char)(carry % 10);
            }
            number->count = count;
        }
        power += power < 0 ? bits : -bits;
    }
}

//: emx_decimal_head: emx_decimal
/* The first `places` digits as a whole number, which saturates. `nearest` rounds half to even, and else it truncates. */
static inline uint64_t emx_decimal_head(const emx_decimal *number, int places, bool nearest)
{
    uint64_t whole = 0;
    bool beyond_half = number->inexact;
    for (int k = 0; k < places; ++k) {
        const unsigned digit = k < number->count ? number->digits[k] : 0;
        if (whole > (UINT64_MAX - digit) / 10) {
            return UINT64_MAX;
        }
        whole = whole * 10 + digit;
    }
    if (!nearest || places < 0 || places >= number->count) {
        return whole;
    }
    for (int k = places + 1; k < number->count; ++k) {
        beyond_half = beyond_half || number->digits[k] != 0;
    }
    return whole + (number->digits[places] > 5 || (number->digits[places] == 5 && (beyond_half || whole % 2 != 0)));
}

//: emx_decimal_set: emx_decimal emx_decimal_push
static inline void emx_decimal_set(emx_decimal *number, uint64_t whole, int exponent)
{
    number->count = 0;
    number->point = exponent + 20;
    number->inexact = false;
    for (uint64_t unit = UINT64_C(10000000000000000000); unit != 0; unit /= 10) {
        emx_decimal_push(number, (unsigned)(whole / unit % 10));
    }
}

//: emx_decimal_round exact: double emx_decimal emx_decimal_scale emx_decimal_head
/* The nearest float of `bits` significant bits, whose least normal value is 2 to the `least`. It uses the number up. */
static inline double emx_decimal_round(emx_decimal *number, int bits, int least)
{
    int exponent = 0;
    if (number->count == 0 || number->point < -330 || number->point > 310) {
        return number->count == 0 || number->point < 0 ? 0.0 : (double)INFINITY;
    }
    while (number->point != 0 || number->digits[0] < 5) {
        const int step = number->point > 8 ? -24 : number->point > 0 ? -1 : number->point < -8 ? 24 : 1;
        emx_decimal_scale(number, step);
        exponent -= step;
    }
    bits -= exponent <= least ? least + 1 - exponent : 0;
    emx_decimal_scale(number, bits);
    return ldexp((double)emx_decimal_head(number, number->point, true), exponent - bits);
}

//: emx_decimal_parse: emx_decimal emx_string emx_string_length emx_is_space emx_decimal_set emx_decimal_push
/* Returns 'd' for digits, 'i' for infinity, 'n' for NaN, and 0 for anything else. */
static inline int emx_decimal_parse(emx_decimal *number, bool *negative, emx_string text)
{
    char *at = text.bytes;
    size_t length = emx_string_length(&text);
    bool has_digit = false, has_point = false;
    if (length == sizeof text.bytes) {
        return 0;
    }
    while (length > 0 && emx_is_space((unsigned char)at[length - 1] < 0x80 ? at[length - 1] : 0, false)) {
        at[--length] = 0;
    }
    for (size_t k = 0; k < length; ++k) {
        at[k] = (char)(at[k] >= 'A' && at[k] <= 'Z' ? at[k] - 'A' + 'a' : at[k]);
    }
    at += strspn(at, " \t\n\v\f\r");
    *negative = *at == '-';
    at += *at == '-' || *at == '+';
    emx_decimal_set(number, 0, 0);
    if (strncmp(at, "inf", 4) == 0 || strncmp(at, "infinity", 9) == 0 || strncmp(at, "nan", 4) == 0) {
        return *at;
    }
    for (; (*at >= '0' && *at <= '9') || (*at == '.' && !has_point); ++at) {
        if (*at == '.') {
            has_point = true;
        } else {
            has_digit = true;
            number->point += !has_point;
            emx_decimal_push(number, (unsigned)(*at - '0'));
        }
    }
    if (*at == 'e') {
        const bool down = *++at == '-';
        int exponent = 0;
        at += *at == '-' || *at == '+';
        has_digit = has_digit && *at != 0;
        for (; *at >= '0' && *at <= '9'; ++at) {
            exponent = exponent < 1000000 ? exponent * 10 + (*at - '0') : exponent;
        }
        number->point += down ? -exponent : exponent;
    }
    number->point = number->count > 0 ? number->point : 0;
    return has_digit && *at == 0 ? 'd' : 0;
}

//: emx_text_to_float exact: double emx_string emx_decimal emx_decimal_parse emx_decimal_round
static inline bool emx_text_to_float(double *out, emx_string text, int bits, int least)
{
    emx_decimal number;
    bool negative = false;
    const int kind = emx_decimal_parse(&number, &negative, text);
    const double size = kind == 'd' ? emx_decimal_round(&number, bits, least) : (double)(kind == 'i' ? INFINITY : NAN);
    *out = negative ? -size : size;
    return kind != 0;
}

//: emx_text_to_integer: emx_string emx_decimal emx_decimal_parse emx_decimal_head
/* Truncates, and saturates at `most` and at minus `most_negative`. A negative result is in two's complement. */
static inline bool emx_text_to_integer(uint64_t *out, emx_string text, uint64_t most, uint64_t most_negative)
{
    emx_decimal number;
    bool negative = false;
    if (emx_decimal_parse(&number, &negative, text) != 'd') {
        return false;
    }
    const uint64_t size = emx_decimal_head(&number, number.point, false), limit = negative ? most_negative : most;
    *out = size < limit ? size : limit;
    *out = negative ? 0 - *out : *out;
    return true;
}

//: emx_decimal_print: emx_string emx_decimal emx_string_append
/* Appends the digits from `first` up to `last`, with zeros where the number has none. */
static inline bool emx_decimal_print(emx_string *out, size_t *length, const emx_decimal *number, int first, int last)
{
    for (int k = first; k < last; ++k) {
        const char digit = (char)('0' + (k >= 0 && k < number->count ? number->digits[k] : 0));
        if (!emx_string_append(out, length, &digit, 1)) {
            return false;
        }
    }
    return true;
}

//: emx_integer_to_text: emx_string emx_decimal emx_decimal_set emx_string_append emx_decimal_print
static inline bool emx_integer_to_text(emx_string *out, uint64_t bits, bool negative)
{
    emx_decimal number;
    size_t length = 0;
    memset(out, 0, sizeof *out);
    emx_decimal_set(&number, negative ? 0 - bits : bits, 0);
    return emx_string_append(out, &length, "-", negative)
        && emx_decimal_print(out, &length, &number, 0, bits ? number.point : 1);
}

//: emx_float_to_text exact: emx_string double emx_decimal emx_string_append emx_decimal_set emx_decimal_scale emx_decimal_head emx_decimal_round emx_decimal_print
/* With `places` of 0 it writes the fewest digits that read back as the same float; otherwise it acts as %g does. */
static inline bool emx_float_to_text(emx_string *out, double value, int bits, int least, int places)
{
    emx_decimal exact, shown;
    size_t length = 0;
    int exponent = 0;
    memset(out, 0, sizeof *out);
    bool fits = emx_string_append(out, &length, "-", signbit(value) && !isnan(value));
    if (isnan(value) || isinf(value)) {
        return fits && emx_string_append(out, &length, isnan(value) ? "NaN" : "INF", 3);
    }
    emx_decimal_set(&exact, (uint64_t)ldexp(frexp(fabs(value), &exponent), 53), 0);
    emx_decimal_scale(&exact, exponent - 53);
    int kept = places;
    while (places == 0 && ++kept < 17) {
        emx_decimal_set(&shown, emx_decimal_head(&exact, kept, true), exact.point - kept);
        if (emx_decimal_round(&shown, bits, least) == fabs(value)) {
            break;
        }
    }
    emx_decimal_set(&shown, emx_decimal_head(&exact, kept, true), exact.point - kept);
    while (shown.count > 0 && shown.digits[shown.count - 1] == 0) {
        --shown.count;
    }
    exponent = shown.count > 0 ? shown.point - 1 : 0;
    const bool plain = exponent >= -4 && exponent < (places ? places : 16);
    const int point = plain ? exponent + 1 : 1;
    const int end = plain && places == 0 && shown.count <= point ? point + 1 : shown.count;
    fits = fits && emx_decimal_print(out, &length, &shown, point > 0 ? 0 : point - 1, point)
        && emx_string_append(out, &length, ".", end > point) && emx_decimal_print(out, &length, &shown, point, end);
    if (plain) {
        return fits;
    }
    emx_decimal_set(&shown, (uint64_t)(exponent < 0 ? -exponent : exponent), 0);
    return fits && emx_string_append(out, &length, exponent < 0 ? "e-" : "e+", 2)
        && emx_decimal_print(out, &length, &shown, shown.point < 2 ? shown.point - 2 : 0, shown.point);
}
