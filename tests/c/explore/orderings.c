/* Atomic operations under C11's memory model.
 *
 * Each location remembers its last few stores. A load may return any of them, unless it knows of a
 * later one: one that was made or read before it, by happens-before or, if both accesses are
 * sequentially consistent, by the order of execution. Only a release that an acquire reads, perhaps
 * through read-modify-writes, creates happens-before.
 */
#include "simulator.h"

#include <inttypes.h>

enum { REMEMBERED = 4, MOST_LOCATIONS = 2048 };

typedef struct {
    vector_clock released;
    vector_clock seen_at; /* when each thread first made or read it; zero if never */
    uint64_t value;
    bool seen_sequentially;
} store;

typedef struct {
    store stores[REMEMBERED];
    unsigned newest;
} history;

static history histories[MOST_LOCATIONS];
static int history_count;

void reset_histories(void) {
    history_count = 0;
}

static uint64_t get(void *at, size_t size) {
    return size == sizeof(uint32_t) ? *(uint32_t *)at : *(uint64_t *)at;
}

static void put(void *at, size_t size, uint64_t value) {
    if (size == sizeof(uint32_t))
        *(uint32_t *)at = (uint32_t)value;
    else
        *(uint64_t *)at = value;
}

static history *history_of(void *at, size_t size) {
    void **place = access_atomically(at);
    if (!*place) {
        CHECK(history_count < MOST_LOCATIONS);
        history *fresh = *place = &histories[history_count++];
        fresh->newest = 0;
        fresh->stores[0] = (store){.value = get(at, size)};
    }
    return *place;
}

static store *aged(history *self, unsigned age) {
    return &self->stores[(self->newest - age) % REMEMBERED];
}

static void note_seen(store *self, ordering order) {
    if (!self->seen_at.of[running])
        self->seen_at.of[running] = clocks[running].of[running];
    self->seen_sequentially |= order == SEQUENTIAL;
}

static bool is_known(store *self, ordering order) {
    bool known = order == SEQUENTIAL && self->seen_sequentially;
    for (int i = 0; i < THREADS && !known; i++)
        known = self->seen_at.of[i] && self->seen_at.of[i] <= clocks[running].of[i];
    return known;
}

static uint64_t read_from(store *self, ordering order) {
    note_seen(self, order);
    if (order != RELAXED)
        merge(&clocks[running], &self->released);
    return self->value;
}

static void append(void *at, size_t size, uint64_t value, ordering order) {
    history *self = history_of(at, size);
    put(at, size, value);
    self->newest++;
    store *fresh = aged(self, 0);
    *fresh = (store){.value = get(at, size)};
    note_seen(fresh, order);
    if (order != RELAXED)
        fresh->released = clocks[running];
}

static void end_release(void) {
    clocks[running].of[running]++;
}

static uint64_t read_newest(void *at, size_t size) {
    return read_from(aged(history_of(at, size), 0), SEQUENTIAL);
}

uint64_t simulate_load(void *at, size_t size, ordering order, const char *site) {
    step(site);
    history *self = history_of(at, size);
    unsigned oldest = 0;
    while (oldest < self->newest && oldest + 1 < REMEMBERED && !is_known(aged(self, oldest), order))
        oldest++;
    unsigned age = !oldest ? 0 : is_seeded ? pick(2) * pick(oldest + 1) : choose(1, oldest + 1);
    uint64_t value = read_from(aged(self, age), order);
    TRACE("%s: %p is %#" PRIx64 "%s", site, at, value, age ? " (stale)" : "");
    return value;
}

void simulate_store(void *at, size_t size, uint64_t value, ordering order, const char *site) {
    step(site);
    TRACE("%s: %p = %#" PRIx64, site, at, value);
    append(at, size, value, order);
    end_release();
}

uint64_t simulate_update(void *at, size_t size, update how, uint64_t operand, const char *site) {
    step(site);
    uint64_t old = read_newest(at, size);
    uint64_t results[] = {[EXCHANGE] = operand, [ADD] = old + operand, [OR] = old | operand};
    append(at, size, results[how], SEQUENTIAL);
    end_release();
    TRACE("%s: %p = %#" PRIx64 ", was %#" PRIx64, site, at, get(at, size), old);
    return old;
}

bool simulate_cas(void *at, size_t size, void *expected, uint64_t desired, const char *site) {
    step(site);
    uint64_t old = read_newest(at, size);
    bool matches = old == get(expected, size);
    if (matches) {
        append(at, size, desired, SEQUENTIAL);
        end_release();
    }
    put(expected, size, old);
    TRACE("%s: CAS of %p from %#" PRIx64 " to %#" PRIx64 "%s", site, at, old, desired,
          matches ? "" : " fails");
    return matches;
}

bool simulate_pair_cas(pwq_atomic_pair *pair, uint64_t old_stamp, uintptr_t old_item,
                       uint64_t new_stamp, uintptr_t new_item, const char *site) {
    step(site);
    uint64_t stamp = read_newest(&pair->stamp, sizeof pair->stamp);
    bool matches = read_newest(&pair->item, sizeof pair->item) == old_item && stamp == old_stamp;
    if (matches) {
        append(&pair->stamp, sizeof pair->stamp, new_stamp, SEQUENTIAL);
        append(&pair->item, sizeof pair->item, new_item, SEQUENTIAL);
        end_release();
    }
    TRACE("%s: CAS of %p to %#" PRIx64 ", %#" PRIxPTR "%s", site, (void *)pair, new_stamp, new_item,
          matches ? "" : " fails");
    return matches;
}
