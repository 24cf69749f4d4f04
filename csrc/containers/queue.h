/* An unbounded FIFO queue: a linked list of rings. Lock-free, apart from the allocator.
 *
 * While consumers keep up, one ring is reused and nothing is allocated. A producer that finds it
 * full closes it and links a larger one, which already contains the item. A consumer that has
 * drained a closed ring unlinks it, and it is freed once no hazard pointer covers it.
 *
 * Invariants. Every segment but the last is closed. `tail` is the last segment or the one before
 * it, and `head` never passes `tail`. A segment's `base` is the number of pushes before its first,
 * so bases rise along the list. No segment at or above `floor` has been retired from the front.
 *
 * A push takes effect in the ring, or at the CAS that links a new segment; a pop, in the ring. A
 * stalled thread leaves only steps that the others finish for it, and pins two segments, besides
 * any that it was about to free.
 *
 * An item can be removed from the middle, which leaves a hole. Now and then a remover unlinks the
 * segments that contain only holes, so pushing and removing for ever takes constant memory. One
 * thread sweeps at a time; if it stalls, the others skip the sweep.
 */
#ifndef PWQ_QUEUE_H
#define PWQ_QUEUE_H

#include "containers/hazard.h"
#include "containers/ring.h"

/* Tests shrink these, to cross from segment to segment after a few items. */
#ifndef PWQ_SEGMENT_MIN
#define PWQ_SEGMENT_MIN 32
#define PWQ_SEGMENT_MAX 1024
#endif

typedef struct pwq_segment {
    pwq_atomic_word next;
    struct pwq_segment *next_retired;
    uint64_t base;
    pwq_ring ring;
} pwq_segment;

/* Where an item was put. */
typedef struct {
    pwq_segment *segment; /* may dangle: check `base` against the queue's floor first */
    uint64_t base;
    uint32_t index;
} pwq_place;

typedef struct {
    pwq_atomic_word head;
    pwq_atomic_word tail;
    char apart[PWQ_CACHE_LINE];
    pwq_atomic_u64 floor;
    pwq_atomic_word retired;    /* unlinked segments that wait to be freed */
    pwq_atomic_u32 scan_credit; /* retirements to let pass before the next scan */
    pwq_atomic_u32 sweeping;
    pwq_atomic_u64 removals;
    pwq_atomic_u64 sweep_at; /* the count of removals at which a sweep is due */
} pwq_queue;

/* `queue` must be zeroed. False if there is no memory; destroying it is then still allowed. */
bool pwq_queue_init(pwq_queue *queue);

/* No other thread may be using the queue. Items left in it are forgotten. */
void pwq_queue_destroy(pwq_queue *queue);

/* PWQ_OK, PWQ_CLOSED or PWQ_NO_MEMORY. `place`, if given, is filled before the item can be seen. */
pwq_status pwq_queue_push(pwq_queue *queue, pwq_hazards *mine, uintptr_t item, pwq_place *place);

/* As pwq_ring_pop. */
pwq_status pwq_queue_pop(pwq_queue *queue, pwq_hazards *mine, uintptr_t required, uintptr_t *item);

/* Takes `item` out, unless a pop got it first. Call it at most once for each push. */
bool pwq_queue_remove(pwq_queue *queue, pwq_hazards *mine, uintptr_t item, const pwq_place *place);

/* As pwq_ring_close. */
void pwq_queue_close(pwq_queue *queue, pwq_hazards *mine);

/* As pwq_ring_pushed. */
uint64_t pwq_queue_pushed(pwq_queue *queue, pwq_hazards *mine);

/* Pushes less pops, so removed items count until a pop has passed them. Exact when at rest. */
uint64_t pwq_queue_size(pwq_queue *queue, pwq_hazards *mine);

/* As pwq_ring_visit, but no other thread may pop or remove meanwhile. */
int pwq_queue_visit(pwq_queue *queue, int (*visit)(uintptr_t item, void *context), void *context);

#endif
