/* The mutex, and the wait set with its handoff. A lost wake-up shows as "no thread can run". */
#include "containers/waitset.h"
#include "linearizability.h"
#include "pool/task.h"

#include <string.h>

typedef struct {
    pwq_mutex mutex;
    int entries;
    pwq_waitset parked;
    pwq_atomic_u32 tokens;
    pwq_task task;
} fixture;

static void enter_twice(void *context, int thread) {
    (void)thread;
    fixture *self = context;
    for (int i = 0; i < 2; i++) {
        pwq_mutex_lock(&self->mutex);
        self->entries++;
        pwq_mutex_unlock(&self->mutex);
    }
}

SCENARIO(mutex_admits_one_at_a_time_and_everyone_in_the_end, .deviations = 4, .seeds = 20000) {
    fixture *self = allocate(sizeof *self);
    run_together(3, enter_twice, self);
    CHECK(self->entries == 6);
    free(self);
}

static bool take_token(fixture *self) {
    uint32_t tokens = pwq_load(&self->tokens);
    while (tokens && !pwq_cas(&self->tokens, &tokens, tokens - 1)) {
    }
    return tokens > 0;
}

/* The waiter is freed at once, so a waker that touches it after the signal is caught. */
static void give_or_take_tokens(void *context, int thread) {
    fixture *self = context;
    for (int i = 0; thread == 0 && i < 2; i++) {
        pwq_add(&self->tokens, 1);
        if (pick(2))
            pwq_waitset_wake_all(&self->parked);
        else
            pwq_waitset_meet(&self->parked, &(uintptr_t){1}, NULL, PWQ_AT_BACK);
    }
    while (thread > 0 && !take_token(self)) {
        pwq_waiter *waiter = allocate(sizeof *waiter);
        pwq_waitset_meet(&self->parked, &(uintptr_t){0}, waiter,
                         thread == 1 ? PWQ_AT_BACK : PWQ_AT_FRONT);
        if (!pwq_load(&self->tokens))
            pwq_waiter_park(waiter, PWQ_FOREVER);
        pwq_waitset_leave(&self->parked, waiter);
        free(waiter);
    }
}

SCENARIO(waitset_loses_no_wake_up, .deviations = 2, .seeds = 40000) {
    fixture *self = allocate(sizeof *self);
    run_together(3, give_or_take_tokens, self);
    free(self);
}

static void end_or_await(void *context, int thread) {
    fixture *self = context;
    if (thread == 0) {
        CHECK(pwq_task_claim(&self->task, PWQ_RUNNING));
        self->entries = 1;
        pwq_task_end(&self->task, PWQ_FINISHED);
        return;
    }
    while (!pwq_task_park(&self->task, PWQ_DONE, 0, PWQ_FOREVER)) {
    }
    CHECK(self->entries == 1);
}

SCENARIO(task_wakes_everyone_who_awaits_it, .deviations = 4) {
    fixture *self = allocate(sizeof *self);
    pwq_store(&self->task.state, PWQ_QUEUED);
    run_together(3, end_or_await, self);
    free(self);
}

/* Each attempt on the handoff has a number. A giver's is odd, and is also its item. Its calls are
 * n (meet, but do not wait), b or f (meet, or join at the back or front), and l (leave).
 */

static int item_of(int attempt) {
    return attempt % 2 ? attempt : 0;
}

static bool handoff_rule(model *state, const call *made) {
    int attempt = made->argument, first = state->items[0];
    if (made->name == 'l')
        return model_remove(state, attempt) == made->status &&
               made->result == state->received[attempt];
    if (state->count > 0 && first % 2 != attempt % 2) {
        state->received[first] = item_of(attempt);
        return model_remove(state, first) && made->status && made->result == item_of(first);
    }
    if (made->name != 'n') {
        int at = made->name == 'b' ? state->count : 0;
        memmove(&state->items[at + 1], &state->items[at], state->count++ - at);
        state->items[at] = attempt;
        state->received[attempt] = item_of(attempt);
    }
    return !made->status && made->result == item_of(attempt);
}

static void attempt_meeting(pwq_waitset *handoff, int attempt, char how) {
    uintptr_t item = item_of(attempt);
    pwq_waiter *waiter = how == 'n' ? NULL : allocate(sizeof *waiter);
    begin_span();
    bool met = pwq_waitset_meet(handoff, &item, waiter, how == 'b' ? PWQ_AT_BACK : PWQ_AT_FRONT);
    record_call(how, attempt, met, (int)item);
    if (waiter && !met) {
        pwq_waiter_park(waiter, pwq_os_now() + PWQ_SECOND);
        begin_span();
        bool left = pwq_waitset_leave(handoff, waiter);
        record_call('l', attempt, left, (int)waiter->item);
    }
    free(waiter);
}

/* Odd threads give. */
static const char *programs[4];

static void use_handoff(void *context, int thread) {
    pwq_waitset *handoff = context;
    for (int i = 0; programs[thread][i]; i++)
        attempt_meeting(handoff, 2 + thread + 4 * i, programs[thread][i]);
}

static void run_handoff(int threads) {
    pwq_waitset *handoff = allocate(sizeof *handoff);
    run_together(threads, use_handoff, handoff);
    check_linearizable((model){.count = 0}, handoff_rule);
    free(handoff);
}

SCENARIO(handoff_meeting_races_with_a_timeout, .deviations = 6) {
    programs[0] = "b";
    programs[1] = pick(2) ? "n" : "b";
    run_handoff(2);
}

SCENARIO(handoff_serves_waiters_in_their_order, .deviations = 2) {
    programs[0] = "b";
    programs[1] = "nb";
    programs[2] = pick(2) ? "f" : "b";
    run_handoff(3);
}

SCENARIO(handoff_with_random_programs, .seeds = 120000) {
    static const char *const choices[] = {"bb", "ff", "nnn", "bnf", "fbn", "nbb"};
    for (int i = 0; i < 4; i++)
        programs[i] = choices[pick(sizeof choices / sizeof *choices)];
    run_handoff(4);
}
