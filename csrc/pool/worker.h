/* The side of a pool that takes tasks. Each worker's thread runs this loop:
 *
 *     with the interpreter's lock:  pwq_worker_take, run, pwq_worker_complete, pwq_worker_let_go
 *     without it:                   pwq_worker_serve, which runs native tasks and idles
 *
 * A task leaves the queue only to a worker that can start it at once: an interpreted one to a
 * worker that holds the lock, a native task to one that does not. So tasks start in order, and no
 * worker keeps a private queue.
 *
 * A spare is the exception. It is a thread that runs one chosen task in the place of a worker that
 * waits for that task. It is not counted among the workers, and it never searches or parks here. It
 * makes the same calls for its task as a worker does, and its owner keeps the pool alive meanwhile.
 */
#ifndef PWQ_WORKER_H
#define PWQ_WORKER_H

#include "pool/monitor.h"

typedef struct {
    pwq_pool *pool;
    pwq_hazards *hazards;
    uint64_t role; /* its share of the pool's searchers: see wake.h */
    uint32_t alerts_seen;
    bool lock_is_exclusive;  /* for the owner to set: the interpreter runs one thread at a time */
    bool is_spare;           /* for the owner to set */
    bool in_native;          /* the current task is a native task */
    bool in_stream;          /* it has found a task waiting since it last rested */
    uint8_t left_to_monitor; /* while throttled: the kinds of task that do not wake it */
    uint64_t idle_since;     /* zero while it has work */
    pwq_waiter waiter;
    pwq_stopwatch stopwatch;
    pwq_throttle throttle;

    pwq_atomic_word current; /* read by other threads. The low bit: borrowed. */
} pwq_worker;

typedef enum {
    PWQ_STEP_RUN,       /* *task is running and is the worker's current one */
    PWQ_STEP_EXPIRED,   /* *task waited too long: end it and drop the reference */
    PWQ_STEP_BROKEN,    /* the same, because the pool is broken */
    PWQ_STEP_WITHDRAWN, /* another thread claimed *task first: drop the reference */
    PWQ_STEP_ANNOUNCE,  /* *task is still current, and is native: it failed or is watched */
    PWQ_STEP_SERVE,     /* no interpreted task can start now: call pwq_worker_serve */
    PWQ_STEP_TAKE,      /* one can start: take the lock and call pwq_worker_take */
    PWQ_STEP_COLLECT,   /* drop the references from pwq_pool_take_finished */
    PWQ_STEP_EXIT       /* the pool no longer counts the worker */
} pwq_step;

/* On the new thread, for a reserved worker. `worker` must be zeroed. */
void pwq_worker_init(pwq_worker *worker, pwq_pool *pool, pwq_hazards *mine);

pwq_step pwq_worker_take(pwq_worker *worker, pwq_task **task);
pwq_step pwq_worker_serve(pwq_worker *worker, pwq_task **task);

/* Counts the current task and frees its capacity. Call it before the task is seen to end. The
 * worker may now be a searcher, so it must stop searching or enter user code before it blocks. */
void pwq_worker_complete(pwq_worker *worker, bool failed);
void pwq_worker_stop_searching(pwq_worker *worker);

/* After completing: makes the worker a searcher, so that a task which it releases wakes nobody. */
void pwq_worker_expect_task(pwq_worker *worker);

/* Call these around whatever may block between tasks, so that the worker is not counted as free. */
void pwq_worker_enter_user_code(pwq_worker *worker);
void pwq_worker_leave_user_code(pwq_worker *worker);

/* Takes the place of pwq_worker_complete for a task that has been deferred again. */
void pwq_worker_set_aside(pwq_worker *worker);

/* For a spare: takes this task out of the run queue, out of turn. Returns RUN, EXPIRED or BROKEN,
 * or WITHDRAWN if the task is not there or is too early for the rate. The caller has a reference of
 * its own, and also gets the pool's, unless another thread has popped the task. After RUN, one
 * reference belongs to the current task, as on a worker: a caller with two drops one. */
pwq_step pwq_spare_take(pwq_worker *spare, pwq_task *task, bool *has_reference);

/* Without the interpreter's lock: runs the current task, which is native. Returns true for
 * PWQ_STEP_ANNOUNCE. Otherwise the task has ended, and its reference has been passed on. A spare
 * must then call pwq_pool_take_finished, because every worker may have parked or exited. */
bool pwq_worker_run_native(pwq_worker *worker, pwq_task *task);

/* For the worker's own thread. NULL between tasks. */
pwq_task *pwq_worker_current(pwq_worker *worker);

/* Forgets the current task. False if its reference has passed to a borrower. */
bool pwq_worker_let_go(pwq_worker *worker);

/* Returns the current task, if any, and keeps it alive until it is given back. Only one thread may
 * borrow at a time. If giving back returns false, the borrower has the worker's reference. */
pwq_task *pwq_worker_borrow(pwq_worker *worker);
bool pwq_worker_give_back(pwq_worker *worker, pwq_task *task);

#endif
