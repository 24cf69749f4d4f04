#include "pool/wake.h"

typedef struct {
    pwq_backlog *backlog;
    pwq_hazards *mine;
} look;

static inline bool needs_searcher(void *context, uint64_t searchers) {
    look *at = (look *)context;
    if (searchers % PWQ_ATTACHING != 0 || (searchers && !pwq_load(&at->backlog->has_native)))
        return false;
    pwq_kind kind = pwq_backlog_first_kind(at->backlog, at->mine);
    return kind == PWQ_KIND_NATIVE || (kind && !searchers);
}

void pwq_pool_wake_if_needed(pwq_pool *pool, pwq_hazards *mine) {
    pwq_search_ensure(&pool->idle, needs_searcher, &(look){&pool->backlog, mine});
}

void pwq_pool_alert(pwq_pool *pool) {
    pwq_add(&pool->alerts, 1);
    pwq_pool_rouse_standby(pool);
    pwq_waitset_wake_all(&pool->idle.parked.waiters);
}

void pwq_pool_rouse_standby(pwq_pool *pool) {
    uint32_t napping = PWQ_ON_DUTY;
    if (pwq_load(&pool->standby) == napping &&
        pwq_cas(&pool->standby, &napping, PWQ_ON_DUTY | PWQ_ROUSED))
        pwq_os_wake_one(&pool->standby);
}
