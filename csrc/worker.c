#include "worker.h"

#include "pool_internal.h"

/* Roles, as addends of the pool's `searchers`. */
#define NOT_SEARCHING UINT64_C(0)
#define DETACHED UINT64_C(1)
#define ATTACHING (UINT64_C(1) << 32)

/* How long an idle worker leaves spent jobs for a thread that holds the interpreter's lock anyway.
 * Waiting for that lock itself would keep it from the next job. */
#define COLLECT_DELAY (20 * PWQ_MILLISECOND)

#define RETRY_DELAY (20 * PWQ_MILLISECOND)

enum { BORROWED = 1 };

/* The stride is prime so that it does not fall in step with a pattern in the tasks. */
enum { TIMED_PER_TICK = 32, SAMPLE_STRIDE = 61 };

static bool needs_searcher(pwq_pool *pool, pwq_hazards *mine, uint64_t searchers) {
    if (searchers % ATTACHING != 0 || (searchers && !pwq_load(&pool->has_jobs)) ||
        pwq_load(&pool->idle.waiters.count) == 0)
        return false;
    uintptr_t kind = pwq_pool_first_kind(pool, mine);
    return kind == PWQ_KIND_JOB || (kind && !searchers);
}

void pwq_pool_ensure_searcher(pwq_pool *pool, pwq_hazards *mine) {
    uint64_t searchers = pwq_load(&pool->searchers);
    while (needs_searcher(pool, mine, searchers)) {
        if (!pwq_cas(&pool->searchers, &searchers, searchers + DETACHED))
            continue;
        uintptr_t role = DETACHED;
        if (pwq_handoff_meet(&pool->idle, &role, NULL, PWQ_AT_FRONT))
            return;
        /* Others may have relied on the searcher that we counted, so look again. */
        searchers = pwq_sub(&pool->searchers, DETACHED) - DETACHED;
    }
}

static void assume(pwq_worker *worker, uint64_t role) {
    if (role != worker->role)
        pwq_add(&worker->pool->searchers, role - worker->role);
    worker->role = role;
}

void pwq_worker_stop_searching(pwq_worker *worker) {
    if (worker->role != NOT_SEARCHING) {
        assume(worker, NOT_SEARCHING);
        pwq_pool_ensure_searcher(worker->pool, worker->hazards);
    }
}

/* A task's start is the coarse time at which the one before it ended, unless this runs in between.
 * Relaxed: it only feeds statistics. */
static void restart_clock(pwq_worker *worker) {
    pwq_store_relaxed(&worker->coarse_start, pwq_os_coarse_now());
}

void pwq_worker_init(pwq_worker *worker, pwq_pool *pool, pwq_hazards *mine) {
    worker->pool = pool;
    worker->hazards = mine;
    restart_clock(worker);
    pwq_mutex_lock(&pool->lock);
    uint32_t workers = pwq_load(&pool->workers);
    if (workers > pool->largest)
        pool->largest = workers;
    pwq_mutex_unlock(&pool->lock);
}

static void start_timing(pwq_worker *worker, pwq_task *task) {
    uint64_t tick = pwq_load_relaxed(&worker->coarse_start);
    if (tick != worker->sampled_tick) {
        worker->sampled_tick = tick;
        worker->tasks_in_tick = 0;
    }
    uint32_t number = worker->tasks_in_tick++;
    worker->weight = number < TIMED_PER_TICK ? 1 : number % SAMPLE_STRIDE == 0 ? SAMPLE_STRIDE : 0;
    if (worker->weight) {
        worker->started_at = pwq_os_now();
        pwq_histogram_record(&worker->pool->wait_times, worker->started_at - task->queued_at,
                             worker->weight);
    }
}

static void stop_timing(pwq_worker *worker) {
    pwq_pool *pool = worker->pool;
    uint64_t coarse_start = pwq_load_relaxed(&worker->coarse_start);
    restart_clock(worker);
    uint64_t coarse_run = pwq_load_relaxed(&worker->coarse_start) - coarse_start;
    /* Every long run is recorded, in the sample or not, so each stands only for itself. */
    bool is_long = coarse_run >= pool->long_run;
    if (worker->weight)
        pwq_histogram_record(&pool->run_times, pwq_os_now() - worker->started_at,
                             is_long ? 1 : worker->weight);
    else if (is_long)
        pwq_histogram_record(&pool->run_times, coarse_run, 1);
}

