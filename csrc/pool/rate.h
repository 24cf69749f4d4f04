/* A limit on how often tasks start. An interval of zero is no limit.
 *
 * Each start uses a slot, and slots are at least `interval` apart. A start is never before its
 * slot. `lock` is held from finding that a slot is due until the task has been claimed, so a slot
 * is used only by a task that starts. It is taken before any other lock of the pool.
 */
#ifndef PWQ_RATE_H
#define PWQ_RATE_H

#include "os/mutex.h"

/* A start that is late by no more than a wake-up takes does not delay the next slot. */
#define PWQ_RATE_SLACK (200 * PWQ_MICROSECOND)

typedef struct {
    pwq_atomic_u64 interval;
    pwq_atomic_u64 last_slot; /* written under `lock` */
    pwq_mutex lock;
} pwq_rate;

static inline bool pwq_rate_is_limited(pwq_rate *rate) {
    return pwq_load(&rate->interval) != 0;
}

static inline uint64_t pwq_rate_next_slot(pwq_rate *rate) {
    uint64_t last = pwq_load(&rate->last_slot);
    return last ? pwq_deadline_after(last, pwq_load(&rate->interval)) : 0;
}

static inline bool pwq_rate_is_early(pwq_rate *rate) {
    return pwq_rate_is_limited(rate) && pwq_os_now() < pwq_rate_next_slot(rate);
}

/* Returns whether a task may start. Either way, call pwq_rate_end. */
static inline bool pwq_rate_begin(pwq_rate *rate) {
    pwq_mutex_lock(&rate->lock);
    return !pwq_rate_is_early(rate);
}

static inline void pwq_rate_end(pwq_rate *rate, bool has_started) {
    if (has_started) {
        uint64_t now = pwq_os_now(), slot = pwq_rate_next_slot(rate);
        uint64_t slack = pwq_smaller(pwq_load(&rate->interval) / 2, PWQ_RATE_SLACK);
        bool is_on_time = slot && slot <= now && now - slot <= slack;
        pwq_store(&rate->last_slot, is_on_time ? slot : now);
    }
    pwq_mutex_unlock(&rate->lock);
}

#endif
