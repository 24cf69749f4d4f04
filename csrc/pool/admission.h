/* How tasks get into a pool, wait for capacity, and leave without running.
 *
 * Capacity in use = accepted - (completed + cancelled + dropped), all of which only rise. A submit
 * reads `accepted` first, so its result can only be too low: a refusal was true at that read. The
 * submit takes effect at the CAS on `accepted`, which fails once the pool is closed. Capacity is
 * counted apart from the run queue, so a resize moves no task and a large bound allocates nothing.
 *
 * Whoever frees capacity admits tasks from the wait queue, in order. No submit overtakes them. If
 * the run queue cannot grow, the task stays in the wait queue and the idle workers try again.
 *
 * A task is in transit (hazard.h) from taking capacity until it is in the run queue, and from
 * leaving that until it is claimed. Whoever empties a closed pool awaits transits before and after.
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

/* As pwq_pool_submit, but ignores the bound and the wait queue, so it never returns PWQ_FULL. */
pwq_status pwq_pool_force_enqueue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* As pwq_pool_submit, but evicts the oldest task of the lowest priority, unless that outranks the
 * new task. Whatever the status, *evicted and *claimed are as from pwq_pool_evict. */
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

/* The same for the first task that has none of the flags `unless`. */
bool pwq_pool_force_admit_first(pwq_pool *pool, pwq_hazards *mine, uint32_t unless);

typedef enum {
    PWQ_NOT_THERE,           /* the task had started, or had already left */
    PWQ_WITHDRAWN,           /* it will not run; another thread gets the pool's reference */
    PWQ_WITHDRAWN_AND_OWNED, /* it will not run; the caller gets the pool's reference */
} pwq_withdrawal;

/* Takes out a queued, waiting or deferred task, still pending, and frees its capacity. */
pwq_withdrawal pwq_pool_withdraw(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, pwq_exit exit);

/* Takes out a deferred task. After true, the caller has its reference and frees its capacity. */
bool pwq_pool_take_deferred(pwq_pool *pool, pwq_task *task);

/* Takes out the first task, still pending, and frees its capacity. Returns NULL if there is none
 * or, with `only_if_expired`, if none has expired. *claimed is false if another thread has claimed
 * the task meanwhile: then the caller only drops the reference. */
pwq_task *pwq_pool_evict(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit, bool only_if_expired,
                         bool *claimed);

/* Whether the wait queue has a task. Once this is false of a closed pool, it stays false. */
bool pwq_pool_has_waiting(pwq_pool *pool);

typedef struct {
    uint32_t unless;  /* a task with any of these flags stays */
    pwq_task **tasks; /* the caller's array, of `size` places */
    uint32_t size, count;
} pwq_batch;

/* Takes a batch of tasks and their references out of the wait queue; false if there are none.
 * Each call passes over the tasks that stay, so a batch should be large enough for the rest. */
bool pwq_pool_evict_waiting(pwq_pool *pool, pwq_hazards *mine, pwq_batch *batch);

/* Frees the capacity of a task that the caller has claimed. */
void pwq_pool_release_capacity(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit);

/* Admits waiting tasks while there is capacity. Returns false if memory ran out. The caller must
 * then try again later, or alert the idle workers so that they do. */
bool pwq_pool_advance_wait_queue(pwq_pool *pool, pwq_hazards *mine);

#endif
