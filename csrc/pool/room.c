#include "pool/room.h"

#include "pool/standby.h"
#include "pool/wake.h"

/* Takes room for the task or, with `regardless`, counts it in even if there is none. */
static pwq_status take_room(pwq_pool *pool, pwq_task *task, bool regardless) {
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
    task->queued_at = pwq_backlog_is_timed(&pool->backlog)
                          ? pwq_os_now()
                          : pwq_arrival_time(&pool->arrivals, accepted);
    return PWQ_OK;
}

/* On success the task may be run and freed before this returns. */
static bool enqueue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    bool is_native = task->native != NULL;
    if (!pwq_backlog_push(&pool->backlog, mine, task))
        return false;
    if (is_native)
        pwq_pool_note_native(pool);
    pwq_pool_ensure_searcher(pool, mine);
    return true;
}

static pwq_status admit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, bool regardless) {
    pwq_transit_begin(mine, pool);
    pwq_status status = take_room(pool, task, regardless);
    if (status == PWQ_OK) {
        /* Relaxed: the push publishes it. */
        uint32_t state = pwq_load_relaxed(&task->state);
        pwq_store_relaxed(&task->state, state | PWQ_QUEUED);
        if (state & PWQ_HELD) {
            pwq_add(&pool->holds_begun, 1);
            status = PWQ_KEPT;
        } else if (!enqueue(pool, mine, task)) {
            pwq_store_relaxed(&task->state, state);
            pwq_pool_free_room(pool, mine, PWQ_AS_DROPPED);
            status = PWQ_NO_MEMORY;
        }
    }
    pwq_transit_end(mine);
    return status;
}

pwq_status pwq_pool_submit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    if (pwq_load(&pool->lined_up))
        return pwq_pool_closed(pool) ? PWQ_CLOSED : PWQ_FULL;
    return admit(pool, mine, task, false);
}

pwq_status pwq_pool_overfill(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    return admit(pool, mine, task, true);
}

/* It parks with no deadline while tasks are held, and one may leave without ever waking it. */
static bool last_worker_stays_in_vain(pwq_pool *pool) {
    return pwq_load(&pool->holds_begun) && pwq_load(&pool->core_workers) == 0 &&
           pwq_load(&pool->workers) <= 1 && pwq_pool_room_taken(pool) == 0;
}

static void count_exit(pwq_pool *pool, pwq_exit exit) {
    pwq_add(&pool->exits[exit], 1);
    if (exit != PWQ_AS_COMPLETED && (pwq_pool_closed(pool) || last_worker_stays_in_vain(pool)))
        pwq_pool_alert(pool); /* a worker may have stayed for this task */
}

void pwq_pool_free_room(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit) {
    /* Pairs with pwq_pool_line_up, which raises `lined_up` and then reads the exits. */
    count_exit(pool, exit);
    pwq_pool_advance_line(pool, mine);
}

/* The functions from here to pwq_pool_admit_line need `lock`. */

static pwq_task *first_in_line(pwq_pool *pool, pwq_hazards *mine, uintptr_t take) {
    uintptr_t item = 0;
    pwq_queue_pop(&pool->line, mine, take, &item);
    return (pwq_task *)item;
}

static void note_left_line(pwq_pool *pool, pwq_task *task, uint32_t flags) {
    if (pwq_task_change(task, 0, 0, PWQ_WAITING | PWQ_FROM_WORKER, flags) & PWQ_FROM_WORKER)
        pool->blocked_workers--;
}

static bool leave_line(pwq_pool *pool, pwq_hazards *mine, pwq_task *task) {
    if (!(pwq_task_state(task) & PWQ_WAITING))
        return false;
    pwq_queue_remove(&pool->line, mine, (uintptr_t)task, &task->place);
    note_left_line(pool, task, 0);
    pwq_sub(&pool->lined_up, 1);
    pool->line_stuck = false;
    return true;
}

static bool deadlocked(pwq_pool *pool) {
    uint32_t workers = pwq_load(&pool->workers);
    /* A held task gets its worker only after its release. */
    return pool->blocked_workers >= workers &&
           !(pwq_load(&pool->holds_begun) && !pool->start_failed &&
             workers < pwq_load(&pool->max_workers));
}

void pwq_pool_admit_line(pwq_pool *pool, pwq_hazards *mine) {
    pwq_task *task;
    while ((task = first_in_line(pool, mine, PWQ_TAKE_NONE)) &&
           take_room(pool, task, false) == PWQ_OK) {
        pwq_place place_in_line = task->place;
        bool is_held = pwq_task_state(task) & PWQ_HELD;
        if (is_held) /* before its owner can see that it has room, and release it */
            pwq_add(&pool->holds_begun, 1);
        note_left_line(pool, task, PWQ_QUEUED | PWQ_ADMITTED);
        if (is_held) {
            pool->on_held_admitted();
        } else if (!enqueue(pool, mine, task)) {
            /* Out of memory. The task stays first in line, and idle workers keep trying. */
            task->place = place_in_line;
            pwq_task_change(task, 0, 0, PWQ_QUEUED, PWQ_WAITING);
            count_exit(pool, PWQ_AS_DROPPED);
            if (!pool->line_stuck)
                pwq_pool_alert(pool);
            pool->line_stuck = true;
            return;
        }
        pool->line_stuck = false;
        first_in_line(pool, mine, PWQ_TAKE_ANY);
        pwq_sub(&pool->lined_up, 1);
    }
}

