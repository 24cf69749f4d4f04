/* A list of threads that wait for a signal, each on a word of its own. A mutex guards the list.
 *
 * The signal is a meeting: one non-zero word passes from a giver to a taker. Whoever comes first
 * waits, so the waiters are all givers or all takers. A meeting takes effect under the lock, as
 * does pwq_waitset_leave, so a waiter that leaves in time has neither given nor taken.
 *
 * To wait for a condition without losing a wake-up: join, check the condition again, park. To
 * signal it: make it true, then wake. Joining and the waker's read of `count` are sequentially
 * consistent, so either the waiter sees the condition or the waker sees the waiter.
 *
 * A waiter belongs to its thread and may live on its stack. It is off the list once it is signalled
 * or has left, and a waker does not touch it after the signal, though it still uses the set. Zero
 * is an empty set.
 */
#ifndef PWQ_WAITSET_H
#define PWQ_WAITSET_H

#include "os/mutex.h"

typedef struct pwq_waiter {
    struct pwq_waiter *previous, *next; /* guarded by the set's lock */
    pwq_atomic_u32 state;
    uintptr_t item; /* non-zero for a giver. A meeting swaps it, and the signal publishes it. */
} pwq_waiter;

/* Where a waiter joins. Wakers start at the front. */
typedef enum { PWQ_AT_BACK, PWQ_AT_FRONT } pwq_end;

typedef struct {
    pwq_mutex lock;
    pwq_atomic_u32 count; /* written under the lock */
    pwq_waiter *front, *back;
} pwq_waitset;

/* Gives *item, or takes into it if it is zero, and returns true if the other side was waiting.
 * Otherwise `waiter`, if given, joins at `end`. After its signal, its item shows the outcome. */
bool pwq_waitset_meet(pwq_waitset *set, uintptr_t *item, pwq_waiter *waiter, pwq_end end);

/* False if it is too late: the waiter has been signalled, and must act on that or pass it on. */
bool pwq_waitset_leave(pwq_waitset *set, pwq_waiter *waiter);

/* After this, a giver still has its item and a taker has none. */
void pwq_waitset_wake_all(pwq_waitset *set);

/* Takes a pwq_waiter; typed for pwq_spin_until. */
bool pwq_waiter_signalled(void *waiter);

/* Sleeps once, and returns whether the waiter has been signalled. May return early. */
bool pwq_waiter_park(pwq_waiter *waiter, uint64_t deadline);

#endif
