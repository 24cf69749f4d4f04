/* With nobody parked, no waiting task and no queue timeout, submitting, taking and cancelling are
 * lock-free. The pool's workers are played by hand here, so that none of them parks.
 */
#include "explore.h"
#include "owner.h"

enum { TASKS = 4, WORKERS = 2 };

typedef struct {
    pwq_pool *pool;
    pwq_worker workers[WORKERS];
    pwq_task tasks[TASKS];
    int endings[TASKS];
} fixture;

/* False if there was no task. */
static bool take_one(fixture *self, pwq_worker *worker) {
    pwq_task *taken;
    pwq_step step = pwq_worker_take(worker, &taken);
    if (step == PWQ_STEP_RUN) {
        self->endings[taken - self->tasks]++;
        pwq_worker_complete(worker, false);
        pwq_worker_let_go(worker);
    }
    return step != PWQ_STEP_SERVE;
}

static void submit_take_and_cancel(void *context, int thread) {
    fixture *self = context;
    pwq_hazards *mine = self->workers[thread].hazards = my_hazards();
    for (int i = 2 * thread; i < 2 * thread + 2; i++)
        CHECK(pwq_pool_submit(self->pool, mine, &self->tasks[i]) == PWQ_OK);
    take_one(self, &self->workers[thread]);
    if (pwq_pool_withdraw(self->pool, mine, &self->tasks[2 * thread + 1], PWQ_AS_CANCELLED) !=
        PWQ_NOT_THERE)
        self->endings[2 * thread + 1]++;
}

SCENARIO(pool_submit_take_and_cancel_wait_for_nobody, .deviations = 2, .seeds = 20000,
         .lock_free = true) {
    fixture *self = allocate(sizeof *self);
    pwq_limits limits = fixed(WORKERS, TASKS - WORKERS);
    set_exploring(false);
    self->pool = pwq_pool_create(&limits, PWQ_FOREVER);
    for (int i = 0; i < WORKERS; i++) {
        CHECK(pwq_pool_reserve_worker(self->pool, true));
        pwq_worker_init(&self->workers[i], self->pool, my_hazards());
    }
    set_exploring(true);
    run_together(WORKERS, submit_take_and_cancel, self);
    set_exploring(false);
    self->workers[0].hazards = my_hazards();
    while (take_one(self, &self->workers[0])) {
    }
    for (int i = 0; i < TASKS; i++)
        CHECK(self->endings[i] == 1);
    pwq_pool_destroy(self->pool);
    free(self);
}
