/* Scenarios: tests on simulated threads, run again and again with different schedules.
 *
 * A run departs from the plainest schedule by deviations: a preemption, a stale read, a timeout
 * while other threads could still run, a spurious wake-up, a reused address, a failed allocation.
 *
 * A scenario must be deterministic, and keep what its threads share in memory from `allocate`: only
 * that is checked for races. Every run must free all it allocated and end all its threads.
 */
#ifndef EXPLORE_H
#define EXPLORE_H

#include "harness.h"

#include <stdint.h>

enum { ANY_NUMBER = 10000 };

typedef struct {
    const char *name;
    void (*run)(void);
    int deviations; /* if not zero, every run with at most this many is tried */
    int seeds;      /* how many random runs, with no such limit */
    bool lock_free; /* no thread may sleep */
    bool allocations_fail;
} scenario;

void register_scenario(const scenario *each);

#define SCENARIO(function, ...)                                                                    \
    static void function(void);                                                                    \
    __attribute__((constructor)) static void register_##function(void) {                           \
        static const scenario self = {.name = #function, .run = function, __VA_ARGS__};            \
        register_scenario(&self);                                                                  \
    }                                                                                              \
    static void function(void)

/* Any number below `count`. An exhaustive search tries them all. */
int pick(int count);

/* While off, an exhaustive search follows the plainest schedule. It is on as a run starts. */
void set_exploring(bool on);

/* Waits until every other thread is asleep or has ended. No timeout is needed to get there. */
void settle(void);

void pass_time(uint64_t duration);

/* The steps, counted over all threads, of the caller's atomic operations since it began a span. */
typedef struct {
    int first, last;
} span;

void begin_span(void);
span end_span(void);

#endif
