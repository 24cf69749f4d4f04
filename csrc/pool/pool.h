/* A pool's life, limits and counts. With worker.h, this is all that its owner includes. */
#ifndef PWQ_POOL_H
#define PWQ_POOL_H

#include "pool/admission.h"
#include "pool/deferral.h"
#include "pool/growth.h"
#include "pool/monitor.h"

typedef struct {
    uint32_t max_workers;
    uint32_t core_workers;
    uint64_t queue_size; /* at most PWQ_UNBOUNDED */
    uint64_t keep_alive;
    bool queue_first;
    uint64_t start_interval; /* zero for no limit on the rate */
} pwq_limits;

typedef struct {
    uint64_t workers, largest, active, queued;
    uint64_t accepted, completed, failed, cancelled, dropped, rejected, caller_ran;
} pwq_counts;

/* NULL if there is no memory. `queue_timeout` may be PWQ_FOREVER. */
pwq_pool *pwq_pool_create(const pwq_limits *limits, uint64_t queue_timeout);

/* No task may be left, and every worker and spare must have returned. */
void pwq_pool_destroy(pwq_pool *pool);

/* Afterwards, ask pwq_pool_reserve_worker. */
void pwq_pool_resize(pwq_pool *pool, pwq_hazards *mine, const pwq_limits *limits);

/* Stops intake. Workers exit once the run queue is empty. The owner empties the wait queue. */
void pwq_pool_close(pwq_pool *pool);

/* Closes the pool, and makes workers drop tasks instead of running them. */
void pwq_pool_break(pwq_pool *pool);

/* Whether the pool is closed and has no task or worker left. A spare may still be returning. */
bool pwq_pool_terminated(pwq_pool *pool);

/* Returns the ended native tasks, linked by `next_finished`, with their references. */
pwq_task *pwq_pool_take_finished(pwq_pool *pool);

pwq_counts pwq_pool_count(pwq_pool *pool);

#endif
