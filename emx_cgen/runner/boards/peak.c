/* Prints how many float32 multiply-adds a second this machine does on vectors of BYTES, with nothing to load. */
#include <stdio.h>
#include <time.h>

enum { chains = 12, lanes = BYTES / 4, steps = 20000000 };
typedef float vector __attribute__((vector_size(BYTES)));
static volatile float factor = 0.5f;

int main(void)
{
    vector x = factor - (vector){0};
    vector sums[chains];
#pragma GCC unroll 12
    for (int i = 0; i < chains; ++i) {
        sums[i] = x * (float)i;
    }
    const clock_t start = clock();
    x *= factor;
    for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 12
        for (int i = 0; i < chains; ++i) {
            sums[i] = sums[i] * x + x;
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < chains; ++i) {
        x += sums[i];
    }
    for (int lane = 0; lane < lanes; ++lane) {
        factor += x[lane];
    }
    printf("%g\n", (double)steps * chains * lanes * CLOCKS_PER_SEC / (double)(clock() - start));
    return 0;
}
