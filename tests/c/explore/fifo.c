/* The ring and the queue: linearizable, and lock-free. Segments fit one item, and then two.
 *
 * A thread's program is a string of calls:
 *
 *     p  push the next number, from 1     o  pop       d  pop, but only an odd number
 *     r  remove this thread's last push   k  peek      c  close
 *     1 to 9  remove that number, which the prelude pushed      s  ask the size
 */
#include "linearizability.h"
#include "owner.h"

#include <string.h>

enum { UNBOUNDED = MOST_CALLS, MOST_PROGRAMS = 4, LONGEST_PROGRAM = 16 };

typedef struct {
    pwq_ring ring;
    pwq_queue queue;
    pwq_place places[MOST_CALLS];
    int payloads[MOST_CALLS]; /* plain, so the container must publish them */
} container;

/* The test's own books are static, which keeps them out of the race detector's sight. */
static struct {
    container *shared;
    int capacity, pushes;
    bool removable[MOST_CALLS];
    const char *const *programs;
} test;

static bool is_ring(void) {
    return test.capacity != UNBOUNDED;
}

static bool fifo_rule(model *state, const call *made) {
    switch (made->name) {
    case 'p':
        if (made->status == PWQ_NO_MEMORY)
            return true;
        if (state->closed)
            return made->status == PWQ_CLOSED;
        if (made->status == PWQ_FULL) /* a hole may still take up room */
            return state->count + state->removals >= state->capacity;
        state->items[state->count++] = made->argument;
        return made->status == PWQ_OK && state->count <= state->capacity;
    case 'r':
        state->removals += made->status;
        return model_remove(state, made->argument) == made->status;
    case 'c':
        state->closed = true;
        return true;
    default:
        if (state->count == 0)
            return made->status == (state->closed ? PWQ_CLOSED : PWQ_EMPTY);
        if (made->result != state->items[0])
            return false;
        if (made->name == 'k' || (made->name == 'd' && made->result % 2 == 0))
            return made->status == PWQ_DECLINED;
        return made->status == PWQ_OK && model_remove(state, made->result);
    }
}

static int push(pwq_hazards *mine) {
    container *shared = test.shared;
    int item = ++test.pushes;
    shared->payloads[item] = item;
    pwq_place *place = &shared->places[item];
    pwq_status status = is_ring() ? pwq_ring_push(&shared->ring, item, &place->index)
                                  : pwq_queue_push(&shared->queue, mine, item, place);
    record_call('p', item, status, 0);
    test.removable[item] = status == PWQ_OK;
    return item;
}

static pwq_status pop(pwq_hazards *mine, char name) {
    uintptr_t item = 0, required = name == 'o' ? PWQ_TAKE_ANY : name == 'k' ? PWQ_TAKE_NONE : 1;
    pwq_status status = is_ring() ? pwq_ring_pop(&test.shared->ring, required, &item)
                                  : pwq_queue_pop(&test.shared->queue, mine, required, &item);
    record_call(name, 0, status, (int)item);
    CHECK(test.shared->payloads[item] == (int)item);
    return status;
}

static void remove_once(pwq_hazards *mine, int item) {
    if (!test.removable[item])
        return;
    test.removable[item] = false;
    pwq_place *place = &test.shared->places[item];
    bool removed = is_ring() ? pwq_ring_remove(&test.shared->ring, place->index, item)
                             : pwq_queue_remove(&test.shared->queue, mine, item, place);
    record_call('r', item, removed, 0);
}

static void close_container(pwq_hazards *mine) {
    is_ring() ? pwq_ring_close(&test.shared->ring) : pwq_queue_close(&test.shared->queue, mine);
    record_call('c', 0, 0, 0);
}

static int size(pwq_hazards *mine) {
    if (!is_ring())
        return (int)pwq_queue_size(&test.shared->queue, mine);
    uint64_t popped = pwq_ring_popped(&test.shared->ring);
    return (int)(pwq_ring_pushed(&test.shared->ring) - popped);
}

static void perform(const char *program) {
    pwq_hazards *mine = is_ring() ? NULL : my_hazards();
    for (int last_push = 0; *program; program++) {
        begin_span();
        if (*program == 'p') {
            last_push = push(mine);
        } else if (*program == 'c') {
            close_container(mine);
        } else if (*program == 's') {
            int found = size(mine);
            CHECK(found >= 0 && found <= test.pushes);
        } else if (strchr("odk", *program)) {
            pop(mine, *program);
        } else {
            remove_once(mine, *program == 'r' ? last_push : *program - '0');
        }
    }
}

static void perform_one(void *context, int thread) {
    (void)context;
    perform(test.programs[thread]);
}

static void drain(void) {
    pwq_hazards *mine = is_ring() ? NULL : my_hazards();
    int claimed = size(mine), found = 0;
    while (begin_span(), pop(mine, 'o') == PWQ_OK)
        found++;
    CHECK(found <= claimed && size(mine) == 0);
}

