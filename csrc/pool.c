/* A pool's life and size. */
#include "pool_internal.h"

#include <stdlib.h>

static void set_limits(pwq_pool *pool, const pwq_limits *limits) {
    pwq_store(&pool->max_workers, limits->max_workers);
    pwq_store(&pool->core_workers, limits->core_workers);
    pwq_store(&pool->keep_alive, limits->keep_alive);
    pwq_store(&pool->queue_before_growth, limits->queue_first ? limits->queue_size : 0);
    pwq_store(&pool->capacity, limits->max_workers + limits->queue_size);
}

pwq_pool *pwq_pool_create(const pwq_limits *limits, uint64_t queue_timeout) {
    pwq_pool *pool = (pwq_pool *)calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    if (!pwq_queue_init(&pool->queue) || !pwq_queue_init(&pool->line)) {
        pwq_pool_destroy(pool);
        return NULL;
    }
    uint64_t tick = pwq_os_coarse_tick();
    pool->long_run = tick < PWQ_MILLISECOND ? PWQ_MILLISECOND : tick + tick / 2;
    pool->queue_timeout = queue_timeout;
    set_limits(pool, limits);
    return pool;
}

void pwq_pool_destroy(pwq_pool *pool) {
    pwq_queue_destroy(&pool->queue);
    pwq_queue_destroy(&pool->line);
    free(pool);
}

void pwq_pool_alert(pwq_pool *pool) {
    pwq_add(&pool->alerts, 1);
    pwq_waitset_wake_all(&pool->idle.waiters);
}

void pwq_pool_resize(pwq_pool *pool, pwq_hazards *mine, const pwq_limits *limits) {
    pwq_mutex_lock(&pool->lock);
    set_limits(pool, limits);
    pwq_pool_admit_line(pool, mine);
    pwq_mutex_unlock(&pool->lock);
    pwq_pool_alert(pool);
}

void pwq_pool_close(pwq_pool *pool) {
    if (!(pwq_or(&pool->accepted, PWQ_POOL_CLOSED) & PWQ_POOL_CLOSED))
        pwq_pool_alert(pool);
}

void pwq_pool_break(pwq_pool *pool) {
    pwq_store(&pool->broken, 1);
    pwq_pool_close(pool);
}

bool pwq_pool_closed(pwq_pool *pool) {
    return (pwq_load(&pool->accepted) & PWQ_POOL_CLOSED) != 0;
}

bool pwq_pool_terminated(pwq_pool *pool) {
    pwq_mutex_lock(&pool->lock);
    bool terminated =
        pwq_pool_closed(pool) && pwq_pool_in_flight(pool) == 0 && pwq_load(&pool->workers) == 0;
    pwq_mutex_unlock(&pool->lock);
    return terminated;
}

/* One for each task up to the core, and beyond it one for each that the queue is not to hold. */
uint64_t pwq_pool_workers_wanted(pwq_pool *pool) {
    /* The line first: a task is counted in before it leaves, and its mover starts no worker. */
    uint64_t demand = pwq_load(&pool->lined_up);
    if (demand && pwq_pool_closed(pool))
        demand = 0;
    demand += pwq_pool_in_flight(pool);
    demand += pwq_load(&pool->lingering);
    uint64_t core = pwq_load(&pool->core_workers), held = pwq_load(&pool->queue_before_growth);
    uint64_t wanted = pwq_smaller(demand, core > 0 ? core : 1);
    if (demand > wanted + held)
        wanted = demand - held;
    return pwq_smaller(wanted, pwq_load(&pool->max_workers));
}

bool pwq_pool_short_of_workers(pwq_pool *pool) {
    uint32_t workers = pwq_load(&pool->workers);
    return workers < pwq_load(&pool->max_workers) && workers < pwq_pool_workers_wanted(pool);
}

bool pwq_pool_has_idle_reserve(pwq_pool *pool, uint32_t size) {
    return pwq_load(&pool->idle.waiters.count) >= size && !pwq_load(&pool->has_jobs) &&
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
        pwq_pool_alert(pool); /* those that parked within the core have no deadline */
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
    bool spare = closed || workers > pwq_load(&pool->core_workers);
    bool retired = workers > pwq_load(&pool->max_workers) || (idle && spare);
    if (retired) {
        pwq_store(&pool->workers, workers - 1);
        retired = pwq_pool_workers_wanted(pool) < workers;
        if (!retired)
            pwq_store(&pool->workers, workers);
    }
    pwq_mutex_unlock(&pool->lock);
    if (retired && closed)
        pwq_pool_alert(pool); /* others may have stayed for a task that this one has since run */
    return retired;
}

pwq_task *pwq_pool_take_spent(pwq_pool *pool) {
    return pwq_load(&pool->spent) ? (pwq_task *)pwq_exchange(&pool->spent, 0) : NULL;
}

pwq_counts pwq_pool_count(pwq_pool *pool) {
    pwq_counts counts;
    pwq_mutex_lock(&pool->lock);
    counts.workers = pwq_load(&pool->workers);
    counts.largest = pool->largest > counts.workers ? pool->largest : counts.workers;
    counts.blocked_workers = pool->blocked_workers;
    /* A task does not count as queued if a free worker, or one about to start, is coming for it. */
    uint64_t in_flight = pwq_pool_in_flight(pool);
    uint64_t coming = pool->start_failed ? 0 : pwq_pool_workers_wanted(pool);
    pwq_mutex_unlock(&pool->lock);
    counts.active = pwq_smaller(in_flight, counts.workers);
    counts.queued =
        in_flight - pwq_smaller(in_flight, coming > counts.active ? coming : counts.active);

    /* Each part is read before the whole that it must not exceed. */
    counts.failed = pwq_load(&pool->failed);
    counts.completed = pwq_load(&pool->exits[PWQ_AS_COMPLETED]);
    counts.cancelled = pwq_load(&pool->exits[PWQ_AS_CANCELLED]);
    counts.dropped = pwq_load(&pool->exits[PWQ_AS_DROPPED]);
    counts.accepted = pwq_load(&pool->accepted) & ~PWQ_POOL_CLOSED;
    counts.caller_ran = pwq_load(&pool->caller_ran);
    counts.rejected = pwq_load(&pool->rejected);
    return counts;
}
