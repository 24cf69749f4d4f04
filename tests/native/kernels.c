/* Functions for the tests to submit. Their waits give up after 30 seconds and return 0. */
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#define IDENTITY(name, type)                                                                       \
    type same_##name(type value) {                                                                 \
        return value;                                                                              \
    }                                                                                              \
    type first_##name(int64_t start, int64_t stop, type *values) {                                 \
        (void)stop;                                                                                \
        return values[start];                                                                      \
    }
IDENTITY(int8_t, int8_t)
IDENTITY(uint8_t, uint8_t)
IDENTITY(int16_t, int16_t)
IDENTITY(uint16_t, uint16_t)
IDENTITY(int32_t, int32_t)
IDENTITY(uint32_t, uint32_t)
IDENTITY(int64_t, int64_t)
IDENTITY(uint64_t, uint64_t)
IDENTITY(bool, _Bool)
IDENTITY(float, float)
IDENTITY(double, double)
IDENTITY(pointer, void *)

/* Returns the value before. */
int bump(atomic_int *counter) {
    return atomic_fetch_add(counter, 1);
}

int await_count(atomic_int *counter, int count) {
    time_t deadline = time(NULL) + 30;
    while (*counter < count && time(NULL) < deadline)
        usleep(200);
    return *counter >= count;
}

/* gate[0] counts arrivals, and gate[1] lets them through. */
int pass_gate(atomic_int *gate) {
    bump(&gate[0]);
    return await_count(&gate[1], 1);
}

int open_and_await(atomic_int *gate, atomic_int *counter, int count) {
    bump(&gate[1]);
    return await_count(counter, count);
}

void mark(int64_t start, int64_t stop, atomic_int *marks) {
    for (int64_t i = start; i < stop; i++)
        marks[i]++;
}

void note_stop(int64_t start, int64_t stop, int64_t *stops) {
    stops[start] = stop;
}

void add_length(uint64_t start, uint64_t stop, _Atomic uint64_t *total) {
    *total += stop - start;
}

/* The first chunk ends only once `count` iterations have begun. Sets counts[1] if they did. */
void hold_first(int64_t start, int64_t stop, atomic_int *counts, int count) {
    counts[0] += (int)(stop - start);
    if (start == 0)
        counts[1] = await_count(&counts[0], count);
}

/* counts[1] gets one for each chunk that saw `count` of them running at once. */
void meet(int64_t start, int64_t stop, atomic_int *counts, int count) {
    (void)start, (void)stop;
    bump(&counts[0]);
    counts[1] += await_count(&counts[0], count);
}

void gated_chunk(int64_t start, int64_t stop, atomic_int *gate) {
    (void)start, (void)stop;
    pass_gate(gate);
}

/* Slow until counts[0] is set. counts[1] counts the threads that have come, and counts[2] calls. */
void tick_until_told(int64_t start, int64_t stop, atomic_int *counts) {
    static _Thread_local atomic_int *last_seen;
    (void)start, (void)stop;
    if (last_seen != counts)
        bump(&counts[1]);
    last_seen = counts;
    bump(&counts[2]);
    if (!counts[0])
        usleep(1000);
}

int call_back(int64_t start, int64_t stop, void *function) {
    return ((int (*)(int64_t, int64_t))function)(start, stop);
}
