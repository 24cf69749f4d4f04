/* Throttling. Here a nap may have to time out, so a stranded task shows as "no thread can
 * run", or as a run that never ends. A scenario may write anything to the gauge.
 */
#include "explore.h"
#include "owner.h"

enum { TASKS = 4 };

static owner *home;
static task *tasks[TASKS];
static latch *gate;

static void open_pool(uint32_t workers, uint64_t queue_timeout) {
    set_exploring(false);
    home = owner_create(fixed(workers, TASKS), queue_timeout);
    gate = allocate(sizeof *gate);
    my_hazards();
    owner_throttle(home);
    owner_grow(home, true);
    settle();
    for (int i = 0; i < TASKS; i++)
        tasks[i] = task_create(home, INTERPRETED);
}

static void await_all_and_close(void) {
    for (int i = 0; i < TASKS; i++)
        if (tasks[i]->accepted)
            task_await(tasks[i]);
    set_exploring(false);
    for (int i = 0; i < TASKS; i++)
        task_release(tasks[i]);
    owner_destroy(home);
    free(gate);
}

static void misread(void) {
    pwq_store(&home->seems_locked, pick(2));
    pwq_add(&home->switches, pick(2) * 1000);
}

static void be_contended(task *self) {
    (void)self;
    pwq_add(&home->switches, 1000);
}

static void meet_at_gate(int first, int count) {
    pwq_store(gate, count);
    for (int i = first; i < first + count; i++) {
        tasks[i]->body = meet_at_latch;
        tasks[i]->context = gate;
    }
}

static void submit_all(int count) {
    for (int i = 0; i < count; i++)
        CHECK(task_submit(tasks[i]) == PWQ_OK);
}

SCENARIO(limiter_starts_tasks_that_wait_for_each_other_whatever_it_reads, .deviations = 1,
         .seeds = 4000) {
    open_pool(3, PWQ_FOREVER);
    meet_at_gate(0, 3);
    set_exploring(true);
    misread();
    submit_all(3);
    misread();
    await_all_and_close();
}

/* One worker yields as the monitor is let in, and must then succeed it. */
SCENARIO(limiter_always_has_a_monitor_for_workers_that_yield, .seeds = 30000) {
    open_pool(2 + pick(2), PWQ_FOREVER);
    tasks[0]->body = tasks[1]->body = be_contended;
    meet_at_gate(2, 2);
    set_exploring(true);
    misread();
    submit_all(TASKS);
    await_all_and_close();
}

/* The resize wakes a third worker, which finds a monitor just before that one leaves. */
SCENARIO(limiter_worker_that_parks_races_with_the_monitor_leaving, .deviations = 1,
         .seeds = 30000) {
    open_pool(3, PWQ_FOREVER);
    meet_at_gate(0, 3);
    pwq_store(&home->seems_locked, 1);
    submit_all(3);
    settle();
    pwq_store(&home->seems_locked, 0);
    set_exploring(true);
    owner_resize(home, fixed(3, TASKS));
    await_all_and_close();
}

SCENARIO(limiter_races_with_cancel_shrinking_and_close, .seeds = 20000) {
    open_pool(3, PWQ_FOREVER);
    for (int i = 0; i < TASKS; i++)
        tasks[i]->body = be_contended;
    task_release(tasks[2]);
    tasks[2] = task_create(home, pick(2) ? INTERPRETED : SELF_RELEASING_NATIVE);
    set_exploring(true);
    submit_all(TASKS);
    for (int i = 0; i < 2; i++) {
        int action = pick(5);
        if (action == 0)
            task_cancel(tasks[pick(TASKS)]);
        else if (action == 1)
            owner_resize(home, fixed(1 + pick(2), TASKS));
        else if (action == 2)
            owner_close(home);
        else if (action == 3)
            pwq_pool_give_way(home->pool, my_hazards(), PWQ_FOREVER);
        else
            misread();
    }
    await_all_and_close();
}

