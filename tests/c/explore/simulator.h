/* What the simulator's own files share. They are not instrumented. */
#ifndef SIMULATOR_H
#define SIMULATOR_H

#include "explore.h"
#include "os/os.h"

enum { THREADS = 16 };

/* search.c */

extern const scenario *current_scenario;
extern bool is_seeded, is_tracing;

/* In an exhaustive search: one of `count` options, of which all but the first `plain` deviate. */
int choose(int plain, int count);

/* Whether to deviate here. A seeded run does so once in `one_in`. */
bool deviate(int one_in);

#define TRACE(...) (is_tracing ? trace(__VA_ARGS__) : (void)0)
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* scheduler.c */

extern int running;
extern uint64_t simulated_time;

#define TIME_AT_START (1000000 * PWQ_SECOND)

void run_once(void (*body)(void));

/* Comes before each atomic operation. Other threads may run meanwhile. */
void step(const char *site);
const char *last_site(int thread);

/* memory.c */

typedef struct {
    uint16_t of[THREADS];
} vector_clock;

/* What each thread knows to have happened. Its own entry rises after each release. */
extern vector_clock clocks[THREADS];

static inline void merge(vector_clock *restrict into, const vector_clock *restrict from) {
    for (int i = 0; i < THREADS; i++)
        into->of[i] = into->of[i] > from->of[i] ? into->of[i] : from->of[i];
}

/* Checks an atomic access, and returns a place for its history: NULL at first. */
void **access_atomically(void *at);

void exempt_from_leak_check(void *memory);
void check_and_reset_memory(void);

/* orderings.c */

void reset_histories(void);

#endif
