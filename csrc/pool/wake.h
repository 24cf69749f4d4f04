/* Waking a pool's parked workers, by the protocol of containers/search.h.
 *
 * A searcher is DETACHED, or ATTACHING: on its way to the interpreter's lock, which may take long.
 * Invariant: while a worker is parked, the first task has a searcher, and a detached one if it is
 * native. Whoever changes the first task or stops searching restores that. The last worker to park
 * is woken first, so surplus workers stay idle long enough to retire. An attaching searcher may be
 * throttled: see monitor.h.
 */
#ifndef PWQ_WAKE_H
#define PWQ_WAKE_H

#include "pool/state.h"

/* A worker's share of the searchers. */
#define PWQ_NOT_SEARCHING UINT64_C(0)
#define PWQ_DETACHED PWQ_SEARCHER
#define PWQ_ATTACHING (UINT64_C(1) << 32)

void pwq_pool_wake_if_needed(pwq_pool *pool, pwq_hazards *mine);

/* Wakes a worker if the first task has nobody coming for it. */
static inline void pwq_pool_ensure_searcher(pwq_pool *pool, pwq_hazards *mine) {
    if (pwq_search_parked(&pool->idle))
        pwq_pool_wake_if_needed(pool, mine);
}

/* Makes every idle worker check the limits again. */
void pwq_pool_alert(pwq_pool *pool);

/* Cuts the monitor's nap short. */
void pwq_pool_wake_monitor(pwq_pool *pool);

#endif
