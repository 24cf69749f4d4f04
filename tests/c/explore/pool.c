/* The pool, with the real workers. owner.c checks that each task ends exactly once. A stranded task
 * fails `expect_end`, which no timeout can rescue, or shows as "no thread can run".
 */
#include "explore.h"
#include "owner.h"

#define KEEP_ALIVE PWQ_SECOND

static owner *home;
static task *tasks[4];
static latch *gate;
static bool was_pending_after_emptying;

static pwq_limits elastic(uint32_t workers, uint64_t queue_size, uint64_t keep_alive) {
    return (pwq_limits){workers, 0, queue_size, keep_alive, false, 0};
}

/* Exploring stays off until RACE, or until the scenario turns it on. */
static void open_timed_pool(pwq_limits limits, uint64_t queue_timeout) {
    set_exploring(false);
    home = owner_create(limits, queue_timeout);
    gate = allocate(sizeof *gate);
    my_hazards();
    for (size_t i = 0; i < sizeof tasks / sizeof *tasks; i++)
        tasks[i] = NULL;
}

static void open_pool(pwq_limits limits) {
    open_timed_pool(limits, PWQ_FOREVER);
}

static void park_core_workers(void) {
    owner_grow(home, true);
    settle();
}

static task *create(int number, task_kind kind) {
    return tasks[number] = task_create(home, kind);
}

static task_kind either_kind(void) {
    return pick(2) ? SELF_RELEASING_NATIVE : INTERPRETED;
}

/* A task that ends only once the gate has been counted down by it and by `others` more. */
static task *create_gated(int number, task_kind kind, int others) {
    pwq_store(gate, others + 1);
    create(number, kind)->body = meet_at_latch;
    tasks[number]->context = gate;
    return tasks[number];
}

static void submit(task *each) {
    CHECK(task_submit(each) == PWQ_OK);
}

static bool has_run(task *each) {
    return (pwq_task_state(&each->core) & PWQ_PHASE) == PWQ_FINISHED;
}

static void expect_end(void) {
    settle();
    set_exploring(false);
    for (size_t i = 0; i < sizeof tasks / sizeof *tasks; i++)
        CHECK(!tasks[i] || !tasks[i]->accepted || pwq_task_done(&tasks[i]->core));
}

static void close_pool(void) {
    expect_end();
    owner_close(home);
    join_background();
    for (size_t i = 0; i < sizeof tasks / sizeof *tasks; i++)
        if (tasks[i])
            task_release(tasks[i]);
    owner_destroy(home);
    free(gate);
}

typedef void action(void);

static void act(void *actions, int thread) {
    ((action **)actions)[thread]();
}

#define RACE(...)                                                                                  \
    (set_exploring(true), run_together(sizeof((action *[]){__VA_ARGS__}) / sizeof(action *), act,  \
                                       (action *[]){__VA_ARGS__}))

static void submit_0(void) {
    submit(tasks[0]);
}

static void submit_1(void) {
    submit(tasks[1]);
}

static void offer_0(void) {
    task_submit(tasks[0]);
}

static void offer_1(void) {
    task_submit(tasks[1]);
}

static void offer_2(void) {
    task_submit(tasks[2]);
}

static void wait_for_room_1(void) {
    task_submit_waiting(tasks[1], PWQ_FOREVER);
}

static void wait_for_room_2(void) {
    task_submit_waiting(tasks[2], PWQ_FOREVER);
}

static void cancel_1(void) {
    task_cancel(tasks[1]);
}

static void open_gate(void) {
    latch_count_down(gate);
}

static void stop_intake(void) {
    owner_close(home);
}

/* One worker, kept busy by task 0 until the gate opens. */
static void occupy_the_only_worker(uint64_t queue_size) {
    open_pool(fixed(1, queue_size));
    submit(create_gated(0, INTERPRETED, 1));
    settle();
}

/* Waking. */

