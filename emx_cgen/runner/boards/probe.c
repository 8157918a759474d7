/*
 * Measures a model under QEMU. Each stretch between emx_probe_begin and emx_probe_end gives one record of three
 * words: a label, clock ticks, and the ticks of a coarse clock, which tell how often the first wrapped. An empty
 * stretch comes first.
 * Under qemu-user there is no clock: the emulator's log shows the two functions by name.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define EMX_PROBE static __attribute__((noinline, noclone, unused))
#define EMX_PROBE_PAINT 0xA5C3E187u
enum { emx_probe_empty = -1, emx_probe_whole = -2, emx_probe_stack = -3, emx_probe_painted_words = 16384 };

static volatile uint32_t emx_probe_clock[2];
static FILE *emx_probe_file;

static inline uint32_t emx_probe_read(int coarse)
{
    uint32_t value = 0u;
#if defined(__riscv)
    uint32_t high;
    __asm__ volatile("rdinstreth %0\n\trdinstret %1" : "=r"(high), "=r"(value));
    value = coarse ? ((high << 8) | (value >> 24)) : value;
#elif EMX_PROBE_COUNTERS
    /* The board's 100 Hz counter, or SysTick, which counts down in 24 bits. */
    value = coarse ? *(volatile uint32_t *)(EMX_PROBE_COUNTERS + 0x14u) : (0u - (*(volatile uint32_t *)0xE000E018u << 8));
#else
    (void)coarse;
#endif
    return value;
}

EMX_PROBE void emx_probe_begin(void)
{
    emx_probe_clock[1] = emx_probe_read(1);
    emx_probe_clock[0] = emx_probe_read(0);
}

EMX_PROBE void emx_probe_end(void)
{
    emx_probe_clock[0] = emx_probe_read(0) - emx_probe_clock[0];
    emx_probe_clock[1] = emx_probe_read(1) - emx_probe_clock[1];
}

EMX_PROBE void emx_probe_record(int32_t label, uint32_t value)
{
    const uint32_t record[3] = {(uint32_t)label, value, emx_probe_clock[1]};
    fwrite(record, sizeof record, 1u, emx_probe_file);
}

/* Paints the free stack, or finds how much of it has been used since. Its own frame is in the first eight words. */
EMX_PROBE uint32_t emx_probe_stack_bytes(int paint)
{
    volatile uint32_t *const top = __builtin_dwarf_cfa();
    int words = EMX_PROBE_ON_BOARD ? emx_probe_painted_words : 0;
    while ((words > 8) && (paint || (top[-words] == EMX_PROBE_PAINT))) {
        top[-words--] = EMX_PROBE_PAINT;
    }
    return 4u * (uint32_t)words;
}

#define EMX_PROBE_END(label) (emx_probe_end(), emx_probe_record(label, emx_probe_clock[0]))
#if EMX_PROBE_LAYERS
#define EMX_BEFORE_LAYER(n) emx_probe_begin()
#define EMX_AFTER_LAYER(n) EMX_PROBE_END(n)
#define EMX_PROBE_CALL(call) call
#else
#define EMX_BEFORE_LAYER(n)
#define EMX_AFTER_LAYER(n)
#define EMX_PROBE_CALL(call)                                                                                           \
    emx_probe_stack_bytes(1);                                                                                          \
    emx_probe_begin();                                                                                                 \
    call;                                                                                                              \
    emx_probe_end();                                                                                                   \
    emx_probe_record(emx_probe_stack, emx_probe_stack_bytes(0));                                                       \
    emx_probe_record(emx_probe_whole, emx_probe_clock[0])
#endif

/* The volatile pointer keeps the model out of main, as it is in a firmware that calls it from another file. */
#define EMX_DRIVER_CALL(status, run, arguments)                                                                        \
    __typeof__(run) *volatile emx_probe_run = run;                                                                     \
    emx_probe_file = fopen(EMX_PROBE_FILE, "wb");                                                                      \
    emx_probe_begin();                                                                                                 \
    EMX_PROBE_END(emx_probe_empty);                                                                                    \
    EMX_PROBE_CALL(status = emx_probe_run arguments);                                                                  \
    fclose(emx_probe_file)
