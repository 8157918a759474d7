/* For --parallel. Built without OpenMP, the same C runs on one thread. */

//: EMX_PARALLEL -fopenmp:
#if defined(_OPENMP)
#define EMX_PARALLEL _Pragma("omp parallel for schedule(static)") /* link: -fopenmp */
#else
#define EMX_PARALLEL
#endif

//: emx_threads:
#if defined(_OPENMP)
#include <omp.h>
#endif
static inline ptrdiff_t emx_threads(ptrdiff_t most)
{
#if defined(_OPENMP)
    const ptrdiff_t available = omp_get_max_threads();
#else
    const ptrdiff_t available = 1;
#endif
    return (most < 1) ? 1 : ((available < most) ? available : most);
}

//: emx_share_start:
/* Where one of `count` shares of an axis starts. Shares are of whole steps, and the last also takes what is left. */
static inline ptrdiff_t emx_share_start(ptrdiff_t share, ptrdiff_t count, ptrdiff_t extent, ptrdiff_t step)
{
    const ptrdiff_t each = (extent / step) / count;
    const ptrdiff_t extra = (extent / step) % count;
    return (share == count) ? extent : (((share * each) + ((share < extra) ? share : extra)) * step);
}

//: emx_next_piece:
/* Counts the pieces of one thread's work that any thread has begun, and gives the number of the next. */
static inline int32_t emx_next_piece(int32_t *begun)
{
    int32_t next;
#if defined(_OPENMP)
#pragma omp atomic capture
#endif
    next = (*begun)++;
    return next;
}
