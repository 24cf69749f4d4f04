#include "pool/limiter.h"

/* Threads that queue for the lock take shorter turns than this, even where waking is slow. */
#define LONGEST_TURN (250 * PWQ_MICROSECOND)
/* A longer task is taken to have blocked, unless it had several turns of its own. */
#define SHORT_TASK PWQ_MILLISECOND
#define SHORTEST_TIMING (600 * PWQ_MICROSECOND)
/* Long enough for the scheduler to spread the workers over the processors. */
#define CAREFUL_TIMING (6 * PWQ_MILLISECOND)
#define LONGEST_TIMING (16 * PWQ_MILLISECOND)
/* A longer gap between tasks says nothing about the pool. */
#define LONGEST_GAP (5 * PWQ_MILLISECOND)
#define DEAREST_TASK (50 * PWQ_MILLISECOND)
#define LEAST_LOSS_BUDGET (2 * PWQ_MILLISECOND)
#define MOST_LOSS_BUDGET (100 * PWQ_MILLISECOND)
#define TIME_SLICE (3 * PWQ_MILLISECOND)
enum { TURNS_OF_A_SLEEPER = 2, FEWEST_TIMED = 6, MOST_DOUBLINGS = 8, MOST_BUDGETS = 6 };
/* By chance, a series of short system calls gives this many no sooner than its next timing. */
enum { FREE_POLLS_FOR_DOUBT = 12 };

/* Letting a worker in leaves the lock idle for a while, so if that is often needed, more workers
 * should stay. `want` rises with each, and drains with time and with each task. */
#define WANT_OF_A_JOIN (2 * PWQ_MILLISECOND)
enum { TASKS_FOR_A_JOIN = 16, JOINS_FOR_A_WORKER = 2, MOST_KEPT = 12 };

static uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static uint64_t within(uint64_t value, uint64_t least, uint64_t most) {
    return value > most ? most : larger(value, least);
}

static uint64_t excess(uint64_t a, uint64_t b) {
    return larger(a, b) - b;
}

static uint64_t doubled(uint64_t duration, uint32_t times) {
    return duration << within(times, 0, MOST_DOUBLINGS);
}

static uint64_t since_progress(pwq_limiter *limiter, uint64_t now) {
    return excess(now, pwq_load_relaxed(&limiter->progress_at));
}

static uint64_t workers_kept(const pwq_limiter *limiter) {
    return 1 + limiter->want / (JOINS_FOR_A_WORKER * WANT_OF_A_JOIN);
}

static void enter(pwq_limiter *limiter, pwq_limiter_phase phase) {
    pwq_store_relaxed(&limiter->phase, phase);
}

static void give_up(pwq_limiter *limiter, uint64_t now) {
    limiter->successes = 0;
    limiter->retry_at = now + doubled(limiter->loss_budget, 2 * limiter->failures);
    enter(limiter, PWQ_CALM);
}

void pwq_limiter_join(pwq_limiter *limiter, uint64_t now, bool lock_was_idle) {
    uint32_t running = pwq_load_relaxed(&limiter->running);
    pwq_store_relaxed(&limiter->running, running + 1);
    if (pwq_limiter_is_calm(limiter))
        return;
    if (running == 0 && since_progress(limiter, now) > LONGEST_GAP)
        pwq_store_relaxed(&limiter->progress_at, now);
    if (lock_was_idle && running > 0 && pwq_limiter_is_active(limiter)) {
        limiter->want += WANT_OF_A_JOIN;
        if (workers_kept(limiter) > MOST_KEPT) /* the tasks block, or compute without the lock */
            give_up(limiter, now);
    }
}

void pwq_limiter_leave(pwq_limiter *limiter) {
    pwq_store_relaxed(&limiter->running, pwq_load_relaxed(&limiter->running) - 1);
}

static bool is_contended(pwq_ended_task task, uint64_t running) {
    return task.has_queued && task.switches * LONGEST_TURN > task.ran_for &&
           (task.ran_for < SHORT_TASK || task.switches > TURNS_OF_A_SLEEPER * running);
}

static void begin_timing(pwq_limiter *limiter, bool is_second_opinion) {
    limiter->is_second_opinion = is_second_opinion;
    limiter->timing = (pwq_timing){0};
    enter(limiter, PWQ_MEASURING);
}

static void measure(pwq_limiter *limiter, pwq_ended_task task) {
    pwq_timing *timing = &limiter->timing;
    if (timing->length < (limiter->is_second_opinion ? CAREFUL_TIMING : SHORTEST_TIMING) ||
        timing->tasks < FEWEST_TIMED)
        return;
    if (!task.has_parallelism || (4 * timing->contended < timing->tasks &&
                                  timing->contended * LONGEST_TURN < timing->length)) {
        limiter->successes = 0; /* the next crowd may be of other tasks */
        enter(limiter, PWQ_CALM);
    } else if (task.now >= limiter->retry_at) {
        limiter->unsettled = pwq_load_relaxed(&limiter->running);
        limiter->timed_before_trial = timing->length;
        limiter->loss_budget = LEAST_LOSS_BUDGET;
        limiter->want = 0;
        limiter->failures++; /* until it has paid */
        enter(limiter, PWQ_SETTLING);
    } else if (timing->length > LONGEST_TIMING && timing->tasks > 16 * FEWEST_TIMED) {
        *timing = (pwq_timing){timing->length / 2, timing->tasks / 2, timing->contended / 2};
    }
}

