/* The side of a pool that takes tasks. Each worker's thread runs this loop:
 *
 *     with the interpreter's lock:  pwq_worker_take, run, pwq_worker_complete, pwq_worker_let_go
 *     without it:                   pwq_worker_serve, which runs native tasks and idles
 *
 * A task leaves the queue only to a worker that can start it at once: an interpreted one to a
 * worker that holds the lock, a native task to one that does not. So tasks start in order, and none
 * is hoarded.
 *
 * A spare is the exception. It is a thread that runs one chosen task in the place of a worker that
 * waits for that task. It is not counted among the workers, and it never searches or parks here.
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
    bool in_stream;          /* since it last rested, a task has been waiting as another ended */
    uint8_t left_to_monitor; /* the kinds of task in spite of which it rests: it is held back */
    uint64_t idle_since;     /* zero while it has work */
    pwq_waiter waiter;
    pwq_stopwatch stopwatch;
    pwq_throttle throttle;

    pwq_atomic_word current; /* read by other threads. The low bit: borrowed. */
} pwq_worker;

typedef enum {
    PWQ_STEP_RUN,     /* *task is running and is the worker's current one */
    PWQ_STEP_EXPIRED, /* *task waited too long. Its room is free; end it and drop the reference. */
    PWQ_STEP_BROKEN,  /* the same, because the pool is broken */
    PWQ_STEP_WITHDRAWN, /* *task was cancelled as it was taken: drop the reference */
    PWQ_STEP_ANNOUNCE,  /* *task is a watched native task that has ended, and is still the current
                           one */
    PWQ_STEP_SERVE,   /* no interpreted task is first, or it is held back: call pwq_worker_serve */
    PWQ_STEP_TAKE,    /* one is: take the lock and call pwq_worker_take */
    PWQ_STEP_COLLECT, /* drop the references from pwq_pool_take_finished */
    PWQ_STEP_EXIT     /* the worker has been counted out */
} pwq_step;

/* On the new thread, for a reserved worker. `worker` must be zeroed. */
void pwq_worker_init(pwq_worker *worker, pwq_pool *pool, pwq_hazards *mine);

pwq_step pwq_worker_take(pwq_worker *worker, pwq_task **task);
pwq_step pwq_worker_serve(pwq_worker *worker, pwq_task **task);

/* Counts the current task and frees its room. Call it before the task is seen to end. The worker
 * may be a searcher from here on, so it must stop searching, or enter user code, before it can
 * block. */
void pwq_worker_complete(pwq_worker *worker, bool failed);
void pwq_worker_stop_searching(pwq_worker *worker);

/* After that: makes it a searcher, so that a task which it is about to release wakes nobody. */
void pwq_worker_expect_task(pwq_worker *worker);

/* Bracket whatever may block between tasks, such as callbacks: the worker is not free meanwhile. */
void pwq_worker_enter_user_code(pwq_worker *worker);
void pwq_worker_leave_user_code(pwq_worker *worker);

/* Takes the place of pwq_worker_complete for a task that has been deferred again. */
void pwq_worker_set_aside(pwq_worker *worker);

/* For a spare: takes this task out of the run queue, out of turn. Returns RUN, EXPIRED or BROKEN,
 * or WITHDRAWN if the task is not there or is too early for the rate. The caller has a reference of
 * its own. It also gets the pool's, unless another thread has popped the task and will drop that.
 */
pwq_step pwq_spare_take(pwq_worker *spare, pwq_task *task, bool *has_reference);

/* Without the interpreter's lock: runs the current task, which is native. Returns true for
 * PWQ_STEP_ANNOUNCE. Otherwise the task has ended, and its reference has been passed on. */
bool pwq_worker_run_native(pwq_worker *worker, pwq_task *task);

/* For the worker's own thread. NULL between tasks. */
pwq_task *pwq_worker_current(pwq_worker *worker);

/* Forgets the current task. False if its reference has passed to a borrower. */
bool pwq_worker_let_go(pwq_worker *worker);

/* For one other thread at a time: the current task, if any, which stays alive until it is given
 * back. Giving back returns false if the worker has moved on: the borrower then has its reference.
 */
pwq_task *pwq_worker_borrow(pwq_worker *worker);
bool pwq_worker_give_back(pwq_worker *worker, pwq_task *task);

#endif
