#include "pool/standby.h"

#define SHORTEST_NAP (25 * PWQ_MICROSECOND)
#define LONGEST_NAP (400 * PWQ_MICROSECOND)
#define LONGEST_POLL (150 * PWQ_MICROSECOND)
/* Well within the time for which CPython lets any thread keep the others waiting. */
#define LONGEST_GIVING_WAY (2 * PWQ_MILLISECOND)

enum { AWAITED = 1, LULL = 2 }; /* in `lulls` */

static bool has_interpreted_backlog(pwq_pool *pool, pwq_hazards *mine) {
    return pwq_backlog_first_kind(&pool->backlog, mine) == PWQ_KIND_INTERPRETED;
}

bool pwq_pool_is_pacing(pwq_pool *pool, pwq_hazards *mine) {
    return pwq_pace_holds_back(&pool->pace) && !pwq_rate_is_limited(&pool->rate) &&
           pwq_pool_exits(pool) >= pwq_load_relaxed(&pool->last_native) &&
           has_interpreted_backlog(pool, mine) && pwq_backlog_can_wait(&pool->backlog, mine);
}

bool pwq_pacer_ask(pwq_pacer *pacer, pwq_pool *pool, pwq_hazards *mine, uint64_t ran_for) {
    uint32_t switches = pwq_load_relaxed(pool->gauge.switches);
    pwq_ended_task task = {
        .now = pwq_os_now(),
        .ran_for = ran_for,
        .switches = switches - pacer->switches,
        .has_backlog = has_interpreted_backlog(pool, mine),
        .is_saturated = pwq_pool_runnable(pool) > pwq_load(&pool->max_workers),
        .has_parallelism = pool->gauge.has_parallelism,
    };
    pacer->switches = switches;
    pacer->stepped_back =
        pwq_pace_task_ended(&pool->pace, pool->gauge.floor, task) && pwq_pool_is_pacing(pool, mine);
    return !pacer->stepped_back;
}

void pwq_pacer_join(pwq_pacer *pacer, pwq_pool *pool) {
    uint64_t now = pwq_pace_is_calm(&pool->pace) ? 0 : pwq_os_now();
    pwq_pace_join(&pool->pace, now, pacer->lock_was_idle);
    *pacer = (pwq_pacer){.switches = pwq_load_relaxed(pool->gauge.switches), .running = true};
}

void pwq_pacer_leave(pwq_pacer *pacer, pwq_pool *pool) {
    if (!pacer->running)
        return;
    pacer->running = false;
    pwq_pace_leave(&pool->pace);
    if (pacer->stepped_back || pwq_pace_is_calm(&pool->pace))
        return;
    uint32_t lulls = pwq_load(&pool->lulls);
    if (pwq_exchange(&pool->lulls, (lulls & ~(uint32_t)AWAITED) + LULL) & AWAITED) {
        pwq_spin_note_waking();
        pwq_os_wake_all(&pool->lulls);
    }
}

static bool take_post(pwq_pool *pool) {
    uint32_t vacant = 0;
    return pwq_cas(&pool->standby, &vacant, PWQ_ON_DUTY);
}

pwq_turn pwq_pool_await_slot(pwq_pool *pool, pwq_hazards *mine, uint32_t alerts_seen) {
    if (!take_post(pool))
        return PWQ_LEAVE_TO_STANDBY;
    pwq_hazards_clear(mine);
    if (pwq_load(&pool->alerts) == alerts_seen)
        pwq_os_wait_punctually(&pool->standby, PWQ_ON_DUTY, pwq_rate_next_slot(&pool->rate));
    pwq_store(&pool->standby, 0);
    return PWQ_LOOK_AGAIN;
}

typedef struct {
    pwq_gauge *gauge;
    uint32_t switches;
    uint64_t progress_at;
    uint64_t free_since; /* zero unless it has been free at every look since */
} watch;

static bool is_in_use(void *context) {
    watch *self = (watch *)context;
    return pwq_load_relaxed(self->gauge->locked) ||
           pwq_load_relaxed(self->gauge->switches) != self->switches;
}

static bool is_let_in(pwq_pool *pool, watch *self) {
    uint64_t progress_at = pwq_load_relaxed(&pool->pace.progress_at);
    if (is_in_use(self) || progress_at != self->progress_at)
        self->free_since = 0;
    self->switches = pwq_load_relaxed(self->gauge->switches);
    self->progress_at = progress_at;
    pwq_sighting seen = {.now = pwq_os_now(), .is_free = !is_in_use(self)};
    pwq_pace_note_look(&pool->pace, seen.is_free);
    if (pwq_pace_lets_in(&pool->pace, pool->gauge.floor, seen))
        return true;
    if (seen.is_free && !self->free_since) {
        self->free_since = seen.now;
        /* A worker that was busy a moment ago may only be waiting for this thread's processor. */
        if (seen.now < pwq_load_relaxed(&self->gauge->floor->progress_at) + PWQ_QUIET)
            return false;
    }
    /* Only a steady gaze tells a blocked task from a series of short system calls. */
    if (!seen.is_free || pwq_spin_for(PWQ_QUIET, is_in_use, self)) {
        self->free_since = 0;
        return false;
    }
    seen.now = pwq_os_now();
    seen.free_for = seen.now - self->free_since;
    return pwq_pace_lets_in(&pool->pace, pool->gauge.floor, seen);
}

