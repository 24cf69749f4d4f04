#include "pool/pool.h"

#include <stdlib.h>

#include "pool/wake.h"

static void set_limits(pwq_pool *pool, const pwq_limits *limits) {
    pwq_store(&pool->max_workers, limits->max_workers);
    pwq_store(&pool->core_workers, limits->core_workers);
    pwq_store(&pool->keep_alive, limits->keep_alive);
    pwq_store(&pool->queue_before_growth, limits->queue_first ? limits->queue_size : 0);
    pwq_store(&pool->rate.interval, limits->start_interval);
    pwq_store(&pool->capacity, limits->max_workers + limits->queue_size);
}

pwq_pool *pwq_pool_create(const pwq_limits *limits, uint64_t queue_timeout) {
    pwq_pool *pool = (pwq_pool *)calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    if (!pwq_run_queue_init(&pool->run_queue, queue_timeout) ||
        !pwq_queue_init(&pool->wait_queue)) {
        pwq_pool_destroy(pool);
        return NULL;
    }
    pwq_timings_init(&pool->timings);
    pwq_store_relaxed(&pool->idle_spin.skips_left, 1); /* many pools only ever get one task */
    set_limits(pool, limits);
    return pool;
}

void pwq_pool_destroy(pwq_pool *pool) {
    pwq_run_queue_destroy(&pool->run_queue);
    pwq_queue_destroy(&pool->wait_queue);
    free(pool);
}

void pwq_pool_resize(pwq_pool *pool, pwq_hazards *mine, const pwq_limits *limits) {
    pwq_mutex_lock(&pool->lock);
    set_limits(pool, limits);
    pwq_mutex_unlock(&pool->lock);
    pwq_pool_advance_wait_queue(pool, mine);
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

bool pwq_pool_terminated(pwq_pool *pool) {
    pwq_mutex_lock(&pool->lock);
    bool terminated =
        pwq_pool_closed(pool) && pwq_pool_occupancy(pool) == 0 && pwq_load(&pool->workers) == 0;
    pwq_mutex_unlock(&pool->lock);
    return terminated;
}

pwq_task *pwq_pool_take_finished(pwq_pool *pool) {
    return pwq_load(&pool->finished) ? (pwq_task *)pwq_exchange(&pool->finished, 0) : NULL;
}

pwq_counts pwq_pool_count(pwq_pool *pool) {
    pwq_counts counts;
    pwq_mutex_lock(&pool->lock);
    counts.workers = pwq_load(&pool->workers);
    counts.largest = pool->largest > counts.workers ? pool->largest : counts.workers;
    uint64_t tasks = pwq_excess(pwq_pool_occupancy(pool), pwq_load(&pool->on_spares));
    uint64_t deferred = pwq_smaller(tasks, pwq_pool_deferred(pool));
    tasks -= deferred;
    uint64_t soon = pool->start_failed ? 0 : pwq_pool_workers_wanted(pool);
    pwq_mutex_unlock(&pool->lock);
    /* A task does not count as queued if a free worker, or one about to start, is coming for it. */
    uint64_t busy_without_task = pwq_load(&pool->in_user_code) + pwq_load(&pool->helping);
    counts.active = pwq_smaller(tasks, pwq_excess(counts.workers, busy_without_task));
    counts.queued = deferred + pwq_smaller(tasks - counts.active,
                                           pwq_excess(tasks, pwq_excess(soon, busy_without_task)));

    /* Each count is read before the total that includes it, so that it never exceeds the total. */
    counts.failed = pwq_load(&pool->failed);
    counts.completed = pwq_load(&pool->exits[PWQ_AS_COMPLETED]);
    counts.cancelled = pwq_load(&pool->exits[PWQ_AS_CANCELLED]);
    counts.dropped = pwq_load(&pool->exits[PWQ_AS_DROPPED]);
    counts.accepted = pwq_load(&pool->accepted) & ~PWQ_POOL_CLOSED;
    counts.caller_ran = pwq_load(&pool->caller_ran);
    counts.rejected = pwq_load(&pool->rejected);
    return counts;
}
