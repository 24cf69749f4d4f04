/* Records calls, and checks that they can be put in one order that a sequential model accepts and
 * that keeps each call after those that had returned before it began.
 */
#ifndef LINEARIZABILITY_H
#define LINEARIZABILITY_H

#include "explore.h"

enum { MOST_CALLS = 64 };

typedef struct {
    char name;
    int argument, status, result;
    span steps;
} call;

/* Every container here is modelled as a list. */
typedef struct {
    uint8_t items[MOST_CALLS];
    int count, capacity, removals;
    bool closed;
    uint8_t received[MOST_CALLS]; /* by each waiter of a handoff */
} model;

/* Applies the call, and returns whether the model would have given the same answer. */
typedef bool model_rule(model *state, const call *made);

/* Call begin_span before making the call, and this straight after it. */
void record_call(char name, int argument, int status, int result);

/* Also forgets the calls. */
void check_linearizable(model initial, model_rule *rule);

/* False if the item is not in the list. */
bool model_remove(model *state, int item);

#endif