static void settle(pwq_limiter *limiter, uint64_t now) {
    if (limiter->unsettled-- > 1)
        return;
    /* A timing between two successes is kept short, and the crowd may not have gathered. */
    uint64_t cost = limiter->timing.length / limiter->timing.tasks;
    if (limiter->successes)
        cost = (cost + pwq_load_relaxed(&limiter->open_cost)) / 2;
    pwq_store_relaxed(&limiter->open_cost, cost);
    uint64_t settling = limiter->timing.length - limiter->timed_before_trial;
    limiter->credit = limiter->loss_budget =
        within(settling / 2, LEAST_LOSS_BUDGET, MOST_LOSS_BUDGET);
    limiter->time_again_at = now + doubled(64 * limiter->loss_budget, limiter->successes);
    pwq_store_relaxed(&limiter->free_polls, 0);
    enter(limiter, PWQ_LIMITING);
}

/* Only a first timing, and of short tasks: long ones that leave the lock free let workers in. */
static bool is_in_doubt(pwq_limiter *limiter, uint64_t cost) {
    return pwq_load_relaxed(&limiter->free_polls) >= FREE_POLLS_FOR_DOUBT && cost < LONGEST_TURN &&
           !limiter->successes && !limiter->is_second_opinion;
}

static void keep_account(pwq_limiter *limiter, uint64_t now, uint64_t cost) {
    /* A tie goes to holding nobody back. */
    uint64_t open_cost = pwq_load_relaxed(&limiter->open_cost);
    limiter->credit = within(excess(limiter->credit + open_cost - open_cost / 16, cost), 0,
                             MOST_BUDGETS * limiter->loss_budget);
    if (limiter->credit >= 2 * limiter->loss_budget)
        limiter->failures = 0;
    if (limiter->credit == 0) {
        give_up(limiter, now);
    } else if (is_in_doubt(limiter, cost)) {
        begin_timing(limiter, true);
    } else if (now >= limiter->time_again_at) {
        limiter->successes += limiter->successes < 2;
        begin_timing(limiter, false);
    }
}

static bool must_leave_floor(pwq_limiter *limiter, pwq_time_slice *time_slice, uint64_t now) {
    return pwq_load_relaxed(&limiter->saturated) &&
           pwq_load_relaxed(&time_slice->holder) != (uintptr_t)limiter &&
           now < pwq_load_relaxed(&time_slice->until);
}

/* How many workers go on although they are contended. */
static uint64_t share_floor(pwq_limiter *limiter, pwq_time_slice *time_slice, uint64_t now) {
    if (workers_kept(limiter) > 1 || !pwq_load_relaxed(&limiter->saturated))
        return workers_kept(limiter);
    if (must_leave_floor(limiter, time_slice, now))
        return 0;
    if (pwq_load_relaxed(&time_slice->holder) != (uintptr_t)limiter) {
        pwq_store_relaxed(&time_slice->holder, (uintptr_t)limiter);
        pwq_store_relaxed(&time_slice->until, now + TIME_SLICE);
    }
    return 1;
}

bool pwq_limiter_task_ended(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_ended_task task) {
    uint32_t phase = pwq_load_relaxed(&limiter->phase),
             running = pwq_load_relaxed(&limiter->running);
    uint64_t cost = within(excess(task.now, pwq_load_relaxed(&time_slice->progress_at)), 0,
                           since_progress(limiter, task.now));
    /* The pool may have been idle but for one long task. */
    cost = within(cost, 0, within(task.ran_for + LONGEST_GAP, 0, DEAREST_TASK));
    pwq_store_relaxed(&time_slice->progress_at, task.now);
    bool contended = is_contended(task, running);
    pwq_store_relaxed(&limiter->progress_at, task.now);
    if (task.is_saturated || !task.has_queued)
        pwq_store_relaxed(&limiter->saturated, task.has_queued);
    limiter->want = excess(limiter->want, cost + WANT_OF_A_JOIN / TASKS_FOR_A_JOIN);

    if (phase == PWQ_LIMITING) {
        keep_account(limiter, task.now, cost);
    } else if (phase != PWQ_CALM) {
        limiter->timing.length += cost;
        limiter->timing.tasks++;
        limiter->timing.contended += contended;
        phase == PWQ_MEASURING ? measure(limiter, task) : settle(limiter, task.now);
    } else if (contended) {
        begin_timing(limiter, false);
    }
    return pwq_limiter_is_active(limiter) && running > share_floor(limiter, time_slice, task.now) &&
           contended;
}

void pwq_limiter_note_poll(pwq_limiter *limiter, bool is_free) {
    pwq_store_relaxed(&limiter->free_polls,
                      is_free ? pwq_load_relaxed(&limiter->free_polls) + 1 : 0);
}

bool pwq_limiter_lets_in(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_lock_sample seen) {
    uint64_t stalled = since_progress(limiter, seen.now);
    if (pwq_load_relaxed(&limiter->running) == 0)
        return !must_leave_floor(limiter, time_slice, seen.now) || seen.free_for >= PWQ_QUIET ||
               stalled >= PWQ_LONGEST_STALL;
    /* These tasks would each have had a worker at once, so none waits for a longer one. A worker
     * that finds the lock held would have to wait for it anyway. */
    if (!pwq_load_relaxed(&limiter->saturated))
        return seen.free_for >= PWQ_QUIET || stalled >= (seen.is_free ? 3 : 10) * PWQ_QUIET;
    /* These wait for throughput, which a pause much shorter than a task's cost hardly lowers. */
    uint64_t cost = pwq_load_relaxed(&limiter->open_cost);
    return seen.free_for >= within(cost / 12, PWQ_QUIET, LONGEST_TURN) ||
           stalled >= within(2 * cost, 10 * PWQ_QUIET, PWQ_LONGEST_STALL);
}