/* The lock seems busy, so the second task is throttled for longer than it may wait. */
SCENARIO(limiter_expires_no_task_for_the_time_that_it_was_throttled, .seeds = 200) {
    open_pool(2, 300 * PWQ_MICROSECOND);
    meet_at_gate(0, 2);
    pwq_store(&home->seems_locked, 1);
    CHECK(task_submit(tasks[0]) == PWQ_OK);
    settle();
    pwq_store(&home->pool->limiter.progress_at, pwq_os_now());
    CHECK(task_submit(tasks[1]) == PWQ_OK);
    settle();
    if (pwq_pool_has_monitor(home->pool))
        pass_time(PWQ_MILLISECOND);
    CHECK(task_await(tasks[1]));
    await_all_and_close();
}

/* A task costs `first` until workers are first throttled, and then `throttled` or else `open`. */
typedef struct {
    uint64_t first, open, throttled;
    uint32_t switches;
    bool lock_is_free;
} made_up_tasks;

/* The rule alone. Returns the share of the time, in hundredths, for which it throttled. */
static uint64_t play_rule(made_up_tasks each, uint64_t duration) {
    pwq_limiter *limiter = allocate(sizeof *limiter);
    pwq_time_slice *time_slice = allocate(sizeof *time_slice);
    uint64_t now = 0, active_for = 0;
    pwq_limiter_join(limiter, now, false);
    while (now < duration) {
        bool is_active = pwq_limiter_is_active(limiter);
        uint64_t cost = is_active ? each.throttled : active_for ? each.open : each.first;
        now += cost;
        active_for += is_active * cost;
        if (is_active)
            pwq_limiter_note_poll(limiter, each.lock_is_free);
        pwq_limiter_task_ended(limiter, time_slice,
                               (pwq_ended_task){now, cost, each.switches, true, true, true});
    }
    free(limiter);
    free(time_slice);
    return 100 * active_for / now;
}

static uint64_t share_throttled(uint64_t open, uint64_t throttled, uint32_t switches) {
    return play_rule((made_up_tasks){open, open, throttled, switches, false},
                     150 * PWQ_MILLISECOND);
}

SCENARIO(limiter_risks_no_more_after_a_long_pause, .seeds = 1) {
    pwq_limiter *limiter = allocate(sizeof *limiter);
    pwq_time_slice *time_slice = allocate(sizeof *time_slice);
    pwq_ended_task task = {0, PWQ_MILLISECOND / 2, 8, true, true, true};
    pwq_limiter_join(limiter, 0, false);
    while (pwq_load(&limiter->phase) != PWQ_LIMITING) {
        task.now += pwq_limiter_is_active(limiter) ? 600 * PWQ_SECOND : task.ran_for;
        pwq_limiter_task_ended(limiter, time_slice, task);
    }
    CHECK(limiter->loss_budget < 5 * PWQ_MILLISECOND &&
          pwq_load(&limiter->base_cost) < 2 * PWQ_MILLISECOND);
    free(limiter);
    free(time_slice);
}

static uint64_t share_after_slow_start(uint64_t open_us, bool lock_is_free) {
    made_up_tasks each = {200 * PWQ_MICROSECOND, open_us * PWQ_MICROSECOND, 50 * PWQ_MICROSECOND, 2,
                          lock_is_free};
    return play_rule(each, 20 * PWQ_MILLISECOND);
}

SCENARIO(limiter_rechecks_a_first_timing_once_if_the_lock_stays_free, .seeds = 1) {
    CHECK(share_after_slow_start(25, true) < 30);
    CHECK(share_after_slow_start(100, true) > 50);
    CHECK(share_after_slow_start(100, false) > 90);
}

SCENARIO(limiter_throttles_only_where_that_pays, .seeds = 1) {
    CHECK(share_throttled(600 * PWQ_MICROSECOND, 300 * PWQ_MICROSECOND, 8) > 90);
    CHECK(share_throttled(300 * PWQ_MICROSECOND, 900 * PWQ_MICROSECOND, 8) < 10);
    CHECK(share_throttled(600 * PWQ_MICROSECOND, 300 * PWQ_MICROSECOND, 0) == 0);
}
