#include "containers/queue.h"

#include <stdlib.h>

/* In a segment's `next`. SEALED: the head is moving on, so the sweep must leave this link alone.
 * END, with no address: the queue is closed. */
enum { SEALED = 1, END = 2 };

enum { TAIL_HAZARD, HEAD_HAZARD };

static pwq_segment *segment_at(uintptr_t link) {
    return (pwq_segment *)(link & ~(uintptr_t)(SEALED | END));
}

static pwq_segment *create_segment(uint32_t capacity, uint64_t base) {
    size_t slot_size = sizeof(pwq_atomic_pair);
    size_t header = (sizeof(pwq_segment) + slot_size - 1) / slot_size * slot_size;
    pwq_segment *segment = (pwq_segment *)calloc(1, header + capacity * slot_size);
    if (segment) {
        segment->base = base;
        pwq_ring_init(&segment->ring, (pwq_atomic_pair *)((char *)segment + header), capacity);
    }
    return segment;
}

static pwq_segment *protect_tail(pwq_queue *queue, pwq_hazards *mine) {
    return (pwq_segment *)pwq_hazards_protect(mine, TAIL_HAZARD, &queue->tail);
}

static pwq_segment *protect_head(pwq_queue *queue, pwq_hazards *mine) {
    return (pwq_segment *)pwq_hazards_protect(mine, HEAD_HAZARD, &queue->head);
}

/* Fails harmlessly if another thread has already done it. */
static bool advance(pwq_atomic_word *end, pwq_segment *from, pwq_segment *to) {
    uintptr_t expected = (uintptr_t)from;
    return pwq_cas(end, &expected, (uintptr_t)to);
}

bool pwq_queue_init(pwq_queue *queue) {
    pwq_segment *first = create_segment(PWQ_SEGMENT_MIN, 0);
    pwq_store_relaxed(&queue->head, (uintptr_t)first);
    pwq_store_relaxed(&queue->tail, (uintptr_t)first);
    pwq_store_relaxed(&queue->sweep_at, PWQ_SEGMENT_MAX);
    return first != NULL;
}

void pwq_queue_destroy(pwq_queue *queue) {
    for (pwq_segment *each = segment_at(pwq_load(&queue->head)), *next; each; each = next) {
        next = segment_at(pwq_load(&each->next));
        free(each);
    }
    for (pwq_segment *each = segment_at(pwq_load(&queue->retired)), *next; each; each = next) {
        next = each->next_retired;
        free(each);
    }
}

static void list_as_retired(pwq_queue *queue, pwq_segment *segment) {
    uintptr_t first = pwq_load(&queue->retired);
    do
        segment->next_retired = (pwq_segment *)first;
    while (!pwq_cas(&queue->retired, &first, (uintptr_t)segment));
}

static void retire(pwq_queue *queue, pwq_segment *segment) {
    list_as_retired(queue, segment);
    /* Idle threads keep segments pinned. Scanning less often when many are pinned keeps the cost of
     * a retirement constant. The credit is only a heuristic, so it is relaxed. */
    uint32_t credit = pwq_load_relaxed(&queue->scan_credit), pinned = 0;
    if (credit > 0) {
        pwq_store_relaxed(&queue->scan_credit, credit - 1);
        return;
    }
    pwq_segment *each = segment_at(pwq_exchange(&queue->retired, 0));
    for (pwq_segment *next; each; each = next) {
        next = each->next_retired;
        if (pwq_hazards_cover((uintptr_t)each)) {
            list_as_retired(queue, each);
            pinned++;
        } else {
            free(each);
        }
    }
    pwq_store_relaxed(&queue->scan_credit, pinned / 2);
}

static pwq_status push_into(pwq_segment *segment, uintptr_t item, pwq_place *place) {
    if (!place)
        return pwq_ring_push(&segment->ring, item, NULL);
    place->segment = segment;
    place->base = segment->base;
    return pwq_ring_push(&segment->ring, item, &place->index);
}

/* Continues a push that `last` refused. PWQ_FULL means that the tail has moved: try again. */
static pwq_status push_beyond(pwq_queue *queue, pwq_segment *last, uintptr_t item,
                              pwq_place *place) {
    pwq_ring_close(&last->ring);
    uintptr_t next = pwq_load(&last->next);
    if (!next) {
        uint32_t capacity = last->ring.capacity * 2;
        pwq_segment *fresh = create_segment(capacity < PWQ_SEGMENT_MAX ? capacity : PWQ_SEGMENT_MAX,
                                            last->base + pwq_ring_pushed(&last->ring));
        if (!fresh)
            return PWQ_NO_MEMORY;
        push_into(fresh, item, place);
        if (pwq_cas(&last->next, &next, (uintptr_t)fresh)) {
            advance(&queue->tail, last, fresh);
            return PWQ_OK;
        }
        free(fresh);
    }
    if (next == END)
        return PWQ_CLOSED;
    advance(&queue->tail, last, segment_at(next));
    return PWQ_FULL;
}

