/* Tests on real threads. */
#ifndef STRESS_H
#define STRESS_H

#include "harness.h"

#include <stdint.h>

enum { MOST_THREADS = 300 };

void register_test(const char *name, void (*test)(int threads), bool threaded);

#define DEFINE_TEST(name, threaded)                                                                \
    static void name(int threads);                                                                 \
    __attribute__((constructor)) static void register_##name(void) {                               \
        register_test(#name, name, threaded);                                                      \
    }                                                                                              \
    static void name(__attribute__((unused)) int threads)

/* The second form runs once for each of several even values of `threads`, from 2 to the most. */
#define TEST(name) DEFINE_TEST(name, false)
#define THREADED_TEST(name) DEFINE_TEST(name, true)

size_t bytes_in_use(void);

static inline uint32_t next_random(uint64_t *state, uint32_t bound) {
    *state = *state * UINT64_C(6364136223846793005) + 1442695040888963407;
    return (uint32_t)(*state >> 33) % bound;
}

#endif
