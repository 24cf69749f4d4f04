#include "pool/deferral.h"

#include "pool/wake.h"

pwq_status pwq_pool_release(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    enum { BOTH = PWQ_QUEUED | PWQ_DEFERRED };
    pwq_status status = PWQ_DECLINED;
    pwq_mutex_lock(&pool->lock);
    if ((pwq_task_state(task) & BOTH) == BOTH) {
        pwq_sub(&task->state, PWQ_DEFERRED); /* clears the flag, and wakes no sleeper */
        pwq_add(&pool->deferrals_ended, 1);
        status = pwq_run_queue_push(&pool->run_queue, mine, task) ? PWQ_OK : PWQ_NO_MEMORY;
    }
    if (status == PWQ_NO_MEMORY) {
        pwq_or(&task->state, PWQ_DEFERRED);
        pwq_add(&pool->deferrals_begun, 1);
    }
    pwq_mutex_unlock(&pool->lock);
    if (status == PWQ_OK)
        pwq_pool_ensure_searcher(pool, mine);
    return status;
}

bool pwq_pool_defer_again(pwq_pool *pool, pwq_task *task, uint32_t unless) {
    uint32_t flags = PWQ_QUEUED | PWQ_DEFERRED, mask = PWQ_PHASE | flags | unless;
    pwq_mutex_lock(&pool->lock);
    bool is_deferred =
        (pwq_task_change(task, mask, PWQ_RUNNING, mask, flags) & mask) == PWQ_RUNNING;
    if (is_deferred)
        pwq_add(&pool->deferrals_begun, 1);
    pwq_mutex_unlock(&pool->lock);
    return is_deferred;
}
