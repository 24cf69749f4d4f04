#include "pool/worker.h"

#include "pool/admission.h"
#include "pool/growth.h"
#include "pool/wake.h"

/* How long an idle worker leaves finished native tasks for a thread that holds the interpreter's
 * lock anyway. Waiting for that lock itself would keep it from the next native task. */
#define COLLECT_DELAY (20 * PWQ_MILLISECOND)

#define RETRY_DELAY (20 * PWQ_MILLISECOND)

enum { BORROWED = 1 };

static pwq_kind first_kind(pwq_worker *worker) {
    return pwq_run_queue_first_kind(&worker->pool->run_queue, worker->hazards);
}

static void set_role(pwq_worker *worker, uint64_t role) {
    pwq_search_change(&worker->pool->idle, worker->role, role);
    worker->role = role;
}

void pwq_worker_stop_searching(pwq_worker *worker) {
    if (worker->role != PWQ_NOT_SEARCHING) {
        set_role(worker, PWQ_NOT_SEARCHING);
        pwq_pool_ensure_searcher(worker->pool, worker->hazards);
    }
}

void pwq_worker_init(pwq_worker *worker, pwq_pool *pool, pwq_hazards *mine) {
    worker->pool = pool;
    worker->hazards = mine;
    pwq_stopwatch_reset(&worker->stopwatch);
    pwq_mutex_lock(&pool->lock);
    uint32_t workers = pwq_load(&pool->workers);
    if (workers > pool->largest)
        pool->largest = workers;
    pwq_mutex_unlock(&pool->lock);
}

/* Claims a queued task: to run it or, if it has expired or the pool is broken, to drop it. */
static inline pwq_step claim(pwq_pool *pool, pwq_task *task) {
    bool broken = pwq_load(&pool->broken);
    bool dropped = broken || pwq_run_queue_has_expired(&pool->run_queue, task);
    if (!pwq_task_claim(task, dropped ? PWQ_PENDING : PWQ_RUNNING))
        return PWQ_STEP_WITHDRAWN;
    return !dropped ? PWQ_STEP_RUN : broken ? PWQ_STEP_BROKEN : PWQ_STEP_EXPIRED;
}

static inline pwq_step start(pwq_worker *worker, pwq_task *task, pwq_step claimed) {
    if (claimed == PWQ_STEP_RUN) {
        pwq_stopwatch_start(&worker->stopwatch, &worker->pool->timings, task->queued_at);
        worker->in_native = task->native != NULL;
        /* Release: pairs with the CAS in pwq_worker_borrow. */
        if (!task->native || !task->native->release)
            pwq_store_release(&worker->current, (uintptr_t)task);
    } else if (claimed != PWQ_STEP_WITHDRAWN) {
        pwq_pool_release_capacity(worker->pool, worker->hazards, PWQ_AS_DROPPED);
    }
    return claimed;
}

static bool retire(pwq_worker *worker, bool idle) {
    if (!pwq_pool_retire_worker(worker->pool, idle))
        return false;
    pwq_worker_stop_searching(worker);
    return true;
}

static bool retire_if_surplus(pwq_worker *worker) {
    pwq_pool *pool = worker->pool;
    return pwq_load(&pool->workers) > pwq_load(&pool->max_workers) && retire(worker, false);
}

static bool is_helper(pwq_task *task) {
    return pwq_task_state(task) & PWQ_HELPER;
}

static pwq_status pop_and_start(pwq_worker *worker, pwq_kind kind, pwq_task **task,
                                pwq_step *step) {
    pwq_pool *pool = worker->pool;
    pwq_transit_begin(worker->hazards, pool);
    pwq_status status = pwq_run_queue_pop(&pool->run_queue, worker->hazards, kind, task);
    if (status == PWQ_OK) {
        if (worker->role != PWQ_NOT_SEARCHING || worker->idle_since) {
            if (kind == PWQ_KIND_NATIVE && (*task)->native->linger)
                (*task)->native->linger((*task)->native);
            set_role(worker, PWQ_NOT_SEARCHING);
            worker->idle_since = 0;
            pwq_stopwatch_reset(&worker->stopwatch);
        }
        pwq_pool_ensure_searcher(pool, worker->hazards);
        *step = kind != PWQ_KIND_INTERPRETED && is_helper(*task)
                    ? PWQ_STEP_RUN
                    : start(worker, *task, claim(pool, *task));
    }
    pwq_transit_end(worker->hazards);
    return status;
}

