/* A thread that skips a ticket on the word of a hint must see all that came before that ticket. */
#include "containers/ring.h"
#include "explore.h"

typedef struct {
    pwq_ring ring;
    pwq_atomic_pair slots[4];
    int note;
    bool by_counting;
} hinted;

/* The ring starts with two items. Thread 0 leaves a note and then pushes or pops; thread 1 reads
 * the note if it comes second, having touched only the slot after thread 0's. */

static void push_after_note(void *context, int thread) {
    hinted *self = context;
    uint32_t index;
    if (thread == 0) {
        self->note = 1;
        pwq_ring_push(&self->ring, 3, NULL);
    } else if (self->by_counting ? pwq_ring_pushed(&self->ring) == 3
                                 : pwq_ring_push(&self->ring, 4, &index) == PWQ_OK && index == 3) {
        CHECK(self->note == 1);
    }
}

static void pop_after_note(void *context, int thread) {
    hinted *self = context;
    uintptr_t item;
    if (thread == 0) {
        self->note = 1;
        pwq_ring_pop(&self->ring, PWQ_TAKE_ANY, &item);
    } else if (self->by_counting
                   ? pwq_ring_popped(&self->ring) == 1
                   : pwq_ring_pop(&self->ring, PWQ_TAKE_ANY, &item) == PWQ_OK && item == 2) {
        CHECK(self->note == 1);
    }
}

SCENARIO(ring_hints_order_memory, .deviations = ANY_NUMBER, .lock_free = true) {
    hinted *self = allocate(sizeof *self);
    self->by_counting = pick(2);
    pwq_ring_init(&self->ring, self->slots, 4);
    pwq_ring_push(&self->ring, 1, NULL);
    pwq_ring_push(&self->ring, 2, NULL);
    run_together(2, pick(2) ? push_after_note : pop_after_note, self);
    free(self);
}
