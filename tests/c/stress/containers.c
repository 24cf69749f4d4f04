/* The ring, the queue and the handoff. Even threads produce and odd ones consume. */
#include "owner.h"
#include "stress.h"

#include <sched.h>

enum { ITEMS = 12000 };

/* Its fields are plain, so a container that fails to publish one shows as a data race. */
typedef struct {
    int producer, sequence, deliveries;
} parcel;

typedef struct {
    int producers, each;
    parcel parcels[ITEMS];
    pwq_atomic_u32 producers_done;
    pwq_ring ring;
    pwq_queue queue;
    pwq_waitset handoff;
    pwq_waitset not_empty;
    bool removes;
} traffic;

static traffic *create_traffic(int threads) {
    traffic *self = allocate(sizeof *self);
    self->producers = threads / 2;
    self->each = ITEMS / self->producers;
    return self;
}

static uintptr_t pack(traffic *self, int thread, int sequence) {
    parcel *item = &self->parcels[thread / 2 * self->each + sequence];
    item->producer = thread / 2;
    item->sequence = sequence;
    return (uintptr_t)item;
}

/* `expected` has, for each producer, the least sequence number that this consumer may yet see. */
static void deliver(uintptr_t word, int *expected) {
    parcel *item = (parcel *)word;
    CHECK(item->sequence >= expected[item->producer]);
    expected[item->producer] = item->sequence + 1;
    item->deliveries++;
}

static bool is_last_producer(traffic *self) {
    return (int)pwq_add(&self->producers_done, 1) + 1 == self->producers;
}

static void check_each_delivered_once(traffic *self) {
    for (int i = 0; i < self->producers * self->each; i++)
        CHECK(self->parcels[i].deliveries == 1);
    free(self);
}

static void use_ring(void *context, int thread) {
    traffic *self = context;
    if (thread % 2 == 0) {
        for (int i = 0; i < self->each; i++)
            while (pwq_ring_push(&self->ring, pack(self, thread, i), NULL) != PWQ_OK)
                sched_yield();
        if (is_last_producer(self))
            pwq_ring_close(&self->ring);
        return;
    }
    int expected[MOST_THREADS] = {0};
    uintptr_t item;
    for (pwq_status status;
         (status = pwq_ring_pop(&self->ring, PWQ_TAKE_ANY, &item)) != PWQ_CLOSED;)
        status == PWQ_OK ? deliver(item, expected) : (void)sched_yield();
}

THREADED_TEST(ring_delivers_each_item_once_and_in_order) {
    enum { CAPACITY = 100 };
    traffic *self = create_traffic(threads);
    pwq_atomic_pair *slots = allocate(CAPACITY * sizeof *slots);
    pwq_ring_init(&self->ring, slots, CAPACITY);
    run_together(threads, use_ring, self);
    CHECK(pwq_ring_pushed(&self->ring) == ITEMS / self->producers * (uint64_t)self->producers);
    CHECK(pwq_ring_popped(&self->ring) == pwq_ring_pushed(&self->ring));
    check_each_delivered_once(self);
    free(slots);
}

static void push_then_pop(void *ring, int thread) {
    uintptr_t item = (uintptr_t)thread + 1;
    for (int i = 0; i < 500; i++) {
        CHECK(pwq_ring_push(ring, item, NULL) == PWQ_OK);
        CHECK(pwq_ring_pop(ring, PWQ_TAKE_ANY, &item) == PWQ_OK);
    }
}

THREADED_TEST(ring_with_a_slot_for_each_thread_is_never_full_or_empty) {
    pwq_ring ring;
    pwq_atomic_pair *slots = allocate(threads * sizeof *slots);
    pwq_ring_init(&ring, slots, threads);
    run_together(threads, push_then_pop, &ring);
    free(slots);
}

