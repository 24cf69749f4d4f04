/* Priorities, deferred tasks, the rate, and inspections of the run queue. */
#include "explore.h"
#include "owner.h"

enum { TASKS = 3, HELD = PWQ_DEFERRED | PWQ_MOVES };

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
    submit(create(0, INTERPRETED, HELD));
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

static void submit_or_hold_and_cancel(void *unused, int thread) {
    (void)unused;
    submit(tasks[1 + thread]);
    if (thread)
        task_cancel(tasks[2]);
}

/* The two tasks that meet need a worker each, whatever the count of deferred tasks is doing. */
SCENARIO(options_hold_hides_no_demand, .deviations = 1, .seeds = 12000) {
    open_pool((pwq_limits){3, 0, TASKS, PWQ_FOREVER, false, 0}, PWQ_FOREVER);
    meet_at_gate(create(0, INTERPRETED, 0), 2);
    meet_at_gate(create(1, INTERPRETED, 0), 2);
    create(2, INTERPRETED, HELD);
    submit(tasks[0]);
    settle();
    set_exploring(true);
    run_together(2, submit_or_hold_and_cancel, NULL);
    await_all_and_close();
}

SCENARIO(options_held_task_gets_room_from_the_line, .deviations = 2, .seeds = 4000) {
    open_pool(fixed(1, 0), PWQ_FOREVER);
    submit(create(0, either_kind(), 0));
    set_exploring(true);
    CHECK(task_submit_waiting(create(1, INTERPRETED, HELD), PWQ_FOREVER, false) == PWQ_OK);
    CHECK(pick(2) ? task_release_to_run_queue(tasks[1]) : task_cancel(tasks[1]));
    await_all_and_close();
}

static void run_0_nested(task *self) {
    (void)self;
    task_run_nested(tasks[0], &(pwq_worker){.pool = home->pool, .hazards = my_hazards()});
}

/* A worker that popped the task as another took it nested may look at it an attempt later. */
SCENARIO(options_retry_races_with_cancel_and_nesting, .seeds = 20000) {
    open_pool(fixed(2, TASKS), PWQ_FOREVER);
    create(0, INTERPRETED, PWQ_MOVES)->retries = 2;
    create(1, INTERPRETED, 0)->body = run_0_nested;
    set_exploring(true);
    submit(tasks[0]);
    submit(tasks[1]);
    if (pick(2))
        task_cancel(tasks[0]);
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