SCENARIO(pool_submit_races_with_a_worker_going_to_sleep, .deviations = 2, .seeds = 12000) {
    open_pool(fixed(1, 4));
    owner_grow(home, true);
    set_exploring(true);
    submit(create(0, either_kind()));
    submit(create(1, either_kind()));
    close_pool();
}

/* The resize wakes the worker just as the other thread has set out to. */
static void resize_then_submit_1_after_task_0(void) {
    owner_resize(home, fixed(1, 4));
    latch_count_down(gate);
    latch_wait(gate);
    submit_1();
}

SCENARIO(pool_submit_may_rely_on_another_that_is_waking_a_worker, .deviations = 1, .seeds = 60000) {
    open_pool(fixed(1, 4));
    park_core_workers();
    create_gated(0, INTERPRETED, 1);
    create(1, INTERPRETED);
    RACE(submit_0, resize_then_submit_1_after_task_0);
    close_pool();
}

SCENARIO(pool_wakes_a_worker_for_each_task, .deviations = 1, .seeds = 20000) {
    open_pool(fixed(2, 0));
    park_core_workers();
    create_gated(0, either_kind(), 1);
    create_gated(1, either_kind(), 1);
    RACE(submit_0, submit_1);
    close_pool();
}

SCENARIO(pool_starts_a_worker_for_each_task, .deviations = 1, .seeds = 20000) {
    open_pool(fixed(2, 0));
    create_gated(0, either_kind(), 1);
    create_gated(1, INTERPRETED, 1);
    RACE(submit_0, submit_1);
    close_pool();
}

SCENARIO(pool_wakes_workers_that_are_only_just_idle, .deviations = 2, .seeds = 40000) {
    open_pool(fixed(2, 0));
    owner_grow(home, true);
    create_gated(0, INTERPRETED, 1);
    create_gated(1, INTERPRETED, 1);
    set_exploring(true);
    submit_0();
    submit_1();
    close_pool();
}

SCENARIO(pool_runs_a_native_task_while_the_interpreter_is_busy, .deviations = 2, .seeds = 20000) {
    open_pool(fixed(2, 4));
    home->has_interpreter_lock = true;
    park_core_workers();
    pwq_mutex_lock(&home->interpreter_lock);
    set_exploring(true);
    submit(create(1, INTERPRETED));
    create(0, SELF_RELEASING_NATIVE);
    int order = pick(3);
    if (order > 0)
        submit_0();
    CHECK(order == 2 ? owner_evict(home, false) : task_cancel(tasks[1]));
    if (order == 0)
        submit_0();
    expect_end();
    pwq_mutex_unlock(&home->interpreter_lock);
    close_pool();
}

SCENARIO(pool_replaces_a_worker_that_is_in_a_callback, .deviations = 2, .seeds = 12000) {
    open_pool(fixed(2, 0));
    create(0, INTERPRETED)->callback = meet_at_latch;
    tasks[0]->context = gate;
    create_gated(1, INTERPRETED, 1);
    set_exploring(true);
    submit_0();
    submit_1();
    close_pool();
}

SCENARIO(pool_collects_finished_native_tasks_when_idle, .deviations = 2, .seeds = 12000) {
    open_pool(elastic(1, 4, KEEP_ALIVE));
    set_exploring(true);
    for (int i = 0; i < 2; i++) {
        task *native = task_create(home, pick(2) ? NATIVE : WATCHED_NATIVE);
        submit(native);
        task_release(native);
    }
    while (pwq_load(&home->tasks_alive))
        pwq_os_wait(gate, 0, pwq_os_now() + KEEP_ALIVE / 4);
    close_pool();
}

/* Retirement and resizing. */

SCENARIO(pool_submit_races_with_retirement, .deviations = 2, .seeds = 20000) {
    open_pool(elastic(1 + pick(2), 4, pick(2) ? KEEP_ALIVE : 0));
    submit(create(0, INTERPRETED));
    set_exploring(true);
    task_await(tasks[0]);
    submit(create(1, either_kind()));
    expect_end();
    join_background();
    close_pool();
}

