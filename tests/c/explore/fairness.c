/* The rule for sharing the lock, on scripted samples. Nothing here has a thread or a clock. */
#include "pool/fairness.h"
#include "explore.h"

#define MS PWQ_MILLISECOND
#define SHORTEST (20 * PWQ_MICROSECOND)

/* Holders of the lock. The first three threads are workers. */
enum { FREE, FIRST, SECOND, THIRD, MAIN, LOOP };

/* What the owner would see. A scenario writes to `seen` what stays so from sample to sample. */
typedef struct {
    pwq_fairness rule;
    pwq_fair_sample seen;
    pwq_lock_usage usage[THIRD + 1];
    uint32_t tasks_in_a_sample;
    bool polling_sees_a_change;
} script;

static script begin(void) {
    return (script){.seen.now = 1000 * PWQ_SECOND};
}

static pwq_fair_step sample_after(script *s, uint64_t time, uintptr_t holder, uint32_t switches) {
    s->seen.now += time;
    s->seen.holder = holder;
    s->seen.usage = holder && holder <= THIRD ? &s->usage[holder] : NULL;
    s->seen.switches += switches;
    s->seen.task_events += s->tasks_in_a_sample;
    s->seen.is_steady = pwq_fairness_needs_watching(&s->rule, s->seen) && !s->polling_sees_a_change;
    return pwq_fairness_step(&s->rule, s->seen);
}

/* The lock has changed hands since the sample of a millisecond ago. */
static pwq_fair_step glimpse(script *s, uintptr_t holder) {
    return sample_after(s, MS, holder, 2);
}

/* The lock stays as it is for so many milliseconds. Returns the last step. */
static pwq_fair_step stay(script *s, uintptr_t holder, int milliseconds) {
    pwq_fair_step step = {0};
    for (int i = 0; i < milliseconds; i++)
        step = sample_after(s, MS, holder, 0);
    return step;
}

static script with_computing(uintptr_t holder) {
    script s = begin();
    CHECK(stay(&s, holder, 2).interval == SHORTEST);
    return s;
}

/* The first worker's turn has just begun, and another worker rests. */
static script with_resting(void) {
    script s = with_computing(FIRST);
    s.seen.resting = 1;
    return s;
}

/* The first worker has the lock in `share` samples of five, and the loop in the others. */
static uint64_t interval_after_sharing(script *s, int share, int milliseconds) {
    pwq_fair_step step = {0};
    for (int i = 0; i < milliseconds; i++) {
        step = glimpse(s, i % 5 < share ? FIRST : LOOP);
        CHECK(!step.must_rest);
    }
    return step.interval;
}

SCENARIO(fairness_engages_when_any_thread_keeps_the_lock, .seeds = 1) {
    for (uintptr_t holder = FIRST; holder <= LOOP; holder++) {
        script s = begin();
        CHECK(stay(&s, holder, 1).interval == 0);
        pwq_fair_step step = stay(&s, holder, 1);
        CHECK(step.interval == SHORTEST && !step.must_rest && s.rule.turn == holder);
    }
}

SCENARIO(fairness_ignores_a_lock_that_changes_hands_or_is_only_briefly_kept, .seeds = 1) {
    script s = begin();
    for (int i = 0; i < 100; i++) {
        CHECK(glimpse(&s, FIRST).interval == 0);
        CHECK(sample_after(&s, MS / 2, FIRST, 0).interval == 0);
    }
}

SCENARIO(fairness_ignores_short_system_calls_that_polling_reveals, .seeds = 1) {
    script s = begin();
    s.polling_sees_a_change = true;
    CHECK(stay(&s, FIRST, 100).interval == 0 && !s.rule.turn);
}

SCENARIO(fairness_never_engages_for_short_tasks, .seeds = 1) {
    script s = begin();
    s.tasks_in_a_sample = 200;
    for (int i = 0; i < 100; i++)
        CHECK(stay(&s, FIRST, 1).interval == 0);
    s.tasks_in_a_sample = 20;
    CHECK(stay(&s, FIRST, 1).interval == SHORTEST);
}

