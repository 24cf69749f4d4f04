#include "pool/pace.h"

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
#define LEAST_STAKE (2 * PWQ_MILLISECOND)
#define MOST_STAKE (100 * PWQ_MILLISECOND)
#define TIME_ON_FLOOR (3 * PWQ_MILLISECOND)
enum { TURNS_OF_A_SLEEPER = 2, FEWEST_TIMED = 6, MOST_DOUBLINGS = 8, MOST_STAKES = 6 };
/* By chance, a series of short system calls gives this many no sooner than its next timing. */
enum { FREE_LOOKS_FOR_DOUBT = 12 };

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

static uint64_t since_progress(pwq_pace *pace, uint64_t now) {
    return excess(now, pwq_load_relaxed(&pace->progress_at));
}

static uint64_t workers_kept(const pwq_pace *pace) {
    return 1 + pace->want / (JOINS_FOR_A_WORKER * WANT_OF_A_JOIN);
}

static void enter(pwq_pace *pace, pwq_pace_phase phase) {
    pwq_store_relaxed(&pace->phase, phase);
}

static void give_up(pwq_pace *pace, uint64_t now) {
    pace->successes = 0;
    pace->retry_at = now + doubled(pace->stake, 2 * pace->failures);
    enter(pace, PWQ_CALM);
}

void pwq_pace_join(pwq_pace *pace, uint64_t now, bool lock_was_idle) {
    uint32_t running = pwq_load_relaxed(&pace->running);
    pwq_store_relaxed(&pace->running, running + 1);
    if (pwq_pace_is_calm(pace))
        return;
    if (running == 0 && since_progress(pace, now) > LONGEST_GAP)
        pwq_store_relaxed(&pace->progress_at, now);
    if (lock_was_idle && running > 0 && pwq_pace_holds_back(pace)) {
        pace->want += WANT_OF_A_JOIN;
        if (workers_kept(pace) > MOST_KEPT) /* the tasks block, or compute without the lock */
            give_up(pace, now);
    }
}

void pwq_pace_leave(pwq_pace *pace) {
    pwq_store_relaxed(&pace->running, pwq_load_relaxed(&pace->running) - 1);
}

static bool is_crowded(pwq_ended_task task, uint64_t running) {
    return task.has_backlog && task.switches * LONGEST_TURN > task.ran_for &&
           (task.ran_for < SHORT_TASK || task.switches > TURNS_OF_A_SLEEPER * running);
}

static void begin_timing(pwq_pace *pace, bool is_second_opinion) {
    pace->is_second_opinion = is_second_opinion;
    pace->timing = (pwq_timing){0};
    enter(pace, PWQ_MEASURING);
}

static void measure(pwq_pace *pace, pwq_ended_task task) {
    pwq_timing *timing = &pace->timing;
    if (timing->length < (pace->is_second_opinion ? CAREFUL_TIMING : SHORTEST_TIMING) ||
        timing->tasks < FEWEST_TIMED)
        return;
    if (!task.has_parallelism ||
        (4 * timing->crowded < timing->tasks && timing->crowded * LONGEST_TURN < timing->length)) {
        pace->successes = 0; /* the next crowd may be of other tasks */
        enter(pace, PWQ_CALM);
    } else if (task.now >= pace->retry_at) {
        pace->unsettled = pwq_load_relaxed(&pace->running);
        pace->timed_before_trial = timing->length;
        pace->stake = LEAST_STAKE;
        pace->want = 0;
        pace->failures++; /* until it has paid */
        enter(pace, PWQ_SETTLING);
    } else if (timing->length > LONGEST_TIMING && timing->tasks > 16 * FEWEST_TIMED) {
        *timing = (pwq_timing){timing->length / 2, timing->tasks / 2, timing->crowded / 2};
    }
}

static void settle(pwq_pace *pace, uint64_t now) {
    if (pace->unsettled-- > 1)
        return;
    /* A timing between two successes is kept short, and the crowd may not have gathered. */
    uint64_t cost = pace->timing.length / pace->timing.tasks;
    if (pace->successes)
        cost = (cost + pwq_load_relaxed(&pace->open_cost)) / 2;
    pwq_store_relaxed(&pace->open_cost, cost);
    uint64_t settling = pace->timing.length - pace->timed_before_trial;
    pace->credit = pace->stake = within(settling / 2, LEAST_STAKE, MOST_STAKE);
    pace->time_again_at = now + doubled(64 * pace->stake, pace->successes);
    pwq_store_relaxed(&pace->free_looks, 0);
    enter(pace, PWQ_PACED);
}

