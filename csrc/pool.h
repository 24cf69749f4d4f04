/* A pool's shared state: room, the task queue, the line for room, and the count of workers.
 * worker.h has the side that takes tasks. The pool starts no thread; its owner does, when asked.
 *
 * Room. in flight = accepted - (completed + cancelled + dropped), all of which only rise. A submit
 * reads `accepted` first, so its sum can only be too low: a refusal was true at that read. It takes
 * effect at the CAS on `accepted`, which also fails once the pool is closed. Room is counted apart
 * from the queue, so that a resize moves no task and a large bound allocates nothing.
 *
 * The line. Tasks that wait for room stand in a second queue. Whoever frees room moves them over,
 * in order, and no submit overtakes them: while there is a line, the pool is full.
 *
 * Workers. Demand is the tasks in flight plus the workers still busy after a task. A submit raises
 * demand and then reads `workers`; a retiring worker lowers `workers` and then reads demand. So one
 * of them notices, and no task is left without a worker.
 *
 * Transit. A task is in transit (hazard.h) from taking room until it is queued, and from leaving
 * the queue until it is running. Whoever empties a closed pool waits for transits before and after.
 *
 * References. A submit that succeeds gives the pool one reference to the task. It passes to whoever
 * takes the task out of the queue or the line.
 *
 * The pool as a whole is not lock-free: waking a parked worker takes the handoff's mutex, and a
 * stalled searcher delays the tasks that it is coming for. `lock` guards the line and changes of
 * size. With a queue timeout it also guards taking a task out, so that pwq_pool_evict can read the
 * age of the first one.
 */
#ifndef PWQ_POOL_H
#define PWQ_POOL_H

#include "handoff.h"
#include "histogram.h"
#include "spin.h"
#include "task.h"

#define PWQ_UNBOUNDED (UINT64_C(1) << 61)

typedef struct {
    uint32_t max_workers;
    uint32_t core_workers;
    uint64_t queue_size; /* at most PWQ_UNBOUNDED */
    uint64_t keep_alive;
    bool queue_first;
} pwq_limits;

/* How a task that held room left the pool. */
typedef enum { PWQ_AS_COMPLETED, PWQ_AS_CANCELLED, PWQ_AS_DROPPED, PWQ_EXITS } pwq_exit;

typedef struct {
    /* Seldom written. The limits and `workers` change under `lock`. */
    pwq_atomic_u64 capacity;
    pwq_atomic_u64 queue_before_growth;
    pwq_atomic_u64 keep_alive;
    pwq_atomic_u32 max_workers, core_workers;
    pwq_atomic_u32 workers; /* live or being started */
    pwq_atomic_u32 lined_up;
    pwq_atomic_u32 alerts; /* rises when idle workers should look at the limits again */
    pwq_atomic_u32 has_jobs;
    pwq_atomic_u32 broken;
    uint64_t queue_timeout;
    uint64_t long_run; /* a run this long shows on the coarse clock */
    pwq_queue queue;

    /* Written by submitters. */
    char apart_submitters[PWQ_CACHE_LINE];
    pwq_atomic_u64 accepted; /* the top bit: closed */
    pwq_atomic_u64
        exits_seen; /* an earlier sum of `exits`, which spares reading the workers' line */
    pwq_atomic_u64 clock_tick, clock_tick_began, clock_reading;

    /* Written by workers. */
    char apart_workers[PWQ_CACHE_LINE];
    pwq_atomic_u64 exits[PWQ_EXITS];
    pwq_atomic_u64 failed;
    pwq_atomic_u32 lingering;
    pwq_spin idle_spin;
    char apart_spent[PWQ_CACHE_LINE];
    pwq_atomic_word spent; /* ended jobs, whose references only the interpreter can drop */

    char apart_idle[PWQ_CACHE_LINE];
    pwq_atomic_u64 searchers; /* see worker.h */
    pwq_handoff idle;

    char apart_rest[PWQ_CACHE_LINE];
    pwq_mutex lock;
    pwq_queue line;
    uint32_t blocked_workers, largest; /* guarded by lock */
    bool line_stuck;   /* guarded by lock; the first in line got room, but no memory */
    bool start_failed; /* guarded by lock; since the last reservation */
    pwq_atomic_u64 rejected, caller_ran;
    pwq_histogram wait_times, run_times;
} pwq_pool;

typedef struct {
    uint64_t workers, largest, active, queued, blocked_workers;
    uint64_t accepted, completed, failed, cancelled, dropped, rejected, caller_ran;
} pwq_counts;