SCENARIO(fairness_outlasts_a_gap_between_computations_and_then_lapses, .seeds = 1) {
    script s = with_computing(FIRST);
    CHECK(stay(&s, FREE, 40).interval == SHORTEST);
    CHECK(stay(&s, FREE, 20).interval == 0 && !s.rule.turn);

    s = with_computing(FIRST);
    s.tasks_in_a_sample = 200;
    CHECK(stay(&s, FIRST, 60).interval == 0);
}

SCENARIO(fairness_lapses_without_fresh_proof_and_engages_again_with_it, .seeds = 1) {
    script s = with_computing(FIRST);
    CHECK(interval_after_sharing(&s, 5, 450) == SHORTEST);
    CHECK(interval_after_sharing(&s, 5, 100) == 0);
    CHECK(stay(&s, FIRST, 1).interval == SHORTEST);
    for (int i = 0; i < 2000; i++)
        CHECK(stay(&s, FIRST, 1).interval == SHORTEST);
}

SCENARIO(fairness_lengthens_the_interval_for_a_starved_thread_and_shortens_it_again, .seeds = 1) {
    script s = with_computing(FIRST);
    CHECK(interval_after_sharing(&s, 4, 100) == SHORTEST);
    uint64_t longer = interval_after_sharing(&s, 2, 20);
    CHECK(longer >= 8 * SHORTEST);
    CHECK(interval_after_sharing(&s, 3, 100) == longer);
    CHECK(interval_after_sharing(&s, 5, 20) == SHORTEST);
}

SCENARIO(fairness_ends_the_short_interval_for_two_threads_that_cannot_rest, .seeds = 1) {
    script s = with_computing(MAIN);
    pwq_fair_step step = {0};
    for (int i = 0; i < 200; i++) {
        step = glimpse(&s, i % 2 ? LOOP : MAIN);
        CHECK(!step.must_rest);
    }
    CHECK(step.interval == 0);
    CHECK(stay(&s, MAIN, 30).interval == SHORTEST);
}

SCENARIO(fairness_shortens_the_interval_quickly_while_the_lock_is_idle, .seeds = 1) {
    script s = with_computing(FIRST);
    CHECK(interval_after_sharing(&s, 1, 15) >= 32 * SHORTEST);
    CHECK(stay(&s, FREE, 5).interval == SHORTEST);
}

SCENARIO(fairness_counts_samples_that_follow_closely_as_one, .seeds = 1) {
    script s = with_computing(FIRST);
    for (int i = 0; i < 8; i++)
        CHECK(sample_after(&s, MS / 10, LOOP, 2).interval == SHORTEST);
}

SCENARIO(fairness_rests_a_second_worker_that_keeps_the_lock, .seeds = 1) {
    script s = with_computing(FIRST);
    CHECK(!glimpse(&s, SECOND).must_rest);
    CHECK(stay(&s, SECOND, 1).must_rest == SECOND && s.rule.turn == FIRST);
}

SCENARIO(fairness_rests_a_worker_that_often_has_the_lock_but_not_one_that_seldom_has, .seeds = 1) {
    script s = with_computing(FIRST);
    for (int i = 0; i < 100; i++)
        CHECK(!glimpse(&s, i % 4 ? FIRST : SECOND).must_rest);
    CHECK(!glimpse(&s, THIRD).must_rest && !glimpse(&s, FIRST).must_rest);
    CHECK(glimpse(&s, THIRD).must_rest == THIRD);
}

SCENARIO(fairness_never_rests_a_thread_that_is_no_worker, .seeds = 1) {
    script s = with_computing(FIRST);
    for (int i = 0; i < 100; i++)
        CHECK(!stay(&s, MAIN, 1).must_rest);
}

