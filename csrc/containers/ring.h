/* A lock-free FIFO ring of any exact capacity, for many producers and many consumers.
 *
 * Items are non-zero words. Each push has a ticket: a lap and a slot index. A slot is a stamp and
 * an item, changed together by one 128-bit CAS:
 *
 *     stamp = lap << 2 | CLOSED << 1 | FULL
 *
 * Without FULL the slot is vacant for that lap; with it, it contains that lap's item. A pop leaves
 * the slot vacant for the next lap. Zeroed memory is therefore an empty ring.
 *
 * Invariants. Tickets are pushed in order and popped in order: a thread tries a ticket only after
 * seeing that the one before it is done. `head` and `tail` are hints that are never ahead of the
 * truth. A stalled thread may set one back, and the stamps then lead the others forward again.
 *
 * A push or pop takes effect at its CAS; "full" and "empty" at the load of the stamp that shows
 * them. Nothing is claimed ahead of that, so a stalled thread blocks no one and causes no false
 * answer. CLOSED marks the slot of the first ticket that will never be pushed, and stays set.
 *
 * A full slot with a zero item is a hole, left by pwq_ring_remove. Pops skip holes; until then they
 * take up capacity.
 */
#ifndef PWQ_RING_H
#define PWQ_RING_H

#include "containers/status.h"
#include "os/atomic.h"

enum { PWQ_STAMP_FULL = 1, PWQ_STAMP_CLOSED = 2, PWQ_STAMP_LAP_SHIFT = 2 };

/* What a pop may require: any item, none, one that has some of the tag bits, or one exact item. */
#define PWQ_TAG_BITS ((uintptr_t)7)
#define PWQ_TAKE_ANY ((uintptr_t)0)
#define PWQ_TAKE_NONE UINTPTR_MAX

typedef struct {
    pwq_atomic_pair *slots; /* borrowed */
    uint32_t capacity;
    uint32_t index_bits; /* a ticket is lap << index_bits | index */
    char apart_tail[PWQ_CACHE_LINE];
    /* Each release store of a hint pairs with the acquire load that starts an operation, which
     * therefore sees the CAS that finished the previous ticket. */
    pwq_atomic_u64 tail;
    char apart_head[PWQ_CACHE_LINE];
    pwq_atomic_u64 head;
    char apart_next[PWQ_CACHE_LINE];
} pwq_ring;

/* `slots` is zeroed memory for `capacity` slots, from 1 to 2^31. */
void pwq_ring_init(pwq_ring *ring, pwq_atomic_pair *slots, uint32_t capacity);

/* Every later push fails. Pops drain the ring and then return PWQ_CLOSED. */
void pwq_ring_close(pwq_ring *ring);

/* Turns `item` into a hole if slot `index` still has it. The item must be unique in the ring. */
bool pwq_ring_remove(pwq_ring *ring, uint32_t index, uintptr_t item);

/* How many pushes, and how many pops, there had been at some moment during the call. */
uint64_t pwq_ring_pushed(pwq_ring *ring);
uint64_t pwq_ring_popped(pwq_ring *ring);

/* Calls `visit` on the items, in no order, and stops at its first non-zero result, which it
 * returns. An item that is pushed or popped meanwhile may or may not be seen. */
int pwq_ring_visit(pwq_ring *ring, int (*visit)(uintptr_t item, void *context), void *context);

static inline uint32_t pwq_ring_index(const pwq_ring *ring, uint64_t ticket) {
    return (uint32_t)(ticket & ((UINT64_C(1) << ring->index_bits) - 1));
}

static inline uint64_t pwq_ring_ticket_after(const pwq_ring *ring, uint64_t lap, uint32_t index) {
    return index + 1 < ring->capacity ? (lap << ring->index_bits) + index + 1
                                      : (lap + 1) << ring->index_bits;
}

