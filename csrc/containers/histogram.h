/* Durations counted in fixed memory: thirty buckets for each power of ten, none wider than an
 * eighth, so a percentile is within about 6%. Buckets begin at round numbers, such as 1, 2.5, 3, 5
 * and 6 times a power of ten, so they add up exactly to those of an exporter. Any thread may record
 * or read at any time. Zero is an empty histogram.
 */
#ifndef PWQ_HISTOGRAM_H
#define PWQ_HISTOGRAM_H

#include "os/atomic.h"

enum { PWQ_HISTOGRAM_BUCKETS = 20 + 30 * 14 }; /* up to 23 days, in nanoseconds */

typedef struct {
    pwq_atomic_u64 max;
    pwq_atomic_u64 sum; /* wraps: a million waiting tasks add 2^64 ns in five hours */
    pwq_atomic_u64 counts[PWQ_HISTOGRAM_BUCKETS];
} pwq_histogram;

typedef struct {
    uint64_t p50, p99, max;
} pwq_percentiles;

/* `weight` is how many tasks this one stands for. */
void pwq_histogram_record(pwq_histogram *histogram, uint64_t duration, uint32_t weight);

pwq_percentiles pwq_histogram_read(pwq_histogram *histogram);

/* The duration that stands for all those in a bucket. */
uint64_t pwq_histogram_middle(uint32_t bucket);

#endif
