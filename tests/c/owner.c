#include "owner.h"

pwq_hazards *my_hazards(void) {
    pwq_hazards *mine;
    while (!(mine = pwq_hazards_mine())) {
    }
    return mine;
}

void meet_at_latch(task *self) {
    latch_count_down(self->context);
    latch_wait(self->context);
}

void task_release(task *self) {
    if (pwq_sub(&self->references, 1) > 1)
        return;
    CHECK(self->endings == 1 || (self->endings == 0 && !self->accepted));
    CHECK(self->runs == ((pwq_task_state(&self->core) & PWQ_PHASE) == PWQ_FINISHED));
    pwq_add(&self->owner->tasks_run, self->runs);
    pwq_sub(&self->owner->tasks_alive, 1);
    free(self);
}

static void run(task *self) {
    self->runs++;
    self->endings++;
    if (self->body)
        self->body(self);
}

static void end_unrun(task *self) {
    self->endings++;
    CHECK((pwq_task_end(&self->core, PWQ_CANCELLED) & PWQ_PHASE) == PWQ_PENDING);
}

static void receive_evicted(pwq_task *evicted, bool claimed) {
    if (claimed)
        end_unrun((task *)evicted);
    if (evicted)
        task_release((task *)evicted);
}

static void run_native(pwq_native *native) {
    run((task *)((char *)native - offsetof(task, native)));
}

static void release_native(pwq_task *core) {
    task_release((task *)core);
}

task *task_create(owner *home, task_kind kind) {
    task *self = allocate(sizeof *self);
    self->owner = home;
    self->native.run = run_native;
    self->native.release = kind == SELF_RELEASING_NATIVE ? release_native : NULL;
    self->core.native = kind == INTERPRETED ? NULL : &self->native;
    if (kind == WATCHED_NATIVE)
        pwq_store(&self->core.state, PWQ_WATCHED);
    pwq_store(&self->references, 1);
    pwq_add(&home->tasks_alive, 1);
    return self;
}

static void collect_finished(owner *self) {
    for (pwq_task *each = pwq_pool_take_finished(self->pool), *next; each; each = next) {
        next = each->native->next_finished;
        task_release((task *)each);
    }
}

static void let_go(pwq_worker *worker, task *current) {
    if (pwq_worker_let_go(worker))
        task_release(current);
}

static void attach(owner *self) {
    if (self->has_interpreter_lock)
        pwq_mutex_lock(&self->interpreter_lock);
}

static void detach(owner *self) {
    if (self->has_interpreter_lock)
        pwq_mutex_unlock(&self->interpreter_lock);
}

bool task_release_to_run_queue(task *self) {
    pwq_status status;
    while ((status = pwq_pool_release(self->owner->pool, my_hazards(), &self->core)) ==
           PWQ_NO_MEMORY) {
    }
    owner_grow(self->owner, false);
    return status == PWQ_OK;
}

/* Defers the task and releases it, in place of an attempt. The caller has a reference of its own.
 */
static bool retry(pwq_worker *worker, task *self) {
    if (self->retries == 0)
        return false;
    self->retries--;
    pwq_add(&self->references, 1);
    CHECK(pwq_pool_defer_again(worker->pool, &self->core, 0));
    pwq_worker_set_aside(worker);
    task_release_to_run_queue(self);
    return true;
}

static void run_interpreted(pwq_worker *worker, task *current) {
    if (retry(worker, current))
        return let_go(worker, current);
    bool is_gauged = worker->pool->gauge.switches != NULL;
    if (is_gauged)
        detach(current->owner);
    run(current);
    if (is_gauged)
        attach(current->owner);
    pwq_worker_complete(worker, false);
    CHECK((pwq_task_end(&current->core, PWQ_FINISHED) & PWQ_PHASE) == PWQ_RUNNING);
    if (current->callback) {
        pwq_worker_enter_user_code(worker);
        owner_grow(current->owner, false);
        current->callback(current);
        pwq_worker_leave_user_code(worker);
    }
    let_go(worker, current);
}

static void work(void *context, int index) {
    (void)index;
    owner *self = context;
    pwq_worker *worker = allocate(sizeof *worker);
    pwq_worker_init(worker, self->pool, my_hazards());
    if (self->lends_workers)
        pwq_store(&self->newest_worker, (uintptr_t)worker);
    attach(self);
    for (pwq_step step = PWQ_STEP_TAKE; step != PWQ_STEP_EXIT;) {
        pwq_task *taken = NULL;
        step = pwq_worker_take(worker, &taken);
        if (step == PWQ_STEP_SERVE) {
            detach(self);
            step = pwq_worker_serve(worker, &taken);
            attach(self);
        }
        if (step == PWQ_STEP_RUN)
            run_interpreted(worker, (task *)taken);
        else if (step == PWQ_STEP_ANNOUNCE)
            let_go(worker, (task *)taken);
        else if (step == PWQ_STEP_COLLECT)
            collect_finished(self);
        else if (step != PWQ_STEP_TAKE && step != PWQ_STEP_EXIT)
            receive_evicted(taken, step != PWQ_STEP_WITHDRAWN);
    }
    collect_finished(self);
    detach(self);
    if (!self->lends_workers)
        free(worker);
}

static void ignore_admission(void) {}

owner *owner_create(pwq_limits limits, uint64_t queue_timeout) {
    owner *self = allocate(sizeof *self);
    while (!(self->pool = pwq_pool_create(&limits, queue_timeout))) {
    }
    self->pool->on_deferred_admitted = ignore_admission;
    return self;
}

