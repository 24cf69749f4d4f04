/* The least that an owner of a pool must do, as pool.h and worker.h describe it. It stands in for
 * the Cython binding.
 *
 * A task checks, as its last reference goes, that it ended exactly once if it was accepted, and ran
 * only if it finished. Destroying the owner checks that no task is left and that the counts add up.
 */
#ifndef OWNER_H
#define OWNER_H

#include "harness.h"
#include "latch.h"
#include "pool/pool.h"
#include "pool/worker.h"

typedef struct {
    pwq_pool *pool;
    bool has_interpreter_lock; /* false models a free-threaded build */
    pwq_mutex interpreter_lock;
    pwq_atomic_u32 seems_locked, switches; /* what the gauge reads: the test may write anything */
    pwq_time_slice time_slice;
    pwq_atomic_u64 tasks_alive, tasks_run;
    pwq_atomic_word newest_worker; /* set only if `lends_workers`; the test then frees it */
    bool lends_workers;
} owner;

typedef enum { INTERPRETED, NATIVE, WATCHED_NATIVE, SELF_RELEASING_NATIVE, TASK_KINDS } task_kind;

enum { BATCH_SIZE = 64 }; /* of owner_evict_waiting */

typedef struct task {
    pwq_task core;
    pwq_native native;
    owner *owner;
    void (*body)(struct task *);     /* optional */
    void (*callback)(struct task *); /* optional; runs after an interpreted task has ended */
    void *context;
    pwq_atomic_u32 references;
    int runs, endings;
    int retries; /* how often it is still to be deferred again, and then released by its worker */
    bool accepted;
} task;

/* The calling thread's hazard record, however many attempts that takes. */
pwq_hazards *my_hazards(void);

static inline pwq_limits fixed(uint32_t workers, uint64_t queue_size) {
    return (pwq_limits){workers, workers, queue_size, PWQ_FOREVER, false, 0};
}

/* A task's body: counts down the latch that is its context, and waits for it. */
void meet_at_latch(task *self);

owner *owner_create(pwq_limits limits, uint64_t queue_timeout);

/* Before the first worker: gives the pool a gauge, and starts it in a trial that it will not soon
 * give up. Tasks then run without the interpreter's lock, as if in a system call. */
void owner_throttle(owner *self);

void owner_resize(owner *self, pwq_limits limits);
void owner_grow(owner *self, bool up_to_core);
void owner_close(owner *self);

/* Ends the tasks in the wait queue that have none of the flags `unless`, and returns how many. */
uint32_t owner_evict_waiting(owner *self, uint32_t unless);

/* Ends the first queued task without running it. False if there is none. */
bool owner_evict(owner *self, bool only_if_expired);

/* Closes the pool and waits for its workers first. */
void owner_destroy(owner *self);

task *task_create(owner *self, task_kind kind);
void task_release(task *self);

pwq_status task_submit(task *self);
pwq_status task_replace_oldest(task *self);
pwq_status task_join_wait_queue(task *self);

/* Submits, and waits in the wait queue if need be. PWQ_FULL once `deadline` has passed. */
pwq_status task_submit_waiting(task *self, uint64_t deadline);

bool task_cancel(task *self);

/* Puts a deferred task in the run queue. False if it has been withdrawn, or is not yet deferred. */
bool task_release_to_run_queue(task *self);

/* Runs or drops the task out of turn, with this thread as the spare. False if it was not taken. */
bool task_run_on_spare(task *self);

/* Waits for the end, and returns whether the task ran. */
bool task_await(task *self);

#endif
