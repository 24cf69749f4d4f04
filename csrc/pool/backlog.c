#include "pool/backlog.h"

/* If both lower levels come due together, the lowest has the 32nd start. */
enum { MOST_PASSES = 30 };

bool pwq_backlog_init(pwq_backlog *backlog, uint64_t timeout) {
    backlog->timeout = timeout;
    for (int level = PWQ_HIGH; level < PWQ_LEVELS; level++)
        if (!pwq_queue_init(&backlog->levels[level]))
            return false;
    return true;
}

void pwq_backlog_destroy(pwq_backlog *backlog) {
    for (int level = PWQ_HIGH; level < PWQ_LEVELS; level++)
        pwq_queue_destroy(&backlog->levels[level]);
}

static pwq_status pop_from(pwq_backlog *backlog, pwq_hazards *mine, int level, uintptr_t required,
                           uintptr_t *item) {
    if (level != PWQ_NORMAL && !(pwq_load(&backlog->other_levels) & 1u << level))
        return PWQ_EMPTY;
    return pwq_queue_pop(&backlog->levels[level], mine, required, item);
}

static pwq_task *first_of(pwq_backlog *backlog, pwq_hazards *mine, int level, uintptr_t *item) {
    return pop_from(backlog, mine, level, PWQ_TAKE_NONE, item) == PWQ_EMPTY ? NULL
                                                                            : pwq_task_of(*item);
}

static void count_passes(pwq_backlog *backlog, pwq_hazards *mine, int chosen) {
    uintptr_t item;
    for (int level = PWQ_NORMAL; level < PWQ_LEVELS; level++) {
        if (level != chosen && first_of(backlog, mine, level, &item))
            pwq_add(&backlog->passed_over[level], 1);
        else if (pwq_load(&backlog->passed_over[level]))
            pwq_store(&backlog->passed_over[level], 0);
    }
}

pwq_status pwq_backlog_pop_by_turn(pwq_backlog *backlog, pwq_hazards *mine, uintptr_t required,
                                   uintptr_t *item) {
    for (int only_overdue = 1; only_overdue >= 0; only_overdue--) {
        for (int level = only_overdue ? PWQ_NORMAL : PWQ_HIGH; level < PWQ_LEVELS; level++) {
            if (only_overdue && pwq_load(&backlog->passed_over[level]) < MOST_PASSES)
                continue;
            pwq_status status = pop_from(backlog, mine, level, required, item);
            if (status == PWQ_OK)
                count_passes(backlog, mine, level);
            if (status != PWQ_EMPTY)
                return status;
        }
    }
    return PWQ_EMPTY;
}

pwq_task *pwq_backlog_pop_lowest(pwq_backlog *backlog, pwq_hazards *mine, pwq_level highest) {
    uintptr_t item;
    for (int level = PWQ_LOW; level >= (int)highest; level--) {
        if (pop_from(backlog, mine, level, PWQ_TAKE_ANY, &item) == PWQ_OK) {
            pwq_backlog_await_inspection(backlog);
            return pwq_task_of(item);
        }
    }
    return NULL;
}

bool pwq_backlog_remove(pwq_backlog *backlog, pwq_hazards *mine, pwq_task *task) {
    uint32_t state = pwq_task_state(task);
    bool removed = pwq_queue_remove(&backlog->levels[pwq_level_of(state)], mine,
                                    pwq_item_of(task, state), &task->place);
    pwq_backlog_await_inspection(backlog);
    return removed;
}

static void begin_inspection(pwq_backlog *backlog) {
    pwq_mutex_lock(&backlog->lock);
    pwq_store(&backlog->inspecting, 1);
}

static void end_inspection(pwq_backlog *backlog) {
    pwq_store(&backlog->inspecting, 0);
    pwq_mutex_unlock(&backlog->lock);
}

pwq_task *pwq_backlog_pop_expired(pwq_backlog *backlog, pwq_hazards *mine) {
    pwq_task *task = NULL;
    uintptr_t item;
    begin_inspection(backlog);
    for (int level = PWQ_HIGH; level < PWQ_LEVELS && !task; level++) {
        do {
            task = first_of(backlog, mine, level, &item);
            if (task && !pwq_backlog_has_expired(backlog, task))
                task = NULL;
        } while (task && pop_from(backlog, mine, level, item, &item) != PWQ_OK);
    }
    end_inspection(backlog);
    return task;
}

uint64_t pwq_backlog_first_arrival(pwq_backlog *backlog, pwq_hazards *mine, pwq_level level) {
    uintptr_t item;
    if (!first_of(backlog, mine, level, &item))
        return PWQ_FOREVER;
    begin_inspection(backlog);
    pwq_task *task = first_of(backlog, mine, level, &item);
    uint64_t arrival = task ? task->queued_at : PWQ_FOREVER;
    end_inspection(backlog);
    return arrival;
}

uint64_t pwq_backlog_oldest_arrival(pwq_backlog *backlog, pwq_hazards *mine) {
    uint64_t oldest = PWQ_FOREVER;
    for (int level = PWQ_HIGH; level < PWQ_LEVELS; level++) {
        uint64_t arrival = pwq_backlog_first_arrival(backlog, mine, (pwq_level)level);
        oldest = arrival < oldest ? arrival : oldest;
    }
    return oldest;
}
