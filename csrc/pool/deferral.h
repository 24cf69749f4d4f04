/* A deferred task occupies capacity, but stays out of the run queue until its owner releases it.
 *
 * The owner keeps the pool's reference to a task that is submitted with PWQ_DEFERRED. The task can
 * be withdrawn meanwhile, and no worker can claim it. The pool does not grow for it, but the last
 * worker stays for it, because a new worker might fail to start.
 *
 * A task must have PWQ_MOVES if it is deferred, or if it may be deferred again after an attempt.
 */
#ifndef PWQ_DEFERRAL_H
#define PWQ_DEFERRAL_H

#include "pool/state.h"

/* Puts a deferred task in the run queue. Returns PWQ_OK, PWQ_DECLINED if it has been withdrawn, or
 * PWQ_NO_MEMORY, which leaves it deferred. The caller keeps a reference of its own during the call,
 * and afterwards asks pwq_pool_short_of_workers. */
pwq_status pwq_pool_release(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* Defers a running task, unless it has ended or has any of the flags `unless`. On success the owner
 * adds a reference for the pool, and the task's worker calls pwq_worker_set_aside. */
bool pwq_pool_defer_again(pwq_pool *pool, pwq_task *task, uint32_t unless);

#endif