static pwq_step start(pwq_worker *worker, pwq_task *task) {
    pwq_pool *pool = worker->pool;
    bool broken = pwq_load(&pool->broken);
    bool dropped = broken || (pool->queue_timeout != PWQ_FOREVER &&
                              pwq_os_now() - task->queued_at > pool->queue_timeout);
    if (!pwq_task_claim(task, dropped ? PWQ_PENDING : PWQ_RUNNING))
        return PWQ_STEP_WITHDRAWN;
    if (dropped) {
        pwq_pool_free_room(pool, worker->hazards, PWQ_AS_DROPPED);
        return broken ? PWQ_STEP_BROKEN : PWQ_STEP_EXPIRED;
    }
    start_timing(worker, task);
    worker->in_job = task->job != NULL;
    /* Release: pairs with the CAS in pwq_worker_borrow. */
    if (!task->job || !task->job->release)
        pwq_store_release(&worker->current, (uintptr_t)task);
    return PWQ_STEP_RUN;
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

/* On PWQ_OK, *step says what became of the task. */
static pwq_status take(pwq_worker *worker, uintptr_t kind, pwq_task **task, pwq_step *step) {
    pwq_pool *pool = worker->pool;
    uintptr_t item;
    pwq_transit_begin(worker->hazards, pool);
    pwq_pool_guard_ages(pool);
    pwq_status status = pwq_queue_pop(&pool->queue, worker->hazards, kind, &item);
    pwq_pool_unguard_ages(pool);
    if (status == PWQ_OK) {
        *task = pwq_task_of(item);
        if (worker->role != NOT_SEARCHING || worker->idle_since) {
            assume(worker, NOT_SEARCHING);
            worker->idle_since = 0;
            restart_clock(worker);
        }
        pwq_pool_ensure_searcher(pool, worker->hazards);
        *step = kind == PWQ_KIND_JOB && is_helper(*task) ? PWQ_STEP_RUN : start(worker, *task);
    }
    pwq_transit_end(worker->hazards);
    return status;
}

pwq_step pwq_worker_take(pwq_worker *worker, pwq_task **task) {
    if (retire_if_surplus(worker))
        return PWQ_STEP_EXIT;
    pwq_step step;
    if (take(worker, PWQ_KIND_INTERPRETED, task, &step) == PWQ_OK)
        return step;
    /* Now, while the lock is still held, so that the next submit already sees a searcher. */
    assume(worker, DETACHED);
    return PWQ_STEP_SERVE;
}

/* Whether the current task keeps the interpreter's other threads from running. */
static bool excludes_others(const pwq_worker *worker) {
    return worker->lock_is_exclusive && !worker->in_job;
}

void pwq_worker_complete(pwq_worker *worker, bool failed) {
    stop_timing(worker);
    /* Whoever waits for this task may submit again at once, and should find a searcher. */
    if (!excludes_others(worker)) {
        if (pwq_pool_first_kind(worker->pool, worker->hazards))
            worker->in_stream = true;
        else
            assume(worker, worker->in_job ? DETACHED : ATTACHING);
    }
    pwq_pool_free_room(worker->pool, worker->hazards, PWQ_AS_COMPLETED);
    if (failed)
        pwq_add(&worker->pool->failed, 1);
}

void pwq_worker_linger(pwq_worker *worker) {
    pwq_add(&worker->pool->lingering, 1);
    pwq_worker_stop_searching(worker);
}

void pwq_worker_resume(pwq_worker *worker) {
    pwq_sub(&worker->pool->lingering, 1);
    restart_clock(worker);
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

uint64_t pwq_worker_running_for(pwq_worker *worker) {
    uint64_t start = pwq_load_relaxed(&worker->coarse_start), now = pwq_os_coarse_now();
    return now > start ? now - start : 0;
}

static void list_as_spent(pwq_pool *pool, pwq_task *task) {
    uintptr_t first = pwq_load(&pool->spent);
    do
        task->job->next_spent = (pwq_task *)first;
    while (!pwq_cas(&pool->spent, &first, (uintptr_t)task));
}

/* Returns whether the interpreter must hear of it. */
static bool run_job(pwq_worker *worker, pwq_task *task) {
    pwq_job *job = task->job;
    job->run(job);
    if (pwq_job_failed(job))
        return true;
    pwq_worker_complete(worker, false);
    uint32_t before = pwq_task_end(task, PWQ_FINISHED | PWQ_JOB_RAN);
    bool watched = !job->release && (before & (PWQ_WATCHED | PWQ_DONE)) == PWQ_WATCHED;
    if (job->release)
        job->release(task);
    else if (watched)
        pwq_worker_stop_searching(worker);
    else if (pwq_worker_let_go(worker))
        list_as_spent(worker->pool, task);
    return watched;
}

static bool has_news(void *context) {
    pwq_worker *worker = (pwq_worker *)context;
    return pwq_pool_first_kind(worker->pool, worker->hazards) ||
           pwq_load(&worker->pool->alerts) != worker->alerts_seen;
}

/* Comes back as a detached searcher. */
static void park(pwq_worker *worker, uint64_t deadline) {
    pwq_handoff *idle = &worker->pool->idle;
    uintptr_t no_role = 0;
    pwq_handoff_meet(idle, &no_role, &worker->waiter, PWQ_AT_FRONT);
    assume(worker, NOT_SEARCHING);
    if (!has_news(worker)) {
        pwq_hazards_clear(worker->hazards);
        while (!pwq_waiter_park(&worker->waiter, deadline) && pwq_os_now() < deadline) {
        }
    }
    if (!pwq_waitset_leave(&idle->waiters, &worker->waiter))
        worker->role = worker->waiter.item; /* the waker has already counted it */
    assume(worker, DETACHED);
}

/* Waits once for work. PWQ_STEP_SERVE means: look at the queue again. */
static pwq_step rest(pwq_worker *worker) {
    pwq_pool *pool = worker->pool;
    assume(worker, DETACHED);
    if (pwq_pool_closed(pool) && retire(worker, true))
        return PWQ_STEP_EXIT;
    /* A worker that follows a submitter task by task takes each cache line from it as it is
     * written, and slows both. Hanging back for a moment lets the next ones gather. */
    if (worker->in_stream)
        pwq_spin_pause(&pool->idle_spin);
    worker->in_stream = false;
    if (pwq_spin_until(&pool->idle_spin, has_news, worker))
        return PWQ_STEP_SERVE;

    uint64_t now = pwq_os_now(), deadline = PWQ_FOREVER;
    if (!worker->idle_since)
        worker->idle_since = now;
    if (pwq_load(&pool->workers) > pwq_load(&pool->core_workers)) {
        deadline = pwq_deadline_after(worker->idle_since, pwq_load(&pool->keep_alive));
        if (now >= deadline) {
            if (retire(worker, true))
                return PWQ_STEP_EXIT;
            deadline = now + RETRY_DELAY; /* a task is on its way, though perhaps to another */
        }
    }
    /* A line beside an idle worker means that memory ran out as a task was being admitted. */
    if (pwq_pool_advance_line(pool, worker->hazards) && deadline > now + RETRY_DELAY)
        deadline = now + RETRY_DELAY;
    if (pwq_load(&pool->spent)) {
        uint64_t collect_at = worker->idle_since + COLLECT_DELAY;
        if (now >= collect_at) {
            pwq_worker_stop_searching(worker);
            return PWQ_STEP_COLLECT;
        }
        deadline = collect_at < deadline ? collect_at : deadline;
    }
    park(worker, deadline);
    return PWQ_STEP_SERVE;
}

pwq_step pwq_worker_serve(pwq_worker *worker, pwq_task **task) {
    pwq_pool *pool = worker->pool;
    pwq_step step = PWQ_STEP_SERVE;
    while (step == PWQ_STEP_SERVE) {
        /* Read before the limits, so that a later change of them counts as news. */
        worker->alerts_seen = pwq_load(&pool->alerts);
        if (retire_if_surplus(worker))
            return PWQ_STEP_EXIT;
        pwq_status status = take(worker, PWQ_KIND_JOB, task, &step);
        if (status == PWQ_OK && is_helper(*task)) {
            step = PWQ_STEP_SERVE;
            (*task)->job->run((*task)->job);
            (*task)->job->release(*task);
            restart_clock(worker);
        } else if (status == PWQ_OK) {
            if (step == PWQ_STEP_RUN)
                step = run_job(worker, *task) ? PWQ_STEP_ANNOUNCE : PWQ_STEP_SERVE;
        } else if (status == PWQ_DECLINED) {
            assume(worker, ATTACHING);
            /* A job may have come first while we still counted as detached. */
            if (!pwq_load(&pool->has_jobs) ||
                pwq_pool_first_kind(pool, worker->hazards) == PWQ_KIND_INTERPRETED)
                step = PWQ_STEP_TAKE;
        } else {
            step = rest(worker);
        }
    }
    return step;
}
