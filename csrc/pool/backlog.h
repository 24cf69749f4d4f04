/* The accepted tasks that have yet to start, in the order in which they will.
 *
 * Each item carries its task's kind, so a worker can tell without touching the task. Lock-free,
 * unless there is a timeout: then `lock` guards taking a task out, so that the age of the first one
 * can be read while it is certain to be alive.
 */
#ifndef PWQ_BACKLOG_H
#define PWQ_BACKLOG_H

#include "os/mutex.h"
#include "pool/task.h"

/* Zero is no task in a result, and any task in a request. */
typedef enum { PWQ_ANY_KIND, PWQ_KIND_NATIVE, PWQ_KIND_INTERPRETED } pwq_kind;
enum { PWQ_KIND_BITS = 3 };

typedef struct {
    uint64_t timeout;             /* how long a task may wait, or PWQ_FOREVER */
    pwq_atomic_u32 has_native;    /* a native task has been pushed, ever */
    pwq_atomic_u64 excused_until; /* a wait counts from here, because workers were held back */
    pwq_queue queue;
    pwq_mutex lock;
} pwq_backlog;

static inline uintptr_t pwq_item_of(pwq_task *task) {
    return (uintptr_t)task | (task->native ? PWQ_KIND_NATIVE : PWQ_KIND_INTERPRETED);
}

static inline pwq_task *pwq_task_of(uintptr_t item) {
    return (pwq_task *)(item & ~(uintptr_t)PWQ_KIND_BITS);
}

static inline bool pwq_backlog_is_timed(const pwq_backlog *backlog) {
    return backlog->timeout != PWQ_FOREVER;
}

static inline bool pwq_backlog_has_expired(pwq_backlog *backlog, const pwq_task *task) {
    if (!pwq_backlog_is_timed(backlog))
        return false;
    uint64_t excused_until = pwq_load(&backlog->excused_until);
    uint64_t since = excused_until > task->queued_at ? excused_until : task->queued_at;
    return pwq_os_now() > pwq_deadline_after(since, backlog->timeout);
}

static inline void pwq_backlog_excuse(pwq_backlog *backlog, uint64_t until) {
    if (pwq_backlog_is_timed(backlog))
        pwq_store(&backlog->excused_until, until);
}

static inline void pwq_backlog_lock(pwq_backlog *backlog) {
    if (pwq_backlog_is_timed(backlog))
        pwq_mutex_lock(&backlog->lock);
}

static inline void pwq_backlog_unlock(pwq_backlog *backlog) {
    if (pwq_backlog_is_timed(backlog))
        pwq_mutex_unlock(&backlog->lock);
}

/* False if there is no memory. Otherwise the task may be run and freed before this returns. */
static inline bool pwq_backlog_push(pwq_backlog *backlog, pwq_hazards *mine, pwq_task *task) {
    if (task->native && !pwq_load(&backlog->has_native))
        pwq_store(&backlog->has_native, 1);
    return pwq_queue_push(&backlog->queue, mine, pwq_item_of(task), &task->place) == PWQ_OK;
}

static inline pwq_kind pwq_backlog_first_kind(pwq_backlog *backlog, pwq_hazards *mine) {
    uintptr_t item = 0;
    pwq_queue_pop(&backlog->queue, mine, PWQ_TAKE_NONE, &item);
    return (pwq_kind)(item & PWQ_KIND_BITS);
}

/* PWQ_OK, PWQ_EMPTY, or PWQ_DECLINED if the first task is of another kind. */
static inline pwq_status pwq_backlog_pop(pwq_backlog *backlog, pwq_hazards *mine, pwq_kind kind,
                                         pwq_task **task) {
    uintptr_t item;
    pwq_backlog_lock(backlog);
    pwq_status status = pwq_queue_pop(&backlog->queue, mine, kind, &item);
    pwq_backlog_unlock(backlog);
    if (status == PWQ_OK)
        *task = pwq_task_of(item);
    return status;
}

/* Whether no task has used a quarter of the timeout. That is the most that an excuse should add. */
static inline bool pwq_backlog_can_wait(pwq_backlog *backlog, pwq_hazards *mine) {
    uintptr_t item = 0;
    pwq_backlog_lock(backlog);
    bool can_wait = !pwq_backlog_is_timed(backlog) ||
                    pwq_queue_pop(&backlog->queue, mine, PWQ_TAKE_NONE, &item) != PWQ_DECLINED ||
                    pwq_os_now() - pwq_task_of(item)->queued_at < backlog->timeout / 4;
    pwq_backlog_unlock(backlog);
    return can_wait;
}

/* The first task if it has expired, or else NULL. */
static inline pwq_task *pwq_backlog_pop_expired(pwq_backlog *backlog, pwq_hazards *mine) {
    uintptr_t item = 0;
    pwq_backlog_lock(backlog);
    bool taken = pwq_backlog_is_timed(backlog) &&
                 pwq_queue_pop(&backlog->queue, mine, PWQ_TAKE_NONE, &item) == PWQ_DECLINED &&
                 pwq_backlog_has_expired(backlog, pwq_task_of(item)) &&
                 pwq_queue_pop(&backlog->queue, mine, PWQ_TAKE_ANY, &item) == PWQ_OK;
    pwq_backlog_unlock(backlog);
    return taken ? pwq_task_of(item) : NULL;
}

/* False if a pop got the task first. Call it at most once for each push. */
static inline bool pwq_backlog_remove(pwq_backlog *backlog, pwq_hazards *mine, pwq_task *task) {
    pwq_backlog_lock(backlog);
    bool removed = pwq_queue_remove(&backlog->queue, mine, pwq_item_of(task), &task->place);
    pwq_backlog_unlock(backlog);
    return removed;
}

#endif
