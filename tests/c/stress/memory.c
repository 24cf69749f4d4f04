/* The queue's memory follows its present size, and not its largest. */
#include "owner.h"
#include "stress.h"

enum { BURST = 120 * PWQ_SEGMENT_MAX };

/* An upper bound on the bytes of that many segments. */
static size_t segments(size_t count) {
    return count * (sizeof(pwq_segment) + (PWQ_SEGMENT_MAX + 1) * sizeof(pwq_atomic_pair));
}

typedef struct {
    pwq_queue queue;
    int each;
} burst;

static void fill(void *context, int thread) {
    burst *self = context;
    for (int i = 0; i < self->each; i++)
        CHECK(pwq_queue_push(&self->queue, my_hazards(), thread + 1, NULL) == PWQ_OK);
}

static void drain(void *context, int thread) {
    (void)thread;
    burst *self = context;
    uintptr_t item;
    for (int i = 0; i < self->each; i++)
        CHECK(pwq_queue_pop(&self->queue, my_hazards(), PWQ_TAKE_ANY, &item) == PWQ_OK);
}

THREADED_TEST(queue_gives_memory_back_after_a_burst) {
    burst self = {.each = BURST / threads};
    size_t before = bytes_in_use();
    CHECK(pwq_queue_init(&self.queue));
    run_together(threads, fill, &self);
    CHECK(bytes_in_use() - before > segments(100));
    run_together(threads, drain, &self);
    CHECK(bytes_in_use() - before < segments(4 * threads + 2));
    /* What was pinned at the last scan waits for the next one, so cause some. */
    self.each = PWQ_SEGMENT_MAX + 1;
    for (int i = 0; i < 20; i++) {
        fill(&self, 0);
        drain(&self, 0);
    }
    CHECK(bytes_in_use() - before < segments(4) + threads * sizeof(pwq_hazards));
    pwq_queue_destroy(&self.queue);
}

TEST(queue_allocates_nothing_while_consumers_keep_up) {
    burst self = {.each = PWQ_SEGMENT_MIN};
    CHECK(pwq_queue_init(&self.queue));
    my_hazards();
    size_t before = bytes_in_use();
    for (int i = 0; i < 1000; i++) {
        fill(&self, 0);
        CHECK(bytes_in_use() == before);
        drain(&self, 0);
    }
    pwq_queue_destroy(&self.queue);
}

static void push_and_remove(void *context, int thread) {
    burst *self = context;
    for (int i = 0; i < self->each; i++) {
        pwq_place place;
        CHECK(pwq_queue_push(&self->queue, my_hazards(), thread + 2, &place) == PWQ_OK);
        CHECK(pwq_queue_remove(&self->queue, my_hazards(), thread + 2, &place));
    }
}

THREADED_TEST(queue_takes_constant_memory_under_endless_push_and_remove) {
    burst self = {.each = BURST / threads};
    size_t before = bytes_in_use();
    CHECK(pwq_queue_init(&self.queue));
    CHECK(pwq_queue_push(&self.queue, my_hazards(), 1, NULL) == PWQ_OK);
    run_together(threads, push_and_remove, &self);
    /* A preempted sweeper lets segments pile up for a while, so measure on one thread. */
    self.each = PWQ_SEGMENT_MAX;
    for (int i = 0; i < 60; i++) {
        push_and_remove(&self, 0);
        CHECK(i < 40 || bytes_in_use() - before < segments(8) + threads * sizeof(pwq_hazards));
    }
    uintptr_t item;
    CHECK(pwq_queue_pop(&self.queue, my_hazards(), PWQ_TAKE_ANY, &item) == PWQ_OK && item == 1);
    CHECK(pwq_queue_pop(&self.queue, my_hazards(), PWQ_TAKE_ANY, &item) == PWQ_EMPTY);
    pwq_queue_destroy(&self.queue);
}

static void adopt_hazards(void *context, int thread) {
    (void)context, (void)thread;
    my_hazards();
}

TEST(a_thread_that_ends_leaves_its_hazard_record_to_the_next) {
    run_together(1, adopt_hazards, NULL);
    size_t before = bytes_in_use();
    for (int i = 0; i <= 2 * MOST_THREADS; i++)
        run_together(1, adopt_hazards, NULL);
    CHECK(bytes_in_use() == before);
}
