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

/* Points to a word of the calling thread's, which is not NULL once the function has failed there.
 */
typedef void *const *pwq_alarm;

/* How a loop learns that its function has failed. Each thread calls `begin` before its first chunk
 * and `end` after its last. `end` sets the native task's error if the alarm's word is set. Once the
 * task has an error, the chunks that nobody has claimed are skipped. */
typedef struct {
    pwq_native *native;
    pwq_alarm (*begin)(pwq_native *native);
    void (*end)(pwq_native *native, pwq_alarm alarm);
} pwq_watch;

/* Copies the function and its arguments, of which the first two are ignored. `size` and `chunk` are
 * below 2**63, and a `chunk` of zero leaves the sizes to the loop. `team`, at least one, is the
 * most threads that may work on it. NULL if there is no memory. */
pwq_loop *pwq_loop_create(const pwq_function *function, const uint64_t *arguments, uint64_t size,
                          uint64_t chunk, uint32_t team, pwq_reduction reduction);

/* Call this before the loop is shared. Without it, the loop assumes that no call fails. */
void pwq_loop_watch(pwq_loop *loop, pwq_watch watch);

/* Queues the helpers, once, after the task is accepted. Then ask pwq_pool_short_of_workers. */
void pwq_loop_enlist(pwq_loop *loop, pwq_pool *pool, pwq_hazards *mine);

/* Runs the loop as its leader, once at most. Returns when every chunk has run or been skipped. */
void pwq_loop_lead(pwq_loop *loop);

/* The result of a loop with a reduction, after pwq_loop_lead. It lives as long as the loop. */
const pwq_total *pwq_loop_total(const pwq_loop *loop);

/* For the task's `linger`: polls for a participant, so that no worker is woken for its slot. */
void pwq_loop_expect_participant(pwq_loop *loop);

/* NULL if no helper is queued. A participant keeps the loop and its pool alive until it leaves. */
pwq_slot *pwq_loop_take_slot(pwq_loop *loop, pwq_hazards *mine);

/* Waits for the loop to open, and runs chunks. Returns true once none is left for this participant
 * or `awaited` has ended. Returns false, between chunks, at the deadline. May be repeated. */
bool pwq_loop_attend(pwq_slot *slot, pwq_task *awaited, uint64_t deadline);

/* Queues the helper again if chunks are left, and returns whether it did: if so, ask
 * pwq_pool_short_of_workers. */
bool pwq_loop_leave_slot(pwq_slot *slot, pwq_hazards *mine);

/* Withdraws the helpers of a loop that has been led or never will be. Its pool must be alive. */
void pwq_loop_dismiss(pwq_loop *loop);

/* Drops the creator's reference. */
void pwq_loop_release(pwq_loop *loop);

#endif
