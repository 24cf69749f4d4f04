/* The accepted tasks that wait for a worker, in the order in which they will start.
 *
 * There is a queue for each priority. The highest that has a task goes first, unless a lower one
 * has been passed over 30 times. Each item carries its task's kind, so a worker can tell the kind
 * without reading the task. The run queue is lock-free except during an inspection.
 *
 * An inspection reads a task that is still queued, and which another thread could take and free. It
 * raises `inspecting` and then reads the queue. Whoever takes a task out then reads the flag, and
 * waits for `lock` if it is set. One of them sees the other.
 */
#ifndef PWQ_RUN_QUEUE_H
#define PWQ_RUN_QUEUE_H

#include "os/mutex.h"
#include "pool/task.h"

/* Zero means no task in a result, and any task in a request. A result gives a helper as native. */
typedef enum {
    PWQ_ANY_KIND,
    PWQ_KIND_NATIVE,
    PWQ_KIND_INTERPRETED,
    PWQ_KIND_HELPER = 4 | PWQ_KIND_NATIVE
} pwq_kind;

typedef enum { PWQ_HIGH, PWQ_NORMAL, PWQ_LOW, PWQ_LEVELS } pwq_level;

typedef struct {
    uint64_t timeout;             /* how long a task may wait, or PWQ_FOREVER */
    pwq_atomic_u32 has_native;    /* a native task has been pushed, ever */
    pwq_atomic_u32 other_levels;  /* a bit for each other level that has ever had a task */
    pwq_atomic_u32 inspecting;    /* written under `lock` */
    pwq_atomic_u64 excused_until; /* timeouts count from here, when throttling last ended */
    pwq_queue levels[PWQ_LEVELS];
    pwq_atomic_u32 passed_over[PWQ_LEVELS];
    pwq_mutex lock;
} pwq_run_queue;

/* `run_queue` must be zeroed. False if there is no memory; destroying it is then still allowed. */
bool pwq_run_queue_init(pwq_run_queue *run_queue, uint64_t timeout);
void pwq_run_queue_destroy(pwq_run_queue *run_queue);

static inline pwq_level pwq_level_of(uint32_t state) {
    return state & PWQ_URGENT ? PWQ_HIGH : state & PWQ_CAN_WAIT ? PWQ_LOW : PWQ_NORMAL;
}

static inline uintptr_t pwq_item_of(pwq_task *task, uint32_t state) {
    pwq_kind native = state & PWQ_HELPER ? PWQ_KIND_HELPER : PWQ_KIND_NATIVE;
    return (uintptr_t)task | (task->native ? native : PWQ_KIND_INTERPRETED);
}

static inline pwq_task *pwq_task_of(uintptr_t item) {
    return (pwq_task *)(item & ~PWQ_TAG_BITS);
}

static inline bool pwq_run_queue_is_timed(const pwq_run_queue *run_queue) {
    return run_queue->timeout != PWQ_FOREVER;
}

static inline uint64_t pwq_run_queue_expiry(pwq_run_queue *run_queue, uint64_t queued_at) {
    uint64_t excused_until = pwq_load(&run_queue->excused_until);
    return pwq_deadline_after(excused_until > queued_at ? excused_until : queued_at,
                              run_queue->timeout);
}

static inline bool pwq_run_queue_has_expired(pwq_run_queue *run_queue, const pwq_task *task) {
    return pwq_run_queue_is_timed(run_queue) &&
           pwq_os_now() > pwq_run_queue_expiry(run_queue, task->queued_at);
}

static inline void pwq_run_queue_excuse(pwq_run_queue *run_queue, uint64_t until) {
    if (pwq_run_queue_is_timed(run_queue))
        pwq_store(&run_queue->excused_until, until);
}

/* False if there is no memory. Otherwise the task may be run and freed before this returns. */
static inline bool pwq_run_queue_push(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_task *task) {
    uint32_t state = pwq_load_relaxed(&task->state); /* for flags that never change */
    pwq_queue *queue = &run_queue->levels[PWQ_NORMAL];
    if (task->native && !pwq_load(&run_queue->has_native))
        pwq_store(&run_queue->has_native, 1);
    if (state & (PWQ_URGENT | PWQ_CAN_WAIT)) {
        pwq_level level = pwq_level_of(state);
        if (!(pwq_load(&run_queue->other_levels) & 1u << level))
            pwq_or(&run_queue->other_levels, 1u << level);
        queue = &run_queue->levels[level];
    }
    return pwq_queue_push(queue, mine, pwq_item_of(task, state), &task->place) == PWQ_OK;
}

/* As pwq_queue_pop, on the level whose turn it is. */
pwq_status pwq_run_queue_pop_by_turn(pwq_run_queue *run_queue, pwq_hazards *mine,
                                     uintptr_t required, uintptr_t *item);

static inline pwq_status pwq_run_queue_pop_item(pwq_run_queue *run_queue, pwq_hazards *mine,
                                                uintptr_t required, uintptr_t *item) {
    if (pwq_load(&run_queue->other_levels))
        return pwq_run_queue_pop_by_turn(run_queue, mine, required, item);
    return pwq_queue_pop(&run_queue->levels[PWQ_NORMAL], mine, required, item);
}

static inline void pwq_run_queue_await_inspection(pwq_run_queue *run_queue) {
    if (pwq_load(&run_queue->inspecting)) {
        pwq_mutex_lock(&run_queue->lock);
        pwq_mutex_unlock(&run_queue->lock);
    }
}

static inline pwq_kind pwq_run_queue_first_kind(pwq_run_queue *run_queue, pwq_hazards *mine) {
    uintptr_t item = 0;
    pwq_run_queue_pop_item(run_queue, mine, PWQ_TAKE_NONE, &item);
    return (pwq_kind)(item & (PWQ_KIND_NATIVE | PWQ_KIND_INTERPRETED));
}

/* PWQ_OK, PWQ_EMPTY, or PWQ_DECLINED if the first task is of another kind. */
static inline pwq_status pwq_run_queue_pop(pwq_run_queue *run_queue, pwq_hazards *mine,
                                           pwq_kind kind, pwq_task **task) {
    uintptr_t item;
    pwq_status status = pwq_run_queue_pop_item(run_queue, mine, kind, &item);
    if (status == PWQ_OK) {
        pwq_run_queue_await_inspection(run_queue);
        *task = pwq_task_of(item);
    }
    return status;
}

/* The first task of the lowest level that has one, up to `highest`, or else NULL. */
pwq_task *pwq_run_queue_pop_lowest(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_level highest);

/* The first task of some level, if it has expired, or else NULL. */
pwq_task *pwq_run_queue_pop_expired(pwq_run_queue *run_queue, pwq_hazards *mine);

/* False if a pop got the task first. Call it at most once for each push. */
bool pwq_run_queue_remove(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_task *task);

/* These return when the first task of a level, or of any, was queued, or else PWQ_FOREVER. */
uint64_t pwq_run_queue_first_arrival(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_level level);
uint64_t pwq_run_queue_oldest_arrival(pwq_run_queue *run_queue, pwq_hazards *mine);

/* Whether no task has used a quarter of the timeout. Throttling should add no more than that. */
static inline bool pwq_run_queue_can_wait(pwq_run_queue *run_queue, pwq_hazards *mine) {
    return !pwq_run_queue_is_timed(run_queue) ||
           pwq_os_now() < pwq_deadline_after(pwq_run_queue_oldest_arrival(run_queue, mine),
                                             run_queue->timeout / 4);
}

#endif