SCENARIO(pool_that_queues_first_grows_only_when_the_queue_is_full, .deviations = 2,
         .seeds = 12000) {
    open_pool((pwq_limits){2, 1, 1, KEEP_ALIVE, true, 0});
    set_exploring(true);
    submit(create_gated(0, INTERPRETED, 1));
    submit(create(1, INTERPRETED));
    settle();
    CHECK(pwq_pool_count(home->pool).workers == 1);
    create(2, INTERPRETED);
    submit(tasks[2]);
    settle();
    CHECK(has_run(tasks[1]));
    open_gate();
    close_pool();
}

static void shrink(void) {
    owner_resize(home, fixed(1, 4));
}

static void add_a_worker(void) {
    owner_resize(home, fixed(2, 0));
}

static void lengthen_the_queue(void) {
    owner_resize(home, fixed(1, 1));
}

SCENARIO(pool_submit_races_with_shrinking, .deviations = 1, .seeds = 20000) {
    open_pool(fixed(2, 4));
    park_core_workers();
    create(0, either_kind());
    RACE(submit_0, shrink);
    expect_end();
    CHECK(pwq_pool_count(home->pool).workers == 1);
    close_pool();
}

SCENARIO(pool_admits_from_the_wait_queue_when_enlarged, .deviations = 2, .seeds = 12000) {
    occupy_the_only_worker(0);
    create(1, INTERPRETED);
    bool adds_worker = pick(2);
    RACE(wait_for_room_1, adds_worker ? add_a_worker : lengthen_the_queue);
    settle();
    set_exploring(false);
    CHECK(tasks[1]->accepted && has_run(tasks[1]) == adds_worker);
    open_gate();
    close_pool();
}

/* Cancelling, expiry and replacement. */

SCENARIO(pool_cancel_races_with_the_start_and_another_cancel, .deviations = 1, .seeds = 20000) {
    occupy_the_only_worker(4);
    submit(create(1, either_kind()));
    submit(create(2, INTERPRETED));
    RACE(open_gate, cancel_1, cancel_1);
    close_pool();
}

static void expire(void) {
    pass_time(2 * PWQ_SECOND);
    owner_evict(home, true);
}

SCENARIO(pool_expiry_races_with_the_start_and_cancel, .deviations = 1, .seeds = 20000) {
    open_timed_pool(fixed(1, 4), PWQ_SECOND);
    submit(create_gated(0, INTERPRETED, 1));
    settle();
    submit(create(1, INTERPRETED));
    task *forgotten = task_create(home, INTERPRETED);
    submit(forgotten);
    task_release(forgotten);
    RACE(open_gate, expire, cancel_1);
    close_pool();
}

static void replace_with_2(void) {
    task_replace_oldest(tasks[2]);
}

SCENARIO(pool_replacement_races_with_the_start_and_cancel, .deviations = 2, .seeds = 20000) {
    occupy_the_only_worker(1);
    submit(create(1, INTERPRETED));
    create(2, INTERPRETED);
    RACE(replace_with_2, pick(2) ? open_gate : cancel_1);
    if (pwq_load(gate))
        open_gate();
    close_pool();
}

static void evict_first(void) {
    owner_evict(home, false);
}

/* Capacity and the wait queue. */

SCENARIO(pool_accepts_exactly_as_many_as_it_has_room_for, .deviations = 2, .seeds = 12000) {
    occupy_the_only_worker(2);
    task *first = tasks[0];
    for (int i = 0; i < 3; i++)
        create(i, INTERPRETED);
    tasks[3] = first;
    RACE(offer_0, offer_1, offer_2);
    CHECK(tasks[0]->accepted + tasks[1]->accepted + tasks[2]->accepted == 2);
    set_exploring(false);
    open_gate();
    close_pool();
}

SCENARIO(pool_joining_the_wait_queue_races_with_room_being_freed, .seeds = 40000) {
    occupy_the_only_worker(0);
    create(1, INTERPRETED);
    create(2, either_kind());
    RACE(open_gate, wait_for_room_1, wait_for_room_2);
    expect_end();
    CHECK(has_run(tasks[1]) && has_run(tasks[2]));
    close_pool();
}

