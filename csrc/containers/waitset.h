/* A list of threads that wait for a signal, each on a word of its own. A mutex guards the list.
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
    uintptr_t item; /* what a handoff carries; the signal publishes it */
} pwq_waiter;

/* Where a waiter joins. Wakers start at the front. */
typedef enum { PWQ_AT_BACK, PWQ_AT_FRONT } pwq_end;

typedef struct {
    pwq_mutex lock;
    pwq_atomic_u32 count; /* written under the lock */
    pwq_waiter *front, *back;
} pwq_waitset;

/* False if it is too late: the waiter has been signalled, and must act on that or pass it on. */
bool pwq_waitset_leave(pwq_waitset *set, pwq_waiter *waiter);

void pwq_waitset_wake_all(pwq_waitset *set);

/* Takes a pwq_waiter; typed for pwq_spin_until. */
bool pwq_waiter_signalled(void *waiter);

/* Sleeps once, and returns whether the waiter has been signalled. May return early. */
bool pwq_waiter_park(pwq_waiter *waiter, uint64_t deadline);

/* For structures built on a set, with its lock held. Signalling the front waiter also unlocks. */
void pwq_waitset_join_locked(pwq_waitset *set, pwq_waiter *waiter, pwq_end end);
void pwq_waitset_signal_and_unlock(pwq_waitset *set);

#endif
