/* Hazard pointers: how a thread tells the others not to free what it is reading.
 *
 * Each thread owns one record. Records are never freed; a thread that ends leaves its own to the
 * next one. A slot stays set after the operation, so that the next one on the same block needs no
 * fence. A thread, stalled or idle, therefore pins at most PWQ_HAZARD_SLOTS blocks and delays no
 * one.
 *
 * Reader: store the slot, then check that the block is still reachable. Reclaimer: unlink the
 * block, then scan the slots. Both are sequentially consistent, so one of them sees the other.
 *
 * The record also says when its thread is in transit: between two steps on a structure that others
 * may need to see both of. The mark costs no fence, because the first step, a CAS, publishes it.
 */
#ifndef PWQ_HAZARD_H
#define PWQ_HAZARD_H

#include "os/os.h"

enum { PWQ_HAZARD_SLOTS = 2 };

typedef struct pwq_hazards {
    pwq_atomic_word slots[PWQ_HAZARD_SLOTS]; /* written by the owner alone */
    pwq_atomic_word transit;                 /* written by the owner alone */
    pwq_atomic_u32 owned;
    struct pwq_hazards *next; /* fixed once the record is listed */
    char apart[PWQ_CACHE_LINE];
} pwq_hazards;

pwq_hazards *pwq_hazards_adopt(void);

/* The calling thread's record, or NULL if there is no memory for one. */
static inline pwq_hazards *pwq_hazards_mine(void) {
    pwq_hazards *mine = (pwq_hazards *)pwq_os_thread_get();
    return mine ? mine : pwq_hazards_adopt();
}

/* Reads `source` and keeps that block alive until the slot is next used. */
static inline uintptr_t pwq_hazards_protect(pwq_hazards *mine, int slot, pwq_atomic_word *source) {
    for (;;) {
        uintptr_t block = pwq_load(source);
        if (pwq_load_relaxed(&mine->slots[slot]) == block)
            return block;
        pwq_store(&mine->slots[slot], block);
    }
}

void pwq_hazards_clear(pwq_hazards *mine);

/* Whether any thread may still be reading an unlinked block. */
bool pwq_hazards_cover(uintptr_t block);

/* A transit is short and runs no user code. */
static inline void pwq_transit_begin(pwq_hazards *mine, const void *structure) {
    pwq_store_release(&mine->transit, (uintptr_t)structure);
}

/* Release: pairs with the load in pwq_transit_await. */
static inline void pwq_transit_end(pwq_hazards *mine) {
    pwq_store_release(&mine->transit, 0);
}

/* Waits for each transit of `structure` whose first step the caller has seen. */
void pwq_transit_await(const void *structure);

#endif
