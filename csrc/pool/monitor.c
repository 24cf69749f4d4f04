#include "pool/monitor.h"

#define SHORTEST_NAP (25 * PWQ_MICROSECOND)
#define LONGEST_NAP (400 * PWQ_MICROSECOND)
#define LONGEST_POLL (150 * PWQ_MICROSECOND)
/* Well within the time for which CPython lets any thread keep the others waiting. */
#define LONGEST_GIVING_WAY (2 * PWQ_MILLISECOND)

enum { AWAITED = 1, IDLE_EVENT = 2 }; /* in `idle_events` */

static bool has_queued_interpreted(pwq_pool *pool, pwq_hazards *mine) {
    return pwq_run_queue_first_kind(&pool->run_queue, mine) == PWQ_KIND_INTERPRETED;
}

bool pwq_pool_is_throttling(pwq_pool *pool, pwq_hazards *mine) {
    return pwq_limiter_is_active(&pool->limiter) && !pwq_rate_is_limited(&pool->rate) &&
           pwq_pool_exits(pool) >= pwq_load_relaxed(&pool->last_native) &&
           has_queued_interpreted(pool, mine) && pwq_run_queue_can_wait(&pool->run_queue, mine);
}

bool pwq_throttle_ask(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine, uint64_t ran_for) {
    uint32_t switches = pwq_load_relaxed(pool->gauge.switches);
    pwq_ended_task task = {
        .now = pwq_os_now(),
        .ran_for = ran_for,
        .switches = switches - throttle->switches,
        .has_queued = has_queued_interpreted(pool, mine),
        .is_saturated = pwq_pool_runnable(pool) > pwq_load(&pool->max_workers),
        .has_parallelism = pool->gauge.has_parallelism,
    };
    throttle->switches = switches;
    throttle->has_yielded = pwq_limiter_task_ended(&pool->limiter, pool->gauge.time_slice, task) &&
                            pwq_pool_is_throttling(pool, mine);
    return !throttle->has_yielded;
}

void pwq_throttle_join(pwq_throttle *throttle, pwq_pool *pool) {
    uint64_t now = pwq_limiter_is_calm(&pool->limiter) ? 0 : pwq_os_now();
    pwq_limiter_join(&pool->limiter, now, throttle->lock_was_idle);
    *throttle = (pwq_throttle){.switches = pwq_load_relaxed(pool->gauge.switches), .running = true};
}

void pwq_throttle_leave(pwq_throttle *throttle, pwq_pool *pool) {
    if (!throttle->running)
        return;
    throttle->running = false;
    pwq_limiter_leave(&pool->limiter);
    if (throttle->has_yielded || pwq_limiter_is_calm(&pool->limiter))
        return;
    uint32_t idle_events = pwq_load(&pool->idle_events);
    if (pwq_exchange(&pool->idle_events, (idle_events & ~(uint32_t)AWAITED) + IDLE_EVENT) &
        AWAITED) {
        pwq_spin_note_waking();
        pwq_os_wake_all(&pool->idle_events);
    }
}

static bool become_monitor(pwq_pool *pool) {
    uint32_t vacant = 0;
    return pwq_cas(&pool->monitor, &vacant, PWQ_ON_DUTY);
}

pwq_turn pwq_pool_await_slot(pwq_pool *pool, pwq_hazards *mine, uint32_t alerts_seen) {
    if (!become_monitor(pool))
        return PWQ_LEAVE_TO_MONITOR;
    pwq_hazards_clear(mine);
    if (pwq_load(&pool->alerts) == alerts_seen)
        pwq_os_wait_punctually(&pool->monitor, PWQ_ON_DUTY, pwq_rate_next_slot(&pool->rate));
    pwq_store(&pool->monitor, 0);
    return PWQ_CHECK_AGAIN;
}

typedef struct {
    pwq_gauge *gauge;
    uint32_t switches;
    uint64_t progress_at;
    uint64_t free_since; /* zero unless the lock has been free at every poll since then */
} watch;

static bool is_in_use(void *context) {
    watch *self = (watch *)context;
    return pwq_load_relaxed(self->gauge->locked) ||
           pwq_load_relaxed(self->gauge->switches) != self->switches;
}

static bool is_let_in(pwq_pool *pool, watch *self) {
    uint64_t progress_at = pwq_load_relaxed(&pool->limiter.progress_at);
    if (is_in_use(self) || progress_at != self->progress_at)
        self->free_since = 0;
    self->switches = pwq_load_relaxed(self->gauge->switches);
    self->progress_at = progress_at;
    pwq_lock_sample seen = {.now = pwq_os_now(), .is_free = !is_in_use(self)};
    pwq_limiter_note_poll(&pool->limiter, seen.is_free);
    if (pwq_limiter_lets_in(&pool->limiter, pool->gauge.time_slice, seen))
        return true;
    if (seen.is_free && !self->free_since) {
        self->free_since = seen.now;
        /* A worker that was busy a moment ago may only be waiting for this thread's processor. */
        if (seen.now < pwq_load_relaxed(&self->gauge->time_slice->progress_at) + PWQ_QUIET)
            return false;
    }
    /* Short system calls also free the lock, so poll without a break to see that it stays free. */
    if (!seen.is_free || pwq_spin_for(PWQ_QUIET, is_in_use, self)) {
        self->free_since = 0;
        return false;
    }
    seen.now = pwq_os_now();
    seen.free_for = seen.now - self->free_since;
    return pwq_limiter_lets_in(&pool->limiter, pool->gauge.time_slice, seen);
}