static void check_task_1_has_run(task *self) {
    (void)self;
    CHECK(has_run(tasks[1]));
}

SCENARIO(pool_lets_no_submit_overtake_the_wait_queue, .deviations = 1, .seeds = 12000) {
    occupy_the_only_worker(0);
    CHECK(task_join_wait_queue(create(1, INTERPRETED)) == PWQ_OK);
    create(2, INTERPRETED)->body = check_task_1_has_run;
    RACE(open_gate, pick(2) ? offer_2 : wait_for_room_2);
    close_pool();
}

static void wait_briefly_for_room_1(void) {
    task_submit_waiting(tasks[1], pwq_os_now() + PWQ_SECOND);
}

SCENARIO(pool_timeout_in_the_wait_queue_races_with_admission, .deviations = 2, .seeds = 12000) {
    occupy_the_only_worker(0);
    create(1, INTERPRETED);
    RACE(wait_briefly_for_room_1, open_gate);
    expect_end();
    CHECK(has_run(tasks[1]) == tasks[1]->accepted);
    close_pool();
}

SCENARIO(pool_cancel_in_the_wait_queue_races_with_admission, .deviations = 1, .seeds = 12000) {
    occupy_the_only_worker(0);
    CHECK(task_join_wait_queue(create(1, INTERPRETED)) == PWQ_OK);
    CHECK(task_join_wait_queue(create(2, INTERPRETED)) == PWQ_OK);
    RACE(open_gate, cancel_1);
    close_pool();
}

SCENARIO(pool_keeps_a_worker_for_a_task_in_the_wait_queue, .deviations = 2, .seeds = 20000) {
    open_pool(elastic(1, 0, 0));
    submit(create(1, INTERPRETED));
    task_join_wait_queue(create(2, INTERPRETED));
    set_exploring(true);
    cancel_1();
    close_pool();
}

static void join_wait_queue_1(void) {
    task_join_wait_queue(tasks[1]);
}

SCENARIO(pool_starts_a_worker_for_a_task_in_the_wait_queue, .deviations = 1, .seeds = 80000) {
    open_pool(fixed(1, 0));
    create(0, INTERPRETED);
    create(1, INTERPRETED);
    RACE(offer_0, join_wait_queue_1, evict_first);
    close_pool();
}

/* Shutdown. */

static void submit_and_cancel_0(void) {
    if (task_submit(tasks[0]) == PWQ_OK)
        task_cancel(tasks[0]);
}

static void expect_termination(void) {
    expect_end();
    CHECK(pwq_pool_terminated(home->pool));
    close_pool();
}

SCENARIO(pool_close_races_with_submit_and_cancel, .deviations = 1, .seeds = 40000) {
    open_pool(fixed(1, 4));
    if (pick(2))
        park_core_workers();
    create(0, either_kind());
    RACE(pick(2) ? offer_0 : submit_and_cancel_0, stop_intake);
    expect_termination();
}

SCENARIO(pool_close_ends_workers_that_stayed_for_a_task, .seeds = 40000) {
    open_pool(fixed(2, 4));
    park_core_workers();
    create(0, INTERPRETED);
    create(1, INTERPRETED);
    RACE(offer_0, offer_1, stop_intake);
    expect_termination();
}

SCENARIO(pool_close_races_with_the_wait_queue, .deviations = 1, .seeds = 20000) {
    occupy_the_only_worker(0);
    create(1, INTERPRETED);
    RACE(wait_for_room_1, stop_intake, open_gate);
    expect_termination();
}

/* As shutdown(cancel_futures=True). */
static void close_and_empty(void) {
    owner_close(home);
    pwq_transit_await(home->pool);
    while (owner_evict(home, false)) {
    }
    pwq_transit_await(home->pool);
    was_pending_after_emptying = (pwq_task_state(&tasks[0]->core) & PWQ_PHASE) == PWQ_PENDING;
}

