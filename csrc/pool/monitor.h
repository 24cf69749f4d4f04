/* Holding workers back while limiter.h or rate.h says so.
 *
 * A worker that is held back becomes the monitor, or parks if there is one. The monitor remains a
 * searcher, so the invariant of wake.h holds, and it looks at the interpreter's lock between naps
 * until it is let in or no interpreted task is first. It gives up its post before it stops
 * searching; a worker parks and then looks at the post. So a parked worker is woken to succeed it.
 * Every nap ends by itself, and a stall always lets the monitor in: no reading strands a task.
 *
 * A thread that waits for results wants the lock too. It gives way for a moment, so that it comes
 * back to many of them.
 */
#ifndef PWQ_MONITOR_H
#define PWQ_MONITOR_H

#include "pool/wake.h"

/* One worker's part. */
typedef struct {
    uint32_t switches; /* the lock's count as its task began */
    bool running, stepped_back;
    bool lock_was_idle; /* that is why it was let in */
} pwq_throttle;

/* With the lock, before a worker takes an interpreted task: false if it is to step back. */
bool pwq_throttle_ask(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine, uint64_t ran_for);

static inline bool pwq_throttle_may_go_on(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine,
                                          uint64_t ran_for) {
    return !throttle->running ||
           (pwq_load_relaxed(pool->gauge.switches) == throttle->switches &&
            pwq_limiter_is_calm(&pool->limiter)) ||
           pwq_throttle_ask(throttle, pool, mine, ran_for);
}

/* With the lock, once it has taken one after a pause, or has gone without. */
void pwq_throttle_join(pwq_throttle *throttle, pwq_pool *pool);
void pwq_throttle_leave(pwq_throttle *throttle, pwq_pool *pool);

typedef enum { PWQ_GO_IN, PWQ_LOOK_AGAIN, PWQ_LEAVE_TO_MONITOR } pwq_turn;

/* Without the lock, for a searcher that has seen an interpreted task come first. */
pwq_turn pwq_throttle_await_turn(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine,
                                 uint32_t alerts_seen);

/* For a detached searcher that is too early for the rate: the monitor sleeps until the next slot.
 */
pwq_turn pwq_pool_await_slot(pwq_pool *pool, pwq_hazards *mine, uint32_t alerts_seen);

static inline bool pwq_pool_has_monitor(pwq_pool *pool) {
    return pwq_load(&pool->monitor) & PWQ_ON_DUTY;
}

/* After a native task has been pushed. It must not wait behind interpreted ones that are held. */
static inline void pwq_pool_note_native(pwq_pool *pool) {
    pwq_store_relaxed(&pool->last_native, pwq_load_relaxed(&pool->accepted) & ~PWQ_POOL_CLOSED);
    pwq_pool_wake_monitor(pool);
}

/* Whether workers are being held back from waiting tasks, or would be if there were more. */
bool pwq_pool_is_throttling(pwq_pool *pool, pwq_hazards *mine);

/* Without the lock: sleeps while the pool is throttling and its tasks keep ending, for 2 ms at
 * most. */
void pwq_pool_give_way(pwq_pool *pool, pwq_hazards *mine, uint64_t deadline);

#endif
