/* Groups and parallel loops, on a pool with the real workers. */
#include "explore.h"
#include "native/group.h"
#include "native/loop.h"
#include "owner.h"

enum { MOST_ITEMS = 3 };

/* Plain, so that whoever waits must be ordered after whoever worked. */
typedef struct {
    int runs[MOST_ITEMS];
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

static void run_range(uint64_t start, uint64_t stop) {
    for (; start < stop; start++)
        done->runs[start]++;
}

static void lead(task *self) {
    (void)self;
    pwq_loop_lead(loop);
    for (int i = 0; i < MOST_ITEMS; i++)
        CHECK(done->runs[i] == 1);
}

static void start_loop(void *leader, int thread) {
    if (thread > 0) {
        owner_close(home);
    } else if (task_submit(leader) == PWQ_OK) {
        pwq_loop_enlist(loop, home->pool, my_hazards());
        owner_grow(home, false);
        if (pick(2) && task_cancel(leader))
            pwq_loop_dismiss(loop);
        task_await(leader);
    }
}

static void run_loop(bool while_closing) {
    static const pwq_scalar parameters[] = {{.size = 8}, {.size = 8}};
    static const uint64_t arguments[2];
    open_pool();
    pwq_function function;
    CHECK(!pwq_function_init(&function, (uintptr_t)run_range, false, parameters, 2));
    loop = pwq_loop_create(&function, arguments, MOST_ITEMS, pick(2) * 2, 3);
    task *leader = task_create(home, SELF_RELEASING_NATIVE);
    leader->body = lead;
    run_together(1 + while_closing, start_loop, leader);
    pwq_loop_release(loop);
    task_release(leader);
    set_exploring(false);
    owner_destroy(home);
    free(done);
}

SCENARIO(loop_runs_each_index_once_or_is_cancelled, .deviations = 1, .seeds = 20000) {
    run_loop(false);
}

SCENARIO(loop_helpers_keep_no_closed_pool_alive, .seeds = 20000) {
    run_loop(true);
}
