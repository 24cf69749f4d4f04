#include "pool/admission.h"

#include "pool/monitor.h"
#include "pool/wake.h"

/* Takes capacity for the task. With `regardless`, it counts the task even if the pool is full. */
static pwq_status acquire_capacity(pwq_pool *pool, pwq_task *task, bool regardless) {
    uint64_t accepted = pwq_load(&pool->accepted);
    do {
        if (accepted & PWQ_POOL_CLOSED)
            return PWQ_CLOSED;
        uint64_t capacity = pwq_load(&pool->capacity);
        /* Relaxed: any earlier sum is a safe underestimate. */
        if (!regardless && accepted >= capacity + pwq_load_relaxed(&pool->exits_seen)) {
            uint64_t exits = pwq_pool_exits(pool);
            if (accepted >= capacity + exits)
                return PWQ_FULL;
            pwq_store_relaxed(&pool->exits_seen, exits);
        }
    } while (!pwq_cas(&pool->accepted, &accepted, accepted + 1));
    task->queued_at = pwq_run_queue_is_timed(&pool->run_queue)
                          ? pwq_os_now()
                          : pwq_arrival_time(&pool->arrivals, accepted);
    return PWQ_OK;
}

/* On success the task may be run and freed before this returns. */
static bool enqueue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    bool is_native = task->native != NULL;
    if (!pwq_run_queue_push(&pool->run_queue, mine, task))
        return false;
    if (is_native)
        pwq_pool_note_native(pool);
    pwq_pool_ensure_searcher(pool, mine);
    return true;
}

static pwq_status admit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, bool regardless) {
    pwq_transit_begin(mine, pool);
    pwq_status status = acquire_capacity(pool, task, regardless);
    if (status == PWQ_OK) {
        /* Relaxed: the push publishes it. */
        uint32_t state = pwq_load_relaxed(&task->state);
        pwq_store_relaxed(&task->state, state | PWQ_QUEUED);
        if (state & PWQ_DEFERRED) {
            pwq_add(&pool->deferrals_begun, 1);
            status = PWQ_KEPT;
        } else if (!enqueue(pool, mine, task)) {
            pwq_store_relaxed(&task->state, state);
            pwq_pool_release_capacity(pool, mine, PWQ_AS_DROPPED);
            status = PWQ_NO_MEMORY;
        }
    }
    pwq_transit_end(mine);
    return status;
}

pwq_status pwq_pool_submit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    if (pwq_load(&pool->waiting))
        return pwq_pool_closed(pool) ? PWQ_CLOSED : PWQ_FULL;
    return admit(pool, mine, task, false);
}

pwq_status pwq_pool_force_enqueue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    return admit(pool, mine, task, true);
}

/* The last worker parks with no deadline while a task is deferred, and a cancel wakes nobody. */
static bool last_worker_is_unneeded(pwq_pool *pool) {
    return pwq_load(&pool->deferrals_begun) && pwq_load(&pool->core_workers) == 0 &&
           pwq_load(&pool->workers) <= 1 && pwq_pool_occupancy(pool) == 0;
}

static void count_exit(pwq_pool *pool, pwq_exit exit) {
    pwq_add(&pool->exits[exit], 1);
    if (exit != PWQ_AS_COMPLETED && (pwq_pool_closed(pool) || last_worker_is_unneeded(pool)))
        pwq_pool_alert(pool); /* an idle worker may have put off retiring for this task */
}

void pwq_pool_release_capacity(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit) {
    /* Pairs with pwq_pool_join_wait_queue, which raises `waiting` and then reads the exits. */
    count_exit(pool, exit);
    if (!pwq_pool_advance_wait_queue(pool, mine))
        pwq_pool_alert(pool);
}

/* The functions from here to admit_waiting need `lock`. */

static pwq_task *first_waiting(pwq_pool *pool, pwq_hazards *mine) {
    uintptr_t item = 0;
    pwq_queue_pop(&pool->wait_queue, mine, PWQ_TAKE_NONE, &item);
    return (pwq_task *)item;
}

static bool leave_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    if (!(pwq_task_state(task) & PWQ_WAITING))
        return false;
    pwq_queue_remove(&pool->wait_queue, mine, (uintptr_t)task, &task->place);
    pwq_task_change(task, 0, 0, PWQ_WAITING, 0);
    pwq_sub(&pool->waiting, 1);
    return true;
}

