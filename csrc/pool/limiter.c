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
#define HIGHEST_COST (50 * PWQ_MILLISECOND)
#define LEAST_LOSS_BUDGET (2 * PWQ_MILLISECOND)
#define MOST_LOSS_BUDGET (100 * PWQ_MILLISECOND)
#define TIME_SLICE (3 * PWQ_MILLISECOND)
enum { TURNS_OF_A_BLOCKED_TASK = 2, FEWEST_TIMED = 6, MOST_DOUBLINGS = 8, MOST_BUDGETS = 6 };
/* Short system calls seldom give this many free polls in a row before the next timing is due. */
enum { FREE_POLLS_FOR_RECHECK = 12 };

/* Letting a worker in leaves the lock idle for a while, so more workers should keep running if that
 * happens often. `pressure` rises with each such join, and falls with time and each task. */
#define PRESSURE_OF_A_JOIN (2 * PWQ_MILLISECOND)
enum { TASKS_FOR_A_JOIN = 16, JOINS_FOR_A_WORKER = 2, MOST_KEPT = 12 };

static uint64_t within(uint64_t value, uint64_t least, uint64_t most) {
    return value > most ? most : value < least ? least : value;
}

static uint64_t doubled(uint64_t duration, uint32_t times) {
    return duration << within(times, 0, MOST_DOUBLINGS);
}

static uint64_t since_progress(pwq_limiter *limiter, uint64_t now) {
    return pwq_excess(now, pwq_load_relaxed(&limiter->progress_at));
}

static uint64_t workers_kept(const pwq_limiter *limiter) {
    return 1 + limiter->pressure / (JOINS_FOR_A_WORKER * PRESSURE_OF_A_JOIN);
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
        limiter->pressure += PRESSURE_OF_A_JOIN;
        if (workers_kept(limiter) > MOST_KEPT) /* the tasks block, or compute without the lock */
            give_up(limiter, now);
    }
}

void pwq_limiter_leave(pwq_limiter *limiter) {
    pwq_store_relaxed(&limiter->running, pwq_load_relaxed(&limiter->running) - 1);
}

static bool is_contended(pwq_ended_task task, uint64_t running) {
    return task.has_queued && task.switches * LONGEST_TURN > task.ran_for &&
           (task.ran_for < SHORT_TASK || task.switches > TURNS_OF_A_BLOCKED_TASK * running);
}

static void begin_timing(pwq_limiter *limiter, bool is_recheck) {
    limiter->is_recheck = is_recheck;
    limiter->timing = (pwq_timing){0};
    enter(limiter, PWQ_MEASURING);
}

static void measure(pwq_limiter *limiter, pwq_ended_task task) {
    pwq_timing *timing = &limiter->timing;
    if (timing->length < (limiter->is_recheck ? CAREFUL_TIMING : SHORTEST_TIMING) ||
        timing->tasks < FEWEST_TIMED)
        return;
    if (!task.has_parallelism || (4 * timing->contended < timing->tasks &&
                                  timing->contended * LONGEST_TURN < timing->length)) {
        limiter->successes = 0; /* later contention may come from other tasks */
        enter(limiter, PWQ_CALM);
    } else if (task.now >= limiter->retry_at) {
        limiter->unsettled = pwq_load_relaxed(&limiter->running);
        limiter->timed_before_trial = timing->length;
        limiter->loss_budget = LEAST_LOSS_BUDGET;
        limiter->pressure = 0;
        limiter->failures++; /* reset once the trial has saved time */
        enter(limiter, PWQ_SETTLING);
    } else if (timing->length > LONGEST_TIMING && timing->tasks > 16 * FEWEST_TIMED) {
        *timing = (pwq_timing){timing->length / 2, timing->tasks / 2, timing->contended / 2};
    }
}

static void settle(pwq_limiter *limiter, uint64_t now) {
    if (limiter->unsettled-- > 1)
        return;
    /* A timing after a success is short and may miss the contention, so it is averaged. */
    uint64_t cost = limiter->timing.length / limiter->timing.tasks;
    if (limiter->successes)
        cost = (cost + pwq_load_relaxed(&limiter->base_cost)) / 2;
    pwq_store_relaxed(&limiter->base_cost, cost);
    uint64_t settling = limiter->timing.length - limiter->timed_before_trial;
    limiter->credit = limiter->loss_budget =
        within(settling / 2, LEAST_LOSS_BUDGET, MOST_LOSS_BUDGET);
    limiter->time_again_at = now + doubled(64 * limiter->loss_budget, limiter->successes);
    pwq_store_relaxed(&limiter->free_polls, 0);
    enter(limiter, PWQ_LIMITING);
}

/* Only a first timing of short tasks is checked: long tasks that free the lock let workers in. */
static bool needs_recheck(pwq_limiter *limiter, uint64_t cost) {
    return pwq_load_relaxed(&limiter->free_polls) >= FREE_POLLS_FOR_RECHECK &&
           cost < LONGEST_TURN && !limiter->successes && !limiter->is_recheck;
}

