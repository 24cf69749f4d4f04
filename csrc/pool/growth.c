#include "pool/growth.h"

#include "pool/wake.h"

/* Each task gets a worker up to the core size. Past that, `queue_before_growth` tasks do not. */
uint64_t pwq_pool_workers_wanted(pwq_pool *pool) {
    /* Read first: admission makes a task runnable before it lowers this, and starts no worker. */
    uint64_t demand = pwq_load(&pool->waiting);
    if (demand && pwq_pool_closed(pool))
        demand = 0;
    /* If tasks wait for capacity, the queue is full, though perhaps of deferred tasks. */
    uint64_t queued = demand ? 0 : pwq_load(&pool->queue_before_growth);
    demand += pwq_pool_runnable(pool);
    demand += pwq_load(&pool->in_user_code);
    demand += pwq_load(&pool->helpers);
    if (!demand)
        demand = pwq_pool_deferred(pool) != 0;
    uint64_t core = pwq_load(&pool->core_workers);
    uint64_t wanted = pwq_smaller(demand, core > 0 ? core : 1);
    if (demand > wanted + queued)
        wanted = demand - queued;
    return pwq_smaller(wanted, pwq_load(&pool->max_workers));
}

bool pwq_pool_short_of_workers(pwq_pool *pool) {
    uint32_t workers = pwq_load(&pool->workers);
    return workers < pwq_load(&pool->max_workers) && workers < pwq_pool_workers_wanted(pool);
}

bool pwq_pool_has_idle_reserve(pwq_pool *pool, uint32_t size) {
    return pwq_search_parked(&pool->idle) >= size && !pwq_load(&pool->run_queue.has_native) &&
           pwq_load(&pool->capacity) > PWQ_UNBOUNDED;
}

bool pwq_pool_reserve_worker(pwq_pool *pool, bool up_to_core) {
    pwq_mutex_lock(&pool->lock);
    uint32_t workers = pwq_load(&pool->workers);
    bool reserved = up_to_core ? workers < pwq_load(&pool->core_workers) && !pwq_pool_closed(pool)
                               : pwq_pool_short_of_workers(pool);
    if (reserved) {
        pwq_store(&pool->workers, workers + 1);
        pool->start_failed = false;
    }
    pwq_mutex_unlock(&pool->lock);
    if (reserved && workers == pwq_load(&pool->core_workers))
        pwq_pool_alert(pool); /* workers that parked within the core size have no deadline */
    return reserved;
}

uint32_t pwq_pool_unreserve_worker(pwq_pool *pool) {
    pwq_mutex_lock(&pool->lock);
    uint32_t left = pwq_sub(&pool->workers, 1) - 1;
    pool->start_failed = true;
    pwq_mutex_unlock(&pool->lock);
    return left;
}

bool pwq_pool_retire_worker(pwq_pool *pool, bool idle) {
    pwq_mutex_lock(&pool->lock);
    uint32_t workers = pwq_load(&pool->workers);
    bool closed = pwq_pool_closed(pool);
    bool may_retire = closed || workers > pwq_load(&pool->core_workers);
    bool retired = workers > pwq_load(&pool->max_workers) || (idle && may_retire);
    if (retired) {
        pwq_store(&pool->workers, workers - 1);
        retired = pwq_pool_workers_wanted(pool) < workers;
        if (!retired)
            pwq_store(&pool->workers, workers);
    }
    pwq_mutex_unlock(&pool->lock);
    if (retired && closed)
        pwq_pool_alert(pool); /* other workers may have stayed for a task that this one ran */
    return retired;
}