static void run_programs(int capacity, const char *prelude, const char *const *programs) {
    set_exploring(false);
    memset(&test, 0, sizeof test);
    test.capacity = capacity;
    test.programs = programs;
    container *shared = test.shared = allocate(sizeof *shared);
    pwq_atomic_pair *slots = is_ring() ? allocate(capacity * sizeof *slots) : NULL;
    if (is_ring())
        pwq_ring_init(&shared->ring, slots, capacity);
    while (!is_ring() && !pwq_queue_init(&shared->queue))
        pwq_queue_destroy(&shared->queue);
    perform(prelude);
    if (!is_ring())
        pwq_hazards_clear(my_hazards());

    int threads = 0;
    while (programs[threads])
        threads++;
    set_exploring(true);
    run_together(threads, perform_one, NULL);
    set_exploring(false);

    drain();
    check_linearizable((model){.capacity = capacity}, fifo_rule);
    if (!is_ring())
        pwq_queue_destroy(&shared->queue);
    free(slots);
    free(shared);
}

#define RUN(capacity, prelude, ...)                                                                \
    run_programs(capacity, prelude, (const char *const[]){__VA_ARGS__, NULL})

/* Digits name only pushes of the prelude: another thread's place would not have been published. */
static void run_random_programs(int capacity, int most_pushes_first, const char *calls) {
    char texts[MOST_PROGRAMS][LONGEST_PROGRAM] = {{0}};
    const char *programs[MOST_PROGRAMS + 1] = {0};
    int pushes_first = pick(most_pushes_first + 1);
    for (int thread = 2 + pick(MOST_PROGRAMS - 1); thread-- > 0;) {
        for (int i = 2 + pick(5); i-- > 0;) {
            char name = pick(40) ? calls[pick((int)strlen(calls))] : 'c';
            texts[thread][i] = name != '#' ? name : pushes_first ? '1' + pick(pushes_first) : 'p';
        }
        programs[thread] = texts[thread];
    }
    run_programs(capacity, &"ppppppppp"[9 - pushes_first], programs);
}

SCENARIO(ring_with_one_producer_and_one_consumer, .deviations = ANY_NUMBER, .lock_free = true) {
    RUN(1 + pick(2), "", "pp", "oo");
}

SCENARIO(ring_with_two_producers, .deviations = 8, .lock_free = true) {
    RUN(1 + pick(3), "", "pp", "pp");
}

SCENARIO(ring_with_two_consumers, .deviations = ANY_NUMBER, .lock_free = true) {
    RUN(2, "pp", "o", "oo");
}

SCENARIO(ring_laps_a_stalled_thread, .deviations = 2, .lock_free = true) {
    RUN(1 + pick(3), "p", "po", "opopop", "dp");
}

SCENARIO(ring_declines_only_the_first_item, .deviations = 4, .lock_free = true) {
    RUN(2, "pp", "kk", "opop");
}

SCENARIO(ring_closes_at_one_instant, .deviations = 3, .lock_free = true) {
    RUN(1 + pick(2), "p", "cp", "pp", "ooo");
}

SCENARIO(ring_removal_races_with_pop_and_close, .deviations = 3, .lock_free = true) {
    RUN(2, "pp", "12", "opo", "kc");
}

SCENARIO(ring_with_random_programs, .seeds = 240000, .lock_free = true) {
    run_random_programs(1 + pick(4), 3, "ppppooodkrs#");
}

SCENARIO(queue_with_one_producer_and_one_consumer, .deviations = 3, .seeds = 20000,
         .lock_free = true) {
    RUN(UNBOUNDED, "p", "ppp", "ooo");
}

SCENARIO(queue_producers_race_to_link_a_segment, .deviations = 2, .seeds = 20000,
         .lock_free = true) {
    RUN(UNBOUNDED, "p", "pp", "ppp", "ooos");
}

SCENARIO(queue_frees_no_segment_that_is_being_read, .deviations = 1, .seeds = 20000,
         .lock_free = true) {
    RUN(UNBOUNDED, "pppp", "oo", "ooopp", "sk");
}

SCENARIO(queue_closes_at_one_instant, .deviations = 2, .seeds = 20000, .lock_free = true) {
    RUN(UNBOUNDED, pick(2) ? "p" : "", "cp", "ppp", "ooo");
}

SCENARIO(queue_removal_races_with_freeing_its_segment, .deviations = 3, .seeds = 20000,
         .lock_free = true) {
    RUN(UNBOUNDED, "pppp", "12", "oooo");
}

SCENARIO(queue_sweep_races_with_the_head, .deviations = 2, .seeds = 20000, .lock_free = true) {
    RUN(UNBOUNDED, "pppppppp", pick(2) ? "23" : "45", "ooooo");
}

SCENARIO(queue_sweep_races_with_the_tail, .deviations = 1, .seeds = 20000, .lock_free = true) {
    RUN(UNBOUNDED, "ppp2", "3", "pp", "oop");
}

/* One producer stalls before it moves the tail, and the other arrives in the middle of a scan. */
SCENARIO(queue_frees_no_segment_that_is_still_the_tail, .seeds = 300000, .lock_free = true) {
    bool by_sweep = pick(2);
    RUN(UNBOUNDED, by_sweep ? "ppp2" : "p", "p", "p", by_sweep ? "3" : "oo");
}

SCENARIO(queue_loses_nothing_when_allocations_fail, .deviations = 2, .seeds = 40000,
         .lock_free = true, .allocations_fail = true) {
    RUN(UNBOUNDED, "p", "ppp", "pooc");
}

SCENARIO(queue_with_random_programs, .seeds = 120000, .lock_free = true) {
    run_random_programs(UNBOUNDED, 9, pick(2) ? "pppooodkrs#" : "ppoor#####");
}
