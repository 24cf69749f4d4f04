/* Groups and parallel loops, on a pool with the real workers. */
#include "explore.h"
#include "native/group.h"
#include "native/loop.h"
#include "owner.h"

enum { MOST_ITEMS = 3 };

/* Plain, so that whoever waits must be ordered after whoever worked. */
typedef struct {
    int runs[MOST_ITEMS];
    bool has_started;
} results;

static owner *home;
static results *done;
static pwq_group *group;
static pwq_loop *loop;

static void open_pool(void) {
    set_exploring(false);
    done = allocate(sizeof *done);
    home = owner_create(fixed(2, 4), PWQ_FOREVER);
    owner_grow(home, true);
    my_hazards();
    settle();
    set_exploring(true);
}

static void count_run(void *runs) {
    ++*(int *)runs;
}

static void count_run_and_submit_the_next(void *runs) {
    count_run(runs);
    CHECK(pwq_group_submit(group, count_run, (int *)runs + 1) == PWQ_OK);
}

static void await_group(void *context, int thread) {
    (void)context;
    if (thread > 0 && !pwq_group_wait(group, pwq_os_now() + PWQ_SECOND))
        return;
    CHECK(pwq_group_wait(group, PWQ_FOREVER));
    for (int i = 0; i < MOST_ITEMS; i++)
        CHECK(done->runs[i] == 1);
}

SCENARIO(group_wait_covers_tasks_that_its_tasks_submit, .deviations = 1, .seeds = 20000) {
    open_pool();
    group = allocate(sizeof *group);
    group->pool = home->pool;
    CHECK(pwq_group_submit(group, count_run, &done->runs[0]) == PWQ_OK);
    CHECK(pwq_group_submit(group, count_run_and_submit_the_next, &done->runs[1]) == PWQ_OK);
    run_together(1 + pick(2), await_group, NULL);
    free(group);
    set_exploring(false);
    pwq_add(&home->tasks_run, MOST_ITEMS);
    owner_destroy(home);
    free(done);
}

typedef enum { ALONE, WHILE_CLOSING, WITH_PARTICIPANTS } company;

static uint32_t team;
static pwq_atomic_u32 *computing;

static uint64_t run_range(uint64_t start, uint64_t stop) {
    if (computing) { /* not always: it orders the ranges, which would hide a race */
        CHECK(pwq_add(computing, 1) < team);
        pwq_sub(computing, 1);
    }
    for (uint64_t i = start; i < stop; i++)
        done->runs[i]++;
    return stop - start;
}

static pwq_error_slot begin_watch(pwq_native *native) {
    static void *const no_error = NULL;
    (void)native;
    return &no_error;
}

static void end_watch(pwq_native *native, pwq_error_slot raised) {
    (void)native, (void)raised;
}

static void lead(task *self) {
    (void)self;
    done->has_started = true;
    ((pwq_native *)loop)->run((pwq_native *)loop);
    for (int i = 0; i < MOST_ITEMS; i++)
        CHECK(done->runs[i] == 1);
    CHECK(pwq_loop_total(loop)->digits[0] == MOST_ITEMS);
}

/* It stays to the end, or is interrupted as soon as it can be. */
static void participate(task *leader) {
    pwq_slot *slot = pwq_loop_take_slot(loop, my_hazards(), &leader->core);
    if (!slot)
        return;
    uint64_t deadline = pick(2) ? PWQ_FOREVER : pwq_os_now();
    while (!pwq_loop_participate(slot, deadline) && deadline == PWQ_FOREVER) {
    }
    if (pwq_loop_leave_slot(slot, my_hazards()))
        owner_grow(home, false);
}

static bool submit_loop(task *leader) {
    if (task_submit(leader) != PWQ_OK)
        return false;
    pwq_loop_queue_helpers(loop, home->pool, my_hazards());
    owner_grow(home, false);
    return true;
}

static void perhaps_cancel(task *leader) {
    if (pick(2) && task_cancel(leader))
        pwq_loop_withdraw_helpers(loop);
}

static void start_loop(void *leader, int thread) {
    if (thread > 0) {
        owner_close(home);
    } else if (submit_loop(leader)) {
        perhaps_cancel(leader);
        task_await(leader);
    }
}

static void await_loop(void *leader, int thread) {
    if (thread > 0)
        perhaps_cancel(leader);
    participate(leader);
    task_await(leader);
}

static void run_loop(company others) {
    static const pwq_scalar parameters[] = {{.size = 8}, {.size = 8}};
    static const uint64_t arguments[2];
    open_pool();
    pwq_function function;
    CHECK(!pwq_function_init(&function, (uintptr_t)run_range, false, parameters, 2));
    team = others == WITH_PARTICIPANTS ? 2 : 3;
    computing = others == WITH_PARTICIPANTS && pick(2) ? allocate(sizeof *computing) : NULL;
    pwq_loop_options options = {.chunk = pick(2) * 2,
                                .team = team,
                                .reduction = {.operation = PWQ_SUM, .bits = 64},
                                .watch = {begin_watch, end_watch}};
    loop = pwq_loop_create(&function, arguments, MOST_ITEMS, &options);
    task *leader = task_create(home, SELF_RELEASING_NATIVE);
    leader->body = lead;
    if (others == WITH_PARTICIPANTS)
        CHECK(submit_loop(leader));
    run_together(1 + (others != ALONE), others == WITH_PARTICIPANTS ? await_loop : start_loop,
                 leader);
    for (int i = 0; i < MOST_ITEMS; i++)
        CHECK(done->runs[i] == done->has_started);
    pwq_loop_release(loop);
    task_release(leader);
    set_exploring(false);
    owner_destroy(home);
    if (computing)
        free(computing);
    free(done);
}

SCENARIO(loop_runs_each_index_once_or_is_cancelled, .deviations = 1, .seeds = 20000) {
    run_loop(ALONE);
}

SCENARIO(loop_helpers_keep_no_closed_pool_alive, .seeds = 20000) {
    run_loop(WHILE_CLOSING);
}

SCENARIO(loop_participants_stay_within_the_team_and_start_nothing, .seeds = 10000) {
    run_loop(WITH_PARTICIPANTS);
}
