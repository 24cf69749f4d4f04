/* What the pool's own files share. */
#ifndef PWQ_POOL_INTERNAL_H
#define PWQ_POOL_INTERNAL_H

#include "pool.h"

#define PWQ_POOL_CLOSED (UINT64_C(1) << 63)

/* A queued item carries its task's kind, so a worker can tell without touching the task. */
enum { PWQ_KIND_JOB = 1, PWQ_KIND_INTERPRETED = 2 };

static inline uint64_t pwq_smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uintptr_t pwq_item_of(pwq_task *task) {
    return (uintptr_t)task | (task->job ? PWQ_KIND_JOB : PWQ_KIND_INTERPRETED);
}

static inline pwq_task *pwq_task_of(uintptr_t item) {
    return (pwq_task *)(item & ~(uintptr_t)(PWQ_KIND_JOB | PWQ_KIND_INTERPRETED));
}

static inline uint64_t pwq_pool_exits(pwq_pool *pool) {
    return pwq_load(&pool->exits[PWQ_AS_COMPLETED]) + pwq_load(&pool->exits[PWQ_AS_CANCELLED]) +
           pwq_load(&pool->exits[PWQ_AS_DROPPED]);
}

/* Never more than the truth at the start of the call, and exact if nothing changed during it. */
static inline uint64_t pwq_pool_in_flight(pwq_pool *pool) {
    uint64_t accepted = pwq_load(&pool->accepted) & ~PWQ_POOL_CLOSED, exits = pwq_pool_exits(pool);
    return accepted > exits ? accepted - exits : 0;
}

/* The kind of the first queued task, or zero. */
static inline uintptr_t pwq_pool_first_kind(pwq_pool *pool, pwq_hazards *mine) {
    uintptr_t item = 0;
    pwq_queue_pop(&pool->queue, mine, PWQ_TAKE_NONE, &item);
    return item & (PWQ_KIND_JOB | PWQ_KIND_INTERPRETED);
}

/* Bracket each step that takes a task out of the queue. */
static inline void pwq_pool_guard_ages(pwq_pool *pool) {
    if (pool->queue_timeout != PWQ_FOREVER)
        pwq_mutex_lock(&pool->lock);
}

static inline void pwq_pool_unguard_ages(pwq_pool *pool) {
    if (pool->queue_timeout != PWQ_FOREVER)
        pwq_mutex_unlock(&pool->lock);
}

/* pool_room.c. With `lock` held: moves tasks from the line while there is room. */
void pwq_pool_admit_line(pwq_pool *pool, pwq_hazards *mine);

/* The same, without `lock`. Returns whether there was a line. */
static inline bool pwq_pool_advance_line(pwq_pool *pool, pwq_hazards *mine) {
    if (!pwq_load(&pool->lined_up))
        return false;
    pwq_mutex_lock(&pool->lock);
    pwq_pool_admit_line(pool, mine);
    pwq_mutex_unlock(&pool->lock);
    return true;
}

/* pool.c. Counts a worker out if it is above the maximum or, when it is `idle`, not needed. */
bool pwq_pool_retire_worker(pwq_pool *pool, bool idle);
void pwq_pool_alert(pwq_pool *pool);

/* worker.c. Wakes a worker if the first task has nobody coming for it. */
void pwq_pool_ensure_searcher(pwq_pool *pool, pwq_hazards *mine);

#endif
