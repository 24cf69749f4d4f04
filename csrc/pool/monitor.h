/* Throttling workers while limiter.h or rate.h says so.
 *
 * A throttled worker becomes the monitor, or parks if there already is one. The monitor remains a
 * searcher, so the invariant of wake.h is kept. It polls the interpreter's lock between naps, until
 * it is let in or no interpreted task is first. It clears `monitor` before it stops searching, and
 * a worker reads `monitor` after it joins the parked, so one is woken to succeed it. Every nap
 * times out, and a lack of progress always lets the monitor in, so no task is lost.
 *
 * A thread that waits for results wants the lock too. It gives way briefly, so that results gather.
 */
#ifndef PWQ_MONITOR_H
#define PWQ_MONITOR_H

#include "pool/wake.h"

/* The throttling state of one worker. */
typedef struct {
    uint32_t switches; /* the lock's count of switches when the task began */
    bool running, has_yielded;
    bool lock_was_idle; /* the worker was let in because the lock was idle */
} pwq_throttle;

/* With the lock, before a worker takes an interpreted task. False means that it must yield. */
bool pwq_throttle_ask(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine, uint64_t ran_for);

static inline bool pwq_throttle_may_go_on(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine,
                                          uint64_t ran_for) {
    return !throttle->running ||
           (pwq_load_relaxed(pool->gauge.switches) == throttle->switches &&
            pwq_limiter_is_calm(&pool->limiter)) ||
           pwq_throttle_ask(throttle, pool, mine, ran_for);
}

/* With the lock: a worker joins when it takes a task after a pause, and leaves if it takes none. */
void pwq_throttle_join(pwq_throttle *throttle, pwq_pool *pool);
void pwq_throttle_leave(pwq_throttle *throttle, pwq_pool *pool);

typedef enum { PWQ_GO_IN, PWQ_CHECK_AGAIN, PWQ_LEAVE_TO_MONITOR } pwq_turn;

/* Without the lock, for a searcher that has seen an interpreted task come first. */
pwq_turn pwq_throttle_await_turn(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine,
                                 uint32_t alerts_seen);

/* For a detached searcher that is too early for the rate. The monitor sleeps until the slot. */
pwq_turn pwq_pool_await_slot(pwq_pool *pool, pwq_hazards *mine, uint32_t alerts_seen);

static inline bool pwq_pool_has_monitor(pwq_pool *pool) {
    return pwq_load(&pool->monitor) & PWQ_ON_DUTY;
}

/* Call this after pushing a native task, which must not wait behind throttled interpreted ones. */
static inline void pwq_pool_note_native(pwq_pool *pool) {
    pwq_store_relaxed(&pool->last_native, pwq_load_relaxed(&pool->accepted) & ~PWQ_POOL_CLOSED);
    pwq_pool_wake_monitor(pool);
}

/* Whether workers are being kept from queued tasks, or would be if there were more workers. */
bool pwq_pool_is_throttling(pwq_pool *pool, pwq_hazards *mine);

/* Without the lock: sleeps for up to 2 ms, while the pool throttles and its tasks keep ending. */
void pwq_pool_give_way(pwq_pool *pool, pwq_hazards *mine, uint64_t deadline);

#endif
