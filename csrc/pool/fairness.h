/* The rule for sharing an interpreter's lock with threads that compute. Like limiter.h it reads no
 * clock and no lock and wakes nobody. Its owner samples the lock, and acts on each answer.
 *
 * A thread that wants the lock waits for a whole switch interval before it asks for it, again after
 * each system call, and for each computing thread in turn. So while a thread computes:
 *
 *   - The interval is short. It grows if the computing thread has the lock in under three samples
 * of five. That keeps it from starving, and ends the short interval if it cannot be left alone.
 *   - One computing worker has the turn, and the others rest, first in first out. A turn is as long
 *     as the usual interval, so a rest is no longer than the usual wait for the lock.
 *
 * A thread computes if it keeps the lock from one sample to the next. A short interval hides that,
 * so the interval lapses now and then, and meanwhile a worker also computes if it often has the
 * lock. Other threads never rest, because a busy event loop often has the lock too.
 *
 * Zero is a valid start for every structure here.
 */
#ifndef PWQ_FAIRNESS_H
#define PWQ_FAIRNESS_H

#include "os/os.h"

#define PWQ_TURN (5 * PWQ_MILLISECOND)

/* How often a worker has had the lock lately. The owner zeroes it when the worker runs out of work.
 */
typedef struct {
    uint64_t score;
} pwq_lock_usage;

typedef struct {
    uint64_t now;
    uintptr_t holder;      /* zero if the lock is free */
    pwq_lock_usage *usage; /* the holder's, or NULL if it is not a worker */
    uint32_t switches;
    uint32_t task_events; /* rises with each submit and each start, in any pool */
    uint32_t resting;
    bool drop_is_requested;
    bool is_steady; /* see pwq_fairness_needs_watching */
} pwq_fair_sample;

typedef enum { PWQ_WAKE_NONE, PWQ_WAKE_NEXT, PWQ_WAKE_ALL } pwq_fair_waking;

typedef struct {
    uint64_t interval; /* zero for the program's own */
    uint64_t pause;    /* until the next sample */
    uintptr_t must_rest;
    pwq_fair_waking waking; /* for NEXT, the owner calls pwq_fairness_give_turn */
} pwq_fair_step;

typedef struct {
    pwq_fair_sample last;
    uint64_t unchanged_since; /* the holder and the count of switches */
    uint64_t pause;
    uintptr_t turn;
    bool turn_is_workers;
    uint64_t turn_began, turn_seen_at;
    uint64_t proved_at; /* when a thread last kept the lock between samples */
    uint32_t level;     /* of the interval */
    uint64_t adjusted_at;
    uint64_t score_floor;
    uint64_t debt; /* time for which the lock has been idle while workers rested */
} pwq_fairness;

/* Whether the lock seems to have stayed held, or free, for long. Short system calls can give that
 * impression, so the owner then polls for PWQ_QUIET, and sets `is_steady` if nothing changes. */
bool pwq_fairness_needs_watching(const pwq_fairness *rule, pwq_fair_sample seen);

pwq_fair_step pwq_fairness_step(pwq_fairness *rule, pwq_fair_sample seen);

/* `worker` has just ended its rest. Zero says that the turn's holder has run out of work. */
void pwq_fairness_give_turn(pwq_fairness *rule, uintptr_t worker, uint64_t now);

#endif
