#include "linearizability.h"

#include <stdio.h>
#include <string.h>

/* In the order in which they returned. */
static call calls[MOST_CALLS];
static int call_count;

void record_call(char name, int argument, int status, int result) {
    CHECK(call_count < MOST_CALLS - 1);
    calls[call_count++] = (call){name, argument, status, result, end_span()};
}

static bool can_order(const model *state, model_rule *rule, uint64_t left) {
    if (!left)
        return true;
    int earliest = __builtin_ctzll(left);
    for (int i = earliest; i < call_count; i++) {
        if (!(left >> i & 1) || calls[i].steps.first > calls[earliest].steps.last)
            continue;
        model next = *state;
        if (rule(&next, &calls[i]) && can_order(&next, rule, left & ~(UINT64_C(1) << i)))
            return true;
    }
    return false;
}

void check_linearizable(model initial, model_rule *rule) {
    if (!can_order(&initial, rule, (UINT64_C(1) << call_count) - 1)) {
        for (call *each = calls; each < calls + call_count; each++)
            printf("steps %d to %d: %c(%d) gave status %d, result %d\n", each->steps.first,
                   each->steps.last, each->name, each->argument, each->status, each->result);
        fail("not linearizable");
    }
    call_count = 0;
}

bool model_remove(model *state, int item) {
    uint8_t *found = memchr(state->items, item, state->count);
    if (found)
        memmove(found, found + 1, state->items + --state->count - found);
    return found != NULL;
}
