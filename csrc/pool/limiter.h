/* The rule for how many workers run at once under an interpreter's lock. It reads no clock and no
 * lock and wakes nobody: monitor.h passes those in, and acts on the answers.
 *
 * When several threads want the lock, each short system call hands it to another processor, and the
 * wake-up costs more than the call. A task to which that has happened is contended. The remedy is
 * to hold workers back, but only a trial shows whether that pays:
 *
 *     CALM       nobody is held back, and a task that is not contended costs two loads
 *     MEASURING  the same, while tasks are timed
 *     SETTLING   contended workers step back. The tasks that were in flight complete the timing.
 *     LIMITING   the same, for as long as tasks cost less than they did then
 *
 * A trial that fails is repeated ever more rarely, and so is the timing after one that succeeds.
 * Every field is a hint, so accesses are relaxed. Writers hold the interpreter's lock, but for
 * pwq_limiter_note_poll. Zero is a valid start.
 */
#ifndef PWQ_LIMITER_H
#define PWQ_LIMITER_H

#include "os/os.h"

/* Longer than a thread takes to wake up and claim a lock that it has been waiting for. */
#define PWQ_QUIET (50 * PWQ_MICROSECOND)

typedef enum { PWQ_CALM, PWQ_MEASURING, PWQ_SETTLING, PWQ_LIMITING } pwq_limiter_phase;

/* Pools that are each down to one worker would still crowd each other, so those that have more
 * tasks than workers take turns. They share one of these. */
typedef struct {
    pwq_atomic_word holder; /* a pwq_limiter, only ever compared */
    pwq_atomic_u64 until;
    pwq_atomic_u64 progress_at; /* of any, or each would gain by crowding the others out */
} pwq_time_slice;

typedef struct {
    uint64_t length;
    uint32_t tasks, contended;
} pwq_timing;

typedef struct {
    pwq_atomic_u32 phase;
    pwq_atomic_u32 running; /* workers that have taken a task and not since gone without */
    pwq_atomic_u32
        saturated; /* since the run queue was last empty, tasks have outnumbered workers */
    pwq_atomic_u64 progress_at; /* a task last ended, or work began. Not kept while calm. */
    pwq_atomic_u64 open_cost;   /* of a task, with nobody held back */
    pwq_atomic_u32 free_polls;  /* in a row, at the lock, since that was timed */

    pwq_timing timing;
    uint32_t unsettled;           /* tasks that are still to end in it */
    uint64_t loss_budget;         /* the time that a trial may lose */
    uint64_t credit;              /* that, and what holding back has saved, within a limit */
    uint64_t want;                /* of more than one worker: see limiter.c */
    uint32_t failures, successes; /* trials in a row */
    bool is_second_opinion;       /* this timing, and its trial, follow a doubt */
    uint64_t timed_before_trial;
    uint64_t retry_at, time_again_at;
} pwq_limiter;

typedef struct {
    uint64_t now;
    uint64_t ran_for;  /* zero if it was one of a quick series, which are not all timed */
    uint32_t switches; /* how often the lock changed hands meanwhile */
    bool has_queued, is_saturated, has_parallelism;
} pwq_ended_task;

/* What a waiting worker has seen of the lock. */
typedef struct {
    uint64_t now;
    bool is_free;
    uint64_t free_for; /* without a break, as far as it has watched */
} pwq_lock_sample;

static inline bool pwq_limiter_is_calm(pwq_limiter *limiter) {
    return pwq_load_relaxed(&limiter->phase) == PWQ_CALM;
}

static inline bool pwq_limiter_is_active(pwq_limiter *limiter) {
    return pwq_load_relaxed(&limiter->phase) >= PWQ_SETTLING;
}

/* A worker has taken a task after a pause, or goes without one. `now` is needed unless calm.
 * `lock_was_idle`: it was let in because nobody was using the lock. */
void pwq_limiter_join(pwq_limiter *limiter, uint64_t now, bool lock_was_idle);
void pwq_limiter_leave(pwq_limiter *limiter);

/* Returns whether the task's worker should step back. May be skipped if it saw no switch, while
 * calm. */
bool pwq_limiter_task_ended(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_ended_task task);

/* For the one worker that watches the lock. If it is nearly always free, the tasks work without it.
 * That casts doubt on their timing, which their submitter may have slowed, so it is repeated. */
void pwq_limiter_note_poll(pwq_limiter *limiter, bool is_free);

/* Whatever is seen of the lock, this is true once no task has ended for PWQ_LONGEST_STALL. */
bool pwq_limiter_lets_in(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_lock_sample seen);
#define PWQ_LONGEST_STALL (20 * PWQ_MILLISECOND)

#endif
