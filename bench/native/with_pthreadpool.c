#include <pthreadpool.h>

#include "work.h"

typedef struct {
    const int64_t *steps;
    double *results;
} arrays;

static void run_tile(void *context, size_t start, size_t length) {
    arrays *loop = context;
    churn_each(start, start + length, loop->steps, loop->results);
}

/* The pool is made on the first call. A `chunk` of zero gives each thread one equal share. */
void run_loop(int threads, int64_t chunk, int64_t size, const int64_t *steps, double *results) {
    static pthreadpool_t pool;
    if (!pool)
        pool = pthreadpool_create(threads);
    pthreadpool_parallelize_1d_tile_1d(pool, run_tile, &(arrays){steps, results}, size,
                                       chunk ? chunk : (size + threads - 1) / threads, 0);
}
