#include "pool/deferral.h"

#include "pool/wake.h"

/* As pwq_task_change, but nobody sleeps on these steps. */
static bool change(pwq_task *task, uint32_t mask, uint32_t expected, uint32_t replacement) {
    uint32_t state = pwq_task_state(task);
    while ((state & mask) == expected)
        if (pwq_cas(&task->state, &state, (state & ~mask) | replacement))
            return true;
    return false;
}

pwq_status pwq_pool_release(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    enum { BOTH = PWQ_QUEUED | PWQ_DEFERRED };
    pwq_status status = PWQ_DECLINED;
    pwq_mutex_lock(&pool->lock);
    if (change(task, BOTH, BOTH, PWQ_QUEUED)) {
        pwq_add(&pool->deferrals_ended, 1);
        status = pwq_run_queue_push(&pool->run_queue, mine, task) ? PWQ_OK : PWQ_NO_MEMORY;
        if (status == PWQ_NO_MEMORY && change(task, BOTH, PWQ_QUEUED, BOTH))
            pwq_add(&pool->deferrals_begun, 1);
    }
    pwq_mutex_unlock(&pool->lock);
    if (status == PWQ_OK)
        pwq_pool_ensure_searcher(pool, mine);
    return status;
}

bool pwq_pool_defer_again(pwq_pool *pool, pwq_task *task, uint32_t unless) {
    pwq_mutex_lock(&pool->lock);
    bool is_deferred = change(task, PWQ_PHASE | PWQ_QUEUED | PWQ_DEFERRED | unless, PWQ_RUNNING,
                              PWQ_PENDING | PWQ_QUEUED | PWQ_DEFERRED);
    if (is_deferred)
        pwq_add(&pool->deferrals_begun, 1);
    pwq_mutex_unlock(&pool->lock);
    return is_deferred;
}
