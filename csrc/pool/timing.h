/* How long tasks wait and run. Three clock reads would be much of a small task, so only the first
 * few in each tick of the coarse clock are timed exactly, and then a sample. It only feeds
 * statistics, so accesses are relaxed unless they say otherwise.
 */
#ifndef PWQ_TIMING_H
#define PWQ_TIMING_H

#include "containers/histogram.h"
#include "os/os.h"

/* The last reading of the clock, which submitters share. */
typedef struct {
    pwq_atomic_u64 tick, tick_began, reading;
} pwq_arrival_clock;

typedef struct {
    uint64_t long_run;               /* a run this long shows on the coarse clock */
    pwq_atomic_u64 waits_in_advance; /* recorded for tasks that have yet to start */
    pwq_histogram waits, runs;
} pwq_timings;

/* Each worker has one of these. Other threads read only `coarse_start`. */
typedef struct {
    uint64_t sampled_tick, started_at;
    uint64_t ran_for; /* of the last task; zero if that was neither sampled nor long */
    uint32_t tasks_in_tick, weight;
    uint32_t past_exact; /* tasks that came too late in their tick to be timed for certain */
    pwq_atomic_u64 coarse_start;
} pwq_stopwatch;

void pwq_timings_init(pwq_timings *timings);

/* For a task that has waited outside the pool, and will start as soon as it is submitted. This wait
 * stands for that of the next task that starts, so that each task is still counted once. */
void pwq_timings_record_wait(pwq_timings *timings, uint64_t wait);

/* Returns the arrival time of the task with this serial number. */
uint64_t pwq_arrival_time(pwq_arrival_clock *clock, uint64_t number);

/* A task is timed from the end of the worker's previous task, or from a later call of this. */
static inline void pwq_stopwatch_reset(pwq_stopwatch *watch) {
    pwq_store_relaxed(&watch->coarse_start, pwq_os_coarse_now());
}

void pwq_stopwatch_start(pwq_stopwatch *watch, pwq_timings *timings, uint64_t queued_at);
void pwq_stopwatch_stop(pwq_stopwatch *watch, pwq_timings *timings);

/* How long the current task has run, to within a tick of the coarse clock. */
uint64_t pwq_stopwatch_read(pwq_stopwatch *watch);

#endif
