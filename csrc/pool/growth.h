/* How many workers a pool has. The pool's owner starts the threads.
 *
 * Demand is the tasks that are runnable or in the wait queue, the helpers of loops, and the workers
 * in user code between tasks. A submit raises demand and then reads `workers`; a retiring worker
 * lowers `workers` and then reads demand. So one of them notices, and no task is left without a
 * worker.
 */
#ifndef PWQ_GROWTH_H
#define PWQ_GROWTH_H

#include "pool/state.h"

bool pwq_pool_short_of_workers(pwq_pool *pool);

/* How many workers the demand keeps busy, or is about to. */
uint64_t pwq_pool_workers_wanted(pwq_pool *pool);

/* Whether this many workers are parked in an unbounded pool that has had no native task. Each of
 * them will see PWQ_STEP_TAKE before it runs a task. */
bool pwq_pool_has_idle_reserve(pwq_pool *pool, uint32_t size);

/* Counts one more worker if demand needs it or, with `up_to_core`, if the core is not full. The
 * caller starts it, or calls pwq_pool_unreserve_worker, which returns how many are left. */
bool pwq_pool_reserve_worker(pwq_pool *pool, bool up_to_core);
uint32_t pwq_pool_unreserve_worker(pwq_pool *pool);

/* Stops counting a worker if it is above the maximum, or if it is `idle` and not needed. */
bool pwq_pool_retire_worker(pwq_pool *pool, bool idle);

#endif
