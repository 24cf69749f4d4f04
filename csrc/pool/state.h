/* A pool's shared state. The other headers give the invariants of their parts.
 *
 * The pool as a whole is not lock-free: waking a parked worker takes the wait set's mutex, and a
 * stalled searcher delays the tasks that it is coming for. `lock` guards the wait queue, deferrals
 * and changes of size. It is taken after the rate's lock and before the run queue's.
 */
#ifndef PWQ_STATE_H
#define PWQ_STATE_H

#include "containers/search.h"
#include "os/spin.h"
#include "pool/limiter.h"
#include "pool/rate.h"
#include "pool/run_queue.h"
#include "pool/timing.h"

#define PWQ_UNBOUNDED (UINT64_C(1) << 61)
#define PWQ_POOL_CLOSED (UINT64_C(1) << 63)

/* How an accepted task left the pool. */
typedef enum { PWQ_AS_COMPLETED, PWQ_AS_CANCELLED, PWQ_AS_DROPPED, PWQ_EXITS } pwq_exit;

/* Where to read the interpreter's lock. These are hints, and NULL if there is none to read. */
typedef struct {
    pwq_atomic_u32 *locked;
    pwq_atomic_u32 *switches; /* rises when the lock passes to another thread */
    pwq_time_slice *time_slice;
    bool has_parallelism;
} pwq_gauge;

enum { PWQ_ON_DUTY = 1, PWQ_WOKEN = 2 }; /* in `monitor` */

typedef struct {
    /* Seldom written. The limits and `workers` change under `lock`. */
    pwq_atomic_u64 capacity;
    pwq_atomic_u64 queue_before_growth;
    pwq_atomic_u64 keep_alive;
    pwq_atomic_u32 max_workers, core_workers;
    pwq_atomic_u32 workers; /* live or being started */
    pwq_atomic_u32 waiting; /* tasks in the wait queue */
    pwq_atomic_u32 alerts;  /* rises when idle workers must check the limits again */
    pwq_atomic_u32 broken;
    pwq_gauge gauge; /* for the owner to set, before the first worker */
    /* The owner uses `unwatched` to record why it must follow up the next submit. The callback runs
     * under `lock`, on any thread, when a deferred task is admitted from the wait queue. */
    pwq_atomic_u32 unwatched;
    void (*on_deferred_admitted)(void);
    pwq_rate rate;
    pwq_run_queue run_queue;

    /* Written by submitters. */
    char apart_submitters[PWQ_CACHE_LINE];
    pwq_atomic_u64 accepted;    /* the top bit: closed */
    pwq_atomic_u64 exits_seen;  /* a cached sum of `exits`, which saves reading them */
    pwq_atomic_u64 last_native; /* the value of `accepted` at the last native push */
    pwq_arrival_clock arrivals;
    pwq_atomic_u64 deferrals_begun, deferrals_ended;

    /* Written by workers. */
    char apart_workers[PWQ_CACHE_LINE];
    pwq_atomic_u64 exits[PWQ_EXITS];
    pwq_atomic_u64 failed;
    pwq_atomic_u32 in_user_code; /* workers in a callback or a finalizer, between tasks */
    pwq_atomic_u32 helpers;      /* helpers of parallel loops, queued or running */
    pwq_atomic_u32 helping;      /* workers that run one of those */
    pwq_atomic_u32 on_spares;    /* tasks that run on spares, which are not among `workers` */
    pwq_spin idle_spin;
    pwq_limiter limiter;
    char apart_finished[PWQ_CACHE_LINE];
    pwq_atomic_word finished; /* native tasks, whose references only the interpreter can drop */

    char apart_idle[PWQ_CACHE_LINE];
    pwq_search idle;
    pwq_atomic_u32 monitor;     /* see monitor.h */
    pwq_atomic_u32 idle_events; /* rises when a running worker finds no task */

    char apart_rest[PWQ_CACHE_LINE];
    pwq_mutex lock;
    pwq_queue wait_queue;
    uint32_t largest;  /* guarded by lock */
    bool start_failed; /* guarded by lock; the next reservation clears it */
    pwq_atomic_u64 rejected, caller_ran;
    pwq_timings timings;
} pwq_pool;

static inline bool pwq_pool_closed(pwq_pool *pool) {
    return (pwq_load(&pool->accepted) & PWQ_POOL_CLOSED) != 0;
}

static inline uint64_t pwq_pool_exits(pwq_pool *pool) {
    return pwq_load(&pool->exits[PWQ_AS_COMPLETED]) + pwq_load(&pool->exits[PWQ_AS_CANCELLED]) +
           pwq_load(&pool->exits[PWQ_AS_DROPPED]);
}

/* Counts the tasks that are deferred, queued or running. The result is never more than the count at
 * the start of the call, and is exact if nothing changed during the call. */
static inline uint64_t pwq_pool_occupancy(pwq_pool *pool) {
    uint64_t accepted = pwq_load(&pool->accepted) & ~PWQ_POOL_CLOSED;
    return pwq_excess(accepted, pwq_pool_exits(pool));
}

/* Counts the deferred tasks. The result is never too high, and is exact if nothing changed. */
static inline uint64_t pwq_pool_deferred(pwq_pool *pool) {
    uint64_t begun = pwq_load(&pool->deferrals_begun);
    return begun ? pwq_excess(begun, pwq_load(&pool->deferrals_ended)) : 0;
}

/* Counts the queued and running tasks. A concurrent deferral can only make the result higher. */
static inline uint64_t pwq_pool_runnable(pwq_pool *pool) {
    uint64_t begun = pwq_load(&pool->deferrals_begun), tasks = pwq_pool_occupancy(pool);
    if (begun)
        tasks += pwq_load(&pool->deferrals_ended);
    return pwq_excess(tasks, begun);
}

#endif