SCENARIO(pool_that_was_emptied_starts_no_task, .deviations = 2, .seeds = 20000) {
    open_pool(fixed(1, 4));
    park_core_workers();
    create(0, either_kind());
    RACE(offer_0, close_and_empty);
    CHECK(!(was_pending_after_emptying && tasks[0]->accepted));
    expect_termination();
}

static void break_pool(void) {
    pwq_pool_break(home->pool);
}

SCENARIO(pool_that_breaks_ends_its_queued_tasks, .deviations = 1, .seeds = 12000) {
    open_pool(fixed(1, 4));
    submit(create(1, either_kind()));
    create(0, INTERPRETED);
    RACE(offer_0, break_pool);
    expect_termination();
}

/* Spares. */

static void run_1_on_spare(void) {
    task_run_on_spare(tasks[1]);
}

/* Task 1 is queued, or else moves from the wait queue as the eviction of task 2 makes room. */
SCENARIO(spare_races_with_eviction_and_cancel, .deviations = 1, .seeds = 12000) {
    occupy_the_only_worker(1);
    if (pick(2))
        submit(create(2, INTERPRETED));
    create(1, either_kind());
    CHECK((tasks[2] ? task_join_wait_queue(tasks[1]) : task_submit(tasks[1])) == PWQ_OK);
    RACE(run_1_on_spare, evict_first, cancel_1);
    set_exploring(false);
    open_gate();
    close_pool();
}

SCENARIO(spare_races_with_a_worker_or_another_spare, .deviations = 2, .seeds = 12000) {
    occupy_the_only_worker(4);
    submit(create(1, pick(TASK_KINDS)));
    bool has_rival_spare = pick(2);
    RACE(run_1_on_spare, has_rival_spare ? run_1_on_spare : open_gate);
    if (has_rival_spare)
        open_gate();
    expect_end();
    CHECK(has_run(tasks[1]));
    close_pool();
}

SCENARIO(spare_leaves_no_worker_parked_in_a_closed_pool, .deviations = 1, .seeds = 12000) {
    occupy_the_only_worker(4);
    submit(create(1, pick(TASK_KINDS)));
    RACE(run_1_on_spare, open_gate, stop_intake);
    expect_termination();
}

/* The only searcher waits for the interpreter's lock, so the native task needs another. */
static void take_1_and_uncover_0(void) {
    pwq_worker spare = {.is_spare = true};
    bool has_reference;
    pwq_worker_init(&spare, home->pool, my_hazards());
    CHECK(pwq_spare_take(&spare, &tasks[1]->core, &has_reference) == PWQ_STEP_RUN && has_reference);
    settle();
    CHECK(has_run(tasks[0]));
    tasks[1]->runs = tasks[1]->endings = 1;
    pwq_worker_complete(&spare, false);
    pwq_task_end(&tasks[1]->core, PWQ_FINISHED);
    task_release(tasks[1]);
}

SCENARIO(spare_wakes_a_worker_for_the_native_task_that_comes_first, .deviations = 1,
         .seeds = 4000) {
    open_pool(fixed(2, 4));
    home->has_interpreter_lock = true;
    park_core_workers();
    pwq_mutex_lock(&home->interpreter_lock);
    set_exploring(true);
    submit(create(1, INTERPRETED));
    submit(create(0, SELF_RELEASING_NATIVE));
    take_1_and_uncover_0();
    pwq_mutex_unlock(&home->interpreter_lock);
    close_pool();
}

static void check_only_the_worker_is_counted(task *self) {
    (void)self;
    pwq_counts counts = pwq_pool_count(home->pool);
    CHECK(counts.workers == 1 && counts.active == 1 && counts.queued == 0);
}

SCENARIO(spare_is_not_counted_as_a_worker_nor_its_task_as_queued, .seeds = 1) {
    occupy_the_only_worker(4);
    submit(create(1, INTERPRETED));
    tasks[1]->body = tasks[1]->callback = check_only_the_worker_is_counted;
    CHECK(task_run_on_spare(tasks[1]) && has_run(tasks[1]));
    open_gate();
    close_pool();
}