static pwq_status take_at_rate(pwq_worker *worker, pwq_kind kind, pwq_task **task, pwq_step *step) {
    pwq_status status = PWQ_DECLINED;
    if (pwq_rate_begin(&worker->pool->rate))
        status = pop_and_start(worker, kind, task, step);
    else if (kind == PWQ_KIND_NATIVE) /* a helper needs no slot, because its loop has had one */
        status = pop_and_start(worker, PWQ_KIND_HELPER, task, step);
    pwq_rate_end(&worker->pool->rate,
                 status == PWQ_OK && *step == PWQ_STEP_RUN && !is_helper(*task));
    return status;
}

/* On PWQ_OK, *step says what became of the task. */
static inline pwq_status take(pwq_worker *worker, pwq_kind kind, pwq_task **task, pwq_step *step) {
    return pwq_rate_is_limited(&worker->pool->rate) ? take_at_rate(worker, kind, task, step)
                                                    : pop_and_start(worker, kind, task, step);
}

pwq_step pwq_worker_take(pwq_worker *worker, pwq_task **task) {
    pwq_pool *pool = worker->pool;
    pwq_step step = PWQ_STEP_SERVE;
    if (retire_if_surplus(worker)) {
        step = PWQ_STEP_EXIT;
    } else if (pwq_throttle_may_go_on(&worker->throttle, pool, worker->hazards,
                                      worker->stopwatch.ran_for) &&
               take(worker, PWQ_KIND_INTERPRETED, task, &step) == PWQ_OK) {
        if (!worker->throttle.running && pool->gauge.switches)
            pwq_throttle_join(&worker->throttle, pool);
        return step;
    } else {
        /* The worker still holds the lock here, so the next submit already sees a searcher. */
        set_role(worker, PWQ_DETACHED);
    }
    pwq_throttle_leave(&worker->throttle, pool);
    return step;
}

/* Whether the current task keeps the interpreter's other threads from running. */
static bool excludes_others(const pwq_worker *worker) {
    return worker->lock_is_exclusive && !worker->in_native;
}

void pwq_worker_set_aside(pwq_worker *worker) {
    pwq_stopwatch_stop(&worker->stopwatch, &worker->pool->timings);
    if (worker->is_spare)
        pwq_sub(&worker->pool->on_spares, 1);
}

void pwq_worker_complete(pwq_worker *worker, bool failed) {
    pwq_worker_set_aside(worker);
    /* Whoever waits for this task may submit again at once, and should find a searcher. */
    if (!excludes_others(worker) && !worker->is_spare) {
        if (first_kind(worker))
            worker->in_stream = true;
        else
            set_role(worker, worker->in_native ? PWQ_DETACHED : PWQ_ATTACHING);
    }
    pwq_pool_release_capacity(worker->pool, worker->hazards, PWQ_AS_COMPLETED);
    if (failed)
        pwq_add(&worker->pool->failed, 1);
    if (worker->is_spare)
        pwq_pool_alert(worker->pool); /* an idle worker may have put off retiring for this task */
}

void pwq_worker_expect_task(pwq_worker *worker) {
    if (worker->role == PWQ_NOT_SEARCHING && !worker->is_spare)
        set_role(worker, PWQ_ATTACHING);
}

pwq_step pwq_spare_take(pwq_worker *spare, pwq_task *task, bool *has_reference) {
    pwq_pool *pool = spare->pool;
    bool may_start = pwq_rate_begin(&pool->rate) && pwq_task_state(task) & PWQ_QUEUED;
    pwq_transit_begin(spare->hazards, pool);
    pwq_mutex_lock(&pool->lock); /* a task with PWQ_MOVES is marked as queued before it is pushed */
    pwq_step step = may_start ? claim(pool, task) : PWQ_STEP_WITHDRAWN;
    *has_reference =
        step != PWQ_STEP_WITHDRAWN && pwq_run_queue_remove(&pool->run_queue, spare->hazards, task);
    pwq_mutex_unlock(&pool->lock);
    pwq_rate_end(&pool->rate, step == PWQ_STEP_RUN);
    pwq_add(&pool->on_spares, step == PWQ_STEP_RUN);
    pwq_stopwatch_reset(&spare->stopwatch);
    start(spare, task, step);
    pwq_transit_end(spare->hazards);
    pwq_pool_ensure_searcher(pool, spare->hazards); /* the first task may now be of another kind */
    /* The thread that popped the task must fail its claim now, or it could claim a retry. */
    if (step == PWQ_STEP_RUN && !*has_reference)
        pwq_transit_await(pool);
    return step;
}

