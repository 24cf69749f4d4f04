/* Pushing and popping on containers that only threads attached to the interpreter ever touch.
 *
 * Where there is a GIL those threads take turns already, so the same ring code is compiled with
 * plain stores for its CAS, and needs no hazard pointer. Without a GIL these are the usual calls.
 */
#ifndef PYWORKQ_ATTACHED_H
#define PYWORKQ_ATTACHED_H

#include <Python.h>

#include "containers/queue.h"

pwq_status attached_ring_push(pwq_ring *ring, uintptr_t item);

/* These may also return PWQ_NO_MEMORY, for lack of a hazard record. */
pwq_status attached_queue_push(pwq_queue *queue, uintptr_t item);
/* Pops from `ring` until that is closed and drained, or has no slots, and then from `queue`. */
pwq_status attached_pop(pwq_ring *ring, pwq_queue *queue, uintptr_t required, uintptr_t *item);

#endif
