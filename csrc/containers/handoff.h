/* A rendezvous: a giver and a taker meet, and one non-zero word passes between them.
 *
 * It stores nothing. Whoever comes first waits in a wait set, so the waiters are all givers or all
 * takers. A meeting takes effect under the set's lock, as does pwq_waitset_leave, so a waiter that
 * leaves in time has neither given nor taken. Zero is an empty handoff.
 *
 * After pwq_waitset_wake_all, a giver still has its item and a taker has none.
 */
#ifndef PWQ_HANDOFF_H
#define PWQ_HANDOFF_H

#include "containers/waitset.h"

typedef struct {
    pwq_waitset waiters; /* a giver's item is non-zero, a taker's is zero, and they swap */
} pwq_handoff;

/* Gives *item, or takes into it if it is zero, and returns true if the other side was waiting.
 * Otherwise `waiter`, if given, joins at `end`; once it is signalled, its item shows the outcome.
 */
bool pwq_handoff_meet(pwq_handoff *handoff, uintptr_t *item, pwq_waiter *waiter, pwq_end end);

#endif