pwq_task *pwq_worker_current(pwq_worker *worker) {
    /* Relaxed: other threads change only the low bit. */
    return (pwq_task *)(pwq_load_relaxed(&worker->current) & ~(uintptr_t)BORROWED);
}

void pwq_worker_enter_user_code(pwq_worker *worker) {
    pwq_add(&worker->pool->in_user_code, !worker->is_spare);
    pwq_worker_stop_searching(worker);
}

void pwq_worker_leave_user_code(pwq_worker *worker) {
    pwq_sub(&worker->pool->in_user_code, !worker->is_spare);
    pwq_stopwatch_reset(&worker->stopwatch);
}

bool pwq_worker_let_go(pwq_worker *worker) {
    if (excludes_others(worker)) {
        pwq_store_relaxed(&worker->current, 0); /* a borrower holds that lock throughout */
        return true;
    }
    return !(pwq_exchange(&worker->current, 0) & BORROWED);
}

pwq_task *pwq_worker_borrow(pwq_worker *worker) {
    uintptr_t current = pwq_load(&worker->current);
    while (current && !pwq_cas(&worker->current, &current, current | BORROWED)) {
    }
    return (pwq_task *)current;
}

bool pwq_worker_give_back(pwq_worker *worker, pwq_task *task) {
    uintptr_t borrowed = (uintptr_t)task | BORROWED;
    return pwq_cas(&worker->current, &borrowed, (uintptr_t)task);
}

static void list_as_finished(pwq_pool *pool, pwq_task *task) {
    uintptr_t first = pwq_load(&pool->finished);
    do
        task->native->next_finished = (pwq_task *)first;
    while (!pwq_cas(&pool->finished, &first, (uintptr_t)task));
}

bool pwq_worker_run_native(pwq_worker *worker, pwq_task *task) {
    pwq_native *native = task->native;
    native->run(native);
    if (pwq_native_failed(native))
        return true;
    pwq_worker_complete(worker, false);
    uint32_t before = pwq_task_end(task, PWQ_FINISHED | PWQ_NATIVE_RAN);
    bool watched = !native->release && (before & (PWQ_WATCHED | PWQ_DONE)) == PWQ_WATCHED;
    if (native->release)
        native->release(task);
    else if (watched)
        pwq_worker_stop_searching(worker);
    else if (pwq_worker_let_go(worker))
        list_as_finished(worker->pool, task);
    return watched;
}

static void run_helper(pwq_worker *worker, pwq_task *task) {
    pwq_add(&worker->pool->helping, 1);
    task->native->run(task->native);
    pwq_sub(&worker->pool->helping, 1);
    task->native->release(task);
    pwq_stopwatch_reset(&worker->stopwatch);
}

static bool should_wake(void *context) {
    pwq_worker *worker = (pwq_worker *)context;
    pwq_kind kind = first_kind(worker);
    return (kind && !(kind & worker->left_to_monitor && pwq_pool_has_monitor(worker->pool))) ||
           pwq_load(&worker->pool->alerts) != worker->alerts_seen;
}

/* The worker returns from this as a detached searcher. */
static void park(pwq_worker *worker, uint64_t deadline) {
    pwq_search *idle = &worker->pool->idle;
    pwq_search_join(idle, &worker->waiter, PWQ_AT_FRONT);
    set_role(worker, PWQ_NOT_SEARCHING);
    if (!should_wake(worker)) {
        if (!worker->left_to_monitor) /* or the next task would wait for the monitor's nap */
            pwq_pool_wake_monitor(worker->pool);
        pwq_hazards_clear(worker->hazards);
        while (!pwq_waiter_park(&worker->waiter, deadline) && pwq_os_now() < deadline) {
        }
    }
    if (!pwq_waitset_leave(&idle->parked, &worker->waiter))
        worker->role = worker->waiter.item; /* the waker has already counted it */
    set_role(worker, PWQ_DETACHED);
}

