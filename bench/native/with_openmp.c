#include <omp.h>

#include "work.h"

/* Each thread takes `chunk` iterations at a time, or with zero, one equal share. */
void run_loop(int threads, int64_t chunk, int64_t size, const int64_t *steps, double *results) {
    omp_set_schedule(chunk ? omp_sched_dynamic : omp_sched_static, 0);
    if (!chunk)
        chunk = (size + threads - 1) / threads;
#pragma omp parallel for schedule(runtime) num_threads(threads)
    for (int64_t start = 0; start < size; start += chunk)
        churn_each(start, start + chunk < size ? start + chunk : size, steps, results);
}
