#include <Python.h>

#include "os/atomic.h"

#ifndef Py_GIL_DISABLED
/* For the inline functions of ring.h, in this file alone. */
#define pwq_pair_cas(pair, old_stamp, old_item, new_stamp, new_item)                               \
    (pwq_store_relaxed(&(pair)->stamp, new_stamp), pwq_store_relaxed(&(pair)->item, new_item), true)
#endif

#include "attached.h"
#include "gil.h"

static pwq_ring *ring_at(pwq_atomic_word *end) {
    return &((pwq_segment *)pwq_load_relaxed(end))->ring;
}

pwq_status attached_ring_push(pwq_ring *ring, uintptr_t item) {
    return pwq_ring_push(ring, item, NULL);
}

pwq_status attached_queue_push(pwq_queue *queue, uintptr_t item) {
    if (THREADS_TAKE_TURNS && pwq_ring_push(ring_at(&queue->tail), item, NULL) == PWQ_OK)
        return PWQ_OK;
    pwq_hazards *mine = pwq_hazards_mine();
    return mine ? pwq_queue_push(queue, mine, item, NULL) : PWQ_NO_MEMORY;
}

pwq_status attached_pop(pwq_ring *ring, pwq_queue *queue, uintptr_t required, uintptr_t *item) {
    pwq_status status = ring->slots ? pwq_ring_pop(ring, required, item) : PWQ_CLOSED;
    if (status != PWQ_CLOSED)
        return status;
    if (THREADS_TAKE_TURNS && pwq_ring_pop(ring_at(&queue->head), required, item) == PWQ_OK)
        return PWQ_OK;
    pwq_hazards *mine = pwq_hazards_mine();
    return mine ? pwq_queue_pop(queue, mine, required, item) : PWQ_NO_MEMORY;
}