static void update_credit(pwq_limiter *limiter, uint64_t now, uint64_t cost) {
    /* Throttling must save a sixteenth of the cost, so a tie ends the trial. */
    uint64_t base_cost = pwq_load_relaxed(&limiter->base_cost);
    limiter->credit = within(pwq_excess(limiter->credit + base_cost - base_cost / 16, cost), 0,
                             MOST_BUDGETS * limiter->loss_budget);
    if (limiter->credit >= 2 * limiter->loss_budget)
        limiter->failures = 0;
    if (limiter->credit == 0) {
        give_up(limiter, now);
    } else if (needs_recheck(limiter, cost)) {
        begin_timing(limiter, true);
    } else if (now >= limiter->time_again_at) {
        limiter->successes += limiter->successes < 2;
        begin_timing(limiter, false);
    }
}

static bool must_yield_time_slice(pwq_limiter *limiter, pwq_time_slice *time_slice, uint64_t now) {
    return pwq_load_relaxed(&limiter->saturated) &&
           pwq_load_relaxed(&time_slice->limiter) != (uintptr_t)limiter &&
           now < pwq_load_relaxed(&time_slice->until);
}

/* Returns how many contended workers may keep running, and takes the time slice if it is free. */
static uint64_t workers_allowed(pwq_limiter *limiter, pwq_time_slice *time_slice, uint64_t now) {
    if (workers_kept(limiter) > 1 || !pwq_load_relaxed(&limiter->saturated))
        return workers_kept(limiter);
    if (must_yield_time_slice(limiter, time_slice, now))
        return 0;
    if (pwq_load_relaxed(&time_slice->limiter) != (uintptr_t)limiter) {
        pwq_store_relaxed(&time_slice->limiter, (uintptr_t)limiter);
        pwq_store_relaxed(&time_slice->until, now + TIME_SLICE);
    }
    return 1;
}

bool pwq_limiter_task_ended(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_ended_task task) {
    uint32_t phase = pwq_load_relaxed(&limiter->phase),
             running = pwq_load_relaxed(&limiter->running);
    uint64_t cost = within(pwq_excess(task.now, pwq_load_relaxed(&time_slice->progress_at)), 0,
                           since_progress(limiter, task.now));
    /* The pool may have been idle but for one long task. */
    cost = within(cost, 0, within(task.ran_for + LONGEST_GAP, 0, HIGHEST_COST));
    pwq_store_relaxed(&time_slice->progress_at, task.now);
    bool contended = is_contended(task, running);
    pwq_store_relaxed(&limiter->progress_at, task.now);
    if (task.is_saturated || !task.has_queued)
        pwq_store_relaxed(&limiter->saturated, task.has_queued);
    limiter->pressure = pwq_excess(limiter->pressure, cost + PRESSURE_OF_A_JOIN / TASKS_FOR_A_JOIN);

    if (phase == PWQ_LIMITING) {
        update_credit(limiter, task.now, cost);
    } else if (phase != PWQ_CALM) {
        limiter->timing.length += cost;
        limiter->timing.tasks++;
        limiter->timing.contended += contended;
        phase == PWQ_MEASURING ? measure(limiter, task) : settle(limiter, task.now);
    } else if (contended) {
        begin_timing(limiter, false);
    }
    return pwq_limiter_is_active(limiter) &&
           running > workers_allowed(limiter, time_slice, task.now) && contended;
}

void pwq_limiter_note_poll(pwq_limiter *limiter, bool is_free) {
    pwq_store_relaxed(&limiter->free_polls,
                      is_free ? pwq_load_relaxed(&limiter->free_polls) + 1 : 0);
}

bool pwq_limiter_lets_in(pwq_limiter *limiter, pwq_time_slice *time_slice, pwq_lock_sample seen) {
    uint64_t without_progress = since_progress(limiter, seen.now);
    if (pwq_load_relaxed(&limiter->running) == 0)
        return !must_yield_time_slice(limiter, time_slice, seen.now) ||
               seen.free_for >= PWQ_QUIET || without_progress >= PWQ_PROGRESS_TIMEOUT;
    /* Unthrottled, each task would have had a worker at once, so none should wait for a long one.
     * The limit is higher if the lock is held, since the worker would wait for it anyway. */
    if (!pwq_load_relaxed(&limiter->saturated))
        return seen.free_for >= PWQ_QUIET ||
               without_progress >= (seen.is_free ? 3 : 10) * PWQ_QUIET;
    /* In a saturated pool only throughput matters, and a pause far shorter than a task is cheap. */
    uint64_t cost = pwq_load_relaxed(&limiter->base_cost);
    return seen.free_for >= within(cost / 12, PWQ_QUIET, LONGEST_TURN) ||
           without_progress >= within(2 * cost, 10 * PWQ_QUIET, PWQ_PROGRESS_TIMEOUT);
}
