#include "pool/fairness.h"

#define TICK PWQ_MILLISECOND
#define SECOND_LOOK (200 * PWQ_MICROSECOND)
#define PAUSE_AMID_LIGHT_WORK (5 * PWQ_MILLISECOND)
#define LONGEST_PAUSE (50 * PWQ_MILLISECOND)
#define LONG_HOLD (900 * PWQ_MICROSECOND)
/* Handing the lock over would be much of the cost of tasks that are shorter than this. */
#define SHORTEST_COMPUTATION (25 * PWQ_MICROSECOND)

/* The short interval outlasts the gap between two computations, and the proof of them expires. */
#define LINGER (50 * PWQ_MILLISECOND)
#define PROOF_LIFE (500 * PWQ_MILLISECOND)
#define LATELY (6 * TICK)

#define SHORTEST_INTERVAL (20 * PWQ_MICROSECOND)
enum { LEVELS_IN_A_DOUBLING = 5, HIGHEST_LEVEL = 10 * LEVELS_IN_A_DOUBLING };
enum { LEVEL_UP = 3, LEVEL_UP_IN_A_HANDOVER = 1, LEVEL_DOWN = 2, LEVEL_DOWN_IF_IDLE = 8 };

/* A score rises when the worker has the lock, and falls by one when nobody competes for the turn.
 */
enum { SCORE_OF_A_SAMPLE = 3, SCORE_OF_COMPUTING = 5 };

/* Tasks that block, or compute without the lock, leave it idle. Resting may lose 1 part in 32. */
#define MOST_DEBT (4 * TICK)
enum { TIME_FOR_A_LOSS = 32 };

static bool is_unchanged(const pwq_fairness *rule, pwq_fair_sample seen) {
    return seen.holder == rule->last.holder && seen.switches == rule->last.switches;
}

static bool has_short_tasks(const pwq_fairness *rule, pwq_fair_sample seen) {
    uint32_t events = seen.task_events - rule->last.task_events;
    return events * SHORTEST_COMPUTATION > seen.now - rule->last.now;
}

static bool is_engaged(const pwq_fairness *rule, uint64_t now) {
    return rule->proved_at && now < rule->proved_at + PROOF_LIFE &&
           now < rule->turn_seen_at + LINGER;
}

static bool is_long_hold(const pwq_fairness *rule, pwq_fair_sample seen) {
    return seen.holder && is_unchanged(rule, seen) &&
           seen.now - rule->unchanged_since >= LONG_HOLD && !has_short_tasks(rule, seen);
}

bool pwq_fairness_needs_watching(const pwq_fairness *rule, pwq_fair_sample seen) {
    if (!seen.holder)
        return seen.resting && is_unchanged(rule, seen);
    return is_long_hold(rule, seen) &&
           (seen.holder != rule->turn || seen.now >= rule->proved_at + LINGER);
}

void pwq_fairness_give_turn(pwq_fairness *rule, uintptr_t worker, uint64_t now) {
    rule->turn = worker;
    rule->turn_is_workers = worker != 0;
    rule->turn_began = rule->turn_seen_at = now;
}

static bool often_has_lock(pwq_fairness *rule, pwq_fair_sample seen) {
    if (!seen.usage || has_short_tasks(rule, seen) || !is_engaged(rule, seen.now))
        return false;
    uint64_t score = pwq_excess(seen.usage->score, rule->score_floor) + SCORE_OF_A_SAMPLE;
    seen.usage->score = rule->score_floor + pwq_smaller(score, SCORE_OF_COMPUTING);
    return score >= SCORE_OF_COMPUTING;
}

/* For a holder that computes out of turn. Returns whether it must rest. */
static bool must_rest(pwq_fairness *rule, pwq_fair_sample seen) {
    bool turn_is_in_use = rule->turn && seen.now < rule->turn_seen_at + LATELY;
    if (turn_is_in_use && (rule->turn_is_workers || !seen.usage))
        return seen.usage && (seen.resting || rule->debt <= MOST_DEBT / 2);
    if (seen.resting)
        return seen.usage != NULL;
    pwq_fairness_give_turn(rule, seen.holder, seen.now);
    rule->turn_is_workers = seen.usage != NULL;
    return false;
}

