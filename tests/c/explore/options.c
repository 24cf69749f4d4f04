/* Priorities, deferred tasks, the rate, and inspections of the run queue. */
#include "explore.h"
#include "owner.h"

enum { TASKS = 3, DEFERRED = PWQ_DEFERRED | PWQ_MOVES };

#define INTERVAL PWQ_MILLISECOND

static owner *home;
static task *tasks[TASKS];
static latch *gate;

static void open_pool(pwq_limits limits, uint64_t queue_timeout) {
    set_exploring(false);
    home = owner_create(limits, queue_timeout);
    gate = allocate(sizeof *gate);
    my_hazards();
    owner_grow(home, true);
    settle();
    for (int i = 0; i < TASKS; i++)
        tasks[i] = NULL;
}

static task *create(int number, task_kind kind, uint32_t flags) {
    tasks[number] = task_create(home, kind);
    pwq_or(&tasks[number]->core.state, flags);
    return tasks[number];
}

static void submit(task *each) {
    CHECK(task_submit(each) == PWQ_OK);
}

static task_kind either_kind(void) {
    return pick(2) ? SELF_RELEASING_NATIVE : INTERPRETED;
}

static uint32_t any_priority(void) {
    return (uint32_t[]){0, PWQ_URGENT, PWQ_CAN_WAIT}[pick(3)];
}

static void meet_at_gate(task *each, int parties) {
    pwq_store(gate, parties);
    each->body = meet_at_latch;
    each->context = gate;
}

/* Before the close, which would wake the workers and so hide a stranded task. */
static void await_all_and_close(void) {
    for (int i = 0; i < TASKS; i++)
        if (tasks[i] && tasks[i]->accepted)
            task_await(tasks[i]);
    settle();
    set_exploring(false);
    for (int i = 0; i < TASKS; i++)
        if (tasks[i])
            task_release(tasks[i]);
    owner_destroy(home);
    free(gate);
}

SCENARIO(options_first_task_of_a_level_races_with_a_worker_going_to_sleep, .deviations = 1,
         .seeds = 4000) {
    open_pool(fixed(1 + pick(2), TASKS), PWQ_FOREVER);
    set_exploring(true);
    submit(create(0, either_kind(), any_priority()));
    submit(create(1, either_kind(), any_priority()));
    if (pick(2))
        task_cancel(tasks[1]);
    await_all_and_close();
}

static void release_or_cancel(void *unused, int thread) {
    (void)unused;
    thread ? task_cancel(tasks[0]) : task_release_to_run_queue(tasks[0]);
}

SCENARIO(options_release_races_with_cancel_and_close, .deviations = 2, .seeds = 4000) {
    open_pool((pwq_limits){1, 0, TASKS, 0, false, 0}, PWQ_FOREVER);
    submit(create(0, INTERPRETED, DEFERRED));
    if (pick(2))
        owner_close(home);
    settle();
    CHECK(pwq_load(&home->pool->workers) == 1 && pwq_pool_count(home->pool).queued == 1);
    set_exploring(true);
    run_together(2, release_or_cancel, NULL);
    task_await(tasks[0]);
    settle();
    set_exploring(false);
    join_background(); /* the worker retires, whether or not the pool is closed */
    await_all_and_close();
}

static void submit_or_defer_and_cancel(void *unused, int thread) {
    (void)unused;
    submit(tasks[1 + thread]);
    if (thread)
        task_cancel(tasks[2]);
}

/* The two tasks that meet need a worker each, whatever the count of deferred tasks is doing. */
SCENARIO(options_deferral_hides_no_demand, .deviations = 1, .seeds = 12000) {
    open_pool((pwq_limits){3, 0, TASKS, PWQ_FOREVER, false, 0}, PWQ_FOREVER);
    meet_at_gate(create(0, INTERPRETED, 0), 2);
    meet_at_gate(create(1, INTERPRETED, 0), 2);
    create(2, INTERPRETED, DEFERRED);
    submit(tasks[0]);
    settle();
    set_exploring(true);
    run_together(2, submit_or_defer_and_cancel, NULL);
    await_all_and_close();
}

SCENARIO(options_deferred_task_gets_room_from_the_wait_queue, .deviations = 2, .seeds = 4000) {
    open_pool(fixed(1, 0), PWQ_FOREVER);
    submit(create(0, either_kind(), 0));
    set_exploring(true);
    CHECK(task_submit_waiting(create(1, INTERPRETED, DEFERRED), PWQ_FOREVER) == PWQ_OK);
    CHECK(pick(2) ? task_release_to_run_queue(tasks[1]) : task_cancel(tasks[1]));
    await_all_and_close();
}

static void take_on_spare_or_open_gate(void *unused, int thread) {
    (void)unused;
    if (thread)
        latch_count_down(gate);
    else if (task_run_on_spare(tasks[0]) && pick(2))
        task_cancel(tasks[0]);
}

static void check_not_in_run_queue(task *self) {
    CHECK(!pwq_run_queue_first_kind(&self->owner->pool->run_queue, my_hazards()));
}

/* A worker may pop the task just as the spare claims it. If that worker went on to claim the retry,
 * the task would run while it was still in the run queue. */
