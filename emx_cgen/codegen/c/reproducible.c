/* What --reproducible needs, besides the functions that are printed from ir/elementary/. */

//: EMX_HIDE_FLOAT exact int16: float
/*
 * Hides where a float came from, so that a product cannot be fused with a later addition. Clang's -ffp-contract=fast
 * overrides every pragma. It costs no instruction where the register's class is named.
 */
#if !defined(__GNUC__)
#define EMX_HIDE_FLOAT(x) do { const volatile float copy = (x); (x) = copy; } while (0)
#elif defined(__SSE2__) && !defined(__FMA__) && !defined(__FMA4__) && !defined(__AVX512F__) && !defined(EMX_HAS_LEVELS)
#define EMX_HIDE_FLOAT(x) (void)(x)
#elif defined(__SSE2__)
#define EMX_HIDE_FLOAT(x) __asm__("" : "+x"(x))
#elif defined(__aarch64__)
#define EMX_HIDE_FLOAT(x) __asm__("" : "+w"(x))
#elif defined(__arm__) && defined(__ARM_FP)
#define EMX_HIDE_FLOAT(x) __asm__("" : "+t"(x))
#elif defined(__riscv_flen) || (defined(__powerpc__) && !defined(__NO_FPRS__))
#define EMX_HIDE_FLOAT(x) __asm__("" : "+f"(x))
#else
#define EMX_HIDE_FLOAT(x) __asm__("" : "+m"(x))
#endif

//: EMX_HIDE_DOUBLE exact int16: double EMX_HIDE_FLOAT
/* Hides where a double came from, so that a product cannot be fused with a later addition. */
#if !defined(__GNUC__)
#define EMX_HIDE_DOUBLE(x) do { const volatile double copy = (x); (x) = copy; } while (0)
#elif defined(__SSE2__) || defined(__aarch64__) || defined(__powerpc__)
#define EMX_HIDE_DOUBLE(x) EMX_HIDE_FLOAT(x)
#else
#define EMX_HIDE_DOUBLE(x) __asm__("" : "+m"(x))
#endif

//: emx_unfusedf exact int16: float EMX_HIDE_FLOAT
static inline float emx_unfusedf(float product)
{
    EMX_HIDE_FLOAT(product);
    return product;
}

//: emx_unfused exact int16: double EMX_HIDE_DOUBLE
static inline double emx_unfused(double product)
{
    EMX_HIDE_DOUBLE(product);
    return product;
}

//: emx_unfused_xN exact: EMX_VECTOR emx_f32xN EMX_X86_LANES
EMX_VECTOR emx_f32xN emx_unfused_xN(emx_f32xN product)
{
#if EMX_X86_LANES >= LANES
    __asm__("" : "+v"(product));
#elif defined(__aarch64__) && LANES == 4
    __asm__("" : "+w"(product));
#elif !defined(__SSE2__) || defined(__FMA__) || defined(__FMA4__) || defined(__AVX512F__)
    __asm__("" : "+m"(product));
#endif
    return product;
}

//: emx_double_sum exact int16: double
/*
 * a + b. On Arm without hardware for doubles, libgcc can round a difference wrongly if the exponents are 33 apart.
 * There the smaller operand goes in two parts, the first of which adds exactly.
 */
#if defined(__arm__) && !(defined(__ARM_FP) && ((__ARM_FP & 8) != 0))
static double emx_double_sum(double a, double b)
{
    union { double real; uint64_t bits; } large = {a}, small = {b};
    if ((large.bits << 1) < (small.bits << 1)) {
        large.real = b;
        small.real = a;
    }
    const uint32_t top = (uint32_t)(large.bits >> 52) & 0x7FFu;
    const uint32_t bottom = (uint32_t)(small.bits >> 52) & 0x7FFu;
    if ((top != (((bottom == 0u) ? 1u : bottom) + 33u)) || (((large.bits ^ small.bits) >> 63) == 0u)) {
        return a + b;
    }
    const double whole = small.real;
    small.bits = (small.bits >> 33) << 33;
    return (large.real + small.real) + (whole - small.real);
}
#else
static inline double emx_double_sum(double a, double b)
{
    return a + b;
}
#endif