/* Samples that follow each other closely would count too much. */
static void adjust_level(pwq_fairness *rule, pwq_fair_sample seen, bool holder_computes) {
    if (seen.now < rule->adjusted_at + LONG_HOLD)
        return;
    rule->adjusted_at = seen.now;
    uint32_t up = seen.holder ? LEVEL_UP : LEVEL_UP_IN_A_HANDOVER;
    if (!seen.holder && seen.switches == rule->last.switches)
        rule->level = (uint32_t)pwq_excess(rule->level, LEVEL_DOWN_IF_IDLE);
    else if (holder_computes)
        rule->level = (uint32_t)pwq_excess(rule->level, LEVEL_DOWN);
    else if (rule->turn && seen.now < rule->turn_seen_at + LATELY)
        rule->level = (uint32_t)pwq_smaller(rule->level + up, HIGHEST_LEVEL);
}

static void rotate(pwq_fairness *rule, pwq_fair_sample seen, pwq_fair_step *step) {
    if (!seen.holder && seen.is_steady) {
        rule->debt += TICK;
        step->waking = rule->debt > MOST_DEBT ? PWQ_WAKE_ALL : PWQ_WAKE_NEXT;
    } else if (!step->must_rest && seen.now >= rule->turn_began + PWQ_TURN) {
        step->must_rest = rule->turn;
        step->waking = PWQ_WAKE_NEXT;
    }
}

static uint64_t choose_interval(const pwq_fairness *rule, pwq_fair_sample seen) {
    /* A call that never gives the lock up would only have the waiters wake again and again. */
    bool is_deaf =
        seen.drop_is_requested && rule->last.drop_is_requested && is_unchanged(rule, seen);
    uint64_t interval = SHORTEST_INTERVAL << rule->level / LEVELS_IN_A_DOUBLING;
    return is_engaged(rule, seen.now) && !is_deaf && interval < PWQ_TURN ? interval : 0;
}

static uint64_t choose_pause(const pwq_fairness *rule, pwq_fair_sample seen) {
    if (seen.resting)
        return seen.holder || !rule->last.holder ? TICK : SECOND_LOOK;
    if (seen.holder || !is_unchanged(rule, seen) || seen.task_events != rule->last.task_events) {
        if (is_engaged(rule, seen.now) || rule->turn)
            return TICK;
        return seen.holder && !has_short_tasks(rule, seen) ? 2 * TICK : PAUSE_AMID_LIGHT_WORK;
    }
    return pwq_smaller(rule->pause + rule->pause / 2 + TICK / 2, LONGEST_PAUSE);
}

pwq_fair_step pwq_fairness_step(pwq_fairness *rule, pwq_fair_sample seen) {
    pwq_fair_step step = {0};
    bool is_proved = seen.holder && seen.is_steady;
    rule->debt = pwq_excess(rule->debt, (seen.now - rule->last.now) / TIME_FOR_A_LOSS);
    if (is_proved)
        rule->proved_at = seen.now;
    if (!seen.holder || seen.holder == rule->turn)
        rule->score_floor++;
    else if ((is_proved || often_has_lock(rule, seen)) && must_rest(rule, seen))
        step.must_rest = seen.holder;
    bool holder_computes = seen.holder && (seen.holder == rule->turn || step.must_rest);
    if (holder_computes && !has_short_tasks(rule, seen))
        rule->turn_seen_at = seen.now;
    adjust_level(rule, seen, holder_computes);
    if (seen.resting)
        rotate(rule, seen, &step);
    else if (seen.now >= rule->turn_seen_at + LINGER ||
             seen.now >= rule->proved_at + 2 * PROOF_LIFE)
        rule->turn = 0;
    step.interval = choose_interval(rule, seen);
    step.pause = rule->pause = choose_pause(rule, seen);
    if (!is_unchanged(rule, seen))
        rule->unchanged_since = seen.now;
    rule->last = seen;
    return step;
}