bool pwq_pool_advance_line(pwq_pool *pool, pwq_hazards *mine) {
    if (!pwq_load(&pool->lined_up))
        return false;
    pwq_mutex_lock(&pool->lock);
    pwq_pool_admit_line(pool, mine);
    bool is_stuck = pool->line_stuck;
    pwq_mutex_unlock(&pool->lock);
    return is_stuck;
}

pwq_status pwq_pool_line_up(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, bool from_worker) {
    pwq_mutex_lock(&pool->lock);
    pwq_status status = pwq_pool_closed(pool)
                            ? PWQ_CLOSED
                            : pwq_queue_push(&pool->line, mine, (uintptr_t)task, &task->place);
    if (status == PWQ_OK) {
        pwq_or(&task->state, PWQ_WAITING | PWQ_MOVES | (from_worker ? PWQ_FROM_WORKER : 0));
        pool->blocked_workers += from_worker;
        pwq_add(&pool->lined_up, 1);
        pwq_pool_admit_line(pool, mine);
        if (from_worker && deadlocked(pool) && leave_line(pool, mine, task))
            status = PWQ_DEADLOCK;
    }
    pwq_mutex_unlock(&pool->lock);
    return status;
}

bool pwq_pool_leave_line(pwq_pool *pool, pwq_hazards *mine, pwq_task *task,
                         bool only_if_deadlocked) {
    pwq_mutex_lock(&pool->lock);
    pwq_pool_admit_line(pool, mine);
    bool left = (!only_if_deadlocked || deadlocked(pool)) && leave_line(pool, mine, task);
    pwq_mutex_unlock(&pool->lock);
    return left;
}

bool pwq_pool_has_line(pwq_pool *pool) {
    pwq_mutex_lock(&pool->lock);
    bool has_line = pwq_load(&pool->lined_up) != 0;
    pwq_mutex_unlock(&pool->lock);
    return has_line;
}

pwq_task *pwq_pool_evict_waiting(pwq_pool *pool, pwq_hazards *mine) {
    pwq_mutex_lock(&pool->lock);
    pwq_task *task = first_in_line(pool, mine, PWQ_TAKE_NONE);
    if (task)
        leave_line(pool, mine, task);
    pwq_mutex_unlock(&pool->lock);
    return task;
}

/* With `lock` held. Only a thread that has it changes the state of a held task's hold. */
static bool claim_held(pwq_pool *pool, pwq_task *task) {
    enum { BOTH = PWQ_QUEUED | PWQ_HELD };
    if ((pwq_task_change(task, BOTH, BOTH, BOTH, 0) & BOTH) != BOTH)
        return false;
    pwq_add(&pool->holds_ended, 1);
    return true;
}

bool pwq_pool_take_held(pwq_pool *pool, pwq_task *task) {
    pwq_mutex_lock(&pool->lock);
    bool taken = claim_held(pool, task);
    pwq_mutex_unlock(&pool->lock);
    return taken;
}

pwq_withdrawal pwq_pool_withdraw(pwq_pool *pool, pwq_hazards *mine, pwq_task *task, pwq_exit exit) {
    /* The lock also keeps out of a move into the backlog, which rewrites the task's place. */
    bool locked = pwq_task_state(task) & PWQ_MOVES;
    if (locked)
        pwq_mutex_lock(&pool->lock);
    bool was_waiting = locked && leave_line(pool, mine, task);
    bool was_held = locked && claim_held(pool, task);
    bool was_queued = pwq_task_claim(task, PWQ_PENDING);
    bool owned =
        was_queued ? pwq_backlog_remove(&pool->backlog, mine, task) : was_waiting || was_held;
    if (locked)
        pwq_mutex_unlock(&pool->lock);
    if (was_queued || was_held) {
        pwq_pool_free_room(pool, mine, exit);
        pwq_pool_ensure_searcher(pool, mine);
    }
    return owned ? PWQ_WITHDRAWN_AND_OWNED : was_queued ? PWQ_WITHDRAWN : PWQ_NOT_THERE;
}

/* For a task that has been popped, or NULL. */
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
        task = pwq_backlog_pop_expired(&pool->backlog, mine);
    else
        pwq_backlog_pop(&pool->backlog, mine, PWQ_ANY_KIND, &task);
    *claimed = claim_popped(pool, mine, task);
    if (*claimed)
        pwq_pool_free_room(pool, mine, exit);
    pwq_transit_end(mine);
    return task;
}

pwq_status pwq_pool_replace_oldest(pwq_pool *pool, pwq_hazards *mine, pwq_task *task,
                                   pwq_task **evicted, bool *claimed) {
    *evicted = NULL;
    *claimed = false;
    if (pwq_pool_closed(pool))
        return PWQ_CLOSED;
    if (pwq_pool_room_taken(pool) > pwq_load(&pool->max_workers))
        *evicted = pwq_backlog_pop_lowest(&pool->backlog, mine, pwq_level_of(pwq_task_state(task)));
    *claimed = claim_popped(pool, mine, *evicted);
    if (!*claimed)
        return pwq_pool_submit(pool, mine, task);
    /* Counting in before counting out leaves no gap for another submit to take. */
    pwq_status status = admit(pool, mine, task, true);
    pwq_pool_free_room(pool, mine, PWQ_AS_DROPPED);
    return status;
}