//: emx_one_nan_float32 exact int16: float
static inline float emx_one_nan_float32(float x)
{
    union { float real; uint32_t bits; } both = {x};
    both.bits = ((both.bits & 0x7FFFFFFFu) > 0x7F800000u) ? 0x7FC00000u : both.bits;
    return both.real;
}

//: emx_one_nan_float64 exact int16: double
static inline double emx_one_nan_float64(double x)
{
    union { double real; uint64_t bits; } both = {x};
    both.bits = ((both.bits & (UINT64_MAX >> 1)) > (UINT64_C(0x7FF) << 52)) ? (UINT64_C(0x7FF8) << 48) : both.bits;
    return both.real;
}

//: emx_one_nan_float16 int16:
static inline uint16_t emx_one_nan_float16(uint16_t code)
{
    return ((code & 0x7FFFu) > 0x7C00u) ? (uint16_t)0x7E00u : code;
}

//: emx_one_nan_bfloat16 int16:
static inline uint16_t emx_one_nan_bfloat16(uint16_t code)
{
    return ((code & 0x7FFFu) > 0x7F80u) ? (uint16_t)0x7FC0u : code;
}

//: emx_one_nan_float8_e4m3fn int16:
static inline uint8_t emx_one_nan_float8_e4m3fn(uint8_t code)
{
    return ((code & 0x7Fu) > 0x7Eu) ? (uint8_t)0x7Fu : code;
}

//: emx_one_nan_float8_e5m2 int16:
static inline uint8_t emx_one_nan_float8_e5m2(uint8_t code)
{
    return ((code & 0x7Fu) > 0x7Cu) ? (uint8_t)0x7Eu : code;
}

//: emx_one_nan_xN exact: EMX_VECTOR emx_f32xN emx_i32xN emx_select_int_xN emx_splat_int_xN
EMX_VECTOR emx_f32xN emx_one_nan_xN(emx_f32xN x)
{
    const emx_i32xN bits = (emx_i32xN)x;
    return (emx_f32xN)emx_select_int_xN((bits & INT32_MAX) > 0x7F800000, emx_splat_int_xN(0x7FC00000), bits);
}

//: EMX_DEFAULT_MODES int16:
/*
 * Rounds to nearest and keeps subnormal numbers until the block ends, whatever modes the caller has set. Merely linking
 * with -ffast-math or -Ofast changes them for a whole process.
 */
#if defined(__GNUC__) && (defined(__SSE2__) || defined(__aarch64__) || (defined(__arm__) && defined(__ARM_FP)))
#define EMX_DEFAULT_MODES \
    uintptr_t emx_callers_modes __attribute__((cleanup(emx_restore_modes), unused)) = emx_exchange_modes(0u)
/* Sets the bits of the control register that change results, and returns what they were. */
static uintptr_t emx_exchange_modes(uintptr_t modes)
{
#if defined(__SSE2__)
    const uint32_t mask = 0xE040u;
    uint32_t control;
    __asm__ volatile("stmxcsr %0" : "=m"(control) : : "memory");
#elif defined(__aarch64__)
    const uint64_t mask = 0x1C00003u;
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control) : : "memory");
#else
    const uint32_t mask = 0x1C00000u;
    uint32_t control;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(control) : : "memory");
#endif
    const uintptr_t before = control & mask;
    if (before != modes) {
        control = (control & ~mask) | (uint32_t)modes;
#if defined(__SSE2__)
        __asm__ volatile("ldmxcsr %0" : : "m"(control) : "memory");
#elif defined(__aarch64__)
        __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
#else
        __asm__ volatile("vmsr fpscr, %0" : : "r"(control) : "memory");
#endif
    }
    return before;
}
static void emx_restore_modes(const uintptr_t *modes)
{
    (void)emx_exchange_modes(*modes);
}
#else
#define EMX_DEFAULT_MODES (void)0
#endif