pwq_status pwq_queue_push(pwq_queue *queue, pwq_hazards *mine, uintptr_t item, pwq_place *place) {
    for (;;) {
        pwq_segment *last = protect_tail(queue, mine);
        if (push_into(last, item, place) == PWQ_OK)
            return PWQ_OK;
        pwq_status status = push_beyond(queue, last, item, place);
        if (status != PWQ_FULL)
            return status;
    }
}

/* Moves the head past `drained`, which has a successor. */
static void unlink_head(pwq_queue *queue, pwq_hazards *mine, pwq_segment *drained) {
    pwq_segment *next = segment_at(pwq_or(&drained->next, SEALED));
    advance(&queue->tail, drained, next);
    uint64_t floor = pwq_load(&queue->floor);
    while (floor <= drained->base && !pwq_cas(&queue->floor, &floor, drained->base + 1)) {
    }
    if (advance(&queue->head, drained, next)) {
        pwq_hazards_clear(mine);
        retire(queue, drained);
    }
}

pwq_status pwq_queue_pop(pwq_queue *queue, pwq_hazards *mine, uintptr_t required, uintptr_t *item) {
    for (;;) {
        pwq_segment *first = protect_head(queue, mine);
        pwq_status status = pwq_ring_pop(&first->ring, required, item);
        if (status != PWQ_CLOSED)
            return status;
        uintptr_t next = pwq_load(&first->next);
        if (!segment_at(next))
            return next == END ? PWQ_CLOSED : PWQ_EMPTY;
        unlink_head(queue, mine, first);
    }
}

static int stop_at_any(uintptr_t item, void *context) {
    (void)item, (void)context;
    return 1;
}

/* Unlinks the inner segments that contain only holes, and returns how many segments it left. */
static uint64_t sweep(pwq_queue *queue, pwq_hazards *mine) {
    uint64_t kept = 0;
    pwq_segment *previous = protect_head(queue, mine);
    for (int slot = TAIL_HAZARD;;) {
        /* An unsealed link proves that the head has not reached the segment behind it. */
        uintptr_t link = pwq_hazards_protect(mine, slot, &previous->next);
        pwq_segment *segment = segment_at(link);
        if (!segment || link & SEALED)
            return kept;
        pwq_segment *following = segment_at(pwq_load(&segment->next));
        if (!following || pwq_load(&queue->tail) == link)
            return kept;
        if (pwq_ring_visit(&segment->ring, stop_at_any, NULL)) {
            kept++;
            previous = segment;
            slot = slot == TAIL_HAZARD ? HEAD_HAZARD : TAIL_HAZARD;
        } else if (advance(&previous->next, segment, following)) {
            pwq_store(&mine->slots[slot], 0);
            retire(queue, segment);
        }
    }
}

bool pwq_queue_remove(pwq_queue *queue, pwq_hazards *mine, uintptr_t item, const pwq_place *place) {
    /* The sweep cannot have taken the segment: an item leaves an inner one only through here. */
    pwq_store(&mine->slots[HEAD_HAZARD], (uintptr_t)place->segment);
    if (place->base < pwq_load(&queue->floor) ||
        !pwq_ring_remove(&place->segment->ring, place->index, item))
        return false;

    uint64_t removals = pwq_add(&queue->removals, 1) + 1;
    if (removals >= pwq_load(&queue->sweep_at) && !pwq_exchange(&queue->sweeping, 1)) {
        /* Waiting in proportion to the list's length keeps the cost of a removal constant. */
        pwq_store(&queue->sweep_at, removals + (sweep(queue, mine) / 4 + 1) * PWQ_SEGMENT_MAX);
        pwq_store(&queue->sweeping, 0);
    }
    return true;
}

void pwq_queue_close(pwq_queue *queue, pwq_hazards *mine) {
    for (;;) {
        pwq_segment *last = protect_tail(queue, mine);
        uintptr_t next = 0;
        if (pwq_cas(&last->next, &next, END) || next == END) {
            pwq_ring_close(&last->ring);
            return;
        }
        advance(&queue->tail, last, segment_at(next));
    }
}

uint64_t pwq_queue_pushed(pwq_queue *queue, pwq_hazards *mine) {
    pwq_segment *last = protect_tail(queue, mine);
    for (pwq_segment *next; (next = segment_at(pwq_load(&last->next)));) {
        advance(&queue->tail, last, next);
        last = protect_tail(queue, mine);
    }
    return last->base + pwq_ring_pushed(&last->ring);
}

uint64_t pwq_queue_size(pwq_queue *queue, pwq_hazards *mine) {
    uint64_t pushed = pwq_queue_pushed(queue, mine);
    pwq_segment *first = protect_head(queue, mine);
    uint64_t popped = first->base + pwq_ring_popped(&first->ring);
    return pushed > popped ? pushed - popped : 0;
}

int pwq_queue_visit(pwq_queue *queue, int (*visit)(uintptr_t item, void *context), void *context) {
    pwq_segment *each = segment_at(pwq_load(&queue->head));
    for (; each; each = segment_at(pwq_load(&each->next))) {
        int result = pwq_ring_visit(&each->ring, visit, context);
        if (result)
            return result;
    }
    return 0;
}