/* Naps lengthen with the time on duty, but stay short unless tasks outnumber the workers. */
static void nap(pwq_pool *pool, uint64_t on_duty_since) {
    uint64_t now = pwq_os_now();
    uint64_t longest = pwq_load_relaxed(&pool->limiter.saturated) ? LONGEST_NAP : 2 * SHORTEST_NAP;
    uint64_t length = pwq_smaller(SHORTEST_NAP + (now - on_duty_since) / 32, longest);
    pwq_os_wait(&pool->monitor, PWQ_ON_DUTY, now + length);
    pwq_store(&pool->monitor, PWQ_ON_DUTY);
}

pwq_turn pwq_throttle_await_turn(pwq_throttle *throttle, pwq_pool *pool, pwq_hazards *mine,
                                 uint32_t alerts_seen) {
    bool has_yielded = throttle->has_yielded;
    throttle->has_yielded = throttle->lock_was_idle = false;
    if (!pwq_pool_is_throttling(pool, mine) ||
        pwq_limiter_lets_in(&pool->limiter, pool->gauge.time_slice,
                            (pwq_lock_sample){.now = pwq_os_now()}))
        return PWQ_GO_IN;
    if (!become_monitor(pool))
        return PWQ_LEAVE_TO_MONITOR;

    pwq_run_queue_excuse(&pool->run_queue, PWQ_FOREVER);
    uint64_t on_duty_since = pwq_os_now();
    watch watching = {.gauge = &pool->gauge};
    pwq_turn turn = PWQ_CHECK_AGAIN;
    if (has_yielded) /* the lock is free only until the worker that this one yielded to wakes */
        nap(pool, on_duty_since);
    while (pwq_pool_is_throttling(pool, mine) && pwq_load(&pool->alerts) == alerts_seen) {
        if (is_let_in(pool, &watching)) {
            turn = PWQ_GO_IN;
            throttle->lock_was_idle = watching.free_since != 0;
            break;
        }
        nap(pool, on_duty_since);
    }
    pwq_run_queue_excuse(&pool->run_queue, pwq_os_now());
    pwq_store(&pool->monitor, 0);
    return turn;
}

typedef struct {
    pwq_atomic_u32 *idle_events;
    uint32_t seen;
} idle_event_watch;

static bool idle_event_has_come(void *context) {
    idle_event_watch *self = (idle_event_watch *)context;
    return (pwq_load(self->idle_events) | AWAITED) != self->seen;
}

/* The caller counts as a searcher meanwhile, so that a small batch wakes no monitor. */
static bool poll_for_idle_event(pwq_pool *pool, pwq_hazards *mine, idle_event_watch *watching,
                                uint64_t limit) {
    uint64_t share = pwq_run_queue_is_timed(&pool->run_queue) ? PWQ_NOT_SEARCHING : PWQ_ATTACHING;
    pwq_search_change(&pool->idle, PWQ_NOT_SEARCHING, share);
    bool has_come = pwq_spin_for(pwq_smaller(LONGEST_POLL, limit), idle_event_has_come, watching);
    pwq_search_change(&pool->idle, share, PWQ_NOT_SEARCHING);
    pwq_pool_ensure_searcher(pool, mine);
    return has_come;
}

void pwq_pool_give_way(pwq_pool *pool, pwq_hazards *mine, uint64_t deadline) {
    idle_event_watch watching = {&pool->idle_events, pwq_load(&pool->idle_events) | AWAITED};
    uint64_t now = pwq_os_now(), progress_at = 0;
    deadline = pwq_smaller(deadline, now + LONGEST_GIVING_WAY);
    /* A small batch is over sooner than this thread and the worker could each sleep and wake. */
    uint64_t left = pwq_pool_runnable(pool) * pwq_load_relaxed(&pool->limiter.base_cost);
    if (now >= deadline || !pwq_pool_is_throttling(pool, mine) ||
        (left < 4 * LONGEST_POLL && poll_for_idle_event(pool, mine, &watching, deadline - now)))
        return;
    while (now < deadline && pwq_limiter_is_active(&pool->limiter) &&
           progress_at != pwq_load_relaxed(&pool->limiter.progress_at) &&
           (pwq_or(&pool->idle_events, AWAITED) | AWAITED) == watching.seen) {
        progress_at = pwq_load_relaxed(&pool->limiter.progress_at);
        pwq_os_wait(&pool->idle_events, watching.seen, pwq_smaller(deadline, now + LONGEST_NAP));
        pwq_spin_note_awake();
        now = pwq_os_now();
    }
}
