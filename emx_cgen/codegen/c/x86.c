/* Choosing among the instruction sets of x86-64 as the program runs. */

//: emx_cpu_level:
/* 4 with AVX-512 and VNNI, 3 with AVX2, FMA and F16C, and otherwise 1. The system must save those registers too. */
static inline int emx_cpu_level(void)
{
#if defined(__x86_64__)
    static int known = 0;
    int level = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (level == 0) {
        uint32_t most, b, c, d, first, saved = 0u, seventh = 0u, seventh_c = 0u;
        __asm__ volatile("cpuid" : "=a"(most), "=b"(b), "=c"(c), "=d"(d) : "a"(0u), "c"(0u));
        __asm__ volatile("cpuid" : "=a"(c), "=b"(b), "=c"(first), "=d"(d) : "a"(1u), "c"(0u));
        /* SSE3, SSSE3, FMA, SSE4.1, SSE4.2, POPCNT, OSXSAVE, AVX and F16C. */
        if ((most >= 7u) && ((first & 0x38981201u) == 0x38981201u)) {
            __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0u));
            __asm__ volatile("cpuid" : "=a"(c), "=b"(seventh), "=c"(seventh_c), "=d"(d) : "a"(7u), "c"(0u));
        }
        const bool has_avx2 = ((saved & 0x6u) == 0x6u) && ((seventh & 0x20u) != 0u);
        /* AVX-512 F, DQ, BW and VL, and then VNNI. */
        const bool has_avx512 = ((seventh & 0xC0030000u) == 0xC0030000u) && ((seventh_c & 0x800u) != 0u);
        level = !has_avx2 ? 1 : ((has_avx512 && ((saved & 0xE0u) == 0xE0u)) ? 4 : 3);
        __atomic_store_n(&known, level, __ATOMIC_RELAXED);
    }
    return level;
#else
    return 1;
#endif
}
