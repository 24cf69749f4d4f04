/* How parked consumers are woken, so that a burst of items costs one wake-up.
 *
 * A searcher is a consumer that will check for an item before it blocks or parks again. While one
 * is coming, nobody else is woken. Whoever adds an item or stops searching calls pwq_search_ensure,
 * which adds a searcher to the count and hands that share to a parked consumer.
 *
 * A consumer joins, stops searching, and then checks once more before it parks. A producer adds its
 * item and then reads the counts of the searchers and the parked. One of them sees the other. Zero
 * is a valid start.
 */
#ifndef PWQ_SEARCH_H
#define PWQ_SEARCH_H

#include "containers/waitset.h"

#define PWQ_SEARCHER UINT64_C(1)

typedef struct {
    pwq_atomic_u64 searchers; /* a sum of shares. The owner may define more than PWQ_SEARCHER. */
    pwq_waitset parked;
} pwq_search;

static inline uint32_t pwq_search_parked(pwq_search *search) {
    return pwq_load(&search->parked.count);
}

/* Wakes a parked consumer if `is_needed(context, searchers)`. */
static inline void pwq_search_ensure(pwq_search *search, bool (*is_needed)(void *, uint64_t),
                                     void *context) {
    uint64_t searchers = pwq_load(&search->searchers);
    while (pwq_search_parked(search) && is_needed(context, searchers)) {
        if (!pwq_cas(&search->searchers, &searchers, searchers + PWQ_SEARCHER))
            continue;
        uintptr_t share = PWQ_SEARCHER;
        if (pwq_waitset_meet(&search->parked, &share, NULL, PWQ_AT_FRONT))
            return;
        /* Others may have relied on the searcher that we counted, so check again. */
        searchers = pwq_sub(&search->searchers, PWQ_SEARCHER) - PWQ_SEARCHER;
    }
}

/* Makes the caller the only searcher; false if there is one. */
static inline bool pwq_search_claim(pwq_search *search) {
    uint64_t nobody = 0;
    return !pwq_load(&search->searchers) && pwq_cas(&search->searchers, &nobody, PWQ_SEARCHER);
}

static inline void pwq_search_change(pwq_search *search, uint64_t old_share, uint64_t new_share) {
    if (new_share != old_share)
        pwq_add(&search->searchers, new_share - old_share);
}

/* Once the waiter is off the list again, its `item` is the share that a waker gave it, if any. */
static inline void pwq_search_join(pwq_search *search, pwq_waiter *waiter, pwq_end end) {
    uintptr_t no_share = 0;
    pwq_waitset_meet(&search->parked, &no_share, waiter, end);
}

#endif
