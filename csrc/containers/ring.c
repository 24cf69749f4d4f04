#include "containers/ring.h"

void pwq_ring_init(pwq_ring *ring, pwq_atomic_pair *slots, uint32_t capacity) {
    ring->slots = slots;
    ring->capacity = capacity;
    ring->index_bits = 0;
    while (UINT64_C(1) << ring->index_bits < capacity)
        ring->index_bits++;
    pwq_store_relaxed(&ring->tail, 0);
    pwq_store_relaxed(&ring->head, 0);
}

void pwq_ring_close(pwq_ring *ring) {
    uint64_t ticket = pwq_load_acquire(&ring->tail);
    for (;;) {
        uint64_t stamp = pwq_ring_seek_tail(ring, &ticket);
        if (stamp & PWQ_STAMP_CLOSED)
            return;
        pwq_atomic_pair *slot = &ring->slots[pwq_ring_index(ring, ticket)];
        uintptr_t item = pwq_load(&slot->item);
        if (pwq_pair_cas(slot, stamp, item, stamp | PWQ_STAMP_CLOSED, item))
            return;
    }
}

bool pwq_ring_remove(pwq_ring *ring, uint32_t index, uintptr_t item) {
    pwq_atomic_pair *slot = &ring->slots[index];
    for (;;) {
        uint64_t stamp = pwq_load(&slot->stamp);
        if (pwq_load(&slot->item) != item)
            return false;
        if (pwq_pair_cas(slot, stamp, item, stamp, 0))
            return true;
    }
}

static uint64_t tickets_before(const pwq_ring *ring, uint64_t ticket) {
    return (ticket >> ring->index_bits) * ring->capacity + pwq_ring_index(ring, ticket);
}

uint64_t pwq_ring_pushed(pwq_ring *ring) {
    uint64_t ticket = pwq_load_acquire(&ring->tail);
    pwq_ring_seek_tail(ring, &ticket);
    return tickets_before(ring, ticket);
}

uint64_t pwq_ring_popped(pwq_ring *ring) {
    uint64_t ticket = pwq_load_acquire(&ring->head);
    pwq_ring_seek_head(ring, &ticket);
    return tickets_before(ring, ticket);
}

int pwq_ring_visit(pwq_ring *ring, int (*visit)(uintptr_t item, void *context), void *context) {
    uint64_t first = pwq_ring_popped(ring), count = pwq_ring_pushed(ring) - first;
    for (uint64_t i = 0; i < count && i < ring->capacity; i++) {
        uintptr_t item = pwq_load(&ring->slots[(first + i) % ring->capacity].item);
        int result = item ? visit(item, context) : 0;
        if (result)
            return result;
    }
    return 0;
}