/* Moves a waiting task to the run queue. On PWQ_NO_MEMORY it keeps its place in the wait queue. */
static pwq_status admit_one(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, bool regardless) {
    pwq_status status = acquire_capacity(pool, task, regardless);
    if (status != PWQ_OK)
        return status;
    pwq_place waiting_place = task->place;
    bool is_deferred = pwq_task_state(task) & PWQ_DEFERRED;
    if (is_deferred) /* counted first, because the owner may release the task at once */
        pwq_add(&pool->deferrals_begun, 1);
    pwq_task_change(task, 0, 0, PWQ_WAITING, PWQ_QUEUED | PWQ_ADMITTED);
    if (is_deferred) {
        pool->on_deferred_admitted();
    } else if (!enqueue(pool, mine, task)) {
        task->place = waiting_place;
        pwq_task_change(task, 0, 0, PWQ_QUEUED, PWQ_WAITING); /* a waiter may yet read ADMITTED */
        count_exit(pool, PWQ_AS_DROPPED);
        return PWQ_NO_MEMORY;
    }
    /* The task may have been freed by now, so only its address is used. */
    pwq_queue_remove(&pool->wait_queue, mine, (uintptr_t)task, &waiting_place);
    pwq_sub(&pool->waiting, 1);
    return PWQ_OK;
}

static bool admit_waiting(pwq_pool *pool, pwq_hazards *mine) {
    pwq_status status = PWQ_OK;
    for (pwq_task *task; status == PWQ_OK && (task = first_waiting(pool, mine));)
        status = admit_one(pool, mine, task, false);
    return status != PWQ_NO_MEMORY;
}

bool pwq_pool_force_admit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    pwq_mutex_lock(&pool->lock);
    bool admitted =
        pwq_task_state(task) & PWQ_WAITING && admit_one(pool, mine, task, true) == PWQ_OK;
    pwq_mutex_unlock(&pool->lock);
    return admitted;
}

bool pwq_pool_advance_wait_queue(pwq_pool *pool, pwq_hazards *mine) {
    if (!pwq_load(&pool->waiting))
        return true;
    pwq_mutex_lock(&pool->lock);
    bool had_memory = admit_waiting(pool, mine);
    pwq_mutex_unlock(&pool->lock);
    return had_memory;
}

pwq_status pwq_pool_join_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    pwq_mutex_lock(&pool->lock);
    pwq_status status = pwq_pool_closed(pool) ? PWQ_CLOSED
                                              : pwq_queue_push(&pool->wait_queue, mine,
                                                               (uintptr_t)task, &task->place);
    if (status == PWQ_OK) {
        pwq_or(&task->state, PWQ_WAITING | PWQ_MOVES);
        pwq_add(&pool->waiting, 1);
        if (!admit_waiting(pool, mine))
            pwq_pool_alert(pool);
    }
    pwq_mutex_unlock(&pool->lock);
    return status;
}

bool pwq_pool_leave_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    pwq_mutex_lock(&pool->lock);
    bool left = leave_wait_queue(pool, mine, task);
    pwq_mutex_unlock(&pool->lock);
    return left;
}

bool pwq_pool_has_waiting(pwq_pool *pool) {
    pwq_mutex_lock(&pool->lock);
    bool has_waiting = pwq_load(&pool->waiting) != 0;
    pwq_mutex_unlock(&pool->lock);
    return has_waiting;
}

static int add_to_batch(uintptr_t item, void *context) {
    pwq_batch *batch = (pwq_batch *)context;
    if (!(pwq_task_state((pwq_task *)item) & batch->unless))
        batch->tasks[batch->count++] = (pwq_task *)item;
    return batch->count == batch->size;
}

bool pwq_pool_force_admit_first(pwq_pool *pool, pwq_hazards *mine, uint32_t unless) {
    pwq_task *first = NULL;
    pwq_batch batch = {.unless = unless, .tasks = &first, .size = 1};
    pwq_mutex_lock(&pool->lock);
    pwq_queue_visit(&pool->wait_queue, add_to_batch, &batch);
    bool admitted = first && admit_one(pool, mine, first, true) == PWQ_OK;
    pwq_mutex_unlock(&pool->lock);
    return admitted;
}