SCENARIO(spare_drops_a_task_that_has_expired_or_whose_pool_is_broken, .deviations = 1,
         .seeds = 4000) {
    open_timed_pool(fixed(1, 4), PWQ_SECOND);
    submit(create_gated(0, INTERPRETED, 1));
    settle();
    submit(create(1, either_kind()));
    pick(2) ? pass_time(2 * PWQ_SECOND) : break_pool();
    RACE(run_1_on_spare, open_gate);
    expect_end();
    CHECK(!has_run(tasks[1]) && pwq_pool_count(home->pool).dropped == 1);
    close_pool();
}

/* Admission out of turn, and eviction from the wait queue. */

enum { KEEP = PWQ_FIRST_OWNER_FLAG };

static void join_wait_queue(task *each, uint32_t flags) {
    pwq_or(&each->core.state, flags);
    CHECK(task_join_wait_queue(each) == PWQ_OK);
}

static bool force_admit(task *each) {
    return pwq_pool_force_admit(home->pool, my_hazards(), &each->core);
}

static void force_admit_1(void) {
    force_admit(tasks[1]);
}

static bool is_waiting(task *each) {
    return pwq_task_state(&each->core) & PWQ_WAITING;
}

SCENARIO(force_admit_passes_the_bound_and_the_tasks_ahead, .seeds = 1) {
    occupy_the_only_worker(0);
    join_wait_queue(create(2, INTERPRETED), 0);
    join_wait_queue(create(1, INTERPRETED), 0);
    CHECK(force_admit(tasks[1]) && !force_admit(tasks[1]));
    CHECK(pwq_pool_occupancy(home->pool) == 2 && pwq_load(&home->pool->waiting) == 1);
    CHECK(task_run_on_spare(tasks[1]) && is_waiting(tasks[2]));
    open_gate();
    close_pool();
}

SCENARIO(force_admit_races_with_admission_cancel_close_or_a_spare, .deviations = 2,
         .seeds = 20000) {
    occupy_the_only_worker(0);
    int first = 1 + pick(2);
    join_wait_queue(create(first, INTERPRETED), 0);
    join_wait_queue(create(3 - first, INTERPRETED), 0);
    action *rival = (action *[]){open_gate, cancel_1, stop_intake, run_1_on_spare}[pick(4)];
    RACE(force_admit_1, rival);
    set_exploring(false);
    CHECK(!is_waiting(tasks[1]));
    if (rival != open_gate)
        open_gate();
    expect_end();
    CHECK(rival == stop_intake || (has_run(tasks[1]) == (rival != cancel_1) && has_run(tasks[2])));
    close_pool();
}

static void force_admit_first(void) {
    pwq_pool_force_admit_first(home->pool, my_hazards(), PWQ_DEFERRED);
}

SCENARIO(force_admit_first_passes_over_a_deferred_task, .deviations = 2, .seeds = 2000) {
    occupy_the_only_worker(0);
    join_wait_queue(create(2, INTERPRETED), PWQ_DEFERRED);
    join_wait_queue(create(1, INTERPRETED), 0);
    RACE(force_admit_first, (action *[]){force_admit_first, cancel_1}[pick(2)]);
    set_exploring(false);
    CHECK(!is_waiting(tasks[1]) && is_waiting(tasks[2]));
    CHECK(force_admit(tasks[2]) && task_release_to_run_queue(tasks[2]));
    open_gate();
    close_pool();
}

static void release_1(void) {
    task_release_to_run_queue(tasks[1]);
}

