/* How tasks get into a pool, wait for room, and leave without running.
 *
 * Room taken = accepted - (completed + cancelled + dropped), all of which only rise. A submit reads
 * `accepted` first, so its sum can only be too low: a refusal was true at that read. It takes
 * effect at the CAS on `accepted`, which also fails once the pool is closed. Room is counted apart
 * from the run queue, so that a resize moves no task and a large bound allocates nothing.
 *
 * The wait queue. Tasks that wait for room stand in a queue of their own. Whoever frees room moves
 * them over, in order, and no submit overtakes them: while there is a line, the pool is full.
 *
 * A task is in transit (hazard.h) from taking room until it is in the run queue, and from leaving
 * that until it is running. Whoever empties a closed pool waits for transits before and after.
 *
 * A submit that succeeds gives the pool one reference to the task. It passes to whoever takes the
 * task out of the run queue or the wait queue.
 */
#ifndef PWQ_ADMISSION_H
#define PWQ_ADMISSION_H

#include "pool/state.h"

/* PWQ_OK, PWQ_KEPT, PWQ_FULL, PWQ_CLOSED or PWQ_NO_MEMORY. The task must be pending and not yet
 * shared. After PWQ_OK, PWQ_KEPT or PWQ_NO_MEMORY, ask pwq_pool_short_of_workers. */
pwq_status pwq_pool_submit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* As pwq_pool_submit, but past the bound and the wait queue, so never PWQ_FULL. */
pwq_status pwq_pool_force_enqueue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* As pwq_pool_submit, but takes over the room of the oldest task of the lowest priority, unless
 * that is above its own. Whatever the status, *evicted and *claimed are as from pwq_pool_evict. */
pwq_status pwq_pool_replace_oldest(pwq_pool *pool, pwq_hazards *mine, pwq_task *task,
                                   pwq_task **evicted, bool *claimed);

/* Puts the task in the wait queue, from which it may be admitted at once: watch PWQ_WAITING.
 * PWQ_OK, PWQ_CLOSED or PWQ_NO_MEMORY. The caller keeps a reference of its own during the call. */
pwq_status pwq_pool_join_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* Takes the task and its reference out of the wait queue; false if it is no longer there. */
bool pwq_pool_leave_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* Admits a task from the wait queue out of turn and past the bound. Returns false if the task is no
 * longer there, the pool is closed or there is no memory. The caller keeps a reference. */
bool pwq_pool_force_admit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

typedef enum {
    PWQ_NOT_THERE,           /* the task had started, or had already left */
    PWQ_WITHDRAWN,           /* it will not run; another thread gets the pool's reference */
    PWQ_WITHDRAWN_AND_OWNED, /* it will not run; the caller gets the pool's reference */
} pwq_withdrawal;

/* Takes a task out of the run queue, the wait queue or its hold, still pending, and frees its room.
 */
pwq_withdrawal pwq_pool_withdraw(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, pwq_exit exit);

/* Takes a task out of its hold alone. After true, the caller has the pool's reference, and frees
 * its room. */
bool pwq_pool_take_deferred(pwq_pool *pool, pwq_task *task);

/* Takes out the first task, still pending, and frees its room. NULL if there is none or, with
 * `only_if_expired`, if it is within the queue timeout. *claimed is false if it had been withdrawn
 * meanwhile: then the caller only drops the reference. */
pwq_task *pwq_pool_evict(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit, bool only_if_expired,
                         bool *claimed);

/* Whether any task waits for room. Once false of a closed pool, it stays so. */
bool pwq_pool_has_waiting(pwq_pool *pool);

enum { PWQ_BATCH_SIZE = 64 };
typedef struct {
    uint32_t unless; /* for the caller to set: a task with any of these flags stays */
    uint32_t count;
    pwq_task *tasks[PWQ_BATCH_SIZE];
} pwq_batch;

/* Takes the first tasks and their references out of the wait queue; false if there are none. */
bool pwq_pool_evict_waiting(pwq_pool *pool, pwq_hazards *mine, pwq_batch *batch);

/* Frees the room of a task that the caller has claimed. */
void pwq_pool_release_capacity(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit);

/* With `lock` held: moves tasks from the wait queue while there is room. */
void pwq_pool_admit_waiting(pwq_pool *pool, pwq_hazards *mine);

/* The same, without `lock`. Returns whether the first in line got room, but no memory. */
bool pwq_pool_advance_wait_queue(pwq_pool *pool, pwq_hazards *mine);

#endif
