/* A parallel loop: function(start, stop, ...) over [0, size), in chunks claimed in order.
 *
 * The loop is one task of its pool. The worker that takes it leads: it opens the loop, runs chunks,
 * and waits for the last one to end. Helpers are entries queued right behind that task. They occupy
 * no capacity, but count as demand, so the pool grows for them and a closed pool keeps its workers.
 * The leader waits only for chunks that are already running, so the loop ends whether or not any
 * helper comes.
 *
 * A thread needs a slot to run chunks, and the leader and each helper have one. A participant is a
 * thread that waits for the loop's task. It gets its slot by removing a helper from the run queue,
 * and like a helper runs nothing until the leader has opened the loop. Each slot has a total of its
 * own, which the leader reads after the last chunk.
 *
 * A chunk is claimed at the update of `next`. A helper may outlive the task, so the loop has a
 * reference count; but it calls the function only for a claimed chunk, while the leader waits.
 */
#ifndef PWQ_LOOP_H
#define PWQ_LOOP_H

#include "native/function.h"
#include "native/total.h"
#include "pool/pool.h"

typedef struct pwq_loop pwq_loop;
typedef struct pwq_slot pwq_slot;

/* Points to a word of the calling thread's, which is set once the function has failed there. */
typedef void *const *pwq_error_slot;

/* How a loop learns that its function has failed. Each thread calls `begin` before its first chunk
 * and `end` after its last. `end` gives the native task its error if the slot is set. Once the task
 * has an error, the chunks that nobody has claimed are skipped. */
typedef struct {
    pwq_error_slot (*begin)(pwq_native *native);
    void (*end)(pwq_native *native, pwq_error_slot raised);
} pwq_watch;

typedef struct {
    uint64_t chunk; /* below 2**63. Zero leaves the sizes to the loop. */
    uint32_t team;  /* the most threads that may work on the loop, and at least one */
    pwq_reduction reduction;
    pwq_watch watch;
    bool
        expects_participant; /* the leader first polls for one, so that no worker is woken for it */
} pwq_loop_options;

/* Copies the function and its arguments, of which the first two are ignored. `size` is below 2**63.
 * NULL if there is no memory. The loop begins with the pwq_native of its task. Running that, once
 * at most, leads the loop, and returns when every chunk has run or been skipped. */
pwq_loop *pwq_loop_create(const pwq_function *function, const uint64_t *arguments, uint64_t size,
                          const pwq_loop_options *options);

/* Call this once, after the task is accepted. Then ask pwq_pool_short_of_workers. */
void pwq_loop_queue_helpers(pwq_loop *loop, pwq_pool *pool, pwq_hazards *mine);

/* The result of a loop with a reduction, once its task has run. It lives as long as the loop. */
const pwq_total *pwq_loop_total(const pwq_loop *loop);

/* For a thread that waits for `awaited`, the loop's task. NULL if no helper is queued. A
 * participant keeps the loop and its pool alive until it leaves. */
pwq_slot *pwq_loop_take_slot(pwq_loop *loop, pwq_hazards *mine, pwq_task *awaited);

/* Takes a pwq_slot. Waits for the loop to open, runs chunks, and waits for its task. Returns
 * whether that has ended. It may return early, and does so between chunks at the deadline. */
bool pwq_loop_participate(void *slot, uint64_t deadline);

/* Queues the helper again if chunks are left, and returns whether it did: if so, ask
 * pwq_pool_short_of_workers. */
bool pwq_loop_leave_slot(pwq_slot *slot, pwq_hazards *mine);

/* For a loop that has been led or never will be. Its pool must be alive. */
void pwq_loop_withdraw_helpers(pwq_loop *loop);

/* Drops the creator's reference. */
void pwq_loop_release(pwq_loop *loop);

#endif