SCENARIO(force_admit_leaves_a_deferred_task_deferred, .deviations = 2, .seeds = 4000) {
    occupy_the_only_worker(0);
    join_wait_queue(create(1, INTERPRETED), PWQ_DEFERRED);
    RACE(force_admit_1, (action *[]){run_1_on_spare, cancel_1, release_1}[pick(3)]);
    set_exploring(false);
    bool is_deferred = pwq_task_state(&tasks[1]->core) & PWQ_QUEUED &&
                       pwq_task_state(&tasks[1]->core) & PWQ_DEFERRED;
    CHECK(!has_run(tasks[1]) && pwq_pool_deferred(home->pool) == is_deferred);
    CHECK(task_release_to_run_queue(tasks[1]) == is_deferred);
    open_gate();
    close_pool();
}

static void insist(pwq_status (*offer)(task *), task *each) {
    while (offer(each) == PWQ_NO_MEMORY) {
    }
    CHECK(each->accepted);
}

/* Task 3 fills the run queue's first segment, so that the admission must allocate. */
SCENARIO(force_admit_leaves_the_task_waiting_when_allocations_fail, .deviations = 2, .seeds = 4000,
         .allocations_fail = true) {
    open_pool(fixed(1, 1));
    insist(task_submit, create_gated(0, INTERPRETED, 1));
    settle();
    insist(task_submit, create(3, INTERPRETED));
    insist(task_join_wait_queue, create(1, INTERPRETED));
    set_exploring(true);
    bool is_admitted = force_admit(tasks[1]);
    CHECK(is_waiting(tasks[1]) != is_admitted &&
          pwq_pool_occupancy(home->pool) == 2u + is_admitted);
    bool is_cancelled = pick(2) && task_cancel(tasks[1]);
    open_gate();
    CHECK(task_await(tasks[1]) != is_cancelled);
    close_pool();
}

static void evict_unflagged(void) {
    owner_evict_waiting(home, KEEP);
}

SCENARIO(eviction_of_waiting_tasks_leaves_those_that_are_flagged, .deviations = 2, .seeds = 12000) {
    occupy_the_only_worker(0);
    int flagged = 2 + pick(2);
    for (int i = 3; i > 0; i--)
        join_wait_queue(create(i, INTERPRETED), i == flagged ? KEEP : 0);
    action *rival = (action *[]){open_gate, cancel_1, force_admit_1}[pick(3)];
    RACE(evict_unflagged, rival);
    set_exploring(false);
    CHECK(!is_waiting(tasks[1]) && !is_waiting(tasks[5 - flagged]));
    if (rival != open_gate)
        open_gate();
    expect_end();
    CHECK(has_run(tasks[flagged]) && pwq_load(&home->pool->waiting) == 0);
    close_pool();
}

/* Reading a pool's state. */

static void submit_two_and_forget_them(void) {
    for (int i = 0; i < 2; i++) {
        task *each = task_create(home, i ? NATIVE : INTERPRETED);
        submit(each);
        task_release(each);
    }
}

static void borrow_the_current_task(void) {
    pwq_worker *worker = (pwq_worker *)pwq_load(&home->newest_worker);
    pwq_task *borrowed = pwq_worker_borrow(worker);
    if (!borrowed)
        return;
    CHECK(borrowed->queued_at > 0 && pwq_task_state(borrowed) & PWQ_RUNNING);
    if (!pwq_worker_give_back(worker, borrowed))
        task_release((task *)borrowed);
}

SCENARIO(pool_lends_the_current_task_safely, .deviations = 1, .seeds = 12000) {
    open_pool(fixed(1, 4));
    home->lends_workers = true;
    park_core_workers();
    RACE(submit_two_and_forget_them, borrow_the_current_task);
    close_pool();
}

/* Past the first tasks of a tick, submitters share a clock reading. One from before the run began
 * would fail the check in stand_ins.c. */
SCENARIO(pool_shares_no_clock_reading_that_is_not_there_yet, .seeds = 10000) {
    enum { EARLIER_TASKS = 41 };
    open_pool(fixed(1, 4));
    pwq_store(&home->pool->accepted, EARLIER_TASKS);
    pwq_store(&home->pool->exits[PWQ_AS_CANCELLED], EARLIER_TASKS);
    owner_grow(home, true);
    create(0, INTERPRETED);
    create(1, INTERPRETED);
    RACE(submit_0, submit_1);
    close_pool();
}

