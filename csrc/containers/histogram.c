#include "containers/histogram.h"

/* Each duration below EXACT has a bucket. A longer one is scaled by tens to between 200 and 2000,
 * where there are 12 steps of 25, then 10 of 50, then 8 of 125. */
enum { EXACT = 20, STEPS = 30 };

static uint32_t step_of(uint32_t scaled) {
    if (scaled < 500)
        return (scaled - 200) / 25;
    return scaled < 1000 ? 12 + (scaled - 500) / 50 : 22 + (scaled - 1000) / 125;
}

static uint32_t start_of(uint32_t step) {
    if (step < 12)
        return 200 + step * 25;
    return step < 22 ? 500 + (step - 12) * 50 : 1000 + (step - 22) * 125;
}

static uint32_t bucket_of(uint64_t duration) {
    if (duration < EXACT)
        return (uint32_t)duration;
    if (duration < 200)
        return EXACT + step_of((uint32_t)duration * 10);
    uint32_t bucket = EXACT + STEPS;
    for (; duration >= 2000; duration /= 10)
        bucket += STEPS;
    bucket += step_of((uint32_t)duration);
    return bucket < PWQ_HISTOGRAM_BUCKETS ? bucket : PWQ_HISTOGRAM_BUCKETS - 1;
}

uint64_t pwq_histogram_middle(uint32_t bucket) {
    if (bucket < EXACT)
        return bucket;
    uint32_t step = (bucket - EXACT) % STEPS;
    uint64_t both_ends = start_of(step) + start_of(step + 1);
    for (uint32_t tens = (bucket - EXACT) / STEPS; tens > 0; tens--)
        both_ends *= 10;
    return both_ends / 20;
}

void pwq_histogram_record(pwq_histogram *histogram, uint64_t duration, uint32_t weight) {
    uint64_t max = pwq_load(&histogram->max);
    while (duration > max && !pwq_cas(&histogram->max, &max, duration)) {
    }
    pwq_add(&histogram->sum, duration * weight);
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
    uint64_t median = pwq_histogram_middle(p50), tail = pwq_histogram_middle(p99);
    pwq_percentiles result = {median < max ? median : max, tail < max ? tail : max, max};
    return result;
}
