#include "pool/run_queue.h"

/* If both lower levels are overdue together, the lowest still gets one start in 32. */
enum { MOST_PASSES = 30 };

bool pwq_run_queue_init(pwq_run_queue *run_queue, uint64_t timeout) {
    run_queue->timeout = timeout;
    for (int level = PWQ_HIGH; level < PWQ_LEVELS; level++)
        if (!pwq_queue_init(&run_queue->levels[level]))
            return false;
    return true;
}

void pwq_run_queue_destroy(pwq_run_queue *run_queue) {
    for (int level = PWQ_HIGH; level < PWQ_LEVELS; level++)
        pwq_queue_destroy(&run_queue->levels[level]);
}

static pwq_status pop_from(pwq_run_queue *run_queue, pwq_hazards *mine, int level,
                           uintptr_t required, uintptr_t *item) {
    if (level != PWQ_NORMAL && !(pwq_load(&run_queue->other_levels) & 1u << level))
        return PWQ_EMPTY;
    return pwq_queue_pop(&run_queue->levels[level], mine, required, item);
}

static pwq_task *first_of(pwq_run_queue *run_queue, pwq_hazards *mine, int level, uintptr_t *item) {
    return pop_from(run_queue, mine, level, PWQ_TAKE_NONE, item) == PWQ_EMPTY ? NULL
                                                                              : pwq_task_of(*item);
}

static void count_passes(pwq_run_queue *run_queue, pwq_hazards *mine, int chosen) {
    uintptr_t item;
    for (int level = PWQ_NORMAL; level < PWQ_LEVELS; level++) {
        if (level != chosen && first_of(run_queue, mine, level, &item))
            pwq_add(&run_queue->passed_over[level], 1);
        else if (pwq_load(&run_queue->passed_over[level]))
            pwq_store(&run_queue->passed_over[level], 0);
    }
}

pwq_status pwq_run_queue_pop_by_turn(pwq_run_queue *run_queue, pwq_hazards *mine,
                                     uintptr_t required, uintptr_t *item) {
    for (int only_overdue = 1; only_overdue >= 0; only_overdue--) {
        for (int level = only_overdue ? PWQ_NORMAL : PWQ_HIGH; level < PWQ_LEVELS; level++) {
            if (only_overdue && pwq_load(&run_queue->passed_over[level]) < MOST_PASSES)
                continue;
            pwq_status status = pop_from(run_queue, mine, level, required, item);
            if (status == PWQ_OK)
                count_passes(run_queue, mine, level);
            if (status != PWQ_EMPTY)
                return status;
        }
    }
    return PWQ_EMPTY;
}

pwq_task *pwq_run_queue_pop_lowest(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_level highest) {
    uintptr_t item;
    for (int level = PWQ_LOW; level >= (int)highest; level--) {
        if (pop_from(run_queue, mine, level, PWQ_TAKE_ANY, &item) == PWQ_OK) {
            pwq_run_queue_await_inspection(run_queue);
            return pwq_task_of(item);
        }
    }
    return NULL;
}

bool pwq_run_queue_remove(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_task *task) {
    uint32_t state = pwq_task_state(task);
    bool removed = pwq_queue_remove(&run_queue->levels[pwq_level_of(state)], mine,
                                    pwq_item_of(task, state), &task->place);
    pwq_run_queue_await_inspection(run_queue);
    return removed;
}

static void begin_inspection(pwq_run_queue *run_queue) {
    pwq_mutex_lock(&run_queue->lock);
    pwq_store(&run_queue->inspecting, 1);
}

static void end_inspection(pwq_run_queue *run_queue) {
    pwq_store(&run_queue->inspecting, 0);
    pwq_mutex_unlock(&run_queue->lock);
}

pwq_task *pwq_run_queue_pop_expired(pwq_run_queue *run_queue, pwq_hazards *mine) {
    pwq_task *task = NULL;
    uintptr_t item;
    begin_inspection(run_queue);
    for (int level = PWQ_HIGH; level < PWQ_LEVELS && !task; level++) {
        do {
            task = first_of(run_queue, mine, level, &item);
            if (task && !pwq_run_queue_has_expired(run_queue, task))
                task = NULL;
        } while (task && pop_from(run_queue, mine, level, item, &item) != PWQ_OK);
    }
    end_inspection(run_queue);
    return task;
}

uint64_t pwq_run_queue_first_arrival(pwq_run_queue *run_queue, pwq_hazards *mine, pwq_level level) {
    uintptr_t item;
    if (!first_of(run_queue, mine, level, &item))
        return PWQ_FOREVER;
    begin_inspection(run_queue);
    pwq_task *task = first_of(run_queue, mine, level, &item);
    uint64_t arrival = task ? task->queued_at : PWQ_FOREVER;
    end_inspection(run_queue);
    return arrival;
}

uint64_t pwq_run_queue_oldest_arrival(pwq_run_queue *run_queue, pwq_hazards *mine) {
    uint64_t oldest = PWQ_FOREVER;
    for (int level = PWQ_HIGH; level < PWQ_LEVELS; level++)
        oldest =
            pwq_smaller(oldest, pwq_run_queue_first_arrival(run_queue, mine, (pwq_level)level));
    return oldest;
}
