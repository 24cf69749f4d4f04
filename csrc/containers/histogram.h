/* Durations counted in fixed memory: eight buckets for each doubling, so a percentile is within
 * about 6%. Any thread may record or read at any time. Zero is an empty histogram.
 */
#ifndef PWQ_HISTOGRAM_H
#define PWQ_HISTOGRAM_H

#include "os/atomic.h"

enum { PWQ_HISTOGRAM_BUCKETS = 8 * 48 }; /* up to 13 days, in nanoseconds */

typedef struct {
    pwq_atomic_u64 max;
    pwq_atomic_u64 counts[PWQ_HISTOGRAM_BUCKETS];
} pwq_histogram;

typedef struct {
    uint64_t p50, p99, max;
} pwq_percentiles;

/* `weight` is how many tasks this one stands for. */
void pwq_histogram_record(pwq_histogram *histogram, uint64_t duration, uint32_t weight);

pwq_percentiles pwq_histogram_read(pwq_histogram *histogram);

#endif
