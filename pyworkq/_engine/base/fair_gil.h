/* Applying csrc/pool/fairness.h to the GIL.
 *
 * Every worker may be computing, so the samples are taken by one thread for the whole process. It
 * is no Python thread and never takes the GIL. It samples only while some worker has a task, and it
 * ends a second after the last. A worker rests where CPython could have switched threads anyway.
 */
#ifndef PYWORKQ_FAIR_GIL_H
#define PYWORKQ_FAIR_GIL_H

#include "gil.h"
#include "pool/fairness.h"

typedef struct fair_worker {
    /* It rises when the worker finds work, and when it runs out. Odd means that it has work. */
    pwq_atomic_u32 run;
    pwq_atomic_u32 is_resting;
    /* The sampler's mutex guards the rest. */
    PyThreadState *thread;
    unsigned long ident;
    struct fair_worker *next, **link;
    uint32_t scored_run;
    pwq_lock_usage usage;
    uint64_t asked_at; /* to rest, or zero */
    uint64_t resting_since;
    uint64_t rested; /* in all, without a rest in progress */
} fair_worker;

/* Totals since the process began, for a diagnosis. */
typedef struct {
    uint64_t
        computing; /* time in which a thread computed, and the GIL was held or workers rested */
    uint64_t shortened; /* time with a short interval */
    double intervals;   /* how many short intervals fitted into that time */
} fair_totals;

/* These are hints, so accesses are relaxed. */
extern pwq_atomic_u32 fair_task_events, fair_sampler_is_away;
extern pwq_atomic_word fair_turn;

/* Call it once, with the GIL held, after gil_locate. */
void fair_set_up(void);

/* Gives the program its own interval back, for good. Call it with the GIL, before finalization. */
void fair_turn_off(void);

/* A worker's thread calls these, with the GIL, as it begins and ends. `worker` must be zeroed. */
void fair_register(fair_worker *worker);
void fair_unregister(fair_worker *worker);

fair_totals fair_read_totals(void);

/* For how long the worker with this `threading.get_ident()` has rested. */
uint64_t fair_time_rested(unsigned long ident);

void fair_wake_sampler(void);
void fair_pass_turn(fair_worker *worker);

/* With the GIL, for each submit and each start of a task. */
static inline void fair_note_task_event(void) {
    if (THREADS_TAKE_TURNS)
        pwq_store_relaxed(&fair_task_events, pwq_load_relaxed(&fair_task_events) + 1);
}

/* Before the worker waits for the GIL. */
static inline void fair_begin_run(fair_worker *worker) {
    pwq_store_relaxed(&worker->run, pwq_load_relaxed(&worker->run) + 1);
    if (pwq_load_relaxed(&fair_sampler_is_away))
        fair_wake_sampler();
}

static inline void fair_end_run(fair_worker *worker) {
    pwq_store_relaxed(&worker->run, pwq_load_relaxed(&worker->run) + 1);
    if (pwq_load_relaxed(&fair_turn) == (uintptr_t)worker->thread)
        fair_pass_turn(worker);
}

#endif