void owner_throttle(owner *self) {
    self->has_interpreter_lock = true;
    self->pool->gauge = (pwq_gauge){&self->seems_locked, &self->switches, &self->time_slice, true};
    pwq_limiter *limiter = &self->pool->limiter;
    limiter->credit = limiter->loss_budget = PWQ_SECOND;
    limiter->time_again_at = PWQ_FOREVER;
    pwq_store(&limiter->phase, PWQ_LIMITING);
}

void owner_grow(owner *self, bool up_to_core) {
    while ((up_to_core || pwq_pool_short_of_workers(self->pool)) &&
           pwq_pool_reserve_worker(self->pool, up_to_core))
        start_in_background(work, self);
}

void owner_resize(owner *self, pwq_limits limits) {
    pwq_pool_resize(self->pool, my_hazards(), &limits);
    owner_grow(self, false);
}

uint32_t owner_evict_waiting(owner *self, uint32_t unless) {
    uint32_t count = 0;
    pwq_task *tasks[BATCH_SIZE];
    for (pwq_batch batch = {.unless = unless, .tasks = tasks, .size = BATCH_SIZE};
         pwq_pool_evict_waiting(self->pool, my_hazards(), &batch); count += batch.count)
        for (uint32_t i = 0; i < batch.count; i++)
            receive_evicted(batch.tasks[i], true);
    return count;
}

void owner_close(owner *self) {
    pwq_pool_close(self->pool);
    owner_evict_waiting(self, 0);
}

bool owner_evict(owner *self, bool only_if_expired) {
    bool claimed;
    pwq_task *evicted =
        pwq_pool_evict(self->pool, my_hazards(), PWQ_AS_DROPPED, only_if_expired, &claimed);
    receive_evicted(evicted, claimed);
    return evicted != NULL;
}

void owner_destroy(owner *self) {
    owner_close(self);
    join_background();
    CHECK(pwq_pool_terminated(self->pool));
    CHECK(pwq_load(&self->tasks_alive) == 0);
    pwq_counts counts = pwq_pool_count(self->pool);
    CHECK(counts.completed == pwq_load(&self->tasks_run));
    CHECK(counts.accepted == counts.completed + counts.cancelled + counts.dropped);
    CHECK(pwq_load(&self->pool->on_spares) == 0 && pwq_load(&self->pool->in_user_code) == 0);
    pwq_pool_destroy(self->pool);
    free((void *)pwq_load(&self->newest_worker));
    free(self);
}

static pwq_task *with_reference(task *self) {
    pwq_add(&self->references, 1);
    return &self->core;
}

static pwq_status follow_up(task *self, pwq_status status) {
    if (status == PWQ_KEPT)
        status = PWQ_OK;
    self->accepted = status == PWQ_OK;
    if (status == PWQ_OK || status == PWQ_NO_MEMORY)
        owner_grow(self->owner, false);
    if (status != PWQ_OK)
        task_release(self);
    return status;
}

pwq_status task_submit(task *self) {
    return follow_up(self, pwq_pool_submit(self->owner->pool, my_hazards(), with_reference(self)));
}

pwq_status task_replace_oldest(task *self) {
    pwq_task *evicted;
    bool claimed;
    pwq_status status = pwq_pool_replace_oldest(self->owner->pool, my_hazards(),
                                                with_reference(self), &evicted, &claimed);
    receive_evicted(evicted, claimed);
    return follow_up(self, status);
}

pwq_status task_join_wait_queue(task *self) {
    owner_grow(self->owner, false);
    return follow_up(
        self, pwq_pool_join_wait_queue(self->owner->pool, my_hazards(), with_reference(self)));
}

pwq_status task_submit_waiting(task *self, uint64_t deadline) {
    pwq_status status = task_submit(self);
    if (status != PWQ_FULL || (status = task_join_wait_queue(self)) != PWQ_OK)
        return status;
    while (!pwq_task_park(&self->core, PWQ_WAITING, PWQ_WAITING, deadline))
        if (pwq_os_now() >= deadline &&
            pwq_pool_leave_wait_queue(self->owner->pool, my_hazards(), &self->core))
            return follow_up(self, PWQ_FULL);
    return pwq_task_state(&self->core) & PWQ_ADMITTED ? PWQ_OK : PWQ_CLOSED;
}

bool task_cancel(task *self) {
    pwq_withdrawal outcome =
        pwq_pool_withdraw(self->owner->pool, my_hazards(), &self->core, PWQ_AS_CANCELLED);
    if (outcome != PWQ_NOT_THERE)
        end_unrun(self);
    if (outcome == PWQ_WITHDRAWN_AND_OWNED)
        task_release(self);
    return outcome != PWQ_NOT_THERE;
}

bool task_run_on_spare(task *self) {
    pwq_worker spare = {.is_spare = true};
    pwq_worker_init(&spare, self->owner->pool, my_hazards());
    attach(self->owner);
    bool has_reference;
    pwq_step step = pwq_spare_take(&spare, &self->core, &has_reference);
    if (!has_reference) /* each branch below drops one */
        with_reference(self);
    if (step != PWQ_STEP_RUN) {
        receive_evicted(&self->core, step != PWQ_STEP_WITHDRAWN);
    } else if (!self->core.native) {
        run_interpreted(&spare, self);
    } else {
        detach(self->owner);
        bool must_announce = pwq_worker_run_native(&spare, &self->core);
        attach(self->owner);
        if (must_announce)
            let_go(&spare, self);
        collect_finished(self->owner);
    }
    detach(self->owner);
    CHECK(spare.role == PWQ_NOT_SEARCHING);
    return step != PWQ_STEP_WITHDRAWN;
}

bool task_await(task *self) {
    while (!pwq_task_park(&self->core, PWQ_DONE, 0, PWQ_FOREVER)) {
    }
    CHECK(self->endings == 1);
    return self->runs == 1;
}
