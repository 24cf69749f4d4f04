/* The rule for how many workers run at once under an interpreter's lock. It reads no clock and no
 * lock and wakes nobody: monitor.h passes those in, and acts on the answers.
 *
 * When several threads want the lock, each short system call hands it to another processor, and the
 * wake-up costs more than the call. A task to which that has happened is contended. The remedy is
 * to throttle workers, but only a trial shows whether that pays:
 *
 *     CALM       nobody is throttled, and a task that is not contended costs two loads
 *     MEASURING  the same, while tasks are timed
 *     SETTLING   contended workers yield. The tasks that were in flight complete the timing.
 *     LIMITING   the same, for as long as tasks cost less than they did unthrottled
 *
 * A trial that fails is repeated ever more rarely, and so is the timing after one that succeeds.
 * Every field is a hint, so accesses are relaxed. Writers hold the interpreter's lock, except in
 * pwq_limiter_note_poll. Zero is a valid start.
 */
#ifndef PWQ_LIMITER_H
#define PWQ_LIMITER_H

#include "os/os.h"

/* Longer than a thread takes to wake up and claim a lock that it has been waiting for. */
#define PWQ_QUIET (50 * PWQ_MICROSECOND)

typedef enum { PWQ_CALM, PWQ_MEASURING, PWQ_SETTLING, PWQ_LIMITING } pwq_limiter_phase;

/* Pools that are each down to one worker would still contend with each other, so those that have
 * more tasks than workers take turns. They share one of these. */
typedef struct {
    pwq_atomic_word limiter; /* the pwq_limiter whose turn it is; never dereferenced */
    pwq_atomic_u64 until;
    pwq_atomic_u64 progress_at; /* of any pool, or each would gain by slowing the others */
} pwq_time_slice;

typedef struct {
    uint64_t length;
    uint32_t tasks, contended;
} pwq_timing;

typedef struct {
    pwq_atomic_u32 phase;
    pwq_atomic_u32 running;     /* workers that have joined and not left */
    pwq_atomic_u32 saturated;   /* tasks have outnumbered workers since the queue was empty */
    pwq_atomic_u64 progress_at; /* when a task last ended or work began; stale while calm */
    pwq_atomic_u64 base_cost;   /* the time per task with nobody throttled */
    pwq_atomic_u32 free_polls;  /* consecutive polls in this trial that found the lock free */

    pwq_timing timing;
    uint32_t unsettled;           /* tasks that must still end to complete the timing */
    uint64_t loss_budget;         /* the time that a trial may lose */
    uint64_t credit;              /* the budget plus what throttling has saved, capped */
    uint64_t pressure;            /* the need for more than one worker: see limiter.c */
    uint32_t failures, successes; /* trials in a row */
    bool is_recheck;              /* this timing and its trial check a doubtful first timing */
    uint64_t timed_before_trial;
    uint64_t retry_at, time_again_at;
} pwq_limiter;

typedef struct {
    uint64_t now;
    uint64_t ran_for;  /* zero if the task was not in the timed sample */
    uint32_t switches; /* how often the lock changed hands meanwhile */
    bool has_queued, is_saturated, has_parallelism;
} pwq_ended_task;

/* What a waiting worker has seen of the lock. */
typedef struct {
    uint64_t now;
    bool is_free;
    uint64_t free_for; /* how long the worker has seen it free without a break */
} pwq_lock_sample;

static inline bool pwq_limiter_is_calm(pwq_limiter *limiter) {
    return pwq_load_relaxed(&limiter->phase) == PWQ_CALM;
}

static inline bool pwq_limiter_is_active(pwq_limiter *limiter) {
    return pwq_load_relaxed(&limiter->phase) >= PWQ_SETTLING;
}

/* A worker joins when it takes a task after a pause, and leaves when it takes none. `now` is not
 * needed while calm. `lock_was_idle` says that the worker was let in because the lock was idle. */
void pwq_limiter_join(pwq_limiter *limiter, uint64_t now, bool lock_was_idle);
void pwq_limiter_leave(pwq_limiter *limiter);

/* Returns whether the worker must yield. While calm, skip this for a task that saw no switch. */
bool pwq_limiter_task_ended(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_ended_task task);

/* For the monitor. If the lock is nearly always free, the tasks work without it. Their submitter
 * may then have been what slowed the first timing, so the timing is repeated. */
void pwq_limiter_note_poll(pwq_limiter *limiter, bool is_free);

/* Whatever the sample shows, this is true once no task has ended for PWQ_PROGRESS_TIMEOUT. */
bool pwq_limiter_lets_in(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_lock_sample seen);
#define PWQ_PROGRESS_TIMEOUT (20 * PWQ_MILLISECOND)

#endif