/* Short while workers come and go, or while the tasks would otherwise have one each. */
static void nap(pwq_pool *pool, uint64_t on_duty_since) {
    uint64_t now = pwq_os_now();
    uint64_t longest = pwq_load_relaxed(&pool->pace.saturated) ? LONGEST_NAP : 2 * SHORTEST_NAP;
    uint64_t length = pwq_smaller(SHORTEST_NAP + (now - on_duty_since) / 32, longest);
    pwq_os_wait(&pool->standby, PWQ_ON_DUTY, now + length);
    pwq_store(&pool->standby, PWQ_ON_DUTY);
}

pwq_turn pwq_pacer_await_turn(pwq_pacer *pacer, pwq_pool *pool, pwq_hazards *mine,
                              uint32_t alerts_seen) {
    bool stepped_back = pacer->stepped_back;
    pacer->stepped_back = pacer->lock_was_idle = false;
    if (!pwq_pool_is_pacing(pool, mine) ||
        pwq_pace_lets_in(&pool->pace, pool->gauge.floor, (pwq_sighting){.now = pwq_os_now()}))
        return PWQ_GO_IN;
    if (!take_post(pool))
        return PWQ_LEAVE_TO_STANDBY;

    pwq_backlog_excuse(&pool->backlog, PWQ_FOREVER);
    uint64_t on_duty_since = pwq_os_now();
    watch watching = {.gauge = &pool->gauge};
    pwq_turn turn = PWQ_LOOK_AGAIN;
    if (stepped_back) /* the lock is free only until the worker that it made way for wakes up */
        nap(pool, on_duty_since);
    while (pwq_pool_is_pacing(pool, mine) && pwq_load(&pool->alerts) == alerts_seen) {
        if (is_let_in(pool, &watching)) {
            turn = PWQ_GO_IN;
            pacer->lock_was_idle = watching.free_since != 0;
            break;
        }
        nap(pool, on_duty_since);
    }
    pwq_backlog_excuse(&pool->backlog, pwq_os_now());
    pwq_store(&pool->standby, 0);
    return turn;
}

typedef struct {
    pwq_atomic_u32 *lulls;
    uint32_t seen;
} lull_watch;

static bool lull_has_come(void *context) {
    lull_watch *self = (lull_watch *)context;
    return (pwq_load(self->lulls) | AWAITED) != self->seen;
}

/* Stands in for the standby meanwhile, so that a small batch wakes nobody. */
static bool poll_for_lull(pwq_pool *pool, pwq_hazards *mine, lull_watch *watching, uint64_t limit) {
    uint64_t share = pwq_backlog_is_timed(&pool->backlog) ? PWQ_NOT_SEARCHING : PWQ_ATTACHING;
    pwq_search_change(&pool->idle, PWQ_NOT_SEARCHING, share);
    bool has_come = pwq_spin_for(pwq_smaller(LONGEST_POLL, limit), lull_has_come, watching);
    pwq_search_change(&pool->idle, share, PWQ_NOT_SEARCHING);
    pwq_pool_ensure_searcher(pool, mine);
    return has_come;
}

void pwq_pool_give_way(pwq_pool *pool, pwq_hazards *mine, uint64_t deadline) {
    lull_watch watching = {&pool->lulls, pwq_load(&pool->lulls) | AWAITED};
    uint64_t now = pwq_os_now(), progress_at = 0;
    deadline = pwq_smaller(deadline, now + LONGEST_GIVING_WAY);
    /* A small batch is over sooner than this thread and the worker could each sleep and wake. */
    uint64_t left = pwq_pool_runnable(pool) * pwq_load_relaxed(&pool->pace.open_cost);
    if (now >= deadline || !pwq_pool_is_pacing(pool, mine) ||
        (left < 4 * LONGEST_POLL && poll_for_lull(pool, mine, &watching, deadline - now)))
        return;
    while (now < deadline && pwq_pace_holds_back(&pool->pace) &&
           progress_at != pwq_load_relaxed(&pool->pace.progress_at) &&
           (pwq_or(&pool->lulls, AWAITED) | AWAITED) == watching.seen) {
        progress_at = pwq_load_relaxed(&pool->pace.progress_at);
        pwq_os_wait(&pool->lulls, watching.seen, pwq_smaller(deadline, now + LONGEST_NAP));
        pwq_spin_note_awake();
        now = pwq_os_now();
    }
}
