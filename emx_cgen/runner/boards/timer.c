/*
 * Calls a model again and again for EMX_TIMER_SECONDS, and writes its times to EMX_TIMER_FILE as doubles: seconds a
 * call for each batch of calls, or with EMX_TIMER_STEPS the least that each layer took.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

#ifndef CLOCK_THREAD_CPUTIME_ID /* WASI has none */
#define CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC
#endif

static double emx_timer_now(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double emx_timer_times[4096 + EMX_TIMER_STEPS];

static void emx_timer_write(size_t count)
{
    FILE *const file = fopen(EMX_TIMER_FILE, "wb");
    if (file != NULL) {
        fwrite(emx_timer_times, sizeof(double), count, file);
        fclose(file);
    }
}

#if EMX_TIMER_STEPS
static double emx_timer_layers[EMX_TIMER_STEPS];
#define EMX_BEFORE_LAYER(step) emx_timer_layers[step] -= emx_timer_now(CLOCK_MONOTONIC)
#define EMX_AFTER_LAYER(step) emx_timer_layers[step] += emx_timer_now(CLOCK_MONOTONIC)
#define EMX_DRIVER_CALL(status, run, arguments)                                                    \
    for (int call = 0; (call < 5) || (emx_timer_now(CLOCK_THREAD_CPUTIME_ID) < EMX_TIMER_SECONDS); ++call) { \
        status = run arguments;                                                                    \
        for (int step = 0; step < EMX_TIMER_STEPS; ++step) {                                       \
            if ((call == 0) || (emx_timer_layers[step] < emx_timer_times[step])) {                 \
                emx_timer_times[step] = emx_timer_layers[step];                                    \
            }                                                                                      \
            emx_timer_layers[step] = 0.0;                                                          \
        }                                                                                          \
    }                                                                                              \
    emx_timer_write(EMX_TIMER_STEPS)
#else
#define EMX_DRIVER_CALL(status, run, arguments)                                                    \
    size_t batches = 0u;                                                                           \
    double spent = 0.0;                                                                            \
    status = run arguments; /* A new process first faults its pages in. */                         \
    for (long calls = 1; (batches < 4096u) && ((batches < 3u) || (spent < EMX_TIMER_SECONDS));) {  \
        const double start = emx_timer_now(CLOCK_THREAD_CPUTIME_ID);                               \
        for (long call = 0; call < calls; ++call) {                                                \
            status = run arguments;                                                                \
            __asm__ volatile("" ::: "memory");                                                     \
        }                                                                                          \
        const double batch = emx_timer_now(CLOCK_THREAD_CPUTIME_ID) - start;                       \
        if (batch < 5e-4) {                                                                        \
            calls *= 2;                                                                            \
        } else {                                                                                   \
            emx_timer_times[batches++] = batch / (double)calls;                                    \
            spent += batch;                                                                        \
        }                                                                                          \
    }                                                                                              \
    emx_timer_write(batches)
#endif