/* NULL if there is no memory. `queue_timeout` may be PWQ_FOREVER. */
pwq_pool *pwq_pool_create(const pwq_limits *limits, uint64_t queue_timeout);

/* No task may be left, and every worker must have returned. */
void pwq_pool_destroy(pwq_pool *pool);

/* Afterwards, ask pwq_pool_reserve_worker. */
void pwq_pool_resize(pwq_pool *pool, pwq_hazards *mine, const pwq_limits *limits);

/* Stops intake. Workers leave once the queue is empty. Empty the line with pwq_pool_evict_waiting.
 */
void pwq_pool_close(pwq_pool *pool);

/* Closes the pool, and makes workers drop tasks instead of running them. */
void pwq_pool_break(pwq_pool *pool);

bool pwq_pool_closed(pwq_pool *pool);

/* Closed, with no task and no worker left. */
bool pwq_pool_terminated(pwq_pool *pool);

/* PWQ_OK, PWQ_FULL, PWQ_CLOSED or PWQ_NO_MEMORY. The task must be pending and not yet shared.
 * After PWQ_OK or PWQ_NO_MEMORY, ask pwq_pool_short_of_workers. */
pwq_status pwq_pool_submit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* As pwq_pool_submit, but takes over the room of the oldest task that waits for a worker. Whatever
 * the status, *evicted and *claimed are as from pwq_pool_evict. */
pwq_status pwq_pool_replace_oldest(pwq_pool *pool, pwq_hazards *mine, pwq_task *task,
                                   pwq_task **evicted, bool *claimed);

/* Puts the task in the line, from which it may be admitted at once: watch PWQ_WAITING. PWQ_OK,
 * PWQ_CLOSED, PWQ_NO_MEMORY, or PWQ_DEADLOCK if the caller is the last worker not yet blocked. The
 * caller keeps a reference of its own during the call. */
pwq_status pwq_pool_line_up(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, bool from_worker);

/* Takes the task and its reference out of the line; false if it is no longer there. With
 * `only_if_deadlocked`, does so only when every worker is blocked in the line. */
bool pwq_pool_leave_line(pwq_pool *pool, pwq_hazards *mine, pwq_task *task,
                         bool only_if_deadlocked);

typedef enum {
    PWQ_NOT_HELD,            /* the task had started, or had already left */
    PWQ_WITHDRAWN,           /* it will not run; another thread gets the pool's reference */
    PWQ_WITHDRAWN_AND_OWNED, /* it will not run; the caller gets the pool's reference */
} pwq_withdrawal;

/* Takes a task out of the queue or the line, still pending, and frees its room as cancelled. */
pwq_withdrawal pwq_pool_withdraw(pwq_pool *pool, pwq_hazards *mine, pwq_task *task);

/* Takes out the first task, still pending, and frees its room. NULL if there is none or, with
 * `only_if_expired`, if it is within the queue timeout. *claimed is false if it had been withdrawn
 * meanwhile: then the caller only drops the reference. */
pwq_task *pwq_pool_evict(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit, bool only_if_expired,
                         bool *claimed);

/* Whether any task waits for room. Once false of a closed pool, it stays so. */
bool pwq_pool_has_line(pwq_pool *pool);

/* Takes the first task out of the line, or returns NULL. */
pwq_task *pwq_pool_evict_waiting(pwq_pool *pool, pwq_hazards *mine);

/* Frees the room of a task that the caller has claimed. */
void pwq_pool_free_room(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit);

bool pwq_pool_short_of_workers(pwq_pool *pool);

/* How many workers the tasks in flight keep busy, or are about to. */
uint64_t pwq_pool_workers_wanted(pwq_pool *pool);

/* Whether this many workers are parked in an unbounded pool that has had no job. Each of them will
 * see PWQ_STEP_TAKE before it runs a task. */
bool pwq_pool_has_idle_reserve(pwq_pool *pool, uint32_t size);

/* Counts in one more worker if demand calls for it or, with `up_to_core`, if the core is not full.
 * The caller starts it, or else calls pwq_pool_unreserve_worker, which returns how many are left.
 */
bool pwq_pool_reserve_worker(pwq_pool *pool, bool up_to_core);
uint32_t pwq_pool_unreserve_worker(pwq_pool *pool);

/* The ended jobs, linked by `next_spent`, with their references. */
pwq_task *pwq_pool_take_spent(pwq_pool *pool);

pwq_counts pwq_pool_count(pwq_pool *pool);

#endif