/* Only a first timing, and of short tasks: long ones that leave the lock free let workers in. */
static bool is_in_doubt(pwq_pace *pace, uint64_t cost) {
    return pwq_load_relaxed(&pace->free_looks) >= FREE_LOOKS_FOR_DOUBT && cost < LONGEST_TURN &&
           !pace->successes && !pace->is_second_opinion;
}

static void keep_account(pwq_pace *pace, uint64_t now, uint64_t cost) {
    /* A tie goes to holding nobody back. */
    uint64_t open_cost = pwq_load_relaxed(&pace->open_cost);
    pace->credit = within(excess(pace->credit + open_cost - open_cost / 16, cost), 0,
                          MOST_STAKES * pace->stake);
    if (pace->credit >= 2 * pace->stake)
        pace->failures = 0;
    if (pace->credit == 0) {
        give_up(pace, now);
    } else if (is_in_doubt(pace, cost)) {
        begin_timing(pace, true);
    } else if (now >= pace->time_again_at) {
        pace->successes += pace->successes < 2;
        begin_timing(pace, false);
    }
}

static bool must_leave_floor(pwq_pace *pace, pwq_floor *floor, uint64_t now) {
    return pwq_load_relaxed(&pace->saturated) &&
           pwq_load_relaxed(&floor->holder) != (uintptr_t)pace &&
           now < pwq_load_relaxed(&floor->until);
}

/* How many workers go on although they are crowded. */
static uint64_t share_floor(pwq_pace *pace, pwq_floor *floor, uint64_t now) {
    if (workers_kept(pace) > 1 || !pwq_load_relaxed(&pace->saturated))
        return workers_kept(pace);
    if (must_leave_floor(pace, floor, now))
        return 0;
    if (pwq_load_relaxed(&floor->holder) != (uintptr_t)pace) {
        pwq_store_relaxed(&floor->holder, (uintptr_t)pace);
        pwq_store_relaxed(&floor->until, now + TIME_ON_FLOOR);
    }
    return 1;
}

bool pwq_pace_task_ended(pwq_pace *pace, pwq_floor *floor, pwq_ended_task task) {
    uint32_t phase = pwq_load_relaxed(&pace->phase), running = pwq_load_relaxed(&pace->running);
    uint64_t cost = within(excess(task.now, pwq_load_relaxed(&floor->progress_at)), 0,
                           since_progress(pace, task.now));
    /* The pool may have been idle but for one long task. */
    cost = within(cost, 0, within(task.ran_for + LONGEST_GAP, 0, DEAREST_TASK));
    pwq_store_relaxed(&floor->progress_at, task.now);
    bool crowded = is_crowded(task, running);
    pwq_store_relaxed(&pace->progress_at, task.now);
    if (task.is_saturated || !task.has_backlog)
        pwq_store_relaxed(&pace->saturated, task.has_backlog);
    pace->want = excess(pace->want, cost + WANT_OF_A_JOIN / TASKS_FOR_A_JOIN);

    if (phase == PWQ_PACED) {
        keep_account(pace, task.now, cost);
    } else if (phase != PWQ_CALM) {
        pace->timing.length += cost;
        pace->timing.tasks++;
        pace->timing.crowded += crowded;
        phase == PWQ_MEASURING ? measure(pace, task) : settle(pace, task.now);
    } else if (crowded) {
        begin_timing(pace, false);
    }
    return pwq_pace_holds_back(pace) && running > share_floor(pace, floor, task.now) && crowded;
}

void pwq_pace_note_look(pwq_pace *pace, bool is_free) {
    pwq_store_relaxed(&pace->free_looks, is_free ? pwq_load_relaxed(&pace->free_looks) + 1 : 0);
}

bool pwq_pace_lets_in(pwq_pace *pace, pwq_floor *floor, pwq_sighting seen) {
    uint64_t stalled = since_progress(pace, seen.now);
    if (pwq_load_relaxed(&pace->running) == 0)
        return !must_leave_floor(pace, floor, seen.now) || seen.free_for >= PWQ_QUIET ||
               stalled >= PWQ_LONGEST_STALL;
    /* These tasks would each have had a worker at once, so none waits for a longer one. A worker
     * that finds the lock held would have to wait for it anyway. */
    if (!pwq_load_relaxed(&pace->saturated))
        return seen.free_for >= PWQ_QUIET || stalled >= (seen.is_free ? 3 : 10) * PWQ_QUIET;
    /* These wait for throughput, which a pause much shorter than a task's cost hardly lowers. */
    uint64_t cost = pwq_load_relaxed(&pace->open_cost);
    return seen.free_for >= within(cost / 12, PWQ_QUIET, LONGEST_TURN) ||
           stalled >= within(2 * cost, 10 * PWQ_QUIET, PWQ_LONGEST_STALL);
}
