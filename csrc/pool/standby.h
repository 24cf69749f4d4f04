/* Holding workers back while pace.h or rate.h says so.
 *
 * A worker that is held back becomes the standby, or parks if there is one. The standby remains a
 * searcher, so the invariant of wake.h holds, and it looks at the interpreter's lock between naps
 * until it is let in or no interpreted task is first. It gives up its post before it stops
 * searching; a worker parks and then looks at the post. So a parked worker is woken to succeed it.
 * Every nap ends by itself, and a stall always lets the standby in: no reading strands a task.
 *
 * A thread that waits for results wants the lock too. It gives way for a moment, so that it comes
 * back to many of them.
 */
#ifndef PWQ_STANDBY_H
#define PWQ_STANDBY_H

#include "pool/wake.h"

/* One worker's part. */
typedef struct {
    uint32_t switches; /* the lock's count as its task began */
    bool running, stepped_back;
    bool lock_was_idle; /* that is why it was let in */
} pwq_pacer;

/* With the lock, before a worker takes an interpreted task: false if it is to step back. */
bool pwq_pacer_ask(pwq_pacer *pacer, pwq_pool *pool, pwq_hazards *mine, uint64_t ran_for);

static inline bool pwq_pacer_may_go_on(pwq_pacer *pacer, pwq_pool *pool, pwq_hazards *mine,
                                       uint64_t ran_for) {
    return !pacer->running ||
           (pwq_load_relaxed(pool->gauge.switches) == pacer->switches &&
            pwq_pace_is_calm(&pool->pace)) ||
           pwq_pacer_ask(pacer, pool, mine, ran_for);
}

/* With the lock, once it has taken one after a pause, or has gone without. */
void pwq_pacer_join(pwq_pacer *pacer, pwq_pool *pool);
void pwq_pacer_leave(pwq_pacer *pacer, pwq_pool *pool);

typedef enum { PWQ_GO_IN, PWQ_LOOK_AGAIN, PWQ_LEAVE_TO_STANDBY } pwq_turn;

/* Without the lock, for a searcher that has seen an interpreted task come first. */
pwq_turn pwq_pacer_await_turn(pwq_pacer *pacer, pwq_pool *pool, pwq_hazards *mine,
                              uint32_t alerts_seen);

/* For a detached searcher that is too early for the rate: the standby sleeps until the next slot.
 */
pwq_turn pwq_pool_await_slot(pwq_pool *pool, pwq_hazards *mine, uint32_t alerts_seen);

static inline bool pwq_pool_has_standby(pwq_pool *pool) {
    return pwq_load(&pool->standby) & PWQ_ON_DUTY;
}

/* After a native task has been pushed. It must not wait behind interpreted ones that are held. */
static inline void pwq_pool_note_native(pwq_pool *pool) {
    pwq_store_relaxed(&pool->last_native, pwq_load_relaxed(&pool->accepted) & ~PWQ_POOL_CLOSED);
    pwq_pool_rouse_standby(pool);
}

/* Whether workers are being held back from waiting tasks, or would be if there were more. */
bool pwq_pool_is_pacing(pwq_pool *pool, pwq_hazards *mine);

/* Without the lock: sleeps while the pool is pacing and its tasks keep ending, for 2 ms at most. */
void pwq_pool_give_way(pwq_pool *pool, pwq_hazards *mine, uint64_t deadline);

#endif