/* Waits once for work. After PWQ_STEP_SERVE, the caller checks the queue again. */
static pwq_step rest(pwq_worker *worker) {
    pwq_pool *pool = worker->pool;
    set_role(worker, PWQ_DETACHED);
    /* A throttled worker must not retire: nothing would replace it if the running tasks blocked. */
    if (!worker->left_to_monitor && pwq_pool_closed(pool) && retire(worker, true))
        return PWQ_STEP_EXIT;
    /* A worker that takes each task as it is submitted contends with the submitter for every cache
     * line, which slows both. A short pause lets several tasks gather. */
    if (worker->in_stream)
        pwq_spin_pause(&pool->idle_spin);
    worker->in_stream = false;
    if (!worker->left_to_monitor && pwq_spin_until(&pool->idle_spin, should_wake, worker))
        return PWQ_STEP_SERVE;

    uint64_t now = pwq_os_now(), deadline = PWQ_FOREVER;
    if (!worker->idle_since || worker->left_to_monitor)
        worker->idle_since = now;
    if (pwq_load(&pool->workers) > pwq_load(&pool->core_workers)) {
        deadline = pwq_deadline_after(worker->idle_since, pwq_load(&pool->keep_alive));
        if (now >= deadline) {
            if (!worker->left_to_monitor && retire(worker, true))
                return PWQ_STEP_EXIT;
            /* The worker is needed for a deferred task, or for one that is about to be queued. */
            bool is_last = pwq_load(&pool->workers) == 1;
            deadline = is_last && pwq_pool_deferred(pool) ? PWQ_FOREVER : now + RETRY_DELAY;
        }
    }
    if (!pwq_pool_advance_wait_queue(pool, worker->hazards))
        deadline = pwq_smaller(deadline, now + RETRY_DELAY);
    if (pwq_load(&pool->finished)) {
        uint64_t collect_at = worker->idle_since + COLLECT_DELAY;
        if (now >= collect_at) {
            pwq_worker_stop_searching(worker);
            return PWQ_STEP_COLLECT;
        }
        deadline = pwq_smaller(deadline, collect_at);
    }
    park(worker, deadline);
    return PWQ_STEP_SERVE;
}

static pwq_step act_on(pwq_worker *worker, pwq_turn turn, uint8_t throttled_kinds) {
    if (turn != PWQ_LEAVE_TO_MONITOR)
        return turn == PWQ_GO_IN ? PWQ_STEP_TAKE : PWQ_STEP_SERVE;
    worker->left_to_monitor = throttled_kinds;
    pwq_step step = rest(worker);
    worker->left_to_monitor = 0;
    return step;
}

/* Called when the first task is interpreted, or is too early for the rate. */
static pwq_step approach(pwq_worker *worker) {
    pwq_pool *pool = worker->pool;
    if (pwq_rate_is_early(&pool->rate)) {
        set_role(worker, PWQ_DETACHED);
        return act_on(worker, pwq_pool_await_slot(pool, worker->hazards, worker->alerts_seen),
                      PWQ_KIND_NATIVE | PWQ_KIND_INTERPRETED);
    }
    set_role(worker, PWQ_ATTACHING);
    /* A native task may have come first while we still counted as detached. */
    if (pwq_load(&pool->run_queue.has_native) && first_kind(worker) != PWQ_KIND_INTERPRETED)
        return PWQ_STEP_SERVE;
    return act_on(
        worker,
        pwq_throttle_await_turn(&worker->throttle, pool, worker->hazards, worker->alerts_seen),
        PWQ_KIND_INTERPRETED);
}

pwq_step pwq_worker_serve(pwq_worker *worker, pwq_task **task) {
    pwq_pool *pool = worker->pool;
    pwq_step step = PWQ_STEP_SERVE;
    while (step == PWQ_STEP_SERVE) {
        /* Read before the limits, so that a later change of them keeps the worker from parking. */
        worker->alerts_seen = pwq_load(&pool->alerts);
        if (retire_if_surplus(worker))
            return PWQ_STEP_EXIT;
        pwq_status status = take(worker, PWQ_KIND_NATIVE, task, &step);
        if (status == PWQ_OK && is_helper(*task)) {
            step = PWQ_STEP_SERVE;
            run_helper(worker, *task);
        } else if (status == PWQ_OK) {
            if (step == PWQ_STEP_RUN)
                step = pwq_worker_run_native(worker, *task) ? PWQ_STEP_ANNOUNCE : PWQ_STEP_SERVE;
        } else {
            step = status == PWQ_DECLINED ? approach(worker) : rest(worker);
        }
    }
    return step;
}
