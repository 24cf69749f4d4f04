#include "pool/timing.h"

/* The stride is prime so that it does not fall in step with a pattern in the tasks. */
enum { EXACT_PER_TICK = 32, ARRIVALS_PER_READING = 16, SAMPLE_STRIDE = 61 };

void pwq_timings_init(pwq_timings *timings) {
    uint64_t tick = pwq_os_coarse_tick();
    timings->long_run = tick < PWQ_MILLISECOND ? PWQ_MILLISECOND : tick + tick / 2;
}

void pwq_timings_record_wait(pwq_timings *timings, uint64_t wait) {
    pwq_histogram_record(&timings->waits, wait, 1);
    pwq_add(&timings->waits_in_advance, 1);
}

/* Of `weight` tasks that start, returns how many have no wait recorded yet. */
static uint32_t unrecorded(pwq_timings *timings, uint32_t weight) {
    uint64_t ahead = pwq_load_relaxed(&timings->waits_in_advance);
    while (ahead && !pwq_cas(&timings->waits_in_advance, &ahead, pwq_excess(ahead, weight)))
        continue;
    return (uint32_t)pwq_excess(weight, ahead);
}

/* The release of `tick` pairs with its acquire, so a reading is never from an earlier tick. */
uint64_t pwq_arrival_time(pwq_arrival_clock *clock, uint64_t number) {
    uint64_t tick = pwq_os_coarse_now();
    bool same_tick = tick == pwq_load_acquire(&clock->tick);
    if (same_tick && number % ARRIVALS_PER_READING != 0 &&
        number >= pwq_load_relaxed(&clock->tick_began) + EXACT_PER_TICK)
        return pwq_load_relaxed(&clock->reading);
    uint64_t now = pwq_os_now();
    pwq_store_relaxed(&clock->reading, now);
    if (!same_tick) {
        pwq_store_relaxed(&clock->tick_began, number);
        pwq_store_release(&clock->tick, tick);
    }
    return now;
}

void pwq_stopwatch_start(pwq_stopwatch *watch, pwq_timings *timings, uint64_t queued_at) {
    uint64_t tick = pwq_load_relaxed(&watch->coarse_start);
    if (tick != watch->sampled_tick) {
        watch->sampled_tick = tick;
        watch->tasks_in_tick = 0;
    }
    /* The stride continues from tick to tick, so the total weight is within half a stride. */
    if (watch->tasks_in_tick++ < EXACT_PER_TICK)
        watch->weight = 1;
    else
        watch->weight =
            watch->past_exact++ % SAMPLE_STRIDE == SAMPLE_STRIDE / 2 ? SAMPLE_STRIDE : 0;
    if (watch->weight) {
        watch->started_at = pwq_os_now();
        pwq_histogram_record(&timings->waits, watch->started_at - queued_at,
                             unrecorded(timings, watch->weight));
    }
}

void pwq_stopwatch_stop(pwq_stopwatch *watch, pwq_timings *timings) {
    uint64_t coarse_start = pwq_load_relaxed(&watch->coarse_start);
    pwq_stopwatch_reset(watch);
    uint64_t coarse_run = pwq_load_relaxed(&watch->coarse_start) - coarse_start;
    /* Every long run is recorded, whether or not it is sampled, so its weight is one. */
    bool is_long = coarse_run >= timings->long_run;
    watch->ran_for = watch->weight ? pwq_os_now() - watch->started_at : is_long ? coarse_run : 0;
    if (watch->weight || is_long)
        pwq_histogram_record(&timings->runs, watch->ran_for, is_long ? 1 : watch->weight);
}

uint64_t pwq_stopwatch_read(pwq_stopwatch *watch) {
    uint64_t start = pwq_load_relaxed(&watch->coarse_start);
    return pwq_excess(pwq_os_coarse_now(), start);
}