/* Out of memory. */

SCENARIO(pool_creation_leaks_nothing_when_allocations_fail, .deviations = 3,
         .allocations_fail = true) {
    owner_destroy(owner_create(fixed(1, 4), PWQ_FOREVER));
}

SCENARIO(pool_submit_strands_nothing_when_allocations_fail, .deviations = 1, .seeds = 40000,
         .allocations_fail = true) {
    open_pool(fixed(1, 4));
    create(0, INTERPRETED);
    create(1, INTERPRETED);
    RACE(offer_0, offer_1);
    close_pool();
}

SCENARIO(pool_wait_queue_strands_nothing_when_allocations_fail, .deviations = 2, .seeds = 40000,
         .allocations_fail = true) {
    open_pool(fixed(1, 1));
    int count = pick(2) ? 2 : 4;
    set_exploring(true);
    for (int i = 0; i < count; i++)
        task_join_wait_queue(create(i, INTERPRETED));
    for (int i = 0; i < count; i++) /* the pool tries again only after a delay */
        CHECK(!tasks[i]->accepted || task_await(tasks[i]));
    close_pool();
}

static void make_the_next_push_allocate(void) {
    pwq_queue *queue = &home->pool->run_queue.levels[PWQ_NORMAL];
    pwq_ring_close(&((pwq_segment *)pwq_load(&queue->tail))->ring);
}

/* The worker is parked with no deadline, and the admissions fail on another thread. */
SCENARIO(pool_wakes_a_worker_to_retry_an_admission_when_allocations_fail, .deviations = 1,
         .seeds = 4000, .allocations_fail = true) {
    open_pool(fixed(1, 1));
    for (int i = 0; i < 2; i++) {
        pwq_or(&create(i, INTERPRETED)->core.state, PWQ_DEFERRED | PWQ_MOVES);
        submit(tasks[i]);
    }
    insist(task_join_wait_queue, create(2, INTERPRETED));
    settle();
    make_the_next_push_allocate();
    set_exploring(true);
    cancel_1();
    CHECK(task_await(tasks[2]));
    settle();
    make_the_next_push_allocate();
    insist(task_join_wait_queue, create(3, INTERPRETED));
    CHECK(task_await(tasks[3]) && task_cancel(tasks[0]));
    close_pool();
}

/* Everything at once. */

static void act_at_random(void *context, int thread) {
    (void)context, (void)thread;
    for (int i = 0; i < 2; i++) {
        task *each = task_create(home, pick(TASK_KINDS));
        int way = pick(5);
        pwq_status status = way == 0   ? task_replace_oldest(each)
                            : way == 1 ? task_join_wait_queue(each)
                            : way == 2 ? task_submit_waiting(each, PWQ_FOREVER)
                                       : task_submit(each);
        int then = pick(16);
        if (then == 0)
            stop_intake();
        else if (then < 3)
            owner_resize(home, (pwq_limits){1 + pick(3), pick(2), pick(3), pick(2), pick(2), 0});
        else if (then < 5)
            owner_evict(home, false);
        else if (then < 9 && status == PWQ_OK)
            task_cancel(each);
        else if (then == 9)
            owner_evict_waiting(home, KEEP);
        else if (then < 13 && status == PWQ_OK && (then == 10 || force_admit(each)))
            task_run_on_spare(each);
        if (status == PWQ_OK && pick(2))
            task_await(each);
        task_release(each);
    }
}

SCENARIO(pool_with_random_programs, .seeds = 60000) {
    open_timed_pool(pick(2) ? fixed(1 + pick(2), pick(3)) : elastic(1 + pick(2), pick(3), pick(2)),
                    pick(4) ? PWQ_FOREVER : PWQ_MILLISECOND);
    home->has_interpreter_lock = pick(2);
    if (pick(3) == 0)
        owner_throttle(home);
    run_together(3, act_at_random, NULL);
    close_pool();
}