SCENARIO(spare_retry_races_with_a_pop_and_cancel, .deviations = 2, .seeds = 20000,
         .allocations_fail = true) {
    open_pool(fixed(1, TASKS), PWQ_FOREVER);
    meet_at_gate(create(1, INTERPRETED, 0), 2);
    submit(tasks[1]);
    settle();
    create(0, INTERPRETED, PWQ_MOVES)->retries = 1;
    tasks[0]->body = check_not_in_run_queue;
    submit(tasks[0]);
    set_exploring(true);
    run_together(2, take_on_spare_or_open_gate, NULL);
    await_all_and_close();
}

static void take_on_spare_or_replace(void *unused, int thread) {
    (void)unused;
    if (thread)
        task_replace_oldest(tasks[2]);
    else
        task_run_on_spare(tasks[0]);
}

SCENARIO(spare_retry_races_with_a_replacement, .deviations = 2, .seeds = 4000) {
    open_pool(fixed(1, 1), PWQ_FOREVER);
    meet_at_gate(create(1, INTERPRETED, 0), 2);
    submit(tasks[1]);
    settle();
    create(0, INTERPRETED, PWQ_MOVES)->retries = 1;
    submit(tasks[0]);
    create(2, INTERPRETED, 0);
    set_exploring(true);
    run_together(2, take_on_spare_or_replace, NULL);
    set_exploring(false);
    /* A task that has been replaced is no longer in the run queue, which would have a reference. */
    CHECK(!pwq_task_done(&tasks[0]->core) || pwq_load(&tasks[0]->references) == 1);
    latch_count_down(gate);
    await_all_and_close();
}

SCENARIO(options_release_leaves_the_task_deferred_when_allocations_fail, .deviations = 2,
         .seeds = 4000, .allocations_fail = true) {
    open_pool(fixed(1, TASKS), PWQ_FOREVER);
    for (int i = 0; i < TASKS; i++)
        submit(create(i, INTERPRETED, DEFERRED));
    set_exploring(true);
    for (int i = 0; i < TASKS; i++)
        CHECK(task_release_to_run_queue(tasks[i]));
    CHECK(pwq_pool_deferred(home->pool) == 0);
    await_all_and_close();
}

static void inspect_or_open_gate(void *unused, int thread) {
    (void)unused;
    if (thread) {
        latch_count_down(gate);
    } else {
        pwq_run_queue_oldest_arrival(&home->pool->run_queue, my_hazards());
        owner_evict(home, true);
    }
}

SCENARIO(options_inspection_reads_no_task_that_has_been_freed, .deviations = 2, .seeds = 4000) {
    open_pool(fixed(1, TASKS), INTERVAL);
    meet_at_gate(create(0, INTERPRETED, 0), 2);
    submit(tasks[0]);
    settle();
    task *old = task_create(home, SELF_RELEASING_NATIVE);
    submit(old);
    task_release(old);
    pass_time(2 * INTERVAL);
    submit(create(1, INTERPRETED, 0));
    uint64_t submitted_at = pwq_os_now();
    set_exploring(true);
    run_together(2, inspect_or_open_gate, NULL);
    CHECK(task_await(tasks[1]) || pwq_os_now() > submitted_at + INTERVAL / 2);
    await_all_and_close();
}

static pwq_limits at_rate(uint32_t workers, uint64_t interval) {
    return (pwq_limits){workers, workers, TASKS, PWQ_FOREVER, false, interval};
}

SCENARIO(options_rate_starts_tasks_that_wait_for_each_other_and_none_early, .deviations = 1,
         .seeds = 6000) {
    open_pool(at_rate(TASKS, INTERVAL), PWQ_FOREVER);
    uint64_t began = pwq_os_now();
    for (int i = 0; i < TASKS; i++)
        meet_at_gate(create(i, either_kind(), 0), TASKS);
    set_exploring(true);
    for (int i = 0; i < TASKS; i++)
        submit(tasks[i]);
    task_await(tasks[0]);
    CHECK(pwq_os_now() >= began + (TASKS - 1) * INTERVAL);
    await_all_and_close();
}

static void take_on_spare(void *unused, int thread) {
    (void)unused;
    task_run_on_spare(tasks[1 + thread]);
}

SCENARIO(spare_starts_no_task_before_its_slot, .deviations = 2, .seeds = 4000) {
    open_pool(at_rate(1, PWQ_SECOND), PWQ_FOREVER);
    meet_at_gate(create(0, INTERPRETED, 0), 2);
    for (int i = 0; i < TASKS; i++)
        submit(i ? create(i, either_kind(), 0) : tasks[0]);
    settle();
    int slots = pick(2);
    pass_time(slots * 3 * PWQ_SECOND / 2);
    set_exploring(true);
    run_together(2, take_on_spare, NULL);
    set_exploring(false);
    CHECK(tasks[1]->runs + tasks[2]->runs == slots);
    latch_count_down(gate);
    await_all_and_close();
}

/* The next slot never comes, so only being told of the change lets the monitor go on. */
SCENARIO(options_rate_hears_of_a_resize_or_of_the_last_cancel, .deviations = 2, .seeds = 4000) {
    open_pool(at_rate(2, PWQ_FOREVER), PWQ_FOREVER);
    submit(create(0, INTERPRETED, 0));
    settle();
    set_exploring(true);
    submit(create(1, either_kind(), 0));
    if (pick(2)) {
        owner_resize(home, at_rate(2, 0));
    } else {
        owner_close(home);
        CHECK(task_cancel(tasks[1]));
    }
    await_all_and_close();
}
