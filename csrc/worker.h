/* The side of a pool that takes tasks. Each worker's thread runs this loop:
 *
 *     with the interpreter's lock:  pwq_worker_take, run, pwq_worker_complete, pwq_worker_let_go,
 * ... without it:                   pwq_worker_serve, which runs jobs and idles
 *
 * A task leaves the queue only to a worker that can start it at once: an interpreted one to a
 * worker that holds the lock, a job to one that does not. So tasks start in order, and none is
 * hoarded.
 *
 * Waking. A searcher is a worker that will look at the queue before it runs or sleeps again. It is
 * DETACHED, or ATTACHING: on its way to the interpreter's lock, which may take long. Invariant:
 * while a worker is parked, the first task has a searcher, and a detached one if it is a job.
 * Whoever changes the first task or stops searching restores that, by handing the role to the last
 * worker to park. So a burst costs one wake-up, and surplus workers stay idle long enough to
 * retire.
 *
 * A worker that is about to park joins the handoff, stops searching, and then looks at the queue
 * once more. A submit pushes and then looks at the searchers and the handoff. One of them sees the
 * other.
 */
#ifndef PWQ_WORKER_H
#define PWQ_WORKER_H

#include "pool.h"

typedef struct {
    pwq_pool *pool;
    pwq_hazards *hazards;
    uint64_t role; /* its share of the pool's `searchers` */
    uint32_t alerts_seen;
    bool lock_is_exclusive; /* for the owner to set: the interpreter runs one thread at a time */
    bool in_job;            /* the current task is a job */
    bool in_stream;         /* since it last rested, a task has been waiting as another ended */
    uint64_t idle_since;    /* zero while it has work */
    pwq_waiter waiter;

    /* Timing. Past the first few tasks in a tick of the coarse clock, only a sample is timed. */
    uint64_t sampled_tick, started_at;
    uint32_t tasks_in_tick, weight;

    /* Read by other threads. */
    pwq_atomic_u64 coarse_start;
    pwq_atomic_word current; /* the low bit: borrowed */
} pwq_worker;

typedef enum {
    PWQ_STEP_RUN,     /* *task is running and is the worker's current one */
    PWQ_STEP_EXPIRED, /* *task waited too long. Its room is free; end it and drop the reference. */
    PWQ_STEP_BROKEN,  /* the same, because the pool is broken */
    PWQ_STEP_WITHDRAWN, /* *task was cancelled as it was taken: drop the reference */
    PWQ_STEP_ANNOUNCE,  /* *task is a watched job that has ended, and is still the current one */
    PWQ_STEP_SERVE,     /* no interpreted task is first: call pwq_worker_serve */
    PWQ_STEP_TAKE,      /* one is: take the lock and call pwq_worker_take */
    PWQ_STEP_COLLECT,   /* drop the references from pwq_pool_take_spent */
    PWQ_STEP_EXIT       /* the worker has been counted out */
} pwq_step;

/* On the new thread, for a reserved worker. `worker` must be zeroed. */
void pwq_worker_init(pwq_worker *worker, pwq_pool *pool, pwq_hazards *mine);

pwq_step pwq_worker_take(pwq_worker *worker, pwq_task **task);
pwq_step pwq_worker_serve(pwq_worker *worker, pwq_task **task);

/* Counts the current task and frees its room. Call it before the task is seen to end. The worker
 * may be a searcher from here on, so it must stop searching, or linger, before it can block. */
void pwq_worker_complete(pwq_worker *worker, bool failed);
void pwq_worker_stop_searching(pwq_worker *worker);

/* Bracket whatever may block between tasks, such as callbacks: the worker is not free meanwhile. */
void pwq_worker_linger(pwq_worker *worker);
void pwq_worker_resume(pwq_worker *worker);

/* Forgets the current task. False if its reference has passed to a borrower. */
bool pwq_worker_let_go(pwq_worker *worker);

/* For one other thread at a time: the current task, if any, which stays alive until it is given
 * back. Giving back returns false if the worker has moved on: the borrower then has its reference.
 */
pwq_task *pwq_worker_borrow(pwq_worker *worker);
bool pwq_worker_give_back(pwq_worker *worker, pwq_task *task);

/* How long the current task has run, to within a tick of the coarse clock. */
uint64_t pwq_worker_running_for(pwq_worker *worker);

#endif