SCENARIO(fairness_gives_a_worker_the_turn_of_a_thread_that_is_none_or_has_stopped, .seeds = 1) {
    script s = with_computing(MAIN);
    CHECK(!stay(&s, FIRST, 2).must_rest && s.rule.turn == FIRST);
    stay(&s, FREE, 10);
    CHECK(!stay(&s, SECOND, 2).must_rest && s.rule.turn == SECOND);
    pwq_fairness_give_turn(&s.rule, 0, s.seen.now);
    CHECK(!stay(&s, THIRD, 2).must_rest && s.rule.turn == THIRD);
}

SCENARIO(fairness_puts_a_newcomer_behind_the_resting_workers, .seeds = 1) {
    script s = with_computing(FIRST);
    stay(&s, FREE, 10);
    s.seen.resting = 1;
    CHECK(stay(&s, THIRD, 2).must_rest == THIRD && s.rule.turn == FIRST);
}

SCENARIO(fairness_passes_the_turn_on_after_the_usual_interval, .seeds = 1) {
    script s = with_resting();
    for (uintptr_t turn = 0; turn < 30; turn++) {
        uintptr_t worker = FIRST + turn % 3;
        for (uint64_t time = MS; time < PWQ_TURN; time += MS) {
            pwq_fair_step step = stay(&s, worker, 1);
            CHECK(!step.must_rest && step.waking == PWQ_WAKE_NONE && step.pause == MS);
        }
        pwq_fair_step step = stay(&s, worker, 1);
        CHECK(step.must_rest == worker && step.waking == PWQ_WAKE_NEXT);
        pwq_fairness_give_turn(&s.rule, FIRST + (turn + 1) % 3, s.seen.now);
    }
    s.seen.resting = 0;
    CHECK(!stay(&s, FIRST, 20).must_rest);
}

/* The turn's holder blocks. Returns whom the rule wakes. */
static pwq_fair_waking leave_idle(script *s) {
    pwq_fairness_give_turn(&s->rule, FIRST, s->seen.now);
    stay(s, FIRST, 1);
    pwq_fair_step step = stay(s, FREE, 1);
    CHECK(step.waking == PWQ_WAKE_NONE && step.pause < MS);
    return sample_after(s, step.pause, FREE, 0).waking;
}

SCENARIO(fairness_stops_resting_workers_while_that_leaves_the_lock_idle, .seeds = 1) {
    script s = with_resting();
    for (int i = 0; i < 4; i++)
        CHECK(leave_idle(&s) == PWQ_WAKE_NEXT);
    CHECK(leave_idle(&s) == PWQ_WAKE_ALL);
    s.seen.resting = 0;
    CHECK(!stay(&s, SECOND, 2).must_rest);
    stay(&s, FIRST, 150); /* which pays the debt off */
    CHECK(stay(&s, SECOND, 2).must_rest == SECOND);
}

SCENARIO(fairness_spares_the_waiters_of_a_call_that_never_yields, .seeds = 1) {
    script s = with_computing(FIRST);
    s.seen.drop_is_requested = true;
    CHECK(stay(&s, FIRST, 1).interval == SHORTEST);
    CHECK(stay(&s, FIRST, 1).interval == 0);
    CHECK(glimpse(&s, FIRST).interval == SHORTEST);
}

SCENARIO(fairness_samples_less_and_less_often_while_nothing_happens, .seeds = 1) {
    script s = begin();
    uint64_t pause = stay(&s, FREE, 1).pause;
    for (int i = 0; i < 20; i++) {
        uint64_t next = sample_after(&s, pause, FREE, 0).pause;
        CHECK(next > pause || next == 50 * MS);
        pause = next;
    }
    CHECK(pause == 50 * MS);
    CHECK(glimpse(&s, FREE).pause == 5 * MS);
    CHECK(stay(&s, FIRST, 2).pause == MS);
}
