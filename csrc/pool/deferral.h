/* Tasks that hold room but are not in the run queue: they wait for something of the owner's.
 *
 * A task that is submitted with PWQ_DEFERRED stays with its owner, who has the pool's reference to
 * it until it is released. It can be withdrawn meanwhile, and no worker can claim it. It is no
 * demand for a worker, but the last worker stays for it, since a new one might fail to start.
 *
 * Such a task must have PWQ_MOVES, and so must one that may be held again.
 */
#ifndef PWQ_DEFERRAL_H
#define PWQ_DEFERRAL_H

#include "pool/state.h"

/* Puts a deferred task in the run queue. PWQ_OK; PWQ_NO_MEMORY, and it is still held; or
 * PWQ_DECLINED if it has been withdrawn. The caller keeps a reference of its own during the call,
 * and afterwards asks pwq_pool_short_of_workers. */
pwq_status pwq_pool_release(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* Makes a running task pending and held, unless it has ended or has any of the flags `unless`. On
 * success the owner adds a reference for the pool, and its worker calls pwq_worker_set_aside. */
bool pwq_pool_defer_again(pwq_pool *pool, pwq_task *task, uint32_t unless);

#endif