bool pwq_pool_evict_waiting(pwq_pool *pool, pwq_hazards *mine, pwq_batch *batch) {
    batch->count = 0;
    pwq_mutex_lock(&pool->lock);
    if (first_waiting(pool, mine)) /* which also skips the slots that earlier batches emptied */
        pwq_queue_visit(&pool->wait_queue, add_to_batch, batch);
    for (uint32_t i = 0; i < batch->count; i++)
        leave_wait_queue(pool, mine, batch->tasks[i]);
    pwq_mutex_unlock(&pool->lock);
    return batch->count > 0;
}

/* With `lock` held, which every change of a shared task's PWQ_DEFERRED needs. */
static bool claim_deferred(pwq_pool *pool, pwq_task *task) {
    enum { BOTH = PWQ_QUEUED | PWQ_DEFERRED };
    if ((pwq_task_change(task, BOTH, BOTH, BOTH, 0) & BOTH) != BOTH)
        return false;
    pwq_add(&pool->deferrals_ended, 1);
    return true;
}

bool pwq_pool_take_deferred(pwq_pool *pool, pwq_task *task) {
    pwq_mutex_lock(&pool->lock);
    bool taken = claim_deferred(pool, task);
    pwq_mutex_unlock(&pool->lock);
    return taken;
}

pwq_withdrawal pwq_pool_withdraw(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, pwq_exit exit) {
    /* The lock also excludes a move into the run queue, which rewrites the task's place. */
    bool locked = pwq_task_state(task) & PWQ_MOVES;
    if (locked)
        pwq_mutex_lock(&pool->lock);
    bool was_waiting = locked && leave_wait_queue(pool, mine, task);
    bool was_deferred = locked && claim_deferred(pool, task);
    bool was_queued = pwq_task_claim(task, PWQ_PENDING);
    bool owned = was_queued ? pwq_run_queue_remove(&pool->run_queue, mine, task)
                            : was_waiting || was_deferred;
    if (locked)
        pwq_mutex_unlock(&pool->lock);
    if (was_queued || was_deferred) {
        pwq_pool_release_capacity(pool, mine, exit);
        pwq_pool_ensure_searcher(pool, mine);
    }
    return owned ? PWQ_WITHDRAWN_AND_OWNED : was_queued ? PWQ_WITHDRAWN : PWQ_NOT_THERE;
}

/* `task` has just been popped, or is NULL. */
static bool claim_popped(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    if (task)
        pwq_pool_ensure_searcher(pool, mine);
    return task && pwq_task_claim(task, PWQ_PENDING);
}

pwq_task *pwq_pool_evict(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit, bool only_if_expired,
                         bool *claimed) {
    pwq_task *task = NULL;
    pwq_transit_begin(mine, pool);
    if (only_if_expired)
        task = pwq_run_queue_pop_expired(&pool->run_queue, mine);
    else
        pwq_run_queue_pop(&pool->run_queue, mine, PWQ_ANY_KIND, &task);
    *claimed = claim_popped(pool, mine, task);
    if (*claimed)
        pwq_pool_release_capacity(pool, mine, exit);
    pwq_transit_end(mine);
    return task;
}

pwq_status pwq_pool_replace_oldest(pwq_pool *pool, pwq_hazards *mine, pwq_task *task,
                                   pwq_task **evicted, bool *claimed) {
    *evicted = NULL;
    *claimed = false;
    if (pwq_pool_closed(pool))
        return PWQ_CLOSED;
    pwq_transit_begin(mine, pool);
    if (pwq_pool_occupancy(pool) > pwq_load(&pool->max_workers))
        *evicted =
            pwq_run_queue_pop_lowest(&pool->run_queue, mine, pwq_level_of(pwq_task_state(task)));
    *claimed = claim_popped(pool, mine, *evicted);
    pwq_transit_end(mine);
    if (!*claimed)
        return pwq_pool_submit(pool, mine, task);
    /* The new task is counted before the old one leaves, so no other submit takes the capacity. */
    pwq_status status = admit(pool, mine, task, true);
    pwq_pool_release_capacity(pool, mine, PWQ_AS_DROPPED);
    return status;
}
