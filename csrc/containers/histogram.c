#include "containers/histogram.h"

enum { STEPS = 8 };

static uint32_t bucket_of(uint64_t duration) {
    uint32_t shift = 0;
    while (duration >> shift >= 2 * STEPS)
        shift++;
    uint32_t bucket = shift * STEPS + (uint32_t)(duration >> shift);
    return bucket < PWQ_HISTOGRAM_BUCKETS ? bucket : PWQ_HISTOGRAM_BUCKETS - 1;
}

static uint64_t middle_of(uint32_t bucket) {
    if (bucket < 2 * STEPS)
        return bucket;
    uint32_t shift = bucket / STEPS - 1;
    return (uint64_t)(2 * (STEPS + bucket % STEPS) + 1) << (shift - 1);
}

void pwq_histogram_record(pwq_histogram *histogram, uint64_t duration, uint32_t weight) {
    uint64_t max = pwq_load(&histogram->max);
    while (duration > max && !pwq_cas(&histogram->max, &max, duration)) {
    }
    pwq_add(&histogram->counts[bucket_of(duration)], weight);
}

pwq_percentiles pwq_histogram_read(pwq_histogram *histogram) {
    uint64_t max = pwq_load(&histogram->max), total = 0;
    uint64_t running_totals[PWQ_HISTOGRAM_BUCKETS];
    uint32_t last = bucket_of(max);
    for (uint32_t i = 0; i <= last; i++)
        running_totals[i] = total += pwq_load(&histogram->counts[i]);

    uint32_t p99 = last;
    while (p99 > 0 && running_totals[p99 - 1] * 100 >= total * 99)
        p99--;
    uint32_t p50 = p99;
    while (p50 > 0 && running_totals[p50 - 1] * 2 >= total)
        p50--;
    pwq_percentiles result = {middle_of(p50) < max ? middle_of(p50) : max,
                              middle_of(p99) < max ? middle_of(p99) : max, max};
    return result;
}
