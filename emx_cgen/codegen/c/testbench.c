/* The testbench's input and output. It uses no printf, since small C libraries lack %a, %zu and %lld. */

//: emx_test_random:
#include <stdio.h>
static uint64_t emx_test_random(void)
{
    static uint64_t state = 0x9E3779B97F4A7C15u;
    state = (state * 6364136223846793005u) + 1442695040888963407u;
    return state >> 40; /* the 24 best bits */
}

//: emx_test_print:
#include <stdio.h>
static void emx_test_print(const char *text)
{
    (void)fputs(text, stdout);
}

//: emx_test_print_unsigned: emx_test_print
static void emx_test_print_unsigned(uint64_t value)
{
    char digits[21] = {0};
    size_t start = sizeof digits - 1u;
    do {
        digits[--start] = (char)('0' + (value % 10u));
        value /= 10u;
    } while (value > 0u);
    emx_test_print(&digits[start]);
}

//: emx_test_print_signed: emx_test_print emx_test_print_unsigned
static void emx_test_print_signed(int64_t value)
{
    emx_test_print((value < 0) ? "-" : "");
    emx_test_print_unsigned((value < 0) ? (0u - (uint64_t)value) : (uint64_t)value);
}

//: emx_test_print_hex exact: double emx_test_print emx_test_print_signed
/* As a C99 hexadecimal constant. */
static void emx_test_print_hex(double value)
{
    uint64_t bits;
    (void)memcpy(&bits, &value, sizeof bits);
    const int exponent = (int)((bits >> 52) & 0x7FFu);
    uint64_t fraction = bits << 12;
    if ((exponent == 0x7FF) && (fraction != 0u)) {
        emx_test_print("nan");
    } else if (exponent == 0x7FF) {
        emx_test_print(((bits >> 63) != 0u) ? "-inf" : "inf");
    } else {
        const int power = (exponent > 0) ? (exponent - 1023) : ((fraction != 0u) ? -1022 : 0);
        emx_test_print(((bits >> 63) != 0u) ? "-0x" : "0x");
        emx_test_print((exponent > 0) ? "1" : "0");
        emx_test_print((fraction != 0u) ? "." : "");
        for (; fraction != 0u; fraction <<= 4) {
            (void)fputc("0123456789abcdef"[fraction >> 60], stdout);
        }
        emx_test_print((power >= 0) ? "p+" : "p");
        emx_test_print_signed(power);
    }
}

//: emx_test_print_float exact: double emx_test_print emx_test_print_hex
static void emx_test_print_float(double value)
{
    emx_test_print("\"");
    emx_test_print_hex(value);
    emx_test_print("\"");
}

//: emx_test_print_string: emx_test_print
static void emx_test_print_string(const char *text, size_t capacity)
{
    emx_test_print("\"");
    for (size_t i = 0u; (i < capacity) && (text[i] != '\0'); ++i) {
        const unsigned char byte = (unsigned char)text[i];
        if ((byte < 32u) || (byte == '"') || (byte == '\\')) {
            emx_test_print("\\u00");
            (void)fputc("0123456789abcdef"[byte >> 4], stdout);
            (void)fputc("0123456789abcdef"[byte & 15u], stdout);
        } else {
            (void)fputc(byte, stdout);
        }
    }
    emx_test_print("\"");
}

//: emx_test_print_tensor: emx_test_print emx_test_print_signed
/* Prints {"shape":...,"data":...}, the data nested by the shape. A scalar's is a list of one. */
static void emx_test_print_tensor(int rank, const ptrdiff_t *shape, void (*print_element)(ptrdiff_t))
{
    int depth = 0; /* the axes before the first empty one */
    ptrdiff_t leaves = 1;
    emx_test_print("{\"shape\":[");
    for (int axis = 0; axis < rank; ++axis) {
        emx_test_print((axis > 0) ? "," : "");
        emx_test_print_signed(shape[axis]);
        if ((depth == axis) && (shape[axis] > 0)) {
            leaves *= shape[depth++];
        }
    }
    emx_test_print((rank == 0) ? "],\"data\":[" : "],\"data\":");
    for (ptrdiff_t i = 0; i <= leaves; ++i) {
        int lists = 0; /* those that end before this leaf, or begin at it */
        for (ptrdiff_t rest = i; (lists < depth) && ((rest % shape[depth - 1 - lists]) == 0); ++lists) {
            rest /= shape[depth - 1 - lists];
        }
        for (int n = 0; (n < lists) && (i > 0); ++n) {
            emx_test_print("]");
        }
        if (i < leaves) {
            emx_test_print((i > 0) ? "," : "");
            for (int n = 0; n < lists; ++n) {
                emx_test_print("[");
            }
            if (depth < rank) {
                emx_test_print("[]");
            } else {
                print_element(i);
            }
        }
    }
    emx_test_print((rank == 0) ? "]}" : "}");
}

//: emx_test_size:
static ptrdiff_t emx_test_size(int rank, const ptrdiff_t *shape)
{
    ptrdiff_t size = 1;
    for (int axis = 0; axis < rank; ++axis) {
        size *= shape[axis];
    }
    return size;
}

//: emx_test_print_rows: emx_test_size emx_test_print
/* A line for each position of the first axis, with the other axes in brackets. */
static void emx_test_print_rows(int rank, const ptrdiff_t *shape, void (*print_element)(ptrdiff_t))
{
    const ptrdiff_t size = emx_test_size(rank, shape);
    for (ptrdiff_t i = 0; i < size; ++i) {
        int axis = rank - 1;
        for (ptrdiff_t rest = i; (axis > 0) && ((rest % shape[axis]) == 0); --axis) {
            rest /= shape[axis];
            emx_test_print("[");
        }
        print_element(i);
        axis = rank - 1;
        for (ptrdiff_t rest = i + 1; (axis > 0) && ((rest % shape[axis]) == 0); --axis) {
            rest /= shape[axis];
            emx_test_print("]");
        }
        emx_test_print((axis > 0) ? " " : "\n");
    }
}

//: emx_test_print_elements: emx_test_size emx_test_print emx_test_print_signed
/* A line for each element, with its position in row-major order. */
static void emx_test_print_elements(const char *label, int rank, const ptrdiff_t *shape,
                                    void (*print_element)(ptrdiff_t))
{
    const ptrdiff_t size = emx_test_size(rank, shape);
    for (ptrdiff_t i = 0; i < size; ++i) {
        emx_test_print(label);
        emx_test_print("[");
        emx_test_print_signed(i);
        emx_test_print("] = ");
        print_element(i);
        emx_test_print("\n");
    }
}

//: emx_test_fail:
#include <stdio.h>
static int emx_test_fail(const char *problem, const char *subject)
{
    (void)fputs(problem, stderr);
    (void)fputs(subject, stderr);
    (void)fputs("\n", stderr);
    return 1;
}

//: EMX_TEST_TIMER:
/* Link functions of these names to time the model. */
#if defined(__GNUC__) && defined(__ELF__)
__attribute__((weak)) void timer_start(void);
__attribute__((weak)) void timer_stop(void);
#define EMX_TEST_TIMER(call) do { if (&call != NULL) { call(); } } while (0)
#elif defined(__GNUC__)
__attribute__((weak)) void timer_start(void) {}
__attribute__((weak)) void timer_stop(void) {}
#define EMX_TEST_TIMER(call) call()
#else
#define EMX_TEST_TIMER(call) (void)0
#endif
