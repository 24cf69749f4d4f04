#include "pool/wake.h"

typedef struct {
    pwq_run_queue *run_queue;
    pwq_hazards *mine;
} queue_reader;

static inline bool needs_searcher(void *context, uint64_t searchers) {
    queue_reader *at = (queue_reader *)context;
    if (searchers % PWQ_ATTACHING != 0 || (searchers && !pwq_load(&at->run_queue->has_native)))
        return false;
    pwq_kind kind = pwq_run_queue_first_kind(at->run_queue, at->mine);
    return kind == PWQ_KIND_NATIVE || (kind && !searchers);
}

void pwq_pool_wake_if_needed(pwq_pool *pool, pwq_hazards *mine) {
    pwq_search_ensure(&pool->idle, needs_searcher, &(queue_reader){&pool->run_queue, mine});
}

void pwq_pool_alert(pwq_pool *pool) {
    pwq_add(&pool->alerts, 1);
    pwq_pool_wake_monitor(pool);
    pwq_waitset_wake_all(&pool->idle.parked);
}

void pwq_pool_wake_monitor(pwq_pool *pool) {
    uint32_t napping = PWQ_ON_DUTY;
    if (pwq_load(&pool->monitor) == napping &&
        pwq_cas(&pool->monitor, &napping, PWQ_ON_DUTY | PWQ_WOKEN))
        pwq_os_wake_one(&pool->monitor);
}