TEST(ring_holds_exactly_its_capacity_on_every_lap) {
    for (uint32_t capacity = 1; capacity <= 70; capacity++) {
        pwq_ring ring;
        pwq_atomic_pair *slots = allocate(capacity * sizeof *slots);
        pwq_ring_init(&ring, slots, capacity);
        for (int lap = 0; lap < 3; lap++) {
            uintptr_t item;
            for (uintptr_t i = 1; i <= capacity; i++)
                CHECK(pwq_ring_push(&ring, i, NULL) == PWQ_OK);
            CHECK(pwq_ring_push(&ring, 1, NULL) == PWQ_FULL);
            for (uintptr_t i = 1; i <= capacity; i++)
                CHECK(pwq_ring_pop(&ring, PWQ_TAKE_ANY, &item) == PWQ_OK && item == i);
            CHECK(pwq_ring_pop(&ring, PWQ_TAKE_ANY, &item) == PWQ_EMPTY);
            push_then_pop(&ring, 0); /* so that the next lap starts elsewhere */
        }
        free(slots);
    }
}

static void produce_into_queue(traffic *self, int thread) {
    for (int i = 0; i < self->each; i++) {
        pwq_place place;
        uintptr_t item = pack(self, thread, i);
        CHECK(pwq_queue_push(&self->queue, my_hazards(), item, &place) == PWQ_OK);
        pwq_waitset_meet(&self->not_empty, &(uintptr_t){1}, NULL, PWQ_AT_BACK);
        if (self->removes && i % 8 && pwq_queue_remove(&self->queue, my_hazards(), item, &place))
            ((parcel *)item)->deliveries++;
    }
    if (is_last_producer(self)) {
        pwq_queue_close(&self->queue, my_hazards());
        pwq_waitset_wake_all(&self->not_empty);
    }
}

static void consume_from_queue(traffic *self) {
    int expected[MOST_THREADS] = {0};
    uintptr_t item;
    pwq_status status;
    while ((status = pwq_queue_pop(&self->queue, my_hazards(), PWQ_TAKE_ANY, &item)) !=
           PWQ_CLOSED) {
        if (status == PWQ_OK) {
            deliver(item, expected);
            continue;
        }
        pwq_waiter waiter;
        pwq_waitset_meet(&self->not_empty, &(uintptr_t){0}, &waiter, PWQ_AT_BACK);
        if (pwq_queue_pop(&self->queue, my_hazards(), PWQ_TAKE_NONE, &item) == PWQ_EMPTY)
            pwq_waiter_park(&waiter, PWQ_FOREVER);
        pwq_waitset_leave(&self->not_empty, &waiter);
    }
}

static void use_queue(void *context, int thread) {
    thread % 2 ? consume_from_queue(context) : produce_into_queue(context, thread);
}

static void run_queue(int threads, bool removes) {
    traffic *self = create_traffic(threads);
    self->removes = removes;
    CHECK(pwq_queue_init(&self->queue));
    run_together(threads, use_queue, self);
    CHECK(pwq_queue_size(&self->queue, my_hazards()) == 0);
    pwq_queue_destroy(&self->queue);
    check_each_delivered_once(self);
}

THREADED_TEST(queue_delivers_each_item_once_and_in_order) {
    run_queue(threads, false);
}

THREADED_TEST(queue_gives_an_item_to_a_pop_or_a_removal_but_not_both) {
    run_queue(threads, true);
}

/* Every third wait is short, so that leaving races with meeting. */
static uintptr_t meet(pwq_waitset *handoff, uintptr_t item, int number) {
    for (bool impatient = number % 3 == 0;; impatient = false) {
        pwq_waiter waiter;
        if (pwq_waitset_meet(handoff, &item, &waiter, number % 2 ? PWQ_AT_FRONT : PWQ_AT_BACK))
            return item;
        pwq_waiter_park(&waiter, impatient ? pwq_os_now() + PWQ_MICROSECOND : PWQ_FOREVER);
        if (!pwq_waitset_leave(handoff, &waiter))
            return waiter.item;
    }
}

static void use_handoff(void *context, int thread) {
    traffic *self = context;
    int expected[MOST_THREADS] = {0};
    for (int i = 0; i < self->each; i++)
        if (thread % 2)
            deliver(meet(&self->handoff, 0, i), expected);
        else
            CHECK(meet(&self->handoff, pack(self, thread, i), i) == 0);
}

THREADED_TEST(handoff_passes_each_item_to_one_taker) {
    traffic *self = create_traffic(threads);
    self->each /= 8;
    run_together(threads, use_handoff, self);
    check_each_delivered_once(self);
}