/* Moves *ticket on to the first one not yet pushed, and returns the stamp of its slot. */
static inline uint64_t pwq_ring_seek_tail(pwq_ring *ring, uint64_t *ticket) {
    for (;;) {
        uint32_t index = pwq_ring_index(ring, *ticket);
        uint64_t stamp = pwq_load(&ring->slots[index].stamp);
        uint64_t laps_pushed = (stamp >> PWQ_STAMP_LAP_SHIFT) + (stamp & PWQ_STAMP_FULL);
        if (laps_pushed <= *ticket >> ring->index_bits)
            return stamp;
        *ticket = pwq_ring_ticket_after(ring, laps_pushed - 1, index);
    }
}

/* Moves *ticket on to the first one not yet popped, and returns the stamp of its slot. */
static inline uint64_t pwq_ring_seek_head(pwq_ring *ring, uint64_t *ticket) {
    for (;;) {
        uint32_t index = pwq_ring_index(ring, *ticket);
        uint64_t stamp = pwq_load(&ring->slots[index].stamp);
        uint64_t laps_popped = stamp >> PWQ_STAMP_LAP_SHIFT;
        if (laps_popped <= *ticket >> ring->index_bits)
            return stamp;
        *ticket = pwq_ring_ticket_after(ring, laps_popped - 1, index);
    }
}

/* PWQ_OK, PWQ_FULL or PWQ_CLOSED. `placed`, if given, gets the slot's index before the item can be
 * seen, so it may point into the item. */
static inline pwq_status pwq_ring_push(pwq_ring *ring, uintptr_t item, uint32_t *placed) {
    uint64_t ticket = pwq_load_acquire(&ring->tail);
    for (;;) {
        uint64_t stamp = pwq_ring_seek_tail(ring, &ticket);
        if (stamp & (PWQ_STAMP_CLOSED | PWQ_STAMP_FULL))
            return stamp & PWQ_STAMP_CLOSED ? PWQ_CLOSED : PWQ_FULL;
        uint32_t index = pwq_ring_index(ring, ticket);
        if (placed)
            *placed = index;
        if (pwq_pair_cas(&ring->slots[index], stamp, 0, stamp | PWQ_STAMP_FULL, item)) {
            uint64_t lap = stamp >> PWQ_STAMP_LAP_SHIFT;
            pwq_store_release(&ring->tail, pwq_ring_ticket_after(ring, lap, index));
            return PWQ_OK;
        }
    }
}

/* Takes the first item if it is as `required` (PWQ_OK), and otherwise only shows it
 * (PWQ_DECLINED). With no item: PWQ_EMPTY, or PWQ_CLOSED if there will never be one. */
static inline pwq_status pwq_ring_pop(pwq_ring *ring, uintptr_t required, uintptr_t *item) {
    uint64_t ticket = pwq_load_acquire(&ring->head);
    for (;;) {
        uint64_t stamp = pwq_ring_seek_head(ring, &ticket);
        if (!(stamp & PWQ_STAMP_FULL))
            return stamp & PWQ_STAMP_CLOSED ? PWQ_CLOSED : PWQ_EMPTY;
        uint32_t index = pwq_ring_index(ring, ticket);
        pwq_atomic_pair *slot = &ring->slots[index];
        uintptr_t found = pwq_load(&slot->item);
        if (found && (required > PWQ_TAG_BITS ? found : found & required) != required) {
            if (pwq_load(&slot->stamp) != stamp)
                continue; /* the item may belong to a later lap */
            *item = found;
            return PWQ_DECLINED;
        }
        uint64_t lap = stamp >> PWQ_STAMP_LAP_SHIFT;
        uint64_t vacant = (lap + 1) << PWQ_STAMP_LAP_SHIFT | (stamp & PWQ_STAMP_CLOSED);
        if (pwq_pair_cas(slot, stamp, found, vacant, 0)) {
            ticket = pwq_ring_ticket_after(ring, lap, index);
            pwq_store_release(&ring->head, ticket);
            if (found) {
                *item = found;
                return PWQ_OK;
            }
        }
    }
}

#endif
